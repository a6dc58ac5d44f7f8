//! The mark that runs race to.

use std::fmt;

use crate::base::{Error, Result};
use crate::folder::Metrics;
use crate::report::curves::Measure;
use crate::report::record::Record;
use crate::report::units::{extent, rounded};

/// A run reaches its target in the first round that measures this, or better.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Target {
    /// A test accuracy, from 0 to 1.
    Accuracy(f64),
    /// A test loss or, if no run has a test set, a training loss.
    Loss(f64),
}

impl Target {
    /// An accuracy, from `0.86` or `86%`.
    pub fn parse_accuracy(text: &str) -> Result<Self> {
        // Dividing by 100 would round twice, and 86.1% would miss 861 of 1,000.
        let share =
            text.trim().strip_suffix('%').map_or(text.trim().into(), |percent| format!("{percent}e-2"));
        match share.parse() {
            Ok(share @ 0.0..=1.0) => Ok(Self::Accuracy(share)),
            _ => Err(Error::setting(
                "target",
                format!("must be an accuracy such as 0.86 or 86%, not {text:?}"),
            )),
        }
    }
}

/// A target, and the column that is held against it.
#[derive(Clone, Copy, Debug)]
pub(super) struct Goal {
    pub measure: Measure,
    pub value: f64,
}

impl Goal {
    /// Without a target, it is a round figure that all runs reach but those that are far behind.
    pub fn new(target: Option<Target>, runs: &[Record]) -> Result<Option<Self>> {
        let is_measured = |measure: Measure| runs.iter().any(|run| measure.values(run).next().is_some());
        let (accuracy, has_rounds) = (Measure::TestAccuracy, runs.iter().any(|run| !run.metrics.is_empty()));
        let loss = if is_measured(Measure::TestLoss) { Measure::TestLoss } else { Measure::TrainLoss };
        let refuse = |reason: String| Err(Error::setting("target", reason));
        let (measure, value) = match target {
            Some(Target::Accuracy(share)) if !(0.0..=1.0).contains(&share) => {
                return refuse(format!("an accuracy is from 0 to 1, not {share}"));
            }
            Some(Target::Accuracy(_)) if has_rounds && !is_measured(accuracy) => {
                return refuse("none of these runs has a test accuracy; give a target loss instead".into());
            }
            Some(Target::Loss(value)) if !(value >= 0.0 && value.is_finite()) => {
                return refuse(format!("a loss is a finite number from 0 up, not {value}"));
            }
            Some(Target::Accuracy(share)) => (accuracy, Some(share)),
            Some(Target::Loss(value)) => (loss, Some(value)),
            None if is_measured(accuracy) => (accuracy, common_accuracy(runs)),
            None => (loss, common_loss(runs, loss)),
        };
        Ok(value.map(|value| Self { measure, value }))
    }

    /// The rounds up to and with the one that reached it.
    pub fn rounds_of(self, run: &Record) -> Option<&[Metrics]> {
        let reaches = |value| {
            if self.measure == Measure::TestAccuracy { value >= self.value } else { value <= self.value }
        };
        let last = run.metrics.iter().position(|metrics| self.measure.of(metrics).is_some_and(reaches))?;
        Some(&run.metrics[..=last])
    }
}

impl fmt::Display for Goal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.measure {
            Measure::TestAccuracy => write!(f, "{}%", rounded(100.0 * self.value, 6)),
            _ => write!(f, "loss {}", rounded(self.value, 6)),
        }
    }
}

/// The highest whole percent that the runs end on, but for those under four fifths of the best. Peaks would be noise.
fn common_accuracy(runs: &[Record]) -> Option<f64> {
    let ends = runs.iter().filter_map(|run| Measure::TestAccuracy.values(run).next_back());
    let (_, best) = extent(ends.clone())?;
    let (common, _) = extent(ends.filter(|&own| own >= 0.8 * best))?;
    (0..=100).map(|percent| f64::from(percent) / 100.0).rfind(|&share| share <= common)
}

/// The lowest loss of two digits that the runs end on, but for those over twice the best.
fn common_loss(runs: &[Record], loss: Measure) -> Option<f64> {
    let ends = runs.iter().filter_map(|run| loss.values(run).next_back());
    let (best, _) = extent(ends.clone())?;
    let (_, common) = extent(ends.filter(|&own| own <= 2.0 * best))?;
    let power = common.max(1e-300).log10().floor() as i32 - 1;
    (0..=101).filter_map(|digits| format!("{digits}e{power}").parse().ok()).find(|&value| value >= common)
}
