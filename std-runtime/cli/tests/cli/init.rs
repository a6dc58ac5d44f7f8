//! `model.init`, with weights as people save them.

use fedkern_runtime::weights::Tensors;

use crate::Desk;
use crate::from::{CLASSES, table, trained};

const START: [&str; 2] = ["model.init=start.safetensors", "local.lr=0"];

/// Saves those tensors of the run `first` that `rename` gives a name.
fn save_renamed(desk: &Desk, rename: impl Fn(&str) -> Option<String>) {
    let mut renamed = Tensors::new();
    for (name, tensor) in desk.tensors("first").iter() {
        if let Some(name) = rename(name) {
            renamed.push(name, tensor.clone()).unwrap();
        }
    }
    desk.write("start.safetensors", renamed.to_safetensors());
}

#[test]
fn a_prefix_on_every_name_is_dropped_with_a_note() {
    let desk = trained();
    for prefix in ["module.", "_orig_mod.", "model.", "model._orig_mod.module."] {
        save_renamed(&desk, |name| Some(format!("{prefix}{name}")));
        let notes = desk.train("layers.toml", prefix, &START);
        assert!(notes.contains(&format!("dropped the prefix {prefix:?}")), "{notes}");
        assert_eq!(desk.changed_tensors("first", prefix), "");
    }
    save_renamed(&desk, |name| Some(if name == "0.bias" { name.into() } else { format!("module.{name}") }));
    desk.assert_refused("layers.toml", &START, &["needs tensor `0.weight`", "`module.0.weight`"]);
}

#[test]
fn a_prefix_that_the_layers_have_too_stays() {
    let desk = trained();
    save_renamed(&desk, |name| Some(format!("module.model.{name}")));
    let names = ["model.layers.0.name='model.0'", "model.layers.2.name='model.2'"];
    let notes = desk.train("layers.toml", "next", &[START, names].concat());
    assert!(notes.contains("dropped the prefix \"module.\""), "{notes}");
    assert_eq!(desk.summary("next")["digest"], desk.summary("first")["digest"]);
}

#[test]
fn with_outputs_the_old_last_layer_may_be_missing_but_no_other() {
    let desk = trained();
    let keys = [&START[..], &["model.outputs=7"]].concat();
    save_renamed(&desk, |name| name.starts_with("0.").then(|| format!("module.{name}")));
    desk.train("layers.toml", "next", &keys);
    assert_eq!(desk.changed_tensors("first", "next"), "2.bias 2.weight");
    save_renamed(&desk, |name| (name != "0.bias").then(|| name.into()));
    desk.assert_refused("layers.toml", &keys, &["needs tensor `0.bias`"]);
    desk.assert_refused("from.toml", &["model.from=start.safetensors"], &["bare weights go in `model.init`"]);
}

#[test]
fn what_init_does_not_take_from_a_model_gets_a_note() {
    let desk = trained();
    let init = "model.init=first/model.safetensors";
    assert!(!desk.train("layers.toml", "same", &[init]).contains("model.init"));
    let cases = [
        ("classes", table(&CLASSES[1..], "abcd")),
        ("columns", table(&CLASSES, "bcad")),
        ("scaling", table(&["ant", "ant", "bee", "cat", "dog"], "abcd")),
    ];
    for (conflict, rows) in cases {
        desk.write("other.csv", rows);
        let notes = desk.train("layers.toml", conflict, &[init, "data.train=other.csv"]);
        let is_told = |what| notes.lines().any(|note| note.contains(what) && note.contains("`model.from`"));
        assert!(is_told(conflict), "{notes}");
        assert_eq!(is_told("classes"), conflict == "classes", "{notes}");
        assert_eq!(is_told("columns"), conflict == "columns", "{notes}");
    }
}
