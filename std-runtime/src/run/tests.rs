//! Whatever ends a run, its resume ends as a run that nothing ended.

use std::fs;

use ndarray::{Array1, Array2};

use super::*;
use crate::base::Options;
use crate::base::faults::{Fault, Faults};
use crate::data::{Dataset, Raw};
use crate::experiment::Experiment;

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
    paths.retain(|path| path.extension().is_some_and(|kind| kind == "csv" || kind == "safetensors"));
    paths.retain(|path| !path.ends_with(MetricsFile::NAME));
    paths.sort();
    let mut metrics = MetricsFile::read(&folder.join(MetricsFile::NAME)).unwrap();
    metrics.iter_mut().for_each(|row| row.train_seconds = 0.0);
    let summary: Summary = serde_json::from_slice(&fs::read(folder.join(Summary::FILE)).unwrap()).unwrap();
    let files = paths.iter().map(|path| fs::read(path).unwrap()).collect();
    (files, metrics, Summary { train_seconds: 0.0, ..summary })
}

/// Makes each write, sync and rename of a run fail in turn, in the ways that `faults` gives for its number.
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

    let path = folder.path().join(MetricsFile::NAME);
    let metrics = fs::read_to_string(&path).unwrap().replace(",0,3,", &format!(",0,{},", usize::MAX));
    fs::write(path, metrics).unwrap();
    assert!(report_html(folder.path()).unwrap().contains(",551,615"));
}
