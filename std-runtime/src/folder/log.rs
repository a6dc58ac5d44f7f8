//! The files that grow by rows as the rounds pass. A checkpoint marks their ends, and a resume cuts them back.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::table::Table;
use super::{ACCEPTED_FILE, Folder, METRICS_FILE, Metrics, NODES_FILE};
use crate::base::disk::DiskFile;
use crate::base::{Error, Result};
use crate::round::{NodeScore, RoundReport};

const METRICS_COLUMNS: &[&str] = &[
    "round,train_loss,test_loss,test_accuracy,accepted,rejected,bytes_up,bytes_down,train_seconds,simulated_seconds",
    ",test_macro_f1,test_mae,validation_loss,validation_accuracy",
    ",epsilon",
];

/// A run's logs. Rows are added in memory, and no file is touched before the first [`flush`](Self::flush).
#[derive(Debug)]
pub(crate) struct Logs {
    /// Only gossip has nodes.
    nodes: Option<Log>,
    accepted: Log,
    metrics: Log,
}

/// Where each log ended at a checkpoint, by its name.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Marks {
    #[serde(rename = "logs")]
    lines: BTreeMap<String, u64>,
    /// Release 0.1 kept none.
    #[serde(default, rename = "log_checksums")]
    checksums: BTreeMap<String, u32>,
}

impl Marks {
    pub fn are_of_first_release(&self) -> bool {
        self.checksums.is_empty()
    }
}

impl Logs {
    pub fn new(is_gossip: bool) -> Self {
        Self {
            nodes: is_gossip.then(|| Log::new(NODES_FILE, &["round,client,train_loss,test_loss"])),
            accepted: Log::new(ACCEPTED_FILE, &["round,client,samples"]),
            metrics: Log::new(METRICS_FILE, METRICS_COLUMNS),
        }
    }

    /// Adds a round's rows. In gossip, `nodes` are the scores of a round that was evaluated.
    pub fn append(&mut self, report: &RoundReport, metrics: &Metrics, nodes: &[NodeScore]) -> Result<()> {
        let round = format!("{},", report.round);
        if let Some(log) = &mut self.nodes {
            for NodeScore { client, train, test } in nodes {
                let test_loss = test.map(|score| score.loss().to_string()).unwrap_or_default();
                log.unwritten.extend(format!("{round}{client},{},{test_loss}\n", train.loss()).bytes());
            }
        }
        // A large cohort makes many rows, so they are formatted without the `csv` crate.
        let mut digits = itoa::Buffer::new();
        let lines = &mut self.accepted.unwritten;
        for outcome in report.accepted() {
            lines.extend_from_slice(round.as_bytes());
            lines.extend_from_slice(digits.format(outcome.client).as_bytes());
            lines.push(b',');
            lines.extend_from_slice(digits.format(outcome.rows).as_bytes());
            lines.push(b'\n');
        }
        let mut writer =
            csv::WriterBuilder::new().has_headers(false).from_writer(&mut self.metrics.unwritten);
        writer.serialize(metrics).map_err(Error::custom)?;
        writer.flush().map_err(Error::custom)
    }

    /// Goes on from the marks of a checkpoint after `round`, if the files are still as they were up to there.
    pub fn keep(&mut self, folder: &Folder, marks: &Marks, round: u32, clients: usize) -> Result<()> {
        for log in self.each() {
            let Some(&lines @ 1..) = marks.lines.get(log.name) else { continue };
            let path = folder.file(log.name);
            let checksums = log.keep(&path, lines, round, clients)?;
            if marks.checksums.get(log.name).is_some_and(|then| !checksums.contains(then)) {
                return Err(Error::damaged(&path, "its checksum is wrong, so a row has changed"));
            }
        }
        Ok(())
    }

    /// Writes the new rows.
    pub fn flush(&mut self, folder: &Folder) -> Result<()> {
        self.each().try_for_each(|log| log.flush(folder))
    }

    /// Puts the rows that were flushed safely on the disk.
    pub fn sync(&mut self, folder: &Folder) -> Result<Marks> {
        let mut marks = Marks::default();
        for log in self.each() {
            log.file.iter().try_for_each(DiskFile::sync)?;
            marks.lines.insert(log.name.into(), log.lines);
            marks.checksums.insert(log.name.into(), log.checksum());
        }
        folder.directory.sync()?;
        Ok(marks)
    }

    /// The metrics come last, so that a round in them has all its clients on record.
    fn each(&mut self) -> impl Iterator<Item = &mut Log> {
        self.nodes.iter_mut().chain([&mut self.accepted, &mut self.metrics])
    }
}

/// Shows `visit` the round, client and samples of each row of `accepted.csv`. It may refuse one, with a reason.
pub(crate) fn read_accepted(
    path: &Path,
    mut visit: impl FnMut([u32; 3]) -> Result<(), String>,
) -> Result<()> {
    let mut table = Table::open(path)?;
    let [round, client, samples] = table.columns(["round", "client", "samples"])?;
    while table.next_row()? {
        let row = [table.count(round)?, table.count(client)?, table.count(samples)?];
        visit(row).map_err(|reason| table.refusal(reason))?;
    }
    Ok(())
}

/// A table of numbers, in the order of its rounds and then of its clients, if it has that column.
#[derive(Debug)]
struct Log {
    name: &'static str,
    /// The columns of release 0.1, and then each group that was added, after its comma. A file may end after any.
    columns: &'static [&'static str],
    file: Option<DiskFile>,
    /// The bytes, the lines and the checksum of what the file holds.
    bytes: u64,
    lines: u64,
    hasher: crc32fast::Hasher,
    /// Whether a checkpoint counts on the file's lines.
    is_marked: bool,
    /// The whole lines that it still lacks.
    unwritten: Vec<u8>,
}

impl Log {
    fn new(name: &'static str, columns: &'static [&'static str]) -> Self {
        Self {
            name,
            columns,
            file: None,
            bytes: 0,
            lines: 0,
            hasher: Default::default(),
            is_marked: false,
            unwritten: (columns.concat() + "\n").into_bytes(),
        }
    }

    fn checksum(&self) -> u32 {
        self.hasher.clone().finalize()
    }

    fn flush(&mut self, folder: &Folder) -> Result<()> {
        let lines = self.unwritten.iter().filter(|&&byte| byte == b'\n').count() as u64;
        let is_first = self.file.is_none();
        // Rows that were repeated or widened are in the file already, perhaps elsewhere, and no crash may lose them.
        let is_replaced = is_first && self.bytes == 0 && (lines > 1 || self.is_marked);
        if is_replaced {
            folder.write(self.name, &self.unwritten)?;
        }
        let file = match &self.file {
            Some(file) => file,
            None => self.file.insert(folder.directory.writable(self.name)?),
        };
        if !is_replaced {
            file.write_at(self.bytes, &self.unwritten).map_err(Error::file("write", file.path()))?;
        }
        self.bytes += self.unwritten.len() as u64;
        self.lines += lines;
        self.hasher.update(&self.unwritten);
        self.unwritten.clear();
        if is_first { file.truncate(self.bytes) } else { Ok(()) }
    }

    /// Takes the file's first `lines` as written, if a run of that size can have written them. If they lack later
    /// columns, the first flush replaces the file with one in which those are empty.
    ///
    /// It gives the lines' checksum for each header that they can have had: until the next checkpoint, a file that was
    /// widened stands beside the checksum from before.
    fn keep(&mut self, path: &Path, lines: u64, rounds: u32, clients: usize) -> Result<Vec<u32>> {
        let mut reader = BufReader::new(File::open(path).map_err(Error::saved_file(path))?);
        let mut length = 0;
        let mut read_line = |number: u64, line: &mut Vec<u8>| {
            line.clear();
            length += reader.read_until(b'\n', line).map_err(Error::file("read", path))? as u64;
            if line.pop() != Some(b'\n') {
                let reason = format!("it has {} whole lines, but had {lines} at the checkpoint", number - 1);
                return Err(Error::damaged(path, reason));
            }
            // A copy to another system may have changed the line ends.
            line.pop_if(|last| *last == b'\r');
            Ok(())
        };

        let mut line = Vec::new();
        read_line(1, &mut line)?;
        let names_columns = |&groups: &usize| line == self.columns[..groups].concat().as_bytes();
        let Some(groups) = (1..=self.columns.len()).find(names_columns) else {
            return Err(Error::damaged(path, "line 1 does not name the columns"));
        };
        let (present, lacking) = self.columns.split_at(groups);
        let header = present.concat();
        let lacking_cells = empty_cells(lacking);
        let mut forms = Vec::from_iter((1..=groups).map(|groups| Form::new(present, groups)));
        let mut previous = (0, usize::MAX);
        for number in 2..=lines {
            read_line(number, &mut line)?;
            forms.iter_mut().for_each(|form| form.add_row(&line));
            let damaged = |reason| Err(Error::damaged(path, format!("line {number} {reason}")));
            match round_and_client(&header, &line) {
                None => return damaged("is not a row of numbers, one for each column"),
                Some((_, client)) if client >= clients => return damaged("names no client of this run"),
                Some(row @ (round, _)) if previous < row && round <= rounds => previous = row,
                Some(_) => return damaged("is out of order, so a row is missing, repeated or moved"),
            }
            if !lacking.is_empty() {
                self.unwritten.extend([&line, lacking_cells.as_bytes(), b"\n"].concat());
            }
        }
        self.is_marked = true;
        if lacking.is_empty() {
            self.unwritten.clear();
            self.bytes = length;
            self.lines = lines;
            self.hasher = forms[groups - 1].hasher.clone();
        }
        Ok(forms.into_iter().map(|form| form.hasher.finalize()).collect())
    }
}

/// The checksum of a log as it was with only its first groups of columns.
struct Form {
    hasher: crc32fast::Hasher,
    /// What each row has gained since.
    later_cells: String,
}

impl Form {
    fn new(columns: &[&str], groups: usize) -> Self {
        let mut hasher = crc32fast::Hasher::new();
        add_line(&mut hasher, columns[..groups].concat().as_bytes());
        Self { hasher, later_cells: empty_cells(&columns[groups..]) }
    }

    fn add_row(&mut self, row: &[u8]) {
        add_line(&mut self.hasher, row.strip_suffix(self.later_cells.as_bytes()).unwrap_or(row));
    }
}

fn empty_cells(later_columns: &[&str]) -> String {
    later_columns.concat().matches(',').collect()
}

fn add_line(hasher: &mut crc32fast::Hasher, line: &[u8]) {
    hasher.update(line);
    hasher.update(b"\n");
}

/// What orders a row under that header, if it is well formed. Without a column of clients, the client is 0.
fn round_and_client(header: &str, line: &[u8]) -> Option<(u32, usize)> {
    let mut cells = str::from_utf8(line).ok()?.split(',');
    let mut key = (0, 0);
    for column in header.split(',') {
        match (column, cells.next()?) {
            ("round", cell) => key.0 = cell.parse().ok()?,
            ("client", cell) => key.1 = cell.parse().ok()?,
            (_, cell) if cell.is_empty() || cell.parse::<f64>().is_ok() => {}
            _ => return None,
        }
    }
    cells.next().is_none().then_some(key)
}
