//! The `kernels` check: is there HIP device code, and are there rocBLAS kernel files, for every target?

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::layout::Layout;
use super::tensile::{self, Stock};
use super::{Check, Detail, Goal, Name, Status, packed};
use crate::elf::kpack;
use crate::elf::loader::{Closure, Loaded};
use crate::elf::offload::{self, DeviceCode, TargetId};
use crate::environment::{self, Inherited, KPACK_FILES};
use crate::error::Cause;
use crate::folder::names;
use crate::gfx::Gfx;
use crate::manifests::rocm::is_rocm_library;
use crate::manifests::targets;
use crate::text;

pub struct Kernels<'a> {
    pub layout: &'a Layout,
    pub goal: &'a Goal<'a>,
    pub process: &'a Closure,
    /// The targets as the runtime will see them, after any override.
    pub targets: Vec<Gfx>,
    /// `ROCBLAS_TENSILE_LIBPATH`, as launched.
    pub blas_folder: Option<PathBuf>,
}

impl Kernels<'_> {
    /// The verdict, and every target that the backend has code for.
    pub fn check(&self) -> (Check, Vec<Gfx>) {
        let holds_code = |loaded: &&Loaded| loaded.object.fatbin.is_some() || loaded.object.kpack_reference.is_some();
        let (runtime, backends): (Vec<_>, Vec<_>) =
            self.process.objects.iter().filter(holds_code).partition(|loaded| is_rocm_library(&loaded.soname()));
        let mut findings = Vec::new();
        let mut listed = BTreeSet::new();
        if backends.is_empty() {
            findings.push(finding(Status::Unknown, None, Detail::NoDeviceCode));
        }
        for backend in backends {
            match device_code(backend) {
                Some(code) => {
                    listed.extend(code.groups.iter().flat_map(|(ids, _)| ids.clone()));
                    findings.extend(self.targets.iter().filter_map(|gfx| self.coverage(backend, &code, *gfx)));
                    if code.unread.is_some() || code.groups.is_empty() {
                        let detail = Detail::DeviceCodeUnread { file: backend.file_name(), reason: code.unread };
                        findings.push(finding(Status::Unknown, None, detail));
                    }
                }
                None => findings.extend(self.packed(backend, Status::Failed, Cause::MISSING_GFX_KERNELS)),
            }
        }
        for library in runtime {
            let is_blas = library.soname().starts_with("librocblas.so");
            if library.object.fatbin.is_none() {
                findings.extend(self.packed(
                    library,
                    if is_blas { Status::Failed } else { Status::Warning },
                    Cause::MISSING_BLAS_KERNELS,
                ));
            } else if let Some(code) = is_blas
                .then(|| device_code(library))
                .flatten()
                .filter(|code| code.unread.is_none() && !code.groups.is_empty())
            {
                // Some of its source files are built for a few targets only, so any bundle will do.
                let lacking = self
                    .targets
                    .iter()
                    .filter(|gfx| !code.groups.iter().flat_map(|(ids, _)| ids).any(|id| self.runs(id, **gfx)));
                findings.extend(lacking.map(|gfx| {
                    finding(
                        self.blas_verdict(*gfx),
                        Some(Cause::MISSING_BLAS_KERNELS),
                        Detail::NoBlasCode { file: library.file_name(), target: *gfx },
                    )
                }));
            }
        }
        if let Some(blas) = self.process.find_stem("librocblas.so") {
            findings.extend(self.targets.iter().filter_map(|gfx| self.blas_files(blas, *gfx)));
        }
        if let Some(library) = self.process.find_stem("libhipblaslt.so") {
            findings.extend(self.targets.iter().filter_map(|gfx| self.lt_files(library, *gfx)));
        }
        let held = listed.iter().map(|id| text::excerpt(&id.0)).collect();
        let fine = if self.targets.is_empty() {
            Check::new(Name::Kernels, Status::Skipped, Detail::NoTargetNamed { held })
        } else {
            let has_blas = self.process.find_stem("librocblas.so").is_some();
            Check::ok(Name::Kernels, Detail::HasKernels { targets: self.targets.clone(), has_blas, held })
        };
        let on_host = self
            .goal
            .host
            .topology
            .gpus
            .iter()
            .filter_map(|gpu| gpu.gfx)
            .filter(|gfx| listed.iter().any(|id| self.runs(id, *gfx)));
        let drives: BTreeSet<_> = listed
            .iter()
            .filter_map(|id| id.0.parse().ok())
            .chain(on_host)
            .chain(self.targets.iter().copied())
            .collect();
        (Check::merge(findings, fine), drives.into_iter().collect())
    }

    /// There is one bundle for each source file, and every one must cover the target.
    fn coverage(&self, backend: &Loaded, code: &DeviceCode, gfx: Gfx) -> Option<Check> {
        let lacking: Vec<_> = code.groups.iter().filter(|(ids, _)| !ids.iter().any(|id| self.runs(id, gfx))).collect();
        let detail = Detail::NoCodeForTarget {
            file: backend.file_name(),
            target: gfx,
            lacking_bundles: lacking.iter().map(|(_, count)| count).sum(),
            all_bundles: code.groups.iter().map(|(_, count)| count).sum(),
            held: lacking.first()?.0.iter().map(|id| text::excerpt(&id.0)).collect(),
        };
        // For a chip that is not in our table, a generic target may yet fit.
        let may_be_generic = targets::by_gfx(gfx).is_none()
            && lacking.iter().all(|(ids, _)| ids.iter().any(|id| id.0.contains("generic")));
        let status = if code.unread.is_some() || may_be_generic { Status::Unknown } else { Status::Failed };
        Some(finding(status, Some(Cause::MISSING_GFX_KERNELS), detail))
    }

    fn runs(&self, id: &TargetId, gfx: Gfx) -> bool {
        let gpu = self.goal.host.topology.gpus.iter().find(|gpu| gpu.gfx == Some(gfx));
        let xnack = std::env::var_os("HSA_XNACK").is_some_and(|value| value == "1");
        let generic = targets::by_gfx(gfx).and_then(|target| target.generic.as_deref());
        let processor = id.processor();
        (processor == gfx.to_string() || Some(processor) == generic || processor == "amdgcnspirv")
            && id.feature("xnack").is_none_or(|demanded| demanded == xnack)
            && id
                .feature("sramecc")
                .zip(gpu.and_then(|gpu| gpu.sram_ecc))
                .is_none_or(|(demanded, actual)| demanded == actual)
    }

    /// For a library whose code lives in kpack files. The runtime looks nowhere else, and the probe may never need them.
    fn packed(&self, library: &Loaded, status: Status, cause: Cause) -> Vec<Check> {
        let name = library.file_name();
        let Some(own) = library.object.kpack_reference.as_deref().and_then(kpack::search_paths) else {
            return vec![finding(Status::Unknown, None, Detail::KpackUnread { file: name })];
        };
        // llama.cpp launches none of the other ROCm libraries' kernels, and some publishers leave them out.
        if status != Status::Failed && !own.iter().any(|path| path.contains("blas_lib")) {
            return Vec::new();
        }
        let user = Inherited::for_proof();
        let lacking = |gfx: &Gfx| {
            let files = packed::places(&folder_of(library), &own, *gfx, &user);
            let detail = match files.first() {
                _ if files.iter().any(|file| file.is_file()) => return None,
                Some(first) if packed::listed(KPACK_FILES, &user).is_empty() => Detail::NoKpackFile {
                    file: name.clone(),
                    target: *gfx,
                    path: self.layout.relative(first).display().to_string(),
                },
                _ => Detail::KpackVariableWrong { file: name.clone(), target: *gfx },
            };
            Some(finding(status, Some(cause.clone()), detail))
        };
        self.targets.iter().filter_map(lacking).collect()
    }

    /// A build that leaves rocBLAS to the system is not at fault for what this host lacks for a GPU that it lacks too.
    fn blas_verdict(&self, gfx: Gfx) -> Status {
        let ships_blas =
            self.layout.libraries.iter().flat_map(|folder| names(folder)).any(|name| name.starts_with("librocblas.so"));
        let is_here =
            self.goal.host.topology.gpus.iter().filter_map(|gpu| gpu.gfx).any(|own| targets::may_pose_as(own, gfx));
        if ships_blas || is_here { Status::Failed } else { Status::Warning }
    }

    fn blas_files(&self, blas: &Loaded, gfx: Gfx) -> Option<Check> {
        let lacking = |status, detail| Some(finding(status, Some(Cause::MISSING_BLAS_KERNELS), detail));
        let Some(folder) = self.blas_folder.clone().or_else(|| tensile::folder(&folder_of(blas))) else {
            // A system's rocBLAS may have another folder compiled in.
            let status = if self.layout.owns(&blas.path) { Status::Failed } else { Status::Unknown };
            return lacking(
                status,
                Detail::NoBlasFolder { file: self.layout.relative(&blas.path).display().to_string() },
            );
        };
        let place =
            if self.blas_folder.is_some() { environment::BLAS_KERNELS.into() } else { self.layout.relative(&folder) };
        let none = Detail::NoBlasFiles { target: gfx, folder: place.display().to_string() };
        match tensile::stock(&folder, gfx) {
            Stock::Whole => None,
            Stock::Absent => lacking(self.blas_verdict(gfx), none),
            Stock::Unfamiliar => lacking(Status::Unknown, none),
            Stock::Holed { files, is_needed } => lacking(
                if is_needed { self.blas_verdict(gfx) } else { Status::Warning },
                Detail::BlasFilesMissing {
                    target: gfx,
                    folder: place.display().to_string(),
                    files: text::first_few(&files, ", "),
                },
            ),
        }
    }

    /// rocBLAS usually falls back on its own kernels, so this only warns. It prefers hipBLASLt from RDNA4 on.
    fn lt_files(&self, library: &Loaded, gfx: Gfx) -> Option<Check> {
        let folder = folder_of(library).join("hipblaslt/library");
        let shown = self.layout.relative(&folder).display().to_string();
        let detail = match tensile::stock(&folder, gfx) {
            Stock::Holed { files, .. } => Detail::LtFilesMissing { target: gfx, folder: shown, files },
            Stock::Absent if gfx.to_string().starts_with("gfx12") => Detail::NoLtFiles { target: gfx, folder: shown },
            _ => return None,
        };
        Some(finding(Status::Warning, Some(Cause::MISSING_BLAS_KERNELS), detail))
    }
}

fn device_code(loaded: &Loaded) -> Option<DeviceCode> {
    let section = loaded.object.fatbin.clone()?;
    let code = match std::fs::File::open(&loaded.path) {
        Ok(file) => offload::read(file, section),
        Err(error) => DeviceCode { groups: Vec::new(), unread: Some(error.to_string()) },
    };
    // A kpack library may keep an emptied section.
    Some(code).filter(|code| !code.groups.is_empty() || loaded.object.kpack_reference.is_none())
}

fn folder_of(loaded: &Loaded) -> PathBuf {
    loaded.path.parent().unwrap_or(Path::new("/")).into()
}

fn finding(status: Status, cause: Option<Cause>, detail: Detail) -> Check {
    Check { cause, ..Check::new(Name::Kernels, status, detail) }
}
