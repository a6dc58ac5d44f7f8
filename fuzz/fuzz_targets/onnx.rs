//! Any bytes as an ONNX model, with a data file beside it.

#![no_main]

use fedkern_fuzz::Scratch;
use fedkern_runtime::Inspection;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let folder = Scratch::default();
    folder.write("data", [0; 256]);
    let path = folder.write("model.onnx", bytes);
    let Ok(whole) = Inspection::open(&path, None) else { return };
    assert!(whole.trained_parameters <= whole.parameters);
    whole.to_json();

    // Freezing layers changes nothing else.
    if let Ok(head) = Inspection::open(&path, Some(1)) {
        assert!(head.trained_parameters <= whole.trained_parameters);
        assert_eq!((head.input, head.output, head.parameters), (whole.input, whole.output, whole.parameters));
    }
});
