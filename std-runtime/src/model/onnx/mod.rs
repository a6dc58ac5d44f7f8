//! ONNX files, in and out.

mod proto;
