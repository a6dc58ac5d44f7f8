//! No folder of the kernel or the runtime imports one that stands on it. The order is that of `docs/architecture.md`.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

/// The folders in the first table under that heading, from the lowest up.
fn documented_layers(heading: &str) -> Vec<String> {
    let page = fs::read_to_string(root().join("docs/architecture.md")).unwrap();
    let lines = page.lines().skip_while(|line| *line != heading).skip_while(|line| !line.starts_with("| `"));
    lines.map_while(|line| Some(line.strip_prefix("| `")?.split_once("/`")?.0.into())).collect()
}

/// The files that are built into the product.
fn sources(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let paths = paths.filter(|path| path.file_stem().is_some_and(|stem| stem != "tests"));
    let files = paths.flat_map(|path| if path.is_dir() { sources(&path) } else { vec![path] });
    files.filter(|path| path.extension().is_some_and(|extension| extension == "rs")).collect()
}

/// A file without its comments, whose links may lead anywhere, and without the tests at its end.
fn code(path: &Path) -> String {
    let text = fs::read_to_string(path).unwrap();
    let lines = text.lines().take_while(|line| *line != "mod tests {");
    lines.filter(|line| !line.trim_start().starts_with("//")).collect::<Vec<_>>().join("\n")
}

fn is_in_a_name(letter: char) -> bool {
    letter.is_alphanumeric() || letter == '_'
}

/// The first name of a path, or of each path in a group such as `{a, b::{c, d}}`.
fn first_names(path: &str) -> Vec<&str> {
    fn first(path: &str) -> &str {
        path.trim_start().split(|letter| !is_in_a_name(letter)).next().unwrap()
    }
    let Some(group) = path.strip_prefix('{') else { return vec![first(path)] };
    let mut names = vec![first(group)];
    let mut depth = 0;
    for (at, letter) in group.char_indices() {
        match letter {
            '{' => depth += 1,
            '}' if depth == 0 => break,
            '}' => depth -= 1,
            ',' if depth == 0 => names.push(first(&group[at + 1..])),
            _ => {}
        }
    }
    names.retain(|name| !name.is_empty());
    names
}

/// The folder that each name at the top of a crate is exported from.
fn homes(source: &Path) -> BTreeMap<String, String> {
    let top = code(&source.join("lib.rs"));
    let exports = top.split("\npub use ").skip(1).filter_map(|rest| rest.split(';').next()?.split_once("::"));
    let mut homes = BTreeMap::new();
    for (folder, names) in exports {
        for name in names.split(|letter| !is_in_a_name(letter)) {
            homes.insert(name.into(), folder.into());
        }
    }
    homes
}

/// Each import that goes against the order. `shared` names what lies at the top of the crate, below every folder.
fn breaches(source: &Path, layers: &[String], shared: &[&str]) -> Vec<String> {
    let homes = homes(source);
    let mut breaches = Vec::new();
    for (height, layer) in layers.iter().enumerate() {
        for file in sources(&source.join(layer)) {
            let relative = file.strip_prefix(source).unwrap();
            let depth = relative.iter().count() - usize::from(relative.ends_with("mod.rs"));
            let code = code(&file).replace(&"super::".repeat(depth), "crate::");
            for name in code.split("crate::").skip(1).flat_map(first_names) {
                let is_folder = layers.iter().any(|layer| layer == name);
                let home = homes.get(name).filter(|_| !is_folder).map_or(name, String::as_str);
                if !shared.contains(&home) && !layers[..=height].iter().any(|layer| layer == home) {
                    breaches.push(format!("{} uses {name}", relative.display()));
                }
            }
        }
    }
    breaches
}

fn check(source: &str, heading: &str, shared: &[&str]) {
    let source = root().join(source);
    let mut layers = documented_layers(heading);
    assert_eq!(breaches(&source, &layers, shared), [""; 0]);

    layers.reverse();
    assert_ne!(breaches(&source, &layers, shared), [""; 0], "the check finds nothing in any order");

    let mut strays = sources(&source);
    strays.retain(|file| {
        file.parent() != Some(&source) && !layers.iter().any(|layer| file.starts_with(source.join(layer)))
    });
    assert!(strays.is_empty(), "{strays:?} have no place in the order");
}

#[test]
fn the_kernel_is_in_layers() {
    check("kernel/src", "## The kernel", &["error", "MAX_LEN", "MAX_LAYERS"]);
}

#[test]
fn the_runtime_is_in_layers() {
    check("std-runtime/src", "## The runtime", &[]);
}
