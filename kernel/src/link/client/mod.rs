//! A device's side of a fleet, as firmware calls it.

#[cfg(feature = "budget")]
mod budget;
mod cache;
mod channel;
mod device;
mod machine;
mod saves;
#[cfg(feature = "seal")]
mod seal;
mod transfer;
mod work;

#[cfg(feature = "budget")]
pub use budget::{Budget, NoiseSource};
#[cfg(feature = "budget")]
pub use cache::Budgeted;
pub use cache::Cache;
#[cfg(all(test, feature = "budget"))]
pub(super) use cache::Spending;
pub use channel::{Channel, Plain, Sealing};
pub use device::{Action, Device};
use machine::Machine;
#[cfg(feature = "seal")]
pub use seal::Seal;

use super::{Geometry, Stamp};
use crate::{ClientRule, Model, Result, Samples, Trainer, Training};

#[cfg(any(feature = "seal", feature = "budget"))]
const REPEATED: crate::Error =
    crate::Error::Order { rule: "the source of randomness must not repeat itself" };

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
///         match client.poll(radio.now(), trainer, rows, &mut (), &mut frame) {
///             Ok(Action::Send { len }) => radio.send(&frame[..len]),
///             Ok(Action::Listen { until }) => {
///                 if let Some(len) = radio.receive(until, &mut frame) {
///                     client.receive(radio.now(), &frame[..len], trainer);
///                 }
///             }
///             Ok(Action::Sleep { until }) => radio.sleep(until),
///             // Log an error, but go on: the next polls decline its round.
///             _ => {}
///         }
///     }
/// }
/// ```
#[derive(Clone, Debug)]
pub struct Client<C = Plain> {
    machine: Machine,
    channel: C,
}

impl Client {
    /// A client that checks in at its first poll. Whoever reaches its link can read and change what it sends and takes;
    /// the feature `seal` adds `Client::sealed`.
    #[inline(always)]
    pub fn new(device: Device) -> Result<Self> {
        Self::over(device, Plain)
    }

    /// The floats in each part that a client may store, for [`Geometry::region_len`]. The first also stands for any
    /// personal weights, and their slot's longer header. For a sparse or private rule, take
    /// [`stored_parts_for`](Self::stored_parts_for).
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

    /// The floats that a client may store under that rule, for [`Geometry::region_len`]: those of each
    /// [`Part`](super::Part) in turn, and 0 for the rest that a slot can list.
    ///
    /// ```
    /// use fedkern::link::{Client, Geometry};
    /// use fedkern::*;
    ///
    /// const MODEL: Model = model![Layer::input(Shape::new([99])), Layer::linear(10)];
    /// const TRAINING: Training = Training::new(Loss::CrossEntropy, Optimizer::sgd(0.1));
    /// const PARTS: [usize; 13] = Client::stored_parts_for(&MODEL, &TRAINING, &ClientRule::FEDAVG.sparse(10));
    /// // θ, the residual and its candidate take 4,000 bytes each, in each of two slots.
    /// assert_eq!(Geometry::new(4, 4096).region_len(&PARTS), 2 * 3 * 4096);
    /// ```
    pub const fn stored_parts_for(model: &Model, training: &Training, rule: &ClientRule) -> [usize; 13] {
        let shared = model.shared_len();
        let theta = if rule.needs_model() { shared } else { 0 };
        let correction = if training.corrected { shared } else { 0 };
        let kept = training.kept_state_len(model.trained_len());
        let personal = model.personal_len();
        let residual = if rule.top().is_some() { shared } else { 0 };
        [theta, 0, kept, correction, kept, personal, personal, residual, residual, 0, 0, 0, 0]
    }
}

impl<C: Channel> Client<C> {
    #[doc(hidden)] // For C, which chooses its channel at run time.
    #[inline(always)]
    pub fn over(device: Device, channel: C) -> Result<Self> {
        device.check()?;
        Ok(Self::unchecked(device, channel))
    }

    #[doc(hidden)] // For C, which checks first. What cannot fail is built in place, and not on the stack.
    #[inline(always)]
    pub fn unchecked(device: Device, channel: C) -> Self {
        Self { machine: Machine::new(device), channel }
    }

    /// Its number in the run, once it has had an offer.
    pub fn number(&self) -> Option<u32> {
        self.machine.number()
    }

    /// The run and the round of the newest model that it has had. At [`Action::Model`] and [`Action::Finished`] that is
    /// the one in the trainer.
    pub fn stamp(&self) -> Option<Stamp> {
        self.machine.newest
    }

    /// Tells it, after a reset, of the model that the device has kept. It then takes no older round of that run, and
    /// does not fetch that model again only to [follow](Self::follow).
    pub fn has_had(&mut self, stamp: Stamp) {
        self.machine.newest = Some(stamp);
    }

    /// Whether it also fetches each newer model while it is not chosen, or has declined. At first it does not.
    ///
    /// Each comes as an [`Action::Model`]. To fetch just one, turn this off again there.
    pub fn follow(&mut self, follows: bool) {
        self.machine.follows = follows;
    }

    /// Changes the [longest frame](Device::frame_len), as when a radio has agreed on another.
    pub fn set_frame_len(&mut self, frame_len: u16) -> Result<()> {
        let device = self.machine.device.frame_len(frame_len);
        device.check()?;
        self.machine.device = device;
        Ok(())
    }

    /// Does the next bounded piece of work. `frame` holds at least the device's [frame length](Device::frame_len).
    ///
    /// A device with no rows declines. So does one whose round fails, as on settings that its arena has no room
    /// for, or a flash that fails: the error is given once, and polling can go on.
    ///
    /// In a round whose noise the device adds, that would tell of the rows. There it sends noise alone if it has none,
    /// or if one of them fails. That error is given too, and polling must go on.
    pub fn poll(
        &mut self,
        now: u64,
        trainer: &mut Trainer,
        samples: &mut dyn Samples,
        cache: &mut dyn Cache,
        frame: &mut [u8],
    ) -> Result<Action> {
        self.machine.poll(now, trainer, samples, cache, &mut self.channel.sealing(), frame)
    }

    /// Whether a frame that comes now may change the trainer's weights.
    #[doc(hidden)] // For C, which tracks whether they are whole.
    pub fn is_fetching_model(&self) -> bool {
        self.machine.is_fetching_model()
    }

    /// Takes a frame. One that is damaged, stale or another device's is ignored. Poll after each.
    pub fn receive(&mut self, now: u64, frame: &[u8], trainer: &mut Trainer) {
        self.machine.receive(now, frame, trainer, &mut self.channel.sealing());
    }

    /// Gives up the round that was offered, at any time before its upload. The coordinator then does not wait.
    pub fn decline(&mut self) {
        self.machine.decline();
    }

    /// Leaves the run for good. It is done at [`Action::Refused`] with [`Status::Retired`](super::Status::Retired).
    pub fn retire(&mut self) {
        self.machine.retire();
    }

    /// Ends a sleep early, as when a gateway comes within reach.
    pub fn wake(&mut self) {
        self.machine.wake();
    }
}
