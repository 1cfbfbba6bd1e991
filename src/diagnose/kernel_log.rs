//! What the kernel logged during one run, where this user may read that.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::os::unix::fs::OpenOptionsExt;

use crate::host::Sysroot;

const MOST_READS: usize = 5000;

pub struct KernelLog(File);

impl KernelLog {
    pub fn from_now(root: &Sysroot) -> Option<Self> {
        let mut file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(root.locate("/dev/kmsg")).ok()?;
        file.seek(SeekFrom::End(0)).ok()?;
        Some(Self(file))
    }

    /// The new lines about the GPU driver or about the process `pid`, whose threads show under the tool's name.
    pub fn about(mut self, tool: &str, pid: u32) -> String {
        let mut log = Vec::new();
        let mut record = [0; 8 << 10];
        for _ in 0..MOST_READS {
            match self.0.read(&mut record) {
                Ok(count @ 1..) => log.extend_from_slice(&record[..count]),
                // Records were overwritten before they were read.
                Err(error) if error.kind() == std::io::ErrorKind::BrokenPipe => {}
                _ => break,
            }
        }
        let name: String = tool.chars().take(15).collect();
        let marks = [format!("{name}["), format!("process {pid} "), format!("pid={pid},"), "amdgpu".into()];
        let log = String::from_utf8_lossy(&log);
        let messages = log.lines().filter_map(|line| Some(line.split_once(';')?.1));
        messages
            .filter(|message| marks.iter().any(|mark| message.contains(mark)))
            .map(|message| format!("\n{message}\n"))
            .collect()
    }
}
