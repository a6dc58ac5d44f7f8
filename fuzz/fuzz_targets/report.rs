//! Reports on, compares and replays a run after any of its files were replaced by the input's [`parts`].

#![no_main]

use std::sync::LazyLock;

use fedkern_fuzz::runs::{CLIENTS, Files, parts, tiny};
use fedkern_runtime::Setup;
use fedkern_runtime::output::{Comparison, Replay, report_html};

static SETUP: LazyLock<Setup> =
    LazyLock::new(|| tiny(&["algorithm.name=gossip", "cost.seconds_per_sample=0.5"]));
static SAVED: LazyLock<Files> = LazyLock::new(|| {
    let mut files = Files::of_run(&SETUP);
    files.0.retain(|name, _| [".csv", ".json", ".toml"].iter().any(|end| name.ends_with(end)));
    files.0.insert("sweep.json".into(), b"{}".into());
    files
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let mut files = SAVED.clone();
    for (name, bytes) in parts(input) {
        files.0.entry(name.into()).and_modify(|file| *file = bytes.into());
    }
    let (folder, other) = (files.write(), SAVED.write());
    let mut pages = Vec::from_iter(report_html(folder.path()));
    if let Ok(comparison) = Comparison::open([folder.path(), other.path()], None) {
        assert!(!comparison.to_text().is_empty());
        assert!(comparison.to_csv().is_ok());
        pages.extend(comparison.to_html());
        pages.extend(comparison.to_svg());
    }
    // The seeds have this in every place that takes text.
    assert!(!pages.iter().any(|page| page.contains("<x>")), "text became markup");

    if let Ok(replay) = Replay::open(folder.path(), &SETUP) {
        for cohort in (1..=SETUP.experiment().rounds).map(|round| replay.cohort(round)) {
            assert!(
                cohort.is_sorted_by(|a, b| a < b) && cohort.iter().all(|&client| client < CLIENTS.into())
            );
        }
    }
});
