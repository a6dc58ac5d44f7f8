//! The metric that runs are judged by, and the mark that they race to.

use std::fmt;

use super::table::title;
use crate::base::{Error, Result, clipped};
use crate::folder::Metrics;
use crate::report::curves::{Cost, Measure};
use crate::report::record::Record;
use crate::report::units::{extent, rounded};

/// A run reaches its target in the first round that measures this, or better.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Target {
    /// From 0 to 1: a test accuracy or, where a metric is chosen, that accuracy or macro F1.
    Accuracy(f64),
    /// A test loss or, if no run has a test set, a training loss. Where a metric is chosen, that loss or error.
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
            _ => Err(refusal(format!("must be an accuracy such as 0.86 or 86%, not {text:?}"))),
        }
    }

    /// A value of that [metric](super::Comparison::open_named) or, without one, an accuracy.
    pub fn parse(text: &str, metric: Option<&str>) -> Result<Self> {
        match metric.map(measure_named).transpose()? {
            Some(measure) if !measure.is_share() => match text.trim().parse() {
                Ok(value) => Ok(Self::Loss(value)),
                Err(_) => Err(refusal(format!("must be a number for {}, not {text:?}", measure.key()))),
            },
            _ => Self::parse_accuracy(text),
        }
    }
}

/// What the user asks of a comparison, once it is known to make sense.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Aim {
    pub(super) metric: Option<Measure>,
    target: Option<Target>,
}

impl Aim {
    pub fn new(metric: Option<&str>, target: Option<Target>) -> Result<Self> {
        let metric = metric.map(measure_named).transpose()?;
        let objection = match (target, metric) {
            (Some(Target::Accuracy(share)), _) if !(0.0..=1.0).contains(&share) => {
                format!("an accuracy is from 0 to 1, not {share}")
            }
            (Some(Target::Loss(value)), _) if !(value >= 0.0 && value.is_finite()) => {
                format!("a loss is a finite number from 0 up, not {value}")
            }
            (Some(_), Some(metric)) if !metric.has_curve() => {
                format!("{} is measured only at a run's end, so no round reaches it", metric.key())
            }
            (Some(Target::Loss(_)), Some(metric)) if metric.is_share() => {
                format!("is a loss, but the metric is {}", metric.key())
            }
            (Some(Target::Accuracy(_)), Some(metric)) if !metric.is_share() => {
                format!("is an accuracy, but the metric is {}", metric.key())
            }
            _ => return Ok(Self { metric, target }),
        };
        Err(refusal(objection))
    }
}

fn measure_named(key: &str) -> Result<Measure> {
    every_measure().find(|measure| measure.key() == key).ok_or_else(|| {
        let reason = format!("cannot be {:?} (choices: {})", clipped(key), keys(every_measure()));
        Error::setting("metric", reason)
    })
}

pub(super) fn every_measure() -> impl Iterator<Item = Measure> {
    Measure::ALL.into_iter().chain(Measure::OF_CLIENTS)
}

fn keys(measures: impl Iterator<Item = Measure>) -> String {
    Vec::from_iter(measures.map(Measure::key)).join(", ")
}

fn refusal(reason: impl ToString) -> Error {
    Error::setting("target", reason)
}

/// A target, and the column that is held against it.
#[derive(Clone, Copy, Debug)]
pub(super) struct Goal {
    pub measure: Measure,
    pub value: f64,
    /// Whether the user chose the measure, which its words then name.
    is_chosen: bool,
}

impl Goal {
    /// Without a target, it is a round figure that all runs reach but those that are far behind.
    pub fn new(Aim { metric, target }: Aim, runs: &[&Record]) -> Result<Option<Self>> {
        let is_measured = |measure: Measure| runs.iter().any(|run| measure.result(run).is_some());
        let has_rounds = runs.iter().any(|run| !run.metrics.is_empty());
        if let Some(metric) = metric.filter(|&metric| has_rounds && !is_measured(metric)) {
            let measured = keys(every_measure().filter(|&measure| is_measured(measure)));
            let reason = format!("none of these runs has {} (they have: {measured})", metric.key());
            return Err(Error::setting("metric", reason));
        }
        let chosen = metric.filter(|metric| metric.has_curve());
        let measure = chosen.unwrap_or(match target {
            Some(Target::Accuracy(_)) => Measure::TestAccuracy,
            None if is_measured(Measure::TestAccuracy) => Measure::TestAccuracy,
            _ if is_measured(Measure::TestLoss) => Measure::TestLoss,
            _ => Measure::TrainLoss,
        });
        if measure.is_share() && has_rounds && !is_measured(measure) {
            return Err(refusal("none of these runs has a test accuracy; give a target loss instead"));
        }
        let ends = Vec::from_iter(runs.iter().filter_map(|run| measure.result(run)));
        let value = match target {
            Some(Target::Accuracy(value) | Target::Loss(value)) => Some(value),
            None if measure.is_share() => common_share(&ends),
            None => common_loss(&ends),
        };
        Ok(value.map(|value| Self { measure, value, is_chosen: chosen.is_some() }))
    }

    /// For each of the runs that reached it, what that took of these costs together.
    pub fn spent(self, runs: &[Record], costs: &[Cost]) -> impl Iterator<Item = f64> {
        let total = |rounds: &[Metrics]| costs.iter().map(|cost| cost.total(rounds)).sum();
        runs.iter().filter_map(move |run| self.rounds_of(run)).map(total)
    }

    /// The rounds up to and with the one that reached it.
    fn rounds_of(self, run: &Record) -> Option<&[Metrics]> {
        let reaches = |value| if self.measure.is_share() { value >= self.value } else { value <= self.value };
        let last = run.metrics.iter().position(|metrics| self.measure.of(metrics).is_some_and(reaches))?;
        Some(&run.metrics[..=last])
    }
}

impl fmt::Display for Goal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.measure {
            Measure::TestAccuracy => {}
            measure if self.is_chosen => write!(f, "{} ", title(measure))?,
            _ => write!(f, "loss ")?,
        }
        if self.measure.is_share() {
            write!(f, "{}%", rounded(100.0 * self.value, 6))
        } else {
            write!(f, "{}", rounded(self.value, 6))
        }
    }
}

/// The highest whole percent that the runs end on, but for those under four fifths of the best. Peaks would be noise.
fn common_share(ends: &[f64]) -> Option<f64> {
    let (_, best) = extent(ends.iter().copied())?;
    let (common, _) = extent(ends.iter().copied().filter(|&own| own >= 0.8 * best))?;
    (0..=100).map(|percent| f64::from(percent) / 100.0).rfind(|&share| share <= common)
}

/// The lowest loss of two digits that the runs end on, but for those over twice the best.
fn common_loss(ends: &[f64]) -> Option<f64> {
    let (best, _) = extent(ends.iter().copied())?;
    let (_, common) = extent(ends.iter().copied().filter(|&own| own <= 2.0 * best))?;
    let power = common.max(1e-300).log10().floor() as i32 - 1;
    (0..=101).filter_map(|digits| format!("{digits}e{power}").parse().ok()).find(|&value| value >= common)
}
