//! Resumes a run after any sections of its checkpoint were replaced, and the checksums put right.
//!
//! The input's [`parts`] name a section, or `records` for the clients' file, `tail` for bytes after the last section,
//! or `devices.csv`. With a section `fleet` it is a coordinator that resumes, and with a section `best` the run has
//! `keep = "best"` and `patience`.

#![no_main]

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

use fedkern_fuzz::runs::{Files, PARAMETERS, parts, simulation, tiny};
use fedkern_runtime::fleet::{Packet, Rules, Serve, Transport};
use fedkern_runtime::{Error, Result, Run, Setup};

const MANIFEST: &str = "checkpoint/manifest";
const RECORDS: &str = "checkpoint/clients-0";
/// The magic and two versions.
const HEAD_LEN: usize = 16;
static CRC: crc::Crc<u32> = crc::Crc::<u32>::new(&crc::CRC_32_ISO_HDLC);

static PLAIN: LazyLock<Stored> = LazyLock::new(|| Stored::new(&[]));
static CHOOSING: LazyLock<Stored> =
    LazyLock::new(|| Stored::new(&["keep=best", "patience=1", "data.validation_fraction=0.2"]));

/// The folder after two rounds, and the setup that takes it further.
struct Stored {
    files: Files,
    setup: Setup,
}

impl Stored {
    fn new(overrides: &[&str]) -> Self {
        let overrides = [overrides, &["clients.per_round=2"]].concat();
        let files = Files::of_run(&tiny(&[&overrides[..], &["rounds=2"]].concat()));
        Self { files, setup: tiny(&overrides) }
    }
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let stored = if parts(input).any(|(name, _)| name == "best") { &*CHOOSING } else { &*PLAIN };
    let (files, is_fleet) = changed(&stored.files, input);
    let (setup, folder) = (&stored.setup, files.write());
    let resume = || Run::resume(setup, simulation(setup)?, folder.path(), None);
    let finished = if is_fleet {
        let mut rules = Rules::default();
        (rules.min_answers, rules.wait_for) = (0, Some(1));
        Serve::resume(setup, rules, Box::new(Silence(0)), Arc::new(|_| {}), folder.path())
            .map(|serve| serve.finish(|_, _| {}))
    } else {
        resume().map(|run| run.finish(|_, _| {}))
    };
    match finished {
        Err(_) if is_fleet => {}
        Err(_) => assert!(Files::read(folder.path()) == files, "a refusal leaves the folder as it was"),
        Ok(Ok(summary)) => assert!(summary.rounds == setup.experiment().rounds || summary.stopped_early),
        Ok(Err(_)) => {}
    }
});

fn changed(stored: &Files, input: &[u8]) -> (Files, bool) {
    let (saved, mut files, mut tail) = (&stored.0[MANIFEST], stored.clone(), &[][..]);
    let mut sections = sections(&saved[HEAD_LEN..saved.len() - 4]);
    for (name, bytes) in parts(input) {
        match name {
            "tail" => tail = bytes,
            "records" => drop(files.0.insert(RECORDS.into(), bytes.into())),
            "devices.csv" => drop(files.0.insert(name.into(), bytes.into())),
            _ => drop(sections.insert(name.as_bytes(), bytes.into())),
        }
    }
    // A client's line is its number, its file, its slot and its record's checksum.
    for line in sections.get_mut(&b"clients"[..]).unwrap().chunks_exact_mut(16) {
        if let Some(record) = files.0[RECORDS].chunks(4 * PARAMETERS).nth(line[8].into()) {
            line[12..].copy_from_slice(&CRC.checksum(record).to_le_bytes());
        }
    }
    let mut manifest = saved[..HEAD_LEN].to_vec();
    for field in sections.iter().flat_map(|(&name, bytes)| [name, bytes]) {
        manifest.extend((field.len() as u64).to_le_bytes().iter().chain(field));
    }
    manifest.extend(tail);
    manifest.extend(CRC.checksum(&manifest).to_le_bytes());
    files.0.insert(MANIFEST.into(), manifest);
    (files, sections.contains_key(&b"fleet"[..]))
}

fn sections(mut rest: &[u8]) -> BTreeMap<&[u8], Vec<u8>> {
    let mut field = || {
        let len = u64::from_le_bytes(rest.split_off(..8)?.try_into().unwrap());
        rest.split_off(..len as usize)
    };
    std::iter::from_fn(|| Some((field()?, field()?.into()))).collect()
}

/// Nobody answers, and each wait takes an hour.
struct Silence(u64);

impl Transport for Silence {
    fn now(&self) -> u64 {
        self.0 * 3_600_000
    }

    fn receive(&mut self, _until: u64) -> Result<Option<Packet>> {
        self.0 += 1;
        if self.0 < 10 { Ok(None) } else { Err(Error::custom("no devices")) }
    }

    fn send(&mut self, _frame: &[u8]) -> Result<()> {
        unreachable!("a coordinator only answers")
    }
}
