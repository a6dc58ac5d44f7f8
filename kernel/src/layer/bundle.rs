//! A *bundle* is a few neighbouring channels of one pixel, where samples have their channels last. Its length is a
//! constant, so the compiler keeps it in a vector.

/// Runs `$body` for each bundle of `$channels`, with its first channel and its length. It takes as many of each size
/// as fit, so the last size is 1.
macro_rules! bundles {
    ([$($size:literal),+], $channels:expr, |$first:ident, $len:ident| $body:expr) => {{
        let mut $first = 0;
        $(for _ in 0..($channels - $first) / $size {
            const $len: usize = $size;
            $body;
            $first += $size;
        })+
    }};
}
pub(super) use bundles;

/// [`bundles`] of up to eight, in a loop that is built for vectors.
macro_rules! each_bundle {
    ($simd:expr, $channels:expr, |$first:ident, $len:ident| $body:expr) => {
        $simd.vectorize_by_eight(
            #[inline(always)]
            || $crate::layer::bundle::bundles!([8, 4, 1], $channels, |$first, $len| $body),
        )
    };
}
pub(super) use each_bundle;

/// The bundle that starts there.
#[inline(always)]
pub(super) fn bundle<const N: usize>(values: &[f32], at: usize) -> [f32; N] {
    let mut bundle = [0.0; N];
    bundle.copy_from_slice(&values[at..at + N]);
    bundle
}
