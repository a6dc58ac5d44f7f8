//! A model's tensors in canonical order: listing, initialising and hashing them.

use core::ops::Range;

use super::{Digest, Model, Node};
use crate::layer::{Kind, Op, Role};
use crate::math::fpu::Fpu;
use crate::math::in_standard_mode;
use crate::math::matrix::{Matrix, MatrixMut};
use crate::math::product::copy;
use crate::math::sum::LANES;
use crate::{Error, Optimizer, Purpose, Result, Shape, Simd, Stream};

/// One tensor of parameters.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TensorInfo {
    /// Its layer's place in the description.
    pub layer: usize,
    /// Its name in PyTorch, such as `"weight"`, `"bias"`, `"running_var"` or `"weight_ih_l0"`.
    pub name: &'static str,
    /// Its shape in PyTorch.
    pub shape: Shape,
    /// Whether it lies among the frozen parameters.
    pub frozen: bool,
    /// Where it lies, among the frozen or the trained parameters.
    pub range: Range<usize>,
    /// Whether it trains and stays with its client.
    pub personal: bool,
}

impl Node {
    /// The names and shapes of the tensors that can train, in order.
    fn tensors(&self) -> [Option<(&'static str, Shape)>; 4] {
        if let Some(layer) = self.kind.recurrent() {
            return layer.tensors(&self.input.shape);
        }
        let Some(footprint) = self.footprint() else { return [None; 4] };
        let weight = footprint.weight.map(|shape| ("weight", shape));
        let bias = (footprint.bias > 0).then_some(("bias", Shape::new([footprint.bias])));
        [weight, bias, None, None]
    }
}

/// Those tensors of a layer that are present, one after another from `start` on.
fn in_a_row<const N: usize>(
    layer: usize,
    role: Role,
    mut start: usize,
    tensors: [Option<(&'static str, Shape)>; N],
) -> impl Iterator<Item = TensorInfo> {
    tensors.into_iter().flatten().map(move |(name, shape)| {
        let range = start..start + shape.len();
        start = range.end;
        TensorInfo { layer, name, shape, frozen: role.is_frozen(), range, personal: role.is_personal() }
    })
}

impl<'a> Model<'a> {
    /// Every tensor, frozen ones too, in model order.
    pub fn tensors(&self) -> impl Iterator<Item = TensorInfo> + use<'a> {
        let model = *self;
        self.steps().flat_map(move |(layer, node)| {
            let own = in_a_row(layer, node.role, model.parameter_range(node).start, node.tensors());
            let channels = Shape::new([node.input.shape.dim(0)]);
            let statistics = ["running_mean", "running_var"]
                .map(|name| node.kind.is_batch_norm().then_some((name, channels)));
            own.chain(in_a_row(layer, Role::Frozen, node.statistics().start, statistics))
        })
    }

    /// Draws starting weights as PyTorch's layers do: uniform within `1/√fan_in`, or `1/√out` for a recurrent layer.
    /// A norm starts with a scale of 1 and a shift of 0, and with a mean of 0 and a variance of 1.
    ///
    /// A federation's start is that of `client` 0. A frozen or a personal layer changes no layer's draws.
    pub fn initialize(&self, seed: u64, client: u32, trained: &mut [f32], frozen: &mut [f32]) -> Result<()> {
        self.check_weights(trained)?;
        Error::check_length("frozen parameters", self.frozen_len(), frozen.len())?;
        let mut stream = Stream::new(seed, Purpose::Init, 0, client);
        for (_, node) in self.steps() {
            let Some(weight) = node.footprint().and_then(|footprint| footprint.weight) else { continue };
            if node.kind.is_batch_norm() {
                let (means, variances) = frozen[node.statistics()].split_at_mut(weight.len());
                means.fill(0.0);
                variances.fill(1.0);
            }
            let values = &mut (if node.is_frozen() { &mut *frozen } else { &mut *trained })
                [self.parameter_range(node)];
            if let Kind::Op(Op::GroupNorm(_) | Op::BatchNorm(_)) = node.kind {
                values.fill(0.0);
                values[..weight.len()].fill(1.0);
            } else {
                let fan = node.kind.recurrent().map_or(weight.len() / weight.dim(0), |layer| layer.out);
                in_standard_mode(|| {
                    let bound = 1.0 / Fpu::BASELINE.sqrt(fan as f32);
                    values.fill_with(|| (2.0 * stream.uniform() - 1.0) * bound);
                });
            }
        }
        Ok(())
    }

    /// The [`Digest`] of all the weights, frozen ones too, in model order.
    pub fn digest(&self, weights: &[f32]) -> Result<u64> {
        self.check()?;
        self.check_weights(weights)?;
        let mut digest = Digest::new();
        for (_, node) in self.steps() {
            if node.is_frozen() {
                digest.update(&self.frozen[self.parameter_range(node)]);
            } else {
                self.in_canonical_order(self.parameter_range(node), &mut |block| {
                    let block = Matrix::new(&weights[block.start..], block.size, block.strides);
                    for row in 0..block.rows() {
                        (0..block.cols()).for_each(|col| digest.update(&[block.at(row, col)]));
                    }
                });
            }
            if node.kind.is_batch_norm() {
                digest.update(&self.frozen[node.statistics()]);
            }
        }
        Ok(digest.finish())
    }

    /// Where each tensor starts that a trainer keeps transposed, and its canonical rows and columns. All else lies in
    /// a trainer's working order as it does in the canonical one.
    #[doc(hidden)] // For the simulator, which keeps whole rounds in that order.
    pub fn transposed_tensors(
        &self,
        optimizer: &Optimizer,
    ) -> impl Iterator<Item = (usize, [usize; 2])> + use<'a> {
        let model = self.working_copy(optimizer);
        let nodes = model.trained_nodes().filter(move |node| model.is_transposed(node));
        nodes.map(move |node| (model.parameter_range(node).start, [node.output.len(), node.input.len()]))
    }

    /// Rearranges a vector from this model's order into that of `other`, which differs at most in its last layer.
    #[cfg(vectors)]
    pub(crate) fn rearrange_for(&self, other: &Self, simd: Simd, vector: &mut [f32]) {
        let Some(last) =
            self.nodes.last().filter(|last| self.is_transposed(last) != other.is_transposed(last))
        else {
            return;
        };
        let canonical = [last.output.len(), last.input.len()];
        let size = if self.is_transposed(last) { [canonical[1], canonical[0]] } else { canonical };
        if let Some(parameters) = vector.get_mut(self.parameter_range(last)) {
            crate::math::turn::turn(simd, &mut parameters[..size[0] * size[1]], size, &mut []);
        }
    }

    fn is_transposed(&self, node: &Node) -> bool {
        matches!(node.kind, Kind::Op(Op::Linear(_))) && self.is_input_major(node)
    }

    /// Whether a node's weights lie with their inputs first, if it is a linear layer.
    #[inline(always)]
    pub(super) fn is_input_major(&self, node: &Node) -> bool {
        // A few outputs would not fill a vector, so the gradients of such a last layer spread lanes over its inputs.
        let is_narrow_end = cfg!(vectors)
            && self.keeps_narrow_end
            && node.input.flows
            && node.output.len() <= LANES
            && self.nodes.last().is_some_and(|last| core::ptr::eq(last, node));
        self.input_major && !node.is_frozen() && !is_narrow_end
    }

    /// Copies the canonical elements `offset..` out of a vector that lies as this model's weights do.
    pub(crate) fn read_canonical(&self, simd: Simd, vector: &[f32], offset: usize, mut out: &mut [f32]) {
        self.in_canonical_order(
            offset..offset + out.len(),
            &mut |Block { start, size: [rows, cols], strides }| {
                let room;
                (room, out) = core::mem::take(&mut out).split_at_mut(rows * cols);
                copy(
                    simd,
                    MatrixMut::dense(room, rows, cols),
                    Matrix::new(&vector[start..], [rows, cols], strides),
                );
            },
        );
    }

    /// The inverse of [`Self::read_canonical`].
    pub(crate) fn write_canonical(&self, simd: Simd, vector: &mut [f32], offset: usize, mut values: &[f32]) {
        self.in_canonical_order(
            offset..offset + values.len(),
            &mut |Block { start, size: [rows, cols], strides }| {
                copy(
                    simd,
                    MatrixMut::new(&mut vector[start..], [rows, cols], strides),
                    Matrix::dense(values, rows, cols),
                );
                values = &values[rows * cols..];
            },
        );
    }

    /// Visits the blocks that, each read row by row, hold those elements of the canonical order.
    fn in_canonical_order(&self, wanted: Range<usize>, visit: &mut dyn FnMut(Block)) {
        let mut at = wanted.start;
        for node in self.trained_nodes() {
            let Range { start, end } = self.parameter_range(node);
            let end = end.min(wanted.end);
            if self.is_transposed(node) {
                let (inputs, out) = (node.input.shape.len(), node.output.shape.len());
                let end = end.min(start + inputs * out);
                // The rest of a row, then whole rows, then the start of one.
                while at < end {
                    let (row, col) = ((at - start) / inputs, (at - start) % inputs);
                    let cols = (inputs - col).min(end - at);
                    let rows = if cols == inputs { (end - at) / inputs } else { 1 };
                    visit(Block { start: start + col * out + row, size: [rows, cols], strides: [1, out] });
                    at += rows * cols;
                }
            }
            if at < end {
                visit(Block { start: at, size: [1, end - at], strides: [end - at, 1] });
                at = end;
            }
        }
    }
}

struct Block {
    start: usize,
    size: [usize; 2],
    strides: [usize; 2],
}
