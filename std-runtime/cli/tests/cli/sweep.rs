//! `fedkern sweep`.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant, SystemTime};
use std::{fs, io};

use crate::Desk;
use crate::compare::{column, sheet_column};

const EXPERIMENT: &str = r#"
rounds = 3
data.train = "rows.csv"
clients.count = 4
model.layers = [{ type = "linear", out = 4 }, { type = "relu" }, { type = "linear", out = 2 }]
"#;

fn rows() -> String {
    let rows =
        (0..80).map(|row| format!("{},{},{}\n", row * 7 % 11, row * 5 % 13, u8::from(row * 7 % 11 > 4)));
    format!("a,b,label\n{}", String::from_iter(rows))
}

fn desk() -> Desk {
    let desk = Desk::new();
    desk.write("rows.csv", rows());
    desk.write("e.toml", EXPERIMENT);
    desk
}

fn command<'a>(arguments: &[&'a str]) -> Vec<&'a str> {
    [&["sweep", "e.toml", "--out", "out"], arguments].concat()
}

/// The table and the messages of a sweep that must end with `status`.
fn sweep(desk: &Desk, status: i32, arguments: &[&str]) -> (String, String) {
    let output = desk.command(&command(arguments)).assert().code(status).get_output().clone();
    (String::from_utf8(output.stdout).unwrap(), String::from_utf8(output.stderr).unwrap())
}

fn children(desk: &Desk, folder: &str) -> Vec<String> {
    let names = fs::read_dir(desk.path(folder)).unwrap().map(|entry| entry.unwrap().file_name());
    let mut names = Vec::from_iter(names.map(|name| name.into_string().unwrap()));
    names.retain(|name| !name.starts_with('.'));
    names.sort();
    names
}

fn runs(desk: &Desk) -> Vec<String> {
    children(desk, "out").into_iter().filter(|name| desk.path("out").join(name).is_dir()).collect()
}

/// When each file of these runs was last written.
fn times(desk: &Desk, runs: &[String]) -> BTreeMap<PathBuf, SystemTime> {
    let files = runs.iter().flat_map(|run| fs::read_dir(desk.path("out").join(run)).unwrap().flatten());
    files.map(|file| (file.path(), file.metadata().unwrap().modified().unwrap())).collect()
}

fn assert_is_the_run_alone(desk: &Desk, run: &str, settings: &[&str]) {
    let alone = format!("alone/{run}");
    let settings = Vec::from_iter(settings.iter().flat_map(|setting| ["--set", setting]));
    desk.ok(&[&["run", "e.toml", "--out", &alone], &settings[..]].concat());
    assert_eq!(desk.summary(&format!("out/{run}"))["digest"], desk.summary(&alone)["digest"]);
    desk.assert_same_results(&format!("out/{run}"), &alone);
}

#[test]
fn each_combination_is_the_run_that_it_would_be_alone() {
    let desk = desk();
    let axes = ["--over", "algorithm.name=fedavg,feddyn", "--over", "seed=0,1", "--set", "local.mu=1"];
    assert!(sweep(&desk, 2, &axes).1.contains("`local.mu`") && !desk.path("out").exists());
    let (table, messages) =
        sweep(&desk, 0, &[&axes[..4], &["--set", "algorithm.mu=1", "--threads", "3"]].concat());
    for (algorithm, seed) in [("fedavg", 0), ("fedavg", 1), ("feddyn", 0), ("feddyn", 1)] {
        let settings = [format!("algorithm.name={algorithm}"), format!("seed={seed}")];
        assert_is_the_run_alone(&desk, &settings.join(","), &[&settings[0], &settings[1]]);
    }
    assert_eq!(children(&desk, "out")[4..], ["compare.csv", "compare.html"]);
    assert_eq!(column(&table, "experiment"), ["fedavg", "feddyn"]);
    assert_eq!(sheet_column(&desk.read("out/compare.csv"), "seeds"), ["0 1", "0 1"]);
    assert_eq!(messages.matches("`algorithm.mu` is unused").count(), 1, "{messages}");
    assert!(messages.contains("[4/4] "), "{messages}");

    assert_eq!(desk.ok(&["compare", "out"]), table);
    let all = Vec::from_iter(children(&desk, "out").into_iter().map(|name| format!("out/{name}")));
    let arguments = Vec::from_iter(["compare"].into_iter().chain(all.iter().map(String::as_str)));
    assert_eq!(desk.ok(&arguments), table);
}

#[test]
fn values_may_be_lists_and_paths_and_data_that_differs_is_read_anew() {
    let desk = desk();
    fs::create_dir(desk.path("more")).unwrap();
    desk.write("more/a,b.csv", rows().replace("10,", "12,"));
    let axes = ["data.train=rows.csv,'more/a,b.csv'", "data.ignore=[],['a']", "data.test_fraction=0.2,0.5"];
    sweep(&desk, 0, &Vec::from_iter(axes.iter().flat_map(|axis| ["--over", axis])));
    let runs = runs(&desk);
    assert_eq!(runs.len(), 8);
    for run in runs {
        let mark: serde_json::Value =
            serde_json::from_str(&desk.read(&format!("out/{run}/sweep.json"))).unwrap();
        let settings = mark["over"].as_array().unwrap().iter().map(|setting| setting.as_str().unwrap());
        assert_is_the_run_alone(&desk, &run, &Vec::from_iter(settings));
    }
}

#[cfg(unix)]
#[test]
fn the_data_and_the_experiment_are_read_once() {
    let desk = desk();
    let axes =
        ["--over", "seed=0,1", "--over", "data.test_fraction=0.2,0.5", "--set", "data.train=/dev/stdin"];
    desk.command(&command(&axes)).write_stdin(rows()).assert().success();
    let digest = |run: &str| desk.summary(run)["digest"].clone();
    desk.ok(&["run", "e.toml", "--out", "alone", "--set", "seed=1", "--set", "data.test_fraction=0.5"]);
    assert_eq!(digest("out/data.test_fraction=0.5,seed=1"), digest("alone"));

    let twice = desk
        .command(&command(&["--over", "data.ignore=[],['a']", axes[4], axes[5]]))
        .write_stdin(rows())
        .output();
    assert!(String::from_utf8_lossy(&twice.unwrap().stderr).contains("/dev/stdin is a pipe"));

    let experiment = EXPERIMENT.replace("rows.csv", desk.path("rows.csv").to_str().unwrap());
    let piped =
        ["sweep", "/dev/stdin", "--out", "piped", "--over", "seed=0,1", "--set", "data.test_fraction=0.5"];
    desk.command(&piped).write_stdin(experiment).assert().success();
    assert_eq!(digest("piped/seed=1"), digest("alone"));
}

#[test]
fn cases_keep_their_names_and_their_order() {
    let desk = desk();
    let cases = [
        "local: algorithm.name=local",
        "FedAvg:",
        "FedPer: model.layers.2.personal=true",
        "fine tuned: personalize.epochs=5 personalize.lr=0.1",
    ];
    let common =
        ["--over", "seed=0,1", "--set", "data.hold_out=each_client", "--set", "algorithm.name=fedavg"];
    let arguments = Vec::from_iter(cases.iter().flat_map(|case| ["--case", case]).chain(common));
    let (tables, _) = sweep(&desk, 0, &arguments);
    assert_eq!(desk.ok(&["compare", "out"]), tables);
    let (shared, clients) = tables.split_once("\n\n").unwrap();
    for table in [shared, clients] {
        assert_eq!(column(table, "experiment"), ["local", "FedAvg", "FedPer", "fine tuned"]);
    }
    let personal =
        ["data.hold_out=each_client", "algorithm.name=fedavg", "model.layers.2.personal=true", "seed=1"];
    assert_is_the_run_alone(&desk, "case=FedPer,seed=1", &personal);
    let sheet = desk.read("out/compare.csv");
    for key in ["personal_accuracy", "personal_macro_f1", "worst_tenth_accuracy"] {
        let [first, second] =
            [0, 1].map(|seed| desk.summary(&format!("out/case=FedPer,seed={seed}"))[key].as_f64().unwrap());
        assert_eq!(sheet_column(&sheet, &format!("{key}_mean"))[2].parse(), Ok((first + second) / 2.0));
    }
}

#[test]
fn labels_show_what_varies_within_a_case() {
    let desk = desk();
    let (table, _) =
        sweep(&desk, 0, &["--case", "a: local.lr=0.1", "--case", "b:", "--over", "model.layers.0.out=3,5"]);
    let expected = ["a", "b"].map(|case| [3, 5].map(|width| format!("{case}, model.layers.0.out={width}")));
    assert_eq!(column(&table, "experiment"), expected.as_flattened());
}

#[test]
fn the_same_run_is_trained_once() {
    let desk = desk();
    let axes = ["--over", "algorithm.name=fedavg,feddyn", "--over", "algorithm.alpha=0.1,0.2"];
    let [original, copy] = [0.1, 0.2].map(|alpha| format!("algorithm.alpha={alpha},algorithm.name=fedavg"));
    for rounds in ["rounds=3", "rounds=5"] {
        let (table, messages) = sweep(&desk, 0, &[&axes[..], &["--set", rounds]].concat());
        assert!(messages.contains(&format!("{copy} is the same run as {original}")), "{messages}");
        let labels = ["fedavg", "feddyn, algorithm.alpha=0.1", "feddyn, algorithm.alpha=0.2"];
        assert_eq!(column(&table, "experiment"), labels);
        // Even the time that it took is the same.
        assert_eq!(desk.summary(&format!("out/{copy}")), desk.summary(&format!("out/{original}")));
    }
    assert_is_the_run_alone(&desk, &copy, &["algorithm.name=fedavg", "rounds=5"]);

    let (table, _) = sweep(&desk, 0, &["--case", "one:", "--case", "other: algorithm.name=feddyn"]);
    assert_eq!(column(&table, "experiment"), ["one", "other"]);
}

#[test]
fn a_repeat_leaves_ended_runs_alone_and_takes_new_values_and_more_rounds() {
    let desk = desk();
    sweep(&desk, 0, &["--over", "seed=1,2", "--over", "local.lr=0.1"]);
    let first = runs(&desk);
    let before = times(&desk, &first);
    let more = ["--over", "local.lr=0.1", "--over", "seed=0,1,2", "--resume"];
    let (table, messages) = sweep(&desk, 0, &more);
    assert!(messages.contains("2 of 3 runs had ended before"), "{messages}");
    assert_eq!(column(&table, "seeds"), ["0,1,2"]);

    let (_, messages) =
        sweep(&desk, 2, &["--over", "seed=7,1", "--over", "local.lr=0.1", "--set", "local.batch=3"]);
    assert!(messages.contains("`local.batch` was 10 but is 3"), "{messages}");
    desk.write("rows.csv", rows().replace("10,", "12,"));
    assert!(sweep(&desk, 2, &more).1.contains("the contents of `data.train` have changed"));
    assert!(runs(&desk).len() == 3 && times(&desk, &first) == before);

    desk.write("rows.csv", rows());
    sweep(&desk, 0, &[&more[..], &["--set", "rounds=5"]].concat());
    assert_is_the_run_alone(&desk, &first[0], &["seed=1", "local.lr=0.1", "rounds=5"]);
}

#[test]
fn a_run_that_patience_stopped_has_ended() {
    let desk = desk();
    let keys = ["rounds=50", "patience=2", "keep=best", "data.validation_fraction=0.2", "local.lr=1e-30"];
    let arguments = Vec::from_iter(keys.iter().flat_map(|key| ["--set", key]).chain(["--over", "seed=0,1"]));
    let (table, _) = sweep(&desk, 0, &arguments);
    assert_eq!([column(&table, "rounds"), column(&table, "kept round")], [["3"], ["1"]]);
    assert!(!table.contains("unfinished"), "{table}");
    assert!(sweep(&desk, 0, &arguments).1.contains("2 of 2 runs had ended before"));
}

#[test]
fn a_run_that_diverges_is_a_result_unless_all_do() {
    let desk = desk();
    let axis = ["--over", "local.lr=1e30,0.1", "--set", "rounds=6"];
    for _ in 0..2 {
        let (table, messages) = sweep(&desk, 0, &axis);
        assert_eq!(column(&table, "state"), ["diverged", "-"]);
        assert!(messages.contains("local.lr=1e30: training diverged"), "{messages}");
        assert!(messages.contains("1 of 2 runs diverged"), "{messages}");
    }
    assert!(
        sweep(&desk, 1, &["--over", "local.lr=1e30,1e31", "--set", "rounds=6"])
            .1
            .contains("every run diverged")
    );
}

#[test]
fn a_run_that_fails_stops_no_other() {
    let desk = desk();
    fs::create_dir_all(desk.path("out/seed=0/report.html")).unwrap();
    let (table, messages) = sweep(&desk, 1, &["--over", "seed=0,1", "--threads", "1"]);
    assert!(
        messages.contains("seed=0: failed: cannot write") && messages.contains("1 of 2 runs failed"),
        "{messages}"
    );
    assert_eq!(column(&table, "seeds"), ["1"]);
}

/// A sweep under way. It is killed if a test fails, since its rounds would never end.
struct Endless(Child);

impl Endless {
    const OPTIONS: [&str; 4] = ["--threads", "2", "--set", "rounds=1000000"];

    fn start(desk: &Desk, axes: &[&str]) -> Self {
        let mut process = Command::new(env!("CARGO_BIN_EXE_fedkern"));
        process.current_dir(desk.path("")).args(command(axes)).args(Self::OPTIONS);
        Self(process.stderr(Stdio::piped()).spawn().unwrap())
    }

    fn wait_until(&mut self, is_so: impl Fn() -> bool) {
        let started = Instant::now();
        while !is_so() {
            assert!(self.0.try_wait().unwrap().is_none(), "the sweep ended too soon");
            assert!(started.elapsed() < Duration::from_secs(120), "the sweep does not get there");
            std::thread::sleep(Duration::from_millis(2));
        }
    }

    /// Its messages.
    fn interrupt(mut self) -> String {
        Command::new("sh").args(["-c", &format!("kill -INT {}", self.0.id())]).status().unwrap();
        let messages = io::read_to_string(self.0.stderr.take().unwrap()).unwrap();
        assert_eq!(self.0.wait().unwrap().code(), Some(130), "{messages}");
        messages
    }
}

impl Drop for Endless {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

fn rounds_of(desk: &Desk, run: &str) -> usize {
    let metrics = fs::read_to_string(desk.path(&format!("out/{run}/metrics.csv"))).unwrap_or_default();
    metrics.lines().count().saturating_sub(1)
}

#[test]
#[cfg_attr(not(unix), ignore = "it sends a signal")]
fn a_signal_stops_it_and_the_same_command_continues() {
    let desk = desk();
    let axis = ["--over", "seed=0,1,2"];
    let mut endless = Endless::start(&desk, &axis);
    endless.wait_until(|| rounds_of(&desk, "seed=0").min(rounds_of(&desk, "seed=1")) > 1);
    let (_, messages) = sweep(&desk, 2, &[&axis[..], &Endless::OPTIONS].concat());
    assert!(messages.contains("out is in use"), "{messages}");
    assert!(endless.interrupt().contains("3 of 3 runs left"));
    assert_eq!(children(&desk, "out"), ["seed=0", "seed=1"]);

    let done = rounds_of(&desk, "seed=0");
    let earlier = desk.read("out/seed=0/metrics.csv");
    Endless::start(&desk, &axis).wait_until(|| rounds_of(&desk, "seed=0") > done);
    assert!(desk.read("out/seed=0/metrics.csv").starts_with(&earlier));
}

#[test]
#[cfg_attr(not(unix), ignore = "it sends a signal")]
fn the_last_run_takes_the_idle_threads_and_keeps_its_bits() {
    let desk = desk();
    let mut endless = Endless::start(&desk, &["--case", "short: rounds=1", "--case", "long:"]);
    // It writes its results when it stops for more threads.
    endless.wait_until(|| desk.path("out/case=long/summary.json").exists());
    let paused = rounds_of(&desk, "case=long");
    endless.wait_until(|| rounds_of(&desk, "case=long") > paused);
    endless.interrupt();
    let summary = desk.summary("out/case=long");
    assert_eq!(summary["threads"], 2);
    desk.ok(&["run", "e.toml", "--out", "alone", "--set", &format!("rounds={}", summary["rounds"])]);
    assert_eq!(summary["digest"], desk.summary("alone")["digest"]);
}

#[test]
fn bad_input_is_named_before_any_folder_is_made() {
    let desk = desk();
    let many = format!("={}", Vec::from_iter((1..=101).map(|value| value.to_string())).join(","));
    for (arguments, reason) in [
        (&[][..], "needs something to vary"),
        (&["--over", "seed"], "expected KEY=VALUE,VALUE"),
        (&["--over", "seed=0,,1"], "a value is empty"),
        (&["--over", "local.lr=0.1,1e-1"], "the value 1e-1 twice"),
        (&["--over", "data.ignore=['a',1"], "not valid TOML"),
        (&["--over", "seed=0", "--over", "seed=1"], "given twice"),
        (&["--over", "seed=0", "--set", "seed=1"], "--set gives it too"),
        (&["--over", "seed=0", "--case", "a: seed=1"], "the case \"a\" sets it too"),
        (&["--case", "seed=1"], "expected NAME: KEY=VALUE"),
        (&["--case", "a: seed rounds=1"], "expected NAME: KEY=VALUE"),
        (&["--case", "a: seed=1 seed=2"], "sets `seed` twice"),
        (&["--case", "a:", "--case", "a: seed=1"], "another case has this name"),
        (&["--over", &format!("seed{many}"), "--over", &format!("rounds{many}")], "101 × 101 runs"),
        (&["--over", "algorithm.name=fedavg,fedavgg"], "did you mean `fedavg`"),
        (&["--over", "data.train=rows.csv,gone.csv"], "in the run data.train=gone.csv"),
        (&["--over", "clients.count=4,400"], "in the run clients.count=400"),
        (&["--over", "seed=0", "--metric", "f1"], "test_macro_f1"),
    ] {
        let message = desk.fails(2, &command(arguments));
        assert!(message.contains(reason) && !desk.path("out").exists(), "{message}");
    }
    desk.ok(&["run", "e.toml", "--out", "out"]);
    assert!(desk.fails(2, &command(&["--over", "seed=0"])).contains("it holds a single run"));
}

#[test]
fn it_needs_no_experiment_file() {
    let desk = Desk::new();
    desk.ok(&["sweep", "--over", "rounds=1", "--set", "local.epochs=1", "--out", "out"]);
    assert_eq!(desk.summary("out/rounds=1")["digest"], desk.run("alone", &["--set", "rounds=1"])["digest"]);
}
