use fedkern::ClientRule;

use super::{Algorithm, Broadcast, FedDyn, Update, Updates};
use crate::base::Result;

/// The server's state is h, and a client's is gₖ.
impl Algorithm for FedDyn {
    fn name(&self) -> &str {
        "feddyn"
    }

    fn server_state_len(&self, parameters: usize) -> usize {
        parameters
    }

    fn client_rule(&self) -> Option<ClientRule> {
        Some(ClientRule::feddyn(self.alpha()))
    }

    fn check_only_sums(&self) -> Result<(), String> {
        Ok(())
    }

    fn accept(&self, server: &Broadcast, update: &Update, updates: &mut Updates) -> Result<()> {
        Ok(updates.sum(0)?.add_update(server.model, update.weights, 1)?)
    }

    fn server_step(
        &self,
        model: &mut [f32],
        h: &mut [f32],
        updates: &mut Updates,
        clients: usize,
    ) -> Result<()> {
        Ok(FedDyn::server_step(self, model, h, updates.sum(0)?, clients)?)
    }
}
