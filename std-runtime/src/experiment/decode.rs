//! Turns a TOML table into an experiment, and serde's complaints into advice.

use toml::{Table, Value};

use super::{Experiment, Problem};

/// What other frameworks call a key, and fedkern's name for the same thing.
const SYNONYMS: [(&str, &str); 11] = [
    ("batch_size", "batch"),
    ("learning_rate", "lr"),
    ("alpha", "concentration"),
    ("noise_multiplier", "noise"),
    ("clipping_norm", "clip"),
    ("max_grad_norm", "clip"),
    ("target_epsilon", "epsilon"),
    ("target_delta", "delta"),
    ("fraction", "share"),
    ("type", "kind"),
    ("top_k", "top"),
];

/// Under another heading these mean another thing: a model's `dropout` is not that of the clients.
const AMBIGUOUS: [&str; 12] = [
    "alpha", "clip", "count", "delta", "dropout", "epsilon", "group", "kind", "name", "noise", "scale",
    "share",
];

const UNKNOWN_FIELD: &str = "unknown field `";

/// What a key can start with.
const SECTIONS: [&str; 10] = [
    "",
    "data.",
    "clients.",
    "model.",
    "local.",
    "algorithm.",
    "pipeline.",
    "upload.",
    "privacy.",
    "attack.",
];

/// serde's words for a type, and the user's.
const TYPE_NAMES: [(&str, &str); 7] = [
    ("expected usize", "expected a whole number from 0"),
    ("expected u64", "expected a whole number from 0"),
    ("expected u32", "expected a whole number from 0 to 4294967295"),
    ("expected f32", "expected a number"),
    ("expected f64", "expected a number"),
    ("expected a sequence", "expected a list in [brackets]"),
    ("invalid type: unit variant, expected string only", "expected a string"),
];

pub(super) fn decode(table: &Table) -> Result<Experiment, Problem> {
    serde_path_to_error::deserialize(Value::Table(table.clone())).map_err(|error| {
        let key = error.path().to_string().replace('[', ".").replace(']', "");
        explain(key, error.inner().message())
    })
}

// serde hands over the right names only inside its message: "unknown field `a`, expected `b` or `c`".
fn explain(key: String, message: &str) -> Problem {
    let unknown = |what| {
        let (found, expected) = message.strip_prefix(what)?.rsplit_once("`, expected ")?;
        Some((found, Vec::from_iter(expected.split('`').skip(1).step_by(2).map(String::from))))
    };
    if let Some((found, known)) = unknown(UNKNOWN_FIELD) {
        let nearest = in_another_section(&key, found).or_else(|| nearest(found, &known));
        Problem::UnknownKey { key, nearest, known }
    } else if let Some((found, known)) = unknown("unknown variant `") {
        Problem::UnknownValue { key, value: found.into(), nearest: nearest(found, &known), known }
    } else {
        let reason =
            TYPE_NAMES.iter().fold(message.to_owned(), |text, (theirs, ours)| text.replace(theirs, ours));
        Problem::Invalid { key, reason }
    }
}

/// The one name that was meant. If two could have been, a guess would mislead.
fn nearest(found: &str, known: &[String]) -> Option<String> {
    let typed = letters(found);
    let only = |is_meant: &dyn Fn(&str) -> bool| {
        let mut meant = known.iter().filter(|name| is_meant(name));
        meant.next().filter(|_| meant.next().is_none()).cloned()
    };
    only(&|name| letters(name) == typed || SYNONYMS.contains(&(found, name)))
        .or_else(|| only(&|name| is_slip(&typed, &letters(name))))
}

/// A name without what people vary: letter case, and the marks between its words.
fn letters(name: &str) -> String {
    name.to_lowercase().replace(['_', '-', ' '], "")
}

/// Whether a letter was dropped, added, changed or swapped with the next; or two were, in a long name.
fn is_slip(typed: &str, name: &str) -> bool {
    // In a short name, one letter often makes another thing: `gelu`, `elu`, `nadam`, `mae`. So does any number.
    let is_jumbled = typed.len() == name.len() && name.chars().all(|letter| typed.contains(letter));
    let other_start = name.len() <= 4 && typed.chars().next() != name.chars().next() && !is_jumbled;
    let other_letter = name.len() <= 3 && typed.len() == name.len() && !is_jumbled;
    let other_number = !typed.matches(char::is_numeric).eq(name.matches(char::is_numeric));
    let slips = if name.len() < 10 { 1 } else { 2 };
    !(other_number || other_start || other_letter) && strsim::osa_distance(typed, name) <= slips
}

/// The full key of a `name` that is spelt right but stands under the wrong heading.
fn in_another_section(key: &str, name: &str) -> Option<String> {
    if key.starts_with("model.layers.") || key != name && AMBIGUOUS.contains(&name) {
        return None;
    }
    // serde lists no keys on request, so each section is offered this one in turn.
    let takes = |path: &String| {
        let table = format!("{path} = []").parse::<Table>();
        table.is_ok_and(|table| table.try_into::<Experiment>().err().is_none_or(|error| !is_unknown(&error)))
    };
    let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    SECTIONS.iter().map(|section| format!("{section}{name}")).find(takes).filter(|_| is_plain)
}

fn is_unknown(error: &toml::de::Error) -> bool {
    error.message().starts_with(UNKNOWN_FIELD)
}
