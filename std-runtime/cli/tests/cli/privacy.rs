//! `[privacy]`: the ε that a user is shown, and what is refused to keep it true.

use std::fs;

use serde_json::{Value, json};

use crate::{Desk, QUICK, sets};

const PRIVATE: [&str; 3] = ["algorithm={name='fedavg'}", "privacy.clip=0.1", "privacy.noise=1.1"];
const STUDY: &str = "protects nobody";

/// The arguments of a private run, with those keys on top.
fn private<'a>(changes: &[&'a str]) -> Vec<&'a str> {
    sets(&[&PRIVATE[..], changes].concat())
}

impl Desk {
    fn planned(&self, changes: &[&str]) -> Value {
        serde_json::from_str(&self.ok(&[&["plan", "--json"], &private(changes)[..]].concat())).unwrap()
    }

    fn spent(&self, run: &str) -> Vec<f64> {
        let cells = self.column(&format!("{run}/metrics.csv"), "epsilon");
        cells.iter().map(|cell| cell.parse().unwrap()).collect()
    }
}

fn number_after(text: &str, words: &str) -> f64 {
    let (_, rest) = text.split_once(words).unwrap_or_else(|| panic!("no {words:?} in {text}"));
    rest.split_whitespace().next().unwrap().trim_end_matches(',').parse().unwrap()
}

/// The two columns are those of Google's dp-accounting.
#[test]
fn a_plan_s_epsilon_lies_between_those_of_pld_and_rdp() {
    let desk = Desk::new();
    for (per_round, noise, rounds, delta, by_rdp, by_pld) in [
        (10, 0.7, 120, 1e-5, 3.23927, 2.46128),
        (100, 1.0, 100, 1e-5, 7.90385, 7.04663),
        (40, 1.5, 2250, 1e-5, 7.32933, 6.76948),
        (1, 1.0, 30_000, 1e-7, 1.41550, 1.15205),
    ] {
        let clients = format!("clients={{count=1000, per_round={per_round}}}");
        let privacy = format!("privacy={{clip=1, noise={noise}, delta={delta}}}");
        let plan = desk.planned(&[&clients, &privacy, &format!("rounds={rounds}")]);
        let epsilon = plan["privacy"]["epsilon"].as_f64().unwrap();
        assert!((by_pld..=1.01 * by_rdp).contains(&epsilon), "{epsilon} for {privacy}");
        assert_eq!(plan["privacy"]["noise"], noise);
        assert_eq!(plan["round"]["clients"], per_round);
    }
    assert!(!desk.ok(&["plan", "--json"]).contains("privacy"));
}

#[test]
fn a_plan_finds_the_noise_and_claims_no_amplification_for_a_device_s_own() {
    let desk = Desk::new();
    let table_s_second = ["clients.per_round=2", "rounds=100", "privacy={clip=1, epsilon=7.90385}"];
    let found = &desk.planned(&table_s_second)["privacy"];
    assert!((0.9..=1.01).contains(&found["noise"].as_f64().unwrap()), "{found}");
    assert!((7.85..=7.90385).contains(&found["epsilon"].as_f64().unwrap()), "{found}");

    let on_devices = &desk.planned(&["privacy.where=device"])["privacy"];
    let with_everyone = &desk.planned(&["clients.per_round=20"])["privacy"];
    assert_eq!(on_devices["sampling_rate"], 1.0);
    assert_eq!(on_devices["epsilon"], with_everyone["epsilon"]);
}

#[test]
fn every_output_has_the_epsilon_and_none_rounds_it_down() {
    let desk = Desk::new();
    let output = desk.command(&[&["run", "--out=a"], &QUICK[..], &private(&[])].concat()).unwrap();
    let spent = desk.spent("a");
    assert!(spent.len() == 3 && 0.0 < spent[0] && spent.is_sorted_by(|a, b| a < b), "{spent:?}");
    let epsilon = spent[2];
    let summary = desk.summary("a");
    let guarantee = json!({
        "epsilon": epsilon, "delta": 1e-5, "noise": 1.1, "clip": 0.1, "where": "server", "sampling_rate": 0.25
    });
    assert_eq!([&summary["epsilon"], &summary["privacy"]], [&json!(epsilon), &guarantee]);
    assert_eq!(desk.planned(&["rounds=3"])["privacy"], guarantee);

    let report = desk.read("a/report.html");
    assert!(report.contains(STUDY) && report.contains("epsilon-by-round.svg"));
    assert_eq!(String::from_utf8_lossy(&output.stderr).matches(STUDY).count(), 1);
    for shown in [
        number_after(&String::from_utf8_lossy(&output.stdout), "epsilon"),
        number_after(&report, "an epsilon of"),
        number_after(&desk.ok(&[&["plan"], &private(&["rounds=3"])[..]].concat()), "epsilon"),
    ] {
        assert!((epsilon..1.001 * epsilon).contains(&shown), "{shown} for {epsilon}");
    }

    let plain = desk.run("plain", &[]);
    assert!(plain.get("epsilon").is_none() && plain.get("privacy").is_none());
    assert_eq!(desk.column("plain/metrics.csv", "epsilon"), [""; 3]);
    assert!(!desk.read("plain/report.html").to_lowercase().contains("epsilon"));
    assert!(!desk.ok(&["compare", "plain"]).contains("epsilon"));
    assert!(desk.ok(&["compare", "plain", "a", "--out=table.csv"]).contains("  epsilon  "));
    assert_eq!(desk.column("table.csv", "epsilon"), [String::new(), epsilon.to_string()]);
}

#[test]
fn more_rounds_spend_more_unless_the_noise_was_found_for_an_epsilon() {
    let desk = Desk::new();
    desk.run("whole", &private(&["rounds=5"]));
    desk.run("longer", &private(&[]));
    let summary = desk.run("longer", &[&private(&["rounds=5"])[..], &["--resume"]].concat());
    desk.assert_same_results("longer", "whole");
    assert_eq!(summary["privacy"], desk.summary("whole")["privacy"]);

    let budget = private(&["privacy={clip=0.1, epsilon=4}"]);
    let spent = desk.run("a", &budget)["epsilon"].as_f64().unwrap();
    assert!((3.95..=4.0).contains(&spent), "{spent}");
    desk.run("a", &[&budget[..], &["--resume"]].concat());
    let raised = [&QUICK[..], &budget, &["--set=rounds=4"]].concat();
    let words = ["`rounds` was 3 but is 4", "`privacy.epsilon`"];
    desk.refuses_to_resume(&raised, &words);
    fs::remove_dir_all(desk.path("a/checkpoint")).unwrap();
    desk.refuses_to_resume(&raised, &words);
}

#[test]
fn a_sweep_over_epsilon_displaces_the_file_s_noise_and_keeps_its_rounds() {
    let desk = Desk::new();
    desk.run("a", &private(&[]));
    let sweep = ["sweep", "a/experiment.toml", "--out=s", "--over=privacy.epsilon=2,8", "--over=seed=0,1"];
    assert_eq!(desk.notes(&sweep).matches(STUDY).count(), 1);
    assert_eq!(
        desk.column("s/compare.csv", "experiment"),
        ["fedavg, privacy.epsilon=2.0", "fedavg, privacy.epsilon=8.0"]
    );
    for (cell, asked) in desk.column("s/compare.csv", "epsilon").iter().zip([2.0, 8.0]) {
        assert!((0.99 * asked..=asked).contains(&cell.parse().unwrap()), "{cell}");
    }
    assert!(desk.fails(2, &[&sweep[..], &["--set=rounds=4"]].concat()).contains("`privacy.epsilon`"));
}

#[test]
fn rounds_without_clients_go_through_every_output_and_a_repeat() {
    // In the first case chance leaves rounds empty, and in the second no update ever arrives.
    for (change, all_are_empty) in [("clients.per_round=1", false), ("clients.dropout=1", true)] {
        let desk = Desk::new();
        let run = |out, rounds| {
            let keys = private(&[change, rounds, "privacy.clip=0.01", "data.hold_out=each_client"]);
            desk.notes(&[&["run", "--resume", "--out", out], &QUICK[..], &keys].concat())
        };
        let notes = run("whole", "rounds=7");
        assert_eq!(notes.contains("no update counted"), all_are_empty, "{notes}");
        let others = notes.lines().count() - usize::from(all_are_empty);
        assert_eq!(others, 2, "else only the start and the study are noted: {notes}");
        let empty = desk.column("whole/metrics.csv", "accepted").iter().filter(|cell| *cell == "0").count();
        assert!(empty > 0 && (empty == 7) == all_are_empty, "{empty}");
        assert!(desk.column("whole/metrics.csv", "test_loss").windows(2).all(|pair| pair[0] != pair[1]));
        desk.ok(&["compare", "whole", "--out=whole/compare.csv"]);
        for name in ["metrics.csv", "clients.csv", "summary.json", "report.html", "compare.csv"] {
            assert!(!desk.read(&format!("whole/{name}")).contains("NaN"), "{name}");
        }

        run("a", "rounds=2");
        run("a", "rounds=5");
        fs::remove_dir_all(desk.path("a/checkpoint")).unwrap();
        run("a", "rounds=7");
        desk.assert_same_results("a", "whole");
    }
}

#[test]
fn what_the_analysis_does_not_cover_is_refused_by_name() {
    let desk = Desk::new();
    let validated = "data.validation_fraction=0.1";
    for (changes, words) in [
        (&["algorithm.name=feddyn"][..], "feddyn"),
        (&["algorithm.name=scaffold"], "scaffold"),
        (&["algorithm.name=gossip"], "gossip"),
        (&["algorithm.name=central"], "central"),
        (&["algorithm.name=local"], "local"),
        (&["server.aggregate=median"], "median"),
        (&["server.aggregate=trimmed_mean"], "trimmed"),
        (&["model.layers.3.personal=true"], "`personal`"),
        (&["keep=best", validated], "`keep`"),
        (&["patience=2", validated], "`patience`"),
        (&["privacy.where=device", "local.momentum=0.5", "local.keep_state=true"], "`local.keep_state`"),
    ] {
        desk.assert_makes_no_folder(&private(changes), &["privacy", words]);
    }
    desk.run("field", &private(&[]));
    let replay = [&private(&[])[..], &["--replay=field"]].concat();
    desk.assert_makes_no_folder(&replay, &["privacy", "`--replay`"]);
}

#[test]
fn a_value_that_is_missing_or_out_of_range_is_refused_by_name() {
    let desk = Desk::new();
    for (change, words) in [
        ("privacy={noise=1}", "`privacy.clip`: is needed"),
        ("privacy={clip=1}", "`privacy.noise`: is needed"),
        ("privacy={clip=1, noise=1, epsilon=4}", "not both"),
        ("privacy.clip=0", "`privacy.clip`"),
        ("privacy.clip=inf", "`privacy.clip`"),
        ("privacy.noise=0", "`privacy.noise`"),
        ("privacy.noise=-1", "`privacy.noise`"),
        ("privacy.noise=nan", "`privacy.noise`"),
        ("privacy.noise=1e30", "`privacy.clip`"),
        ("privacy={clip=1, epsilon=0}", "`privacy.epsilon`"),
        ("privacy={clip=1, epsilon=inf}", "`privacy.epsilon`"),
        ("privacy.delta=0", "`privacy.delta`"),
        ("privacy.delta=1", "`privacy.delta`"),
        ("privacy.where=Device", "`device`"),
        ("privacy.epsilom=1", "`epsilon`"),
        ("privacy.noise_multiplier=1", "`noise`"),
    ] {
        desk.assert_makes_no_folder(&private(&[change]), &[words]);
    }
}

#[test]
fn a_delta_that_would_allow_for_one_client_s_rows_is_noted() {
    let notes = |delta| Desk::new().notes(&[&["plan"], &private(&[delta])[..]].concat());
    assert!(notes("privacy.delta=0.05").contains("not below 1 in 20 clients"));
    assert_eq!(notes("privacy.delta=0.049"), "");
}
