//! The coordinator's half of a transfer. It only ever answers, so it needs no timers.

use fedkern::link::Status;
use fedkern::link::wire::{
    Body, Fields, Frame, Head, Incoming, MIN_FRAME_LEN, Outgoing, Progress, float_bytes,
};

use crate::base::Result;
use crate::fleet::MAX_FRAME_LEN;

/// The longest burst, in either direction.
const WINDOW: u8 = 32;

/// The answers to one frame.
pub(super) struct Replies {
    pub head: Head,
    pub frames: Vec<Vec<u8>>,
}

impl Replies {
    pub fn stop(&mut self, status: Status) -> Result<()> {
        self.push(Body::Stop(status))
    }

    pub fn want(&mut self, offset: u32) -> Result<()> {
        self.push(Body::Want { offset, frame_len: MAX_FRAME_LEN, count: WINDOW })
    }

    fn push(&mut self, body: Body) -> Result<()> {
        let mut bytes = [0; MIN_FRAME_LEN as usize];
        let len = Frame { head: self.head, body }.write(&mut bytes)?;
        self.frames.push(bytes[..len].into());
        Ok(())
    }
}

/// A message for a device.
#[derive(Debug)]
pub(super) struct Download {
    message: Outgoing,
    floats: Vec<f32>,
}

impl Download {
    pub fn new(fields: Fields, floats: Vec<f32>) -> Result<Self> {
        let message =
            Outgoing::new(fields, 4 * floats.len(), &mut |offset, out| payload(&floats, offset, out))?;
        Ok(Self { message, floats })
    }

    pub fn answer(&self, body: Body, replies: &mut Replies) -> Result<()> {
        let Body::Want { mut offset, frame_len, count } = body else { return Ok(()) };
        if offset >= self.message.end() {
            return replies.stop(Status::Unknown);
        }
        for left in (0..count.min(WINDOW)).rev() {
            let mut frame = vec![0; frame_len.min(MAX_FRAME_LEN).into()];
            let mut payload = |offset, out: &mut [u8]| payload(&self.floats, offset, out);
            let len = self.message.piece(replies.head, &mut offset, left == 0, &mut payload, &mut frame)?;
            frame.truncate(len);
            replies.frames.push(frame);
            if offset == self.message.end() {
                break;
            }
        }
        Ok(())
    }
}

fn payload(floats: &[f32], offset: usize, out: &mut [u8]) -> fedkern::Result<()> {
    float_bytes(offset, out, |index, out| {
        out.copy_from_slice(&floats[index..][..out.len()]);
        Ok(())
    })
}

/// A message from a device.
#[derive(Debug, Default)]
pub(crate) struct Upload {
    pub message: Incoming,
    /// No more of it than was expected.
    pub payload: Vec<u8>,
}

impl Upload {
    /// Takes a piece, and tells whether the message is whole. If it is not, it asks for more when its turn comes.
    pub(super) fn take(&mut self, body: Body, payload_len: usize, replies: &mut Replies) -> Result<bool> {
        let Body::Piece { offset, bytes, last } = body else { return Ok(false) };
        if starts_over(body) {
            self.message = Incoming::default();
        }
        let progress = self.message.take(offset, bytes, &mut |at, bytes| {
            self.payload.truncate(at);
            self.payload.extend_from_slice(&bytes[..bytes.len().min(payload_len - self.payload.len())]);
        });
        if last && progress != Progress::Whole {
            replies.want(self.message.offset())?;
        }
        Ok(progress == Progress::Whole)
    }
}

/// Bytes at offset 0 begin a message afresh. An empty piece only asks how far it has come.
pub(super) fn starts_over(body: Body) -> bool {
    matches!(body, Body::Piece { offset: 0, bytes: [_, ..], .. })
}
