//! What ELF files need and hold, learnt without running them.

pub mod cache;
pub mod kpack;
pub mod link;
pub mod loader;
pub mod object;
pub mod offload;
pub mod platform;

#[cfg(test)]
mod tests;

/// A little-endian unsigned integer of `width` bytes at `offset`.
fn integer(bytes: &[u8], offset: usize, width: usize) -> Option<u64> {
    let field = bytes.get(offset..offset.checked_add(width)?)?;
    Some(field.iter().rev().fold(0, |value, byte| value << 8 | u64::from(*byte)))
}

/// The NUL-terminated string at `offset`. The bound keeps a table without terminators from costing quadratic time.
fn c_string(bytes: &[u8], offset: usize) -> Option<&[u8]> {
    const LONGEST: usize = 16 << 10;
    let rest = bytes.get(offset..)?;
    std::ffi::CStr::from_bytes_until_nul(&rest[..rest.len().min(LONGEST)]).ok().map(std::ffi::CStr::to_bytes)
}

/// The first bytes of a regular file, which tell a program from a script; zeros if it has none.
pub fn head(path: &std::path::Path) -> [u8; 4] {
    let mut magic = [0; 4];
    let _ = path.is_file().then(|| std::io::Read::read_exact(&mut std::fs::File::open(path)?, &mut magic));
    magic
}
