//! Which changes of an update are the largest.

use crate::Result;
use crate::federation::bits::BAD_NORM;
use crate::federation::pieces::{PIECE, ReadUpdate, each_piece};

/// The bits of the threshold that one pass finds. Its counts take 64 bytes of stack.
const DIGIT_BITS: u32 = 4;

/// Tells of any one element whether it is sent. Of equal changes, the first ones are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Selection {
    /// The key of the least change that is sent.
    threshold: u32,
    /// From this index on, a change that only equals the threshold is not.
    ties_end: usize,
    greatest: u32,
}

/// As bits, magnitudes keep their order. NaN is above them all, so it is sent, and the server rejects the update.
#[inline(always)]
fn key(change: f32) -> u32 {
    change.abs().to_bits().min(BAD_NORM)
}

impl Selection {
    /// Finds the threshold a digit at a time, from the top. That reads the update nine times, and needs no memory.
    #[inline(never)]
    pub fn of_pieces(count: usize, parameters: usize, update: &mut ReadUpdate) -> Result<Self> {
        let mut each_key = |take: &mut dyn FnMut(usize, u32)| {
            each_piece::<PIECE>(0..parameters, update, |start, model, weights| {
                for (index, (theta, w)) in (start..).zip(model.iter().zip(weights)) {
                    take(index, key(w - theta));
                }
            })
        };
        let mut threshold = 0;
        // How many are still to be chosen among the keys that start as the threshold does.
        let mut wanted = count;
        for shift in (0..u32::BITS).step_by(DIGIT_BITS as usize).rev() {
            let mut counts = [0_usize; 1 << DIGIT_BITS];
            each_key(&mut |_, key| {
                if let Some(count) = counts.get_mut(((key ^ threshold) >> shift) as usize) {
                    *count += 1;
                }
            })?;
            let mut digit = counts.len() - 1;
            // An update without elements wants none, and its threshold stays 0.
            while digit > 0 && counts[digit] < wanted.max(1) {
                wanted -= counts[digit];
                digit -= 1;
            }
            threshold |= (digit as u32) << shift;
        }
        let mut selection = Self { threshold, ties_end: 0, greatest: 0 };
        each_key(&mut |index, key| selection.settle(&mut wanted, index, key))?;
        Ok(selection)
    }

    /// The same for an update that is whole in memory, with scratch of its length.
    pub fn of_whole(count: usize, model: &[f32], weights: &[f32], scratch: &mut [u32]) -> Self {
        let keys = || model.iter().zip(weights).map(|(theta, w)| key(w - theta));
        let mut selection = Self { threshold: 0, ties_end: 0, greatest: 0 };
        if count == 0 {
            return selection;
        }
        scratch.iter_mut().zip(keys()).for_each(|(place, key)| *place = key);
        let (_, &mut threshold, larger) = scratch.select_nth_unstable(model.len() - count);
        selection.threshold = threshold;
        let mut ties = 1 + larger.iter().filter(|&&key| key == threshold).count();
        keys().enumerate().for_each(|(index, key)| selection.settle(&mut ties, index, key));
        selection
    }

    /// Once the threshold is known, takes each key in turn. That many `ties` with the threshold are still to be sent.
    #[inline(always)]
    fn settle(&mut self, ties: &mut usize, index: usize, key: u32) {
        self.greatest = self.greatest.max(key);
        if key == self.threshold && *ties > 0 {
            *ties -= 1;
            self.ties_end = index + 1;
        }
    }

    #[inline(always)]
    pub fn has(&self, index: usize, change: f32) -> bool {
        key(change) > self.threshold || (key(change) == self.threshold && index < self.ties_end)
    }

    pub fn least(&self) -> f32 {
        f32::from_bits(self.threshold)
    }

    pub fn greatest(&self) -> f32 {
        f32::from_bits(self.greatest)
    }
}
