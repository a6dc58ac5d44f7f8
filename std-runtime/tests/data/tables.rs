use fedkern_runtime::data::{Task, read_features};
use proptest::prelude::*;
use serde_json::json;

use crate::{CLASSES, Folder, assert_refused, features, gzip, load, seeded, targets};

const CLEAN: &str = "a,b,label\n1.5,20,café\n-3.25,4,tea\n0.5,7,café\n";
const FEATURES: [f32; 6] = [1.5, 20.0, -3.25, 4.0, 0.5, 7.0];

#[test]
fn every_way_to_save_a_table_gives_the_same_data() {
    let body = CLEAN.split_once('\n').unwrap().1;
    let texts = [
        CLEAN.into(),
        CLEAN.replace(',', ";"),
        CLEAN.replace(',', "\t"),
        CLEAN.replace(',', "|"),
        CLEAN.replace(',', " "),
        CLEAN.replace(',', "   ").replace('\n', " \n  "),
        CLEAN.replace(',', ", "),
        CLEAN.replace(',', ";").replace('.', ","),
        CLEAN.replace(',', "\t").replace('.', ","),
        CLEAN.replace(',', " ").replace('.', ","),
        CLEAN.replace("1.5", "\"1,5\"").replace("-3.25", "\"−3,25\"").replace("0.5", "\"0,5\""),
        format!("sep=:\n{}", CLEAN.replace(',', ":")),
        format!("\u{feff}{CLEAN}"),
        CLEAN.replace('\n', "\r\n"),
        CLEAN.replace('\n', "\r"),
        CLEAN.trim_end().into(),
        format!("Cups, by size\n\nRows,3,\nExported,2024-05-01\n{CLEAN}"),
        format!("# one label a row\n# 1,2,3\n{CLEAN}# the end\n"),
        format!("Rows,3,2\n0,1,2\n{CLEAN}"),
        format!("#{CLEAN}"),
        format!("# {CLEAN}"),
        format!("# the label is last\n# {}", CLEAN.replace(',', " ")),
        CLEAN.replace('\n', "\n\n  \n,,\n"),
        CLEAN.replace('\n', ",\n"),
        format!("a,b,label\n{}", body.replace('\n', ",\n")),
        CLEAN.lines().map(|line| format!("\"{}\"\n", line.replace(',', "\",\""))).collect(),
        CLEAN.lines().map(|line| format!("\"{}\"\n", line.replace(',', "\", \""))).collect(),
        format!(" A , B ,Label \n{body}"),
        format!("0,1,label\n{body}"),
        ",a,b,label\n0,1.5,20,café\n1,-3.25,4,tea\n2,0.5,7,café\n".into(),
        " a b label\n0 1.5 20 café\n1 -3.25 4 tea\n2 0.5 7 café\n".into(),
        "a\tb\tlabel\n\"1\"\t1.5\t20\tcafé\n\"2\"\t-3.25\t4\ttea\n\"3\"\t0.5\t7\tcafé\n".into(),
        "Unnamed: 0,label,a,b\n0,café,1.5,2e1\n1,tea,-3.25,4.0\n2,café,.5,+7\n".into(),
    ];
    let utf16 = |text: &str, bytes: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(bytes).collect();
    let encoded = [
        gzip(CLEAN.as_bytes()),
        CLEAN.chars().map(|letter| letter as u8).collect(),
        utf16(&format!("\u{feff}{CLEAN}"), u16::to_le_bytes),
        utf16(&format!("\u{feff}{CLEAN}"), u16::to_be_bytes),
        utf16(CLEAN, u16::to_le_bytes),
    ];
    for file in texts.map(String::into_bytes).into_iter().chain(encoded) {
        let shown = String::from_utf8_lossy(&file);
        for keys in [json!({}), json!({"label": "LABEL"})] {
            let data = load(&file, keys, CLASSES).unwrap_or_else(|error| panic!("{shown:?}: {error}"));
            assert_eq!(features(&data.train), FEATURES, "{shown:?}");
            assert_eq!(targets(&data.train), [0.0, 1.0, 0.0], "{shown:?}");
            assert_eq!(data.classes, ["café", "tea"], "{shown:?}");
        }
    }
}

#[test]
fn windows_1252_is_found_wherever_it_first_shows() {
    for label in ["naïve", "£5", "µg/m³", "œuf", "ø", "Größe", "µT_µs", "x (µT) y (µT) t (µs) u (µV)"]
    {
        let table = format!("a,label\n{}{}", "1,A\n".repeat(20_000), format!("2,{label}\n").repeat(100));
        assert_eq!(
            load(encoding_rs::WINDOWS_1252.encode(&table).0, json!({}), CLASSES).unwrap().classes,
            ["A", label]
        );
    }
}

#[test]
fn a_label_by_position_works_with_or_without_a_header() {
    let body = CLEAN.split_once('\n').unwrap().1;
    for above in ["", "a,b,c\n", "# a,b,c\n", "Cups\n", "Cups,,\n", "Cups\nRows,3\na,b,c\n"] {
        for position in [2, -1] {
            let data = load(format!("{above}{body}"), json!({"label": position}), CLASSES).unwrap();
            assert_eq!(features(&data.train), FEATURES, "{above:?}");
            assert_eq!(data.columns == ["a", "b"], above.contains("a,b"), "{above:?}");
        }
    }
}

#[test]
fn row_numbers_are_no_feature_when_the_label_is_chosen_by_position() {
    for header in [" a b c", ",0,1,2"] {
        let rows = "0 1.5 20 0\n1 -3.25 4 1\n2 0.5 7 0\n".replace(' ', &header[..1]);
        let data = load(format!("{header}\n{rows}"), json!({"label": -1}), CLASSES).unwrap();
        assert_eq!(features(&data.train), FEATURES, "{header:?}");
    }
    let commented = load("# two words\n0 5 1\n1 6 0\n", json!({"label": -1}), CLASSES).unwrap();
    assert_eq!(features(&commented.train), [0.0, 5.0, 1.0, 6.0]);
}

#[test]
fn a_first_row_that_could_be_pandas_default_header_gets_advice() {
    let table = "0,1,2\n1.5,20,0\n";
    let data = load(table, json!({"label": -1}), CLASSES).unwrap();
    assert!(data.train.len() == 2 && data.notes[1].contains("data.label = \"2\""));
    assert_eq!(features(&load(table, json!({"label": "2"}), CLASSES).unwrap().train), [1.5, 20.0]);
}

#[test]
fn labels_and_clients_have_one_spelling_and_sort_as_numbers() {
    let table = "x;label;who\n1;1;10\n2;1,0;9\n3;0;10,0\n4;2e0;9007199254740993\n5;00;9007199254740992\n";
    let data = load(table, json!({"client": "who"}), CLASSES).unwrap();
    assert_eq!(targets(&data.train), [1.0, 1.0, 0.0, 2.0, 0.0]);
    assert_eq!(data.train.owner_names().unwrap(), ["9", "10", "9007199254740992", "9007199254740993"]);
    assert_eq!(data.train.owners().unwrap(), [1, 0, 1, 3, 2]);
}

#[test]
fn what_is_wrong_or_ambiguous_is_refused_with_its_place() {
    for (table, words) in [
        ("a,b,label\n1,2,x\n\n3,,y\n", "line 4, column \"b\": the value is missing"),
        ("a,b,label\r\n1,2,x\r\nNA,4,y\r\n", "line 3, column \"a\": the value is missing"),
        ("a,b,label\n1,2,x\n#N/A,4,y\n", "line 3, column \"a\": the value is missing"),
        ("a,b,label\n1,2,x\n3,-nan,y\n", "line 3, column \"b\": the value is missing"),
        ("a,b,label\n7,1,2,x\n5,3,4,y\n", "line 2: 4 cells where the table has 3"),
        ("a,b,label\n1,2,x\n###,4,y\n", "line 3, column \"a\": \"###\""),
        ("a,b,label\n1,2,x\n3,4,\n", "line 3, column \"label\": the value is missing"),
        ("a,b,label\n1,2,\"x\ny\"\n3,four,y\n", "line 4, column \"b\": \"four\" is not a finite"),
        ("a,b,label\nmm,kg,\n1,2,x\n", "line 2, column \"a\": \"mm\""),
        ("a,b,label\n1,1e39,x\n", "\"1e39\" is not a finite"),
        ("a,b,label\n1,inf,x\n", "\"inf\" is not a finite"),
        ("a,b,label\n1,x\n3,4,y\n5,6,y\n", "line 2: 2 cells where the table has 3"),
        ("a,b,label\n1,2,x\n3,4,5,y\n", "line 3: 4 cells where the table has 3"),
        ("a,b,label\n1,2,\"x\n3,4,y\n", "line 2: a quote opens"),
        ("a;b;label\n1,5;2.000;x\n", "\"1,5\" has a comma, but \"2.000\""),
        ("a,b,label\n\"1,500\",2,x\n", "could be decimal, or separate thousands"),
        ("1,2,x\n3,4,y\na,b,label\n5,6,x\n", "line 1: this looks like data, but the header is on line 3"),
        ("# a b c\n1 2 0\n# a b label\n3 4 1\n", "line 2: this looks like data, but the header is on line 3"),
        ("1,2,x\na,b,label\n,6,x\n7,8,y\n", "line 1: this looks like data"),
        ("1,,3,x\na,b,c,label\n5,6,7,y\n", "line 1: this looks like data"),
        ("a,a,label\n1,2,x\n", "columns 0 and 1 are both \"a\""),
        ("a,b,class\n1,2,x\n", "no column \"label\"; its columns are \"a\", \"b\", \"class\""),
        ("1,2,x\n", "it has no header"),
        ("label\n1\n", "has no features"),
        ("a,b,label\n", "has no rows"),
        ("", "has no rows"),
        ("ab\0\0", "is not text"),
    ] {
        assert_refused(load(table, json!({}), CLASSES), words);
    }
    assert_refused(load("1,2\n3,4,0\n5,6,1\n", json!({"label": 2}), CLASSES), "line 1: 2 cells");
    assert_refused(load(CLEAN, json!({"label": 3}), CLASSES), "no column 3; it has 3");
    assert_refused(load(CLEAN, json!({"ignore": ["c"]}), CLASSES), "no column \"c\"");
}

#[test]
fn a_table_past_the_limits_is_refused() {
    let below_titles = |count| load("A title\n".repeat(count) + CLEAN, json!({}), CLASSES);
    below_titles(190).unwrap();
    assert_refused(below_titles(200), "has no rows with numbers in its first 200 lines");

    let long_line = [CLEAN.as_bytes(), &vec![b'1'; (16 << 20) + 1], b"\n"].concat();
    assert_refused(load(long_line, json!({}), CLASSES), "limit of 16777216 bytes in a line");

    let folder = Folder::new();
    let sparse = std::fs::File::options().write(true).open(folder.write("train", CLEAN)).unwrap();
    sparse.set_len((2 << 30) + 1).unwrap();
    assert_refused(folder.load(json!({}), CLASSES), "limit of 2147483648 bytes in a table");
}

#[test]
fn accents_have_one_spelling_and_lookalikes_get_a_note() {
    let table = "x,cafe\u{301},label\n1,Jose\u{301},Tea\n# 9,bo,tea\n2,José,tea\n";
    let data = load(table, json!({"client": "café"}), Task::Classes { outputs: 2 }).unwrap();
    assert_eq!(data.train.owner_names().unwrap(), ["José"]);
    assert!(data.notes[0].contains("comments among the rows, 1 in all, from line 3"));
    assert!(data.notes[1].contains("\"Tea\" and \"tea\" differ only in letter case"));
}

#[test]
fn bytes_widen_when_another_number_follows() {
    for last in [255.0, 256.0, -1.0, 0.5] {
        let data = load(format!("a,b,label\n0,200,x\n7,{last},y\n"), json!({}), CLASSES).unwrap();
        assert_eq!(features(&data.train), [0.0, 200.0, 7.0, last]);
    }
}

#[test]
fn without_headers_a_test_file_needs_the_same_columns() {
    let folder = Folder::new();
    folder.write("train", "1,2,0\n3,4,1\n");
    let keys = json!({"test": "test", "label": -1});
    folder.write("test", "5,6,1\n");
    assert_eq!(features(&folder.load(keys.clone(), CLASSES).unwrap().test.unwrap()), [5.0, 6.0]);
    folder.write("test", "0,5,1,1\n");
    assert_refused(folder.load(keys, CLASSES), "has 4 columns, but the training file has 3");
}

#[test]
fn a_title_that_is_a_name_and_a_number_is_not_taken_for_data() {
    let data = load("Rate,100\nlabel,a\nx,1\ny,2\n", json!({}), CLASSES).unwrap();
    assert_eq!(features(&data.train), [1.0, 2.0]);
    assert!(data.notes[0].contains("skipped the text above the table, up to line 1"));
}

#[test]
fn a_broken_first_row_is_not_taken_for_a_title_or_a_header() {
    for (first, words) in
        [("1,NA,NA,NA,0", "line 1, column \"#1\": the value"), (",,,,0", "line 1, column \"#0\"")]
    {
        let table = format!("{first}\n1,2,3,4,1\n5,6,7,8,0\n");
        assert_refused(load(table, json!({"label": -1}), CLASSES), words);
    }
    for first in ["NA,nan,x", ",,x"] {
        let table = format!("{first}\n1,2,y\n3,4,x\n");
        assert_refused(load(table, json!({"label": -1}), CLASSES), "line 1, column \"#0\": the value");
    }
}

#[test]
fn missing_values_are_dropped_or_filled_on_request() {
    let folder = Folder::new();
    folder.write("train", "a,b,label\n1,NA,x\n2,10,y\n,20,z\n6,60,x\n");
    folder.write("test", "a,b,label\n100,,x\n100,100,y\n");

    let data = folder.load(json!({"missing": "drop"}), Task::Classes { outputs: 2 }).unwrap();
    assert_eq!(features(&data.train), [2.0, 10.0, 6.0, 60.0]);
    assert_eq!(data.classes, ["x", "y"]);
    assert!(data.notes[0].contains("dropped 2 of 4 rows"));

    let data = folder.load(json!({"missing": "mean", "test": "test"}), CLASSES).unwrap();
    assert_eq!(features(&data.train), [1.0, 30.0, 2.0, 10.0, 3.0, 20.0, 6.0, 60.0]);
    assert_eq!(features(&data.test.unwrap()), [100.0, 30.0, 100.0, 100.0]);
    assert!(data.notes[0].contains("in 2 of 4 rows") && data.notes[1].contains("in 1 of 2 rows"));

    let dropping = json!({"missing": "drop", "classes": ["x"]});
    assert_refused(folder.load(dropping, CLASSES), "line 3, column \"label\": label \"y\"");
    assert_refused(load("a,b,label\n1,,x\n", json!({"missing": "mean"}), CLASSES), "no training row has one");
    assert_refused(load("a,b,label\n1,,x\n", json!({"missing": "drop"}), CLASSES), "no rows without missing");
}

#[test]
fn a_test_file_is_matched_by_name() {
    let folder = Folder::new();
    folder.write("train", "time,a,b,label,who\nnoon,1,2,x,al\nnight,3,4,y,bo\n");
    let keys = json!({"test": "test", "label": 3, "client": "who", "ignore": ["time"]});

    folder.write("test", "Label;B;A\ny;6;5\n");
    let test = folder.load(keys.clone(), CLASSES).unwrap().test.unwrap();
    assert_eq!((features(&test), targets(&test)), (vec![5.0, 6.0], vec![1.0]));

    folder.write("test", "a,b,label\n5,6,y\n7,8,z\n");
    assert_refused(folder.load(keys.clone(), CLASSES), "line 3, column \"label\": label \"z\" is not one of");
    folder.write("test", "a,label\n5,y\n");
    assert_refused(folder.load(keys, CLASSES), "no column \"b\"");
}

#[test]
fn features_alone_are_read_for_prediction() {
    let folder = Folder::new();
    let read = |table: &str, columns: &[&str]| {
        let columns: Vec<String> = columns.iter().map(|&name| name.into()).collect();
        read_features(folder.write("new", table), &columns, &[1, 2], &mut Vec::new()).map(|samples| {
            let mut row = [0.0; 2];
            samples.features(0, &mut row);
            (samples.len(), row)
        })
    };
    for (table, columns) in [
        ("a,b\n1,2\n", &["a", "b"][..]),
        ("who,B,label,a\nal,2,,1\n", &["a", "b"]),
        ("1,2\n", &["a", "b"]),
        ("1,2\n", &["#1", "#2"]),
        ("x,1,2\n", &["#1", "#2"]),
        ("p,label,q\n1,x,2\n", &[]),
    ] {
        assert_eq!(read(table, columns).unwrap(), (1, [1.0, 2.0]), "{table:?}");
    }
    assert_refused(read("a,b\n1,2\n3,\n", &["a", "b"]), "line 3, column \"b\": the value is missing");
    assert_refused(read("nan,NA\n1,2\n", &["#0", "#1"]), "line 1, column \"#0\": the value is missing");
    assert_refused(read("1,2,3\n", &["a", "b"]), "it has no header");
    assert_refused(read("1,2,3\n", &[]), "shape [3] do not fit the shape [1, 2]");
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn any_numbers_survive_any_dialect(
        (width, values) in (1..5usize, 1..6usize).prop_flat_map(|(width, rows)| {
            let value = prop_oneof![-1e6f32..1e6, (-9..9).prop_map(|whole| whole as f32)];
            (Just(width), prop::collection::vec(value, width * rows))
        }),
        (separator, mark) in prop::sample::select(&[(",", "."), (";", "."), (";", ","), ("\t", "."), (" ", ".")][..]),
        header: bool,
    ) {
        let line = |row: &[f32]| row.iter().map(|value| format!("{separator}{value}").replace('.', mark)).collect::<String>();
        let names = header.then(|| (0..width).fold("y".to_string(), |names, index| format!("{names}{separator}x{index}")));
        let lines: Vec<String> = names.into_iter().chain(values.chunks(width).map(|row| format!("1{}", line(row)))).collect();
        let data = load(lines.join("\n"), json!({"label": 0}), CLASSES).unwrap();
        prop_assert_eq!(features(&data.train), values);
    }

    #[test]
    fn any_text_gives_finite_data_or_an_error(text in "(label|sep=|NA|[0-2]{1,2}|[,;\n]{1,2}|[ \t\r\"#.eé-]){0,40}") {
        for keys in [json!({"missing": "mean"}), json!({"label": 0, "client": -1, "missing": "drop"})] {
            if let Ok(data) = load(&text, keys, CLASSES) {
                prop_assert!(features(&data.train).iter().all(|value| value.is_finite()));
            }
        }
    }
}
