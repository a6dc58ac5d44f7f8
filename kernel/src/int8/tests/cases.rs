//! Small random trunks that take every path, each with a sample and its features.
//!
//! The tests of the runtime's builder write `cases.bin`, with the features of their own interpreter. For each case it
//! has the trunk's length in four bytes, the trunk, the sample as whole numbers, and the features.
//! Firmware includes this file too, so it needs only `core` and a `Simd` and a `Trunk` beside it.

use super::{Simd, Trunk};

/// Enough floats of scratch for any case.
const SCRATCH_LEN: usize = 512;

pub struct Case {
    pub trunk: Trunk<'static>,
    sample: &'static [u8],
    features: &'static [u8],
}

/// Their bytes lie at every alignment.
pub fn all() -> impl Iterator<Item = Case> {
    let mut file: &[u8] = include_bytes!("cases.bin");
    core::iter::from_fn(move || {
        let len = u32::from_le_bytes(file.split_off(..4)?.try_into().ok()?);
        let Ok(trunk) = Trunk::new(file.split_off(..len as usize)?) else {
            panic!("a stored trunk is refused")
        };
        let sample = file.split_off(..trunk.input_shape().len())?;
        let features = file.split_off(..trunk.output_shape().len())?;
        Some(Case { trunk, sample, features })
    })
}

impl Case {
    /// Whether that level gives the stored features.
    pub fn holds(&self, simd: Simd) -> bool {
        let scratch = &mut [f32::NAN; SCRATCH_LEN][..self.trunk.scratch_len()];
        for (float, whole) in scratch.iter_mut().zip(self.sample) {
            *float = f32::from(*whole as i8);
        }
        let features = self.trunk.run_int8(simd, scratch);
        features.is_ok_and(|bytes| bytes.iter().map(|byte| *byte as u8).eq(self.features.iter().copied()))
    }
}
