//! Any bytes as an int8 trunk. One that is accepted runs in exactly its scratch, to the same bytes on every level.

#![no_main]

use fedkern::{Simd, Trunk};
use fedkern_fuzz::noise;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Ok(trunk) = Trunk::new(bytes) else { return };
    let multiply_adds: u64 = trunk.outline().map(|operator| operator.multiply_adds).sum();
    if trunk.scratch_len() > 1000 || multiply_adds > 100_000 {
        return;
    }
    let features = |simd| {
        // A damaged plan may read what no operator wrote, so each run starts from the same scratch.
        let mut scratch: Vec<f32> = noise(0, trunk.scratch_len()).iter().map(|value| 100.0 * value).collect();
        trunk.run_int8(simd, &mut scratch).unwrap().to_vec()
    };
    let plain = features(Simd::SCALAR);
    assert_eq!(plain.len(), trunk.output_shape().len());
    for simd in Simd::available().skip(1) {
        assert_eq!(features(simd), plain, "{simd}");
    }
});
