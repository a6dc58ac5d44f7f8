//! The protocol's bytes, for both of its ends. `docs/protocol.md` specifies them.
//!
//! A *message* is a few numbered [`Fields`], at most one long payload, and a checksum. It crosses the link in
//! [`Frame`]s: its receiver says from which offset it *wants* more, and its sender answers with *pieces*.

mod fields;
mod frame;
mod message;
mod offer;
#[cfg(test)]
mod tests;

pub use fields::{Field, Fields};
pub use frame::{Body, Frame, Head, Message, Status};
pub use message::{Incoming, Outgoing, Payload, Progress, Sink};
pub(crate) use offer::Offer;
pub use offer::StateSource;

pub use crate::federation::float_bytes;

/// The version of the frames.
pub const VERSION: u8 = 1;

/// The frame length that every link must carry, in bytes.
pub const MIN_FRAME_LEN: u16 = 20;

/// The longest frame that a host sends or asks for, in bytes.
pub const MAX_FRAME_LEN: u16 = 4096;

/// The longest burst that a coordinator sends or asks for.
pub const MAX_WINDOW: u8 = 32;

/// The highest client number. In a frame's head, the round is also cut to these bits.
pub const MAX_CLIENT: u32 = (1 << 21) - 1;

/// The longest message, in bytes.
pub const MAX_MESSAGE_LEN: u32 = (1 << 28) - 1;

/// The bytes of a message that are sealed together.
pub const CHUNK_LEN: u32 = 256;

/// The bytes that sealing adds to each chunk.
pub const TAG_LEN: u32 = 16;

/// A sealed message starts with the length of the plain one, in this many bytes.
pub const PREFIX_LEN: u32 = 4;

/// The bytes that a message of that length takes once it is sealed.
pub const fn sealed_len(plain_len: u32) -> u32 {
    plain_len.saturating_add(PREFIX_LEN + TAG_LEN * plain_len.div_ceil(CHUNK_LEN))
}

/// The chunks that a sealed device can send again after a loss, which bounds its bursts to about 8 KB.
pub const REMEMBERED_CHUNKS: usize = 32;

/// The most frames of that length in such a burst, which may start at the end of its first chunk.
pub fn longest_sealed_burst(frame_len: u16) -> u8 {
    let bytes = (REMEMBERED_CHUNKS as u32 - 1) * (CHUNK_LEN + TAG_LEN);
    (bytes / u32::from(frame_len)).clamp(1, u8::MAX.into()) as u8
}

/// A number in groups of 7 bits, lowest first. Every byte but the last has its top bit set.
fn varint(value: u32) -> impl Iterator<Item = u8> + Clone {
    core::iter::successors(Some(value), |rest| Some(rest >> 7).filter(|&rest| rest != 0))
        .map(|rest| if rest < 0x80 { rest as u8 } else { rest as u8 | 0x80 })
}
