use super::{Algorithm, Broadcast, FedAvg, FedProx, Update, Updates};
use crate::base::Result;

/// FedAvg, but for the correction.
impl Algorithm for FedProx {
    fn name(&self) -> &str {
        "fedprox"
    }

    fn correction_scale(&self) -> Option<f32> {
        Some(self.mu())
    }

    fn correction(&self, server: &Broadcast, _state: &[f32], offset: &mut [f32]) -> Result<()> {
        Ok(FedProx::correction(self, server.simd, server.model, offset).map(drop)?)
    }

    #[cfg(feature = "cuda")]
    fn gpu_rule(&self) -> Result<fedkern_cuda::Rule, String> {
        Ok(fedkern_cuda::Rule::FedProx(*self))
    }

    fn accept(&self, server: &Broadcast, update: &Update, updates: &mut Updates) -> Result<()> {
        FedAvg.accept(server, update, updates)
    }
}
