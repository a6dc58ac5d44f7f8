//! What a set holds from 0.2 on: a simulated run whose clients have residuals, and a private one.

use std::fs;
use std::path::Path;

use super::{DONE, copy_of, hex, resume, sets, setup_of, write};

/// Each with its digest after one more round.
const RUNS: [(&str, &[&str], u64); 2] = [
    ("sparse", &["upload.top=0.2", "local.momentum=0.5", "local.keep_state=true"], 0x3e40_ee7e_dc96_1faa),
    (
        "private",
        &["algorithm.name=fedavg", "clients.per_round=2", "privacy={clip=0.1,noise=1.1}"],
        0x0f0a_2925_c624_4968,
    ),
];

pub fn write_runs(set: &Path) {
    for (name, overrides, _) in RUNS {
        let run = set.join(name);
        resume(&write::setup(set, overrides), &run).unwrap().finish(|_, _| {}).unwrap();
        write::tidy(&run);
    }
}

#[test]
fn a_checkpoint_resumes_as_an_unbroken_run_ends() {
    for set in &sets()[1..] {
        for (name, _, digest) in RUNS {
            let run = set.join(name);
            let setup = setup_of(&run, DONE + 1);
            let copy = copy_of(&run);
            let resumed = resume(&setup, copy.path()).unwrap();
            assert_eq!(resumed.round(), DONE);
            let resumed = resumed.finish(|_, _| {}).unwrap();

            let fresh = tempfile::tempdir().unwrap();
            let unbroken = resume(&setup, fresh.path()).unwrap().finish(|_, _| {}).unwrap();
            assert_eq!(resumed.epsilon, unbroken.epsilon);
            assert_eq!([resumed.digest, unbroken.digest], [hex(digest), hex(digest)], "{name}");
            let accepted =
                [&copy, &fresh].map(|folder| fs::read(folder.path().join("accepted.csv")).unwrap());
            assert_eq!(accepted[0], accepted[1]);
        }
    }
    assert!(sets().len() > 1);
}
