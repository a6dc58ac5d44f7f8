//! Any bytes as a TFLite model, cut at each of its last layers.

#![no_main]

use fedkern_fuzz::Scratch;
use fedkern_runtime::Inspection;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let folder = Scratch::default();
    let path = folder.write("model.tflite", bytes);
    let cuts =
        Vec::from_iter((1..=3).filter_map(|train_last| Inspection::open(&path, Some(train_last)).ok()));

    // Wherever the trunk ends, the model takes and gives the same.
    for cut in &cuts {
        assert_eq!((&cut.input, &cut.output), (&cuts[0].input, &cuts[0].output));
        assert!(cut.trained_parameters <= cut.parameters);
    }
});
