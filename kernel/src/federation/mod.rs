//! Each algorithm's client and server rule, over flat vectors.
//!
//! θ is the server's model, w a client's after its local update, and Δ = w − θ.

mod bits;
mod columns;
mod exact_sum;
mod fedavg;
mod feddyn;
mod fedprox;
mod members;
mod pieces;
mod privacy;
mod quantizer;
mod rule;
mod scaffold;
mod server;
mod sparse;
mod upload;

pub use columns::SortKeys;
pub use exact_sum::ExactSum;
pub use fedavg::fedavg;
pub use feddyn::FedDyn;
pub use fedprox::FedProx;
pub use members::change_members;
pub use pieces::ReadUpdate;
pub use privacy::{MIN_CLIP, RandomWords, add_noise, clip_update, hide_update};
pub use quantizer::{Packer, Quantizer};
pub use rule::{ClientRule, Distance, RuleKind};
pub use scaffold::Scaffold;
pub use server::TrimmedMean;
pub use sparse::Sparsifier;
pub use upload::{Packing, RoundStart, StartSlices, StartVector, Upload, float_bytes};

use crate::math::fpu::Arithmetic;
use crate::math::in_standard_mode;
use crate::{Error, Result, Simd};

/// Refuses optimiser state, or a piece of it, that is not fit to keep. The update that left it is then a bad one.
///
/// Adam's second moment can overflow while the weights stay finite, and would stop that client for good.
pub fn check_kept_state(state: &[f32]) -> Result<()> {
    first_not_finite(state.iter().copied()).map_or(Ok(()), |index| Err(Error::BadState { index }))
}

/// Refuses a server's model, or its state, that has stopped being finite.
pub fn check_model(model: &[f32]) -> Result<()> {
    check_finite(model.iter().copied())
}

/// Fails on the first value that is not finite, so that a server rule can look before it changes anything.
#[inline(always)]
fn check_finite(values: impl Iterator<Item = f32> + Clone) -> Result<()> {
    first_not_finite(values).map_or(Ok(()), |index| Err(Error::Diverged { index }))
}

#[inline(always)]
fn first_not_finite(mut values: impl Iterator<Item = f32> + Clone) -> Option<usize> {
    // A fold vectorises, and a search does not.
    if values.clone().fold(true, |all, value| all & value.is_finite()) {
        return None;
    }
    values.position(|value| !value.is_finite())
}

/// For rules that count each of up to `clients` updates once.
fn check_unweighted<M: AsRef<[i64]> + AsMut<[i64]>>(updates: &ExactSum<M>, clients: usize) -> Result<()> {
    let (count, weight) = (updates.count() as usize, updates.weight() as usize);
    Error::check_length("the weight of the updates, 1 each", count, weight)?;
    Error::check_limit("updates in a round", clients, count)
}

/// `vector = fma(factor, other, vector)`.
fn add_multiple(simd: Simd, vector: &mut [f32], factor: f32, other: &[f32]) -> Result<()> {
    Error::check_length("elements of a client's state", other.len(), vector.len())?;
    in_standard_mode(|| {
        simd.vectorize(
            #[inline(always)]
            |fpu| {
                for (value, &other) in vector.iter_mut().zip(other) {
                    // In the standard rounding mode, adding zero turns −0 into +0.
                    *value = fpu.fma(factor, other, *value) + 0.0;
                }
            },
        )
    });
    Ok(())
}
