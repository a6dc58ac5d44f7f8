//! Reading, preparing and partitioning data, through the public API.

mod arrays;
mod hold_out;
mod matrix;
mod partition;
mod prepare;
mod recordings;
mod synthetic;
mod tables;

use std::io::Write;
use std::path::PathBuf;

use fedkern_runtime::data::{self, Data, DataError, Dataset, Source, Task};
use proptest::test_runner::{Config, RngSeed};
use serde_json::{Value, json};

const CLASSES: Task = Task::Classes { outputs: 3 };

/// A folder for a test's files.
struct Folder(tempfile::TempDir);

impl Folder {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn write(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.0.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(&path, content).unwrap();
        path
    }

    /// Loads the file `train` with no rows held out, unless `keys` say otherwise.
    fn load(&self, keys: Value, task: Task) -> Result<Data, DataError> {
        let mut table = json!({"train": "train", "test_fraction": 0});
        table.as_object_mut().unwrap().extend(keys.as_object().unwrap().clone());
        let mut source: Source = serde_json::from_value(table).unwrap();
        source.resolve_paths(self.0.path());
        data::read(&source)?.prepare(task, 0)
    }
}

fn load(content: impl AsRef<[u8]>, keys: Value, task: Task) -> Result<Data, DataError> {
    let folder = Folder::new();
    folder.write("train", content);
    folder.load(keys, task)
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn features(dataset: &Dataset) -> Vec<f32> {
    let width = dataset.shape().iter().product();
    let mut values = vec![0.0; dataset.len() * width];
    values.chunks_mut(width).enumerate().for_each(|(row, out)| dataset.features(row, out));
    values
}

fn targets(dataset: &Dataset) -> Vec<f32> {
    let mut values = vec![0.0; dataset.len() * dataset.target_width()];
    values.chunks_mut(dataset.target_width()).enumerate().for_each(|(row, out)| dataset.target(row, out));
    values
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(result: Result<T, DataError>, words: &str) {
    let message = result.expect_err(words).to_string();
    assert!(message.contains(words), "{message:?} lacks {words:?}");
}

fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(0), failure_persistence: None, ..Config::default() }
}
