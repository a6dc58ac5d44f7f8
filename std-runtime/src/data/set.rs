//! Reads the files of one set, for training, testing or prediction, into samples.
//!
//! ```text
//! each file: its rows → labels and owners from elsewhere → missing values → windows
//! all files: join → one-hot columns → channels to where the model takes them
//! ```
//!
//! Only one file's rows are in memory beside the samples so far, unless several share a file of labels or owners.

use std::path::Path;
use std::sync::Arc;

use super::categories::Categories;
use super::files::{self, File};
use super::findings::{Findings, merged_clients};
use super::formats::{self, Request, Want};
use super::gaps::Gaps;
use super::join::Joined;
use super::samples::{GappyRows, Labels, Origin, Samples};
use super::windows::Cutter;
use super::{DataError, Demands, Reading, Result, Source, Target, are_other_columns, one_hot};

/// What a set is read for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    Training,
    Testing,
    /// A saved model is scored on it.
    Scoring,
    Predicting,
}

/// A key that names files, and its value.
type Key<'a> = (&'static str, Option<&'a Path>);

/// Files that are read together, as they share a file of labels or owners.
struct Group {
    files: Vec<File>,
    labels: Option<File>,
    clients: Option<File>,
}

pub(super) struct SetReader<'a> {
    purpose: Purpose,
    /// The keys. Once a table has been read they name its columns, and so do `columns`.
    source: Source,
    columns: Vec<String>,
    headerless_width: Option<usize>,
    /// Where columns go by position, the features' names in the first file that has a header.
    first_header: Option<(String, Vec<String>)>,
    /// Whether the next file is the first, whose columns all others must have.
    is_first: bool,
    demands: &'a Demands,
    gaps: Gaps,
    cutter: Option<Cutter>,
    findings: Findings,
    rows: usize,
    gappy: GappyRows,
}

impl<'a> SetReader<'a> {
    pub fn new(purpose: Purpose, source: &Source, demands: &'a Demands) -> Self {
        let mut source = source.clone();
        if !demands.categorical.is_empty() {
            source.categorical = demands.categorical.clone();
        }
        Self {
            purpose,
            columns: demands.columns.clone(),
            headerless_width: None,
            first_header: None,
            is_first: true,
            demands,
            gaps: Gaps::new(&source.missing_values, demands.classes(&source)),
            cutter: Cutter::of(&source),
            findings: Findings::default(),
            rows: 0,
            gappy: GappyRows::default(),
            source,
        }
    }

    /// For the test files that go with these training samples. Their columns may come in another order.
    pub fn for_test(source: &Source, demands: &'a Demands, train: &Samples) -> Self {
        let mut reader = Self::new(Purpose::Testing, source, demands);
        reader.source.categorical = train.features.reading.categorical.clone();
        reader.follow(&train.origin);
        reader
    }

    /// Has later files matched to a table by its columns' names.
    fn follow(&mut self, first: &Origin) {
        self.is_first = false;
        self.source = first.name_columns_in(&self.source);
        self.columns = first.feature_columns.clone();
        self.headerless_width = first.headerless_width;
    }

    pub fn read(mut self, notes: &mut Vec<String>) -> Result<Samples> {
        let source = self.source.clone();
        let [data, labels, clients] = self.keys(&source);
        let name = &files::shown(data.1.unwrap_or(Path::new("")));
        let groups = self.groups(data, labels, clients, notes)?;
        let is_alone = groups.iter().map(|group| group.files.len()).sum::<usize>() == 1;

        let mut joined = Joined::default();
        for group in groups {
            if let Some(samples) =
                self.read_group(&group, name, is_alone)?.filter(|samples| samples.len() > 0)
            {
                joined.push(samples)?;
            }
        }
        let Some(mut samples) = joined.finish(name)? else {
            let what = if self.gappy.all > 0 { "rows without missing values" } else { "rows" };
            let refusal = self.cutter.and_then(|cutter| cutter.refusal(name));
            return Err(refusal.unwrap_or(DataError::Empty { place: name.into(), what }));
        };
        notes.extend(self.notes(name, &samples));
        let categorical = one_hot::expand(&mut samples, &self.findings.vocabularies, notes)?;
        self.arrange(&mut samples)?;
        samples.features.reading = Arc::new(Reading::new(&self.source, &samples.origin, categorical));
        Ok(samples)
    }

    /// Those of the data, of its labels and of its owners.
    fn keys<'s>(&self, source: &'s Source) -> [Key<'s>; 3] {
        let has_labels = self.demands.target(source) == Target::Label;
        let [data, labels, clients] = match self.purpose {
            Purpose::Testing => [
                ("data.test", source.test.as_deref()),
                ("data.test_labels", source.test_labels.as_deref()),
                ("data.test_clients", source.test_clients.as_deref()),
            ],
            _ => [
                (
                    if self.purpose == Purpose::Training { "data.train" } else { "the data" },
                    Some(&*source.train),
                ),
                ("data.train_labels", source.train_labels.as_deref()),
                ("data.train_clients", source.train_clients.as_deref()),
            ],
        };
        [data, (labels.0, labels.1.filter(|_| has_labels)), clients]
    }

    /// In sorted order. Files of labels or owners go with the data's one by one, or one goes with all.
    fn groups(&self, data: Key, labels: Key, clients: Key, notes: &mut Vec<String>) -> Result<Vec<Group>> {
        let classes = self.demands.classes(&self.source);
        let mut find =
            |(key, list): Key| list.map_or(Ok(Vec::new()), |list| files::find(key, list, classes, notes));
        let mut files = find(data)?;
        files::name_by(&self.source.known_pattern, classes, &mut files)?;
        let label_files = find(labels)?;
        let client_files = find(clients)?;

        let sides = [(labels.0, label_files.len()), (clients.0, client_files.len())];
        let is_shared =
            sides.iter().all(|&(_, count)| count <= 1) && sides.iter().any(|&(_, count)| count == 1);
        let mismatch = sides.into_iter().find(|&(_, count)| count != 0 && count != files.len());
        if let Some((key, count)) = mismatch.filter(|_| !is_shared) {
            let problem = format!(
                "names {count} files, but {} names {}; give one for each of those, or one for all",
                data.0,
                files.len()
            );
            return Err(DataError::setting(key, problem));
        }
        let mut numbered = Vec::from_iter(files.into_iter().enumerate());
        numbered.sort_by(|(_, left), (_, right)| left.path.cmp(&right.path));
        numbered.dedup_by(|(_, left), (_, right)| left.path == right.path);
        let group = |files, number: usize| Group {
            files,
            labels: label_files.get(number).cloned(),
            clients: client_files.get(number).cloned(),
        };
        Ok(match is_shared {
            true => vec![group(numbered.into_iter().map(|(_, file)| file).collect(), 0)],
            false => numbered.into_iter().map(|(number, file)| group(vec![file], number)).collect(),
        })
    }

    fn read_group(&mut self, group: &Group, name: &str, is_alone: bool) -> Result<Option<Samples>> {
        let mut rows = Joined::default();
        for file in &group.files {
            match self.read_file(file, group) {
                // A logger that is switched off at once leaves such a file among the others.
                Err(DataError::Empty { place, what }) if !is_alone && what.starts_with("rows") => {
                    self.findings.note(&place, format!("left out, as it has no {what}"));
                }
                samples => rows.push(samples?)?,
            }
        }
        let Some(mut samples) = rows.finish(name)? else { return Ok(None) };
        let request = request(self.purpose, &self.source, self.demands, &self.gaps);
        if let Some(file) = &group.labels {
            formats::attach_labels(&mut samples, &file.path, &request, &mut self.findings)?;
        }
        if let Some(file) = &group.clients {
            formats::attach_owners(&mut samples, &file.path, &request, &mut self.findings)?;
        }

        Cutter::mark_changes(&mut samples, self.demands.are_labels_values);
        self.drop_what_only_ends_windows(&mut samples);
        self.rows += samples.len();
        samples.check_values(self.source.missing, &mut self.gappy)?;
        if let Some(cutter) = self.cutter.as_mut().filter(|_| samples.features.shape().len() == 1) {
            cutter.cut(&mut samples)?;
        }
        Ok(Some(samples))
    }

    fn read_file(&mut self, file: &File, group: &Group) -> Result<Samples> {
        let mut request = request(self.purpose, &self.source, self.demands, &self.gaps);
        request.columns = &self.columns;
        request.headerless_width = self.headerless_width;
        request.chooses_columns = self.is_first && self.purpose == Purpose::Training;
        let path_label = file.label.as_ref().filter(|_| request.labels != Want::No);
        if path_label.is_some() || group.labels.is_some() {
            request.labels = Want::No;
        }
        if file.client.is_some() || group.clients.is_some() {
            request.client = Want::No;
        }
        let mut samples = formats::read(&file.path, &request, &mut self.findings)?;

        self.check_header(&samples.origin)?;

        let rows = samples.len();
        if let Some(label) = path_label {
            samples.origin.label_cells.push_field(label);
            samples.labels = match label.parse::<f64>() {
                Ok(number) if number.is_finite() => Labels::Numbers { values: vec![number; rows], width: 1 },
                _ => Labels::Words(Categories::repeated(label, rows)),
            };
        }
        if let Some(client) = &file.client {
            samples.origin.client_cells.push_field(client);
            samples.owners = Some(Categories::repeated(client, rows));
        }
        if samples.owners.is_none() && group.clients.is_none() && self.needs_owners() {
            let problem = format!("its path gives no {}, as those of other files do", files::CLIENT);
            return Err(DataError::format(&samples.origin.file, problem));
        }
        if self.is_first && self.purpose == Purpose::Training {
            self.follow(&samples.origin);
        }
        Ok(samples)
    }

    /// Where the first file has no header, columns go by position. That cannot be right if two headers disagree.
    fn check_header(&mut self, origin: &Origin) -> Result<()> {
        if self.headerless_width.is_none() || origin.headerless_width.is_some() {
            return Ok(());
        }
        let (file, names) =
            self.first_header.get_or_insert_with(|| (origin.file.clone(), origin.feature_columns.clone()));
        if are_other_columns(&origin.feature_columns, names) {
            let problem = format!(
                "its columns are not in the order of those of {file}, and the first file has no header to match them by; give it one"
            );
            return Err(DataError::format(&origin.file, problem));
        }
        Ok(())
    }

    fn needs_owners(&self) -> bool {
        self.purpose == Purpose::Training && self.source.names_clients()
    }

    fn drop_what_only_ends_windows(&mut self, samples: &mut Samples) {
        if self.purpose == Purpose::Predicting {
            samples.labels = Labels::NONE;
            samples.owners = None;
        }
        if !self.needs_owners() && samples.owners.take_if(|owners| owners.has_gaps()).is_some() {
            self.findings
                .note(&samples.origin.file, "some rows name no client, so there is no score for each client");
        }
    }

    /// Shows the rows as windows, and the channels where the model takes them.
    fn arrange(&self, samples: &mut Samples) -> Result<()> {
        let Samples { features, origin, .. } = samples;
        match &origin.windows {
            Some(windows) => features.cut(windows.length, &windows.first_rows),
            // Other files may hold a model's windows, cut already.
            None if self.cutter.is_some() && self.purpose == Purpose::Training => {
                let problem = format!(
                    "cuts rows of features, but each sample of {} has the shape {:?}",
                    origin.file,
                    features.shape()
                );
                return Err(DataError::setting("data.window", problem));
            }
            None => {}
        }
        let is_reshaped =
            features.shape().len() == 1 && self.source.shape.as_ref().is_some_and(|shape| shape.len() > 1);
        if self.source.channels_last && is_reshaped && !self.demands.has_channels_last {
            let problem = format!(
                "moves an array's last axis, but the rows of {} are flat; give data.shape as they lie, and start the \
                 model with a channels_first layer",
                origin.file
            );
            return Err(DataError::setting("data.channels_last", problem));
        }
        if origin.windows.is_some() || self.source.channels_last {
            features.turn_for(self.demands.shape.as_deref(), self.demands.has_channels_last);
        }
        Ok(())
    }

    fn notes(&self, name: &str, samples: &Samples) -> Vec<String> {
        let mut notes = self.findings.notes(name);
        notes.extend(self.gappy.note(name, self.rows, self.source.missing));
        notes.extend(self.cutter.as_ref().and_then(|cutter| cutter.note(name, samples.len())));
        notes.extend(merged_clients(&samples.origin).filter(|_| samples.owners.is_some()));
        notes
    }
}

/// What a file must give for that purpose, unless its path or another file does.
fn request<'a>(purpose: Purpose, source: &'a Source, demands: &Demands, gaps: &'a Gaps) -> Request<'a> {
    let has_labels = demands.target(source) == Target::Label;
    let is_cut = source.window.is_some();
    Request {
        source,
        gaps,
        purpose,
        columns: &[],
        headerless_width: None,
        chooses_columns: false,
        are_labels_values: demands.are_labels_values == Some(true),
        labels: match purpose {
            _ if !has_labels => Want::No,
            Purpose::Predicting if is_cut => Want::IfPresent,
            Purpose::Predicting => Want::No,
            _ => Want::Yes,
        },
        client: match purpose {
            Purpose::Training if !source.has_one_owner => Want::Yes,
            _ => Want::IfPresent,
        },
        recording: if matches!(purpose, Purpose::Training | Purpose::Testing) {
            Want::Yes
        } else {
            Want::IfPresent
        },
    }
}
