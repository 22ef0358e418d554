//! Letting other threads, and Ctrl-C, in on long work.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use phase_memory_core::parallel;
use pyo3::prelude::*;

/// Less than this is done sooner than the GIL can change hands.
const SMALL_BYTES: usize = 32 << 10;
/// From this size on, the calling thread only waits for a signal.
const LONG_BYTES: usize = 1 << 20;

/// Work on so many `bytes`.
pub fn release<R: Send>(py: Python, bytes: usize, work: impl FnOnce() -> R + Send) -> R {
    if bytes < SMALL_BYTES {
        work()
    } else {
        py.detach(work)
    }
}

/// The same, for work that can be told to stop. It is when a signal's handler raises.
pub fn interruptible<R: Send>(
    py: Python,
    bytes: usize,
    work: impl FnOnce(&AtomicBool) -> R + Send,
) -> PyResult<R> {
    let (stop, mut outcome) = (AtomicBool::new(false), Ok(()));
    let watch = || {
        if outcome.is_ok() {
            outcome = Python::attach(|py| py.check_signals());
            stop.store(outcome.is_err(), Relaxed);
        }
    };
    let result = release(py, bytes, || match bytes {
        ..LONG_BYTES => work(&stop),
        _ => parallel::watched(|| work(&stop), watch),
    });
    outcome.map(|()| result)
}
