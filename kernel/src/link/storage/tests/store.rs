use std::{vec, vec::Vec};

use super::super::*;
use super::chip::{Chip, READ_FAILED, TEARS, Tear};
use crate::testing::noise;
use crate::{Layer, Loss, Model, Optimizer, Shape, Simd, Training, model};

pub const LENS: [usize; 2] = [70, 3];

/// State `round` has fresh weights, and keeps the correction of state 1.
pub fn save(store: &mut Store<impl Flash>, round: u32) -> Result<()> {
    let (weights, first) = (noise(round.into(), LENS[0]), noise(0, LENS[1]));
    let correction = if round == 1 { Source::Slice(&first) } else { Source::Stored(Part::Correction) };
    store.save(
        Record::new(9, 2, round),
        &[(Part::Correction, correction), (Part::Weights, Source::Slice(&weights))],
    )
}

pub fn contents(store: &mut Store<impl Flash>, part: Part) -> Vec<f32> {
    store.verify(part).unwrap();
    let mut values = vec![0.0; store.part_len(part).unwrap()];
    store.read(part, 0, &mut values).unwrap();
    values
}

/// The round that is stored, or 0, once all of its state is seen to be there.
pub fn whole_round(store: &mut Store<impl Flash>) -> u32 {
    if store.record() == Err(Error::NothingStored) {
        return 0;
    }
    let round = store.record().unwrap().round;
    assert_eq!(contents(store, Part::Weights), noise(round.into(), LENS[0]));
    assert_eq!(contents(store, Part::Correction), noise(0, LENS[1]));
    round
}

#[test]
fn power_lost_at_any_byte_leaves_the_old_state_or_the_new() {
    for (word, page) in [(1, 1), (1, 64), (2, 96), (4, 256), (8, 1024), (32, 128), (256, 512)] {
        for tear in TEARS {
            let mut before = Chip { tear, ..Chip::new(word, page, &LENS) };
            let work = before.geometry().written_len(&LENS) + before.geometry().erased_len(&LENS);
            for round in 1..=4 {
                for power in 0..=work as usize {
                    let mut chip = Chip { power, ..before.clone() };
                    assert!(matches!(save(&mut chip.open(), round), Err(Error::Flash { code: -1, .. })));
                    chip.power = usize::MAX;
                    let found = whole_round(&mut chip.open());
                    assert!(found == round || (found == round - 1 && power < work as usize));
                    save(&mut chip.open(), found + 1).unwrap();
                    assert_eq!(whole_round(&mut chip.open()), found + 1);
                }
                before.power = work as usize + 1;
                save(&mut before.open(), round).unwrap();
            }
        }
    }
}

#[test]
fn a_retry_does_not_erase_the_slot_that_a_failed_save_completed() {
    let mut chip = Chip { tear: Tear::Backwards, ..Chip::new(4, 64, &LENS) };
    save(&mut chip.open(), 1).unwrap();
    let work = chip.geometry().written_len(&LENS) + chip.geometry().erased_len(&LENS);
    let mut store = chip.open();
    for (round, power) in [(2, work as usize), (3, 200)] {
        store.flash.power = power;
        save(&mut store, round).unwrap_err();
    }
    assert_eq!(whole_round(&mut chip.open()), 2);
}

#[test]
fn a_worn_byte_fails_the_save_and_keeps_the_old_state() {
    for (byte, what) in [(0, "the slot's header"), (Header::SHORT_LEN + 3, "the stored weights")] {
        let mut chip = Chip::new(4, 64, &LENS);
        chip.stuck = Some(64 + chip.geometry().erased_len(&LENS) as usize + byte);
        let mut store = chip.open();
        save(&mut store, 1).unwrap();
        assert_eq!(save(&mut store, 2), Err(Error::Damaged { what }));
        assert_eq!(whole_round(&mut store), 1);
    }
}

#[test]
fn another_model_or_tag_is_never_loaded_but_can_be_replaced() {
    for (fingerprint, tag) in [(8, 1), (7, 2)] {
        let mut chip = Chip::new(4, 64, &LENS);
        save(&mut chip.open(), 1).unwrap();
        let (mut store, other) =
            (chip.open_as(fingerprint, tag), Error::OtherModel { fingerprint: 7, tag: 1 });
        assert_eq!(store.record(), Err(other));
        assert_eq!(store.read(Part::Weights, 0, &mut [0.0]), Err(other));
        assert_eq!(save(&mut store, 2), Err(other));
        save(&mut store, 1).unwrap();
        assert_eq!(whole_round(&mut store), 1);
        // Going back to the old firmware does not revive its stale slot.
        assert_eq!(chip.open().record(), Err(Error::OtherModel { fingerprint, tag }));
    }
}

fn rewrite_first_header(chip: &mut Chip, change: impl Fn(&mut Header)) {
    let bytes = &mut chip.bytes[chip.page..][..Header::LONG_LEN];
    let mut words = bytemuck::pod_read_unaligned(bytes);
    let mut header = Header::default();
    header.decode(&words);
    change(&mut header);
    header.encode(&mut words);
    let len = Header::len_of(header.version);
    bytes[..len].copy_from_slice(&bytemuck::cast_slice(&words)[..len]);
}

#[test]
fn a_later_format_and_impossible_lengths_are_refused_and_the_sequence_wraps() {
    let mut chip = Chip::new(4, 64, &LENS);
    save(&mut chip.open(), 1).unwrap();
    let (mut later, mut long) = (chip.clone(), chip.clone());
    rewrite_first_header(&mut later, |header| header.version = 3);
    assert!(matches!(later.open().record(), Err(Error::Version { found: 3, known: 2, .. })));
    rewrite_first_header(&mut long, |header| header.lens = [u32::MAX; _]);
    assert!(matches!(long.open().verify(Part::State), Err(Error::ShortBuffer { .. })));
    rewrite_first_header(&mut chip, |header| header.sequence = u32::MAX);
    save(&mut chip.open(), 2).unwrap();
    assert_eq!(whole_round(&mut chip.open()), 2);
}

fn crc(bytes: &[u8]) -> [u8; 8] {
    crc::Crc::<u64>::new(&crc::CRC_64_XZ).checksum(bytes).to_le_bytes()
}

#[test]
fn a_slot_is_laid_out_as_documented() {
    let mut chip = Chip::new(8, 256, &[1, 1]);
    let record = Record { candidate_round: 4, extra: [0xee; 16], ..Record::new(9, 2, 3) };
    let parts = [(Part::Weights, Source::Slice(&[1.0])), (Part::CandidateState, Source::Slice(&[-0.0]))];
    chip.open().save(record, &parts).unwrap();
    let mut expected = b"FKST".to_vec();
    expected.extend([1_u32, 0, 1, 7, 0, 9, 0, 2, 3, 4].map(u32::to_le_bytes).concat());
    expected.extend([0xee; 16]);
    expected.extend([1_u32, 0, 0, 0, 1].map(u32::to_le_bytes).concat());
    expected.extend([crc(&[0, 0, 0x80, 0x3f]), [0; 8], [0; 8], [0; 8], crc(&[0; 4])].concat());
    expected.extend(crc(&expected));
    expected.extend([0, 0, 0x80, 0x3f, 0xff, 0xff, 0xff, 0xff, 0, 0, 0, 0, 0xff, 0xff, 0xff, 0xff]);
    assert_eq!(chip.bytes[256..][..144], expected);
    assert_eq!(chip.open().record(), Ok(record));
}

/// A slot of version 2 from the documented layout. It has weights of 1, and each further vector is one float.
fn documented_slot(further: [Option<f32>; 8], tail: [u8; 24]) -> Vec<u8> {
    let further = further.map(|value| value.map_or(Vec::new(), |value| value.to_le_bytes().to_vec()));
    let mut bytes = b"FKST".to_vec();
    bytes.extend([2_u32, 0, 1, 7, 0, 9, 0, 2, 3, 0].map(u32::to_le_bytes).concat());
    bytes.extend([0; 16]);
    bytes.extend([1_u32, 0, 0, 0, 0].map(u32::to_le_bytes).concat());
    bytes.extend([crc(&1_f32.to_le_bytes()), [0; 8], [0; 8], [0; 8], [0; 8]].concat());
    bytes.extend(crc(&bytes));
    bytes.extend(further.iter().flat_map(|vector| (vector.len() as u32 / 4).to_le_bytes()));
    bytes.extend(further.iter().flat_map(|vector| crc(vector)));
    bytes.extend(tail);
    bytes.extend(crc(&bytes));
    bytes.extend(1_f32.to_le_bytes());
    bytes.extend(further.concat());
    bytes
}

#[test]
fn only_a_slot_with_a_further_part_has_version_2() {
    let mut chip = Chip::new(4, 512, &[1, 0, 0, 0, 0, 0, 1]);
    let weights = (Part::Weights, Source::Slice(&[1.0]));
    chip.open()
        .save(Record::new(9, 2, 3), &[weights, (Part::CandidatePersonal, Source::Slice(&[5.0]))])
        .unwrap();
    let expected = documented_slot([None, Some(5.0), None, None, None, None, None, None], [0; 24]);
    assert_eq!(chip.bytes[512..][..expected.len()], expected);
    assert_eq!(chip.geometry().written_len(&[1, 0, 0, 0, 0, 0, 1]), expected.len() as u64);

    chip.open().save(Record::new(9, 2, 3), &[weights, (Part::Personal, Source::Slice(&[]))]).unwrap();
    assert_eq!(chip.bytes[1024..][..8], *b"FKST\x01\0\0\0");
    assert_eq!(chip.geometry().written_len(&[1, 0, 0, 0, 0, 0, 0]), 132);
}

#[test]
fn a_slot_that_uses_all_the_reserved_room_opens() {
    let mut chip = Chip::new(4, 512, &[1]);
    let slot = documented_slot([2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 8.0, 9.0].map(Some), [0xab; 24]);
    chip.bytes[512..][..slot.len()].copy_from_slice(&slot);
    let mut store = chip.open();
    assert_eq!(store.record(), Ok(Record::new(9, 2, 3)));
    let parts = [Part::Weights, Part::Personal, Part::CandidatePersonal];
    assert_eq!(parts.map(|part| contents(&mut store, part)), [[1.0], [2.0], [3.0]]);
}

const PERSONAL_LENS: [usize; 6] = [LENS[0], LENS[1], 0, 0, 0, 5];

/// As [`save`], with personal weights, in a slot of version 2.
fn save_with_personal(store: &mut Store<impl Flash>, round: u32) -> Result<()> {
    let weights = noise(round.into(), LENS[0]);
    let parts = [
        (Part::Correction, Source::Stored(Part::Correction)),
        (Part::Weights, Source::Slice(&weights)),
        (Part::Personal, Source::Slice(&weights[..5])),
    ];
    store.save(Record::new(9, 2, round), &parts)
}

/// Cuts the power at each byte of saving that round with personal weights, and then saves it whole.
fn cut_the_power_everywhere(before: &mut Chip, round: u32) {
    for power in 0.. {
        let mut chip = Chip { power, ..before.clone() };
        let outcome = save_with_personal(&mut chip.open(), round);
        chip.power = usize::MAX;
        let mut store = chip.open();
        let found = whole_round(&mut store);
        if found == round {
            assert_eq!(contents(&mut store, Part::Personal), noise(round.into(), LENS[0])[..5]);
        }
        if outcome.is_ok() {
            assert_eq!(found, round);
            *before = chip;
            return;
        }
        assert!(found == round || found == round - 1, "round {found} after {power} bytes of round {round}");
        save_with_personal(&mut store, found + 1).unwrap();
        assert_eq!(whole_round(&mut chip.open()), found + 1);
    }
}

#[test]
fn power_lost_at_any_byte_of_version_2_leaves_the_old_state_or_the_new() {
    for (word, page) in [(1, 64), (4, 256), (32, 128), (256, 512)] {
        for tear in TEARS {
            let mut chip = Chip { tear, ..Chip::new(word, page, &PERSONAL_LENS) };
            save(&mut chip.open(), 1).unwrap();
            (2..=4).for_each(|round| cut_the_power_everywhere(&mut chip, round));
        }
    }
}

#[test]
fn a_state_outlasts_a_region_that_grows_and_power_lost_on_the_way() {
    for (saves, spare_pages, tear) in [
        (1, 0, Tear::Noise),
        (2, 0, Tear::Forwards),
        (2, 0, Tear::Backwards),
        (2, 12, Tear::Noise),
        (2, 0, Tear::Unreadable),
        (3, 0, Tear::Noise),
    ] {
        let mut chip = Chip { tear, ..Chip::new(4, 64, &LENS) };
        (1..=saves).for_each(|round| save(&mut chip.open(), round).unwrap());
        let len = Chip::new(4, 64, &PERSONAL_LENS).bytes.len() + 64 * spare_pages;
        assert!(len > chip.bytes.len());
        chip.grow((len - chip.bytes.len()) / 64);
        assert_eq!(whole_round(&mut chip.open()), saves);
        (1..=3).for_each(|more| cut_the_power_everywhere(&mut chip, saves + more));
    }
}

#[test]
fn a_worn_byte_that_fails_the_move_in_a_grown_region_keeps_the_old_state() {
    for byte in [0, Header::SHORT_LEN + 3, Header::SHORT_LEN + 4 * LENS[0]] {
        let mut chip = Chip::new(4, 64, &LENS);
        (1..=2).for_each(|round| save(&mut chip.open(), round).unwrap());
        chip.grow(8);
        chip.stuck = Some(64 + byte);
        assert!(matches!(save_with_personal(&mut chip.open(), 3), Err(Error::Damaged { .. })));
        assert_eq!(whole_round(&mut chip.open()), 2);
    }
}

#[test]
fn power_lost_while_erasing_never_brings_an_older_state_back() {
    // The saves before and after the region grows.
    for (earlier, later) in [(2, 0), (3, 0), (2, 1), (2, 2), (3, 2)] {
        for (tear, new_pages) in TEARS.into_iter().flat_map(|tear| [(tear, 0), (tear, 8)]) {
            let mut before = Chip { tear, ..Chip::new(4, 64, &LENS) };
            (1..=earlier).for_each(|round| save(&mut before.open(), round).unwrap());
            before.grow(new_pages);
            (1..=later).for_each(|more| save(&mut before.open(), earlier + more).unwrap());
            for power in (0..).step_by(56) {
                let mut chip = Chip { power, ..before.clone() };
                if chip.open().erase().is_ok() {
                    assert!(chip.bytes[64..].iter().all(|&byte| byte == 0xff));
                    break;
                }
                for _ in 0..2 {
                    let found = chip.open().record().map(|record| record.round);
                    assert!(found == Ok(earlier + later) || found == Err(Error::NothingStored), "{found:?}");
                    chip.open().erase().unwrap_err();
                }
            }
        }
    }
}

const MODEL: Model = model![Layer::input(Shape::new([9])), Layer::linear(7), Layer::linear(2)];
const TRAINING: Training = Training::new(Loss::Mse, Optimizer::adam(0.1)).corrected(true).keep_state(true);

fn vectors(trainer: &Trainer) -> [Vec<f32>; 3] {
    TRAINER_PARTS.map(|(_, vector)| {
        let mut values = vec![0.0; trainer.vector_len(vector)];
        trainer.read(vector, 0, &mut values).unwrap();
        values
    })
}

#[test]
fn a_trainer_comes_back_whole_or_not_at_all() {
    let [mut first, mut second] = [[0.0; TRAINING.arena_len(&MODEL)]; 2];
    let mut saved = Trainer::new(MODEL, TRAINING, Simd::best(), &mut first).unwrap();
    for (part, vector) in TRAINER_PARTS {
        saved.write(vector, 0, &noise(part as u64, saved.vector_len(vector))).unwrap();
    }
    let mut chip = Chip::new(4, 64, &[86, 86, 173]);
    chip.open().save_trainer(Record::new(1, 2, 3), &saved).unwrap();
    assert_eq!(contents(&mut chip.open(), Part::Weights), noise(0, 86));

    let mut loaded = Trainer::new(MODEL, TRAINING, Simd::best(), &mut second).unwrap();
    let mut damaged = chip.clone();
    damaged.bytes[64 + Header::SHORT_LEN + 4 * 300] ^= 1;
    let error = damaged.open().load_trainer(&mut loaded);
    assert_eq!(error, Err(Error::Damaged { what: "the stored optimiser state" }));
    let error = chip.open().load(Part::State, &mut loaded, Vector::Weights);
    assert!(matches!(error, Err(Error::Length { expected: 86, given: 173, .. })));
    assert!(vectors(&loaded).concat().iter().all(|&value| value == 0.0));

    assert_eq!(chip.open().load_trainer(&mut loaded), Ok(Record::new(1, 2, 3)));
    assert_eq!(vectors(&loaded), vectors(&saved));
}

#[test]
fn a_word_that_fails_during_a_load_is_damage_only_if_the_trainer_is_unchanged() {
    let mut arena = [0.0; TRAINING.arena_len(&MODEL)];
    let mut trainer = Trainer::new(MODEL, TRAINING, Simd::best(), &mut arena).unwrap();
    trainer.write(Vector::Weights, 0, &noise(1, 86)).unwrap();
    let mut before = Chip::new(4, 64, &[86, 86, 173]);
    before.open().save_trainer(Record::default(), &trainer).unwrap();
    let byte = 64 + Header::SHORT_LEN + 4 * 300;
    let mut halfway = 0;
    for read in 0..16 {
        let mut chip = before.clone();
        let mut store = chip.open();
        store.flash.decay = Some((store.flash.reads + read, byte));
        trainer.clear(Vector::Weights);
        let outcome = store.load_trainer(&mut trainer);
        let is_unchanged = vectors(&trainer)[0] == [0.0; 86];
        match outcome {
            Err(Error::Damaged { .. }) => assert!(is_unchanged),
            Err(Error::Flash { code: READ_FAILED, .. }) => halfway += 1,
            other => assert_eq!(other, Ok(Record::default())),
        }
    }
    assert!(halfway > 0);
}

#[test]
fn a_candidate_is_promoted_and_read_in_any_pieces() {
    let (mut chip, candidate) = (Chip::new(32, 64, &[200]), noise(1, 200));
    let mut store = chip.open();
    store.save(Record::default(), &[(Part::CandidateState, Source::Slice(&candidate))]).unwrap();
    store.save(Record::default(), &[(Part::State, Source::Stored(Part::CandidateState))]).unwrap();
    assert_eq!(store.part_len(Part::CandidateState), Ok(0));
    for range in [0..0, 1..2, 63..65, 5..200, 128..192, 200..200] {
        let mut values = vec![0.0; range.len()];
        store.read(Part::State, range.start, &mut values).unwrap();
        assert_eq!(values, candidate[range]);
    }
    assert!(matches!(store.read(Part::State, 200, &mut [0.0]), Err(Error::Boundaries { .. })));
    store.erase().unwrap();
    assert_eq!(chip.open().record(), Err(Error::NothingStored));
}

#[test]
fn what_does_not_fit_is_refused_before_anything_is_erased() {
    let mut chip = Chip::new(4, 64, &LENS);
    for region in [64..64, 64..192, 65..960, 64..900, Range { start: 960, end: 64 }] {
        assert!(Store::open(&mut chip, region, 7, 1).is_err());
    }
    for (word, page) in [(0, 64), (3, 96), (512, 512), (4, 0), (8, 12)] {
        assert!(Store::open(Chip { word, page, ..chip.clone() }, 0..3072, 7, 1).is_err());
    }
    let (before, mut store) = (chip.bytes.clone(), chip.open());
    let long = (Part::Weights, Source::Slice(&[0.0; 81]));
    assert!(matches!(
        store.save(Record::default(), &[long]),
        Err(Error::ShortBuffer { needed: 1024, given: 896, .. })
    ));
    assert!(matches!(store.save(Record::default(), &[long, long]), Err(Error::Order { .. })));
    assert_eq!(chip.bytes, before);
}

#[cfg(feature = "embedded-storage")]
#[test]
fn a_nor_flash_driver_is_a_flash() {
    use super::chip::nor::{Driver, PAGE, WORD};

    let mut chip = Chip { power: 1000, ..Chip::new(WORD, PAGE, &LENS) };
    let mut store = Store::open(Nor(Driver(&mut chip)), 512..1536, 7, 1).unwrap();
    save(&mut store, 1).unwrap();
    assert_eq!(save(&mut store, 2), Err(Error::Flash { operation: "erase", offset: 1024, code: 3 }));
    assert_eq!(whole_round(&mut store), 1);
}
