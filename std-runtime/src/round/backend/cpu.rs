//! The back end for the host's cores.

use std::cmp::Reverse;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};

use fedkern::{ClientRule, Samples, Simd};
use rayon::prelude::*;
use rayon::{ThreadPool, ThreadPoolBuilder};

use super::Backend;
use super::ahead::{PackedRows, ReadAhead};
use super::kernel_client::KernelClient;
use super::prefix::{KeptPrefix, Sets};
use crate::base::sync::lock;
use crate::base::{Error, Options, Result};
use crate::model::Network;
use crate::model::learner::{Assessment, Learner, Rows, SCORE_ROWS, Score, Scorer, trainer_within_cache};
use crate::round::algorithm::{Broadcast, Updates};
use crate::round::record::WorkingOrder;
use crate::round::turn::{AnyClient, Client, Vectors};
use crate::round::{Federation, Outcome, RecordLayout, Round};

/// The lists of rows and jobs for a million clients at once would set a run's peak memory.
const CLIENTS_SCORED_AT_ONCE: usize = 16 * 1024;

pub(crate) struct Cpu {
    cores: Cores,
    kept: Option<KeptPrefix>,
    packed_bytes: u64,
}

struct Cores {
    pool: ThreadPool,
    simd: Simd,
    lanes: Vec<Lane>,
    /// It is made in the first round, once the run is known to fit in memory.
    packed: Option<PackedRows>,
}

/// One thread's memory. It is empty until that thread has work.
#[derive(Default)]
struct Lane {
    memory: Vec<f32>,
    vectors: Vectors,
    updates: Option<Updates>,
    scorer: Scorer,
}

/// Hands out `0..len`, each number once, to whichever thread is free.
struct Queue {
    next: AtomicUsize,
    len: usize,
}

impl Queue {
    fn take(&self) -> Option<usize> {
        Some(self.next.fetch_add(1, Ordering::Relaxed)).filter(|&job| job < self.len)
    }

    fn iter(&self) -> impl Iterator<Item = usize> {
        std::iter::from_fn(|| self.take())
    }

    /// Each job, and the one that this thread will do next, if it may `take_early` at that job.
    fn with_next(&self, take_early: impl Fn(usize) -> bool) -> impl Iterator<Item = (usize, Option<usize>)> {
        let mut next = None;
        std::iter::from_fn(move || {
            let job = next.or_else(|| self.take())?;
            next = if take_early(job) { self.take() } else { None };
            Some((job, next))
        })
    }
}

impl Cpu {
    /// One that only evaluates.
    pub fn new(options: &Options) -> Result<Self> {
        // Idle threads look for work at each other, so many thousands on a few cores never get going.
        let most = Options::default().threads.get().max(1024);
        if options.threads.get() > most {
            return Err(Error::setting(
                "threads",
                format!("must be at most {most}, not {}", options.threads),
            ));
        }
        let pool =
            ThreadPoolBuilder::new().num_threads(options.threads.get()).build().map_err(Error::threads)?;
        let lanes = (0..pool.current_num_threads()).map(|_| Lane::default()).collect();
        Ok(Self {
            cores: Cores { pool, simd: options.simd, lanes, packed: None },
            kept: None,
            packed_bytes: 0,
        })
    }

    /// One that trains the federation's clients.
    pub(super) fn training(federation: &Federation, options: &Options) -> Result<Self> {
        let kept = KeptPrefix::new(federation)?;
        // A frozen prefix's outputs lie in one piece as it is.
        let packed_bytes = if kept.is_some() { 0 } else { PackedRows::bytes(federation, options) };
        Ok(Self { kept, packed_bytes, ..Self::new(options)? })
    }

    #[cfg(feature = "cuda")]
    pub(super) fn threads(&self) -> usize {
        self.cores.lanes.len()
    }

    /// Runs a frozen prefix for a GPU.
    #[cfg(feature = "cuda")]
    pub(super) fn run_prefix(&mut self, prefix: &Network, sets: Sets) -> Result<()> {
        self.cores.run_prefix(prefix, sets)
    }
}

/// The network and the rule, if the kernel can take whole turns by itself: if no code of the user's has a part in them.
fn kernel_parts<'a>(federation: &Federation, learner: &'a dyn Learner) -> Option<(&'a Network, ClientRule)> {
    federation.algorithm.check_only_sums().ok()?;
    Some((learner.as_network()?, federation.algorithm.client_rule()?))
}

impl Cores {
    /// Has lanes work through a queue of `jobs`, and joins what they give.
    fn share<T: Send>(
        &mut self,
        jobs: usize,
        work: impl Fn(&mut Lane, &Queue) -> Result<Vec<T>> + Sync,
    ) -> Result<Vec<T>> {
        let queue = Queue { next: AtomicUsize::new(0), len: jobs };
        let busy = jobs.min(self.lanes.len());
        match &mut self.lanes[..busy] {
            [] => Ok(Vec::new()),
            [only] => work(only, &queue),
            lanes => {
                let parts: Result<Vec<_>> = self.pool.install(|| {
                    lanes.par_iter_mut().with_max_len(1).map(|lane| work(lane, &queue)).collect()
                });
                Ok(parts?.into_iter().flatten().collect())
            }
        }
    }

    /// Trains the cohort with that learner, on the `rows` that each client has for it. The `round` and the
    /// `updates` are in the records' order.
    fn train<'a>(
        &mut self,
        round: &Round,
        canonical: Broadcast,
        learner: &dyn Learner,
        cohort: &[u32],
        rows: impl Fn(u32) -> Rows<'a> + Sync,
        updates: &mut Updates,
    ) -> Result<Vec<Outcome>> {
        // The largest clients go first, so that no core is left with a long one at the end.
        let mut order = cohort.to_vec();
        order.sort_by_key(|&client| Reverse(round.federation.rows(client).len()));
        let simd = self.simd;
        let rows = |job: usize| rows(order[job]);
        let others = self.lanes.len() - 1;
        let take_early = |job| {
            ReadAhead::fits(&rows(job)) && has_work_for(others, job, order.len(), |job| rows(job).len())
        };
        let packed = self.packed.take();
        let packed_rows = |job: usize| packed.as_ref().map(|packed| packed.of(order[job]));
        let outcomes = self.share(order.len(), |lane, queue| {
            let Lane { memory, vectors, .. } = lane;
            let corrected = round.federation.algorithm.correction_scale().is_some();
            let client: &mut dyn Client = match kernel_parts(round.federation, learner) {
                Some((network, rule)) => {
                    let trainer =
                        trainer_within_cache(network, learner.training().corrected(corrected), simd, memory)?;
                    let Vectors { weights, personal, sparse, .. } = vectors;
                    &mut KernelClient { trainer, rule, canonical, weights, personal, sparse }
                }
                None => &mut AnyClient { worker: learner.worker(simd, corrected, memory)?, vectors },
            };
            let updates = lane.updates.get_or_insert_with(|| updates.for_thread());
            let mut train = |job: usize, wanted: [&[f32]; 2]| {
                let samples = &mut ReadAhead::new(rows(job), packed_rows(job), wanted);
                round.take_part(order[job], samples, client, updates)
            };
            let outcomes = queue.with_next(take_early).map(|(job, next)| match next {
                None => train(job, [&[]; 2]),
                Some(next) => round
                    .store
                    .peek(order[next], |record| train(job, [packed_rows(next).unwrap_or_default(), record])),
            });
            outcomes.collect()
        });
        self.packed = packed;
        self.lanes
            .iter_mut()
            .flat_map(|lane| &mut lane.updates)
            .try_for_each(|own| updates.take_from(own))?;
        outcomes
    }

    fn assess_each(
        &mut self,
        learner: &dyn Learner,
        weights: &[f32],
        sets: &[Rows],
    ) -> Result<Vec<Assessment>> {
        let loss = learner.training().loss();
        let simd = self.simd;
        let blocks = |set: usize| 0..sets[set].len().div_ceil(SCORE_ROWS);
        let jobs = Vec::from_iter((0..sets.len()).flat_map(|set| blocks(set).map(move |block| (set, block))));
        let mut parts = self.share(jobs.len(), |lane, queue| {
            let assess = |job: usize| {
                let (set, block) = jobs[job];
                Ok((job, lane.scorer.assess_block(learner, loss, simd, weights, sets[set], block)?))
            };
            queue.iter().map(assess).collect()
        })?;
        parts.sort_by_key(|&(job, _)| job);
        let mut parts = parts.into_iter().map(|(_, part)| part);
        Ok((0..sets.len()).map(|set| parts.by_ref().take(blocks(set).len()).sum()).collect())
    }

    /// Writes the outputs of a frozen prefix for each set of rows. Threads share even a single set.
    fn run_prefix(&mut self, prefix: &Network, sets: Sets) -> Result<()> {
        let simd = self.simd;
        let block_len = SCORE_ROWS * prefix.model().output_shape().len();
        let mut jobs = Vec::new();
        for (rows, outputs) in sets {
            let blocks = outputs.chunks_mut(block_len).enumerate();
            jobs.extend(blocks.map(|(block, outputs)| (rows, block, Mutex::new(outputs))));
        }
        let run = |lane: &mut Lane, job: usize| {
            let (rows, block, outputs) = &jobs[job];
            lane.scorer.frozen_outputs(prefix, simd, *rows, *block, &mut lock(outputs))
        };
        self.share(jobs.len(), |lane, queue| queue.iter().map(|job| run(lane, job)).collect())?;
        Ok(())
    }
}

/// Whether the `others` threads still have work, if the one at `job` takes its next one early: whether several jobs
/// of at least half that `size` wait for each. The jobs are in descending order of size.
fn has_work_for(others: usize, job: usize, jobs: usize, size: impl Fn(usize) -> usize) -> bool {
    let later = job + 8 * others;
    later < jobs && 2 * size(later) >= size(job)
}

impl Backend for Cpu {
    fn record_layout(&self, federation: &Federation) -> RecordLayout {
        let canonical = federation.record_layout();
        let Some((network, _)) = kernel_parts(federation, &*federation.learner) else { return canonical };
        let model = network.model();
        let order = |parameters| WorkingOrder::of(&model, federation.learner.training(), parameters);
        RecordLayout {
            shared_order: order(model.shared_len()),
            trained_order: order(model.trained_len()),
            ..canonical
        }
    }

    fn train(&mut self, round: &Round, cohort: &[u32], updates: &mut Updates) -> Result<Vec<Outcome>> {
        let Self { cores, kept, .. } = self;
        let federation = round.federation;
        if self.packed_bytes > 0 && cores.packed.is_none() {
            cores.packed = Some(PackedRows::new(federation)?);
        }
        let order = &round.store.layout().shared_order;
        let canonical = round.server;
        let model = order.working(canonical.model);
        // No other rule has its clients read the server's state.
        let has_control = federation.algorithm.client_rule() == Some(ClientRule::SCAFFOLD);
        let state = if has_control { order.working(canonical.state) } else { canonical.state.into() };
        let round = &Round { server: Broadcast { model: &model, state: &state, ..canonical }, ..*round };

        let mut outcomes = Vec::new();
        let mut others = cohort.to_vec();
        if let Some(kept) = kept {
            kept.keep_clients(federation, cohort, |prefix, sets| cores.run_prefix(prefix, sets))?;
            let clients = Vec::from_iter(others.extract_if(.., |client| kept.has(*client)));
            let rows = |client| kept.client_rows(federation, client);
            outcomes = cores.train(round, canonical, kept.head(), &clients, rows, updates)?;
        }
        let rows = |client| federation.rows(client);
        outcomes.extend(cores.train(round, canonical, &*federation.learner, &others, rows, updates)?);
        updates.rearrange(|words| order.leave(words));
        Ok(outcomes)
    }

    fn assess_each(
        &mut self,
        learner: &dyn Learner,
        weights: &[f32],
        sets: &[Rows],
    ) -> Result<Vec<Assessment>> {
        let Self { cores, kept, .. } = self;
        if let (Some(kept), [rows]) = (kept, sets)
            && let Some(dataset) = rows.as_whole()
        {
            kept.keep_set(dataset, |prefix, sets| cores.run_prefix(prefix, sets))?;
            if let Some(rows) = kept.set_rows(dataset) {
                return cores.assess_each(kept.head(), weights, &[rows]);
            }
        }
        cores.assess_each(learner, weights, sets)
    }

    fn evaluate_clients(&mut self, federation: &Federation, weights: &[f32]) -> Result<Vec<Score>> {
        let Self { cores, kept, .. } = self;
        let mut scores = vec![Score::default(); federation.clients.len()];
        let mut score = |learner: &dyn Learner, clients: &[u32], sets: Vec<Rows>| -> Result<()> {
            for (&client, assessment) in clients.iter().zip(cores.assess_each(learner, weights, &sets)?) {
                scores[client as usize] = assessment.score;
            }
            Ok(())
        };
        for clients in federation.holders.chunks(CLIENTS_SCORED_AT_ONCE) {
            let mut others = clients.to_vec();
            if let Some(kept) = kept {
                let clients = Vec::from_iter(others.extract_if(.., |client| kept.has(*client)));
                let sets = clients.iter().map(|&client| kept.client_rows(federation, client));
                score(kept.head(), &clients, sets.collect())?;
            }
            let sets = others.iter().map(|&client| federation.rows(client));
            score(&*federation.learner, &others, sets.collect())?;
        }
        Ok(scores)
    }

    fn copied_bytes(&self) -> u64 {
        self.packed_bytes
    }

    fn prefix_width(&self) -> usize {
        self.kept.as_ref().map_or(0, KeptPrefix::width)
    }

    fn set_prefix_budget(&mut self, bytes: u64) {
        if let Some(kept) = &mut self.kept {
            kept.set_budget(bytes);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_job_that_is_taken_early_is_done_once_by_its_taker() {
        let queue = Queue { next: 0.into(), len: 4 };
        let (mut eager, mut other) = (queue.with_next(|_| true), queue.with_next(|_| false));
        assert_eq!((eager.next(), other.next()), (Some((0, Some(1))), Some((2, None))));
        assert!(eager.eq([(1, Some(3)), (3, None)]) && other.next().is_none());
    }

    #[test]
    fn no_job_is_taken_early_that_another_thread_would_miss() {
        assert!(has_work_for(1, 0, 100, |_| 32));
        assert!(!has_work_for(1, 95, 100, |_| 32));
        assert!(!has_work_for(1, 0, 100, |job| if job < 2 { 1000 } else { 1 }));
    }
}
