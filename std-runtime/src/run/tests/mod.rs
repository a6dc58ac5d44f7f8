//! Whatever ends a run, its resume ends as a run that nothing ended.

mod first_release;
mod keeping;

use std::collections::BTreeMap;

use fedkern::Quantizer;
use ndarray::{Array1, Array2};

use super::*;
use crate::base::Options;
use crate::base::faults::{Fault, Faults};
use crate::data::{Dataset, Raw};
use crate::experiment::Experiment;
use crate::folder::{ACCEPTED_FILE, METRICS_FILE, NODES_FILE};
use crate::model::learner::NetworkLearner;
use crate::report::report_html;
use crate::round::SimulationBuilder;
use crate::round::algorithm::{FedAvg, FedDyn};

const EXPERIMENT: &str = r#"
    rounds = 3
    data.train = "builtin:digits"
    clients = { count = 4, per_round = 3 }
    model.layers = [{ type = "linear", out = 2 }]
    local.batch = 3
"#;

/// Every algorithm, and every option that keeps state.
const CASES: &[&[&str]] = &[
    &["algorithm.name=feddyn", "local.momentum=0.5", "local.keep_state=true"],
    &["algorithm.name=fedavg", "server.optimizer=adam", "server.lr=0.1"],
    &["algorithm.name=fedprox", "server.aggregate=median", "server.momentum=0.5"],
    &["algorithm.name=scaffold", "clients.dropout=0.3"],
    &["algorithm.name=fedpaq", "upload.levels=7", "cost.seconds_per_sample=0.1"],
    &["algorithm.name=gossip", "algorithm.topology=ring", "eval_every=2"],
    &["algorithm.name=central", "local.optimizer=adam", "local.keep_state=true"],
];

fn setup(overrides: &[&str]) -> Setup {
    let x = Array2::from_shape_fn((20, 2), |(row, column)| ((7 * row + 3 * column) % 11) as f32);
    let y = Array1::from_shape_fn(20, |row| u8::from(row % 3 == 0));
    let experiment = Experiment::parse(EXPERIMENT, ".", overrides).unwrap();
    let raw = Raw::new(Dataset::classification(&x, &y).unwrap(), None, &experiment.data).unwrap();
    Setup::with_data(experiment, raw).unwrap()
}

/// With a checkpoint after every round, and with memory for about half of the clients.
fn open<'a>(setup: &'a Setup, folder: &Path) -> Result<Run<'a>> {
    let options = Options {
        threads: 1.try_into().unwrap(),
        state_memory: Some(crate::base::Size(100)),
        ..Options::default()
    };
    let simulation = setup.simulation()?.options(options).build()?;
    Ok(Run::resume(setup, simulation, folder, None)?.checkpoint_every(Duration::ZERO))
}

/// Every result in a folder, times aside.
fn results(folder: &Path) -> (Vec<Vec<u8>>, Vec<Metrics>, Summary) {
    let mut paths = Vec::from_iter(fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()));
    paths.retain(|path| {
        path.extension().is_some_and(|kind| ["csv", "json", "safetensors"].contains(&kind.to_str().unwrap()))
    });
    paths.retain(|path| !path.ends_with(METRICS_FILE) && !path.ends_with(Summary::FILE));
    paths.sort();
    let mut metrics = Metrics::read(folder).unwrap();
    metrics.iter_mut().for_each(|row| row.train_seconds = 0.0);
    let summary: Summary = serde_json::from_slice(&fs::read(folder.join(Summary::FILE)).unwrap()).unwrap();
    let files = paths.iter().map(|path| fs::read(path).unwrap()).collect();
    (files, metrics, Summary { train_seconds: 0.0, ..summary })
}

/// Makes each lock, write, sync and rename of a run fail in turn, in the ways that `faults` gives for its number.
fn fail_at_every_step(case: &[&str], faults: impl Fn(usize) -> Vec<Fault>) {
    let setup = setup(case);
    let whole = tempfile::tempdir().unwrap();
    let disk = Faults::watch(whole.path(), None);
    open(&setup, whole.path()).unwrap().finish(|_, _| {}).unwrap();
    let (steps, expected) = (disk.steps(), results(whole.path()));
    assert!(steps > 30, "{steps}");

    for (step, fault) in (0..steps).flat_map(|step| faults(step).into_iter().map(move |fault| (step, fault)))
    {
        let (folder, context) = (tempfile::tempdir().unwrap(), format!("{case:?}: {fault:?} at step {step}"));
        let (disk, mut told) = (Faults::watch(folder.path(), Some((step, fault))), 0);
        let outcome = open(&setup, folder.path()).and_then(|run| run.finish(|report, _| told = report.round));
        assert!(matches!(outcome, Err(Error::File { .. })), "{context}: {outcome:?}");
        drop(disk);

        let _disk = Faults::watch(folder.path(), None);
        let run = open(&setup, folder.path()).unwrap_or_else(|error| panic!("{context}: {error}"));
        assert!(run.round() >= told, "{context}: the checkpoint of round {told} is lost");
        run.finish(|_, _| {}).unwrap();
        assert_eq!(results(folder.path()), expected, "{context}");
    }
}

#[test]
fn feddyn_survives_every_fault_at_every_step() {
    fail_at_every_step(CASES[0], |_| Fault::ALL.into());
}

#[test]
fn each_algorithm_survives_a_fault_at_every_step() {
    for (number, case) in CASES.iter().enumerate().skip(1) {
        fail_at_every_step(case, |step| vec![Fault::ALL[(number + step) % Fault::ALL.len()]]);
    }
}

#[test]
fn a_run_that_stops_after_every_round_ends_as_one_in_memory_that_never_did() {
    for case in CASES {
        let setup = setup(&[case, &["rounds=6"][..]].concat());
        let (whole, pieces) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        let _disks = [&whole, &pieces].map(|folder| Faults::watch(folder.path(), None));
        let options = Options { threads: 1.try_into().unwrap(), ..Options::default() };
        let simulation = setup.simulation().unwrap().options(options).build().unwrap();
        Run::new(&setup, simulation, Some(whole.path())).unwrap().finish(|_, _| {}).unwrap();

        for round in 1..=6 {
            let stop = Arc::new(AtomicBool::new(false));
            let run =
                open(&setup, pieces.path()).unwrap().checkpoint_every(Duration::MAX).stop_on(stop.clone());
            match run.finish(|_, _| stop.store(true, Ordering::Relaxed)) {
                Err(Error::Stopped { round: done, .. }) | Ok(Summary { rounds: done, .. }) => {
                    assert_eq!(done, round)
                }
                Err(error) => panic!("{case:?}: {error}"),
            }
        }
        assert_eq!(results(pieces.path()), results(whole.path()), "{case:?}");
    }
}

#[test]
fn a_resumed_run_diverges_in_the_same_round() {
    let setup = setup(&["rounds=9", "local.lr=1e30"]);
    let folder = tempfile::tempdir().unwrap();
    for done in [0, 2] {
        let run = open(&setup, folder.path()).unwrap();
        assert_eq!(run.round(), done);
        assert!(matches!(run.finish(|_, _| {}), Err(Error::Diverged { round: 3, .. })));
    }
}

/// A run of two rounds, whose checkpoint's text was then changed under a good checksum.
fn edited(overrides: &[&str], edits: &[(&str, &str, u64)]) -> tempfile::TempDir {
    let (setup, folder) = (setup(&[overrides, &["rounds=2"]].concat()), tempfile::tempdir().unwrap());
    open(&setup, folder.path()).unwrap().finish(|_, _| {}).unwrap();
    let mut manifest = checkpoint::Manifest::read(&folder.path().join(checkpoint::FOLDER)).unwrap().unwrap();
    for &(section, place, value) in edits {
        let mut json: serde_json::Value = manifest.take_json(section).unwrap();
        *json.pointer_mut(place).unwrap() = value.into();
        manifest.put_json(section, &json).unwrap();
    }
    manifest.commit().unwrap();
    folder
}

#[test]
fn a_checkpoint_of_no_one_round_is_damaged() {
    let (simulation, run) = (("simulation", "/round", 4), ("run", "/summary/rounds", 4));
    for edits in [&[simulation][..], &[run], &[simulation, run]] {
        let error = open(&setup(&[]), edited(&[], edits).path()).unwrap_err();
        assert!(matches!(error, Error::Damaged { .. }), "{error}");
    }
}

#[test]
fn counts_from_files_do_not_overflow() {
    let totals =
        ["/summary/samples_trained", "/summary/rejected", "/summary/bytes_up", "/summary/bytes_down"];
    let mut edits = Vec::from(totals.map(|place| ("run", place, usize::MAX as u64)));
    edits.push(("simulation", "/failed_rounds", u32::MAX.into()));
    let folder = edited(&["local.lr=1e30"], &edits);
    let outcome = open(&setup(&["local.lr=1e30"]), folder.path()).unwrap().finish(|_, _| {});
    assert!(matches!(outcome, Err(Error::Diverged { round: 3, .. })));
    assert_eq!(results(folder.path()).2.rejected, usize::MAX);

    let path = folder.path().join(METRICS_FILE);
    let metrics = fs::read_to_string(&path).unwrap().replace(",0,3,", &format!(",0,{},", usize::MAX));
    fs::write(path, metrics).unwrap();
    assert!(report_html(folder.path()).unwrap().contains(",551,615"));
}

/// Every file of a run, but for its lock.
fn files(folder: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let entries =
        [folder.into(), folder.join(checkpoint::FOLDER)].into_iter().flat_map(fs::read_dir).flatten();
    let paths = entries.map(|entry| entry.unwrap().path()).filter(|path| path.is_file());
    paths.map(|path| (path.strip_prefix(folder).unwrap().into(), fs::read(&path).unwrap())).collect()
}

/// Goes on with the run in `folder` until that round is done.
fn stop_after(setup: &Setup, folder: &Path, round: u32) {
    let stop = Arc::new(AtomicBool::new(false));
    let run = open(setup, folder).unwrap().stop_on(stop.clone());
    let outcome = run.finish(|report, _| stop.store(report.round == round, Ordering::Relaxed));
    assert!(matches!(outcome, Err(Error::Stopped { .. })), "{outcome:?}");
}

#[test]
fn rounds_without_a_checkpoint_are_kept_until_they_have_been_repeated() {
    let gossip = |rounds| setup(&[CASES[5], &[rounds]].concat());
    for ending in ["finished", "stopped", "killed"] {
        let folder = tempfile::tempdir().unwrap();
        let folder = folder.path();
        let _disk = Faults::watch(folder, None);
        match ending {
            "finished" => drop(open(&gossip("rounds=3"), folder).unwrap().finish(|_, _| {}).unwrap()),
            _ => stop_after(&gossip("rounds=4"), folder, 3),
        }
        if ending == "killed" {
            fs::remove_file(folder.join(Summary::FILE)).unwrap();
        }
        fs::remove_dir_all(folder.join(checkpoint::FOLDER)).unwrap();
        let before = files(folder);

        let longer = gossip("rounds=5");
        stop_after(&longer, folder, 2);
        assert!(files(folder) == before, "{ending}");

        let x = Array2::from_shape_fn((20, 2), |(row, column)| (row * column) as f32);
        let other_rows = Dataset::classification(&x, &Array1::from_shape_fn(20, |row| row % 2)).unwrap();
        let raw = Raw::new(other_rows, None, &longer.experiment().data).unwrap();
        let changed = Setup::with_data(longer.experiment().clone(), raw).unwrap();
        let outcome = open(&changed, folder).unwrap().finish(|_, _| {});
        assert!(matches!(outcome, Err(Error::CannotResume { .. })) && files(folder) == before, "{ending}");

        assert_eq!(open(&longer, folder).unwrap().finish(|_, _| {}).unwrap().rounds, 5);
        for log in [METRICS_FILE, ACCEPTED_FILE, NODES_FILE] {
            assert!(
                fs::read(folder.join(log)).unwrap().starts_with(&before[Path::new(log)]),
                "{ending}: {log}"
            );
        }
    }
}

#[test]
fn without_its_metrics_a_run_is_held_to_its_digest_and_a_fleets_is_not_repeated() {
    let folder = edited(&[], &[]);
    let folder = folder.path();
    fs::remove_dir_all(folder.join(checkpoint::FOLDER)).unwrap();
    fs::remove_file(folder.join(METRICS_FILE)).unwrap();
    let summary = Summary { digest: "0".repeat(16), ..Summary::read(folder).unwrap().unwrap() };
    fs::write(folder.join(Summary::FILE), summary.to_json()).unwrap();
    let error = open(&setup(&[]), folder).unwrap().finish(|_, _| {}).unwrap_err();
    assert!(error.to_string().contains("round 2 does not repeat what its summary.json"), "{error}");

    fs::write(folder.join(folder::DEVICES_FILE), "id\n").unwrap();
    assert!(open(&setup(&[]), folder).unwrap_err().to_string().contains("a fleet cannot be repeated"));
}

#[test]
fn a_model_with_no_record_to_hold_a_repeat_to_is_not_written_over() {
    let folder = edited(&[], &[]);
    let folder = folder.path();
    fs::remove_dir_all(folder.join(checkpoint::FOLDER)).unwrap();
    fs::remove_file(folder.join(METRICS_FILE)).unwrap();
    fs::remove_file(folder.join(Summary::FILE)).unwrap();
    let before = files(folder);
    assert!(open(&setup(&[]), folder).unwrap_err().to_string().contains("it has a model"));
    assert!(files(folder) == before);

    fs::remove_file(folder.join("model.safetensors")).unwrap();
    assert_eq!(open(&setup(&[]), folder).unwrap().finish(|_, _| {}).unwrap().rounds, 3);
}

#[test]
fn a_program_of_the_first_release_goes_on_without_its_checkpoint() {
    let resume = |setup: &Setup, folder: &Path| {
        let simulation = setup.simulation()?.seed(99).build()?;
        Run::resume(setup, simulation, folder, None)?.finish(|_, _| {})
    };
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    let shorter = setup(&["rounds=2"]);
    let summary = resume(&shorter, folder).unwrap();
    fs::remove_dir_all(folder.join(checkpoint::FOLDER)).unwrap();
    fs::write(folder.join(folder::EXPERIMENT_FILE), shorter.experiment().to_toml().unwrap()).unwrap();
    assert!(resume(&setup(&[]), folder).unwrap_err().to_string().contains("it ran with"));

    let summary = Summary { model_checksum: None, overrides: Default::default(), ..summary };
    fs::write(folder.join(Summary::FILE), summary.to_json()).unwrap();
    assert_eq!(resume(&setup(&[]), folder).unwrap().rounds, 3);
}

#[test]
fn a_run_whose_metrics_vanish_still_writes_its_summary() {
    let setup = setup(&[]);
    let folder = tempfile::tempdir().unwrap();
    let metrics = folder.path().join(METRICS_FILE);
    let outcome = open(&setup, folder.path()).unwrap().finish(|_, _| drop(fs::remove_file(&metrics)));
    assert!(outcome.unwrap_err().to_string().contains("metrics.csv"));
    assert_eq!(Summary::read(folder.path()).unwrap().unwrap().rounds, 3);
}

#[test]
fn a_damaged_log_is_refused_before_any_training() {
    type Damage = fn(&mut Vec<String>);
    let damages: [(&str, Damage); 8] = [
        ("letters", |lines| lines[2] = lines[2].replace(char::is_numeric, "x")),
        ("missing", |lines| drop(lines.remove(1))),
        ("repeated", |lines| lines.insert(1, lines[1].clone())),
        ("reordered", |lines| lines.swap(1, 2)),
        ("cut", |lines| lines[1].truncate(3)),
        ("blank", |lines| lines[1].clear()),
        ("header", |lines| lines[0].insert(0, 'x')),
        ("digit", |lines| lines[1].push('1')),
    ];
    let setup = setup(&["algorithm.name=gossip"]);
    for has_checksums in [true, false] {
        let folder = tempfile::tempdir().unwrap();
        let folder = folder.path();
        let _disk = Faults::watch(folder, None);
        // As after a kill, the logs go on past the checkpoint, so that a lost row leaves lines enough.
        stop_after(&setup, folder, 2);
        let mut manifest = checkpoint::Manifest::read(&folder.join(checkpoint::FOLDER)).unwrap().unwrap();
        let saved = fs::read(folder.join("checkpoint/clients-0")).unwrap();
        open(&setup, folder).unwrap().finish(|_, _| {}).unwrap();
        fs::write(folder.join("checkpoint/clients-0"), saved).unwrap();
        if !has_checksums {
            let mut progress: serde_json::Map<_, _> = manifest.take_json("run").unwrap();
            progress.remove("log_checksums").unwrap();
            manifest.put_json("run", &progress).unwrap();
        }
        manifest.commit().unwrap();

        for log in [METRICS_FILE, ACCEPTED_FILE, NODES_FILE] {
            let path = folder.join(log);
            let whole = fs::read_to_string(&path).unwrap();
            for (name, damage) in damages.iter().filter(|(name, _)| has_checksums || *name != "digit") {
                let mut lines = Vec::from_iter(whole.lines().map(String::from));
                damage(&mut lines);
                fs::write(&path, lines.join("\n") + "\n").unwrap();
                let before = files(folder);
                let error = open(&setup, folder).expect_err(name);
                assert!(
                    matches!(&error, Error::Damaged { path, .. } if path.ends_with(log)),
                    "{name}: {error}"
                );
                assert!(files(folder) == before);
            }
            fs::write(path, whole.replace('\n', "\r\n")).unwrap();
        }
        assert_eq!(open(&setup, folder).unwrap().finish(|_, _| {}).unwrap().rounds, 3);
    }
}

#[cfg(unix)]
#[test]
fn a_folder_that_takes_a_runs_place_is_left_alone_and_the_run_goes_on_where_it_went() {
    let setup = setup(CASES[0]);
    for swapped_after in 0..=3 {
        let parent = tempfile::tempdir().unwrap();
        let [own, moved, other] = ["own", "moved", "other"].map(|name| parent.path().join(name));
        open(&setup, &other).unwrap().finish(|_, _| {}).unwrap();
        let before = files(&other);
        let swap = |round| {
            if round == swapped_after {
                fs::rename(&own, &moved).unwrap();
                fs::rename(&other, &own).unwrap();
            }
        };
        let run = open(&setup, &own).unwrap().checkpoint_every(Duration::MAX);
        swap(0);
        let error = run.finish(|report, _| swap(report.round)).unwrap_err();
        assert!(error.to_string().contains("was moved"), "{error}");
        assert!(files(&own) == before, "after round {swapped_after}");

        let run = open(&setup, &moved).unwrap();
        assert_eq!(run.round(), swapped_after);
        run.finish(|_, _| {}).unwrap();
        assert_eq!(results(&moved), results(&own));
    }
}

#[cfg(unix)]
#[test]
fn a_mount_without_locks_or_folder_syncs_holds_a_run_but_a_failing_disk_does_not() {
    use rustix::io::Errno;

    let setup = setup(CASES[0]);
    let run_on = |code: Errno, from_step| {
        let folder = tempfile::tempdir().unwrap();
        let _disk = Faults::watch(folder.path(), Some((from_step, Fault::Mount(code.raw_os_error()))));
        let run = open(&setup, folder.path())?;
        let notes = run.notes();
        run.finish(|_, _| {})?;
        assert_eq!(open(&setup, folder.path())?.round(), 3);
        Ok(notes)
    };
    for code in [Errno::NOLCK, Errno::NOTSUP, Errno::NOSYS, Errno::INVAL] {
        let notes: Vec<String> = run_on(code, 0).unwrap();
        assert!(notes[0].contains("cannot lock") && notes[1].contains("cannot sync"), "{notes:?}");
    }
    // The lock is the first step, so from the second only syncs fail.
    for (from_step, failed) in [(0, "lock"), (1, "write")] {
        for code in [Errno::IO, Errno::NOSPC, Errno::STALE] {
            assert!(matches!(run_on(code, from_step), Err(Error::File { action, .. }) if action == failed));
        }
    }
}

#[test]
fn what_a_program_changes_is_on_record_and_only_that_program_resumes_it() {
    type Change = fn(SimulationBuilder) -> SimulationBuilder;
    let changes: [(&str, &str, Change); 6] = [
        ("algorithm.name", "fedavg", |builder| builder.algorithm(FedAvg)),
        ("algorithm.correction_scale", "0.5", |builder| builder.algorithm(FedDyn::new(0.5).unwrap())),
        ("seed", "7", |builder| builder.seed(7)),
        ("clients.per_round", "2", |builder| builder.per_round(2)),
        ("clients.dropout", "0.25", |builder| builder.dropout(0.25)),
        ("upload", "7 levels in buckets of 4", |builder| builder.quantizer(Quantizer::new(7, 4).unwrap())),
    ];
    let shorter = setup(&["rounds=2"]);
    let setup = setup(&[]);
    for (key, value, change) in changes {
        let folder = tempfile::tempdir().unwrap();
        let folder = folder.path();
        let _disk = Faults::watch(folder, None);
        let changed = |setup: &Setup| change(setup.simulation().unwrap()).build().unwrap();
        Run::new(&shorter, changed(&shorter), Some(folder)).unwrap().finish(|_, _| {}).unwrap();
        assert_eq!(Summary::read(folder).unwrap().unwrap().overrides[key], value);
        let read = |name| fs::read_to_string(folder.join(name)).unwrap();
        assert!(read("experiment.toml").contains(&format!("#   {key} = {value}\n")));
        let named = format!("`{key}` = {value}");
        assert!(read("report.html").contains(&named));
        let again = Experiment::load(folder.join("experiment.toml"), &[]).unwrap();
        assert!(again.notes()[0].contains(&named));
        assert!(export::Export::open(folder).unwrap().notes()[0].contains(&named));

        assert!(open(&setup, folder).unwrap_err().to_string().contains(&named));
        Run::resume(&setup, changed(&setup), folder, None).unwrap().finish(|_, _| {}).unwrap();
        fs::remove_dir_all(folder.join(checkpoint::FOLDER)).unwrap();
        assert!(open(&setup, folder).unwrap_err().to_string().contains(&named));
        assert_eq!(Run::resume(&setup, changed(&setup), folder, None).unwrap().round(), 3);
    }
    let plain = edited(&[], &[]);
    let seeded = setup.simulation().unwrap().seed(7).build().unwrap();
    assert!(matches!(Run::resume(&setup, seeded, plain.path(), None), Err(Error::CannotResume { .. })));
}

#[test]
fn only_what_differs_from_the_setup_is_an_override() {
    let keys = |setup: &Setup, builder: SimulationBuilder| {
        Vec::from_iter(setup.overrides(&builder.build().unwrap()).unwrap().into_keys())
    };
    for setup in CASES.iter().map(|case| setup(case)) {
        assert_eq!(keys(&setup, setup.simulation().unwrap()), [""; 0]);
    }
    let gossip = setup(CASES[5]);
    assert_eq!(keys(&gossip, gossip.simulation().unwrap().node_start(|_, _| Ok(()))), ["model.init"]);

    let setup = setup(&[]);
    let learner = NetworkLearner::new(setup.network().clone(), setup.training().unwrap().epochs(9)).unwrap();
    let own = Simulation::builder(learner, &[0.0; 6], setup.data().train.clone(), setup.clients().clone());
    assert_eq!(keys(&setup, own.per_round(3)), ["algorithm.name", "local", "model.init"]);
}
