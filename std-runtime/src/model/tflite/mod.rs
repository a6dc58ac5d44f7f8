//! Reads TensorFlow Lite models.
//!
//! ```text
//! file → decode → steps → cut → trunk   the frozen part of an int8 model, with TensorFlow Lite Micro's integers
//!                             → head    all else, in float, as a graph of fedkern's layers
//! ```

mod constant;
mod cut;
mod decode;
mod file;
mod fixed;
mod head;
mod names;
mod step;
mod tables;
#[cfg(test)]
mod tests;
mod trunk;

use cut::Cut;
use decode::Decoded;
use file::File;

use crate::model::import::{Imported, Refusal};

/// Whether a file that starts so is a TFLite flatbuffer.
pub(crate) fn recognises(start: &[u8]) -> bool {
    start.get(4..8) == Some(b"TFL3")
}

/// Reads a model. If it is int8, all before its `train_last` last layers with weights becomes its trunk.
pub(crate) fn read(bytes: &[u8], train_last: Option<usize>) -> Result<Imported, Refusal> {
    let file = File::read(bytes).map_err(Refusal::File)?;
    let Decoded { steps, mut notes } = decode::decode(&file)?;
    let Cut { last_frozen, trunk } = cut::cut(&steps, train_last.unwrap_or(1), &mut notes)?;
    let mut imported = head::import(&steps, last_frozen)?;
    if let Some(trunk) = trunk {
        let network = imported.network.with_trunk(trunk);
        imported.network = network.map_err(|error| Refusal::File(error.to_string()))?;
    }
    imported.features = last_frozen.map(|last| {
        let operator = steps[last].operator;
        format!("tensor {}, the output of {}", file.operators[operator].outputs[0], step::place(operator))
    });
    imported.is_int8 = steps.iter().any(|step| step.has_weights() && step.quantisation.is_some());
    imported.notes.extend(notes);
    Ok(imported)
}
