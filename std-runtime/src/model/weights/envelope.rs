use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{Tensors, WeightsError};

/// Far deeper than any real `config`, and far shallower than the stack.
const MAX_DEPTH: usize = 128;

/// A shim's bytes: a MessagePack map of `config` and `state`, as Thinc writes it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Envelope {
    /// The model's settings.
    pub config: Map<String, Value>,
    /// A safetensors or MXNet `.params` file.
    #[serde(with = "serde_bytes")]
    pub state: Vec<u8>,
}

impl Envelope {
    /// Wraps `tensors`, as safetensors.
    pub fn new(config: Map<String, Value>, tensors: &Tensors) -> Self {
        Self { config, state: tensors.to_safetensors() }
    }

    /// Opens the envelope. The state is checked by [`tensors`](Self::tensors).
    pub fn from_bytes(mut bytes: &[u8]) -> Result<Self, WeightsError> {
        let damaged = |reason| WeightsError::Damaged { format: "shim envelope", reason };
        let mut reader = rmp_serde::Deserializer::new(&mut bytes);
        reader.set_max_depth(MAX_DEPTH);
        let envelope = Self::deserialize(&mut reader).map_err(|error| damaged(error.to_string()))?;
        match bytes.len() {
            0 => Ok(envelope),
            left => Err(damaged(format!("{left} bytes follow its end"))),
        }
    }

    /// The MessagePack form.
    pub fn to_bytes(&self) -> Vec<u8> {
        rmp_serde::to_vec_named(self).expect("MessagePack holds any JSON value")
    }

    /// The tensors in the state.
    pub fn tensors(&self) -> Result<Tensors, WeightsError> {
        Tensors::from_state(&self.state)
    }
}

/// Whether `bytes` start as a MessagePack map that is not empty.
pub(super) fn recognises(bytes: &[u8]) -> bool {
    matches!(bytes, [0x81..=0x8f | 0xde | 0xdf, ..])
}
