//! Splits a chain of readers over threads, so that downloading, hashing, inflating and writing overlap.

use std::io::{self, BufRead, Read};
use std::sync::mpsc::{Receiver, Sender, channel, sync_channel};
use std::thread::{Builder, Scope, ScopedJoinHandle};

use rayon::ThreadPoolBuilder;
use rayon::iter::{ParallelBridge, ParallelIterator};

const CHUNK: usize = 256 << 10;
const CHUNKS_AHEAD: usize = 16;

/// The reading end of `read_ahead`.
pub struct Pipe {
    full: Receiver<io::Result<(Vec<u8>, usize)>>,
    spent: Sender<Vec<u8>>,
    chunk: Vec<u8>,
    unread: std::ops::Range<usize>,
}

/// Reads `source` on a thread of its own, a bounded amount ahead. The thread gives `source` back when that ends or the
/// pipe is dropped.
pub fn read_ahead<'scope, R: Read + Send + 'scope>(
    scope: &'scope Scope<'scope, '_>,
    mut source: R,
) -> io::Result<(Pipe, ScopedJoinHandle<'scope, R>)> {
    let ((send, full), (spent, recycled)) = (sync_channel(CHUNKS_AHEAD), channel::<Vec<u8>>());
    let thread = Builder::new().spawn_scoped(scope, move || {
        loop {
            let mut chunk = recycled.try_iter().find(|chunk| !chunk.is_empty()).unwrap_or_else(|| vec![0; CHUNK]);
            let read = source.read(&mut chunk);
            let is_last = !matches!(read, Ok(1..));
            if send.send(read.map(|count| (chunk, count))).is_err() || is_last {
                return source;
            }
        }
    })?;
    Ok((Pipe { full, spent, chunk: Vec::new(), unread: 0..0 }, thread))
}

pub fn join<T>(thread: ScopedJoinHandle<'_, T>) -> T {
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

/// Runs `first` on a thread of its own while `second` runs here.
pub fn side_by_side<A: Send, B>(first: impl FnOnce() -> A + Send, second: impl FnOnce() -> B) -> io::Result<(A, B)> {
    std::thread::scope(|scope| {
        let thread = Builder::new().spawn_scoped(scope, first)?;
        let second = second();
        Ok((join(thread), second))
    })
}

/// Applies `work` to the items on all cores, starting them in order. The first error stops the rest.
pub fn try_map_parallel<T: Sync, U: Send, E: Send + From<io::Error>>(
    items: &[T],
    work: impl Fn(&T) -> Result<U, E> + Send + Sync,
) -> Result<Vec<(&T, U)>, E> {
    try_map_on(std::thread::available_parallelism().map_or(1, usize::from).min(8), items, work)
}

pub fn try_map_on<T: Sync, U: Send, E: Send + From<io::Error>>(
    threads: usize,
    items: &[T],
    work: impl Fn(&T) -> Result<U, E> + Send + Sync,
) -> Result<Vec<(&T, U)>, E> {
    let pool = ThreadPoolBuilder::new().num_threads(threads).build();
    let pool = pool.map_err(|error| io::Error::new(io::ErrorKind::WouldBlock, error))?;
    pool.install(|| items.iter().par_bridge().map(|item| Ok((item, work(item)?))).collect())
}

impl BufRead for Pipe {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        if self.unread.is_empty()
            && let Ok(received) = self.full.recv()
        {
            let (chunk, count) = received?;
            self.unread = 0..count;
            // The other end is gone once the source has ended.
            let _ = self.spent.send(std::mem::replace(&mut self.chunk, chunk));
        }
        Ok(&self.chunk[self.unread.clone()])
    }

    fn consume(&mut self, amount: usize) {
        self.unread.start += amount;
    }
}

impl Read for Pipe {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.fill_buf()?.read(buffer)?;
        self.consume(count);
        Ok(count)
    }
}
