//! ROCm's device masks. They stack, and each numbers what the one before it left.

use super::Inherited;
use crate::host::Topology;
use crate::text;

pub const ROCR: &str = "ROCR_VISIBLE_DEVICES";
const HIP: &str = "HIP_VISIBLE_DEVICES";
const CUDA: &str = "CUDA_VISIBLE_DEVICES";
pub const VARIABLES: [&str; 3] = [ROCR, HIP, CUDA];

/// The masks that the user set, for a message; empty if there are none.
pub fn describe(user: &Inherited) -> String {
    text::join(
        VARIABLES.iter().filter_map(|name| Some(format!("`{name}={}`", text::excerpt(&user.get(name)?)))),
        " with ",
    )
}

/// The ROCr mask that leaves exactly the GPUs at `places`. HIP's own acts too late to keep an iGPU from crashing.
pub fn selecting(topology: &Topology, places: &[usize]) -> String {
    let gpus = || places.iter().map(|place| &topology.gpus[*place]);
    // UUIDs survive renumbering, which matters where the mask is written into a unit file.
    let is_unique = |id| topology.gpus.iter().filter(|gpu| gpu.unique_id == id).count() == 1;
    match gpus().map(|gpu| gpu.uuid().filter(|_| is_unique(gpu.unique_id))).collect::<Option<Vec<_>>>() {
        Some(uuids) => uuids.join(","),
        None => text::join(gpus().filter_map(|gpu| gpu.rocm_index), ","),
    }
}

/// The places of the GPUs that llama.cpp would see under the user's masks, in its order.
pub fn visible(topology: &Topology, user: &Inherited) -> Vec<usize> {
    let mut left: Vec<_> =
        (0..topology.gpus.len()).filter(|place| topology.gpus[*place].rocm_index.is_some()).collect();
    let with_uuid = |left: &[usize], prefix: &str| -> Vec<usize> {
        left.iter()
            .copied()
            .filter(|place| topology.gpus[*place].uuid().is_some_and(|uuid| uuid.starts_with(prefix)))
            .collect()
    };
    if let Some(mask) = user.get(ROCR) {
        let mut kept = Vec::new();
        for entry in mask.split(',').map(|entry| entry.trim().to_ascii_lowercase()) {
            let place = match entry.strip_prefix("gpu-") {
                Some(digits) => {
                    <[usize; 1]>::try_from(with_uuid(&left, &format!("GPU-{digits}"))).ok().map(|[only]| only)
                }
                None => c_integer(&entry).and_then(|index| left.get(index).copied()),
            };
            let Some(place) = place.filter(|place| !kept.contains(place)) else { break };
            kept.push(place);
        }
        left = kept;
    }
    let Some(mask) = user.get(HIP).or_else(|| user.get(CUDA)) else { return left };
    let mut kept = Vec::new();
    for entry in mask.split(',') {
        let index = entry.parse::<usize>().ok().filter(|index| index.to_string() == entry);
        let by_uuid = || entry.starts_with("GPU-").then(|| with_uuid(&left, entry).first().copied())?;
        let Some(place) = index.and_then(|index| left.get(index).copied()).or_else(by_uuid) else { break };
        if !kept.contains(&place) {
            kept.push(place);
        }
    }
    kept
}

/// As `strtol` with base 0 reads it.
fn c_integer(text: &str) -> Option<usize> {
    match text.strip_prefix("0x") {
        Some(hex) => usize::from_str_radix(hex, 16).ok(),
        None => usize::from_str_radix(text, if text.starts_with('0') { 8 } else { 10 }).ok(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::Gpu;

    fn topology(unique_ids: &[u64]) -> Topology {
        let gpu = |(index, id): (usize, &u64)| Gpu { rocm_index: Some(index), unique_id: *id, ..Gpu::default() };
        Topology { gpus: unique_ids.iter().enumerate().map(gpu).collect(), ..Topology::default() }
    }

    fn left_by(masks: &[(&str, &str)]) -> Vec<usize> {
        let user = Inherited(masks.iter().map(|(name, value)| (name.into(), value.into())).collect());
        visible(&topology(&[0xAB << 56, 0xCD << 56, 0]), &user)
    }

    #[test]
    fn masks_filter_as_the_runtimes_do() {
        assert_eq!(left_by(&[(ROCR, "2, GPU-AB")]), [2, 0]);
        assert_eq!(left_by(&[(ROCR, "0,-1,1")]), [0]);
        assert_eq!(left_by(&[(ROCR, "0,0,1")]), [0]);
        assert_eq!(left_by(&[(HIP, "0,0,1")]), [0, 1]);
        assert_eq!(left_by(&[(ROCR, "1,2"), (CUDA, "1")]), [2]);
        for nothing in [&[(ROCR, "1"), (HIP, "1")][..], &[(HIP, ""), (CUDA, "0")], &[(HIP, "01")]] {
            assert!(left_by(nothing).is_empty());
        }
    }

    #[test]
    fn uuids_are_used_only_when_each_names_one_gpu() {
        assert_eq!(selecting(&topology(&[0, 0xE9]), &[1]), "GPU-00000000000000e9");
        assert_eq!(selecting(&topology(&[7, 7, 0]), &[0, 1]), "0,1");
    }
}
