//! Networks, their files, and the ways to train one on a host.

pub(crate) mod import;
pub(crate) mod int8;
pub(crate) mod layer;
pub mod learner;
mod loss;
pub(crate) mod network;
pub(crate) mod onnx;
pub mod pipeline;
pub mod shim;
pub mod tensor;
pub mod trainers;
pub mod weights;

pub use layer::{LayerKind, LayerSpec, Padding};
pub use loss::LossName;
pub use network::{Network, SavedModel};
