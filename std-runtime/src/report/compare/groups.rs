//! Groups runs that differ only by seed, and names each group by what sets it apart.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::Path;

use indexmap::{IndexMap, IndexSet};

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
}

impl Group {
    /// Its runs differ in none but the seed.
    fn settings(&self) -> &Settings {
        &self.runs[0].settings
    }

    fn algorithm(&self) -> &str {
        self.runs[0].setting(ALGORITHM)
    }
}

/// The groups, in the order of their first runs, and a sentence for each value that a label shows by its number.
pub(super) fn group(runs: Vec<Record>) -> Result<(Vec<Group>, Vec<String>)> {
    let mut experiments = IndexSet::new();
    let mut repeats = HashMap::new();
    let mut groups = IndexMap::<_, Vec<Record>>::new();
    for run in runs {
        let mut settings = BTreeMap::from_iter(run.settings.clone());
        let seed = settings.remove("seed");
        let (experiment, _) = experiments.insert_full(settings);
        // A run with the same seed, such as a fleet's beside its simulation, is no further sample.
        let repeat = repeats.entry((experiment, seed)).and_modify(|count| *count += 1).or_insert(0);
        groups.entry((experiment, *repeat)).or_default().push(run);
    }
    let mut groups = Vec::from_iter(groups.into_values().map(|runs| Group { label: String::new(), runs }));
    let (labels, notes) = labels(&groups, &default_settings()?);
    groups.iter_mut().zip(labels).for_each(|(group, label)| group.label = shortened(&label, usize::MAX));
    Ok((groups, notes))
}

fn labels(groups: &[Group], defaults: &Settings) -> (Vec<String>, Vec<String>) {
    let mut labels = Vec::from_iter(groups.iter().map(|group| group.algorithm().to_owned()));
    let mut notes = Vec::new();
    let keys: IndexSet<&String> = groups.iter().flat_map(|group| group.settings().keys()).collect();
    for key in
        keys.into_iter().filter(|key| *key != ALGORITHM && *key != "seed" && differs(key, groups, defaults))
    {
        let values: IndexSet<&String> = groups.iter().filter_map(|group| group.settings().get(key)).collect();
        let short = short_forms(&values);
        for (number, value) in (1..).zip(&values).filter(|_| short.is_none()) {
            notes.push(shortened(&format!("{key} #{number} is {value}"), usize::MAX));
        }
        for (label, group) in labels.iter_mut().zip(groups) {
            let Some(index) = group.settings().get(key).and_then(|value| values.get_index_of(value)) else {
                continue;
            };
            *label += &match &short {
                Some(short) => format!(", {key}={}", short[index]),
                None => format!(", {key} #{}", index + 1),
            };
        }
    }
    let mut seen = HashSet::new();
    let shared: HashSet<&String> = labels.iter().filter(|label| !seen.insert(*label)).collect();
    let distinct = labels.iter().zip(groups).map(|(label, group)| {
        if shared.contains(label) {
            format!("{label} ({})", group.runs[0].folder.display())
        } else {
            label.clone()
        }
    });
    (distinct.collect(), notes)
}

/// A run's file leaves out the keys that it does not use. That alone is no difference if the others have the
/// default, or if the algorithms' names explain it.
fn differs(key: &str, groups: &[Group], defaults: &Settings) -> bool {
    let values: HashSet<&String> = groups.iter().filter_map(|group| group.settings().get(key)).collect();
    if values.len() > 1 {
        return true;
    }
    let algorithms = |with_key: bool| -> HashSet<&str> {
        groups
            .iter()
            .filter(|group| group.settings().contains_key(key) == with_key)
            .map(Group::algorithm)
            .collect()
    };
    let having = algorithms(true);
    let is_explained = |lacking: &str| {
        let draws_no_cohort = ["central", "gossip"].contains(&lacking) && key.starts_with("clients.");
        !having.contains(lacking) && (key.starts_with("algorithm.") || draws_no_cohort)
    };
    let is_default = defaults.get(key).is_some_and(|default| values.contains(default));
    !is_default && !algorithms(false).into_iter().all(is_explained)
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

#[cfg(test)]
mod tests {
    use std::time::{Duration, Instant};

    use super::*;

    /// Comparing each pair of them would take minutes.
    #[test]
    fn many_runs_are_grouped_in_linear_time() {
        let run = |number: u32| {
            let settings = [(ALGORITHM, 0), ("rounds", 3), ("local.lr", number / 4), ("seed", number % 2)];
            Record {
                folder: number.to_string().into(),
                experiment: String::new(),
                settings: settings.into_iter().map(|(key, value)| (key.into(), value.to_string())).collect(),
                metrics: Vec::new(),
                summary: None,
            }
        };
        let started = Instant::now();
        let (groups, _) = group((0..40_000).map(run).collect()).unwrap();
        assert!(started.elapsed() < Duration::from_secs(30));
        assert_eq!(groups.len(), 20_000);
        assert_eq!(groups[3].label, "0, local.lr=1 (6)");
    }
}
