//! FedProx (Li et al., MLSys 2020).

use super::add_multiple;
use crate::error::{Error, Result, check};
use crate::{Correction, Simd, Trainer};

/// FedAvg whose clients minimise `loss + (μ/2)·‖w − θ‖²`, which adds `μ·w − μ·θ` to the gradient.
///
/// A client keeps no state, and the server's step is [`fedavg`](crate::fedavg).
///
/// ```
/// use fedkern::{FedProx, Simd};
///
/// let mut offset = [0.0; 2];
/// let correction = FedProx::new(0.5)?.correction(Simd::best(), &[2.0, -4.0], &mut offset)?;
/// assert_eq!((correction.scale, correction.offset), (0.5, &[1.0, -2.0][..]));
/// # Ok::<(), fedkern::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct FedProx {
    mu: f32,
}

impl FedProx {
    /// FedProx with that weight on the distance from θ. With 0 it is FedAvg.
    pub const fn new(mu: f32) -> Result<Self> {
        check!(Error::check_not_negative("mu", mu));
        Ok(Self { mu })
    }

    /// The weight of the distance from θ, μ.
    pub const fn mu(&self) -> f32 {
        self.mu
    }

    /// Readies a trainer whose weights are θ.
    pub fn before_training(&self, trainer: &mut Trainer) -> Result<()> {
        trainer.set_correction_scale(self.mu)?;
        let simd = trainer.simd();
        let (model, offset) = trainer.weights_and_offset();
        self.correction(simd, model, offset).map(drop)
    }

    /// The correction for a round from `model`, written to `offset`.
    pub fn correction<'a>(&self, simd: Simd, model: &[f32], offset: &'a mut [f32]) -> Result<Correction<'a>> {
        Error::check_length("elements of the correction", model.len(), offset.len())?;
        offset.fill(0.0);
        add_multiple(simd, offset, self.mu, model)?;
        Ok(Correction { scale: self.mu, offset })
    }
}

#[cfg(test)]
mod tests {
    use crate::*;

    #[test]
    fn a_trainer_is_held_near_the_model() {
        const MODEL: Model = model![Layer::input(Shape::new([1])), Layer::linear(1)];
        const TRAINING: Training = Training::new(Loss::Mse, Optimizer::sgd(0.25)).epochs(2).corrected(true);
        let (mut arena, mut weights) = ([0.0; TRAINING.arena_len(&MODEL)], [3.0, 1.0]);
        let mut trainer = Trainer::new(MODEL, TRAINING, Simd::best(), &mut arena).unwrap();
        trainer.write(Vector::Weights, 0, &weights).unwrap();
        trainer.write(Vector::Correction, 0, &[9.0; 2]).unwrap();
        FedProx::new(1.0).unwrap().before_training(&mut trainer).unwrap();
        let mut samples = Table::new(1, &[0.0_f32], &[5.0_f32]).unwrap();
        trainer.run(Turn { seed: 0, round: 1, client: 0 }, &mut samples).unwrap();
        trainer.read(Vector::Weights, 0, &mut weights).unwrap();
        // The bias goes from 1 to 3. Its next gradient is −4 from the data, and 2 from the correction.
        assert_eq!(weights, [3.0, 3.5]);
    }
}
