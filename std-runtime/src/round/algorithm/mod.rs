//! Federated algorithms, as the round loop sees them. Their arithmetic is the kernel's.
//!
//! An algorithm holds only its settings. The loop keeps the server's and each client's state for it, as flat
//! vectors that start at zero. That is what lets any algorithm run on any number of threads.
//!
//! It never sees a personal weight. Its model, its updates and its counts of `parameters` are of the shared ones alone.

mod central;
mod fedavg;
mod feddyn;
mod fedpaq;
mod fedprox;
mod gossip;
mod local;
mod scaffold;
mod server;
mod updates;

pub use central::Central;
pub use fedavg::FedAvg;
use fedkern::backend::{Distance, Packing};
use fedkern::{ClientRule, Quantizer, Simd, Training};
pub use fedkern::{FedDyn, FedProx};
pub use fedpaq::FedPaq;
pub use gossip::{Gossip, Topology};
pub use local::Local;
pub use scaffold::Scaffold;
pub use server::Server;
pub use updates::Updates;

use crate::base::{Error, Result};

/// A client rule and a server rule. Implement it to add an algorithm of your own.
///
/// `examples/own_algorithm.rs` has one with a server step of its own.
///
/// ```
/// use fedkern_runtime::algorithm::{Algorithm, Broadcast, Update, Updates};
/// use fedkern_runtime::{Result, Setup, experiment::Experiment};
///
/// /// FedAvg, with every client counting the same.
/// struct OneVoteEach;
///
/// impl Algorithm for OneVoteEach {
///     fn name(&self) -> &str {
///         "one vote each"
///     }
///
///     fn accept(&self, server: &Broadcast, update: &Update, updates: &mut Updates) -> Result<()> {
///         Ok(updates.sum(0)?.add_update(server.model, update.weights, 1)?)
///     }
/// }
///
/// let setup = Setup::new(Experiment::builtin(&[])?)?;
/// let mut simulation = setup.simulation()?.algorithm(OneVoteEach).build()?;
/// simulation.step()?;
/// assert_ne!(simulation.weights(), setup.network().weights());
/// # Ok::<(), fedkern_runtime::Error>(())
/// ```
pub trait Algorithm: Send + Sync {
    /// Its name in reports and errors.
    fn name(&self) -> &str;

    /// Refuses, before the first round, what it cannot work with.
    fn check(&self, _run: &Conditions) -> Result<()> {
        Ok(())
    }

    /// The length of the server's state, besides the model.
    fn server_state_len(&self, _parameters: usize) -> usize {
        0
    }

    /// What its clients do, if that is one of the kernel's rules. Devices can then follow it, in a
    /// [fleet](crate::fleet::Serve::new_with) too.
    ///
    /// The four methods about a client's state and correction follow from the rule. Write those only without one.
    fn client_rule(&self) -> Option<ClientRule> {
        None
    }

    /// The length of each client's state.
    fn client_state_len(&self, parameters: usize) -> usize {
        if self.client_rule().is_some_and(|rule| rule.keeps_state()) { parameters } else { 0 }
    }

    /// The `a` of the correction `a·w − c` that clients add to each gradient, if they add one.
    fn correction_scale(&self) -> Option<f32> {
        self.client_rule()?.correction_scale()
    }

    /// Writes a client's `c`. It is called only if there is a [scale](Self::correction_scale).
    fn correction(&self, server: &Broadcast, client_state: &[f32], offset: &mut [f32]) -> Result<()> {
        let rule = self.client_rule().unwrap_or(ClientRule::FEDAVG);
        if rule.keeps_state() {
            Error::check_shape("a client's state", &[offset.len()], &[client_state.len()])?;
            offset.copy_from_slice(client_state);
        }
        Ok(rule.correct(server.simd, server.model, server.state, offset)?)
    }

    /// The server's side of an update: adds it to the round's `updates`. Clients come in any order, on any thread.
    ///
    /// If it fails with the kernel's `BadUpdate`, as adding to a sum does, the update is rejected, and it must
    /// have changed nothing.
    fn accept(&self, server: &Broadcast, update: &Update, updates: &mut Updates) -> Result<()>;

    /// The client's side of an update: brings its state up to date. It works on a copy, which counts only if the
    /// update is then accepted. If it fails with the kernel's `BadUpdate` or `BadState`, the update is rejected.
    fn next_state(&self, server: &Broadcast, update: &Update, client_state: &mut [f32]) -> Result<()> {
        let Some(rule) = self.client_rule().filter(ClientRule::keeps_state) else { return Ok(()) };
        // By way of the correction, which is all that a device has left of FedDyn's state.
        let state = client_state.to_vec();
        self.correction(server, &state, client_state)?;
        let distance = Distance { steps: update.steps, rate: server.lr };
        Ok(rule.advance(
            server.simd,
            [server.model, server.state, &state],
            update.weights,
            distance,
            client_state,
        )?)
    }

    /// Moves the model and the server's state, if the round has at least one accepted update.
    /// There are `clients` that hold data. By default it adds the mean of sum 0.
    ///
    /// If it leaves a value that is not finite, the loop undoes it and ends the run.
    fn server_step(
        &self,
        model: &mut [f32],
        _state: &mut [f32],
        updates: &mut Updates,
        _clients: usize,
    ) -> Result<()> {
        Ok(fedkern::fedavg(model, updates.sum(0)?)?)
    }

    /// The bytes that one client receives and sends in a round, without a quantiser.
    fn traffic(&self, parameters: usize) -> Traffic {
        Traffic::of_model(parameters)
    }

    /// Refuses, by the name of what does more, unless [`accept`](Self::accept) only adds to sums as its rule's own
    /// algorithm does. Only then can a GPU do so in its place, or the vectors come in another order.
    #[doc(hidden)] // Only algorithms of this crate do.
    fn check_only_sums(&self) -> Result<(), String> {
        Err(format!("the algorithm `{}`", self.name()))
    }

    /// Refuses, by the name of what does more, unless its server only takes the mean of sum 0, to which each update is
    /// added by its rows or once, and its clients keep no state. Only then does a private run's analysis hold.
    #[doc(hidden)] // Only algorithms of this crate do.
    fn check_only_averages(&self) -> Result<(), String> {
        Err(format!("the algorithm `{}`", self.name()))
    }

    /// How many of a learner's trained `parameters` it federates, where the last are marked as `personal`.
    #[doc(hidden)] // Only the algorithms without a federation have another answer.
    fn shared_len(&self, parameters: usize, personal: usize) -> usize {
        parameters.saturating_sub(personal)
    }

    /// Itself, if it is gossip, whose clients start from models of their own.
    #[doc(hidden)] // Only `Gossip` is.
    fn as_gossip(&self) -> Option<&Gossip> {
        None
    }
}

impl std::fmt::Debug for dyn Algorithm {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.name())
    }
}

/// What an algorithm is asked to run with.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Conditions {
    /// The settings of a local update.
    pub training: Training,
    /// What uploads go through.
    pub quantizer: Option<Quantizer>,
    /// The number of trained parameters that are not personal.
    pub parameters: usize,
    /// The number of clients, those without rows too.
    pub clients: usize,
}

impl Conditions {
    /// Why the quantiser is too coarse for an algorithm with client state, if it is.
    pub(crate) fn coarse_quantizer(&self) -> Option<String> {
        let quantizer = self.quantizer?;
        let levels = quantizer.levels();
        let needed = quantizer.stable_levels(self.parameters);
        let bucket = if quantizer.bucket() == 0 { self.parameters } else { quantizer.bucket() };
        (levels < needed).then(|| {
            format!(
                "the error of {levels} levels in a bucket of {bucket} feeds back through client state; use at least \
                 {needed} levels, or an `upload.bucket` of at most {}",
                4 * u64::from(levels).pow(2)
            )
        })
    }
}

/// The server's side of a round, which stays fixed while its clients train.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Broadcast<'a> {
    /// The round, from 1.
    pub round: u32,
    /// The clients' learning rate in this round.
    pub lr: f32,
    /// The server's model, θ.
    pub model: &'a [f32],
    /// The algorithm's state on the server.
    pub state: &'a [f32],
    /// The instruction set to compute with.
    pub simd: Simd,
}

/// What a client made of a round.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Update<'a> {
    /// Its number.
    pub client: u32,
    /// The rows that it holds.
    pub rows: u32,
    /// The batches that it trained on.
    pub steps: u64,
    /// Its weights after the local update, as the server decodes them.
    pub weights: &'a [f32],
}

/// Bytes between the server and one client.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Traffic {
    /// To the client.
    pub down: u64,
    /// To the server.
    pub up: u64,
}

impl Traffic {
    /// One plain model each way.
    pub fn of_model(parameters: usize) -> Self {
        Self { down: 4 * parameters as u64, up: 4 * parameters as u64 }
    }

    /// The same, but with the model that goes up packed in that way.
    pub(super) fn packed(self, packing: Packing, parameters: usize) -> Self {
        if packing == Packing::Plain {
            return self;
        }
        let besides = self.up.saturating_sub(Self::of_model(parameters).up);
        Self { up: besides + packing.bytes_len(parameters) as u64, ..self }
    }
}
