//! A pass of a client's turn as operations, and whether its turn is resident.

use fedkern::{ClientRule, Model, Training};

use super::class_weights::ClassWeights;
use super::optimizer::Step;
use crate::gpu::{MOST_CLIENTS, Pointer};
use crate::layout::Header;
use crate::network::{Losses, Network, Task};
use crate::program::{Builder, Operation, Program, Region, Resident, Target, Writes, parameters};
use crate::{Data, Result};

/// A batch that does not fit shared memory is cut into passes that do, if its forward pass is no more
/// [work](Network::work) than this. A larger one is better spread over all multiprocessors.
const MOST_SPLIT_WORK: usize = 1 << 22;

/// What the clients do.
pub(super) struct Job<'a> {
    pub model: &'a Model<'a>,
    pub training: &'a Training,
    pub rule: ClientRule,
    pub data: &'a Data,
    /// The list of all clients' rows.
    pub owned: Pointer,
    pub class_weights: Option<&'a ClassWeights>,
    pub cohort: usize,
    /// The largest batch of any client.
    pub batch: usize,
}

/// What lasts from one step to the next. It lies at the start of an arena.
#[derive(Clone, Copy)]
pub(super) struct Vectors {
    pub weights: Region,
    /// The correction's.
    pub offsets: Option<Region>,
    /// The optimiser's.
    pub states: Option<Region>,
}

pub(super) struct Plan {
    pub program: Program,
    pub vectors: Vectors,
    pub picks: Region,
    pub pass: Vec<Operation>,
    pub resident: Option<Resident>,
    /// The floats of an arena in global memory. A resident turn leaves only its vectors there.
    pub arena_len: usize,
}

impl Plan {
    pub fn new(job: &Job) -> Result<Self> {
        let resident = Draft::resident(job)?;
        let Draft { mut builder, vectors, vectors_len, picks, pass, .. } =
            resident.map_or_else(|| Draft::new(job, job.batch, false), Ok)?;
        let resident =
            builder.target.is_resident.then(|| Resident::new(&mut builder, &pass, job.batch)).transpose()?;
        let arena_len = if resident.is_some() { vectors_len } else { builder.arena_len() };
        Ok(Self { program: Program::new(builder)?, vectors, picks, pass, resident, arena_len })
    }
}

/// A plan that is still on the host.
struct Draft<'a> {
    builder: Builder<'a>,
    vectors: Vectors,
    vectors_len: usize,
    picks: Region,
    pass: Vec<Operation>,
    /// [That](Network::work) of the network.
    work: usize,
}

impl<'a> Draft<'a> {
    /// The resident one with the fewest passes for a batch, if there is any.
    fn resident(job: &Job<'a>) -> Result<Option<Self>> {
        let room = job.data.gpu().choices.shared_bytes;
        let model = job.model;
        // This spares a large model the tables of a plan that cannot fit.
        if model.trained_len() + model.frozen_len() + model.input_shape().len() > room / size_of::<f32>() {
            return Ok(None);
        }
        let fits = |draft: &Self| draft.builder.shared_bytes() <= room;
        // A pass takes at least its inputs.
        let most_rows = job.batch.min(room / size_of::<f32>() / model.input_shape().len());
        let mut tried = usize::MAX;
        for rows in (job.batch.div_ceil(most_rows)..=job.batch).map(|passes| job.batch.div_ceil(passes)) {
            if rows == tried {
                continue;
            }
            tried = rows;
            let draft = Self::new(job, rows, true)?;
            let may_split = draft.work.saturating_mul(job.batch) <= MOST_SPLIT_WORK;
            if fits(&draft) && (rows == job.batch || may_split) {
                return Ok(Some(draft));
            }
            if !may_split {
                break;
            }
        }
        Ok(None)
    }

    fn new(job: &Job<'a>, rows: usize, is_resident: bool) -> Result<Self> {
        let Job { model, training, rule, data, .. } = *job;
        let mut builder = Builder::new(Target {
            gpu: data.gpu(),
            clients: job.cohort.clamp(1, MOST_CLIENTS),
            rows,
            is_resident,
        });
        let optimizer = training.optimizer_in(1);
        let parameters = model.trained_len();
        let state_len = optimizer.state_len(parameters);
        let scale = rule.correction_scale();
        let vectors = Vectors {
            weights: builder.vector(parameters)?,
            offsets: scale.map(|_| builder.vector(parameters)).transpose()?,
            states: (state_len > 0).then(|| builder.vector(state_len)).transpose()?,
        };
        let vectors_len = builder.arena_len();

        let step =
            Step::plan(&mut builder, model, &optimizer, vectors, scale.unwrap_or(0.0), rows < job.batch)?;
        let task = Task { weights: vectors.weights, gradient: Some(step.gradient), drops: true };
        let picks = builder.rows(1)?;
        let network = Network::plan(&mut builder, model, task)?;
        let class_weights = job.class_weights.map(ClassWeights::lists);
        let losses = Losses::plan(&mut builder, training.loss(), network.output, class_weights)?;

        let mut pass =
            vec![Operation::when(Header::Always, "pick_rows", rows, parameters![Writes(picks), job.owned])];
        pass.extend(data.forward(picks, &network, &losses));
        pass.push(Operation::when(Header::Active, "add_losses", 1, parameters![losses.losses]));
        pass.extend(step.before);
        pass.extend(network.backward);
        pass.extend(step.after);
        pass.retain(|operation| operation.width > 0);
        Ok(Self { builder, vectors, vectors_len, picks, pass, work: network.work })
    }
}
