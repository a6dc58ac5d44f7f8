//! How much of the machine's memory a run may take.

use super::{Error, Machine, Result, Size};

/// The default for client state, where the system does not tell how much memory it has.
const BLIND_BUDGET: u64 = 2 << 30;

/// Half of what `fixed` bytes leave.
pub(crate) fn default_budget(machine: Machine, fixed: u64) -> u64 {
    usable(machine).map_or(BLIND_BUDGET, |bytes| bytes.saturating_sub(fixed) / 2)
}

pub(crate) fn usable(machine: Machine) -> Option<u64> {
    machine.limit.map(|(bytes, _)| bytes).into_iter().chain(machine.free).min()
}

pub(crate) fn check_memory(needed: u64, machine: Machine, advice: &'static str) -> Result<()> {
    match machine.limit {
        Some((limit, bound)) if limit < needed => {
            Err(Error::Memory { needed: Size(needed), bound, limit: Size(limit), advice })
        }
        _ => Ok(()),
    }
}

/// The bytes of that many.
pub(crate) fn floats(len: usize) -> u64 {
    (len as u64).saturating_mul(4)
}
