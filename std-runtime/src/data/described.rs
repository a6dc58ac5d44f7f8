//! Data that an experiment describes in full, so that a coordinator needs no training rows.

use std::sync::Arc;

use super::dataset::Targets;
use super::features::{Stored, width_of};
use super::load::read_to_score;
use super::samples::Origin;
use super::{
    Data, DataError, Dataset, Dealing, Demands, Features, HoldOut, Normalize, Reading, Result, Scaling,
    Source, Target, Task, files, read_for,
};

impl Source {
    /// Whether the training file is one that is not there.
    pub(crate) fn is_absent(&self) -> bool {
        files::are_absent(&self.train)
    }

    /// The first key that is needed to know the model without any rows, and that neither it nor the model gives.
    pub(crate) fn first_missing_key(&self, demands: &Demands, needs_classes: bool) -> Option<&'static str> {
        let missing = [
            ("data.shape", self.shape.is_none() && demands.shape.is_none()),
            ("data.classes", needs_classes && demands.classes(self).is_empty()),
            (
                "data.categorical.values",
                demands.categorical.is_empty() && self.categorical.iter().any(|one| one.values.is_empty()),
            ),
            ("model.from", self.normalize_targets && demands.target_scaling.is_none()),
            ("data.mean", self.measures_scaling(demands)),
        ];
        missing.into_iter().find_map(|(key, is_missing)| is_missing.then_some(key))
    }

    /// Whether the features' scaling is computed from the rows.
    pub(crate) fn measures_scaling(&self, demands: &Demands) -> bool {
        self.normalize == Normalize::Standard && self.mean.is_empty() && demands.scaling.is_none()
    }

    /// The same keys, for files whose rows are all kept and have one owner.
    pub(crate) fn with_all_rows(self) -> Self {
        Self {
            test: None,
            test_labels: None,
            test_clients: None,
            test_fraction: 0.0,
            validation_fraction: 0.0,
            hold_out: HoldOut::Rows,
            held_out_clients: Vec::new(),
            has_one_owner: true,
            ..self
        }
    }
}

impl Data {
    /// All rows of `source.train` as the training set, for a model that exists. They keep their owners, if the
    /// files name any.
    pub(crate) fn for_scoring(source: &Source, task: Task, demands: &Demands) -> Result<Self> {
        source.validate_windows()?;
        let whole = source.clone().with_all_rows();
        read_to_score(&whole, demands)?.prepare_for(task, 0, demands, Dealing::default())
    }

    /// The scaling, the classes and any test rows of a source that lacks no key, with no training rows.
    pub(crate) fn described(source: &Source, shape: &[usize], task: Task, demands: &Demands) -> Result<Self> {
        if let Some(test) = &source.test {
            let tested = Source {
                train: test.clone(),
                train_labels: source.test_labels.clone(),
                train_clients: source.test_clients.clone(),
                ..source.clone()
            };
            let data = read_for(&tested.with_all_rows(), demands)?.prepare_for(
                task,
                0,
                demands,
                Dealing::default(),
            )?;
            return Ok(Self {
                train: data.train.select(&[]).without_owners(),
                test: Some(data.train.clone()),
                ..data
            });
        }
        let target_scaling = demands.target_scaling.as_ref().filter(|scaling| !scaling.mean.is_empty());
        let (targets, classes) = match (demands.target(source), target_scaling) {
            (Target::Label, None) => {
                (Targets::Classes { classes: vec![0], width: 1 }, demands.classes(source))
            }
            (Target::Label, Some(Scaling { mean, .. })) => {
                (Targets::Values { values: mean.clone(), width: mean.len() }, &[][..])
            }
            (Target::Input, _) => (Targets::Input, &[][..]),
        };
        task.check_classes(classes)?;
        let width = width_of(shape).ok_or_else(|| DataError::setting("data.shape", "is too large"))?;
        let mut features = Features::new(Stored::U8(vec![0; width]), &[&[1], shape].concat(), "data.shape")?;
        let categorical =
            if demands.categorical.is_empty() { &source.categorical } else { &demands.categorical };
        features.reading = Arc::new(Reading::new(source, &Origin::default(), categorical.clone()));
        let mut blank = Dataset::new(features, targets, None);
        // The saved model takes its targets' scaling from the training set.
        if let Some(scaling) = Scaling::of_targets(source, demands, task, &blank)? {
            blank.scale_targets(&scaling)?;
        }
        Ok(Self {
            scaling: Scaling::of(source, demands, &blank.features)?,
            train: blank.select(&[]),
            test: None,
            validation: None,
            test_of_clients: None,
            train_of_clients: None,
            classes: classes.into(),
            columns: demands.columns.clone(),
            notes: Vec::new(),
        })
    }
}
