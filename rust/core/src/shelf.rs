//! What workers have learned, kept warm between calls.

use std::sync::{Mutex, MutexGuard};

use once_cell::race::OnceBox;

/// A chain as long as the most workers seen at once. Nobody waits for a link, so one that a fork
/// leaves locked is only passed over.
#[derive(Default)]
pub struct Shelf<T> {
    kept: Mutex<T>,
    next: OnceBox<Shelf<T>>,
}

impl<T: Default> Shelf<T> {
    pub fn take(&self) -> MutexGuard<'_, T> {
        let free = self.kept.try_lock();
        free.unwrap_or_else(|_| self.next.get_or_init(Box::default).take())
    }
}
