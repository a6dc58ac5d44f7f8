//! `fedkern evaluate`. The expected figures are scikit-learn 1.9's, for outputs that NumPy computed from [`WEIGHTS`].

use std::fs;

use fedkern_runtime::weights::Tensors;
use serde_json::{Value, json};

use crate::Desk;

const WEIGHTS: [[f32; 2]; 3] = [[1.1, -0.45], [-0.7, 0.95], [0.15, 0.35]];
const BIASES: [f32; 3] = [0.03, -0.11, 0.21];
const CLASSES: [&str; 3] = ["ant", "bee", "cat"];
/// More than two blocks, so that threads share them.
const ROWS: usize = 600;

struct Sample {
    row: usize,
    owner: &'static str,
    x: f64,
    z: f64,
    class: usize,
}

fn samples() -> impl Iterator<Item = Sample> {
    (0..ROWS).map(|row| {
        let x = (7 * row % 11) as f64 / 4.0 - 1.0;
        let z = (5 * row % 13) as f64 / 4.0 - 1.5;
        let class = match row % 5 {
            0 => row % 3,
            _ if x > z + 0.5 => 0,
            _ if x < 0.0 => 1,
            _ => 2,
        };
        Sample { row, owner: ["al", "bo", "cy"][(row % 7).min(2)], x, z, class }
    })
}

/// The columns owner, x and z, and then those of `header`, for each sample that has such `cells`.
fn table(header: &str, cells: impl Fn(&Sample) -> Option<String>) -> String {
    let line =
        |sample: Sample| Some(format!("{},{},{},{}\n", sample.owner, sample.x, sample.z, cells(&sample)?));
    format!("owner,x,z,{header}\n{}", String::from_iter(samples().filter_map(line)))
}

fn classes(is_wanted: impl Fn(&Sample) -> bool) -> String {
    table("label", |sample| is_wanted(sample).then(|| CLASSES[sample.class].into()))
}

fn values(rows: usize) -> String {
    let cells = |row: usize| format!("{},{}", (row % 9) as f64 / 2.0, 100 + 10 * (row % 4));
    table("near,far", |sample| (sample.row < rows).then(|| cells(sample.row)))
}

/// The run `out` on `train.csv`, whose model is still the first `outputs` rows of the weights.
fn desk(rows: &str, loss: &str, outputs: usize, keys: &str) -> Desk {
    let desk = Desk::new();
    desk.write("train.csv", rows);
    train(&desk, loss, outputs, &format!("train = 'train.csv'\nclient = 'owner'\n{keys}"));
    desk
}

fn train(desk: &Desk, loss: &str, outputs: usize, keys: &str) {
    let layout = [("0.weight".into(), vec![outputs, 2]), ("0.bias".into(), vec![outputs])];
    let flat = [WEIGHTS[..outputs].as_flattened(), &BIASES[..outputs]].concat();
    desk.write("start.safetensors", Tensors::from_flat(&layout, &flat).unwrap().to_safetensors());
    let layers = format!("[{{ type = 'linear', out = {outputs} }}]");
    let model = format!("model = {{ loss = '{loss}', init = 'start.safetensors', layers = {layers} }}");
    let local = "local = { lr = 0.0, batch = 100 }";
    desk.write("it.toml", format!("rounds = 1\n{model}\n{local}\n[data]\nnormalize = 'none'\n{keys}"));
    desk.ok(&["run", "it.toml", "--out", "out"]);
}

fn evaluate(desk: &Desk, arguments: &[&str]) -> Value {
    serde_json::from_str(&desk.ok(&[&["evaluate", "--json"], arguments].concat())).unwrap()
}

#[track_caller]
fn assert_figures(scores: &Value, expected: &[(&str, f64)]) {
    for &(key, expected) in expected {
        let found = scores[key].as_f64().unwrap_or(f64::NAN);
        assert!((found - expected).abs() <= 2e-6 * expected, "{key} is {}, not {expected}", scores[key]);
    }
}

#[track_caller]
fn assert_null(scores: &Value, keys: &[&str]) {
    for key in keys {
        assert_eq!(scores.get(key), Some(&Value::Null), "{key}");
    }
}

#[track_caller]
fn assert_is_of_all_classes(scores: &Value) {
    assert_figures(scores, &[("loss", 0.81959720), ("accuracy", 0.64666667), ("macro_f1", 0.61397589)]);
    assert_eq!(scores["confusion"], json!([[206, 10, 9], [36, 119, 40], [75, 42, 63]]));
}

fn names(scores: &Value) -> Vec<&str> {
    scores["clients"].as_array().unwrap().iter().map(|client| client["name"].as_str().unwrap()).collect()
}

#[test]
fn classes_and_clients_agree_with_scikit_learn() {
    let desk = desk(&classes(|_| true), "cross_entropy", 3, "");
    let scores = evaluate(&desk, &["out", "train.csv"]);
    assert_is_of_all_classes(&scores);
    assert_eq!((&scores["samples"], &scores["classes"]), (&json!(ROWS), &json!(CLASSES)));
    assert_null(&scores, &["mae"]);
    let bee = &scores["per_class"][1];
    assert_eq!(bee["label"], "bee");
    assert_figures(
        bee,
        &[("samples", 195.0), ("precision", 0.69590643), ("recall", 0.61025641), ("f1", 0.65027322)],
    );

    assert_eq!(names(&scores), ["al", "bo", "cy"]);
    let expected = [
        [86.0, 0.80395422, 0.66279070, 0.62150056],
        [86.0, 0.89679588, 0.60465116, 0.57570208],
        [428.0, 0.80722853, 0.65186916, 0.62000304],
    ];
    for (client, figures) in expected.into_iter().enumerate() {
        let figures = Vec::from_iter(["samples", "loss", "accuracy", "macro_f1"].into_iter().zip(figures));
        assert_figures(&scores["clients"][client], &figures);
    }
    assert_figures(&scores, &[("worst_tenth_accuracy", 0.60465116)]);
}

#[test]
fn the_text_has_a_summary_the_matrix_the_classes_and_the_worst_client_first() {
    let desk = desk(&classes(|_| true), "cross_entropy", 3, "");
    let expected = r"samples      600
loss         0.8196
accuracy     64.67%
macro F1     61.40%
worst tenth  60.47%

true \ predicted  ant  bee  cat
ant               206   10    9
bee                36  119   40
cat                75   42   63

class  samples  precision  recall      F1
ant        225     64.98%  91.56%  76.01%
bee        195     69.59%  61.03%  65.03%
cat        180     56.25%  35.00%  43.15%

client  samples  accuracy  macro F1    loss
bo           86    60.47%    57.57%  0.8968  worst tenth
cy          428    65.19%    62.00%  0.8072
al           86    66.28%    62.15%  0.8040
";
    assert_eq!(desk.ok(&["evaluate", "out", "train.csv"]), expected);
}

#[test]
fn a_class_that_the_data_lacks_keeps_its_place_and_counts_only_if_it_is_predicted() {
    let desk = desk(&classes(|_| true), "cross_entropy", 3, "");
    fs::remove_file(desk.path("train.csv")).unwrap();
    desk.write("no_cat.csv", classes(|sample| sample.class != 2));
    let scores = evaluate(&desk, &["out", "no_cat.csv"]);
    assert_figures(&scores, &[("loss", 0.72803123), ("accuracy", 0.77380952), ("macro_f1", 0.53893163)]);
    assert_eq!(scores["confusion"], json!([[206, 10, 9], [36, 119, 40], [0, 0, 0]]));
    assert_figures(&scores["per_class"][2], &[("samples", 0.0), ("precision", 0.0), ("f1", 0.0)]);

    desk.write("no_ant.csv", classes(|sample| sample.class != 0 && sample.x < -0.4 && sample.z > -0.5));
    let scores = evaluate(&desk, &["out", "no_ant.csv"]);
    assert_figures(&scores, &[("loss", 0.57334179), ("accuracy", 0.90109890), ("macro_f1", 0.56459330)]);
    assert_eq!(scores["confusion"], json!([[0, 0, 0], [0, 81, 4], [0, 5, 1]]));
    assert_eq!(scores["classes"], json!(CLASSES));
    assert_null(&scores["per_class"][0], &["precision", "recall", "f1"]);
}

#[test]
fn an_output_without_a_label_gets_a_column_once_it_is_predicted() {
    let desk = desk(&classes(|sample| sample.class != 2), "cross_entropy", 3, "");
    let scores = evaluate(&desk, &["out", "train.csv"]);
    assert_eq!(scores["classes"], json!(["ant", "bee", "2"]));
    assert_eq!(scores["confusion"], json!([[206, 10, 9], [36, 119, 40], [0, 0, 0]]));
}

#[test]
fn one_logit_tells_two_classes_apart() {
    let rows = table("label", |sample| Some(if sample.class == 0 { "yes" } else { "no" }.into()));
    let scores = evaluate(&desk(&rows, "bce_with_logits", 1, ""), &["out", "train.csv"]);
    assert_figures(&scores, &[("loss", 0.57547693), ("accuracy", 0.71833333), ("macro_f1", 0.71815718)]);
    assert_eq!(scores["confusion"], json!([[223, 152], [17, 208]]));
    assert_eq!(scores["classes"], json!(["no", "yes"]));
}

#[test]
fn several_labels_of_one_sample_have_scores_and_no_matrix() {
    let cells = |sample: &Sample| {
        format!("{},{}", u8::from(sample.class == 0), u8::from(sample.row.is_multiple_of(4)))
    };
    let desk = desk(&table("a,b", |sample| Some(cells(sample))), "bce_with_logits", 2, "label = ['a', 'b']");
    let scores = evaluate(&desk, &["out", "train.csv"]);
    assert_figures(&scores, &[("loss", 0.66558443), ("accuracy", 0.62833333), ("macro_f1", 0.50492264)]);
    assert_null(&scores, &["confusion"]);
    assert_figures(&scores["per_class"][1], &[("samples", 150.0)]);
}

#[test]
fn a_regression_has_its_errors_and_no_classes() {
    let one = desk(&values(ROWS), "mse", 1, "label = 'near'\nignore = 'far'");
    let scores = evaluate(&one, &["out", "train.csv"]);
    assert_figures(&scores, &[("loss", 5.43124901), ("mae", 1.9381875)]);
    assert_null(
        &scores,
        &["accuracy", "macro_f1", "confusion", "classes", "per_class", "worst_tenth_accuracy"],
    );
    for (client, mae) in [1.88360465, 1.90113372, 1.95660047].into_iter().enumerate() {
        assert_figures(&scores["clients"][client], &[("mae", mae)]);
    }
    let text = one.ok(&["evaluate", "out", "train.csv"]);
    assert!(text.contains("loss\ncy          428  1.9566") && !text.contains("accuracy"), "{text}");

    let two = desk(&values(ROWS), "mse", 2, "label = ['near', 'far']");
    assert_figures(&evaluate(&two, &["out", "train.csv"]), &[("loss", 6711.23422), ("mae", 58.6126875)]);
}

#[test]
fn scaled_targets_are_scored_in_their_own_units_by_the_training_rows_scaling() {
    let keys = "label = ['near', 'far']\nnormalize_targets = true\ntest_fraction = 0.0";
    let desk = desk(&values(ROWS), "mse", 2, keys);
    desk.write("few.csv", values(100));
    for run in ["out", "out/model.safetensors"] {
        assert_figures(&evaluate(&desk, &[run, "few.csv"]), &[("loss", 142.066696), ("mae", 7.55580564)]);
    }
}

#[test]
fn an_autoencoder_needs_no_labels() {
    let desk = desk(&classes(|_| true), "mse", 2, "target = 'input'");
    desk.write(
        "bare.csv",
        format!("z,x\n{}", String::from_iter(samples().map(|s| format!("{},{}\n", s.z, s.x)))),
    );
    fs::copy(desk.path("out/model.safetensors"), desk.path("copy.safetensors")).unwrap();
    for arguments in [["out", "train.csv"], ["out", "bare.csv"], ["copy.safetensors", "bare.csv"]] {
        assert_figures(&evaluate(&desk, &arguments), &[("loss", 0.28814234), ("mae", 0.4473875)]);
    }
}

#[test]
fn on_its_own_test_set_a_run_gets_its_summary_and_its_evaluation_file() {
    let desk = Desk::new();
    desk.write("train.csv", classes(|sample| sample.row % 2 == 0));
    desk.write("test.csv", classes(|sample| sample.row % 2 == 1).replace(",0.25,", ",,"));
    let data = "data = { train = 'train.csv', test = 'test.csv', client = 'owner', missing = 'mean' }";
    desk.write("it.toml", format!("rounds = 2\n{data}\nmodel.layers = [{{ type = 'linear', out = 3 }}]"));
    desk.ok(&["run", "it.toml", "--out", "out"]);
    let printed = desk.ok(&["evaluate", "out", "test.csv", "--json"]);
    assert_eq!(printed, desk.read("out/evaluation.json"));
    let scores: Value = serde_json::from_str(&printed).unwrap();
    let summary = desk.summary("out");
    for key in ["loss", "accuracy", "macro_f1"] {
        assert!(scores[key].is_f64() && scores[key] == summary[format!("test_{key}")], "{key}");
    }
    assert_eq!(names(&scores), ["al", "bo", "cy"]);
}

#[test]
fn other_data_may_lack_the_clients_or_name_its_columns_otherwise() {
    let desk = desk(&classes(|_| true), "cross_entropy", 3, "");
    let lines = samples().map(|sample| format!("{},{},{}\n", CLASSES[sample.class], sample.z, sample.x));
    desk.write("nobody.csv", format!("label,z,x\n{}", String::from_iter(lines)));
    let scores = evaluate(&desk, &["out", "nobody.csv"]);
    assert_is_of_all_classes(&scores);
    assert!(names(&scores).is_empty() && scores["worst_tenth_accuracy"].is_null());

    desk.write("renamed.csv", classes(|_| true).replace("owner", "who").replace("label", "kind"));
    fs::copy(desk.path("out/model.safetensors"), desk.path("copy.safetensors")).unwrap();
    for run in ["out", "copy.safetensors"] {
        let keys = ["--set", "data.label=kind", "--set", "data.client=who"];
        let scores = evaluate(&desk, &[&[run, "renamed.csv"], &keys[..]].concat());
        assert_is_of_all_classes(&scores);
        assert_eq!(names(&scores), ["al", "bo", "cy"]);
    }
}

/// Writes `rec/OWNER/CLASS_1.csv`.
fn write_recordings(desk: &Desk) {
    for owner in ["al", "bo", "cy"] {
        fs::create_dir_all(desk.path(&format!("rec/{owner}"))).unwrap();
        for (class, label) in CLASSES.iter().enumerate() {
            let own = samples().filter(|sample| (sample.owner, sample.class) == (owner, class));
            let lines = String::from_iter(own.map(|sample| format!("{},{}\n", sample.x, sample.z)));
            desk.write(&format!("rec/{owner}/{label}_1.csv"), format!("x,z\n{lines}"));
        }
    }
}

const PATTERN: &str = "rec/{client}/{label}_*.csv";

#[test]
fn a_pattern_or_several_files_stand_in_for_a_table() {
    let desk = desk(&classes(|_| true), "cross_entropy", 3, "label = 'label'");
    write_recordings(&desk);
    desk.write("first.csv", classes(|sample| sample.row < 100));
    desk.write("second.csv", classes(|sample| sample.row >= 100));
    for data in [&[PATTERN][..], &["first.csv", "second.csv"]] {
        let scores = evaluate(&desk, &[&["out"], data].concat());
        assert_is_of_all_classes(&scores);
        assert_eq!(names(&scores), ["al", "bo", "cy"]);
    }
}

#[test]
fn a_table_stands_in_for_a_pattern() {
    let desk = Desk::new();
    write_recordings(&desk);
    train(&desk, "cross_entropy", 3, &format!("train = '{PATTERN}'\nhold_out = 'clients'"));
    desk.write("all.csv", classes(|_| true).replace("label", "kind"));
    assert_is_of_all_classes(&evaluate(&desk, &["out", "all.csv", "--set", "data.label=kind"]));
    assert_is_of_all_classes(&evaluate(&desk, &["out", PATTERN]));

    // As a shell gives `rec/bo/*.csv`.
    let scores = evaluate(&desk, &["out", "rec/bo/ant_1.csv", "rec/bo/bee_1.csv", "rec/bo/cat_1.csv"]);
    assert_figures(&scores, &[("samples", 86.0), ("loss", 0.89679588), ("accuracy", 0.60465116)]);
    assert_eq!(names(&scores), ["bo"]);
}

#[test]
fn recordings_are_cut_as_in_training_even_for_a_model_file_alone() {
    let desk = Desk::new();
    write_recordings(&desk);
    let data = format!("data = {{ train = '{PATTERN}', test = '{PATTERN}', window = 4, hop = 2 }}");
    let model = "model.layers = [{ type = 'flatten' }, { type = 'linear', out = 3 }]";
    desk.write("it.toml", format!("rounds = 1\n{data}\n{model}"));
    desk.ok(&["run", "it.toml", "--out", "out"]);
    fs::copy(desk.path("out/model.safetensors"), desk.path("copy.safetensors")).unwrap();
    for run in ["out", "copy.safetensors"] {
        assert_eq!(desk.ok(&["evaluate", run, PATTERN, "--json"]), desk.read("out/evaluation.json"));
    }
}

#[test]
fn files_of_labels_and_clients_stay_with_their_own_data() {
    let desk = Desk::new();
    for (name, is_reversed) in [("train", true), ("test", false), ("new", false)] {
        let mut rows = Vec::from_iter(samples());
        if is_reversed {
            rows.reverse();
        }
        let lines =
            |line: &dyn Fn(&Sample) -> String| String::from_iter(rows.iter().map(|row| line(row) + "\n"));
        desk.write(&format!("{name}.csv"), format!("x,z\n{}", lines(&|row| format!("{},{}", row.x, row.z))));
        desk.write(&format!("{name}_y.txt"), lines(&|row| CLASSES[row.class].into()));
        desk.write(&format!("{name}_who.txt"), lines(&|row| format!("{name}-{}", row.owner)));
    }
    let keys = |set: &str| {
        format!("{set} = '{set}.csv'\n{set}_labels = '{set}_y.txt'\n{set}_clients = '{set}_who.txt'\n")
    };
    train(&desk, "cross_entropy", 3, &(keys("train") + &keys("test")));
    for (data, first) in [
        (&["train.csv"][..], "train-al"),
        (&["out/../test.csv"], "test-al"),
        (&["new.csv", "--labels", "new_y.txt", "--clients", "new_who.txt"], "new-al"),
    ] {
        let scores = evaluate(&desk, &[&["out"], data].concat());
        assert_is_of_all_classes(&scores);
        assert_eq!(names(&scores)[0], first);
    }
    let error = desk.fails(2, &["evaluate", "out", "new.csv"]);
    assert!(error.contains("--labels"), "{error}");
}

#[test]
fn bad_input_is_refused_by_name() {
    let desk = desk(&classes(|_| true), "cross_entropy", 3, "");
    desk.write("dog.csv", "x,z,label\n1,2,ant\n1,2,dog\n");
    desk.write("unlabelled.csv", "x,z\n1,2\n");
    desk.write("narrow.csv", "x,label\n1,ant\n");
    for (arguments, cause) in [
        (&["nowhere", "train.csv"][..], "nowhere"),
        (&["out", "nothing.csv"], "nothing.csv"),
        (&["out", "dog.csv"], "\"dog\""),
        (&["out", "unlabelled.csv"], "label"),
        (&["out", "narrow.csv"], "\"z\""),
        (&["out", "train.csv", "--set", "local.lr=1"], "`local.lr`"),
        (&["out", "train.csv", "--set", "data.mean=1"], "its own scaling"),
        (&["out", "train.csv", "--set", "data.hold_out=clients"], "none is held out"),
        (&["out", "train.csv", "--set", "data.lable=x"], "label"),
    ] {
        let error = desk.fails(2, &[&["evaluate"], arguments].concat());
        assert!(error.contains(cause), "{arguments:?}: {error}");
    }
}

#[test]
fn names_cannot_steer_a_terminal() {
    let rows = classes(|_| true).replace("bee", "\u{1b}[2Jbee").replace("bo,", "\"b\no\",");
    let desk = desk(&rows, "cross_entropy", 3, "");
    let text = desk.ok(&["evaluate", "out", "train.csv"]);
    assert!(!text.contains('\u{1b}') && text.contains("[2Jbee") && text.contains("\nb o "), "{text}");
    assert!(names(&evaluate(&desk, &["out", "train.csv"])).contains(&"b\no"));
}
