//! The `fedkern` command, run as a user runs it.

mod algorithms;
mod autoencoder;
mod compare;
#[cfg(feature = "cuda")]
mod cuda;
mod device;
mod evaluate;
mod fleet;
mod foreign;
mod from;
mod hold_out;
mod init;
mod key;
mod limits;
mod memory;
mod mpi;
mod notes;
mod personal;
mod predict;
mod privacy;
mod recordings;
mod replay;
mod report;
mod resume;
mod run;
mod scores;
mod status;
mod sweep;
mod uplink;
mod weighting;

use std::fs;
use std::path::PathBuf;

use assert_cmd::Command;
use serde_json::Value;
use tempfile::TempDir;

/// Makes the built-in experiment quick.
const QUICK: [&str; 4] = ["--set", "rounds=3", "--set", "local.epochs=1"];

/// A `--set` for each.
fn sets<'a>(overrides: &[&'a str]) -> Vec<&'a str> {
    overrides.iter().flat_map(|&set| ["--set", set]).collect()
}

/// An empty working directory.
struct Desk(TempDir);

impl Desk {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.path(name), contents).unwrap();
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    /// The cells under that name in a CSV file.
    fn column(&self, file: &str, name: &str) -> Vec<String> {
        let text = self.read(file);
        let (header, rows) = text.split_once('\n').unwrap();
        // Only a row's first cell may hold commas.
        let later = header.rsplit(',').position(|other| other == name).unwrap();
        let cell =
            |row: &str| row.rsplitn(header.split(',').count(), ',').nth(later).unwrap().replace('"', "");
        rows.lines().map(cell).collect()
    }

    fn command(&self, arguments: &[&str]) -> Command {
        // The tests for a GPU may be built on one machine, and run on another.
        let program = std::env::var_os("FEDKERN_UNDER_TEST").unwrap_or(env!("CARGO_BIN_EXE_fedkern").into());
        let mut command = Command::new(program);
        command.current_dir(self.0.path()).args(arguments);
        command
    }

    /// The standard output of a command that must succeed.
    fn ok(&self, arguments: &[&str]) -> String {
        String::from_utf8(self.command(arguments).assert().success().get_output().stdout.clone()).unwrap()
    }

    /// The standard error of a command that must end with `status` and print no results.
    fn fails(&self, status: i32, arguments: &[&str]) -> String {
        String::from_utf8(
            self.command(arguments).assert().code(status).stdout("").get_output().stderr.clone(),
        )
        .unwrap()
    }

    /// Runs the quick built-in experiment into `out`, and gives its summary.
    fn run(&self, out: &str, arguments: &[&str]) -> Value {
        self.ok(&[&["run", "--out", out], &QUICK[..], arguments].concat());
        self.summary(out)
    }

    fn summary(&self, run: &str) -> Value {
        serde_json::from_str(&self.read(&format!("{run}/summary.json"))).unwrap()
    }
}
