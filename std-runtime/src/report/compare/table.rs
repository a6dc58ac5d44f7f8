//! The comparison's tables, for people to read.

use super::target::Goal;
use crate::experiment::Guarantee;
use crate::report::curves::{Cost, Measure};
use crate::report::record::{Record, State};
use crate::report::table::Column;
use crate::report::units::{bytes, extent, mean, percent, rounded, seconds};

const NOTHING: &str = "-";

/// A set of runs, and its label.
pub(super) type Row<'a> = (String, &'a [Record]);

/// Columns for some rows. One with nothing to show is left out.
struct Table<'a> {
    rows: &'a [Row<'a>],
    columns: Vec<Column>,
}

impl<'a> Table<'a> {
    fn new(title: &str, rows: &'a [Row<'a>]) -> Self {
        let labels = rows.iter().map(|(label, _)| label.clone()).collect();
        Self { rows, columns: vec![Column { title: title.into(), cells: labels, is_numeric: false }] }
    }

    fn add(&mut self, title: &str, is_numeric: bool, cell: impl Fn(&[Record]) -> Option<String>) {
        let cells = Vec::from_iter(self.rows.iter().map(|(_, runs)| cell(runs)));
        if cells.iter().any(Option::is_some) {
            let cells = cells.into_iter().map(|cell| cell.unwrap_or(NOTHING.into())).collect();
            self.columns.push(Column { title: title.into(), cells, is_numeric });
        }
    }

    /// Those of the measures that are `chosen`, or that no other column stands in for. All would make it too wide.
    fn add_scores(&mut self, measures: &[Measure], chosen: Option<Measure>) {
        let runs = || self.rows.iter().flat_map(|(_, runs)| *runs);
        let all_have = |measure: Measure| runs().all(|run| measure.result(run).is_some());
        let is_shown = |measure: &Measure| match measure {
            _ if chosen == Some(*measure) => true,
            Measure::ValidationLoss | Measure::ValidationAccuracy => !all_have(Measure::TestLoss),
            Measure::TrainLoss => !all_have(Measure::TestMacroF1),
            Measure::PersonalLoss => !all_have(Measure::PersonalAccuracy),
            _ => true,
        };
        for measure in Vec::from_iter(measures.iter().copied().filter(is_shown)) {
            self.add(&title(measure), true, |runs| score(runs, measure));
        }
    }
}

/// The table of the shared models and, if the runs have such scores, that of their clients.
pub(super) fn tables(
    title: &str,
    rows: &[Row],
    chosen: Option<Measure>,
    goal: Option<Goal>,
) -> Vec<Vec<Column>> {
    let mut shared = Table::new(title, rows);
    shared.add("seeds", false, |runs| Some(seeds(runs)));
    shared.add("rounds", true, |runs| span(runs.iter().map(|run| run.metrics.len() as f64)));
    shared.add("kept round", true, |runs| span(kept_rounds(runs)));
    shared.add("epsilon", true, |runs| Some(Guarantee::rounded_up(most_epsilon(runs)?).to_string()));
    shared.add_scores(&Measure::ALL, chosen);
    if let Some(goal) = goal {
        let spent = |runs: &[Record], costs: &[Cost]| {
            let totals = Vec::from_iter(goal.spent(runs, costs));
            Some(mean(&totals)).filter(|&mean| mean > 0.0)
        };
        shared.add(&format!("rounds to {goal}"), true, |runs| Some(rounds_to(goal, runs)));
        shared.add("bytes up", true, |runs| spent(runs, &[Cost::BytesUp]).map(bytes));
        shared.add("up and down", true, |runs| spent(runs, &[Cost::BytesUp, Cost::BytesDown]).map(bytes));
        shared.add("simulated time", true, |runs| spent(runs, &[Cost::SimulatedTime]).map(seconds));
    }
    shared.add("state", false, troubles);

    let mut clients = Table::new(title, rows);
    clients.add_scores(&Measure::OF_CLIENTS, chosen);
    [shared.columns, clients.columns].into_iter().filter(|columns| columns.len() > 1).collect()
}

/// The heading of a measure's column.
pub(super) fn title(measure: Measure) -> String {
    match measure {
        Measure::TrainLoss => "train loss".into(),
        _ => {
            let (initial, rest) = measure.name().split_at(1);
            initial.to_lowercase() + rest
        }
    }
}

pub(super) fn kept_rounds(runs: &[Record]) -> impl Iterator<Item = f64> {
    runs.iter().filter_map(|run| Some(run.kept_round()?.round.into()))
}

/// A mean would promise too much for the run that has come furthest.
pub(super) fn most_epsilon(runs: &[Record]) -> Option<f64> {
    runs.iter().filter_map(Record::epsilon).reduce(f64::max)
}

/// The sample's standard deviation, if it has one.
pub(super) fn deviation(values: &[f64]) -> Option<f64> {
    let mean = mean(values);
    let squares: f64 = values.iter().map(|value| (value - mean) * (value - mean)).sum();
    (values.len() > 1 && mean.is_finite()).then(|| (squares / (values.len() - 1) as f64).sqrt())
}

fn seeds(runs: &[Record]) -> String {
    match runs.len() {
        ..=5 => {
            Vec::from_iter(runs.iter().map(|run| run.setting("seed").escape_debug().to_string())).join(",")
        }
        count => format!("{count} seeds"),
    }
}

fn span(values: impl Iterator<Item = f64>) -> Option<String> {
    extent(values).map(|(low, high)| if low == high { low.to_string() } else { format!("{low}-{high}") })
}

/// The mean of the runs' results and, for several, their deviation.
fn score(runs: &[Record], measure: Measure) -> Option<String> {
    let values = Vec::from_iter(runs.iter().filter_map(|run| measure.result(run)));
    let mean = mean(&values);
    let show = |value: f64| match mean {
        _ if measure.is_share() => percent(value),
        0.01..100.0 => format!("{value:.4}"),
        _ => rounded(value, 4),
    };
    let spread = deviation(&values).map(|deviation| format!(" ± {}", show(deviation)));
    let share = (values.len() < runs.len()).then(|| format!(", {} of {} runs", values.len(), runs.len()));
    (!values.is_empty()).then(|| show(mean) + &spread.unwrap_or_default() + &share.unwrap_or_default())
}

/// The mean and the range over the runs that got there.
fn rounds_to(goal: Goal, runs: &[Record]) -> String {
    let rounds = Vec::from_iter(goal.spent(runs, &[Cost::Rounds]));
    let Some(span) = span(rounds.iter().copied()) else { return "not reached".into() };
    let cell = if span.contains('-') { format!("{:.1} ({span})", mean(&rounds)) } else { span };
    if rounds.len() < runs.len() { format!("{cell}, {} of {} runs", rounds.len(), runs.len()) } else { cell }
}

fn troubles(runs: &[Record]) -> Option<String> {
    let parts = [State::Diverged, State::Unfinished].into_iter().filter_map(|state| {
        match runs.iter().filter(|run| run.state() == state).count() {
            0 => None,
            count if count == runs.len() => Some(state.to_string()),
            count => Some(format!("{count} {state}")),
        }
    });
    Some(Vec::from_iter(parts).join(", ")).filter(|text| !text.is_empty())
}
