//! Why the GPUs, or ROCm on them, are out of this process's reach, and the step that mends each obstacle.

use std::io;
use std::os::unix::fs::MetadataExt;

use super::finding::{Finding, Severity};
use crate::error::{Cause, Hint};
use crate::host::{Access, Barrier, Host};
use crate::text;

/// The groups that distributions give a GPU's device files to, the more usual one first.
const GPU_GROUPS: [&str; 2] = ["render", "video"];

pub fn access(host: &Host) -> Vec<Finding> {
    let topology = &host.topology;
    let mut findings = Vec::new();
    for (device, code) in topology.failing_devices() {
        let detail = format!("the kernel's driver fails to open {device}: {}", io::Error::from_raw_os_error(code));
        findings.push(Finding::new(Severity::Fault, Cause::NO_ROCM_DEVICE, detail, Hint::Reboot));
    }
    let denied = topology.denied_devices();
    if !denied.is_empty() {
        let detail = format!("this user may not open {}", text::list(&denied));
        findings.push(Finding::new(Severity::Fault, Cause::DEVICE_PERMISSION, detail, permission_fix(host, &denied)));
    }
    if topology.is_wsl {
        findings.extend(wsl_without_gpu(host));
    } else if findings.is_empty() && !topology.gpus.is_empty() && !topology.is_rocm_usable() {
        findings.push(without_kfd(host));
    }
    let has_no_gpu = topology.gpus.is_empty() && topology.other_gpus.is_empty();
    for card in &topology.unreachable {
        let fix = match card.obstacle {
            Barrier::Withheld => pass_devices(host),
            Barrier::OtherDriver => Hint::BindAmdgpu,
            Barrier::NoKfdNode => Hint::ReadKfdLog,
        };
        let severity = if has_no_gpu { Severity::Fault } else { Severity::Note };
        let detail = format!("{} is out of reach: {}", card.gpu.name, card.reason);
        findings.push(Finding::new(severity, Cause::NO_ROCM_DEVICE, detail, fix));
    }
    findings
}

fn wsl_without_gpu(host: &Host) -> Option<Finding> {
    if !host.topology.gpus.is_empty() {
        return None;
    }
    let (detail, fix) = if host.topology.has_dxg {
        ("this is WSL2, and `rocminfo` names no GPU", Hint::RocmForWsl)
    } else {
        ("this is WSL2, and /dev/dxg, which leads to the GPU, is not here", Hint::PassDxg)
    };
    Some(Finding::new(Severity::Warning, Cause::NO_ROCM_DEVICE, detail, fix))
}

/// Explains why ROCm cannot start on a GPU that this user may open.
fn without_kfd(host: &Host) -> Finding {
    let has_nodes = host.topology.gpus.iter().any(|gpu| gpu.rocm_index.is_some());
    let (severity, detail, fix) = if host.topology.kfd == Access::Ok {
        (Severity::Warning, "the kernel's compute driver did not take the GPU", Hint::ReadKfdLog)
    } else if has_nodes || host.os.container {
        (Severity::Fault, "/dev/kfd is not available here, so ROCm cannot start", pass_devices(host))
    } else {
        (Severity::Warning, "this kernel has no /dev/kfd, so ROCm cannot start", Hint::KernelWithKfd)
    };
    Finding::new(severity, Cause::NO_ROCM_DEVICE, detail, fix)
}

fn pass_devices(host: &Host) -> Hint {
    let Some(sandbox) = host.os.sandbox else { return Hint::PassDevices };
    let gid = gpu_group(&groups(host)).unwrap_or_else(|| rustix::process::getgid().as_raw());
    sandbox.step_to_pass(&host.topology.device_files(), gid).map_or(Hint::PassDevices, Hint::Worded)
}

fn permission_fix(host: &Host, denied: &[&str]) -> Hint {
    let groups = groups(host);
    let mut owners = Vec::new();
    for device in denied {
        if let Ok(file) = host.root.locate(device).metadata()
            && !owners.contains(&file.gid())
        {
            owners.push(file.gid());
        }
    }
    let sets_device_groups = host.os.sandbox.is_some_and(|sandbox| sandbox.sets_device_groups());
    if sets_device_groups {
        // The host's number for a group means another group in here, or none, so joining that one is no cure.
        let is_owned_by_gpu_groups =
            owners.iter().all(|gid| name_of(*gid, &groups).is_some_and(|name| GPU_GROUPS.contains(&name)));
        if !is_owned_by_gpu_groups {
            return pass_devices(host);
        }
    }
    owners.retain(|gid| *gid != 0);
    if host.os.container && !sets_device_groups && !owners.is_empty() {
        return Hint::AddContainerGroups(owners);
    }
    let names: Option<Vec<_>> = owners.iter().map(|gid| name_of(*gid, &groups)).collect();
    let names = names.filter(|names| !names.is_empty()).unwrap_or(GPU_GROUPS.into());
    Hint::JoinGroups(names.into_iter().map(Into::into).collect())
}

struct Group {
    name: String,
    gid: u32,
}

fn groups(host: &Host) -> Vec<Group> {
    let mut groups = Vec::new();
    for row in host.root.read("/etc/group").unwrap_or_default().lines() {
        if let [name, _, gid, ..] = row.split(':').collect::<Vec<_>>()[..]
            && let Ok(gid) = gid.parse()
        {
            groups.push(Group { name: name.into(), gid });
        }
    }
    groups
}

fn name_of(gid: u32, groups: &[Group]) -> Option<&str> {
    groups.iter().find(|group| group.gid == gid).map(|group| group.name.as_str())
}

/// Returns the number of the group that should own the GPU's device files.
fn gpu_group(groups: &[Group]) -> Option<u32> {
    GPU_GROUPS.iter().find_map(|name| groups.iter().find(|group| group.name == *name)).map(|group| group.gid)
}
