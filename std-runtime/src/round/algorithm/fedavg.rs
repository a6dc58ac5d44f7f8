use fedkern::ClientRule;

use super::{Algorithm, Broadcast, Update, Updates};
use crate::base::Result;

/// The mean of the clients' models, weighted by their rows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct FedAvg;

impl Algorithm for FedAvg {
    fn name(&self) -> &str {
        "fedavg"
    }

    fn client_rule(&self) -> Option<ClientRule> {
        Some(ClientRule::FEDAVG)
    }

    fn check_only_sums(&self) -> Result<(), String> {
        Ok(())
    }

    fn check_only_averages(&self) -> Result<(), String> {
        Ok(())
    }

    fn accept(&self, server: &Broadcast, update: &Update, updates: &mut Updates) -> Result<()> {
        Ok(updates.sum(0)?.add_update(server.model, update.weights, update.rows)?)
    }
}
