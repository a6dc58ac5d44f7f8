//! `model.rs` and `model.h` are what a run of `experiment.toml` exports. The first is compiled in here, and the
//! second by `.ci/c-api`. `UPDATE_EXPORTS=1` renews them.

#[allow(dead_code)]
#[rustfmt::skip]
mod model;
mod plan;

use std::fmt::Debug;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::{env, fs};

use fedkern_runtime::data::Scaling;
use fedkern_runtime::experiment::Experiment;
use fedkern_runtime::export::{Export, Language};
use fedkern_runtime::fedkern::link::{Client, Geometry};
use fedkern_runtime::plan::Plan;
use fedkern_runtime::{Options, Run, SavedModel, Setup};
use tempfile::TempDir;

fn file(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/export").join(name)
}

fn setup(overrides: &[&str]) -> Setup {
    Setup::new(Experiment::load(file("experiment.toml"), overrides).unwrap()).unwrap()
}

fn run(setup: &Setup) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    let run = Run::new(setup, setup.simulation().unwrap().build().unwrap(), Some(folder.path()));
    run.unwrap().finish(|_, _| {}).unwrap();
    folder
}

fn untrained(setup: &Setup) -> SavedModel {
    setup.saved_model(setup.network().weights()).unwrap()
}

#[test]
fn the_committed_exports_are_current() {
    let export = Export::open(run(&setup(&[]))).unwrap();
    for (name, language) in [("model.rs", Language::Rust), ("model.h", Language::C)] {
        let source = export.source(language).unwrap();
        if env::var_os("UPDATE_EXPORTS").is_some() {
            fs::write(file(name), &source).unwrap();
        }
        assert!(
            source.is_ascii() && fs::read_to_string(file(name)).unwrap().lines().eq(source.lines()),
            "{name}"
        );
    }
}

#[test]
fn the_compiled_export_is_the_run() {
    let setup = setup(&[]);
    let saved = SavedModel::open(run(&setup)).unwrap();
    assert!(model::MODEL.description().eq(saved.network.model().description()));
    assert_eq!(model::WEIGHTS, saved.network.weights());
    assert_eq!(model::MODEL.digest(&model::WEIGHTS), Ok(model::DIGEST));
    assert_eq!(model::DIGEST, saved.network.digest().unwrap());
    assert_eq!([model::MODEL.fingerprint(model::LABELS), model::FINGERPRINT], [saved.fingerprint(); 2]);
    assert_eq!(model::TRAINING, setup.experiment().training().unwrap());
    assert_eq!(Some(model::RULE), setup.algorithm().client_rule());
    assert_eq!((model::SEED, model::ALPHA), (5, 0.01));
    assert_eq!(model::LABELS, ["\"; */ #error \\", "??/\n// é1", "plain"]);
    assert_eq!(saved.columns, model::COLUMNS);
}

#[test]
fn the_start_is_exported_only_while_the_data_is_the_same() {
    let scratch = tempfile::tempdir().unwrap();
    let rows = scratch.path().join("rows.csv");
    fs::copy(file("rows.csv"), &rows).unwrap();
    let setup = setup(&[&format!("data.train='{}'", rows.display())]);
    let folder = run(&setup);
    let expected = Export::new(untrained(&setup), setup.experiment().clone()).source(Language::C).unwrap();
    assert_eq!(Export::open(&folder).unwrap().at_start().unwrap().source(Language::C).unwrap(), expected);

    fs::write(&rows, fs::read_to_string(&rows).unwrap().replace(",9", ",8")).unwrap();
    assert!(Export::open(&folder).unwrap().at_start().unwrap_err().to_string().contains("no longer"));
    fs::remove_file(rows).unwrap();
    assert_ne!(Export::open(&folder).unwrap().source(Language::C).unwrap(), expected);
}

#[test]
fn c_gets_no_settings_that_would_train_to_other_bits() {
    let cases = [
        ("algorithm.name=fedprox", "MU: f32 = 0.01;", "::fedprox(MU);", "(algorithm) FEDKERN_FEDPROX,"),
        ("upload.levels=15", "LEVELS: u32 = 15;", "(ALPHA).quantized(LEVELS, BUCKET);", "(levels) 15,"),
    ];
    for (setting, constant, rust_rule, c_rule) in cases {
        let setup = setup(&[setting]);
        let export = Export::new(untrained(&setup), setup.experiment().clone());
        let header = export.source(Language::C).unwrap();
        assert!(header.contains("model_spec = {") && !header.contains("model_training = {"));
        assert!(header.contains("model_client_training = {\n    FEDKERN_FIELD(algorithm) FEDKERN_FEDDYN,"));
        assert!(header.contains(c_rule));
        let module = export.source(Language::Rust).unwrap();
        assert!(module.contains(constant) && module.contains(rust_rule));
    }
}

#[test]
fn a_slot_has_room_for_a_fleets_client() {
    let setup = setup(&["local.optimizer=adam", "local.keep_state=true", "upload.levels=15"]);
    let source = Export::new(untrained(&setup), setup.experiment().clone()).source(Language::Rust).unwrap();
    let (model, training) = (setup.network().model(), setup.experiment().training().unwrap());
    let needed = Geometry::new(256, 256).written_len(&Client::stored_parts(&model, &training, true));
    assert!(source.contains(&format!("SLOT_BYTES: u32 = {needed};")));
}

/// The Rust and the C of a run with those settings, and its notes.
fn sources(overrides: &[&str]) -> (String, String, Vec<String>) {
    let export = Export::open(run(&setup(overrides))).unwrap();
    (export.source(Language::Rust).unwrap(), export.source(Language::C).unwrap(), export.notes().into())
}

fn constant<T: FromStr<Err: Debug>>(module: &str, name: &str) -> T {
    let line = module.lines().find(|line| line.starts_with(&format!("pub const {name}:"))).unwrap();
    line.split_once(" = ").unwrap().1.trim_end_matches(';').parse().unwrap()
}

#[test]
fn a_sparse_rule_has_its_share_as_a_count() {
    let (module, header, _) = sources(&["upload.top=0.25", "upload.levels=7"]);
    let count = (model::WEIGHTS.len() + 2) / 4;
    assert_eq!(constant::<usize>(&module, "TOP_COUNT"), count);
    assert!(module.contains("::feddyn(ALPHA).sparse(TOP_COUNT).quantized(LEVELS, BUCKET);"));
    assert!(header.contains(&format!("(top_count) {count},")) && !header.contains("model_training = {"));
    // A long header, then θ, gₖ, and two each of the momentum and the residual, all in words of 256 bytes.
    let vector_bytes = size_of_val(&model::WEIGHTS).next_multiple_of(256);
    assert_eq!(constant::<usize>(&module, "SLOT_BYTES"), 256 + 6 * vector_bytes);
    for source in [&module, &header] {
        assert!(source.contains("`sparse`") && !source.contains("`privacy`"));
    }
    assert_eq!(constant::<usize>(&sources(&["upload.top=1e-9"]).0, "TOP_COUNT"), 1);
}

const PRIVATE: [&str; 3] = ["algorithm.name=fedavg", "local.keep_state=false", "privacy.clip=0.5"];

#[test]
fn under_a_servers_noise_a_device_only_clips() {
    let (module, header, _) = sources(&[&PRIVATE[..], &["privacy.noise=1.5"]].concat());
    assert!(module.contains("ClientRule::FEDAVG.private(CLIP, NOISE);"));
    assert_eq!(["CLIP", "NOISE"].map(|name| constant::<f32>(&module, name)), [0.5, 0.0]);
    assert!(header.contains("(clip) 5.0e-1f,") && header.contains("(noise) 0.0f,"));
    assert!(!header.contains("model_training = {"));
    for source in [&module, &header] {
        assert!(
            source.contains("`privacy`") && !source.contains("`budget`") && !source.contains("MOST_UPLOADS")
        );
    }
}

#[test]
fn a_devices_budget_has_the_noise_that_the_run_found() {
    let overrides =
        [&PRIVATE[..], &["privacy.epsilon=8", "privacy.where=device", "clients.per_round=1"]].concat();
    let (module, header, _) = sources(&overrides);
    let plan = Plan::new(&setup(&overrides), Geometry::new(4, 256), &Options::default()).unwrap();
    let noise = plan.privacy.unwrap().noise as f32;
    assert_eq!(constant::<f32>(&module, "NOISE"), noise);
    assert_eq!(constant::<u32>(&module, "MOST_UPLOADS"), 2);
    let macro_of = |name| header.split_once(name).unwrap().1.split_whitespace().next().unwrap();
    assert_eq!(macro_of("#define MODEL_NOISE").trim_end_matches('f').parse(), Ok(noise));
    assert_eq!(macro_of("#define MODEL_MOST_UPLOADS"), "UINT32_C(2)");
    assert_eq!(macro_of("(noise)").trim_end_matches(','), macro_of("#define MODEL_NOISE"));
    assert!(module.contains("`budget`") && header.contains("`budget`"));
}

#[test]
fn a_servers_clip_is_noted_where_clients_keep_state() {
    let is_noted = |overrides| sources(overrides).2.iter().any(|note| note.contains("server.clip"));
    assert!(is_noted(&["server.clip=1"]));
    assert!(!is_noted(&["server.clip=1", "algorithm.name=fedavg"]) && !is_noted(&[]));
}

#[test]
fn what_a_device_cannot_take_is_refused() {
    let refusal = |model, setup: &Setup| {
        Export::new(model, setup.experiment().clone()).source(Language::C).unwrap_err().to_string()
    };
    let (plain, huge) = (setup(&[]), setup(&["local.batch=100000000", "local.micro_batch=100000000"]));
    let (mut infinite, mut cut) = (untrained(&plain), untrained(&plain));
    *infinite.network.weights_mut().last_mut().unwrap() = f32::INFINITY;
    cut.classes[0] = "a\0b".into();
    assert!(refusal(infinite, &plain).contains("\"head.bias\" holds inf"));
    assert!(refusal(cut, &plain).contains("zero byte"));
    assert!(refusal(untrained(&huge), &huge).contains("local.batch"));
}

#[test]
fn both_languages_get_the_schedule_the_class_weights_and_the_fine_tuning() {
    let cases: [(&[&str], &[&str], &[&str]); 4] = [
        (&["local.schedule=cosine"], &[".cosine(2)"], &["(cosine_rounds) 2,"]),
        (&["local.class_weights=balanced"], &[".balanced(true)"], &["(balanced) true,"]),
        (
            &["local.class_weights=[1,2,0.5]"],
            &[".class_weights(&CLASS_WEIGHTS)", "CLASS_WEIGHTS: [f32; 3] = [\n    1.0, 2.0, 0.5,"],
            &["(class_weights) model_class_weights,", "(class_weights_len) 3,", "model_class_weights[3]"],
        ),
        (
            &["model.layers.3.personal=true", "personalize.epochs=7", "personalize.train_last=1"],
            &["Layer::linear(3).personal(),", "Layer::linear(1).frozen(),", ".epochs(7)"],
            &["MODEL_SHARED_LEN", "MODEL_TUNING_ARENA_LEN", "//     linear(1).frozen()", "(epochs) 7,"],
        ),
    ];
    let source = |overrides, language| {
        let setup = setup(overrides);
        Export::new(untrained(&setup), setup.experiment().clone()).source(language).unwrap()
    };
    for (overrides, in_rust, in_c) in cases {
        for (language, marks) in [(Language::Rust, in_rust), (Language::C, in_c)] {
            let (with, without) = (source(overrides, language), source(&[], language));
            for mark in marks {
                assert!(with.contains(mark) && !without.contains(mark), "{mark}");
            }
        }
    }
}

#[test]
fn scaled_targets_come_with_their_mean_and_deviation() {
    let setup = setup(&[]);
    let mut saved = untrained(&setup);
    saved.target_scaling = Scaling::new([10.0, 20.0, 30.0], [2.0, 4.0, 8.0]);
    let export = Export::new(saved, setup.experiment().clone());
    let module = export.source(Language::Rust).unwrap();
    assert!(module.contains("TARGET_MEAN: [f32; 3] = [\n    10.0, 20.0, 30.0,"));
    assert!(module.contains("TARGET_STD: [f32; 3] = [\n    2.0, 4.0, 8.0,"));
    assert!(export.source(Language::C).unwrap().contains("model_target_std[3] = {\n    2.0f, 4.0f, 8.0f,"));
}

#[test]
fn firmware_is_told_the_windows_and_the_one_hot_columns() {
    let folder = tempfile::tempdir().unwrap();
    let row = |row: usize| format!("{},{},{}\n", row * 7 % 5, ["left", "right"][row % 2], row / 8);
    fs::write(
        folder.path().join("rows.csv"),
        format!("x,hand,label\n{}", String::from_iter((0..16).map(row))),
    )
    .unwrap();
    let text = r#"
        data = { train = "rows.csv", categorical = ["hand"], window = 4, hop = 2, test_fraction = 0 }
        clients = { count = 1 }
        model = { layers = [{ type = "flatten" }, { type = "linear", out = 2 }] }
    "#;
    let setup = Setup::new(Experiment::parse(text, folder.path(), &[]).unwrap()).unwrap();
    let export = Export::new(untrained(&setup), setup.experiment().clone());
    let columns = r#""x", "hand=left", "hand=right","#;
    let module = export.source(Language::Rust).unwrap();
    assert!(
        ["WINDOW: usize = 4;", "HOP: usize = 2;", columns].iter().all(|mark| module.contains(mark)),
        "{module}"
    );
    let header = export.source(Language::C).unwrap();
    assert!(
        ["MODEL_WINDOW       4 ", "MODEL_HOP          2 ", columns].iter().all(|mark| header.contains(mark))
    );
}

#[test]
fn a_prefix_replaces_the_start_of_every_name() {
    let cases: [&[&str]; 2] = [
        &["upload.levels=15"],
        &["local.class_weights=[1,2,0.5]", "model.layers.3.personal=true", "personalize.epochs=1"],
    ];
    for overrides in cases {
        let setup = setup(overrides);
        let export = Export::new(untrained(&setup), setup.experiment().clone());
        let with_prefix = |name| export.clone().prefix(name).unwrap().source(Language::C).unwrap();
        assert_eq!(with_prefix("model"), export.source(Language::C).unwrap());
        let header = with_prefix("Walk_2");
        assert_eq!(header, with_prefix("Walk_2_"));
        assert!(
            header.contains("FedkernModelSpec Walk_2_spec = {")
                && header.contains("#define WALK_2_NODES_LEN")
        );
        assert!(
            !header.contains("MODEL_") && !header.replace("fedkern_model_", "").contains("model_"),
            "{header}"
        );
    }
}

#[test]
fn a_prefix_that_cannot_work_is_refused() {
    let setup = setup(&[]);
    let export = Export::new(untrained(&setup), setup.experiment().clone());
    let cases = [
        ("", "start with an ASCII letter"),
        ("_walk", "start with an ASCII letter"),
        ("2walk", "start with an ASCII letter"),
        ("key-words", "only ASCII letters"),
        ("a\n#error", "only ASCII letters"),
        ("caf\u{e9}", "only ASCII letters"),
        ("walk__", "two underscores"),
        (&"w".repeat(41), "at most 40"),
        ("fedkern", "the library's own"),
        ("FEDKERN_model", "the library's own"),
    ];
    for (name, cause) in cases {
        let refusal = export.clone().prefix(name).unwrap_err().to_string();
        assert!(refusal.contains("prefix") && refusal.contains(cause), "{refusal}");
    }
    let export = export.prefix("walk").unwrap();
    assert!(export.source(Language::Rust).unwrap_err().to_string().contains("is for C"));
    assert!(export.onnx().unwrap_err().to_string().contains("is for C"));
}
