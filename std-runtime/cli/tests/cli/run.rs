//! `run` and `init`.

use fedkern_runtime::fedkern::Simd;

use crate::{Desk, QUICK};

#[test]
fn the_built_in_experiment_learns_the_digits() {
    let desk = Desk::new();
    let printed = desk.ok(&["run"]);
    let summary = desk.summary("runs/feddyn-1");
    assert!(summary["test_accuracy"].as_f64().unwrap() >= 0.94, "{summary}");
    assert!(printed.contains(summary["digest"].as_str().unwrap()));
    assert_eq!([&summary["rounds"], &summary["parameters"], &summary["rejected"]], [60, 2410, 0]);
    assert_eq!([&summary["bytes_up"], &summary["bytes_down"]], [60 * 5 * 2410 * 4; 2]);
}

#[test]
fn metrics_leave_empty_what_was_not_measured() {
    let desk = Desk::new();
    desk.run("out", &["--set", "eval_every=2"]);
    let metrics = desk.read("out/metrics.csv");
    let rows = Vec::from_iter(metrics.lines().map(|line| Vec::from_iter(line.split(','))));
    let header = "round,train_loss,test_loss,test_accuracy,accepted,rejected,bytes_up,bytes_down,train_seconds,\
                  simulated_seconds,test_macro_f1,test_mae,validation_loss,validation_accuracy,epsilon";
    assert_eq!(rows[0].join(","), header);
    let seen = Vec::from_iter(rows[1..].iter().map(|row| (row[0], row[2].is_empty(), row[4], row[9])));
    assert_eq!(seen, [("1", true, "5", ""), ("2", false, "5", ""), ("3", false, "5", "")]);
}

#[test]
fn the_summary_names_what_ran_and_the_digest_does_not_depend_on_it() {
    let desk = Desk::new();
    let digest = &desk.run("auto", &[])["digest"];
    for simd in Simd::available().map(Simd::name) {
        let summary = desk.run(simd, &["--simd", simd, "--threads", "3"]);
        assert_eq!([&summary["simd"], &summary["device"]], [simd, "cpu"]);
        assert!(summary["threads"] == 3 && &summary["digest"] == digest);
    }
}

#[test]
fn the_template_and_the_saved_experiment_repeat_the_run() {
    let desk = Desk::new();
    let digest = &desk.run("built-in", &[])["digest"];
    desk.ok(&["init", "mine.toml"]);
    assert_eq!(&desk.run("template", &["mine.toml"])["digest"], digest);
    desk.ok(&["run", "built-in/experiment.toml", "--out", "again"]);
    assert_eq!(&desk.summary("again")["digest"], digest);
}

#[test]
fn nothing_is_overwritten() {
    let desk = Desk::new();
    desk.write("mine.toml", "precious");
    assert!(desk.fails(2, &["init", "mine.toml"]).contains("already exists"));
    assert_eq!(desk.read("mine.toml"), "precious");

    let summary = desk.run("out", &[]);
    assert!(desk.fails(2, &["run", "--out", "out", "--set", "seed=1"]).contains("already holds a run"));
    assert_eq!(desk.summary("out"), summary);

    desk.ok(&["init"]);
    let message = desk.fails(2, &["run", "experiment.toml", "--out", "."]);
    assert!(
        message.contains("would overwrite its experiment.toml") && !message.contains("--resume"),
        "{message}"
    );
}

#[test]
fn a_pipeline_with_more_stages_than_layers_is_refused_by_key() {
    let settings = ["--set=algorithm.name=central", "--set=pipeline.ranks=3", "--set=pipeline.chunks=6"];
    let message = Desk::new().fails(2, &[&["run"], &settings[..]].concat());
    assert!(
        message.contains("`pipeline.ranks`: dualpipev on 3 ranks: cannot cut 4 layers into 6"),
        "{message}"
    );
}

#[test]
fn a_dropout_of_one_lets_no_gradient_through() {
    let desk = Desk::new();
    let last = "--set=model.layers=[{type='flatten'},{type='linear',out=10},{type='dropout',p=1}]";
    let trained = desk.run("trained", &[last, "--set=algorithm.name=fedavg"]);
    let start = desk.run("start", &[last, "--set=algorithm.name=fedavg", "--set=local.lr=0"]);
    assert!(trained["rejected"] == 0 && trained["digest"] == start["digest"], "{trained}");
}

#[test]
fn a_rate_that_overflows_names_its_round() {
    let desk = Desk::new();
    let message =
        desk.fails(1, &[&["run", "--out", "out", "--set=local.lr_decay=1e30"], &QUICK[..]].concat());
    assert!(message.contains("`local.lr_decay`: the rate of round 3 is not finite"), "{message}");
    assert_eq!(desk.summary("out")["rounds"], 2);
}

#[test]
fn bad_input_exits_2_with_its_cause_and_leaves_no_folder() {
    let lacking = *Simd::NAMES.iter().find(|name| name.parse::<Simd>().is_err()).unwrap();
    let cases = [
        ("--set", "local.lrr=0.1", "did you mean `lr`"),
        ("--set", "local.lr=inf", "inf"),
        ("--set", "algorithm.alpha=0", "above 0"),
        ("--set", "model.layers=[{type='flatten'},{type='linear',out=4}]", "4"),
        (
            "--set",
            "model.layers=[{type='linear',out=10,name='head'}]",
            "layer head (linear) does not fit its input of shape [1, 8, 8]",
        ),
        ("--set", "model.layers=[{type='conv2d',out=10,kernel=3}]", "the shape [10, 6, 6]"),
        (
            "--set",
            "model.layers=[{type='flatten'},{type='linear',out=10,frozen=true}]",
            "nothing would train",
        ),
        ("--set", "model.layers=[{type='parallel',splits=[0,1],branches=[[],[]]}]", "needs 3 splits, not 2"),
        ("--set", "model.init=absent.safetensors", "absent.safetensors"),
        ("--set", "data.train=absent.csv", "absent.csv"),
        ("--set", "clients.count=5000", "5000"),
        ("--simd", lacking, "this processor has no"),
        ("--threads", "0", "--threads"),
        ("--threads", "100000", "not 100000"),
        ("--set", "data.shape=[1,1,8,8]", "`data.shape`: a sample has one to three axes, not [1, 1, 8, 8]"),
    ];
    for (flag, value, expected) in cases {
        let desk = Desk::new();
        let message = desk.fails(2, &["run", flag, value]);
        assert!(message.contains(expected), "{value}: {message}");
        assert!(!desk.path("runs").exists(), "{value}");
    }
}

#[test]
fn a_run_that_diverges_exits_1_and_keeps_its_last_good_model() {
    let desk = Desk::new();
    let message = desk.fails(1, &[&["run", "--out", "out", "--set", "local.lr=1e30"], &QUICK[..]].concat());
    assert!(["round 3", "local.lr", "local.clip"].iter().all(|part| message.contains(part)), "{message}");
    assert_eq!(desk.summary("out")["digest"], desk.run("start", &["--set", "local.lr=0"])["digest"]);
}

#[test]
fn a_saved_model_starts_another_run_or_is_refused_by_tensor() {
    let desk = Desk::new();
    let first = desk.run("first", &[]);
    let init = ["--set", "model.init=first/model.safetensors", "--set"];
    assert_eq!(desk.run("second", &[&init[..], &["local.lr=0"]].concat())["digest"], first["digest"]);
    let narrower =
        "model.layers=[{type='flatten'},{type='linear',out=9},{type='relu'},{type='linear',out=10}]";
    let message = desk.fails(2, &[&["run"], &init[..], &[narrower]].concat());
    assert!(["1.weight", "[9, 64]", "[32, 64]"].iter().all(|part| message.contains(part)), "{message}");
}
