//! The comparison's table as CSV, for programs and spreadsheets.

use super::table::{Row, deviation, kept_rounds, most_epsilon};
use super::target::{Goal, every_measure};
use crate::base::{Error, Result, inert};
use crate::report::curves::Cost;
use crate::report::record::{Record, State};
use crate::report::units::mean;

/// How the text starts, by which a file is known to be such a table.
pub(super) const START: &str = "experiment,runs,seeds,";

const COSTS: [(&str, Cost); 4] = [
    ("rounds_to_target", Cost::Rounds),
    ("bytes_up_to_target", Cost::BytesUp),
    ("bytes_down_to_target", Cost::BytesDown),
    ("simulated_seconds_to_target", Cost::SimulatedTime),
];

/// Columns, each with its name in its first cell.
struct Sheet<'a> {
    rows: &'a [Row<'a>],
    columns: Vec<Vec<String>>,
}

impl Sheet<'_> {
    fn add<T: ToString>(&mut self, name: &str, cell: impl Fn(&Row) -> Option<T>) {
        let cells = self.rows.iter().map(|row| cell(row).map(|cell| inert(&cell.to_string())));
        self.columns.push([name.into()].into_iter().chain(cells.map(Option::unwrap_or_default)).collect());
    }

    /// A column for the mean of each row's values and one for their deviation, unless no row has any.
    fn add_statistics(&mut self, name: &str, values: impl Fn(&[Record]) -> Vec<f64>) {
        if self.rows.iter().all(|(_, runs)| values(runs).is_empty()) {
            return;
        }
        let mean = |values: Vec<f64>| (!values.is_empty()).then(|| mean(&values));
        self.add(&format!("{name}_mean"), |(_, runs)| mean(values(runs)));
        self.add(&format!("{name}_std"), |(_, runs)| deviation(&values(runs)));
    }
}

pub(super) fn text(rows: &[Row], goal: Option<Goal>) -> Result<String> {
    let mut sheet = Sheet { rows, columns: Vec::new() };
    sheet.add("experiment", |(label, _)| Some(label.clone()));
    sheet.add("runs", |(_, runs)| Some(runs.len()));
    sheet
        .add("seeds", |(_, runs)| Some(Vec::from_iter(runs.iter().map(|run| run.setting("seed"))).join(" ")));
    for state in [State::Diverged, State::Unfinished] {
        sheet.add(&state.to_string(), |(_, runs)| {
            Some(runs.iter().filter(|run| run.state() == state).count())
        });
    }
    sheet.add_statistics("rounds", |runs| runs.iter().map(|run| run.metrics.len() as f64).collect());
    sheet.add_statistics("best_round", |runs| kept_rounds(runs).collect());
    if rows.iter().any(|(_, runs)| most_epsilon(runs).is_some()) {
        sheet.add("epsilon", |(_, runs)| most_epsilon(runs));
    }
    for measure in every_measure() {
        sheet.add_statistics(measure.key(), |runs| {
            runs.iter().filter_map(|run| measure.result(run)).collect()
        });
    }
    if let Some(goal) = goal {
        sheet.add("target_metric", |_| Some(goal.measure.key()));
        sheet.add("target", |_| Some(goal.value));
        sheet.add("reached_target", |(_, runs)| Some(goal.spent(runs, &[]).count()));
        let is_timed = |run: &Record| Cost::SimulatedTime.total(&run.metrics) > 0.0;
        let has_time = rows.iter().any(|(_, runs)| runs.iter().any(is_timed));
        for (name, cost) in COSTS.into_iter().filter(|&(_, cost)| has_time || cost != Cost::SimulatedTime) {
            sheet.add_statistics(name, |runs| goal.spent(runs, &[cost]).collect());
        }
    }

    let mut writer = csv::Writer::from_writer(Vec::new());
    for line in 0..=rows.len() {
        writer.write_record(sheet.columns.iter().map(|column| &column[line])).map_err(Error::custom)?;
    }
    let bytes = writer.into_inner().map_err(|error| Error::custom(error.into_error()))?;
    String::from_utf8(bytes).map_err(Error::custom)
}
