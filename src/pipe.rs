//! Splits a chain of readers over threads, so that downloading, hashing, inflating and writing overlap.

use std::io::{self, BufRead, Read};
use std::sync::mpsc::{Receiver, Sender, channel, sync_channel};
use std::thread::{Scope, ScopedJoinHandle};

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
) -> (Pipe, ScopedJoinHandle<'scope, R>) {
    let ((send, full), (spent, recycled)) = (sync_channel(CHUNKS_AHEAD), channel::<Vec<u8>>());
    let thread = scope.spawn(move || {
        loop {
            let mut chunk = recycled.try_iter().find(|chunk| !chunk.is_empty()).unwrap_or_else(|| vec![0; CHUNK]);
            let read = source.read(&mut chunk);
            let is_last = !matches!(read, Ok(1..));
            if send.send(read.map(|count| (chunk, count))).is_err() || is_last {
                return source;
            }
        }
    });
    (Pipe { full, spent, chunk: Vec::new(), unread: 0..0 }, thread)
}

pub fn join<T>(thread: ScopedJoinHandle<'_, T>) -> T {
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

/// Applies `work` to every item on all cores, and returns the results in the items' order.
pub fn map_parallel<T: Sync, U: Send>(items: &[T], work: impl Fn(&T) -> U + Sync) -> Vec<U> {
    let next = std::sync::atomic::AtomicUsize::new(0);
    let worker = || {
        let claims = std::iter::repeat_with(|| next.fetch_add(1, std::sync::atomic::Ordering::Relaxed));
        claims.map_while(|index| Some((index, work(items.get(index)?)))).collect::<Vec<_>>()
    };
    let threads = std::thread::available_parallelism().map_or(1, usize::from).min(8);
    let mut results: Vec<_> = std::thread::scope(|scope| {
        let workers: Vec<_> = (0..threads).map(|_| scope.spawn(worker)).collect();
        workers.into_iter().flat_map(join).collect()
    });
    results.sort_by_key(|(index, _)| *index);
    results.into_iter().map(|(_, result)| result).collect()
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
