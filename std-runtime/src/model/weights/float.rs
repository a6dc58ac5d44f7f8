use half::{bf16, f16};

/// An element type in which weights may be stored.
#[derive(Clone, Copy)]
pub(super) enum Float {
    F16,
    Bf16,
    F32,
    F64,
}

impl Float {
    /// Converts little-endian elements, rounding to nearest.
    pub(super) fn decode(self, bytes: &[u8]) -> Vec<f32> {
        match self {
            Self::F16 => each(bytes, |element| f16::from_le_bytes(element).to_f32()),
            Self::Bf16 => each(bytes, |element| bf16::from_le_bytes(element).to_f32()),
            Self::F32 => each(bytes, f32::from_le_bytes),
            Self::F64 => each(bytes, |element| f64::from_le_bytes(element) as f32),
        }
    }
}

fn each<const N: usize>(bytes: &[u8], decode: impl Fn([u8; N]) -> f32) -> Vec<f32> {
    bytes.as_chunks().0.iter().copied().map(decode).collect()
}
