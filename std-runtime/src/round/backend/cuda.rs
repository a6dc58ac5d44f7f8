//! The back end for an NVIDIA GPU, which trains a cohort side by side.

use std::ops::Range;
use std::sync::Arc;

use fedkern::{ClientRule, LossSum, Samples};
use fedkern_cuda::{Clients, Data, Gpu};

use super::Backend;
use super::upload::Uploader;
use crate::base::{Error, Options, Result};
use crate::data::Dataset;
use crate::model::Network;
use crate::model::learner::{Assessment, Learner, Rows, SCORE_ROWS};
use crate::round::algorithm::Updates;
use crate::round::{ClientStore, Federation, Outcome, Round, Verdict};

/// A run comes back to its test set and its validation set.
const OTHER_DATASETS: usize = 2;

pub(super) struct Cuda {
    gpu: Gpu,
    ordinal: usize,
    uploader: Uploader,
    /// What the clients train: the whole network, or its head.
    network: Arc<Network>,
    clients: Clients,
    sums: usize,
    /// What the clients' data is a copy of.
    train: Dataset,
    /// The other data that was last evaluated on, with its copies. The latest is last.
    others: Vec<OtherDataset>,
    /// Where each client's latest state is, and the clients for whom that is only the GPU.
    states: Vec<State>,
    changed: Vec<u32>,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    InStore,
    InBoth,
    OnGpu,
}

struct OtherDataset {
    source: Dataset,
    copy: Data,
    /// What takes the rows of the copy.
    network: Arc<Network>,
}

impl Cuda {
    /// Refuses what does not run on a GPU before it looks for one.
    pub fn new(federation: &Federation, ordinal: usize, options: &Options) -> Result<Self> {
        let Federation { learner, algorithm, data, clients, per_round, .. } = federation;
        let fail = Error::gpu(ordinal);
        let refuse = |what: &str| fail(fedkern_cuda::Error::Unsupported { what: what.into() });
        algorithm.check_only_sums().map_err(|what| refuse(&what))?;
        if let Some(key) = federation.uplink.first_key() {
            return Err(refuse(&format!("`{key}`")));
        }
        let rule = algorithm.client_rule().unwrap_or(ClientRule::FEDAVG).try_into().map_err(fail)?;
        let network = learner.as_network().ok_or_else(|| refuse("a pipeline, or a model behind a shim,"))?;
        let training = *learner.training();
        let mut uploader = Uploader::new(network, training.loss(), ordinal, options)?;

        let gpu = Gpu::open(ordinal).map_err(fail)?;
        let state_len = federation.record_layout().len().saturating_mul(clients.len());
        let (network, copy) = uploader.upload(&gpu, data, state_len)?;
        let rows = (0..clients.len()).map(|client| clients.rows(client).to_vec()).collect();
        let clients = Clients::new(&network.model(), training, rule, copy, rows, *per_round).map_err(fail)?;
        Ok(Self {
            gpu,
            ordinal,
            uploader,
            network,
            clients,
            sums: rule.sums(),
            train: data.clone(),
            others: Vec::new(),
            states: vec![State::InStore; federation.clients.len()],
            changed: Vec::new(),
        })
    }

    /// The copy of a dataset on the GPU, after the network that takes its rows.
    fn copy_of(&mut self, dataset: &Dataset) -> Result<(&Network, &Data)> {
        if dataset.is_clone_of(&self.train) {
            return Ok((&self.network, self.clients.data()));
        }
        let other = match self.others.iter().position(|other| other.source.is_clone_of(dataset)) {
            Some(place) => self.others.remove(place),
            None => {
                if self.others.len() == OTHER_DATASETS {
                    self.others.remove(0);
                }
                // A wave can be shorter, and a dataset cannot.
                self.clients.free_wave().map_err(Error::gpu(self.ordinal))?;
                let (network, copy) = self.uploader.upload(&self.gpu, dataset, 0)?;
                OtherDataset { source: dataset.clone(), copy, network }
            }
        };
        self.others.push(other);
        let latest = &self.others[self.others.len() - 1];
        Ok((&latest.network, &latest.copy))
    }
}

impl Backend for Cuda {
    fn train(&mut self, round: &Round, cohort: &[u32], updates: &mut Updates) -> Result<Vec<Outcome>> {
        let Round { federation, server, store, .. } = round;
        let fail = Error::gpu(self.ordinal);
        for &client in cohort {
            if self.states[client as usize] == State::InStore {
                if let Some(record) = store.get(client)? {
                    self.clients.set_state(client, &record).map_err(fail)?;
                }
                self.states[client as usize] = State::InBoth;
            }
        }
        let lost = Vec::from_iter(cohort.iter().copied().filter(|&client| round.is_lost(client)));
        let broadcast = fedkern_cuda::Round::new(federation.seed, server.round, server.model);
        let broadcast = broadcast.with_control(server.state).with_lost(&lost);
        let sums: &mut [_] = if self.sums == 1 { updates.sums::<1>()? } else { updates.sums::<2>()? };
        let outcomes = self.clients.train(&broadcast, cohort, sums).map_err(fail)?;

        let has_records = store.layout().len() > 0;
        let outcome = |fedkern_cuda::Outcome { client, losses, verdict, .. }| {
            let verdict = match verdict {
                fedkern_cuda::Verdict::Accepted => Verdict::Accepted,
                fedkern_cuda::Verdict::Lost => Verdict::Lost,
                fedkern_cuda::Verdict::Rejected(fault) => Verdict::of(Err(fault.into()))?,
                other => {
                    return Err(Error::setting(
                        "device",
                        format!("the GPU gave the unknown verdict {other:?}"),
                    ));
                }
            };
            let state = &mut self.states[client as usize];
            if verdict == Verdict::Accepted && has_records && *state == State::InBoth {
                *state = State::OnGpu;
                self.changed.push(client);
            }
            let rows = federation.rows(client).len() as u32;
            Ok(Outcome { client, rows, trained: losses.rows(), loss: losses.total(), verdict })
        };
        outcomes.into_iter().map(outcome).collect()
    }

    /// Sets of one dataset go through the GPU together.
    fn assess_each(
        &mut self,
        learner: &dyn Learner,
        weights: &[f32],
        sets: &[Rows],
    ) -> Result<Vec<Assessment>> {
        let fail = Error::gpu(self.ordinal);
        let mut assessments = Vec::new();
        for sets in sets.chunk_by(|left, right| left.dataset().is_clone_of(right.dataset())) {
            let places = sets.iter().flat_map(|rows| (0..rows.len()).map(|row| Ok(rows.place(row)? as u32)));
            let places: Vec<u32> = places.collect::<Result<_>>()?;
            let (network, copy) = self.copy_of(sets[0].dataset())?;
            let evaluation = copy.evaluate(&network.model(), weights, &places).map_err(fail)?;
            let mut results =
                evaluation.outputs.chunks(learner.outputs()).zip(evaluation.losses.iter().copied());
            for rows in sets {
                let blocks = (0..rows.len())
                    .step_by(SCORE_ROWS)
                    .map(|first| first..rows.len().min(first + SCORE_ROWS));
                let blocks = blocks.map(|block| assess_block(learner, rows, block, &mut results));
                assessments.push(blocks.sum::<Result<_>>()?);
            }
        }
        Ok(assessments)
    }

    fn write_back(&mut self, store: &ClientStore) -> Result<()> {
        while let Some(&client) = self.changed.last() {
            let state = self.clients.state(client).map_err(Error::gpu(self.ordinal))?;
            store.set(client, &state)?;
            self.states[client as usize] = State::InBoth;
            self.changed.pop();
        }
        Ok(())
    }
}

/// The assessment of one block, from the next rows' outputs and losses.
fn assess_block<'a>(
    learner: &dyn Learner,
    rows: &Rows,
    block: Range<usize>,
    results: impl Iterator<Item = (&'a [f32], f32)>,
) -> Result<Assessment> {
    let width = rows.dataset().target_width();
    let mut outputs = Vec::new();
    let mut losses = LossSum::default();
    let mut targets = vec![0.0; block.len() * width];
    for ((row, target), (output, loss)) in block.clone().zip(targets.chunks_mut(width)).zip(results) {
        rows.dataset().target(rows.place(row)?, target);
        outputs.extend_from_slice(output);
        losses.add(loss);
    }
    Assessment::of_block(rows, block, learner.training().loss(), &outputs, &targets, losses.total())
}
