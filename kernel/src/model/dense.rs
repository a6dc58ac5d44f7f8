//! A model as a list of dense layers, for the step that a small perceptron takes by itself.

use core::ops::Range;

use super::Model;
use crate::layer::{Kind, Op};

/// A linear layer that trains.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct DenseLayer {
    pub inputs: usize,
    pub outputs: usize,
    start: usize,
    has_bias: bool,
}

impl DenseLayer {
    pub fn weights(&self) -> Range<usize> {
        self.start..self.start + self.inputs * self.outputs
    }

    pub fn bias(&self) -> Option<Range<usize>> {
        let start = self.weights().end;
        self.has_bias.then_some(start..start + self.outputs)
    }
}

impl Model<'_> {
    /// Whether, after any flatten, it has only linear layers that train, with a ReLU between each two.
    pub(crate) fn is_perceptron(&self) -> bool {
        let nodes = self.steps().map(|(_, node)| node).skip_while(|node| node.kind == Kind::Flatten);
        let takes_turns = nodes.clone().enumerate().all(|(place, node)| match node.kind {
            Kind::Op(Op::Linear(_)) => place % 2 == 0 && !node.is_frozen(),
            kind => place % 2 == 1 && kind.is_relu(),
        });
        takes_turns && nodes.count() % 2 == 1 && !self.input().flows && self.span[1] == self.nodes.len()
    }

    /// Its linear layers, in order.
    pub(crate) fn dense_layers(&self) -> impl Iterator<Item = DenseLayer> {
        self.steps().filter_map(|(_, node)| {
            let Kind::Op(Op::Linear(linear)) = node.kind else { return None };
            Some(DenseLayer {
                inputs: node.input.shape.dim(0),
                outputs: linear.out,
                start: self.parameter_range(node).start,
                has_bias: linear.bias,
            })
        })
    }
}
