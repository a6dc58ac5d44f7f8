use fedkern::ClientRule;

use super::{Algorithm, Broadcast, Conditions, Update, Updates};
use crate::base::{Error, Result};

/// The unweighted mean of quantised updates (Reisizadeh et al., AISTATS 2020).
///
/// The [quantiser](crate::simulation::SimulationBuilder::quantizer) is the simulation's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct FedPaq;

impl Algorithm for FedPaq {
    fn name(&self) -> &str {
        "fedpaq"
    }

    fn check(&self, run: &Conditions) -> Result<()> {
        let reason = "fedpaq quantises its uploads, so it needs this key; 7 levels take 4 bits";
        run.quantizer.map(drop).ok_or_else(|| Error::setting("upload.levels", reason))
    }

    fn client_rule(&self) -> Option<ClientRule> {
        Some(ClientRule::FEDAVG)
    }

    fn check_only_averages(&self) -> Result<(), String> {
        Ok(())
    }

    fn accept(&self, server: &Broadcast, update: &Update, updates: &mut Updates) -> Result<()> {
        Ok(updates.sum(0)?.add_update(server.model, update.weights, 1)?)
    }
}
