//! The samples of many files, as one.

use super::categories::Categories;
use super::samples::{Labels, Samples, SourceFile};
use super::{DataError, Result, memory};

/// Samples, as they are read file by file. Each file's features move to the common storage at once.
#[derive(Default)]
pub(super) struct Joined {
    /// The first file's, with the features and the origin of all.
    all: Option<Samples>,
    len: usize,
    /// The rows so far, with those that were skipped as bad.
    file_rows: u32,
    labels: Vec<Labels>,
    owners: Vec<Option<Categories>>,
}

impl Joined {
    pub fn push(&mut self, mut samples: Samples) -> Result<()> {
        let len = samples.len();
        let file_rows = (len + samples.origin.skipped.len()) as u32;
        let width = samples.labels.width();
        if let Some(expected) = self.labels.first().map(Labels::width).filter(|&expected| expected != width) {
            let problem = format!("has {width} labels in each row, but the files before it have {expected}");
            return Err(DataError::format(&samples.origin.file, problem));
        }
        self.labels.push(std::mem::replace(&mut samples.labels, Labels::NONE));
        self.owners.push(samples.owners.take());
        if samples.origin.files.is_empty() {
            samples
                .origin
                .files
                .push(SourceFile { name: samples.origin.file.clone(), ..SourceFile::default() });
        }
        match &mut self.all {
            None => self.all = Some(samples),
            Some(all) => append(all, samples, self.file_rows)?,
        }
        self.len += len;
        self.file_rows = self.file_rows.saturating_add(file_rows);
        Ok(())
    }

    /// All of them under that name, if there are any. They have owners only if every file had.
    pub fn finish(mut self, name: &str) -> Result<Option<Samples>> {
        let Some(mut all) = self.all else { return Ok(None) };
        if self.labels.len() == 1 {
            all.labels = self.labels.remove(0);
            all.owners = self.owners.remove(0);
            return Ok(Some(all));
        }
        all.origin.file = name.into();
        memory::check(self.len.saturating_mul(size_of::<f64>() * (1 + self.labels[0].width())), name)?;
        all.labels = joined_labels(self.labels);
        all.owners = Option::<Vec<_>>::from_iter(self.owners).map(|parts| Categories::joined(&parts));
        Ok(Some(all))
    }
}

fn append(all: &mut Samples, mut next: Samples, file_rows: u32) -> Result<()> {
    let before = all.len();
    let stored_before = all.features.len() as u64;
    for samples in [&mut *all, &mut next] {
        if samples.origin.lines.is_empty() {
            samples.origin.lines = (0..samples.len() as u32).collect();
        }
    }
    let place = &next.origin.file.clone();
    all.features.append(&mut next.features, place)?;

    let ours = &mut all.origin;
    let theirs = next.origin;
    memory::append(&mut ours.lines, &theirs.lines, place)?;
    memory::append(&mut ours.last_lines, &theirs.last_lines, place)?;
    memory::append(&mut ours.starts, &theirs.starts, place)?;
    ours.skipped.extend(theirs.skipped.iter().map(|row| row.saturating_add(file_rows)));
    ours.files.extend(
        theirs.files.into_iter().map(|file| SourceFile { first_sample: before + file.first_sample, ..file }),
    );
    ours.label_cells.extend(&theirs.label_cells);
    ours.client_cells.extend(&theirs.client_cells);
    if let Some((ours, theirs)) = ours.windows.as_mut().zip(theirs.windows) {
        let recordings = ours.recordings.last().map_or(0, |last| last + 1);
        ours.recordings.extend(theirs.recordings.iter().map(|recording| recordings + recording));
        ours.first_rows.extend(theirs.first_rows.iter().map(|row| stored_before + row));
    }
    Ok(())
}

/// Numbers, if every file has only numbers.
fn joined_labels(parts: Vec<Labels>) -> Labels {
    let width = parts[0].width();
    let mut numbers = Vec::new();
    for part in &parts {
        let Labels::Numbers { values, .. } = part else {
            let words = parts.into_iter().map(|part| match part {
                Labels::Numbers { values, .. } => Categories::of_numbers(&values),
                Labels::Words(words) => words,
            });
            return Labels::Words(Categories::joined(&Vec::from_iter(words)));
        };
        numbers.extend(values);
    }
    Labels::Numbers { values: numbers, width }
}
