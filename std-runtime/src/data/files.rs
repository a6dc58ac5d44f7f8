//! The files that a list or a pattern stands for, and what their paths say of them.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use regex_lite::{Regex, escape};

use super::categories::canonical;
use super::source::builtin_name;
use super::{DataError, Result};
use crate::base::clipped;

pub(super) const LABEL: &str = "{label}";
pub(super) const CLIENT: &str = "{client}";
const ANY_TEXT: &str = "*";
const ANY_FOLDERS: &str = "**";

/// Between the entries of a list, since no path can hold it. A list is a `PathBuf`, as those fields were released.
const SEPARATOR: &str = "\0";

/// For the files and folders that a pattern leads to, at any step.
const MAX_FILES: usize = 1_000_000;

/// A file, with the parts of its path that stand for `{label}` and `{client}`.
#[derive(Clone, Debug, Default)]
pub(super) struct File {
    pub path: PathBuf,
    pub label: Option<String>,
    pub client: Option<String>,
    /// Whether its path could also be cut up in another way.
    is_ambiguous: bool,
}

pub(super) fn list(paths: impl IntoIterator<Item: AsRef<Path>>) -> PathBuf {
    let paths = Vec::from_iter(paths.into_iter().map(|path| path.as_ref().as_os_str().to_owned()));
    paths.join(SEPARATOR.as_ref()).into()
}

pub(super) fn entries(list: &Path) -> Vec<PathBuf> {
    match list.to_str() {
        Some(text) => text.split(SEPARATOR).map(PathBuf::from).collect(),
        None => vec![list.into()],
    }
}

/// A list, for a message.
pub(crate) fn shown(list: &Path) -> String {
    match &entries(list)[..] {
        [first, second] => format!("{} and {}", first.display(), second.display()),
        [first, _, others @ ..] => format!("{} and {} more", first.display(), others.len() + 1),
        _ => list.display().to_string(),
    }
}

/// Whether a list has a pattern with [`LABEL`] or [`CLIENT`].
pub(super) fn has(list: &Path, name: &str) -> bool {
    entries(list).iter().any(|entry| entry.to_string_lossy().contains(name) && is_pattern(entry))
}

/// Whether nothing that a list names is there.
pub(super) fn are_absent(list: &Path) -> bool {
    let is_absent = |entry: &PathBuf| match is_pattern(entry) {
        true => matching(entry, &[]).is_ok_and(|files| files.is_empty()),
        false => builtin_name(entry).is_none() && matches!(entry.try_exists(), Ok(false)),
    };
    entries(list).iter().all(is_absent)
}

/// The files of each entry in turn, each entry's in sorted order. `classes` settle what `{label}` takes, if they can.
pub(super) fn find(
    key: &'static str,
    list: &Path,
    classes: &[String],
    notes: &mut Vec<String>,
) -> Result<Vec<File>> {
    let mut files = Vec::new();
    for entry in entries(list) {
        let shown = entry.display();
        if is_pattern(&entry) {
            let found = matching(&entry, classes)?;
            if found.is_empty() {
                let problem =
                    format!("matches no file: {shown}; a pattern may have *, **, {LABEL} and {CLIENT}");
                return Err(DataError::setting(key, problem));
            }
            files.extend(found);
        } else if entry.is_dir() {
            let problem = format!(
                "is the folder {shown}; give a pattern of its files, such as \"{}\"",
                entry.join("*.csv").display()
            );
            return Err(DataError::setting(key, problem));
        } else {
            files.push(File { path: entry, ..File::default() });
        }
    }
    if let Some(file) = files.iter().find(|file| file.is_ambiguous) {
        let parts = [("label", &file.label), ("client", &file.client)].into_iter();
        let taken = Vec::from_iter(
            parts.filter_map(|(what, part)| Some(format!("the {what} {:?}", clipped(part.as_ref()?)))),
        );
        notes.push(format!(
            "{}: its name fits the pattern in more than one way, and was taken to give {}; if that is wrong, list \
             data.classes or spell out more of the name",
            file.path.display(),
            taken.join(" and ")
        ));
    }
    Ok(files)
}

/// Gives files that were named alone the label and the client that a pattern of `list` would, if their paths end alike.
pub(super) fn name_by(list: &Path, classes: &[String], files: &mut [File]) -> Result<()> {
    // `{label}.csv` fits any name, so only a class shows that a file is one of that kind.
    let is_class = |label: &String| classes.iter().any(|class| canonical(class) == canonical(label));
    for pattern in entries(list) {
        let parts = pattern.iter().map(|part| part.to_string_lossy());
        let ending = parts.skip_while(|part| !part.contains(LABEL) && !part.contains(CLIENT));
        let matchers =
            ending.map(|part| Matcher::new(&part, classes, &pattern)).collect::<Result<Vec<_>>>()?;
        if matchers.is_empty() {
            continue;
        }
        for file in files.iter_mut().filter(|file| file.label.is_none() && file.client.is_none()) {
            let path =
                std::path::absolute(&file.path).map_err(|cause| DataError::io(file.path.display(), cause))?;
            let names = Vec::from_iter(path.iter());
            let Some(start) = names.len().checked_sub(matchers.len()) else { continue };
            let mut steps = matchers.iter().zip(&names[start..]);
            let named = steps
                .try_fold(File::default(), |parent, (matcher, name)| matcher.child(&parent, name.as_ref()));
            if let Some(named) = named.filter(|named| named.label.as_ref().is_none_or(is_class)) {
                *file = File { path: file.path.clone(), ..named };
            }
        }
    }
    Ok(())
}

/// A file may really have a `*` or a brace in its name, and so may a folder above it.
fn is_pattern(path: &Path) -> bool {
    has_wildcard(&path.to_string_lossy()) && !path.exists()
}

fn has_wildcard(text: &str) -> bool {
    text.contains(ANY_TEXT) || text.split_once('{').is_some_and(|(_, rest)| rest.contains('}'))
}

fn matching(pattern: &Path, classes: &[String]) -> Result<Vec<File>> {
    let mut found = vec![File::default()];
    for component in pattern.components() {
        let text = component.as_os_str().to_string_lossy();
        let matcher = has_wildcard(&text).then(|| Matcher::new(&text, classes, pattern)).transpose()?;
        let mut next = Vec::new();
        for parent in found {
            let literal = parent.path.join(component);
            match &matcher {
                Some(_) if text == ANY_FOLDERS => add_with_folders_below(parent, &mut next)?,
                Some(matcher) if !literal.exists() => {
                    next.extend(
                        names_in(&parent.path)?.iter().filter_map(|name| matcher.child(&parent, name)),
                    );
                }
                _ => next.push(File { path: literal, ..parent }),
            }
            check_count(next.len(), pattern)?;
        }
        found = next;
    }
    // A link that leads nowhere stays, so that reading reports it.
    found.retain(|file| file.path.symlink_metadata().is_ok() && !file.path.is_dir());
    found.sort_by(|left, right| left.path.cmp(&right.path));
    Ok(found)
}

fn check_count(count: usize, place: &Path) -> Result<()> {
    if count > MAX_FILES {
        return Err(DataError::TooLarge {
            place: place.display().to_string(),
            limit: MAX_FILES as u64,
            unit: "files",
        });
    }
    Ok(())
}

/// Links are not followed, as they may lead in a circle.
fn add_with_folders_below(top: File, folders: &mut Vec<File>) -> Result<()> {
    let mut waiting = vec![top.path.clone()];
    while let Some(path) = waiting.pop() {
        let visible = names_in(&path)?.into_iter().filter(|name| !is_hidden(name));
        waiting.extend(
            visible.map(|name| path.join(name)).filter(|child| child.is_dir() && !child.is_symlink()),
        );
        folders.push(File { path, ..top.clone() });
        check_count(folders.len() + waiting.len(), &top.path)?;
    }
    Ok(())
}

/// What is in a folder, or nothing if there is no such folder.
fn names_in(folder: &Path) -> Result<Vec<PathBuf>> {
    let names = fs::read_dir(Path::new(".").join(folder))
        .and_then(|entries| entries.map(|entry| Ok(entry?.file_name().into())).collect());
    match names {
        Err(cause) if matches!(cause.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            Ok(Vec::new())
        }
        names => names.map_err(|cause| DataError::io(folder.display(), cause)),
    }
}

fn is_hidden(name: &Path) -> bool {
    name.as_os_str().as_encoded_bytes().starts_with(b".")
}

/// One name of a pattern. Letter case does not count, since memory cards write `WALK.CSV`.
struct Matcher {
    /// [`LABEL`] or [`CLIENT`], for each group of the expressions.
    groups: Vec<&'static str>,
    /// With only the classes for a label.
    listed: Option<Regex>,
    /// With the longest label that has no digit, as `walk_up` in `walk_up_2024_05.csv`.
    wordy: Regex,
    shortest: Regex,
    longest: Regex,
    takes_hidden: bool,
}

impl Matcher {
    fn new(text: &str, classes: &[String], pattern: &Path) -> Result<Self> {
        let mut classes = Vec::from_iter(classes.iter().map(|class| escape(class)));
        classes.sort_by_key(|class| std::cmp::Reverse(class.len()));
        let compile = |any: &str, label: &str, client: &str| {
            let body = escape(text)
                .replace(&escape(ANY_TEXT), any)
                .replace(&escape(CLIENT), &format!("({client})"))
                .replace(&escape(LABEL), &format!("({label})"));
            Regex::new(&format!("(?is)^{body}$"))
                .map_err(|cause| DataError::format(pattern.display(), cause.to_string()))
        };
        let mut groups = Vec::from_iter(text.match_indices(LABEL).map(|(at, _)| (at, LABEL)));
        groups.extend(text.match_indices(CLIENT).map(|(at, _)| (at, CLIENT)));
        groups.sort_unstable();
        let is_listed = !classes.is_empty() && text.contains(LABEL);
        Ok(Self {
            groups: groups.into_iter().map(|(_, name)| name).collect(),
            listed: is_listed.then(|| compile(".*?", &classes.join("|"), ".+?")).transpose()?,
            wordy: compile(".*?", "[^0-9]+", ".+?")?,
            shortest: compile(".*?", ".+?", ".+?")?,
            longest: compile(".*", ".+", ".+")?,
            takes_hidden: text.starts_with('.'),
        })
    }

    /// The file of that name in `parent`, if it matches.
    fn child(&self, parent: &File, name: &Path) -> Option<File> {
        if is_hidden(name) && !self.takes_hidden {
            return None;
        }
        let text = name.to_string_lossy();
        let parts = |expression: &Regex| {
            let groups = expression.captures(&text)?;
            Some(Vec::from_iter(groups.iter().skip(1).flatten().map(|part| part.as_str())))
        };
        let shortest = parts(&self.shortest)?;
        let listed = self.listed.as_ref().and_then(parts);
        let mut child = File { path: parent.path.join(name), ..parent.clone() };

        // The first `{label}` or `{client}` of a path counts.
        let is_open =
            |name: &&str| if *name == LABEL { parent.label.is_none() } else { parent.client.is_none() };
        child.is_ambiguous |=
            listed.is_none() && self.groups.iter().any(is_open) && parts(&self.longest)? != shortest;
        let taken = listed.or_else(|| parts(&self.wordy)).unwrap_or(shortest);
        for (&name, part) in self.groups.iter().zip(taken) {
            let value = if name == LABEL { &mut child.label } else { &mut child.client };
            value.get_or_insert_with(|| part.into());
        }
        Some(child)
    }
}
