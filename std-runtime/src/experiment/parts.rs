//! An experiment's keys as the clients' rule and the server's algorithm.

use std::sync::Arc;

use fedkern::{ClientRule, Optimizer, Quantizer, TrimmedMean};

use super::{AggregateName, AlgorithmName, Experiment, ServerOptimizerName, TopologyName};
use crate::base::{Error, Result};
use crate::data;
use crate::round::UplinkSettings;
use crate::round::algorithm::{
    Algorithm, Central, FedAvg, FedDyn, FedPaq, FedProx, Gossip, Local, Scaffold, Server, Topology,
};

impl Experiment {
    /// The quantiser of its uploads, if they have one.
    pub fn quantizer(&self) -> Result<Option<Quantizer>> {
        let levels = self.upload.levels.filter(|_| self.uses("upload.levels"));
        Ok(levels.map(|levels| Quantizer::new(levels, self.upload.bucket)).transpose()?)
    }

    /// What it asks for between a client's training and the algorithm, for data that names that many `classes`.
    pub(crate) fn uplink(&self, classes: usize) -> Result<UplinkSettings> {
        Ok(UplinkSettings {
            quantizer: self.quantizer()?,
            top: self.upload.top.filter(|_| self.uses("upload.top")),
            clip: self.server.clip.filter(|_| self.uses("server.clip")),
            privacy: self.privacy.map(|privacy| (privacy, self.rounds)),
            attack: self.attack,
            classes,
        })
    }

    /// The algorithm that it names, among that many clients, whose `names` the data may give. This reads gossip's
    /// matrix, if there is one.
    pub(crate) fn algorithm(&self, clients: usize, names: &[String]) -> Result<Arc<dyn Algorithm>> {
        Ok(match self.algorithm.name {
            AlgorithmName::FedDyn => Arc::new(FedDyn::new(self.algorithm.alpha)?),
            AlgorithmName::FedAvg => Arc::new(self.served(FedAvg)?),
            AlgorithmName::FedProx => Arc::new(self.served(FedProx::new(self.algorithm.mu)?)?),
            AlgorithmName::Scaffold => Arc::new(Scaffold),
            AlgorithmName::FedPaq => Arc::new(self.served(FedPaq)?),
            AlgorithmName::Gossip => Arc::new(self.gossip(clients, names)?),
            AlgorithmName::Central => Arc::new(Central),
            AlgorithmName::Local => Arc::new(Local),
        })
    }

    /// What its clients do, but for their uploads. Without a server they follow no rule, and train plainly.
    pub(crate) fn client_rule(&self) -> Result<ClientRule> {
        // Only gossip needs to know its clients.
        if self.algorithm.name == AlgorithmName::Gossip {
            return Ok(ClientRule::FEDAVG);
        }
        Ok(self.algorithm(0, &[])?.client_rule().unwrap_or(ClientRule::FEDAVG))
    }

    /// Whether its clients add a correction to their gradients.
    pub(crate) fn is_corrected(&self) -> Result<bool> {
        Ok(self.client_rule()?.correction_scale().is_some())
    }

    fn served<A: Algorithm>(&self, algorithm: A) -> Result<Server<A>> {
        let server = &self.server;
        let aggregate = match server.aggregate {
            AggregateName::Mean => None,
            AggregateName::Median => Some(TrimmedMean::MEDIAN),
            AggregateName::TrimmedMean => Some(TrimmedMean::new(server.trim)?),
        };
        Ok(Server::new(algorithm).aggregate(aggregate).optimizer(match server.optimizer {
            ServerOptimizerName::Sgd => Optimizer::sgd(server.lr).momentum(server.momentum),
            ServerOptimizerName::Adam => Optimizer::adam(server.lr),
        }))
    }

    fn gossip(&self, clients: usize, names: &[String]) -> Result<Gossip> {
        let group = self.algorithm.group;
        let path = match &self.algorithm.topology {
            TopologyName::Complete => return Gossip::new(group, Topology::Complete),
            TopologyName::Ring => return Gossip::new(group, Topology::Ring),
            TopologyName::File(path) => path,
        };
        if !path.exists() {
            let reason = format!("must be complete, ring or a CSV file, but there is no {}", path.display());
            return Err(Error::setting("algorithm.topology", reason));
        }
        let matrix = data::read_matrix(path, clients, names)?;
        Gossip::new(group, Topology::Matrix(matrix)).map_err(|error| match error {
            Error::Setting { key, reason } => Error::setting(key, format!("{}: {reason}", path.display())),
            other => other,
        })
    }
}
