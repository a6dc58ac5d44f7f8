//! The frames of one client's round, on a link that loses none.

use fedkern::ARITHMETIC_VERSION;
use fedkern::link::wire::{
    Body, Field, Fields, Frame, Head, MAX_CLIENT, MAX_FRAME_LEN, MAX_MESSAGE_LEN, MAX_WINDOW, MIN_FRAME_LEN,
    Message, Outgoing, StateSource, Status, longest_sealed_burst, sealed_len,
};
use fedkern::link::{Client, Device};
use serde::Serialize;

use crate::base::Result;
use crate::experiment::Setup;

/// A device's link, as it gives it to [`Device::frame_len`] and [`Device::window`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Link {
    /// The longest frame, in bytes. The default is 244, which fills a packet of Bluetooth LE.
    pub frame_len: u16,
    /// The most frames in a burst. The default is 8.
    pub window: u8,
}

impl Link {
    /// A link with those limits.
    pub const fn new(frame_len: u16, window: u8) -> Self {
        Self { frame_len, window }
    }

    /// Refuses what a device would.
    pub(super) fn check(self) -> Result<()> {
        Client::new(Device::new([0; 16], 0).frame_len(self.frame_len).window(self.window))?;
        Ok(())
    }
}

impl Default for Link {
    fn default() -> Self {
        Self::new(244, 8)
    }
}

/// One client's round in a fleet, from its hello to the answer to its update, if no frame is lost.
///
/// It is the last round of the client with the highest number, whose frames have the longest heads.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct LinkPlan {
    /// The longest frame: the link's, or the coordinator's if that is shorter.
    pub frame_len: u16,
    /// The longest burst, likewise.
    pub window: u8,
    /// Without a key.
    pub plain: Frames,
    /// With one, in a session that is already open.
    pub sealed: Frames,
}

/// All the frames of a round, with their heads and checksums. A serial line or a radio adds its own bytes to each.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Frames {
    /// The bytes that the device takes in.
    pub bytes_down: u64,
    /// The bytes that it sends.
    pub bytes_up: u64,
    /// The frames that it takes in.
    pub frames_down: u64,
    /// The frames that it sends.
    pub frames_up: u64,
}

impl LinkPlan {
    /// There is none if no fleet can run the experiment.
    pub(super) fn new(setup: &Setup, link: Link) -> Result<Option<Self>> {
        let Some(messages) = Messages::of(setup)? else { return Ok(None) };
        let link = Link::new(link.frame_len.min(MAX_FRAME_LEN), link.window.min(MAX_WINDOW));
        Ok(Some(Self {
            frame_len: link.frame_len,
            window: link.window,
            plain: messages.frames(link, false)?,
            sealed: messages.frames(link, true)?,
        }))
    }
}

/// The plain lengths of a round's messages.
struct Messages {
    client: u32,
    round: u32,
    hello: u32,
    offer: u32,
    model: u32,
    /// Only where a device cannot keep its own.
    state: Option<u32>,
    update: u32,
}

/// These stand for what only a run will tell, such as an id or a checksum. A field leaves out its high zero bytes.
const ANY_U64: u64 = u64::MAX;
const ANY_U32: u32 = u32::MAX;
/// The milliseconds that a device sleeps, unless the coordinator is told otherwise.
const WAIT: u32 = 1000;

impl Messages {
    fn of(setup: &Setup) -> Result<Option<Self>> {
        let experiment = setup.experiment();
        let clients = setup.clients();
        let client = clients.holders().last().unwrap_or(clients.len() - 1) as u32;
        let can_be_served = setup.shared_len() > 0 && client <= MAX_CLIENT;
        let Some(rule) = setup.device_rule().filter(|_| can_be_served) else { return Ok(None) };
        let round = experiment.rounds.max(1);
        let training = setup.training()?;
        let turn = Fields::of_turn(ANY_U64, client, round);

        let hello = Fields::EMPTY
            .with_id([u8::MAX; 16])
            .with(Field::Fingerprint, setup.fingerprint())
            .with(Field::Arithmetic, ARITHMETIC_VERSION)
            .with(Field::Wish, client + 1)
            .with(Field::Boot, ANY_U32);
        let offer = turn
            .clone()
            .with_rule(&rule)?
            .with_training(&training, round)
            .with(Field::Seed, experiment.seed)
            .with(Field::Echo, ANY_U64)
            .with(Field::Wait, WAIT)
            .with(Field::Accepted, round - 1)
            .with(Field::Receipt, if round > 1 { ANY_U64 } else { 0 });
        let fetches_state = offer[Field::State] == StateSource::Fetched as u64;

        let rows = clients.holders().map(|client| clients.rows(client).len()).max().unwrap_or(1);
        let steps = training.steps_over(rows as u32);
        let update = match rule.noise() {
            // A device that adds its own noise tells nothing of its rows.
            Some(_) => turn.clone().with(Field::Rows, 1_u32).with(Field::Steps, 1_u32),
            None => turn
                .clone()
                .with(Field::Rows, rows as u64)
                .with(Field::Steps, steps)
                .with(Field::Trained, steps.saturating_mul(training.batch_size().min(rows) as u64))
                .with(Field::LossSum, ANY_U32),
        };

        let floats = 4 * setup.shared_len();
        let packed = setup.uplink.packing.bytes_len(setup.shared_len());
        let lens = || {
            Some(Self {
                client,
                round,
                hello: message_len(hello, 0)?,
                offer: message_len(offer, 0)?,
                model: message_len(turn.clone().with(Field::Client, 0_u32), floats)?,
                state: if fetches_state { Some(message_len(turn, floats)?) } else { None },
                update: message_len(update, packed)?,
            })
        };
        // Frames count a sealed message's bytes, which are more.
        Ok(lens().filter(|lens| sealed_len(lens.longest()) <= MAX_MESSAGE_LEN))
    }

    fn longest(&self) -> u32 {
        self.model.max(self.update).max(self.state.unwrap_or(0))
    }

    fn frames(&self, link: Link, is_sealed: bool) -> Result<Frames> {
        let on_link = |len| if is_sealed { sealed_len(len) } else { len };
        // A hash stands for the client, and a sealed hello has a number, which grows at least as the round does.
        let hello_number = if is_sealed { self.round } else { 0 };
        let check_in = Sizes::of(Head::new(Message::Hello, 0, MAX_CLIENT, hello_number))?;
        let in_round = Sizes::of(Head::new(Message::Model, 0, self.client, self.round))?;
        let sealed_window = link.window.min(longest_sealed_burst(link.frame_len));
        let upward = Link::new(link.frame_len, if is_sealed { sealed_window } else { link.window });

        let mut frames = Frames::default();
        // A hello starts with a piece that any link carries, and an update with an empty one.
        frames.upload(&check_in, upward, MIN_FRAME_LEN.into(), on_link(self.hello));
        frames.download(&check_in, link, on_link(self.offer));
        for len in [self.model].into_iter().chain(self.state) {
            frames.download(&in_round, link, on_link(len));
        }
        frames.upload(&in_round, upward, in_round.empty_piece(0), on_link(self.update));
        Ok(frames)
    }
}

/// It is none if the message would be too long.
fn message_len(fields: Fields, payload_len: usize) -> Option<u32> {
    Outgoing::new(fields, payload_len, &mut |_, _| Ok(())).ok().map(|message| message.end())
}

/// The lengths of a transfer's frames, as the encoder writes them. They depend on how many bits the offset has.
struct Sizes {
    empty_pieces: Vec<u32>,
    wants: Vec<u32>,
    stop: u32,
}

impl Sizes {
    fn of(head: Head) -> Result<Self> {
        let len_of = |body| Ok(Frame { head, body }.write(&mut [0; MIN_FRAME_LEN as usize])? as u32);
        let offsets = (0..=bits_of(MAX_MESSAGE_LEN)).map(|bits| (1 << bits) - 1);
        let empty_piece = |offset| len_of(Body::Piece { offset, bytes: &[], last: true });
        let want = |offset| len_of(Body::Want { offset, frame_len: MIN_FRAME_LEN, count: 1 });
        Ok(Self {
            empty_pieces: offsets.clone().map(empty_piece).collect::<Result<_>>()?,
            wants: offsets.map(want).collect::<Result<_>>()?,
            stop: len_of(Body::Stop(Status::Received))?,
        })
    }

    fn empty_piece(&self, offset: u32) -> u32 {
        self.empty_pieces[bits_of(offset)]
    }

    /// The frames that move a message from `offset` to its `end`: the receiver's wants, and the sender's pieces.
    fn bursts(&self, link: Link, mut offset: u32, end: u32) -> (Count, Count) {
        let mut wants = Count::default();
        let mut pieces = Count::default();
        while offset < end {
            if pieces.frames.is_multiple_of(link.window.into()) {
                wants.add(self.wants[bits_of(offset)]);
            }
            let framing = self.empty_piece(offset);
            let carried = (u32::from(link.frame_len) - framing).min(end - offset);
            pieces.add(framing + carried);
            offset += carried;
        }
        (wants, pieces)
    }
}

fn bits_of(offset: u32) -> usize {
    (u32::BITS - offset.leading_zeros()) as usize
}

/// Frames that go one way.
#[derive(Clone, Copy, Default)]
struct Count {
    frames: u64,
    bytes: u64,
}

impl Count {
    fn add(&mut self, frame_len: u32) {
        self.frames += 1;
        self.bytes += u64::from(frame_len);
    }
}

impl Frames {
    fn download(&mut self, sizes: &Sizes, link: Link, len: u32) {
        let (wants, pieces) = sizes.bursts(link, 0, len);
        self.add(pieces, wants);
    }

    /// The device sends one frame unasked, and the coordinator ends with a stop.
    fn upload(&mut self, sizes: &Sizes, link: Link, first_frame_len: u32, len: u32) {
        let (mut answers, mut pieces) = sizes.bursts(link, first_frame_len - sizes.empty_piece(0), len);
        pieces.add(first_frame_len);
        answers.add(sizes.stop);
        self.add(answers, pieces);
    }

    fn add(&mut self, down: Count, up: Count) {
        self.bytes_down += down.bytes;
        self.frames_down += down.frames;
        self.bytes_up += up.bytes;
        self.frames_up += up.frames;
    }
}
