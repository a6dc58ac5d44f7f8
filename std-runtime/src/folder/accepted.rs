//! `accepted.csv`: whose updates counted.

use std::path::Path;

use super::log::Log;
use super::table::Table;
use crate::base::Result;
use crate::round::RoundReport;

const COLUMNS: [&str; 3] = ["round", "client", "samples"];

/// Written a round at a time. A large cohort makes many rows, so they are formatted without the `csv` crate.
#[derive(Debug)]
pub(crate) struct AcceptedFile {
    log: Log,
    lines: Vec<u8>,
}

impl AcceptedFile {
    pub const NAME: &str = "accepted.csv";

    pub fn new(log: Log) -> Result<Self> {
        Ok(Self { log: log.with_header(&COLUMNS)?, lines: Vec::new() })
    }

    pub fn append(&mut self, report: &RoundReport) -> Result<()> {
        let (round, mut digits) = (format!("{},", report.round), itoa::Buffer::new());
        self.lines.clear();
        for outcome in report.accepted() {
            self.lines.extend_from_slice(round.as_bytes());
            self.lines.extend_from_slice(digits.format(outcome.client).as_bytes());
            self.lines.push(b',');
            self.lines.extend_from_slice(digits.format(outcome.rows).as_bytes());
            self.lines.push(b'\n');
        }
        self.log.append(&self.lines)
    }

    /// Shows `visit` the round, client and samples of each row. It may refuse one, with a reason.
    pub fn read(path: &Path, mut visit: impl FnMut([u32; 3]) -> Result<(), String>) -> Result<()> {
        let mut table = Table::open(path)?;
        let [round, client, samples] = table.columns(COLUMNS)?;
        while table.next_row()? {
            let row = [table.count(round)?, table.count(client)?, table.count(samples)?];
            visit(row).map_err(|reason| table.refusal(reason))?;
        }
        Ok(())
    }
}
