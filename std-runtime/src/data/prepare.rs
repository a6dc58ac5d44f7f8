//! From samples to a training set, the sets that are held out, and their scaling.

use std::collections::HashSet;
use std::sync::Arc;

use super::categories::lookalikes;
use super::hold_out::hold_out;
use super::labels::Encoding;
use super::partition::{Clients, Partition};
use super::samples::{Field, Samples};
use super::{Dataset, Demands, Missing, Raw, Result, Scaling, Target, Task, memory};

/// For each row, while it is given a target, held out or not, and dealt to a client.
const WORKING_ROW_BYTES: usize = 24;

/// Everything that a run needs to know about its samples.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Data {
    /// The rows that clients train on.
    pub train: Dataset,
    /// The rows that the model is scored on.
    pub test: Option<Dataset>,
    /// The rows on which a round is chosen, so that the test set chooses nothing.
    pub validation: Option<Dataset>,
    /// Under `hold_out = "each_client"`, the test rows of each client.
    pub(crate) test_of_clients: Option<Arc<Clients>>,
    /// What the features of all three are to be scaled by.
    pub scaling: Scaling,
    /// The label of each class, in order. Empty if the targets are values.
    pub classes: Vec<String>,
    /// The features' names, if they came from a table.
    pub columns: Vec<String>,
    /// What was skipped, dropped, filled in or renumbered, for the user to read.
    pub notes: Vec<String>,
}

/// How the training rows are dealt to clients.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Dealing {
    pub partition: Partition,
    pub count: usize,
}

impl Default for Dealing {
    fn default() -> Self {
        Self { partition: Partition::ByColumn, count: 1 }
    }
}

impl Data {
    /// Who holds the training rows.
    pub(crate) fn deal(&self, dealing: Dealing, seed: u64) -> Result<Clients> {
        dealing.partition.assign(&self.train, dealing.count, seed)
    }
}

impl Raw {
    /// Turns labels into targets, holds out test rows by `seed`, and measures the scaling on the rest.
    pub fn prepare(self, task: Task, seed: u64) -> Result<Data> {
        self.prepare_for(task, seed, &Demands::default(), Dealing::default())
    }

    /// The same, where what a model demands takes the place of the source's keys and of the rows' own.
    pub(crate) fn prepare_for(
        self,
        task: Task,
        seed: u64,
        demands: &Demands,
        _dealing: Dealing,
    ) -> Result<Data> {
        let Self { mut train, mut test, source, mut notes } = self;
        std::iter::once(&mut train).chain(&mut test).try_for_each(|samples| demands.fit(samples))?;
        for Samples { features, labels, origin, .. } in std::iter::once(&train).chain(&test) {
            // The targets are held twice, whole and split.
            let row_bytes = WORKING_ROW_BYTES + 2 * size_of::<f32>() * labels.width();
            memory::check(features.len().saturating_mul(row_bytes), &origin.file)?;
        }
        let fraction = if test.is_some() { 0.0 } else { source.test_fraction };
        let (train_rows, test_rows) = hold_out(train.features.len(), fraction, seed)?;
        if source.missing == Missing::Mean {
            let means = train.feature_means(&train_rows)?;
            std::iter::once(&mut train)
                .chain(&mut test)
                .for_each(|samples| samples.features.fill_gaps(&means));
        }

        let encoding = match demands.target(&source) {
            Target::Label => Encoding::new(task, demands.classes(&source), &train, &mut notes)?,
            Target::Input => Encoding::of_input(task, train.features.width())?,
        };
        let encode = |samples: &mut Samples| {
            let targets = Arc::new(encoding.encode(samples)?);
            let owners = samples.owners.take().map(Arc::new);
            Ok(Dataset { features: samples.features.clone(), targets, owners })
        };
        let all = encode(&mut train)?;
        let test_file = test.as_mut().map(encode).transpose()?;
        if let Some((samples, set)) = test.as_ref().zip(test_file.as_ref())
            && let Some(row) = first_unseen_class(&all, set)
        {
            let place = samples.origin.place(row, Field::Label(0));
            notes.push(format!(
                "{place}: no training row has this label; correct it, or add such rows to train on"
            ));
        }
        let (train_set, test_set) = match test_rows[..] {
            [] => (all, test_file),
            _ => (all.select(&train_rows), Some(all.select(&test_rows))),
        };
        let clients = train_set.owner_names().unwrap_or_default();
        for (what, names) in [("labels", &encoding.classes[..]), ("clients", clients)] {
            notes.extend(lookalikes(names).map(|[first, second]| {
                format!("the {what} {first:?} and {second:?} differ only in letter case, and count as two")
            }));
        }
        Ok(Data {
            scaling: Scaling::of(&source, demands, &train_set.features)?,
            classes: encoding.classes,
            columns: if demands.columns.is_empty() {
                train.origin.feature_columns
            } else {
                demands.columns.clone()
            },
            train: train_set,
            test: test_set,
            validation: None,
            test_of_clients: None,
            notes,
        })
    }
}

fn first_unseen_class(train: &Dataset, test: &Dataset) -> Option<usize> {
    let seen: HashSet<&u32> = train.classes()?.iter().collect();
    test.classes()?.iter().position(|class| !seen.contains(class))
}
