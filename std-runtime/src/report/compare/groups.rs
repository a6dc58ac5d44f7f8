//! Groups runs that differ only by seed, and names each group by what sets it apart.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::Path;

use indexmap::{IndexMap, IndexSet};

use super::entries::Entry;
use crate::base::Result;
use crate::report::record::{Record, Settings, default_settings};
use crate::report::units::shortened;

const ALGORITHM: &str = "algorithm.name";
/// A longer value gets a number in labels.
const MAX_VALUE_LEN: usize = 32;

#[derive(Clone, Debug, Default)]
pub(super) struct Group {
    pub label: String,
    pub runs: Vec<Record>,
    /// The user's name for it, which its label starts with in place of the algorithm's.
    name: Option<String>,
    /// The `KEY=VALUE`s that a sweep gave its first run.
    swept: Vec<String>,
}

impl Group {
    /// Its runs differ in none but the seed.
    fn settings(&self) -> &Settings {
        &self.runs[0].settings
    }

    fn algorithm(&self) -> &str {
        self.runs[0].setting(ALGORITHM)
    }

    /// What a sweep set inside the value of that key, such as `model.layers.1.out=16`.
    fn swept_within(&self, key: &str) -> String {
        let is_within = |pair: &&str| pair.strip_prefix(key).is_some_and(|rest| rest.starts_with('.'));
        Vec::from_iter(self.swept.iter().map(String::as_str).filter(is_within)).join(", ")
    }
}

/// The groups, in the order of their first runs, and a sentence for each value that a label shows by its number.
pub(super) fn group(entries: Vec<Entry>) -> Result<(Vec<Group>, Vec<String>)> {
    let mut experiments = IndexSet::new();
    let mut experiment_of = |entry: &Entry| {
        let mut settings = BTreeMap::from_iter(entry.run.settings.clone());
        settings.remove("seed");
        experiments.insert_full(settings).0
    };
    let mut entries = Vec::from_iter(entries.into_iter().map(|entry| (experiment_of(&entry), entry)));
    settle_names(&mut entries);
    drop_copies(&mut entries);

    let mut repeats = HashMap::new();
    let mut groups = IndexMap::<_, Group>::new();
    for (experiment, Entry { run, name, mark }) in entries {
        // A run with the same seed, such as a fleet's beside its simulation, is no further sample.
        let sample = (experiment, name.clone(), run.setting("seed").to_owned());
        let repeat = repeats.entry(sample).and_modify(|count| *count += 1).or_insert(0);
        let swept = mark.map(|mark| mark.over).unwrap_or_default();
        let group = groups.entry((experiment, name.clone(), *repeat));
        group.or_insert(Group { name, swept, ..Group::default() }).runs.push(run);
    }
    let mut groups = Vec::from_iter(groups.into_values());
    let (labels, notes) = labels(&groups, &default_settings()?);
    groups.iter_mut().zip(labels).for_each(|(group, label)| group.label = shortened(&label, usize::MAX));
    Ok((groups, notes))
}

/// A run without a name takes one that was given to another seed of its experiment, or else its case's.
fn settle_names(entries: &mut [(usize, Entry)]) {
    let mut given = HashMap::new();
    for (experiment, entry) in entries.iter() {
        if let Some(name) = &entry.name {
            let (_, seeds) =
                given.entry((*experiment, entry.case())).or_insert((name.clone(), HashSet::new()));
            seeds.insert(entry.seed());
        }
    }
    for (experiment, entry) in entries.iter_mut().filter(|(_, entry)| entry.name.is_none()) {
        let named =
            given.get(&(*experiment, entry.case())).filter(|(_, seeds)| !seeds.contains(&entry.seed()));
        entry.name = named.map(|(name, _)| name.clone()).or(entry.case());
    }
}

/// Leaves out each copy that a sweep made of a run which is there under the same name.
fn drop_copies(entries: &mut Vec<(usize, Entry)>) {
    let sample = |(experiment, entry): &(usize, Entry)| (*experiment, entry.name.clone(), entry.seed());
    let mut seen = HashSet::<_>::from_iter(entries.iter().filter(|(_, entry)| !entry.is_copy()).map(sample));
    entries.retain(|pair| !pair.1.is_copy() || seen.insert(sample(pair)));
}

fn labels(groups: &[Group], defaults: &Settings) -> (Vec<String>, Vec<String>) {
    // A name explains all that sets its groups apart from others, so keys need only tell namesakes apart.
    let mut namesakes = HashMap::<_, Vec<&Group>>::new();
    groups.iter().for_each(|group| namesakes.entry(&group.name).or_default().push(group));
    let names_where = |is_so: &dyn Fn(&[&Group]) -> bool| -> HashSet<&Option<String>> {
        namesakes.iter().filter(|(_, groups)| is_so(groups)).map(|(&name, _)| name).collect()
    };

    let mixed = names_where(&|groups| groups.iter().any(|group| group.algorithm() != groups[0].algorithm()));
    let mut labels = Vec::from_iter(groups.iter().map(|group| match &group.name {
        Some(name) if mixed.contains(&group.name) => format!("{name}, {}", group.algorithm()),
        Some(name) => name.clone(),
        None => group.algorithm().into(),
    }));
    let mut notes = Vec::new();
    let keys: IndexSet<&String> = groups.iter().flat_map(|group| group.settings().keys()).collect();
    for key in keys.into_iter().filter(|key| *key != ALGORITHM && *key != "seed") {
        let names = names_where(&|groups| differs(key, groups, defaults));
        let shows_key = |group: &Group| names.contains(&group.name) && group.settings().contains_key(key);
        let showing = Vec::from_iter(groups.iter().filter(|group| shows_key(group)));
        let labels = labels.iter_mut().zip(groups).filter(|(_, group)| shows_key(group));
        for ((label, _), part) in labels.zip(label_parts(key, &showing, &mut notes)) {
            *label += &format!(", {part}");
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

/// What each group's label says of a key that they all have. A long value gets a number, and a note.
fn label_parts(key: &str, groups: &[&Group], notes: &mut Vec<String>) -> Vec<String> {
    let mut values = IndexSet::new();
    let indices = Vec::from_iter(groups.iter().map(|group| values.insert_full(&group.settings()[key]).0));
    if let Some(short) = short_forms(&values) {
        return indices.into_iter().map(|index| format!("{key}={}", short[index])).collect();
    }
    let mut meanings = HashMap::new();
    let sweep_explains = groups.iter().zip(&indices).all(|(group, index)| {
        let part = group.swept_within(key);
        !part.is_empty() && *meanings.entry((&group.name, part)).or_insert(index) == index
    });
    if sweep_explains {
        return groups.iter().map(|group| group.swept_within(key)).collect();
    }
    for (number, value) in (1..).zip(&values) {
        notes.push(shortened(&format!("{key} #{number} is {value}"), usize::MAX));
    }
    indices.into_iter().map(|index| format!("{key} #{}", index + 1)).collect()
}

/// A run's file leaves out the keys that it does not use. That alone is no difference if the others have the
/// default, or if the algorithms' names explain it.
fn differs(key: &str, groups: &[&Group], defaults: &Settings) -> bool {
    let values: HashSet<&String> = groups.iter().filter_map(|group| group.settings().get(key)).collect();
    if values.len() != 1 {
        return !values.is_empty();
    }
    let algorithms = |with_key: bool| -> HashSet<&str> {
        groups
            .iter()
            .filter(|group| group.settings().contains_key(key) == with_key)
            .map(|group| group.algorithm())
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
        let entry = |run| Entry { run, name: None, mark: None };
        let started = Instant::now();
        let (groups, _) = group((0..40_000).map(run).map(entry).collect()).unwrap();
        assert!(started.elapsed() < Duration::from_secs(30));
        assert_eq!(groups.len(), 20_000);
        assert_eq!(groups[3].label, "0, local.lr=1 (6)");
    }
}
