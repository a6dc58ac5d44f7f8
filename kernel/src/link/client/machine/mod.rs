//! The device's state machine: check in, fetch θ, train, upload, sleep.
//!
//! A message takes some 400 bytes. Whatever builds one is `#[inline(never)]`, so that none lies on the stack under the
//! trainer, the quantiser or the store.

mod check_in;

use super::channel::MaybeSeal;
use super::saves::Saves;
use super::transfer::{Destination, End, Transfer};
use super::work::Work;
#[cfg(feature = "budget")]
use super::work::budget_of;
use super::{Action, Cache, Device};
use crate::link::wire::{Field, Fields, Frame, Head, Incoming, Message, Offer};
use crate::link::{Stamp, Status};
use crate::train::Weighting;
use crate::{Error, Result, Samples, Trainer};

#[derive(Clone, Debug)]
pub(super) struct Machine {
    pub device: Device,
    /// The newest model that it has had.
    pub newest: Option<Stamp>,
    pub follows: bool,
    phase: Phase,
    transfer: Transfer,
    /// Its round is 0 once only a model is left to fetch.
    offer: Offer,
    work: Work,
    saves: Saves,
    /// The checksum of the last hello.
    hello: u64,
    /// What `receive` found, for the next poll to give.
    news: Option<Result<Action>>,
    /// Whether the newest model is a run's result.
    has_result: bool,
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
    /// A welcome has come, and is yet to be verified.
    Welcomed,
    /// An offer has come, which the caller has not heard of.
    Offered,
    Configure,
    /// θ has come, and the personal layers are yet to be filled.
    #[cfg(feature = "personal")]
    LoadPersonal,
    Load,
    /// What the round starts from goes into the store.
    SaveStart,
    Begin,
    Train,
    /// The noise's key is to be drawn.
    #[cfg(feature = "budget")]
    Spend,
    /// The upload goes into the budget's count, before any noise is made.
    #[cfg(feature = "budget")]
    Count,
    Finish,
    /// The update is ready, and waits for its candidate to be in the store.
    SaveCandidate,
    /// An update without weights is to be sent.
    Decline,
}

impl Machine {
    #[inline(always)] // So that C builds it in place.
    pub fn new(device: Device) -> Self {
        Self {
            device,
            newest: None,
            follows: false,
            phase: Phase::Asleep { until: 0 },
            transfer: Transfer::down(Head::of_handshake(Message::Offer, &device.id)),
            offer: Offer::NONE,
            work: Work::new(&Fields::EMPTY),
            saves: Saves::NONE,
            hello: 0,
            news: None,
            has_result: false,
            retiring: false,
            class_weights: &[],
        }
    }

    pub fn number(&self) -> Option<u32> {
        self.offer.exists().then_some(self.work.turn.client)
    }

    pub fn is_fetching_model(&self) -> bool {
        self.phase == Phase::Transfer
            && matches!(self.transfer.head().message, Message::Model | Message::Personal)
    }

    pub fn poll(
        &mut self,
        now: u64,
        trainer: &mut Trainer,
        samples: &mut dyn Samples,
        cache: &mut dyn Cache,
        seal: MaybeSeal,
        frame: &mut [u8],
    ) -> Result<Action> {
        Error::check_room("the buffer for a frame", self.device.frame_len.into(), frame.len())?;
        loop {
            if let Some(news) = self.news.take() {
                return news;
            }
            match self.advance(now, trainer, samples, cache, seal, frame) {
                Ok(Some(Action::Working)) if !self.device.short_calls => {}
                Ok(Some(action)) => return Ok(action),
                Ok(None) => {}
                Err(error) => {
                    match self.phase {
                        Phase::Asleep { .. } | Phase::Transfer => self.sleep(now, self.device.timeout),
                        _ => self.decline(),
                    }
                    return Err(error);
                }
            }
        }
    }

    pub fn receive(&mut self, now: u64, frame: &[u8], trainer: &mut Trainer, seal: MaybeSeal) {
        let (Phase::Transfer, Ok(frame)) = (self.phase, Frame::parse(frame)) else { return };
        let head = self.transfer.head();
        let (read, not_finite) = match self.transfer.receive(frame, now, &self.device, trainer, seal) {
            None => return,
            Some(End::Stopped(status)) => return self.stopped(now, status, seal),
            Some(End::Read { message, not_finite }) => (message, not_finite),
        };
        let len = Destination::of(head.message, trainer).map_or(0, |place| 4 * place.elements.len());
        let verdict = check_download(read, len, not_finite);
        let expected = match head.message {
            Message::Welcome => return self.phase = Phase::Welcomed,
            Message::Offer => read.fields()[Field::Echo] == self.hello,
            Message::Model | Message::Personal => {
                *read.fields() == self.work.fields().with(Field::Client, 0_u32)
            }
            _ => *read.fields() == self.work.fields(),
        };
        if !expected {
            return self.sleep(now, self.device.timeout);
        }
        if let code @ 1.. = read.fields().count(Field::Refusal) {
            self.news = Some(Ok(Action::Refused(Status::from_code(code))));
            return self.sleep(now, self.device.longest_sleep);
        }
        if head.message == Message::Offer {
            self.take_offer();
        } else if verdict.is_ok() {
            self.downloaded(head.message, trainer);
        }
        if let Err(error) = verdict {
            // It would only fetch the same again.
            self.offer[Field::Current] = 0;
            self.phase = Phase::Decline;
            self.news = Some(Err(error));
        }
    }

    pub fn decline(&mut self) {
        let downloads =
            matches!(self.transfer.head().message, Message::Model | Message::Personal | Message::State);
        match self.phase {
            Phase::Asleep { .. } | Phase::Welcomed => {}
            Phase::Transfer if !downloads => {}
            _ => self.phase = Phase::Decline,
        }
    }

    pub fn retire(&mut self) {
        self.retiring = true;
        self.phase = Phase::Asleep { until: 0 };
    }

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
        seal: MaybeSeal,
        frame: &mut [u8],
    ) -> Result<Option<Action>> {
        let Self { work, offer, saves, .. } = self;
        match self.phase {
            Phase::Asleep { until } if now < until => return Ok(Some(Action::Sleep { until })),
            Phase::Asleep { .. } => self.check_in(seal)?,
            Phase::Transfer => {
                let mut payload = |offset, out: &mut [u8]| work.payload(trainer, cache, offset, out);
                return self.transfer.poll(now, &self.device, &mut payload, seal, frame).map(Some);
            }
            Phase::Welcomed => {
                if seal.as_mut().is_some_and(|seal| seal.finish_handshake()) {
                    self.phase = Phase::Asleep { until: 0 };
                } else {
                    self.sleep(now, self.device.timeout);
                    return Ok(Some(Action::Unverified(Status::OtherKey)));
                }
            }
            Phase::Offered => return Ok(self.weigh_offer(cache)),
            Phase::Configure | Phase::Begin if samples.is_empty() && offer.noise().is_none() => {
                self.phase = Phase::Decline
            }
            Phase::Configure => {
                #[cfg(feature = "budget")]
                if let Some(budget) = cache.budget()
                    && let Some(refusal) = budget.refusal(offer.noise().unwrap_or(0.0))?
                {
                    self.phase = Phase::Decline;
                    return Ok(Some(refusal));
                }
                if let Weighting::Given(own) = trainer.training().weighting() {
                    self.class_weights = own;
                }
                work.configure(offer, trainer, samples.len(), self.class_weights, cache)?;
                saves.try_round(work.stamp(), now);
                if work.needs_store(trainer) && !saves.may_begin {
                    self.phase = Phase::Decline;
                    return Ok(Some(Action::OutOfSaves));
                }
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
                #[cfg(feature = "sparse")]
                if work.find_residual(trainer, cache)? {
                    self.news = Some(Ok(Action::ResidualLost));
                }
                let is_state_lost = work.load(trainer, cache, saves)?;
                self.phase = Phase::SaveStart;
                return Ok(is_state_lost.then_some(Action::StateLost));
            }
            Phase::SaveStart => {
                match work.save_step(trainer, cache, saves) {
                    Ok(true) => return Ok(Some(Action::Working)),
                    Ok(false) => {}
                    Err(error) => self.news = work.do_without_model(trainer, error)?.map(Ok),
                }
                self.phase = Phase::Begin;
                if work.lacks_correction {
                    self.fetch(Message::State);
                }
            }
            Phase::Begin => {
                // Rows may have come or gone during the download.
                work.configure(offer, trainer, samples.len(), self.class_weights, cache)?;
                work.begin(trainer, samples.len(), cache)?;
                self.phase = Phase::Train;
            }
            #[cfg(feature = "budget")]
            Phase::Train if work.adds_noise() => {
                self.train_under_noise(trainer, samples, cache)?;
                return Ok(Some(Action::Trained));
            }
            Phase::Train => {
                self.phase = if self.step(trainer, samples)? { Phase::Train } else { Phase::Finish };
                return Ok(Some(Action::Trained));
            }
            #[cfg(feature = "budget")]
            Phase::Spend => {
                budget_of(cache)?.begin()?;
                self.phase = Phase::Count;
            }
            #[cfg(feature = "budget")]
            Phase::Count => {
                if !budget_of(cache)?.step()? {
                    self.phase = Phase::Finish;
                }
                return Ok(Some(Action::Working));
            }
            Phase::Finish => {
                work.finish(trainer, cache)?;
                self.prepare_update(Some(trainer));
                let mut payload = |offset, out: &mut [u8]| self.work.payload(trainer, cache, offset, out);
                let receipt = self.transfer.read_through(&mut payload)?;
                self.work.begin_candidate(receipt, trainer, cache, &mut self.saves);
                self.phase = Phase::SaveCandidate;
            }
            Phase::SaveCandidate => {
                let outcome = work.save_step(trainer, cache, saves);
                if outcome == Ok(true) {
                    return Ok(Some(Action::Working));
                } else if work.needs_store(trainer) {
                    outcome?;
                }
                // Where the store is only a cache, the next round fetches the correction instead.
                self.phase = Phase::Transfer;
                return Ok(outcome.is_err().then_some(Action::StoreFailed));
            }
            Phase::Decline if offer[Field::Round] == 0 => self.rest(now),
            Phase::Decline => {
                self.prepare_update(None);
                self.start_without_payload()?;
            }
        }
        Ok(None)
    }

    /// Trains for as long as a poll may, and tells whether more is left.
    #[inline(always)]
    fn step(&self, trainer: &mut Trainer, samples: &mut dyn Samples) -> Result<bool> {
        if self.device.short_calls { trainer.micro_step(samples) } else { trainer.step(samples) }
    }

    /// To decline would tell which row is bad, so after one fails, noise alone is sent.
    #[cfg(feature = "budget")]
    #[inline(never)]
    fn train_under_noise(
        &mut self,
        trainer: &mut Trainer,
        samples: &mut dyn Samples,
        cache: &mut dyn Cache,
    ) -> Result<()> {
        match self.step(trainer, samples) {
            Ok(true) => return Ok(()),
            Ok(false) => {}
            Err(error) => {
                self.work.discard_training(trainer, cache)?;
                self.news = Some(Err(error));
            }
        }
        self.phase = Phase::Spend;
        Ok(())
    }

    #[cfg_attr(not(feature = "personal"), expect(unused_variables))]
    fn downloaded(&mut self, message: Message, trainer: &Trainer) {
        match message {
            Message::State => self.phase = Phase::Begin,
            #[cfg(feature = "personal")]
            Message::Model if trainer.has_personal_weights() => self.phase = Phase::LoadPersonal,
            _ => self.model_is_whole(),
        }
    }

    /// Once the trainer's weights are θ and the personal ones.
    fn model_is_whole(&mut self) {
        let round = self.work.turn.round;
        self.newest = Some(self.work.stamp());
        self.has_result = self.offer[Field::Final] != 0;
        let trains = !self.has_result && self.offer[Field::Round] != 0;
        // After a result, the empty update tells the coordinator that it need not wait for this device.
        self.phase = if trains { Phase::Load } else { Phase::Decline };
        let action =
            if self.has_result { Action::Finished { rounds: round - 1 } } else { Action::Model { round } };
        self.news = Some(Ok(action));
    }

    /// Anyone can forge a stop, so on a sealed link it decides nothing but when the device asks again.
    fn stopped(&mut self, now: u64, status: Status, seal: MaybeSeal) {
        let message = self.transfer.head().message;
        if let (Message::Hello, Status::Unknown, Some(seal)) = (message, status, &mut *seal) {
            seal.end_session();
        }
        let sleep = match (message, status) {
            (Message::Greeting, Status::Received) => return self.fetch(Message::Welcome),
            (Message::Hello, Status::Received) => return self.fetch(Message::Offer),
            (Message::Update, Status::Received) => return self.rest(now),
            (_, Status::Received | Status::Unknown) => return self.sleep(now, self.device.timeout),
            (_, Status::Late | Status::Rejected) => self.offer[Field::Wait],
            _ => self.device.longest_sleep,
        };
        self.news =
            Some(Ok(if seal.is_some() { Action::Unverified(status) } else { Action::Refused(status) }));
        self.sleep(now, sleep);
    }

    /// The head for a transfer that follows the last one, after the same hello.
    fn head(&self, message: Message) -> Head {
        let Work { holder, turn, .. } = &self.work;
        self.next_head(match message {
            Message::Welcome | Message::Offer => Head { message, ..self.transfer.head() },
            _ => Head::new(message, holder.run, turn.client, turn.round),
        })
    }

    fn next_head(&self, head: Head) -> Head {
        let Head { exchange, is_sealed, .. } = self.transfer.head();
        Head { exchange: (exchange + 1) % 32, is_sealed, ..head }
    }

    #[inline(never)]
    fn fetch(&mut self, message: Message) {
        self.start(Transfer::down(self.head(message)));
    }

    /// The update of that trainer, or one without weights. It is yet to be read through, so the phase stays.
    #[inline(never)]
    fn prepare_update(&mut self, trainer: Option<&Trainer>) {
        self.transfer = Transfer::up(self.head(Message::Update), self.work.update(trainer));
    }

    /// Starts to send the message that was prepared, and gives its checksum.
    fn start_without_payload(&mut self) -> Result<u64> {
        self.phase = Phase::Transfer;
        self.transfer.read_through(&mut |_, _| Ok(()))
    }

    #[cfg_attr(target_os = "none", inline(never))]
    fn start(&mut self, transfer: Transfer) {
        self.transfer = transfer;
        self.phase = Phase::Transfer;
    }

    fn sleep(&mut self, now: u64, duration: u32) {
        // Never 0, so that a poll at the same time says that the exchange is over.
        self.phase = Phase::Asleep { until: now.saturating_add(duration.max(1).into()) };
    }
}

fn check_download(message: &Incoming, payload_len: usize, not_finite: Option<usize>) -> Result<()> {
    message.check_known()?;
    Error::check_length("bytes of a download's payload", payload_len, message.payload_len())?;
    let fault = "a value is not finite";
    not_finite.map_or(Ok(()), |at| Err(Error::Malformed { what: "a download's payload", at, fault }))
}
