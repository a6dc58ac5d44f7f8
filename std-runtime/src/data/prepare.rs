//! From samples to a training set, the sets that are held out, and their scaling.

use std::sync::Arc;

pub(crate) use super::hold_out::Dealing;
use super::hold_out::{Role, Split, Whole};
use super::labels::Encoding;
use super::partition::Clients;
use super::samples::{Origin, Samples};
use super::{Dataset, Demands, Missing, Raw, Result, Scaling, Target, Task, doubts, memory};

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
    /// Under `hold_out = "each_client"`, the test rows of each client, of which there may be none.
    pub(crate) test_of_clients: Option<Arc<Clients>>,
    /// Who holds the training rows, if they were dealt before the other sets were cut.
    pub(super) train_of_clients: Option<Clients>,
    /// What the features of all three are to be scaled by.
    pub scaling: Scaling,
    /// The label of each class, in order. Empty if the targets are values.
    pub classes: Vec<String>,
    /// The features' names, if they came from a table.
    pub columns: Vec<String>,
    /// What was skipped, dropped, filled in or renumbered, for the user to read.
    pub notes: Vec<String>,
}

impl Data {
    /// Who holds the training rows, given the `dealing` and the `seed` that they were prepared with.
    pub(crate) fn deal(&self, dealing: Dealing, seed: u64) -> Result<Clients> {
        match &self.train_of_clients {
            Some(clients) => Ok(clients.clone()),
            None => dealing.partition.assign(&self.train, dealing.count, seed),
        }
    }
}

impl Raw {
    /// Turns labels into targets, holds out test and validation rows by `seed`, and measures the scaling on the rest.
    pub fn prepare(self, task: Task, seed: u64) -> Result<Data> {
        self.prepare_for(task, seed, &Demands::default(), Dealing::default())
    }

    /// The same, where what a model demands takes the place of the source's keys and of the rows' own.
    pub(crate) fn prepare_for(
        self,
        task: Task,
        seed: u64,
        demands: &Demands,
        dealing: Dealing,
    ) -> Result<Data> {
        let Self { mut train, mut test, source, mut notes } = self;
        std::iter::once(&mut train).chain(&mut test).try_for_each(|samples| demands.fit(samples))?;
        for Samples { features, labels, origin, .. } in std::iter::once(&train).chain(&test) {
            // The targets are held twice, whole and split.
            let row_bytes = WORKING_ROW_BYTES + 2 * size_of::<f32>() * labels.width();
            memory::check(features.len().saturating_mul(row_bytes), &origin.file)?;
        }

        let encoding = match demands.target(&source) {
            Target::Label => Encoding::new(task, demands.classes(&source), &train, &mut notes)?,
            Target::Input => Encoding::of_input(task, train.features.width())?,
        };
        let mut all = encode(&mut train, &encoding)?;
        let mut test_file = test.as_mut().map(|samples| encode(samples, &encoding)).transpose()?;
        if let Some((origin, set)) = test.map(into_origin).zip(test_file.as_ref()) {
            notes.extend(doubts::unseen_label(&all, set, &origin));
        }

        let windows = train.origin.windows.as_ref();
        let whole = Whole { rows: &all, windows, test_file: test_file.as_ref(), dealing };
        let split = Split::new(&source, &whole, seed, &mut notes)?;
        let train_rows = split.rows(Role::Train);
        let means =
            (source.missing == Missing::Mean).then(|| train.feature_means(&train_rows)).transpose()?;
        let origin = into_origin(train);
        if let Some(means) = means {
            std::iter::once(&mut all).chain(&mut test_file).for_each(|set| set.features.fill_gaps(&means));
        }

        let mut select = |name, rows: Vec<u32>| {
            let set = if rows.len() == all.len() { all.clone() } else { all.select(&rows) };
            if !split.is_plain {
                notes.extend(doubts::absent_classes(&all, &set, name, &encoding.classes));
            }
            set
        };
        let mut train = select("training", train_rows);
        let mut held_out = |name, role| {
            let rows = split.rows(role);
            (!rows.is_empty()).then(|| select(name, rows))
        };
        let mut validation = held_out("validation", Role::Validation);
        let mut test = held_out("test", Role::Test).or(test_file);
        drop(all);

        if let Some(scaling) = Scaling::of_targets(&source, demands, task, &train)? {
            for set in std::iter::once(&mut train).chain(&mut validation).chain(&mut test) {
                set.scale_targets(&scaling)?;
            }
        }
        let mut data = Data {
            scaling: Scaling::of(&source, demands, &train.features)?,
            classes: encoding.classes,
            columns: if demands.columns.is_empty() {
                origin.feature_columns
            } else {
                demands.columns.clone()
            },
            train,
            test,
            validation,
            test_of_clients: split.test_of_clients.map(Arc::new),
            train_of_clients: split.train_of_clients,
            notes,
        };
        data.notes.extend(doubts::of(&data, &source, task, demands));
        Ok(data)
    }
}

fn encode(samples: &mut Samples, encoding: &Encoding) -> Result<Dataset> {
    let targets = encoding.encode(samples)?;
    Ok(Dataset::new(samples.features.clone(), targets, samples.owners.take()))
}

/// Lets go of the features, so that their dataset can fill its gaps without a copy.
fn into_origin(samples: Samples) -> Origin {
    samples.origin
}
