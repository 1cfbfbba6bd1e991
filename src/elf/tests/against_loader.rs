//! The closure worked out on paper must be the one that this machine's real loader reports.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;

use proptest::prelude::*;

use crate::elf::link::{Gap, gaps};
use crate::elf::loader::{Closure, Loader, Search};
use crate::elf::object::{Machine, Object};
use crate::elf::platform::platform;
use crate::{seeded, text};

/// The real paths of what is loaded, and `!name` for what is not found.
type Resolved = BTreeSet<String>;

fn describe(path: &Path) -> Option<String> {
    Some(path.canonicalize().unwrap().display().to_string()).filter(|real| !real.contains("/ld-linux"))
}

fn on_paper(closure: &Closure) -> Resolved {
    let found = closure.objects[1..].iter().filter_map(|loaded| describe(&loaded.path));
    found.chain(closure.misses.iter().map(|miss| format!("!{}", miss.name))).collect()
}

fn trace(program: &Path, search: &Search) -> Command {
    let mut command = Command::new(Object::read("/bin/sh".as_ref()).unwrap().interpreter.unwrap());
    command.arg(program).env_clear().env("LD_TRACE_LOADED_OBJECTS", "1").current_dir("/");
    command.env("LD_LIBRARY_PATH", text::join(search.library_path.iter().map(|folder| folder.display()), ":"));
    command.env("LD_PRELOAD", search.preload.join(":"));
    command
}

fn for_real(program: &Path, search: &Search) -> Resolved {
    let listing = String::from_utf8(trace(program, search).output().unwrap().stdout).unwrap();
    let entry = |line: &str| match line.trim().rsplit_once(" (0x").map_or(line.trim(), |(entry, _)| entry) {
        entry if entry.ends_with(" => not found") => Some(format!("!{}", entry.split(' ').next()?)),
        entry => Some(entry.rsplit(" => ").next()?)
            .filter(|path| path.starts_with('/'))
            .and_then(|path| describe(path.as_ref())),
    };
    listing.lines().filter(|line| line.starts_with('\t')).filter_map(entry).collect()
}

struct Bench(tempfile::TempDir);

impl Bench {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn at(&self, name: &str) -> PathBuf {
        self.0.path().canonicalize().unwrap().join(name)
    }

    fn compile(&self, name: &str, code: &str, flags: &[String]) -> &Self {
        fs_err::create_dir_all(self.at(name).parent().unwrap()).unwrap();
        fs_err::write(self.at("code.c"), code).unwrap();
        let soname = name.rsplit('/').next().unwrap();
        let kind = if soname == "app" { "-Wl,-e,0".into() } else { format!("-Wl,-soname,{soname}") };
        let mut cc = Command::new("cc");
        cc.args(["-fPIC", "-nostdlib", if soname == "app" { "-pie" } else { "-shared" }, "code.c", "-o", name, &kind]);
        let status =
            cc.args(["-Wl,--no-as-needed,--allow-shlib-undefined"]).args(flags).current_dir(self.at("")).status();
        assert!(status.unwrap().success());
        self
    }

    /// `spec` holds the names that it needs, `rpath=…`, `runpath=…` and linker flags.
    fn object(&self, name: &str, spec: &str) -> &Self {
        let flag = |word: &str| match word.split_once('=') {
            Some(("rpath", folders)) => format!("-Wl,--disable-new-dtags,-rpath,{folders}"),
            Some(("runpath", folders)) => format!("-Wl,--enable-new-dtags,-rpath,{folders}"),
            _ if word.starts_with('-') => word.into(),
            _ => {
                let stub = format!("stubs/{word}");
                if !self.at(&stub).exists() {
                    self.compile(&stub, "", &[]);
                }
                stub
            }
        };
        self.compile(name, "", &spec.split_whitespace().map(flag).collect::<Vec<_>>())
    }

    /// What `app` loads, relative to the bench, once the loader has agreed.
    fn resolve(&self, search: &Search) -> String {
        let resolved = on_paper(&Loader::default().load(&self.at("app"), search).unwrap());
        assert_eq!(resolved, for_real(&self.at("app").canonicalize().unwrap(), search));
        text::join(resolved, " ").replace(self.at("").to_str().unwrap(), "")
    }

    fn path(&self, folders: &[&str]) -> Search {
        Search { library_path: folders.iter().map(|folder| self.at(folder)).collect(), preload: Vec::new() }
    }
}

/// `a` is in folders `x` and `y` and needs `b`, which is in both too.
fn resolve(app: &str, a: &str, library_path: &[&str]) -> String {
    let bench = Bench::new();
    bench.object("app", &format!("a.so {app}")).object("x/b.so", "").object("y/b.so", "");
    bench.object("x/a.so", &format!("b.so {a}")).object("y/a.so", &format!("b.so {a}"));
    bench.resolve(&bench.path(library_path))
}

#[test]
fn rpath_beats_the_library_path_and_is_inherited() {
    assert_eq!(resolve("rpath=$ORIGIN/x", "", &["y"]), "x/a.so x/b.so");
}

#[test]
fn the_library_path_beats_runpath() {
    assert_eq!(resolve("runpath=$ORIGIN/x", "", &["y"]), "y/a.so y/b.so");
}

#[test]
fn runpath_is_not_inherited() {
    assert_eq!(resolve("runpath=${ORIGIN}/x", "", &[]), "!b.so x/a.so");
}

#[test]
fn a_runpath_turns_inherited_rpaths_off() {
    assert_eq!(resolve("rpath=$ORIGIN/x", "runpath=$ORIGIN/../y", &[]), "x/a.so y/b.so");
}

#[test]
fn a_loaded_soname_is_reused() {
    assert_eq!(resolve("b.so runpath=$ORIGIN/x", "rpath=$ORIGIN/../y", &[]), "x/a.so x/b.so");
}

#[test]
fn a_preload_wins_by_its_soname() {
    let bench = Bench::new();
    bench.object("app", "a.so rpath=$ORIGIN/x").object("x/a.so", "").object("y/a.so", "");
    assert_eq!(
        bench.resolve(&Search { preload: vec![bench.at("y/a.so").display().to_string()], ..Search::default() }),
        "y/a.so"
    );
}

#[test]
fn another_machines_library_is_passed_over() {
    let bench = Bench::new();
    bench.object("app", "a.so").object("x/a.so", "").object("y/a.so", "");
    let mut foreign = fs_err::read(bench.at("x/a.so")).unwrap();
    foreign[18] = 243;
    fs_err::write(bench.at("x/a.so"), foreign).unwrap();
    assert_eq!(bench.resolve(&bench.path(&["x", "y"])), "y/a.so");
}

#[test]
fn origin_is_the_real_folder_of_a_linked_program() {
    let bench = Bench::new();
    bench.object("x/app", "a.so runpath=$ORIGIN").object("x/a.so", "").object("a.so", "");
    fs_err::os::unix::fs::symlink("x/app", bench.at("app")).unwrap();
    assert_eq!(bench.resolve(&Search::default()), "x/a.so");
}

#[test]
fn the_lib_token_and_hwcaps_folders_are_searched() {
    let bench = Bench::new();
    let tuned = platform().hwcaps.last().map(|level| format!("glibc-hwcaps/{level}/")).unwrap_or_default();
    let best = format!("{}/{tuned}a.so", platform().lib);
    bench.object("app", "a.so runpath=$ORIGIN/$LIB").object(&format!("{}/a.so", platform().lib), "").object(&best, "");
    assert_eq!(bench.resolve(&Search::default()), best);
}

#[test]
fn nodeflib_turns_the_default_folders_off() {
    let bench = Bench::new();
    assert!(bench.object("app", "libm.so.6").resolve(&Search::default()).contains("/libm.so.6"));
    assert_eq!(bench.object("app", "libm.so.6 -Wl,-z,nodefaultlib").resolve(&Search::default()), "!libm.so.6");
}

#[test]
fn missing_versions_and_symbols_are_those_that_the_loader_names() {
    for (script, complaint) in [
        ("V1 { global: old; new; };", None),
        ("V1 { global: old; local: *; };", Some("new")),
        ("V0 { global: *; };", Some("V1")),
    ] {
        let bench = Bench::new();
        let provide = |script: &str| {
            fs_err::write(bench.at("versions"), script).unwrap();
            bench.compile("a.so", "void old() {} void new() {}", &["-Wl,--version-script=versions".into()]);
        };
        provide("V1 { global: *; };");
        bench.compile(
            "app",
            "void new(); __attribute__((weak)) void spare(); void f() { new(); spare(); }",
            &["a.so".into()],
        );
        provide(script);
        let search = bench.path(&[""]);
        let closure = Loader::default().load(&bench.at("app"), &search).unwrap();
        let named = |gap: &Gap| match gap {
            Gap::Version { version: name, .. } | Gap::Symbol { name, .. } => name.to_string(),
            Gap::Opaque(loaded) => loaded.file_name(),
        };
        assert_eq!(gaps(&closure, |_| true).iter().map(named).collect::<Vec<_>>(), complaint.as_slice());
        let real = trace(&bench.at("app"), &search).envs([("LD_WARN", "1"), ("LD_BIND_NOW", "1")]).output().unwrap();
        let said = String::from_utf8([real.stdout, real.stderr].concat()).unwrap();
        assert_eq!(said.contains("undefined symbol") || said.contains("not found"), complaint.is_some(), "{said}");
    }
}

fn any_object() -> impl Strategy<Value = String> {
    let needs = prop::sample::subsequence(vec!["a.so", "b.so", "c.so", "d.so"], 0..=3).prop_shuffle();
    let folders = prop::collection::vec(
        prop::sample::select(vec!["$ORIGIN", "$ORIGIN/x", "$ORIGIN/../y", "$ORIGIN/y", "$ORIGIN/.."]),
        1..3,
    );
    let search = prop::option::weighted(0.7, (prop::sample::select(vec!["rpath", "runpath"]), folders));
    (needs, search).prop_map(|(needs, search)| {
        format!(
            "{} {}",
            needs.join(" "),
            search.map(|(kind, folders)| format!("{kind}={}", folders.join(":"))).unwrap_or_default()
        )
    })
}

proptest! {
    #![proptest_config(seeded::cases(40))]

    #[test]
    fn random_graphs_resolve_as_the_loader_does(
        app in any_object(),
        libraries in prop::collection::vec(prop::option::weighted(0.6, any_object()), 12),
        library_path in prop::sample::subsequence(vec!["x", "y"], 0..=2),
    ) {
        let bench = Bench::new();
        bench.object("app", &format!("a.so {app}"));
        let names = ["", "x/", "y/"].into_iter().flat_map(|folder| ["a", "b", "c", "d"].map(|name| format!("{folder}{name}.so")));
        for (name, spec) in names.zip(libraries).filter_map(|(name, spec)| Some((name, spec?))) {
            bench.object(&name, &spec);
        }
        prop_assert!(bench.resolve(&bench.path(&library_path)).contains("a.so"));
    }
}

#[test]
fn this_machines_own_programs_and_libraries_resolve_as_the_loader_does() {
    let folders = ["/usr/bin", "/usr/sbin"].map(PathBuf::from).into_iter().chain(platform().folders.clone());
    let entries = folders.flat_map(|folder| folder.read_dir().into_iter().flatten().flatten());
    let files: BTreeSet<_> = entries.filter_map(|entry| entry.path().canonicalize().ok()).collect();
    let loader = Loader::default();
    let search = Search::default();
    let mut compared = 0;
    for file in files {
        let Ok(closure) = loader.load(&file, &search) else { continue };
        if closure.objects[0].object.machine == Machine::HOST && !closure.objects[0].object.needed.is_empty() {
            let mut real = for_real(&file, &search);
            real.remove(file.to_str().unwrap());
            assert_eq!(on_paper(&closure), real, "{}", file.display());
            compared += 1;
        }
    }
    eprintln!("{compared} closures equal the loader's");
    assert!(compared >= 500);
}
