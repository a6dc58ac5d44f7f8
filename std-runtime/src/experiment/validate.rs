//! The checks that need no data. Whether the layers fit the samples is the model's to say.

use std::collections::HashSet;
use std::fmt::Debug;

use fedkern::Quantizer;

use super::{
    AlgorithmName, Cost, Experiment, ExperimentError, LayerKind, LayerSpec, LocalSection, PipelineSection,
    Problem,
};
use crate::data::DataError;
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
        require("seed", self.seed, i64::try_from(self.seed).is_ok(), "below 2^63")?;
        at_least_one("rounds", self.rounds)?;
        self.data.validate().map_err(|error| match error {
            DataError::Setting { key, problem } => invalid(key, problem),
            other => invalid("data", other),
        })?;
        self.check_clients()?;
        require(
            "model.layers",
            &self.model.layers,
            !self.model.layers.is_empty(),
            "a list of one or more layers",
        )?;
        crate::model::layer::check_extent(&self.model.layers)
            .map_err(|reason| invalid("model.layers", reason))?;
        check_layers("model.layers", &self.model.layers)?;
        check_local(&self.local)?;
        if self.uses("local.momentum") {
            not_negative("local.momentum", self.local.momentum)?;
        }
        self.check_federation()?;
        self.pipeline.iter().try_for_each(|pipeline| self.check_pipeline(pipeline))
    }

    fn check_clients(&self) -> Checked {
        let count = self.uses("clients.count").then_some(self.clients.count);
        count.map_or(Ok(()), |count| at_least_one("clients.count", count))?;
        if let Some(per_round) = self.clients.per_round.filter(|_| self.uses("clients.per_round")) {
            at_least_one("clients.per_round", per_round)?;
            if let Some(count) = count {
                let rule = format!("at most clients.count, which is {count}");
                require("clients.per_round", per_round, per_round <= count, &rule)?;
            }
        }
        if self.uses("clients.concentration") {
            positive("clients.concentration", self.clients.concentration)?;
        }
        if self.uses("clients.shards_per_client") {
            at_least_one("clients.shards_per_client", self.clients.shards_per_client)?;
        }
        Ok(())
    }

    fn check_federation(&self) -> Checked {
        let Self { algorithm, server, clients, .. } = self;
        let levels = self.upload.levels.unwrap_or(1);
        let checks = [
            require(
                "clients.dropout",
                clients.dropout,
                (0.0..=1.0).contains(&clients.dropout),
                "from 0 to 1",
            ),
            positive("algorithm.alpha", algorithm.alpha),
            not_negative("algorithm.mu", algorithm.mu),
            at_least_one("algorithm.group", algorithm.group),
            require("upload.levels", levels, Quantizer::new(levels, 0).is_ok(), "from 1 to 2^24"),
            require(
                "server.trim",
                server.trim,
                (0.0..0.5).contains(&server.trim),
                "at least 0 and below 0.5",
            ),
            not_negative("server.lr", server.lr),
            not_negative("server.momentum", server.momentum),
        ];
        let is_used = |problem: &Problem| problem.key().is_none_or(|key| self.uses(key));
        checks.into_iter().filter_map(Result::err).find(is_used).map_or(Ok(()), Err)?;
        check_cost(&self.cost)
    }

    fn check_pipeline(&self, pipeline: &PipelineSection) -> Checked {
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

fn check_cost(cost: &Cost) -> Checked {
    cost.seconds_per_sample.map_or(Ok(()), |seconds| not_negative("cost.seconds_per_sample", seconds))?;
    cost.upload_bytes_per_second.map_or(Ok(()), |speed| positive("cost.upload_bytes_per_second", speed))
}

fn check_local(local: &LocalSection) -> Checked {
    not_negative("local.lr", local.lr)?;
    not_negative("local.lr_decay", local.lr_decay)?;
    not_negative("local.weight_decay", local.weight_decay)?;
    local.clip.map_or(Ok(()), |clip| positive("local.clip", clip))?;
    match (local.epochs, local.steps) {
        (Some(epochs), Some(steps)) => {
            return Err(invalid(
                "local.steps",
                format!("give steps = {steps} or epochs = {epochs}, not both"),
            ));
        }
        (Some(epochs), None) => at_least_one("local.epochs", epochs)?,
        (None, Some(steps)) => at_least_one("local.steps", steps)?,
        (None, None) => {}
    }
    at_least_one("local.batch", local.batch)?;
    local.micro_batch.map_or(Ok(()), |rows| at_least_one("local.micro_batch", rows))
}

fn check_layers(key: &str, layers: &[LayerSpec]) -> Checked {
    // A layer without a name goes by its position, which no other may take as a name.
    let unnamed = layers.iter().enumerate().filter(|(_, layer)| layer.name.is_none());
    let mut taken: HashSet<_> = unnamed.map(|(position, _)| position.to_string()).collect();
    for (position, layer) in layers.iter().enumerate() {
        let key = format!("{key}.{position}");
        if let Some(name) = &layer.name {
            let key = &format!("{key}.name");
            require(key, name, !name.is_empty() && !name.contains('.'), "a word without dots")?;
            require(key, name, taken.insert(name.clone()), "a name that no other layer in the list has")?;
        }
        check_layer(&key, &layer.kind)?;
    }
    Ok(())
}

fn check_layer(layer: &str, kind: &LayerKind) -> Checked {
    use LayerKind::*;
    let key = |name: &str| format!("{layer}.{name}");
    let sizes =
        |sizes: &[(&str, usize)]| sizes.iter().try_for_each(|&(name, size)| at_least_one(&key(name), size));
    let least = |[height, width]: [usize; 2]| height.min(width);
    match *kind {
        Linear { out, .. } => sizes(&[("out", out)]),
        Conv1d { out, kernel, stride, groups, .. } => {
            sizes(&[("out", out), ("kernel", kernel), ("stride", stride), ("groups", groups)])
        }
        Conv2d { out, kernel, stride, groups, .. } => {
            sizes(&[("out", out), ("kernel", least(kernel)), ("stride", least(stride)), ("groups", groups)])
        }
        MaxPool1d { kernel, stride } | AvgPool1d { kernel, stride } => {
            sizes(&[("kernel", kernel), ("stride", stride)])
        }
        MaxPool2d { kernel, stride } | AvgPool2d { kernel, stride } => {
            sizes(&[("kernel", least(kernel)), ("stride", least(stride))])
        }
        GroupNorm { groups } => sizes(&[("groups", groups)]),
        LeakyRelu { slope } => not_negative(&key("slope"), slope),
        Dropout { p } => require(&key("p"), p, (0.0..=1.0).contains(&p), "from 0 to 1"),
        Parallel { ref branches, .. } => {
            let key = key("branches");
            require(&key, branches, !branches.is_empty(), "a list of one or more branches")?;
            branches
                .iter()
                .enumerate()
                .try_for_each(|(index, branch)| check_layers(&format!("{key}.{index}"), branch))
        }
        GlobalAvgPool | Relu | Tanh | Sigmoid | Flatten => Ok(()),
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

fn require(key: &str, value: impl Debug, holds: bool, rule: &str) -> Checked {
    if holds { Ok(()) } else { Err(invalid(key, format!("must be {rule}, not {value:?}"))) }
}

fn invalid(key: &str, reason: impl ToString) -> Problem {
    Problem::Invalid { key: key.into(), reason: reason.to_string() }
}
