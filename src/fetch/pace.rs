//! Gives up on a body that trickles in. The limit on silence alone lets a byte a second go on for ever.

use std::io::{self, Read};
use std::time::{Duration, Instant};

const WINDOW: Duration = Duration::from_secs(15);
/// In each window: less than any modem manages.
pub const LEAST_BYTES: u64 = 8 << 10;
/// A single longer wait is silence, which has its own limit, or gfxup being stopped.
const LONGEST_COUNTED: Duration = Duration::from_secs(5);

#[derive(Debug, thiserror::Error)]
#[error("it trickles")]
pub struct Trickle;

pub struct Paced<R> {
    body: R,
    waited: Duration,
    bytes: u64,
}

impl<R> Paced<R> {
    pub fn new(body: R) -> Self {
        Self { body, waited: Duration::ZERO, bytes: 0 }
    }
}

impl<R: Read> Read for Paced<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.bytes >= LEAST_BYTES {
            (self.waited, self.bytes) = (Duration::ZERO, 0);
        } else if self.waited > WINDOW {
            return Err(io::Error::other(Trickle));
        }
        let start = Instant::now();
        let count = self.body.read(buffer)?;
        self.waited += start.elapsed().min(LONGEST_COUNTED);
        self.bytes += count as u64;
        Ok(count)
    }
}
