//! Notes on prepared data that trains without an error, but is probably not what the user meant.

use std::collections::HashSet;

use super::categories::lookalikes;
use super::samples::{Field, Origin};
use super::{Data, Dataset, Demands, HoldOut, Scaling, Source, Task};
use crate::base::listed;

/// A new network's outputs are near 1, so targets of this size give it losses in the thousands.
const LARGE_TARGET: f32 = 50.0;

/// Colour and transparency.
const MOST_IMAGE_CHANNELS: usize = 4;

/// A first axis looks like time if it has this many steps, and `STEPS_PER_CHANNEL` for each entry of the last.
const LEAST_STEPS: usize = 8;
const STEPS_PER_CHANNEL: usize = 3;

/// The first row of a test file whose label the training file lacks.
pub(super) fn unseen_label(train: &Dataset, test: &Dataset, origin: &Origin) -> Option<String> {
    let seen: HashSet<&u32> = train.classes()?.iter().collect();
    let row = test.classes()?.iter().position(|class| !seen.contains(class))?;
    let place = origin.place(row, Field::Label(0));
    Some(format!("{place}: no training row has this label; correct it, or add such rows to train on"))
}

/// The classes of the training file that one of the sets that were cut from it lacks.
pub(super) fn absent_classes(all: &Dataset, set: &Dataset, name: &str, classes: &[String]) -> Option<String> {
    let mut is_absent = vec![false; classes.len()];
    all.classes()?.iter().for_each(|&class| is_absent[class as usize] = true);
    set.classes()?.iter().for_each(|&class| is_absent[class as usize] = false);
    let absent = classes.iter().zip(is_absent).filter(|&(_, is_absent)| is_absent);
    let absent = Vec::from_iter(absent.map(|(class, _)| class.clone()));
    (!absent.is_empty()).then(|| {
        format!(
            "the {name} set has no sample of {}; see `data.hold_out` for other ways to cut it",
            listed(&absent)
        )
    })
}

/// What can be said once all is prepared.
pub(super) fn of(data: &Data, source: &Source, task: Task, demands: &Demands) -> Vec<String> {
    let clients = data.train.owner_names().unwrap_or_default();
    let doubts = [
        in_two_cases("labels", &data.classes),
        in_two_cases("clients", clients),
        large_targets(&data.train, task, demands),
        channels_last(data.train.shape(), source, demands),
        same_clients(data, source),
    ];
    doubts.into_iter().flatten().collect()
}

fn in_two_cases(what: &str, names: &[String]) -> Option<String> {
    let [first, second] = lookalikes(names)?;
    Some(format!("the {what} {first:?} and {second:?} differ only in letter case, and count as two"))
}

fn large_targets(train: &Dataset, task: Task, demands: &Demands) -> Option<String> {
    if !train.is_regression(task) || train.target_scaling().is_some() || demands.target_scaling.is_some() {
        return None;
    }
    let Scaling { mean, std } = Scaling::measure_targets(train);
    let (mean, std) = mean.into_iter().zip(std).find(|(mean, std)| mean.hypot(*std) >= LARGE_TARGET)?;
    Some(format!(
        "a target has the mean {mean:.1} and the deviation {std:.1}, on which training is slow or diverges; set \
         `data.normalize_targets = true`"
    ))
}

fn channels_last(shape: &[usize], source: &Source, demands: &Demands) -> Option<String> {
    let is_told = source.channels_last || source.window.is_some() || source.shape.is_some();
    let is_settled = is_told || demands.shape.is_some() || demands.has_channels_last;
    let looks_last = match *shape {
        [steps, channels] => steps >= LEAST_STEPS.max(STEPS_PER_CHANNEL * channels),
        [height, width, channels] => {
            channels <= MOST_IMAGE_CHANNELS && height.min(width) > MOST_IMAGE_CHANNELS
        }
        _ => false,
    };
    (looks_last && !is_settled).then(|| {
        format!(
            "samples of shape {shape:?} look as if their channels came last, but the model takes them as {} channels; \
             set `data.channels_last = true`, or `data.shape = {shape:?}` if that is meant",
            shape[0]
        )
    })
}

fn same_clients(data: &Data, source: &Source) -> Option<String> {
    let trained: HashSet<&String> = data.train.owner_names()?.iter().collect();
    let tested = data.test.as_ref()?.owner_names()?;
    let shared = tested.iter().filter(|name| trained.contains(name)).count();
    // One person's data can be tested on nobody else.
    if shared == 0 || trained.len() == 1 || source.hold_out_rule() == HoldOut::EachClient {
        return None;
    }
    let first_step = if source.test.is_some() { "remove `data.test` and " } else { "" };
    Some(format!(
        "{shared} of the test set's {} clients are in the training set too, so its score flatters the model; {first_step}\
         set `data.hold_out = \"clients\"` to test on others, or \"each_client\" to score each on its own last rows",
        tested.len()
    ))
}
