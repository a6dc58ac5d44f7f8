//! `--set KEY=VALUE`, on top of a file's keys.

use toml::{Table, Value};

use super::{ExperimentError, Location, Problem};

/// Deeper than TOML itself nests.
const MAX_DEPTH: usize = 256;
/// A value that starts with one of these must be TOML. Any other may be a bare word.
const OPENERS: [char; 4] = ['[', '{', '"', '\''];

pub(crate) struct Override<'a> {
    argument: &'a str,
    pub(crate) key: String,
    pub(crate) text: &'a str,
    pub(crate) value: Value,
}

impl<'a> Override<'a> {
    pub(crate) fn parse(argument: &'a str) -> Result<Self, ExperimentError> {
        let (key, text) = argument.split_once('=').unwrap_or_default();
        let (key, text) = (key.trim().replace('[', ".").replace(']', ""), text.trim());
        if text.is_empty() || key.split('.').any(str::is_empty) || key.split('.').count() > MAX_DEPTH {
            return Err(refusal(argument, "expected KEY=VALUE, such as local.lr=0.05".into()));
        }
        let value = match text.parse() {
            Err(error) if text.starts_with(OPENERS) => {
                let reason = toml::de::Error::message(&error);
                return Err(refusal(argument, format!("the value is not valid TOML: {reason}")));
            }
            // No key takes a date, so `2024-05-01` is a name.
            Err(_) | Ok(Value::Datetime(_)) => text.into(),
            Ok(value) => value,
        };
        Ok(Self { argument, key, text, value })
    }

    /// Takes a bare `1` or `true` as the string it spells. False if the value is nothing of that kind.
    pub(super) fn read_as_string(&mut self) -> bool {
        let is_bare = matches!(self.value, Value::Integer(_) | Value::Float(_) | Value::Boolean(_));
        if is_bare {
            self.value = self.text.into();
        }
        is_bare
    }

    pub(super) fn location(&self) -> Location {
        location(self.argument)
    }

    /// The file's keys that would clash with this value, or quietly defeat it.
    fn displaces(&self, is_builtin: bool) -> &'static [&'static str] {
        match self.key.as_str() {
            "local.steps" => &["local.epochs"],
            "local.epochs" => &["local.steps"],
            "privacy.noise" => &["privacy.epsilon"],
            "privacy.epsilon" => &["privacy.noise"],
            "model.layers" => &["model.from"],
            // The user never asked for the built-in loss or scaling, which would contradict a model's own.
            "model.from" if is_builtin => &["model.layers", "model.loss", "data.mean", "data.std"],
            "model.from" => &["model.layers", "model.init"],
            "data.target" if is_builtin => &["model.loss"],
            "data.normalize" if self.value.as_str() == Some("none") => &["data.mean", "data.std"],
            // The user never asked for the digits' scaling. A file's own stays, as it was written.
            "data.train" if is_builtin && self.value.as_str() != Some("builtin:digits") => {
                &["data.mean", "data.std"]
            }
            _ => &[],
        }
    }

    fn set(&self, root: &mut Value) -> Result<(), ExperimentError> {
        let (mut place, mut parent) = (root, "");
        for part in self.key.split('.') {
            place = match place {
                Value::Table(table) if table.is_empty() && parent == "layers" => {
                    let reason = "there are no `model.layers` to change; for those of `model.from`, write them out and \
                                  give the file as `model.init`";
                    return Err(refusal(self.argument, reason.into()));
                }
                Value::Table(table) => table.entry(part).or_insert(Table::new().into()),
                Value::Array(items) => {
                    let reason =
                        format!("`{parent}` has {} entries, numbered from 0, and no `{part}`", items.len());
                    let item = part.parse().ok().and_then(|index: usize| items.get_mut(index));
                    item.ok_or_else(|| refusal(self.argument, reason))?
                }
                value => {
                    let reason = format!("`{parent}` is {value}, and has no `{part}`");
                    return Err(refusal(self.argument, reason));
                }
            };
            parent = part;
        }
        *place = self.value.clone();
        Ok(())
    }
}

/// Cuts the first value off a text that has several. It ends at a separator that is outside its quotes and brackets.
pub(crate) fn first_value(text: &str, is_separator: fn(char) -> bool) -> (&str, Option<&str>) {
    let is_toml = text.trim_start().starts_with(OPENERS);
    let mut depth = 0_usize;
    let mut quote = None;
    let mut letters = text.char_indices();
    while let Some((at, letter)) = letters.next() {
        match (quote, letter) {
            (None, _) if depth == 0 && is_separator(letter) => {
                return (&text[..at], Some(&text[at + letter.len_utf8()..]));
            }
            _ if !is_toml => {}
            (Some('"'), '\\') => drop(letters.next()),
            (Some(opening), _) if letter == opening => quote = None,
            (None, '"' | '\'') => quote = Some(letter),
            (None, '[' | '{') => depth += 1,
            (None, ']' | '}') => depth = depth.saturating_sub(1),
            _ => {}
        }
    }
    (text, None)
}

/// The file's keys with the overrides on top, later ones last.
pub(super) fn apply(
    file: &Table,
    overrides: &[Override],
    is_builtin: bool,
) -> Result<Table, ExperimentError> {
    let mut table = file.clone();
    for key in overrides.iter().flat_map(|set| set.displaces(is_builtin)) {
        remove(&mut table, key);
    }
    let mut root = Value::Table(table);
    overrides.iter().try_for_each(|set| set.set(&mut root))?;
    let Value::Table(table) = root else { unreachable!("a key has at least one part") };
    Ok(table)
}

/// The value of `section.key`.
pub(super) fn get<'a>(table: &'a Table, key: &str) -> Option<&'a Value> {
    let (section, key) = key.split_once('.')?;
    table.get(section)?.get(key)
}

/// Removes `section.key`.
pub(super) fn remove(table: &mut Table, key: &str) -> Option<Value> {
    let (section, key) = key.split_once('.')?;
    table.get_mut(section)?.as_table_mut()?.remove(key)
}

fn location(argument: &str) -> Location {
    Location::new(Location::OVERRIDE, argument, 0..argument.len())
}

fn refusal(argument: &str, reason: String) -> ExperimentError {
    ExperimentError::new(Problem::Override { reason }, Some(location(argument)))
}
