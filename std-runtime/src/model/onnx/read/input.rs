//! A model's input: which one it is, and which of its axes is the batch.

use std::collections::HashSet;

use super::MOVES;
use super::stored::Element;
use crate::base::{clipped, listed};
use crate::model::import::{Graph, MAX_AXES, Refusal, Tensor};
use crate::model::onnx::proto::{GraphProto, ValueInfoProto};

/// The size that a dynamic batch is given. With more than one sample, an operator that mixes them shows.
const DYNAMIC_BATCH: usize = 7;

pub(super) struct Input<'a> {
    pub name: &'a str,
    /// Its shape in the file, where a dynamic batch has a size.
    dims: Vec<usize>,
    order: Order,
}

#[derive(Clone, Copy, PartialEq)]
enum Order {
    BatchFirst,
    /// `[steps, batch, features]`, which PyTorch's recurrent layers take by default.
    StepsFirst,
    /// One vector.
    NoBatch,
}

impl<'a> Input<'a> {
    pub fn of(file: &'a GraphProto) -> Result<Self, Refusal> {
        let constants: HashSet<_> = file.initializer.iter().map(|tensor| &tensor.name).collect();
        let inputs = Vec::from_iter(file.input.iter().filter(|input| !constants.contains(&input.name)));
        let [input] = inputs[..] else {
            let names = listed(&Vec::from_iter(inputs.iter().map(|input| input.name.clone())));
            return Err(Refusal::File(format!("it must have one input, but has {names}")));
        };
        Self::declared(file, input)
            .map_err(|reason| Refusal::File(format!("its input {:?}: {reason}", clipped(&input.name))))
    }

    fn declared(file: &GraphProto, input: &'a ValueInfoProto) -> Result<Self, String> {
        let tensor =
            input.r#type.as_ref().and_then(|of| of.tensor_type.as_ref()).ok_or("it is not a tensor")?;
        let mut readers = file.node.iter().filter(|node| node.input.contains(&input.name));
        if Element::of(tensor.elem_type)?.is_integer
            && !readers.all(|node| matches!(node.op_type.as_str(), "Cast" | "Shape"))
        {
            return Err("it holds integers, and fedkern's models take real numbers".into());
        }
        let axes = &tensor.shape.as_ref().ok_or("it has no shape")?.dim;
        let order = match axes.len() {
            1 => Order::NoBatch,
            3 if has_steps_first(file, &input.name) => Order::StepsFirst,
            ..=MAX_AXES => Order::BatchFirst,
            rank => return Err(format!("it has {rank} axes, and the limit is {MAX_AXES}")),
        };
        let mut dims = Vec::new();
        for (axis, length) in axes.iter().enumerate() {
            // Some exporters write -1 for a dynamic length.
            dims.push(match length.dim_value.and_then(|len| usize::try_from(len).ok()) {
                Some(len) => len,
                None if order.batch_axis() == Some(axis) => DYNAMIC_BATCH,
                None => return Err(format!("axis {axis} is dynamic, and only the batch may be")),
            });
        }
        Ok(Self { name: &input.name, dims, order })
    }

    pub fn batch(&self) -> usize {
        self.order.batch_axis().and_then(|axis| self.dims.get(axis).copied()).unwrap_or(1)
    }

    /// A graph with no operators yet, and this input as the file sees it.
    pub fn start(&self) -> Result<(Graph, Tensor), Refusal> {
        let mut batch_first = self.dims.clone();
        match self.order {
            Order::BatchFirst => {}
            Order::StepsFirst => batch_first.swap(0, 1),
            Order::NoBatch => batch_first.insert(0, 1),
        }
        let (graph, samples) = Graph::new(&batch_first)?;
        let input = match self.order {
            Order::StepsFirst => samples.move_axis(0, 1),
            _ => samples.reshape(&self.dims),
        };
        Ok((graph, input.map_err(Refusal::File)?))
    }

    /// The model's output. After a recurrent layer its batch may come second, behind the steps or an axis of 1.
    pub fn with_batch_first(&self, output: &Tensor) -> Result<Tensor, Refusal> {
        match *output.dims() {
            [first, second, _]
                if second == self.batch() && (first != second || self.order == Order::StepsFirst) =>
            {
                output.move_axis(1, 0).map_err(Refusal::File)
            }
            _ => Ok(output.clone()),
        }
    }

    pub fn note(&self) -> Option<String> {
        let note = "its input is [steps, batch, features], so each sample is [steps, features]";
        (self.order == Order::StepsFirst).then(|| note.into())
    }
}

impl Order {
    fn batch_axis(self) -> Option<usize> {
        match self {
            Self::BatchFirst => Some(0),
            Self::StepsFirst => Some(1),
            Self::NoBatch => None,
        }
    }
}

/// Whether the input reaches a recurrent layer that takes the steps first, with no axis moved on the way.
fn has_steps_first(file: &GraphProto, input: &str) -> bool {
    let mut unmoved = HashSet::from([input]);
    for node in &file.node {
        let is_unmoved = |name: &String| unmoved.contains(name.as_str());
        match node.op_type.as_str() {
            "GRU" | "LSTM" | "RNN" if node.input.first().is_some_and(is_unmoved) => {
                return !node
                    .attribute
                    .iter()
                    .any(|attribute| attribute.name == "layout" && attribute.i() != 0);
            }
            kind if kind == "Shape" || MOVES.contains(&kind) => {}
            _ if node.input.iter().any(is_unmoved) => {
                unmoved.extend(node.output.iter().map(String::as_str).filter(|name| !name.is_empty()));
            }
            _ => {}
        }
    }
    false
}
