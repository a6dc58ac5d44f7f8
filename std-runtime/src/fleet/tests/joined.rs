//! `Join`, in sparse and private rounds, and what it keeps in its folder.

use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread;
use std::time::Instant;

use super::*;
use crate::base::disk::Directory;
use crate::fleet::{Join, Packet, Transport};

const LONE: [&str; 2] = ["algorithm.name=fedavg", "clients.count=1"];
const ON_DEVICE: [&str; 3] = ["privacy.clip=1", "privacy.epsilon=8", "privacy.where=device"];

/// One end of a link between two threads.
struct Line {
    started: Instant,
    inbox: Receiver<Vec<u8>>,
    other: Sender<Vec<u8>>,
}

impl Transport for Line {
    fn now(&self) -> u64 {
        self.started.elapsed().as_millis() as u64
    }

    fn receive(&mut self, until: u64) -> Result<Option<Packet>> {
        assert!(self.now() < 120_000, "the fleet is stuck");
        let wait = Duration::from_millis(until.saturating_sub(self.now()));
        Ok(self.inbox.recv_timeout(wait).ok().map(|frame| Packet::new("line", frame)))
    }

    fn send(&mut self, frame: &[u8]) -> Result<()> {
        // An end that has finished no longer listens.
        drop(self.other.send(frame.into()));
        Ok(())
    }
}

fn line() -> [Line; 2] {
    let started = Instant::now();
    let (up, above) = channel();
    let (down, below) = channel();
    [Line { started, inbox: above, other: down }, Line { started, inbox: below, other: up }]
}

fn lone(overrides: &[&str]) -> &'static Setup {
    setup(&[&LONE[..], overrides].concat())
}

fn join<'a>(setup: &'a Setup, state: Option<&Path>) -> Join<'a> {
    Join::new(setup, Some(0), None, state).unwrap()
}

struct Ended {
    digest: String,
    accepted: usize,
    warnings: Vec<String>,
    /// The device's, a line each.
    notes: String,
}

/// Starts or resumes the run in that folder.
fn serve_in(folder: &Path, served: &Setup, join: Join) -> Ended {
    let [hub, mut end] = line();
    let notes = Arc::new(Mutex::new(String::new()));
    let noted = notes.clone();
    let mut accepted = 0;
    let summary = thread::scope(|scope| {
        let note = move |note: &str| *noted.lock().unwrap() += &format!("{note}\n");
        scope.spawn(move || join.run(&mut end, Arc::new(note)).unwrap());
        let rules = Rules { min_answers: 0, check_in: Duration::from_millis(5), ..Rules::default() };
        let serve = Serve::resume(served, rules, Box::new(hub), Arc::new(|_| {}), folder).unwrap();
        serve.finish(|report, _| accepted += report.accepted().count()).unwrap()
    });
    let notes = notes.lock().unwrap().clone();
    Ended { digest: summary.digest, accepted, warnings: summary.warnings, notes }
}

fn serve(served: &Setup, join: Join) -> Ended {
    serve_in(tempfile::tempdir().unwrap().path(), served, join)
}

#[test]
fn a_residual_outlasts_the_process_whatever_its_own_experiment_says() {
    let run = tempfile::tempdir().unwrap();
    let state = tempfile::tempdir().unwrap();
    let own = lone(&[]);
    serve_in(run.path(), lone(&["upload.top=0.1", "rounds=2"]), join(own, Some(state.path())));
    let longer = lone(&["upload.top=0.1", "rounds=4"]);
    assert_eq!(serve_in(run.path(), longer, join(own, Some(state.path()))).digest, simulated(longer));
}

#[test]
fn a_state_file_from_a_smaller_region_keeps_its_state() {
    let run = tempfile::tempdir().unwrap();
    let state = tempfile::tempdir().unwrap();
    // After two saves the newer slot is the second.
    let [short, long] =
        ["rounds=2", "rounds=4"].map(|rounds| lone(&[&KEPT_MOMENTUM[..], &[WIDE, rounds]].concat()));
    serve_in(run.path(), short, join(short, Some(state.path())));
    // Release 0.1 has no room for residuals, and so three pages for each slot.
    let file = state.path().join("state.bin");
    let bytes = fs::read(&file).unwrap();
    assert_eq!(bytes.len(), 2 * 4 * 4096);
    fs::write(file, [&bytes[..3 * 4096], &bytes[4 * 4096..7 * 4096]].concat()).unwrap();
    assert_eq!(serve_in(run.path(), long, join(long, Some(state.path()))).digest, simulated(long));
}

#[test]
fn the_experiments_rounds_are_the_budget_of_all_runs() {
    let state = tempfile::tempdir().unwrap();
    let own = lone(&ON_DEVICE);
    let join = || join(own, Some(state.path()));
    assert_eq!(serve(own, join()).accepted, 3);
    let again = serve(own, join());
    assert!(again.accepted == 0 && again.notes.contains("budget of 3 uploads is spent"), "{}", again.notes);
    let raised = serve(own, join().budget(5).unwrap());
    assert!(raised.accepted == 2 && raised.notes.contains("3 of 5 uploads are spent"), "{}", raised.notes);
    let epsilon = |notes: &str| -> f64 {
        notes.split_once("an epsilon of ").unwrap().1.split(' ').next().unwrap().parse().unwrap()
    };
    assert!((7.99..=8.0).contains(&epsilon(&again.notes)) && epsilon(&raised.notes) > 10.0);
}

#[test]
fn the_experiments_noise_is_the_least() {
    let weaker = lone(&[&ON_DEVICE[..], &["privacy.epsilon=9"]].concat());
    let ended = serve(weaker, join(lone(&ON_DEVICE), None));
    assert_eq!(ended.accepted, 0);
    assert!(ended.warnings.iter().any(|warning| warning.contains("no update counted")));
    for words in ["must add noise of at least", "does not outlast this process"] {
        assert!(ended.notes.contains(words), "{}", ended.notes);
    }
}

#[test]
fn under_a_budget_a_round_that_fails_does_not_end_it() {
    let weighted = lone(&[&ON_DEVICE[..], &["local.class_weights=[1,2,3,1,2,3,1,2,3,1]"]].concat());
    let ended = serve(weighted, join(lone(&ON_DEVICE), None));
    assert!(ended.accepted == 0 && ended.notes.contains("class weights"), "{}", ended.notes);
}

#[test]
fn without_a_budget_it_declines_a_round_that_fails_before_it_ends() {
    let [hub, mut end] = line();
    let weighted = lone(&["rounds=1", "local.class_weights=[1,2,3,1,2,3,1,2,3,1]"]);
    let folder = tempfile::tempdir().unwrap();
    thread::scope(|scope| {
        let device = scope.spawn(move || join(lone(&[]), None).run(&mut end, Arc::new(|_| {})));
        // The deadline is longer than the line's patience.
        let rules = Rules { min_answers: 0, linger: Duration::ZERO, ..Rules::default() };
        let serve = Serve::new(weighted, rules, Box::new(hub), Arc::new(|_| {}), Some(folder.path()));
        serve.unwrap().finish(|report, _| assert_eq!(report.accepted().count(), 0)).unwrap();
        let error = device.join().unwrap().unwrap_err();
        assert!(error.to_string().contains("class weights"), "{error}");
    });
}

#[test]
fn a_residual_without_noise_is_under_another_tag_than_a_budgets() {
    let tag_after = |overrides: &[&str]| {
        let own = lone(&[overrides, &["upload.top=0.1", "rounds=1"]].concat());
        let state = tempfile::tempdir().unwrap();
        assert_eq!(serve(own, join(own, Some(state.path()))).accepted, 1);
        let slot = fs::read(state.path().join("state.bin")).unwrap();
        assert!(slot.starts_with(b"FKST"));
        slot[12..16].to_vec()
    };
    // Release 0.1's tag is 0, and its states must still open.
    assert_eq!(tag_after(&[]), [0; 4]);
    assert_ne!(tag_after(&ON_DEVICE), [0; 4]);
}

#[test]
fn without_a_budget_it_adds_the_noise_that_is_asked_for() {
    let own = lone(&["rounds=1"]);
    assert_eq!(serve(lone(&ON_DEVICE), join(own, None)).accepted, 3);
    let error = join(own, None).budget(3).unwrap_err();
    assert!(error.to_string().contains("privacy.where"), "{error}");
}

#[test]
fn a_count_that_is_damaged_or_in_use_is_refused() {
    let state = tempfile::tempdir().unwrap();
    let refusal = || {
        let [_, mut end] = line();
        join(lone(&ON_DEVICE), Some(state.path())).run(&mut end, Arc::new(|_| {})).unwrap_err()
    };
    let file = state.path().join("budget.bin");
    for bytes in [vec![], vec![0xff; 4096], vec![0; 3 * 4096]] {
        fs::write(&file, &bytes).unwrap();
        assert!(refusal().to_string().contains("budget.bin"), "{}", refusal());
        assert_eq!(fs::read(&file).unwrap(), bytes);
    }
    fs::remove_file(file).unwrap();
    let _other = Directory::open(state.path()).unwrap().lock("budget.lock").unwrap();
    assert!(matches!(refusal(), crate::base::Error::FolderInUse { .. }));
}
