//! Windows of four rows that overlap. A window's first feature is the number of its first row.

use fedkern_runtime::Setup;
use fedkern_runtime::data::{Data, DataError};
use fedkern_runtime::experiment::{Experiment, LayerSpec, PartitionName};
use proptest::prelude::*;
use serde_json::{Value, json};

use super::{assert_noted, rows_of_client, sets, source};
use crate::{CLASSES, Folder, assert_refused, load, seeded};

const WINDOW: usize = 4;

struct Recording {
    person: usize,
    class: usize,
    rows: usize,
}

/// One person's recordings, from the class and the number of windows of each at a hop of 1.
fn takes(classes_and_windows: &[(usize, usize)]) -> Vec<Recording> {
    let recording = |&(class, windows)| Recording { person: 0, class, rows: windows + WINDOW - 1 };
    classes_and_windows.iter().map(recording).collect()
}

fn table(recordings: &[Recording]) -> String {
    let takes = recordings.iter().enumerate();
    let rows = takes.flat_map(|(take, recording)| std::iter::repeat_n((take, recording), recording.rows));
    let line = |(row, (take, recording)): (usize, (usize, &Recording))| {
        format!("{row},{take},{},{}\n", recording.person, recording.class)
    };
    format!("x,take,person,label\n{}", String::from_iter(rows.enumerate().map(line)))
}

fn windowed(keys: Value) -> Value {
    let mut all =
        json!({"window": WINDOW, "hop": 1, "recording": "take", "client": "person", "test_fraction": 0.2});
    all.as_object_mut().unwrap().extend(keys.as_object().unwrap().clone());
    all
}

fn prepare(recordings: &[Recording], keys: Value) -> Result<Data, DataError> {
    load(table(recordings), windowed(keys), CLASSES)
}

fn share_a_row(sets: &[Vec<usize>; 3]) -> bool {
    let overlap =
        |a: usize, b: usize| sets[a].iter().any(|&x| sets[b].iter().any(|&y| x.abs_diff(y) < WINDOW));
    overlap(0, 1) || overlap(0, 2) || overlap(1, 2)
}

proptest! {
    #![proptest_config(seeded(48))]

    #[test]
    fn no_row_is_in_two_sets(
        rule in prop::sample::select(vec!["rows", "stratified", "clients", "each_client"]),
        lengths in prop::collection::vec(12..40_usize, 24),
        hop in 1..WINDOW,
    ) {
        let recording = |(take, &rows)| Recording { person: take % 4, class: take % 3, rows };
        let recordings = Vec::from_iter(lengths.iter().enumerate().map(recording));
        let cut = |fraction: f64| {
            let keys = json!({"hold_out": rule, "hop": hop, "validation_fraction": fraction});
            sets(&prepare(&recordings, keys).unwrap())
        };
        let three = cut(0.2);
        prop_assert!(three.iter().all(|set| !set.is_empty()) && !share_a_row(&three));
        prop_assert_eq!(&three[2], &cut(0.0)[2]);
    }
}

#[test]
fn no_row_is_in_two_sets_where_a_partition_deals_neighbours_to_different_clients() {
    let folder = Folder::new();
    let file = folder.write("train", table(&takes(&[(0, 150), (1, 150), (2, 150)])));
    for partition in [PartitionName::Iid, PartitionName::Dirichlet, PartitionName::Shards] {
        let setup = |keys: Value| {
            let mut experiment = Experiment::default();
            experiment.data = source(windowed(keys));
            experiment.data.train = file.clone();
            experiment.data.ignore = experiment.data.client.take().into_iter().collect();
            experiment.model.layers = vec![LayerSpec::flatten(), LayerSpec::linear(3)];
            experiment.clients.partition = partition;
            Setup::new(experiment).unwrap()
        };
        let whole = setup(json!({"test_fraction": 0}));
        let cut = setup(json!({"hold_out": "each_client", "validation_fraction": 0.1}));
        assert!(!share_a_row(&sets(cut.data())), "{partition:?}");
        for client in 0..whole.clients().len() {
            let classes = |setup| {
                let mut classes = Vec::from_iter(rows_of_client(setup, client).iter().map(|row| row / 153));
                classes.dedup();
                classes
            };
            assert_eq!(classes(&cut), classes(&whole), "{partition:?}");
        }
    }
}

#[test]
fn each_client_drops_the_windows_that_straddle_a_cut() {
    let keys = json!({"hold_out": "each_client", "validation_fraction": 0.1});
    let data = prepare(&takes(&[(0, 20)]), keys).unwrap();
    assert_eq!(sets(&data), [Vec::from_iter(0..8), vec![11, 12], Vec::from_iter(16..20)]);
    assert_noted(&data, "dropped 6 of 20 windows");

    // The first window is trained on, so only those that are clear of it can be held out.
    let data = prepare(&takes(&[(0, 6)]), json!({"hold_out": "each_client", "test_fraction": 0.9})).unwrap();
    assert_eq!(sets(&data), [vec![0], vec![], vec![4, 5]]);
}

#[test]
fn whole_recordings_come_as_near_the_fraction_as_they_can() {
    for (windows, held_out) in
        [(&[10; 10][..], 20), (&[39, 41, 10, 10], 20), (&[45, 30, 25], 25), (&[1, 99], 1)]
    {
        let recordings = takes(&Vec::from_iter(windows.iter().map(|&windows| (0, windows))));
        let data = prepare(&recordings, json!({})).unwrap();
        assert_eq!(sets(&data).map(|set| set.len()), [100 - held_out, 0, held_out], "{windows:?}");
        let is_noted = data.notes.concat().contains("as near to the `data.test_fraction`");
        assert_eq!(is_noted, held_out == 1, "{windows:?}");
    }
}

#[test]
fn a_class_that_whole_recordings_leave_out_of_a_set_is_noted() {
    let data = prepare(&takes(&[(0, 20), (1, 40), (2, 40)]), json!({})).unwrap();
    assert_noted(&data, "the training set has no sample of \"0\"");
    assert_noted(&data, "the test set has no sample of \"1\", \"2\"");

    let data = prepare(&takes(&[(0, 9), (0, 9), (1, 9), (1, 9), (2, 9)]), json!({"hold_out": "stratified"}))
        .unwrap();
    assert_eq!(sets(&data).map(|set| set.len()), [27, 0, 18]);
    assert_noted(&data, "the test set has no sample of \"2\"");
}

#[test]
fn too_few_recordings_are_refused_unless_windows_do_not_overlap() {
    let one = takes(&[(0, 37)]);
    let two = takes(&[(0, 37), (1, 37)]);
    assert_refused(prepare(&one, json!({})), "whole recordings, and there are too few: 1 in all");
    assert_refused(
        prepare(&two, json!({"validation_fraction": 0.1})),
        "data.validation_fraction is 0.1, but",
    );
    assert_refused(prepare(&two, json!({"hold_out": "stratified"})), "each class keeps one");
    assert_eq!(sets(&prepare(&one, json!({"hop": WINDOW})).unwrap()).map(|set| set.len()), [8, 0, 2]);
}
