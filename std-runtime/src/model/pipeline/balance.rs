//! Cuts a model into stages of even cost.

use std::ops::Range;

use super::PipelineError;

/// Cuts `costs` into `stages` contiguous, non-empty ranges so that the costliest is as cheap as can be.
pub(super) fn balance(costs: &[u64], stages: usize) -> Result<Vec<Range<usize>>, PipelineError> {
    if !(1..=costs.len()).contains(&stages) {
        return Err(PipelineError::Stages { layers: costs.len(), stages });
    }
    let (mut low, mut high) = (0, costs.iter().copied().map(u128::from).sum::<u128>());
    while low < high {
        let cap = low.midpoint(high);
        if fill(costs, stages, cap).last().is_some_and(|last| last.end == costs.len()) {
            high = cap;
        } else {
            low = cap + 1;
        }
    }
    Ok(fill(costs, stages, high))
}

/// Fills each stage up to `cap`, leaving a layer for each later one. Too low a cap leaves layers over.
fn fill(costs: &[u64], stages: usize, cap: u128) -> Vec<Range<usize>> {
    let mut end = 0;
    let next_stage = |later_stages| {
        let (start, mut cost) = (end, 0);
        while end + later_stages < costs.len() && cost + u128::from(costs[end]) <= cap {
            cost += u128::from(costs[end]);
            end += 1;
        }
        start..end
    };
    (0..stages).rev().map(next_stage).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn total(costs: &[u64]) -> u128 {
        costs.iter().copied().map(u128::from).sum()
    }

    fn best_of_all_cuts(costs: &[u64], stages: usize) -> u128 {
        if stages == 1 {
            return total(costs);
        }
        let cut_at = |at| total(&costs[..at]).max(best_of_all_cuts(&costs[at..], stages - 1));
        (1..=costs.len() + 1 - stages).map(cut_at).min().unwrap()
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn no_other_cut_is_better(costs in prop::collection::vec(prop_oneof![8 => 0..9u64, 1 => Just(u64::MAX)], 1..9)) {
            for stages in 1..=costs.len() {
                let cut = balance(&costs, stages).unwrap();
                prop_assert_eq!(cut.len(), stages);
                prop_assert!(cut.iter().all(|stage| !stage.is_empty()));
                prop_assert!(cut.iter().cloned().flatten().eq(0..costs.len()));
                let worst = cut.into_iter().map(|stage| total(&costs[stage])).max();
                prop_assert_eq!(worst, Some(best_of_all_cuts(&costs, stages)));
            }
        }
    }

    #[test]
    fn every_stage_needs_a_layer() {
        assert_eq!(balance(&[1, 2], 3), Err(PipelineError::Stages { layers: 2, stages: 3 }));
        assert_eq!(balance(&[1, 2], 0), Err(PipelineError::Stages { layers: 2, stages: 0 }));
    }
}
