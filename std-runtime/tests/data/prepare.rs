use std::path::Path;

use fedkern_runtime::data::{Dataset, Raw, Source, Task};
use fedkern_runtime::ndarray::{Array1, Array2, ArrayD, array, s};
use serde_json::{Value, json};

use crate::{CLASSES, Folder, assert_refused, features, load, targets};

/// A table with one feature, and these labels.
fn labelled(labels: &str) -> String {
    labels.split(' ').fold("x,label\n".into(), |table, label| format!("{table}0,{label}\n"))
}

#[test]
fn labels_become_what_the_task_needs() {
    let (binary, values) = (|outputs| Task::Binary { outputs }, |outputs| Task::Values { outputs });
    let cases: [(_, Value, _, &[f32], &[&str]); 11] = [
        ("2 0", json!([]), CLASSES, &[2.0, 0.0], &["0", "1", "2"]),
        ("10 9 1", json!([]), CLASSES, &[2.0, 1.0, 0.0], &["1", "9", "10"]),
        ("sit run", json!([]), CLASSES, &[1.0, 0.0], &["run", "sit"]),
        ("sit run", json!(["sit", "run"]), CLASSES, &[0.0, 1.0], &["sit", "run"]),
        ("1.0 2", json!([2, 1.0]), CLASSES, &[1.0, 0.0], &["2", "1"]),
        ("2.5 -1", json!([]), values(1), &[2.5, -1.0], &[]),
        ("b a", json!([]), values(2), &[0.0, 1.0, 1.0, 0.0], &["a", "b"]),
        ("yes no", json!([]), binary(1), &[1.0, 0.0], &["no", "yes"]),
        ("1 0", json!([]), binary(1), &[1.0, 0.0], &["0", "1"]),
        ("0.25 1", json!([]), binary(1), &[0.25, 1.0], &[]),
        ("1 -1", json!([-1, 1]), binary(1), &[1.0, 0.0], &["-1", "1"]),
    ];
    for (labels, given, task, expected, classes) in cases {
        let data = load(labelled(labels), json!({"classes": given}), task).unwrap();
        assert_eq!(targets(&data.train), expected, "{labels}");
        assert_eq!(data.classes, classes, "{labels}");
        assert_eq!(data.train.class(0).is_some(), !classes.is_empty(), "{labels}");
    }

    let two_columns = |task| load("p,x,q\n1,2,3\n4,5,6\n", json!({"label": ["q", 0]}), task);
    assert_eq!(targets(&two_columns(values(2)).unwrap().train), [3.0, 1.0, 6.0, 4.0]);
    assert_refused(two_columns(values(3)), "2 labels, but the model and its loss take 3");
    assert_refused(two_columns(CLASSES), "2 labels, but the model and its loss take 1");
}

#[test]
fn a_word_among_numbered_labels_is_pointed_at() {
    let notes = load(labelled("0 1 None"), json!({}), CLASSES).unwrap().notes;
    assert!(notes[0].contains("line 4, column \"label\": \"None\" is text among"), "{notes:?}");
}

#[test]
fn labels_that_do_not_fit_are_refused() {
    for (labels, task, words) in [
        ("0 3 1 2", CLASSES, "line 3, column \"label\": label \"3\" is out of range: there are 4 classes"),
        ("0 1 - 2 2", CLASSES, "line 4, column \"label\": label \"-\" is out of range"),
        ("a B c b a b c", CLASSES, "line 3, column \"label\": label \"B\" is out of range"),
        ("a b c", Task::Binary { outputs: 1 }, "the model tells 2 apart"),
        ("1 2", Task::Binary { outputs: 1 }, "line 3, column \"label\": label 2 is out of range"),
        ("1.5 l.5", Task::Values { outputs: 1 }, "line 3, column \"label\": \"l.5\" is not a finite"),
    ] {
        assert_refused(load(labelled(labels), json!({}), task), words);
    }
}

#[test]
fn rows_are_held_out_by_seed_and_scaling_sees_only_the_rest() {
    let x = Array1::from_iter(0..10u8);
    let dataset = Dataset::regression(&x, &x).unwrap().with_owners(&x).unwrap();
    let prepare = |seed| {
        Raw::new(dataset.clone(), None, &Source::default())?.prepare(Task::Values { outputs: 1 }, seed)
    };
    let data = prepare(0).unwrap();
    let (train, test) = (features(&data.train), features(data.test.as_ref().unwrap()));

    assert_eq!(test, [8.0, 9.0], "the draw is part of the arithmetic rule");
    assert!(train.iter().copied().eq(x.iter().map(|&row| f32::from(row)).filter(|row| !test.contains(row))));
    assert_eq!(targets(&data.train), train);
    assert_eq!(data.train.owner_names().unwrap(), train.iter().map(f32::to_string).collect::<Vec<_>>());
    assert_eq!(data.train.owners().unwrap(), [0, 1, 2, 3, 4, 5, 6, 7]);
    assert_eq!(data.scaling.mean, [train.iter().sum::<f32>() / 8.0]);
    assert_ne!(features(&prepare(1).unwrap().train), train);
}

#[test]
fn scaling_is_per_column_or_channel() {
    let scaling = |keys| {
        let data = load("a,b,c,d,label\n0,4,0.1,16000000,0\n0,4,0.1,16000002,1\n", keys, CLASSES)?;
        Ok((data.scaling.mean, data.scaling.std))
    };
    assert_eq!(scaling(json!({})).unwrap(), (vec![0.0, 4.0, 0.1, 16_000_001.0], vec![1.0; 4]));
    let (mean, std) = scaling(json!({"shape": [2, 2]})).unwrap();
    assert_eq!((mean.len(), mean[0], std[0]), (2, 2.0, 2.0));
    assert_eq!(scaling(json!({"normalize": "none"})).unwrap(), (vec![], vec![]));
    assert_eq!(scaling(json!({"mean": 0, "std": [16]})).unwrap(), (vec![0.0], vec![16.0]));
    assert_eq!(scaling(json!({"mean": 0, "std": [1, 2, 3, 4]})).unwrap().0, [0.0; 4]);
    assert_refused(scaling(json!({"mean": [0, 1], "std": 1})), "data.mean has 2 values");
}

#[test]
fn arrays_of_any_layout_give_the_same_data_as_a_file() {
    let columns = Array2::from_shape_fn((2, 20), |(column, row)| (row * row + column) as f64 / 7.0);
    let x = columns.t().slice_move(s![..;-2, ..]);
    let y = Array1::from_shape_fn(10, |row| row % 3);
    let source: Source = serde_json::from_value(json!({"train": "unused"})).unwrap();
    let direct = Raw::new(Dataset::classification(&x, &y).unwrap(), None, &source)
        .unwrap()
        .prepare(CLASSES, 0)
        .unwrap();

    let table: String =
        x.rows().into_iter().zip(&y).map(|(row, y)| format!("{},{},{y}\n", row[0], row[1])).collect();
    let filed = load(table, json!({"label": -1, "test_fraction": 0.2}), CLASSES).unwrap();
    assert_eq!(
        (features(&direct.train), targets(&direct.train)),
        (features(&filed.train), targets(&filed.train))
    );
    assert_eq!((direct.scaling, direct.classes), (filed.scaling, filed.classes));
}

/// The notes on ten samples of that shape, whose targets lie around `mean`.
fn notes(shape: &[usize], mean: f32, mut keys: Value) -> String {
    let x = ArrayD::<f32>::zeros([&[10], shape].concat());
    let y = Array1::from_shape_fn(10, |row| mean + row as f32);
    keys["train"] = "unused".into();
    let raw = Raw::new(Dataset::regression(&x, &y).unwrap(), None, &serde_json::from_value(keys).unwrap());
    raw.unwrap().prepare(Task::Values { outputs: 1 }, 0).unwrap().notes.concat()
}

#[test]
fn an_array_that_looks_channels_last_is_noted() {
    for shape in [&[128, 6][..], &[16, 3], &[100, 1], &[32, 32, 3], &[28, 28, 1]] {
        assert!(notes(shape, 0.0, json!({})).contains("data.channels_last"), "{shape:?}");
        assert_eq!(notes(shape, 0.0, json!({"shape": shape})), "");
    }
    for shape in [&[561][..], &[6, 128], &[28, 28], &[64, 32], &[4, 1], &[3, 32, 32], &[1, 8, 8], &[8, 4, 4]]
    {
        assert_eq!(notes(shape, 0.0, json!({})), "", "{shape:?}");
    }
}

#[test]
fn large_targets_are_noted_unless_they_are_scaled() {
    assert!(notes(&[2], 101_000.0, json!({})).contains("data.normalize_targets"));
    assert!(notes(&[2], -300.0, json!({})).contains("data.normalize_targets"));
    assert_eq!(notes(&[2], 101_000.0, json!({"normalize_targets": true})), "");
    assert_eq!(notes(&[2], 20.0, json!({})), "");
}

#[test]
fn bad_arrays_are_refused() {
    let x = array![[1.0, 2.0], [3.0, 4.0]];
    assert_refused(Dataset::classification(&x, &array![0]), "labels has 1 rows, but there are 2 samples");
    assert_refused(Dataset::classification(&x, &array![0, -1]), "row 1: label -1 is out of range");
    assert_refused(Dataset::classification(&x, &array![0.5, 1.0]), "row 0: label 0.5");
    assert_refused(Dataset::classification(&array![[0.0, 1e300]], &array![0]), "x, row 0, element 1");
    assert_refused(Dataset::regression(&x, &array![0.0, f32::NAN]), "y, row 1");
    assert_refused(Dataset::regression(&x.slice(s![..0, ..]), &x), "x has no rows");
    assert_refused(Dataset::regression(&x, &x).unwrap().with_owners([1, 2, 3]), "owners has 3 rows");
    assert_refused(Dataset::regression(&x, &x).unwrap().with_owners([1.0, f64::NAN]), "owners, row 1");
}

#[test]
fn bad_settings_are_refused_by_key() {
    for (keys, words) in [
        (json!({"train": ""}), "data.train is needed"),
        (json!({"train": "absent.csv"}), "absent.csv"),
        (json!({"test_fraction": 1}), "data.test_fraction must be"),
        (json!({"test_fraction": 0.9}), "none of the 2 rows"),
        (json!({"shape": [2, 0]}), "data.shape"),
        (json!({"mean": 1}), "give both"),
        (json!({"mean": 1, "std": 0}), "data.std must be above 0"),
        (json!({"mean": 1, "std": 1, "normalize": "none"}), "contradict"),
        (json!({"classes": [1, "1.0"]}), "lists \"1\" twice"),
        (json!({"classes": [0, 1, 2, 3]}), "lists 4 classes"),
    ] {
        let folder = Folder::new();
        folder.write("train", labelled("0 1"));
        assert_refused(folder.load(keys, CLASSES), words);
    }
}

#[test]
fn a_source_resolves_its_paths_and_survives_being_saved() {
    let keys = json!({"train": "builtin:digits", "test": "test.csv", "label": -1, "ignore": "time", "classes": [1, "b"]});
    let mut source: Source = serde_json::from_value(keys).unwrap();
    source.resolve_paths(Path::new("data"));
    assert_eq!(source.train, Path::new("builtin:digits"));
    assert_eq!(source.test, Some(std::env::current_dir().unwrap().join("data/test.csv")));
    assert_eq!(serde_json::from_value::<Source>(serde_json::to_value(&source).unwrap()).unwrap(), source);
    assert!(serde_json::from_value::<Source>(json!({"lable": "y"})).is_err());
}
