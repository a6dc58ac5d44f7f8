//! SCAFFOLD (Karimireddy et al., ICML 2020), with the paper's second, cheaper rule for a client's control.

use super::{ExactSum, add_multiple, check_unweighted};
use crate::math::{in_standard_mode, positive_zero};
use crate::{Correction, Error, Result, Simd, fedavg};

/// One client's round of SCAFFOLD: K plain SGD steps along `gradient + c − cₖ`.
///
/// Both sides derive `dₖ = −c − Δ/(K·lr)` from the upload, so no control is sent up. After every round the server's
/// c is the mean of all clients' cₖ, provided that a client keeps its new cₖ only once its update is accepted. The
/// client's rules go element by element, so a device can apply them to pieces that it reads from flash.
///
/// ```
/// use fedkern::{ExactSum, Scaffold, Simd};
///
/// let (simd, mut theta, mut c, mut own) = (Simd::best(), [1.0], [0.0], [0.0]);
/// let (round, w) = (Scaffold::new(4, 0.125)?, [0.0]);
/// round.next_state(&theta, &w, &c, &mut own)?;
///
/// let sum = || ExactSum::new(simd, [0; ExactSum::memory_len(1)]);
/// let mut sums = [sum()?, sum()?];
/// round.add_update(&theta, &w, &c, &mut sums)?;
/// Scaffold::server_step(&mut theta, &mut c, &mut sums, 4)?;
/// assert_eq!((theta, own, c), ([0.0], [2.0], [0.5]));
/// # Ok::<(), fedkern::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Scaffold {
    /// The steps times the learning rate.
    distance: f32,
}

impl Scaffold {
    /// The rules for a client that takes that many `steps` at the round's `rate`.
    pub fn new(steps: u64, rate: f32) -> Result<Self> {
        Error::check_positive("steps", steps as f32)?;
        Error::check_not_negative("lr", rate)?;
        Ok(Self { distance: in_standard_mode(|| steps as f32 * rate) })
    }

    /// Turns a copy of cₖ into the correction for a round under the server's `control`. Its scale is 0.
    pub fn correction<'a>(simd: Simd, control: &[f32], state: &'a mut [f32]) -> Result<Correction<'a>> {
        add_multiple(simd, state, -1.0, control)?;
        Ok(Correction { scale: 0.0, offset: state })
    }

    /// `cₖ += dₖ`, for the `weights` that the server gets.
    pub fn next_state(
        &self,
        model: &[f32],
        weights: &[f32],
        control: &[f32],
        state: &mut [f32],
    ) -> Result<()> {
        Error::check_length("elements of a client's state", model.len(), state.len())?;
        let changes = self.control_changes(model, weights, control)?;
        in_standard_mode(|| {
            state.iter_mut().zip(changes).for_each(|(own, change)| *own = positive_zero(*own + change));
        });
        Ok(())
    }

    /// Adds Δ to the first sum and dₖ to the second. If either is bad, neither is added.
    pub fn add_update<M: AsRef<[i64]> + AsMut<[i64]>>(
        &self,
        model: &[f32],
        weights: &[f32],
        control: &[f32],
        [updates, controls]: &mut [ExactSum<M>; 2],
    ) -> Result<()> {
        Error::check_length("parameters of an update", updates.parameters(), model.len())?;
        ExactSum::check_update(updates.simd(), model, weights)?;
        let changes = self.control_changes(model, weights, control)?;
        in_standard_mode(|| controls.add_all(changes, 1))?;
        updates.add_update(model, weights, 1)
    }

    /// `θ += ΣΔ/p` and `c += Σdₖ/m`, for p updates and m `clients` that hold data.
    ///
    /// With no updates, nothing changes.
    pub fn server_step<M: AsRef<[i64]> + AsMut<[i64]>>(
        model: &mut [f32],
        control: &mut [f32],
        [updates, controls]: &mut [ExactSum<M>; 2],
        clients: usize,
    ) -> Result<()> {
        Error::check_length("elements of c", controls.parameters(), control.len())?;
        check_unweighted(updates, clients)?;
        fedavg(model, updates)?;
        if controls.count() > 0 {
            in_standard_mode(|| {
                let share = 1.0 / clients as f64;
                for (c, total) in control.iter_mut().zip(controls.totals()) {
                    *c = positive_zero((f64::from(*c) + total * share) as f32);
                }
            });
        }
        Ok(())
    }

    /// dₖ, to be run in the standard mode.
    fn control_changes(
        &self,
        model: &[f32],
        weights: &[f32],
        control: &[f32],
    ) -> Result<impl ExactSizeIterator<Item = f32> + Clone> {
        Error::check_length("parameters of an update", model.len(), weights.len())?;
        Error::check_length("elements of c", model.len(), control.len())?;
        let distance = self.distance;
        // A rate that has decayed to 0 moves nothing, and that is no reason to reject the update.
        let slope = move |change: f32| if change == 0.0 { 0.0 } else { change / distance };
        Ok(model.iter().zip(weights).zip(control).map(move |((theta, w), c)| -c - slope(w - theta)))
    }
}
