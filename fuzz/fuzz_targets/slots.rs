//! A store on flash whose bytes were changed, with or without its headers' checksums put right. Its region may
//! have grown since. The same changes then fall on a budget's count.

#![no_main]

use arbitrary::Arbitrary;
use fedkern::link::{Budget, Part, Record, Source, Store};
use fedkern_fuzz::flash::{Chip, PAGE};
use fedkern_fuzz::{CRC_64, noise};

const PARTS: [Part; 9] = [
    Part::Weights,
    Part::Correction,
    Part::State,
    Part::CandidateCorrection,
    Part::CandidateState,
    Part::Personal,
    Part::CandidatePersonal,
    Part::Residual,
    Part::CandidateResidual,
];
/// For a slot of version 1, and of version 2.
const LENS: [[usize; 9]; 2] = [[70, 3, 0, 64, 1, 0, 0, 0, 0], [70, 3, 0, 64, 1, 65, 2, 5, 66]];
/// The bytes of a header that each of its checksums covers.
const COVERED: [usize; 2] = [120, 248];

#[derive(Arbitrary, Debug)]
struct Case {
    word_log: u8,
    saves: u8,
    has_version_2: bool,
    new_pages: u8,
    repairs_headers: bool,
    changes: Vec<Change>,
}

#[derive(Arbitrary, Debug)]
enum Change {
    Header { is_second: bool, word: u8, value: u32 },
    Byte { at: u16, value: u8 },
}

libfuzzer_sys::fuzz_target!(|case: Case| {
    let word = 1 << (case.word_log % 9);
    let lens = LENS[usize::from(case.has_version_2)];
    let mut chip = Chip::new(word, &lens);
    (1..=case.saves % 4).for_each(|round| save(&mut open(&mut chip), round.into(), lens));
    let (len, slot_len) = (chip.bytes.len(), chip.bytes.len() / 2);
    let is_untouched = case.changes.is_empty();
    for change in &case.changes {
        match *change {
            Change::Header { is_second, word, value } => {
                let at = usize::from(is_second) * slot_len + 4 * usize::from(word % 64);
                chip.bytes[at..at + 4].copy_from_slice(&value.to_le_bytes());
            }
            Change::Byte { at, value } => chip.bytes[usize::from(at) % len] = value,
        }
    }
    for slot in chip.bytes.chunks_mut(slot_len).filter(|_| case.repairs_headers) {
        for &covered in &COVERED[..if slot[4] == 2 { 2 } else { 1 }] {
            let checksum = CRC_64.checksum(&slot[..covered]);
            slot[covered..][..8].copy_from_slice(&checksum.to_le_bytes());
        }
    }
    chip.bytes.resize(len + PAGE * usize::from(case.new_pages % 16), 0xff);

    let mut store = open(&mut chip);
    for (part, len) in PARTS.into_iter().zip(lens) {
        // Damage is found: only a forged header can make a part pass for another.
        if let (Some(values), Ok(record), false) =
            (load(&mut store, part), store.record(), case.repairs_headers)
        {
            assert_eq!(values, noise(record.round.into(), len));
        }
    }
    let kept = load(&mut store, Part::Weights);
    let copied = store.save(Record::new(1, 2, 8), &[(Part::State, Source::Stored(Part::Weights))]);
    // In a region that has grown, a forged or damaged state may be in the way of its own copy.
    if case.new_pages.is_multiple_of(16) || is_untouched {
        assert_eq!(copied.ok().and_then(|()| load(&mut store, Part::State)).is_some(), kept.is_some());
    }

    // No content keeps a device from storing its next state.
    save(&mut store, 9, lens);
    let mut store = open(&mut chip);
    assert_eq!(store.record(), Ok(Record::new(1, 2, 9)));
    assert_eq!(PARTS.map(|part| load(&mut store, part)), lens.map(|len| Some(noise(9, len))));

    change_a_count(word, &case);
});

/// A count of 0 that is changed is still 0, or damaged. Only a forged copy can be any other.
fn change_a_count(word: usize, case: &Case) {
    fn open(chip: &mut Chip) -> Budget<&mut Chip, impl FnMut(&mut [u8; 32]) -> Result<(), i32> + use<>> {
        let region = chip.region();
        Budget::open(chip, region, 1, 1.0, |_: &mut [u8; 32]| Ok(())).unwrap()
    }
    let mut chip = Chip { word, bytes: vec![0xff; 3 * PAGE] };
    open(&mut chip).clear().unwrap();
    let whole = chip.bytes[..24].to_vec();
    for change in &case.changes {
        // The first byte stays, so that the region never looks like a program's start.
        if let Change::Byte { at, value } = *change {
            chip.bytes[usize::from(at % 3) * PAGE + 1 + usize::from(at / 3 % 23)] = value;
        }
    }
    let is_whole = chip.bytes.chunks(PAGE).take(2).any(|copy| copy.starts_with(&whole));
    for copy in chip.bytes.chunks_mut(PAGE).filter(|_| case.repairs_headers) {
        let checksum = CRC_64.checksum(&copy[..16]);
        copy[16..24].copy_from_slice(&checksum.to_le_bytes());
    }
    let mut budget = open(&mut chip);
    let spent = budget.spent();
    assert!(case.repairs_headers || spent.ok() == is_whole.then_some(0));
    budget.clear().unwrap();
    assert_eq!(budget.spent(), Ok(0));
}

fn open(chip: &mut Chip) -> Store<&mut Chip> {
    let region = chip.region();
    Store::open(chip, region, 7, 0).unwrap()
}

fn save(store: &mut Store<&mut Chip>, round: u32, lens: [usize; 9]) {
    let values = lens.map(|len| noise(round.into(), len));
    let parts = Vec::from_iter(PARTS.into_iter().zip(values.iter().map(|values| Source::Slice(values))));
    store.save(Record::new(1, 2, round), &parts).unwrap();
}

fn load(store: &mut Store<&mut Chip>, part: Part) -> Option<Vec<f32>> {
    let mut values = vec![0.0; store.part_len(part).ok()?];
    store.verify(part).ok()?;
    store.read(part, 0, &mut values).unwrap();
    Some(values)
}
