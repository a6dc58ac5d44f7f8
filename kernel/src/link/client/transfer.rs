//! One message on its way up or down. The device asks, so it also does all the waiting and repeating.

use core::ops::Range;

use super::channel::MaybeSeal;
use super::{Action, Device};
use crate::link::wire::{
    Body, Fields, Frame, Head, Incoming, MIN_FRAME_LEN, Message, Outgoing, Payload, Progress, Status,
};
use crate::math::blocks;
use crate::{Result, Trainer, Vector};

/// After this many requests in a row have gone unanswered, the device sleeps between them.
const EAGER_TRIES: u8 = 4;

#[derive(Clone, Debug)]
pub(super) struct Transfer {
    head: Head,
    way: Way,
    /// The frames to send before it is the coordinator's turn.
    owed: u8,
    /// When the answer is overdue or, if a frame is owed, when the device may wake to send it.
    until: u64,
    silences: u8,
}

#[derive(Clone, Debug)]
enum Way {
    /// A probe is an empty piece, which asks how much the coordinator has. That helps only if it is `resumable`.
    Up {
        message: Outgoing,
        next: u32,
        frame_len: u16,
        probe: bool,
        resumable: bool,
    },
    Down {
        message: Incoming,
        floats: FloatWriter,
    },
}

/// Puts a payload's floats into the trainer.
#[derive(Clone, Debug, Default)]
struct FloatWriter {
    /// The bytes of a float that a piece has cut.
    word: u32,
    /// The payload's offset of the first that is not finite.
    not_finite: Option<usize>,
}

/// The elements of a trainer's vector that a download fills.
pub(super) struct Destination {
    pub vector: Vector,
    pub elements: Range<usize>,
}

impl Destination {
    /// Only a message with a payload has one.
    pub fn of(message: Message, trainer: &Trainer) -> Option<Self> {
        let shared = trainer.shared_len();
        let (vector, elements) = match message {
            Message::Model => (Vector::Weights, 0..shared),
            Message::Personal => (Vector::Weights, shared..trainer.vector_len(Vector::Weights)),
            Message::State => (Vector::Correction, 0..trainer.vector_len(Vector::Correction)),
            _ => return None,
        };
        Some(Self { vector, elements })
    }
}

/// How a transfer ended.
pub(super) enum End<'a> {
    Stopped(Status),
    Read { message: &'a Incoming, not_finite: Option<usize> },
}

impl Transfer {
    /// An update starts with a probe, so that it resumes even after a reset. A hello starts over until it is
    /// answered, as the coordinator would answer a probe for the hello before, and repeat that one's offer.
    pub fn up(head: Head, message: Outgoing) -> Self {
        let probe = head.message == Message::Update;
        Self::new(head, Way::Up { message, next: 0, frame_len: MIN_FRAME_LEN, probe, resumable: probe })
    }

    pub fn down(head: Head) -> Self {
        Self::new(head, Way::Down { message: Incoming::default(), floats: FloatWriter::default() })
    }

    fn new(head: Head, way: Way) -> Self {
        Self { head, way, owed: 1, until: 0, silences: 0 }
    }

    pub fn head(&self) -> Head {
        self.head
    }

    /// Its message's fields, as far as they have come.
    pub fn fields(&self) -> &Fields {
        match &self.way {
            Way::Down { message, .. } => message.fields(),
            Way::Up { message, .. } => message.fields(),
        }
    }

    /// Completes an [unread](Outgoing::unread) message where it lies, and gives its checksum.
    pub fn read_through(&mut self, payload: Payload) -> Result<u64> {
        match &mut self.way {
            Way::Up { message, .. } => message.read_through(payload),
            Way::Down { message, .. } => Ok(message.checksum()),
        }
    }

    pub fn wake(&mut self) {
        if self.owed > 0 {
            (self.until, self.silences) = (0, 0);
        }
    }

    #[inline(never)]
    pub fn poll(
        &mut self,
        now: u64,
        device: &Device,
        payload: Payload,
        seal: MaybeSeal,
        out: &mut [u8],
    ) -> Result<Action> {
        if self.owed == 0 {
            if now < self.until {
                return Ok(Action::Listen { until: self.until });
            }
            self.silences = self.silences.saturating_add(1);
            self.request(1);
            if let Way::Up { next, probe, resumable, .. } = &mut self.way {
                (*next, *probe) = if *resumable { (*next, true) } else { (0, false) };
            }
            if let Some(doublings) = self.silences.checked_sub(EAGER_TRIES) {
                let rest = u64::from(device.timeout) << doublings.min(31);
                self.until = now.saturating_add(rest.min(device.longest_sleep.into()));
            }
        }
        if now < self.until {
            return Ok(Action::Sleep { until: self.until });
        }
        let (head, last) = (self.head, self.owed == 1);
        let len = match &mut self.way {
            Way::Down { message, .. } => {
                let body = Body::Want {
                    offset: seal.as_mut().map_or(message.offset(), |seal| seal.offset(head, message)),
                    frame_len: device.frame_len,
                    count: device.window,
                };
                Frame { head, body }.write(out)?
            }
            Way::Up { next, probe: true, .. } => {
                Frame { head, body: Body::Piece { offset: *next, bytes: &[], last } }.write(out)?
            }
            Way::Up { message, next, frame_len, .. } => {
                let end = head.end_of(message);
                let mut read = |offset, out: &mut [u8]| match seal {
                    Some(seal) => seal.read(head, message, payload, offset, out),
                    None => message.read(offset, payload, out),
                };
                let out = &mut out[..usize::from(device.frame_len.min(*frame_len))];
                let len = head.piece(next, end, last, &mut read, out)?;
                self.owed = if *next >= end { 1 } else { self.owed };
                len
            }
        };
        self.owed -= 1;
        if self.owed == 0 {
            self.until = now.saturating_add(device.timeout.into());
        }
        Ok(Action::Send { len })
    }

    /// Takes a frame. A payload goes into the trainer.
    pub fn receive(
        &mut self,
        frame: Frame,
        now: u64,
        device: &Device,
        trainer: &mut Trainer,
        seal: MaybeSeal,
    ) -> Option<End<'_>> {
        let head = self.head;
        if (Head { exchange: head.exchange, ..frame.head }) != head {
            return None;
        }
        // Only the first answer to the last request leads to another, or repeated frames would multiply.
        let awaited = frame.head.exchange == head.exchange;
        let mut owed = None;
        match (frame.body, &mut self.way) {
            (Body::Stop(status), _) if awaited => return Some(End::Stopped(status)),
            (
                Body::Want { offset, frame_len: limit, count },
                Way::Up { message, next, frame_len, probe, resumable },
            ) if awaited => {
                // A coordinator that wants more than there is has misread something.
                let is_past_end = offset >= head.end_of(message);
                *next = if is_past_end { 0 } else { offset };
                *frame_len = limit.min(device.frame_len);
                *probe = false;
                *resumable = true;
                let most = seal.as_ref().map_or(u8::MAX, |seal| seal.longest_burst(head, *next, *frame_len));
                // It would not start a sealed message over.
                if most == 0 || (is_past_end && head.is_sealed) {
                    return Some(End::Stopped(Status::Unknown));
                }
                owed = Some(count.min(device.window).min(most));
            }
            (Body::Piece { offset, bytes, last }, Way::Down { message, floats }) => {
                let mut payload = |at, bytes: &[u8]| {
                    if let Some(destination) = Destination::of(head.message, trainer) {
                        floats.write(trainer, &destination, at, bytes);
                    }
                };
                let progress = match seal {
                    Some(seal) => seal.take(head, message, offset, bytes, &mut payload),
                    None => message.take(offset, bytes, &mut payload),
                };
                match progress {
                    Progress::Damaged if seal.is_some() => return Some(End::Stopped(Status::Unknown)),
                    Progress::Whole => return self.whole(),
                    _ if last && awaited => owed = Some(1),
                    _ if self.owed == 0 => self.until = now.saturating_add(device.timeout.into()),
                    _ => {}
                }
            }
            _ => {}
        }
        if let Some(owed) = owed {
            self.silences = 0;
            self.request(owed);
        }
        None
    }

    fn whole(&self) -> Option<End<'_>> {
        match &self.way {
            Way::Down { message, floats } => Some(End::Read { message, not_finite: floats.not_finite }),
            Way::Up { .. } => None,
        }
    }

    fn request(&mut self, frames: u8) {
        (self.head.exchange, self.owed, self.until) = ((self.head.exchange + 1) % 32, frames, 0);
    }
}

impl FloatWriter {
    fn write(&mut self, trainer: &mut Trainer, destination: &Destination, offset: usize, bytes: &[u8]) {
        // A damaged message is read again from its start.
        if offset == 0 {
            self.not_finite = None;
        }
        for block in blocks(bytes.len(), 64) {
            let start = offset + block.start;
            let mut floats = [0.0; 16];
            let mut len = 0;
            for (at, &byte) in (start..).zip(&bytes[block]) {
                self.word = self.word >> 8 | u32::from(byte) << 24;
                if at % 4 == 3 {
                    floats[len] = f32::from_bits(self.word);
                    if !floats[len].is_finite() {
                        self.not_finite.get_or_insert(at - 3);
                    }
                    len += 1;
                }
            }
            // Only a payload that is too long fails here, and that is refused once its checksum is known.
            let _ = trainer.write(destination.vector, destination.elements.start + start / 4, &floats[..len]);
        }
    }
}
