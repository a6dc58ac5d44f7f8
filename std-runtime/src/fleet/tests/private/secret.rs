//! The secret: where it lies, what follows it, and what a crash or a copy can give away.

use std::collections::BTreeMap;

use super::*;

fn files_of(fleet: &Fleet) -> BTreeMap<PathBuf, Vec<u8>> {
    let folders = [fleet.path(), fleet.path().join(checkpoint::FOLDER)];
    let paths = folders.into_iter().flat_map(fs::read_dir).flatten().map(|entry| entry.unwrap().path());
    let file = |path: PathBuf| Some((path.strip_prefix(fleet.path()).ok()?.into(), fs::read(&path).ok()?));
    paths.filter_map(file).collect()
}

/// New boards, with a copy of a fleet's folder.
fn copy_of(fleet: &Fleet, setup: &'static Setup) -> Fleet {
    let copy = fresh(setup);
    fs::create_dir(copy.path().join(checkpoint::FOLDER)).unwrap();
    for name in files_of(fleet).keys() {
        fs::copy(fleet.path().join(name), copy.path().join(name)).unwrap();
    }
    copy
}

fn checkpointed_round(fleet: &Fleet) -> u32 {
    let manifest = Manifest::read(&fleet.path().join(checkpoint::FOLDER)).unwrap();
    let progress =
        manifest.map(|mut manifest| manifest.take_json::<serde_json::Value>("simulation").unwrap());
    progress.map_or(0, |progress| progress["round"].as_u64().unwrap() as u32)
}

#[test]
fn neither_cohorts_nor_noise_follow_the_seed() {
    // Two runs draw the same 72 times with a chance of 10⁻¹⁸.
    let setup = private_setup(&["rounds=12", "local.lr=0"]);
    let mut simulation = setup.simulation().unwrap().build().unwrap();
    let cohorts = Vec::from_iter((0..12).map(|_| clients_of(&simulation.step().unwrap())));
    let mut runs = vec![(cohorts, simulation.weights().to_vec())];
    for _ in 0..2 {
        let mut fleet = fresh(setup);
        let mut cohorts = Vec::new();
        fleet.serve_with(|report, _| cohorts.push(clients_of(report))).unwrap();
        let weights = saved_weights(&fleet);
        assert!(runs.iter().all(|other| other.0 != cohorts && other.1 != weights));
        runs.push((cohorts, weights));
    }
}

#[test]
fn two_resumes_of_one_folder_end_on_the_same_bits() {
    let setup = private_setup(&["rounds=4"]);
    for done in [0, 2] {
        let mut fleet = fresh(setup);
        fleet.world().fails_at = (done == 0).then_some(10);
        let outcome = fleet.serve_with(|report, world| {
            if report.round == done {
                world.fails_at = Some(world.steps);
            }
        });
        assert!(outcome.is_err());
        let copied = copy_of(&fleet, setup).serve().unwrap();
        let summary = fleet.serve().unwrap();
        fleet.assert_ends_on(&summary, &copied.digest);
    }
}

#[test]
fn a_copy_that_gets_other_answers_gets_other_noise() {
    let everyone = [&ONLY_NOISE[..], &["clients.count=2", "rounds=1"]].concat();
    let setup = private_setup(&everyone);
    let mut fleet = seeded(fresh(setup), 1);
    let mut copy = copy_of(&fleet, setup);
    copy.world().boards[0].declines = true;
    fleet.serve().unwrap();
    copy.serve().unwrap();
    assert_apart_by(&saved_weights(&fleet), &saved_weights(&copy), 2_f64.sqrt() * DEVIATION);
}

/// Has the disk fail at each step in turn, until the checkpoint has that many of two rounds.
fn fail_at_each_step(fault: Fault, rounds: u32) {
    let setup = private_setup(&["clients.count=2", "rounds=2"]);
    for step in 0.. {
        let mut fleet = fresh(setup);
        fleet.disk_fault = Some((step, fault));
        assert!(fleet.serve().is_err());
        let secret = fs::read(fleet.path().join(SECRET_FILE)).ok();
        let done = checkpointed_round(&fleet);
        for board in &fleet.world().boards {
            assert!(secret.is_some() || !was_offered(board, 1), "step {step}");
            assert!(!was_offered(board, done + 2), "step {step}");
        }
        if done == 0 && fleet.path().join(SavedModel::FILE).exists() {
            assert_eq!(saved_weights(&fleet), setup.network().weights(), "step {step}");
        }
        let summary = Summary::read(&fleet.path()).unwrap();
        assert!(summary.is_none_or(|summary| summary.rounds <= done), "step {step}");
        if done == rounds {
            return;
        }
        if fault != Fault::Error {
            fleet.serve().unwrap_or_else(|error| panic!("step {step}: {error}"));
            assert!(secret.is_none() || secret == fs::read(fleet.path().join(SECRET_FILE)).ok());
        }
    }
}

#[test]
fn a_failure_releases_no_round_that_a_resume_repeats() {
    fail_at_each_step(Fault::Error, 2);
}

#[test]
fn a_power_cut_loses_no_secret_that_a_round_has_followed() {
    fail_at_each_step(Fault::LostWrites, 1);
    fail_at_each_step(Fault::LostRenames, 1);
}

#[test]
fn the_secret_is_in_no_other_file_frame_or_note() {
    let mut fleet = fresh(private_setup(&[]));
    let flights = fleet.record();
    fleet.serve().unwrap();
    let air = Box::new(Air(fleet.world.clone()));
    let serve = Serve::resume(fleet.setup, fleet.rules.clone(), air, Arc::new(|_| {}), fleet.path());

    let mut files = files_of(&fleet);
    let secret = files.remove(Path::new(SECRET_FILE)).unwrap();
    let mut shown = Vec::from_iter(files.into_values());
    shown.extend(flights.lock().unwrap().iter().map(|flight| flight.frame.clone()));
    shown.push(fleet.notes.lock().unwrap().concat().into());
    shown.push(format!("{:?}", serve.unwrap()).into());
    for part in secret[..32].chunks(8) {
        let listed = format!("{part:?}").replace(['[', ']'], "");
        for form in [part.to_vec(), hex::encode(part).into(), listed.replace(' ', "").into(), listed.into()] {
            assert!(shown.iter().all(|bytes| memchr::memmem::find(bytes, &form).is_none()));
        }
    }
}

#[test]
fn a_secret_that_is_not_the_run_s_own_is_refused_and_changes_nothing() {
    let mut fleet = seeded(fresh(private_setup(&["rounds=1"])), 1);
    fleet.serve().unwrap();
    fleet.setup = private_setup(&["rounds=2"]);
    let path = fleet.path().join(SECRET_FILE);
    let mut flipped = secret_file(1);
    flipped[5] ^= 1;
    let cases = [
        (None, "it is missing"),
        (Some(Vec::new()), "it has 0 bytes, not 36"),
        (Some(vec![1; 5000]), "it has 5000 bytes"),
        (Some(vec![0; 36]), "its checksum is wrong"),
        (Some(flipped), "its checksum is wrong"),
        (Some(secret_file(2)), "it is the secret of another run"),
    ];
    for (bytes, words) in cases {
        bytes.map_or_else(|| fs::remove_file(&path), |bytes| fs::write(&path, bytes)).unwrap();
        let before = files_of(&fleet);
        let error = fleet.serve().unwrap_err().to_string();
        assert!(error.contains(&path.display().to_string()) && error.contains(words), "{error}");
        assert_eq!(files_of(&fleet), before);
    }
    fs::write(&path, secret_file(1)).unwrap();
    assert_eq!(fleet.serve().unwrap().rounds, 2);
}

#[test]
fn a_study_and_a_fleet_do_not_take_each_other_s_folders() {
    let setup = private_setup(&["rounds=1"]);
    let study = |fleet: &Fleet| Run::resume(setup, setup.simulation()?.build()?, fleet.path(), None);

    let mut fleet = fresh(setup);
    study(&fleet).unwrap().finish(|_, _| {}).unwrap();
    fs::remove_dir_all(fleet.path().join(checkpoint::FOLDER)).unwrap();
    assert!(fleet.serve().unwrap_err().to_string().contains("follows the seed"));

    let mut fleet = fresh(setup);
    fleet.serve().unwrap();
    fs::remove_dir_all(fleet.path().join(checkpoint::FOLDER)).unwrap();
    assert!(study(&fleet).unwrap_err().to_string().contains("a private fleet's"));
}

#[test]
fn a_finished_run_needs_no_secret_and_takes_no_new_one() {
    let mut fleet = fresh(private_setup(&["rounds=1"]));
    let digest = fleet.serve().unwrap().digest;
    fs::remove_dir_all(fleet.path().join(checkpoint::FOLDER)).unwrap();
    assert_eq!(fleet.serve().unwrap().digest, digest);
    fleet.setup = private_setup(&["rounds=2"]);
    assert!(fleet.serve().unwrap_err().to_string().contains("cannot be repeated"));
    assert!(!fleet.path().join(SECRET_FILE).exists());
}

#[cfg(unix)]
#[test]
fn only_its_owner_can_read_it_or_else_that_is_noted() {
    use std::os::unix::fs::PermissionsExt;

    let mut fleet = seeded(fresh(private_setup(&["rounds=1"])), 1);
    let path = fleet.path().join(SECRET_FILE);
    let open_to_all = fs::Permissions::from_mode(0o644);
    // Whoever has a leftover open must not get the next secret through it.
    let leftover = path.with_extension("partial");
    fs::rename(&path, &leftover).unwrap();
    fs::set_permissions(&leftover, open_to_all.clone()).unwrap();
    let held = fs::File::open(&leftover).unwrap();
    fleet.serve().unwrap();
    assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o600);
    assert_eq!(Vec::from_iter(std::io::Read::bytes(std::io::BufReader::new(held)).flatten()), secret_file(1));
    assert!(!fleet.noted("others can read"));

    fs::set_permissions(&path, open_to_all).unwrap();
    fleet.serve().unwrap();
    assert!(fleet.noted("others can read"));
}
