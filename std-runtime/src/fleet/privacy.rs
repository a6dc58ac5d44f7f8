//! What a private run asks of a fleet's rules, and tells its operator.

use std::path::Path;

use super::Rules;
use super::secret::KeptSecret;
use crate::base::disk::others_can_read;
use crate::base::{Error, Result};
use crate::experiment::{Guarantee, Setup};
use crate::round::NoisePlace;

/// With no answers needed, a round never goes into overtime, where anyone could join it.
pub(super) fn check_rules(rules: &Rules) -> Result<()> {
    match rules.min_answers {
        0 => Ok(()),
        count => Err(Error::fleet(format_args!(
            "`--min-answers` is {count}, but must be 0 in a private run: a round that waited for answers would go to \
             devices that were not drawn, and its end would tell that some had come"
        ))),
    }
}

/// What the operator of the run in that folder must know, for the guarantee of all its rounds to hold.
pub(super) fn notes(guarantee: &Guarantee, setup: &Setup, rules: &Rules, folder: &Path) -> Vec<String> {
    let Guarantee { delta, noise, place, .. } = *guarantee;
    let epsilon = Guarantee::rounded_up(guarantee.epsilon);
    let cost = format!("the whole run spends an epsilon of {epsilon} at a delta of {delta:e}");
    let scaling = setup.measures_scaling.then(|| {
        "the model is saved with a scaling that was computed from the rows, which epsilon does not cover; give \
         `data.mean` and `data.std`, and do without `data.normalize_targets`"
            .to_owned()
    });
    if place == NoisePlace::Device {
        let cost = format!(
            "{cost}; devices add a noise of {noise:.3} themselves, and decline if their budgets do not allow that"
        );
        return [cost].into_iter().chain(scaling).collect();
    }
    let secret = KeptSecret::path_in(folder);
    let mut notes =
        vec![format!("{cost}, on the model alone; publish neither the logs nor {}", secret.display())];
    notes.extend(scaling);
    if rules.keys.is_empty() || rules.allow_plain {
        notes.push(
            "a plain link shows each update, without noise, to whoever reaches it; see `--key-file`".into(),
        );
    }
    if others_can_read(&secret) {
        notes.push(format!(
            "others can read {}, which the noise follows; give it the mode 600",
            secret.display()
        ));
    }
    notes
}
