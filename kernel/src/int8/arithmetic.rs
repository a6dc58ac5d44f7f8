//! The three places where a trunk rounds. They round as TensorFlow Lite Micro's reference kernels do.

use super::format::{Factor, Record, Verdict, require};

/// The nearest step of `scale`, with halves away from zero. A NaN counts as 0.
#[inline(always)]
#[expect(unsafe_code)]
pub(super) fn quantize(value: f32, scale: f32, zero_point: i8) -> i8 {
    // Doubling is exact, so the whole halves hold all that the rounding needs.
    let halves = value / scale * 2.0;
    let halves = if halves.is_nan() { 0.0 } else { halves.clamp(-512.0, 512.0) };
    // SAFETY: it is finite and small. The compiler does not vectorise the cast that saturates.
    let halves: i32 = unsafe { halves.to_int_unchecked() };
    let steps = (halves + halves.signum()) / 2;
    (steps + i32::from(zero_point)).clamp(-128, 127) as i8
}

#[inline(always)]
pub(super) fn dequantize(value: i8, scale: f32, zero_point: i8) -> f32 {
    (i32::from(value) - i32::from(zero_point)) as f32 * scale
}

impl Factor {
    pub(super) const fn check(self) -> Verdict {
        require!(self.multiplier.integer() >= 0, "a multiplier is negative");
        require!(-31 <= self.shift && self.shift <= 30, "a shift is outside -31 to 30");
        Ok(())
    }

    /// Multiplies by the factor. The product rounds with halves up, then its shift with halves away from zero.
    #[inline(always)]
    pub(super) fn times(self, value: i32) -> i32 {
        let shift = i32::from(self.shift);
        let left = shift.max(0) as u32;
        let right = (-shift).max(0) as u32;
        let product = i64::from(value.wrapping_shl(left)) * i64::from(self.multiplier.integer());
        let high = ((product + (1 << 30)) >> 31) as i32;
        let half = 1_u32.wrapping_shl(right) >> 1;
        let magnitude = (high.unsigned_abs() + half).wrapping_shr(right) as i32;
        // This gives the sign back with no branch, which could not be predicted.
        (magnitude ^ (high >> 31)) - (high >> 31)
    }
}

/// Turns a number of the output's steps into its byte.
#[derive(Clone, Copy)]
pub(super) struct Clamp {
    zero_point: i32,
    lowest: i32,
    highest: i32,
}

impl Clamp {
    #[inline(always)]
    pub fn of(record: &Record) -> Self {
        let zero_point = i32::from(record.output.zero_point);
        let [low, high] = record.clamp;
        Self { zero_point, lowest: i32::from(low) - zero_point, highest: i32::from(high) - zero_point }
    }

    #[inline(always)]
    pub fn byte(self, steps: i32) -> i8 {
        // The zero point comes last, where it cannot overflow.
        (steps.max(self.lowest).min(self.highest) + self.zero_point) as i8
    }
}
