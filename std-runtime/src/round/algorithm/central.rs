use fedkern::ExactSum;

use super::{Algorithm, Broadcast, Traffic, Update, Updates};
use crate::base::{Error, Result};

/// No federation: the server takes the model of its one client, bit for bit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Central;

impl Algorithm for Central {
    fn name(&self) -> &str {
        "central"
    }

    /// Its one client has nobody to keep a layer from.
    fn shared_len(&self, parameters: usize, _personal: usize) -> usize {
        parameters
    }

    fn accept(&self, server: &Broadcast, update: &Update, updates: &mut Updates) -> Result<()> {
        ExactSum::check_update(server.simd, server.model, update.weights)?;
        updates.hold(update.client, update.weights.into());
        Ok(())
    }

    fn server_step(
        &self,
        model: &mut [f32],
        _state: &mut [f32],
        updates: &mut Updates,
        clients: usize,
    ) -> Result<()> {
        if clients != 1 {
            return Err(Error::setting("algorithm.name", format!("central takes one client, not {clients}")));
        }
        updates.held().for_each(|weights| model.copy_from_slice(weights));
        Ok(())
    }

    fn traffic(&self, _parameters: usize) -> Traffic {
        Traffic::default()
    }
}
