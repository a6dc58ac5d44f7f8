//! A trainer and its vectors.

use core::ops::Range;

use fedkern::{FedDyn, Model, Simd, Trainer, Vector};

use crate::model::FedkernModel;
use crate::pointer::{Object, check_apart, get, output, slice, slice_mut, span};
use crate::round::Round;
use crate::status::{Fault, FedkernError, FedkernStatus, Result, report};
use crate::training::FedkernTraining;

/// The trained parameters, in PyTorch's order. Those of personal layers come after all the shared ones.
pub const FEDKERN_WEIGHTS: u32 = 0;
/// FedDyn's state for this client. It is as long as the shared weights under FedDyn, and otherwise empty.
pub const FEDKERN_CORRECTION: u32 = 1;
/// The optimiser's state.
pub const FEDKERN_STATE: u32 = 2;

/// Indexed by the constants above.
const VECTORS: [Vector; 3] = [Vector::Weights, Vector::Correction, Vector::State];

/// Room for a trainer.
#[repr(C)]
pub struct FedkernTrainer {
    seal: u64,
    opaque: [usize; 106],
}

pub(crate) struct Client {
    pub trainer: Trainer<'static>,
    pub feddyn: Option<FedDyn>,
    pub fingerprint: u64,
    pub round: Option<Round>,
    arena: Range<usize>,
    /// How much of the end of each vector holds nothing that can be trained from or saved.
    stale: [usize; VECTORS.len()],
}

impl Object for FedkernTrainer {
    type Value = Client;
    const NAME: &str = "trainer";
    const KEY: u64 = u64::from_le_bytes(*b"fk train");
}

impl Client {
    /// A trainer with no correction, whose weights are whole.
    pub fn ready(trainer: Trainer<'static>, fingerprint: u64, arena: Range<usize>) -> Self {
        Self { trainer, feddyn: None, fingerprint, round: None, arena, stale: [0; VECTORS.len()] }
    }

    pub fn check_between_rounds(&self) -> Result<()> {
        match self.round {
            None => Ok(()),
            Some(_) => Err(Fault::order("the round must be finished or abandoned first")),
        }
    }

    /// Refuses vectors that are not a client's state.
    pub fn check_whole(&self) -> Result<()> {
        self.check_between_rounds()?;
        (0..VECTORS.len()).try_for_each(|index| self.check_fresh(index))
    }

    /// Says whether the vectors that last between rounds must be set again.
    pub fn set_stale(&mut self, stale: bool) {
        let lasts = |vector| vector != Vector::State || self.trainer.training().keeps_state();
        self.stale =
            VECTORS.map(|vector| if stale && lasts(vector) { self.trainer.vector_len(vector) } else { 0 });
    }

    pub fn set_only_weights_fresh(&mut self) {
        self.set_stale(true);
        self.stale[FEDKERN_WEIGHTS as usize] = 0;
    }

    pub fn check_outside_arena(&self, name: &'static str, buffer: &Range<usize>) -> Result<()> {
        check_apart(name, buffer, &[&self.arena])
    }

    pub fn check_fresh(&self, index: usize) -> Result<()> {
        const RULES: [&str; VECTORS.len()] = [
            "the weights must first be loaded, or written from start to end",
            "the correction must first be loaded, cleared, or written from start to end",
            "the optimiser's state must first be loaded, cleared, or written from start to end",
        ];
        if self.stale[index] == 0 { Ok(()) } else { Err(Fault::order(RULES[index])) }
    }
}

fn index_of(vector: u32) -> Result<usize> {
    let unknown = Fault::setting("vector", vector, "one of the header's vectors");
    if (vector as usize) < VECTORS.len() { Ok(vector as usize) } else { Err(unknown) }
}

/// Sets up a trainer in an arena of at least `fedkern_arena_len` floats. It goes on using the model and the arena.
/// Its correction and its optimiser's state are zero, and its weights are yet to be written or loaded.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fedkern_trainer_init(
    trainer: *mut FedkernTrainer,
    model: *const FedkernModel,
    training: *const FedkernTraining,
    arena: *mut f32,
    arena_len: usize,
    error: *mut FedkernError,
) -> FedkernStatus {
    init(trainer, model, |whole| whole, training, arena, arena_len, error)
}

/// The same for the layers after the model's int8 trunk, in an arena of at least `MODEL_HEAD_ARENA_LEN` floats. Its
/// samples are what `fedkern_features` wrote. It ends on the same bits, and keeps the model's fingerprint.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fedkern_trainer_init_head(
    trainer: *mut FedkernTrainer,
    model: *const FedkernModel,
    training: *const FedkernTraining,
    arena: *mut f32,
    arena_len: usize,
    error: *mut FedkernError,
) -> FedkernStatus {
    init(trainer, model, |whole| whole.head(), training, arena, arena_len, error)
}

/// Sets up a trainer for that `part` of the model.
#[inline(always)]
unsafe fn init(
    trainer: *mut FedkernTrainer,
    model: *const FedkernModel,
    part: impl FnOnce(Model) -> Model,
    training: *const FedkernTraining,
    arena: *mut f32,
    arena_len: usize,
    error: *mut FedkernError,
) -> FedkernStatus {
    FedkernTrainer::call_init(trainer, error, |room| {
        let planned = FedkernModel::shared(model)?;
        let training = get("training", training)?;
        check_apart("arena", &span(arena, arena_len), &[&span(trainer, 1), &span(model, 1)])?;
        let memory = slice_mut("arena", arena, arena_len)?;
        let model = part(planned.model());
        Ok(room.write(Client {
            feddyn: training.feddyn()?,
            trainer: Trainer::new(model, training.training()?, Simd::best(), memory)?,
            fingerprint: planned.fingerprint,
            round: None,
            arena: span(arena, arena_len),
            stale: [model.trained_len(), 0, 0],
        }))
    })
}

/// Changes the settings between rounds. They must have the same vectors, and fit the arena.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fedkern_trainer_set_training(
    trainer: *mut FedkernTrainer,
    training: *const FedkernTraining,
    error: *mut FedkernError,
) -> FedkernStatus {
    FedkernTrainer::call(trainer, error, |client| {
        client.check_between_rounds()?;
        let training = get("training", training)?;
        let feddyn = training.feddyn()?;
        client.trainer.set_training(training.training()?)?;
        client.feddyn = feddyn;
        Ok(())
    })
}

/// Gives the length of `FEDKERN_WEIGHTS`, `FEDKERN_CORRECTION` or `FEDKERN_STATE`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fedkern_trainer_vector_len(
    trainer: *const FedkernTrainer,
    vector: u32,
    len: *mut usize,
    error: *mut FedkernError,
) -> FedkernStatus {
    report(error, || {
        let tell = output("len", len)?;
        tell(FedkernTrainer::shared(trainer)?.trainer.vector_len(VECTORS[index_of(vector)?]));
        Ok(())
    })
}

/// Sets a vector's elements from `offset` on, between rounds. Pieces of any size will do.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fedkern_trainer_write(
    trainer: *mut FedkernTrainer,
    vector: u32,
    offset: usize,
    values: *const f32,
    values_len: usize,
    error: *mut FedkernError,
) -> FedkernStatus {
    FedkernTrainer::call(trainer, error, |client| {
        client.check_between_rounds()?;
        check_apart("values", &span(values, values_len), &[&client.arena])?;
        let index = index_of(vector)?;
        client.trainer.write(VECTORS[index], offset, slice("values", values, values_len)?)?;
        let after = client.trainer.vector_len(VECTORS[index]) - offset;
        let stale = &mut client.stale[index];
        if after >= *stale {
            *stale = (after - values_len).min(*stale);
        }
        Ok(())
    })
}

/// Sets a whole vector to zero, between rounds.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fedkern_trainer_clear(
    trainer: *mut FedkernTrainer,
    vector: u32,
    error: *mut FedkernError,
) -> FedkernStatus {
    FedkernTrainer::call(trainer, error, |client| {
        client.check_between_rounds()?;
        let index = index_of(vector)?;
        client.trainer.clear(VECTORS[index]);
        client.stale[index] = 0;
        Ok(())
    })
}

/// Fills `values` with a vector's elements from `offset` on, between rounds.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fedkern_trainer_read(
    trainer: *const FedkernTrainer,
    vector: u32,
    offset: usize,
    values: *mut f32,
    values_len: usize,
    error: *mut FedkernError,
) -> FedkernStatus {
    report(error, || {
        let client = FedkernTrainer::shared(trainer)?;
        let index = index_of(vector)?;
        client.check_between_rounds()?;
        client.check_fresh(index)?;
        check_apart("values", &span(values, values_len), &[&client.arena])?;
        Ok(client.trainer.read(VECTORS[index], offset, slice_mut("values", values, values_len)?)?)
    })
}

/// `fedkern_model_digest` of the weights as they stand.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fedkern_trainer_digest(
    trainer: *const FedkernTrainer,
    digest: *mut u64,
    error: *mut FedkernError,
) -> FedkernStatus {
    report(error, || {
        let client = FedkernTrainer::shared(trainer)?;
        client.check_fresh(FEDKERN_WEIGHTS as usize)?;
        output("digest", digest)?(client.trainer.digest()?);
        Ok(())
    })
}

/// `fedkern_predict` with the weights as they stand, also between steps. It needs no memory but the arena.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fedkern_trainer_predict(
    trainer: *mut FedkernTrainer,
    inputs: *const f32,
    inputs_len: usize,
    outputs: *mut f32,
    outputs_len: usize,
    error: *mut FedkernError,
) -> FedkernStatus {
    FedkernTrainer::call(trainer, error, |client| {
        client.check_fresh(FEDKERN_WEIGHTS as usize)?;
        check_apart("inputs", &span(inputs, inputs_len), &[&client.arena])?;
        check_apart("outputs", &span(outputs, outputs_len), &[&client.arena, &span(inputs, inputs_len)])?;
        let inputs = slice("inputs", inputs, inputs_len)?;
        Ok(client.trainer.predict(inputs, slice_mut("outputs", outputs, outputs_len)?)?)
    })
}
