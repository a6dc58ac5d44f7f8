//! Any bytes as a pattern, two recordings and a file of labels, under the keys that cut and mend them.

#![no_main]

use fedkern_fuzz::{Scratch, contents};
use fedkern_runtime::data::{self, BadRows, Categorical, Column, Data, Missing, Source, Task};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let [keys, window, rest @ ..] = bytes else { return };
    let has = |bit: u8| keys & (1 << bit) != 0;
    let mut parts = rest.split(|&byte| byte == b'~');
    let mut part = || parts.next().unwrap_or_default();
    let folder = Scratch::default();
    let first = folder.write("al_x_1", part());
    folder.write("bo_y_2", part());
    let labels = folder.write("labels", part());
    // It stays within the folder.
    let pattern = String::from_utf8_lossy(part()).replace(['/', '\0', '.'], "");

    let mut source =
        Source::new(first.with_file_name(if pattern.is_empty() { "{client}_*_*" } else { &pattern }));
    source.test_fraction = 0.0;
    source.label = Vec::from_iter(has(0).then_some(Column::Position(-1)));
    source.train_labels = has(1).then_some(labels);
    source.categorical = Vec::from_iter(has(2).then(|| Categorical::new(0)));
    source.bad_rows = if has(3) { BadRows::Skip } else { BadRows::Error };
    source.missing = if has(4) { Missing::Drop } else { Missing::Mean };
    source.missing_values = vec!["9".into(), "off".into()];
    let task = if has(5) { Task::Values { outputs: 1 } } else { Task::Classes { outputs: 9 } };
    let rows = read(&source, task);

    source.window = Some(usize::from(window % 4) + 1);
    source.hop = Some(usize::from(window / 4 % 4) + 1);
    source.recording = has(6).then(|| "blank_lines".into());
    let Some(windows) = read(&source, task) else { return };
    assert!(contents(&windows.train)[0].iter().all(|value| value.is_finite()));
    // Windows of one row are the rows.
    if let (Some(rows), 0) = (rows, window % 16) {
        assert_eq!(contents(&windows.train), contents(&rows.train));
    }
});

fn read(source: &Source, task: Task) -> Option<Data> {
    data::read(source).and_then(|raw| raw.prepare(task, 0)).ok()
}
