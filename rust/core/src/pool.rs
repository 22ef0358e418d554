//! A pool of caches, one for each thread at work, that are reused between calls.

use std::sync::{Mutex, MutexGuard};

use once_cell::race::OnceBox;

/// A linked list that grows to the most threads seen at once. `take` skips a locked entry and never
/// waits, so an entry that a fork has left locked cannot hang the child.
#[derive(Default)]
pub struct Pool<T> {
    kept: Mutex<T>,
    next: OnceBox<Pool<T>>,
}

impl<T: Default> Pool<T> {
    pub fn take(&self) -> MutexGuard<'_, T> {
        let free = self.kept.try_lock();
        free.unwrap_or_else(|_| self.next.get_or_init(Box::default).take())
    }
}
