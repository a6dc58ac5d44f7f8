//! When the next checkpoint is due.

use std::time::{Duration, Instant};

/// Between two checkpoints a run works this many times as long as one takes.
const WORK_PER_CHECKPOINT: u32 = 50;
const SHORTEST_INTERVAL: Duration = Duration::from_secs(2);
/// A modest disk, for what has not been timed yet.
const BYTES_PER_SECOND: f64 = 200e6;

#[derive(Debug)]
pub(super) struct Cadence {
    /// The user's choice, in place of the rule.
    pub fixed: Option<Duration>,
    since: Instant,
    last_cost: Duration,
}

impl Cadence {
    pub fn new() -> Self {
        Self { fixed: None, since: Instant::now(), last_cost: Duration::ZERO }
    }

    pub fn is_due(&self, unsaved_bytes: u64) -> bool {
        self.since.elapsed() >= self.interval(unsaved_bytes)
    }

    /// Notes that one has just been taken.
    pub fn taken(&mut self, started: Instant) {
        (self.since, self.last_cost) = (Instant::now(), started.elapsed());
    }

    fn interval(&self, unsaved_bytes: u64) -> Duration {
        let cost = Duration::from_secs_f64(unsaved_bytes as f64 / BYTES_PER_SECOND).max(self.last_cost);
        self.fixed.unwrap_or((cost * WORK_PER_CHECKPOINT).max(SHORTEST_INTERVAL))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slow_disk_or_much_state_makes_checkpoints_rarer() {
        let mut cadence = Cadence::new();
        assert_eq!([1000, 200_000_000].map(|bytes| cadence.interval(bytes).as_secs()), [2, 50]);
        cadence.last_cost = Duration::from_secs(3);
        assert_eq!(cadence.interval(200_000_000).as_secs(), 150);
        cadence.fixed = Some(Duration::ZERO);
        assert!(cadence.is_due(200_000_000));
    }
}
