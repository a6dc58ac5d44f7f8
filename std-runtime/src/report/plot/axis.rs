//! An axis: its span, its ticks and their labels.

use std::ops::Range;

use plotters::coord::ranged1d::{KeyPointHint, NoDefaultFormatting, Ranged, ValueFormatter};

use crate::report::units::rounded;

/// About this many steps lie between an axis's ends.
const STEPS: f64 = 6.0;
/// No axis reaches further, so that none of its arithmetic overflows.
const LIMIT: f64 = 1e100;

#[derive(Clone, Debug)]
pub struct Axis {
    pub(super) title: String,
    low: f64,
    high: f64,
    is_log: bool,
    ticks: Vec<(f64, String)>,
}

impl Axis {
    /// From `low` to `high` exactly.
    pub fn linear(title: impl Into<String>, (low, high): (f64, f64)) -> Self {
        let (low, high) = apart(low, high);
        let step = round_step((high - low) / STEPS);
        let steps = (low / step - 1e-9).ceil() as i64..=(high / step + 1e-9).floor() as i64;
        let ticks = steps.map(|count| tick(count as f64 * step)).collect();
        Self { title: title.into(), low, high, is_log: false, ticks }
    }

    /// Widened to end on ticks.
    pub fn around(title: impl Into<String>, (low, high): (f64, f64)) -> Self {
        let (low, high) = apart(low, high);
        let step = round_step((high - low) / STEPS);
        Self::linear(title, ((low / step + 1e-9).floor() * step, (high / step - 1e-9).ceil() * step))
    }

    /// For values above zero.
    pub fn log(title: impl Into<String>, (low, high): (f64, f64)) -> Self {
        let (low, high) = (low.clamp(1.0 / LIMIT, LIMIT) / 1.1, high.clamp(1.0 / LIMIT, LIMIT) * 1.1);
        let decades = (high / low).log10();
        let multiples: &[f64] = if decades < 3.0 { &[1.0, 2.0, 5.0] } else { &[1.0] };
        let stride = (decades / STEPS).ceil().max(1.0) as i32;
        let ticks = (low.log10().floor() as i32..=high.log10().ceil() as i32)
            .filter(|power| power % stride == 0)
            .flat_map(|power| multiples.iter().map(move |multiple| multiple * 10_f64.powi(power)))
            .filter(|value| (low..=high).contains(value));
        Self { title: title.into(), low, high, is_log: true, ticks: ticks.map(tick).collect() }
    }

    /// A slot for each name, centred on 0, 1 and so on. As many are labelled as have room.
    pub fn slots(title: impl Into<String>, names: &[String]) -> Self {
        let longest = names.iter().map(|name| name.chars().count()).max().unwrap_or(0);
        let stride = round_step((names.len() * (longest + 2)) as f64 / 60.0).max(1.0) as usize;
        let ticks = names.iter().enumerate().step_by(stride).map(|(slot, name)| (slot as f64, name.clone()));
        let high = names.len().max(1) as f64 - 0.4;
        Self { title: title.into(), low: -0.6, high, is_log: false, ticks: ticks.collect() }
    }

    /// Without ticks between whole numbers.
    pub fn whole(mut self) -> Self {
        self.ticks.retain(|(value, _)| (value - value.round()).abs() < 1e-6);
        self
    }

    /// From its highest value to its lowest, as the rows of a matrix go.
    pub fn reversed(self) -> Self {
        Self { low: self.high, high: self.low, ..self }
    }

    /// The characters in the longest label.
    pub(super) fn label_len(&self) -> usize {
        self.ticks.iter().map(|(_, label)| label.chars().count()).max().unwrap_or(0)
    }

    pub(super) fn holds(&self, value: f64) -> bool {
        (-1e-6..=1.0 + 1e-6).contains(&self.share(value))
    }

    /// How far along a value lies, from 0 to 1.
    pub(super) fn share(&self, value: f64) -> f64 {
        let scaled = |value: f64| if self.is_log { value.ln() } else { value };
        (scaled(value) - scaled(self.low)) / (scaled(self.high) - scaled(self.low))
    }
}

impl Ranged for Axis {
    type FormatOption = NoDefaultFormatting;
    type ValueType = f64;

    fn map(&self, value: &f64, (start, end): (i32, i32)) -> i32 {
        start + (self.share(*value).clamp(0.0, 1.0) * f64::from(end - start)).round() as i32
    }

    fn key_points<Hint: KeyPointHint>(&self, _: Hint) -> Vec<f64> {
        self.ticks.iter().map(|&(value, _)| value).collect()
    }

    fn range(&self) -> Range<f64> {
        self.low..self.high
    }
}

impl ValueFormatter<f64> for Axis {
    fn format_ext(&self, value: &f64) -> String {
        self.ticks.iter().find(|(tick, _)| tick == value).map(|(_, label)| label.clone()).unwrap_or_default()
    }
}

fn tick(value: f64) -> (f64, String) {
    (value, rounded(value, 9).replace('-', "−"))
}

/// Ends that ticks can tell apart, even if all values are the same.
fn apart(low: f64, high: f64) -> (f64, f64) {
    let (low, high) = (low.clamp(-LIMIT, LIMIT), high.clamp(-LIMIT, LIMIT));
    let size = low.abs().max(high.abs());
    match size {
        ..1e-100 => (0.0, 1.0),
        _ if high - low < size * 1e-6 => (low - size * 0.05, high + size * 0.05),
        _ => (low, high),
    }
}

/// The first of 1, 2 and 5, times a power of ten, that is at least `least`.
pub fn round_step(least: f64) -> f64 {
    let power = 10_f64.powi(least.max(1e-300).log10().floor() as i32);
    power
        * [1.0, 2.0, 5.0]
            .into_iter()
            .find(|multiple| multiple * power >= least * (1.0 - 1e-9))
            .unwrap_or(10.0)
}
