//! Any bytes as an experiment file, with a `--set` on each line after a line `==`. Those lines are a sweep's too.

#![no_main]

use std::collections::HashSet;

use fedkern::link::Geometry;
use fedkern_fuzz::runs::{on_rows, one_thread, simulation};
use fedkern_fuzz::{Scratch, cut};
use fedkern_runtime::experiment::{Experiment, TopologyName};
use fedkern_runtime::export::{Export, Language};
use fedkern_runtime::plan::Plan;
use fedkern_runtime::sweep::Grid;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let (folder, (file, overrides)) = (Scratch::default(), cut(bytes, b"\n==\n"));
    let overrides = String::from_utf8_lossy(overrides);
    names_its_folders(&overrides);
    let experiment =
        match Experiment::load(folder.write("experiment", file), &Vec::from_iter(overrides.lines())) {
            Ok(experiment) => experiment,
            Err(error) => return assert!(!error.to_string().is_empty()),
        };
    // A run is repeated and resumed from this text.
    let text = experiment.to_toml().unwrap();
    assert_eq!(Experiment::parse(&text, "elsewhere", &[]).unwrap().to_toml().unwrap(), text);
    let _ = experiment.notes();
    if is_small(&experiment) {
        run(experiment);
    }
});

/// Each line is an axis, or a case if it has a colon.
fn names_its_folders(lines: &str) {
    let add = |grid: Grid, line: &str| if line.contains(':') { grid.case(line) } else { grid.over(line) };
    let Ok(names) = lines.lines().try_fold(Grid::default(), add).and_then(|grid| grid.folders()) else {
        return;
    };
    assert!(
        names.iter().all(|name| !name.contains(['/', '\\', '\0']) && !name.starts_with('.')),
        "{names:?}"
    );
    assert_eq!(HashSet::<_>::from_iter(&names).len(), names.len());
}

/// It must not open whatever files the input names, or ask for minutes of honest work.
fn is_small(experiment: &Experiment) -> bool {
    let Experiment { model, local, algorithm, pipeline, .. } = experiment;
    let layers = format!("{:?}", model.layers);
    let sizes = layers.split(|letter: char| !letter.is_ascii_digit()).filter(|digits| !digits.is_empty());
    let weight: f64 = sizes.map(|digits| digits.parse::<f64>().unwrap()).sum();
    let weight = weight + model.outputs.unwrap_or(0) as f64;
    let opens_files =
        model.init.is_some() || model.from.is_some() || matches!(algorithm.topology, TopologyName::File(_));
    let threads = pipeline.as_ref().map_or(1, |pipeline| pipeline.ranks);
    weight < 50.0 && local.epochs.max(local.steps) < Some(10) && threads < 4 && !opens_files
}

/// Each step may refuse, but none may panic.
fn run(experiment: Experiment) {
    let Ok(setup) = on_rows(experiment, 12) else { return };
    let _ = (setup.notes(), Plan::new(&setup, Geometry::new(4, 4096), &one_thread()));
    let export =
        Export::new(setup.saved_model(setup.network().weights()).unwrap(), setup.experiment().clone());
    let _ = [Language::Rust, Language::C].map(|language| export.source(language));
    let _ = export.onnx();
    let Ok(mut simulation) = simulation(&setup) else { return };
    let _ = (simulation.step(), simulation.step());
    assert!(simulation.weights().iter().all(|weight| weight.is_finite()));
}
