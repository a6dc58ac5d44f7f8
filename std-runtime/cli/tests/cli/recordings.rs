//! Recordings, from their files to predictions.

use std::fs;

use crate::Desk;

const LAYERS: &str = r#"model.layers = [{ type = "flatten" }, { type = "linear", out = 2 }]"#;

impl Desk {
    /// Trains for two rounds into `out`, with these keys of `[data]`.
    fn train_on(&self, out: &str, data: &str, layers: &str) {
        self.write(
            "experiment",
            format!("rounds = 2\nclients.count = 1\n{layers}\n[data]\ntest_fraction = 0\n{data}"),
        );
        self.ok(&["run", "experiment", "--out", out]);
    }
}

/// Each prediction's `file`, `first_line` and `last_line`.
fn places(predictions: &str) -> Vec<&str> {
    predictions.lines().map(|line| line.splitn(4, ',').last().unwrap()).collect()
}

#[test]
fn new_recordings_are_cut_as_the_training_files_were() {
    let desk = Desk::new();
    let rows =
        "al,sit,1,2\nal,sit,3,4\nal,sit,5,7\nal,run,9,1\nal,run,8,0\nbo,run,7,2\nbo,run,6,-9\nbo,run,5,3\n";
    desk.write("log", format!("who,activity,x,y\n{rows}"));
    let keys =
        "train = 'log'\nclient = 0\nlabel = 1\nwindow = 2\nhop = 1\nmissing = 'drop'\nmissing_values = [-9]";
    desk.train_on("run", keys, LAYERS);

    let own = desk.ok(&["predict", "run", "log", "--lines"]);
    assert_eq!(places(&own), ["file,first_line,last_line", "log,2,3", "log,3,4", "log,5,6"]);

    // With no labels or owners, and in another order of columns.
    desk.write("new-1", "y;x\n2;1\n4;3\n");
    desk.write("new-2", "9 1\n8 0\n");
    let new = desk.ok(&["predict", "run", "new-*"]);
    assert_eq!(new, desk.ok(&["predict", "run", "new-2", "new-1"]));
    for (new, own) in new.lines().zip([0, 1, 3].map(|line| own.lines().nth(line).unwrap())) {
        assert!(own.starts_with(new), "{own} is not {new}");
    }
    desk.write("short", "x,y\n1,2\n");
    assert!(desk.fails(2, &["predict", "run", "short"]).contains("has no window of 2 rows"));
}

#[test]
fn a_model_that_takes_its_channels_last_gets_its_windows_so() {
    let desk = Desk::new();
    desk.write("log", "x,y,label\n1,20,a\n3,40,a\n5,70,b\n9,10,b\n");
    desk.train_on("first", "train = 'log'\nwindow = 2", LAYERS);
    desk.train_on(
        "last",
        "train = 'log'\nwindow = 2\nnormalize = 'none'",
        &LAYERS.replace("= [", "= [{ type = 'channels_first' }, "),
    );
    desk.train_on(
        "plain",
        "train = 'log'\nwindow = 2\nnormalize = 'none'",
        &LAYERS.replace("= [", "= [{ type = 'relu' }, "),
    );
    assert_eq!(desk.ok(&["predict", "last", "log"]), desk.ok(&["predict", "plain", "log"]));
    assert_ne!(desk.ok(&["predict", "last", "log"]), desk.ok(&["predict", "first", "log"]));
}

#[test]
fn a_model_keeps_its_one_hot_values_and_its_means() {
    let desk = Desk::new();
    desk.write("rows", "size,hand,label\n1,left,a\n2,right,b\n,left,a\n6,both,b\n");
    desk.train_on("run", "train = 'rows'\ncategorical = ['hand']\nmissing = 'mean'", LAYERS);
    let all = desk.ok(&["predict", "run", "rows"]);
    for table in ["hand,size\nleft,3\n", "size,hand\nNA,left\n", "3,left\n"] {
        desk.write("new", table);
        assert_eq!(desk.ok(&["predict", "run", "new"]).lines().nth(1), all.lines().nth(3), "{table:?}");
    }
}

#[test]
fn a_run_on_many_files_resumes_only_while_they_hold_the_same() {
    let desk = Desk::new();
    fs::create_dir(desk.path("old")).unwrap();
    desk.write("old/a.csv", "x\n1\n2\n");
    desk.write("old/b.csv", "x\n7\n9\n");
    desk.train_on("run", "train = ['old/{label}.csv', 'old/{label}.*']\nwindow = 2", LAYERS);
    fs::rename(desk.path("old"), desk.path("new")).unwrap();
    let resume = |rounds| {
        [
            "run",
            "run/experiment.toml",
            "--out",
            "run",
            "--resume",
            "--set",
            "data.train=['../new/{label}.csv']",
            "--set",
            rounds,
        ]
    };
    desk.ok(&resume("rounds=3"));
    desk.write("new/b.csv", "x\n7\n8\n");
    assert!(desk.fails(2, &resume("rounds=4")).contains("the contents of `data.train` have changed"));
}

#[test]
fn the_motionsense_example_reads_folders_of_the_published_form() {
    let desk = Desk::new();
    let example = concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/motionsense/experiment.toml");
    desk.write("experiment", fs::read(example).unwrap());
    let sensors = ["gravity", "rotationRate", "userAcceleration"];
    let names = String::from_iter(sensors.map(|sensor| format!(",{sensor}.x,{sensor}.y,{sensor}.z")));
    let rows =
        String::from_iter((0..130).map(|row| format!("{row}{}\n", format!(",0.{}", row % 7).repeat(12))));
    for trial in ["dws_11", "sit_5"] {
        fs::create_dir_all(desk.path(&format!("A_DeviceMotion_data/{trial}"))).unwrap();
        for person in 16..=24 {
            let table = format!(",attitude.roll,attitude.pitch,attitude.yaw{names}\n{rows}");
            desk.write(&format!("A_DeviceMotion_data/{trial}/sub_{person}.csv"), table);
        }
    }
    desk.ok(&["run", "experiment", "--set", "rounds=1", "--out", "run"]);
    assert!(desk.read("run/clients.csv").lines().last().unwrap().starts_with("4,20,2,1,1,0,0,0,0,1,"));
    assert_eq!(desk.summary("run")["parameters"], 1886);
}

#[test]
fn evaluate_cuts_soft_labels_as_the_run_did() {
    let desk = Desk::new();
    desk.write("soft", "x,label\n1,0.2\n2,0.4\n3,0.9\n4,0.8\n");
    desk.write("hard", "x,label\n1,0\n2,0\n3,0\n4,1\n5,1\n6,1\n");
    let layers =
        "model = { loss = 'bce_with_logits', layers = [{ type = 'flatten' }, { type = 'linear', out = 1 }] }";
    desk.train_on("run", "train = 'soft'\ntest = 'hard'\nwindow = 2", layers);
    assert_eq!(desk.ok(&["evaluate", "run", "hard", "--json"]), desk.read("run/evaluation.json"));
}

#[test]
fn a_resume_refuses_other_owners_of_each_clients_test_rows() {
    let desk = Desk::new();
    desk.write("train", "who,x,label\nal,1,a\nbo,2,b\n");
    desk.write("test", "who,x,label\nal,1,a\nbo,2,b\n");
    desk.train_on("run", "train = 'train'\ntest = 'test'\nclient = 'who'\nhold_out = 'each_client'", LAYERS);
    desk.write("test", "who,x,label\nbo,1,a\nal,2,b\n");
    let refusal = desk.fails(2, &["run", "experiment", "--out", "run", "--resume", "--set", "rounds=3"]);
    assert!(refusal.contains("the contents of `data.test` have changed"), "{refusal}");
}

#[test]
fn a_run_that_starts_from_a_model_is_told_of_the_keys_that_it_lacks() {
    let desk = Desk::new();
    desk.write("log", "x,label\n1,a\n2,a\n3,b\n4,b\n");
    desk.train_on("first", "train = 'log'\nwindow = 2\nmissing_values = [-9]", LAYERS);
    desk.write("next", "rounds = 1\nclients.count = 1\nmodel.from = 'first'\ndata.train = 'log'");
    assert!(desk.fails(2, &["run", "next"]).contains("read with `data.window = 2`"));
    assert!(
        desk.notes(&["run", "next", "--set", "data.window=2"]).contains("read with `data.missing_values")
    );
}
