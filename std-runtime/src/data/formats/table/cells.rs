//! Takes the cells that have a role from a table's rows, one row after another.

use super::columns::Columns;
use super::names::Names;
use super::number::{NumberReader, with_decimal_point};
use super::roles::Roles;
use super::rows::Row;
use super::text::Text;
use crate::data::features::Stored;
use crate::data::findings::Findings;
use crate::data::formats::Request;
use crate::data::samples::{Labels, Origin, Samples, Start};
use crate::data::set::Purpose;
use crate::data::{BadRows, DataError, Features, Missing, Result, memory};

/// A feature that changes this often, and rises in nine of ten changes, counts something.
const COUNTER_CHANGES: u32 = 15;

pub(super) struct Cells<'a> {
    request: &'a Request<'a>,
    columns: &'a Columns<'a>,
    roles: &'a Roles,
    numbers: NumberReader<'a>,
    /// How the next row follows the last.
    pub next_start: Start,
    /// The features of the row at hand, and its labels if it has several.
    row_features: Vec<f64>,
    row_labels: Vec<f64>,
    /// Bytes while all fit, as pixels do.
    features: Stored,
    /// Where there is one label column.
    label_names: Names,
    label_values: Vec<f64>,
    owners: Names,
    recording: String,
    trends: Vec<Trend>,
    pub origin: Origin,
}

/// How a feature moves from row to row.
#[derive(Clone, Copy, Default)]
struct Trend {
    last: f64,
    rises: u32,
    falls: u32,
}

impl<'a> Cells<'a> {
    pub fn with_room_for(
        text: &Text,
        request: &'a Request,
        columns: &'a Columns,
        roles: &'a Roles,
    ) -> Result<Self> {
        let file = columns.file;
        // A cell takes a byte of the text at least, so short rows below a wide header claim nothing.
        let cells_of = |columns: usize| text.lines.saturating_mul(columns).min(text.bytes);
        let name = |&index: &usize| columns.names[index].clone();
        let mut origin = Origin {
            feature_columns: roles.features.iter().map(name).collect(),
            label_columns: roles.labels.iter().map(name).collect(),
            client_column: roles.client.as_ref().map(name),
            recording_column: roles.recording.as_ref().map(name),
            headerless_width: (!columns.has_header).then_some(columns.names.len()),
            ..Origin::of_arrays(file)
        };
        memory::reserve(&mut origin.lines, text.lines, file)?;
        if request.source.window.is_some() {
            memory::reserve(&mut origin.starts, text.lines, file)?;
        }
        let mut bytes = Vec::new();
        memory::reserve(&mut bytes, cells_of(roles.features.len()), file)?;
        let mut label_values = Vec::new();
        if roles.labels.len() > 1 {
            memory::reserve(&mut label_values, cells_of(roles.labels.len()), file)?;
        }
        // Features that were chosen by name are meant, and a lone one may well be sorted.
        let is_watched = request.purpose == Purpose::Training
            && request.source.features.is_empty()
            && roles.features.len() > 1;
        Ok(Self {
            request,
            columns,
            roles,
            numbers: NumberReader::new(file, &columns.names, request.gaps),
            next_start: Start::Recording,
            row_features: Vec::new(),
            row_labels: Vec::new(),
            features: Stored::U8(bytes),
            label_names: Names::default(),
            label_values,
            owners: Names::default(),
            recording: String::new(),
            trends: vec![
                Trend { last: f64::NAN, ..Trend::default() };
                if is_watched { roles.features.len() } else { 0 }
            ],
            origin,
        })
    }

    /// Reads a row's numbers, and refuses it if it is cut or garbled.
    pub fn check(&mut self, row: &Row, findings: &mut Findings) -> Result<()> {
        let Self { roles, numbers, .. } = self;
        row.check_shape(self.columns.names.len(), numbers.file)?;
        if row.has(0) {
            return Err(DataError::format(
                format!("{}, line {}", numbers.file, row.line),
                "is not text; remove the row, or set data.bad_rows = \"skip\"",
            ));
        }
        self.row_features.clear();
        for (&column, vocabulary) in roles.features.iter().zip(&findings.vocabularies) {
            let advice = "list a column of words in data.categorical or data.ignore; correct a garbled row, or set data.bad_rows = \"skip\"";
            let is_number = vocabulary.is_none();
            self.row_features.push(if is_number {
                numbers.read(row.cell(column), row.line, column, advice)?
            } else {
                f64::NAN
            });
        }
        self.row_labels.clear();
        if roles.labels.len() > 1 {
            for &column in &roles.labels {
                let advice = "with several label columns, each holds numbers; correct a garbled row, or set data.bad_rows = \"skip\"";
                self.row_labels.push(numbers.read(row.cell(column), row.line, column, advice)?);
            }
        }
        if self.request.source.bad_rows == BadRows::Skip { self.check_end(row, findings) } else { Ok(()) }
    }

    /// Refuses now what would be refused later, if it shows a cut row, which can then be skipped.
    fn check_end(&mut self, row: &Row, findings: &mut Findings) -> Result<()> {
        let Self { request, roles, numbers, .. } = self;
        let last = self.columns.names.len() - 1;
        let is_labelled = request.purpose != Purpose::Predicting;
        let is_needed = || {
            roles.features.contains(&last)
                || is_labelled && (roles.labels.contains(&last) || roles.client == Some(last))
        };
        if row.cell(last).is_empty() && request.source.missing == Missing::Error && is_needed() {
            return Err(DataError::Missing {
                place: numbers.place(row.line, last),
                advice: "fill it in, or set data.missing",
            });
        }
        let (&[column], true) = (&roles.labels[..], is_labelled) else { return Ok(()) };
        let label = row.cell(column);
        if request.are_labels_values {
            numbers.read(label, row.line, column, "correct it")?;
        } else if self.label_names.last() != Some(label)
            && request.gaps.is_unlisted(&with_decimal_point(label))
        {
            findings.unlisted_label(label);
            let problem = "the label is not among the classes; to leave out a class, list it in data.missing_values and \
                           set data.missing = \"drop\"";
            return Err(DataError::format(numbers.place(row.line, column), problem));
        }
        Ok(())
    }

    /// Adds the row that has just been checked.
    pub fn push(&mut self, row: &Row, findings: &mut Findings) -> Result<()> {
        let file = self.columns.file;
        for (trend, &value) in self.trends.iter_mut().zip(&self.row_features) {
            trend.rises += u32::from(value > trend.last);
            trend.falls += u32::from(value < trend.last);
            trend.last = value;
        }
        for ((value, &column), vocabulary) in
            self.row_features.iter_mut().zip(&self.roles.features).zip(&mut findings.vocabularies)
        {
            let Some(vocabulary) = vocabulary else { continue };
            let cell = with_decimal_point(row.cell(column));
            if !self.request.gaps.has_cell(&cell) || vocabulary.given.iter().any(|value| *value == cell) {
                *value = vocabulary.index_of(&cell, || self.numbers.place(row.line, column))?.into();
            }
        }
        let values = self.row_features.iter().map(|&value| value as f32);
        let is_byte = |value: f32| f32::from(value as u8).to_bits() == value.to_bits();
        match &mut self.features {
            Stored::U8(bytes) if values.clone().all(is_byte) => bytes.extend(values.map(|value| value as u8)),
            features => features.floats(file)?.extend(values),
        }
        match self.roles.labels[..] {
            [column] => self.label_names.push(row.cell(column), file)?,
            _ => self.label_values.extend(&self.row_labels),
        }
        if let Some(column) = self.roles.client {
            self.owners.push(row.cell(column), file)?;
        }
        if let Some(cell) =
            self.roles.recording.map(|column| row.cell(column)).filter(|&cell| cell != self.recording)
        {
            self.next_start = Start::Recording;
            self.recording = cell.into();
        }
        self.origin.lines.push(row.line);
        if self.request.source.window.is_some() {
            self.origin.starts.push(self.next_start);
        }
        self.next_start = Start::Continues;
        Ok(())
    }

    /// Counts a row that is left out as bad.
    pub fn skip(&mut self) {
        self.origin.skipped.push((self.origin.lines.len() + self.origin.skipped.len()) as u32);
        self.next_start = self.next_start.max(Start::AfterGap);
    }

    pub fn finish(self, separator: u8, findings: &mut Findings) -> Result<Samples> {
        let Self { request, roles, mut numbers, mut origin, .. } = self;
        let file = self.columns.file;
        let features = Features::new(self.features, &[origin.lines.len(), roles.features.len()], file)?;
        let mut labels = Labels::Numbers { values: self.label_values, width: roles.labels.len() };
        if let [column] = roles.labels[..] {
            (labels, origin.label_cells) =
                self.label_names.labels(request.gaps, &mut numbers, &origin.lines, column)?;
        }
        let mut owners = None;
        if roles.client.is_some() {
            let (categories, cells) = self.owners.owners(request.gaps, file)?;
            owners = Some(categories);
            origin.client_cells = cells;
        }
        numbers.check_marks(separator)?;
        if !self.trends.is_empty() && features.len() > COUNTER_CHANGES as usize {
            let counts = |trend: &Trend| trend.rises >= COUNTER_CHANGES && trend.rises / 9 >= trend.falls;
            let counters = origin.feature_columns.iter().zip(&self.trends).filter(|(_, trend)| counts(trend));
            findings.rising(counters.map(|(name, _)| name));
        }
        Ok(Samples { features, labels, owners, origin })
    }
}
