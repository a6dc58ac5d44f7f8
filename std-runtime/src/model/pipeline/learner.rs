//! Trains a network with a thread for each rank, to the bits of plain training.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::mpsc::channel;
use std::thread;

use fedkern::backend::GradientTask;
use fedkern::{Batch, LossSum, Model, Samples, Simd, Tape, Trainer, Training, WeightGradStore};

use super::balance::balance;
use super::rank::{self, Channel, Chunks, Halt, Stage};
use super::{RankLoad, Schedule};
use crate::base::{Error, Result};
use crate::model::learner::{
    Learner, LocalUpdate, NetworkLearner, Worker, class_weights_of, finish_update, read_batch, start_update,
};

/// A [`Learner`] that cuts its network into stages of even cost, and each batch into chunks.
///
/// Give it to [`Simulation::builder`](crate::Simulation::builder), or set an experiment's `[pipeline]`.
///
/// ```
/// use fedkern_runtime::fedkern::{Loss, Optimizer, Training};
/// use fedkern_runtime::pipeline::{PipelineLearner, Schedule, ScheduleKind};
/// use fedkern_runtime::{Network, experiment::LayerSpec, learner::NetworkLearner};
///
/// let network = Network::new(&[16], &vec![LayerSpec::linear(16); 4], 0)?;
/// let plain = NetworkLearner::new(network, Training::new(Loss::Mse, Optimizer::sgd(0.1)))?;
/// let learner = PipelineLearner::new(plain, Schedule::new(ScheduleKind::DualPipeV, 2, 4)?)?;
/// assert_eq!(learner.stages(), [0..1, 1..2, 2..3, 3..4]);
/// # Ok::<(), fedkern_runtime::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct PipelineLearner {
    plain: NetworkLearner,
    schedule: Schedule,
    stages: Vec<Range<usize>>,
    loads: Vec<RankLoad>,
}

impl PipelineLearner {
    /// The network needs at least as many top-level layers as the schedule has stages.
    pub fn new(plain: NetworkLearner, schedule: Schedule) -> Result<Self> {
        let stages = balance(&Vec::from_iter(plain.network().model().layer_costs()), schedule.stages())?;
        Ok(Self { loads: schedule.timeline().loads(), plain, schedule, stages })
    }

    /// The top-level layers of each stage.
    pub fn stages(&self) -> &[Range<usize>] {
        &self.stages
    }
}

impl Learner for PipelineLearner {
    fn training(&self) -> &Training {
        self.plain.training()
    }

    fn parameters(&self) -> usize {
        self.plain.parameters()
    }

    fn personal_parameters(&self) -> usize {
        self.plain.personal_parameters()
    }

    fn outputs(&self) -> usize {
        self.plain.outputs()
    }

    fn worker<'a>(
        &'a self,
        simd: Simd,
        corrected: bool,
        memory: &'a mut Vec<f32>,
    ) -> Result<Box<dyn Worker + 'a>> {
        // The ranks hold the activations, so the trainer needs room for none to speak of.
        let training = self.training().corrected(corrected).buffered(true).micro_batch(1);
        let memories = self.stages.iter().map(|_| StageMemory::default()).collect();
        let ranks = Ranks {
            learner: self,
            simd,
            memories,
            class_weights: Vec::new(),
            features: Vec::new(),
            targets: Vec::new(),
        };
        Ok(Box::new(PipelineWorker { trainer: self.plain.trainer(simd, training, memory)?, ranks }))
    }

    fn predict(
        &self,
        simd: Simd,
        weights: &[f32],
        inputs: &[f32],
        outputs: &mut [f32],
        memory: &mut Vec<f32>,
    ) -> Result<()> {
        self.plain.predict(simd, weights, inputs, outputs, memory)
    }
}

struct PipelineWorker<'a> {
    trainer: Trainer<'a>,
    ranks: Ranks<'a>,
}

impl Worker for PipelineWorker<'_> {
    fn train(&mut self, update: LocalUpdate) -> Result<LossSum> {
        start_update(&mut self.trainer, &update)?;
        let model = self.ranks.learner.plain.network().model();
        let inputs = model.input_shape().len();
        let outputs = model.output_shape().len();
        self.ranks.class_weights =
            class_weights_of(update.samples, self.trainer.training(), inputs, outputs)?;
        while self.trainer.step_with(|task| self.ranks.gradient(task, update.samples))? {}
        finish_update(&self.trainer, update)
    }
}

/// What a stage keeps from one batch to the next, so as not to allocate it again.
#[derive(Default)]
struct StageMemory {
    /// The most rows that the spare tapes hold.
    rows: usize,
    spare_tapes: Vec<Tape<Vec<f32>>>,
    store: Vec<f32>,
}

struct Ranks<'a> {
    learner: &'a PipelineLearner,
    simd: Simd,
    memories: Vec<StageMemory>,
    /// Those of the client at hand.
    class_weights: Vec<f32>,
    features: Vec<f32>,
    targets: Vec<f32>,
}

impl Ranks<'_> {
    /// One batch's gradient.
    fn gradient(&mut self, task: GradientTask, samples: &mut dyn Samples) -> Result<()> {
        let GradientTask { model, weights, gradient, batch, losses, .. } = task;
        if model.personal_len() == 0 {
            return self.run_stages(model, weights, gradient, batch, samples, losses);
        }
        // A stage wants its personal parameters right behind its shared ones, and not behind those of all stages.
        let mut ranges = Vec::new();
        for layers in &self.learner.stages {
            ranges.extend(model.stage(layers.clone())?.ranges_in_whole());
        }
        let places = || ranges.iter().cloned().flatten();
        let staged_weights = Vec::from_iter(places().map(|place| weights[place]));
        let mut staged_gradient = vec![0.0; gradient.len()];
        self.run_stages(model, &staged_weights, &mut staged_gradient, batch, samples, losses)?;
        places().zip(staged_gradient).for_each(|(place, value)| gradient[place] = value);
        Ok(())
    }

    /// The weights and the gradient lie stage by stage. Each stage adds to its own part of the gradient.
    fn run_stages(
        &mut self,
        model: Model,
        mut weights: &[f32],
        mut gradient: &mut [f32],
        batch: Batch,
        samples: &mut dyn Samples,
        losses: &mut LossSum,
    ) -> Result<()> {
        let PipelineLearner { schedule, stages, loads, .. } = self.learner;
        let loss = self.learner.training().loss();
        let widths = [model.input_shape().len(), loss.target_len(model.output_shape().len())];
        read_batch(samples, batch.rows(), widths, &mut self.features, &mut self.targets)?;
        let chunks = &Chunks {
            simd: self.simd,
            loss,
            class_weights: &self.class_weights,
            count: schedule.chunks(),
            rows: batch.rows().len(),
            features: &self.features,
            targets: &self.targets,
            dropout: batch.dropout_key(),
        };

        let mut ranks = Vec::from_iter(loads.iter().map(|_| Vec::new()));
        let mut before = None;
        let mut losses = Some(losses);
        for (index, (layers, memory)) in stages.iter().zip(&mut self.memories).enumerate() {
            let model = model.stage(layers.clone())?;
            let rank = schedule.rank_of(index).unwrap_or(0);
            let StageMemory { rows, spare_tapes, store } = memory;
            if chunks.rows_of(0).len() > *rows {
                *rows = chunks.rows_of(0).len();
                spare_tapes.clear();
            }
            let capacity = loads[rank].peak_queued;
            store.resize(WeightGradStore::memory_len(&model, *rows, capacity) + Model::FAST_SCRATCH, 0.0);
            let (send_on, from_before) = channel();
            let (send_back, from_after) = channel();
            let is_last = index + 1 == stages.len();
            ranks[rank].push(Stage {
                index,
                chunks,
                model,
                weights: weights.split_off(..model.trained_len()).unwrap_or_default(),
                gradient: gradient.split_off_mut(..model.trained_len()).unwrap_or_default(),
                before: before.replace(Channel { send: send_back, receive: from_before }),
                after: (!is_last).then_some(Channel { send: send_on, receive: from_after }),
                losses: losses.take_if(|_| is_last),
                tape_len: model.tape_len(*rows) + Model::FAST_SCRATCH,
                spare_tapes,
                waiting: VecDeque::new(),
                store: WeightGradStore::new(model, self.simd, *rows, capacity, store)?,
            });
        }
        run_side_by_side(schedule, ranks)
    }
}

/// A rank that ends drops its channels, which ends any neighbour that waits for it. So an error cannot hang the rest.
fn run_side_by_side(schedule: &Schedule, ranks: Vec<Vec<Stage>>) -> Result<()> {
    let mut ranks =
        schedule.actions().iter().zip(ranks).map(|(actions, stages)| || rank::run(actions, stages));
    let first = ranks.next();
    let outcomes = thread::scope(|scope| {
        let others = Vec::from_iter(ranks.map(|run| thread::Builder::new().spawn_scoped(scope, run)));
        let own = first.map(|run| run());
        let joined = others.into_iter().map(|spawned| match spawned {
            Ok(handle) => handle.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
            Err(cause) => Err(Halt::Failed(Error::threads(cause))),
        });
        Vec::from_iter(own.into_iter().chain(joined))
    });
    let halts = outcomes.into_iter().filter_map(Result::err);
    match halts.min_by_key(|halt| matches!(halt, Halt::NeighbourGone)) {
        None => Ok(()),
        Some(Halt::Failed(error)) => Err(error),
        Some(Halt::NeighbourGone) => {
            Err(Error::threads("a pipeline rank ended before its neighbour was done"))
        }
    }
}
