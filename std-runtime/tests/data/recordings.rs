//! Many files as one, and windows.

use fedkern_runtime::data::{Data, Source, Task, read_features};
use proptest::prelude::*;
use serde_json::{Value, json};

use crate::{CLASSES, Folder, assert_refused, features, load, seeded, targets};

const VALUES: Task = Task::Values { outputs: 1 };

fn folder_of(files: &[(&str, &str)]) -> Folder {
    let folder = Folder::new();
    files.iter().for_each(|(name, text)| drop(folder.write(name, text)));
    folder
}

#[track_caller]
fn assert_noted(data: &Data, words: &str) {
    assert!(data.notes.iter().any(|note| note.contains(words)), "{:?} lack {words:?}", data.notes);
}

/// The windows of a table whose only feature is `a`.
fn windows(table: &str, keys: Value) -> Vec<Vec<f32>> {
    let data = load(table, keys, CLASSES).unwrap();
    features(&data.train).chunks(data.train.shape()[1]).map(Vec::from).collect()
}

#[test]
fn a_list_or_a_pattern_is_read_in_sorted_order_by_the_first_files_names() {
    let folder = folder_of(&[
        ("day/1.csv", "a,b,label\n1,2,x\n"),
        ("day/10.CSV", "Label;B;A\ny;4;3\n"),
        ("day/2.csv", "a,b,label\n5,6.5,1\n"),
        ("day/3.csv", "a,b,label\n"),
        ("day/._1.csv", "\0\x05\x16\x07"),
        ("day/notes.txt", "no table"),
    ]);
    let list = json!(["day/2.csv", "day/1*", "day/1.csv", "day/3.csv"]);
    for train in [json!("day/*.csv"), json!("**/*.csv"), list] {
        let data = folder.load(json!({"train": train}), CLASSES).unwrap();
        assert_eq!(features(&data.train), [1.0, 2.0, 3.0, 4.0, 5.0, 6.5], "{train}");
        assert_eq!((data.classes.join(" "), targets(&data.train)), ("1 x y".into(), vec![1.0, 2.0, 0.0]));
        assert_noted(&data, "3.csv: left out, as it has no rows");
    }
    assert_refused(folder.load(json!({"train": "day/{person}.csv"}), CLASSES), "data.train matches no file");
    assert_refused(folder.load(json!({"train": "day"}), CLASSES), "give a pattern of its files");
    assert_refused(folder.load(json!({"train": []}), CLASSES), "data.train is needed");
    folder.write("day/4.csv", "a,b,label\n1,2,x\n3,,x\n");
    assert_refused(folder.load(json!({"train": "day/*.csv"}), CLASSES), "4.csv, line 3, column \"b\"");
}

#[test]
fn a_list_is_written_as_it_was_read() {
    let source: Source = serde_json::from_value(json!({"train": ["a", "b"], "test": ["c"]})).unwrap();
    assert_eq!(source.train, Source::list(["a", "b"]));
    let written = serde_json::to_value(source).unwrap();
    assert_eq!((&written["train"], &written["test"]), (&json!(["a", "b"]), &json!("c")));
}

#[test]
fn a_path_gives_the_label_and_the_client() {
    let folder = folder_of(&[
        ("a*b/bo/walk_up_2024_1.csv", "Log\n,a\n0,1\n"),
        ("a*b/al/walk_2024_2.csv", "Log\n,a\n0,2\n"),
        ("a*b/al/null_3.csv", "Log\n,a\n0,3\n"),
    ]);
    let data = folder.load(json!({"train": "a*b/{client}/{label}_*.csv"}), CLASSES).unwrap();
    assert_eq!(data.classes, ["null", "walk", "walk_up"]);
    assert_eq!((features(&data.train), targets(&data.train)), (vec![3.0, 2.0, 1.0], vec![0.0, 1.0, 2.0]));
    assert_eq!(data.train.owners().unwrap(), [0, 0, 1]);
    assert_noted(&data, "fits the pattern in more than one way");
    assert_noted(&data, "up to line 1 (likewise in 2 of the other files)");

    let keys = json!({"train": "a*b/*/{label}_*.csv", "classes": ["walk_2024", "walk", "null"]});
    assert_eq!(targets(&folder.load(keys, CLASSES).unwrap().train), [2.0, 0.0, 1.0]);
    assert_refused(folder.load(json!({"train": "{label}.csv", "label": "a"}), CLASSES), "give one of them");
    let some = json!({"train": ["a*b/{client}/{label}_3.csv", "a*b/bo/{label}_*"]});
    assert_refused(folder.load(some, CLASSES), "its path gives no {client}");
}

#[test]
fn a_label_column_is_no_feature_where_the_path_gives_the_label() {
    let folder = folder_of(&[("1.csv", "a,label\n5,1\n"), ("2.csv", "a,label\n6,2\n")]);
    let data = folder.load(json!({"train": "{label}.csv"}), CLASSES).unwrap();
    assert_eq!((features(&data.train), targets(&data.train)), (vec![5.0, 6.0], vec![1.0, 2.0]));
}

#[test]
fn features_are_chosen_in_order() {
    let table = "when,a,b,label\nnoon,1,2,x\n";
    for chosen in [json!(["B", "a"]), json!([-2, 1])] {
        let data = load(table, json!({"features": chosen}), CLASSES).unwrap();
        assert_eq!((features(&data.train), data.columns), (vec![2.0, 1.0], vec!["b".into(), "a".into()]));
    }
    assert_refused(load(table, json!({"features": ["a", "label"]}), CLASSES), "cannot be in data.label");
    assert_refused(load(table, json!({"features": ["a", 1]}), CLASSES), "the column \"a\" twice");
}

#[test]
fn a_window_has_its_features_first_and_the_last_rows_target() {
    let table = "a,b,label\n1,10,0.5\n2,20,1.5\n3,30,2.5\n4,40,3.5\n5,50,4.5\n6,60,5.5\n";
    let data = load(table, json!({"window": 3, "hop": 2}), VALUES).unwrap();
    assert_eq!(data.train.shape(), [2, 3]);
    assert_eq!(features(&data.train), [1.0, 2.0, 3.0, 10.0, 20.0, 30.0, 3.0, 4.0, 5.0, 30.0, 40.0, 50.0]);
    assert_eq!(targets(&data.train), [2.5, 4.5]);
    assert_eq!(data.scaling.mean, [3.0, 30.0]);
    assert_noted(&data, "cut 2 windows of 3 rows, and dropped 1 rows in 1 short tails");
    assert_refused(load(table, json!({"window": 7}), VALUES), "at most 6 follow one another");
    assert_refused(load(table, json!({"hop": 2}), VALUES), "data.hop needs data.window");
    assert_refused(load(table, json!({"window": 0}), VALUES), "data.window must be at least 1");
}

#[test]
fn no_window_spans_a_change_or_a_row_that_was_left_out() {
    let expected = [[1.0, 2.0], [4.0, 5.0]];
    let around = |between: &str| format!("a,label\n1,x\n2,x\n3,x\n{between}\n4,x\n5,x\n");
    for (table, keys) in [
        ("a,label\n1,x\n2,x\n3,x\n4,y\n5,y\n".into(), json!({})),
        ("a,label\n1,0\n2,0.0\n3,0\n4,1\n5,1\n".into(), json!({})),
        ("a,b,label\n1,p,x\n2,p,x\n3,p,x\n4,q,x\n5,q,x\n".into(), json!({"client": "b"})),
        ("a,b,label\n1,1.1,x\n2,1.1,x\n3,1.1,x\n4,1.10,x\n5,1.10,x\n".into(), json!({"recording": "b"})),
        (around(""), json!({"recording": "blank_lines"})),
        (around(" ,\r\n# next"), json!({"recording": "blank_lines"})),
        (around("A,Label"), json!({})),
        (around("NA,x"), json!({"missing": "drop"})),
        (around("-999,x"), json!({"missing": "drop", "missing_values": [-999]})),
        (around("7"), json!({"bad_rows": "skip"})),
    ] {
        let mut keys: Value = keys;
        keys["window"] = 2.into();
        assert_eq!(windows(&table, keys), expected, "{table:?}");
    }
    assert_eq!(windows(&around(""), json!({"window": 2})), [[1.0, 2.0], [3.0, 4.0]]);

    let folder = folder_of(&[("1", "a,label\n1,x\n2,x\n3,x\n"), ("2", "a,label\n4,x\n5,x\n")]);
    let data = folder.load(json!({"train": "*", "window": 2}), CLASSES).unwrap();
    assert_eq!(features(&data.train), expected.as_flattened());
}

#[test]
fn a_gap_in_a_window_is_filled_with_its_columns_mean() {
    let table = "a,b,label\n1,10,x\n,20,x\n5,,x\n6,60,x\n";
    let data = load(table, json!({"window": 2, "missing": "mean"}), CLASSES).unwrap();
    assert_eq!(features(&data.train), [1.0, 4.0, 10.0, 20.0, 5.0, 6.0, 30.0, 60.0]);
}

#[test]
fn labels_and_owners_may_lie_in_files_of_their_own() {
    let folder = folder_of(&[("train", " 1.5  2\n 3  4\n 5  6\n"), ("who", "subject\n7\n10\n7\n")]);
    for labels in [
        "walk up\nsit\nwalk up\n",
        "activity\r\nwalk up\r\nsit\r\n\r\nwalk up",
        ",0\n0,walk up\n1,sit\n2,walk up\n",
        "id;Label;note\n9;walk up;a\n8;sit;b\n7;walk up;c\n",
        "1,walk up\n2,sit\n3,walk up\n",
    ] {
        folder.write("y", labels);
        let data = folder.load(json!({"train_labels": "y", "train_clients": "who"}), CLASSES).unwrap();
        assert_eq!(features(&data.train), [1.5, 2.0, 3.0, 4.0, 5.0, 6.0]);
        assert_eq!(
            (targets(&data.train), data.classes.join("/")),
            (vec![1.0, 0.0, 1.0], "sit/walk up".into())
        );
        assert_eq!(data.train.owners().unwrap(), [0, 1, 0]);
    }
    folder.write("y", "1 2\n3 4\n5 6.5\n");
    let data = folder.load(json!({"train_labels": "y"}), Task::Values { outputs: 2 }).unwrap();
    assert_eq!(targets(&data.train), [1.0, 2.0, 3.0, 4.0, 5.0, 6.5]);

    folder.write("y", "a\nNA\nb\n");
    assert_refused(folder.load(json!({"train_labels": "y"}), CLASSES), "y, for line 2 of ");

    // One too many or too few is never taken for a header, or for the lack of one.
    for (labels, rows) in [("a\nb\na\nb\n", 4), ("1\n2\n2\n2\n", 4), ("label\na\nb\n", 2), ("a\nb\n", 2)] {
        folder.write("y", labels);
        let words = format!("has {rows} rows, but there are 3 samples");
        assert_refused(folder.load(json!({"train_labels": "y"}), CLASSES), &words);
    }
}

#[test]
fn labels_go_with_many_files_one_by_one_or_all_at_once() {
    let folder = folder_of(&[
        ("x1", "a,b\n1,2\n3\n5,6\n"),
        ("x2", "a,b\n7,8\n"),
        ("p", "0\n1\n2\n"),
        ("q", "1\n"),
        ("all", "0\n1\n2\n1\n"),
    ]);
    for (train, labels) in [(json!(["x2", "x1"]), json!(["q", "p"])), (json!("x*"), json!("all"))] {
        let keys = json!({"train": train, "train_labels": labels, "bad_rows": "skip"});
        let data = folder.load(keys, CLASSES).unwrap();
        assert_eq!(features(&data.train), [1.0, 2.0, 5.0, 6.0, 7.0, 8.0]);
        assert_eq!(targets(&data.train), [0.0, 2.0, 1.0]);
    }
    let keys = json!({"train": "x*", "train_labels": ["p", "q", "all"]});
    assert_refused(folder.load(keys, CLASSES), "names 3 files, but data.train names 2");
}

#[test]
fn words_become_one_hot_in_the_same_way_in_every_file() {
    let folder = folder_of(&[
        ("1", "worn,hand,label\nTRUE,right,x\nfalse,right,y\n"),
        ("2", "worn,hand,label\nTrue,left,x\n,,y\n"),
        ("test", "hand,worn,label\nRight,true,x\nboth,false,x\n"),
    ]);
    let keys = json!({"train": ["1", "2"], "test": "test", "categorical": ["hand"], "missing": "drop"});
    let data = folder.load(keys, CLASSES).unwrap();
    assert_eq!(features(&data.train), [1.0, 0.0, 1.0, 0.0, 0.0, 1.0, 1.0, 1.0, 0.0]);
    assert_eq!(features(data.test.as_ref().unwrap()), [1.0, 0.0, 1.0, 0.0, 0.0, 0.0]);
    assert_noted(&data, "no feature for \"both\"");

    let keys = json!({"train": "1", "features": "hand", "categorical": [{"column": 1, "values": ["right", "left"]}]});
    assert_eq!(features(&folder.load(keys, CLASSES).unwrap().train), [1.0, 0.0, 1.0, 0.0]);
    let only_words = load("Cups\nhand,label\nb,x\na,y\n", json!({"categorical": "hand"}), CLASSES).unwrap();
    assert_eq!(features(&only_words.train), [0.0, 1.0, 1.0, 0.0]);
    let numbers = load("n,label\n10,x\n9,y\n9.0,y\n", json!({"categorical": "n"}), CLASSES).unwrap();
    assert_eq!(features(&numbers.train), [0.0, 1.0, 1.0, 0.0, 1.0, 0.0]);

    assert_refused(folder.load(json!({"train": "1"}), CLASSES), "list a column of words in data.categorical");
    assert_refused(
        folder.load(json!({"train": "1", "categorical": "label"}), CLASSES),
        "which is no feature",
    );
    let identifiers = String::from_iter((0..=10_000).map(|id| format!("p{id},1\n")));
    let keys = json!({"label": 1, "categorical": 0});
    assert_refused(load(identifiers, keys, CLASSES), "limit of 10000 values");
}

#[test]
fn a_class_is_never_missing() {
    let table = "a,label\n1,null\n-9.0,x\nOff,x\n2,-9\n3,off\n";
    let keys = json!({"missing": "drop", "missing_values": [-9, "off"], "classes": ["null", "x", -9]});
    let data = load(table, keys, CLASSES).unwrap();
    assert_eq!((features(&data.train), targets(&data.train)), (vec![1.0, 2.0], vec![0.0, 2.0]));
    assert_refused(load("a,label\n1,null\n2,x\n", json!({}), CLASSES), "list it in data.classes");
}

#[test]
fn a_bad_row_is_named_or_skipped() {
    let keys = || json!({"classes": ["rest", "x"]});
    for bad in ["3.5", "1,2.03.0,x", "1,2,x1,2,x", "1,\"2,x", "1,2,\0\0", "\u{fffd}7,2,x", "1,2,", "1,2,re"] {
        let table = format!("a,b,label\n1,2,x\n{bad}\n3,4,x\n5,\"6\",x\n");
        let refusal = load(&table, keys(), CLASSES).unwrap_err().to_string();
        assert!(refusal.contains("line 3"), "{refusal}");
        // The last two could as well be a missing label, and another class.
        assert!(refusal.contains("bad_rows") || ["1,2,", "1,2,re"].contains(&bad), "{refusal}");

        let mut skipping = keys();
        skipping["bad_rows"] = "skip".into();
        let data = load(&table, skipping, CLASSES).unwrap();
        assert_eq!(features(&data.train), [1.0, 2.0, 3.0, 4.0, 5.0, 6.0], "{bad:?}");
        assert_noted(&data, "1 in all: line 3");
    }
    let skip = || json!({"bad_rows": "skip"});
    assert_refused(load("t,a,label\n1,1,x\nnoon,1,x\ndusk,2,x\n", skip(), CLASSES), "2 of its rows are bad");
    assert_refused(
        load("a,b,label\n1,2,x\nb,a,label\n4,3,x\n", skip(), CLASSES),
        "line 3: this is the header again",
    );
}

#[test]
fn joined_files_and_semicolons_at_line_ends_need_no_key() {
    let file = "\u{feff}Cups, by size\n# a,b,label\n1.5,2,x\n";
    for table in
        [file.repeat(2), "a,b,label;\n1.5,2,x;\n1.5,2,x,;\n".into(), "0,1,label\n1.5,2,x\n".repeat(2)]
    {
        let data = load(&table, json!({}), CLASSES).unwrap();
        assert_eq!(
            (features(&data.train), data.classes),
            (vec![1.5, 2.0, 1.5, 2.0], vec!["x".into()]),
            "{table:?}"
        );
    }
}

#[test]
fn counters_and_merged_clients_get_a_note() {
    let row = |n: u64| {
        format!(
            "{n},{},{},{},x\n",
            1_700_000_000_000 + 20 * n + n % 3,
            n * 7 % 11,
            ["1.1", "1.10"][n as usize % 2]
        )
    };
    let table = format!("n,clock,a,room,label\n{}", String::from_iter((0..40).map(row)));
    let data = load(&table, json!({"client": "room"}), CLASSES).unwrap();
    assert_noted(&data, "away: \"n\", \"clock\";");
    assert_noted(&data, "\"1.1\" and \"1.10\" are the same number");
    let data = load(&table, json!({"ignore": ["n", "clock"]}), Task::Classes { outputs: 1 }).unwrap();
    assert!(data.notes.is_empty(), "{:?}", data.notes);
}

#[test]
fn json_and_spreadsheets_are_refused_as_what_they_are() {
    let long = format!("{{\"x\": [{}", "1, ".repeat(100_000));
    for json in ["{\"a\": 1}\n{\"a\": 2}\n", "\u{feff} [\n  [1, 2],\n  [3, 4]\n]", "[{\"a\": NaN}]", &long] {
        assert_refused(load(json, json!({}), CLASSES), "is JSON");
    }
    for title in ["[data]", "{\"rate\": 100}", "[1] first run", "{walk}"] {
        load(format!("{title}\na,label\n1,x\n"), json!({}), CLASSES).unwrap();
    }
    assert_refused(load(b"\xd0\xcf\x11\xe0\xa1\xb1", json!({}), CLASSES), "is a spreadsheet");
    let mut zip = zip::ZipWriter::new(std::io::Cursor::new(Vec::new()));
    zip.start_file("xl/workbook.xml", zip::write::SimpleFileOptions::default()).unwrap();
    assert_refused(load(zip.finish().unwrap().into_inner(), json!({}), CLASSES), "is a spreadsheet");
}

#[test]
fn a_long_file_reads_the_same_across_its_pieces() {
    const CAPTURES: usize = 9_000;
    let capture = |n: usize| format!("{n},\"two\r\nlines é\",x\r\n{n}.5,µ,x\r\n-1,µ,x\r\n\r\n");
    let table = format!("a,note,label\r\n{}", String::from_iter((0..CAPTURES).map(capture)));
    let keys = json!({"features": "a", "window": 2, "recording": "blank_lines"});
    let expected = Vec::from_iter((0..CAPTURES).map(|n| vec![n as f32, n as f32 + 0.5]));
    assert!(table.len() > 1 << 18 && windows(&table, keys.clone()) == expected);
    let last_line = format!("line {}, column \"a\"", 2 + 5 * CAPTURES);
    assert_refused(load(table + "many,µ,x", keys, CLASSES), &last_line);
}

proptest! {
    #![proptest_config(seeded(100))]

    #[test]
    fn windows_are_those_of_a_plain_search(
        files in prop::collection::vec(prop::collection::vec(prop::sample::select(&[0, 0, 0, 0, 0, 0, 1, 2][..]), 1..25), 1..4),
        window in 1..5usize,
        hop in 1..7usize,
    ) {
        // 0 and 1 are labels, and 2 stands for a row with a gap.
        let folder = Folder::new();
        let mut expected = Vec::new();
        for (file, labels) in files.iter().enumerate() {
            let value = |row: usize| (100 * file + row) as f32;
            let line = |(row, &label): (usize, &i32)| if label == 2 { "7,NA\n".into() } else { format!("{},{label}\n", value(row)) };
            folder.write(&file.to_string(), format!("a,label\n{}", String::from_iter(labels.iter().enumerate().map(line))));
            let mut since_change = 0;
            for (row, &label) in labels.iter().enumerate() {
                since_change = if row > 0 && labels[row - 1] == label { since_change + 1 } else { 1 };
                if label != 2 && since_change >= window && (since_change - window) % hop == 0 {
                    expected.extend((row + 1 - window..=row).map(value));
                }
            }
        }
        let data = folder.load(json!({"train": "*", "window": window, "hop": hop, "missing": "drop"}), CLASSES);
        prop_assert_eq!(data.map(|data| features(&data.train)).unwrap_or_default(), expected);
    }
}

#[test]
fn what_would_mislead_is_noted_or_refused() {
    let folder = folder_of(&[("a", "1,2\n"), ("b", "x,y\n3,4\n"), ("c", "y,x\n6,5\n")]);
    assert_refused(folder.load(json!({"train": "{label}"}), CLASSES), "c: its columns are not in the order");

    let folder = folder_of(&[("1", "a,label\n1,x\n"), ("2", "a,label\n2,x\n")]);
    assert_noted(
        &folder.load(json!({"train": "*", "test": "2"}), CLASSES).unwrap(),
        "2 is in both data.train and",
    );

    let table = "a,b,label\n1,2,x\n,,\n3,4,x\n5,6,0\n7,8,x\n";
    let with = |keys| load(table, keys, CLASSES);
    assert_noted(&with(json!({"window": 2})).unwrap(), "may span its blank rows, as above line 4");
    assert_noted(&with(json!({"classes": ["x"], "bad_rows": "skip"})).unwrap(), "classes, such as \"0\"");
    assert_noted(&with(json!({"missing_values": [0], "missing": "drop"})).unwrap(), "1 had no label");
    assert_refused(with(json!({"shape": [2, 1], "channels_last": true})), "are flat");

    for start in ["\0\n", "\0"] {
        assert_eq!(
            load(format!("{start}{table}"), json!({"bad_rows": "skip"}), CLASSES).unwrap().columns,
            ["a", "b"]
        );
    }
}

#[test]
fn tables_of_two_widths_are_not_predicted_as_one() {
    let folder = folder_of(&[("2", "a,b\n1.5,2\n")]);
    let pattern = folder.write("1", "a\n1.5\n").with_file_name("*");
    assert_refused(read_features(pattern, &[], &[1], &mut Vec::new()), "shape [2] do not fit the shape [1]");
}
