//! The sum of all clients' personal weights, from which their mean is taken.
//!
//! It is exact. So taking out a client's old weights and putting in its new ones gives the very sum that a pass over
//! every record would, and a round costs only as much as its cohort.

use fedkern::{ExactSum, Simd};

use super::checkpoint::Manifest;
use crate::base::{Result, little_endian};

const SECTION: &str = "personal";

/// The sum over the clients, or what a round has changed of it.
#[derive(Clone, Debug)]
pub(crate) struct PersonalSum {
    sum: ExactSum<Vec<i64>>,
    /// Room for the negative of a client's old weights.
    negated: Vec<f32>,
}

impl PersonalSum {
    /// An empty one, for that many weights.
    pub fn new(simd: Simd, len: usize) -> Result<Self> {
        Ok(Self { sum: ExactSum::new(simd, vec![0; ExactSum::memory_len(len)])?, negated: Vec::new() })
    }

    /// That of so many `clients`, which all still have the `start`ing weights.
    pub fn at_start(simd: Simd, start: &[f32], clients: usize) -> Result<Self> {
        let mut all = Self::new(simd, start.len())?;
        all.sum.add(start, clients as u32)?;
        Ok(all)
    }

    /// Refuses weights that no sum could take, as a device does. The error counts from `first`, their place among the trained weights.
    pub fn check(first: usize, weights: &[f32]) -> fedkern::Result<()> {
        let fits = |weight: &f32| weight.abs() < ExactSum::MAX_CHANGE;
        // With no early exit, this loop is vectorised.
        if weights.iter().fold(true, |all, weight| all & fits(weight)) {
            return Ok(());
        }
        let at = weights.iter().take_while(|weight| fits(weight)).count();
        Err(fedkern::Error::BadUpdate { index: first + at, change: weights[at] })
    }

    /// Puts a client's new weights, which have been [checked](Self::check), in the place of its old ones.
    pub fn replace(&mut self, before: &[f32], after: &[f32]) -> Result<()> {
        self.negated.clear();
        self.negated.extend(before.iter().map(|weight| -weight));
        self.sum.add(&self.negated, 1)?;
        Ok(self.sum.add(after, 1)?)
    }

    pub fn is_empty(&self) -> bool {
        self.sum.count() == 0
    }

    pub fn clear(&mut self) {
        if !self.is_empty() {
            self.sum.clear();
        }
    }

    /// Moves all of `changes` here.
    pub fn take_from(&mut self, changes: &mut Self) -> Result<()> {
        if !changes.is_empty() {
            self.sum.merge(&mut changes.sum)?;
            changes.clear();
        }
        Ok(())
    }

    /// Lends its words to an all-reduce.
    #[cfg(feature = "mpi")]
    pub fn reduce(&mut self, reduce: impl FnOnce(&mut [i64])) {
        self.sum.reduce(reduce);
    }

    /// Writes the mean, if it is the sum over that many `clients`.
    pub fn mean(&mut self, clients: usize, mean: &mut [f32]) -> Result<()> {
        // It took each replacement for two more terms.
        self.sum.recount(clients as u32);
        Ok(self.sum.mean(mean)?)
    }

    pub fn save(&mut self, manifest: &mut Manifest) {
        self.sum.reduce(|words| manifest.put(SECTION, little_endian(words).into()));
    }

    pub fn restore(&mut self, manifest: &mut Manifest) -> Result<()> {
        self.sum.reduce(|words| {
            let section = manifest.take_sized(SECTION, size_of_val(words))?;
            for (word, &bytes) in words.iter_mut().zip(section.as_chunks().0) {
                *word = i64::from_le_bytes(bytes);
            }
            Ok(())
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::with_cases(100) })]

        #[test]
        fn replacements_leave_the_sum_of_the_latest_weights(
            turns in prop::collection::vec((0..5_usize, -1.0..1.0_f32, -40..19_i32), 1..60),
        ) {
            let mut weights = [0.3; 5];
            let mut running = PersonalSum::at_start(Simd::best(), &weights[..1], 5).unwrap();
            let mut changes = PersonalSum::new(Simd::best(), 1).unwrap();
            for (client, mantissa, power) in turns {
                let next = mantissa * 2_f32.powi(power);
                changes.replace(&[weights[client]], &[next]).unwrap();
                weights[client] = next;
                running.take_from(&mut changes).unwrap();
            }
            let grid = 2_f64.powi(32);
            let total: i128 = weights.iter().map(|&weight| (f64::from(weight) * grid).round_ties_even() as i128).sum();
            prop_assert!(running.sum.totals().eq([total as f64 / grid]));
        }
    }
}
