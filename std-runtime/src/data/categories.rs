//! Columns of names, such as labels and clients, numbered in sorted order.

use std::collections::HashMap;
use std::hash::Hash;

use unicode_normalization::UnicodeNormalization;

use super::gaps::is_missing;

/// A column of names.
#[derive(Clone, Debug)]
pub(super) struct Categories {
    /// Each name that occurs, once, sorted: as numbers, if all are.
    pub names: Vec<String>,
    /// Each row's index into `names`, or [`Self::MISSING`].
    pub codes: Vec<u32>,
}

impl Categories {
    const MISSING: u32 = u32::MAX;

    /// Numbers a column of keys. Only the distinct ones are spelled out.
    pub fn new<K: Hash + Eq>(keys: impl IntoIterator<Item = K>, spell: impl Fn(K) -> String) -> Self {
        Self::with_gaps(keys, spell, is_missing)
    }

    /// The same, where `is_missing` says which names stand for none.
    pub fn with_gaps<K: Hash + Eq>(
        keys: impl IntoIterator<Item = K>,
        spell: impl Fn(K) -> String,
        is_missing: impl Fn(&str) -> bool,
    ) -> Self {
        let mut ids = HashMap::new();
        let mut id_of = |key| {
            let next = ids.len() as u32;
            *ids.entry(key).or_insert(next)
        };
        let mut codes: Vec<u32> = keys.into_iter().map(&mut id_of).collect();

        let mut code_of_id = vec![Self::MISSING; ids.len()];
        let mut distinct: Vec<(Option<f64>, String, u32)> = ids
            .into_iter()
            .map(|(key, id)| (canonical(&spell(key)), id))
            .filter(|(name, _)| !is_missing(name))
            .map(|(name, id)| (name.parse().ok(), name, id))
            .collect();
        let all_numbers = distinct.iter().all(|(number, ..)| number.is_some());
        distinct.sort_unstable_by(|a, b| match (a.0, b.0) {
            (Some(left), Some(right)) if all_numbers => left.total_cmp(&right).then_with(|| a.1.cmp(&b.1)),
            _ => a.1.cmp(&b.1),
        });

        let mut names = Vec::new();
        for (_, name, id) in distinct {
            if names.last() != Some(&name) {
                names.push(name);
            }
            code_of_id[id as usize] = names.len() as u32 - 1;
        }
        codes.iter_mut().for_each(|code| *code = code_of_id[*code as usize]);
        Self { names, codes }
    }

    pub fn of_numbers(numbers: &[f64]) -> Self {
        Self::new(numbers.iter().map(|number| number.to_bits()), |bits| f64::from_bits(bits).to_string())
    }

    /// That many rows of one name.
    pub fn repeated(name: &str, rows: usize) -> Self {
        Self { names: vec![canonical(name)], codes: vec![0; rows] }
    }

    /// The rows of one column after another.
    pub fn joined(parts: &[Self]) -> Self {
        let names = parts.iter().flat_map(|part| &part.names);
        let all = Self::with_gaps(names, String::clone, |_| false);
        let mut codes = Vec::with_capacity(parts.iter().map(|part| part.codes.len()).sum());
        let mut new_codes = &all.codes[..];
        for part in parts {
            let new_code = |&code: &u32| if code == Self::MISSING { code } else { new_codes[code as usize] };
            codes.extend(part.codes.iter().map(new_code));
            new_codes = &new_codes[part.names.len()..];
        }
        Self { names: all.names, codes }
    }

    pub fn has_gaps(&self) -> bool {
        self.codes.contains(&Self::MISSING)
    }

    pub fn is_missing(&self, row: usize) -> bool {
        self.codes[row] == Self::MISSING
    }

    pub fn first_row_of(&self, code: usize) -> usize {
        self.codes.iter().position(|&other| other as usize == code).expect("every name occurs")
    }

    /// These rows, numbered afresh so that every name still occurs.
    pub fn select(&self, rows: &[u32]) -> Self {
        let name = |code: u32| self.names.get(code as usize).cloned().unwrap_or_default();
        Self::with_gaps(rows.iter().map(|&row| self.codes[row as usize]), name, str::is_empty)
    }
}

/// One spelling for `1`, ` 01`, `1.0` and `1e0`. Words stay as they are, but for how accents are encoded.
pub(super) fn canonical(name: &str) -> String {
    let name = name.trim();
    match (name.parse::<i128>(), name.parse::<f64>()) {
        (Ok(whole), _) => whole.to_string(),
        // Larger numbers would lose digits, and two names could become one. Adding 0 turns −0 into 0.
        (_, Ok(number)) if number.abs() < 1e15 => (number + 0.0).to_string(),
        _ => name.nfc().collect(),
    }
}

/// Whether two lists have the same names in the same order, however their numbers are spelt.
pub(crate) fn are_same_names(ours: &[String], theirs: &[String]) -> bool {
    ours.iter().map(|name| canonical(name)).eq(theirs.iter().map(|name| canonical(name)))
}

/// Two names that differ only in letter case, and so may be meant as one.
pub(super) fn lookalikes(names: &[String]) -> Option<[&str; 2]> {
    let mut seen = HashMap::new();
    names.iter().find_map(|name| Some([seen.insert(name.to_lowercase(), name.as_str())?, name]))
}
