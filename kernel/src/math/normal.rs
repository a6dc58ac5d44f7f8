//! Normal draws, by the method of Box and Muller.

use super::elementary::{falling_cosine, log};
use super::fpu::{Arithmetic, Fpu};

const PER_WORD: f32 = 1.0 / (1_u64 << 32) as f32;
const HALF_TURN: u32 = 1 << 31;
const QUARTER_TURN: u32 = 1 << 30;

/// Two independent standard normal numbers, from three uniform words.
///
/// The radius takes two words, so that the tails reach 9.4 deviations. One word would cut them at 6.7.
#[inline(always)]
pub(crate) fn normal_pair(fpu: Fpu, [high, low, angle]: [u32; 3]) -> [f32; 2] {
    let share = (high as f32 + (low as f32 + 1.0) * PER_WORD) * PER_WORD;
    let radius = fpu.sqrt(2.0 * log(fpu, 1.0 / share));
    [radius * cosine(fpu, angle), radius * cosine(fpu, angle.wrapping_sub(QUARTER_TURN))]
}

/// Of an angle that is counted in 2⁻³² of a turn.
#[inline(always)]
fn cosine(fpu: Fpu, angle: u32) -> f32 {
    let from_zero = (angle as i32).unsigned_abs();
    fpu.fma(2.0, falling_cosine(fpu, from_zero, HALF_TURN), -1.0)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Purpose, Stream};

    #[test]
    fn a_pair_is_box_and_mullers_in_f64() {
        let mut stream = Stream::new(1, Purpose::User, 0, 0);
        let drawn = (0..20_000).map(|_| [(); 3].map(|()| stream.next_u32()));
        for words in drawn.chain([[0; 3], [0, 7, HALF_TURN], [u32::MAX; 3]]) {
            let [high, low, angle] = words.map(f64::from);
            let square = -2.0 * libm::log((high + (low + 1.0) / 2_f64.powi(32)) / 2_f64.powi(32));
            let (sin, cos) = libm::sincos(core::f64::consts::TAU * angle / 2_f64.powi(32));
            let [x, y] = normal_pair(Fpu::BASELINE, words).map(f64::from);
            let radius = x.hypot(y);
            assert!((radius * radius - square).abs() <= 1e-6 * (1.0 + square), "{words:?}");
            assert!((x - radius * cos).hypot(y - radius * sin) <= 1e-6 * radius, "{words:?}");
        }
    }
}
