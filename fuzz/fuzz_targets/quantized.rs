//! Any floats as an update, and any bytes as a quantised or a sparse upload.

#![no_main]

use arbitrary::Arbitrary;
use fedkern::backend::{Packing, Sparsifier};
use fedkern::{Quantizer, Simd, Turn};
use fedkern_fuzz::same;

#[derive(Arbitrary, Debug)]
struct Case {
    levels: u32,
    halvings: u8,
    bucket: u8,
    piece: u8,
    top: u8,
    /// Each parameter before and after training.
    update: Vec<(Value, Value)>,
    damage: Vec<(u16, u8)>,
}

#[derive(Arbitrary, Debug)]
enum Value {
    Usual(i8),
    Any(f32),
}

libfuzzer_sys::fuzz_target!(|case: Case| {
    let Ok(quantizer) = Quantizer::new(case.levels >> (case.halvings % 32), case.bucket.into()) else {
        return;
    };
    let float = |value: &Value| match *value {
        Value::Usual(value) => f32::from(value) / 50.0,
        Value::Any(value) => value,
    };
    let (theta, w): (Vec<_>, Vec<_>) = case.update.iter().map(|(theta, w)| (float(theta), float(w))).unzip();
    for levels in [None, Some(quantizer)] {
        let sparsifier = Sparsifier::new(1 + usize::from(case.top), levels).unwrap();
        check_sparse(sparsifier, &theta, &w, &case.damage);
    }
    let (turn, piece) = (Turn { seed: 1, round: 2, client: 3 }, 1 + usize::from(case.piece));
    let (mut upload, mut decoded) = (vec![0; quantizer.packed_len(w.len())], vec![0.0; w.len()]);
    quantizer.pack(turn, &theta, &w, &mut upload).unwrap();

    // A device makes the same bytes and weights in pieces, in any order.
    let (mut packer, mut pieces, mut own) = (quantizer.packer(turn, w.len()), upload.clone(), w.clone());
    let read = &mut |at: usize, before: &mut [f32], after: &mut [f32]| {
        before.copy_from_slice(&theta[at..][..before.len()]);
        after.copy_from_slice(&w[at..][..after.len()]);
        Ok(())
    };
    pieces
        .chunks_mut(piece)
        .enumerate()
        .rev()
        .for_each(|(at, out)| packer.bytes(at * piece, out, read).unwrap());
    own.chunks_mut(piece).enumerate().for_each(|(at, out)| packer.weights(at * piece, out, read).unwrap());
    assert_eq!(pieces, upload);

    let changes = Vec::from_iter(w.iter().zip(&theta).map(|(&w, &theta)| f64::from(w) - f64::from(theta)));
    let norm = changes.iter().map(|change| change * change).sum::<f64>().sqrt();
    let unpacked = quantizer.unpack(&upload, &theta, &mut decoded);

    // The simulator gets the same weights, or the same error, without the bytes.
    for simd in Simd::available() {
        let mut rounded = w.clone();
        let outcome = quantizer.round_trip(simd, turn, &theta, &mut rounded);
        assert_eq!(format!("{outcome:?}"), format!("{unpacked:?}"));
        assert!(outcome.is_err() || same(&rounded, &decoded));
    }

    if unpacked.is_ok() {
        assert!(norm.is_finite() && same(&decoded, &own));
        for ((&decoded, &w), &theta) in decoded.iter().zip(&w).zip(&theta) {
            // One level, and what rounding and squares that underflow can add.
            let bound = norm / f64::from(quantizer.levels()) + 1e-4 * (norm + f64::from(theta.abs())) + 1e-18;
            assert!((f64::from(decoded) - f64::from(w)).abs() <= bound);
        }
    } else {
        assert!(norm.is_nan() || norm > 1e19, "only an update whose square overflows is refused");
    }

    spoil(&mut upload, &case.damage);
    if quantizer.unpack(&upload, &vec![0.0; w.len()], &mut decoded).is_ok() {
        assert!(!decoded.iter().any(|weight| weight.is_nan()));
    }
});

fn check_sparse(sparsifier: Sparsifier, theta: &[f32], w: &[f32], damage: &[(u16, u8)]) {
    if w.is_empty() {
        // Nothing is uploaded of a model that shares no weight.
        return;
    }
    let packing = Packing::Sparse(sparsifier);
    let mut upload = vec![0; packing.bytes_len(w.len())];
    let mut decoded = vec![0.0; w.len()];
    sparsifier.pack(theta, w, &mut upload).unwrap();
    let unpacked = packing.unpack(&upload, theta, &mut decoded);

    // The simulator gets the same weights, or an error too, without the bytes.
    let mut simulated = w.to_vec();
    let outcome =
        sparsifier.round_trip(theta, &mut simulated, &mut vec![0.0; w.len()], &mut vec![0; w.len()]);
    assert_eq!(outcome.is_ok(), unpacked.is_ok());
    assert!(outcome.is_err() || same(&simulated, &decoded));

    spoil(&mut upload, damage);
    if packing.unpack(&upload, &vec![0.0; w.len()], &mut decoded).is_ok() {
        assert!(decoded.iter().filter(|&&weight| weight != 0.0).count() <= sparsifier.count());
    }
}

fn spoil(upload: &mut [u8], damage: &[(u16, u8)]) {
    for &(at, byte) in damage {
        let at = usize::from(at) % upload.len().max(1);
        upload.iter_mut().skip(at).take(1).for_each(|old| *old = byte);
    }
}
