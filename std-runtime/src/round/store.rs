//! Each client's committed state: in memory while a budget lasts, and past that in the checkpoint's files.
//!
//! A record in memory is never evicted. Cohorts are uniform draws, so no other choice would be hit more often.

use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, PoisonError};

use super::RecordLayout;
use crate::base::sync::lock;
use crate::base::{Error, Result, Verdict};
use crate::round::checkpoint::{Place, Record, RecordFiles};

/// A record for each client that has had an update accepted. Threads may work on different clients at once.
pub(crate) struct ClientStore {
    layout: RecordLayout,
    /// One for each client, unless records are empty.
    entries: Vec<Mutex<Entry>>,
    files: Option<RecordFiles>,
    /// How many more records may stay in memory.
    room: AtomicU64,
    /// The records in memory that the files lack.
    unsaved: AtomicU64,
}

#[derive(Default)]
struct Entry {
    memory: Option<Box<[f32]>>,
    /// Where the files have the record as it is now.
    place: Option<Place>,
    /// Whether a manifest may name that place, so that it must not be written over.
    is_pinned: bool,
}

impl ClientStore {
    /// One that keeps every record in memory, until it is given files.
    pub fn new(layout: RecordLayout, clients: usize) -> Self {
        let records = if layout.len() == 0 { 0 } else { clients };
        let entries = (0..records).map(|_| Mutex::default()).collect();
        Self { layout, entries, files: None, room: u64::MAX.into(), unsaved: 0.into() }
    }

    pub fn layout(&self) -> &RecordLayout {
        &self.layout
    }

    /// A copy of a client's record, if it has one, in canonical order.
    pub fn get(&self, client: u32) -> Result<Option<Vec<f32>>> {
        let Some(entry) = self.entries.get(client as usize).map(lock) else { return Ok(None) };
        Ok(match &entry.memory {
            Some(record) => Some(self.layout.canonical(record)),
            None if entry.place.is_some() => Some(self.read(client, entry.place)?),
            None => None,
        })
    }

    /// Writes over the start of a client's record. The values lie as records in memory do.
    pub fn set(&self, client: u32, values: &[f32]) -> Result<()> {
        let write = |record: &mut [f32]| {
            record[..values.len()].copy_from_slice(values);
            Ok(Verdict::Accepted)
        };
        self.update(client, write).map(drop)
    }

    /// Shows `look` a client's record if that is in memory, and else an empty one. Others must wait for it until then.
    pub fn peek<T>(&self, client: u32, look: impl FnOnce(&[f32]) -> T) -> T {
        let entry = self.entries.get(client as usize).map(lock);
        look(entry.as_ref().and_then(|entry| entry.memory.as_deref()).unwrap_or_default())
    }

    /// Lends a client's record to `change`, which must leave it as it was unless it accepts.
    pub fn update(&self, client: u32, change: impl FnOnce(&mut [f32]) -> Result<Verdict>) -> Result<Verdict> {
        if self.layout.len() == 0 {
            return change(&mut []);
        }
        let entry = &mut *lock(&self.entries[client as usize]);
        if let Some(record) = &mut entry.memory {
            let verdict = change(record)?;
            if verdict == Verdict::Accepted && entry.place.take().is_some() {
                self.unsaved.fetch_add(1, Relaxed);
            }
            return Ok(verdict);
        }
        let mut record = self.load(client, entry.place)?;
        let verdict = change(&mut record)?;
        if verdict != Verdict::Accepted {
            return Ok(verdict);
        }
        match &self.files {
            Some(files) if !self.take_room() => {
                self.layout.leave(&mut record);
                entry.place = Some(files.write(entry.place.filter(|_| !entry.is_pinned), &record)?);
                entry.is_pinned = false;
            }
            _ => {
                *entry = Entry { memory: Some(record), ..Entry::default() };
                self.unsaved.fetch_add(1, Relaxed);
            }
        }
        Ok(verdict)
    }

    /// Gives it the checkpoint's folder, and `budget` bytes of memory. It writes to the file numbered `own`.
    ///
    /// Of the `saved` records it takes those of the clients that it `owns`, and checks every one.
    pub fn open(
        &mut self,
        folder: &Path,
        own: u32,
        budget: u64,
        saved: &[Record],
        owns: impl Fn(u32) -> bool,
    ) -> Result<()> {
        if let Some(Record { client, .. }) =
            saved.iter().find(|record| record.client as usize >= self.entries.len())
        {
            return Err(Error::cannot_resume(
                folder,
                format_args!("this run has no state for its client {client}"),
            ));
        }
        if self.layout.len() == 0 {
            return Ok(());
        }
        self.files = Some(RecordFiles::open(folder, self.layout.len(), own, saved)?);
        self.room = (budget / self.record_bytes()).saturating_sub(*self.unsaved.get_mut()).into();
        for &Record { client, place } in saved.iter().filter(|record| owns(record.client)) {
            let memory = Some(self.load(client, Some(place))?).filter(|_| self.take_room());
            self.entries[client as usize] = Mutex::new(Entry { memory, place: Some(place), is_pinned: true });
        }
        Ok(())
    }

    /// Puts every record safely on the disk, and tells where. After a failure it must not be saved again.
    pub fn save(&mut self) -> Result<Vec<Record>> {
        let Some(files) = &self.files else { return Ok(Vec::new()) };
        let mut batch = files.batch();
        let mut records = Vec::new();
        for (client, entry) in (0..).zip(&mut self.entries) {
            let entry = entry.get_mut().unwrap_or_else(PoisonError::into_inner);
            if let (Some(record), None) = (&entry.memory, entry.place) {
                entry.place = Some(batch.push(&self.layout.canonical(record))?);
            }
            entry.is_pinned = true;
            records.extend(entry.place.map(|place| Record { client, place }));
        }
        batch.sync()?;
        self.unsaved = 0.into();
        Ok(records)
    }

    /// Takes back the room of older records, now that a manifest of the `saved` ones is safely on the disk.
    pub fn committed(&mut self, saved: &[Record]) {
        self.files.iter_mut().for_each(|files| files.keep_only(saved));
    }

    /// Deletes the files that an earlier, larger number of `writers` left, once `saved` no longer needs them.
    pub fn remove_unused(&mut self, writers: u32, saved: &[Record]) -> Result<()> {
        self.files.iter_mut().try_for_each(|files| files.remove_unused(writers, saved))
    }

    /// What [`save`](Self::save) would write.
    pub fn unsaved_bytes(&self) -> u64 {
        self.unsaved.load(Relaxed) * self.record_bytes()
    }

    fn record_bytes(&self) -> u64 {
        4 * self.layout.len() as u64
    }

    fn take_room(&self) -> bool {
        self.room.fetch_update(Relaxed, Relaxed, |room| room.checked_sub(1)).is_ok()
    }

    /// The record at that place, or a new one, as it lies in memory.
    fn load(&self, client: u32, place: Option<Place>) -> Result<Box<[f32]>> {
        let mut record = self.read(client, place)?;
        if place.is_some() {
            self.layout.enter(&mut record);
        }
        Ok(record.into())
    }

    fn read(&self, client: u32, place: Option<Place>) -> Result<Vec<f32>> {
        let mut record = self.layout.new_record();
        if let (Some(files), Some(place)) = (&self.files, place) {
            files.read(Record { client, place }, &mut record)?;
        }
        Ok(record)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::base::faults::Faults;

    const CLIENTS: u32 = 6;

    fn open(folder: &Path, in_memory: u64, saved: &[Record]) -> ClientStore {
        let mut store =
            ClientStore::new(RecordLayout { algorithm_len: 2, ..RecordLayout::default() }, CLIENTS as usize);
        store.open(folder, 0, 8 * in_memory, saved, |_| true).unwrap();
        store
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::with_cases(60) })]

        #[test]
        fn it_acts_as_a_map_that_falls_back_to_its_last_checkpoint(
            actions in prop::collection::vec((0..10, 0..CLIENTS), 1..80),
            in_memory in 0..=u64::from(CLIENTS),
        ) {
            let folder = tempfile::tempdir().unwrap();
            let _no_real_syncs = Faults::watch(folder.path(), None);
            let mut store = open(folder.path(), in_memory, &[]);
            let (mut now, mut then, mut saved) = (BTreeMap::<u32, Vec<f32>>::new(), BTreeMap::new(), Vec::new());
            for (step, (action, client)) in actions.into_iter().enumerate() {
                let change = |record: &mut [f32]| (record[0], record[1]) = (record[0] + 1.0, step as f32);
                match action {
                    0 => {
                        (saved, then) = (store.save().unwrap(), now.clone());
                        store.committed(&saved);
                    }
                    1 => (store, now) = (open(folder.path(), in_memory, &saved), then.clone()),
                    2 => prop_assert!(store.update(client, |_| Err(Error::custom("rejected"))).is_err()),
                    _ => {
                        store.update(client, |record| { change(record); Ok(Verdict::Accepted) }).unwrap();
                        change(now.entry(client).or_insert(vec![0.0; 2]));
                    }
                }
                for client in 0..CLIENTS {
                    prop_assert_eq!(store.get(client).unwrap(), now.get(&client).cloned());
                }
                let held = store.entries.iter().filter(|entry| lock(entry).memory.is_some()).count();
                prop_assert_eq!(held, now.len().min(in_memory as usize));
                let file_len = std::fs::metadata(folder.path().join("clients-0")).unwrap().len();
                prop_assert!(file_len <= 2 * 8 * u64::from(CLIENTS));
            }
        }
    }
}
