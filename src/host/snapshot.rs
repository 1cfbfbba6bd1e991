//! Saves the host's facts as a tree that `GFXUP_SYSROOT` replays, without serial numbers.

use std::io;
use std::path::{Path, PathBuf};

use super::{Host, kfd, names, pci};
use crate::manifests::rocm::is_rocm_library;

const PCI_FILES: [&str; 12] = [
    "vendor",
    "device",
    "revision",
    "class",
    "board_info",
    "mem_info_vram_total",
    "mem_info_gtt_total",
    "mem_info_vis_vram_total",
    "power_dpm_force_performance_level",
    "ip_discovery/die/0/GC/0/major",
    "ip_discovery/die/0/GC/0/minor",
    "ip_discovery/die/0/GC/0/revision",
];

/// Text passes through `redact`. Devices and libraries become empty files of the same name.
pub fn snapshot(host: &Host, into: &Path, redact: &dyn Fn(&str) -> String) -> io::Result<()> {
    let root = &host.root;
    let place = |path: &Path| -> io::Result<PathBuf> {
        let path = into.join(redact(&path.to_string_lossy()).trim_start_matches('/'));
        fs_err::create_dir_all(path.parent().unwrap_or(into))?;
        Ok(path)
    };
    let write = |path: &Path, text: &str| fs_err::write(place(path)?, text);
    let keep = |path: &Path, is_wanted: &dyn Fn(&str) -> bool| match root.read(path) {
        Some(text) => write(
            path,
            &text.lines().filter(|line| is_wanted(line)).map(|line| format!("{line}\n")).collect::<String>(),
        ),
        None => Ok(()),
    };
    let copy = |path: &Path| keep(path, &|_| true);
    let link = |path: &Path, folder: &str| match root
        .locate(path.parent().unwrap_or(path))
        .join(path.file_name().unwrap_or_default())
        .read_link()
    {
        Ok(target) => {
            fs_err::os::unix::fs::symlink(Path::new(folder).join(target.file_name().unwrap_or_default()), place(path)?)
        }
        Err(_) => Ok(()),
    };

    let os = &host.os;
    let version = os.version.as_ref().map(|version| format!("VERSION_ID={version}\n")).unwrap_or_default();
    let release = format!("PRETTY_NAME=\"{}\"\nID={}\nID_LIKE=\"{}\"\n{version}", os.name, os.id, os.id_like.join(" "));
    write("/etc/os-release".as_ref(), &redact(&release))?;
    write("/proc/sys/kernel/osrelease".as_ref(), &redact(os.kernel.as_deref().unwrap_or_default()))?;
    write(
        "/proc/cpuinfo".as_ref(),
        &format!("flags\t: {}\n", super::cpu_features(root).unwrap_or_default().join(" ")),
    )?;
    keep("/proc/meminfo".as_ref(), &|line| line.starts_with("Mem"))?;
    let settings = [
        "/sys/module/amdgpu/version",
        "/sys/module/amdgpu/parameters/gttsize",
        "/sys/module/amdttm/parameters/pages_limit",
        "/sys/firmware/acpi/platform_profile",
    ];
    settings.iter().try_for_each(|file| copy(file.as_ref()))?;
    keep(names::AMDGPU_IDS[0].as_ref(), &|line| host.topology.gpus.iter().any(|gpu| line.ends_with(&gpu.name)))?;

    for node in root.glob(format!("{}/*", kfd::NODES)) {
        write(&node.join("properties"), "")?;
        keep(&node.join("properties"), &|line| !line.starts_with("unique_id") && !line.starts_with("hive_id"))?;
    }
    for address in root.list(pci::DEVICES) {
        if pci::hex(root, &address, "class").is_some_and(|class| matches!(class >> 16, 0x03 | 0x12)) {
            let card = Path::new(pci::DEVICES).join(address);
            PCI_FILES.iter().try_for_each(|file| copy(&card.join(file)))?;
            link(&card.join("driver"), "../../drivers")?;
        }
    }
    for node in root.glob("/sys/class/drm/renderD*") {
        link(&node.join("device"), "../../../bus/pci/devices")?;
    }

    let markers = ["/dev/kfd", "/dev/dxg", "/dev/nvidiactl", "/dev/dri/renderD*", "/run/ostree-booted"];
    let mut empty: Vec<_> = markers.iter().flat_map(|pattern| root.glob(pattern)).collect();
    if os.container {
        empty.push(os.sandbox.map_or("/run/systemd/container", |sandbox| &sandbox.files[0]).into());
    }
    empty.extend(host.vulkan_drivers().iter().map(|manifest| root.host_path(manifest)));
    for rocm in &host.rocm {
        let lib = root.host_path(&rocm.lib);
        copy(&root.host_path(&rocm.prefix).join(".info/version"))?;
        empty.extend(root.list(&lib).iter().filter(|name| is_rocm_library(name)).map(|name| lib.join(name)));
        empty.extend(root.glob(lib.join("rocblas/library/TensileLibrary_lazy_*")));
    }
    empty.iter().try_for_each(|path| write(path, ""))
}
