//! A run of release 0.1 gets the later columns of `metrics.csv`, whatever ends its resume.

use super::*;

const FIRST_COLUMNS: usize = 10;

/// A run of two rounds, as it was stored before those columns. It gives the lines of its `metrics.csv` too.
fn stored(has_checkpoint: bool, has_checksums: bool) -> (tempfile::TempDir, Vec<String>) {
    stored_with(FIRST_COLUMNS, has_checkpoint, has_checksums)
}

fn stored_with(
    columns: usize,
    has_checkpoint: bool,
    has_checksums: bool,
) -> (tempfile::TempDir, Vec<String>) {
    let folder = tempfile::tempdir().unwrap();
    let _disk = Faults::watch(folder.path(), None);
    open(&setup(&["rounds=2"]), folder.path()).unwrap().finish(|_, _| {}).unwrap();
    let path = folder.path().join(METRICS_FILE);
    let narrowed = |line: &str| Vec::from_iter(line.split(',').take(columns)).join(",");
    let lines = Vec::from_iter(fs::read_to_string(&path).unwrap().lines().map(narrowed));
    let text = lines.join("\n") + "\n";
    fs::write(path, &text).unwrap();

    let checkpoint = folder.path().join(checkpoint::FOLDER);
    let mut manifest = checkpoint::Manifest::read(&checkpoint).unwrap().unwrap();
    let mut progress: serde_json::Map<_, _> = manifest.take_json("run").unwrap();
    progress["log_checksums"][METRICS_FILE] = crc32fast::hash(text.as_bytes()).into();
    if !has_checksums {
        progress.remove("log_checksums");
    }
    manifest.put_json("run", &progress).unwrap();
    manifest.commit().unwrap();
    if !has_checkpoint {
        fs::remove_dir_all(checkpoint).unwrap();
    }
    (folder, lines)
}

fn assert_widened(folder: &Path, old_lines: &[String], context: &str) {
    let text = fs::read_to_string(folder.join(METRICS_FILE)).unwrap();
    let lines = Vec::from_iter(text.lines());
    let later = "test_macro_f1,test_mae,validation_loss,validation_accuracy,epsilon";
    let expected = [
        format!("{},{later}", old_lines[0]),
        format!("{},,,,,", old_lines[1]),
        format!("{},,,,,", old_lines[2]),
    ];
    assert_eq!(lines[..3], expected, "{context}");
    let rows = Metrics::read(folder).unwrap();
    assert!(rows.len() == 3 && rows[2].test_macro_f1.is_some(), "{context}: {text}");
}

#[test]
fn the_old_rows_survive_every_fault_at_every_step() {
    let setup = setup(&[]);
    let resume = |folder: &Path| open(&setup, folder)?.finish(|_, _| {});
    for kind @ (has_checkpoint, has_checksums) in [(true, true), (true, false), (false, false)] {
        let (whole, lines) = stored(has_checkpoint, has_checksums);
        let before = files(whole.path());
        let disk = Faults::watch(whole.path(), None);
        let digest = resume(whole.path()).unwrap().digest;
        assert_widened(whole.path(), &lines, "without a fault");

        for (step, fault) in (0..disk.steps()).flat_map(|step| Fault::ALL.map(|fault| (step, fault))) {
            let context = format!("{kind:?}: {fault:?} at step {step}");
            let folder = tempfile::tempdir().unwrap();
            let folder = folder.path();
            for (name, bytes) in &before {
                fs::create_dir_all(folder.join(name).parent().unwrap()).unwrap();
                fs::write(folder.join(name), bytes).unwrap();
            }
            let disk = Faults::watch(folder, Some((step, fault)));
            assert!(resume(folder).is_err(), "{context}");
            drop(disk);

            let _disk = Faults::watch(folder, None);
            assert_eq!(resume(folder).unwrap_or_else(|error| panic!("{context}: {error}")).digest, digest);
            assert_widened(folder, &lines, &context);
        }
    }
}

#[test]
fn a_file_that_lacks_only_the_latest_column_keeps_the_others() {
    let (folder, lines) = stored_with(14, true, true);
    let folder = folder.path();
    // The first resume widens the file and takes no checkpoint, so the second meets the checksum from before.
    for rounds in ["rounds=2", "rounds=3"] {
        open(&setup(&[rounds]), folder).unwrap().finish(|_, _| {}).unwrap();
        let start = format!("{},epsilon\n{},\n{},\n", lines[0], lines[1], lines[2]);
        assert!(fs::read_to_string(folder.join(METRICS_FILE)).unwrap().starts_with(&start));
    }
    assert_eq!(Metrics::read(folder).unwrap().len(), 3);
}

#[test]
fn a_widened_file_is_still_held_to_the_checksum_from_before() {
    let (folder, _) = stored(true, true);
    let folder = folder.path();
    // It has no round to train, and so takes no new checkpoint.
    open(&setup(&["rounds=2"]), folder).unwrap().finish(|_, _| {}).unwrap();
    let path = folder.join(METRICS_FILE);
    let widened = fs::read_to_string(&path).unwrap();
    for changed in [widened.replacen(",,,,\n", ",,,,1\n", 1), widened.replacen("\n1,", "\n1,9", 1)] {
        assert_ne!(changed, widened);
        fs::write(&path, changed).unwrap();
        assert!(matches!(open(&setup(&[]), folder), Err(Error::Damaged { .. })));
    }
    fs::write(&path, widened).unwrap();
    assert_eq!(open(&setup(&[]), folder).unwrap().finish(|_, _| {}).unwrap().rounds, 3);
}
