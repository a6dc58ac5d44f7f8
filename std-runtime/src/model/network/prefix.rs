//! Cuts a network behind its frozen prefix: the layers whose outputs for a row never change.
//!
//! The prefix starts with any int8 trunk, and ends before the first layer that trains or drops out. If that is inside
//! a top-level parallel layer, each of its branches is cut by itself. A residual layer is never cut.

use std::sync::Arc;

use fedkern::backend::{LayerInfo, Operation};
use fedkern::{Description, Layer, Node, Shape};

use super::flatten::FlatLayers;
use super::{Layout, Network};
use crate::base::{Error, Result};
use crate::data::Scaling;

/// Two networks that, one after the other, compute a whole one to the same bits. They can be run, but not saved.
pub(crate) struct Halves {
    /// It scales the input, and has no trained parameters.
    pub prefix: Network,
    /// It has all the trained parameters, in the same order, and draws the same dropout masks.
    pub head: Network,
}

impl Network {
    /// Its halves, if it starts with a trunk or frozen parameters, and trains others.
    pub(crate) fn cut_after_prefix(&self) -> Option<Halves> {
        if self.weights.is_empty() || self.frozen.is_empty() && self.trunk.is_none() {
            return None;
        }
        let whole = self.entries()?;
        let top_level = siblings(&whole);
        let fixed = fixed_count(&top_level);
        let halves = self.cut_branches(&top_level, fixed).or_else(|| self.cut_top_level(&top_level, fixed));
        halves.or_else(|| self.cut_after_trunk())
    }

    /// What firmware takes that computes the rest by itself: the layers after the trunk, or without one, the
    /// top-level layers after the frozen prefix.
    pub(crate) fn head(&self) -> Result<Self> {
        let refusal = |reason: &str| Error::setting("head", reason);
        let halves = self.cut_after_trunk().or_else(|| {
            let whole = self.entries()?;
            let top_level = siblings(&whole);
            self.cut_top_level(&top_level, fixed_count(&top_level)).filter(|_| !self.weights.is_empty())
        });
        match halves {
            Some(Halves { head, .. }) if head.stage.is_none() => Ok(head),
            Some(_) => Err(refusal("a dropout after the frozen layers would draw other masks without them")),
            None => Err(refusal("the model has no int8 trunk, and no frozen layers before those that train")),
        }
    }

    fn entries(&self) -> Option<Vec<Entry>> {
        let mut flat = FlatLayers::default();
        self.model().input_shapes().for_each(|shape| flat.push(Layer::input(shape), "input"));
        flat.extend("", self.layers()).ok()?;
        Some(self.model().layers().map(|info| Entry { layer: flat.layers[info.index], info }).collect())
    }

    fn cut_after_trunk(&self) -> Option<Halves> {
        self.trunk.as_ref()?;
        // A model needs a layer, and this one moves nothing.
        let layers = [Layer::input(self.model().head().input_shape()), Layer::flatten()];
        let prefix = self.behind_its_start(self.of_layers(&layers, Vec::new())?);
        Some(Halves { prefix, head: Self { trunk: None, scaling: Scaling::default(), ..self.clone() } })
    }

    /// Gives `part` this network's scaling and trunk.
    fn behind_its_start(&self, part: Self) -> Self {
        Self { scaling: self.scaling.clone(), trunk: self.trunk.clone(), ..part }
    }

    /// The cut behind the first `fixed` top-level layers, if that gains anything.
    fn cut_top_level(&self, top_level: &[&[Entry]], fixed: usize) -> Option<Halves> {
        let (before, after) = top_level.split_at(fixed);
        if !has_parameters(before) {
            return None;
        }
        let stage = |layers| Self { stage: Some(layers), weights: Vec::new(), ..self.clone() };
        let prefix = stage(0..fixed);
        // A stage always keeps its dropouts' places, but it takes the memory of the whole.
        let head = self.part([prefix.model().output_shape()], &after.concat());
        let head = head.unwrap_or_else(|| stage(fixed..top_level.len()));
        Some(Halves { prefix, head: Self { weights: self.weights.clone(), ..head } })
    }

    /// The cut inside the next layer, if it is a parallel one and that gains more. The prefix joins the fixed starts
    /// of the branches, and the head has an input for each.
    fn cut_branches(&self, top_level: &[&[Entry]], fixed: usize) -> Option<Halves> {
        let (before, [[opening, inside @ .., join], after @ ..]) = top_level.split_at(fixed) else {
            return None;
        };
        if opening.info.operation != Operation::Parallel {
            return None;
        }
        let mut prefix = before.concat();
        prefix.push(opening.clone());
        let mut head = vec![opening.clone()];
        let mut head_inputs = Vec::new();
        let mut gains = false;
        for branch in siblings(inside).chunk_by(|_, next| !next[0].is_branch()) {
            let [[marker], layers @ ..] = branch else { return None };
            let (fixed, rest) = layers.split_at(fixed_count(layers));
            gains |= has_parameters(fixed);
            prefix.push(marker.clone());
            prefix.extend(fixed.concat());
            head_inputs.push(prefix.last()?.info.output);
            // This branch takes its own input whole, and no slice.
            head.push(Entry { layer: Layer::branch(), ..marker.clone() });
            head.extend(rest.concat());
        }
        if !gains {
            return None;
        }
        prefix.push(join.clone());
        head.push(join.clone());
        head.extend(after.concat());

        let prefix = self.part(self.model().head().input_shapes(), &prefix)?;
        let head = self.part(head_inputs, &head)?;
        Some(Halves {
            prefix: self.behind_its_start(prefix),
            head: Self { weights: self.weights.clone(), ..head },
        })
    }

    /// Some of its layers as a network, with their frozen parameters, and as yet no trained ones or scaling.
    fn part(&self, inputs: impl IntoIterator<Item = Shape>, entries: &[Entry]) -> Option<Self> {
        let layers = with_dropouts_in_place(inputs.into_iter().map(Layer::input).collect(), entries)?;
        // A layer that trains may have frozen tensors too, as a batch norm has its statistics.
        let is_kept = |layer: usize| entries.binary_search_by_key(&layer, |entry| entry.info.index).is_ok();
        let tensors = self.model().tensors().filter(|tensor| tensor.frozen && is_kept(tensor.layer));
        self.of_layers(&layers, tensors.flat_map(|tensor| &self.frozen[tensor.range]).copied().collect())
    }

    fn of_layers(&self, layers: &[Layer], frozen: Vec<f32>) -> Option<Self> {
        let description = Description::in_storage(layers, vec![Node::EMPTY; layers.len()]).ok()?;
        Some(Self {
            layout: Arc::new(Layout { specs: Vec::new(), names: Vec::new(), description }),
            stage: None,
            weights: Vec::new(),
            frozen: Arc::new(frozen),
            scaling: Scaling::default(),
            trunk: None,
            seed: self.seed,
        })
    }
}

/// A layer, and what it is in the whole network.
#[derive(Clone)]
struct Entry {
    layer: Layer,
    info: LayerInfo,
}

impl Entry {
    fn is_dropout(&self) -> bool {
        matches!(self.info.operation, Operation::Dropout { .. })
    }

    /// Whether it opens a parallel or a residual layer.
    fn is_fork(&self) -> bool {
        matches!(self.info.operation, Operation::Parallel | Operation::Residual)
    }

    fn is_branch(&self) -> bool {
        matches!(self.info.operation, Operation::Branch { .. })
    }
}

/// Lists the entries after `layers`. A dropout's masks are keyed by its place, so flattens that change nothing
/// stand in for the layers that are gone. There is no list if they have nowhere to stand.
fn with_dropouts_in_place(mut layers: Vec<Layer>, entries: &[Entry]) -> Option<Vec<Layer>> {
    let mut harmless_place = None;
    let mut follows_fork = false;
    let mut open_forks = Vec::new();
    for entry in entries {
        let Entry { layer, info } = entry;
        let flatten_is_harmless = match info.operation {
            // A parallel layer's join flattens each branch anyway, and a residual one's does not.
            Operation::Branch { .. } | Operation::Join => {
                !follows_fork && open_forks.last() == Some(&Operation::Parallel)
            }
            Operation::Parallel => false,
            _ => info.input.rank() == 1,
        };
        if flatten_is_harmless {
            harmless_place = Some(layers.len());
        }
        if entry.is_dropout() {
            let place = harmless_place.take();
            for _ in 0..info.index.checked_sub(layers.len())? {
                layers.insert(place?, Layer::flatten());
            }
        }
        follows_fork = entry.is_fork();
        if follows_fork {
            open_forks.push(info.operation);
        } else if info.operation == Operation::Join {
            open_forks.pop();
        }
        layers.push(*layer);
    }
    Some(layers)
}

/// Cuts a list into the layers of its outermost level, where a parallel or residual one reaches to its join.
fn siblings(entries: &[Entry]) -> Vec<&[Entry]> {
    let mut layers = Vec::new();
    let mut start = 0;
    let mut depth = 0;
    for (at, entry) in entries.iter().enumerate() {
        depth += usize::from(entry.is_fork());
        depth -= usize::from(entry.info.operation == Operation::Join);
        if depth == 0 {
            layers.push(&entries[start..=at]);
            start = at + 1;
        }
    }
    layers
}

/// How many of the first layers always give a row the same outputs, and need no gradient.
fn fixed_count(layers: &[&[Entry]]) -> usize {
    let is_fixed = |entry: &Entry| !entry.info.output_flows && !entry.is_dropout();
    layers.iter().take_while(|layer| layer.iter().all(is_fixed)).count()
}

fn has_parameters(layers: &[&[Entry]]) -> bool {
    layers.iter().copied().flatten().any(|entry| !entry.info.parameters.is_empty())
}

#[cfg(test)]
mod tests {
    use crate::experiment::{Experiment, Setup};

    /// What the prefix of those layers gives for an image of 1×8×8.
    fn width(layers: &str) -> Option<usize> {
        let layers = layers
            .replace("FROZEN", "{ type = 'conv2d', out = 2, kernel = 3, frozen = true }, { type = 'relu' }")
            .replace("TRAINED", "{ type = 'conv2d', out = 3, kernel = 3 }")
            .replace("DROP", "{ type = 'dropout', p = 0.5 }")
            .replace("POOL", "{ type = 'global_avg_pool' }");
        let layers =
            format!("model.layers = [{layers}, {{ type = 'flatten' }}, {{ type = 'linear', out = 10 }}]");
        let setup = Setup::new(Experiment::builtin(&[&layers]).unwrap()).unwrap();
        setup.network().cut_after_prefix().map(|halves| halves.prefix.model().output_shape().len())
    }

    #[test]
    fn the_prefix_ends_where_a_layer_trains_or_drops_out() {
        assert_eq!(width("FROZEN, POOL"), Some(2));
        assert_eq!(width("FROZEN, TRAINED, POOL"), Some(72));
        assert_eq!(width("FROZEN, DROP, FROZEN"), Some(72));
        assert_eq!(width("DROP, FROZEN"), None);
        assert_eq!(width("TRAINED, FROZEN"), None);
    }

    #[test]
    fn a_residual_layer_is_kept_whole_or_not_at_all() {
        let block = |frozen: bool| {
            let conv = format!("{{ type = 'conv2d', out = 2, kernel = 1, frozen = {frozen} }}");
            width(&format!("FROZEN, {{ type = 'residual', branches = [[{conv}], []] }}, POOL"))
        };
        assert_eq!([block(true), block(false)], [Some(2), Some(72)]);
    }

    #[test]
    fn a_training_norms_statistics_are_no_prefix() {
        assert_eq!(width("{ type = 'batch_norm' }, POOL"), None);
        assert_eq!(width("{ type = 'batch_norm', frozen = true }, POOL"), Some(1));
    }

    #[test]
    fn each_tower_has_a_prefix_of_its_own() {
        let towers = |towers: &str| width(&format!("{{ type = 'parallel', branches = [{towers}] }}, DROP"));
        assert_eq!(towers("[FROZEN, POOL], [FROZEN, POOL]"), Some(2 + 2));
        assert_eq!(towers("[FROZEN, POOL], [TRAINED]"), Some(2 + 64));
        assert_eq!(towers("[FROZEN, POOL, DROP], [FROZEN, DROP, TRAINED]"), Some(2 + 72));
        // This dropout could not keep its place.
        assert_eq!(towers("[FROZEN, DROP, TRAINED], [TRAINED]"), None);
    }
}
