//! Where a pass keeps samples with their channels last, and which ReLUs their neighbours take over.
//!
//! On a level with vectors, a convolution's lanes spread over channels, so it writes them last. They stay last through
//! activations, dropout, pools and batch norms, up to the next convolution or global average. Before any other layer,
//! and at the end of a branch, a stage or the model, they are *turned* back where they lie. So no buffer grows, and no
//! caller sees this order.
//!
//! A residual layer that has only such layers inside keeps the order that it is given: each of its branches starts and
//! ends in that one.

use super::{Mode, Model, Node};
use crate::Simd;
use crate::layer::{Kind, Map, Op};
use crate::math::matrix::MatrixMut;

/// What a layer needs turned, because it works with the channels last and its neighbours do not.
#[derive(Default)]
pub(super) struct Turns {
    pub input: bool,
    /// And its gradient.
    pub output: bool,
    pub input_gradient: bool,
}

/// The two orders of a sample.
pub(super) enum Channels {
    First,
    Last,
}

impl Channels {
    /// Puts samples of so many channels, which have the other order, into this one.
    #[cfg(vectors)]
    pub fn arrange(self, simd: Simd, mut samples: MatrixMut, channels: usize, scratch: &mut [f32]) {
        let pixels = samples.cols() / channels;
        let size = match self {
            Self::First => [pixels, channels],
            Self::Last => [channels, pixels],
        };
        crate::layer::with_room(scratch, &mut |room| {
            for row in 0..samples.rows() {
                crate::math::turn::turn(simd, samples.row_mut(row), size, room);
            }
        });
    }

    #[cfg(not(vectors))]
    pub fn arrange(self, _: Simd, _: MatrixMut, _: usize, _: &mut [f32]) {
        unreachable!("only a level with vectors puts the channels last");
    }
}

/// Whether there is a convolution among the nodes, on a target that has vectors.
pub(super) const fn may_rearrange(mut nodes: &[Node]) -> bool {
    while let [node, rest @ ..] = nodes
        && cfg!(vectors)
    {
        if matches!(node.kind, Kind::Op(Op::Conv(_))) {
            return true;
        }
        nodes = rest;
    }
    false
}

/// Whether each of these nodes, given its channels last, gives them so.
pub(super) const fn pass_channels_last(mut nodes: &[Node]) -> bool {
    while let [node, rest @ ..] = nodes
        && cfg!(vectors)
    {
        let is_marker = matches!(node.kind, Kind::Residual | Kind::Branch { .. } | Kind::Join);
        if !is_marker && !keeps_order(&node.kind) && !matches!(node.kind, Kind::Op(Op::Conv(_))) {
            return false;
        }
        nodes = rest;
    }
    true
}

/// Whether a layer takes its channels first or last, and gives them as it took them.
const fn keeps_order(kind: &Kind) -> bool {
    matches!(kind, Kind::Map(_) | Kind::Op(Op::Pool(_) | Op::BatchNorm(_)))
}

/// An `index` is a node's place in the list.
impl Model<'_> {
    #[inline(always)]
    fn rearranges_on(&self, simd: Simd) -> bool {
        self.rearranges && simd.has_vectors()
    }

    #[inline(always)]
    pub(super) fn turns(&self, simd: Simd, index: usize) -> Turns {
        if !self.rearranges_on(simd) || !self.writes_channels_last(index) {
            return Turns::default();
        }
        let arrives_last = self.is_channels_last_before(index);
        Turns {
            input: !arrives_last && self.is_depthwise(index),
            output: !self.is_channels_last_before(index + 1),
            input_gradient: !arrives_last,
        }
    }

    /// Whether a layer's input has its channels last, once it has been turned.
    #[inline(always)]
    pub(super) fn gets_channels_last(&self, simd: Simd, index: usize) -> bool {
        self.rearranges_on(simd) && (self.is_channels_last_before(index) || self.is_depthwise(index))
    }

    /// Whether this is a convolution that applies the ReLU after it as it stores `y`.
    #[inline(always)]
    pub(super) fn joins_relu_after(&self, simd: Simd, index: usize) -> bool {
        self.rearranges_on(simd) && self.is_conv(index) && self.is_relu(index + 1)
    }

    /// Whether this layer takes the gradient of the ReLU before it as it stores `dx`.
    #[inline(always)]
    pub(super) fn joins_relu_before(&self, simd: Simd, index: usize) -> bool {
        let can_join = || match self.kind(index) {
            Some(Kind::Op(Op::Conv(_) | Op::GlobalAvgPool(_))) => true,
            Some(Kind::Op(Op::Pool(pool))) => pool.max,
            _ => false,
        };
        self.rearranges_on(simd)
            && can_join()
            && self.is_relu(index - 1)
            && self.is_channels_last_before(index)
    }

    /// How many floats of a workspace to skip, if it can spare them, so that the first convolution's output starts
    /// on a cache line. Where channels fill whole vectors, the buffers after it then do too.
    #[inline(always)]
    pub(super) fn misalignment(&self, simd: Simd, mode: Mode, rows: usize, workspace: &[f32]) -> usize {
        if !self.rearranges_on(simd) {
            return 0;
        }
        let Some((_, conv)) = self.steps().find(|(_, node)| matches!(node.kind, Kind::Op(Op::Conv(_))))
        else {
            return 0;
        };
        let skipped = workspace[conv.output.value[mode as usize].extent(rows)].as_ptr().align_offset(64);
        if skipped <= workspace.len() - self.workspace_len(mode, rows) { skipped } else { 0 }
    }

    pub(super) fn is_relu(&self, index: usize) -> bool {
        self.kind(index).is_some_and(Kind::is_relu)
    }

    pub(super) fn is_dropout(&self, index: usize) -> bool {
        matches!(self.kind(index), Some(Kind::Map(Map::Dropout(_))))
    }

    /// The ReLU just before a node, or else the one just after it.
    pub(super) fn relu_beside(&self, index: usize) -> Option<&Node> {
        let place = if self.is_relu(index - 1) { index - 1 } else { index + 1 };
        self.is_relu(place).then(|| &self.nodes[place])
    }

    fn is_conv(&self, index: usize) -> bool {
        matches!(self.kind(index), Some(Kind::Op(Op::Conv(_))))
    }

    fn is_depthwise(&self, index: usize) -> bool {
        matches!(self.kind(index), Some(Kind::Op(Op::Conv(conv))) if conv.is_depthwise(&self.nodes[index].input.shape))
    }

    /// A convolution always does, and other layers may keep the order that one gave them.
    fn writes_channels_last(&self, mut index: usize) -> bool {
        loop {
            index = match self.kind(index) {
                Some(kind) if keeps_order(kind) => index - 1,
                Some(Kind::Branch { .. } | Kind::Join) if self.is_in_passing_residual(index) => {
                    self.nodes[index].parent() - 1
                }
                _ => return self.is_conv(index),
            };
        }
    }

    /// Whether what passes from the node before to this one has its channels last.
    fn is_channels_last_before(&self, index: usize) -> bool {
        let mut reader = index;
        while let Some(Kind::Map(_)) = self.kind(reader) {
            reader += 1;
        }
        let takes_them = match self.kind(reader) {
            Some(Kind::Op(Op::Conv(_) | Op::GlobalAvgPool(_))) => true,
            Some(Kind::Residual) => self.nodes[reader].passes_channels_last,
            // This marker ends a branch, which must end in the order that it started in.
            Some(Kind::Branch { .. } | Kind::Join) => self.writes_channels_last(reader),
            kind => kind.is_some_and(keeps_order),
        };
        takes_them && self.writes_channels_last(index - 1)
    }

    fn is_in_passing_residual(&self, marker: usize) -> bool {
        self.nodes[self.nodes[marker].parent()].passes_channels_last
    }

    /// `None` outside the nodes that run. The first of those has an input before it.
    fn kind(&self, index: usize) -> Option<&Kind> {
        (self.span[0]..self.span[1]).contains(&index).then(|| &self.nodes[index].kind)
    }
}

#[cfg(all(test, vectors))]
mod tests {
    use std::vec::Vec;

    use super::*;
    use crate::{Layer, Shape, model};

    /// The nodes that turn their input or their output.
    fn turning(model: Model) -> Vec<usize> {
        let simd = Simd::best();
        let turns = |index: usize| model.turns(simd, index).input || model.turns(simd, index).output;
        let writers = model.steps().filter(|(_, node)| matches!(node.kind, Kind::Op(_) | Kind::Join));
        writers.map(|(index, _)| index).filter(|&index| turns(index)).collect()
    }

    #[test]
    fn a_mobile_network_turns_nothing_unless_a_branch_needs_its_channels_first() {
        macro_rules! block_with {
            ($norm:expr) => {
                model![
                    Layer::input(Shape::new([3, 8, 8])),
                    Layer::conv2d(8, [3, 3]).padding_same(),
                    Layer::batch_norm(1e-3),
                    Layer::hardswish(),
                    Layer::residual(),
                    Layer::branch(),
                    Layer::conv2d(8, [3, 3]).groups(8).padding_same(),
                    $norm,
                    Layer::relu6(),
                    Layer::branch(),
                    Layer::join(),
                    Layer::global_avg_pool(),
                ]
            };
        }
        assert_eq!(turning(block_with!(Layer::batch_norm(1e-3))), []);
        let expected: &[usize] = if Simd::best().has_vectors() { &[2, 6] } else { &[] };
        assert_eq!(turning(block_with!(Layer::group_norm(2))), expected);
    }
}
