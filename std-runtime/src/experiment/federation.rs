//! The keys that say how the clients' work is sent and combined, with their defaults.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use smart_default::SmartDefault;

/// `[algorithm]`: how the clients' work is combined.
#[derive(Clone, Debug, SmartDefault, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
#[non_exhaustive]
pub struct AlgorithmSection {
    /// Which algorithm runs.
    pub name: AlgorithmName,
    /// The strength of FedDyn's penalty.
    #[default(0.01)]
    pub alpha: f32,
    /// The strength of FedProx's penalty.
    #[default(0.01)]
    pub mu: f32,
    /// The nodes in one meeting of gossip.
    #[default(2)]
    pub group: usize,
    /// Whom a node of gossip may draw.
    pub topology: TopologyName,
}

/// A federated algorithm.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum AlgorithmName {
    /// Dynamic regularisation, which cancels the drift of unlike clients.
    #[default]
    FedDyn,
    /// The mean of the clients' models, weighted by their rows.
    FedAvg,
    /// FedAvg, with clients held near the server's model.
    FedProx,
    /// Control variates, which cancel the drift of unlike clients.
    Scaffold,
    /// The unweighted mean of quantised updates.
    FedPaq,
    /// No server: neighbours average their own models.
    Gossip,
    /// No federation: one client holds every row.
    Central,
}

/// Gossip's graph. As text it is `complete`, `ring`, or else a path.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "PathBuf", into = "PathBuf")]
#[non_exhaustive]
pub enum TopologyName {
    /// Every node is every other's neighbour.
    #[default]
    Complete,
    /// Each node has two neighbours.
    Ring,
    /// A table of probabilities, with a row and a column for each client.
    File(PathBuf),
}

impl From<PathBuf> for TopologyName {
    fn from(text: PathBuf) -> Self {
        match text.to_str() {
            Some("complete") => Self::Complete,
            Some("ring") => Self::Ring,
            _ => Self::File(text),
        }
    }
}

impl From<TopologyName> for PathBuf {
    fn from(topology: TopologyName) -> Self {
        match topology {
            TopologyName::Complete => "complete".into(),
            TopologyName::Ring => "ring".into(),
            TopologyName::File(path) => path,
        }
    }
}

/// `[upload]`: how updates are quantised.
#[derive(Clone, Debug, SmartDefault, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
#[non_exhaustive]
pub struct UploadSection {
    /// The levels on each side of zero. `None` sends plain weights.
    pub levels: Option<u32>,
    /// The elements that share a norm, or 0 for all.
    #[default(512)]
    pub bucket: usize,
}

/// `[server]`: how FedAvg, FedProx and FedPAQ turn updates into a step. By default they add the mean.
#[derive(Clone, Debug, SmartDefault, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
#[non_exhaustive]
pub struct ServerSection {
    /// What stands for all of a round's updates.
    pub aggregate: AggregateName,
    /// The share that a trimmed mean cuts from each end.
    #[default(0.1)]
    pub trim: f64,
    /// It takes minus the aggregate as its gradient.
    pub optimizer: ServerOptimizerName,
    /// Its learning rate.
    #[default(1.0)]
    pub lr: f32,
    /// SGD's momentum.
    pub momentum: f32,
}

/// A way to make one update of many.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum AggregateName {
    /// The algorithm's own mean.
    #[default]
    Mean,
    /// Each coordinate's median.
    Median,
    /// Each coordinate's unweighted mean, without its lowest and highest values.
    TrimmedMean,
}

/// An optimiser for the server, as PyTorch defines it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum ServerOptimizerName {
    /// Gradient descent, with optional momentum.
    #[default]
    Sgd,
    /// Adam.
    Adam,
}
