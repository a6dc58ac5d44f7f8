//! Test and validation sets, and the scaling of targets. Each sample's first feature is its row number.

mod overlap;

use std::collections::BTreeSet;

use fedkern_runtime::Setup;
use fedkern_runtime::data::{Data, DataError, Dataset, Raw, Scaling, Source, Task};
use fedkern_runtime::experiment::{AlgorithmName, Experiment, LayerSpec, LossName, PartitionName};
use fedkern_runtime::ndarray::{Array1, Array2};
use proptest::prelude::*;
use serde_json::{Value, json};

use crate::{CLASSES, Folder, assert_refused, features, load, seeded, targets};

const ONE_VALUE: Task = Task::Values { outputs: 1 };

fn numbers(len: usize) -> Array1<f32> {
    Array1::from_shape_fn(len, |row| row as f32)
}

fn labelled(len: usize, class: impl Fn(usize) -> usize) -> Dataset {
    Dataset::classification(&numbers(len), &Array1::from_shape_fn(len, class)).unwrap()
}

/// Eight people, `p0` to `p7`, who take turns.
fn people() -> Dataset {
    labelled(96, |row| row / 32).with_owners((0..96).map(|row| format!("p{}", row % 8))).unwrap()
}

fn source(mut keys: Value) -> Source {
    keys["train"] = "unused".into();
    serde_json::from_value(keys).unwrap()
}

fn prepare(rows: &Dataset, keys: Value, task: Task, seed: u64) -> Result<Data, DataError> {
    Raw::new(rows.clone(), None, &source(keys))?.prepare(task, seed)
}

fn rows(set: &Dataset) -> Vec<usize> {
    let width = set.shape().iter().product();
    features(set).into_iter().step_by(width).map(|row| row as usize).collect()
}

/// The rows of the training, the validation and the test set.
fn sets(data: &Data) -> [Vec<usize>; 3] {
    [Some(&data.train), data.validation.as_ref(), data.test.as_ref()].map(|set| set.map_or(Vec::new(), rows))
}

fn names(set: &Option<Dataset>) -> &[String] {
    set.as_ref().unwrap().owner_names().unwrap()
}

#[track_caller]
fn assert_noted(data: &Data, words: &str) {
    assert!(data.notes.iter().any(|note| note.contains(words)), "{:?} lack {words:?}", data.notes);
}

proptest! {
    #![proptest_config(seeded(64))]

    #[test]
    fn each_row_is_in_one_set_and_validation_leaves_the_test_set_alone(
        rule in prop::sample::select(vec!["rows", "stratified", "clients", "each_client"]),
        len in 150..400_usize,
        test_fraction in 0.1..0.4,
        seed in 0..1000_u64,
    ) {
        let all = labelled(len, |row| row * row % 7 % 3).with_owners((0..len).map(|row| row % 5)).unwrap();
        let cut = |fraction: f64| {
            let keys = json!({"hold_out": rule, "test_fraction": test_fraction, "validation_fraction": fraction});
            sets(&prepare(&all, keys, CLASSES, seed).unwrap())
        };
        let three = cut(0.2);
        prop_assert_eq!(&three[2], &cut(0.0)[2]);
        prop_assert!(three.iter().all(|set| !set.is_empty() && set.is_sorted()));
        let mut together = three.concat();
        together.sort();
        prop_assert!(together.into_iter().eq(0..len));
    }
}

#[test]
fn both_fractions_are_of_the_whole_file() {
    let data = prepare(&people(), json!({"test_fraction": 0.25, "validation_fraction": 0.125}), CLASSES, 0);
    assert_eq!(sets(&data.unwrap()).map(|set| set.len()), [60, 12, 24]);

    let raw = Raw::new(people(), Some(labelled(5, |_| 0)), &source(json!({"validation_fraction": 0.25})));
    assert_eq!(sets(&raw.unwrap().prepare(CLASSES, 0).unwrap()).map(|set| set.len()), [72, 24, 5]);
}

#[test]
fn stratified_takes_the_same_share_of_each_class() {
    let class = |row| [0, 0, 0, 0, 0, 0, 0, 1, 1, 2][row % 10];
    let keys = json!({"hold_out": "stratified", "validation_fraction": 0.1});
    let cut = |seed| sets(&prepare(&labelled(100, class), keys.clone(), CLASSES, seed).unwrap());
    let counts = |set: Vec<usize>| [0, 1, 2].map(|of| set.iter().filter(|&&row| class(row) == of).count());
    for seed in 0..5 {
        assert_eq!(cut(seed).map(counts), [[49, 14, 7], [7, 2, 1], [14, 4, 2]]);
    }
    assert_eq!(cut(1), cut(1));
    assert_ne!(cut(1), cut(2));
}

#[test]
fn a_class_of_one_row_is_trained_on_and_noted() {
    let all = labelled(21, |row| row / 10);
    let data = prepare(&all, json!({"hold_out": "stratified"}), CLASSES, 0).unwrap();
    assert!(rows(&data.train).contains(&20));
    assert_noted(&data, "the test set has no sample of \"2\"");
}

#[test]
fn whole_clients_are_held_out_by_count() {
    let keys = json!({"hold_out": "clients", "test_fraction": 0.25, "validation_fraction": 0.1});
    let mut draws = BTreeSet::new();
    for seed in 0..5 {
        let data = prepare(&people(), keys.clone(), CLASSES, seed).unwrap();
        let groups = [data.train.owner_names().unwrap(), names(&data.validation), names(&data.test)];
        assert_eq!(groups.map(<[String]>::len), [5, 1, 2]);
        assert_eq!(BTreeSet::from_iter(groups.concat()).len(), 8);
        assert_eq!(sets(&data).map(|set| set.len()), [60, 12, 24]);
        assert!(data.notes.is_empty(), "{:?}", data.notes);
        draws.insert(names(&data.test).to_vec());
    }
    assert!(draws.len() > 1);
}

#[test]
fn held_out_clients_are_found_however_their_numbers_are_spelt() {
    let all = labelled(40, |row| row % 3).with_owners((0..40).map(|row| format!("{:02}", row / 4))).unwrap();
    let keys = json!({"held_out_clients": [7, "03", "7.0"], "validation_fraction": 0.2});
    let data = prepare(&all, keys, CLASSES, 0).unwrap();
    assert_eq!(sets(&data)[2], [12, 13, 14, 15, 28, 29, 30, 31]);
    assert_eq!(names(&data.validation).len(), 2);
    assert_eq!(data.train.owner_names().unwrap().len(), 6);
}

#[test]
fn each_client_gives_the_end_of_each_label() {
    // Ann has 0..10 of one label, 10..15 of another and 15 of a third. Bob has 16..36, of two labels in turn.
    let class = |row| match row {
        0..10 => 0,
        10..15 => 1,
        15 => 2,
        _ => row % 2,
    };
    let all =
        labelled(36, class).with_owners((0..36).map(|row| if row < 16 { "ann" } else { "bob" })).unwrap();
    let keys = json!({"hold_out": "each_client", "validation_fraction": 0.2});
    let [_, validation, test] = sets(&prepare(&all, keys, CLASSES, 0).unwrap());
    assert_eq!(test, [8, 9, 14, 32, 33, 34, 35]);
    assert_eq!(validation, [6, 7, 13, 28, 29, 30, 31]);

    let keys = json!({"hold_out": "each_client", "test_fraction": 0.99});
    assert_eq!(rows(&prepare(&all, keys, CLASSES, 0).unwrap().train), [0, 10, 15, 16, 17]);
}

#[test]
fn each_client_of_a_regression_gives_the_end_of_all_its_rows() {
    let all = Dataset::regression(&numbers(20), &numbers(20)).unwrap();
    let all = all.with_owners((0..20).map(|row| row % 2)).unwrap();
    let data = prepare(&all, json!({"hold_out": "each_client"}), ONE_VALUE, 0).unwrap();
    assert_eq!(sets(&data)[2], [16, 17, 18, 19]);
}

fn setup(all: &Dataset, keys: Value, change: impl Fn(&mut Experiment)) -> Setup {
    let mut experiment = Experiment::default();
    experiment.data = source(keys);
    experiment.model.layers = vec![LayerSpec::linear(3)];
    experiment.clients.per_round = None;
    change(&mut experiment);
    let raw = Raw::new(all.clone(), None, &experiment.data).unwrap();
    Setup::with_data(experiment, raw).unwrap()
}

fn rows_of_client(setup: &Setup, client: usize) -> Vec<usize> {
    let train = rows(&setup.data().train);
    setup.clients().rows(client).iter().map(|&row| train[row as usize]).collect()
}

#[test]
fn a_partition_deals_all_rows_before_their_ends_are_cut() {
    let all = labelled(300, |row| row % 3);
    for partition in [PartitionName::Dirichlet, PartitionName::DirichletByClass, PartitionName::Shards] {
        let dealt = |keys| setup(&all, keys, |experiment| experiment.clients.partition = partition);
        let whole = dealt(json!({"test_fraction": 0}));
        let cut = dealt(json!({"hold_out": "each_client", "test_fraction": 0.25}));
        assert_eq!(cut.clients().len(), whole.clients().len());
        for client in 0..whole.clients().len() {
            for class in 0..3 {
                let of_class = |setup| {
                    Vec::from_iter(rows_of_client(setup, client).into_iter().filter(|row| row % 3 == class))
                };
                let held = of_class(&whole);
                assert_eq!(of_class(&cut), held[..held.len() - (held.len() + 2) / 4]);
            }
        }
    }
}

#[test]
fn central_training_is_tested_on_the_rows_that_the_clients_hold_out() {
    let keys = json!({"hold_out": "each_client", "client": "person", "test_fraction": 0.25});
    let federated = setup(&people(), keys.clone(), |_| {});
    let central = setup(&people(), keys, |experiment| experiment.algorithm.name = AlgorithmName::Central);
    assert_eq!(sets(central.data()), sets(federated.data()));
    assert_eq!([central.clients().len(), central.clients().rows(0).len()], [1, 72]);
}

#[test]
fn what_cannot_be_held_out_is_refused_by_key() {
    let everyone = Vec::from_iter((0..8).map(|person| format!("p{person}")));
    for (keys, words) in [
        (json!({"validation_fraction": -0.1}), "data.validation_fraction must be at least 0"),
        (json!({"validation_fraction": 0.8}), "data.validation_fraction is 0.8, which with"),
        (json!({"hold_out": "clients", "test_fraction": 0.95}), "none of the 8 clients"),
        (json!({"held_out_clients": ["P1"]}), "names \"P1\", but the clients are \"p0\", \"p1\""),
        (json!({"held_out_clients": everyone}), "names every client"),
        (json!({"held_out_clients": everyone[1..], "validation_fraction": 0.1}), "data.validation_fraction"),
        (json!({"held_out_clients": ["p1"], "test": "test.csv"}), "and data.test each give the test set"),
        (json!({"held_out_clients": ["p1"], "hold_out": "each_client"}), "but data.hold_out does not"),
        (json!({"hold_out": "each_client", "test_fraction": 0.1}), "no client has enough rows"),
    ] {
        assert_refused(prepare(&people(), keys, CLASSES, 0), words);
    }
    let values = Dataset::regression(&numbers(9), &numbers(9)).unwrap();
    for (keys, words) in [
        (json!({"hold_out": "stratified"}), "data.hold_out \"stratified\" needs classes"),
        (json!({"hold_out": "clients"}), "data.hold_out holds out whole clients, but the data names none"),
        (json!({"held_out_clients": [1]}), "data.held_out_clients holds out whole clients"),
        (json!({"hold_out": "each_client"}), "\"each_client\" needs clients"),
    ] {
        assert_refused(prepare(&values, keys, ONE_VALUE, 0), words);
    }
}

#[test]
fn means_and_scalings_come_from_the_training_rows_alone() {
    // The last two rows are the validation set and the test set.
    let table = "x,who,label\n1,a,10\n3,a,30\nNA,a,20\nNA,a,20\n500,a,1000\nNA,a,-1000\n";
    let keys = json!({
        "client": "who", "hold_out": "each_client", "test_fraction": 0.15, "validation_fraction": 0.15,
        "missing": "mean", "normalize_targets": true,
    });
    let data = load(table, keys, ONE_VALUE).unwrap();
    assert_eq!(features(&data.train), [1.0, 3.0, 2.0, 2.0]);
    assert_eq!(features(data.test.as_ref().unwrap()), [2.0]);
    assert_eq!(data.scaling.mean, [2.0]);
    let std = 50_f32.sqrt();
    assert_eq!(targets(&data.train), [-10.0 / std, 10.0 / std, 0.0, 0.0]);
    assert_eq!(targets(&data.validation.unwrap()), [980.0 / std]);
    assert_eq!(targets(&data.test.unwrap()), [-1020.0 / std]);
}

#[test]
fn each_target_has_a_scaling_of_its_own_which_a_test_file_follows() {
    let regression =
        |y: &[[f32; 3]]| Dataset::regression(&numbers(y.len()), &Array2::from(y.to_vec())).unwrap();
    let train = regression(&[[16_000_000.0, -4.0, 7.0], [16_000_002.0, 4.0, 7.0]]);
    let test = regression(&[[16_000_004.0, 2.0, 9.0]]);
    let raw = Raw::new(train, Some(test), &source(json!({"normalize_targets": true}))).unwrap();
    let data = raw.prepare(Task::Values { outputs: 3 }, 0).unwrap();
    assert_eq!(targets(&data.train), [-1.0, -1.0, 0.0, 1.0, 1.0, 0.0]);
    assert_eq!(targets(&data.test.unwrap()), [3.0, 0.5, 2.0]);
}

#[test]
fn only_a_regression_has_its_targets_scaled() {
    let chances = Dataset::regression(&numbers(9), &(numbers(9) / 10.0)).unwrap();
    for (all, target, task, words) in [
        (people(), "label", CLASSES, "classes"),
        (people(), "label", Task::Values { outputs: 3 }, "classes"),
        (people(), "input", ONE_VALUE, "the samples themselves"),
        (chances, "label", Task::Binary { outputs: 1 }, "probabilities"),
    ] {
        let refusal =
            format!("data.normalize_targets is for a regression under mse, but the targets are {words}");
        assert_refused(
            prepare(&all, json!({"normalize_targets": true, "target": target}), task, 0),
            &refusal,
        );
    }
    let keys = json!({"normalize_targets": true});
    assert_refused(load("x,label\n0,3e38\n0,3e38\n0,3e38\n0,-3e38\n", keys, ONE_VALUE), "cannot scale -3e38");
}

#[test]
fn a_coordinator_without_rows_keeps_the_target_scaling_of_its_starting_model() {
    let all = Dataset::regression(&numbers(2), &(numbers(2) * 20.0 + 990.0)).unwrap();
    let first = setup(&all, json!({"normalize_targets": true, "test_fraction": 0}), |experiment| {
        experiment.model.layers = vec![LayerSpec::linear(1)];
        experiment.model.loss = LossName::Mse;
        experiment.clients.count = 1;
    });
    let model = |setup: &Setup| setup.saved_model(setup.network().weights()).unwrap();
    let folder = Folder::new();
    let file = folder.write("model.safetensors", model(&first).to_bytes().unwrap());

    let mut experiment = Experiment::default();
    experiment.data.train = file.with_file_name("absent.csv");
    experiment.model.layers.clear();
    experiment.model.from = Some(file);
    let coordinator = Setup::for_coordinator(experiment).unwrap();
    assert_eq!(model(&coordinator).target_scaling, Scaling::new([1000.0], [10.0]));
}
