//! What each rank of a pipeline does, in order, as plain data.

use std::fmt;

use super::{PipelineError, ScheduleKind, Timeline};

/// The last rank of DualPipeV queues a group for every rank.
const MAX_RANKS: usize = fedkern::WeightGradStore::MAX_CAPACITY;
const MAX_CHUNKS: usize = 4096;

/// One piece of a rank's work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the fields are a stage's and a chunk's index, from 0")]
pub enum Action {
    /// Runs a chunk through a stage.
    Forward { stage: usize, chunk: usize },
    /// Computes input and weight gradients.
    Backward { stage: usize, chunk: usize },
    /// Computes input gradients, and queues the weight work as one group.
    BackwardInput { stage: usize, chunk: usize },
    /// Runs the rank's oldest queued group.
    Weights,
}

/// The actions of every rank for one batch.
///
/// Every stage meets its chunks in ascending order, in its weight work too. That is what lets a pipeline
/// end on the bits of plain training.
///
/// `Display` draws the [`Timeline`]:
///
/// ```
/// use fedkern_runtime::pipeline::{Schedule, ScheduleKind};
///
/// let schedule = Schedule::new(ScheduleKind::OneForwardOneBackward, 2, 2)?;
/// assert_eq!(schedule.to_string(), "\
/// rank 0: F0 F1 .  .  B0--- .  B1---
/// rank 1: .  F0 B0--- F1 B1--- .  .
/// ");
/// # Ok::<(), fedkern_runtime::pipeline::PipelineError>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Schedule {
    kind: ScheduleKind,
    chunks: usize,
    actions: Vec<Vec<Action>>,
}

impl Schedule {
    /// Lays out a batch of `chunks` chunks on `ranks` ranks. DualPipeV needs two chunks a rank.
    pub fn new(kind: ScheduleKind, ranks: usize, chunks: usize) -> Result<Self, PipelineError> {
        if !(1..=MAX_RANKS).contains(&ranks) {
            return Err(PipelineError::Ranks { ranks, most: MAX_RANKS });
        }
        let (least, lay_out): (_, fn(_, _, _) -> _) = match kind {
            ScheduleKind::OneForwardOneBackward => (1, one_forward_one_backward),
            ScheduleKind::DualPipeV => (2 * ranks, dual_pipe_v),
        };
        if !(least..=MAX_CHUNKS).contains(&chunks) {
            return Err(PipelineError::Chunks { kind, ranks, chunks, least, most: MAX_CHUNKS });
        }
        Ok(Self { kind, chunks, actions: (0..ranks).map(|rank| lay_out(rank, ranks, chunks)).collect() })
    }

    /// The number of ranks.
    pub fn ranks(&self) -> usize {
        self.actions.len()
    }

    /// The number of chunks in a batch.
    pub fn chunks(&self) -> usize {
        self.chunks
    }

    /// The number of stages that the model is cut into.
    pub fn stages(&self) -> usize {
        match self.kind {
            ScheduleKind::OneForwardOneBackward => self.ranks(),
            ScheduleKind::DualPipeV => 2 * self.ranks(),
        }
    }

    /// The rank that holds `stage`, or `None` past the last stage.
    pub fn rank_of(&self, stage: usize) -> Option<usize> {
        let from_end = self.stages().checked_sub(stage)?.checked_sub(1)?;
        Some(if stage < self.ranks() { stage } else { from_end })
    }

    /// Each rank's actions, in the order in which it takes them.
    pub fn actions(&self) -> &[Vec<Action>] {
        &self.actions
    }

    /// Plays the schedule through, to see what it costs.
    pub fn timeline(&self) -> Timeline {
        Timeline::of(self)
    }
}

impl fmt::Display for Schedule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.timeline().fmt(f)
    }
}

/// An action on one of a rank's stages (0 on the outward leg, 1 on the way back), before it has a chunk.
#[derive(Clone, Copy)]
enum Step {
    Forward(usize),
    Backward(usize),
    Deferred(usize),
    Pop,
}
use Step::{Backward, Deferred, Forward, Pop};

fn one_forward_one_backward(rank: usize, ranks: usize, chunks: usize) -> Vec<Action> {
    let warm_up = (ranks - rank - 1).min(chunks);
    let steps = [
        [Forward(0)].repeat(warm_up),
        [Forward(0), Backward(0)].repeat(chunks - warm_up),
        [Backward(0)].repeat(warm_up),
    ];
    assign_chunks(&steps.concat(), &[rank])
}

fn dual_pipe_v(rank: usize, ranks: usize, chunks: usize) -> Vec<Action> {
    let (up_to_here, further) = (rank + 1, ranks - rank - 1);
    // The legs take turns, and the second half of these backwards is deferred.
    let wind_down = (0..2 * up_to_here).map(|turn| {
        let leg = 1 - turn % 2;
        if turn < up_to_here { Backward(leg) } else { Deferred(leg) }
    });
    let steps = [
        [Forward(0)].repeat(2 * further),
        [Forward(0), Forward(1)].repeat(up_to_here),
        [Deferred(1), Pop, Forward(1)].repeat(further),
        [Forward(0), Backward(1), Forward(1), Backward(0)].repeat(chunks - 2 * ranks + up_to_here),
        [Backward(1), Forward(1), Backward(0)].repeat(further),
        wind_down.collect(),
        [Pop, Deferred(0)].repeat(further),
        [Pop].repeat(up_to_here),
    ];
    assign_chunks(&steps.concat(), &[rank, 2 * ranks - 1 - rank])
}

/// Gives each step the next chunk that has yet to pass its stage in its direction.
fn assign_chunks(steps: &[Step], stages: &[usize]) -> Vec<Action> {
    let (mut forwards, mut backwards) = ([0; 2], [0; 2]);
    let next = |count: &mut usize| std::mem::replace(count, *count + 1);
    let action = |step: &Step| match *step {
        Forward(leg) => Action::Forward { stage: stages[leg], chunk: next(&mut forwards[leg]) },
        Backward(leg) => Action::Backward { stage: stages[leg], chunk: next(&mut backwards[leg]) },
        Deferred(leg) => Action::BackwardInput { stage: stages[leg], chunk: next(&mut backwards[leg]) },
        Pop => Action::Weights,
    };
    steps.iter().map(action).collect()
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use super::ScheduleKind::{DualPipeV, OneForwardOneBackward};
    use super::*;

    fn schedules(kind: ScheduleKind) -> impl Iterator<Item = Schedule> {
        (1..=8).flat_map(move |ranks| {
            let least = if kind == DualPipeV { 2 * ranks } else { 1 };
            (least..=40).map(move |chunks| Schedule::new(kind, ranks, chunks).unwrap())
        })
    }

    #[test]
    fn every_stage_meets_each_chunk_once_and_in_order_in_its_weight_work_too() {
        for schedule in schedules(DualPipeV).chain(schedules(OneForwardOneBackward)) {
            let [mut forwards, mut inputs, mut weights] = [(); 3].map(|()| vec![vec![]; schedule.stages()]);
            for (rank, actions) in schedule.actions().iter().enumerate() {
                let mut queue = VecDeque::new();
                for &action in actions {
                    match action {
                        Action::Forward { stage, chunk } => {
                            assert_eq!(schedule.rank_of(stage), Some(rank));
                            forwards[stage].push(chunk);
                        }
                        Action::Backward { stage, chunk } => {
                            inputs[stage].push(chunk);
                            weights[stage].push(chunk);
                        }
                        Action::BackwardInput { stage, chunk } => {
                            inputs[stage].push(chunk);
                            queue.push_back((stage, chunk));
                        }
                        Action::Weights => {
                            let (stage, chunk) = queue.pop_front().expect("a queued group");
                            weights[stage].push(chunk);
                        }
                    }
                }
            }
            for met in [forwards, inputs, weights].concat() {
                assert_eq!(met, Vec::from_iter(0..schedule.chunks()), "\n{schedule}");
            }
            assert_eq!(schedule.rank_of(schedule.stages()), None);
        }
    }

    #[test]
    fn dualpipev_finishes_within_its_bounds() {
        for schedule in schedules(DualPipeV) {
            let ranks = schedule.ranks();
            for (rank, load) in schedule.timeline().loads().iter().enumerate() {
                assert_eq!(load.busy, 6 * schedule.chunks(), "\n{schedule}");
                assert!(load.idle <= 2 * (ranks - 1), "{load:?}\n{schedule}");
                assert!(load.peak_activations <= 2 * ranks + 1, "{load:?}\n{schedule}");
                assert_eq!(load.peak_queued, rank + 1, "\n{schedule}");
            }
        }
    }

    #[test]
    fn one_forward_one_backward_finishes_within_its_bounds() {
        for schedule in schedules(OneForwardOneBackward) {
            let (ranks, chunks) = (schedule.ranks(), schedule.chunks());
            for (rank, load) in schedule.timeline().loads().iter().enumerate() {
                assert_eq!((load.busy, load.idle), (3 * chunks, 3 * (ranks - 1)), "\n{schedule}");
                assert_eq!((load.peak_activations, load.peak_queued), ((ranks - rank).min(chunks), 0));
            }
        }
    }

    #[test]
    fn impossible_sizes_are_refused() {
        let refusal = |kind, ranks, chunks| Schedule::new(kind, ranks, chunks).unwrap_err().to_string();
        assert_eq!(refusal(DualPipeV, 3, 5), "dualpipev on 3 ranks takes 6 to 4096 chunks, not 5");
        assert_eq!(refusal(OneForwardOneBackward, 2, 0), "1f1b on 2 ranks takes 1 to 4096 chunks, not 0");
        assert_eq!(refusal(DualPipeV, 0, 4), "a pipeline has 1 to 64 ranks, not 0");
    }
}
