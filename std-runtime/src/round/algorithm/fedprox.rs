use fedkern::ClientRule;

use super::{Algorithm, Broadcast, FedAvg, FedProx, Update, Updates};
use crate::base::Result;

/// FedAvg, but for the correction.
impl Algorithm for FedProx {
    fn name(&self) -> &str {
        "fedprox"
    }

    fn client_rule(&self) -> Option<ClientRule> {
        Some(ClientRule::fedprox(self.mu()))
    }

    fn check_only_sums(&self) -> Result<(), String> {
        Ok(())
    }

    fn check_only_averages(&self) -> Result<(), String> {
        Ok(())
    }

    fn accept(&self, server: &Broadcast, update: &Update, updates: &mut Updates) -> Result<()> {
        FedAvg.accept(server, update, updates)
    }
}
