//! The `elf` check: would the loader start the server and its backend? It rejects only on certainty.

use std::path::Path;

use super::layout::{Layout, file_name};
use super::orderings::{Process, serves};
use super::{Check, Detail, Goal, Name, Status, provenance};
use crate::elf::link::{Gap, gaps};
use crate::elf::loader::{Closure, Loaded, Loader, Miss, Via};
use crate::elf::object::{Defect, Machine};
use crate::elf::platform::platform;
use crate::error::Cause;
use crate::gfx::Backend;
use crate::manifests::rocm::ROCM;
use crate::text::{self, numbers};

pub fn check(layout: &Layout, goal: &Goal, process: &Result<Process, Defect>, loader: &Loader) -> Check {
    let name = file_name(&layout.server);
    let process = match process {
        Ok(process) => process,
        Err(Defect::NotElf) if crate::elf::head(&layout.server).starts_with(b"#!") => {
            return unknown(Detail::Script { file: name });
        }
        Err(defect @ Defect::Unreadable(_)) => {
            return unknown(Detail::Defective { file: name, defect: defect.clone() });
        }
        Err(defect) => return corrupt(&layout.server, defect),
    };
    if let Some(check) = can_execute(&process.server.objects[0]).or_else(|| provenance::check_cpu(layout, goal.host)) {
        return check;
    }
    let inspector = Inspector { layout, goal };
    let mut findings = inspector.inspect(&process.server, &|_| true);
    let mut cpu_variants = Vec::new();
    for (plugin, closure) in &process.plugins {
        let found = inspector.inspect(closure, &|_| true);
        if serves(plugin, Backend::Cpu) {
            cpu_variants.push(found);
        } else if serves(plugin, goal.backend) {
            findings.extend(found);
        } else {
            findings.extend(found.into_iter().map(|finding| not_needed(finding, plugin)));
        }
    }
    // ggml takes the best CPU variant that loads.
    let has_cpu = cpu_variants.iter().any(|found| !found.iter().any(|finding| finding.blocks()));
    findings.extend(
        cpu_variants
            .into_iter()
            .flatten()
            .map(|finding| if has_cpu { not_needed(finding, "another CPU variant".as_ref()) } else { finding }),
    );
    for tool in layout.tools.iter().map(|tool| layout.bin().join(tool)).filter(|tool| *tool != layout.server) {
        let found = match loader.load(&tool, &process.search) {
            Ok(closure) => inspector
                .inspect(&closure, &|loaded| process.server.objects.iter().all(|known| known.path != loaded.path)),
            Err(defect @ Defect::Truncated) => vec![corrupt(&tool, &defect)],
            Err(_) => Vec::new(),
        };
        findings.extend(found.into_iter().map(|finding| not_needed(finding, &tool)));
    }
    let count = process.with(goal.backend).objects.len() - 1;
    Check::merge(findings, Check::ok(Name::Elf, Detail::Resolves { count }))
}

/// The dependency tree, with the rule that found each library and the places where a missing one was sought.
pub fn tree(process: &Process, layout: &Layout) -> Vec<String> {
    fn branch(closure: &Closure, layout: &Layout, index: usize, depth: usize, lines: &mut Vec<String>) {
        let loaded = &closure.objects[index];
        let indent = "  ".repeat(depth);
        let rule = match loaded.via {
            Via::Path => "by path",
            Via::Interpreter => "interpreter",
            Via::Preload => "LD_PRELOAD",
            Via::Rpath => "RPATH",
            Via::LibraryPath => "LD_LIBRARY_PATH",
            Via::Runpath => "RUNPATH",
            Via::Cache => "ld.so.cache",
            Via::Default => "default folder",
        };
        lines.push(format!("{indent}{} => {} ({rule})", loaded.file_name(), layout.relative(&loaded.path).display()));
        for miss in closure.misses.iter().filter(|miss| miss.parent == index) {
            lines.push(format!(
                "{indent}  {} => not found; sought in {}",
                miss.name,
                text::list(miss.sought.iter().map(|place| place.display()))
            ));
        }
        for child in (0..closure.objects.len()).filter(|child| closure.objects[*child].parent == Some(index)) {
            branch(closure, layout, child, depth + 1, lines);
        }
    }
    let mut lines = Vec::new();
    for closure in std::iter::once(&process.server).chain(process.plugins.iter().map(|(_, closure)| closure)) {
        if let Some(root) = Some(closure.plugin_start.unwrap_or(0)).filter(|root| *root < closure.objects.len()) {
            branch(closure, layout, root, 1, &mut lines);
        }
    }
    lines
}

fn can_execute(program: &Loaded) -> Option<Check> {
    let name = program.file_name();
    let machine = program.object.machine;
    if machine != Machine::HOST {
        return Some(failed(
            Cause::WRONG_MACHINE,
            Detail::WrongMachine {
                file: name,
                built_for: machine.name().to_string(),
                host: Machine::HOST.name().to_string(),
            },
        ));
    }
    let interpreter = program.object.interpreter.as_ref()?;
    // NixOS puts a program there that only prints an error.
    let is_usable = std::fs::canonicalize(interpreter).is_ok_and(|real| !real.to_string_lossy().contains("stub-ld"));
    match (is_usable, interpreter.contains("musl")) {
        (true, false) => None,
        (true, true) => Some(unknown(Detail::UsesMusl { file: name })),
        (false, is_musl) => {
            let detail = Detail::NoLoader { file: name, loader: text::excerpt(interpreter), is_musl };
            Some(failed(Cause::MISSING_INTERPRETER, detail))
        }
    }
}

struct Inspector<'a> {
    layout: &'a Layout,
    goal: &'a Goal<'a>,
}

impl Inspector<'_> {
    fn inspect(&self, closure: &Closure, is_new: &dyn Fn(&Loaded) -> bool) -> Vec<Check> {
        let mut findings: Vec<_> = closure
            .misses
            .iter()
            .filter(|miss| closure.plugin_start.is_some() || is_new(&closure.objects[miss.parent]))
            .map(|miss| describe_miss(closure, miss))
            .collect();
        let mut gaps = gaps(closure, is_new);
        // The newest version that is lacking says it all.
        gaps.sort_by_key(|gap| {
            std::cmp::Reverse(if let Gap::Version { version, .. } = gap {
                (version.starts_with("GLIBC_"), numbers(version))
            } else {
                (false, vec![])
            })
        });
        gaps.dedup_by(|a, b| matches!((a, b), (Gap::Version { provider: a, .. }, Gap::Version { provider: b, .. }) if a.path == b.path));
        findings.extend(gaps.iter().filter_map(|gap| self.describe_gap(closure, gap)));
        let added = closure.objects[closure.plugin_start.unwrap_or(0)..].iter().filter(|loaded| is_new(loaded));
        for loaded in added {
            findings.extend(self.layout.owns(&loaded.path).then(|| self.above_floor(loaded)).flatten());
            findings.extend(self.layout.owns(&loaded.path).then(|| searches_working_folder(loaded)).flatten());
            let glibc = self.goal.glibc.clone().or(platform().glibc.clone());
            if loaded.object.wants_executable_stack
                && closure.plugin_start.is_some()
                && glibc.is_some_and(|version| numbers(&version) >= vec![2, 41])
            {
                let detail = Detail::ExecutableStack { file: loaded.file_name() };
                findings.push(failed(Cause::CORRUPT_BINARY, detail));
            }
        }
        findings
    }

    fn describe_gap(&self, closure: &Closure, gap: &Gap) -> Option<Check> {
        Some(match gap {
            Gap::Opaque(loaded) => unknown(Detail::NoSectionHeaders { file: loaded.file_name() }),
            Gap::Version { version, .. } if self.goal.glibc.is_some() && version.starts_with("GLIBC_") => {
                return None;
            }
            Gap::Version { needer, provider, version } => {
                let name = needer.file_name();
                let version = text::excerpt(version);
                match (version.strip_prefix("GLIBC_"), &platform().glibc) {
                    (Some(needed), Some(present)) if needed.starts_with('2') => {
                        let detail =
                            Detail::NeedsNewerGlibc { file: name, needed: needed.into(), present: present.clone() };
                        failed(Cause::GLIBC_TOO_OLD, detail)
                    }
                    _ => {
                        let is_toolchain = ["GLIBC", "CXXABI", "GCC_"].iter().any(|family| version.starts_with(family));
                        let cause = if is_toolchain { Cause::GLIBC_TOO_OLD } else { Cause::SYMBOL_MISMATCH };
                        failed(
                            cause,
                            Detail::NoVersion { file: name, version, provider: self.relative(&provider.path) },
                        )
                    }
                }
            }
            Gap::Symbol { version: Some(need), .. }
                if self.goal.glibc.is_some() && need.version.starts_with("GLIBC_") =>
            {
                return None;
            }
            Gap::Symbol { needer, name, version, is_lazy } => {
                let file = needer.file_name();
                let symbol = text::excerpt(name);
                let detail = if let Some(need) = version
                    && let Some(provider) = closure.find(&need.library)
                {
                    let provider = self.relative(&provider.path);
                    Detail::NoVersionedSymbol { file, symbol, version: need.version.clone(), provider }
                } else {
                    Detail::NoSymbol { file, symbol }
                };
                // A lazy symbol that is never called does no harm.
                let is_called =
                    version.is_some() || ROCM.essential_symbols.iter().any(|prefix| name.starts_with(prefix));
                let status = if !is_lazy || is_called { Status::Failed } else { Status::Warning };
                Check::new(Name::Elf, status, detail).because(Cause::SYMBOL_MISMATCH)
            }
        })
    }

    fn relative(&self, path: &Path) -> String {
        self.layout.relative(path).display().to_string()
    }

    fn above_floor(&self, loaded: &Loaded) -> Option<Check> {
        let floor = self.goal.glibc.as_ref()?;
        let needs = loaded.object.symbols.as_ref()?.needed_versions.iter().filter(|need| !need.is_weak);
        let newest =
            needs.filter_map(|need| need.version.strip_prefix("GLIBC_")).max_by_key(|version| numbers(version))?;
        let detail =
            Detail::AboveGlibcFloor { file: loaded.file_name(), needed: text::excerpt(newest), floor: floor.clone() };
        (numbers(newest) > numbers(floor)).then(|| failed(Cause::GLIBC_TOO_OLD, detail))
    }
}

fn describe_miss(closure: &Closure, miss: &Miss) -> Check {
    let needer = closure.objects[miss.parent].file_name();
    let name = text::excerpt(&miss.name);
    let check = match &miss.blocker {
        Some((path, defect)) => corrupt(path, defect),
        None if Path::new(&miss.name).is_absolute() && Path::new(&miss.name).exists() => {
            failed(Cause::WRONG_MACHINE, Detail::LibraryForOtherMachine { file: file_name(miss.name.as_ref()) })
        }
        None => Check {
            missing: vec![miss.name.clone()],
            ..failed(Cause::MISSING_LIBRARY, Detail::NoLibrary { file: needer, library: name })
        },
    };
    if miss.is_doubtful { unknown(check.detail) } else { check }
}

fn searches_working_folder(loaded: &Loaded) -> Option<Check> {
    let list = loaded.object.runpath.as_ref().or(loaded.object.rpath.as_ref()).filter(|list| !list.is_empty())?;
    let detail = Detail::SearchesWorkingFolder { file: loaded.file_name(), run_path: text::excerpt(list) };
    list.split(':').any(|entry| !entry.starts_with(['/', '$'])).then(|| Check::new(Name::Elf, Status::Warning, detail))
}

/// A defect in a part that the server does without is a warning.
fn not_needed(finding: Check, part: &Path) -> Check {
    if !finding.blocks() {
        return finding;
    }
    let detail = Detail::AffectsOnly { detail: finding.detail.into(), part: file_name(part) };
    Check { status: Status::Warning, fault: None, detail, ..finding }
}

fn corrupt(path: &Path, defect: &Defect) -> Check {
    failed(Cause::CORRUPT_BINARY, Detail::Defective { file: file_name(path), defect: defect.clone() })
}

fn failed(cause: Cause, detail: Detail) -> Check {
    Check::failed(Name::Elf, cause, detail)
}

fn unknown(detail: Detail) -> Check {
    Check::new(Name::Elf, Status::Unknown, detail)
}
