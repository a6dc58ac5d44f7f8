//! The scores that a run writes and prints. The expected ones are worked out here, from what `predict` prints.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::Desk;

const PEOPLE: usize = 12;
const ROWS: usize = 360;

fn person(row: usize) -> usize {
    row % PEOPLE
}

/// No line through the features finds it without fault, and each person's lies elsewhere.
fn class(row: usize) -> usize {
    (row * 7 % 31 + person(row) + row / PEOPLE % 5) / 16
}

fn price(row: usize) -> f64 {
    (50_000 + 900 * (row * 7 % 31) + 400 * person(row)) as f64
}

/// A desk with `rows.csv`, and with `it.toml`, which learns that column.
fn desk(column: &str, model: &str) -> Desk {
    let desk = Desk::new();
    let line = |row| {
        let target = if column == "price" { price(row) } else { class(row) as f64 };
        format!("{},{},p{:02},{target}\n", row * 7 % 31, row * 5 % 13, person(row))
    };
    desk.write("rows.csv", format!("a,b,who,{column}\n{}", String::from_iter((0..ROWS).map(line))));
    let data = format!("train = 'rows.csv'\nlabel = '{column}'\nclient = 'who'");
    desk.write("it.toml", format!("rounds = 3\nalgorithm.name = 'fedavg'\nmodel = {model}\n[data]\n{data}"));
    desk
}

fn classifier() -> Desk {
    desk("kind", "{ layers = [{ type = 'linear', out = 3 }] }")
}

fn regression() -> Desk {
    desk("price", "{ loss = 'mse', layers = [{ type = 'linear', out = 1 }] }")
}

impl Desk {
    /// Runs `it.toml` into `out`, and gives what that prints.
    fn run_it(&self, overrides: &[&str]) -> String {
        let sets = overrides.iter().flat_map(|&set| ["--set", set]);
        self.ok(&Vec::from_iter(["run", "it.toml", "--out", "out", "--resume"].into_iter().chain(sets)))
    }

    fn predicted_values(&self) -> Vec<f64> {
        let printed = self.ok(&["predict", "out", "rows.csv"]);
        printed.lines().skip(1).map(|line| line.split(',').next().unwrap().parse().unwrap()).collect()
    }

    /// The columns of a file in `out`, by their names.
    fn columns_of(&self, file: &str) -> BTreeMap<String, Vec<Option<f64>>> {
        let text = self.read(&format!("out/{file}"));
        let column =
            |place| text.lines().skip(1).map(move |line| line.split(',').nth(place).unwrap().parse().ok());
        let names = text.lines().next().unwrap().split(',').enumerate();
        names.map(|(place, name)| (name.into(), column(place).collect())).collect()
    }
}

fn mean(values: impl IntoIterator<Item = f64>) -> f64 {
    let values = Vec::from_iter(values);
    values.iter().sum::<f64>() / values.len() as f64
}

#[track_caller]
fn assert_close(ours: &Value, expected: f64) {
    assert!((ours.as_f64().unwrap() - expected).abs() <= 1e-5 * expected, "{ours} is not {expected}");
}

#[test]
fn a_classifier_gets_its_macro_f1_its_confusion_and_its_worst_tenth() {
    let desk = classifier();
    let printed = desk.run_it(&["data.test=rows.csv"]);
    let predicted = desk.predicted_values();
    let mut confusion = [[0_u32; 3]; 3];
    (0..ROWS).for_each(|row| confusion[class(row)][predicted[row] as usize] += 1);
    let f1 = |class: usize| {
        let occurrences: u32 = (0..3).map(|other| confusion[class][other] + confusion[other][class]).sum();
        f64::from(2 * confusion[class][class]) / f64::from(occurrences)
    };
    let macro_f1 = mean((0..3).map(f1));
    let is_right = |row: usize| f64::from(predicted[row] as usize == class(row));
    let mut accuracies =
        Vec::from_iter((0..PEOPLE).map(|first| mean((first..ROWS).step_by(PEOPLE).map(is_right))));
    accuracies.sort_by(f64::total_cmp);

    let summary = desk.summary("out");
    assert_close(&summary["test_macro_f1"], macro_f1);
    assert_close(&summary["worst_tenth_accuracy"], (accuracies[0] + accuracies[1]) / 2.0);
    assert!(summary["test_mae"].is_null() && summary["personal_accuracy"].is_null(), "{summary}");
    assert_close(&desk.columns_of("metrics.csv")["test_macro_f1"][2].into(), macro_f1);
    let evaluation: Value = serde_json::from_str(&desk.read("out/evaluation.json")).unwrap();
    assert_eq!(evaluation["confusion"], serde_json::json!(confusion));
    assert_eq!(evaluation["clients"][11]["name"], "p11");
    assert!(printed.contains(&format!("test macro F1    {:.2}%\n", 100.0 * macro_f1)), "{printed}");
    assert!(printed.contains("worst tenth") && !printed.contains("MAE"), "{printed}");
}

#[test]
fn a_regression_on_scaled_targets_is_scored_in_their_own_units() {
    let desk = regression();
    let printed = desk.run_it(&["data.test=rows.csv", "data.normalize_targets=true"]);
    let errors =
        Vec::from_iter(desk.predicted_values().iter().enumerate().map(|(row, value)| value - price(row)));
    let mae = mean(errors.iter().map(|error| error.abs()));

    let summary = desk.summary("out");
    assert_close(&summary["test_mae"], mae);
    assert_close(&summary["test_loss"], mean(errors.iter().map(|error| error * error)));
    assert!(summary["test_macro_f1"].is_null() && printed.contains("test MAE"), "{printed}");
    let metrics = desk.columns_of("metrics.csv");
    assert_close(&metrics["test_mae"][2].into(), mae);
    assert!(metrics["train_loss"][2].unwrap() < 10.0);
    let clients = desk.columns_of("clients.csv");
    assert_close(&clients["target_mean"][0].into(), mean((0..ROWS).step_by(PEOPLE).map(price)));
    assert_close(&clients["loss"][0].into(), mean(errors.iter().step_by(PEOPLE).map(|error| error * error)));
}

#[test]
fn each_client_is_scored_on_its_own_held_out_rows() {
    let desk = classifier();
    let printed = desk.run_it(&["data.hold_out=each_client", "personalize.epochs=3"]);
    let header = desk.read("out/clients.csv").lines().next().unwrap().to_owned();
    assert!(
        header.ends_with(",loss,test_samples,personal_accuracy,personal_macro_f1,personal_loss"),
        "{header}"
    );
    let clients = desk.columns_of("clients.csv");
    let rows = clients["samples"].iter().chain(&clients["test_samples"]);
    assert_eq!(rows.flatten().sum::<f64>(), ROWS as f64);
    let summary = desk.summary("out");
    for name in ["personal_accuracy", "personal_macro_f1", "personal_loss"] {
        assert_close(&summary[name], mean(clients[name].iter().flatten().copied()));
    }
    let mut accuracies = Vec::from_iter(clients["personal_accuracy"].iter().flatten().copied());
    accuracies.sort_by(f64::total_cmp);
    assert_close(&summary["worst_tenth_accuracy"], (accuracies[0] + accuracies[1]) / 2.0);
    assert!(printed.contains("personal         accuracy"), "{printed}");
}

#[test]
fn a_regression_has_a_personal_error_and_fine_tuning_that_blows_up_is_named() {
    let each_client = ["data.hold_out=each_client", "data.normalize_targets=true"];
    let desk = regression();
    desk.run_it(&each_client);
    let errors = &desk.columns_of("clients.csv")["personal_mae"];
    assert_close(&desk.summary("out")["personal_mae"], mean(errors.iter().flatten().copied()));
    assert!(desk.summary("out")["warnings"].is_null());

    let desk = regression();
    desk.run_it(&[&each_client[..], &["personalize.epochs=5", "personalize.lr=50"]].concat());
    assert!(desk.summary("out")["warnings"].to_string().contains("`personalize.lr`"));
}

#[test]
fn a_run_that_patience_ends_is_finished_and_says_so() {
    let desk = classifier();
    let choosing = ["data.validation_fraction=0.2", "keep=best", "patience=2", "local.lr=5"];
    let printed = desk.run_it(&[&choosing[..], &["rounds=100"]].concat());
    let summary = desk.summary("out");
    let best = summary["best_round"].as_u64().unwrap();
    assert_eq!(summary["rounds"], best + 2);
    assert!(
        printed.contains(&format!("best round       {best},")) && printed.contains("patience"),
        "{printed}"
    );
    assert!(!desk.ok(&["compare", "out"]).contains("unfinished"));

    let sets = choosing.iter().flat_map(|&set| ["--set", set]);
    let mut resume = desk.command(&["run", "it.toml", "--out", "out", "--resume", "--set", "rounds=200"]);
    let notes = String::from_utf8(resume.args(sets).unwrap().stderr).unwrap();
    assert!(notes.contains("`patience` ran out") && !notes.contains("resuming"), "{notes}");
    assert_eq!(desk.summary("out")["digest"], summary["digest"]);
}
