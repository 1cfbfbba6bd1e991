//! The orderings worth trying for a build, each made to win against `DT_RPATH` and the user's `LD_LIBRARY_PATH`.

use std::path::{Path, PathBuf};

use super::Goal;
use super::layout::{Layout, file_name};
use crate::elf::loader::{Closure, Loaded, Loader, Search, Via};
use crate::elf::object::Defect;
use crate::elf::platform::platform;
use crate::environment::{self, Inherited, Ordering, Plan};
use crate::folder::names;
use crate::gfx::Backend;
use crate::manifests::rocm::{ROCM, is_rocm_library};

const HIP: &str = "libamdhip64.so";

/// What the server's process would hold under one plan.
pub struct Process {
    pub server: Closure,
    /// Each backend that it opens at run time, and the process after that.
    pub plugins: Vec<(PathBuf, Closure)>,
    pub search: Search,
}

impl Process {
    pub fn load(layout: &Layout, plan: &Plan, goal: &Goal, user: &Inherited, loader: &Loader) -> Result<Self, Defect> {
        let environment = environment::environment(plan, &layout.root, &goal.host.topology, user);
        let entries = |name, separators: [char; 2]| {
            let list = environment.effective(name, user).unwrap_or_default();
            list.split(separators).filter(|entry| !entry.is_empty()).map(str::to_owned).collect::<Vec<_>>()
        };
        let search = Search {
            library_path: entries(environment::LIBRARY_PATH, [':', ';']).into_iter().map(PathBuf::from).collect(),
            preload: entries(environment::PRELOAD, [':', ' ']),
        };
        let server = loader.load(&layout.server, &search)?;
        let opener = server.objects.iter().position(|loaded| loaded.soname().starts_with("libggml.so")).unwrap_or(0);
        let plugins = layout.plugins.iter().map(|plugin| (plugin.clone(), loader.open_plugin(&server, opener, plugin)));
        // The development link of a backend that is linked in adds nothing.
        let plugins = plugins
            .filter(|(_, closure)| closure.objects.len() > server.objects.len() || !closure.misses.is_empty())
            .collect();
        Ok(Self { server, plugins, search })
    }

    /// The process with `backend` loaded, whether that is linked in or a plugin.
    pub fn with(&self, backend: Backend) -> &Closure {
        self.plugins.iter().find(|(plugin, _)| serves(plugin, backend)).map_or(&self.server, |(_, closure)| closure)
    }
}

pub fn serves(plugin: &Path, backend: Backend) -> bool {
    file_name(plugin).starts_with(match backend {
        Backend::Rocm => "libggml-hip",
        Backend::Vulkan => "libggml-vulkan",
        Backend::Cpu => "libggml-cpu",
    })
}

pub fn plans(layout: &Layout, goal: &Goal, loader: &Loader) -> Vec<Plan> {
    let planner = Planner { layout, goal, loader };
    if let Some(library_path) = &goal.library_path {
        return vec![planner.plan(None, library_path.clone(), &[])];
    }
    let own: Vec<_> = layout.libraries.iter().filter(|folder| !is_default(folder)).cloned().collect();
    let mut plans = vec![planner.plan(None, own.clone(), &own)];
    if layout.backends.contains(&Backend::Rocm) {
        let mut systems: Vec<_> = goal.host.rocm.iter().map(|rocm| rocm.lib.clone()).collect();
        // Under a sysroot, the loader's own folders are still the real ones.
        systems.extend(
            platform()
                .folders
                .iter()
                .filter(|folder| holds(folder, HIP))
                .filter_map(|folder| folder.canonicalize().ok()),
        );
        systems.extend(goal.host.managed.iter().map(|rocm| rocm.lib.clone()));
        if !own.iter().any(|folder| holds(folder, HIP)) {
            // With no runtime of its own, the build as it stands is already some system's ordering.
            let as_it_stands = planner
                .load(&plans[0], &Inherited::for_proof())
                .and_then(|process| folder_of(process.with(Backend::Rocm).find_stem(HIP)?));
            let is_own =
                as_it_stands.as_ref().is_some_and(|folder| folder.starts_with(&layout.root) && !is_default(folder));
            if !is_own && (as_it_stands.is_some() || !systems.is_empty()) {
                systems.splice(..0, as_it_stands);
                plans.clear();
            }
        }
        for (index, lib) in systems.iter().enumerate() {
            if !systems[..index].contains(lib) && !own.contains(lib) {
                plans.push(planner.system(lib, &own));
            }
        }
    }
    // On WSL2 the runtime must match the system's `librocdxg`.
    plans.sort_by_key(|plan| goal.host.topology.is_wsl && plan.ordering != Ordering::System);
    plans.sort_by_key(|plan| goal.preferred.as_ref().is_some_and(|preferred| preferred.rocm != plan.rocm));
    plans
}

/// The ROCm libraries that the build's own code asks for.
pub fn rocm_sonames(layout: &Layout) -> Vec<String> {
    let loader = Loader::default();
    let search = Search { library_path: layout.libraries.clone(), preload: Vec::new() };
    let closures = layout.plugins.iter().chain([&layout.server]).filter_map(|root| loader.load(root, &search).ok());
    let own = closures.flat_map(|closure| closure.objects).filter(|loaded| !is_rocm_library(&loaded.soname()));
    own.flat_map(|loaded| loaded.object.needed.clone()).filter(|name| is_rocm_library(name)).collect()
}

struct Planner<'a> {
    layout: &'a Layout,
    goal: &'a Goal<'a>,
    loader: &'a Loader,
}

impl Planner<'_> {
    fn system(&self, lib: &Path, own: &[PathBuf]) -> Plan {
        let private = ROCM.private_folders.iter().map(|folder| lib.join(folder)).filter(|folder| folder.is_dir());
        let rocm = self.goal.host.every_rocm().find(|rocm| rocm.lib == lib);
        let beside = rocm.iter().flat_map(|rocm| rocm.beside.clone());
        let theirs: Vec<_> = std::iter::once(lib.to_owned()).chain(beside).chain(private).collect();
        // A folder that holds more than ROCm must not shadow the build's other libraries.
        let is_shared = ["libc.so", "libggml", "libllama", "libstdc++"].iter().any(|stem| holds(lib, stem));
        self.plan(Some(lib), if is_shared { [own, &theirs].concat() } else { [&theirs, own].concat() }, &theirs)
    }

    /// `origin` are the folders that ROCm's libraries are to come from.
    fn plan(&self, rocm: Option<&Path>, library_path: Vec<PathBuf>, origin: &[PathBuf]) -> Plan {
        let mut plan = Plan {
            backend: self.goal.backend,
            ordering: match rocm {
                None => Ordering::Bundled,
                Some(lib) if self.goal.host.managed.iter().any(|rocm| rocm.lib == lib) => Ordering::Managed,
                Some(_) => Ordering::System,
            },
            rocm: rocm.map(Path::to_owned),
            library_path: library_path.iter().map(|folder| self.layout.relative(folder)).collect(),
            preload: Vec::new(),
            gfx_override: None,
            gpus: self.goal.gpus.clone(),
            drives: Vec::new(),
            vulkan_mask: None,
        };
        self.keep_needed_user_folders(&mut plan);
        // A preloaded library wins by its soname. Each may bring others that are led astray in turn.
        while let Some(library) = self.first_astray(&plan, origin) {
            plan.preload.push(library);
        }
        plan
    }

    fn first_astray(&self, plan: &Plan, origin: &[PathBuf]) -> Option<PathBuf> {
        let process = self.load(plan, &Inherited::for_proof())?;
        let rocm = process.with(Backend::Rocm).objects.iter().filter(|loaded| is_rocm_library(&loaded.soname()));
        let mut astray = rocm.filter_map(|loaded| {
            let wanted = origin.iter().map(|folder| folder.join(loaded.soname())).find(|path| path.exists())?;
            // The loader splits its preload list at spaces, with no way to escape them.
            let can_preload = !wanted.to_string_lossy().contains([' ', ':']);
            (can_preload && wanted.canonicalize().ok() != loaded.path.canonicalize().ok())
                .then(|| self.layout.relative(&wanted))
        });
        astray.find(|library| !plan.preload.contains(library))
    }

    /// What the build can only find through this shell's `LD_LIBRARY_PATH` must still be found from systemd or cron.
    fn keep_needed_user_folders(&self, plan: &mut Plan) {
        let earlier = self
            .goal
            .preferred
            .iter()
            .filter(|preferred| preferred.rocm == plan.rocm)
            .flat_map(|preferred| &preferred.library_path);
        let earlier: Vec<_> =
            earlier.filter(|folder| folder.is_absolute() && !plan.library_path.contains(folder)).cloned().collect();
        plan.library_path.extend(earlier);
        while let (Some(bare), Some(helped)) =
            (self.load(plan, &Inherited::default()), self.load(plan, &Inherited::for_proof()))
        {
            let found = bare
                .with(plan.backend)
                .misses
                .iter()
                .chain(&bare.server.misses)
                .filter_map(|miss| helped.with(plan.backend).find(&miss.name));
            let mut folders = found.filter(|loaded| loaded.via == Via::LibraryPath).filter_map(folder_of);
            let Some(folder) = folders.find(|folder| !plan.library_path.contains(folder)) else { break };
            plan.library_path.push(folder);
        }
    }

    fn load(&self, plan: &Plan, user: &Inherited) -> Option<Process> {
        Process::load(self.layout, plan, self.goal, user, self.loader).ok()
    }
}

fn folder_of(loaded: &Loaded) -> Option<PathBuf> {
    loaded.path.parent()?.canonicalize().ok()
}

fn holds(folder: &Path, stem: &str) -> bool {
    names(folder).iter().any(|name| name.starts_with(stem))
}

fn is_default(folder: &Path) -> bool {
    platform().folders.iter().any(|default| default.canonicalize().is_ok_and(|default| default == folder))
}
