//! Cuts recordings into windows.

use super::samples::{Labels, Samples, Start, Windows};
use super::{DataError, Result, Source, memory};

/// For each window while it is cut: its recording, its first and last row, and its lines.
const WINDOW_BYTES: usize = 32;

/// Cuts one file after another, and counts what is left over.
pub(super) struct Cutter {
    length: usize,
    hop: usize,
    /// The most consecutive rows so far.
    longest: usize,
    /// The rows that no window took because too few followed, and the stretches that had any.
    tail_rows: usize,
    tails: usize,
    /// The stretches that gave no window at all.
    too_short: usize,
}

impl Cutter {
    pub fn of(source: &Source) -> Option<Self> {
        let length = source.window?;
        Some(Self {
            length,
            hop: source.hop.unwrap_or(length),
            longest: 0,
            tail_rows: 0,
            tails: 0,
            too_short: 0,
        })
    }

    /// Starts a recording wherever the client or the class changes. `are_values` says whether the labels are a
    /// regression's, if that is known.
    pub fn mark_changes(samples: &mut Samples, are_values: Option<bool>) {
        let Samples { labels, owners, origin, .. } = samples;
        if let Some(owners) = owners {
            origin.start_at_changes(&owners.codes);
        }
        match labels {
            Labels::Words(words) => origin.start_at_changes(&words.codes),
            Labels::Numbers { values, width: 1 } => {
                let are_values =
                    are_values.unwrap_or_else(|| values.iter().any(|value| value.fract().abs() > 0.0));
                if !are_values {
                    // By their bits, so that one missing label equals the next. Adding 0 turns −0 into 0.
                    origin.start_at_changes(values.iter().map(|value| (value + 0.0).to_bits()));
                }
            }
            Labels::Numbers { .. } => {}
        }
    }

    /// Leaves `samples` with a label and an owner for each window, and with only the rows that are in one.
    pub fn cut(&mut self, samples: &mut Samples) -> Result<()> {
        let starts = std::mem::take(&mut samples.origin.starts);
        memory::check((starts.len() / self.hop).saturating_mul(WINDOW_BYTES), &samples.origin.file)?;
        let (first_rows, recordings) = self.places(&starts);
        drop(starts);

        // A window's target is its last row's.
        let last_rows = Vec::from_iter(first_rows.iter().map(|&first| (first + self.length - 1) as u32));
        let first_lines = Vec::from_iter(first_rows.iter().map(|&first| samples.origin.locate(first).1));
        samples.keep_all_but_features(&last_rows);
        samples.origin.last_lines = std::mem::replace(&mut samples.origin.lines, first_lines);
        samples.origin.skipped.clear();

        // Each window brings the rows that the one before it does not have.
        let ends = std::iter::once(0).chain(first_rows.iter().map(|first| first + self.length));
        let new_rows = first_rows.iter().zip(ends).map(|(&first, end)| first.max(end)..first + self.length);
        samples.features.retain(new_rows.clone().flatten());
        let stored_first_rows = new_rows.scan(0, |stored, rows| {
            *stored += rows.len();
            Some((*stored - self.length) as u64)
        });
        samples.origin.windows = Some(Windows {
            length: self.length,
            overlap: self.hop < self.length,
            recordings,
            first_rows: stored_first_rows.collect(),
        });
        Ok(())
    }

    /// Each window's first row, and its recording.
    fn places(&mut self, starts: &[Start]) -> (Vec<usize>, Vec<u32>) {
        let mut first_rows = Vec::new();
        let mut recordings: Vec<u32> = Vec::new();
        let mut recording = 0;
        let mut row = 0;
        for stretch in starts.chunk_by(|_, &next| next == Start::Continues) {
            if stretch[0] == Start::Recording {
                recording = recordings.last().map_or(0, |last| last + 1);
            }
            let count = stretch.len().checked_sub(self.length).map_or(0, |spare| spare / self.hop + 1);
            first_rows.extend((0..count).map(|window| row + window * self.hop));
            recordings.resize(first_rows.len(), recording);
            row += stretch.len();

            let passed = count
                .checked_sub(1)
                .map_or(0, |hops| (hops * self.hop).saturating_add(self.length.max(self.hop)));
            let tail = stretch.len().saturating_sub(passed);
            self.tail_rows += tail;
            self.tails += usize::from(tail > 0);
            self.too_short += usize::from(count == 0);
            self.longest = self.longest.max(stretch.len());
        }
        (first_rows, recordings)
    }

    /// What was left over of `files`, which gave that many windows.
    pub fn note(&self, files: &str, windows: usize) -> Option<String> {
        let Self { length, tail_rows, tails, too_short, .. } = *self;
        let none = if too_short > 0 {
            format!("; {too_short} of those gave no window at all")
        } else {
            String::new()
        };
        (tail_rows > 0).then(|| {
            format!("{files}: cut {windows} windows of {length} rows, and dropped {tail_rows} rows in {tails} short tails{none}")
        })
    }

    /// Why `files` gave no window, unless they had no rows.
    pub fn refusal(&self, files: &str) -> Option<DataError> {
        let problem = format!(
            "has no window of {} rows (data.window): at most {} follow one another with no change of file, client, \
             class or recording, and no row left out",
            self.length, self.longest
        );
        (self.longest > 0).then(|| DataError::format(files, problem))
    }
}
