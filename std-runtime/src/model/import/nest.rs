//! From a graph to nested layers. A sum or a concatenation is a layer whose branches start where its inputs parted.

use std::collections::HashSet;
use std::ops::Range;

use fedkern::MAX_LAYERS;

use super::Refusal;
use super::fold::readers;
use super::graph::{Graph, Node, Step};
use crate::model::layer::{MAX_NESTING, too_deep};
use crate::model::{LayerKind, LayerSpec, Network};

/// The network that computes that node from the graph's input.
pub(super) fn network(graph: &Graph, output: usize) -> Result<Network, Refusal> {
    check_left_over(graph, output)?;
    let mut nester = Nester {
        graph,
        forks: forks(&graph.nodes),
        parameters: Vec::new(),
        placed: HashSet::new(),
        layers: 0,
    };
    let mut layers = nester.layers(&nester.chain(0, output), 0)?;
    show_channels(&mut layers, graph.nodes[0].shape.len());
    if layers.is_empty() {
        // The head of a trunk, or a file that computes nothing. What it is for decides whether that will do.
        layers.push(LayerSpec::flatten());
    }
    Network::of_parameters(&graph.nodes[0].shape, &layers, &nester.parameters)
        .map_err(|error| Refusal::File(error.to_string()))
}

/// A model tells that its input has its channels last by starting with `channels_first`, and a scaling goes by that.
/// This makes it so exactly if the layers that come to mix the channels find them last.
fn show_channels(layers: &mut Vec<LayerSpec>, rank: usize) {
    use LayerKind::*;
    if let [first, second, ..] = &layers[..]
        && first.kind == ChannelsFirst
        && (second.kind == ChannelsLast || second.kind == ChannelsFirst && rank == 2)
    {
        layers.drain(..2);
    }
    let keeps_axes = |layer: &LayerSpec| layer.is_norm() || layer.is_activation();
    let leading = layers.iter().take_while(|layer| keeps_axes(layer)).count();
    if leading > 0 && layers.get(leading).is_some_and(|layer| layer.kind == ChannelsFirst) {
        layers.splice(..0, [LayerSpec::channels_first(), LayerSpec::channels_last()]);
    }
}

/// Refuses the steps that no layer took over.
fn check_left_over(graph: &Graph, output: usize) -> Result<(), Refusal> {
    let readers = readers(&graph.nodes, output);
    let mut faults = Vec::new();
    for (index, node) in graph.nodes.iter().enumerate().filter(|&(index, _)| readers[index] > 0) {
        let reason = match node.step {
            Step::Pad(_) => "it is taken only before a convolution, an average pool, or a max pool of a ReLU",
            Step::Softmax => "it is taken only as the model's last operator",
            Step::HardSigmoid => "it is taken only as part of a hardswish",
            _ => continue,
        };
        faults.push(graph.unsupported(index, reason));
    }
    if faults.is_empty() { Ok(()) } else { Err(Refusal::Operators(faults)) }
}

/// For each node, the last one that every path from the graph's input to it passes through.
fn forks(nodes: &[Node]) -> Vec<usize> {
    let mut forks: Vec<usize> = Vec::new();
    for node in nodes {
        let common = node.inputs.iter().copied().reduce(|mut a, mut b| {
            while a != b {
                if a > b { a = forks[a] } else { b = forks[b] }
            }
            a
        });
        forks.push(common.unwrap_or(0));
    }
    forks
}

struct Nester<'a> {
    graph: &'a Graph,
    forks: Vec<usize>,
    /// Those of all the layers so far, in model order.
    parameters: Vec<f32>,
    /// The file's operators whose parameters are among them.
    placed: HashSet<usize>,
    layers: usize,
}

impl Nester<'_> {
    /// The nodes that follow each other after `start`, up to and with `end`.
    fn chain(&self, start: usize, end: usize) -> Vec<usize> {
        let backwards = std::iter::successors(Some(end), |&node| Some(self.forks[node]));
        let mut chain = Vec::from_iter(backwards.take_while(|&node| node != start));
        chain.reverse();
        chain
    }

    fn layers(&mut self, chain: &[usize], depth: usize) -> Result<Vec<LayerSpec>, Refusal> {
        self.layers += chain.len().max(1);
        if self.layers > MAX_LAYERS {
            return Err(Refusal::File(format!("it needs more than the limit of {MAX_LAYERS} layers")));
        } else if depth > MAX_NESTING {
            return Err(Refusal::File(too_deep()));
        }
        let mut layers = Vec::new();
        for &index in chain {
            let node = &self.graph.nodes[index];
            match &node.step {
                Step::Layer { spec, parameters } => {
                    self.place(index, parameters)?;
                    layers.push(spec.clone());
                }
                Step::Reshape => {
                    layers.pop_if(|last| matches!(last.kind, LayerKind::Reshape { .. }));
                    layers.push(reshape(&node.shape));
                }
                Step::Affine { scale, shift } => layers.push(self.affine(scale, shift)),
                Step::Slice(range) => {
                    layers.push(LayerSpec::parallel([[]]).splits([range.start, range.end]));
                    layers.extend((node.shape.len() > 1).then(|| reshape(&node.shape)));
                }
                Step::Add | Step::Concat => layers.push(self.branched(index, depth + 1)?),
                Step::Input | Step::Pad(_) | Step::Softmax | Step::HardSigmoid => {
                    unreachable!("a chain starts after the input, and the others were refused")
                }
            }
        }
        Ok(layers)
    }

    /// A layer without parameters may be computed in two branches. One with them would train as two.
    fn place(&mut self, node: usize, parameters: &[f32]) -> Result<(), Refusal> {
        if !parameters.is_empty() && !self.placed.insert(self.graph.nodes[node].operator) {
            let reason = "its output goes to branches that cross, and fedkern's only nest";
            return Err(Refusal::Operators(vec![self.graph.unsupported(node, reason)]));
        }
        self.parameters.extend(parameters);
        Ok(())
    }

    /// A batch norm whose statistics change nothing. Before any weights it is the input's scaling, and stays fixed.
    fn affine(&mut self, scale: &[f32], shift: &[f32]) -> LayerSpec {
        self.parameters.extend([scale, shift, &vec![0.0; scale.len()], &vec![1.0; scale.len()]].concat());
        let norm = LayerSpec::batch_norm(0.0);
        if self.placed.is_empty() { norm.frozen() } else { norm }
    }

    fn branched(&mut self, join: usize, depth: usize) -> Result<LayerSpec, Refusal> {
        let node = &self.graph.nodes[join];
        let mut chains = Vec::from_iter(node.inputs.iter().map(|&end| self.chain(self.forks[join], end)));
        if node.step == Step::Add {
            // A sum of two has the same bits either way. `train_last` counts in the file's order, and an empty
            // branch saves a buffer if it is last.
            chains.sort_by_key(|chain| chain.first().copied().unwrap_or(usize::MAX));
        }
        let splits = self.splits(&chains).filter(|_| node.step == Step::Concat);
        let skipped = usize::from(splits.is_some());
        let mut branches = Vec::new();
        for chain in &chains {
            branches.push(self.layers(&chain[skipped..], depth)?);
        }
        Ok(match splits {
            Some(splits) => LayerSpec::parallel(branches).splits(splits),
            None if node.step == Step::Concat => LayerSpec::parallel(branches),
            None => LayerSpec::residual(branches),
        })
    }

    /// The boundaries, if each branch starts with the slice that follows that of the branch before.
    fn splits(&self, chains: &[Vec<usize>]) -> Option<Vec<usize>> {
        let slice = |chain: &Vec<usize>| match &self.graph.nodes[*chain.first()?].step {
            Step::Slice(range) => Some(range),
            _ => None,
        };
        let slices: Vec<&Range<usize>> = chains.iter().map(slice).collect::<Option<_>>()?;
        let are_adjacent = slices.windows(2).all(|pair| pair[0].end == pair[1].start);
        are_adjacent
            .then(|| [slices[0].start].into_iter().chain(slices.iter().map(|slice| slice.end)).collect())
    }
}

fn reshape(shape: &[usize]) -> LayerSpec {
    if shape.len() == 1 { LayerSpec::flatten() } else { LayerSpec::reshape(shape) }
}
