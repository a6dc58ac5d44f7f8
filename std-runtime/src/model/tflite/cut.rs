//! Where an int8 model's trunk ends and its float layers start.

use super::head;
use super::step::{Step, place};
use super::trunk::{self, Fault};
use crate::model::import::Refusal;

/// Both are `None` if the whole model runs in float.
#[derive(Default)]
pub(super) struct Cut {
    /// The trunk's last step.
    pub last_frozen: Option<usize>,
    pub trunk: Option<Vec<u8>>,
}

/// Cuts a model ahead of its `train_last` last layers with weights, and builds the trunk of what lies before.
pub(super) fn cut(steps: &[Step], train_last: usize, notes: &mut Vec<String>) -> Result<Cut, Refusal> {
    let layers = Vec::from_iter((0..steps.len()).filter(|&index| steps[index].has_weights()));
    let frozen = &layers[..layers.len().saturating_sub(train_last.max(1))];
    if frozen.iter().all(|&layer| steps[layer].quantisation.is_none()) {
        return Ok(Cut::default());
    }
    let layers_after = |step: usize| layers.iter().filter(|&&layer| layer > step).count();

    let first_trained = layers[frozen.len()];
    let mut last = narrow_before(steps, first_trained);
    let in_float = layers_after(last) - (layers.len() - frozen.len());
    if in_float > 0 {
        notes.push(format!(
            "{} lies inside a block of branches, so the int8 part ends where that block starts, \
             and {in_float} of the frozen layers run in float",
            place(steps[first_trained].operator)
        ));
    }
    while layers_after(last) < layers.len() {
        let faults = match trunk::build(&steps[..=last]) {
            Ok(trunk) => return Ok(Cut { last_frozen: Some(last), trunk: Some(trunk) }),
            Err(faults) => faults,
        };
        let earlier = narrow_before(steps, faults[0].step);
        if layers_after(earlier) > layers_after(last) {
            return Err(refusal(steps, faults, earlier, layers_after(earlier)));
        }
        // No layer with weights leaves the trunk this way.
        let step = &steps[faults[0].step];
        notes.push(format!("the int8 part ends ahead of its {} at {}", step.name, place(step.operator)));
        last = earlier;
    }
    Ok(Cut::default())
}

/// The last step ahead of that one whose output is all that later steps read.
fn narrow_before(steps: &[Step], step: usize) -> usize {
    let mut earliest_read = usize::MAX;
    for index in (1..steps.len()).rev() {
        earliest_read = steps[index].inputs.iter().copied().fold(earliest_read, usize::min);
        if index <= step && earliest_read == index - 1 {
            return earliest_read;
        }
    }
    0
}

/// Refuses what a trunk lacks. If the model could be cut after the step `earlier`, it names the `train_last` for that.
fn refusal(steps: &[Step], faults: Vec<Fault>, earlier: usize, train_last: usize) -> Refusal {
    let advice = match head::import(steps, Some(earlier)) {
        Ok(_) => format!("train_last = {train_last} would run it in float"),
        Err(_) => "nor can the model run in float from there on".into(),
    };
    let advised = |Fault { step, reason }| steps[step].unsupported(format!("{reason}; {advice}"));
    Refusal::Operators(faults.into_iter().map(advised).collect())
}
