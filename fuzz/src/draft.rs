//! Frames and messages with any content, and the right checksums.

use arbitrary::Arbitrary;
use fedkern::link::wire::{Body, Fields, Frame, Head, Message, Outgoing};

use crate::CRC_64;

static CRC_16: crc::Crc<u16> = crc::Crc::<u16>::new(&crc::CRC_16_IBM_3740);

/// A message's last field: its checksum's tag, length and value.
pub const TRAILER_LEN: usize = 10;

/// A change to a message that was good.
#[derive(Arbitrary, Debug)]
pub enum Edit {
    Count { tag: u8, value: u8 },
    Float { tag: u8, value: f32 },
    Field { tag: u8, value: Vec<u8> },
    Weight { index: u8, value: f32 },
    Byte { index: u8, value: u8 },
    Resize(u8),
}

/// A whole message, and the payload that it has after the edits. A field that is repeated replaces the earlier one.
pub fn message(fields: Fields, mut payload: Vec<u8>, edits: &[Edit]) -> (Vec<u8>, Vec<u8>) {
    let mut bytes = encoded(fields);
    for edit in edits {
        let mut overwrite = |at: usize, new: &[u8]| {
            payload.iter_mut().skip(at).zip(new).for_each(|(old, new)| *old = *new);
        };
        match *edit {
            Edit::Count { tag, value } => put(&mut bytes, 2 + tag % 37, &[value]),
            Edit::Float { tag, value } => put(&mut bytes, 2 + tag % 37, &value.to_le_bytes()),
            Edit::Field { tag, ref value } => put(&mut bytes, tag.max(2), value),
            Edit::Weight { index, value } => overwrite(4 * usize::from(index % 16), &value.to_le_bytes()),
            Edit::Byte { index, value } => overwrite(usize::from(index % 64), &[value]),
            Edit::Resize(len) => payload.resize(len.into(), 0),
        }
    }
    if !payload.is_empty() {
        put(&mut bytes, 1, &payload);
    }
    (with_checksum(&bytes), payload)
}

/// Ends a message's fields with their checksum.
pub fn with_checksum(fields: &[u8]) -> Vec<u8> {
    let covered = [fields, &[0, 8]].concat();
    [&covered[..], &CRC_64.checksum(&covered).to_le_bytes()].concat()
}

/// Ends a frame with its CRC.
pub fn with_crc(bytes: &[u8]) -> Vec<u8> {
    [bytes, &CRC_16.checksum(bytes).to_le_bytes()].concat()
}

pub fn frame(head: Head, body: Body) -> Vec<u8> {
    let mut bytes = vec![0; 20 + if let Body::Piece { bytes, .. } = body { bytes.len() } else { 0 }];
    let len = Frame { head, body }.write(&mut bytes).unwrap();
    bytes[..len].into()
}

/// A message as one burst, in pieces of `1 + extra` bytes.
pub fn burst(head: Head, message: &[u8], extra: u8) -> Vec<Vec<u8>> {
    let len = 1 + usize::from(extra);
    let piece = |(offset, bytes): (usize, &[u8])| {
        frame(head, Body::Piece { offset: offset as u32, bytes, last: offset + len >= message.len() })
    };
    (0..).step_by(len).zip(message.chunks(len)).map(piece).collect()
}

pub fn float_bytes(floats: &[f32]) -> Vec<u8> {
    floats.iter().flat_map(|float| float.to_le_bytes()).collect()
}

fn encoded(fields: Fields) -> Vec<u8> {
    let (head, none, mut out) = (Head::new(Message::Hello, 0, 0, 0), &mut |_, _: &mut _| Ok(()), [0; 512]);
    let len = Outgoing::new(fields, 0, none).unwrap().piece(head, &mut 0, true, none, &mut out).unwrap();
    let Body::Piece { bytes, .. } = Frame::parse(&out[..len]).unwrap().body else { unreachable!() };
    bytes[..bytes.len() - TRAILER_LEN].into()
}

/// The length takes two bytes, whether it needs them or not.
fn put(bytes: &mut Vec<u8>, tag: u8, value: &[u8]) {
    let value = &value[..value.len().min(0x3fff)];
    bytes.extend([tag, value.len() as u8 | 0x80, (value.len() >> 7) as u8].iter().chain(value));
}
