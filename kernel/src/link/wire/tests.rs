use std::{vec, vec::Vec};

use proptest::prelude::*;

use super::*;
use crate::link::serial::{Decoder, encode, encoded_len};
use crate::testing::cases;
use crate::{ClientRule, Digest, Error, Loss, Optimizer, Training};

/// A message as `docs/protocol.md` defines it, from the bytes of its fields.
fn sealed(fields: &[u8]) -> Vec<u8> {
    let (mut bytes, mut digest) = ([fields, &[0, 8]].concat(), Digest::new());
    digest.update_bytes(&bytes);
    bytes.extend(digest.finish().to_le_bytes());
    bytes
}

fn read(bytes: &[u8]) -> (Progress, Incoming) {
    let mut message = Incoming::default();
    (message.take(0, bytes, &mut |_, _| {}), message)
}

/// The CRCs are from Python's `binascii.crc_hqx(bytes, 0xffff)`.
#[test]
fn frames_have_the_documented_bytes() {
    let head = Head { exchange: 5, ..Head::new(Message::Model, 0x1234_beef, 2, 300) };
    let cases: [(Body, &[u8]); 3] = [
        (
            Body::Want { offset: 1000, frame_len: 244, count: 4 },
            &[0x12, 0x45, 0xef, 0xbe, 0x02, 0xac, 0x02, 0xe8, 0x07, 0xf4, 0x00, 0x04, 0x55, 0x3d],
        ),
        (
            Body::Piece { offset: 1000, bytes: &[1, 2, 3], last: true },
            &[0x11, 0x45, 0xef, 0xbe, 0x02, 0xac, 0x02, 0xe8, 0x07, 0x01, 0x02, 0x03, 0xed, 0x26],
        ),
        (Body::Stop(Status::Late), &[0x13, 0x45, 0xef, 0xbe, 0x02, 0xac, 0x02, 0x02, 0xac, 0xac]),
    ];
    for (body, expected) in cases {
        let mut out = [0; 20];
        let len = Frame { head, body }.write(&mut out).unwrap();
        assert_eq!(&out[..len], expected);
        assert_eq!(Frame::parse(expected), Ok(Frame { head, body }));
        for bit in 0..8 * len {
            let mut damaged = expected.to_vec();
            damaged[bit / 8] ^= 1 << (bit % 8);
            assert!(Frame::parse(&damaged).is_err());
        }
    }
    assert!(matches!(
        Frame::parse(&[0x23, 0x45, 0xef, 0xbe, 0x02, 0xac, 0x02, 0x02, 0x70, 0xea]),
        Err(Error::Version { found: 2, .. })
    ));
}

#[test]
fn a_later_releases_status_is_a_refusal() {
    let mut frame = [0; 20];
    let head = Head::new(Message::Hello, 0, 0, 0);
    let len = Frame { head, body: Body::Stop(Status::Received) }.write(&mut frame).unwrap();
    frame[len - 3] = 99;
    let crc = crc::Crc::<u16>::new(&crc::CRC_16_IBM_3740).checksum(&frame[..len - 2]);
    frame[len - 2..len].copy_from_slice(&crc.to_le_bytes());
    assert_eq!(Frame::parse(&frame[..len]), Ok(Frame { head, body: Body::Stop(Status::Unsupported) }));
}

#[test]
fn the_longest_head_fits_the_shortest_frame() {
    let head = Head::new(Message::Update, u64::MAX, MAX_CLIENT, u32::MAX);
    let piece = Body::Piece { offset: MAX_MESSAGE_LEN, bytes: &[9; 4], last: false };
    for body in [piece, Body::Want { offset: MAX_MESSAGE_LEN, frame_len: u16::MAX, count: 255 }] {
        let mut out = [0; MIN_FRAME_LEN as usize];
        let len = Frame { head, body }.write(&mut out).unwrap();
        assert_eq!(Frame::parse(&out[..len]), Ok(Frame { head, body }));
    }
}

#[test]
fn an_unknown_field_is_skipped_only_if_it_is_optional() {
    let signature = [&[200, 0xac, 2][..], &[7; 300]].concat();
    let (progress, message) = read(&sealed(&[&[4, 1, 9], &signature[..], &[3, 2, 0, 1]].concat()));
    assert_eq!((progress, message.check_known()), (Progress::Whole, Ok(())));
    assert_eq!(*message.fields(), Fields::of_turn(0, 256, 9));

    for required in [&[100, 1, 1][..], &[4, 9, 0, 0, 0, 0, 0, 0, 0, 0, 1]] {
        let (progress, message) = read(&sealed(required));
        assert!(progress == Progress::Whole && message.check_known().is_err());
    }
}

#[test]
fn settings_replace_the_devices_own_but_not_its_memory_layout() {
    let optimizer = Optimizer::sgd(0.5).momentum(0.9).weight_decay(0.01).clip(3.0);
    let sent =
        Training::new(Loss::Mse, optimizer).lr_decay(0.5).steps(7).batch(6).shuffle(false).keep_state(true);
    let own = Training::new(Loss::CrossEntropy, Optimizer::sgd(1.0)).micro_batch(2).corrected(true);
    let taken = offer_of(&Fields::EMPTY.with_training(&sent, 3)).training(&own, 100).unwrap();
    assert_eq!(taken, sent.lr(0.125).lr_decay(1.0).micro_batch(2).corrected(true));
    assert!(offer_of(&Fields::EMPTY.with(Field::Optimizer, 3_u8)).training(&own, 100).is_err());
}

#[test]
fn a_device_takes_the_offers_class_weights_unless_they_are_a_list_that_it_lacks() {
    const OWN: &[f32] = &[1.0, 3.0];
    let plain = Training::new(Loss::CrossEntropy, Optimizer::sgd(1.0));
    let offer = |training: &Training| offer_of(&Fields::EMPTY.with_training(training, 1));
    let all = [plain, plain.balanced(true), plain.class_weights(OWN)];
    for (sent, held) in all.into_iter().flat_map(|sent| all.map(|held| (sent, held))) {
        assert_eq!(offer(&sent).weighted(held, OWN), Ok(sent));
    }
    for own in [&[][..], &[3.0, 1.0]] {
        assert!(offer(&all[2]).weighted(plain, own).is_err());
    }
    // Release 0.1 knows the tags up to 33, and declines an offer with another below 128.
    assert_eq!(Field::Weighting as u8, 34);
    assert_eq!(all.map(|training| offer(&training)[Field::Weighting] != 0), [false, true, true]);
}

#[test]
fn release_0_1_declines_a_sparse_or_noisy_offer_and_takes_one_with_only_a_bound() {
    // It knows the tags up to 33, and skips those from 128.
    let is_declined = |rule: ClientRule| {
        let mut bytes = Vec::new();
        Fields::EMPTY.with_rule(&rule).unwrap().encode(&mut |byte| bytes.push(byte));
        let starts = core::iter::successors(Some(0), |&at| Some(at + 2 + usize::from(*bytes.get(at + 1)?)));
        starts.filter_map(|at| bytes.get(at)).any(|tag| (34..128).contains(tag))
    };
    let known = ClientRule::feddyn(0.1).quantized(7, 512);
    let rules = [known, known.private(1.0, 0.0), known.private(1.0, 0.5), known.sparse(3)];
    assert_eq!(rules.map(is_declined), [false, false, true, true]);
    for rule in rules {
        assert_eq!(offer_of(&Fields::EMPTY.with_rule(&rule).unwrap()).rule(), Ok(rule));
    }
}

#[test]
fn an_offer_with_noise_needs_a_bound() {
    for (bound, noise) in
        [(0.0, 1.0), (f32::INFINITY, 1.0), (1.0, f32::INFINITY), (1.0, f32::NAN), (1.0, -1.0)]
    {
        let fields =
            Fields::EMPTY.with(Field::Bound, f32::to_bits(bound)).with(Field::Noise, f32::to_bits(noise));
        assert!(matches!(offer_of(&fields).rule(), Err(Error::Setting { .. })), "{bound} {noise}");
    }
}

proptest! {
    #![proptest_config(cases(200))]

    #[test]
    fn a_message_crosses_a_serial_line_in_frames_of_any_length(
        floats in prop::collection::vec(0.5..9.0_f32, 0..200),
        run: u64,
        frame_len in 20..300_usize,
    ) {
        let mut payload = |offset, out: &mut [u8]| {
            float_bytes(offset, out, |at, out| {
                out.copy_from_slice(&floats[at..at + out.len()]);
                Ok(())
            })
        };
        let fields = Fields::of_turn(run, 1, 2);
        let sent = Outgoing::new(fields.clone(), 4 * floats.len(), &mut payload).unwrap();
        let (mut frame, mut line) = (vec![0; frame_len], vec![0; encoded_len(frame_len)]);
        let (mut decoder, mut message) = (Decoder::new(line.clone()), Incoming::default());
        let (mut next, mut progress, mut got) = (0, Progress::Partial, Vec::new());
        while next < sent.end() {
            let len = sent.piece(Head::new(Message::Model, run, 1, 2), &mut next, false, &mut payload, &mut frame);
            let len = encode(&frame[..len.unwrap()], &mut line).unwrap();
            // Noise, which is too long for the decoder, comes before each frame.
            for &byte in [0x55; 400].iter().chain(&line[..len]) {
                if let Some(Body::Piece { offset, bytes, .. }) = decoder.push(byte).map(|frame| Frame::parse(frame).unwrap().body) {
                    progress = message.take(offset, bytes, &mut |_, bytes| got.extend_from_slice(bytes));
                }
            }
        }
        prop_assert_eq!((progress, message.fields(), message.checksum()), (Progress::Whole, &fields, sent.checksum()));
        prop_assert!(got.into_iter().eq(floats.iter().flat_map(|value| value.to_le_bytes())));
    }

    #[test]
    fn a_damaged_message_is_never_whole(at in 0..29_usize, flip in 1..=255_u8, junk: Vec<u8>) {
        let mut bytes = sealed(&[2, 2, 1, 1, 4, 1, 7, 1, 10, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10]);
        prop_assert_eq!(read(&bytes).0, Progress::Whole);
        bytes[at] ^= flip;
        bytes.extend(&junk);
        prop_assert_ne!(read(&bytes).0, Progress::Whole);
    }
}

fn offer_of(fields: &Fields) -> Offer {
    let mut offer = Offer::NONE;
    offer.take(fields);
    offer
}
