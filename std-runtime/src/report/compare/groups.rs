//! Groups runs that differ only by seed, and names each group by what sets it apart.

use std::path::Path;

use indexmap::IndexSet;

use crate::base::Result;
use crate::report::record::{Record, Settings, default_settings};
use crate::report::units::shortened;

const ALGORITHM: &str = "algorithm.name";
/// A longer value gets a number in labels.
const MAX_VALUE_LEN: usize = 32;

#[derive(Clone, Debug)]
pub(super) struct Group {
    pub label: String,
    pub runs: Vec<Record>,
    /// All but the seed.
    settings: Settings,
}

/// The groups, in the order of their first runs, and a sentence for each value that a label shows by its number.
pub(super) fn group(runs: Vec<Record>) -> Result<(Vec<Group>, Vec<String>)> {
    let mut groups: Vec<Group> = Vec::new();
    for run in runs {
        let mut settings = run.settings.clone();
        settings.shift_remove("seed");
        // A run with the same seed, such as a fleet's beside its simulation, is no further sample.
        let is_new_seed =
            |group: &Group| group.runs.iter().all(|other| other.setting("seed") != run.setting("seed"));
        match groups.iter_mut().find(|group| group.settings == settings && is_new_seed(group)) {
            Some(group) => group.runs.push(run),
            None => groups.push(Group { label: String::new(), runs: vec![run], settings }),
        }
    }
    let (labels, notes) = labels(&groups, &default_settings()?);
    groups.iter_mut().zip(labels).for_each(|(group, label)| group.label = shortened(&label, usize::MAX));
    Ok((groups, notes))
}

fn labels(groups: &[Group], defaults: &Settings) -> (Vec<String>, Vec<String>) {
    let mut labels = Vec::from_iter(groups.iter().map(|group| group.runs[0].setting(ALGORITHM).to_owned()));
    let mut notes = Vec::new();
    let keys: IndexSet<&String> = groups.iter().flat_map(|group| group.settings.keys()).collect();
    for key in keys.into_iter().filter(|key| *key != ALGORITHM && differs(key, groups, defaults)) {
        let values: IndexSet<&String> = groups.iter().filter_map(|group| group.settings.get(key)).collect();
        let short = short_forms(&values);
        for (number, value) in (1..).zip(&values).filter(|_| short.is_none()) {
            notes.push(shortened(&format!("{key} #{number} is {value}"), usize::MAX));
        }
        for (label, group) in labels.iter_mut().zip(groups) {
            let Some(index) = group.settings.get(key).and_then(|value| values.get_index_of(value)) else {
                continue;
            };
            *label += &match &short {
                Some(short) => format!(", {key}={}", short[index]),
                None => format!(", {key} #{}", index + 1),
            };
        }
    }
    let distinct = labels.iter().zip(groups).map(|(label, group)| {
        let is_shared = labels.iter().filter(|other| *other == label).count() > 1;
        if is_shared { format!("{label} ({})", group.runs[0].folder.display()) } else { label.clone() }
    });
    (distinct.collect(), notes)
}

/// A run's file leaves out the keys that it does not use. That alone is no difference if the others have the
/// default, or if the algorithms' names explain it.
fn differs(key: &str, groups: &[Group], defaults: &Settings) -> bool {
    let differ = |a: &Group, b: &Group| match (a.settings.get(key), b.settings.get(key)) {
        (Some(ours), Some(theirs)) => ours != theirs,
        (Some(ours), None) => {
            let (own, other) = (a.runs[0].setting(ALGORITHM), b.runs[0].setting(ALGORITHM));
            let draws_no_cohort = ["central", "gossip"].contains(&other) && key.starts_with("clients.");
            let is_explained = own != other && (key.starts_with("algorithm.") || draws_no_cohort);
            !is_explained && defaults.get(key) != Some(ours)
        }
        (None, _) => false,
    };
    groups.iter().any(|a| groups.iter().any(|b| differ(a, b)))
}

/// The values, with paths cut to their last part, if they are then short and still distinct.
fn short_forms<'a>(values: &IndexSet<&'a String>) -> Option<IndexSet<&'a str>> {
    let short = |value: &&'a String| match Path::new(value.as_str()) {
        path if path.is_absolute() => path.file_name().and_then(|name| name.to_str()).unwrap_or(value),
        _ => value.as_str(),
    };
    let forms: IndexSet<&str> = values.iter().map(short).collect();
    (forms.len() == values.len() && forms.iter().all(|form| form.chars().count() <= MAX_VALUE_LEN))
        .then_some(forms)
}
