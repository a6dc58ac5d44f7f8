//! What a turn reads from outside its trainer, and the bytes that it sends.

use super::pieces::SHORT_PIECE;
use super::sparse::{SparsePacker, kept_back};
use super::{Packer, Quantizer, Sparsifier};
use crate::math::{blocks, in_standard_mode, positive_zero};
use crate::{Error, Result, Trainer, Turn, Vector};

/// A vector as it was when the round started. It has an element for each shared parameter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum StartVector {
    /// The server's model, θ.
    Model,
    /// The server's control in SCAFFOLD.
    Control,
    /// The client's own control in SCAFFOLD.
    State,
    /// What the client's sparse uploads have kept back. It is zero until one has been accepted.
    Residual,
}

impl StartVector {
    pub(super) const OF_SCAFFOLD: [Self; 3] = [Self::Model, Self::Control, Self::State];
    pub(super) const ALL: [Self; 4] = [Self::Model, Self::Control, Self::State, Self::Residual];
}

/// Where a [`ClientRule`](crate::ClientRule) reads what the trainer no longer holds: θ for an upload that is quantised,
/// sparse or private, the residual for a sparse one, and the controls for SCAFFOLD. They must not change until the upload
/// is sent.
///
/// [`StartSlices`] reads them from memory, and `()` has none. Implement it for a flash chip behind a bus.
pub trait RoundStart {
    /// Fills `out` with a vector's elements from `offset` on, in canonical order.
    fn read(&mut self, vector: StartVector, offset: usize, out: &mut [f32]) -> Result<()>;

    /// Fills `words` from a cryptographic generator, for a rule that [adds noise](crate::ClientRule::private). It is asked
    /// for three words for every two shared parameters.
    fn random(&mut self, _words: &mut [u32]) -> Result<()> {
        Err(Error::Order { rule: "a rule that adds noise needs a source of randomness" })
    }

    /// Whether it may have SCAFFOLD's controls. If it is known not to, an image leaves that rule out.
    #[doc(hidden)] // For a fleet's client, whose server works out the correction.
    #[inline(always)]
    fn has_controls(&self) -> bool {
        true
    }

    /// The model, the control and the state, if it has them whole and in the trainer's working order.
    #[doc(hidden)] // For the simulator.
    #[inline(always)]
    fn in_working_order(&self) -> Option<[&[f32]; 3]> {
        None
    }
}

impl RoundStart for () {
    #[inline(always)]
    fn read(&mut self, _: StartVector, _: usize, _: &mut [f32]) -> Result<()> {
        Err(Error::Order { rule: "this rule needs the vectors of the round's start" })
    }

    /// With this known, an image leaves out the code that reads pieces.
    #[inline(always)]
    fn in_working_order(&self) -> Option<[&[f32]; 3]> {
        Some([&[]; 3])
    }
}

/// A [`RoundStart`] in RAM, or in flash that is mapped to memory.
#[derive(Clone, Copy, Debug)]
pub struct StartSlices<'a> {
    /// Indexed by [`StartVector`].
    vectors: [&'a [f32]; 3],
    residual: &'a [f32],
    is_in_working_order: bool,
}

impl<'a> StartSlices<'a> {
    /// It has only the server's model.
    pub const fn new(model: &'a [f32]) -> Self {
        Self { vectors: [model, &[], &[]], residual: &[], is_in_working_order: false }
    }

    /// Adds the server's control and the client's `own`, for SCAFFOLD.
    pub const fn with_controls(self, server: &'a [f32], own: &'a [f32]) -> Self {
        Self { vectors: [self.vectors[0], server, own], ..self }
    }

    /// Adds the [residual](StartVector::Residual), for a sparse upload.
    pub const fn with_residual(self, residual: &'a [f32]) -> Self {
        Self { residual, ..self }
    }

    /// The model, the control and the state as a trainer lays them out, for a rule with no quantiser.
    #[doc(hidden)] // For the simulator.
    pub const fn working(vectors: [&'a [f32]; 3]) -> Self {
        Self { vectors, residual: &[], is_in_working_order: true }
    }
}

impl RoundStart for StartSlices<'_> {
    fn read(&mut self, vector: StartVector, offset: usize, out: &mut [f32]) -> Result<()> {
        const NAMES: [&str; 4] =
            ["the round's model", "the server's control", "the client's control", "the residual"];
        let values = self.vectors.get(vector as usize).unwrap_or(&self.residual);
        let end = offset.saturating_add(out.len());
        Error::check_room(NAMES[vector as usize], end, values.len())?;
        out.copy_from_slice(&values[offset..end]);
        Ok(())
    }

    fn in_working_order(&self) -> Option<[&[f32]; 3]> {
        self.is_in_working_order.then_some(self.vectors)
    }
}

/// How an upload carries its weights.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Packing {
    /// As little-endian floats.
    #[default]
    Plain,
    /// Each change as a level.
    Quantized(Quantizer),
    /// Only the largest changes.
    Sparse(Sparsifier),
}

impl Packing {
    /// The bytes of an upload of that many parameters.
    #[inline(always)]
    pub const fn bytes_len(&self, parameters: usize) -> usize {
        match self {
            Self::Plain => size_of::<f32>() * parameters,
            Self::Quantized(quantizer) => quantizer.packed_len(parameters),
            Self::Sparse(sparsifier) => sparsifier.packed_len(parameters),
        }
    }

    /// Writes the weights that an upload stands for. If it is refused, `weights` holds nothing of use.
    pub fn unpack(&self, upload: &[u8], model: &[f32], weights: &mut [f32]) -> Result<()> {
        match self {
            Self::Plain => {
                Error::check_length("bytes of an upload", self.bytes_len(weights.len()), upload.len())?;
                let floats = upload.as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes));
                weights.iter_mut().zip(floats).for_each(|(weight, float)| *weight = float);
                Ok(())
            }
            Self::Quantized(quantizer) => quantizer.unpack(upload, model, weights),
            Self::Sparse(sparsifier) => sparsifier.unpack(upload, model, weights),
        }
    }
}

/// A finished turn's update, as bytes: the shared weights as little-endian floats, or what the rule packs of them.
///
/// It holds none of them. It works any part out from the trainer, whose weights must stay as the turn left them.
#[derive(Clone, Debug)]
pub struct Upload {
    bytes_len: usize,
    form: Form,
}

#[derive(Clone, Debug)]
enum Form {
    Plain,
    Quantized(Packer),
    #[cfg_attr(not(feature = "sparse"), expect(dead_code))]
    Sparse(SparsePacker),
}

impl Upload {
    #[inline(always)]
    #[cfg_attr(not(feature = "sparse"), expect(unused_variables))]
    pub(super) fn new(
        trainer: &Trainer,
        turn: Turn,
        packing: Packing,
        start: &mut dyn RoundStart,
    ) -> Result<Self> {
        let parameters = trainer.shared_len();
        let form = match packing {
            Packing::Quantized(quantizer) => Form::Quantized(quantizer.packer(turn, parameters)),
            #[cfg(feature = "sparse")]
            Packing::Sparse(sparsifier) => {
                Form::Sparse(SparsePacker::new(sparsifier, parameters, &mut update(trainer, start))?)
            }
            _ => Form::Plain,
        };
        Ok(Self { bytes_len: packing.bytes_len(parameters), form })
    }

    /// How many bytes there are.
    pub fn bytes_len(&self) -> usize {
        self.bytes_len
    }

    /// Fills `out` with the bytes from `offset` on. Parts cost least in ascending order.
    pub fn read(
        &mut self,
        trainer: &Trainer,
        start: &mut dyn RoundStart,
        offset: usize,
        out: &mut [u8],
    ) -> Result<()> {
        Error::check_room("the upload", offset.saturating_add(out.len()), self.bytes_len)?;
        match &mut self.form {
            Form::Quantized(packer) => packer.bytes(offset, out, &mut update(trainer, start)),
            Form::Sparse(packer) if cfg!(feature = "sparse") => {
                packer.bytes(offset, out, &mut update(trainer, start))
            }
            _ => float_bytes(offset, out, |first, weights| trainer.read(Vector::Weights, first, weights)),
        }
    }

    /// Fills `out` with what a [sparse](crate::ClientRule::sparse) upload keeps back, from `offset` on. That is the next
    /// turn's [residual](StartVector::Residual), once the server has accepted this upload.
    pub fn residual(
        &self,
        trainer: &Trainer,
        start: &mut dyn RoundStart,
        offset: usize,
        out: &mut [f32],
    ) -> Result<()> {
        self.sparse_packer()?.replace_model(offset, out, &mut update(trainer, start), kept_back)
    }

    /// The same, for a caller that has read θ into `values`.
    #[cfg(feature = "sparse")]
    pub(crate) fn turn_into_residual(
        &self,
        trainer: &Trainer,
        offset: usize,
        values: &mut [f32],
    ) -> Result<()> {
        let update =
            &mut |first, _: &mut [f32], weights: &mut [f32]| trainer.read(Vector::Weights, first, weights);
        self.sparse_packer()?.replace_model(offset, values, update, kept_back)
    }

    #[inline(always)]
    fn sparse_packer(&self) -> Result<&SparsePacker> {
        match &self.form {
            Form::Sparse(packer) if cfg!(feature = "sparse") => Ok(packer),
            _ => Err(Error::Order { rule: "only a sparse upload has a residual" }),
        }
    }

    /// Fills `out` with the weights that the server decodes, from `offset` on.
    #[inline(always)] // A frame less above the quantiser's.
    pub(super) fn decoded(
        &mut self,
        trainer: &Trainer,
        start: &mut dyn RoundStart,
        offset: usize,
        out: &mut [f32],
    ) -> Result<()> {
        match &mut self.form {
            Form::Quantized(packer) => packer.weights(offset, out, &mut update(trainer, start)),
            Form::Sparse(packer) if cfg!(feature = "sparse") => {
                packer.weights(offset, out, &mut update(trainer, start))
            }
            _ => trainer.read(Vector::Weights, offset, out),
        }
    }
}

/// Changes a piece of the weights, given the same piece of another vector.
type ChangeWeights<'a> = dyn FnMut(&mut dyn RoundStart, &[f32], &mut [f32]) -> Result<()> + 'a;

/// Runs `change` on each piece of the trainer's shared weights, beside that of a `vector`, in the standard mode.
#[inline(never)]
pub(super) fn change_weights(
    trainer: &mut Trainer,
    start: &mut dyn RoundStart,
    vector: StartVector,
    change: &mut ChangeWeights,
) -> Result<()> {
    let mut other = [0.0; SHORT_PIECE];
    let mut weights = [0.0; SHORT_PIECE];
    for piece in blocks(trainer.shared_len(), SHORT_PIECE) {
        let other = &mut other[..piece.len()];
        let weights = &mut weights[..piece.len()];
        start.read(vector, piece.start, other)?;
        trainer.read(Vector::Weights, piece.start, weights)?;
        in_standard_mode(|| change(start, other, weights))?;
        trainer.write(Vector::Weights, piece.start, weights)?;
    }
    Ok(())
}

/// A [`ReadUpdate`](super::ReadUpdate) from θ to the trainer's weights.
pub(super) fn update(
    trainer: &Trainer,
    start: &mut dyn RoundStart,
) -> impl FnMut(usize, &mut [f32], &mut [f32]) -> Result<()> {
    |offset, model, weights| {
        start.read(StartVector::Model, offset, model)?;
        trainer.read(Vector::Weights, offset, weights)
    }
}

/// Fills `out` with a vector's bytes from `offset` on, as a message carries them. `read` gives its floats from an
/// index on.
#[inline(never)] // Its buffer stays out of the frames above a quantiser's.
pub fn float_bytes(
    offset: usize,
    out: &mut [u8],
    mut read: impl FnMut(usize, &mut [f32]) -> Result<()>,
) -> Result<()> {
    let mut floats = [0.0; 17];
    for block in blocks(out.len(), 64) {
        let start = offset + block.start;
        let floats = &mut floats[..(start % 4 + block.len()).div_ceil(4)];
        read(start / 4, floats)?;
        for value in floats.iter_mut() {
            *value = f32::from_bits(positive_zero(*value).to_bits().to_le());
        }
        let bytes: &[u8] = bytemuck::cast_slice(floats);
        out[block.clone()].copy_from_slice(&bytes[start % 4..][..block.len()]);
    }
    Ok(())
}
