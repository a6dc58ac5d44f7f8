//! The device's state machine: check in, fetch θ, train, upload, sleep.

mod cache;
mod device;
mod transfer;
mod work;

pub use cache::Cache;
pub use device::{Action, Device};
use transfer::{Destination, End, Transfer};
use work::Work;

use super::wire::{Field, Fields, Frame, Head, Incoming, Message, Outgoing};
use super::{Geometry, Status};
use crate::train::Weighting;
use crate::{ARITHMETIC_VERSION, Error, Model, Result, Samples, Trainer, Training};

/// A member of a fleet. It does no I/O and reads no clock: [`poll`](Self::poll) says what to do next, and
/// [`receive`](Self::receive) takes what arrives. Times are milliseconds on any clock that does not run backwards.
///
/// From an offer until the next sleep between rounds, the trainer and the store are the client's alone.
///
/// ```
/// use fedkern::link::{Action, Client, Device};
/// use fedkern::{Result, Samples, Trainer};
///
/// trait Radio {
///     fn now(&self) -> u64;
///     fn send(&mut self, frame: &[u8]);
///     fn receive(&mut self, until: u64, frame: &mut [u8]) -> Option<usize>;
///     fn sleep(&mut self, until: u64);
/// }
///
/// fn federate(device: Device, radio: &mut impl Radio, trainer: &mut Trainer, rows: &mut dyn Samples) -> Result<()> {
///     let (mut client, mut frame) = (Client::new(device.frame_len(244))?, [0; 244]);
///     loop {
///         match client.poll(radio.now(), trainer, rows, &mut (), &mut frame)? {
///             Action::Send { len } => radio.send(&frame[..len]),
///             Action::Listen { until } => {
///                 if let Some(len) = radio.receive(until, &mut frame) {
///                     client.receive(radio.now(), &frame[..len], trainer);
///                 }
///             }
///             Action::Sleep { until } => radio.sleep(until),
///             _ => {}
///         }
///     }
/// }
/// ```
#[derive(Clone, Debug)]
pub struct Client {
    device: Device,
    phase: Phase,
    transfer: Transfer,
    offer: Fields,
    work: Work,
    /// The checksum of the last hello.
    hello: u64,
    /// What `receive` found, for the next poll to give.
    news: Option<Result<Action>>,
    /// The run and round of the last result that was fetched.
    result: Option<(u64, u32)>,
    retiring: bool,
    /// The list that the trainer came with, which it lacks during a round that has none.
    class_weights: &'static [f32],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Phase {
    Asleep {
        until: u64,
    },
    Transfer,
    /// An offer has come, which the caller has not heard of.
    Offered,
    Configure,
    /// θ has come, and the personal layers are yet to be filled.
    #[cfg(feature = "personal")]
    LoadPersonal,
    Load,
    Begin,
    Train,
    Finish,
    /// An update without weights is to be sent.
    Decline,
}

impl Client {
    /// A client that checks in at its first poll.
    pub fn new(device: Device) -> Result<Self> {
        device.check()?;
        Ok(Self {
            device,
            phase: Phase::Asleep { until: 0 },
            transfer: Transfer::down(Head::of_handshake(Message::Offer, &device.id)),
            offer: Fields::EMPTY,
            work: Work::new(&Fields::EMPTY),
            hello: 0,
            news: None,
            result: None,
            retiring: false,
            class_weights: &[],
        })
    }

    /// The floats in each part that a client may store, for [`Geometry::region_len`]. The first also stands for any
    /// personal weights, and their slot's longer header.
    pub const fn stored_parts(model: &Model, training: &Training, quantized: bool) -> [usize; 4] {
        let shared = model.shared_len();
        let theta = if quantized { shared } else { 0 };
        let first = match model.personal_len() {
            0 => theta,
            personal => Geometry::as_one_part(theta, [personal; 2]),
        };
        let kept = training.kept_state_len(model.trained_len());
        [first, kept, if training.corrected { shared } else { 0 }, kept]
    }

    /// Its number in the run, once it has had an offer.
    pub fn number(&self) -> Option<u32> {
        (self.offer != Fields::EMPTY).then_some(self.work.turn.client)
    }

    /// Does the next bounded piece of work. `frame` holds at least the device's [frame length](Device::frame_len).
    ///
    /// A device with no rows declines. So does one whose round fails, as on settings that its arena has no room
    /// for, or a flash that fails: the error is given once, and polling can go on.
    pub fn poll(
        &mut self,
        now: u64,
        trainer: &mut Trainer,
        samples: &mut dyn Samples,
        cache: &mut dyn Cache,
        frame: &mut [u8],
    ) -> Result<Action> {
        Error::check_room("the buffer for a frame", self.device.frame_len.into(), frame.len())?;
        loop {
            if let Some(news) = self.news.take() {
                return news;
            }
            match self.advance(now, trainer, samples, cache, frame) {
                Ok(Some(action)) => return Ok(action),
                Ok(None) => {}
                Err(error) => {
                    match self.phase {
                        Phase::Transfer => self.sleep(now, self.device.timeout),
                        _ => self.decline(),
                    }
                    return Err(error);
                }
            }
        }
    }

    /// Takes a frame. One that is damaged, stale or another device's is ignored. Poll after each.
    pub fn receive(&mut self, now: u64, frame: &[u8], trainer: &mut Trainer) {
        let (Phase::Transfer, Ok(frame)) = (self.phase, Frame::parse(frame)) else { return };
        let message = self.transfer.head().message;
        match self.transfer.receive(frame, now, &self.device, trainer) {
            None => {}
            Some(End::Stopped(status)) => self.stopped(now, message, status),
            Some(End::Read(read)) => {
                let len = Destination::of(message, trainer).map_or(0, |place| 4 * place.elements.len());
                let verdict = check_download(read, len);
                let expected = match message {
                    Message::Offer => read.fields()[Field::Echo] == self.hello,
                    Message::Model | Message::Personal => {
                        *read.fields() == self.work.fields().with(Field::Client, 0_u32)
                    }
                    _ => *read.fields() == self.work.fields(),
                };
                if !expected {
                    return self.sleep(now, self.device.timeout);
                }
                if message == Message::Offer {
                    self.offer.clone_from(read.fields());
                    self.offered(now);
                } else if verdict.is_ok() {
                    self.downloaded(message, trainer);
                }
                if let Err(error) = verdict {
                    self.decline();
                    self.news = Some(Err(error));
                }
            }
        }
    }

    /// Gives up the round that was offered, at any time before its upload. The coordinator then does not wait.
    pub fn decline(&mut self) {
        let downloads =
            matches!(self.transfer.head().message, Message::Model | Message::Personal | Message::State);
        match self.phase {
            Phase::Asleep { .. } => {}
            Phase::Transfer if !downloads => {}
            _ => self.phase = Phase::Decline,
        }
    }

    /// Leaves the run for good. It is done at [`Action::Refused`] with [`Status::Retired`].
    pub fn retire(&mut self) {
        (self.retiring, self.phase) = (true, Phase::Asleep { until: 0 });
    }

    /// Ends a sleep early, as when a gateway comes within reach.
    pub fn wake(&mut self) {
        match &mut self.phase {
            Phase::Asleep { until } => *until = 0,
            _ => self.transfer.wake(),
        }
    }

    fn advance(
        &mut self,
        now: u64,
        trainer: &mut Trainer,
        samples: &mut dyn Samples,
        cache: &mut dyn Cache,
        frame: &mut [u8],
    ) -> Result<Option<Action>> {
        let Self { work, offer, .. } = self;
        let round = work.turn.round;
        match self.phase {
            Phase::Asleep { until } if now < until => return Ok(Some(Action::Sleep { until })),
            Phase::Asleep { .. } => self.check_in()?,
            Phase::Transfer => {
                let mut payload = |offset, out: &mut [u8]| work.payload(trainer, cache, offset, out);
                return self.transfer.poll(now, &self.device, &mut payload, frame).map(Some);
            }
            Phase::Offered => {
                self.phase = Phase::Configure;
                return Ok(Some(Action::Offered { round }));
            }
            Phase::Configure | Phase::Begin if samples.is_empty() => self.phase = Phase::Decline,
            Phase::Configure => {
                if let Weighting::Given(own) = trainer.training().weighting() {
                    self.class_weights = own;
                }
                work.configure(offer, trainer, samples.len(), self.class_weights, cache)?;
                self.fetch(Message::Model);
            }
            #[cfg(feature = "personal")]
            Phase::LoadPersonal => {
                let has_history = work.holder.accepted.round > 0;
                if work.load_personal(trainer, cache)? {
                    self.model_is_whole();
                } else {
                    self.fetch(Message::Personal);
                    return Ok(has_history.then_some(Action::PersonalLost));
                }
            }
            Phase::Load => {
                let missing = work.load(trainer, cache)?;
                self.phase = Phase::Begin;
                if missing.correction {
                    self.fetch(Message::State);
                }
                return Ok(missing.optimizer_state.then_some(Action::StateLost));
            }
            Phase::Begin => {
                // Rows may have come or gone during the download.
                work.configure(offer, trainer, samples.len(), self.class_weights, cache)?;
                work.begin(trainer, samples.len(), cache)?;
                self.phase = Phase::Train;
            }
            Phase::Train => {
                self.phase = if trainer.step(samples)? { Phase::Train } else { Phase::Finish };
                return Ok(Some(Action::Trained));
            }
            Phase::Finish => {
                let update = work.finish(trainer, cache)?;
                self.start(Transfer::up(self.head(Message::Update), update));
            }
            Phase::Decline => {
                let update = Outgoing::new(work.fields(), 0, &mut |_, _| Ok(()))?;
                self.start(Transfer::up(self.head(Message::Update), update));
            }
        }
        Ok(None)
    }

    fn check_in(&mut self) -> Result<()> {
        let Device { id, fingerprint, client, .. } = self.device;
        let fields = Fields::EMPTY
            .with_id(id)
            .with(Field::Fingerprint, fingerprint)
            .with(Field::Arithmetic, ARITHMETIC_VERSION)
            .with(Field::Wish, client.map_or(0, |client| client + 1))
            .with(Field::Retire, self.retiring);
        let hello = Outgoing::new(fields, 0, &mut |_, _| Ok(()))?;
        self.hello = hello.checksum();
        self.start(Transfer::up(self.head(Message::Hello), hello));
        Ok(())
    }

    fn offered(&mut self, now: u64) {
        let before = core::mem::replace(&mut self.work, Work::new(&self.offer)).holder;
        let Work { holder, turn, .. } = self.work;
        if holder.accepted.round > 0 && holder.accepted != before.accepted {
            self.news = Some(Ok(Action::Accepted { round: holder.accepted.round }));
        }
        match (turn.round, self.offer[Field::Final]) {
            (0, _) => self.sleep(now, self.offer.count(Field::Wait)),
            (_, 0) => self.phase = Phase::Offered,
            _ if self.result == Some((holder.run, turn.round)) => self.phase = Phase::Decline,
            _ => self.fetch(Message::Model),
        }
    }

    #[cfg_attr(not(feature = "personal"), expect(unused_variables))]
    fn downloaded(&mut self, message: Message, trainer: &Trainer) {
        match message {
            Message::State => self.phase = Phase::Begin,
            #[cfg(feature = "personal")]
            Message::Model if work::has_personal(trainer) => self.phase = Phase::LoadPersonal,
            _ => self.model_is_whole(),
        }
    }

    /// Once the trainer's weights are θ and the personal ones.
    fn model_is_whole(&mut self) {
        let round = self.work.turn.round;
        let is_final = self.offer[Field::Final] != 0;
        (self.phase, self.news) = match is_final {
            false => (Phase::Load, Some(Ok(Action::Model { round }))),
            // The empty update tells the coordinator that it need not wait for this device.
            true => (Phase::Decline, Some(Ok(Action::Finished { rounds: round - 1 }))),
        };
        self.result = is_final.then_some((self.work.holder.run, round));
    }

    fn stopped(&mut self, now: u64, message: Message, status: Status) {
        let sleep = match (message, status) {
            (Message::Hello, Status::Received) => return self.fetch(Message::Offer),
            (Message::Update, Status::Received) => return self.sleep(now, self.offer.count(Field::Wait)),
            (_, Status::Received | Status::Unknown) => return self.sleep(now, self.device.timeout),
            (_, Status::Late | Status::Rejected) => self.offer.count(Field::Wait),
            _ => self.device.longest_sleep,
        };
        self.news = Some(Ok(Action::Refused(status)));
        self.sleep(now, sleep);
    }

    fn head(&self, message: Message) -> Head {
        let Work { holder, turn, .. } = &self.work;
        let head = match message {
            Message::Hello | Message::Offer => Head::of_handshake(message, &self.device.id),
            _ => Head::new(message, holder.run, turn.client, turn.round),
        };
        Head { exchange: (self.transfer.head().exchange + 1) % 32, ..head }
    }

    fn fetch(&mut self, message: Message) {
        self.start(Transfer::down(self.head(message)));
    }

    fn start(&mut self, transfer: Transfer) {
        (self.transfer, self.phase) = (transfer, Phase::Transfer);
    }

    fn sleep(&mut self, now: u64, duration: u32) {
        // Never 0, so that a poll at the same time says that the exchange is over.
        self.phase = Phase::Asleep { until: now.saturating_add(duration.max(1).into()) };
    }
}

fn check_download(message: &Incoming, payload_len: usize) -> Result<()> {
    message.check_known()?;
    Error::check_length("bytes of a download's payload", payload_len, message.payload_len())
}
