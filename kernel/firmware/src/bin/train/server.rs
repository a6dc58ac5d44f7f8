//! FedDyn's server, which a real fleet runs elsewhere. It takes most of the example's RAM.

use fedkern::{ExactSum, FedDyn, Result, Simd};

use crate::model::ALPHA;
use crate::{DEVICES, TRAINED};

pub struct Server {
    pub model: [f32; TRAINED],
    h: [f32; TRAINED],
    upload: [f32; TRAINED],
    sum: [i64; ExactSum::memory_len(TRAINED)],
}

impl Server {
    /// All zeros, which take no flash.
    pub const EMPTY: Self = Self { model: [0.0; _], h: [0.0; _], upload: [0.0; _], sum: [0; _] };

    /// Starts a run from those weights.
    pub fn start_from(&mut self, weights: &[f32; TRAINED]) {
        self.model = *weights;
        self.h.fill(0.0);
    }

    /// Has `device` turn the model into each client's upload, and steps the model.
    pub fn round(&mut self, mut device: impl FnMut(usize, &[f32], &mut [f32]) -> Result<()>) -> Result<()> {
        let mut updates = ExactSum::new(Simd::best(), &mut self.sum)?;
        for client in 0..DEVICES {
            device(client, &self.model, &mut self.upload)?;
            updates.add_update(&self.model, &self.upload, 1)?;
        }
        FedDyn::new(ALPHA)?.server_step(&mut self.model, &mut self.h, &mut updates, DEVICES)
    }
}
