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

    fn client_state_len(&self, parameters: usize) -> usize {
        parameters
    }

    fn correction_scale(&self) -> Option<f32> {
        Some(self.alpha())
    }

    fn correction(&self, server: &Broadcast, g: &[f32], offset: &mut [f32]) -> Result<()> {
        Ok(self.write_correction(server.simd, server.model, g, offset)?)
    }

    #[cfg(feature = "cuda")]
    fn gpu_rule(&self) -> Result<fedkern_cuda::Rule, String> {
        Ok(fedkern_cuda::Rule::FedDyn(*self))
    }

    fn accept(&self, server: &Broadcast, update: &Update, updates: &mut Updates) -> Result<()> {
        Ok(updates.sum(0)?.add_update(server.model, update.weights, 1)?)
    }

    fn next_state(&self, server: &Broadcast, update: &Update, g: &mut [f32]) -> Result<()> {
        // By way of the correction, which is all that a device has left of gₖ.
        Ok(self.advance_state(server.simd, server.model, update.weights, g)?)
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
