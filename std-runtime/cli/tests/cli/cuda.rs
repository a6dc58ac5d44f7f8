//! `--device cuda`.

use crate::{Desk, QUICK};

const CNN: &str = r#"model.layers=[
  { type = "conv2d", out = 3, kernel = 3 }, { type = "relu" }, { type = "max_pool2d", kernel = 2 },
  { type = "flatten" }, { type = "linear", out = 10 },
]"#;
const TOWERS: &str = r#"model.layers=[
  { type = "flatten" },
  { type = "parallel", splits = [0, 24, 64], branches = [
    [{ type = "linear", out = 5 }, { type = "tanh" }], [{ type = "linear", out = 7 }, { type = "dropout", p = 0.1 }],
  ] },
  { type = "linear", out = 10 },
]"#;
const TRAINED_GRU: &str = r#"model.layers=[
  { type = "reshape", shape = [8, 8] }, { type = "conv1d", out = 2, kernel = 1, frozen = true },
  { type = "gru", out = 3 }, { type = "linear", out = 10 },
]"#;
/// Its frozen prefix gives 512 floats for an image of 64.
const WIDE_PREFIX: &str = r#"model.layers=[
  { type = "conv2d", out = 8, kernel = 1, frozen = true }, { type = "dropout", p = 0.1 },
  { type = "global_avg_pool" }, { type = "flatten" }, { type = "linear", out = 10 },
]"#;

/// Uneven clients, of which each round draws some.
const SMALL: [&str; 4] =
    ["clients.count=40", "clients.per_round=4", "clients.partition=dirichlet_by_class", "eval_every=2"];

fn arguments<'a>(device: &'a str, settings: &[&'a str]) -> Vec<&'a str> {
    SMALL.iter().chain(settings).flat_map(|&setting| ["--set", setting]).chain(["--device", device]).collect()
}

/// All that a run wrote but its times and its hardware.
fn results(desk: &Desk, run: &str) -> [String; 4] {
    let metrics = desk.read(&format!("{run}/metrics.csv"));
    let timed = metrics.lines().next().unwrap().split(',').position(|name| name == "train_seconds").unwrap();
    let untimed = metrics.lines().flat_map(|line| line.split(',').take(timed)).collect::<Vec<_>>().join(",");
    let [clients, accepted] = ["clients", "accepted"].map(|name| desk.read(&format!("{run}/{name}.csv")));
    let summary = desk.summary(run);
    [
        ["digest", "test_macro_f1", "validation_loss", "personal_loss"]
            .map(|key| summary[key].to_string())
            .join(" "),
        untimed,
        clients,
        accepted,
    ]
}

fn assert_same_results(settings: &[&str]) -> Desk {
    let desk = Desk::new();
    desk.run("cpu", &arguments("cpu", settings));
    assert_eq!(desk.run("gpu", &arguments("cuda", settings))["device"], "cuda:0");
    assert_eq!(results(&desk, "gpu"), results(&desk, "cpu"), "{settings:?}");
    desk
}

#[test]
#[ignore = "needs a GPU or the emulator"]
fn each_algorithm_writes_the_cpus_results() {
    assert_same_results(&["algorithm.name=feddyn", "clients.dropout=0.3", "local.clip=1.0"]);
    assert_same_results(&["algorithm.name=fedavg", "server.optimizer=adam", "server.lr=0.01"]);
    assert_same_results(&["algorithm.name=fedprox", "model.loss=bce_with_logits"]);
    assert_same_results(&["algorithm.name=scaffold", "clients.dropout=0.3"]);
}

#[test]
#[ignore = "needs a GPU or the emulator"]
fn class_weights_and_a_cosine_write_the_cpus_results() {
    assert_same_results(&["local.class_weights=balanced", "local.schedule=cosine"]);
}

#[test]
#[ignore = "needs a GPU or the emulator"]
fn held_out_clients_a_validation_set_and_fine_tuning_get_the_cpus_scores() {
    let held_out = ["data.hold_out=each_client", "data.validation_fraction=0.1", "clients.partition=iid"];
    for fine_tuning in ["personalize.epochs=0", "personalize.epochs=1"] {
        let summary = assert_same_results(&[&held_out[..], &[fine_tuning]].concat()).summary("gpu");
        assert!(summary["validation_loss"].is_f64() && summary["personal_loss"].is_f64(), "{summary}");
    }
}

#[test]
#[ignore = "needs a GPU or the emulator"]
fn a_cnn_and_parallel_towers_write_the_cpus_results() {
    assert_same_results(&[CNN]);
    assert_same_results(&[TOWERS]);
}

/// Only the emulator can be made this small. On a real GPU the outputs have room.
#[test]
#[ignore = "needs a GPU or the emulator"]
fn a_prefix_whose_outputs_find_no_room_runs_on_the_gpu() {
    let desk = Desk::new();
    desk.run("cpu", &arguments("cpu", &[WIDE_PREFIX]));
    // The outputs take 2.9 MB for the training rows, and 0.7 MB for the test set, which has room for them.
    let run = [&["run", "--out", "gpu"], &QUICK[..], &arguments("cuda", &[WIDE_PREFIX])].concat();
    desk.command(&run).env("FEDKERN_EMULATOR_BYTES", "2500000").assert().success();
    assert_eq!(results(&desk, "gpu"), results(&desk, "cpu"));
}

#[test]
#[ignore = "needs a GPU or the emulator"]
fn a_run_that_diverges_ends_as_on_the_cpu() {
    let desk = Desk::new();
    let [cpu, gpu] = ["cpu", "cuda"].map(|device| {
        desk.fails(
            1,
            &[&["run", "--out", device], &QUICK[..], &arguments(device, &["local.lr=1e30"])].concat(),
        )
    });
    assert!(gpu == cpu && gpu.contains("diverged in round 3"), "{gpu}\n{cpu}");
    assert_eq!(results(&desk, "cuda"), results(&desk, "cpu"));
}

#[test]
fn a_gpu_that_is_not_there_is_a_plain_message() {
    let desk = Desk::new();
    let message = desk.fails(1, &["run", "--device", "cuda:999", "--out", "run"]);
    assert!(message.starts_with("error: cannot use cuda:999: ") && message.lines().count() == 1, "{message}");
    assert!(!desk.path("run").exists());
}

#[test]
fn what_does_not_run_on_a_gpu_is_refused_by_name_on_any_machine() {
    for (settings, name) in [
        (&["algorithm.name=gossip"][..], "`gossip`"),
        (&["algorithm.name=central"], "`central`"),
        (&["algorithm.name=fedpaq", "upload.levels=7"], "`fedpaq`"),
        (&["algorithm.name=fedavg", "privacy={clip=1, noise=1}"], "`privacy`"),
        (&["attack.share=0.2"], "`attack`"),
        (&["server.clip=1"], "`server.clip`"),
        (&["upload.top=0.1"], "`upload.top`"),
        (&["algorithm.name=fedavg", "upload.levels=7"], "`upload.levels`"),
        (&["algorithm.name=fedavg", "server.aggregate=median"], "`server.aggregate`"),
        (&[TRAINED_GRU], "the layer `gru`"),
        (&["model.layers.1.personal=true"], "the layer `linear` with `personal`"),
        (&["algorithm.name=local"], "`local`"),
    ] {
        let message = Desk::new().fails(2, &[&["run"][..], &arguments("cuda", settings)].concat());
        assert!(message.contains(&format!("{name} does not run on the GPU")), "{message}");
    }
}

#[test]
#[ignore = "needs a GPU or the emulator"]
fn a_run_stops_on_one_device_and_resumes_on_the_other() {
    let frozen_prefix = ["model.layers.1.frozen=true"];
    for settings in
        [&["local.momentum=0.5", "local.keep_state=true"][..], &["algorithm.name=scaffold"], &frozen_prefix]
    {
        let desk = Desk::new();
        // Few enough clients that each leg meets state that the last one left.
        let run = |out, device, rounds| {
            let settings =
                [settings, &["clients.count=12", "data.test_fraction=0.8", "eval_every=1", rounds]].concat();
            desk.run(out, &[&["--resume"][..], &arguments(device, &settings)].concat());
        };
        run("whole", "cpu", "rounds=7");
        for (device, rounds) in
            [("cuda", "rounds=2"), ("cpu", "rounds=3"), ("cuda", "rounds=5"), ("cpu", "rounds=7")]
        {
            run("legs", device, rounds);
        }
        assert_eq!(results(&desk, "legs"), results(&desk, "whole"));
    }
}
