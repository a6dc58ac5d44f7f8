//! `model.from` a fedkern model, `train_last` and `outputs`.

use std::fs;

use fedkern_runtime::experiment::Experiment;
use fedkern_runtime::weights::Tensors;
use fedkern_runtime::{SavedModel, Setup};

use crate::Desk;

pub const CLASSES: [&str; 4] = ["ant", "bee", "cat", "dog"];
const COMMON: &str = "rounds = 3\ndata.train = 'train.csv'\nalgorithm.name = 'fedavg'\n";
const LAYERS: &str =
    "model.layers = [{ type = 'linear', out = 6 }, { type = 'tanh' }, { type = 'linear', out = 4 }]\n";

/// Each class stands out in a column of its own: ants in `a`, and so on.
pub fn table(labels: &[&str], columns: &str) -> String {
    let row = |(row, label): (usize, &&str)| {
        let value = |column: char| {
            let noise = (row * 37 + column as usize * 11) % 17;
            format!("{},", 100 + 50 * usize::from(label.starts_with(column)) + noise)
        };
        format!("{}{label}\n", String::from_iter(columns.chars().map(value)))
    };
    let header = String::from_iter(columns.chars().map(|column| format!("{column},")));
    format!("{header}label\n{}", String::from_iter(labels.iter().cycle().take(200).enumerate().map(row)))
}

/// A desk with the run `first` of `layers.toml`, and with `from.toml`, which starts from it.
pub fn trained() -> Desk {
    let desk = Desk::new();
    desk.write("train.csv", table(&CLASSES, "abcd"));
    desk.write("layers.toml", [COMMON, LAYERS].concat());
    desk.write("from.toml", format!("{COMMON}model.from = 'first'\n"));
    desk.train("layers.toml", "first", &["rounds=30", "local.lr=0.3"]);
    assert_eq!(desk.summary("first")["test_accuracy"], 1.0);
    desk
}

fn arguments<'a>(start: &[&'a str], keys: &[&'a str]) -> Vec<&'a str> {
    start.iter().copied().chain(keys.iter().flat_map(|&key| ["--set", key])).collect()
}

impl Desk {
    /// Runs, or resumes, an experiment with those keys, and gives its notes.
    pub fn train(&self, experiment: &str, out: &str, keys: &[&str]) -> String {
        let arguments = arguments(&["run", experiment, "--out", out, "--resume"], keys);
        String::from_utf8(self.command(&arguments).assert().success().get_output().stderr.clone()).unwrap()
    }

    /// Checks that an experiment with those keys is refused with all these words.
    #[track_caller]
    pub fn assert_refused(&self, experiment: &str, keys: &[&str], words: &[&str]) {
        let message = self.fails(2, &arguments(&["plan", experiment], keys));
        assert!(words.iter().all(|word| message.contains(word)), "{keys:?}: {message}");
    }

    pub fn tensors(&self, run: &str) -> Tensors {
        Tensors::read(self.path(run).join(SavedModel::FILE)).unwrap()
    }

    /// The tensors of the run `after` that are not as in the run `before`, in the order of their names.
    pub fn changed_tensors(&self, before: &str, after: &str) -> String {
        let before = self.tensors(before);
        let after = self.tensors(after);
        let changed = after.iter().filter(|&(name, tensor)| before.get(name) != Some(tensor));
        let mut names = Vec::from_iter(changed.map(|(name, _)| name));
        names.sort_unstable();
        names.join(" ")
    }
}

#[test]
fn a_model_keeps_its_classes_scaling_and_columns() {
    let desk = trained();
    desk.write("other.csv", table(&["dog", "dog", "dog", "cat", "bee"], "dxbca"));
    let notes = desk.train("from.toml", "next", &["data.train=other.csv", "local.lr=0"]);
    assert!(notes.contains("columns that the model does not take: \"x\""), "{notes}");
    assert_eq!(desk.summary("next")["test_accuracy"], 1.0);
    assert_eq!(desk.ok(&["predict", "next", "train.csv"]), desk.ok(&["predict", "first", "train.csv"]));
}

#[test]
fn a_runs_onnx_export_keeps_its_classes_and_columns() {
    let desk = trained();
    let export = desk.command(&["export", "first", "--lang", "onnx"]).assert().success();
    desk.write("first.onnx", &export.get_output().stdout);
    desk.write("other.csv", table(&["dog", "cat", "bee"], "dbca"));
    desk.train("from.toml", "next", &["model.from=first.onnx", "data.train=other.csv", "local.lr=0"]);
    assert_eq!(desk.summary("next")["test_accuracy"], 1.0);
    desk.assert_refused("from.toml", &["model.outputs=3"], &["`model.outputs`: is 3", "4 classes"]);
}

#[test]
fn a_damaged_starting_model_is_noted() {
    let desk = trained();
    desk.train("from.toml", "next", &[]);
    let notes = || {
        let export = desk.command(&["export", "next", "--lang", "c", "--start"]).assert().success();
        String::from_utf8(export.get_output().stderr.clone()).unwrap()
    };
    assert_eq!(notes(), "");
    let mut bytes = fs::read(desk.path("next/start_model.safetensors")).unwrap();
    let last_weight = bytes.len() - 4;
    bytes[last_weight] ^= 1;
    desk.write("next/start_model.safetensors", bytes);
    assert!(notes().contains("no longer has the checksum"));
}

#[test]
fn a_conflict_with_the_model_is_refused() {
    let desk = trained();
    desk.write("narrow.csv", table(&CLASSES, "abc"));
    desk.write("eels.csv", table(&["ant", "eel"], "abcd"));
    let cases: [(&[&str], &[&str]); 11] = [
        (&["data.classes=['bee','ant','cat','dog']"], &["`data.classes`", "`model.from`"]),
        (&["data.train=eels.csv"], &["\"eel\"", "`model.outputs`"]),
        (&["data.normalize=none"], &["`data.normalize`", "`model.from`"]),
        (&["data.mean=0", "data.std=1"], &["`data.mean`", "`model.from`"]),
        (&["data.train=narrow.csv"], &["\"d\", which the model takes"]),
        (&["data.ignore=b"], &["takes the column \"b\""]),
        (&["data.shape=[5]"], &["`data.shape`", "[5]", "[4]"]),
        (&["data.shape=[2,2]"], &["`data.shape`", "[2, 2]", "[4]"]),
        (&["model.init=first/model.safetensors"], &["`model.init`", "not both"]),
        (&["model.from=train.csv"], &["no TFLite, ONNX or fedkern model"]),
        (&["model.from=nowhere"], &["`model.from`", "nowhere"]),
    ];
    for (keys, words) in cases {
        desk.assert_refused("from.toml", keys, words);
    }
    desk.write("both.toml", format!("{COMMON}{LAYERS}model.from = 'first'"));
    desk.assert_refused("both.toml", &[], &["`model.layers`", "not both"]);
    desk.train("from.toml", "agreed", &["data.classes=['ant','bee','cat','dog']", "data.normalize=standard"]);
}

#[test]
fn an_override_takes_the_place_of_the_built_in_model_with_its_loss_and_scaling() {
    let desk = Desk::new();
    desk.run("first", &["--set", "model.loss=mse", "--set", "data.std=32"]);
    let next = desk.run("next", &["--set", "model.from=first", "--set", "local.lr=0"]);
    assert_eq!(next["test_loss"], desk.summary("first")["test_loss"]);
    assert!(desk.read("next/experiment.toml").contains("loss = \"mse\""));
}

#[test]
fn only_the_last_layers_train() {
    let desk = trained();
    desk.train("from.toml", "head", &["model.train_last=1"]);
    assert_eq!(desk.changed_tensors("first", "head"), "2.bias 2.weight");
    // What one run froze trains again in the next.
    desk.train("from.toml", "all", &["model.from=head"]);
    assert_eq!(desk.changed_tensors("head", "all"), "0.bias 0.weight 2.bias 2.weight");

    desk.train("layers.toml", "init", &["model.init=first/model.safetensors", "model.train_last=1"]);
    assert_eq!(desk.summary("init")["digest"], desk.summary("head")["digest"]);
    desk.assert_refused("from.toml", &["model.train_last=0"], &["`model.train_last`", "at least 1"]);
    desk.assert_refused("from.toml", &["model.train_last=3"], &["`model.train_last`", "the 2 linear"]);
    desk.assert_refused("layers.toml", &["model.train_last=3"], &["`model.train_last`", "the 2 linear"]);
}

#[test]
fn outputs_draws_a_new_last_layer_from_the_seed_for_new_classes() {
    let desk = trained();
    desk.write("new.csv", table(&["asp", "boa", "cod"], "abcd"));
    let keys = ["data.train=new.csv", "model.outputs=3", "local.lr=0"];
    desk.train("from.toml", "new", &keys);
    assert_eq!(desk.changed_tensors("first", "new"), "2.bias 2.weight");
    let [first, new] = ["first", "new"].map(|run| SavedModel::open(desk.path(run)).unwrap());
    assert_eq!(new.classes, ["asp", "boa", "cod"]);
    assert_eq!(new.network.scaling(), first.network.scaling());

    desk.train("from.toml", "seed", &[&keys[..], &["seed=1"]].concat());
    assert_eq!(desk.changed_tensors("new", "seed"), "2.bias 2.weight");
    desk.train("layers.toml", "init", &[&keys[..], &["model.init=first/model.safetensors"]].concat());
    assert_eq!(desk.changed_tensors("new", "init"), "");
    // Even a layer of the old width is new.
    desk.train("from.toml", "same", &["model.outputs=4", "local.lr=0"]);
    assert_eq!(desk.changed_tensors("first", "same"), "2.bias 2.weight");
}

#[test]
fn a_run_stands_alone_without_its_original() {
    let desk = trained();
    let keys = |rounds| ["model.outputs=5", "model.train_last=1", "algorithm.name=feddyn", rounds];
    desk.train("from.toml", "whole", &keys("rounds=6"));
    desk.train("from.toml", "parts", &keys("rounds=2"));
    let start = desk.ok(&["export", "parts", "--lang", "c", "--start"]);
    assert_ne!(start, desk.ok(&["export", "parts", "--lang", "c"]));

    fs::rename(desk.path("first"), desk.path("away")).unwrap();
    assert!(
        desk.train("from.toml", "parts", &keys("rounds=4"))
            .contains("start_model.safetensors takes its place")
    );
    assert_eq!(desk.ok(&["export", "parts", "--lang", "c", "--start"]), start);
    let resume = ["run", "parts/experiment.toml", "--out", "parts", "--resume"];
    let message = desk.fails(2, &arguments(&resume, &["model.outputs=6"]));
    assert!(message.contains("`model.outputs`: is not as in"), "{message}");
    desk.assert_refused(
        "parts/experiment.toml",
        &["model.train_last=2"],
        &["`model.train_last`: is not as in"],
    );
    desk.assert_refused("parts/experiment.toml", &["model.from=other"], &["cannot read", "other"]);
    desk.train("whole/experiment.toml", "again", &[]);
    assert_eq!(desk.summary("again")["digest"], desk.summary("whole")["digest"]);

    desk.train("layers.toml", "first", &[]);
    let message = desk.fails(2, &arguments(&resume, &["rounds=6"]));
    assert!(message.contains("`model.from` have changed") && message.contains("first"), "{message}");
    fs::remove_dir_all(desk.path("first")).unwrap();
    desk.ok(&arguments(&resume, &["rounds=6"]));
    assert_eq!(desk.summary("parts")["digest"], desk.summary("whole")["digest"]);

    fs::copy(desk.path("whole/model.safetensors"), desk.path("parts/start_model.safetensors")).unwrap();
    assert!(desk.fails(2, &arguments(&resume, &["rounds=7"])).contains("`model.from` have changed"));
}

#[test]
fn every_node_of_gossip_starts_from_the_model() {
    let desk = trained();
    desk.train("from.toml", "gossip", &["algorithm.name=gossip", "local.lr=0"]);
    assert_eq!(desk.summary("gossip")["test_accuracy"], 1.0);
    let nodes = desk.read("gossip/nodes.csv");
    let losses = nodes.lines().skip(1).map(|line| line.rsplit(',').next().unwrap().parse::<f64>().unwrap());
    let expected = desk.summary("first")["test_loss"].as_f64().unwrap();
    assert!(losses.into_iter().all(|loss| (loss - expected).abs() < 1e-5), "{nodes}");
}

#[test]
fn a_coordinator_and_a_device_need_no_keys_that_the_model_gives() {
    let desk = trained();
    desk.write("own.csv", table(&["dog"], "dcba"));
    let experiment = |keys: &[&str]| Experiment::load(desk.path("from.toml"), keys).unwrap();
    let expected = SavedModel::open(desk.path("first")).unwrap().fingerprint();
    assert_eq!(Setup::for_coordinator(experiment(&["data.train=none.csv"])).unwrap().fingerprint(), expected);
    assert_eq!(Setup::for_device(experiment(&["data.train=own.csv"])).unwrap().fingerprint(), expected);
    let new_head = Setup::for_coordinator(experiment(&["data.train=none.csv", "model.outputs=2"]));
    assert!(new_head.unwrap_err().to_string().contains("`data.classes`: is needed"));
}
