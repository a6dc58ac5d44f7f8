//! The plot of a score that has no curve: a dot for each run, and a bar at its group's mean.

use crate::report::curves::{Measure, Series, loss_axis, share_axis};
use crate::report::page::Figure;
use crate::report::plot::{Axis, Mark, Plot, tint};
use crate::report::units::{extent, mean};

/// Half the width of a bar, where groups stand 1 apart.
const REACH: f64 = 0.3;

pub(super) fn figure(series: &[Series], measure: Measure) -> Option<Figure> {
    let factor = if measure.is_share() { 100.0 } else { 1.0 };
    let results = series.iter().map(|series| {
        let values =
            series.runs.iter().filter_map(|run| measure.result(run)).filter(|value| value.is_finite());
        (series, Vec::from_iter(values.map(|value| factor * value)))
    });
    let results = Vec::from_iter(results.filter(|(_, values)| !values.is_empty()));
    let span = extent(results.iter().flat_map(|(_, values)| values).copied())?;
    let name = measure.name();
    let y = if measure.is_share() { share_axis(name, span) } else { loss_axis(name, span) };
    // Labels are too long for the axis, so the legend has them.
    let mut plot = Plot::new(Axis::slots("Experiment", &vec![String::new(); results.len()]), y);
    for (slot, (series, values)) in results.iter().enumerate() {
        let middle = slot as f64;
        let color = series.color;
        for (index, &value) in values.iter().enumerate() {
            let offset = REACH * ((2 * index + 1) as f64 / values.len() as f64 - 1.0);
            plot.marks.push(Mark::Disc {
                center: (middle + offset, value),
                radius: 3.0,
                color: tint(color, 0.6),
            });
        }
        let points = Vec::from([middle - REACH, middle + REACH].map(|x| (x, mean(values))));
        plot.marks.push(Mark::Line { points, color, width: 2.5 });
        plot.legend.push((series.label.into(), color));
    }
    let caption = format!("{name} of each run, with a bar at the mean.");
    Some(Figure { name: name.to_lowercase().replace(' ', "-"), caption, plot })
}
