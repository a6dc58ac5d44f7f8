//! Convolutions, depthwise ones and dense layers.

#[cfg(cortex_m_dsp)]
mod cortex_m;
mod plain;
#[cfg(not(any(vectors, cortex_m_dsp)))]
mod portable;
#[cfg(vectors)]
mod vector;
mod walk;

use super::format::{
    BODY_LEN, Convolution, Factor, Kind, Record, Verdict, Window, Word, require, take, take_many,
};
use crate::Simd;
use crate::error::check;

/// The fast paths read a filter's weights in steps of up to so many.
const STEP: usize = 16;

/// The zeros after a convolution's weights, so that the last step of the last filter stays inside them.
pub const WEIGHTS_TAIL: usize = STEP - 1;

/// The positions of the output that the fast paths compute together.
const TILE: usize = 4;

/// A convolution, in place in a trunk's bytes.
pub(super) struct Conv<'a> {
    record: &'a Record,
    settings: &'a Convolution,
    biases: &'a [Word],
    multipliers: &'a [Word],
    shifts: &'a [i8],
    /// With their tail.
    weights: &'a [i8],
}

/// The scalar level has none, unless it is all that the target has. Then the plain loops stay out of the image.
#[inline(always)]
fn fast_path(simd: Simd) -> Option<impl walk::Path> {
    #[cfg(vectors)]
    return vector::Vectors::of(simd);
    #[cfg(cortex_m_dsp)]
    return (simd == Simd::best()).then_some(cortex_m::Dsp);
    #[cfg(not(any(vectors, cortex_m_dsp)))]
    (simd == Simd::best()).then_some(portable::Portable)
}

impl Convolution {
    /// The weights of one filter.
    #[inline(always)]
    const fn terms(&self, record: &Record) -> usize {
        self.window.area().saturating_mul(record.input.channels() / self.groups.count())
    }

    /// Whether the patches are just a few rows of the input. Copies of them would cost memory, and save no time.
    const fn has_few_rows(&self, record: &Record) -> bool {
        record.kind == Kind::Dense as u8 && record.input.width() < TILE
    }

    /// The bytes that the fast paths need beside the tensors.
    pub const fn patches_len(&self, record: &Record) -> usize {
        if record.kind == Kind::Depthwise as u8 {
            // Two words for each tap.
            self.window.area().saturating_mul(8)
        } else if self.has_few_rows(record) {
            0
        } else {
            // A tile of 16-bit patches, and one patch of bytes.
            (2 * TILE + 1).saturating_mul(self.terms(record).div_ceil(STEP).saturating_mul(STEP))
        }
    }
}

impl<'a> Conv<'a> {
    #[inline(always)]
    pub const fn read(record: &'a Record, body: &'a [u8]) -> Option<Self> {
        let filters = record.output.channels();
        let Some((settings, rest)) = take(body) else { return None };
        let Some((biases, rest)) = take_many(rest, filters) else { return None };
        let Some((multipliers, rest)) = take_many(rest, filters) else { return None };
        let Some((shifts, rest)) = take_many(rest, filters) else { return None };
        let Some((weights, _)) = take_many(rest, rest.len()) else { return None };
        Some(Self { record, settings, biases, multipliers, shifts, weights })
    }

    pub const fn check(&self, patches_room: usize) -> Verdict {
        let Record { input, output, .. } = self.record;
        let groups = self.groups();
        check!(self.window().check(output));
        require!(
            input.channels().is_multiple_of(groups) && self.filters().is_multiple_of(groups),
            "a convolution's groups do not divide its channels"
        );
        if self.record.kind == Kind::Depthwise as u8 {
            require!(groups == input.channels(), "a depthwise convolution mixes channels");
        }
        if self.record.kind == Kind::Dense as u8 {
            require!(self.maps_rows(), "a dense layer does not map each row on its own");
        }
        let weights = self.filters().saturating_mul(self.terms());
        require!(self.weights.len() == weights.saturating_add(WEIGHTS_TAIL), BODY_LEN);
        require!(
            self.settings.patches_len(self.record) <= patches_room,
            "a convolution's patches do not fit"
        );
        let mut filter = 0;
        while filter < self.filters() {
            check!(self.factor(filter).check());
            filter += 1;
        }
        Ok(())
    }

    const fn maps_rows(&self) -> bool {
        let Record { input, output, .. } = self.record;
        let Window { down, across } = self.window();
        let is_pointwise = self.window().area() == 1 && self.groups() == 1 && across.stride.count() == 1;
        let is_padded = down.padding.count() > 0 || across.padding.count() > 0;
        let has_same_rows = input.height() == 1 && output.height() == 1 && input.width() == output.width();
        is_pointwise && !is_padded && has_same_rows
    }

    #[inline(always)]
    pub fn run(&self, simd: Simd, input: &[i8], output: &mut [i8], room: &mut [u32]) {
        let is_depthwise = self.record.kind == Kind::Depthwise as u8;
        match fast_path(simd) {
            Some(path) if is_depthwise => walk::depthwise(path, self, input, output, room),
            Some(path) => walk::convolve(path, self, input, output, room),
            None if is_depthwise => plain::depthwise(self, input, output),
            None => plain::convolve(self, input, output),
        }
    }

    pub fn name(&self) -> &'static str {
        match Kind::from_byte(self.record.kind) {
            Some(Kind::Dense) => "dense",
            Some(Kind::Depthwise) => "depthwise",
            _ => "conv",
        }
    }

    /// The weights of one filter, which is also the multiply-adds of one output.
    #[inline(always)]
    pub const fn terms(&self) -> usize {
        self.settings.terms(self.record)
    }

    #[inline(always)]
    pub const fn filters(&self) -> usize {
        self.record.output.channels()
    }

    #[inline(always)]
    const fn groups(&self) -> usize {
        self.settings.groups.count()
    }

    #[inline(always)]
    const fn window(&self) -> &'a Window {
        &self.settings.window
    }

    #[inline(always)]
    const fn factor(&self, filter: usize) -> Factor {
        Factor { multiplier: self.multipliers[filter], shift: self.shifts[filter] }
    }
}
