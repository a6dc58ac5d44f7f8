//! Messages, written and read a piece at a time, so that neither side needs a buffer for one.

use super::{Fields, Head, MAX_MESSAGE_LEN, varint};
use crate::math::blocks;
use crate::{Digest, Error, Result};

const CHECKSUM: u8 = 0;
const PAYLOAD: u8 = 1;
/// A reader may skip a tag from here on.
const OPTIONAL: u8 = 128;
/// The checksum's tag, length and value.
const TRAILER_LEN: usize = 10;

/// Fills a slice with a payload's bytes from an offset on.
pub type Payload<'a> = &'a mut dyn FnMut(usize, &mut [u8]) -> Result<()>;

/// Takes a payload's bytes, in order, with their offset in it.
pub type Sink<'a> = &'a mut dyn FnMut(usize, &[u8]);

/// A message to send. Its payload stays where it is, and must not change.
#[derive(Clone, Debug)]
pub struct Outgoing {
    fields: Fields,
    payload_start: usize,
    payload_len: usize,
    checksum: u64,
}

impl Outgoing {
    /// Reads the payload through once, for the checksum.
    pub fn new(fields: Fields, payload_len: usize, payload: Payload) -> Result<Self> {
        let mut message = Self::unread(fields, payload_len);
        message.read_through(payload)?;
        Ok(message)
    }

    /// The first half of [`new`](Self::new), for a caller that puts it in its place before the second.
    pub(crate) fn unread(fields: Fields, payload_len: usize) -> Self {
        Self { fields, payload_start: 0, payload_len, checksum: 0 }
    }

    /// The second half of [`new`](Self::new). It gives the checksum.
    #[inline(never)]
    pub(crate) fn read_through(&mut self, payload: Payload) -> Result<u64> {
        let payload_len = self.payload_len;
        let (mut digest, mut start) = (Digest::new(), 0);
        self.lead(&mut |byte| {
            digest.update_bytes(&[byte]);
            start += 1;
        });
        let limit = MAX_MESSAGE_LEN as usize - start - TRAILER_LEN;
        Error::check_limit("bytes of a message's payload", limit, payload_len)?;
        let mut bytes = [0; 64];
        for block in blocks(payload_len, bytes.len()) {
            payload(block.start, &mut bytes[..block.len()])?;
            digest.update_bytes(&bytes[..block.len()]);
        }
        digest.update_bytes(&[CHECKSUM, 8]);
        self.payload_start = start;
        self.checksum = digest.finish();
        Ok(self.checksum)
    }

    /// Its fields.
    pub fn fields(&self) -> &Fields {
        &self.fields
    }

    /// The offset just past its last byte.
    pub fn end(&self) -> u32 {
        (self.payload_start + self.payload_len + TRAILER_LEN) as u32
    }

    /// Its checksum, which also serves as its name.
    pub fn checksum(&self) -> u64 {
        self.checksum
    }

    /// [`Head::piece`], of this message as it is.
    pub fn piece(
        &self,
        head: Head,
        offset: &mut u32,
        last: bool,
        payload: Payload,
        out: &mut [u8],
    ) -> Result<usize> {
        head.piece(offset, self.end(), last, &mut |offset, out| self.read(offset, payload, out), out)
    }

    /// Fills `out` with its bytes from `offset` on.
    pub fn read(&self, offset: usize, payload: Payload, out: &mut [u8]) -> Result<()> {
        let payload_end = self.payload_start + self.payload_len;
        let (from, to) = (offset.max(self.payload_start), (offset + out.len()).min(payload_end));
        if from < to {
            payload(from - self.payload_start, &mut out[from - offset..to - offset])?;
        }
        let mut put = |at: usize, byte| {
            if let Some(place) = out.get_mut(at.wrapping_sub(offset)) {
                *place = byte;
            }
        };
        if offset < self.payload_start {
            let mut places = 0..;
            self.lead(&mut |byte| put(places.next().unwrap_or(0), byte));
        }
        let trailer = [CHECKSUM, 8].into_iter().chain(self.checksum.to_le_bytes());
        (payload_end..).zip(trailer).for_each(|(at, byte)| put(at, byte));
        Ok(())
    }

    /// All that comes before the payload's bytes.
    #[cfg_attr(target_os = "none", inline(never))]
    fn lead(&self, put: &mut dyn FnMut(u8)) {
        self.fields.encode(put);
        if self.payload_len > 0 {
            put(PAYLOAD);
            varint(self.payload_len as u32).for_each(put);
        }
    }
}

/// How far a message has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    /// More is to come.
    Partial,
    /// It is whole, and matches its checksum.
    Whole,
    /// It was damaged, so reading has started over.
    Damaged,
}

/// A message as it arrives. Nothing in it can be trusted until it is [`Progress::Whole`].
#[derive(Clone, Debug, Default)]
pub struct Incoming {
    fields: Fields,
    offset: u32,
    digest: Digest,
    checksum: u64,
    payload_len: usize,
    unknown: Option<u8>,
    place: Place,
}

#[derive(Clone, Copy, Debug, Default)]
enum Place {
    #[default]
    Tag,
    Length {
        tag: u8,
        len: u32,
        shift: u8,
    },
    Value {
        tag: u8,
        len: u32,
        done: u32,
    },
    End,
}

impl Incoming {
    /// The offset of the next byte that it needs.
    pub fn offset(&self) -> u32 {
        self.offset
    }

    /// Its fields.
    pub fn fields(&self) -> &Fields {
        &self.fields
    }

    /// Its checksum.
    pub fn checksum(&self) -> u64 {
        self.checksum
    }

    /// The bytes in its payload.
    pub fn payload_len(&self) -> usize {
        self.payload_len
    }

    /// Refuses a message with a required field that this release does not know. Optional ones were skipped.
    pub fn check_known(&self) -> Result<()> {
        let (name, rule) = ("a required field's tag", "one that this release knows");
        self.unknown.map_or(Ok(()), |tag| Err(Error::Setting { name, value: tag.into(), rule }))
    }

    /// Takes what is new in a piece, unless it would leave a gap.
    pub fn take(&mut self, offset: u32, bytes: &[u8], payload: Sink) -> Progress {
        let known = self.offset.checked_sub(offset);
        let mut rest = known.and_then(|known| bytes.get(known as usize..)).unwrap_or_default();
        while !rest.is_empty() && !matches!(self.place, Place::End) {
            let Some(used) = self.advance(rest, payload).filter(|_| self.offset <= MAX_MESSAGE_LEN) else {
                *self = Self::default();
                return Progress::Damaged;
            };
            rest = &rest[used..];
        }
        if matches!(self.place, Place::End) { Progress::Whole } else { Progress::Partial }
    }

    /// Reads at least one byte and gives their number, or `None` if the message is damaged.
    fn advance(&mut self, bytes: &[u8], payload: Sink) -> Option<usize> {
        let (byte, mut used) = (bytes[0], &bytes[..1]);
        let in_checksum = matches!(self.place, Place::Value { tag: CHECKSUM, .. });
        self.place = match self.place {
            Place::Tag => Place::Length { tag: byte, len: 0, shift: 0 },
            Place::Length { tag, len, shift } => {
                let len = len | u32::from(byte & 0x7f) << shift;
                match byte {
                    0x80.. if shift == 21 => return None,
                    0x80.. => Place::Length { tag, len, shift: shift + 7 },
                    _ => self.begin_value(tag, len)?,
                }
            }
            Place::Value { tag, len, done } => {
                match tag {
                    CHECKSUM => self.checksum |= u64::from(byte) << (8 * done),
                    PAYLOAD => {
                        used = &bytes[..bytes.len().min((len - done) as usize)];
                        payload(done as usize, used);
                    }
                    _ => {
                        if let Some(value) = self.fields.by_tag(tag).filter(|_| len <= 8) {
                            *value |= u64::from(byte) << (8 * done);
                        }
                    }
                }
                match done + used.len() as u32 {
                    done if done < len => Place::Value { tag, len, done },
                    _ if tag != CHECKSUM => Place::Tag,
                    _ if self.digest.clone().finish() == self.checksum => Place::End,
                    _ => return None,
                }
            }
            Place::End => Place::End,
        };
        if !in_checksum {
            self.digest.update_bytes(used);
        }
        self.offset += used.len() as u32;
        Some(used.len())
    }

    fn begin_value(&mut self, tag: u8, len: u32) -> Option<Place> {
        match (tag, self.fields.by_tag(tag)) {
            (CHECKSUM, _) if len != 8 => return None,
            (PAYLOAD, _) => self.payload_len = len as usize,
            (_, Some(value)) if len <= 8 => *value = 0,
            (CHECKSUM | OPTIONAL.., _) => {}
            _ => self.unknown = Some(tag),
        }
        Some(if len == 0 { Place::Tag } else { Place::Value { tag, len, done: 0 } })
    }
}
