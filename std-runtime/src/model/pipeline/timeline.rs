//! Plays a schedule through on an idealised clock.

use std::fmt;

use super::{Action, Schedule};

/// What a [`Schedule`] asks of one rank.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct RankLoad {
    /// Ticks spent working.
    pub busy: usize,
    /// Ticks spent waiting, until the last rank ends.
    pub idle: usize,
    /// The most activations held at once. One is held from its forward to the end of its weight work.
    pub peak_activations: usize,
    /// The most groups of weight work queued at once.
    pub peak_queued: usize,
}

/// When each action of a [`Schedule`] runs, if a whole backward takes two ticks and all else one.
///
/// `Display` draws a line a rank: `F` is a forward, `B` a backward, `b` one with its weight work deferred,
/// `W` that work and `.` a wait. The number is the chunk, and `'` marks the rank's second stage.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Timeline {
    /// For each rank, its actions with the tick at which each starts.
    lanes: Vec<Vec<(usize, Action)>>,
    ticks: usize,
}

impl Timeline {
    pub(super) fn of(schedule: &Schedule) -> Self {
        // The tick at which each [stage][chunk] has been passed on, in either direction.
        let mut forwards = vec![vec![None; schedule.chunks()]; schedule.stages()];
        let mut backwards = forwards.clone();
        let mut lanes = vec![Vec::new(); schedule.ranks()];
        let mut clocks = vec![0; schedule.ranks()];
        let mut moved = true;
        while std::mem::take(&mut moved) {
            for ((lane, clock), actions) in lanes.iter_mut().zip(&mut clocks).zip(schedule.actions()) {
                while let Some(&action) = actions.get(lane.len()) {
                    let ready = match action {
                        Action::Forward { stage: 0, .. } | Action::Weights => Some(0),
                        Action::Forward { stage, chunk } => forwards[stage - 1][chunk],
                        Action::Backward { stage, chunk } | Action::BackwardInput { stage, chunk } => {
                            backwards.get(stage + 1).unwrap_or(&forwards[stage])[chunk]
                        }
                    };
                    let Some(ready) = ready else { break };
                    let start = ready.max(*clock);
                    *clock = start + duration(action);
                    match action {
                        Action::Forward { stage, chunk } => forwards[stage][chunk] = Some(*clock),
                        Action::Backward { stage, chunk } | Action::BackwardInput { stage, chunk } => {
                            backwards[stage][chunk] = Some(*clock);
                        }
                        Action::Weights => {}
                    }
                    lane.push((start, action));
                    moved = true;
                }
            }
        }
        Self { lanes, ticks: clocks.into_iter().max().unwrap_or(0) }
    }

    /// The ticks that a batch takes.
    pub fn ticks(&self) -> usize {
        self.ticks
    }

    /// The load on each rank.
    pub fn loads(&self) -> Vec<RankLoad> {
        self.lanes.iter().map(|lane| self.load(lane)).collect()
    }

    fn load(&self, lane: &[(usize, Action)]) -> RankLoad {
        let mut load = RankLoad::default();
        let (mut held, mut queued) = (0, 0);
        for &(_, action) in lane {
            match action {
                Action::Forward { .. } => held += 1,
                Action::Backward { .. } => held -= 1,
                Action::BackwardInput { .. } => queued += 1,
                Action::Weights => (held, queued) = (held - 1, queued - 1),
            }
            load.busy += duration(action);
            load.peak_activations = load.peak_activations.max(held);
            load.peak_queued = load.peak_queued.max(queued);
        }
        RankLoad { idle: self.ticks - load.busy, ..load }
    }

    fn label(&self, action: Action) -> String {
        let (letter, stage, chunk) = match action {
            Action::Forward { stage, chunk } => ('F', stage, chunk),
            Action::Backward { stage, chunk } => ('B', stage, chunk),
            Action::BackwardInput { stage, chunk } => ('b', stage, chunk),
            Action::Weights => return "W".into(),
        };
        format!("{letter}{chunk}{}", if stage < self.lanes.len() { "" } else { "'" })
    }
}

fn duration(action: Action) -> usize {
    if matches!(action, Action::Backward { .. }) { 2 } else { 1 }
}

impl fmt::Display for Timeline {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let width =
            self.lanes.iter().flatten().map(|&(_, action)| self.label(action).len()).max().unwrap_or(0);
        let rank_width = (self.lanes.len() - 1).to_string().len();
        let wait = format!(" {:width$}", ".");
        for (rank, lane) in self.lanes.iter().enumerate() {
            let (mut line, mut now) = (String::new(), 0);
            for &(start, action) in lane {
                let label = self.label(action);
                line += &wait.repeat(start - now);
                line += &match duration(action) {
                    1 => format!(" {label:width$}"),
                    ticks => format!(" {label:-<0$}", ticks * (width + 1) - 1),
                };
                now = start + duration(action);
            }
            line += &wait.repeat(self.ticks - now);
            writeln!(f, "rank {rank:rank_width$}:{}", line.trim_end())?;
        }
        Ok(())
    }
}
