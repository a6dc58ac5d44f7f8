//! What would be silently wrong gets a note.

use std::fs;

use crate::{Desk, QUICK};

impl Desk {
    /// The standard error of a command that must succeed.
    pub fn notes(&self, arguments: &[&str]) -> String {
        String::from_utf8(self.command(arguments).assert().success().get_output().stderr.clone()).unwrap()
    }

    /// A regression in `e.toml`, which a `local.lr` of 1.5 makes twice as wrong in each step.
    fn with_regression() -> Self {
        let desk = Self::new();
        desk.write("train.csv", format!("x,label\n{}", "-1,-1\n1,1\n".repeat(20)));
        let model = "model = { loss = 'mse', layers = [{ type = 'linear', out = 1 }] }";
        let federation = "algorithm.name = 'fedavg'\nclients.count = 1\nlocal.batch = 40";
        desk.write("e.toml", format!("rounds = 3\ndata.train = 'train.csv'\n{federation}\n{model}"));
        desk
    }

    /// What each way of using the model in `a` notes.
    fn notes_on_model(&self) -> [String; 4] {
        let uses: [&[&str]; 4] = [
            &["predict", "a", "train.csv"],
            &["predict", "a/model.safetensors", "train.csv"],
            &["export", "a", "--lang=c"],
            &["plan", "e.toml", "--set=model.init=a/model.safetensors"],
        ];
        uses.map(|arguments| self.notes(arguments))
    }

    fn assert_model_is_noted(&self, words: &str) {
        let notes = self.notes_on_model();
        assert!(notes.iter().all(|note| note.contains(words)), "{notes:?}");
    }
}

#[test]
fn a_model_that_has_changed_since_its_run_is_noted_wherever_it_is_used() {
    let desk = Desk::with_regression();
    assert_eq!(desk.notes(&["run", "e.toml", "--out=a"]), "");
    assert_eq!(desk.notes_on_model(), [""; 4]);
    let whole = fs::read(desk.path("a/model.safetensors")).unwrap();
    let flip = |at: usize| {
        let mut bytes = whole.clone();
        bytes[at] ^= 1;
        desk.write("a/model.safetensors", bytes);
    };
    let std_key = br#""std":"["#;
    let scaling = whole.windows(std_key.len()).position(|window| window == std_key).unwrap();
    for at in [scaling + std_key.len() + 2, whole.len() - 4] {
        flip(at);
        desk.assert_model_is_noted("no longer has the checksum in summary.json");
    }

    // As release 0.1 wrote it.
    let mut summary = desk.summary("a");
    summary.as_object_mut().unwrap().remove("model_checksum").unwrap();
    desk.write("a/summary.json", summary.to_string());
    desk.assert_model_is_noted("no longer has the digest in summary.json");
    desk.write("a/model.safetensors", &whole);
    assert_eq!(desk.notes_on_model(), [""; 4]);

    desk.write("a/summary.json", "{");
    desk.assert_model_is_noted("cannot be checked");
}

#[test]
fn the_model_of_a_run_that_diverged_or_ended_early_is_noted_wherever_it_is_used() {
    for (settings, words) in [
        (["--set=local.lr=1.5", "--set=rounds=100"], "training diverged in round"),
        (["--set=local.lr=1e-30", "--set=local.lr_decay=1e35"], "ended after 2 of 3 rounds"),
    ] {
        let desk = Desk::with_regression();
        desk.fails(1, &[&["run", "e.toml", "--out=a"], &settings[..]].concat());
        desk.assert_model_is_noted(words);
    }
}

#[test]
fn a_loss_that_blows_up_is_noted_however_soon() {
    let in_one_round = ["--set=rounds=1", "--set=local.epochs=15"];
    let without_test_set = ["--set=rounds=1", "--set=local.epochs=15", "--set=data.test_fraction=0"];
    for settings in [&["--set=rounds=15"][..], &in_one_round, &without_test_set] {
        let desk = Desk::with_regression();
        let notes = desk.notes(&[&["run", "e.toml", "--out=a", "--set=local.lr=1.5"], settings].concat());
        assert!(notes.contains("the loss has grown") && desk.read("a/report.html").contains("has grown"));
        desk.assert_model_is_noted("the loss has grown");
    }
}

#[test]
fn short_windows_of_many_features_are_not_taken_for_channels_last() {
    let desk = Desk::new();
    let header = String::from_iter((0..12).map(|column| format!("x{column},")));
    desk.write("train.csv", format!("{header}label\n{}", format!("{}0\n", "1,".repeat(12)).repeat(40)));
    let model = "model.layers = [{ type = 'flatten' }, { type = 'linear', out = 2 }]";
    desk.write("e.toml", format!("rounds = 1\ndata = {{ train = 'train.csv', window = 2 }}\n{model}"));
    assert_eq!(desk.notes(&["run", "e.toml", "--out=a", "--set=algorithm.name=fedavg"]), "");
}

#[test]
fn an_aggregate_that_is_only_a_mean_is_noted() {
    let notes = |settings: &str| {
        let settings = Vec::from_iter(settings.split(' ').flat_map(|setting| ["--set", setting]));
        Desk::new().notes(&[&["run"], &QUICK[..], &settings].concat())
    };
    let trimmed = "algorithm.name=fedavg server.aggregate=trimmed_mean";
    assert!(!notes(&format!("{trimmed} clients.per_round=10")).contains("nobody"));
    for (settings, words) in [
        (&*format!("{trimmed} clients.per_round=9"), "`server.trim` of 0.1 cuts nobody from a cohort of 9"),
        (&format!("{trimmed} clients.per_round=10 clients.dropout=0.5"), "3 of 3 rounds had too few updates"),
        ("algorithm.name=fedavg server.aggregate=median clients.per_round=2", "cuts nobody"),
        ("algorithm.name=feddyn server.aggregate=median", "takes the plain mean"),
        ("algorithm.name=scaffold server.aggregate=trimmed_mean", "takes the plain mean"),
    ] {
        let notes = notes(settings);
        assert_eq!(notes.matches(words).count(), 1, "{settings}: {notes}");
    }
}

#[test]
fn a_server_key_that_a_program_set_in_vain_is_noted() {
    use fedkern_runtime::experiment::{AggregateName, Experiment};

    let mut experiment = Experiment::default();
    experiment.server.aggregate = AggregateName::Median;
    assert!(experiment.notes().concat().contains("`server.aggregate` is unused"));
}

#[test]
fn a_page_under_the_name_of_another_format_is_noted() {
    let desk = Desk::new();
    desk.run("a", &[]);
    for (name, is_noted) in
        [("x.csv", false), ("x.pdf", true), ("x", true), ("x.HTM", false), ("x.svg", false)]
    {
        assert_eq!(
            desk.notes(&["compare", "a", "--out", name]).contains("is an HTML page"),
            is_noted,
            "{name}"
        );
    }
}
