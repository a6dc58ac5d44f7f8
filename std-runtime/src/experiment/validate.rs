//! The checks that need no data. Whether the layers fit the samples is the model's to say.

use std::collections::HashSet;
use std::fmt::Debug;

use fedkern::Quantizer;

use super::{
    AlgorithmName, ClassWeights, Experiment, ExperimentError, Keep, LayerKind, LayerSpec, LocalSection,
    LossName, ModelSection, PersonalizeSection, Problem,
};
use crate::data::{DataError, Target};
use crate::model::layer::check_extent;
use crate::model::pipeline::{PipelineError, Schedule};

type Checked = Result<(), Problem>;

impl Experiment {
    /// Refuses values that are out of range or contradict each other. Unused keys are not checked.
    ///
    /// Loading does this already; call it after changing fields.
    pub fn validate(&self) -> Result<(), ExperimentError> {
        Ok(self.check()?)
    }

    pub(super) fn check(&self) -> Checked {
        let Self { clients, model, local, algorithm, server, cost, .. } = self;
        require("seed", self.seed, i64::try_from(self.seed).is_ok(), "below 2^63")?;
        at_least_one("rounds", self.rounds)?;
        self.data.validate().map_err(|error| match error {
            DataError::Setting { key, problem } => invalid(key, problem),
            other => invalid("data", other),
        })?;
        self.if_used([
            at_least_one("clients.count", clients.count),
            self.check_per_round(),
            positive("clients.concentration", clients.concentration),
            at_least_one("clients.shards_per_client", clients.shards_per_client),
        ])?;
        check_model(model)?;
        self.check_target()?;
        check_local(local)?;
        self.check_choice()?;
        self.personalize.as_ref().map_or(Ok(()), check_personalize)?;
        let levels = self.upload.levels.unwrap_or(1);
        let trim = server.trim;
        self.if_used([
            not_negative("local.momentum", local.momentum),
            chance("clients.dropout", clients.dropout),
            positive("algorithm.alpha", algorithm.alpha),
            not_negative("algorithm.mu", algorithm.mu),
            at_least_one("algorithm.group", algorithm.group),
            require("upload.levels", levels, Quantizer::new(levels, 0).is_ok(), "from 1 to 2^24"),
            require("server.trim", trim, (0.0..0.5).contains(&trim), "at least 0 and below 0.5"),
            not_negative("server.lr", server.lr),
            not_negative("server.momentum", server.momentum),
        ])?;
        self.check_uplink()?;
        cost.seconds_per_sample.map_or(Ok(()), |seconds| not_negative("cost.seconds_per_sample", seconds))?;
        cost.upload_bytes_per_second
            .map_or(Ok(()), |speed| positive("cost.upload_bytes_per_second", speed))?;
        self.check_pipeline()
    }

    /// The first problem with a key that the run uses.
    fn if_used(&self, checks: impl IntoIterator<Item = Checked>) -> Checked {
        let is_used = |problem: &Problem| problem.key().is_none_or(|key| self.uses(key));
        checks.into_iter().filter_map(Result::err).find(is_used).map_or(Ok(()), Err)
    }

    fn check_per_round(&self) -> Checked {
        let Some(per_round) = self.clients.per_round else { return Ok(()) };
        at_least_one("clients.per_round", per_round)?;
        let count = self.clients.count;
        let rule = format!("at most clients.count, which is {count}");
        require("clients.per_round", per_round, per_round <= count || !self.uses("clients.count"), &rule)
    }

    fn check_uplink(&self) -> Checked {
        let settings = self.uplink(0).map_err(|error| invalid("upload", error))?;
        settings.check().map_err(|(key, reason)| invalid(key, reason))
    }

    fn check_target(&self) -> Checked {
        if self.data.target == Target::Input && self.gives("model.loss") && self.model.loss != LossName::Mse {
            return Err(invalid(
                "model.loss",
                "must be mse, since each sample is its own target (`data.target`)",
            ));
        }
        Ok(())
    }

    /// A round that is chosen by its test score makes that score a flattering one.
    fn check_choice(&self) -> Checked {
        at_least_one("patience", self.patience.unwrap_or(1))?;
        let choosers = [("keep", self.keep == Keep::Best), ("patience", self.patience.is_some())];
        let Some((key, _)) = choosers.into_iter().find(|&(_, is_set)| is_set) else { return Ok(()) };
        if self.privacy.is_some() {
            return Err(invalid(
                key,
                "chooses a round by rows that get no noise, which `privacy` does not cover",
            ));
        }
        if self.data.validation_fraction == 0.0 {
            let reason =
                "needs a validation set, as it never chooses on the test set; set `data.validation_fraction`";
            return Err(invalid(key, reason));
        }
        if self.eval_every == 0 {
            return Err(invalid(key, "chooses among the evaluated rounds, so `eval_every` cannot be 0"));
        }
        Ok(())
    }

    fn check_pipeline(&self) -> Checked {
        let Some(pipeline) = &self.pipeline else { return Ok(()) };
        if self.algorithm.name != AlgorithmName::Central {
            return Err(invalid("pipeline", "needs algorithm.name = \"central\""));
        }
        match Schedule::new(pipeline.schedule, pipeline.ranks, pipeline.chunks) {
            Ok(_) => Ok(()),
            Err(error @ PipelineError::Ranks { .. }) => Err(invalid("pipeline.ranks", error)),
            Err(error) => Err(invalid("pipeline.chunks", error)),
        }
    }
}

fn check_model(model: &ModelSection) -> Checked {
    at_least_one("model.train_last", model.train_last.unwrap_or(1))?;
    at_least_one("model.outputs", model.outputs.unwrap_or(1))?;
    if model.from.is_some() {
        let clashes = [("model.layers", !model.layers.is_empty()), ("model.init", model.init.is_some())];
        let clash = clashes.into_iter().find(|&(_, is_given)| is_given);
        let reason = "`model.from` has its own layers and weights; give it or this key, not both";
        return clash.map_or(Ok(()), |(key, _)| Err(invalid(key, reason)));
    }
    let rule = "a list of one or more layers, unless `model.from` is given";
    require("model.layers", &model.layers, !model.layers.is_empty(), rule)?;
    check_extent(&model.layers).map_err(|reason| invalid("model.layers", reason))?;
    check_layers("model.layers", "", &model.layers, &mut HashSet::new())
}

fn check_local(local: &LocalSection) -> Checked {
    not_negative("local.lr", local.lr)?;
    not_negative("local.lr_decay", local.lr_decay)?;
    not_negative("local.weight_decay", local.weight_decay)?;
    local.clip.map_or(Ok(()), |clip| positive("local.clip", clip))?;
    if let Some(ClassWeights::Given(weights)) = &local.class_weights {
        weights.iter().try_for_each(|&weight| not_negative("local.class_weights", weight))?;
        let has_weight = weights.iter().any(|&weight| weight > 0.0);
        require("local.class_weights", weights, has_weight, "above 0 for some class")?;
    }
    if let (Some(epochs), Some(steps)) = (local.epochs, local.steps) {
        return Err(invalid("local.steps", format!("give steps = {steps} or epochs = {epochs}, not both")));
    }
    at_least_one("local.epochs", local.epochs.unwrap_or(1))?;
    at_least_one("local.steps", local.steps.unwrap_or(1))?;
    at_least_one("local.batch", local.batch)?;
    local.micro_batch.map_or(Ok(()), |rows| at_least_one("local.micro_batch", rows))
}

fn check_personalize(personalize: &PersonalizeSection) -> Checked {
    personalize.lr.map_or(Ok(()), |lr| not_negative("personalize.lr", lr))?;
    at_least_one("personalize.train_last", personalize.train_last.unwrap_or(1))
}

/// The layers' names start with `prefix`. `taken` has the full names so far, as tensors are named after them.
fn check_layers(key: &str, prefix: &str, layers: &[LayerSpec], taken: &mut HashSet<String>) -> Checked {
    // Layers without a name choose first, so that a clash is blamed on a name that the file gives.
    for (position, layer) in layers.iter().enumerate().filter(|(_, layer)| layer.name.is_none()) {
        let name = layer.full_name(prefix, position);
        if !taken.insert(name.clone()) {
            let reason = format!("by its place it is called {name:?}, which is another layer's name");
            return Err(invalid(&format!("{key}.{position}"), reason));
        }
    }
    for (position, layer) in layers.iter().enumerate() {
        let key = format!("{key}.{position}");
        let full_name = layer.full_name(prefix, position);
        if let Some(name) = &layer.name {
            let key = &format!("{key}.name");
            require(key, name, !name.split('.').any(str::is_empty), "a word, or words joined by dots")?;
            require(
                key,
                name,
                taken.insert(full_name.clone()),
                "a name that no other layer in the list has",
            )?;
        }
        check_layer(&key, &layer.kind)?;
        for (index, branch) in layer.branches().iter().enumerate() {
            check_layers(
                &format!("{key}.branches.{index}"),
                &format!("{full_name}.{index}."),
                branch,
                taken,
            )?;
        }
    }
    Ok(())
}

fn check_layer(layer: &str, kind: &LayerKind) -> Checked {
    use LayerKind::*;
    let key = |name: &str| format!("{layer}.{name}");
    let sizes =
        |name: &str, sizes: &[usize]| sizes.iter().try_for_each(|&size| at_least_one(&key(name), size));
    if let Some(window) = kind.window() {
        sizes("kernel", window.kernel)?;
        sizes("stride", window.stride)?;
        sizes("dilation", window.dilation)?;
    }
    match *kind {
        Linear { out, .. } | Gru { out, .. } | Lstm { out, .. } => sizes("out", &[out]),
        Conv1d { out, groups, .. } | Conv2d { out, groups, .. } => {
            sizes("out", &[out])?;
            sizes("groups", &[groups])
        }
        GroupNorm { groups } => sizes("groups", &[groups]),
        BatchNorm { eps } => not_negative(&key("eps"), eps),
        LeakyRelu { slope } => not_negative(&key("slope"), slope),
        Dropout { p } => chance(&key("p"), p),
        Reshape { ref shape } => sizes("shape", shape),
        Parallel { ref branches, .. } | Residual { ref branches } => {
            require(&key("branches"), branches, !branches.is_empty(), "a list of one or more branches")
        }
        _ => Ok(()),
    }
}

fn at_least_one<T: Copy + Debug + PartialOrd + From<u8>>(key: &str, value: T) -> Checked {
    require(key, value, value >= T::from(1), "at least 1")
}

fn not_negative(key: &str, value: impl Copy + Debug + Into<f64>) -> Checked {
    let number: f64 = value.into();
    require(key, value, number.is_finite() && number >= 0.0, "finite and at least 0")
}

fn positive(key: &str, value: impl Copy + Debug + Into<f64>) -> Checked {
    let number: f64 = value.into();
    require(key, value, number.is_finite() && number > 0.0, "finite and above 0")
}

fn chance(key: &str, value: impl Copy + Debug + Into<f64>) -> Checked {
    require(key, value, (0.0..=1.0).contains(&value.into()), "from 0 to 1")
}

fn require(key: &str, value: impl Debug, holds: bool, rule: &str) -> Checked {
    if holds { Ok(()) } else { Err(invalid(key, format!("must be {rule}, not {value:?}"))) }
}

fn invalid(key: &str, reason: impl ToString) -> Problem {
    Problem::Invalid { key: key.into(), reason: reason.to_string() }
}
