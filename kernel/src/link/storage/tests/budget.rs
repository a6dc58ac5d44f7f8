//! A budget's count, and its noise.

use std::vec::Vec;

use super::chip::{Chip, READ_FAILED, TEARS};
use crate::link::client::Spending;
use crate::link::{Action, Budget, Geometry};
use crate::{Digest, Error, Result};

/// Words and pages. The last has blocks of several pages.
const GEOMETRIES: [(usize, usize); 4] = [(4, 32), (16, 64), (256, 256), (1, 10)];

fn new_chip(word: usize, page: usize) -> Chip {
    let mut chip = Chip::with_region(word, page, Geometry::new(word as u32, page as u32).budget_len());
    chip.bytes[page..].fill(0xff);
    chip
}

/// Its keys are all zeros and all ones in turn, after each reset.
fn open(chip: &mut Chip) -> Budget<&mut Chip, impl FnMut(&mut [u8; 32]) -> Result<(), i32> + use<>> {
    let mut byte = 0xff_u8;
    let random = move |key: &mut [u8; 32]| {
        byte = !byte;
        key.fill(byte);
        Ok(())
    };
    let region = chip.region();
    Budget::open(chip, region, 5, 1.0, random).unwrap()
}

fn spend(budget: &mut impl Spending) -> Result<()> {
    budget.begin()?;
    while budget.step()? {}
    Ok(())
}

fn with_spent(word: usize, page: usize, uploads: u32) -> Chip {
    let mut chip = new_chip(word, page);
    (0..uploads).for_each(|_| spend(&mut open(&mut chip)).unwrap());
    chip
}

/// The chip after a cut at each byte of one more upload.
fn cuts(chip: &Chip) -> Vec<Chip> {
    let cut = |tear, power| {
        let mut chip = Chip { tear, power, ..chip.clone() };
        spend(&mut open(&mut chip)).err()?;
        chip.restart();
        Some(chip)
    };
    TEARS.into_iter().flat_map(|tear| (0..).map_while(move |power| cut(tear, power))).collect()
}

#[test]
fn a_count_lies_as_the_docs_say() {
    let chip = with_spent(4, 32, 2);
    let record = |count: u8| {
        let start = [*b"FKPB", [1, 0, 0, 0], [count, 0, 0, 0], [0; 4]].concat();
        let mut digest = Digest::new();
        digest.update_bytes(&start);
        [&start[..], &digest.finish().to_le_bytes(), &[0xff; 8]].concat()
    };
    assert_eq!(chip.bytes[32..], [record(2), record(2), record(1)].concat());
}

#[test]
fn it_allows_its_uploads_and_its_noise_and_no_others() {
    let mut chip = with_spent(4, 32, 4);
    let mut budget = open(&mut chip);
    assert_eq!([1.0, 9.0].map(|noise| budget.refusal(noise)), [Ok(None); 2]);
    for noise in [0.0, 1.0_f32.next_down(), f32::NAN] {
        assert_eq!(budget.refusal(noise), Ok(Some(Action::TooLittleNoise)));
    }
    spend(&mut budget).unwrap();
    assert_eq!(budget.refusal(1.0), Ok(Some(Action::BudgetSpent)));
    assert!(matches!(spend(&mut budget), Err(Error::TooLarge { .. })));
    assert_eq!(budget.spent(), Ok(5));
}

#[test]
fn a_power_cut_at_any_byte_leaves_the_old_count_or_the_new() {
    for ((word, page), before) in GEOMETRIES.into_iter().flat_map(|sizes| [(sizes, 0), (sizes, 2)]) {
        let chips = cuts(&with_spent(word, page, before));
        assert!(chips.len() > 4 * 2 * 48);
        for mut chip in chips {
            let found = open(&mut chip).spent().unwrap();
            assert!(found == before || found == before + 1);
            spend(&mut open(&mut chip)).unwrap();
            assert_eq!(open(&mut chip).spent(), Ok(found + 1));
        }
    }
}

#[test]
fn a_second_cut_takes_nothing_back_either() {
    for before in [0, 2] {
        for first in cuts(&with_spent(8, 24, before)).iter().step_by(11) {
            for mut second in cuts(first).into_iter().step_by(5) {
                assert!((before..=before + 2).contains(&open(&mut second).spent().unwrap()));
            }
        }
    }
}

#[test]
fn decay_in_one_copy_costs_nothing_and_in_both_closes_the_budget() {
    let damaged = Err(Error::Damaged { what: "the count of uploads" });
    let ways: [fn(&mut Chip, usize); 3] =
        [|chip, at| chip.bytes[at] ^= 1, |chip, at| chip.bytes[at / 32 * 32..][..32].fill(0xff), Chip::spoil];
    for (decay, byte) in ways.into_iter().flat_map(|decay| (0..24).map(move |byte| (decay, byte))) {
        for [first, second] in [[32, 64], [64, 32]] {
            let mut chip = with_spent(4, 32, 3);
            decay(&mut chip, first + byte);
            assert_eq!(open(&mut chip).spent(), Ok(3));
            decay(&mut chip, second + byte);
            let mut budget = open(&mut chip);
            assert_eq!(budget.spent(), damaged);
            assert!(budget.refusal(1.0).is_err() && spend(&mut budget).is_err());
            budget.clear().unwrap();
            assert_eq!(open(&mut chip).spent(), Ok(0));
        }
    }
}

#[test]
fn a_worn_byte_an_outage_or_a_later_version_is_an_error() {
    let mut chip = Chip { stuck: Some(64 + 12), ..with_spent(4, 32, 1) };
    assert!(matches!(spend(&mut open(&mut chip)), Err(Error::Damaged { .. })));

    let mut chip = with_spent(4, 32, 1);
    chip.outage = chip.reads + 1..usize::MAX;
    assert!(matches!(open(&mut chip).spent(), Err(Error::Flash { code: READ_FAILED, .. })));

    let mut chip = with_spent(4, 32, 1);
    chip.bytes[32 + 4] = 2;
    let mut digest = Digest::new();
    digest.update_bytes(&chip.bytes[32..48]);
    chip.bytes[48..56].copy_from_slice(&digest.finish().to_le_bytes());
    assert!(matches!(open(&mut chip).spent(), Err(Error::Version { found: 2, .. })));
}

#[test]
fn a_region_that_reads_as_erased_for_a_while_is_not_new() {
    let mut chip = with_spent(4, 32, 3);
    // After the one read of opening and the three of a count.
    chip.misreads = (chip.reads + 4..chip.reads + 7, 0xff);
    let mut budget = open(&mut chip);
    assert_eq!(budget.spent(), Ok(3));
    spend(&mut budget).unwrap();
    assert_eq!(open(&mut chip).spent(), Ok(4));
}

#[test]
fn a_cut_in_clearing_leaves_the_count_or_none() {
    for (tear, power) in TEARS.into_iter().flat_map(|tear| (0..3 * 56).map(move |power| (tear, power))) {
        let mut chip = Chip { tear, power, ..with_spent(4, 32, 3) };
        assert!(open(&mut chip).clear().is_err());
        chip.restart();
        assert!(matches!(open(&mut chip).spent(), Ok(0 | 3)));
    }
}

#[test]
fn a_region_may_grow_but_not_be_short() {
    let mut chip = with_spent(4, 32, 2);
    chip.grow(5);
    assert_eq!(open(&mut chip).spent(), Ok(2));
    let random = |_: &mut [u8; 32]| Ok(());
    assert!(matches!(Budget::open(&mut chip, 32..96, 5, 1.0, random), Err(Error::ShortBuffer { .. })));
    for noise in [0.0, -1.0, f32::NAN] {
        assert!(matches!(Budget::open(&mut chip, 32..128, 5, noise, random), Err(Error::Setting { .. })));
    }
}

#[test]
fn noise_is_chacha20s_stream_and_new_for_each_upload_even_from_the_same_key() {
    let mut chip = new_chip(4, 32);
    let mut draw = || {
        let mut budget = open(&mut chip);
        let mut words = [7; 3];
        assert!(budget.random(&mut words).is_err());
        spend(&mut budget).unwrap();
        budget.random(&mut words).unwrap();
        budget.end();
        assert!(budget.random(&mut [0]).is_err());
        words.map(u32::to_le_bytes).concat()
    };
    // From `openssl enc -chacha20`, with a key of zeros, and 1 and then 2 as the nonce's first byte.
    assert_eq!(draw(), [0x3d, 0xb4, 0x1d, 0x3a, 0xa0, 0xd3, 0x29, 0x28, 0x5d, 0xe6, 0xf2, 0x25]);
    assert_eq!(draw(), [0x34, 0x32, 0xb7, 0xf8, 0x9b, 0x93, 0xff, 0xc5, 0x23, 0xdd, 0x37, 0x44]);
}

#[test]
fn a_source_that_fails_or_is_stuck_spends_nothing() {
    for outcome in [Err(3), Ok(())] {
        let mut chip = new_chip(4, 32);
        let mut budget = Budget::open(&mut chip, 32..128, 5, 1.0, |_: &mut [u8; 32]| outcome).unwrap();
        let error = spend(&mut budget).unwrap_err();
        assert!(error.summary().contains("source of randomness"), "{error}");
        assert_eq!(budget.spent(), Ok(0));
    }
}
