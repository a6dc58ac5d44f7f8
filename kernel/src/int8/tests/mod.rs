mod cases;

use std::vec;

use super::Trunk;
use super::format::{Header, Record};
use crate::{Error, Purpose, Simd, Stream};

#[test]
fn every_level_gives_the_stored_features() {
    assert_eq!(cases::all().count(), 124);
    for (index, case) in cases::all().enumerate() {
        for simd in Simd::available() {
            assert!(case.holds(simd), "case {index} on {simd}");
        }
    }
}

#[test]
fn damaged_bytes_are_refused_or_harmless() {
    let mut stream = Stream::new(0, Purpose::User, 0, 0);
    let mut outcomes = [0; 2];
    for case in cases::all().flat_map(|case| [case.trunk; 100]) {
        let mut bytes = case.bytes().to_vec();
        // The structure is at the start, and a second operator's is mostly at the end.
        let structure = bytes.len().min(size_of::<Header>() + size_of::<Record>() + 40);
        for _ in 0..1 + stream.below(2) {
            let offset = stream.below(structure as u32) as usize;
            let at = if stream.below(4) == 0 { bytes.len() - 1 - offset } else { offset };
            let choices = [0, 1, 3, 128, 255, bytes[at].wrapping_add(1), bytes[at].wrapping_sub(1)];
            bytes[at] = choices[stream.below(choices.len() as u32) as usize];
        }
        let trunk = Trunk::new(&bytes);
        outcomes[usize::from(trunk.is_ok())] += 1;
        let Some(trunk) = trunk.ok().filter(|trunk| trunk.scratch_len() < 1 << 16) else { continue };
        let features = |simd| {
            let mut scratch = vec![3.3; trunk.scratch_len()];
            trunk.run_int8(simd, &mut scratch).unwrap().to_vec()
        };
        assert_eq!(features(Simd::best()), features(Simd::SCALAR));
    }
    assert!(outcomes.iter().all(|count| *count > 2000), "{outcomes:?}");
}

#[test]
fn a_trunk_of_another_length_or_version_is_refused() {
    let bytes = cases::all().last().unwrap().trunk.bytes();
    for len in 0..bytes.len() {
        assert!(matches!(Trunk::new(&bytes[..len]), Err(Error::Malformed { .. })), "{len}");
    }
    let mut other = [bytes, &[0]].concat();
    let fault = "it goes on after its last operator";
    assert_eq!(Trunk::new(&other), Err(Error::Malformed { what: "the int8 trunk", at: bytes.len(), fault }));
    other[4] = 2;
    assert_eq!(Trunk::new(&other), Err(Error::Version { what: "the int8 trunk", found: 2, known: 1 }));
}

#[test]
fn buffers_of_the_wrong_length_are_refused() {
    let trunk = cases::all().next().unwrap().trunk;
    let mut scratch = vec![0.0; trunk.scratch_len()];
    let mut features = vec![0.0; trunk.output_shape().len()];
    assert!(matches!(trunk.input(&mut scratch[1..]), Err(Error::ShortBuffer { .. })));
    assert!(matches!(
        trunk.run(Simd::best(), &mut scratch[1..], &mut features),
        Err(Error::ShortBuffer { .. })
    ));
    assert!(matches!(trunk.run(Simd::best(), &mut scratch, &mut features[1..]), Err(Error::Length { .. })));
}
