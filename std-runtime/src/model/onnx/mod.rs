//! ONNX files, in and out.

mod proto;
mod write;

pub(crate) use write::write;
