//! One packet: a head, a body and a CRC.

use core::fmt;

use super::{MAX_CLIENT, MAX_MESSAGE_LEN, MIN_FRAME_LEN, Outgoing, Payload, VERSION, sealed_len, varint};
use crate::{Digest, Error, Result};

static CRC: crc::Crc<u16> = crc::Crc::<u16>::new(&crc::CRC_16_IBM_3740);
const CRC_LEN: usize = 2;

const PIECE: u8 = 0;
const LAST_PIECE: u8 = 1;
const WANT: u8 = 2;
const STOP: u8 = 3;
/// Added to the kind of each frame in a sealed message's transfer.
const SEALED: u8 = 8;

/// What is being transferred.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Message {
    /// From the device: who it is, and what it can run.
    Hello,
    /// To the device: its number, its last accepted update, and what to do now.
    Offer,
    /// To the device: θ.
    Model,
    /// To the device: its correction state.
    State,
    /// From the device: its weights, or none if it declines.
    Update,
    /// To the device: the weights that personal layers start from.
    Personal,
    /// From the device: its id, and the first message of a sealed link's handshake.
    Greeting,
    /// To the device: the handshake's second message.
    Welcome,
}

/// Which transfer a frame belongs to. An answer repeats the head of the frame that asked for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Head {
    /// The message.
    pub message: Message,
    /// Counts the device's requests, modulo 32, so that it knows a stale answer.
    pub exchange: u8,
    /// The run's low 16 bits.
    pub run: u16,
    /// The client's number.
    pub client: u32,
    /// The round's low 21 bits. For a sealed hello and its offer, the hello's number in its session.
    pub round: u32,
    /// Whether the message is sealed. Its offsets then count sealed bytes.
    pub is_sealed: bool,
}

/// What a frame says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each variant's fields are named in its description")]
pub enum Body<'a> {
    /// A message's `bytes` from `offset` on. After the `last` of a burst it is the other side's turn.
    Piece { offset: u32, bytes: &'a [u8], last: bool },
    /// Asks for up to `count` pieces from `offset` on, in frames of at most `frame_len` bytes.
    Want { offset: u32, frame_len: u16, count: u8 },
    /// The coordinator ends the transfer.
    Stop(Status),
}

/// A checked view of a frame's bytes.
///
/// ```
/// use fedkern::link::wire::{Body, Frame, Head, Message, Status};
///
/// let frame = Frame { head: Head::new(Message::Update, 0xbeef, 2, 300), body: Body::Stop(Status::Late) };
/// let mut bytes = [0; 20];
/// let len = frame.write(&mut bytes)?;
/// assert_eq!(Frame::parse(&bytes[..len])?, frame);
/// # Ok::<(), fedkern::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Frame<'a> {
    /// Whose it is.
    pub head: Head,
    /// What it says.
    pub body: Body<'a>,
}

/// Why the coordinator ended a transfer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Status {
    /// It has the whole message. That is not yet acceptance, which only an offer announces.
    Received,
    /// It knows of no such transfer, as after a restart.
    Unknown,
    /// The round is closed, or not open to this client.
    Late,
    /// The update is bad.
    Rejected,
    /// The client belongs to another gateway.
    Foreign,
    /// The device has another model's fingerprint.
    OtherModel,
    /// The device has an arithmetic version that the run does not use.
    OtherArithmetic,
    /// The id may not enrol.
    NotListed,
    /// The client number that the device asks for is not to be had.
    Taken,
    /// The device has left the run.
    Retired,
    /// It does not know a required field of the hello, or gave a reason that this release does not know.
    Unsupported,
    /// It takes this device only over a sealed link.
    Unsealed,
    /// It holds no fleet key that the device's key comes from.
    OtherKey,
    /// Another device that is running has the same id.
    Duplicate,
}

impl Head {
    /// The head of a round's transfer.
    pub const fn new(message: Message, run: u64, client: u32, round: u32) -> Self {
        Self { message, exchange: 0, run: run as u16, client, round: round & MAX_CLIENT, is_sealed: false }
    }

    /// The head of a transfer before a round's. A device has no run or number yet, so a hash of its id stands in for them.
    pub fn of_handshake(message: Message, id: &[u8; 16]) -> Self {
        let mut digest = Digest::new();
        digest.update_bytes(id);
        let hash = digest.finish();
        Self::new(message, hash, (hash >> 16) as u32 & MAX_CLIENT, 0)
    }

    /// The offset just past a message's last byte on the link.
    pub fn end_of(&self, message: &Outgoing) -> u32 {
        if self.is_sealed { sealed_len(message.end()) } else { message.end() }
    }

    /// Writes a frame with as much of a message from `offset` to its `end` as `out` has room for, moves `offset` past
    /// that, and gives the frame's length. It ends its burst if it is the `last`, or ends the message.
    pub fn piece(
        &self,
        offset: &mut u32,
        end: u32,
        last: bool,
        read: Payload,
        out: &mut [u8],
    ) -> Result<usize> {
        let start = self.write(*offset, out)?;
        let len = (out.len() - start - CRC_LEN).min(end.saturating_sub(*offset) as usize);
        read(*offset as usize, &mut out[start..start + len])?;
        *offset += len as u32;
        let kind = if last || *offset >= end { LAST_PIECE } else { PIECE };
        Ok(self.finish(kind, start + len, out))
    }

    /// Writes all that comes before a piece's bytes, and gives its length.
    fn write(&self, number: u32, out: &mut [u8]) -> Result<usize> {
        Error::check_room("a frame's buffer", MIN_FRAME_LEN.into(), out.len())?;
        Error::check_limit(
            "a frame's client or round",
            MAX_CLIENT as usize,
            self.client.max(self.round) as usize,
        )?;
        Error::check_limit("a frame's offset", MAX_MESSAGE_LEN as usize, number as usize)?;
        out[1] = (self.message as u8) << 5 | self.exchange & 31;
        out[2..4].copy_from_slice(&self.run.to_le_bytes());
        let numbers = [self.client, self.round, number].into_iter().flat_map(varint);
        Ok(4 + numbers.zip(&mut out[4..]).map(|(byte, place)| *place = byte).count())
    }

    /// Finishes a frame whose head and body fill `out[..len]`, and gives its length.
    fn finish(&self, kind: u8, len: usize, out: &mut [u8]) -> usize {
        out[0] = VERSION << 4 | kind | if self.is_sealed { SEALED } else { 0 };
        let crc = CRC.checksum(&out[..len]);
        out[len..len + CRC_LEN].copy_from_slice(&crc.to_le_bytes());
        len + CRC_LEN
    }
}

impl<'a> Frame<'a> {
    /// Checks a frame. Whatever follows the known bytes of a want or a stop is skipped.
    pub fn parse(bytes: &'a [u8]) -> Result<Self> {
        let fault = |at, fault| Error::Malformed { what: "a frame", at, fault };
        let short = fault(bytes.len(), "it ends early");
        let (checked, crc) = bytes.split_last_chunk().ok_or(short)?;
        if CRC.checksum(checked) != u16::from_le_bytes(*crc) {
            return Err(fault(checked.len(), "its CRC does not match"));
        }
        let (&[first, second, run_low, run_high], mut rest) = checked.split_first_chunk().ok_or(short)?;
        if first >> 4 != VERSION {
            return Err(Error::Version {
                what: "a frame",
                found: (first >> 4).into(),
                known: VERSION.into(),
            });
        }
        let mut number = |most: usize| {
            let end = rest.iter().take(most).position(|&byte| byte < 0x80);
            let (groups, tail) = rest.split_at(1 + end.ok_or(fault(4, "a number is cut short or too long"))?);
            rest = tail;
            Ok(groups.iter().rfold(0, |value, &group| value << 7 | u32::from(group & 0x7f)))
        };
        let (client, round, offset) = (number(3)?, number(3)?, number(4)?);
        let messages = [
            Message::Hello,
            Message::Offer,
            Message::Model,
            Message::State,
            Message::Update,
            Message::Personal,
            Message::Greeting,
            Message::Welcome,
        ];
        let message = messages[usize::from(second >> 5)];
        let is_sealed = first & SEALED != 0;
        let body = match (first & (SEALED - 1), rest) {
            (kind @ (PIECE | LAST_PIECE), bytes) => Body::Piece { offset, bytes, last: kind == LAST_PIECE },
            (WANT, &[low, high, count, ..]) => {
                let frame_len = u16::from_le_bytes([low, high]).max(MIN_FRAME_LEN);
                Body::Want { offset, frame_len, count: count.max(1) }
            }
            (WANT, _) => return Err(short),
            (STOP, _) => Body::Stop(Status::from_code(offset)),
            _ => return Err(fault(0, "its kind is unknown")),
        };
        let run = u16::from_le_bytes([run_low, run_high]);
        Ok(Self { head: Head { message, exchange: second & 31, run, client, round, is_sealed }, body })
    }

    /// Writes the frame into at least [`MIN_FRAME_LEN`] bytes, and gives its length.
    pub fn write(&self, out: &mut [u8]) -> Result<usize> {
        let limits;
        let (kind, number, bytes) = match self.body {
            Body::Piece { offset, bytes, last } => (if last { LAST_PIECE } else { PIECE }, offset, bytes),
            Body::Want { offset, frame_len, count } => {
                limits = [frame_len as u8, (frame_len >> 8) as u8, count];
                (WANT, offset, &limits[..])
            }
            Body::Stop(status) => (STOP, status as u32, &[][..]),
        };
        let start = self.head.write(number, out)?;
        let end = start + bytes.len();
        Error::check_room("a frame's buffer", end + CRC_LEN, out.len())?;
        out[start..end].copy_from_slice(bytes);
        Ok(self.head.finish(kind, end, out))
    }
}

impl Status {
    pub(crate) fn from_code(code: u32) -> Self {
        use Status::*;
        let all = [
            Received,
            Unknown,
            Late,
            Rejected,
            Foreign,
            OtherModel,
            OtherArithmetic,
            NotListed,
            Taken,
            Retired,
            Unsupported,
            Unsealed,
            OtherKey,
            Duplicate,
        ];
        // A later release's refusal must not have this device try again at once, and in silence.
        all.get(code as usize).copied().unwrap_or(Unsupported)
    }

    /// What it means, in a few words.
    pub const fn summary(self) -> &'static str {
        match self {
            Self::Received => "the message was received",
            Self::Unknown => "the coordinator knows of no such transfer",
            Self::Late => "the round is closed",
            Self::Rejected => "the update is bad",
            Self::Foreign => "the client belongs to another gateway",
            Self::OtherModel => "the model's fingerprint is not the run's",
            Self::OtherArithmetic => "the arithmetic version is not the run's",
            Self::NotListed => "the id is not on the list of devices",
            Self::Taken => "that client number is not to be had",
            Self::Retired => "the device has retired",
            Self::Unsupported => "one side needs something that the other's release lacks",
            Self::Unsealed => "the device must use a key",
            Self::OtherKey => "the device's key is not the fleet's",
            Self::Duplicate => "another device has the same id",
        }
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.summary())
    }
}
