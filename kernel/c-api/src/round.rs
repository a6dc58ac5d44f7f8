//! A round, one batch at a time.

use core::ffi::c_void;

use fedkern::{ClientRule, Error, RoundStart, Samples, Trainer, Turn, Upload};

use crate::pointer::{Object, get, output};
use crate::status::{Fault, FedkernError, FedkernStatus, Result};
use crate::trainer::{Client, FedkernTrainer};

/// Whose round it is. These numbers key its shuffles and its dropout.
#[repr(C)]
pub struct FedkernTurn {
    /// The experiment's seed.
    pub seed: u64,
    /// The round, from 1.
    pub round: u32,
    /// The client's number, from 0.
    pub client: u32,
}

/// A device's rows, wherever it keeps them and in whatever type.
#[repr(C)]
pub struct FedkernSamples {
    /// Handed to `read`.
    pub context: *mut c_void,
    /// How many there are in this round. It may be 0, and `read` may then be null.
    pub rows: usize,
    /// Writes one row's features, unscaled, and its target. A class is its number. It returns 0, or a code of its own.
    /// Channels come first, but last for a model from TensorFlow Lite.
    pub read: Option<
        unsafe extern "C" fn(
            context: *mut c_void,
            row: usize,
            features: *mut f32,
            features_len: usize,
            target: *mut f32,
            target_len: usize,
        ) -> i32,
    >,
    /// May be null. It gives a number that changes whenever a row's index comes to mean another row, as in a ring that
    /// drops its oldest. A round or a score in which it changes fails.
    pub generation: Option<unsafe extern "C" fn(context: *mut c_void) -> u32>,
}

/// What a round came to.
#[repr(C)]
pub struct FedkernRoundInfo {
    /// The rows trained on, counted once for each pass.
    pub rows: u64,
    /// Their mean loss, without the correction, or 0 if there were none.
    pub loss: f32,
}

pub(crate) struct Round {
    samples: FedkernSamples,
    has_more: bool,
    /// What `fedkern_turn_begin` was given. Any other round follows the training's algorithm.
    pub rule: Option<ClientRule>,
}

pub(crate) const NO_ROUND: Error = Error::Order { rule: "no round has begun" };

impl FedkernSamples {
    /// Refuses rows that there is no way to read.
    pub(crate) unsafe fn copy_of(samples: *const Self) -> Result<Self> {
        match get("samples", samples)? {
            Self { rows: 1.., read: None, .. } => Err(Fault::Null("samples.read")),
            samples => Ok(Self { ..*samples }),
        }
    }
}

impl Samples for FedkernSamples {
    fn len(&self) -> usize {
        self.rows
    }

    fn read(&mut self, row: usize, features: &mut [f32], target: &mut [f32]) -> fedkern::Result<()> {
        // SAFETY: the contract.
        let code = self.read.map_or(-1, |read| unsafe {
            read(self.context, row, features.as_mut_ptr(), features.len(), target.as_mut_ptr(), target.len())
        });
        if code == 0 { Ok(()) } else { Err(Error::Sample { row, code }) }
    }

    fn generation(&self) -> u32 {
        // SAFETY: the contract.
        self.generation.map_or(0, |generation| unsafe { generation(self.context) })
    }
}

// Each of these is built into its two callers, so that an image holds only the rules that it can meet.
impl Client {
    #[inline(always)]
    pub(crate) unsafe fn begin(
        &mut self,
        rule: ClientRule,
        start: &mut impl RoundStart,
        turn: *const FedkernTurn,
        samples: *const FedkernSamples,
    ) -> Result<&mut Round> {
        self.check_whole()?;
        let &FedkernTurn { seed, round, client } = get("turn", turn)?;
        let samples = FedkernSamples::copy_of(samples)?;
        rule.begin(&mut self.trainer, Turn { seed, round, client }, samples.rows, start)?;
        Ok(self.round.insert(Round { has_more: samples.rows > 0, samples, rule: None }))
    }

    #[inline(always)]
    pub(crate) unsafe fn finish(
        &mut self,
        info: *mut FedkernRoundInfo,
        end_turn: impl FnOnce(&mut Trainer) -> fedkern::Result<Upload>,
    ) -> Result<Upload> {
        if self.round.as_ref().ok_or(NO_ROUND)?.has_more {
            return Err(Fault::order("the round has batches left"));
        }
        if !info.is_null() {
            let losses = self.trainer.losses();
            let tell = output("info", info)?;
            tell(FedkernRoundInfo { rows: losses.rows(), loss: losses.mean().unwrap_or(0.0) });
        }
        let upload = end_turn(&mut self.trainer)?;
        self.round = None;
        Ok(upload)
    }

    /// The rule of the training's algorithm.
    #[inline(always)]
    fn rule(&self) -> ClientRule {
        self.feddyn.map_or(ClientRule::FEDAVG, |feddyn| ClientRule::feddyn(feddyn.alpha()))
    }
}

/// Starts a round from the trainer's vectors: under FedDyn, the server's model and this client's state. It copies
/// `turn` and `samples`. A round with no rows changes no vector that lasts.
///
/// It is `fedkern_turn_begin` for the training's own algorithm with a plain upload, and takes less flash.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fedkern_round_begin(
    trainer: *mut FedkernTrainer,
    turn: *const FedkernTurn,
    samples: *const FedkernSamples,
    error: *mut FedkernError,
) -> FedkernStatus {
    FedkernTrainer::call(trainer, error, |client| {
        client.begin(client.rule(), &mut (), turn, samples).map(drop)
    })
}

/// Trains on the next batch, and tells whether `more` are left. A step that fails changes nothing, and can be tried
/// again.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fedkern_round_step(
    trainer: *mut FedkernTrainer,
    more: *mut bool,
    error: *mut FedkernError,
) -> FedkernStatus {
    step(trainer, more, error, |trainer, samples| trainer.step(samples))
}

/// The same for at most one micro-batch, for a watchdog or a radio stack. The bits are the same, and the two may be
/// mixed. Until a batch is whole, the weights are those from before it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fedkern_round_micro_step(
    trainer: *mut FedkernTrainer,
    more: *mut bool,
    error: *mut FedkernError,
) -> FedkernStatus {
    step(trainer, more, error, |trainer, samples| trainer.micro_step(samples))
}

#[inline(always)]
unsafe fn step(
    trainer: *mut FedkernTrainer,
    more: *mut bool,
    error: *mut FedkernError,
    train: impl FnOnce(&mut Trainer, &mut FedkernSamples) -> fedkern::Result<bool>,
) -> FedkernStatus {
    FedkernTrainer::call(trainer, error, |client| {
        let tell = output("more", more)?;
        let round = client.round.as_mut().ok_or(NO_ROUND)?;
        // With `?` the error would be copied around the `bool`, which links an unaligned `memcpy` of 700 bytes.
        match &train(&mut client.trainer, &mut round.samples) {
            Ok(more) => round.has_more = *more,
            Err(error) => return Err((*error).into()),
        }
        tell(round.has_more);
        Ok(())
    })
}

/// Ends a round that has no batches left. The shared weights are then the update to send. All else is the
/// client's new state, to be saved only once the server has accepted that update. `info` may be null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fedkern_round_finish(
    trainer: *mut FedkernTrainer,
    info: *mut FedkernRoundInfo,
    error: *mut FedkernError,
) -> FedkernStatus {
    FedkernTrainer::call(trainer, error, |client| {
        if client.round.as_ref().is_some_and(|round| round.rule.is_some()) {
            return Err(Fault::order("it takes fedkern_turn_finish"));
        }
        let rule = client.rule();
        // Callers of this function expect no refusal of their state. They leave that to the server.
        client.finish(info, |trainer| rule.finish_with(trainer, &mut (), |_| Ok(()))).map(drop)
    })
}

/// Gives up a round: between any two steps, or after its end if its update was refused. The trainer's vectors are
/// working copies, so it refuses to train from them or save them until they are loaded or written again.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fedkern_round_abandon(
    trainer: *mut FedkernTrainer,
    error: *mut FedkernError,
) -> FedkernStatus {
    FedkernTrainer::call(trainer, error, |client| {
        client.round = None;
        client.set_stale(true);
        Ok(())
    })
}
