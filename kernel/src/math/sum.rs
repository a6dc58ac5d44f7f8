//! The order of every sum that is not a product's chain.

use super::COMPACT;

pub(crate) const LANES: usize = 16;
/// Blocks are independent, so a GPU can sum a long vector with many threads.
pub(crate) const BLOCK: usize = 1024;

/// `Σ term(x)`.
#[inline(always)]
pub(crate) fn sum(values: &[f32], term: impl Fn(f32) -> f32) -> f32 {
    if COMPACT {
        return plain_sum(values, values, |value, _| term(value));
    }
    sum_pairs(
        values,
        values,
        #[inline(always)]
        |value, _| term(value),
    )
}

/// `Σ term(x, y)` over two slices of one length.
#[inline(always)]
pub(crate) fn sum_pairs(left: &[f32], right: &[f32], term: impl Fn(f32, f32) -> f32) -> f32 {
    if COMPACT {
        // All callers share one copy of the loop.
        return plain_sum::<&dyn Fn(f32, f32) -> f32>(left, right, &term);
    }
    let mut total = 0.0;
    for (left, right) in left.chunks(BLOCK).zip(right.chunks(BLOCK)) {
        let mut partial = [0.0; LANES];
        let ((left, left_rest), (right, right_rest)) =
            (left.as_chunks::<LANES>(), right.as_chunks::<LANES>());
        for (left, right) in left.iter().zip(right) {
            for lane in 0..LANES {
                partial[lane] += term(left[lane], right[lane]);
            }
        }
        if !left_rest.is_empty() {
            // By way of a whole row of terms, so that the partial sums can stay in registers.
            let mut terms = [0.0; LANES];
            for ((place, &left), &right) in terms.iter_mut().zip(left_rest).zip(right_rest) {
                *place = term(left, right);
            }
            for lane in 0..LANES {
                partial[lane] += terms[lane];
            }
        }
        total += tree(&partial);
    }
    total
}

/// The definition, which firmware runs.
fn plain_sum<F: Fn(f32, f32) -> f32>(left: &[f32], right: &[f32], term: F) -> f32 {
    let (mut total, mut index, len) = (0.0, 0, left.len().min(right.len()));
    while index < len {
        let (mut partial, end) = ([0.0; LANES], len.min(index + BLOCK));
        while index < end {
            partial[index % LANES] += term(left[index], right[index]);
            index += 1;
        }
        total += tree(&partial);
    }
    total
}

/// Adds the upper half of the lanes to the lower, until one is left.
#[cfg_attr(not(target_os = "none"), inline(always))]
pub(crate) fn tree(partial: &[f32; LANES]) -> f32 {
    let [a, b, c, d, e, f, g, h] = core::array::from_fn(
        #[inline(always)]
        |lane| partial[lane] + partial[lane + 8],
    );
    ((a + e) + (c + g)) + ((b + f) + (d + h))
}

/// A running sum that keeps what each addition rounds away (Kahan's method), for losses over many rows.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct RunningSum {
    total: f32,
    excess: f32,
}

impl RunningSum {
    pub(crate) const fn new(total: f32, excess: f32) -> Self {
        Self { total, excess }
    }

    pub(crate) fn add(&mut self, term: f32) {
        let term = term - self.excess;
        let total = self.total + term;
        self.excess = if total.is_finite() { (total - self.total) - term } else { 0.0 };
        self.total = total;
    }

    pub(crate) fn total(self) -> f32 {
        self.total
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::vec::Vec;

    #[test]
    fn every_term_counts_once() {
        for len in [0, 1, 15, 16, 17, 1023, 1024, 1025, 3000] {
            let values: Vec<f32> = (1..=len).map(|value| value as f32).collect();
            assert_eq!(sum(&values, |x| 2.0 * x), (len * (len + 1)) as f32);
        }
    }

    #[test]
    fn the_unrolled_sum_equals_the_plain_one() {
        for len in [0, 1, 15, 16, 17, 1023, 1024, 1025, 3000] {
            let (left, right) = (crate::testing::noise(1, len), crate::testing::noise(2, len));
            assert_eq!(sum_pairs(&left, &right, |x, y| x * y), plain_sum(&left, &right, |x, y| x * y));
        }
    }

    #[test]
    fn a_running_sum_does_not_drift() {
        let mut running = RunningSum::default();
        (0..1_000_000).for_each(|_| running.add(0.1));
        assert!((running.total() - 100_000.0).abs() < 0.01);
        [f32::INFINITY, 1.0].into_iter().for_each(|term| running.add(term));
        assert_eq!(running.total(), f32::INFINITY);
    }
}
