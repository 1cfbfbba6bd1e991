"""Writes tests/fixtures/logs/messages.tsv from the error, abort and warning messages in the newest llama.cpp's source.

usage: scripts/with-tools python scripts/failure_messages.py
"""

import re
from collections.abc import Iterator
from pathlib import Path

from rig import newest
from rig.parts import FIXTURES

SOURCES = (
    "src/*.cpp",
    "common/*.cpp",
    "tools/server/*.cpp",
    "ggml/src/*.c*",
    "ggml/src/ggml-cuda/*.cu*",
    "ggml/src/ggml-vulkan/*.cpp",
    "ggml/src/ggml-rpc/ggml-rpc.cpp",
)
CALLS = {
    "error": r"\w+_ERR(?:OR)?",
    "warning": r"\w+_(?:WRN|WARN)",
    "abort": r"GGML_ABORT",
    "exception": r"throw std::runtime_error",
}
# These macros print the part of the program, and the function, before the message.
PARTS = {"SRV": "srv", "SLT": "slot", "COM": "cmn", "SPC": "spec"}
# A call may name a slot, and may pass its whole text as the argument of "%s".
BEFORE_TEXT = r'\(\s*(?:format\(|string_format\(|\*?\w+,\s*)?(?:"%s",\s*)?'
TEXT = r'((?:"(?:[^"\\]|\\.)*"\s*(?:PRI\w+\s*)?)+)'


def as_printed(literals: str) -> str:
    """The first line that the C string literals print, with a word or a number for each value."""
    text = "".join(re.findall(r'"((?:[^"\\]|\\.)*)"', re.sub(r'"\s*PRI\w+', 'd"', literals)))
    text = re.sub(r"^(\\n)*%s: ", "some_function: ", text)
    text = re.sub(r"%[-+ #\d.*]*[sc]", "name", text)
    text = re.sub(r"%[-+ #\d.*]*[lzh]*[diuxXfgp]", "7", text)
    lines = text.replace('\\"', '"').replace("\\t", " ").split("\\n")
    return next((" ".join(line.split()) for line in lines if line.strip()), "")


def messages(tree: Path) -> Iterator[tuple[str, str]]:
    for file in sorted(file for pattern in SOURCES for file in tree.glob(pattern)):
        code = re.sub(r"(?m)^\s*(//|#define).*", "", file.read_text(errors="replace"))
        for kind, call in CALLS.items():
            for macro, literals in re.findall(rf"\b({call}){BEFORE_TEXT}{TEXT}", code):
                text = as_printed(literals)
                if len(text.split()) < 2:
                    continue
                if kind == "abort":
                    text = f"{file.relative_to(tree)}:7: {text}"
                elif macro[:3] in PARTS:
                    text = f"{PARTS[macro[:3]]} some_function: {text}"
                yield kind, text


def main() -> None:
    rows = sorted(set(messages(newest.source_tree())))
    (FIXTURES / "logs/messages.tsv").write_text("".join(f"{kind}\t{text}\n" for kind, text in rows))


if __name__ == "__main__":
    main()
