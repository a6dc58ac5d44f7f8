//! Cutting a model into the stages of a pipeline.

use core::ops::Range;

use super::{Model, Node};
use crate::layer::{Kind, Op};
use crate::{Error, Result};

impl<'a> Model<'a> {
    /// Roughly the multiplications that training one sample takes in each top-level layer. A parallel layer
    /// counts as one, and inputs and a trunk as none.
    pub fn layer_costs(&self) -> impl Iterator<Item = u64> + use<'a> {
        let nodes = self.nodes;
        self.top_level().map(move |layer| nodes[layer].iter().map(cost).sum())
    }

    /// The model that those top-level layers are on their own. Its shared parameters are the next
    /// [`shared_len`](Self::shared_len) after those of the layers before it, and so are its personal ones.
    ///
    /// It takes an input gradient wherever the whole model does, and draws the same dropout masks. The scaling and
    /// any trunk go with the first layer.
    pub fn stage(&self, layers: Range<usize>) -> Result<Self> {
        let starts = || self.top_level().map(|layer| layer.start).chain([self.span[1]]);
        match (starts().nth(layers.start), starts().nth(layers.end)) {
            (Some(start), Some(end)) if start <= end => {
                let whole =
                    if layers.contains(&0) { *self } else { self.behind(None).with_scaling(&[], &[]) };
                Ok(Self { span: [start, end], ..whole })
            }
            _ => Err(Error::Boundaries { from: layers.start, to: layers.end, len: self.top_level().count() }),
        }
    }

    /// The nodes of each top-level layer.
    fn top_level(&self) -> impl Iterator<Item = Range<usize>> + use<'a> {
        let (nodes, [start, end]) = (self.nodes, self.span);
        let layer_at = move |at: usize| (at < end).then(|| at..at + nodes[at].span + 1);
        core::iter::successors(layer_at(start), move |before| layer_at(before.end))
    }
}

fn cost(node: &Node) -> u64 {
    let (inputs, outputs) = (node.input.shape.len() as u64, node.output.shape.len() as u64);
    let forward = match node.kind {
        Kind::Op(Op::Linear(_) | Op::Conv(_)) => {
            outputs * (node.parameters / node.output.shape.dim(0)) as u64
        }
        Kind::Recurrent(_) => node.parameters as u64 * node.input.shape.dim(1) as u64,
        Kind::Op(_) | Kind::Map(_) | Kind::Join => inputs.max(outputs),
        _ => 0,
    };
    forward * (1 + u64::from(node.input.flows) + u64::from(node.trained_len() > 0))
}
