//! A bad link, and resets on either side.

use fedkern::link::wire::{Body, Frame, Message};

use super::*;

fn carry_a_large_model(frame_len: u16, seed: u64) {
    let layers =
        r#"model.layers=[{type="flatten"},{type="linear",out=342},{type="relu"},{type="linear",out=10}]"#;
    let setup = setup(&[layers, "rounds=2", "clients.count=2"]);
    assert!(4 * setup.network().weights().len() > 100 * 1024);
    let mut fleet = Fleet::over(setup, frame_len, seed, 0.03);
    // The coordinator dies in the first round's downloads, and a device in the middle of its work.
    let frames = 100 * 1024 / usize::from(frame_len);
    fleet.world().fails_at = Some(frames);
    fleet.world().boards[0].chip.get().fails_at = Some(6 * frames);
    assert!(fleet.serve().is_err());
    let summary = fleet.serve_with(|_, world| world.boards[1].chip.get().bytes.fill(0)).unwrap();
    fleet.assert_ends_on(&summary, &simulated(setup));
    let world = fleet.world();
    assert_eq!((world.longest_frame, world.boards[0].chip.get().fails_at), (frame_len.into(), None));
    assert!(world.troubles.iter().all(|&count| count > 100), "{:?}", world.troubles);
}

#[test]
fn a_100_kb_model_crosses_a_bad_link_in_20_byte_frames() {
    carry_a_large_model(20, 1);
}

#[test]
fn a_100_kb_model_crosses_a_bad_link_in_244_byte_frames() {
    carry_a_large_model(244, 2);
}

#[test]
fn a_terrible_link_only_slows_a_run() {
    let setup = setup(&KEPT_MOMENTUM);
    let digest = simulated(setup);
    for seed in 0..10 {
        let mut fleet = Fleet::over(setup, 20, seed, 0.2);
        // Far more damage than in life then gets past the frames' CRCs.
        fleet.world().troubles[3] = 990 - 100 * seed as usize;
        let summary = fleet.serve().unwrap();
        fleet.assert_ends_on(&summary, &digest);
    }
}

#[test]
fn a_hello_whose_start_is_lost_does_not_get_the_offer_before() {
    let setup = setup(&["clients.count=1"]);
    let (mut fleet, mut starts) = (Fleet::new(setup), 0);
    fleet.rules.check_in = Duration::from_secs(600);
    fleet.world().meddler = Some(Box::new(move |_, bytes| {
        let Frame { head, body } = Frame::parse(&bytes).unwrap();
        let is_start = head.message == Message::Hello && matches!(body, Body::Piece { offset: 0, .. });
        starts += usize::from(is_start);
        (!is_start || starts % 2 == 0).then_some(bytes)
    }));
    let summary = fleet.serve().unwrap();
    fleet.assert_ends_on(&summary, &simulated(setup));
    // It slept once after enrolling and once after each round.
    assert_eq!(fleet.world().now / 600_000, 4);
}

/// Two rounds of two devices, in frames that are long enough to keep the steps few.
fn short_run(overrides: &[&str]) -> (impl Fn() -> Fleet + use<>, String, Fleet) {
    let setup = setup(&[&KEPT_MOMENTUM[..], &["rounds=2", "clients.count=2"], overrides].concat());
    let make = move || Fleet::over(setup, 150, 0, 0.0);
    let mut undisturbed = make();
    undisturbed.serve().unwrap();
    (make, simulated(setup), undisturbed)
}

#[test]
fn a_device_may_lose_power_at_any_step() {
    for overrides in [&[][..], &["upload.levels=15"]] {
        let (make, digest, undisturbed) = short_run(overrides);
        let steps = undisturbed.world().boards[0].chip.get().steps;
        assert!(steps > 80);
        for step in 0..steps {
            let mut fleet = make();
            fleet.world().boards[0].chip.get().fails_at = Some(step);
            let summary = fleet.serve().unwrap();
            fleet.assert_ends_on(&summary, &digest);
            assert_eq!(fleet.world().boards[0].chip.get().fails_at, None);
        }
    }
}

#[test]
fn the_coordinator_may_die_at_any_frame() {
    let (make, digest, undisturbed) = short_run(&[]);
    let steps = undisturbed.world().steps;
    assert!(steps > 80);
    for step in 0..steps {
        let mut fleet = make();
        fleet.world().fails_at = Some(step);
        assert!(fleet.serve().is_err());
        let summary = fleet.serve().unwrap();
        fleet.assert_ends_on(&summary, &digest);
    }
}

#[test]
fn the_coordinator_may_lose_power_at_any_write_sync_or_rename() {
    lose_power_at_each_step(None);
}

#[test]
fn a_coordinator_whose_states_are_on_the_disk_may_too() {
    lose_power_at_each_step(Some(Size(0)));
}

fn lose_power_at_each_step(state_memory: Option<Size>) {
    let (make, digest, _) = short_run(&[]);
    let make = || {
        let mut fleet = make();
        fleet.rules.state_memory = state_memory;
        fleet
    };
    let mut undisturbed = make();
    undisturbed.serve().unwrap();
    assert!(undisturbed.disk_steps > 20);
    for step in 0..undisturbed.disk_steps {
        for fault in [Fault::Kill, Fault::LostWrites, Fault::LostRenames] {
            let mut fleet = make();
            fleet.disk_fault = Some((step, fault));
            assert!(fleet.serve().is_err());
            let summary = fleet.serve().unwrap_or_else(|error| panic!("{fault:?} at {step}: {error}"));
            fleet.assert_ends_on(&summary, &digest);
        }
    }
}

#[test]
fn a_transfer_resumes_by_offset_after_a_break() {
    let setup = setup(&["rounds=1", "clients.count=1"]);
    let mut fleet = Fleet::over(setup, 20, 0, 0.0);
    let pieces = Arc::new(Mutex::new(Vec::new()));
    let (seen, mut frames) = (pieces.clone(), 0);
    // Twelve frames in a row are lost, in the middle of the download and again in that of the upload.
    fleet.world().meddler = Some(Box::new(move |_, bytes| {
        let frame = Frame::parse(&bytes).unwrap();
        frames += usize::from(frame.head.round == 1);
        let passes = !(3..15).contains(&frames) && !(28..40).contains(&frames);
        if passes && frame.head.round == 1 {
            let (Body::Piece { offset, .. } | Body::Want { offset, .. }) = frame.body else { panic!() };
            seen.lock().unwrap().push((frame.head.message as u8, offset));
        }
        passes.then_some(bytes)
    }));
    let summary = fleet.serve().unwrap();
    fleet.assert_ends_on(&summary, &simulated(setup));
    let pieces = pieces.lock().unwrap();
    let starts = pieces.iter().filter(|&&(_, offset)| offset == 0).count();
    // The first want, and the upload's probe and first piece.
    assert!(starts == 3 && pieces.len() > 20, "{pieces:?}");
}

#[cfg(unix)]
#[test]
fn a_folder_that_takes_a_fleets_place_gets_no_list_of_devices() {
    let fleet = Fleet::new(setup(&[]));
    let own = fleet.path();
    let parent = tempfile::tempdir().unwrap();
    let moved = parent.path().join("moved");
    fleet.world().meddler = Some(Box::new(move |_, frame| {
        if !moved.exists() {
            fs::rename(&own, &moved).unwrap();
            fs::create_dir(&own).unwrap();
        }
        Some(frame)
    }));
    // The disk is not watched, since that reads files by their paths.
    let air = Box::new(Air(fleet.world.clone()));
    let serve = Serve::resume(fleet.setup, fleet.rules.clone(), air, Arc::new(|_| {}), fleet.path()).unwrap();
    assert!(serve.finish(|_, _| {}).unwrap_err().to_string().contains("was moved"));
    assert_eq!(fs::read_dir(fleet.path()).unwrap().count(), 0);
    assert!(parent.path().join("moved/devices.csv").exists());
}

#[cfg(unix)]
#[test]
fn a_coordinator_notes_a_mount_without_locks() {
    let mut fleet = Fleet::new(setup(&["rounds=1"]));
    fleet.disk_fault = Some((0, Fault::Mount(rustix::io::Errno::NOLCK.raw_os_error())));
    fleet.serve().unwrap();
    assert!(fleet.noted("cannot lock"));
}
