use std::{vec, vec::Vec};

use proptest::prelude::*;
use proptest::sample::{Index, select};

use super::*;
use crate::testing::{cases, noise};

fn sparsifier(count: usize, levels: u32) -> Sparsifier {
    Sparsifier::new(count, Quantizer::new(levels, 0).ok()).unwrap()
}

fn packed(sparsifier: Sparsifier, model: &[f32], weights: &[f32]) -> Vec<u8> {
    let mut upload = vec![0xff; sparsifier.packed_len(model.len())];
    sparsifier.pack(model, weights, &mut upload).unwrap();
    upload
}

fn unpacked(sparsifier: Sparsifier, upload: &[u8], model: &[f32]) -> Result<Vec<f32>> {
    let mut weights = vec![f32::NAN; model.len()];
    sparsifier.unpack(upload, model, &mut weights).map(|()| weights)
}

/// θ and w. With few `kinds` of change, many are equal or zero.
fn update(len: usize, kinds: f32) -> (Vec<f32>, Vec<f32>) {
    let model = Vec::from_iter(noise(1, len).iter().map(|value| (value * 64.0).round() / 64.0 + 0.0));
    let changed = |(theta, change): (&f32, f32)| theta + (change * kinds).round() / kinds + 0.0;
    let weights = Vec::from_iter(model.iter().zip(noise(2, len)).map(changed));
    (model, weights)
}

#[test]
fn an_upload_has_the_bits_of_the_specification() {
    let model = [0.0; 9];
    let weights = [0.5, -10.0, 0.0, 0.0, 0.0, 0.0, 1.0, 0.0, 3.6];
    // Three of nine make blocks of two. A code of 3 levels has 3 bits, and these levels stand for 1, 2, 5 and 10.
    let stream = ["1 1 111 0", "0", "0", "1 0 000 0", "1 0 001 0"].concat().replace(' ', "");
    let mut expected = [1_f32.to_le_bytes(), 10_f32.to_le_bytes()].concat();
    for byte in stream.as_bytes().chunks(8) {
        expected.push(byte.iter().rev().fold(0, |byte, bit| byte << 1 | (bit - b'0')));
    }
    assert_eq!(packed(sparsifier(3, 3), &model, &weights), expected);
    let decoded = unpacked(sparsifier(3, 3), &expected, &model).unwrap();
    assert_eq!(decoded, [0.0, -10.0, 0.0, 0.0, 0.0, 0.0, 1.0, 0.0, 5.0]);
}

#[test]
fn an_update_that_is_not_finite_is_refused_or_decodes_as_such() {
    for bad in [f32::NAN, -f32::NAN, f32::INFINITY] {
        let (model, mut weights) = update(100, 1e6);
        weights[70] = bad;
        let plain = unpacked(sparsifier(1, 0), &packed(sparsifier(1, 0), &model, &weights), &model);
        assert!(!plain.unwrap()[70].is_finite());
        let quantized = sparsifier(5, 7);
        let refusal = unpacked(quantized, &packed(quantized, &model, &weights), &model);
        assert!(matches!(refusal, Err(Error::BadUpdate { .. })));
        let refusal = quantized.round_trip(&model, &mut weights, &mut [0.0; 100], &mut [0; 100]);
        assert!(matches!(refusal, Err(Error::BadUpdate { .. })));
    }
}

proptest! {
    #![proptest_config(cases(300))]

    #[test]
    fn the_largest_changes_are_sent_and_the_first_of_equals(
        len in 1..600_usize,
        count in 1..700_usize,
        kinds in select(&[1.0_f32, 4.0, 1e6][..]),
    ) {
        let (model, weights) = update(len, kinds);
        let size = |index: usize| (weights[index] - model[index]).abs();
        let mut order = Vec::from_iter(0..len);
        order.sort_by(|&left, &right| size(right).total_cmp(&size(left)));
        let mut expected = model.clone();
        order.into_iter().take(count).for_each(|index| expected[index] = weights[index]);
        let sparsifier = sparsifier(count, 0);
        prop_assert_eq!(unpacked(sparsifier, &packed(sparsifier, &model, &weights), &model), Ok(expected));
    }

    #[test]
    fn parts_in_any_order_and_the_round_trip_equal_the_whole_upload(
        len in 1..900_usize,
        count in any::<Index>(),
        is_sparse in any::<bool>(),
        levels in select(&[0, 1, 7, 200, 1 << 24][..]),
        kinds in select(&[1.0_f32, 4.0, 1e6][..]),
        parts in prop::collection::vec((any::<Index>(), 0..40_usize), 1..12),
    ) {
        let (model, weights) = update(len, kinds);
        let sparsifier = sparsifier(1 + count.index(if is_sparse { len.div_ceil(40) } else { len }), levels);
        let upload = packed(sparsifier, &model, &weights);
        let decoded = unpacked(sparsifier, &upload, &model).unwrap();

        let update = &mut of_slices(&model, &weights);
        let mut packer = SparsePacker::new(sparsifier, len, update).unwrap();
        for (start, size) in parts {
            let offset = start.index(upload.len());
            let mut bytes = vec![0xff; size.min(upload.len() - offset)];
            packer.bytes(offset, &mut bytes, update).unwrap();
            prop_assert_eq!(&bytes, &upload[offset..][..bytes.len()]);
            let offset = start.index(len);
            let mut floats = vec![f32::NAN; size.min(len - offset)];
            packer.weights(offset, &mut floats, update).unwrap();
            prop_assert_eq!(&floats, &decoded[offset..][..floats.len()]);
        }

        let mut sent = weights.clone();
        let mut residual = vec![0.0; len];
        sparsifier.round_trip(&model, &mut sent, &mut residual, &mut vec![0; len]).unwrap();
        prop_assert_eq!(&sent, &decoded);
        for index in 0..len {
            prop_assert_eq!(residual[index], weights[index] - decoded[index]);
            // So what is fed back never grows.
            prop_assert!(residual[index].abs() <= (weights[index] - model[index]).abs() + 1e-6);
        }
    }

    #[test]
    fn a_changed_bit_is_refused_or_moves_no_more_weights(
        len in 1..300_usize,
        count in 1..40_usize,
        levels in select(&[0, 1, 5][..]),
        bit in any::<Index>(),
    ) {
        let (model, weights) = update(len, 1e6);
        let sparsifier = sparsifier(count, levels);
        let mut upload = packed(sparsifier, &model, &weights);
        let bit = bit.index(8 * upload.len());
        upload[bit / 8] ^= 1 << (bit % 8);
        match unpacked(sparsifier, &upload, &model) {
            Ok(decoded) => prop_assert!(decoded.iter().zip(&model).filter(|(w, theta)| w != theta).count() <= count),
            Err(error) => prop_assert!(matches!(error, Error::Malformed { .. } | Error::BadUpdate { .. }), "{error}"),
        }
    }
}
