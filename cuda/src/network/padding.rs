//! The edges of a convolution: zeros around its planes, or bands of inputs that need none.

use std::collections::BTreeMap;

use super::geometry::{Geometry, Span};
use super::moves::rearrange;
use crate::Result;
use crate::program::{Builder, Operation, Region};

/// Exact bands take tables that grow with the square of the taps, so a longer window is always padded.
const MOST_EXACT_TAPS: usize = 8;

/// Zeros around each plane, so that a product needs no test for an edge. Each pair is `[down, across]`.
pub(super) struct Padding {
    old: [usize; 2],
    before: [usize; 2],
    new: [usize; 2],
}

impl Padding {
    pub fn of_inputs(Geometry { down, across }: Geometry) -> Self {
        Self {
            old: [down.inputs, across.inputs],
            before: [down.before, across.before],
            new: [down.padded(), across.padded()],
        }
    }

    pub fn of_outputs([down, across]: &[Reach; 2]) -> Self {
        Self {
            old: [down.outputs, across.outputs],
            before: [down.before, across.before],
            new: [down.padded, across.padded],
        }
    }

    pub fn is_empty(&self) -> bool {
        self.old == self.new
    }

    /// That of a row of those planes, once they are padded.
    pub fn width(&self, planes: Region) -> usize {
        (planes.width / (self.old[0] * self.old[1])).saturating_mul(self.new[0].saturating_mul(self.new[1]))
    }

    /// The padded planes, which takes an operation unless there is no padding.
    pub fn apply(
        &self,
        builder: &mut Builder,
        planes: Region,
        operations: &mut Vec<Operation>,
    ) -> Result<Region> {
        if self.is_empty() {
            return Ok(planes);
        }
        let Self { old, before, new } = *self;
        let padded = builder.rows(self.width(planes))?;
        let source = |axis: usize, at: usize| at.checked_sub(before[axis]).filter(|&at| at < old[axis]);
        let pick = |at: usize| {
            let row = source(0, at / new[1] % new[0])?;
            let col = source(1, at % new[1])?;
            Some((at / (new[0] * new[1]) * old[0] + row) * old[1] + col)
        };
        operations.push(rearrange(builder, padded, planes, pick)?);
        Ok(padded)
    }
}

/// Along one axis, which outputs' gradients reach each input.
pub(super) struct Reach {
    pub bands: Vec<Band>,
    outputs: usize,
    /// The zeros before the outputs, and the length with all zeros.
    before: usize,
    pub padded: usize,
}

/// Inputs that are read by the same taps.
pub(super) struct Band {
    pub inputs: Vec<usize>,
    /// For each of them, the first padded output that reads it. That is by its last tap.
    pub first_outputs: Vec<usize>,
    pub taps: Vec<usize>,
    /// For each of those, how far its output lies past the first.
    pub distances: Vec<usize>,
}

impl Reach {
    /// Unless it is `exact`, the outputs are padded with zeros, so that only the stride sets inputs apart.
    pub fn new(span: Span, exact: bool) -> Self {
        let exact = exact && span.taps <= MOST_EXACT_TAPS;
        let mut inputs_by_taps = BTreeMap::<Vec<usize>, Vec<usize>>::new();
        let mut lowest = 0;
        let mut end = span.outputs as isize;
        for input in 0..span.inputs {
            let mut taps = Vec::new();
            for tap in (0..span.taps).filter(|&tap| !exact || span.output_of(input, tap).is_some()) {
                if let Some(output) = span.virtual_output(input, tap) {
                    taps.push(tap);
                    lowest = lowest.min(output);
                    end = end.max(output + 1);
                }
            }
            inputs_by_taps.entry(taps).or_default().push(input);
        }
        let band = |(taps, inputs): (Vec<usize>, Vec<usize>)| {
            // Without taps, nothing is read.
            let last = taps.last().copied().unwrap_or(0);
            let first_output = |&input: &usize| {
                span.virtual_output(input, last).map_or(0, |output| (output - lowest).max(0) as usize)
            };
            let distances = taps.iter().map(|tap| (last - tap) * span.dilation / span.stride).collect();
            Band { first_outputs: inputs.iter().map(first_output).collect(), inputs, taps, distances }
        };
        let bands = inputs_by_taps.into_iter().map(band).collect();
        Self { bands, outputs: span.outputs, before: -lowest as usize, padded: (end - lowest) as usize }
    }
}
