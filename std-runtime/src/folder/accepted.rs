//! `accepted.csv`: whose updates counted.

use std::path::Path;

use super::log::Log;
use super::table::Table;
use crate::base::Result;
use crate::round::RoundReport;

/// The file, which is written a round at a time.
pub(crate) struct AcceptedFile;

impl AcceptedFile {
    pub const NAME: &str = "accepted.csv";
    pub const HEADER: &str = "round,client,samples";

    /// A large cohort makes many rows, so they are formatted without the `csv` crate.
    pub fn append(log: &mut Log, report: &RoundReport) {
        let round = format!("{},", report.round);
        let mut digits = itoa::Buffer::new();
        let lines = &mut log.unwritten;
        for outcome in report.accepted() {
            lines.extend_from_slice(round.as_bytes());
            lines.extend_from_slice(digits.format(outcome.client).as_bytes());
            lines.push(b',');
            lines.extend_from_slice(digits.format(outcome.rows).as_bytes());
            lines.push(b'\n');
        }
    }

    /// Shows `visit` the round, client and samples of each row. It may refuse one, with a reason.
    pub fn read(path: &Path, mut visit: impl FnMut([u32; 3]) -> Result<(), String>) -> Result<()> {
        let mut table = Table::open(path)?;
        let [round, client, samples] = table.columns(["round", "client", "samples"])?;
        while table.next_row()? {
            let row = [table.count(round)?, table.count(client)?, table.count(samples)?];
            visit(row).map_err(|reason| table.refusal(reason))?;
        }
        Ok(())
    }
}
