//! The settings of a round.

use fedkern::{FedDyn, Loss, Optimizer, Training};

use crate::model::FedkernModel;
use crate::pointer::{Object, get, output};
use crate::status::{Fault, FedkernError, FedkernStatus, Result, report};

/// Softmax cross-entropy on logits. A sample's target is its class, counted from 0.
pub const FEDKERN_CROSS_ENTROPY: u32 = 0;
/// The mean squared error. There is a target for each output.
pub const FEDKERN_MSE: u32 = 1;
/// Binary cross-entropy on logits. There is a target from 0 to 1 for each output.
pub const FEDKERN_BCE_WITH_LOGITS: u32 = 2;

/// Gradient descent, with optional momentum.
pub const FEDKERN_SGD: u32 = 0;
/// Adam.
pub const FEDKERN_ADAM: u32 = 1;
/// Adam with decoupled weight decay.
pub const FEDKERN_ADAMW: u32 = 2;

/// Plain training with no correction, which also suits a device that learns alone.
pub const FEDKERN_FEDAVG: u32 = 0;
/// FedDyn. The trainer's correction vector is the client's state.
pub const FEDKERN_FEDDYN: u32 = 1;

/// How a device trains. The fields are the experiment's keys, and `fedkern export --lang c` fills them in.
#[repr(C)]
pub struct FedkernTraining {
    /// `FEDKERN_FEDAVG` or `FEDKERN_FEDDYN`.
    pub algorithm: u32,
    /// The strength of FedDyn's penalty.
    pub alpha: f32,
    /// `FEDKERN_CROSS_ENTROPY`, `FEDKERN_MSE` or `FEDKERN_BCE_WITH_LOGITS`.
    pub loss: u32,
    /// `FEDKERN_SGD`, `FEDKERN_ADAM` or `FEDKERN_ADAMW`.
    pub optimizer: u32,
    /// The rate of round 1.
    pub lr: f32,
    /// Multiplies the rate after each round. 1 keeps it.
    pub lr_decay: f32,
    /// SGD's momentum.
    pub momentum: f32,
    /// Weight decay, on biases too.
    pub weight_decay: f32,
    /// The largest gradient norm, or 0 for no clipping.
    pub clip: f32,
    /// The passes in a round, or 0 if `steps` is given.
    pub epochs: u32,
    /// The batches in a round, or 0 if `epochs` is given.
    pub steps: u32,
    /// The rows in a batch.
    pub batch: u32,
    /// The rows in the arena at once, or 0 for the whole batch. It never changes the result.
    pub micro_batch: u32,
    /// Whether rows are reshuffled for each pass.
    pub shuffle: bool,
    /// Whether a last, short batch is dropped.
    pub drop_last: bool,
    /// Whether the optimiser's state carries over between rounds.
    pub keep_state: bool,
    /// The rounds over which the rate also falls along half a cosine, or 0. It needs the feature `cosine`.
    pub cosine_rounds: u32,
    /// Whether class weights come from the counts of the device's own rows. They need the feature `class-weights`.
    pub balanced: bool,
    /// Or else a weight for each class, which a trainer goes on using.
    pub class_weights: *const f32,
    /// The number of those weights, or 0.
    pub class_weights_len: usize,
}

impl FedkernTraining {
    pub(crate) fn feddyn(&self) -> Result<Option<FedDyn>> {
        match self.algorithm {
            FEDKERN_FEDAVG => Ok(None),
            FEDKERN_FEDDYN => Ok(Some(FedDyn::new(self.alpha)?)),
            other => Err(Fault::setting("algorithm", other, "one of the header's algorithms")),
        }
    }

    pub(crate) unsafe fn training(&self) -> Result<Training> {
        let loss = match self.loss {
            FEDKERN_CROSS_ENTROPY => Loss::CrossEntropy,
            FEDKERN_MSE => Loss::Mse,
            FEDKERN_BCE_WITH_LOGITS => Loss::BceWithLogits,
            other => return Err(Fault::setting("loss", other, "one of the header's losses")),
        };
        let training = Training::new(loss, self.optimizer()?)
            .lr_decay(self.lr_decay)
            .batch(self.batch as usize)
            .micro_batch(if self.micro_batch == 0 { usize::MAX } else { self.micro_batch as usize })
            .shuffle(self.shuffle)
            .drop_last(self.drop_last)
            .keep_state(self.keep_state)
            .corrected(self.feddyn()?.is_some());
        let training = match (self.epochs, self.steps) {
            (epochs, 0) => training.epochs(epochs),
            (0, steps) => training.steps(steps),
            (_, steps) => return Err(Fault::setting("steps", steps, "0 when epochs is given")),
        };
        let training = self.weighted(self.scheduled(training)?)?;
        training.check()?;
        Ok(training)
    }

    fn scheduled(&self, training: Training) -> Result<Training> {
        match self.cosine_rounds {
            #[cfg(feature = "cosine")]
            rounds => Ok(training.cosine(rounds)),
            #[cfg(not(feature = "cosine"))]
            0 => Ok(training),
            #[cfg(not(feature = "cosine"))]
            _ => Err(missing("cosine")),
        }
    }

    unsafe fn weighted(&self, training: Training) -> Result<Training> {
        match (self.balanced, self.class_weights_len) {
            (false, 0) => Ok(training),
            #[cfg(feature = "class-weights")]
            (false, len) => {
                Ok(training.class_weights(crate::pointer::slice("class_weights", self.class_weights, len)?))
            }
            #[cfg(feature = "class-weights")]
            (true, 0) => Ok(training.balanced(true)),
            #[cfg(feature = "class-weights")]
            (true, len) => Err(Fault::setting("class_weights_len", len as u32, "0 when balanced is set")),
            #[cfg(not(feature = "class-weights"))]
            _ => Err(missing("class-weights")),
        }
    }

    fn optimizer(&self) -> Result<Optimizer> {
        let optimizer = match self.optimizer {
            FEDKERN_SGD => Optimizer::sgd(self.lr),
            FEDKERN_ADAM => Optimizer::adam(self.lr),
            FEDKERN_ADAMW => Optimizer::adamw(self.lr),
            other => return Err(Fault::setting("optimizer", other, "one of the header's optimisers")),
        };
        let optimizer = optimizer.momentum(self.momentum).weight_decay(self.weight_decay);
        Ok(if self.clip == 0.0 { optimizer } else { optimizer.clip(self.clip) })
    }
}

#[cfg(not(all(feature = "cosine", feature = "class-weights")))]
fn missing(name: &'static str) -> Fault {
    fedkern::Error::Feature { name }.into()
}

/// Gives the floats that a trainer's arena needs. For a model and its settings it never grows in a later release.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fedkern_arena_len(
    model: *const FedkernModel,
    training: *const FedkernTraining,
    arena_len: *mut usize,
    error: *mut FedkernError,
) -> FedkernStatus {
    report(error, || {
        let model = FedkernModel::shared(model)?.model();
        output("arena_len", arena_len)?(get("training", training)?.training()?.arena_len(&model));
        Ok(())
    })
}
