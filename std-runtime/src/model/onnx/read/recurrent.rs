//! GRUs and LSTMs. A module of several layers is several of these nodes.

use ndarray::{ArrayD, Axis, Slice};

use super::Reader;
use super::operator::{Operator, Taken, Value};
use crate::model::import::Cell;
use crate::model::onnx::proto::AttributeType;

// The optional inputs.
const BIASES: usize = 3;
const SEQUENCE_LENGTHS: usize = 4;
const INITIAL_STATES: [usize; 2] = [5, 6];
const PEEPHOLES: usize = 7;

impl<'a> Reader<'a> {
    /// Gives every step's output and the last one's, as far as they are needed.
    pub(super) fn recurrent(&mut self, op: &Operator<'a>, cell: Cell) -> Taken<Vec<Option<Value>>> {
        check_is_pytorch_cell(op, cell)?;
        if self.wants(op, 2) {
            return Err("its cell state is used, and fedkern's LSTM gives only its output".into());
        }
        let is_batch_first = op.flag("layout", false)?;
        let input_weight = in_pytorch_order(&self.weights(op)?, cell, 1)?;
        let hidden_weight = in_pytorch_order(&op.array(2)?, cell, 1)?;
        let biases =
            op.has_input(BIASES).then(|| in_pytorch_order(&op.array(BIASES)?, cell, 2)).transpose()?;
        let biases = biases.map(Vec::from_iter);
        // The weights' shape says the same.
        op.ignore("hidden_size");

        let x = op.computed(0)?.transpose(if is_batch_first { &[0, 2, 1] } else { &[1, 2, 0] })?;
        let y =
            self.graph.recurrent(&x, cell, [input_weight.view(), hidden_weight.view()], biases.as_deref())?;
        let &[batch, out, steps] = y.dims() else {
            unreachable!("a recurrent layer gives a matrix for each sample")
        };

        // Each output has an axis of length 1 for the direction.
        let all_steps = if is_batch_first {
            y.transpose(&[0, 2, 1])?.reshape(&[batch, steps, 1, out])?
        } else {
            y.transpose(&[2, 0, 1])?.reshape(&[steps, 1, batch, out])?
        };
        if !self.wants(op, 1) {
            return Ok(vec![Some(all_steps.into())]);
        }
        let dims = if is_batch_first { [batch, 1, out] } else { [1, batch, out] };
        let last_step = self.graph.slice(&y, 2, steps - 1..steps)?.reshape(&dims)?;
        Ok(vec![Some(all_steps.into()), Some(last_step.into())])
    }
}

/// Refuses whatever PyTorch's forward cell from a zero state does not do.
fn check_is_pytorch_cell(op: &Operator, cell: Cell) -> Taken<()> {
    let direction = op.text("direction", "forward")?;
    if direction != "forward" {
        return Err(format!(
            "it is {}, and fedkern's recurrent layers run forward",
            direction.escape_debug()
        )
        .into());
    }
    let (usual_activations, is_usual_cell): (&[&[u8]], _) = match cell {
        Cell::Gru => (&[b"Sigmoid", b"Tanh"], op.flag("linear_before_reset", false)?),
        Cell::Lstm => (&[b"Sigmoid", b"Tanh", b"Tanh"], !op.flag("input_forget", false)?),
    };
    if !is_usual_cell {
        let setting = if cell == Cell::Gru { "linear_before_reset = 1" } else { "input_forget = 0" };
        return Err(format!("it is taken only as PyTorch's cell, which has {setting}").into());
    }
    if op
        .attribute("activations", AttributeType::Strings)?
        .is_some_and(|list| list.strings != usual_activations)
    {
        return Err("its activations are not the usual sigmoid and tanh".into());
    }
    if op.has_input(SEQUENCE_LENGTHS) {
        return Err("it has a length for each sequence, and fedkern's windows have one length".into());
    }
    if op.has_input(PEEPHOLES) {
        return Err("it has peepholes".into());
    }
    for state in INITIAL_STATES.into_iter().filter(|&state| op.has_input(state)) {
        if op.value(state)?.is_computed() || !op.constant(state)?.is_zero() {
            return Err("its initial state is not zero".into());
        }
    }
    Ok(())
}

/// A tensor of one direction, `[1, sets × gates × out, ..]`, without that axis and with PyTorch's order of gates.
fn in_pytorch_order(tensor: &ArrayD<f32>, cell: Cell, sets: usize) -> Taken<ArrayD<f32>> {
    // Where ONNX has each of PyTorch's gates: reset, update, new; and input, forget, cell, output.
    let gates: &[usize] = match cell {
        Cell::Gru => &[1, 0, 2],
        Cell::Lstm => &[0, 2, 3, 1],
    };
    let out = match *tensor.shape() {
        [1, rows, ..] if rows > 0 && rows.is_multiple_of(sets * gates.len()) => rows / (sets * gates.len()),
        _ => {
            return Err(format!("its tensor {:?} does not hold {} gates", tensor.shape(), gates.len()).into());
        }
    };
    let blocks = (0..sets).flat_map(|set| gates.iter().map(move |gate| set * gates.len() + gate));
    let rows = |block: usize| tensor.slice_axis(Axis(1), Slice::from(block * out..(block + 1) * out));
    let values = blocks.flat_map(rows).copied().collect();
    Ok(ArrayD::from_shape_vec(&tensor.shape()[1..], values).expect("each block is taken once"))
}
