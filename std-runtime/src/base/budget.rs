//! How much of the machine's memory a run may take.

use super::machine::{Limit, shortage};
use super::{Error, Machine, Result, Size};

/// The default for client state, where the system does not tell how much memory it has.
const BLIND_BUDGET: u64 = 2 << 30;

/// The stacks of a few threads, since a pool that fails to start gives some back.
const STACKS_BYTES: u64 = 16 << 20;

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

/// Why a thread did not start, if memory is the likely cause.
pub(crate) fn lack_of_stack() -> Option<Error> {
    let Limit { bytes, bound, used } = shortage(STACKS_BYTES)?;
    let advice = "use fewer threads, or less data";
    Some(Error::Memory { needed: Size(used + STACKS_BYTES), bound, limit: Size(bytes), advice })
}

/// The bytes of that many floats.
pub(crate) fn floats(len: usize) -> u64 {
    (len as u64).saturating_mul(4)
}
