//! The frozen int8 stage ahead of a model's f32 layers. `docs/int8.md` has its arithmetic and its bytes.

mod arithmetic;
mod conv;
mod elementwise;
mod format;
mod moves;
mod operator;
pub mod parts;
mod pool;
#[cfg(all(test, feature = "int8"))]
mod tests;
mod window;

use core::fmt;

use crate::error::{Error, Result, check};
use crate::math::{COMPACT, blocks, in_standard_mode};
use crate::{MAX_LAYERS, Shape, Simd};
use format::{Header, LIMIT, MAGIC, VERSION, Verdict, require, take};
use operator::{Operator, OperatorInfo};

/// Frozen int8 operators that turn a sample into features, bit for bit as TensorFlow Lite Micro would.
///
/// A trunk borrows bytes that hold its operators, their weights and their memory plan. They may lie in flash, at any
/// alignment. `fedkern export` writes them. Samples and features have their channels last.
///
/// ```
/// use fedkern::{Result, Simd, Trunk};
///
/// fn extract(trunk: Trunk, sample: &[f32], scratch: &mut [f32], features: &mut [f32]) -> Result<()> {
///     trunk.input(scratch)?.copy_from_slice(sample);
///     trunk.run(Simd::best(), scratch, features)
/// }
/// ```
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Trunk<'a> {
    bytes: &'a [u8],
}

const WHAT: &str = "the int8 trunk";

impl<'a> Trunk<'a> {
    /// Checks all of the bytes, so that no sample can make the trunk fail. It needs the Cargo feature `int8`.
    pub const fn new(bytes: &'a [u8]) -> Result<Self> {
        check!(Self::check_feature());
        let Some((&MAGIC, rest)) = take::<[u8; 4]>(bytes) else {
            return Err(Error::Malformed { what: WHAT, at: 0, fault: "it does not start as a trunk does" });
        };
        if let Some(version) = rest.first_chunk()
            && u32::from_le_bytes(*version) != VERSION
        {
            return Err(Error::Version { what: WHAT, found: u32::from_le_bytes(*version), known: VERSION });
        }
        let mut rest = bytes;
        match check_all(&mut rest) {
            Ok(()) => Ok(Self { bytes }),
            Err(fault) => Err(Error::Malformed { what: WHAT, at: bytes.len() - rest.len(), fault }),
        }
    }

    /// Borrows again what [`Self::new`] has accepted. With any other bytes a call may panic.
    #[doc(hidden)]
    pub const fn from_checked(bytes: &'a [u8]) -> Self {
        Self { bytes }
    }

    /// The bytes that it was made from.
    pub const fn bytes(self) -> &'a [u8] {
        self.bytes
    }

    /// The shape of one sample.
    pub const fn input_shape(self) -> Shape {
        self.header().input.shape()
    }

    /// The shape of one sample's features.
    pub const fn output_shape(self) -> Shape {
        self.header().output.shape()
    }

    /// A feature is `(byte − feature_zero_point) · feature_scale`, in f32.
    pub const fn feature_scale(self) -> f32 {
        self.header().output_scale.float()
    }

    /// The byte of a feature that is 0.
    pub const fn feature_zero_point(self) -> i8 {
        self.header().output.zero_point
    }

    /// The floats of scratch that a sample needs, its own included. It is the same on every target.
    pub const fn scratch_len(self) -> usize {
        let header = self.header();
        let running = (header.tensors_len.count() + header.patches_len.count()).div_ceil(size_of::<f32>());
        if running > header.input.len() { running } else { header.input.len() }
    }

    /// Where a sample goes before a run: the start of the scratch. The run overwrites it.
    pub fn input(self, scratch: &mut [f32]) -> Result<&mut [f32]> {
        self.check_scratch(scratch)?;
        Ok(&mut scratch[..self.header().input.len()])
    }

    /// Turns the sample in the scratch's [`input`](Self::input) into features.
    pub fn run(self, simd: Simd, scratch: &mut [f32], features: &mut [f32]) -> Result<()> {
        Error::check_length("the trunk's features", self.header().output.len(), features.len())?;
        let bytes = self.run_int8(simd, scratch)?;
        in_standard_mode(|| {
            for (feature, byte) in features.iter_mut().zip(bytes) {
                *feature = arithmetic::dequantize(*byte, self.feature_scale(), self.feature_zero_point());
            }
        });
        Ok(())
    }

    /// As [`run`](Self::run), but gives the features as the bytes that they are, which take a quarter of the room.
    pub fn run_int8(self, simd: Simd, scratch: &mut [f32]) -> Result<&[i8]> {
        self.check_scratch(scratch)?;
        let header = self.header();
        in_standard_mode(|| quantize_input(simd, header, scratch));
        let (tensors, patches) = scratch.split_at_mut(header.tensors_len.count() / size_of::<f32>());
        let tensors = bytemuck::cast_slice_mut(tensors);
        for operator in self.operators() {
            operator.run(simd, tensors, bytemuck::cast_slice_mut(patches));
        }
        Ok(&tensors[header.output.range()])
    }

    /// Its operators, in order.
    #[doc(hidden)]
    pub fn outline(self) -> impl Iterator<Item = OperatorInfo> {
        self.operators().map(|operator| operator.info())
    }

    #[inline(always)]
    fn operators(self) -> impl Iterator<Item = Operator<'a>> {
        let mut bytes = &self.bytes[size_of::<Header>()..];
        core::iter::from_fn(move || {
            let (operator, rest) = Operator::read(bytes).ok()?;
            bytes = rest;
            Some(operator)
        })
    }

    const fn header(self) -> &'a Header {
        match take(self.bytes) {
            Some((header, _)) => header,
            None => unreachable!(),
        }
    }

    #[inline(always)]
    fn check_scratch(self, scratch: &[f32]) -> Result<()> {
        // No trunk exists without the feature. The compiler learns that here, and leaves the operators out.
        Self::check_feature()?;
        Error::check_room("the trunk's scratch", self.scratch_len(), scratch.len())
    }

    #[inline(always)]
    const fn check_feature() -> Result<()> {
        if cfg!(feature = "int8") { Ok(()) } else { Err(Error::Feature { name: "int8" }) }
    }
}

impl fmt::Debug for Trunk<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Trunk({} to {}, {} bytes)", self.input_shape(), self.output_shape(), self.bytes.len())
    }
}

/// Moves `bytes` past each part that is sound, so that they start with the fault if there is one.
const fn check_all(bytes: &mut &[u8]) -> Verdict {
    let Some((header, rest)) = take::<Header>(bytes) else { return Err("it ends inside its header") };
    check!(check_header(header));
    *bytes = rest;
    let mut checked = 0;
    while checked < header.operators.count() {
        let (operator, rest) = check!(Operator::read(bytes));
        check!(operator.check(header));
        *bytes = rest;
        checked += 1;
    }
    require!(bytes.is_empty(), "it goes on after its last operator");
    Ok(())
}

const fn check_header(header: &Header) -> Verdict {
    let room = header.tensors_len.count();
    require!(header.operators.count() <= MAX_LAYERS, "it has more than 4096 operators");
    require!(
        room <= LIMIT && header.patches_len.count() <= LIMIT,
        "its tensors or patches take more than 64 MiB"
    );
    require!(room.is_multiple_of(size_of::<f32>()), "its tensors do not end on a word");
    let [input, output] = [header.input_scale.float(), header.output_scale.float()];
    require!(is_scale(input) && is_scale(output), "a scale is not a normal number above 0");
    check!(header.input.check(room));
    header.output.check(room)
}

/// By its bits, which no floating-point mode changes.
const fn is_scale(scale: f32) -> bool {
    f32::MIN_POSITIVE.to_bits() <= scale.to_bits() && scale.to_bits() <= f32::MAX.to_bits()
}

/// Turns the floats at the start of the scratch into the input tensor.
#[inline(never)]
fn quantize_input(simd: Simd, header: &Header, scratch: &mut [f32]) {
    const BLOCK: usize = if COMPACT { 16 } else { 64 };
    let input = &header.input;
    let zero_point = input.zero_point;
    let scale = header.input_scale.float();
    for block in blocks(input.len(), BLOCK) {
        let values = &scratch[block.clone()];
        let bytes = simd.vectorize(
            #[inline(always)]
            move |_| {
                let mut bytes = [0; BLOCK];
                for (byte, value) in bytes.iter_mut().zip(values) {
                    *byte = arithmetic::quantize(*value, scale, zero_point);
                }
                bytes
            },
        );
        // They land on floats that have been read.
        bytemuck::cast_slice_mut(scratch)[block.clone()].copy_from_slice(&bytes[..block.len()]);
    }
    bytemuck::cast_slice_mut::<f32, i8>(scratch).copy_within(..input.len(), input.at.count());
}
