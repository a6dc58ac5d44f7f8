//! `fedkern compare`.

use std::fs;

use crate::report::figures;
use crate::{Desk, QUICK};

const HEADER: &str = "round,train_loss,test_loss,test_accuracy,accepted,rejected,bytes_up,bytes_down,train_seconds,simulated_seconds\n";

/// A folder of four planned rounds, whose data is gone. Each round sends 1 kB up and 2 kB down, in 5 s.
fn record(desk: &Desk, name: &str, settings: &str, measures: &[&str]) {
    fs::create_dir(desk.path(name)).unwrap();
    desk.write(
        &format!("{name}/experiment.toml"),
        format!("rounds = 4\ndata.train = '/gone.csv'\n{settings}"),
    );
    let rows =
        (1..).zip(measures).map(|(round, measures)| format!("{round},{measures},1,0,1000,2000,0.1,5\n"));
    desk.write(&format!("{name}/metrics.csv"), format!("{HEADER}{}", String::from_iter(rows)));
}

fn classifier(desk: &Desk, name: &str, seed: u32, settings: &str, accuracies: &[f64]) {
    let measures = Vec::from_iter(accuracies.iter().map(|accuracy| format!("1,1,{accuracy}")));
    let settings = format!("seed = {seed}\nalgorithm.name = 'fedavg'\n{settings}");
    record(desk, name, &settings, &Vec::from_iter(measures.iter().map(String::as_str)));
}

/// A column of the printed table, whose cells are two spaces or more apart.
pub fn column<'a>(table: &'a str, title: &str) -> Vec<&'a str> {
    let cells = |line: &'a str| line.split("  ").map(str::trim).filter(|cell| !cell.is_empty());
    let place = cells(table.lines().next().unwrap()).position(|cell| cell == title).expect(table);
    table.lines().skip(1).filter_map(|line| cells(line).nth(place)).collect()
}

/// A column of a CSV table that has no commas in its cells.
pub fn sheet_column<'a>(sheet: &'a str, name: &str) -> Vec<&'a str> {
    let place = sheet.lines().next().unwrap().split(',').position(|cell| cell == name).expect(sheet);
    sheet.lines().skip(1).map(|line| line.split(',').nth(place).unwrap()).collect()
}

/// Gives a record further columns, with a row of cells for each round.
fn add_columns(desk: &Desk, name: &str, header: &str, rows: &[&str]) {
    let file = format!("{name}/metrics.csv");
    let metrics = desk.read(&file);
    let lines = metrics.lines().zip([&header].into_iter().chain(rows));
    desk.write(&file, String::from_iter(lines.map(|(old, new)| format!("{old},{new}\n"))));
}

fn add_summary(desk: &Desk, name: &str, rounds: u32, fields: &str) {
    let rest = r#""digest": "", "parameters": 1, "samples_trained": 1, "train_seconds": 1, "rejected": 0,
        "bytes_up": 1, "bytes_down": 1, "simd": "", "threads": 1, "device": "cpu""#;
    desk.write(&format!("{name}/summary.json"), format!("{{\"rounds\": {rounds}, {fields}, {rest}}}"));
}

#[test]
fn real_runs_are_grouped_by_seed_and_named_by_their_algorithm() {
    let desk = Desk::new();
    let accuracies = [("a", "seed=1"), ("b", "algorithm.name=fedavg"), ("c", "seed=2")]
        .map(|(name, setting)| desk.run(name, &["--set", setting])["test_accuracy"].as_f64().unwrap());
    desk.fails(1, &[&["run", "--out", "d"], &QUICK[..], &["--set", "local.lr=1e30"]].concat());
    let table = desk.ok(&["compare", "a", "b", "c", "./a"]);
    assert_eq!(
        (column(&table, "experiment"), column(&table, "seeds")),
        (vec!["feddyn", "fedavg"], vec!["1,2", "0"])
    );
    let mean = format!("{:.2}% ± ", 50.0 * (accuracies[0] + accuracies[2]));
    assert!(column(&table, "test accuracy")[0].starts_with(&mean), "{table}");
    let page = desk.read("compare.html");
    assert_eq!((figures(&page).len(), page.matches("<polygon").count()), (7, 7));
    assert_eq!(column(&desk.ok(&["compare", "a", "d"]), "state"), ["-", "diverged"]);
}

#[test]
fn a_key_that_one_algorithm_lacks_is_named_only_if_it_was_changed() {
    let desk = Desk::new();
    desk.run("a", &[]);
    desk.run("b", &["--set", "algorithm.name=fedavg", "--set", "server.momentum=0.9"]);
    desk.run("c", &["--set", "algorithm.name=fedpaq", "--set", "upload.levels=7"]);
    desk.run("d", &["--set", "algorithm.name=central"]);
    let labels =
        |folders: &[&str]| column(&desk.ok(&[&["compare"], folders].concat()), "experiment").join("; ");
    assert_eq!(labels(&["a", "b", "d"]), "feddyn; fedavg, server.momentum=0.9; central");
    assert_eq!(labels(&["a", "c"]), "feddyn; fedpaq, upload.levels=7");
}

#[test]
fn the_table_counts_what_was_spent_to_the_target() {
    let desk = Desk::new();
    classifier(&desk, "a", 0, "local.lr = 0.1", &[0.5, 0.861, 0.7, 0.9]);
    classifier(&desk, "b", 1, "local.lr = 0.1", &[0.5, 0.6, 0.87, 0.8]);
    classifier(&desk, "c", 0, "local.lr = 0.2", &[0.5, 0.6, 0.7, 0.88]);
    classifier(&desk, "d", 1, "local.lr = 0.2", &[0.1, 0.2]);
    classifier(&desk, "e", 0, "local.lr = 0.3", &[]);
    let table = desk.ok(&["compare", "a", "b", "c", "d", "e", "--target", "86.1%"]);
    assert_eq!(column(&table, "experiment")[..2], ["fedavg, local.lr=0.1", "fedavg, local.lr=0.2"]);
    assert_eq!(column(&table, "test accuracy")[0], "85.00% ± 7.07%");
    assert_eq!(column(&table, "rounds to 86.1%"), ["2.5 (2-3)", "4, 1 of 2 runs", "not reached"]);
    assert_eq!(column(&table, "bytes up"), ["2.5 kB", "4 kB", "-"]);
    assert_eq!(column(&table, "up and down"), ["7.5 kB", "12 kB", "-"]);
    assert_eq!(column(&table, "simulated time"), ["12.5 s", "20 s", "-"]);
    assert_eq!(column(&table, "state"), ["-", "1 unfinished", "unfinished"]);
    assert_eq!(figures(&desk.read("compare.html")).len(), 9);
    // The default leaves out d, which is far behind.
    assert_eq!(
        column(&desk.ok(&["compare", "a", "b", "c", "d"]), "rounds to 80%"),
        ["2.5 (2-3)", "4, 1 of 2 runs"]
    );
}

#[test]
fn regressions_race_to_a_loss_and_one_that_blew_up_hides_no_other() {
    let desk = Desk::new();
    record(&desk, "a", "seed = 0\nlocal.lr = 0.1", &["9,8,", "5,,", "3,0.3,", "2,0.2,"]);
    record(&desk, "b", "seed = 0\nlocal.lr = 0.2", &["9,8,", "5,0.5,", "3,0.4,", "2,0.312,"]);
    record(&desk, "c", "seed = 0\nlocal.lr = 0.3", &["9,90,", "1e9,1e30,", ",inf,", ",NaN,"]);
    assert_eq!(
        column(&desk.ok(&["compare", "a", "b", "c"]), "rounds to loss 0.32"),
        ["3", "4", "not reached"]
    );
    let page = desk.read("compare.html");
    assert!(figures(&page)[0] == "test-loss-by-round" && page.contains("Values above 800 are left out"));
    assert_eq!(
        column(&desk.ok(&["compare", "a", "b", "--target-loss", "1"]), "rounds to loss 1"),
        ["3", "2"]
    );
    assert!(
        desk.fails(2, &["compare", "a", "--target", "0.9"])
            .contains("none of these runs has a test accuracy")
    );
}

#[test]
fn labels_tell_every_group_apart_and_stay_text() {
    let desk = Desk::new();
    let layers = |out: u32| format!("model.layers = [{{ type = 'linear', out = {out}, bias = true }}]");
    classifier(&desk, "a", 0, &format!("data.label = '<script>'\n{}", layers(2)), &[0.5]);
    classifier(&desk, "b", 0, &format!("data.label = 'y'\n{}", layers(3)), &[0.5]);
    classifier(&desk, "b&c", 0, &format!("data.label = 'y'\n{}", layers(3)), &[0.5]);
    let table = desk.ok(&["compare", "a", "b", "b&c", "--out", "new/page.html"]);
    let expected = [
        "fedavg, data.label=<script>, model.layers #1",
        "fedavg, data.label=y, model.layers #2 (b)",
        "fedavg, data.label=y, model.layers #2 (b&c)",
    ];
    assert_eq!(column(&table, "experiment")[..3], expected);
    assert!(table.contains("model.layers #2 is [{ type = \"linear\", out = 3"), "{table}");
    let page = desk.read("new/page.html");
    assert!(!figures(&page).is_empty() && page.contains("&lt;script&gt;") && !page.contains("b&c"));
}

#[test]
fn a_row_that_is_still_being_written_is_left_out() {
    let desk = Desk::new();
    classifier(&desk, "a", 0, "", &[0.5, 0.6]);
    desk.write("a/metrics.csv", desk.read("a/metrics.csv") + "3,1,1,0.");
    assert_eq!(column(&desk.ok(&["compare", "a", "--out", "plot.svg"]), "rounds"), ["2"]);
    desk.write("a/metrics.csv", desk.read("a/metrics.csv") + "7,1,0,1000,2000,0.1,5");
    assert_eq!(column(&desk.ok(&["compare", "a"]), "test accuracy"), ["70.00%"]);
    assert!(desk.read("plot.svg").starts_with("<svg ") && desk.read("plot.svg").contains("Test accuracy"));
}

#[test]
fn bad_input_is_named_and_nothing_is_written() {
    let desk = Desk::new();
    classifier(&desk, "a", 0, "", &[0.5]);
    record(&desk, "damaged", "", &["one,1,0.5"]);
    let metrics = desk.read("a/metrics.csv");
    for (arguments, reason) in [
        (&["a", "nowhere"][..], "cannot read nowhere"),
        (&["a", "."], "not a run's folder"),
        (&["a", "damaged"], "metrics.csv: row 1: `train_loss` is \"one\""),
        (&["a", "--target", "86"], "such as 0.86 or 86%"),
        (&["a", "--target-loss", "nan"], "a loss is a finite number"),
        (&["a", "--metric", "f1"], "(choices: test_accuracy, test_macro_f1,"),
        (&["a", "--metric", "test_mae"], "none of these runs has test_mae (they have: test_accuracy,"),
        (&["a", "--metric", "test_loss", "--target", "86%"], "must be a number for test_loss"),
        (&["a", "--metric", "test_accuracy", "--target-loss", "1"], "is a loss, but the metric is"),
        (&["a", "--metric", "personal_accuracy", "--target", "0.5"], "only at a run's end"),
        (&["a", "a/metrics.csv"], "not a run's folder"),
        (&["a", "--out", "a/metrics.csv"], "choose another name"),
        (&["a", "--out", "a"], "cannot write a"),
    ] {
        let message = desk.fails(2, &[&["compare"], arguments].concat());
        assert!(message.contains(reason), "{message}");
    }
    assert!(!desk.path("compare.html").exists() && desk.read("a/metrics.csv") == metrics);
}

#[test]
fn a_csv_has_plain_numbers_and_no_formula() {
    let desk = Desk::new();
    classifier(&desk, "a", 0, "local.lr = 0.1", &[0.5, 0.5, 0.5, 0.25]);
    classifier(&desk, "b", 1, "local.lr = 0.1", &[0.25, 0.25, 0.5, 0.5]);
    classifier(&desk, "c", 2, "local.lr = 0.1", &[0.25, 0.5, 0.5, 0.75]);
    classifier(&desk, "d", 0, "local.lr = 0.2", &[0.125]);
    // The second replaces the first.
    for target in ["0.1", "0.5"] {
        desk.ok(&["compare", "+1+A1=a", "b", "c", "d", "--target", target, "--out", "table.CSV"]);
    }
    let sheet = desk.read("table.CSV");
    for (name, cells) in [
        ("experiment", ["'+1+A1", "fedavg"]),
        ("seeds", ["0 1 2", "0"]),
        ("unfinished", ["0", "1"]),
        ("test_accuracy_mean", ["0.5", "0.125"]),
        ("test_accuracy_std", ["0.25", ""]),
        ("reached_target", ["3", "0"]),
        ("rounds_to_target_mean", ["2", ""]),
        ("bytes_down_to_target_std", ["2000", ""]),
    ] {
        assert_eq!(sheet_column(&sheet, name), cells, "{name}");
    }
    assert!(!sheet.contains("test_mae"), "{sheet}");
}

#[test]
fn a_name_goes_to_the_other_seeds_of_its_run() {
    let desk = Desk::new();
    classifier(&desk, "lr=1", 0, "local.lr = 0.1", &[0.5]);
    classifier(&desk, "b", 1, "local.lr = 0.1", &[0.5]);
    classifier(&desk, "c", 0, "local.lr = 0.2", &[0.5]);
    classifier(&desk, "replay", 0, "local.lr = 0.2", &[0.5]);
    let table = desk.ok(&["compare", "b", "lr=1", "<b> x=2=lr=1", "mine=c", "replay"]);
    assert_eq!(column(&table, "experiment"), ["<b> x=2", "mine", "fedavg"]);
    assert_eq!(column(&table, "seeds"), ["1,0", "0", "0"]);
    let page = desk.read("compare.html");
    assert!(!page.contains("<b>") && page.matches("&lt;b&gt; x=2").count() > figures(&page).len());
    let table = desk.ok(&["compare", "mine=b", "mine=c"]);
    assert_eq!(column(&table, "experiment"), ["mine, local.lr=0.1", "mine, local.lr=0.2"]);
}

#[test]
fn a_metric_is_plotted_first_and_is_what_a_target_means() {
    let desk = Desk::new();
    classifier(&desk, "a", 0, "", &[0.9; 4]);
    add_columns(&desk, "a", "test_macro_f1,test_mae", &["0.2,9", "0.6,7", "0.7,3", "0.8,2"]);
    let table = desk.ok(&["compare", "a", "--metric", "test_macro_f1", "--target", "60%"]);
    assert_eq!(column(&table, "rounds to test macro F1 60%"), ["2"]);
    assert_eq!(column(&table, "test macro F1"), ["80.00%"]);
    assert_eq!(
        figures(&desk.read("compare.html"))[..2],
        ["test-macro-f1-by-round", "test-accuracy-by-round"]
    );
    let table = desk.ok(&["compare", "a", "--metric", "test_mae", "--target", "3", "--out", "plot.svg"]);
    assert_eq!(column(&table, "rounds to test MAE 3"), ["3"]);
    assert!(desk.read("plot.svg").contains("Test MAE"));
}

#[test]
fn a_run_is_shown_by_the_round_that_it_kept_and_by_its_clients() {
    let desk = Desk::new();
    for (name, seed, personal) in [("a", 0, 0.9), ("b", 1, 0.7)] {
        classifier(&desk, name, seed, "", &[0.5, 0.75, 0.25]);
        let fields = format!(r#""best_round": 2, "stopped_early": true, "personal_accuracy": {personal}"#);
        add_summary(&desk, name, 3, &fields);
    }
    let tables = desk.ok(&["compare", "a", "b", "--metric", "personal_accuracy"]);
    let (shared, clients) = tables.split_once("\n\n").unwrap();
    assert_eq!([column(shared, "kept round"), column(shared, "test accuracy")], [["2"], ["75.00% ± 0.00%"]]);
    assert!(!shared.contains("unfinished"), "{shared}");
    assert_eq!(column(clients, "personal accuracy"), ["80.00% ± 14.14%"]);
    assert_eq!(figures(&desk.read("compare.html"))[0], "personal-accuracy");
}
