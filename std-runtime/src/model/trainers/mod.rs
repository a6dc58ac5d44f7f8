//! Runs the local update of many nodes, one after another or on several workers, to the same bits.
//!
//! ```
//! use std::convert::Infallible;
//!
//! use fedkern_runtime::trainers::{Evaluation, Node, parallel_trainer};
//!
//! /// One weight, which descends towards a goal.
//! struct Walker {
//!     weight: f32,
//!     goal: f32,
//! }
//!
//! impl Node for Walker {
//!     type Set = f32;
//!     type Loss = fn(f32) -> f32;
//!     type Error = Infallible;
//!
//!     fn train(&mut self, steps: u32, rate: f32) -> Result<(), Infallible> {
//!         (0..steps).for_each(|_| self.weight -= rate * (self.weight - self.goal));
//!         Ok(())
//!     }
//!
//!     fn evaluate(&mut self, target: &f32, loss: &Self::Loss) -> Result<f32, Infallible> {
//!         Ok(loss(self.weight - target))
//!     }
//! }
//!
//! let mut nodes = [8.0, -8.0].map(|goal| Walker { weight: 0.0, goal });
//! let sets = [vec![8.0, 0.0], vec![-8.0, 0.0]];
//! let distance: fn(f32) -> f32 = f32::abs;
//! let evaluation = Evaluation::new(&sets, &distance);
//! let losses = parallel_trainer(&mut nodes, &[1, 3], &[0.5, 0.5], Some(evaluation), 2)?;
//! assert_eq!(losses, Some(vec![vec![4.0, 4.0], vec![1.0, 7.0]]));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#[cfg(test)]
mod tests;

use rayon::ThreadPoolBuilder;
use rayon::prelude::*;

/// Something that trains on data of its own.
///
/// A node owns all that its training changes: weights, optimiser state and random stream. That is why the
/// order in which nodes run cannot change a result.
pub trait Node {
    /// Data to be evaluated on. Make it a reference to let nodes share one.
    type Set;
    /// The loss function of an evaluation.
    type Loss: ?Sized;
    /// Why training or evaluating failed.
    type Error;

    /// The local update: `steps` steps at the learning rate `rate`.
    fn train(&mut self, steps: u32, rate: f32) -> Result<(), Self::Error>;

    /// The loss on `set`. It may use the node's scratch memory, but must not affect later training.
    fn evaluate(&mut self, set: &Self::Set, loss: &Self::Loss) -> Result<f32, Self::Error>;
}

/// What each node is evaluated on after its update.
pub struct Evaluation<'a, N: Node> {
    sets: &'a [Vec<N::Set>],
    loss: &'a N::Loss,
}

impl<'a, N: Node> Evaluation<'a, N> {
    /// Evaluates node `k` on each of `sets[k]` with `loss`. Nodes may have different numbers of sets.
    pub fn new(sets: &'a [Vec<N::Set>], loss: &'a N::Loss) -> Self {
        Self { sets, loss }
    }
}

// Deriving these would ask the same of the node.
impl<N: Node> Copy for Evaluation<'_, N> {}

impl<N: Node> Clone for Evaluation<'_, N> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<N: Node> std::fmt::Debug for Evaluation<'_, N> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Evaluation").field("nodes", &self.sets.len()).finish_non_exhaustive()
    }
}

/// The losses of an [`Evaluation`], as `[node][set]`.
pub type Losses = Vec<Vec<f32>>;

/// Why a trainer stopped. `E` is the nodes' own error.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each variant's fields are named in its description")]
pub enum TrainerError<E> {
    /// That `list` has `found` entries, and not one for each of the `nodes`. No node has been touched.
    #[error("there are {nodes} nodes, but {found} {list}")]
    Length { list: &'static str, found: usize, nodes: usize },
    /// The workers could not be started. No node has been touched.
    #[error(transparent)]
    Workers(#[from] WorkersError),
    /// The lowest node that failed is at `index`, with that `cause`. All the others have had their turn too.
    #[error("node {index}: {cause}")]
    Node { index: usize, cause: E },
}

/// Why workers could not be started.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each variant's fields are named in its description")]
pub enum WorkersError {
    /// No workers were asked for.
    #[error("the number of workers must be at least 1, not 0")]
    Zero,
    /// The system could not start that many `workers`, for that `reason`.
    #[error("cannot start {workers} workers: {reason}")]
    Spawn { workers: usize, reason: String },
}

/// Trains node `k` for `steps[k]` steps at `rates[k]`, one node after another, and evaluates it if asked.
///
/// A node that fails does not stop the others, so the nodes end as under [`parallel_trainer`] even then.
pub fn sequential_trainer<N: Node>(
    nodes: &mut [N],
    steps: &[u32],
    rates: &[f32],
    evaluation: Option<Evaluation<N>>,
) -> Result<Option<Losses>, TrainerError<N::Error>> {
    let work = Work::new(nodes.len(), steps, rates, evaluation)?;
    let outcomes = nodes.iter_mut().enumerate().map(|(index, node)| work.run(index, node)).collect();
    work.tabulate(outcomes)
}

/// [`sequential_trainer`] on up to `workers` threads, with the same results and the same error.
pub fn parallel_trainer<N>(
    nodes: &mut [N],
    steps: &[u32],
    rates: &[f32],
    evaluation: Option<Evaluation<N>>,
    workers: usize,
) -> Result<Option<Losses>, TrainerError<N::Error>>
where
    N: Node<Set: Sync, Loss: Sync, Error: Send> + Send,
{
    let work = Work::new(nodes.len(), steps, rates, evaluation)?;
    let run = |(index, node)| work.run(index, node);
    work.tabulate(run_in_parallel(run, nodes.iter_mut().enumerate(), workers)?)
}

/// Maps `function` over `arguments` on up to `workers` threads. The results are in the arguments' order.
///
/// ```
/// use fedkern_runtime::trainers::run_in_parallel;
///
/// let powers = run_in_parallel(|(base, exponent)| u32::pow(base, exponent), [(2, 3), (10, 2)], 2)?;
/// assert_eq!(powers, [8, 100]);
/// # Ok::<(), fedkern_runtime::trainers::WorkersError>(())
/// ```
pub fn run_in_parallel<A: Send, R: Send>(
    function: impl Fn(A) -> R + Sync,
    arguments: impl IntoIterator<Item = A>,
    workers: usize,
) -> Result<Vec<R>, WorkersError> {
    if workers == 0 {
        return Err(WorkersError::Zero);
    }
    let arguments = Vec::from_iter(arguments);
    // To rayon, 0 threads means one for each core.
    let workers = workers.min(arguments.len()).max(1);
    let pool = ThreadPoolBuilder::new().num_threads(workers).build();
    let pool = pool.map_err(|error| WorkersError::Spawn { workers, reason: error.to_string() })?;
    // Calls differ in length, so a free worker must be able to take any single one.
    Ok(pool.install(|| arguments.into_par_iter().with_max_len(1).map(&function).collect()))
}

/// A trainer's lists, once each is seen to have an entry for every node.
struct Work<'a, N: Node> {
    steps: &'a [u32],
    rates: &'a [f32],
    evaluation: Option<Evaluation<'a, N>>,
}

impl<'a, N: Node> Work<'a, N> {
    fn new(
        nodes: usize,
        steps: &'a [u32],
        rates: &'a [f32],
        evaluation: Option<Evaluation<'a, N>>,
    ) -> Result<Self, TrainerError<N::Error>> {
        let sets = evaluation.map_or(nodes, |evaluation| evaluation.sets.len());
        let lists =
            [("step counts", steps.len()), ("rates", rates.len()), ("lists of evaluation sets", sets)];
        match lists.into_iter().find(|&(_, found)| found != nodes) {
            Some((list, found)) => Err(TrainerError::Length { list, found, nodes }),
            None => Ok(Self { steps, rates, evaluation }),
        }
    }

    fn run(&self, index: usize, node: &mut N) -> Result<Vec<f32>, N::Error> {
        node.train(self.steps[index], self.rates[index])?;
        let Some(Evaluation { sets, loss }) = self.evaluation else { return Ok(Vec::new()) };
        sets[index].iter().map(|set| node.evaluate(set, loss)).collect()
    }

    fn tabulate(
        &self,
        outcomes: Vec<Result<Vec<f32>, N::Error>>,
    ) -> Result<Option<Losses>, TrainerError<N::Error>> {
        let rows = outcomes.into_iter().enumerate();
        let rows = rows.map(|(index, row)| row.map_err(|cause| TrainerError::Node { index, cause }));
        let losses = rows.collect::<Result<_, _>>()?;
        Ok(self.evaluation.map(|_| losses))
    }
}
