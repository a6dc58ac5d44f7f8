//! Joins the coordinator to its transport and to the disk.

use std::collections::HashSet;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use fedkern::link::wire::{Field, Fields};

use super::coordinator::{Coordinator, Ledger};
use super::{Call, DeviceList, Mirror, Notes, Transport, Upload};
use crate::base::disk::Directory;
use crate::base::{Error, Result};
use crate::folder::DEVICES_FILE;
use crate::model::Network;
use crate::round::checkpoint::Manifest;
use crate::round::{Outcome, Verdict};

const SECTION: &str = "fleet";
/// A refused device keeps on trying. A note is not repeated until this many others have been made.
const REMEMBERED_NOTES: usize = 4096;
/// The longest wait between looks at the stop flag, and the time that the last answers get to leave.
const PAUSE_MS: u64 = 250;

pub(crate) struct Hub {
    pub(super) stop: Arc<AtomicBool>,
    coordinator: Coordinator,
    transport: Box<dyn Transport>,
    /// The run's, once it is [open](Self::open).
    folder: Option<Directory>,
    /// The rounds that are done.
    rounds: u32,
    wait_for: usize,
    notes: Notes,
    noted: HashSet<String>,
}

/// The [`Mirror`] while no round takes updates.
struct Closed;

impl Hub {
    pub(super) fn new(
        coordinator: Coordinator,
        transport: Box<dyn Transport>,
        wait_for: usize,
        notes: Notes,
    ) -> Self {
        let (stop, folder, noted) = Default::default();
        Self { stop, coordinator, transport, folder, rounds: 0, wait_for, notes, noted }
    }

    /// Takes up the devices that have enrolled in a run's folder.
    pub(super) fn open(&mut self, folder: &Path, rounds: u32) -> Result<()> {
        let (path, Coordinator { roster, ledger, .. }) = (folder.join(DEVICES_FILE), &mut self.coordinator);
        let named = |reason| Error::fleet(format_args!("{}: {reason}", path.display()));
        if path.exists() {
            roster.restore(DeviceList::read(&path)?).map_err(named)?;
        }
        if let Some(client) = ledger.members.iter().find(|&&client| !roster.has(client)) {
            return Err(named(format!("client {client} is missing, though the checkpoint counts it")));
        }
        self.folder = Some(Directory::open(folder)?);
        self.rounds = rounds;
        self.save_roster()
    }

    pub fn save(&self, manifest: &mut Manifest) -> Result<()> {
        manifest.put_json(SECTION, &self.coordinator.ledger)
    }

    pub fn restore(&mut self, manifest: &mut Manifest) -> Result<()> {
        self.coordinator.ledger = manifest.take_json::<Ledger>(SECTION)?;
        Ok(())
    }

    /// Waits until there are devices enough to open a round, and gives the members before and now.
    pub fn gather(&mut self) -> Result<[Vec<u32>; 2]> {
        let needed = if self.coordinator.ledger.members.is_empty() { self.wait_for } else { 1 };
        if let missing @ 1.. = needed.saturating_sub(self.coordinator.roster.active_len()) {
            (self.notes)(&format!("waiting for {missing} of {needed} devices to enrol"));
        }
        while self.coordinator.roster.active_len() < needed {
            self.answer(u64::MAX, &mut Closed)?;
        }
        Ok(self.count(self.coordinator.roster.active().collect()))
    }

    /// The members before and now, with those who enrolled during a round. Those who retired in it still count.
    pub fn newcomers(&mut self, outcomes: &[Outcome]) -> [Vec<u32>; 2] {
        let Coordinator { ledger, roster, .. } = &self.coordinator;
        let asked = outcomes.iter().map(|outcome| outcome.client);
        let mut members = Vec::from_iter(ledger.members.iter().copied().chain(roster.active()).chain(asked));
        members.sort_unstable();
        members.dedup();
        self.count(members)
    }

    /// Runs a round until it closes. Its receipts are announced from the next frame on.
    pub fn run(&mut self, call: Call, mirror: &mut dyn Mirror) -> Result<Vec<Outcome>> {
        let round = call.round;
        self.coordinator.open(call, self.transport.now())?;
        loop {
            match self.coordinator.close(self.transport.now()) {
                Ok(outcomes) => {
                    self.rounds = round;
                    return Ok(outcomes);
                }
                Err(until) => self.answer(until, mirror)?,
            }
        }
    }

    /// Hands the result of that many rounds to the devices. Its personal layers have their starting weights.
    pub(super) fn farewell(&mut self, rounds: u32, result: &Network) -> Result<()> {
        let (settings, cohort) =
            (Fields::EMPTY.with(Field::Final, true), Vec::from_iter(self.coordinator.roster.active()));
        let (model, personal_start) = result.weights().split_at(result.model().shared_len());
        let call = Call {
            round: rounds.saturating_add(1),
            settings,
            model,
            personal_start,
            cohort: &cohort,
            payload_len: 0,
        };
        self.run(call, &mut Closed)?;
        let until = self.transport.now().saturating_add(PAUSE_MS);
        while self.transport.now() < until {
            self.transport.receive(until)?;
        }
        Ok(())
    }

    fn count(&mut self, members: Vec<u32>) -> [Vec<u32>; 2] {
        [std::mem::replace(&mut self.coordinator.ledger.members, members.clone()), members]
    }

    fn answer(&mut self, until: u64, mirror: &mut dyn Mirror) -> Result<()> {
        self.tell();
        if self.stop.load(Ordering::Relaxed) {
            let path = self.folder.as_ref().map(|folder| folder.path().into()).unwrap_or_default();
            return Err(Error::Stopped { round: self.rounds, path });
        }
        let until = until.min(self.transport.now().saturating_add(PAUSE_MS));
        let Some(packet) = self.transport.receive(until)? else { return Ok(()) };
        let replies = self.coordinator.receive(&packet.gateway, &packet.frame, mirror)?;
        self.save_roster()?;
        self.tell();
        replies.iter().try_for_each(|frame| self.transport.send(frame))
    }

    fn save_roster(&mut self) -> Result<()> {
        let roster = &mut self.coordinator.roster;
        let Some(folder) = self.folder.as_ref().filter(|_| roster.take_changed()) else { return Ok(()) };
        folder.replace(DEVICES_FILE, &roster.to_csv().map_err(Error::custom)?)?;
        folder.sync().map(drop)
    }

    fn tell(&mut self) {
        if self.noted.len() >= REMEMBERED_NOTES {
            self.noted.clear();
        }
        for note in self.coordinator.notes.drain(..).filter(|note| self.noted.insert(note.clone())) {
            (self.notes)(&note);
        }
    }
}

impl Mirror for Closed {
    fn state(&mut self, _client: u32) -> Result<Vec<f32>> {
        Ok(Vec::new())
    }

    fn add(&mut self, _client: u32, _update: &Upload) -> Result<Verdict> {
        Ok(Verdict::Lost)
    }
}
