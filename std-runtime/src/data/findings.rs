//! What reading comes upon, gathered over all files of a set, so that a thousand files give one note of each kind.

use indexmap::{IndexMap, IndexSet};

use super::categories::canonical;
use super::one_hot::Vocabulary;
use super::samples::Origin;
use crate::base::{clipped, kind_of_note, listed};

/// The bad rows whose places a note gives.
const SHOWN_PLACES: usize = 5;

#[derive(Default)]
pub(super) struct Findings {
    /// The first note of each kind, and the files that had one.
    notes: IndexMap<String, (String, usize)>,
    /// For each feature of the tables, its cells if it is categorical.
    pub vocabularies: Vec<Option<Vocabulary>>,
    bad_rows: usize,
    bad_places: Vec<(String, u32)>,
    /// The first few labels that made their rows bad ones, since they are no class.
    unlisted_labels: IndexSet<String>,
    /// The files in which each feature only rises, and the files that were long enough to tell.
    rising: IndexMap<String, usize>,
    watched_files: usize,
}

impl Findings {
    pub fn note(&mut self, file: &str, text: impl AsRef<str>) {
        let text = text.as_ref();
        let kind = kind_of_note(text);
        self.notes.entry(kind).or_insert_with(|| (format!("{file}: {text}"), 0)).1 += 1;
    }

    pub fn bad_row(&mut self, file: &str, line: u32) {
        self.bad_rows += 1;
        if self.bad_places.len() < SHOWN_PLACES {
            self.bad_places.push((file.into(), line));
        }
    }

    pub fn unlisted_label(&mut self, label: &str) {
        if self.unlisted_labels.len() < SHOWN_PLACES {
            self.unlisted_labels.insert(label.into());
        }
    }

    /// Hears which features of one more file only rise.
    pub fn rising<'a>(&mut self, columns: impl Iterator<Item = &'a String>) {
        self.watched_files += 1;
        columns.for_each(|name| *self.rising.entry(name.clone()).or_default() += 1);
    }

    /// The notes on all `files`.
    pub fn notes(&self, files: &str) -> Vec<String> {
        let of_files = self.notes.values().map(|(note, count)| match count {
            1 => note.clone(),
            _ => format!("{note} (likewise in {} of the other files)", count - 1),
        });
        of_files.chain(self.bad_rows_note(files)).chain(self.rising_note(files)).collect()
    }

    fn bad_rows_note(&self, files: &str) -> Option<String> {
        let place = |(file, line): &(String, u32)| {
            if file == files { format!("line {line}") } else { format!("{file} line {line}") }
        };
        let places = Vec::from_iter(self.bad_places.iter().map(place)).join(", ");
        let more = if self.bad_rows > SHOWN_PLACES { ", …" } else { "" };
        let labels = match Vec::from_iter(self.unlisted_labels.iter().cloned())[..] {
            [] => String::new(),
            ref labels => {
                format!("; some had a label that is not among the classes, such as {}", listed(labels))
            }
        };
        (self.bad_rows > 0).then(|| {
            format!(
                "{files}: skipped the cut or garbled rows, {} in all: {places}{more}{labels}",
                self.bad_rows
            )
        })
    }

    /// A sensor may drift upwards through a few recordings, but a counter rises in most.
    fn rising_note(&self, files: &str) -> Option<String> {
        let counters = self.rising.iter().filter(|&(_, &count)| 2 * count > self.watched_files);
        let names = Vec::from_iter(counters.map(|(name, _)| name.clone()));
        (!names.is_empty()).then(|| {
            format!(
                "{files}: some features only rise from row to row, as a row number or a clock does, and may give the \
                 label away: {}; list them in data.ignore, or choose data.features",
                listed(&names)
            )
        })
    }
}

/// The note on two spellings that count as one client, if there are such.
pub(super) fn merged_clients(origin: &Origin) -> Option<String> {
    let mut spellings = IndexMap::new();
    origin.client_cells.iter().map(str::trim).find_map(|cell| {
        let number = cell.replace(',', ".");
        number.parse::<f64>().ok().filter(|number| number.is_finite())?;
        let first = *spellings.entry(canonical(&number)).or_insert(cell);
        (first != cell).then(|| {
            format!(
                "{}: the clients {:?} and {:?} are the same number, and count as one; if they are two, put a letter \
                 in the names",
                origin.file,
                clipped(first),
                clipped(cell)
            )
        })
    })
}

/// The note on files that are trained on and tested on, if there are any.
pub(super) fn in_both_sets(train: &Origin, test: &Origin) -> Option<String> {
    let trained = IndexSet::<_>::from_iter(train.files.iter().map(|file| &file.name));
    let mut shared =
        test.files.iter().filter(|file| train.array == test.array && trained.contains(&file.name));
    let first = &shared.next()?.name;
    let others = match shared.count() {
        0 => String::new(),
        count => format!(", as are {count} more files"),
    };
    Some(format!(
        "{first} is in both data.train and data.test{others}, so the test scores are of rows that were trained on"
    ))
}
