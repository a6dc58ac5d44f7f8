//! Refuses data that memory has no room for. The system would end the process in place of refusing it.

use super::{DataError, Result};
use crate::base::Size;
use crate::base::machine::{Limit, shortage};

/// For less than this, the system is not asked.
const LEAST_BYTES: usize = 1 << 20;

/// Checks that `bytes` fit beside what the process holds.
pub(super) fn check(bytes: usize, place: &str) -> Result<()> {
    let needed = Size(bytes as u64);
    match (bytes >= LEAST_BYTES).then(|| shortage(needed.0)).flatten() {
        Some(Limit { bytes, bound, used }) => Err(DataError::format(
            place,
            format!("needs {needed} of memory, but {bound} {}, and {} is in use", Size(bytes), Size(used)),
        )),
        None => Ok(()),
    }
}

/// Makes room for exactly that many more values.
pub(super) fn reserve<T>(values: &mut Vec<T>, more: usize, place: &str) -> Result<()> {
    check(more.saturating_mul(size_of::<T>()), place)?;
    values.try_reserve_exact(more).map_err(|cause| DataError::io(place, cause))
}

/// Adds `more` to values that grow file by file. They grow by a quarter, as they may be most of a run's memory.
pub(super) fn append<T: Copy>(values: &mut Vec<T>, more: &[T], place: &str) -> Result<()> {
    if values.capacity() - values.len() < more.len() {
        reserve(values, more.len().max(values.len() / 4), place)?;
    }
    values.extend_from_slice(more);
    Ok(())
}
