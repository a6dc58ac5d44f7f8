//! Lets layers take over the constant factors and terms that follow them.

use super::graph::{Node, Step};
use crate::model::LayerKind;

/// Folds each affine step into the node before it, where nothing else reads that. Gives the output's node.
pub(super) fn fold_affines(nodes: &mut [Node], output: usize) -> usize {
    let mut readers = readers(nodes, output);
    // The node that now gives what each gave.
    let mut stand_in = Vec::from_iter(0..nodes.len());
    for index in 0..nodes.len() {
        let (before, [node, ..]) = nodes.split_at_mut(index) else { continue };
        node.inputs.iter_mut().for_each(|input| *input = stand_in[*input]);
        if let (Step::Affine { scale, shift }, &[input]) = (&node.step, &node.inputs[..])
            && readers[index] > 0
            && readers[input] == 1
            && absorb(&mut before[input].step, scale, shift)
        {
            stand_in[index] = input;
            readers[input] = readers[index];
        }
    }
    stand_in[output]
}

/// How often each node is read on the way to the output. The output counts as read once.
pub(super) fn readers(nodes: &[Node], output: usize) -> Vec<usize> {
    let mut readers = vec![0; nodes.len()];
    readers[output] = 1;
    for (index, node) in nodes.iter().enumerate().rev() {
        if readers[index] > 0 {
            node.inputs.iter().for_each(|&input| readers[input] += 1);
        }
    }
    readers
}

/// Makes a step give `y·scale + shift` in place of `y`, and tells whether it can.
fn absorb(step: &mut Step, scale: &[f32], shift: &[f32]) -> bool {
    let channels = scale.len();
    let (weight, bias) = match step {
        Step::Affine { scale, shift } => (&mut scale[..], &mut shift[..]),
        Step::Layer { spec, parameters } => match &mut spec.kind {
            LayerKind::Linear { bias, .. }
            | LayerKind::Conv1d { bias, .. }
            | LayerKind::Conv2d { bias, .. } => {
                if !std::mem::replace(bias, true) {
                    parameters.resize(parameters.len() + channels, 0.0);
                }
                let weights = parameters.len() - channels;
                parameters.split_at_mut(weights)
            }
            LayerKind::GroupNorm { .. } | LayerKind::BatchNorm { .. } => {
                parameters[..2 * channels].split_at_mut(channels)
            }
            _ => return false,
        },
        _ => return false,
    };
    let filters = weight.chunks_mut(weight.len() / channels);
    for (channel, (filter, bias)) in filters.zip(bias).enumerate() {
        filter.iter_mut().for_each(|weight| *weight *= scale[channel]);
        *bias = *bias * scale[channel] + shift[channel];
    }
    true
}
