//! Another run's cohorts, to be trained again.

use std::path::{Path, PathBuf};

use crate::base::{Error, Result};
use crate::data::partition::Clients;
use crate::experiment::Setup;
use crate::folder::{ACCEPTED_FILE, METRICS_FILE, Metrics, Summary, read_accepted};

/// The clients whose updates counted in each round of a run, checked against an experiment.
///
/// An update that was lost or rejected changed nothing, so these clients alone lead to that run's model.
#[derive(Clone, Debug)]
pub struct Replay {
    /// Rounds and clients, in order.
    turns: Vec<(u32, u32)>,
    /// The rounds on record, and the file that lists their clients.
    recorded: u32,
    path: PathBuf,
    note: Option<String>,
}

impl Replay {
    /// Reads a folder's `accepted.csv`. It must cover the experiment's rounds, unless `patience` may end both runs
    /// alike, and name only clients that hold as many rows here as they did there. A private experiment is refused.
    pub fn open(folder: impl AsRef<Path>, setup: &Setup) -> Result<Self> {
        if setup.uplink.privacy.is_some() {
            let reason = "its analysis does not cover `--replay`, whose cohorts are given, and not drawn";
            return Err(Error::setting("privacy", reason));
        }
        let folder = folder.as_ref();
        let path = folder.join(ACCEPTED_FILE);
        let mut turns = Vec::new();
        read_accepted(&path, |row @ [round, client, _]| {
            turns.push((round, client));
            check_row(row, setup.clients())
        })?;
        turns.sort_unstable();
        if let Some(&[(round, client), _]) = turns.windows(2).find(|pair| pair[0] == pair[1]) {
            return Err(Error::run_file(&path, format!("round {round} names client {client} twice")));
        }

        // A round in which nobody was accepted has no rows, so only the metrics tell of such rounds at the end.
        let metrics = folder.join(METRICS_FILE).exists().then(|| Metrics::read(folder)).transpose()?;
        let recorded = match &metrics {
            Some(metrics) => metrics.last().map_or(0, |last| last.round),
            None => turns.last().map_or(0, |&(round, _)| round),
        };
        let rounds = setup.experiment().rounds;
        let may_stop_alike = setup.experiment().patience.is_some()
            && Summary::read(folder)?.is_some_and(|summary| summary.stopped_early);
        if recorded < rounds && !may_stop_alike {
            let advice = if recorded > 0 { format!("; set `rounds={recorded}`") } else { String::new() };
            let reason = format!("it records {recorded} rounds, but the experiment has {rounds}{advice}");
            return Err(Error::run_file(&path, reason));
        }
        let replay = Self { turns, recorded, path, note: None };
        let note = metrics.iter().flatten().take(rounds as usize).find_map(|row| replay.disagreement(row));
        Ok(Self { note, ..replay })
    }

    /// The clients of a round, in order, as [`Simulation::step_with`](crate::Simulation::step_with) takes them.
    pub fn cohort(&self, round: u32) -> Vec<u32> {
        let later = &self.turns[self.turns.partition_point(|turn| turn.0 < round)..];
        later.iter().take_while(|turn| turn.0 == round).map(|turn| turn.1).collect()
    }

    /// The same, but an error past the record's end.
    pub(super) fn recorded_cohort(&self, round: u32) -> Result<Vec<u32>> {
        if round > self.recorded {
            let reason = format!("`patience` ended that run after round {}, but not this one", self.recorded);
            return Err(Error::run_file(&self.path, reason));
        }
        Ok(self.cohort(round))
    }

    /// A sentence for the user, if the record was edited or cut short.
    pub fn note(&self) -> Option<&str> {
        self.note.as_deref()
    }

    /// Of the cohorts of the first `rounds`.
    pub(super) fn checksum(&self, rounds: u32) -> u32 {
        let mut hasher = crc32fast::Hasher::new();
        for &(round, client) in self.turns.iter().take_while(|turn| turn.0 <= rounds) {
            hasher.update([round, client].map(u32::to_le_bytes).as_flattened());
        }
        hasher.finalize()
    }

    fn disagreement(&self, &Metrics { round, accepted, .. }: &Metrics) -> Option<String> {
        let listed = self.cohort(round).len();
        (listed != accepted).then(|| {
            format!(
                "accepted.csv lists {listed} clients in round {round}, but that run accepted {accepted}, so this \
                 one will end on another model"
            )
        })
    }
}

fn check_row([round, client, samples]: [u32; 3], clients: &Clients) -> Result<(), String> {
    if round == 0 {
        return Err("rounds are numbered from 1, not 0".into());
    }
    if client as usize >= clients.len() {
        return Err(format!("it names client {client}, but the experiment's are 0 to {}", clients.len() - 1));
    }
    match clients.rows(client as usize).len() {
        0 => Err(format!("client {client} holds no rows in this experiment")),
        rows if rows != samples as usize => Err(format!(
            "client {client} held {samples} rows, but holds {rows} in this experiment; use that run's data, \
             clients and seed"
        )),
        _ => Ok(()),
    }
}
