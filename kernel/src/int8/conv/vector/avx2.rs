//! The vector steps of a convolution on AVX2. No byte is multiplied by a byte, as that instruction saturates.

use core::arch::x86_64::*;

use bytemuck::cast;

use super::{Filters, LANES, STEP, Step, TILE};
use crate::int8::format::Record;

/// A sum in each of [`LANES`] lanes.
type Sums = __m256i;

#[target_feature(enable = "avx2")]
#[inline]
pub(super) fn no_sums() -> Sums {
    _mm256_setzero_si256()
}

#[target_feature(enable = "avx2")]
#[inline]
pub(super) fn widen(values: &[i8; STEP], zero_point: i8) -> [i16; STEP] {
    cast(_mm256_sub_epi16(_mm256_cvtepi8_epi16(cast(*values)), _mm256_set1_epi16(zero_point.into())))
}

/// The dot products of each patch with two filters.
#[target_feature(enable = "avx2")]
#[inline]
pub(super) fn dot_tile(tile: &[Step], first: &[[i8; STEP]], second: &[[i8; STEP]]) -> [[i32; 2]; TILE] {
    let mut sums = [[no_sums(); 2]; TILE];
    for ((step, first), second) in tile.iter().zip(first).zip(second) {
        let first = _mm256_cvtepi8_epi16(cast(*first));
        let second = _mm256_cvtepi8_epi16(cast(*second));
        for (sums, values) in sums.iter_mut().zip(step) {
            sums[0] = _mm256_add_epi32(sums[0], _mm256_madd_epi16(cast(*values), first));
            sums[1] = _mm256_add_epi32(sums[1], _mm256_madd_epi16(cast(*values), second));
        }
    }
    // Each half of these holds half of the terms of four sums.
    let [a, b, c, d] = sums;
    let early = _mm256_hadd_epi32(_mm256_hadd_epi32(a[0], a[1]), _mm256_hadd_epi32(b[0], b[1]));
    let late = _mm256_hadd_epi32(_mm256_hadd_epi32(c[0], c[1]), _mm256_hadd_epi32(d[0], d[1]));
    let low_halves = _mm256_permute2x128_si256::<0x20>(early, late);
    let high_halves = _mm256_permute2x128_si256::<0x31>(early, late);
    cast(_mm256_add_epi32(low_halves, high_halves))
}

/// Turns the results of [`dot_tile`] for neighbouring pairs of filters into the sums of each position.
#[target_feature(enable = "avx2")]
#[inline]
pub(super) fn by_position(pairs: [[[i32; 2]; TILE]; LANES / 2]) -> [Sums; TILE] {
    let [a, b, c, d]: [__m256i; 4] = cast(pairs);
    let even = [_mm256_unpacklo_epi64(a, b), _mm256_unpacklo_epi64(c, d)];
    let odd = [_mm256_unpackhi_epi64(a, b), _mm256_unpackhi_epi64(c, d)];
    [
        _mm256_permute2x128_si256::<0x20>(even[0], even[1]),
        _mm256_permute2x128_si256::<0x20>(odd[0], odd[1]),
        _mm256_permute2x128_si256::<0x31>(even[0], even[1]),
        _mm256_permute2x128_si256::<0x31>(odd[0], odd[1]),
    ]
}

/// Adds one product to each lane.
#[target_feature(enable = "avx2")]
#[inline]
pub(super) fn multiply_add(sums: Sums, values: &[i8; LANES], zero_point: i8, weights: &[i8; LANES]) -> Sums {
    // The values are made unsigned, so that the upper half of each lane is 0 and adds no second product.
    let unsigned =
        _mm256_cvtepu8_epi32(_mm_cvtsi64_si128(cast::<_, i64>(*values) ^ cast::<_, i64>([i8::MIN; LANES])));
    let steps = _mm256_sub_epi16(unsigned, _mm256_set1_epi32(i32::from(zero_point) + 128));
    _mm256_add_epi32(sums, _mm256_madd_epi16(steps, to_lanes(weights)))
}

/// Adds the biases, multiplies by the factors as `Factor::times` does, and clamps.
#[target_feature(enable = "avx2")]
#[inline]
pub(super) fn rescale(sums: Sums, filters: &Filters, record: &Record) -> [i8; LANES] {
    let zero = _mm256_setzero_si256();
    let shifts = to_lanes(&filters.shifts);
    let left = _mm256_max_epi32(shifts, zero);
    let right = _mm256_sub_epi32(left, shifts);
    let half = _mm256_srli_epi32::<1>(_mm256_sllv_epi32(_mm256_set1_epi32(1), right));

    let values = _mm256_sllv_epi32(_mm256_add_epi32(sums, cast(filters.biases)), left);
    let multipliers = cast(filters.multipliers);
    let rounded = |values, multipliers| {
        _mm256_add_epi64(_mm256_mul_epi32(values, multipliers), _mm256_set1_epi64x(1 << 30))
    };
    let even = rounded(values, multipliers);
    let odd = rounded(_mm256_srli_epi64::<32>(values), _mm256_srli_epi64::<32>(multipliers));
    let high = _mm256_blend_epi32::<0b1010_1010>(_mm256_srli_epi64::<31>(even), _mm256_slli_epi64::<1>(odd));
    let magnitudes = _mm256_srlv_epi32(_mm256_add_epi32(_mm256_abs_epi32(high), half), right);
    let steps = _mm256_sign_epi32(magnitudes, high);

    let steps = _mm_packs_epi32(_mm256_castsi256_si128(steps), _mm256_extracti128_si256::<1>(steps));
    let outputs = _mm_adds_epi16(steps, _mm_set1_epi16(record.output.zero_point.into()));
    let bytes = _mm_packs_epi16(outputs, outputs);
    let [low, high] = record.clamp;
    cast(_mm_cvtsi128_si64(_mm_min_epi8(_mm_max_epi8(bytes, _mm_set1_epi8(low)), _mm_set1_epi8(high))))
}

#[target_feature(enable = "avx2")]
#[inline]
fn to_lanes(bytes: &[i8; LANES]) -> __m256i {
    _mm256_cvtepi8_epi32(_mm_cvtsi64_si128(cast(*bytes)))
}
