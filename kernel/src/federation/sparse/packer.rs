//! The client's side of a sparse upload, in a few hundred bytes of stack for any model.

use super::{Selection, Sparsifier, decoded};
use crate::federation::bits::{NORM_BITS, put};
use crate::federation::pieces::{ReadUpdate, SHORT_PIECE, check_part, each_piece};
use crate::math::{blocks, in_standard_mode};
use crate::{Error, Result};

/// Gives any part of one sparse update, as often as it is asked. The update must not change.
///
/// It walks from where the last part ended, in either direction, so a frame that is sent again costs little.
#[derive(Clone, Debug)]
pub(in crate::federation) struct SparsePacker {
    sparsifier: Sparsifier,
    parameters: usize,
    selection: Selection,
    /// The first element of the piece that it stands at.
    element: usize,
    /// Where that piece's bits start.
    bit: u64,
}

impl SparsePacker {
    pub fn new(sparsifier: Sparsifier, parameters: usize, update: &mut ReadUpdate) -> Result<Self> {
        Error::check_limit("parameters of an update", crate::MAX_LEN, parameters)?;
        let selection = Selection::of_pieces(sparsifier.sent(parameters), parameters, update)?;
        Ok(Self { sparsifier, parameters, selection, element: 0, bit: sparsifier.head_bits().into() })
    }

    /// Fills `out` with the upload's bytes from `offset` on.
    #[inline(never)]
    pub fn bytes(&mut self, offset: usize, out: &mut [u8], update: &mut ReadUpdate) -> Result<()> {
        check_part(offset, out.len(), self.sparsifier.packed_len(self.parameters))?;
        let wanted = 8 * offset as u64..8 * (offset + out.len()) as u64;
        out.fill(0);
        if self.sparsifier.head_bits() > 0 {
            put(
                out,
                offset,
                0,
                NORM_BITS,
                &[self.selection.least(), self.selection.greatest()].map(f32::to_bits),
            );
        }
        while self.bit > wanted.start && self.element > 0 {
            let bits = self.put_piece(self.element - SHORT_PIECE, 0, &mut [], 0, update)?;
            self.element -= SHORT_PIECE;
            self.bit = self.bit.saturating_sub(bits);
        }
        while self.element < self.parameters {
            let end = self.put_piece(self.element, self.bit, out, offset, update)?;
            if end > wanted.end {
                break;
            }
            self.element += SHORT_PIECE;
            self.bit = end;
        }
        Ok(())
    }

    /// Fills `out` with the weights that the server decodes, from `offset` on.
    #[inline(always)]
    pub fn weights(&self, offset: usize, out: &mut [f32], update: &mut ReadUpdate) -> Result<()> {
        self.replace_model(offset, out, update, |_, decoded| decoded)
    }

    /// Puts a `value` of each trained weight and its decoded one in the place of θ. To spare the stack, `update` reads θ
    /// into `out`, or leaves it there.
    #[inline(never)]
    pub fn replace_model(
        &self,
        offset: usize,
        out: &mut [f32],
        update: &mut ReadUpdate,
        value: fn(f32, f32) -> f32,
    ) -> Result<()> {
        check_part(offset, out.len(), self.parameters)?;
        let mut weights = [0.0; SHORT_PIECE];
        for piece in blocks(out.len(), SHORT_PIECE) {
            let start = offset + piece.start;
            let weights = &mut weights[..piece.len()];
            let out = &mut out[piece];
            update(start, out, weights)?;
            in_standard_mode(|| {
                let ladder = self.sparsifier.ladder(&self.selection);
                for (index, (place, &w)) in (start..).zip(out.iter_mut().zip(&*weights)) {
                    let theta = *place;
                    let decoded = match self.selection.has(index, w - theta) {
                        true => decoded(ladder, theta, self.sparsifier.value(ladder, theta, w)),
                        false => theta,
                    };
                    *place = value(w, decoded);
                }
            });
        }
        Ok(())
    }

    /// Sets the bits of the piece from element `first` on, which start at `bit`, as far as they lie in `out`. It gives
    /// the bit after them.
    fn put_piece(
        &self,
        first: usize,
        mut bit: u64,
        out: &mut [u8],
        offset: usize,
        update: &mut ReadUpdate,
    ) -> Result<u64> {
        let place_bits = self.sparsifier.place_bits(self.parameters);
        let last_place = (1 << place_bits) - 1;
        each_piece::<SHORT_PIECE>(
            first..self.parameters.min(first + SHORT_PIECE),
            update,
            |start, model, weights| {
                let ladder = self.sparsifier.ladder(&self.selection);
                for (index, (&theta, &w)) in (start..).zip(model.iter().zip(weights)) {
                    let place = index as u32 & last_place;
                    if self.selection.has(index, w - theta) {
                        let value = self.sparsifier.value(ladder, theta, w);
                        for (width, field) in
                            [(1 + place_bits, place << 1 | 1), (self.sparsifier.value_bits, value)]
                        {
                            put(out, offset, bit, width, &[field]);
                            bit += u64::from(width);
                        }
                    }
                    // The zero that ends a block.
                    bit += u64::from(place == last_place);
                }
            },
        )?;
        Ok(bit)
    }
}
