//! The comparison's tables.

use super::target::Goal;
use crate::folder::Metrics;
use crate::report::curves::{Cost, Measure};
use crate::report::page::Column;
use crate::report::record::{Record, State};
use crate::report::units::{bytes, extent, mean, percent, rounded, seconds};

const NOTHING: &str = "-";

/// A row for each set of runs, under its label. A column with nothing to show is left out.
pub(super) fn columns(title: &str, rows: &[(String, &[Record])], goal: Option<Goal>) -> Vec<Column> {
    let labels = rows.iter().map(|(label, _)| label.clone()).collect();
    let mut columns = vec![Column { title: title.into(), cells: labels, is_numeric: false }];
    let mut add = |title: &str, is_numeric: bool, cell: &dyn Fn(&[Record]) -> Option<String>| {
        let cells = Vec::from_iter(rows.iter().map(|(_, runs)| cell(runs)));
        if cells.iter().any(Option::is_some) {
            let cells = cells.into_iter().map(|cell| cell.unwrap_or(NOTHING.into())).collect();
            columns.push(Column { title: title.into(), cells, is_numeric });
        }
    };
    add("seeds", false, &|runs| Some(seeds(runs)));
    add("rounds", true, &|runs| span(runs.iter().map(|run| run.metrics.len() as f64)));
    add("test accuracy", true, &|runs| last(runs, Measure::TestAccuracy));
    add("test loss", true, &|runs| last(runs, Measure::TestLoss));
    add("train loss", true, &|runs| last(runs, Measure::TrainLoss));
    if let Some(goal) = goal {
        let spent = |runs: &[Record], costs: &[Cost]| {
            let total = |rounds: &[Metrics]| costs.iter().map(|cost| cost.total(rounds)).sum();
            let totals = Vec::from_iter(runs.iter().filter_map(|run| goal.rounds_of(run)).map(total));
            Some(mean(&totals)).filter(|&mean| mean > 0.0)
        };
        add(&format!("rounds to {goal}"), true, &|runs| Some(rounds_to(goal, runs)));
        add("bytes up", true, &|runs| spent(runs, &[Cost::BytesUp]).map(bytes));
        add("up and down", true, &|runs| spent(runs, &[Cost::BytesUp, Cost::BytesDown]).map(bytes));
        add("simulated time", true, &|runs| spent(runs, &[Cost::SimulatedTime]).map(seconds));
    }
    add("state", false, &troubles);
    columns
}

/// As lines of text, with the columns aligned.
pub(super) fn aligned(columns: &[Column]) -> String {
    let mut lines = vec![String::new(); 1 + columns.first().map_or(0, |column| column.cells.len())];
    for Column { title, cells, is_numeric } in columns {
        let cells = || [title].into_iter().chain(cells);
        let width = cells().map(|cell| cell.chars().count()).max().unwrap_or(0);
        for (line, cell) in lines.iter_mut().zip(cells()) {
            *line += &if *is_numeric { format!("{cell:>width$}  ") } else { format!("{cell:<width$}  ") };
        }
    }
    lines.iter().map(|line| format!("{}\n", line.trim_end())).collect()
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

/// The mean of the runs' last values and, for several, the sample's standard deviation.
fn last(runs: &[Record], measure: Measure) -> Option<String> {
    let values = Vec::from_iter(runs.iter().filter_map(|run| measure.values(run).next_back()));
    let mean = mean(&values);
    let show = |value: f64| match measure {
        Measure::TestAccuracy => percent(value),
        _ if (0.01..100.0).contains(&mean) => format!("{value:.4}"),
        _ => rounded(value, 4),
    };
    let squares: f64 = values.iter().map(|value| (value - mean) * (value - mean)).sum();
    match values.len() {
        0 => None,
        count if count == 1 || !mean.is_finite() => Some(show(mean)),
        count => Some(format!("{} ± {}", show(mean), show((squares / (count - 1) as f64).sqrt()))),
    }
}

/// The mean and the range over the runs that got there.
fn rounds_to(goal: Goal, runs: &[Record]) -> String {
    let rounds = Vec::from_iter(runs.iter().filter_map(|run| Some(goal.rounds_of(run)?.len() as f64)));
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
