//! Personal layers, fine-tuning and `local`, from the command.

use serde_json::Value;

use crate::{Desk, QUICK, sets};

pub const PERSONAL: &str = "model.layers=[{type='flatten'},{type='linear',out=9,personal=true},{type='relu'},\
                            {type='linear',out=8},{type='linear',out=10,personal=true}]";
pub const EACH_CLIENT: &str = "data.hold_out=each_client";

/// What a run of the quick built-in experiment notes.
fn notes(overrides: &[&str]) -> String {
    let arguments = [&["run"], &QUICK[..], &sets(&["rounds=1"]), &sets(overrides)].concat();
    let output = Desk::new().command(&arguments).assert().success().get_output().clone();
    String::from_utf8(output.stderr).unwrap()
}

#[test]
fn personal_weights_outlast_a_resume_in_any_memory_and_a_replay() {
    let cases: [&[&str]; 3] = [
        &["local.momentum=0.5", "local.keep_state=true", "personalize.epochs=1"],
        &["algorithm.name=local"],
        &["algorithm.name=gossip"],
    ];
    for case in cases {
        let desk = Desk::new();
        let keys = sets(&[&[PERSONAL, EACH_CLIENT, "clients.dropout=0.2"], case].concat());
        let run = |out, more: &[&str]| desk.run(out, &[&keys[..], more].concat());
        let whole = run("whole", &["--set", "rounds=5"]);
        for (rounds, memory) in [("rounds=2", "1G"), ("rounds=3", "0"), ("rounds=5", "20K")] {
            run("parts", &["--resume", "--set", rounds, "--state-memory", memory, "--threads", "3"]);
        }
        desk.assert_same_results("parts", "whole");
        let replayed = run("replayed", &["--set", "rounds=5", "--replay", "whole"]);
        assert!(whole["personal_loss"].is_f64());
        for key in ["digest", "personal_loss"] {
            assert_eq!(replayed[key], whole[key], "{case:?}");
        }
    }
}

/// Two people, whose classes lie on opposite sides of 0. No one model tells more than half of their rows apart.
fn opposites() -> Desk {
    let desk = Desk::new();
    let row = |number: i32| {
        let person = number / 40;
        let side = number % 2;
        format!("{},{},{person}\n", 2 * side - 1, side ^ person)
    };
    desk.write("rows.csv", format!("x,label,person\n{}", String::from_iter((0..80).map(row))));
    let data = "data = { train = 'rows.csv', client = 'person', hold_out = 'each_client' }";
    let model = "model.layers = [{ type = 'linear', out = 4 }, { type = 'linear', out = 2 }]";
    desk.write(
        "e.toml",
        format!("algorithm.name = 'fedavg'\nlocal = {{ lr = 0.3, batch = 4 }}\n{data}\n{model}"),
    );
    desk
}

#[test]
fn each_client_is_scored_with_its_own_model() {
    let desk = opposites();
    let run = |out, overrides: &[&str]| desk.run(out, &[&["e.toml"], &sets(overrides)[..]].concat());
    let plain = run("plain", &[]);
    assert_eq!(plain["personal_accuracy"], 0.5);

    let head = "model.layers=[{type='linear',out=4},{type='linear',out=2,personal=true}]";
    let tuned = run("tuned", &["personalize.epochs=5", "personalize.train_last=1"]);
    let local = run("local", &["algorithm.name=local"]);
    let gossip = run("gossip", &["algorithm.name=gossip", head]);
    for summary in [&run("fedper", &[head]), &tuned, &local, &gossip] {
        assert_eq!(summary["personal_accuracy"], 1.0);
        assert_eq!(summary["test_accuracy"], 0.5);
    }
    assert_eq!(tuned["digest"], plain["digest"]);
    assert!(local["bytes_up"] == 0 && local["bytes_down"] == 0);
}

#[test]
fn a_saved_model_keeps_its_marks() {
    let desk = Desk::new();
    desk.run("a", &sets(&[PERSONAL]));
    assert_eq!(desk.read("a/experiment.toml").matches("personal").count(), 2);
    let inspection: Value = serde_json::from_str(&desk.ok(&["inspect", "a", "--json"])).unwrap();
    assert_eq!(inspection["personal_parameters"], (64 * 9 + 9) + (8 * 10 + 10));
    assert_eq!(desk.ok(&["inspect", "a"]).matches(" personal ").count(), 2);

    desk.write("e.toml", "data.train = 'builtin:digits'\nmodel.from = 'a'");
    let shared_bytes = 3 * 10 * 4 * (9 * 8 + 8);
    assert_eq!(desk.run("b", &["e.toml"])["bytes_up"], shared_bytes);
    assert_eq!(desk.run("c", &["e.toml", "--set", "model.train_last=2"])["bytes_up"], shared_bytes);
    assert_eq!(desk.ok(&["inspect", "c"]).matches(" personal ").count(), 1);

    // The tensors are found by name, wherever the marks put them.
    let unmarked = PERSONAL.replace(",personal=true", "");
    let still = desk.run("d", &sets(&[&unmarked, "model.init=a/model.safetensors", "clients.dropout=1"]));
    assert_eq!(still["digest"], desk.summary("a")["digest"]);
}

#[test]
fn what_cannot_work_is_refused_before_any_folder_is_made() {
    let both = "model.layers=[{type='flatten'},{type='linear',out=10,frozen=true,personal=true}]";
    let nested = "model.layers=[{type='flatten'},{type='linear',out=10},\
                  {type='residual',frozen=true,branches=[[{type='linear',out=10,personal=true}],[]]}]";
    let best = ["keep=best", "data.validation_fraction=0.1"];
    let cases: [(&[&str], &str); 5] = [
        (&[both], "layer 1 is both `frozen` and `personal`"),
        (&[nested], "layer 2.0.0 is both"),
        (&[best[0], best[1], PERSONAL], "`keep`: cannot be \"best\" with a `personal` layer"),
        (&[best[0], best[1], "algorithm.name=local"], "`keep`: cannot be \"best\" under `local`"),
        (
            &["model.train_last=1", "personalize.train_last=2"],
            "`personalize.train_last`: must be from 1 to the 1",
        ),
    ];
    let desk = Desk::new();
    for (overrides, words) in cases {
        let message = desk.fails(2, &[&["run"], &sets(overrides)[..]].concat());
        assert!(message.contains(words), "{message}");
    }
    assert!(!desk.path("runs").exists());
}

#[test]
fn marks_without_effect_and_models_that_go_unscored_are_noted() {
    let on_relu = "model.layers=[{type='flatten'},{type='relu',personal=true},{type='linear',out=10}]";
    let cases: [(&[&str], &str); 7] = [
        (&[on_relu], "no effect on layer 1: it has no weights"),
        (&[PERSONAL, "model.train_last=2"], "no effect on layer 1: `model.train_last` freezes it"),
        (&[PERSONAL, "model.train_last=1"], "nothing is federated"),
        (&[PERSONAL, "algorithm.name=central"], "`personal` has no effect: central"),
        (&[PERSONAL], "not that of any client's own"),
        (&["algorithm.name=local"], "the clients' mean model"),
        (&["personalize.epochs=1"], "`[personalize]` changes no score"),
    ];
    for (overrides, words) in cases {
        let notes = notes(overrides);
        assert!(notes.contains(words), "{notes}");
    }
    let scored = notes(&[PERSONAL, "personalize.epochs=1", EACH_CLIENT]);
    assert!(!scored.contains("`personal") && !scored.contains("[personalize]"), "{scored}");
}

#[test]
fn a_sigmoid_before_a_loss_on_logits_is_noted() {
    let is_noted = |end: &str, loss: &str| {
        let layers = format!("model.layers=[{{type='flatten'}},{{type='linear',out=10}},{end}]");
        notes(&[&layers, &format!("model.loss={loss}")]).contains("ends on a sigmoid")
    };
    assert!(is_noted("{type='sigmoid'}", "bce_with_logits"));
    assert!(is_noted("{type='sigmoid'},{type='dropout',p=0.1},{type='flatten'}", "cross_entropy"));
    assert!(is_noted("{type='parallel',branches=[[{type='sigmoid'}]]}", "cross_entropy"));
    assert!(!is_noted("{type='sigmoid'},{type='linear',out=10}", "cross_entropy"));
}

#[test]
fn central_is_scored_on_each_of_the_clients_that_it_pools() {
    let desk = Desk::new();
    let synthetic =
        ["data.train=builtin:synthetic", "data.client=client", "model.layers=[{type='linear',out=5}]"];
    let summary =
        desk.run("run", &sets(&[&synthetic[..], &[EACH_CLIENT, "algorithm.name=central"]].concat()));
    let scores: Value = serde_json::from_str(&desk.read("run/evaluation.json")).unwrap();
    let clients = scores["clients"].as_array().unwrap();
    let mut accuracies = Vec::from_iter(clients.iter().map(|client| client["accuracy"].as_f64().unwrap()));
    accuracies.sort_by(f64::total_cmp);
    let is_mean = |key: &str, of: &[f64]| {
        (summary[key].as_f64().unwrap() - of.iter().sum::<f64>() / of.len() as f64).abs() < 1e-12
    };
    assert!(accuracies.len() == 20 && is_mean("personal_accuracy", &accuracies), "{summary}");
    assert!(is_mean("worst_tenth_accuracy", &accuracies[..2]), "{summary}");
}

#[test]
fn a_best_round_is_not_scored_with_later_nodes() {
    let keys = sets(&[EACH_CLIENT, "algorithm.name=gossip", "keep=best", "data.validation_fraction=0.1"]);
    assert!(
        Desk::new().fails(2, &[&["run"], &keys[..]].concat()).contains("cannot be \"best\" under `gossip`")
    );
    assert!(
        notes(&[PERSONAL, "patience=2", "data.validation_fraction=0.1"])
            .contains("watches the clients' mean")
    );
}
