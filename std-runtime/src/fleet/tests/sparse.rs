//! Sparse rounds, and the residual in a device's flash.

use std::sync::atomic::{AtomicBool, Ordering};

use fedkern::link::wire::{Field, Message};
use fedkern::link::{Action, Status};

use super::world::PAGE;
use super::*;

const TOP: &str = "upload.top=0.1";
const FEDAVG: &str = "algorithm.name=fedavg";

fn lone(overrides: &[&str]) -> &'static Setup {
    setup(&[&[TOP, "clients.count=1"], overrides].concat())
}

fn losses(board: &Board) -> usize {
    board.log.iter().filter(|entry| **entry == Ok(Action::ResidualLost)).count()
}

#[test]
fn a_sparse_fleet_ends_on_the_simulators_bits() {
    let [momentum, kept] = KEPT_MOMENTUM;
    let cases: [&[&str]; 6] = [
        &[],
        &["upload.levels=3", "clients.per_round=2"],
        &[FEDAVG, "clients.per_round=2", WIDE],
        &[FEDAVG, "upload.levels=15", momentum, kept],
        &["algorithm.name=fedprox", "upload.top=1.0"],
        // θ stays as it is, so the candidate's save is the only one.
        &[FEDAVG, "server.lr=0"],
    ];
    for (seed, overrides) in (0..).zip(cases) {
        let setup = setup(&[&[TOP, "rounds=4"], overrides].concat());
        let fleet = Fleet::over(setup, [20, 61][seed as usize % 2], seed, 0.03);
        let mut fleet = if seed % 3 == 1 { fleet.sealed() } else { fleet };
        let summary = fleet.serve_with(|_, world| world.boards[0].reset()).unwrap();
        fleet.assert_ends_on(&summary, &simulated(setup));
        assert!(fleet.world().boards.iter().all(|board| losses(board) == 0), "{overrides:?}");
    }
}

#[test]
fn personal_layers_are_stored_beside_the_residual() {
    let layers = r#"model.layers = [
      { type = "max_pool2d", kernel = 4 }, { type = "flatten" }, { type = "linear", out = 3, personal = true },
      { type = "linear", out = 10 },
    ]"#;
    let setup = setup(&[&KEPT_MOMENTUM[..], &[TOP, layers]].concat());
    let mut fleet = Fleet::new(setup);
    fleet.serve_with(|_, world| world.boards[0].reset()).unwrap();
    let mut simulation = setup.simulation().unwrap().build().unwrap();
    (0..3).for_each(|_| drop(simulation.step().unwrap()));
    for (client, board) in (0..).zip(&fleet.world().boards) {
        let own = simulation.client_weights(client).unwrap();
        assert_eq!(board.result, setup.network().model().digest(&own).ok());
    }
}

#[test]
fn a_short_call_writes_a_piece_of_the_residual() {
    let setup = lone(&[WIDE, "upload.levels=7", "local.micro_batch=2"]);
    let mut fleet = Fleet::new(setup).sealed();
    {
        let board = &mut fleet.world().boards[0];
        board.device = board.device.short_calls(true);
        board.reset();
    }
    let summary = fleet.serve().unwrap();
    fleet.assert_ends_on(&summary, &simulated(setup));
    assert_eq!(fleet.world().boards[0].most_in_a_poll, [2, PAGE, 256]);
}

#[test]
fn a_device_with_a_residual_may_lose_power_at_any_step() {
    let setup = lone(&["rounds=2", "upload.levels=7"]);
    let digest = simulated(setup);
    let mut undisturbed = Fleet::new(setup);
    undisturbed.serve().unwrap();
    let steps = undisturbed.world().boards[0].chip.get().steps;
    for step in 0..steps {
        let mut fleet = Fleet::new(setup);
        fleet.world().boards[0].chip.get().fails_at = Some(step);
        let summary = fleet.serve().unwrap();
        fleet.assert_ends_on(&summary, &digest);
        assert_eq!(losses(&fleet.world().boards[0]), 0, "step {step}");
    }
}

/// Spoils the first board's updates in the even rounds, and holds the run to a simulation without them.
fn assert_spoilt_updates_leave_no_trace(spoil: fn(Vec<u8>) -> Option<Vec<u8>>) -> Fleet {
    let setup = setup(&[TOP, "rounds=5"]);
    let mut fleet = Fleet::new(setup);
    fleet.rules.deadline = Duration::from_secs(30);
    fleet.world().meddler = Some(Box::new(move |board, frame| {
        let head = parsed(&frame).head;
        let is_spoilt = board == 0 && head.message == Message::Update && matches!(head.round, 2 | 4);
        if is_spoilt { spoil(frame) } else { Some(frame) }
    }));
    let summary = fleet.serve().unwrap();
    let mut simulation = setup.simulation().unwrap().build().unwrap();
    for round in 1..=5 {
        simulation.step_with(if round % 2 == 0 { &[1, 2] } else { &[0, 1, 2] }).unwrap();
    }
    let digest = setup.network().model().digest(simulation.weights()).unwrap();
    fleet.assert_ends_on(&summary, &format!("{digest:016x}"));
    assert!(fleet.world().boards[0].trainings >= 5);
    fleet
}

#[test]
fn the_residual_of_a_lost_update_does_not_count() {
    // A probe gets through, and so learns that the round has closed.
    assert_spoilt_updates_leave_no_trace(|frame| {
        matches!(parsed(&frame).body, Body::Piece { bytes: [], .. }).then_some(frame)
    });
}

#[test]
fn the_residual_of_a_rejected_update_does_not_count() {
    let fleet = assert_spoilt_updates_leave_no_trace(|frame| {
        let head = parsed(&frame).head;
        let fields = Fields::of_turn(0, 0, head.round).with(Field::Rows, 1_u8);
        Some(written(head, Body::Piece { offset: 0, bytes: &message_bytes(fields, &[]), last: true }))
    });
    assert!(fleet.world().boards[0].saw(Action::Refused(Status::Rejected)));
}

#[test]
fn a_round_that_is_tried_again_on_other_rows_keeps_the_residual_of_the_try_that_counts() {
    let setup = setup(&[TOP, FEDAVG]);
    let mut fleet = Fleet::new(setup);
    let has_other_rows = Arc::new(AtomicBool::new(false));
    let is_stopped = has_other_rows.clone();
    fleet.world().attacker = Some(Box::new(move |flight| {
        let head = parsed(&flight.frame).head;
        if flight.board != 0 || head.message != Message::Update || !is_stopped.load(Ordering::Relaxed) {
            return vec![flight];
        }
        vec![Flight { is_up: false, frame: written(head, Body::Stop(Status::Unknown)), ..flight }]
    }));
    fleet.world().boards[0].application = Some(Box::new(move |board, action| {
        if let Action::Model { .. } = action {
            board.number = (!has_other_rows.fetch_not(Ordering::Relaxed)).into();
        }
    }));
    let summary = fleet.serve().unwrap();
    fleet.assert_ends_on(&summary, &simulated(setup));
    assert_eq!(fleet.world().boards[0].trainings, 6);
}

#[test]
fn a_lost_residual_is_reported_and_starts_again_from_zero() {
    let setup = lone(&[FEDAVG, "rounds=3"]);
    let wipe: fn(&mut [u8]) = |slot| slot.fill(0xff);
    // After the header and θ, a slot of the first round has only the candidate residual.
    let decay: fn(&mut [u8]) = |slot| slot[256 + 200 + 9] ^= 1;
    let digests = [wipe, decay].map(|damage| {
        let mut fleet = Fleet::new(setup);
        let summary = fleet.serve_with(|report, world| {
            if report.round == 1 {
                let bytes = &mut world.boards[0].chip.get().bytes;
                let slot_len = bytes.len() / 2;
                bytes.chunks_mut(slot_len).for_each(damage);
            }
        });
        assert_eq!(losses(&fleet.world().boards[0]), 1);
        summary.unwrap().digest
    });
    assert_eq!(digests[0], digests[1]);
    assert_ne!(digests[0], simulated(setup));
}

#[test]
fn a_device_without_a_store_declines_a_sparse_round() {
    let mut fleet = Fleet::new(setup(&[TOP, "rounds=1"]));
    fleet.world().boards[1].has_store = false;
    fleet
        .serve_with(|report, _| assert!(report.accepted().map(|outcome| outcome.client).eq([0, 2])))
        .unwrap();
    let error = fleet.world().boards[1].log.iter().find_map(|entry| entry.err()).unwrap();
    assert!(error.to_string().contains("need a store"), "{error}");
}
