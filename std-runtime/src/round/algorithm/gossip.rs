//! Averaging among neighbours, with no server.

use fedkern::{Purpose, Stream};
use ndarray::Array2;

use super::{Algorithm, Broadcast, Conditions, Traffic, Update, Updates};
use crate::base::{Error, Result};

/// How far a row of probabilities may be from 1, with a little room for a sum's rounding.
const ROW_TOLERANCE: f64 = 1e-2 + 1e-9;

/// Each round one group of neighbours takes the mean of its models, and then every node trains its own.
///
/// The nodes are the clients that hold rows. A node's state is its model, and θ is the mean of them all.
#[derive(Clone, Debug, PartialEq)]
pub struct Gossip {
    group: usize,
    topology: Topology,
}

/// Whom a node may draw.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Topology {
    /// Any other node, each as likely.
    Complete,
    /// The node before it or the one after.
    Ring,
    /// Client a draws client b with the probability at `[a, b]`.
    Matrix(Array2<f64>),
}

impl Gossip {
    /// Meetings of up to `group` nodes, the one that calls them included.
    pub fn new(group: usize, topology: Topology) -> Result<Self> {
        if group == 0 {
            return Err(Error::setting("algorithm.group", "must be at least 1, not 0"));
        }
        if let Topology::Matrix(matrix) = &topology {
            check_matrix(matrix).map_err(|reason| Error::setting("algorithm.topology", reason))?;
        }
        Ok(Self { group, topology })
    }

    /// Who meets in a round, of `nodes` in ascending order: first the one that was drawn, then its neighbours.
    pub(crate) fn meeting(&self, seed: u64, round: u32, nodes: &[u32]) -> Vec<u32> {
        let mut draws = Stream::new(seed, Purpose::Gossip, round, 0);
        let caller = draws.below(nodes.len() as u32) as usize;
        let (mut members, mut others) = (vec![nodes[caller]], self.neighbours(caller, nodes));
        while members.len() < self.group && !others.is_empty() {
            let total: f64 = others.iter().map(|&(_, weight)| weight).sum();
            let mut left = total * f64::from(draws.next_u32()) / 4_294_967_296.0;
            let passes = |&(_, weight): &(u32, f64)| {
                left -= weight;
                left < 0.0
            };
            let drawn = others.iter().position(passes).unwrap_or(others.len() - 1);
            members.push(others.remove(drawn).0);
        }
        members
    }

    /// Each neighbour of the node at `place`, with its weight.
    fn neighbours(&self, place: usize, nodes: &[u32]) -> Vec<(u32, f64)> {
        let weight = |other: usize| match &self.topology {
            _ if other == place => 0.0,
            Topology::Complete => 1.0,
            Topology::Ring => f64::from([1, nodes.len() - 1].contains(&other.abs_diff(place))),
            Topology::Matrix(matrix) => matrix[[nodes[place] as usize, nodes[other] as usize]],
        };
        (0..nodes.len())
            .map(|other| (nodes[other], weight(other)))
            .filter(|&(_, weight)| weight > 0.0)
            .collect()
    }
}

fn check_matrix(matrix: &Array2<f64>) -> Result<(), String> {
    for ((from, to), &chance) in matrix.indexed_iter() {
        if !(chance >= 0.0 && chance.is_finite()) {
            return Err(format!("client {from} draws client {to} with {chance}, which is not a probability"));
        }
        if from == to && chance != 0.0 {
            return Err(format!("the diagonal must be 0, but client {from} draws itself with {chance}"));
        }
    }
    let totals = matrix.rows().into_iter().map(|row| row.iter().sum::<f64>());
    match totals.enumerate().find(|(_, total)| (total - 1.0).abs() > ROW_TOLERANCE) {
        Some((from, total)) => {
            Err(format!("each row must sum to 1 within 0.01, but client {from}'s sums to {}", total as f32))
        }
        None => Ok(()),
    }
}

impl Algorithm for Gossip {
    fn name(&self) -> &str {
        "gossip"
    }

    fn check(&self, run: &Conditions) -> Result<()> {
        if run.quantizer.is_some() {
            return Err(Error::setting("upload.levels", "gossip has no server to upload to"));
        }
        match &self.topology {
            Topology::Matrix(matrix) => {
                Error::check_shape("gossip's matrix", &[run.clients; 2], matrix.shape())
            }
            _ => Ok(()),
        }
    }

    fn as_gossip(&self) -> Option<&Gossip> {
        Some(self)
    }

    fn client_state_len(&self, parameters: usize) -> usize {
        parameters
    }

    fn accept(&self, _server: &Broadcast, update: &Update, updates: &mut Updates) -> Result<()> {
        Ok(updates.sum(0)?.add(update.weights, 1)?)
    }

    fn next_state(&self, _server: &Broadcast, update: &Update, model: &mut [f32]) -> Result<()> {
        model.copy_from_slice(update.weights);
        Ok(())
    }

    fn server_step(
        &self,
        model: &mut [f32],
        _state: &mut [f32],
        updates: &mut Updates,
        _clients: usize,
    ) -> Result<()> {
        Ok(updates.sum(0)?.mean(model)?)
    }

    /// Only a meeting sends anything, and the round counts that.
    fn traffic(&self, _parameters: usize) -> Traffic {
        Traffic::default()
    }
}
