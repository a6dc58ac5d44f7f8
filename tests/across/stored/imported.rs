//! What a set holds in `imported/`, from 0.2 on: a run with an int8 trunk, and one with the layers that came with it.

#[allow(dead_code)]
#[rustfmt::skip]
#[path = "../../stored/0.2/imported/layers/model.rs"]
mod exported_layers;

use std::fs;
use std::path::Path;

use fedkern::{Description, DescriptionParts, Node};
use fedkern_runtime::experiment::Experiment;
use fedkern_runtime::export::{Export, Language};
use fedkern_runtime::{SavedModel, Setup, data};

use super::{DONE, Stored, copy_of, hex, resume, sets, write};

const RUNS: [Stored; 2] = [
    Stored {
        name: "int8",
        fingerprint: 0xfb3a_5d76_df78_aca4,
        digests: [0xd903_ec2e_1913_93fb, 0x7bf5_ba83_e08b_ff8a],
    },
    Stored {
        name: "layers",
        fingerprint: 0x26ea_d76c_cf35_101c,
        digests: [0xc141_7a9c_12ac_7679, 0xd324_2eca_265e_1a21],
    },
];

const LAYERS: &str = r#"model.layers = [
  { type = "channels_first" },
  { type = "conv1d", out = 4, kernel = 2, dilation = 2, padding = [2, 0] },
  { type = "batch_norm", eps = 0.001 },
  { type = "residual", branches = [
    [{ type = "avg_pool1d", kernel = 3, stride = 1, padding = 1, count_include_pad = false }, { type = "silu" }],
    [{ type = "max_pool1d", kernel = 2, stride = 1, padding = "same" }, { type = "relu6" }],
  ] },
  { type = "reshape", shape = [4, 3, 3] },
  { type = "conv2d", out = 2, kernel = 2, padding = "same" },
  { type = "avg_pool2d", kernel = 2, stride = 1, padding = [[0, 1], [1, 0]] },
  { type = "max_pool2d", kernel = 2, padding = 1 },
  { type = "hardswish" },
  { type = "channels_last" },
  { type = "reshape", shape = [2, 4] },
  { type = "gru", out = 2, all_steps = true, bias = false },
  { type = "lstm", out = 2, all_steps = true },
  { type = "parallel", branches = [[{ type = "gru", out = 1 }], [{ type = "lstm", out = 2 }]] },
]"#;

fn each_run(check: impl Fn(&Path, &Stored)) {
    for set in &sets()[1..] {
        RUNS.iter().for_each(|stored| check(&set.join("imported").join(stored.name), stored));
    }
    assert!(sets().len() > 1);
}

/// The bytes of a C export's `model_description`.
fn description_in(export: &Export) -> Vec<u8> {
    let header = export.source(Language::C).unwrap();
    let array = header.split("uint8_t model_description").nth(1).unwrap();
    let items = array.split(['{', '}']).nth(1).unwrap();
    items.trim().split_terminator(',').map(|byte| byte.trim().parse().unwrap()).collect()
}

pub fn write_runs(folder: &Path) {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    fs::create_dir(folder).unwrap();
    fs::copy(root.join("across/trunk/rows.csv"), folder.join("rows.csv")).unwrap();
    let experiment = |overrides: &[&str]| Experiment::parse(write::EXPERIMENT, ".", overrides).unwrap();
    let from = |tests: &Path| {
        let file = tests.join("models/tflite/branches_int8.tflite");
        experiment(&[&format!("model = {{ from = '{}', outputs = 3 }}", file.display())])
    };
    let train = |experiment: Experiment, run: &Path| {
        let mut source = experiment.data.clone();
        source.train = folder.join("rows.csv");
        let setup = Setup::with_data(experiment, data::read(&source).unwrap()).unwrap();
        resume(&setup, run).unwrap().finish(|_, _| {}).unwrap();
        write::tidy(run);
    };
    // The stored run starts from another run's copy of the model, so no path of this machine is stored.
    let earlier = tempfile::tempdir().unwrap();
    train(from(root), earlier.path());
    let int8 = from(Path::new("/")).resumed_in(&earlier);

    for (name, experiment) in [("int8", int8), ("layers", experiment(&[LAYERS, "data.shape=[9,2]"]))] {
        let run = folder.join(name);
        train(experiment, &run);
        let export = Export::open(&run).unwrap();
        fs::write(run.join("model.rs"), export.source(Language::Rust).unwrap()).unwrap();
        fs::write(run.join("description.bin"), description_in(&export)).unwrap();
        if let Ok(head) = export.head() {
            fs::write(run.join("head.bin"), description_in(&head)).unwrap();
        }
    }
}

#[test]
fn a_checkpoint_resumes_without_the_file_that_it_started_from() {
    each_run(|run, stored| {
        let copy = copy_of(run);
        let mut experiment = Experiment::load(run.join("experiment.toml"), &[]).unwrap().resumed_in(&copy);
        experiment.data.train = run.with_file_name("rows.csv");
        experiment.rounds = DONE + 1;
        let setup = Setup::new(experiment).unwrap();
        let resumed = resume(&setup, copy.path()).unwrap();
        assert_eq!(resumed.round(), DONE);
        assert_eq!(resumed.finish(|_, _| {}).unwrap().digest, hex(stored.digests[1]));
    });
}

#[test]
fn a_model_file_and_a_description_give_the_same_model() {
    each_run(|run, stored| {
        let saved = SavedModel::open(run).unwrap();
        assert_eq!(
            [saved.fingerprint(), saved.network.digest().unwrap()],
            [stored.fingerprint, stored.digests[0]]
        );

        let bytes = fs::read(run.join("description.bin")).unwrap();
        let parts = DescriptionParts::split(&bytes).unwrap();
        assert_eq!((parts.trunk, parts.fingerprint), (saved.network.model().trunk(), None));
        let description = Description::from_bytes(parts.layers, vec![Node::EMPTY; 32]).unwrap();
        assert!(description.as_model().description().eq(saved.network.model().description()));

        if parts.trunk.is_some() {
            let bytes = fs::read(run.join("head.bin")).unwrap();
            let head = DescriptionParts::split(&bytes).unwrap();
            assert_eq!(
                (head.trunk, head.fingerprint, head.layers),
                (None, Some(stored.fingerprint), parts.layers)
            );
        }
    });
}

#[test]
fn an_export_of_the_new_layers_compiles_to_the_same_model() {
    use exported_layers::{LABELS, MODEL, WEIGHTS};

    let [_, stored] = RUNS;
    assert_eq!(
        (MODEL.fingerprint(LABELS), MODEL.digest(&WEIGHTS)),
        (stored.fingerprint, Ok(stored.digests[0]))
    );
}
