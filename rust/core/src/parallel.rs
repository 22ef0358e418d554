//! Splitting a batch over the cores.
//!
//! Threads are scoped to the call. A pool would be cheaper to reuse, but a forked child
//! inherits it without its threads and hangs. Where no thread can be started, as at a container's
//! limit, the calling thread does the work.

use std::panic;
use std::sync::OnceLock;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, Builder, ScopedJoinHandle};
use std::time::Duration;

/// How many threads a batch may use: `PHASE_MEMORY_THREADS`, else one for each core.
pub fn threads() -> usize {
    static THREADS: OnceLock<usize> = OnceLock::new();
    *THREADS.get_or_init(|| {
        std::env::var("PHASE_MEMORY_THREADS")
            .ok()
            .and_then(|count| count.parse().ok())
            .or_else(|| thread::available_parallelism().ok())
            .map_or(1, usize::from)
    })
}

/// Runs `work` on at most `parts` consecutive slices of `items`; results keep their order.
pub fn map_slices<T: Sync, R: Send>(
    items: &[T],
    parts: usize,
    work: impl Fn(&[T]) -> R + Sync,
) -> Vec<R> {
    if parts <= 1 || items.len() <= 1 {
        return vec![work(items)];
    }
    let size = items.len().div_ceil(parts);
    let (mine, others) = items.split_at(size);
    thread::scope(|scope| {
        let spawned: Vec<_> = others
            .chunks(size)
            .map(|slice| (slice, Builder::new().spawn_scoped(scope, || work(slice))))
            .collect();
        let mut results = vec![work(mine)];
        for (slice, handle) in spawned {
            results.push(handle.map_or_else(|_| work(slice), join));
        }
        results
    })
}

/// Runs `work` on another thread, while this one calls `watch` every few milliseconds.
pub fn watched<R: Send>(work: impl FnOnce() -> R + Send, mut watch: impl FnMut()) -> R {
    let (running, ended) = mpsc::channel::<()>();
    // A spawn that fails drops its closure, so the closure only borrows the work.
    let mut work = Some(work);
    let mut run = || work.take().expect("it runs once")();
    let result = thread::scope(|scope| {
        let spawned = Builder::new().spawn_scoped(scope, || {
            let _until_the_end = running;
            run()
        });
        while ended.recv_timeout(Duration::from_millis(20)) == Err(RecvTimeoutError::Timeout) {
            watch();
        }
        spawned.map(join)
    });
    result.unwrap_or_else(|_| run())
}

fn join<R>(handle: ScopedJoinHandle<R>) -> R {
    handle.join().unwrap_or_else(|e| panic::resume_unwind(e))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_item_is_seen_once_and_in_order() {
        for length in 0..12 {
            let items: Vec<u32> = (0..length).collect();
            for parts in 0..5 {
                assert_eq!(map_slices(&items, parts, <[u32]>::to_vec).concat(), items);
            }
        }
    }
}
