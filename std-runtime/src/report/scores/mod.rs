//! A model's scores on labelled rows: `evaluation.json`, and what `fedkern evaluate` prints.

mod json;
mod text;

use serde::{Deserialize, Serialize};

use crate::base::Result;
use crate::data::Dataset;
use crate::data::partition::Partition;
use crate::model::learner::{Assessment, ClassScore, Confusion, Rows};

/// A matrix of more classes than this is left out, since its size grows with their square.
const MAX_MATRIX_CLASSES: usize = 2048;
/// The assessments of a million clients at once would set a run's peak memory.
const CLIENTS_AT_ONCE: usize = 16 * 1024;

/// How a model does on some rows: on all, on each class and on each client's. What does not apply is `None`, and so is
/// a figure that is not finite. Shares are from 0 to 1.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Scores {
    /// The number of rows.
    pub samples: u64,
    /// Their mean loss, in the targets' original units.
    pub loss: Option<f64>,
    /// The share of right answers.
    pub accuracy: Option<f64>,
    /// The mean F1 of the classes that occur as a true or a predicted one.
    pub macro_f1: Option<f64>,
    /// A regression's mean absolute error, over all rows and targets.
    pub mae: Option<f64>,
    /// A row for each true class, with the number of its samples that were taken for each class. There is none for
    /// more than 2,048 classes, or if a sample has several labels.
    pub confusion: Option<Vec<Vec<u64>>>,
    /// The labels, in the order of the model's outputs. An output that has none is called by its number.
    pub classes: Option<Vec<String>>,
    /// The scores of each of those classes.
    pub per_class: Option<Vec<ClassScores>>,
    /// The scores on each client's rows. It is empty if the data names no clients.
    pub clients: Vec<ClientScores>,
    /// The mean of the lowest tenth of the clients' accuracies. The number of those clients is rounded up.
    pub worst_tenth_accuracy: Option<f64>,
}

/// How well a model tells one class from the others. A class that is neither there nor predicted has no scores. For
/// any other, a share of no rows is 0, as in scikit-learn.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ClassScores {
    /// What the data calls it.
    pub label: String,
    /// The rows that are of this class.
    pub samples: u64,
    /// The share of the rows taken for it that are of it.
    pub precision: Option<f64>,
    /// The share of its rows that were found.
    pub recall: Option<f64>,
    /// The harmonic mean of the two.
    pub f1: Option<f64>,
}

/// How a model does on one client's rows. The figures mean what those of [`Scores`] do.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ClientScores {
    /// What the data calls it.
    pub name: String,
    /// The number of its rows.
    pub samples: u64,
    /// Their mean loss.
    pub loss: Option<f64>,
    /// The share of right answers.
    pub accuracy: Option<f64>,
    /// The mean F1 of the classes that occur in its rows, as a true or a predicted one.
    pub macro_f1: Option<f64>,
    /// A regression's mean absolute error.
    pub mae: Option<f64>,
}

impl Scores {
    /// From the model's labels, and its assessment on all the rows.
    pub(crate) fn new(labels: &[String], whole: &Assessment, clients: Vec<ClientScores>) -> Self {
        let per_class = per_class(labels, &whole.classes());
        let classes = Vec::from_iter(per_class.iter().map(|class| class.label.clone()));
        let confusion = whole.confusion.as_ref().filter(|_| classes.len() <= MAX_MATRIX_CLASSES);
        let has_classes = !classes.is_empty();
        Self {
            samples: whole.score.rows(),
            loss: finite(Some(whole.score.loss())),
            accuracy: whole.score.accuracy(),
            macro_f1: whole.macro_f1(),
            mae: finite(whole.score.mae()),
            confusion: confusion.map(|confusion| dense(confusion, classes.len())),
            classes: has_classes.then_some(classes),
            per_class: has_classes.then_some(per_class),
            worst_tenth_accuracy: worst_tenth_mean(clients.iter().filter_map(|client| client.accuracy)),
            clients,
        }
    }
}

impl ClientScores {
    pub(crate) fn new(name: String, assessment: &Assessment) -> Self {
        Self {
            name,
            samples: assessment.score.rows(),
            loss: finite(Some(assessment.score.loss())),
            accuracy: assessment.score.accuracy(),
            macro_f1: assessment.macro_f1(),
            mae: finite(assessment.score.mae()),
        }
    }

    /// Those of each client that the dataset names, given a way to assess many sets of rows.
    pub(crate) fn of_owners(
        dataset: &Dataset,
        mut assess_each: impl FnMut(&[Rows]) -> Result<Vec<Assessment>>,
    ) -> Result<Vec<Self>> {
        let Some(names) = dataset.owner_names() else { return Ok(Vec::new()) };
        let clients = Partition::ByColumn.assign(dataset, names.len(), 0)?;
        let mut scores = Vec::with_capacity(names.len());
        for some in Vec::from_iter(clients.holders()).chunks(CLIENTS_AT_ONCE) {
            let sets = Vec::from_iter(some.iter().map(|&client| Rows::new(dataset, clients.rows(client))));
            for (&client, assessment) in some.iter().zip(assess_each(&sets)?) {
                scores.push(Self::new(names[client].clone(), &assessment));
            }
        }
        Ok(scores)
    }
}

/// How many of so many clients are their worst tenth.
pub(super) fn worst_tenth_len(clients: usize) -> usize {
    clients.div_ceil(10)
}

/// The mean of the lowest tenth of the clients' accuracies, if there are any.
pub(crate) fn worst_tenth_mean(accuracies: impl IntoIterator<Item = f64>) -> Option<f64> {
    let mut accuracies = Vec::from_iter(accuracies);
    accuracies.sort_by(f64::total_cmp);
    let worst = &accuracies[..worst_tenth_len(accuracies.len())];
    (!worst.is_empty()).then(|| super::units::mean(worst))
}

/// JSON has no other numbers.
fn finite(value: Option<f64>) -> Option<f64> {
    value.filter(|value| value.is_finite())
}

/// A model may have more outputs than labels. Those are listed up to the last that `occurs`.
fn per_class(labels: &[String], occurs: &[ClassScore]) -> Vec<ClassScores> {
    let count = occurs.last().map_or(0, |last| last.class as usize + 1).max(labels.len());
    let mut occurs = occurs.iter().peekable();
    let scores = |class: usize| {
        let score = occurs.next_if(|score| score.class as usize == class);
        ClassScores {
            label: labels.get(class).cloned().unwrap_or_else(|| class.to_string()),
            samples: score.map_or(0, |score| score.support),
            precision: score.map(ClassScore::precision),
            recall: score.map(ClassScore::recall),
            f1: score.map(ClassScore::f1),
        }
    };
    (0..count).map(scores).collect()
}

fn dense(confusion: &Confusion, classes: usize) -> Vec<Vec<u64>> {
    let mut rows = vec![vec![0; classes]; classes];
    for (class, predicted, count) in confusion.cells() {
        rows[class as usize][predicted as usize] = count;
    }
    rows
}
