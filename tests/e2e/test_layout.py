"""The source keeps to the layout in docs/architecture.md."""

import graphlib
import re
import tomllib

from rig.parts import REPO

SOURCES = {
    path.relative_to(REPO / "src"): path.read_text().split("#[cfg(test)]\nmod tests {")[0]
    for path in (REPO / "src").rglob("*.rs")
    if "tests" not in str(path.relative_to(REPO)) and path.name not in ("lib.rs", "main.rs", "seeded.rs")
}


def layers():
    block = re.search(r"```text\n(cli/.*?)```", (REPO / "docs/architecture.md").read_text(), re.DOTALL)[1]
    rows = [re.split(r"\s{3,}", row)[0].replace("/", "").split() for row in block.splitlines()]
    return {module: depth for depth, row in enumerate(rows) for module in row}


def names_after(prefix, text):
    found = re.findall(rf"\b{prefix}::(\w+|\{{[^;]*\}})", text)
    return {name for match in found for name in re.findall(r"\w+", match)}


def test_imports_point_down_and_never_in_a_circle():
    depth, imports = layers(), {}
    for path, text in SOURCES.items():
        module = path.parts[0].removesuffix(".rs")
        imports.setdefault(module, set()).update(names_after("crate", text) & set(depth) - {module})
    assert set(imports) == set(depth)
    assert [(module, used) for module in imports for used in imports[module] if depth[used] < depth[module]] == []
    assert not (imports["evaluate"] | imports["select"]) & {"store", "evaluate", "select"}
    graphlib.TopologicalSorter(imports).prepare()


def test_no_two_files_of_a_folder_import_each_other():
    for index in (path for path in SOURCES if path.name == "mod.rs"):
        files = {path.stem: text for path, text in SOURCES.items() if path.parent == index.parent and path != index}
        homes = {name: name for name in files}
        for file, names in re.findall(r"use (\w+)::([^;]+);", SOURCES[index]):
            homes |= dict.fromkeys(re.findall(r"\w+", names), file) if file in files else {}
        used = {file: {homes.get(name) for name in names_after("super", text)} - {file} for file, text in files.items()}
        graphlib.TopologicalSorter(used).prepare()


def test_domain_and_select_read_nothing_from_the_machine():
    modules = r"\b(fs|fs_err|env|freshness|learning)::|\bstamp\(|\b(now|seconds_now|today)\(\)"
    methods = r"\.(settings|fingerprint|covers|exists|metadata|rocm_libraries|whereabouts)\(|\bline\.key\("
    pure = {path: text for path, text in SOURCES.items() if path.parts[0] in ("domain", "select")}
    assert [path for path, text in pure.items() if re.search(f"{modules}|{methods}", text)] == []


def test_only_cli_and_ui_word_a_hint():
    wording = re.compile(r'\.hint\(\s*("|format!)|Hint::Worded\(("|format!)')
    assert [path for path, text in SOURCES.items() if path.parts[0] not in ("cli", "ui") and wording.search(text)] == []


def test_only_cli_and_ui_word_an_error():
    constructor = r"\bError::(usage|network|disk_full|failed|needs_user|unsupplied)\("
    wording = re.compile(constructor + r'\s*([\w:.()]+,\s*)?("|format!)|Problem::Text\(')
    assert [path for path, text in SOURCES.items() if path.parts[0] not in ("cli", "ui") and wording.search(text)] == []


def test_the_fuzz_crate_keeps_up_with_the_product():
    def dependencies(crate):
        return tomllib.loads((crate / "Cargo.toml").read_text())["dependencies"]

    fuzz = REPO / "tests/fuzz"
    assert set(re.findall(r"pub mod (\w+);", (fuzz / "src/lib.rs").read_text())) == set(layers())
    assert dependencies(REPO).items() <= dependencies(fuzz).items()
