//! The model that a device keeps in flash, and predicts with.

use fedkern::Error;
use fedkern::link::{Keeping, KeptModel, Source, Stamp};

use crate::in_place::fill;
use crate::model::FedkernModel;
use crate::pointer::{Object, check_apart, get, output, slice, slice_mut, span};
use crate::status::{Fault, FedkernError, FedkernStatus, Result, report};
use crate::store::{FedkernFlash, region_len};
use crate::trainer::{FEDKERN_WEIGHTS, FedkernTrainer};

/// Names one model of a federation.
#[repr(C)]
pub struct FedkernStamp {
    /// The run that it comes from.
    pub run: u64,
    /// Its round in that run.
    pub round: u32,
}

impl FedkernStamp {
    pub(crate) fn of(Stamp { run, round }: Stamp) -> Self {
        Self { run, round }
    }

    pub(crate) fn stamp(&self) -> Stamp {
        Stamp { run: self.run, round: self.round }
    }
}

/// Room for a kept model: two slots of trained weights, so that power lost at any byte leaves the old or the new.
#[repr(C)]
pub struct FedkernKept {
    seal: u64,
    opaque: [u64; 75],
}

pub(crate) struct Kept {
    model: KeptModel<FedkernFlash>,
    fingerprint: u64,
    is_mapped: bool,
    /// What is being kept in steps.
    next: Option<(Stamp, Weights)>,
    keeping: Keeping,
}

#[derive(Clone, Copy)]
enum Weights {
    Trainer(*const FedkernTrainer),
    Array(*const f32, usize),
}

impl Object for FedkernKept {
    type Value = Kept;
    const NAME: &str = "kept";
    const KEY: u64 = u64::from_le_bytes(*b"fk  kept");
}

impl Kept {
    unsafe fn source<'a>(&self, weights: Weights) -> Result<Source<'a>> {
        match weights {
            Weights::Array(values, len) => Ok(Source::Slice(slice("weights", values, len)?)),
            Weights::Trainer(trainer) => {
                let client = FedkernTrainer::shared(trainer)?;
                if client.fingerprint != self.fingerprint {
                    return Err(Fault::order("a kept model must be opened with the trainer's model"));
                }
                client.check_between_rounds()?;
                client.check_fresh(FEDKERN_WEIGHTS as usize)?;
                Ok((&client.trainer).into())
            }
        }
    }

    unsafe fn begin(&mut self, stamp: *const FedkernStamp, weights: Weights) -> Result<()> {
        self.next = None;
        self.source(weights)?;
        self.keeping = Keeping::new();
        self.next = Some((get("stamp", stamp)?.stamp(), weights));
        Ok(())
    }

    unsafe fn step(&mut self) -> Result<bool> {
        let (stamp, weights) = self.next.take().ok_or(Fault::order("no model is being kept"))?;
        let source = self.source(weights)?;
        let has_more = self.model.keep_step(&mut self.keeping, stamp, source)?;
        self.next = has_more.then_some((stamp, weights));
        Ok(has_more)
    }

    unsafe fn keep(&mut self, stamp: *const FedkernStamp, weights: Weights) -> Result<()> {
        self.begin(stamp, weights)?;
        while self.step()? {}
        Ok(())
    }
}

/// Gives the bytes of the region that a kept model needs, in flash of that word and page.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fedkern_kept_region_len(
    model: *const FedkernModel,
    word: u32,
    page: u32,
    len: *mut u32,
    error: *mut FedkernError,
) -> FedkernStatus {
    report(error, || {
        let model = FedkernModel::shared(model)?.model();
        output("len", len)?(region_len(word, page, |geometry| geometry.kept_model_len(&model))?);
        Ok(())
    })
}

/// Finds and verifies the model in a region that it shares with nothing, and writes nothing. It copies `flash`. The
/// `tag` is as in `fedkern_store_open`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fedkern_kept_open(
    kept: *mut FedkernKept,
    flash: *const FedkernFlash,
    model: *const FedkernModel,
    tag: u32,
    error: *mut FedkernError,
) -> FedkernStatus {
    FedkernKept::call_init(kept, error, |room| {
        let (weights_len, fingerprint) = check_opening(flash, model)?;
        // SAFETY: the contract, and that check.
        let flash = &*flash;
        let kept = room.as_mut_ptr();
        fill(&raw mut (*kept).model, || {
            let region = flash.start..flash.end;
            KeptModel::unverified(FedkernFlash { ..*flash }, region, weights_len, fingerprint, tag)
        })?;
        (*kept).model.finish_opening()?;
        (&raw mut (*kept).fingerprint).write(fingerprint);
        (&raw mut (*kept).is_mapped).write(!flash.mapped.is_null());
        (&raw mut (*kept).next).write(None);
        (&raw mut (*kept).keeping).write(const { Keeping::new() });
        // SAFETY: each field is written.
        Ok(room.assume_init_mut())
    })
}

/// Gives the model's count of weights and its fingerprint. It is apart, to be off the stack while the flash is read.
#[inline(never)]
unsafe fn check_opening(flash: *const FedkernFlash, model: *const FedkernModel) -> Result<(usize, u64)> {
    let mapped = FedkernFlash::copy_of(flash)?.mapped;
    if !mapped.is_null() {
        get("flash.mapped", mapped.cast::<f32>())?;
    }
    let planned = FedkernModel::shared(model)?;
    Ok((planned.model().trained_len(), planned.fingerprint))
}

/// Gives the model's stamp. Without a whole model, the status is `FEDKERN_NOTHING_STORED`. The calls that give its
/// weights tell why: that, `FEDKERN_OTHER_MODEL`, `FEDKERN_UNKNOWN_VERSION` or `FEDKERN_DAMAGED`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fedkern_kept_stamp(
    kept: *const FedkernKept,
    stamp: *mut FedkernStamp,
    error: *mut FedkernError,
) -> FedkernStatus {
    report(error, || {
        let tell = output("stamp", stamp)?;
        tell(FedkernStamp::of(FedkernKept::shared(kept)?.model.stamp().ok_or(Error::NothingStored)?));
        Ok(())
    })
}

/// Gives the weights where they lie in `mapped` flash, for `fedkern_predict`. They were verified when they were opened or
/// kept, so this takes no time. They are good until the last step of keeping the next model, or an erase.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fedkern_kept_weights(
    kept: *const FedkernKept,
    weights: *mut *const f32,
    weights_len: *mut usize,
    error: *mut FedkernError,
) -> FedkernStatus {
    report(error, || {
        let tell_start = output("weights", weights)?;
        let tell_len = output("weights_len", weights_len)?;
        let kept = FedkernKept::shared(kept)?;
        if !kept.is_mapped {
            return Err(Fault::order("flash that is not mapped takes fedkern_kept_read"));
        }
        let found = kept.model.weights()?;
        tell_start(found.as_ptr());
        tell_len(found.len());
        Ok(())
    })
}

/// Verifies the weights and copies all of them, for flash that is not mapped.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fedkern_kept_read(
    kept: *mut FedkernKept,
    weights: *mut f32,
    weights_len: usize,
    error: *mut FedkernError,
) -> FedkernStatus {
    FedkernKept::call(kept, error, |opened| {
        check_apart("weights", &span(weights, weights_len), &[&span(kept, 1)])?;
        Ok(opened.model.read(slice_mut("weights", weights, weights_len)?)?)
    })
}

/// Checks the weights against their checksum again. If they have decayed, there is no model from then on.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fedkern_kept_verify(
    kept: *mut FedkernKept,
    error: *mut FedkernError,
) -> FedkernStatus {
    FedkernKept::call(kept, error, |kept| Ok(kept.model.verify()?))
}

/// Replaces the model with a trainer's weights, as at `FEDKERN_MODEL_ARRIVED` or `FEDKERN_FINISHED`.
///
/// Weights that are not finite give `FEDKERN_BAD_UPDATE`, and an older round of the same run `FEDKERN_OUT_OF_ORDER`.
/// Nothing is erased for those, or for the stamp and the weights that are there already.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fedkern_kept_save(
    kept: *mut FedkernKept,
    stamp: *const FedkernStamp,
    trainer: *const FedkernTrainer,
    error: *mut FedkernError,
) -> FedkernStatus {
    FedkernKept::call(kept, error, |kept| kept.keep(stamp, Weights::Trainer(trainer)))
}

/// The same with any trained weights of the model, such as a fine-tuning's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fedkern_kept_save_weights(
    kept: *mut FedkernKept,
    stamp: *const FedkernStamp,
    weights: *const f32,
    weights_len: usize,
    error: *mut FedkernError,
) -> FedkernStatus {
    FedkernKept::call(kept, error, |kept| kept.keep(stamp, Weights::Array(weights, weights_len)))
}

/// Starts `fedkern_kept_save` in steps, and gives up any that was under way. It goes on using the trainer, so do not
/// poll its client until the last step. A mix of two models is refused.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fedkern_kept_begin(
    kept: *mut FedkernKept,
    stamp: *const FedkernStamp,
    trainer: *const FedkernTrainer,
    error: *mut FedkernError,
) -> FedkernStatus {
    FedkernKept::call(kept, error, |kept| kept.begin(stamp, Weights::Trainer(trainer)))
}

/// Starts `fedkern_kept_save_weights` in steps. It goes on using the weights.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fedkern_kept_begin_weights(
    kept: *mut FedkernKept,
    stamp: *const FedkernStamp,
    weights: *const f32,
    weights_len: usize,
    error: *mut FedkernError,
) -> FedkernStatus {
    FedkernKept::call(kept, error, |kept| kept.begin(stamp, Weights::Array(weights, weights_len)))
}

/// Checks 64 weights, erases one page, or writes up to 256 bytes, and tells whether `more` steps are left. Until the
/// last, the old model is the kept one. After a step that fails, begin again.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fedkern_kept_step(
    kept: *mut FedkernKept,
    more: *mut bool,
    error: *mut FedkernError,
) -> FedkernStatus {
    FedkernKept::call(kept, error, |kept| {
        let tell = output("more", more)?;
        tell(kept.step()?);
        Ok(())
    })
}

/// Erases the model, after which any round can be kept.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fedkern_kept_erase(
    kept: *mut FedkernKept,
    error: *mut FedkernError,
) -> FedkernStatus {
    FedkernKept::call(kept, error, |kept| {
        kept.next = None;
        Ok(kept.model.erase()?)
    })
}
