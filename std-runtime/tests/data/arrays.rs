use std::io::{Cursor, Write};

use fedkern_runtime::data::{Task, read_features};
use serde_json::json;
use zip::{CompressionMethod, ZipWriter, write::SimpleFileOptions};

use crate::{CLASSES, Folder, assert_refused, features, gzip, load, targets};

fn npy(descr: &str, fortran: &str, shape: &str, body: &[u8]) -> Vec<u8> {
    let header = format!("{{'descr': '{descr}', 'fortran_order': {fortran}, 'shape': ({shape}), }}\n");
    [b"\x93NUMPY\x01\x00", &(header.len() as u16).to_le_bytes()[..], header.as_bytes(), body].concat()
}

fn npz(method: CompressionMethod, arrays: &[(&str, Vec<u8>)]) -> Vec<u8> {
    let mut zip = ZipWriter::new(Cursor::new(Vec::new()));
    for (name, array) in arrays {
        zip.start_file(format!("{name}.npy"), SimpleFileOptions::default().compression_method(method))
            .unwrap();
        zip.write_all(array).unwrap();
    }
    zip.finish().unwrap().into_inner()
}

fn with_two_labels(x: Vec<u8>) -> Vec<u8> {
    npz(CompressionMethod::Stored, &[("x", x), ("y", npy("|u1", "False", "2,", &[0, 1]))])
}

/// Whole numbers as NumPy stores them under a type such as `>i4`.
fn encode(descr: &str, values: &[i8]) -> Vec<u8> {
    let one = |&value: &i8| {
        let mut bytes = match &descr[1..] {
            "f2" => half::f16::from_f32(value.into()).to_le_bytes().to_vec(),
            "f4" => f32::from(value).to_le_bytes().to_vec(),
            "f8" => f64::from(value).to_le_bytes().to_vec(),
            _ => i64::from(value).to_le_bytes()[..descr[2..].parse().unwrap()].to_vec(),
        };
        if descr.starts_with('>') {
            bytes.reverse();
        }
        bytes
    };
    values.iter().flat_map(one).collect()
}

fn idx(axes: &[u32], body: &[u8]) -> Vec<u8> {
    let lengths = axes.iter().flat_map(|len| len.to_be_bytes());
    [0, 0, 8, axes.len() as u8].into_iter().chain(lengths).chain(body.iter().copied()).collect()
}

#[test]
fn npz_of_every_type_and_order_gives_the_same_data() {
    for kind in ["u1", "u2", "u4", "u8", "i1", "i2", "i4", "i8", "f2", "f4", "f8"] {
        let last = if kind.starts_with('u') { 6 } else { -6 };
        for (descr, fortran, values, method) in [
            (format!("<{kind}"), "False", [1, 2, 3, 4, 5, last], CompressionMethod::Stored),
            (format!(">{kind}"), "True", [1, 4, 2, 5, 3, last], CompressionMethod::Deflated),
        ] {
            let x = npy(&descr, fortran, "2, 3", &encode(&descr, &values));
            let y = npy(&descr, "False", "2, 1", &encode(&descr, &[2, 0]));
            let data = load(npz(method, &[("x", x), ("y", y)]), json!({"client": "y"}), CLASSES).unwrap();
            assert_eq!(features(&data.train), [1.0, 2.0, 3.0, 4.0, 5.0, last.into()], "{descr}");
            assert_eq!(targets(&data.train), [2.0, 0.0], "{descr}");
            assert_eq!(data.train.owner_names().unwrap(), ["0", "2"], "{descr}");
        }
    }
}

#[test]
fn npz_labels_and_clients_may_be_text() {
    let utf32: Vec<u8> = "thésit".chars().flat_map(|letter| u32::from(letter).to_le_bytes()).collect();
    let arrays = [
        ("x", npy("|b1", "False", "2,", &[1, 0])),
        ("activity", npy("<U3", "False", "2,", &utf32)),
        ("who", npy("|S3", "False", "2,", b"bo\0al\0")),
        ("unused", npy("|O", "False", "", b"a pickle")),
    ];
    let keys = json!({"label": "activity", "client": "who"});
    let data = load(npz(CompressionMethod::Stored, &arrays), keys, CLASSES).unwrap();
    assert_eq!(
        (data.classes, data.train.owner_names().unwrap().to_vec()),
        (vec!["sit".into(), "thé".into()], vec!["al".into(), "bo".into()])
    );
    assert_eq!(targets(&data.train), [1.0, 0.0]);
}

#[test]
fn a_bad_npz_is_refused() {
    let floats = |values: [f32; 2]| npy("<f4", "False", "2,", values.map(f32::to_le_bytes).as_flattened());
    for (x, words) in [
        (
            npy("<f4", "False", "2, 1000000000000", &[0; 8]),
            "claims 8000000000000 bytes, but there are at most 8",
        ),
        (b"\x93NUMPY\x02\x00\x01\x00\x01\x00".into(), "limit of 65536 bytes in a header"),
        (npy("|u1", "False", "2,", &[0; 3]), "more than the 2 bytes"),
        (npy("|u1", "False", "3,", &[0; 3]), "has 2 rows, but there are 3 samples"),
        (npy("|u1", "False", "2, 0", &[]), "no rows, or no values"),
        (npy("|O", "False", "2,", &[]), "pickled"),
        (npy("<c8", "False", "2,", &[0; 16]), "not a plain array"),
        (npy("|S1", "False", "2,", b"ab"), "holds text"),
        (floats([0.0, f32::NAN]), "row 1, element 0: the value is missing"),
        (floats([f32::INFINITY, 0.0]), "row 0, element 0: \"inf\""),
    ] {
        assert_refused(load(with_two_labels(x), json!({}), CLASSES), words);
    }
    let good = with_two_labels(floats([1.0, 2.0]));
    assert_refused(
        load(&good, json!({"label": "z"}), CLASSES),
        "no array \"z\"; its arrays are \"x\", \"y\"",
    );
    assert_refused(load(floats([1.0, 2.0]), json!({}), CLASSES), "data.train_labels is needed");
}

#[test]
fn damage_to_an_npz_never_changes_its_data() {
    let good = with_two_labels(npy("|u1", "False", "2, 2", &[1, 2, 3, 4]));
    for at in 0..good.len() {
        let mut flipped = good.clone();
        flipped[at] ^= 0x81;
        for damaged in [&flipped[..], &good[..at]] {
            if let Ok(data) = load(damaged, json!({}), CLASSES) {
                assert_eq!(
                    (features(&data.train), targets(&data.train)),
                    (vec![1.0, 2.0, 3.0, 4.0], vec![0.0, 1.0])
                );
            }
        }
    }
}

#[test]
fn a_new_shape_must_keep_the_values_in_place() {
    let file = with_two_labels(npy("|u1", "False", "2, 2, 3", &[0; 12]));
    assert_eq!(load(&file, json!({"shape": [1, 6]}), CLASSES).unwrap().train.shape(), [1, 6]);
    assert_refused(load(&file, json!({"shape": [5]}), CLASSES), "shape [2, 3] do not fit the shape [5]");
    assert_refused(load(&file, json!({"shape": [3, 2]}), CLASSES), "transpose");
}

#[test]
fn idx_images_find_their_labels() {
    let folder = Folder::new();
    let (images, labels) = (idx(&[2, 1, 2], &[0, 1, 2, 255]), idx(&[2], &[2, 1]));
    folder.write("a-images-idx3-ubyte.gz", gzip(&images));
    folder.write("a-labels-idx1-ubyte", &labels);
    let unlabelled = folder.write("pictures", &images);
    folder.write("answers", gzip(&labels));

    let keys = json!({"train": "a-images-idx3-ubyte.gz", "test": "pictures", "test_labels": "answers"});
    let data = folder.load(keys, CLASSES).unwrap();
    for set in [data.train, data.test.unwrap()] {
        assert_eq!(set.shape(), [1, 1, 2]);
        assert_eq!((features(&set), targets(&set)), (vec![0.0, 1.0, 2.0, 255.0], vec![2.0, 1.0]));
    }
    assert_eq!(read_features(&unlabelled, &[], &[2], &mut Vec::new()).unwrap().len(), 2);
    assert_refused(folder.load(json!({"train": "pictures"}), CLASSES), "data.train_labels is needed");
}

#[test]
fn an_idx_header_cannot_claim_more_than_there_is() {
    let huge = idx(&[u32::MAX; 5], &[0; 4]);
    let short = idx(&[3, 2], &[0; 4]);
    for file in [gzip(&huge), huge, gzip(&short), short] {
        assert_refused(load(file, json!({}), CLASSES), "the header claims");
    }
}

#[test]
fn the_default_label_spelled_out_is_an_archives_y() {
    let digits = |keys| Folder::new().load(keys, Task::Classes { outputs: 10 });
    let data = digits(json!({"train": "builtin:digits", "label": "label"})).unwrap();
    assert_eq!(targets(&data.train)[..3], [0.0, 1.0, 2.0]);
    assert_refused(digits(json!({"train": "builtin:digits", "label": "kind"})), "no array \"kind\"");
}

#[test]
fn the_digits_are_scikit_learns() {
    let data = Folder::new().load(json!({"train": "builtin:digits"}), Task::Classes { outputs: 10 }).unwrap();
    assert_eq!((data.train.len(), data.train.shape()), (1797, &[1, 8, 8][..]));
    assert_eq!(features(&data.train).iter().sum::<f32>(), 561_718.0);
    assert_eq!(targets(&data.train).iter().sum::<f32>(), 8070.0);
    assert_refused(Folder::new().load(json!({"train": "builtin:digit"}), CLASSES), "no such data set");
}

#[test]
fn an_archive_may_hold_both_sets_under_names_of_its_own() {
    let bytes = |shape, values: &[u8]| npy("|u1", "False", shape, values);
    let arrays = [
        ("X_train", bytes("2,", &[1, 2])),
        ("y_train", bytes("2,", &[0, 1])),
        ("X_test", bytes("1,", &[3])),
        ("y_test", bytes("1,", &[1])),
    ];
    let file = npz(CompressionMethod::Stored, &arrays);
    let data =
        load(&file, json!({"features": "X_train", "label": "y_train", "test": "train"}), CLASSES).unwrap();
    let test = data.test.unwrap();
    assert_eq!(
        (features(&data.train), features(&test), targets(&test)),
        (vec![1.0, 2.0], vec![3.0], vec![1.0])
    );
    assert_refused(load(&file, json!({}), CLASSES), "data.features and data.label choose among them");
}

#[test]
fn channels_that_come_last_are_moved_to_the_front() {
    let values = Vec::from_iter(0..24);
    let file = with_two_labels(npy("|u1", "False", "2, 2, 2, 3", &values));
    let data = load(file, json!({"channels_last": true}), CLASSES).unwrap();
    assert_eq!(data.train.shape(), [3, 2, 2]);
    assert_eq!(features(&data.train)[..12], [0, 3, 6, 9, 1, 4, 7, 10, 2, 5, 8, 11].map(|value| value as f32));
    assert_eq!(data.scaling.mean, [10.5, 11.5, 12.5]);
}

#[test]
fn lone_arrays_are_cut_into_windows_as_tables_are() {
    let folder = Folder::new();
    folder.write("train", npy("|u1", "False", "6, 2", &[1, 2, 3, 4, 5, 255, 7, 8, 9, 10, 11, 12]));
    folder.write("y", npy("|u1", "False", "6,", &[0, 0, 0, 0, 1, 1]));
    let keys = json!({"train_labels": "y", "window": 2, "missing_values": [255], "missing": "drop"});
    let data = folder.load(keys, CLASSES).unwrap();
    assert_eq!(features(&data.train), [1.0, 3.0, 2.0, 4.0, 9.0, 11.0, 10.0, 12.0]);
    assert_eq!(targets(&data.train), [0.0, 1.0]);

    let windows = with_two_labels(npy("|u1", "False", "2, 2, 2", &[0; 8]));
    assert_refused(load(windows, json!({"window": 2}), CLASSES), "data.window cuts rows of features");
}

#[test]
fn a_test_file_needs_no_owners_that_can_be_read() {
    let folder = Folder::new();
    let bytes = || npy("|u1", "False", "2,", &[0, 1]);
    let archive = |who| npz(CompressionMethod::Stored, &[("x", bytes()), ("y", bytes()), ("who", who)]);
    folder.write("train", archive(bytes()));
    folder.write("test", archive(npy("|O", "False", "2,", b"a pickle")));
    let data = folder.load(json!({"client": "who", "test": "test"}), CLASSES).unwrap();
    assert!(data.test.unwrap().owners().is_none() && data.notes[0].contains("get no owners"));
}
