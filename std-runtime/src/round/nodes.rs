//! What the round loop does besides, when every client is a node with a model of its own.

use std::collections::BTreeMap;

use super::{RoundReport, Simulation, Verdict};
use crate::base::Result;
use crate::data::Dataset;
use crate::model::learner::{Rows, Score};
use crate::round::algorithm::Traffic;

/// Writes the starting weights of a node, given its number.
pub(super) type NodeStart = dyn Fn(u32, &mut [f32]) -> Result<()> + Send + Sync;

/// How one node's own model does.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct NodeScore {
    /// Its number.
    pub client: u32,
    /// On the rows that it holds.
    pub train: Score,
    /// On the test set, if there is one.
    pub test: Option<Score>,
}

impl Simulation {
    /// Whether the clients are nodes, which keep models of their own.
    pub fn is_gossip(&self) -> bool {
        self.federation.algorithm.as_gossip().is_some()
    }

    /// How each node's own model does. Only gossip has nodes.
    pub fn evaluate_nodes(&mut self, test: Option<&Dataset>) -> Result<Vec<NodeScore>> {
        let nodes = if self.is_gossip() { self.federation.holders.clone() } else { Vec::new() };
        let score = |client| {
            let model = self.client_weights(client)?;
            let learner = &*self.federation.learner;
            let train = self.backend.evaluate(learner, &model, self.federation.rows(client))?;
            let test =
                test.map(|test| self.backend.evaluate(learner, &model, Rows::all(test))).transpose()?;
            Ok(NodeScore { client, train, test })
        };
        nodes.into_iter().map(score).collect()
    }

    /// How often each pair of nodes, the lower number first, has been in one meeting. Pairs that never met are absent.
    pub fn contacts(&self) -> BTreeMap<(u32, u32), u32> {
        // Meetings depend on the seed alone. Drawing them again spares a table of n² counts in every checkpoint.
        let mut contacts = BTreeMap::new();
        for mut members in (1..=self.round).map_while(|round| self.meeting(round)) {
            members.sort_unstable();
            for (place, &low) in members.iter().enumerate() {
                members[place + 1..].iter().for_each(|&high| *contacts.entry((low, high)).or_default() += 1);
            }
        }
        contacts
    }

    /// The nodes that meet in the next round, if it is gossip.
    pub(crate) fn next_meeting(&self) -> Vec<u32> {
        self.meeting(self.round + 1).unwrap_or_default()
    }

    /// Has the next round's group take its mean, and tells who was in it.
    pub(super) fn meet(&mut self) -> Result<Vec<u32>> {
        let members = self.next_meeting();
        if members.is_empty() {
            return Ok(members);
        }
        self.backend.write_back(&self.store)?;
        if self.round == 0 {
            for &node in &self.federation.holders {
                self.store.set(node, &self.node_model(node)?)?;
            }
        }
        if members.len() > 1 {
            let mean = self.mean_of(&members)?;
            members.iter().try_for_each(|&node| self.store.set(node, &mean))?;
        }
        Ok(members)
    }

    /// Counts the meeting's bytes, and brings the nodes that had no update accepted into the sum of all models.
    pub(super) fn finish_gossip(&mut self, report: &mut RoundReport) -> Result<()> {
        // Each neighbour sends its model to the node that called it, and gets the mean back.
        let bytes = (report.meeting.len() as u64 - 1) * Traffic::of_model(self.federation.shared_len()).up;
        report.bytes_up = bytes;
        report.bytes_down = bytes;
        for &node in &self.federation.holders {
            let place = report.outcomes.binary_search_by_key(&node, |outcome| outcome.client);
            if !place.is_ok_and(|place| report.outcomes[place].verdict == Verdict::Accepted) {
                let model = self.node_model(node)?;
                self.updates.sum(0)?.add(&model, 1)?;
            }
        }
        Ok(())
    }

    pub(super) fn mean_of(&mut self, nodes: &[u32]) -> Result<Vec<f32>> {
        self.updates.clear();
        for &node in nodes {
            let model = self.node_model(node)?;
            self.updates.sum(0)?.add(&model, 1)?;
        }
        let mut mean = vec![0.0; self.federation.shared_len()];
        self.updates.sum(0)?.mean(&mut mean)?;
        Ok(mean)
    }

    fn meeting(&self, round: u32) -> Option<Vec<u32>> {
        let federation = &self.federation;
        Some(federation.algorithm.as_gossip()?.meeting(federation.seed, round, &federation.holders))
    }

    /// The weights of a node that are not personal. It has no record until the first round.
    pub(super) fn node_model(&self, node: u32) -> Result<Vec<f32>> {
        let mut model = match (self.store.get(node)?, &self.federation.node_start) {
            (Some(record), _) => record,
            (None, None) => self.model.clone(),
            (None, Some(start)) => {
                let mut model = self.model.clone();
                start(node, &mut model)?;
                model
            }
        };
        model.truncate(self.federation.shared_len());
        Ok(model)
    }
}
