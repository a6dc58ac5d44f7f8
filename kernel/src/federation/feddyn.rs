//! FedDyn (Acar et al., ICLR 2021).

use super::{ExactSum, add_multiple, check_finite, check_unweighted};
use crate::error::{Error, Result, check};
use crate::math::{in_standard_mode, positive_zero};
use crate::{Correction, Simd, Trainer};

/// Federated learning with dynamic regularisation: client k minimises `loss − ⟨gₖ, w⟩ + (α/2)·‖w − θ‖²`.
///
/// That adds `α·w − c` to the gradient, with `c = α·θ + gₖ`, and afterwards `gₖ = c − α·w`. So a device trains in
/// two vectors, w and c. After every round the server's h is the mean of all clients' gₖ, provided that a client
/// keeps its new gₖ only once its update is accepted.
///
/// [`ClientRule::feddyn`](crate::ClientRule::feddyn) takes a client through these steps, with a quantiser too.
///
/// ```
/// use fedkern::*;
///
/// const MODEL: Model = model![Layer::input(Shape::new([1])), Layer::linear(1)];
/// const TRAINING: Training = Training::new(Loss::Mse, Optimizer::sgd(0.1)).corrected(true);
/// let (feddyn, simd) = (FedDyn::new(0.1)?, Simd::best());
/// let (mut theta, mut h, mut g, mut w) = ([0.0; 2], [0.0; 2], [0.0; 2], [0.0; 2]);
///
/// // The client:
/// let mut arena = [0.0; TRAINING.arena_len(&MODEL)];
/// let mut trainer = Trainer::new(MODEL, TRAINING, simd, &mut arena)?;
/// trainer.write(Vector::Weights, 0, &theta)?;
/// trainer.write(Vector::Correction, 0, &g)?;
/// feddyn.before_training(&mut trainer)?;
/// trainer.run(Turn { seed: 0, round: 1, client: 0 }, &mut Table::new(1, &[2.0_f32], &[1.0_f32])?)?;
/// feddyn.after_training(&mut trainer)?;
/// trainer.read(Vector::Weights, 0, &mut w)?;
/// trainer.read(Vector::Correction, 0, &mut g)?;
///
/// // The server, of four clients:
/// let mut updates = ExactSum::new(simd, [0; ExactSum::memory_len(2)])?;
/// updates.add_update(&theta, &w, 1)?;
/// feddyn.server_step(&mut theta, &mut h, &mut updates, 4)?;
/// assert!((h[0] - g[0] / 4.0).abs() < 1e-8);
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct FedDyn {
    alpha: f32,
}

impl FedDyn {
    /// FedDyn with that strength of regularisation, which must be above 0.
    pub const fn new(alpha: f32) -> Result<Self> {
        check!(Error::check_positive("alpha", alpha));
        Ok(Self { alpha })
    }

    /// The strength of its regularisation, α.
    pub const fn alpha(&self) -> f32 {
        self.alpha
    }

    /// Readies a trainer whose weights are θ and whose correction vector is gₖ.
    pub fn before_training(&self, trainer: &mut Trainer) -> Result<()> {
        trainer.set_correction_scale(self.alpha)?;
        let simd = trainer.simd();
        let (model, state) = trainer.weights_and_offset();
        self.correction(simd, model, state).map(drop)
    }

    /// Turns the trainer's correction vector into the new gₖ, for the weights as they stand.
    pub fn after_training(&self, trainer: &mut Trainer) -> Result<()> {
        let simd = trainer.simd();
        let (weights, offset) = trainer.weights_and_offset();
        self.next_state(simd, weights, offset)
    }

    /// Turns a copy of gₖ into the correction for a round from `model`.
    pub fn correction<'a>(&self, simd: Simd, model: &[f32], state: &'a mut [f32]) -> Result<Correction<'a>> {
        add_multiple(simd, state, self.alpha, model)?;
        Ok(Correction { scale: self.alpha, offset: state })
    }

    /// Turns the correction's offset into the new gₖ, for the `weights` that the server gets.
    pub fn next_state(&self, simd: Simd, weights: &[f32], offset: &mut [f32]) -> Result<()> {
        add_multiple(simd, offset, -self.alpha, weights)
    }

    /// `h −= (α/m)·ΣΔ`, then `θ += ΣΔ/p − h/α`, for p updates of weight 1 and m `clients` that hold data.
    ///
    /// With no updates, nothing changes.
    pub fn server_step<M: AsRef<[i64]> + AsMut<[i64]>>(
        &self,
        model: &mut [f32],
        h: &mut [f32],
        updates: &mut ExactSum<M>,
        clients: usize,
    ) -> Result<()> {
        Error::check_length("parameters of the model", updates.parameters(), model.len())?;
        Error::check_length("elements of h", model.len(), h.len())?;
        check_unweighted(updates, clients)?;
        if updates.count() == 0 {
            return Ok(());
        }
        in_standard_mode(|| {
            let simd = updates.simd();
            let alpha = f64::from(self.alpha);
            let per_client = alpha / clients as f64;
            let per_update = 1.0 / updates.count() as f64;
            let per_alpha = 1.0 / alpha;
            let next = |theta: f32, h: f32, total: f64| {
                let h = (f64::from(h) - per_client * total) as f32;
                let theta = (f64::from(theta) + (total * per_update - f64::from(h) * per_alpha)) as f32;
                (positive_zero(theta), positive_zero(h))
            };
            let totals = updates.totals();
            simd.vectorize(
                #[inline(always)]
                |_| {
                    check_finite(
                        model
                            .iter()
                            .zip(&*h)
                            .zip(totals.clone())
                            .map(|((&theta, &h), total)| next(theta, h, total).0),
                    )?;
                    for ((theta, h), total) in model.iter_mut().zip(h).zip(totals) {
                        (*theta, *h) = next(*theta, *h, total);
                    }
                    Ok(())
                },
            )
        })
    }
}
