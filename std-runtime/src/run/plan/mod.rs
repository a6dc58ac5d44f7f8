//! What an experiment takes on a device, on the wire and on the host. Nothing is trained.

mod link;
mod table;

use fedkern::backend::Weighting;
use fedkern::link::{Client, Geometry, Part};
use fedkern::{ClientRule, FineTuning, Model, Training};
pub use link::{Frames, Link, LinkPlan};
use serde::Serialize;

use crate::base::{Device, Machine, Options, Result, floats};
use crate::experiment::{Experiment, Guarantee, Setup};
use crate::model::MultiplyAdds;
use crate::round::algorithm::Traffic;
use crate::run::need::{Need, mean_cohort};

/// What `fedkern plan` prints. Its `Display` is the table.
///
/// ```
/// use fedkern_runtime::fedkern::link::Geometry;
/// use fedkern_runtime::{Options, Setup, experiment::Experiment, plan::Plan};
///
/// let setup = Setup::new(Experiment::builtin(&[])?)?;
/// let plan = Plan::new(&setup, Geometry::new(4, 4096), &Options::default())?;
/// assert!(plan.device.ram_bytes < 32 * 1024);
/// # Ok::<(), fedkern_runtime::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Plan {
    /// All parameters, frozen and int8 ones too.
    pub parameters: u64,
    /// Those that train.
    pub trained_parameters: u64,
    /// One device's memory.
    pub device: DevicePlan,
    /// One device's arithmetic.
    pub multiply_adds: ArithmeticPlan,
    /// One round's traffic.
    pub round: RoundPlan,
    /// One client's traffic with its framing, if a fleet can run the experiment.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub link: Option<LinkPlan>,
    /// What all the rounds spend, if the experiment is private. A fleet that is first come, first served spends more.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub privacy: Option<Guarantee>,
    /// The simulator's memory.
    pub host: HostPlan,
}

/// One device's memory. The figures are exact, and the same on every chip.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct DevicePlan {
    /// The trainer's arena: weights, correction, optimiser state, any gradient buffer, and one batch's targets,
    /// activations and scratch. Besides it, training takes only the `Trainer` value and stack.
    pub ram_bytes: u64,
    /// The arena on stored features, if the model has an int8 trunk, whose scratch is otherwise a part of it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub head_ram_bytes: Option<u64>,
    /// The arena to fine-tune in, if the experiment has `[personalize]`. It may be the same memory.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tuning_ram_bytes: Option<u64>,
    /// The scratch to predict one sample from weights that lie elsewhere.
    pub predict_ram_bytes: u64,
    /// What `export` writes: weights, frozen weights, scaling, class weights and any int8 trunk. Code and samples are not
    /// counted.
    pub flash_bytes: u64,
    /// The two slots of a store that holds the weights, the client's state, any kept optimiser state and any residual.
    pub store_bytes: u64,
    /// The two slots of a fleet's client, if the model has personal layers or the rule is sparse or private.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fleet_store_bytes: Option<u64>,
    /// With that, how many of those slots a round erases and writes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fleet_saves_per_round: Option<u64>,
    /// The region in which a device counts its uploads, if it adds its own noise.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub budget_bytes: Option<u64>,
    /// The two slots of a [`KeptModel`](fedkern::link::KeptModel), which is a region of its own.
    pub kept_model_bytes: u64,
    /// What one save of the weights and the state writes.
    pub flash_written_per_round: u64,
    /// What it erases. The slots take turns, so a page is erased in every second round.
    pub flash_erased_per_round: u64,
}

/// The multiply-adds of linear, convolutional and recurrent layers, int8 ones too. The rest of a step takes a few
/// operations for each activation and each trained parameter.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct ArithmeticPlan {
    /// To train on one whole batch. Frozen layers before the first trained one only run forward.
    pub step: u64,
    /// To train on one micro-batch, if that is less.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub micro_step: Option<u64>,
    /// A step on stored features, if the model has an int8 trunk.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub head_step: Option<u64>,
    /// To predict one sample.
    pub prediction: u64,
}

/// One round's traffic, without framing.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct RoundPlan {
    /// The clients that take part: in a private run, on average.
    pub clients: u64,
    /// To each of them.
    pub client_bytes_down: u64,
    /// From each of them.
    pub client_bytes_up: u64,
    /// To all of them.
    pub bytes_down: u64,
    /// From all of them.
    pub bytes_up: u64,
}

/// The simulator's memory and disk.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct HostPlan {
    /// An estimate of the peak on this machine: the least, and the client state and prefix outputs that stay in memory.
    pub ram_bytes: u64,
    /// The same with all client state on the disk, and no prefix outputs: the data, the server and the threads.
    pub least_ram_bytes: u64,
    /// The state of every client that can have trained by the last round.
    pub state_bytes: u64,
    /// A frozen prefix's outputs for those clients' rows and the test rows. What is not in memory is computed again.
    pub prefix_bytes: u64,
    /// The checkpoint at its largest, which covers the state that is not in memory.
    pub disk_bytes: u64,
    /// The threads that it counts.
    pub threads: u64,
}

impl Plan {
    /// The plan for a device with that `flash` and the default [`Link`], and for a host with those `options`.
    pub fn new(setup: &Setup, flash: Geometry, options: &Options) -> Result<Self> {
        Self::with_link(setup, flash, Link::default(), options)
    }

    /// The same for a device with that `link`.
    pub fn with_link(setup: &Setup, flash: Geometry, link: Link, options: &Options) -> Result<Self> {
        flash.check()?;
        link.check()?;
        // A plan is refused for whatever a run would be.
        let simulation =
            setup.simulation()?.options(Options { device: Device::Cpu, ..options.clone() }).build()?;
        let (experiment, model) = (setup.experiment(), setup.network().model());
        let trained = model.trained_len();
        let float_parameters = trained + model.frozen_len();
        let parameters = setup.network().parameter_count();
        let trunk_bytes = model.trunk().map_or(0, |trunk| trunk.bytes().len() as u64);
        let training = experiment.training()?;
        let parts = stored_parts(&model, experiment)?;
        let rule = setup.device_rule().unwrap_or(ClientRule::FEDAVG);
        let has_fleet_store = model.personal_len() > 0 || rule.top().is_some() || rule.clip().is_some();
        let fleet_parts = Client::stored_parts_for(&model, &training, &rule);
        let tuning =
            setup.fine_tuning().map(|tuning| FineTuning::new(model, tuning.network.model(), tuning.training));
        let scaled_targets = setup.data().train.target_scaling().map_or(0, |scaling| scaling.mean.len());
        let scaling_len = model.scaling().0.len() + scaled_targets;
        let class_weights_len = match training.weighting() {
            Weighting::Given(weights) => weights.len(),
            Weighting::Equal | Weighting::Balanced => 0,
        };
        let device = DevicePlan {
            ram_bytes: floats(training.arena_len(&model)),
            head_ram_bytes: model.trunk().map(|_| floats(training.arena_len(&model.head()))),
            tuning_ram_bytes: tuning.map(|tuning| floats(tuning.arena_len())),
            predict_ram_bytes: floats(model.predict_len(1)),
            flash_bytes: floats(float_parameters + 2 * scaling_len + class_weights_len) + trunk_bytes,
            store_bytes: flash.region_len(&parts),
            fleet_store_bytes: has_fleet_store.then(|| flash.region_len(&fleet_parts)),
            fleet_saves_per_round: has_fleet_store.then(|| saves_per_round(&model, &training, &rule)),
            budget_bytes: rule.noise().map(|_| flash.budget_len()),
            kept_model_bytes: flash.kept_model_len(&model),
            flash_written_per_round: flash.written_len(&parts),
            flash_erased_per_round: flash.erased_len(&parts),
        };

        let clients = mean_cohort(&simulation).ceil() as u64;
        // In gossip, only the neighbours that are drawn send a model and get one.
        let (senders, traffic) = match simulation.is_gossip() {
            true => (simulation.next_meeting().len() as u64 - 1, Traffic::of_model(setup.shared_len())),
            false => (clients, setup.traffic()),
        };
        let round = RoundPlan {
            clients,
            client_bytes_down: traffic.down,
            client_bytes_up: traffic.up,
            bytes_down: senders.saturating_mul(traffic.down),
            bytes_up: senders.saturating_mul(traffic.up),
        };

        let need = Need::of(setup, &simulation)?;
        let machine = Machine::read();
        let kept = need.budget(machine).saturating_add(need.prefix_budget(machine));
        let host = HostPlan {
            ram_bytes: need.fixed.saturating_add(kept),
            least_ram_bytes: need.fixed - simulation.backend.copied_bytes(),
            state_bytes: need.state,
            prefix_bytes: need.prefix,
            disk_bytes: need.disk,
            threads: need.threads,
        };
        Ok(Self {
            parameters: parameters as u64,
            trained_parameters: trained as u64,
            device,
            multiply_adds: ArithmeticPlan::new(&model, &training),
            round,
            link: if simulation.is_gossip() { None } else { LinkPlan::new(setup, link)? },
            privacy: Guarantee::of(&simulation, experiment.rounds),
            host,
        })
    }

    /// The plan as a JSON object.
    pub fn to_json(&self) -> String {
        serde_json::to_string_pretty(self).expect("a plan holds no map") + "\n"
    }
}

impl ArithmeticPlan {
    fn new(model: &Model, training: &Training) -> Self {
        let sample = MultiplyAdds::of_model(model);
        let batch = training.batch_size();
        let micro_batch = training.rows_at_once();
        Self {
            step: sample.to_train(batch),
            micro_step: (micro_batch < batch).then(|| sample.to_train(micro_batch)),
            head_step: model.trunk().map(|_| MultiplyAdds::of_model(&model.head()).to_train(batch)),
            prediction: sample.forward,
        }
    }
}

/// The floats of each [`Part`] that a device saves after a round.
pub(crate) fn stored_parts(model: &Model, experiment: &Experiment) -> Result<Vec<usize>> {
    let trained = model.trained_len();
    let correction = if experiment.is_corrected()? { model.shared_len() } else { 0 };
    let mut parts = vec![trained, correction, experiment.training()?.kept_state_len(trained)];
    if experiment.uplink(0)?.top.is_some() {
        parts.resize(Part::Residual as usize, 0);
        parts.push(model.shared_len());
    }
    Ok(parts)
}

/// A fleet's client saves θ before it trains, if its upload is worked out from that, and its next state before it uploads.
fn saves_per_round(model: &Model, training: &Training, rule: &ClientRule) -> u64 {
    let has_own_state = model.personal_len() > 0 || training.kept_state_len(model.trained_len()) > 0;
    u64::from(rule.needs_model()) + u64::from(has_own_state || rule.keeps_state() || rule.top().is_some())
}
