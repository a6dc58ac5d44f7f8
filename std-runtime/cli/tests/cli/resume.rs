use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use super::{Desk, QUICK};

const RESUME: [&str; 4] = ["run", "--out", "a", "--resume"];

/// Every file in a folder, however deep.
fn files(folder: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    paths
        .flat_map(
            |path| {
                if path.is_dir() { files(&path) } else { [(path.clone(), fs::read(path).unwrap())].into() }
            },
        )
        .collect()
}

impl Desk {
    pub fn assert_same_results(&self, left: &str, right: &str) {
        for name in ["model.safetensors", "accepted.csv", "clients.csv", "experiment.toml"] {
            let [ours, theirs] = [left, right].map(|run| fs::read(self.path(run).join(name)).unwrap());
            assert!(ours == theirs, "{name} differs between {left} and {right}");
        }
        let [ours, theirs] = [left, right].map(|run| {
            let text = self.read(&format!("{run}/metrics.csv"));
            let time = text.split(',').position(|name| name == "train_seconds").unwrap();
            let timeless = |line: &str| {
                let mut cells = Vec::from_iter(line.split(','));
                cells.remove(time);
                cells.join(",")
            };
            Vec::from_iter(text.lines().map(timeless))
        });
        assert_eq!(ours, theirs);
    }

    /// Refused with status 2 and these words, and nothing in the folder changes.
    pub fn refuses_to_resume(&self, arguments: &[&str], words: &[&str]) {
        let before = files(&self.path("a"));
        let message = self.fails(2, &[&RESUME[..], arguments].concat());
        assert!(words.iter().all(|word| message.contains(word)), "{message}");
        assert!(files(&self.path("a")) == before, "{message}");
    }

    /// Waits until the run in `a` has that many rounds on record.
    pub fn await_rounds(&self, child: &mut Child, rounds: usize) {
        while fs::read_to_string(self.path("a/metrics.csv")).map_or(0, |text| text.lines().count()) <= rounds
        {
            assert!(child.try_wait().unwrap().is_none(), "the run ended too soon");
            std::thread::sleep(Duration::from_millis(2));
        }
    }

    pub fn start(&self, arguments: &[&str], rounds: usize) -> Child {
        let mut command = Command::new(env!("CARGO_BIN_EXE_fedkern"));
        command.current_dir(self.path("")).args(arguments).stdout(Stdio::null()).stderr(Stdio::piped());
        let mut child = command.spawn().unwrap();
        self.await_rounds(&mut child, rounds);
        child
    }
}

#[test]
fn raised_rounds_go_on_and_keep_the_earlier_rows() {
    let desk = Desk::new();
    desk.run("whole", &["--set", "rounds=5"]);
    desk.run("a", &["--resume"]);
    let (before, earlier) = (files(&desk.path("a")), desk.read("a/metrics.csv"));
    desk.run("a", &["--resume", "--threads", "1"]);
    assert!(files(&desk.path("a")) == before, "a finished run must stay as it is");

    desk.run("a", &["--resume", "--set", "rounds=5", "--threads", "1", "--simd", "scalar"]);
    assert!(desk.read("a/metrics.csv").starts_with(&earlier));
    desk.assert_same_results("a", "whole");
    for total in ["digest", "rounds", "samples_trained", "bytes_up"] {
        assert_eq!(desk.summary("a")[total], desk.summary("whole")[total]);
    }
}

#[test]
fn a_killed_run_resumes_and_a_live_one_keeps_its_folder() {
    let desk = Desk::new();
    let long = ["--set", "rounds=150", "--set", "clients.per_round=10"];
    let resume = [&RESUME[..], &QUICK, &long].concat();
    let mut child = desk.start(&[&resume[..], &["--checkpoint-every", "0"]].concat(), 3);
    child.kill().unwrap();
    assert!(!child.wait().unwrap().success());
    let earlier = String::from_iter(desk.read("a/metrics.csv").split_inclusive('\n').take(3));
    let notes = desk.command(&resume).assert().success().get_output().stderr.clone();
    assert!(String::from_utf8_lossy(&notes).contains("resuming after round"));
    assert!(desk.read("a/metrics.csv").starts_with(&earlier));
    desk.run("whole", &long);
    desk.assert_same_results("a", "whole");

    let endless = [&resume[..], &["--set", "rounds=1000000"]].concat();
    let mut child = desk.start(&endless, 151);
    let second = desk.command(&endless).timeout(Duration::from_secs(60)).output();
    child.kill().unwrap();
    child.wait().unwrap();
    assert!(String::from_utf8_lossy(&second.unwrap().stderr).contains("in use by another run"));
}

#[cfg(unix)]
#[test]
fn a_signal_stops_the_run_at_a_checkpoint() {
    for signal in ["INT", "TERM"] {
        let desk = Desk::new();
        let endless =
            [&RESUME[..], &QUICK, &["--set", "rounds=1000000", "--checkpoint-every", "1e6"]].concat();
        let mut done = 0;
        for _ in 0..2 {
            let child = desk.start(&endless, done + 1);
            Command::new("sh").args(["-c", &format!("kill -{signal} {}", child.id())]).status().unwrap();
            let output = child.wait_with_output().unwrap();
            let message = String::from_utf8_lossy(&output.stderr);
            assert!(done == 0 || message.contains(&format!("resuming after round {done}\n")), "{message}");
            done = desk.read("a/metrics.csv").lines().count() - 1;
            assert!(message.contains(&format!("stopped after round {done};")), "{message}");
            assert_eq!(output.status.code(), Some(130));
        }
    }
}

#[test]
fn any_other_change_is_refused_by_name() {
    let desk = Desk::new();
    desk.run("a", &[]);
    desk.run("b", &[]);
    let changes =
        [("local.lr=0.5", "`local.lr`"), ("seed=7", "`seed` was 0 but is 7"), ("rounds=2", "`rounds`")];
    for (change, name) in changes.into_iter().chain([("local.clip=1", "`local.clip` was not set")]) {
        desk.refuses_to_resume(&[&QUICK[..], &["--set", change]].concat(), &[name]);
    }
    desk.refuses_to_resume(&[&QUICK[..], &["--replay", "b"]].concat(), &["without `--replay`"]);
    assert!(desk.fails(2, &["run", "--resume"]).contains("--out"));
}

#[test]
fn an_input_may_move_but_not_change() {
    let desk = Desk::new();
    let table = String::from_iter((0..30).map(|row| format!("{row}.5,{}\n", row % 2)));
    ["train.csv", "test.csv", "moved.csv"]
        .iter()
        .for_each(|name| desk.write(name, format!("x,label\n{table}")));
    let layers = "model.layers = [{ type = 'linear', out = 2 }]";
    desk.write(
        "e.toml",
        format!("rounds = 2\ndata = {{ train = 'train.csv', test = 'test.csv' }}\n{layers}"),
    );
    desk.ok(&["run", "e.toml", "--out", "start"]);
    desk.ok(&["run", "e.toml", "--out", "other", "--set", "seed=1"]);
    let experiment = ["e.toml", "--set", "model.init=start/model.safetensors"];
    desk.ok(&[&RESUME[..], &experiment].concat());

    let edited = |from: &str, to: &str| desk.read("train.csv").replace(from, to).into_bytes();
    for (file, contents, key) in [
        ("train.csv", edited("17.5,1", "17.25,1"), "`data.train`"),
        ("train.csv", edited("17.5,1", "17.5,0"), "`data.train`"),
        ("test.csv", edited("17.5,1\n", ""), "`data.test`"),
        ("start/model.safetensors", fs::read(desk.path("other/model.safetensors")).unwrap(), "`model.init`"),
    ] {
        let before = fs::read(desk.path(file)).unwrap();
        desk.write(file, contents);
        desk.refuses_to_resume(&experiment, &[key]);
        desk.write(file, before);
    }
    desk.ok(&[&RESUME[..], &experiment, &["--set", "data.train=moved.csv", "--set", "rounds=3"]].concat());
}

#[test]
fn a_damaged_checkpoint_is_refused_by_name() {
    let desk = Desk::new();
    desk.run("a", &["--checkpoint-every", "1e6"]);
    let longer = [&QUICK[..], &["--set", "rounds=4"]].concat();
    for name in ["checkpoint/manifest", "checkpoint/clients-0", "metrics.csv", "accepted.csv"] {
        let (path, words) = (desk.path("a").join(name), [name.rsplit('/').next().unwrap(), "damaged"]);
        let whole = fs::read(&path).unwrap();
        let mut flipped = whole.clone();
        *flipped.last_mut().unwrap() ^= 1;
        for bytes in [&flipped, &whole[..whole.len() / 2], &[]] {
            fs::write(&path, bytes).unwrap();
            desk.refuses_to_resume(&longer, &words);
        }
        if !name.ends_with("manifest") {
            fs::remove_file(&path).unwrap();
            desk.refuses_to_resume(&longer, &words);
        }
        fs::write(&path, whole).unwrap();
    }
    desk.ok(&[&RESUME[..], &longer].concat());
}

#[test]
fn without_a_checkpoint_only_the_same_run_may_start_again() {
    let desk = Desk::new();
    desk.run("a", &[]);
    fs::remove_dir_all(desk.path("a/checkpoint")).unwrap();
    // As a release from before that key would have written it.
    let written = desk.read("a/experiment.toml");
    assert!(written.contains("shuffle = true\n"));
    desk.write("a/experiment.toml", written.replace("shuffle = true\n", ""));
    let before = files(&desk.path("a"));
    desk.run("a", &["--resume"]);
    assert!(files(&desk.path("a")) == before);
    desk.refuses_to_resume(&[&QUICK[..], &["--set", "seed=1"]].concat(), &["`seed`"]);
    assert_eq!(desk.run("a", &["--resume", "--set", "rounds=4"])["rounds"], 4);

    fs::remove_dir_all(desk.path("a/checkpoint")).unwrap();
    desk.write("a/experiment.toml", format!("# my notes\n{}", desk.read("a/experiment.toml")));
    desk.refuses_to_resume(&["a/experiment.toml", "--set", "rounds=5"], &["experiment.toml"]);
}
