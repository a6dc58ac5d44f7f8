//! A run's scores, and their curves against rounds, bytes and simulated time.

use super::page::Figure;
use super::plot::{Axis, Color, Mark, Plot};
use super::record::Record;
use super::units::{byte_unit, extent, mean, rounded};
use crate::folder::Metrics;

/// A score of a run. Those of the clients are taken only at its end, and so have no curve.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Measure {
    TestAccuracy,
    TestMacroF1,
    TestLoss,
    TestMae,
    ValidationLoss,
    ValidationAccuracy,
    TrainLoss,
    PersonalAccuracy,
    PersonalMacroF1,
    PersonalLoss,
    PersonalMae,
    WorstTenth,
    /// It is plotted like a score, but no run is judged by it.
    Epsilon,
}

impl Measure {
    /// Those of the shared model, which rounds measure.
    pub const ALL: [Self; 7] = [
        Self::TestAccuracy,
        Self::TestMacroF1,
        Self::TestLoss,
        Self::TestMae,
        Self::ValidationLoss,
        Self::ValidationAccuracy,
        Self::TrainLoss,
    ];
    /// Those that are taken client by client.
    pub const OF_CLIENTS: [Self; 5] = [
        Self::PersonalAccuracy,
        Self::PersonalMacroF1,
        Self::WorstTenth,
        Self::PersonalLoss,
        Self::PersonalMae,
    ];

    /// Those that a page plots against that cost. Only rounds get them all, which keeps the page short.
    pub fn against(cost: Cost) -> impl Iterator<Item = Self> {
        let main = [Self::TestAccuracy, Self::TestLoss, Self::TrainLoss];
        let all = Self::ALL.into_iter().chain([Self::Epsilon]);
        all.filter(move |measure| cost == Cost::Rounds || main.contains(measure))
    }

    /// Its column in `metrics.csv`, or its key in `summary.json`.
    pub fn key(self) -> &'static str {
        self.spellings().0
    }

    pub fn name(self) -> &'static str {
        self.spellings().1
    }

    fn spellings(self) -> (&'static str, &'static str) {
        match self {
            Self::TestAccuracy => ("test_accuracy", "Test accuracy"),
            Self::TestMacroF1 => ("test_macro_f1", "Test macro F1"),
            Self::TestLoss => ("test_loss", "Test loss"),
            Self::TestMae => ("test_mae", "Test MAE"),
            Self::ValidationLoss => ("validation_loss", "Validation loss"),
            Self::ValidationAccuracy => ("validation_accuracy", "Validation accuracy"),
            Self::TrainLoss => ("train_loss", "Training loss"),
            Self::PersonalAccuracy => ("personal_accuracy", "Personal accuracy"),
            Self::PersonalMacroF1 => ("personal_macro_f1", "Personal macro F1"),
            Self::PersonalLoss => ("personal_loss", "Personal loss"),
            Self::PersonalMae => ("personal_mae", "Personal MAE"),
            Self::WorstTenth => ("worst_tenth_accuracy", "Worst tenth"),
            Self::Epsilon => ("epsilon", "Epsilon"),
        }
    }

    /// Whether it runs from 0 to 1, and higher is better. The others are errors.
    pub fn is_share(self) -> bool {
        use Measure::*;
        !matches!(
            self,
            TestLoss | TestMae | ValidationLoss | TrainLoss | PersonalLoss | PersonalMae | Epsilon
        )
    }

    pub fn has_curve(self) -> bool {
        Self::ALL.contains(&self)
    }

    pub fn of(self, metrics: &Metrics) -> Option<f64> {
        match self {
            Self::TestAccuracy => metrics.test_accuracy,
            Self::TestMacroF1 => metrics.test_macro_f1,
            Self::TestLoss => metrics.test_loss,
            Self::TestMae => metrics.test_mae,
            Self::ValidationLoss => metrics.validation_loss,
            Self::ValidationAccuracy => metrics.validation_accuracy,
            Self::TrainLoss => metrics.train_loss,
            Self::Epsilon => metrics.epsilon,
            _ => None,
        }
    }

    /// In each round that measured it.
    pub fn values(self, run: &Record) -> impl DoubleEndedIterator<Item = f64> {
        run.metrics.iter().filter_map(move |metrics| self.of(metrics))
    }

    /// What the run ended on: the score of the round that it kept, or else the last that it measured.
    pub fn result(self, run: &Record) -> Option<f64> {
        let summary = run.summary.as_ref();
        match self {
            Self::PersonalAccuracy => summary?.personal_accuracy,
            Self::PersonalMacroF1 => summary?.personal_macro_f1,
            Self::PersonalLoss => summary?.personal_loss,
            Self::PersonalMae => summary?.personal_mae,
            Self::WorstTenth => summary?.worst_tenth_accuracy,
            _ => match run.kept_round() {
                Some(metrics) => self.of(metrics),
                None => self.values(run).next_back(),
            },
        }
    }
}

/// What a run spends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Cost {
    Rounds,
    BytesUp,
    BytesDown,
    SimulatedTime,
}

impl Cost {
    /// Each cost that curves are drawn against, with its heading.
    pub const PLOTTED: [(Self, &str); 3] = [
        (Self::Rounds, "Against rounds"),
        (Self::BytesUp, "Against bytes"),
        (Self::SimulatedTime, "Against simulated time"),
    ];

    pub fn of(self, metrics: &Metrics) -> f64 {
        match self {
            Self::Rounds => 1.0,
            Self::BytesUp => metrics.bytes_up as f64,
            Self::BytesDown => metrics.bytes_down as f64,
            Self::SimulatedTime => metrics.simulated_seconds.unwrap_or(0.0),
        }
    }

    pub fn total(self, metrics: &[Metrics]) -> f64 {
        metrics.iter().map(|metrics| self.of(metrics)).sum()
    }

    fn name(self) -> &'static str {
        match self {
            Self::Rounds => "Round",
            Self::BytesUp => "Bytes uploaded",
            Self::BytesDown => "Bytes downloaded",
            Self::SimulatedTime => "Simulated time",
        }
    }

    /// The title of an axis that ends there, and the size of its unit.
    fn scale(self, end: f64) -> (String, f64) {
        let (unit, size) = match self {
            Self::Rounds => return (self.name().into(), 1.0),
            Self::BytesUp | Self::BytesDown => byte_unit(end),
            Self::SimulatedTime => ("s", 1.0),
        };
        (format!("{} ({unit})", self.name()), size)
    }
}

/// Runs that are drawn as one curve. Without a label it is left out of the legend.
pub(super) struct Series<'a> {
    pub label: &'a str,
    pub color: Color,
    pub runs: &'a [Record],
}

/// One round of a series.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Step {
    pub x: f64,
    pub mean: f64,
    pub low: f64,
    pub high: f64,
}

impl Step {
    pub fn new(x: f64, values: &[f64]) -> Self {
        let (low, high) = extent(values.iter().copied()).unwrap_or((f64::NAN, f64::NAN));
        Self { x, mean: mean(values), low, high }
    }
}

/// The band between the steps' lows and highs.
pub(super) fn band(steps: &[Step], color: Color) -> Mark {
    Mark::Band { places: steps.iter().map(|step| (step.x, step.low, step.high)).collect(), color }
}

pub(super) fn mean_line(steps: &[Step], color: Color) -> Mark {
    Mark::Line { points: steps.iter().map(|step| (step.x, step.mean)).collect(), color, width: 1.75 }
}

/// For each round, the mean and the range over the runs that measured it.
pub(super) fn steps(runs: &[Record], measure: Measure, cost: Cost) -> Vec<Step> {
    let (mut spent, mut steps) = (vec![0.0; runs.len()], Vec::new());
    let (mut xs, mut ys) = (Vec::new(), Vec::new());
    for round in 0..runs.iter().map(|run| run.metrics.len()).max().unwrap_or(0) {
        xs.clear();
        ys.clear();
        for (run, spent) in runs.iter().zip(&mut spent) {
            let Some(metrics) = run.metrics.get(round) else { continue };
            *spent += cost.of(metrics);
            if let Some(value) = measure.of(metrics) {
                xs.push(*spent);
                ys.push(value);
            }
        }
        if !ys.is_empty() {
            steps.push(Step::new(mean(&xs), &ys));
        }
    }
    steps
}

/// The series that have both the measure and the cost, if any do, with a rule at the `target`.
pub(super) fn figure(series: &[Series], measure: Measure, cost: Cost, target: Option<f64>) -> Option<Figure> {
    let curves = series.iter().map(|series| (series, steps(series.runs, measure, cost)));
    let mut curves =
        Vec::from_iter(curves.filter(|(_, steps)| steps.last().is_some_and(|last| last.x > 0.0)));
    let (shortest, longest) = extent(curves.iter().filter_map(|(_, steps)| Some(steps.last()?.x)))?;
    let (x_title, x_unit) = cost.scale(longest);
    let y_unit = if measure.is_share() { 0.01 } else { 1.0 };
    for Step { x, mean, low, high } in curves.iter_mut().flat_map(|(_, steps)| steps) {
        (*x, *mean, *low, *high) = (*x / x_unit, *mean / y_unit, *low / y_unit, *high / y_unit);
    }
    let all = || curves.iter().flat_map(|(_, steps)| steps);
    let x = match cost {
        Cost::Rounds => Axis::linear(x_title, (0.0, longest)).whole(),
        _ if longest > 5.0 * shortest => {
            Axis::log(x_title, extent(all().map(|step| step.x).filter(|&x| x > 0.0))?)
        }
        _ => Axis::linear(x_title, (0.0, longest / x_unit)),
    };

    let mut caption = format!("{}.", measure.name());
    let y = if measure.is_share() {
        // Curves are told apart near their tops, so the axis leaves their first climb below it.
        let start = |steps: &[Step]| if series.len() > 1 { steps.len() / 10 } else { 0 };
        let later = curves.iter().flat_map(|(_, steps)| &steps[start(steps)..]).map(|step| step.low);
        let highs = all().map(|step| step.high).chain(target.map(|target| target / y_unit));
        let (low, _) = extent(later.chain(target.map(|target| target / y_unit)))?;
        let (_, high) = extent(highs)?;
        share_axis(measure.name(), (low, high))
    } else {
        let values = all().flat_map(|step| [step.low, step.high]);
        // A run that blew up must not flatten the others.
        let peaks = curves.iter().filter_map(|(_, steps)| extent(steps.iter().map(|step| step.high)));
        let ceiling = extent(peaks.map(|(_, peak)| 100.0 * peak).filter(|&peak| peak > 0.0));
        let ceiling = ceiling.map_or(f64::INFINITY, |(least, _)| least);
        if values.clone().any(|value| value > ceiling) {
            caption += &format!(" Values above {} are left out.", rounded(ceiling, 2));
        }
        loss_axis(measure.name(), extent(values.filter(|&value| value <= ceiling))?)
    };

    let mut plot = Plot::new(x, y);
    let several = curves.iter().filter(|(series, _)| series.runs.len() > 1);
    plot.marks.extend(several.map(|(series, steps)| band(steps, series.color)));
    plot.marks.extend(target.map(|target| Mark::Rule { y: target / y_unit }));
    plot.marks.extend(curves.iter().map(|(series, steps)| mean_line(steps, series.color)));
    let labelled = curves.iter().filter(|(series, _)| !series.label.is_empty());
    plot.legend.extend(labelled.map(|(series, _)| (series.label.into(), series.color)));
    let name = format!("{} by {}", measure.name(), cost.name()).to_lowercase().replace(' ', "-");
    Some(Figure { name, caption, plot })
}

/// For percentages. It spans at least one.
pub(super) fn share_axis(title: &str, (low, high): (f64, f64)) -> Axis {
    Axis::around(format!("{title} (%)"), (low.min(high - 1.0).max(0.0), high))
}

/// Logarithmic if the losses span enough for that to show more.
pub(super) fn loss_axis(title: &str, (low, high): (f64, f64)) -> Axis {
    if low > 0.0 && high > 8.0 * low {
        Axis::log(title, (low, high))
    } else {
        Axis::around(title, (low, high))
    }
}
