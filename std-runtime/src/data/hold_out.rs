//! Which rows are held out of training.

use fedkern::{Purpose, Stream};

use super::{DataError, Result, Source};

/// Checks the keys that say so.
pub(super) fn validate(source: &Source) -> Result<()> {
    if !(0.0..1.0).contains(&source.test_fraction) {
        let problem = format!("must be at least 0 and below 1, not {}", source.test_fraction);
        return Err(DataError::setting("data.test_fraction", problem));
    }
    Ok(())
}

/// The rows to train on and those to test on, each in file order.
pub(super) fn hold_out(len: usize, fraction: f64, seed: u64) -> Result<(Vec<u32>, Vec<u32>)> {
    let count = if fraction > 0.0 { (libm::round(fraction * len as f64) as usize).max(1) } else { 0 };
    if count >= len {
        let problem = format!("is {fraction}, which leaves none of the {len} rows to train on");
        return Err(DataError::setting("data.test_fraction", problem));
    }
    let mut held = vec![false; len];
    for row in Stream::new(seed, Purpose::Holdout, 0, 0).permutation(len as u32, 0).iter().take(count) {
        held[row as usize] = true;
    }
    Ok((0..len as u32).partition(|&row| !held[row as usize]))
}
