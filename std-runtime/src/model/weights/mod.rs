//! Model weights on disk: safetensors, MXNet `.params` files and a shim's envelope.

mod envelope;
mod float;
mod mxnet;
mod safetensors;
mod tensors;
#[cfg(test)]
mod tests;

pub(crate) use envelope::Envelope;
pub use tensors::Tensors;

pub use crate::base::error::weights::WeightsError;
