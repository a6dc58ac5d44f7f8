//! The arithmetic that every back end must reproduce. `docs/numerics.md` is its specification.

pub(crate) mod elementary;
pub(crate) mod fpu;
#[cfg(any(cortex_m_fpu, neon, all(target_arch = "x86_64", target_feature = "sse")))]
mod fpu_mode;
pub(crate) mod matrix;
pub(crate) mod normal;
pub(crate) mod philox;
#[cfg(vectors)]
pub(crate) mod pieces;
pub(crate) mod prefetch;
pub(crate) mod product;
pub(crate) mod random;
pub(crate) mod simd;
#[cfg(any(test, not(any(cortex_m_fpu, neon))))]
mod soft_fma;
pub(crate) mod sum;
#[cfg(vectors)]
pub(crate) mod turn;

#[cfg(any(cortex_m_fpu, neon, all(target_arch = "x86_64", target_feature = "sse")))]
pub(crate) use fpu_mode::in_standard_mode;

/// Software floats have no mode. On any other FPU it is the caller's to keep standard.
#[cfg(not(any(cortex_m_fpu, neon, all(target_arch = "x86_64", target_feature = "sse"))))]
#[inline(always)]
pub(crate) fn in_standard_mode<T>(body: impl FnOnce() -> T) -> T {
    body()
}

/// The version of the arithmetic rule. Results are the same, bit for bit, wherever it is the same.
pub const ARITHMETIC_VERSION: u32 = 1;

/// Whether this is a microcontroller, where flash and stack are scarce and no loop is vectorised.
pub(crate) const COMPACT: bool = cfg!(target_os = "none");

/// Cuts `0..len` into ranges of `size`, and a last shorter one.
pub(crate) fn blocks(len: usize, size: usize) -> impl Iterator<Item = core::ops::Range<usize>> + Clone {
    // One counter, because all that a loop holds across its calls lies on a microcontroller's stack.
    let mut end = 0;
    core::iter::from_fn(move || {
        let start = end;
        end += size.max(1).min(len - start);
        (start < end).then_some(start..end)
    })
}

/// Turns −0 into +0, as in everything that is saved, sent or hashed.
#[inline(always)]
pub(crate) fn positive_zero(value: f32) -> f32 {
    // By its bits, since a caller's flush-to-zero would make a subnormal equal to zero. The negated magnitude has
    // its top bit set unless it is 0.
    let magnitude = value.abs().to_bits();
    f32::from_bits(magnitude | value.to_bits() & magnitude.wrapping_neg() & 1 << 31)
}

/// Combines `count` copies of `base` by repeated squaring, lowest bit first, starting from `identity`.
pub(crate) fn power(mut base: f32, mut count: u32, identity: f32, combine: impl Fn(f32, f32) -> f32) -> f32 {
    let mut result = identity;
    while count > 0 {
        if count & 1 == 1 {
            result = combine(result, base);
        }
        (base, count) = (combine(base, base), count >> 1);
    }
    result
}
