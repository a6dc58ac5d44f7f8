//! A client's turn, under any algorithm: what it does before its local update, and after it.

use super::pieces::SHORT_PIECE;
use super::privacy::{check_clip, hide_in_pieces};
use super::sparse::feed_back;
use super::upload::change_weights;
use super::{
    ExactSum, FedDyn, FedProx, Packing, Quantizer, RoundStart, Scaffold, Sparsifier, StartVector, Upload,
    add_multiple,
};
use crate::math::blocks;
use crate::{Error, Result, Simd, Trainer, Turn, Vector};

/// What a client does in a round: how it corrects its gradients, what state it keeps, and how it packs its upload.
///
/// The simulator, a fleet's [`Client`](crate::link::Client) and the C library all go by it, and so end on the same
/// bits. `fedkern export` writes an experiment's as `RULE`. Every algorithm takes the same calls:
///
/// ```
/// use fedkern::*;
///
/// const MODEL: Model = model![Layer::input(Shape::new([1])), Layer::linear(1)];
/// const TRAINING: Training = Training::new(Loss::Mse, Optimizer::sgd(0.1)).corrected(true);
/// const RULE: ClientRule = ClientRule::feddyn(0.1).quantized(7, 512);
///
/// let mut arena = [0.0; TRAINING.arena_len(&MODEL)];
/// let mut trainer = Trainer::new(MODEL, TRAINING, Simd::best(), &mut arena)?;
/// let mut samples = Table::new(1, &[2.0_f32], &[1.0_f32])?;
/// let theta = [0.5, 0.0];
/// let mut state = [0.0; 2];
///
/// trainer.write(Vector::Weights, 0, &theta)?;
/// trainer.write(Vector::Correction, 0, &state)?;
/// let start = &mut StartSlices::new(&theta);
/// RULE.begin(&mut trainer, Turn { seed: 0, round: 1, client: 0 }, samples.len(), start)?;
/// while trainer.step(&mut samples)? {}
/// let mut upload = RULE.finish(&mut trainer, start)?;
///
/// let mut packet = [0; 5];
/// assert_eq!(upload.bytes_len(), packet.len());
/// upload.read(&trainer, start, 0, &mut packet)?;
/// // Once the server has accepted it:
/// trainer.read(Vector::Correction, 0, &mut state)?;
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ClientRule {
    kind: RuleKind,
    levels: u32,
    bucket: usize,
    /// The changes that it sends, or 0 for all.
    top: usize,
    /// The bound on an update's norm, or 0 for none.
    clip: f32,
    /// The noise's deviation, in units of that bound.
    noise: f32,
}

/// Which correction `a·w − c` a client adds to each gradient, and which state it keeps.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RuleKind {
    /// There is no correction, and no state.
    Plain,
    /// It holds μ. `c = μ·θ`, and there is no state.
    FedProx(f32),
    /// It holds α. `c = α·θ + gₖ`, and the state is gₖ.
    FedDyn(f32),
    /// `a` is 0, `c` is the client's control less the server's, and the state is the client's control.
    Scaffold,
    /// It holds `a`. `c = a·θ + s`, where a coordinator keeps the client's state, and sends `s` in every round.
    Sent(f32),
}

impl ClientRule {
    /// Plain training, as in FedAvg and FedPAQ, or on a device that learns alone.
    pub const FEDAVG: Self = Self::of(RuleKind::Plain);

    /// [`Scaffold`]. Its turn reads θ and both controls from the [round's start](RoundStart).
    pub const SCAFFOLD: Self = Self::of(RuleKind::Scaffold);

    /// [`FedProx`], with that weight on the distance from θ.
    pub const fn fedprox(mu: f32) -> Self {
        Self::of(RuleKind::FedProx(mu))
    }

    /// [`FedDyn`], with that strength of regularisation.
    pub const fn feddyn(alpha: f32) -> Self {
        Self::of(RuleKind::FedDyn(alpha))
    }

    /// Packs the upload with [`Quantizer::new`] of these, or with 0 `levels` sends plain weights. A packed upload
    /// reads θ from the [round's start](RoundStart).
    pub const fn quantized(self, levels: u32, bucket: usize) -> Self {
        Self { levels, bucket, ..self }
    }

    /// Sends only the `count` largest changes, or with 0 all. The turn first adds the [residual](StartVector::Residual)
    /// to its weights, and [`Upload::residual`] gives the next. It reads that and θ from the [round's start](RoundStart).
    ///
    /// If the rule is also [`quantized`](Self::quantized), the changes are rounded to its levels, and have no buckets.
    pub const fn sparse(self, count: usize) -> Self {
        Self { top: count, ..self }
    }

    /// Shortens the update to a norm of at most `clip`, and adds Gaussian noise of deviation `noise·clip`, before it is
    /// packed. It reads θ and any [randomness](RoundStart::random) from the round's start. `noise` is 0 where the server
    /// adds it.
    ///
    /// With noise, an update that is not finite counts as none, so that no rejection tells of the rows. For the same
    /// reason it is refused with state, kept optimiser state or personal layers.
    pub const fn private(self, clip: f32, noise: f32) -> Self {
        Self { clip, noise, ..self }
    }

    /// Starts a turn over that many rows. The trainer's weights are θ and then any personal ones. Its correction vector
    /// is the client's state, which is zero until an update has been accepted.
    ///
    /// Under a rule that sends plain weights as they are, and is not SCAFFOLD, `start` may be `&mut ()`.
    #[inline]
    pub fn begin(
        &self,
        trainer: &mut Trainer,
        turn: Turn,
        rows: usize,
        start: &mut impl RoundStart,
    ) -> Result<()> {
        self.check(trainer, start)?;
        let has_correction = self.correction_scale().is_some() || trainer.training().corrected;
        if has_correction {
            trainer.set_correction_scale(self.correction_scale().unwrap_or(0.0))?;
        }
        trainer.begin(turn, rows)?;
        // The state would not come back exactly from the correction, so it is left alone without rows.
        if rows == 0 || !has_correction {
            return Ok(());
        }
        let [_, control, _] = match start.in_working_order() {
            None if self.needs(StartVector::Control) => return self.correct_in_pieces(trainer, start),
            vectors => vectors.unwrap_or_default(),
        };
        let simd = trainer.simd();
        let (model, state) = trainer.weights_and_offset();
        self.correct(simd, model, control, state)
    }

    /// Ends a turn that has no batch left. The trainer's correction vector, optimiser state and personal weights are
    /// then the client's next state, which it must keep only once the server has accepted the upload.
    ///
    /// [`Error::BadState`] means that the update is not fit to send. So does [`Error::BadUpdate`], for a personal
    /// weight that is not finite, or not below [`ExactSum::MAX_CHANGE`].
    #[inline]
    pub fn finish(&self, trainer: &mut Trainer, start: &mut impl RoundStart) -> Result<Upload> {
        self.finish_with(trainer, start, check_kept_state)
    }

    /// [`finish`](Self::finish), with the caller's own check of the kept optimiser state.
    #[doc(hidden)] // For C's `fedkern_round_finish`, which refuses none.
    #[inline(always)]
    pub fn finish_with(
        &self,
        trainer: &mut Trainer,
        start: &mut impl RoundStart,
        check_state: impl FnOnce(&Trainer) -> Result<()>,
    ) -> Result<Upload> {
        self.check(trainer, start)?;
        let (turn, rows) = trainer.end_round()?;
        if rows > 0 {
            check_state(trainer)?;
            check_personal_weights(trainer)?;
        }
        if let Some(clip) = self.clip() {
            hide_in_pieces(clip, self.noise, trainer, start)?;
        }
        if self.top().is_some() {
            change_weights(trainer, start, StartVector::Residual, &mut |_, residual, weights| {
                feed_back(residual, weights);
                Ok(())
            })?;
        }
        let mut upload = Upload::new(trainer, turn, self.packing()?, start)?;
        if rows == 0 || !self.keeps_state() {
            return Ok(upload);
        }
        let distance = Distance { steps: trainer.training().steps_over(rows), rate: trainer.learning_rate() };
        match start.in_working_order() {
            None if self.needs(StartVector::Model) => {
                self.advance_in_pieces(trainer, start, &mut upload, distance)?
            }
            vectors => {
                let simd = trainer.simd();
                let (weights, offset) = trainer.weights_and_offset();
                self.advance(simd, vectors.unwrap_or_default(), weights, distance, offset)?;
            }
        }
        Ok(upload)
    }

    #[inline(always)]
    fn check(&self, trainer: &Trainer, start: &mut impl RoundStart) -> Result<()> {
        self.check_settings()?;
        if self.kind == RuleKind::Scaffold && !start.has_controls() {
            return Err(Error::Order { rule: "SCAFFOLD needs the controls" });
        }
        if self.noise().is_some() && self.has_lasting_state(trainer) {
            return Err(Error::Order {
                rule: "noise cannot hide a client's state, kept optimiser state or personal layers",
            });
        }
        // A vector that is missing or short is found before the training, and not after it.
        let Some(last) = trainer.shared_len().checked_sub(1) else { return Ok(()) };
        for vector in StartVector::ALL {
            if self.needs(vector) {
                start.read(vector, last, &mut [0.0])?;
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn needs(&self, vector: StartVector) -> bool {
        match vector {
            StartVector::Model => self.kind == RuleKind::Scaffold || self.needs_model(),
            StartVector::Control | StartVector::State => self.kind == RuleKind::Scaffold,
            StartVector::Residual => self.top().is_some(),
        }
    }

    fn has_lasting_state(&self, trainer: &Trainer) -> bool {
        self.keeps_state() || trainer.keeps_optimizer_state() || trainer.has_personal_weights()
    }

    #[inline(never)]
    fn correct_in_pieces(&self, trainer: &mut Trainer, start: &mut dyn RoundStart) -> Result<()> {
        let mut control = [0.0; SHORT_PIECE];
        let mut state = [0.0; SHORT_PIECE];
        for piece in blocks(trainer.shared_len(), SHORT_PIECE) {
            let control = &mut control[..piece.len()];
            let state = &mut state[..piece.len()];
            start.read(StartVector::Control, piece.start, control)?;
            start.read(StartVector::State, piece.start, state)?;
            self.correct(trainer.simd(), &[], control, state)?;
            trainer.write(Vector::Correction, piece.start, state)?;
        }
        Ok(())
    }

    #[inline(never)]
    fn advance_in_pieces(
        &self,
        trainer: &mut Trainer,
        start: &mut impl RoundStart,
        upload: &mut Upload,
        distance: Distance,
    ) -> Result<()> {
        let mut weights = [0.0; SHORT_PIECE];
        for piece in blocks(trainer.shared_len(), SHORT_PIECE) {
            let weights = &mut weights[..piece.len()];
            upload.decoded(trainer, start, piece.start, weights)?;
            self.advance_piece(trainer, start, piece.start, weights, distance)?;
        }
        Ok(())
    }

    /// It is apart so that its pieces and the quantiser's are not on the stack together.
    #[inline(never)]
    fn advance_piece(
        &self,
        trainer: &mut Trainer,
        start: &mut impl RoundStart,
        first: usize,
        weights: &[f32],
        distance: Distance,
    ) -> Result<()> {
        let offset = &mut [0.0; SHORT_PIECE][..weights.len()];
        trainer.read(Vector::Correction, first, offset)?;
        let mut pieces = [[0.0; SHORT_PIECE]; 3];
        match self.kind {
            // It was refused before. With this arm the compiler knows that, and leaves out the next.
            RuleKind::Scaffold if !start.has_controls() => {}
            RuleKind::Scaffold => {
                for (vector, piece) in StartVector::OF_SCAFFOLD.into_iter().zip(&mut pieces) {
                    start.read(vector, first, &mut piece[..weights.len()])?;
                }
                let pieces = pieces.each_ref().map(|piece| &piece[..weights.len()]);
                self.advance(trainer.simd(), pieces, weights, distance, offset)?;
            }
            _ => self.advance(trainer.simd(), [&[]; 3], weights, distance, offset)?,
        }
        trainer.write(Vector::Correction, first, offset)
    }
}

/// How far a client has trained: its batches, and the round's learning rate.
#[derive(Clone, Copy, Debug)]
#[expect(missing_docs, reason = "the fields are named in its description")]
pub struct Distance {
    pub steps: u64,
    pub rate: f32,
}

/// The rule's parts, for a back end that has no [`Trainer`]: a GPU, a model of the user's own, or a coordinator that
/// follows its devices' state. They go element by element, so their vectors may be in any one order.
#[doc(hidden)]
impl ClientRule {
    pub const fn of(kind: RuleKind) -> Self {
        Self { kind, levels: 0, bucket: 0, top: 0, clip: 0.0, noise: 0.0 }
    }

    pub const fn kind(&self) -> RuleKind {
        self.kind
    }

    /// Refuses a setting that is out of range, or whose code this build has left out.
    #[inline(always)]
    pub fn check_settings(&self) -> Result<()> {
        match self.kind {
            RuleKind::FedProx(mu) => FedProx::new(mu).map(drop)?,
            RuleKind::FedDyn(alpha) => FedDyn::new(alpha).map(drop)?,
            RuleKind::Plain | RuleKind::Scaffold | RuleKind::Sent(_) => {}
        }
        Error::check_feature("sparse", cfg!(feature = "sparse"), self.top > 0)?;
        let is_private = (self.clip.to_bits() | self.noise.to_bits()) != 0;
        Error::check_feature("privacy", cfg!(feature = "privacy"), is_private)?;
        if cfg!(feature = "privacy") && is_private {
            check_clip(self.clip)?;
            Error::check_not_negative("the noise", self.noise)?;
        }
        self.quantizer().map(drop)
    }

    /// The changes that it sends, unless it sends all.
    #[inline(always)]
    pub const fn top(&self) -> Option<usize> {
        if cfg!(feature = "sparse") && self.top > 0 { Some(self.top) } else { None }
    }

    /// The bound on an update's norm, if there is one.
    #[inline(always)]
    pub const fn clip(&self) -> Option<f32> {
        if cfg!(feature = "privacy") && self.clip > 0.0 { Some(self.clip) } else { None }
    }

    /// The multiplier of the noise that the client adds, if it adds any.
    #[inline(always)]
    pub const fn noise(&self) -> Option<f32> {
        if cfg!(feature = "privacy") && self.noise > 0.0 { Some(self.noise) } else { None }
    }

    /// Whether its upload is worked out from θ, which must then outlast the training.
    #[inline(always)]
    pub const fn needs_model(&self) -> bool {
        self.levels > 0 || self.top().is_some() || self.clip().is_some()
    }

    #[inline(always)]
    pub fn packing(&self) -> Result<Packing> {
        let quantizer = self.quantizer()?;
        Ok(match self.top() {
            Some(count) => Packing::Sparse(Sparsifier::new(count, quantizer)?),
            None => quantizer.map_or(Packing::Plain, Packing::Quantized),
        })
    }

    #[inline(always)]
    pub fn quantizer(&self) -> Result<Option<Quantizer>> {
        (self.levels > 0).then(|| Quantizer::new(self.levels, self.bucket)).transpose()
    }

    /// The `a` of the correction, if there is one.
    #[inline(always)]
    pub const fn correction_scale(&self) -> Option<f32> {
        match self.kind {
            RuleKind::Plain => None,
            RuleKind::FedProx(scale) | RuleKind::FedDyn(scale) | RuleKind::Sent(scale) => Some(scale),
            RuleKind::Scaffold => Some(0.0),
        }
    }

    /// Whether a client has state, which is then as long as the shared weights.
    #[inline(always)]
    pub const fn keeps_state(&self) -> bool {
        matches!(self.kind, RuleKind::FedDyn(_) | RuleKind::Scaffold)
    }

    /// Turns a copy of the client's state, if it has any, into the correction's `c`.
    #[inline(always)]
    pub fn correct(&self, simd: Simd, model: &[f32], control: &[f32], vector: &mut [f32]) -> Result<()> {
        if matches!(self.kind, RuleKind::Plain | RuleKind::FedProx(_)) {
            vector.fill(0.0);
        }
        match self.kind {
            RuleKind::Plain | RuleKind::Sent(0.0) => Ok(()),
            RuleKind::Scaffold => Scaffold::correction(simd, control, vector).map(drop),
            RuleKind::FedProx(scale) | RuleKind::FedDyn(scale) | RuleKind::Sent(scale) => {
                add_multiple(simd, vector, scale, model)
            }
        }
    }

    /// Turns the correction's `c` into the client's next state, for the `weights` that the server decodes.
    #[inline(always)]
    pub fn advance(
        &self,
        simd: Simd,
        [model, control, state]: [&[f32]; 3],
        weights: &[f32],
        distance: Distance,
        vector: &mut [f32],
    ) -> Result<()> {
        match self.kind {
            RuleKind::FedDyn(alpha) => add_multiple(simd, vector, -alpha, weights),
            RuleKind::Scaffold => {
                Error::check_length("elements of a client's state", vector.len(), state.len())?;
                vector.copy_from_slice(state);
                Scaffold::new(distance.steps, distance.rate)?.next_state(model, weights, control, vector)
            }
            RuleKind::Plain | RuleKind::FedProx(_) | RuleKind::Sent(_) => Ok(()),
        }
    }
}

/// Refuses optimiser state that the client would keep, if it is not finite. The error counts in canonical order.
fn check_kept_state(trainer: &Trainer) -> Result<()> {
    let has_state = cfg!(any(feature = "momentum", feature = "adam")) && trainer.training().keeps_state();
    if !has_state || super::check_kept_state(trainer.working(Vector::State)).is_ok() {
        return Ok(());
    }
    let mut value = [0.0_f32];
    for index in 0..trainer.vector_len(Vector::State) {
        trainer.read(Vector::State, index, &mut value)?;
        if !value[0].is_finite() {
            return Err(Error::BadState { index });
        }
    }
    Ok(())
}

/// Refuses personal weights that the mean over clients could not take. The error counts in canonical order.
#[inline(always)]
fn check_personal_weights(trainer: &Trainer) -> Result<()> {
    let is_fit = |weight: f32| weight.abs() < ExactSum::MAX_CHANGE;
    let weights = trainer.working(Vector::Weights);
    let personal = trainer.shared_len()..weights.len();
    // A fold vectorises, and a search does not.
    if weights[personal.clone()].iter().fold(true, |all, &weight| all & is_fit(weight)) {
        return Ok(());
    }
    let mut weight = [0.0];
    for index in personal {
        trainer.read(Vector::Weights, index, &mut weight)?;
        if !is_fit(weight[0]) {
            return Err(Error::BadUpdate { index, change: weight[0] });
        }
    }
    Ok(())
}
