//! A fleet's client.

use core::mem::MaybeUninit;
use core::ops::Range;

use fedkern::link::{Action, Cache, Client, Device, Status};

use crate::budget::FedkernBudget;
use crate::kept::FedkernStamp;
use crate::model::FedkernModel;
use crate::pointer::{Object, Open, check_apart, get, output, slice, slice_mut, span};
use crate::round::FedkernSamples;
use crate::seal::{Claim, Lease, Route};
use crate::status::{Fault, FedkernError, FedkernStatus, Result, prepare, report};
use crate::store::{FedkernStore, region_len};
use crate::trainer::{self, FedkernTrainer};
use crate::training::FedkernTraining;
use crate::turn::FedkernRule;

/// The round is closed, or not open to this client.
pub const FEDKERN_REFUSAL_LATE: u32 = 2;
/// The update is bad.
pub const FEDKERN_REFUSAL_REJECTED: u32 = 3;
/// The client belongs to another gateway.
pub const FEDKERN_REFUSAL_FOREIGN: u32 = 4;
/// The model's fingerprint is not the run's.
pub const FEDKERN_REFUSAL_OTHER_MODEL: u32 = 5;
/// The arithmetic version is not the run's.
pub const FEDKERN_REFUSAL_OTHER_ARITHMETIC: u32 = 6;
/// The id may not take part.
pub const FEDKERN_REFUSAL_NOT_LISTED: u32 = 7;
/// The client number that it asks for, or any number, is not to be had.
pub const FEDKERN_REFUSAL_TAKEN: u32 = 8;
/// The device has left the run.
pub const FEDKERN_REFUSAL_RETIRED: u32 = 9;
/// One side needs something that the other's release lacks.
pub const FEDKERN_REFUSAL_UNSUPPORTED: u32 = 10;
/// The coordinator takes this device only over a sealed link.
pub const FEDKERN_REFUSAL_UNSEALED: u32 = 11;
/// The coordinator holds no fleet key that the device's key comes from.
pub const FEDKERN_REFUSAL_OTHER_KEY: u32 = 12;
/// Another device that is running has the same id.
pub const FEDKERN_REFUSAL_DUPLICATE: u32 = 13;

const _: () = assert!(
    FEDKERN_REFUSAL_LATE == Status::Late as u32
        && FEDKERN_REFUSAL_REJECTED == Status::Rejected as u32
        && FEDKERN_REFUSAL_FOREIGN == Status::Foreign as u32
        && FEDKERN_REFUSAL_OTHER_MODEL == Status::OtherModel as u32
        && FEDKERN_REFUSAL_OTHER_ARITHMETIC == Status::OtherArithmetic as u32
        && FEDKERN_REFUSAL_NOT_LISTED == Status::NotListed as u32
        && FEDKERN_REFUSAL_TAKEN == Status::Taken as u32
        && FEDKERN_REFUSAL_RETIRED == Status::Retired as u32
        && FEDKERN_REFUSAL_UNSUPPORTED == Status::Unsupported as u32
        && FEDKERN_REFUSAL_UNSEALED == Status::Unsealed as u32
        && FEDKERN_REFUSAL_OTHER_KEY == Status::OtherKey as u32
        && FEDKERN_REFUSAL_DUPLICATE == Status::Duplicate as u32
);

/// Who a device is, and what its link can do. A number that is 0 takes its default.
#[repr(C)]
pub struct FedkernDevice {
    /// An id that no other device has.
    pub id: [u8; 16],
    /// Whether it asks for `client` as its number, or takes any.
    pub has_client: bool,
    /// The number that it asks for.
    pub client: u32,
    /// The longest frame that its link carries. The default and the least is 20 bytes.
    pub frame_len: u16,
    /// The most frames that it sends, or can take in, without a pause. The default is 1.
    pub window: u8,
    /// How long it listens for an answer. The default is a second.
    pub timeout_ms: u32,
    /// The longest that it sleeps while nobody answers, and its sleep after a refusal. The default is a minute.
    pub longest_sleep_ms: u32,
    /// A number that differs after each reset, such as a random one, or 0. From it the coordinator can tell two devices
    /// that were given the same id. A sealed client draws its own.
    pub boot: u32,
    /// Bounds each poll to one micro-batch, one page's erase or one page's writes, for a watchdog or a radio stack.
    /// Otherwise a poll may train a whole batch, or save a whole slot. The bits are the same.
    pub short_calls: bool,
    /// An open budget, which the client goes on using, or null. With one it takes part only in rounds whose noise it adds
    /// itself, and without one only in the others.
    pub budget: *mut FedkernBudget,
}

impl FedkernDevice {
    /// Not inlined, so that its copies are off the stack while a client is made.
    #[inline(never)]
    pub(crate) unsafe fn device(&self, model: *const FedkernModel) -> Result<Device> {
        fn unless_zero<T: Default + PartialEq>(
            device: Device,
            value: T,
            set: fn(Device, T) -> Device,
        ) -> Device {
            if value == T::default() { device } else { set(device, value) }
        }
        let mut device = Device::new(self.id, FedkernModel::shared(model)?.fingerprint);
        device = if self.has_client { device.client(self.client) } else { device };
        device = unless_zero(device, self.frame_len, Device::frame_len);
        device = unless_zero(device, self.window, Device::window);
        device = unless_zero(device, self.timeout_ms, Device::timeout);
        device = unless_zero(device, self.longest_sleep_ms, Device::longest_sleep);
        Ok(device.boot(self.boot).short_calls(self.short_calls))
    }
}

/// What `fedkern_client_poll` asks for or reports. Except to listen or sleep, poll again at once. More may be added.
#[repr(i32)]
pub enum FedkernActionKind {
    /// A batch was trained, or some other work done.
    FedkernWorking = 0,
    /// Send the first `value` bytes of the buffer as one frame.
    FedkernSend = 1,
    /// Wait for a frame, at the longest until the time `value`.
    FedkernListen = 2,
    /// Nothing is due until the time `value`, and the radio may be off.
    FedkernSleep = 3,
    /// The device is asked to take part in round `value`. It will, unless it now declines.
    FedkernOffered = 4,
    /// Until the next poll, the trainer's weights are the model that round `value` starts from.
    FedkernModelArrived = 5,
    /// The update of round `value` counted. After a reset this is said again of the last one.
    FedkernAccepted = 6,
    /// The store has lost the optimiser's kept state, which starts again from zero.
    FedkernStateLost = 7,
    /// The coordinator refused, and `value` is a `FEDKERN_REFUSAL_` number. The client tries again later.
    FedkernRefused = 8,
    /// The run is over after `value` rounds, and the trainer's weights are its result, with the device's own
    /// personal layers.
    FedkernFinished = 9,
    /// The store has lost the personal layers' weights, which start again from the model's starting weights.
    FedkernPersonalLost = 10,
    /// On a sealed link, something that anyone could have sent gave the `FEDKERN_REFUSAL_` number `value`. Log it, and
    /// act on nothing but `FEDKERN_REFUSED`, which there comes only sealed. The client tries again later.
    FedkernUnverified = 11,
    /// The offer's round `value` is older than one that the device has had in this run, so it is declined.
    FedkernOldRound = 12,
    /// A save failed where the store is only a cache. The round goes on, and the next one downloads more.
    FedkernStoreFailed = 13,
    /// This round needs the store, and was tried so often that it is declined to spare the flash.
    FedkernOutOfSaves = 14,
    /// The store has lost what sparse uploads had kept back, which starts again from zero.
    FedkernResidualLost = 15,
    /// The device has made all the uploads that its budget allows, so the round is declined.
    FedkernBudgetSpent = 16,
    /// The round would have the device add less noise than its budget demands, or none, so it is declined.
    FedkernTooLittleNoise = 17,
}

/// An action, and its number.
#[repr(C)]
pub struct FedkernAction {
    /// What it is.
    pub kind: FedkernActionKind,
    /// See each kind.
    pub value: u64,
}

/// Room for a fleet's client.
#[repr(C)]
pub struct FedkernClient {
    seal: u64,
    opaque: [u64; 167],
}

pub(crate) struct Linked {
    client: Client<Route>,
    fingerprint: u64,
    /// A plain client has none.
    claim: Option<Claim>,
    /// It may be null.
    budget: *mut FedkernBudget,
}

impl Object for FedkernClient {
    type Value = Linked;
    const NAME: &str = "client";
    const KEY: u64 = u64::from_le_bytes(*b"fkclient");
}

impl From<Action> for FedkernAction {
    fn from(action: Action) -> Self {
        use FedkernActionKind::*;
        let (kind, value) = match action {
            Action::Send { len } => (FedkernSend, len as u64),
            Action::Listen { until } => (FedkernListen, until),
            Action::Sleep { until } => (FedkernSleep, until),
            Action::Offered { round, .. } => (FedkernOffered, round.into()),
            Action::Model { round } => (FedkernModelArrived, round.into()),
            Action::Accepted { round } => (FedkernAccepted, round.into()),
            Action::StateLost => (FedkernStateLost, 0),
            Action::PersonalLost => (FedkernPersonalLost, 0),
            Action::Refused(status) => (FedkernRefused, status as u64),
            Action::Finished { rounds } => (FedkernFinished, rounds.into()),
            Action::Unverified(status) => (FedkernUnverified, status as u64),
            Action::OldRound { round, .. } => (FedkernOldRound, round.into()),
            Action::StoreFailed => (FedkernStoreFailed, 0),
            Action::OutOfSaves => (FedkernOutOfSaves, 0),
            Action::ResidualLost => (FedkernResidualLost, 0),
            Action::BudgetSpent => (FedkernBudgetSpent, 0),
            Action::TooLittleNoise => (FedkernTooLittleNoise, 0),
            _ => (FedkernWorking, 0),
        };
        Self { kind, value }
    }
}

impl Linked {
    #[inline(always)]
    pub unsafe fn set_up<'a>(
        room: &'a mut MaybeUninit<Self>,
        device: &Device,
        budget: *mut FedkernBudget,
        model: *const FedkernModel,
        route: Route,
        claim: Option<Claim>,
    ) -> Result<&'a mut Self> {
        let fingerprint = FedkernModel::shared(model)?.fingerprint;
        device.check()?;
        if !budget.is_null() {
            FedkernBudget::shared(budget)?;
        }
        let linked = room.as_mut_ptr();
        (&raw mut (*linked).fingerprint).write(fingerprint);
        (&raw mut (*linked).claim).write(claim);
        (&raw mut (*linked).budget).write(budget);
        build_client(&mut *(&raw mut (*linked).client).cast(), device, route);
        // SAFETY: each field is written.
        Ok(room.assume_init_mut())
    }

    /// Takes any seal for a call of this `client`, which uses a `frame`.
    unsafe fn lease(&mut self, client: *const FedkernClient, frame: &Range<usize>) -> Result<Option<Lease>> {
        let claim = self.claim.as_mut().filter(|_| cfg!(feature = "seal"));
        claim.map(|claim| claim.lease(client, frame)).transpose()
    }

    /// Takes any budget for a poll, which writes a `frame`. A client whose budget is gone does not go on without it.
    unsafe fn open_budget(&self, frame: &Range<usize>) -> Result<Option<Open<FedkernBudget>>> {
        if !cfg!(feature = "budget") || self.budget.is_null() {
            return Ok(None);
        }
        check_apart("frame", frame, &[&span(self.budget, 1)])?;
        FedkernBudget::open(self.budget).map(Some)
    }

    /// Refuses a trainer that has another model, or a round of its own.
    fn check_trainer(&self, trainer: &trainer::Client) -> Result<()> {
        trainer.check_between_rounds()?;
        if self.fingerprint != trainer.fingerprint {
            return Err(Fault::order("the client must be set up with the trainer's model"));
        }
        Ok(())
    }
}

/// As this cannot fail, and nothing else can reach the `room`, the compiler builds the client there and not on the stack.
#[inline(never)]
fn build_client(room: &mut MaybeUninit<Client<Route>>, device: &Device, route: Route) {
    room.write(Client::unchecked(*device, route));
}

/// Gives the bytes of the region that a client's store needs under that `rule`, in flash of that word and page.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fedkern_client_region_len(
    model: *const FedkernModel,
    training: *const FedkernTraining,
    rule: *const FedkernRule,
    word: u32,
    page: u32,
    len: *mut u32,
    error: *mut FedkernError,
) -> FedkernStatus {
    report(error, || {
        let model = FedkernModel::shared(model)?.model();
        let training = get("training", training)?.training()?;
        let rule = get("rule", rule)?.rule()?;
        rule.check_settings()?;
        let parts = Client::stored_parts_for(&model, &training, &rule);
        output("len", len)?(region_len(word, page, |geometry| geometry.region_len(&parts))?);
        Ok(())
    })
}

/// Sets up a client that checks in at its first poll. It copies `device`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fedkern_client_init(
    client: *mut FedkernClient,
    device: *const FedkernDevice,
    model: *const FedkernModel,
    error: *mut FedkernError,
) -> FedkernStatus {
    FedkernClient::call_init(client, error, |room| {
        let device = get("device", device)?;
        Linked::set_up(room, &device.device(model)?, device.budget, model, Route::PLAIN, None)
    })
}

/// Does the next bounded piece of work, and says what to do next. `now` is in milliseconds, on any clock that does
/// not run backwards. `frame` holds the device's longest frame. The trainer and the store are the client's alone;
/// without a `store` it fetches its state in every round.
///
/// If the round fails, as on settings that the arena has no room for, the client declines it. Polling can go on.
/// In a round whose noise the device adds, polling must go on after a row has failed: the client then sends noise alone.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fedkern_client_poll(
    client: *mut FedkernClient,
    now: u64,
    trainer: *mut FedkernTrainer,
    samples: *const FedkernSamples,
    store: *mut FedkernStore,
    frame: *mut u8,
    frame_len: usize,
    action: *mut FedkernAction,
    error: *mut FedkernError,
) -> FedkernStatus {
    let prepared = prepare(error, move || {
        let objects = [&span(client, 1), &span(trainer, 1), &span(store, 1), &span(action, 1)];
        let mut linked = FedkernClient::open(client)?;
        let trainer = FedkernTrainer::open(trainer)?;
        linked.check_trainer(&trainer)?;
        let tell = output("action", action)?;
        FedkernSamples::copy_of(samples)?;
        check_apart("frame", &span(frame, frame_len), &objects)?;
        trainer.check_outside_arena("frame", &span(frame, frame_len))?;
        let frame = slice_mut("frame", frame, frame_len)?;
        let store = if store.is_null() { None } else { Some(FedkernStore::open(store)?) };
        store.as_ref().map_or(Ok(()), |opened| opened.check_fingerprint(trainer.fingerprint))?;
        let lease = linked.lease(client, &span(frame.as_ptr(), frame_len))?;
        let budget = linked.open_budget(&span(frame.as_ptr(), frame_len))?;
        Ok((linked, trainer, store, budget, frame, tell, lease))
    });
    let (mut linked, mut trainer, mut store, mut budget, frame, tell, _lease) = match prepared {
        Ok(arguments) => arguments,
        Err(status) => return status,
    };
    // SAFETY: it was checked above, and is copied only now to keep this frame small.
    let mut samples = samples.read();
    let cache: &mut dyn Cache = match &mut store {
        Some(opened) => &mut opened.store,
        None => &mut (),
    };
    let cache = match &mut budget {
        Some(budget) => budget.around(cache),
        None => cache,
    };
    let outcome = linked.client.poll(now, &mut trainer.trainer, &mut samples, cache, frame);
    conclude_poll(&outcome, &mut trainer, tell, error)
}

/// Like the checks before a poll, it is apart to keep the frame above the client small.
#[inline(never)]
unsafe fn conclude_poll(
    outcome: &fedkern::Result<Action>,
    trainer: &mut trainer::Client,
    tell: impl FnOnce(FedkernAction),
    error: *mut FedkernError,
) -> FedkernStatus {
    report(error, || {
        let action = (*outcome)?;
        match action {
            Action::Offered { .. } | Action::Trained => trainer.set_stale(true),
            Action::Model { .. } | Action::Finished { .. } => trainer.set_only_weights_fresh(),
            _ => {}
        }
        tell(action.into());
        Ok(())
    })
}

/// Takes a frame. One that is damaged, stale or another device's is ignored. Poll after each.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fedkern_client_receive(
    client: *mut FedkernClient,
    now: u64,
    frame: *const u8,
    frame_len: usize,
    trainer: *mut FedkernTrainer,
    error: *mut FedkernError,
) -> FedkernStatus {
    let objects = [&span(client, 1), &span(trainer, 1)];
    FedkernClient::call(client, error, |linked| {
        FedkernTrainer::change(trainer, |trainer| {
            linked.check_trainer(trainer)?;
            check_apart("frame", &span(frame, frame_len), &objects)?;
            trainer.check_outside_arena("frame", &span(frame, frame_len))?;
            let _lease = linked.lease(client, &span(frame, frame_len))?;
            let frame = slice("frame", frame, frame_len)?;
            // No offer comes before a run's result, or a model that is only followed.
            if linked.client.is_fetching_model() {
                trainer.set_stale(true);
            }
            linked.client.receive(now, frame, &mut trainer.trainer);
            Ok(())
        })
    })
}

/// Gives the client's number in the run, once it has had an offer.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fedkern_client_number(
    client: *const FedkernClient,
    number: *mut u32,
    error: *mut FedkernError,
) -> FedkernStatus {
    report(error, || {
        let tell = output("number", number)?;
        let number = FedkernClient::shared(client)?.client.number();
        tell(number.ok_or(Fault::order("the client has had no offer yet"))?);
        Ok(())
    })
}

/// Gives the run and the round of the newest model that the client has had. At `FEDKERN_MODEL_ARRIVED` and
/// `FEDKERN_FINISHED` that is the one in the trainer.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fedkern_client_stamp(
    client: *const FedkernClient,
    stamp: *mut FedkernStamp,
    error: *mut FedkernError,
) -> FedkernStatus {
    report(error, || {
        let tell = output("stamp", stamp)?;
        let newest = FedkernClient::shared(client)?.client.stamp();
        tell(FedkernStamp::of(newest.ok_or(Fault::order("the client has had no model yet"))?));
        Ok(())
    })
}

/// Tells the client, after a reset, of the model that the device has kept. It then takes no older round of that run,
/// and does not fetch that model again only to follow.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fedkern_client_has_had(
    client: *mut FedkernClient,
    stamp: *const FedkernStamp,
    error: *mut FedkernError,
) -> FedkernStatus {
    FedkernClient::call(client, error, |linked| {
        linked.client.has_had(get("stamp", stamp)?.stamp());
        Ok(())
    })
}

/// Says whether the client also fetches each newer model while it is not chosen, or has declined. At first it does not.
/// Each comes as `FEDKERN_MODEL_ARRIVED`. While one is on its way, the trainer refuses to give or use its weights.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fedkern_client_follow(
    client: *mut FedkernClient,
    follows: bool,
    error: *mut FedkernError,
) -> FedkernStatus {
    tell(client, error, |client| client.follow(follows))
}

/// Changes the device's longest frame, as when a radio has agreed on another. The least is 20 bytes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fedkern_client_set_frame_len(
    client: *mut FedkernClient,
    frame_len: u16,
    error: *mut FedkernError,
) -> FedkernStatus {
    FedkernClient::call(client, error, |linked| Ok(linked.client.set_frame_len(frame_len)?))
}

unsafe fn tell(
    client: *mut FedkernClient,
    error: *mut FedkernError,
    call: impl FnOnce(&mut Client<Route>),
) -> FedkernStatus {
    FedkernClient::call(client, error, |linked| {
        call(&mut linked.client);
        Ok(())
    })
}

/// Gives up the round that was offered, at any time before its upload. The coordinator then does not wait.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fedkern_client_decline(
    client: *mut FedkernClient,
    error: *mut FedkernError,
) -> FedkernStatus {
    tell(client, error, Client::decline)
}

/// Leaves the run for good. It is done at `FEDKERN_REFUSED` with `FEDKERN_REFUSAL_RETIRED`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fedkern_client_retire(
    client: *mut FedkernClient,
    error: *mut FedkernError,
) -> FedkernStatus {
    tell(client, error, Client::retire)
}

/// Ends a sleep early, as when a gateway comes within reach.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fedkern_client_wake(
    client: *mut FedkernClient,
    error: *mut FedkernError,
) -> FedkernStatus {
    tell(client, error, Client::wake)
}
