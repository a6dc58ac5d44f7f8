//! The client's side of the quantiser, in a few hundred bytes of stack for any size of bucket.

use core::ops::Range;

use super::Quantizer;
use crate::federation::bits::{BAD_NORM, NORM_BITS, put};
use crate::federation::pieces::{PIECE, ReadUpdate, check_part, each_piece, piece_sum};
use crate::math::fpu::Fpu;
use crate::math::in_standard_mode;
use crate::math::random::unit;
use crate::{Error, Purpose, Result, Stream, Turn};

/// Takes a piece's offset, its θ and its codes.
type TakeCodes<'a> = dyn FnMut(usize, &[f32], &[u32]) + 'a;

/// Gives any part of one quantised update, as often as it is asked. See [`Quantizer::packer`].
///
/// It remembers only the last bucket's norm, so parts cost least in ascending order. The update must not change.
///
/// ```
/// use fedkern::{Quantizer, Turn};
///
/// let (quantizer, turn) = (Quantizer::new(7, 512)?, Turn { seed: 0, round: 1, client: 0 });
/// let mut packer = quantizer.packer(turn, 1000);
/// let mut update = |offset: usize, theta: &mut [f32], w: &mut [f32]| {
///     theta.fill(0.0); // From flash, and from `Trainer::read`.
///     w.fill(0.5);
///     Ok(())
/// };
/// let (mut frame, len) = ([0; 64], quantizer.packed_len(1000));
/// for offset in (0..len).step_by(64) {
///     packer.bytes(offset, &mut frame[..64.min(len - offset)], &mut update)?;
/// }
/// # Ok::<(), fedkern::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Packer {
    quantizer: Quantizer,
    parameters: usize,
    draws: Stream,
    /// Where the last bucket starts, and its norm.
    last: Option<(usize, f32)>,
}

impl Packer {
    pub(super) fn new(quantizer: Quantizer, turn: Turn, parameters: usize) -> Self {
        Self { quantizer, parameters, draws: turn.stream(Purpose::Quantize), last: None }
    }

    /// Fills `out` with the upload's bytes from `offset` on.
    ///
    /// An update that is not finite is packed too, as one that the server rejects.
    #[inline(never)] // Its frame stays out of a sparse upload's way.
    pub fn bytes(&mut self, offset: usize, out: &mut [u8], update: &mut ReadUpdate) -> Result<()> {
        check_part(offset, out.len(), self.quantizer.packed_len(self.parameters))?;
        Error::check_limit("parameters of an update", crate::MAX_LEN, self.parameters)?;
        let width = self.quantizer.code_bits();
        let code_bits = u64::from(width);
        let size = self.quantizer.bucket_len(self.parameters);
        let bucket_bits = u64::from(NORM_BITS) + size as u64 * code_bits;
        let wanted = 8 * offset as u64..8 * (offset + out.len()) as u64;
        out.fill(0);
        for number in whole_fields(wanted.start, bucket_bits).. {
            let first_bit = number * bucket_bits;
            let Some(bucket) = self.bucket(number as usize).filter(|_| first_bit < wanted.end) else { break };
            let norm = self.norm(&bucket, update)?;
            put(out, offset, first_bit, NORM_BITS, &[norm.to_bits()]);
            let first_code = first_bit + u64::from(NORM_BITS);
            let element_at = |bit: u64| {
                let before = whole_fields(bit.saturating_sub(first_code), code_bits);
                bucket.start + before.min(bucket.len() as u64) as usize
            };
            let elements = element_at(wanted.start)..element_at(wanted.end + code_bits - 1);
            self.quantize(elements, norm, update, &mut |start, _, codes| {
                put(out, offset, first_code + (start - bucket.start) as u64 * code_bits, width, codes);
            })?;
        }
        Ok(())
    }

    /// Fills `out` with the weights that the server decodes, from `offset` on. Client state is computed from these.
    pub fn weights(&mut self, offset: usize, out: &mut [f32], update: &mut ReadUpdate) -> Result<()> {
        check_part(offset, out.len(), self.parameters)?;
        let (quantizer, end) = (self.quantizer, offset + out.len());
        let size = quantizer.bucket_len(self.parameters);
        for number in offset / size..end.div_ceil(size) {
            let Some(bucket) = self.bucket(number) else { break };
            let norm = self.norm(&bucket, update)?;
            let step = in_standard_mode(|| quantizer.step(norm));
            self.quantize(
                bucket.start.max(offset)..bucket.end.min(end),
                norm,
                update,
                &mut |start, model, codes| {
                    for (w, (&theta, &code)) in out[start - offset..].iter_mut().zip(model.iter().zip(codes))
                    {
                        *w = quantizer.decoded(theta, step, code);
                    }
                },
            )?;
        }
        Ok(())
    }

    fn bucket(&self, number: usize) -> Option<Range<usize>> {
        let size = self.quantizer.bucket_len(self.parameters);
        let start = number.checked_mul(size).filter(|&start| start < self.parameters)?;
        Some(start..start + size.min(self.parameters - start))
    }

    /// This and [`Self::quantize`] are not inlined, so that their pieces are never on the stack together.
    #[inline(never)]
    fn norm(&mut self, bucket: &Range<usize>, update: &mut ReadUpdate) -> Result<f32> {
        if let Some((_, norm)) = self.last.filter(|&(start, _)| start == bucket.start) {
            return Ok(norm);
        }
        let mut squares = 0.0;
        each_piece::<PIECE>(bucket.clone(), update, |_, model, weights| {
            squares += piece_sum(model, weights);
        })?;
        let norm = in_standard_mode(|| Fpu::BASELINE.sqrt(squares));
        let norm = if norm.is_finite() { norm } else { f32::from_bits(BAD_NORM) };
        self.last = Some((bucket.start, norm));
        Ok(norm)
    }

    /// Hands `take` the offset, θ and codes of each piece of a bucket's `elements`.
    #[inline(never)]
    fn quantize(
        &self,
        elements: Range<usize>,
        norm: f32,
        update: &mut ReadUpdate,
        take: &mut TakeCodes,
    ) -> Result<()> {
        each_piece::<PIECE>(elements, update, |start, model, weights| {
            self.quantize_piece(start, model, weights, norm, take)
        })
    }

    /// Element j uses the turn's draw j. It is not inlined, so that its draws are off the stack while a piece is read.
    #[inline(never)]
    fn quantize_piece(&self, start: usize, model: &[f32], weights: &[f32], norm: f32, take: &mut TakeCodes) {
        let levels = self.quantizer.levels as i32;
        let mut words = [[0; 4]; PIECE / 4 + 1];
        for (words, block) in words.iter_mut().zip(start / 4..(start + model.len()).div_ceil(4)) {
            *words = self.draws.block([block as u32, 0, 0, 0]);
        }
        // Each draw becomes its code. Nothing here branches on a value, so the loop vectorises.
        let codes = &mut words.as_flattened_mut()[start % 4..][..model.len()];
        for (word, (&theta, &w)) in codes.iter_mut().zip(model.iter().zip(weights)) {
            // Squares that underflow can leave the norm below an element, or at 0.
            let share = if norm > 0.0 { ((w - theta).abs() / norm).min(1.0) } else { 0.0 };
            let exact = share * levels as f32;
            let level = exact as i32 + i32::from(unit(*word) < exact - exact as i32 as f32);
            *word = (levels + level * (1 - 2 * i32::from(w < theta))) as u32;
        }
        take(start, model, codes);
    }
}

/// `bits / field_bits`, with no 64-bit division, which would take 900 bytes of a chip's flash.
fn whole_fields(bits: u64, field_bits: u64) -> u64 {
    // Eight fields take `field_bits` bytes, and a `usize` counts an upload's bytes.
    let eights = usize::try_from(field_bits).map_or(0, |bytes| (bits / 8) as usize / bytes);
    let mut count = 8 * eights as u64;
    while (count + 1) * field_bits <= bits {
        count += 1;
    }
    count
}
