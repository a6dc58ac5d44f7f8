//! The one spelling of an experiment, which is saved beside a run and decides equality.

use std::path::Path;

use toml::{Table, Value};

use super::{Experiment, ExperimentError, Problem, overrides};
use crate::data::Target;

impl Experiment {
    /// A file that repeats this run from any folder: defaults filled in, paths absolute, unused keys left out.
    ///
    /// It fails if a path is not UTF-8.
    pub fn to_toml(&self) -> Result<String, ExperimentError> {
        Ok(lines(&self.canonical()?))
    }

    pub(crate) fn canonical(&self) -> Result<Table, ExperimentError> {
        let mut full = self.clone();
        full.make_paths_absolute(Path::new("."))?;
        full.local.epochs = full.local.passes();
        // By way of text, where an f32 has its shortest form: as a table's f64, 0.05 is 0.05000000074505806.
        let text = toml::to_string(&full).map_err(unwritable)?;
        let mut table = text.parse().map_err(unwritable)?;
        for (key, _) in self.unused() {
            overrides::remove(&mut table, key);
        }
        self.keep_open_keys_open(&mut table);
        Ok(table)
    }

    /// A default that `model.from` or `data.target` would change must not be written as if it had been asked for.
    fn keep_open_keys_open(&self, table: &mut Table) {
        let has_file = self.model.from.is_some();
        let depends =
            [("model.loss", has_file || self.data.target == Target::Input), ("data.normalize", has_file)];
        for (key, _) in depends.into_iter().filter(|&(key, depends)| depends && !self.gives(key)) {
            overrides::remove(table, key);
        }
        // Elsewhere it is left out, as it was before there was such a key.
        if has_file
            && self.gives("data.target")
            && let Some(Value::Table(data)) = table.get_mut("data")
        {
            data.entry("target").or_insert("label".into());
        }
    }
}

/// The values of a file's sections, and those above them, by their dotted keys.
pub(crate) fn dotted(table: Table) -> Table {
    let mut keys = Table::new();
    for (name, value) in table {
        match value {
            Value::Table(section) => {
                keys.extend(dotted(section).into_iter().map(|(key, value)| (format!("{name}.{key}"), value)))
            }
            value => drop(keys.insert(name, value)),
        }
    }
    keys
}

impl PartialEq for Experiment {
    fn eq(&self, other: &Self) -> bool {
        matches!((self.canonical(), other.canonical()), (Ok(ours), Ok(theirs)) if ours == theirs)
    }
}

fn unwritable(error: impl ToString) -> Problem {
    Problem::Unwritable { reason: error.to_string() }
}

fn lines(table: &Table) -> String {
    let line = |(key, value): (&String, &Value)| match value {
        Value::Table(section) if section.is_empty() => String::new(),
        Value::Table(section) => format!("\n[{key}]\n{}", lines(section)),
        value => format!("{key} = {}\n", layout(value, "")),
    };
    table.iter().map(line).collect()
}

/// A value on one line, except that each layer, and each branch, starts its own.
fn layout(value: &Value, indent: &str) -> String {
    match value {
        Value::Array(items) if items.iter().any(|item| item.is_table() || item.is_array()) => {
            let inner = format!("{indent}  ");
            let items: String =
                items.iter().map(|item| format!("{inner}{},\n", layout(item, &inner))).collect();
            format!("[\n{items}{indent}]")
        }
        Value::Table(layer) => {
            let keys = layer.iter().map(|(key, value)| match key.as_str() {
                "branches" => format!("{key} = {}", layout(value, indent)),
                _ => format!("{key} = {value}"),
            });
            format!("{{ {} }}", Vec::from_iter(keys).join(", "))
        }
        value => value.to_string(),
    }
}
