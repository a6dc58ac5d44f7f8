use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::data::partition::Partition;

const EVERY_LAYER: &str = r#"model.layers=[
  { type = "parallel", name = "towers", frozen = true, splits = [0, 3, 6], branches = [
    [{ type = "conv1d", out = 8, kernel = 5 }, { type = "max_pool1d", kernel = 2 }],
    [{ type = "parallel", branches = [[], [{ type = "avg_pool1d", kernel = 3, stride = 1 }]] }],
  ] },
  { type = "conv2d", out = 4, kernel = [3, 5], padding = 1, groups = 2, bias = false },
  { type = "max_pool2d", kernel = [2, 1] }, { type = "avg_pool2d", kernel = 2 }, { type = "global_avg_pool" },
  { type = "relu" }, { type = "leaky_relu" }, { type = "tanh" }, { type = "sigmoid" }, { type = "flatten" },
  { type = "dropout", p = 0.1 }, { type = "group_norm", groups = 1 }, { type = "linear", out = 2 },
]"#;

fn with(overrides: &[&str]) -> Experiment {
    Experiment::builtin(overrides).unwrap_or_else(|error| panic!("{error}"))
}

/// Checks that each line of `--set` arguments, on the built-in experiment, is refused with these words.
#[track_caller]
fn assert_refusals(cases: &[(&str, &str)]) {
    for (overrides, words) in cases {
        let error = Experiment::builtin(&Vec::from_iter(overrides.split(' '))).unwrap_err().to_string();
        assert!(error.contains(words), "{overrides}\n{error}");
    }
}

fn edited(from: &str, to: &str) -> ExperimentError {
    Experiment::parse(&TEMPLATE.replace(from, to), ".", &[]).unwrap_err()
}

#[test]
fn the_template_is_valid_with_and_without_its_commented_keys() {
    assert_eq!(with(&[]).notes(), [""; 0]);
    let is_key = |line: &&str| line.split(' ').nth(1) == Some("=");
    let lines = TEMPLATE.lines().map(|line| line.strip_prefix("# ").filter(is_key).unwrap_or(line));
    let experiment = Experiment::parse(&Vec::from_iter(lines).join("\n"), ".", &[]).unwrap();
    assert_eq!(experiment.local.clip, Some(10.0));
}

#[test]
fn the_template_is_valid_with_its_commented_sections() {
    let text = TEMPLATE.replace("\n# [", "\n[").replace("\n#   ", "\n");
    let (_, text) = text.split_once("Paths are relative to this file.").unwrap();
    let experiment = Experiment::parse(text, ".", &["algorithm.name=fedavg"]).unwrap();
    assert_eq!(experiment.privacy.unwrap().noise, Some(1.1));
    assert_eq!(experiment.attack.unwrap().share, Some(0.2));
    assert_eq!(Experiment::parse(&experiment.to_toml().unwrap(), ".", &[]).unwrap(), experiment);
}

#[test]
fn only_the_data_and_the_layers_are_required() {
    let (data, layers) = ("data.train = 'a.csv'\n", "model.layers = [{ type = 'relu' }]\n");
    let refused_key = |text| Experiment::parse(text, ".", &[]).unwrap_err().problem().key().map(String::from);
    assert_eq!(refused_key(data).as_deref(), Some("model.layers"));
    assert_eq!(refused_key(layers).as_deref(), Some("data.train"));
    assert_eq!(Experiment::parse(&[data, layers].concat(), ".", &[]).unwrap().partition(), Partition::Iid);
}

#[test]
fn each_partition_takes_its_own_key() {
    let by_class = with(&["clients.partition=dirichlet_by_class", "clients.shards_per_client=3"]);
    assert_eq!(by_class.partition(), Partition::DirichletByClass { concentration: 0.1 });
    assert_eq!(by_class.notes(), ["`clients.shards_per_client` is unused: it belongs to shards"]);
    assert_eq!(with(&["clients.partition=shards"]).partition(), Partition::Shards { per_client: 2 });
}

#[test]
fn a_client_column_takes_the_place_of_the_partition() {
    assert_eq!(with(&[]).partition(), Partition::Dirichlet { concentration: 0.1 });
    assert_eq!(with(&["data.train=a.csv", "data.client=owner"]).partition(), Partition::ByColumn);
}

#[test]
fn a_file_from_windows_means_the_same() {
    let text = format!("\u{feff}{}", TEMPLATE.replace('\n', "\r\n"));
    assert_eq!(Experiment::parse(&text, ".", &["local.lr=1"]).unwrap(), with(&["local.lr=1.0"]));
}

#[test]
fn utf16_and_old_line_endings_are_read_and_other_encodings_refused_at_their_line() {
    let folder = tempfile::tempdir().unwrap();
    let load = |bytes: Vec<u8>| {
        std::fs::write(folder.path().join("run.toml"), bytes).unwrap();
        Experiment::load(folder.path().join("run.toml"), &[])
    };
    let utf16 = format!("\u{feff}{TEMPLATE}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(load(utf16).unwrap(), with(&[]));
    assert_eq!(load(TEMPLATE.replace('\n', "\r").into()).unwrap(), with(&[]));
    let error = load(b"seed = 1\ndata.label = 'esp\xe8ce'".into()).unwrap_err();
    assert!(error.to_string().contains("not UTF-8") && error.location().unwrap().line() == 2, "{error}");
}

#[test]
fn slips_that_are_hard_to_see_are_named() {
    for (from, to, words) in [
        ("seed = 0", "seed =\u{a0}0", "no-break"),
        ("\"sgd\"", "“sgd”", "straight quotes"),
        ("\"builtin:digits\" ", r#""C:\data\a.csv" "#, "'single quotes'"),
    ] {
        let error = edited(from, to).to_string();
        assert!(error.contains(words), "{error}");
    }
}

#[test]
fn a_files_own_scaling_stays_when_its_data_is_replaced() {
    assert_eq!(Experiment::parse(TEMPLATE, ".", &["data.train=mine.csv"]).unwrap().data.std, [16.0]);
}

#[test]
fn paths_are_relative_to_the_file_in_overrides_too() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("run.toml");
    assert!(matches!(Experiment::load(&path, &[]).unwrap_err().problem(), Problem::Read { .. }));
    std::fs::write(&path, TEMPLATE).unwrap();
    let experiment = Experiment::load(&path, &["data.train=2024.csv", "model.init=start.params"]).unwrap();
    assert_eq!(experiment.data.train, folder.path().join("2024.csv"));
    assert_eq!(experiment.model.init, Some(folder.path().join("start.params")));
}

#[test]
fn layers_get_pytorchs_defaults_and_survive_json() {
    let layers = with(&[EVERY_LAYER]).model.layers;
    let conv = LayerKind::Conv2d {
        out: 4,
        kernel: [3, 5],
        stride: [1, 1],
        padding: [1, 1],
        groups: 2,
        bias: false,
        dilation: [1, 1],
        other_padding: None,
    };
    assert_eq!(layers[1].kind, conv);
    assert_eq!(
        layers[2].kind,
        LayerKind::MaxPool2d { kernel: [2, 1], stride: [2, 1], padding: [0, 0], other_padding: None }
    );
    assert_eq!(layers[6].kind, LayerKind::LeakyRelu { slope: 0.01 });
    assert_eq!((layers[0].frozen, layers[0].name.as_deref()), (true, Some("towers")));
    assert_eq!(
        serde_json::from_str::<Vec<LayerSpec>>(&serde_json::to_string(&layers).unwrap()).unwrap(),
        layers
    );
}

#[test]
fn overrides_reach_into_lists_and_the_last_one_wins() {
    let experiment = with(&["model.layers.1.out=16", "model.layers[1].out = 64"]);
    assert_eq!(experiment.model.layers[1].kind, LayerKind::Linear { out: 64, bias: true });
}

#[test]
fn a_bare_word_is_a_string_wherever_one_is_wanted() {
    for word in ["1", "1.50", "true", "inf", "2024-05-01", "a=b"] {
        let bare = with(&["data.train=7", &format!("data.test={word}")]);
        let quoted = with(&["data.train='7'", &format!("data.test='{word}'")]);
        assert_eq!(bare, quoted);
    }
}

#[test]
fn an_override_displaces_the_keys_that_it_contradicts() {
    let local = with(&["local.steps=5"]).local;
    assert_eq!((local.passes(), local.steps), (None, Some(5)));
    for (set, is_scaled) in
        [("data.train=mine.csv", false), ("data.normalize=none", false), ("data.train=builtin:digits", true)]
    {
        assert_eq!(with(&[set]).to_toml().unwrap().contains("std = [16.0]"), is_scaled, "{set}");
    }
}

#[test]
fn malformed_overrides_are_refused() {
    assert_refusals(&[
        ("local.lr", "expected KEY=VALUE"),
        ("local.lr=", "expected KEY=VALUE"),
        ("local..lr=1", "expected KEY=VALUE"),
        ("data.mean=[1,", "not valid TOML"),
        ("model.layers.4.out=1", "`layers` has 4 entries, numbered from 0, and no `4`"),
        ("rounds.max=1", "`rounds` is 60, and has no `max`"),
        ("local.batch=2.5", "`2.5`, expected a whole number from 0\n  --set local.batch=2.5"),
        ("local.batch=-1", "`-1`, expected a whole number from 0"),
        ("local.lr=fast", "\"fast\", expected a number"),
        ("algorithm=fedavg", "`algorithm`: invalid type: string \"fedavg\", expected a table"),
        ("algorithm.name=1", "`algorithm.name`: expected a string"),
    ]);
}

#[test]
fn an_unknown_name_gets_the_nearest_right_one() {
    assert_refusals(&[
        ("local.batch_size=4", "unknown key `local.batch_size`; did you mean `batch`?"),
        ("local.learning_rate=1", "did you mean `lr`?"),
        ("locl.lr=1", "did you mean `local`?"),
        ("clip=1", "did you mean `local.clip`?"),
        ("model.shape=[64]", "did you mean `data.shape`?"),
        ("local.rounds=1", "did you mean `rounds`?"),
        ("data.tset=a.csv", "did you mean `test`?"),
        ("algorithm.zzz=1", "unknown key `algorithm.zzz`; (choices: name, alpha, mu, group, topology)"),
        ("algorithm.name=FedAvg", "`algorithm.name` cannot be \"FedAvg\"; did you mean `fedavg`?"),
        ("model.layers.2.type=rleu", "did you mean `relu`?"),
    ]);
}

#[test]
fn only_a_slip_of_the_finger_gets_a_suggestion() {
    let suggestion = |set: &str| match Experiment::builtin(&[set]).unwrap_err().problem() {
        Problem::UnknownKey { nearest, .. } | Problem::UnknownValue { nearest, .. } => nearest.clone(),
        other => panic!("{set}: {other}"),
    };
    for (set, meant) in [
        ("local.epocs=1", "epochs"),
        ("local.rl=1", "lr"),
        ("local.optimiser=sgd", "optimizer"),
        ("local.weightDecay=1", "weight_decay"),
        ("ounds=1", "rounds"),
        ("clients.consentraton=1", "concentration"),
        ("clients.alpha=1", "concentration"),
        ("alpha=1", "algorithm.alpha"),
        ("model.layers.1.otu=1", "out"),
        ("model.layers.1.type=MaxPool2d", "max_pool2d"),
        ("model.layers.1.type=cnov2d", "conv2d"),
        ("clients.partition=dirchlet", "dirichlet"),
    ] {
        assert_eq!(suggestion(set).as_deref(), Some(meant), "{set}");
    }
    for set in [
        "local.eps=1",
        "local.lr_schedule=1",
        "local.optimizer=nadam",
        "clients.fraction=1",
        "data.split=1",
        "data.val_fraction=1",
        "model.dropout=1",
        "model.name=cnn",
        "model.layers.1.units=1",
        "model.layers.1.type=gelu",
        "model.layers.1.type=conv3d",
        "model.layers.1.type=global_max_pool",
        "model.loss=mae",
        "algorithm.name=fednova",
    ] {
        assert_eq!(suggestion(set), None, "{set}");
    }
}

#[test]
fn a_long_key_value_or_line_is_quoted_in_part() {
    let long = "é".repeat(20_000);
    for set in [format!("{long}=1"), format!("local.lr={long}"), format!("algorithm.name={long}")] {
        let message = Experiment::builtin(&[&set]).unwrap_err().to_string();
        assert!(message.len() < 1500 && message.contains("\n  --set "), "{message}");
    }
    let layers = "{ type = 'relu' }, ".repeat(1000);
    let message =
        edited("{ type = \"relu\" }", &format!("{layers}{{ tpye = 'tanh' }}, {layers}{{}}")).to_string();
    assert!(message.len() < 1500 && message.contains("{ type = 'relu' }, { tpye = 'tanh' }"), "{message}");
}

#[test]
fn a_problem_points_at_its_line() {
    let nested = "{ type = \"parallel\", branches = [[],\n[{ type = \"conv1d\", kernal = 3 }]] }";
    for (from, to, culprit, words) in [
        (
            "{ type = \"relu\" }",
            nested,
            "kernal",
            "`model.layers.2.branches.1.0.kernal`; did you mean `kernel`?",
        ),
        ("batch = 8", "batch = 0", "batch", "must be at least 1, not 0"),
        ("lr = 0.1", "lr = quick", "quick", "not valid TOML"),
        ("\"linear\", out = 32", "\"linear\"", "{ type = \"linear\" }", "needs `out`"),
    ] {
        let error = edited(from, to);
        let at = error.location().unwrap();
        assert_eq!(&at.text()[at.span()], culprit);
        let line = at.text().lines().nth(at.line() - 1).unwrap().trim();
        assert!(line.contains(culprit) && error.problem().to_string().contains(words), "{error}");
        assert!(error.to_string().ends_with(&format!("\n  experiment:{}: {line}", at.line())), "{error}");
    }
}

#[test]
fn bad_values_are_refused_with_key_and_value() {
    assert_refusals(&[
        ("rounds=0", "`rounds`: must be at least 1, not 0"),
        ("clients.count=3", "`clients.per_round`: must be at most clients.count, which is 3, not 5"),
        ("clients.per_round=0", "`clients.per_round`: must be at least 1"),
        (
            "clients.partition=shards clients.shards_per_client=0",
            "`clients.shards_per_client`: must be at least 1",
        ),
        ("clients.partition=dirichlet_by_class clients.concentration=0", "`clients.concentration`: must be"),
        ("clients.concentration=0", "`clients.concentration`: must be finite and above 0"),
        ("data.test_fraction=1.5", "`data.test_fraction`: must be at least 0 and below 1, not 1.5\n  --set"),
        ("local.lr=nan", "`local.lr`: must be finite and at least 0, not NaN"),
        ("local.lr=1e99", "not inf"),
        ("local.weight_decay=-0.1", "`local.weight_decay`: must be finite and at least 0, not -0.1"),
        ("local.clip=0", "`local.clip`: must be finite and above 0"),
        ("local.micro_batch=0", "`local.micro_batch`: must be at least 1"),
        ("local.steps=3 local.epochs=2", "give steps = 3 or epochs = 2, not both"),
        ("local.momentum=-1", "`local.momentum`: must be finite and at least 0"),
        ("algorithm.alpha=0", "`algorithm.alpha`: must be finite and above 0, not 0.0"),
        ("pipeline.ranks=2", "`pipeline`: needs algorithm.name = \"central\""),
        ("algorithm.name=central pipeline.ranks=3", "`pipeline.chunks`: dualpipev on 3 ranks takes 6"),
        ("model.layers=[]", "`model.layers`: must be a list of one or more layers"),
        ("model.layers.1.out=0", "`model.layers.1.out`: must be at least 1"),
        ("model.layers.2.out=3", "`model.layers.2`: this type of layer takes no `out`"),
        ("model.layers.2={type='dropout',p=1.5}", "`model.layers.2.p`: must be from 0 to 1"),
        (
            "model.layers.2={type='leaky_relu',slope=-1}",
            "`model.layers.2.slope`: must be finite and at least 0",
        ),
        ("model.layers.2={type='max_pool1d',kernel=[2,2]}", "not the pair [2, 2]"),
        ("model.layers.2={type='max_pool2d',kernel=[2,2,2]}", "or a pair"),
        ("model.layers.1.name=3", "no other layer in the list has, not \"3\""),
        ("model.layers.1.name=a..b", "words joined by dots"),
    ]);
    assert_eq!(with(&["local.lr=0"]).local.lr, 0.0);
}

#[test]
fn unused_keys_are_noted_if_given_and_never_checked() {
    let experiment = with(&["algorithm.name=fedavg", "algorithm.alpha=0", "clients.partition=iid"]);
    let notes = [
        "`clients.concentration` is unused: it belongs to dirichlet",
        "`algorithm.alpha` is unused: it belongs to feddyn",
    ];
    assert_eq!(experiment.notes(), notes);
    assert_eq!(with(&["data.train=a.csv", "data.client=owner", "clients.per_round=99"]).notes().len(), 3);
    let adam = with(&["local.optimizer=adam", "local.momentum=0.9"]);
    assert_eq!(adam.notes(), ["`local.momentum` is unused: it belongs to sgd"]);
    assert_eq!(with(&["clients={}", "algorithm={name='central'}"]).notes(), [""; 0]);
}

#[test]
fn the_written_file_repeats_the_experiment_from_anywhere() {
    let cases: [&[&str]; 5] = [
        &[],
        &["algorithm.name=fedavg", "clients.partition=iid", "local={}"],
        &["algorithm.name=central", "pipeline.schedule=1f1b", "local.steps=3"],
        &["data.train=a \"b\".csv", "data.test=c.csv", "data.client=owner", "model.init=w.params"],
        &[EVERY_LAYER],
    ];
    for overrides in cases {
        let experiment = with(overrides);
        let text = experiment.to_toml().unwrap();
        let again = Experiment::parse(&text, "elsewhere", &[]).unwrap();
        assert_eq!((&again, &again.model), (&experiment, &experiment.model), "{text}");
        assert_eq!((again.notes(), again.to_toml().unwrap()), (vec![], text));
    }
    assert_ne!(with(&[]), with(&["algorithm.alpha=0.06"]));
}

#[test]
fn a_default_that_a_model_may_change_is_written_only_if_it_was_asked_for() {
    let keys = ["loss = \"cross_entropy\"", "normalize = \"standard\"", "target = \"label\""];
    let open = with(&["model.from=a.tflite"]);
    let given = with(&[
        "model.from=a.tflite",
        "model.loss=cross_entropy",
        "data.normalize=standard",
        "data.target=label",
    ]);
    for (experiment, is_written) in [(&open, false), (&given, true)] {
        let text = experiment.to_toml().unwrap();
        assert!(keys.iter().all(|key| text.contains(key) == is_written), "{text}");
        assert_eq!(Experiment::parse(&text, "elsewhere", &[]).unwrap().to_toml().unwrap(), text);
    }
    assert_ne!(open, given);
}

#[test]
fn the_written_file_is_full_and_easy_to_read() {
    let text = with(&["local={}"]).to_toml().unwrap();
    for line in
        ["lr = 0.05", "epochs = 1", "shuffle = true", r#"  { type = "linear", out = 32, bias = true },"#]
    {
        assert!(text.lines().any(|written| written == line), "{line}\n{text}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn a_rate_is_written_without_loss(bits in 0..f32::INFINITY.to_bits()) {
        let mut experiment = with(&[]);
        experiment.local.lr = f32::from_bits(bits);
        let again = Experiment::parse(&experiment.to_toml().unwrap(), ".", &[]).unwrap();
        prop_assert_eq!(again.local.lr.to_bits(), bits);
    }

    #[test]
    fn a_slip_of_the_finger_is_accepted_or_explained(at in 0..TEMPLATE.len(), slip in "[\\[\\]{}=,.\"'#\né0a-]") {
        if let Err(error) = Experiment::parse(&[&TEMPLATE[..at], &slip, &TEMPLATE[at + 1..]].concat(), ".", &[]) {
            prop_assert!(error.location().is_some() || error.problem().key().is_some(), "{}", error);
        }
    }
}
