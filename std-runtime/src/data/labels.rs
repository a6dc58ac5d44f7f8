//! What labels mean to a model: classes, one-hot rows or values.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};

use super::categories::{Categories, canonical};
use super::dataset::{MAX_CLASSES, Targets};
use super::samples::{Field, Labels, Samples};
use super::{DataError, Result, Target};
use crate::base::{clipped, listed};

/// A model's loss and the width of its output, which decide what the labels mean.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Task {
    /// `cross_entropy`: a label is a class.
    Classes {
        /// The most classes that there can be.
        outputs: usize,
    },
    /// `mse`: a number for each output, or one class, which becomes a one-hot row.
    Values {
        /// The numbers that the model predicts.
        outputs: usize,
    },
    /// `bce_with_logits`: as `Values`, from 0 to 1. With one output, two words are 0 and 1.
    Binary {
        /// The probabilities that the model predicts.
        outputs: usize,
    },
}

/// How labels become targets. The training file decides, and the test file follows.
pub(super) struct Encoding {
    task: Task,
    target: Target,
    /// Empty if the labels are values.
    pub classes: Vec<String>,
}

impl Task {
    fn outputs(self) -> usize {
        let (Self::Classes { outputs } | Self::Values { outputs } | Self::Binary { outputs }) = self;
        outputs
    }

    fn max_classes(self) -> usize {
        match self {
            Self::Values { outputs: 1 } | Self::Binary { outputs: 1 } => 2,
            _ => self.outputs(),
        }
    }

    pub(super) fn check_classes(self, given: &[String]) -> Result<()> {
        let room = self.max_classes();
        let problem = || format!("lists {} classes, but the model tells {room} apart", given.len());
        if given.len() > room { Err(DataError::setting("data.classes", problem())) } else { Ok(()) }
    }

    fn takes_as_values(self, labels: &Labels) -> bool {
        match (self, labels) {
            (Self::Classes { .. }, _) => false,
            (Self::Binary { outputs: 1 }, Labels::Words(_)) => false,
            // Plain 0 and 1 are the same targets either way, and as classes they can be partitioned by.
            (Self::Binary { outputs: 1 }, Labels::Numbers { values, width: 1 }) => {
                values.iter().any(|&label| label != 0.0 && label != 1.0)
            }
            _ => labels.width() > 1 || self.outputs() == 1,
        }
    }
}

impl Encoding {
    pub fn new(task: Task, given: &[String], train: &Samples, notes: &mut Vec<String>) -> Result<Self> {
        if task.outputs() == 0 {
            return Err(DataError::setting("model.layers", "must end in at least one output"));
        }
        let room = task.max_classes();
        task.check_classes(given)?;
        let classes = if !given.is_empty() {
            given.to_vec()
        } else if task.takes_as_values(&train.labels) {
            Vec::new()
        } else {
            find_classes(train, room, notes)?
        };
        if (1..room).contains(&classes.len()) {
            notes.push(format!(
                "the model tells {room} classes apart, but there are only {}",
                listed(&classes)
            ));
        }
        Ok(Self { task, target: Target::Label, classes })
    }

    /// For samples of `width` values that are their own targets.
    pub fn of_input(task: Task, width: usize) -> Result<Self> {
        if task != (Task::Values { outputs: width }) {
            let problem =
                format!("is \"input\", which needs mse and an output for each of the {width} features");
            return Err(DataError::setting("data.target", problem));
        }
        Ok(Self { task, target: Target::Input, classes: Vec::new() })
    }

    pub fn encode(&self, samples: &Samples) -> Result<Targets> {
        if self.target == Target::Input {
            return Ok(Targets::Input);
        }
        if self.classes.is_empty() {
            return self.values(samples);
        }
        let width = if matches!(self.task, Task::Classes { .. }) { 1 } else { self.task.outputs() };
        Ok(Targets::Classes { classes: self.class_indices(samples)?, width })
    }

    fn class_indices(&self, samples: &Samples) -> Result<Vec<u32>> {
        let labels = as_categories(samples)?;
        let index: HashMap<String, u32> =
            self.classes.iter().map(|class| canonical(class)).zip(0..).collect();
        let class_of_code: Vec<Option<u32>> =
            labels.names.iter().map(|name| index.get(name).copied()).collect();
        let class = |(row, &code): (usize, &u32)| {
            class_of_code[code as usize].ok_or_else(|| DataError::UnknownLabel {
                place: samples.origin.place(row, Field::Label(0)),
                label: clipped(&labels.names[code as usize]),
                names: listed(&self.classes),
            })
        };
        labels.codes.iter().enumerate().map(class).collect()
    }

    fn values(&self, samples: &Samples) -> Result<Targets> {
        let width = self.task.outputs();
        check_width(samples, width)?;
        let values = match &samples.labels {
            Labels::Numbers { values, .. } => Cow::from(values),
            Labels::Words(words) => {
                let number = |(row, &code): (usize, &u32)| {
                    let word = &words.names[code as usize];
                    word.parse().ok().filter(|&number| (number as f32).is_finite()).ok_or_else(|| {
                        DataError::NotANumber {
                            place: samples.origin.place(row, Field::Label(0)),
                            text: clipped(word),
                            advice: "correct it or, if the labels are classes, give the model an output for each",
                        }
                    })
                };
                words.codes.iter().enumerate().map(number).collect::<Result<Vec<f64>>>()?.into()
            }
        };
        if let Task::Binary { .. } = self.task
            && let Some(at) = values.iter().position(|value| !(0.0..=1.0).contains(value))
        {
            return Err(DataError::LabelOutOfRange {
                place: samples.origin.place(at / width, Field::Label(at % width)),
                label: values[at],
                advice: "bce_with_logits takes 0 to 1, or two labels listed in data.classes",
            });
        }
        Ok(Targets::Values { values: values.iter().map(|&value| value as f32).collect(), width })
    }
}

/// Whole numbers below `room` are class indices; any other labels are numbered in sorted order.
fn find_classes(train: &Samples, room: usize, notes: &mut Vec<String>) -> Result<Vec<String>> {
    if room > MAX_CLASSES as usize {
        let problem = format!("end in {room} outputs, but the limit is {MAX_CLASSES} classes");
        return Err(DataError::setting("model.layers", problem));
    }
    let labels = as_categories(train)?;
    let names = &labels.names;
    let is_index = |code: usize| names[code].parse().is_ok_and(|index: usize| index < room);
    let mut counts = vec![0_u32; names.len()];
    labels.codes.iter().for_each(|&code| counts[code as usize] += 1);
    // A slip of the pen is rare, so that is the label to show.
    let Some(odd) = (0..names.len()).rev().filter(|&code| !is_index(code)).min_by_key(|&code| counts[code])
    else {
        return Ok((0..room).map(|index| index.to_string()).collect());
    };
    let place = |code| train.origin.place(labels.first_row_of(code), Field::Label(0));
    if names.len() > room {
        return Err(DataError::TooManyClasses {
            place: place(odd),
            label: clipped(&names[odd]),
            classes: names.len(),
            names: listed(names),
            outputs: room,
        });
    }
    let names = as_written(names, &train.origin.label_cells);
    let is_number = |name: &String| name.parse::<f64>().is_ok();
    if names.iter().any(is_number) {
        let why = match names.iter().position(|name| !is_number(name)) {
            Some(word) => {
                format!("{}: {:?} is text among the labels' numbers", place(word), clipped(&names[word]))
            }
            None => format!("the labels are not all below {room}"),
        };
        notes.push(format!("{why}, so they are numbered in order: {}", listed(&names)));
    }
    Ok(names)
}

/// Gives each number back its spelling, such as `007` or `+1`, unless `cells` have several for it.
fn as_written(names: &[String], cells: &csv::StringRecord) -> Vec<String> {
    let distinct: HashSet<&str> = cells.iter().map(str::trim).collect();
    let mut spellings = HashMap::<_, Vec<_>>::new();
    for cell in distinct.into_iter().filter(|cell| cell.parse::<f64>().is_ok()) {
        spellings.entry(canonical(cell)).or_default().push(cell);
    }
    let written = |name: &String| match spellings.get(name).map(Vec::as_slice) {
        Some(&[only]) => only.into(),
        _ => name.clone(),
    };
    names.iter().map(written).collect()
}

fn as_categories(samples: &Samples) -> Result<Cow<'_, Categories>> {
    check_width(samples, 1)?;
    Ok(match &samples.labels {
        Labels::Numbers { values, .. } => Cow::Owned(Categories::of_numbers(values)),
        Labels::Words(words) => Cow::Borrowed(words),
    })
}

fn check_width(samples: &Samples, expected: usize) -> Result<()> {
    match samples.labels.width() {
        found if found == expected => Ok(()),
        found => Err(DataError::LabelWidth { place: samples.origin.file.clone(), found, expected }),
    }
}
