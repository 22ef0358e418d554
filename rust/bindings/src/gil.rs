//! Releasing the GIL during long work, and letting Ctrl-C stop it.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::{self, ThreadId};

use phase_memory_core::parallel;
use pyo3::prelude::*;

/// Less than this is done sooner than the GIL can change hands.
const SMALL_BYTES: usize = 32 << 10;
/// A step of this size runs on another thread, so that the calling one can watch for signals.
const LONG_BYTES: usize = 1 << 20;

/// Runs `work`, without the GIL unless its input of `bytes` bytes is small.
pub fn release<R: Send>(py: Python, bytes: usize, work: impl FnOnce() -> R + Send) -> R {
    if bytes < SMALL_BYTES {
        work()
    } else {
        py.detach(work)
    }
}

pub struct Signals {
    /// Set once a signal's handler has raised.
    pub stop: AtomicBool,
    raised: OnceLock<PyErr>,
    caller: ThreadId,
}

impl Signals {
    /// Runs the handlers, if this is the thread that Python called us on.
    pub fn check(&self) {
        if thread::current().id() == self.caller
            && !self.stop.load(Relaxed)
            && let Err(error) = Python::attach(|py| py.check_signals())
        {
            self.raised.get_or_init(|| error);
            self.stop.store(true, Relaxed);
        }
    }
}

/// As `release`, for work that heeds `stop`, and checks for signals between steps of at most
/// `longest` bytes.
pub fn interruptible<R: Send>(
    py: Python,
    bytes: usize,
    longest: usize,
    work: impl FnOnce(&Signals) -> R + Send,
) -> PyResult<R> {
    let signals = Signals {
        stop: AtomicBool::new(false),
        raised: OnceLock::new(),
        caller: thread::current().id(),
    };
    let result = release(py, bytes, || match longest {
        ..LONG_BYTES => work(&signals),
        _ => parallel::watched(|| work(&signals), || signals.check()),
    });
    signals.raised.into_inner().map_or(Ok(result), Err)
}
