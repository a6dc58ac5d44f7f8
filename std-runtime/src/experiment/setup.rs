//! An experiment, with its data read and its parts checked against each other.

use std::sync::Arc;

use fedkern::{Model, Shape, Training};

use crate::base::{Error, Result};
use crate::data::partition::{Clients, Partition};
use crate::data::{self, Data, Raw, Task};
use crate::experiment::{AlgorithmName, Experiment, PipelineSection};
use crate::model::learner::{Learner, NetworkLearner};
use crate::model::pipeline::{PipelineLearner, Schedule};
use crate::model::weights::Tensors;
use crate::model::{LossName, Network, SavedModel};
use crate::round::algorithm::{Algorithm, Conditions, Traffic};
use crate::round::{SimulationBuilder, memory};

/// All that a run starts from. Making one finds any bad input, and writes nothing.
///
/// ```
/// use fedkern_runtime::data::{Dataset, Raw};
/// use fedkern_runtime::experiment::{Experiment, LayerSpec};
/// use fedkern_runtime::ndarray::{Array1, Array2};
/// use fedkern_runtime::Setup;
///
/// let x = Array2::from_shape_fn((200, 1), |(row, _)| row as f32);
/// let y = Array1::from_shape_fn(200, |row| u8::from(row >= 100));
///
/// let mut experiment = Experiment::default();
/// experiment.model.layers = vec![LayerSpec::linear(2)];
/// let raw = Raw::new(Dataset::classification(&x, &y)?, None, &experiment.data)?;
/// let setup = Setup::with_data(experiment, raw)?;
/// assert_eq!(setup.simulation()?.build()?.step()?.samples_trained(), 160);
/// # Ok::<(), fedkern_runtime::Error>(())
/// ```
#[derive(Debug)]
pub struct Setup {
    experiment: Experiment,
    pub(crate) data: Data,
    clients: Arc<Clients>,
    network: Network,
    algorithm: Arc<dyn Algorithm>,
}

impl Setup {
    /// Reads the experiment's files.
    pub fn new(experiment: Experiment) -> Result<Self> {
        experiment.validate()?;
        let raw = data::read(&experiment.data)?;
        Self::with_data(experiment, raw)
    }

    /// Takes samples that are already in memory, in place of the files that `[data]` names.
    pub fn with_data(experiment: Experiment, raw: Raw) -> Result<Self> {
        Self::of_raw(experiment, raw, |_| Ok(()))
    }

    pub(crate) fn of_raw(experiment: Experiment, raw: Raw, allow: fn(&Model) -> Result<()>) -> Result<Self> {
        let (shape, seed) = (raw.shape().to_vec(), experiment.seed);
        Self::assemble(experiment, &shape, allow, |task| Ok(raw.prepare(task, seed)?))
    }

    pub(crate) fn assemble(
        experiment: Experiment,
        shape: &[usize],
        allow: fn(&Model) -> Result<()>,
        data: impl FnOnce(Task) -> Result<Data>,
    ) -> Result<Self> {
        experiment.validate()?;
        if shape.len() >= Shape::MAX_RANK {
            let reason =
                format!("a sample has one to three axes, not {shape:?}; give a shape that merges some");
            return Err(Error::setting("data.shape", reason));
        }
        let Experiment { seed, ref model, .. } = experiment;
        let allow = |model: &Model| allow(model).and_then(|()| memory::check_model(model));
        let mut network = Network::if_allowed(&[shape], &model.layers, seed, allow)?;
        if let Some(path) = &model.init {
            let named = |cause| Error::setting("model.init", format!("{}: {cause}", path.display()));
            network.load(&Tensors::read(path)?).map_err(named)?;
        }
        if network.weights().is_empty() {
            return Err(Error::setting(
                "model.layers",
                "no layer has parameters that are not frozen, so nothing would train",
            ));
        }
        let data = data(task(model.loss, &network)?)?;
        let network = network.with_scaling(data.scaling.clone())?;
        let clients = match experiment.algorithm.name {
            _ if data.train.len() == 0 => Clients::without_rows(experiment.clients.count),
            AlgorithmName::Central => Partition::Iid.assign(&data.train, 1, seed)?,
            _ => experiment.partition().assign(&data.train, experiment.clients.count, seed)?,
        };
        let algorithm = experiment.algorithm(clients.len(), data.train.owner_names().unwrap_or_default())?;
        let setup = Self { experiment, data, clients: Arc::new(clients), network, algorithm };
        setup.algorithm.check(&setup.conditions()?)?;
        Ok(setup)
    }

    /// The experiment.
    pub fn experiment(&self) -> &Experiment {
        &self.experiment
    }

    /// The training and test rows.
    pub fn data(&self) -> &Data {
        &self.data
    }

    /// Who holds the training rows.
    pub fn clients(&self) -> &Clients {
        &self.clients
    }

    /// The network, with its starting weights.
    pub fn network(&self) -> &Network {
        &self.network
    }

    /// The [fingerprint](fedkern::Model::fingerprint) that a device must have.
    pub fn fingerprint(&self) -> u64 {
        self.network.model().fingerprint(&self.data.classes)
    }

    /// The algorithm that the experiment names.
    pub fn algorithm(&self) -> &dyn Algorithm {
        &*self.algorithm
    }

    /// The bytes that one chosen client receives and sends in a round.
    pub(crate) fn traffic(&self) -> Result<Traffic> {
        let parameters = self.network.weights().len();
        Ok(self.algorithm.traffic(parameters).packed(self.experiment.quantizer()?, parameters))
    }

    /// What the user should know: unused keys, what reading the data did, clients without rows, and coarse uploads.
    pub fn notes(&self) -> Vec<String> {
        let (all, holders) = (self.clients.len(), self.clients.holders().count());
        let empty = (1..all)
            .contains(&holders)
            .then(|| format!("{} of {all} clients hold no rows, and are never chosen", all - holders));
        let coarse = self.conditions().ok().and_then(|conditions| conditions.coarse_quantizer());
        let coarse = coarse.filter(|_| self.experiment.algorithm.name == AlgorithmName::FedDyn);
        let coarse = coarse.map(|reason| format!("feddyn may degrade at a large alpha: {reason}"));
        self.experiment
            .notes()
            .into_iter()
            .chain(self.data.notes.iter().cloned())
            .chain(empty)
            .chain(coarse)
            .collect()
    }

    /// The experiment's simulation, whose hardware or algorithm can still be set.
    pub fn simulation(&self) -> Result<SimulationBuilder> {
        let Self { experiment, data, clients, network, algorithm } = self;
        let builder =
            SimulationBuilder::new(self.learner()?, network.weights(), data.train.clone(), clients.clone());
        let mut builder = builder.shared_algorithm(algorithm.clone()).seed(experiment.seed);
        builder = builder.quantizer(experiment.quantizer()?).cost(experiment.cost);
        if experiment.uses("clients.dropout") {
            builder = builder.dropout(experiment.clients.dropout);
        }
        if algorithm.as_gossip().is_some() && experiment.model.init.is_none() {
            let (network, seed) = (network.clone(), experiment.seed);
            builder = builder.node_start(move |node, weights| {
                // Frozen layers are never averaged, so all nodes share the federation's.
                Ok(network.model().initialize(seed, node, weights, &mut network.frozen().to_vec())?)
            });
        }
        Ok(match experiment.clients.per_round {
            Some(_) if !experiment.uses("clients.per_round") => builder,
            // A partition may leave clients empty, which the experiment cannot foresee.
            Some(count) if count <= clients.len() => builder.per_round(count.min(clients.holders().count())),
            Some(count) => builder.per_round(count),
            None => builder,
        })
    }

    /// The network with those trained weights, ready to be saved.
    pub fn saved_model(&self, weights: &[f32]) -> Result<SavedModel> {
        let Data { classes, columns, .. } = self.data.clone();
        Ok(SavedModel {
            network: self.network.with_weights(weights)?,
            loss: self.experiment.model.loss,
            classes,
            columns,
        })
    }

    fn conditions(&self) -> Result<Conditions> {
        let (training, quantizer) = (self.experiment.training()?, self.experiment.quantizer()?);
        Ok(Conditions {
            training,
            quantizer,
            parameters: self.network.weights().len(),
            clients: self.clients.len(),
        })
    }

    /// The settings that the simulator trains with.
    pub(crate) fn training(&self) -> Result<Training> {
        // A batch larger than every client trains as one of the largest's size does, in less memory.
        let largest = self.clients.holders().map(|client| self.clients.rows(client).len()).max().unwrap_or(1);
        Ok(self.experiment.training()?.batch(self.experiment.local.batch.min(largest)))
    }

    fn learner(&self) -> Result<Arc<dyn Learner>> {
        let learner = NetworkLearner::new(self.network.clone(), self.training()?)?;
        Ok(match &self.experiment.pipeline {
            Some(pipeline) => {
                let schedule = Schedule::new(pipeline.schedule, pipeline.ranks, pipeline.chunks)?;
                let too_many = |cause| {
                    let PipelineSection { schedule, ranks, .. } = pipeline;
                    let reason =
                        format!("{schedule} on {ranks} ranks: {cause}; use fewer ranks or more layers");
                    Error::setting("pipeline.ranks", reason)
                };
                Arc::new(PipelineLearner::new(learner, schedule).map_err(too_many)?)
            }
            None => Arc::new(learner),
        })
    }
}

fn task(loss: LossName, network: &Network) -> Result<Task> {
    let shape = network.model().output_shape();
    let outputs = shape.len();
    match loss {
        LossName::CrossEntropy if outputs != shape.dims()[0] => {
            let reason = format!(
                "cross_entropy takes one output for each class, but the last layer gives the shape {shape}"
            );
            Err(Error::setting("model.layers", reason))
        }
        LossName::CrossEntropy => Ok(Task::Classes { outputs }),
        LossName::Mse => Ok(Task::Values { outputs }),
        LossName::BceWithLogits => Ok(Task::Binary { outputs }),
    }
}
