//! The options of `[server]`.

use fedkern::backend::SortKeys;
use fedkern::{ClientRule, ExactSum, Optimizer, TrimmedMean};

use super::{Algorithm, Broadcast, Conditions, Traffic, Update, Updates};
use crate::base::{Error, Result};
use crate::model::trainers::run_in_parallel;

/// An averaging algorithm's clients, under a server with a robust aggregate or an optimiser of its own.
///
/// ```
/// use fedkern_runtime::algorithm::{FedAvg, Server};
/// use fedkern_runtime::fedkern::{Optimizer, TrimmedMean};
///
/// let fed_adam = Server::new(FedAvg).optimizer(Optimizer::adam(0.01));
/// let robust = Server::new(FedAvg).aggregate(TrimmedMean::MEDIAN);
/// ```
#[derive(Clone, Debug)]
pub struct Server<A> {
    algorithm: A,
    aggregate: Option<TrimmedMean>,
    optimizer: Optimizer,
}

/// The optimiser that just adds the aggregate.
const ADDITION: Optimizer = Optimizer::sgd(1.0);
/// The fewest held values that repay starting a thread: about a millisecond of sorting.
const VALUES_A_THREAD: usize = 1 << 20;

impl<A: Algorithm> Server<A> {
    /// For an algorithm that keeps the default [`server_step`](Algorithm::server_step), and no state on the server.
    pub fn new(algorithm: A) -> Self {
        Self { algorithm, aggregate: None, optimizer: ADDITION }
    }

    /// Replaces the algorithm's mean. It holds the whole cohort's updates in memory.
    pub fn aggregate(self, aggregate: impl Into<Option<TrimmedMean>>) -> Self {
        Self { aggregate: aggregate.into(), ..self }
    }

    /// Steps θ with minus the aggregate as its gradient.
    pub fn optimizer(self, optimizer: Optimizer) -> Self {
        Self { optimizer, ..self }
    }

    fn check_is_mean(&self) -> Result<(), String> {
        self.aggregate.map_or(Ok(()), |_| Err("a median or a trimmed mean in `server.aggregate`".into()))
    }
}

impl<A: Algorithm> Algorithm for Server<A> {
    fn name(&self) -> &str {
        self.algorithm.name()
    }

    fn check(&self, run: &Conditions) -> Result<()> {
        if self.algorithm.server_state_len(run.parameters) > 0 || self.algorithm.as_gossip().is_some() {
            return Err(Error::setting("server", format!("{} has a rule of its own", self.name())));
        }
        self.optimizer.check()?;
        self.algorithm.check(run)
    }

    fn server_state_len(&self, parameters: usize) -> usize {
        self.optimizer.state_len(parameters)
    }

    fn shared_len(&self, parameters: usize, personal: usize) -> usize {
        self.algorithm.shared_len(parameters, personal)
    }

    fn client_rule(&self) -> Option<ClientRule> {
        self.algorithm.client_rule()
    }

    fn client_state_len(&self, parameters: usize) -> usize {
        self.algorithm.client_state_len(parameters)
    }

    fn correction_scale(&self) -> Option<f32> {
        self.algorithm.correction_scale()
    }

    fn correction(&self, server: &Broadcast, state: &[f32], offset: &mut [f32]) -> Result<()> {
        self.algorithm.correction(server, state, offset)
    }

    fn check_only_sums(&self) -> Result<(), String> {
        self.check_is_mean().and_then(|()| self.algorithm.check_only_sums())
    }

    fn check_only_averages(&self) -> Result<(), String> {
        self.check_is_mean().and_then(|()| self.algorithm.check_only_averages())
    }

    fn accept(&self, server: &Broadcast, update: &Update, updates: &mut Updates) -> Result<()> {
        if self.aggregate.is_none() {
            return self.algorithm.accept(server, update, updates);
        }
        ExactSum::check_update(server.simd, server.model, update.weights)?;
        updates.hold_change(update.client, server.model, update.weights);
        Ok(())
    }

    fn next_state(&self, server: &Broadcast, update: &Update, state: &mut [f32]) -> Result<()> {
        self.algorithm.next_state(server, update, state)
    }

    fn server_step(
        &self,
        model: &mut [f32],
        state: &mut [f32],
        updates: &mut Updates,
        clients: usize,
    ) -> Result<()> {
        if self.aggregate.is_none() && self.optimizer == ADDITION {
            // This rounds once, not twice, and so gives the bits of the algorithm alone.
            return self.algorithm.server_step(model, state, updates, clients);
        }
        let mut aggregate = vec![0.0; model.len()];
        match self.aggregate {
            None => updates.sum(0)?.mean(&mut aggregate)?,
            Some(rule) => trimmed_means(rule, updates, &mut aggregate)?,
        }
        Ok(self.optimizer.server_step(updates.simd(), model, state, &mut aggregate)?)
    }

    fn traffic(&self, parameters: usize) -> Traffic {
        self.algorithm.traffic(parameters)
    }
}

/// Writes each coordinate's aggregate of the held changes. Threads take a range of coordinates each.
fn trimmed_means(rule: TrimmedMean, updates: &Updates, means: &mut [f32]) -> Result<()> {
    let of_range = |(start, means): (usize, &mut [f32])| {
        let changes = Vec::from_iter(updates.held().map(|change| &change[start..][..means.len()]));
        rule.of_columns(updates.simd(), &changes, means, &mut vec![SortKeys::ZERO; changes.len()])
    };
    let threads = updates.threads().min(updates.held().len() * means.len() / VALUES_A_THREAD);
    if threads <= 1 {
        return Ok(of_range((0, means))?);
    }
    let share = means.len().div_ceil(threads);
    let ranges = (0..).step_by(share).zip(means.chunks_mut(share));
    let outcomes = run_in_parallel(of_range, ranges, threads).map_err(Error::threads)?;
    Ok(outcomes.into_iter().collect::<Result<(), _>>()?)
}
