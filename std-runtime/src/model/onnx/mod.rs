//! ONNX files, in and out.

mod proto;
mod read;
mod write;

pub(crate) use read::{read, recognises};
pub(crate) use write::write;
