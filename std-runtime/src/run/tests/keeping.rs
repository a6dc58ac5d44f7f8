//! `keep` and `patience`.

use super::*;
use crate::model::SavedModel;
use crate::report::Scores;

/// At this rate the validation loss goes up and down.
const NOISY: [&str; 5] =
    ["data.validation_fraction=0.2", "algorithm.name=fedavg", "local.lr=1.5", "keep=best", "seed=0"];

fn noisy(overrides: &[&str]) -> Setup {
    setup(&[&NOISY, overrides].concat())
}

fn finish(setup: &Setup, folder: &Path) -> Result<Summary> {
    let _disk = Faults::watch(folder, None);
    open(setup, folder)?.finish(|_, _| {})
}

fn finished(overrides: &[&str]) -> (tempfile::TempDir, Summary) {
    let folder = tempfile::tempdir().unwrap();
    let summary = finish(&noisy(overrides), folder.path()).unwrap();
    (folder, summary)
}

/// The first row of `metrics.csv` with the lowest validation loss.
fn lowest(folder: &Path) -> Metrics {
    let rows = Metrics::read(folder).unwrap().into_iter().filter(|row| row.validation_loss.is_some());
    rows.reduce(|best, row| if row.validation_loss < best.validation_loss { row } else { best }).unwrap()
}

fn read(folder: &tempfile::TempDir, name: &str) -> Vec<u8> {
    fs::read(folder.path().join(name)).unwrap()
}

#[test]
fn the_results_are_those_of_a_run_that_ends_on_the_best_round() {
    let (folder, summary) = finished(&["rounds=9"]);
    let best = lowest(folder.path());
    assert!((2..9).contains(&best.round), "{best:?}");
    assert_eq!((summary.rounds, summary.best_round), (9, Some(best.round)));
    assert_eq!([summary.test_loss, summary.validation_loss], [best.test_loss, best.validation_loss]);

    let (short, plain) = finished(&["keep=last", &format!("rounds={}", best.round)]);
    assert_eq!((&plain.digest, plain.best_round), (&summary.digest, None));
    for name in [SavedModel::FILE, Scores::FILE] {
        assert!(read(&folder, name) == read(&short, name), "{name}");
    }
    let losses = |folder| {
        let text = String::from_utf8(read(folder, "clients.csv")).unwrap();
        Vec::from_iter(text.lines().map(|line| line.rsplit(',').next().unwrap().to_owned()))
    };
    assert_eq!(losses(&folder), losses(&short));
}

#[test]
fn patience_finishes_a_run_for_good() {
    let (folder, summary) = finished(&["rounds=30", "patience=2"]);
    let folder = folder.path();
    assert_eq!(summary.rounds, lowest(folder).round + 2);
    assert!(summary.stopped_early && summary.rounds < 30, "{summary:?}");
    assert!(summary.warnings.iter().all(|warning| !warning.contains("ended")), "{summary:?}");

    let before = results(folder);
    for rounds in ["rounds=40", "rounds=50"] {
        let longer = noisy(&[rounds, "patience=2"]);
        let run = open(&longer, folder).unwrap();
        assert!(run.is_finished() && run.notes()[0].contains("`patience` ran out"));
        run.finish(|_, _| panic!("it trains no further")).unwrap();
        assert_eq!(results(folder), before);
        let written = Experiment::load(folder.join(folder::EXPERIMENT_FILE), &[]).unwrap();
        assert_eq!(written.rounds, longer.experiment().rounds);
        let _ = fs::remove_dir_all(folder.join(checkpoint::FOLDER));
    }

    let (_, last) = finished(&["rounds=30", "patience=2", "keep=last"]);
    let (_, plain) = finished(&[&format!("rounds={}", summary.rounds), "keep=last"]);
    assert_eq!((last.rounds, last.best_round, last.digest), (summary.rounds, None, plain.digest));
}

#[test]
fn both_survive_every_fault_at_every_step() {
    let case = [&NOISY[..], &["rounds=30", "patience=2"]].concat();
    fail_at_every_step(&case, |step| vec![Fault::ALL[step % Fault::ALL.len()]]);
}

#[test]
fn rounds_that_are_raised_one_by_one_end_as_one_run_with_or_without_checkpoints() {
    for case in [
        &["patience=3"][..],
        &["patience=3", "keep=last"],
        &["eval_every=3"],
        &["eval_every=2", "patience=3"],
    ] {
        for keeps_checkpoints in [true, false] {
            let pieces = tempfile::tempdir().unwrap();
            for rounds in 1..=9 {
                let rounds = format!("rounds={rounds}");
                let overrides = [case, &[&rounds]].concat();
                finish(&noisy(&overrides), pieces.path()).unwrap();
                let (whole, summary) = finished(&overrides);
                let [(files, _, resumed), expected] = [&pieces, &whole].map(|folder| results(folder.path()));
                assert_eq!((files, resumed), (expected.0, expected.2), "{overrides:?}");
                assert!(summary.best_round.is_none_or(|round| round == lowest(whole.path()).round));
                if !keeps_checkpoints {
                    let _ = fs::remove_dir_all(pieces.path().join(checkpoint::FOLDER));
                }
            }
        }
    }
}

#[test]
fn a_run_that_diverges_keeps_its_best_model() {
    let setup = noisy(&["rounds=30", "model.loss=mse", "local.lr=0.1", "local.lr_decay=100"]);
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    for has_checkpoint in [true, true, false] {
        if !has_checkpoint {
            fs::remove_dir_all(folder.join(checkpoint::FOLDER)).unwrap();
        }
        assert!(matches!(finish(&setup, folder), Err(Error::Diverged { .. })));
        let summary = Summary::read(folder).unwrap().unwrap();
        assert_eq!(summary.best_round, Some(1));
        assert_eq!(summary.digest, finished(&["rounds=1", "model.loss=mse", "local.lr=0.1"]).1.digest);
    }
}

#[test]
fn a_checkpoint_has_only_the_sections_that_its_keys_need() {
    let cases: [(&[&str], _); 3] = [
        (&["keep=last"], [false, false]),
        (&["keep=last", "patience=9"], [true, false]),
        (&[], [true, true]),
    ];
    for (overrides, expected) in cases {
        let (folder, _) = finished(overrides);
        let mut manifest =
            checkpoint::Manifest::read(&folder.path().join(checkpoint::FOLDER)).unwrap().unwrap();
        assert_eq!(["best", "best_model"].map(|section| manifest.take(section).is_ok()), expected);
    }
    for round in [0, 3] {
        let folder = edited(&NOISY, &[("best", "/round", round)]);
        assert!(matches!(open(&noisy(&[]), folder.path()), Err(Error::Damaged { .. })));
    }
}

#[test]
fn a_run_that_patience_ended_is_replayed_but_not_past_its_end() {
    let (original, summary) = finished(&["rounds=30", "patience=2"]);
    let replay = |patience| {
        let setup = noisy(&["rounds=30", patience]);
        let folder = tempfile::tempdir().unwrap();
        let replay = Replay::open(original.path(), &setup).unwrap();
        open(&setup, folder.path()).unwrap().replaying(replay).finish(|_, _| {})
    };
    assert_eq!(replay("patience=2").unwrap().digest, summary.digest);
    assert!(replay("patience=9").unwrap_err().to_string().contains("`patience` ended that run"));
}

#[test]
fn a_run_without_a_validation_set_is_refused_before_its_folder_is_made() {
    // As that of a coordinator which holds no rows.
    let mut setup = noisy(&[]);
    setup.data.validation = None;
    let parent = tempfile::tempdir().unwrap();
    let folder = parent.path().join("run");
    assert!(open(&setup, &folder).unwrap_err().to_string().contains("`keep`: needs the validation set"));
    assert!(!folder.exists());
}
