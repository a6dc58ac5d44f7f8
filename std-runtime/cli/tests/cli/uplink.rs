//! What happens to an update on its way: attacks, the server's clip, sparse uploads and noise.

use fedkern_runtime::fedkern::Simd;

use crate::{Desk, QUICK, sets};

const FEDAVG: &str = "algorithm={name='fedavg'}";

/// Each feature with the algorithm that keeps the most state under it.
pub const CASES: [&[&str]; 7] = [
    &[FEDAVG, "privacy={clip=0.1, noise=1.1}", "clients.per_round=2", "server.momentum=0.5"],
    &[FEDAVG, "privacy={clip=0.1, noise=0.5, where='device'}", "upload.top=0.1"],
    &["attack={share=0.3, kind='sign_flip', scale=2}"],
    &["attack={share=0.3, kind='noise', scale=0.01}"],
    &["attack={share=0.3, kind='label_flip'}", "algorithm={name='scaffold'}"],
    &["server.clip=0.05"],
    &["upload={top=0.05, levels=7}", "clients.dropout=0.2"],
];

/// Makes rounds so quick that many can pass, and has clients come back to their state.
const SMALL: [&str; 4] = [
    "model.layers=[{type='flatten'}, {type='linear', out=10}]",
    "local.steps=2",
    "clients.count=8",
    "eval_every=0",
];

fn small<'a>(changes: &[&'a str]) -> Vec<&'a str> {
    sets(&[&SMALL[..], changes].concat())
}

impl Desk {
    /// It must be refused with these words.
    pub fn assert_makes_no_folder(&self, arguments: &[&str], words: &[&str]) {
        let message = self.fails(2, &[&["run", "--out=refused"], arguments].concat());
        let (_, error) = message.split_once("error: ").unwrap();
        // What follows shows the user's own words.
        let reason = error.lines().next().unwrap();
        assert!(words.iter().all(|word| reason.contains(word)), "{arguments:?}: {message}");
        assert!(!self.path("refused").exists(), "{arguments:?}");
    }

    fn digest(&self, out: &str, arguments: &[&str]) -> String {
        self.ok(&[&["run", "--out", out, "--set=rounds=4"], arguments].concat());
        self.summary(out)["digest"].as_str().unwrap().into()
    }
}

#[test]
fn neither_threads_nor_simd_change_a_result() {
    let mut digests = vec![Desk::new().digest("plain", &small(&[]))];
    for case in CASES.map(small) {
        let desk = Desk::new();
        let digest = desk.digest("one", &[&case[..], &["--threads=1"]].concat());
        assert!(!digests.contains(&digest), "{case:?} changes nothing");
        digests.push(digest);
        for simd in Simd::available().map(Simd::name) {
            desk.digest(simd, &[&case[..], &["--threads=3", "--simd", simd]].concat());
            desk.assert_same_results(simd, "one");
        }
    }
}

#[cfg(unix)]
#[test]
fn a_killed_run_with_its_state_on_the_disk_resumes_to_the_same_digest() {
    use rustix::process::{Pid, Signal, kill_process};

    for case in CASES.map(small) {
        let desk = Desk::new();
        let endless = ["run", "--out=a", "--resume", "--set=rounds=1000000"];
        let endless = [&endless[..], &["--state-memory=4K", "--checkpoint-every=0"], &case].concat();
        let mut child = desk.start(&endless, 5);
        child.kill().unwrap();
        child.wait().unwrap();

        let child = desk.start(&endless, desk.read("a/metrics.csv").lines().count() + 5);
        kill_process(Pid::from_child(&child), Signal::TERM).unwrap();
        let notes = child.wait_with_output().unwrap().stderr;
        assert!(String::from_utf8_lossy(&notes).contains("resuming after round"));

        let resumed = desk.summary("a");
        let rounds = format!("--set=rounds={}", resumed["rounds"]);
        assert_eq!(resumed["digest"], desk.digest("whole", &[&case[..], &[&rounds]].concat()), "{case:?}");
        assert_eq!(resumed["epsilon"], desk.summary("whole")["epsilon"]);
    }
}

#[test]
fn settings_that_change_nothing_give_the_plain_digest() {
    for algorithm in [FEDAVG, "algorithm.name=feddyn"] {
        let plain = Desk::new().digest("a", &small(&[algorithm]));
        for change in ["upload.top=1", "attack.share=0", "server.clip=1e6"] {
            assert_eq!(Desk::new().digest("a", &small(&[algorithm, change])), plain, "{algorithm} {change}");
        }
    }
}

#[test]
fn attackers_are_marked_among_few_clients_and_among_many() {
    let desk = Desk::new();
    for (count, attackers) in [(8, 2), (200, 50)] {
        let out = count.to_string();
        desk.digest(&out, &small(&["attack.share=0.25", &format!("clients.count={count}")]));
        let marks = desk.column(&format!("{out}/clients.csv"), "attacker");
        let counts = ["0", "1"].map(|mark| marks.iter().filter(|cell| *cell == mark).count());
        assert_eq!(counts, [count - attackers, attackers]);
        let report = desk.read(&format!("{out}/report.html"));
        assert!(
            report.contains(&format!("<dt>Attackers</dt><dd>{attackers}</dd>")) && report.contains("Honest")
        );
    }
    desk.digest("plain", &small(&[]));
    assert!(!desk.read("plain/clients.csv").contains("attacker"));
    assert!(!desk.read("plain/report.html").contains("Attacker"));
}

#[test]
fn a_sweep_varies_the_attack_and_the_share_that_is_sent() {
    let desk = Desk::new();
    let axes = ["--over=attack.kind=noise,label_flip", "--over=upload.top=0.1,1"];
    desk.ok(&[&["sweep", "--out=s"], &small(&["rounds=1", "attack.share=0.5"])[..], &axes].concat());
    let labels = desk.column("s/compare.csv", "experiment");
    assert_eq!(labels.len(), 4);
    assert_eq!(labels[2], "feddyn, upload.top=0.1, attack.kind=label_flip");
}

#[test]
fn what_would_be_in_vain_is_noted() {
    let notes = |changes: &[&str]| Desk::new().notes(&[&["plan"], &QUICK[..], &sets(changes)].concat());
    for (changes, words) in [
        (&["attack.share=0.02"][..], "rounds to none of the 20 clients"),
        (&["attack={share=0.2, kind='label_flip', scale=3}"], "`attack.scale` is unused"),
        (&["algorithm.name=gossip", "upload.top=0.1"], "`upload.top` is unused"),
        (&["algorithm.name=central", "server.clip=1"], "`server.clip` is unused"),
        (&["upload={top=0.1, levels=7, bucket=64}"], "`upload.bucket` is unused"),
    ] {
        assert!(notes(changes).contains(words), "{changes:?}");
    }
    assert_eq!(notes(&["attack.share=0", "server.clip=1", "upload.top=0.1"]), "");
}

#[test]
fn what_cannot_work_is_refused_by_name() {
    let desk = Desk::new();
    desk.write("values.csv", format!("x,label\n{}", "-1,-1.5\n1,1.5\n".repeat(20)));
    let regression = ["data.train=values.csv", "model={loss='mse', layers=[{type='linear', out=1}]}"];
    let flipped = [&regression[..], &["clients={count=5}", "attack={share=0.2, kind='label_flip'}"]].concat();
    for (changes, words) in [
        (&flipped[..], ["`attack.kind`", "label_flip"]),
        (&["attack.share=0.2", "algorithm.name=gossip"], ["`attack.kind`", "gossip"]),
        (&["attack.kind=noise"], ["`attack.share`", "is needed"]),
        (&["attack.share=20"], ["`attack.share`", "from 0 to 1"]),
        (&["attack={share=0.2, scale=-1}"], ["`attack.scale`", "at least 0"]),
        (&["attack={share=0.2, kind='Sign-Flip'}"], ["`attack.kind`", "`sign_flip`"]),
        (&["attack.type=noise"], ["`attack.type`", "`kind`"]),
        (&["server.clip=0"], ["`server.clip`", "at least"]),
        (&["server.top=0.1"], ["`server.top`", "`upload.top`"]),
        (&["upload.top=0"], ["`upload.top`", "above 0"]),
        (&["upload.top=100"], ["`upload.top`", "at most 1"]),
        (&["upload.top=0.1", "algorithm.name=scaffold"], ["`upload.top`", "scaffold"]),
    ] {
        desk.assert_makes_no_folder(&sets(changes), &words);
    }
}
