//! Locks that outlast a panic.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Ignores poisoning: the panic that caused it is the one to report, and is on its way up another thread.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
