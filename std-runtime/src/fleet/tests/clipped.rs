//! What the coordinator does to an update before the algorithm sees it: it decodes it, and clips it.

use fedkern::link::wire::{Field, Message};
use fedkern::link::{Action, Status};

use super::*;
use crate::round::Verdict;

/// Shorter than any update here, so each is clipped.
const CLIP: &str = "server.clip=0.01";

/// Puts what `forge` makes of a round's number and a good update's fields in the place of client 0's update.
pub(super) fn forge_updates(
    fleet: &Fleet,
    forge: impl Fn(u32, Fields) -> Option<(Fields, Vec<u8>)> + Send + 'static,
) {
    // The number of the run that the next start begins.
    let run = 0xfeed_0001 + fleet.starts;
    fleet.world().meddler = Some(Box::new(move |_, bytes| {
        let head = parsed(&bytes).head;
        let fields = Fields::of_turn(run, 0, head.round).with(Field::Rows, 1_u8).with(Field::Steps, 1_u8);
        let is_wanted = head.message == Message::Update && head.client == 0;
        let Some((fields, payload)) = forge(head.round, fields).filter(|_| is_wanted) else {
            return Some(bytes);
        };
        Some(written(head, Body::Piece { offset: 0, bytes: &message_bytes(fields, &payload), last: true }))
    }));
}

pub(super) fn float_payload(weight: f32, parameters: usize) -> Vec<u8> {
    weight.to_le_bytes().repeat(parameters)
}

#[test]
fn a_clipping_server_ends_on_the_simulators_weights() {
    let cases: [&[&str]; 8] = [
        &[],
        &["clients.per_round=2", "local.momentum=0.5", "local.keep_state=true"],
        &["upload.levels=7"],
        &["upload.top=0.2"],
        &["algorithm={name='scaffold'}", "clients.per_round=2"],
        &["algorithm={name='fedavg'}", "server.aggregate=median"],
        &["algorithm={name='fedprox',mu=0.3}"],
        &["algorithm={name='fedpaq'}", "upload.levels=3"],
    ];
    for overrides in cases {
        let unclipped = [overrides, &["rounds=4"]].concat();
        let clipped = setup(&[&unclipped[..], &[CLIP]].concat());
        // After each round this also checks that h is the mean of the gₖ.
        let mut fleet = Fleet::over(clipped, 61, 0, 0.02);
        let summary = fleet.serve().unwrap_or_else(|error| panic!("{overrides:?}: {error}"));
        fleet.assert_ends_on(&summary, &simulated(clipped));
        assert_ne!(summary.digest, simulated(setup(&unclipped)), "{overrides:?}");
    }
}

#[test]
fn feddyn_s_devices_then_fetch_their_state_in_every_round_and_cache_none() {
    let setup = setup(&[CLIP]);
    let mut fleet = Fleet::new(setup);
    let summary =
        fleet.serve_with(|_, world| assert!(world.boards.iter_mut().all(|board| board.cached().is_none())));
    let fetches = fleet.world().sent.iter().filter(|start| start[1] >> 5 == Message::State as u8).count();
    assert_eq!(fetches, 3 * 3);
    // Two vectors of 50 floats, for three clients in three rounds.
    assert_eq!(summary.unwrap().bytes_down, 2 * 200 * 3 * 3);
    assert_eq!(setup.simulation().unwrap().build().unwrap().step().unwrap().bytes_down, 2 * 200 * 3);
}

#[test]
fn a_resume_has_the_states_that_followed_from_clipped_updates() {
    let setup = setup(&[CLIP, "rounds=4"]);
    let mut fleet = Fleet::new(setup);
    assert!(
        fleet
            .serve_with(|report, world| world.fails_at = (report.round == 2).then_some(world.steps + 20))
            .is_err()
    );
    let summary = fleet.serve().unwrap();
    fleet.assert_ends_on(&summary, &simulated(setup));
}

#[test]
fn a_malformed_sparse_upload_is_rejected_and_changes_nothing() {
    // Two changes of 50 lie in four blocks of 16. Each is a one, four bits for its place, and a float.
    let change = |place: u128, weight: f32| 1 | place << 1 | u128::from(weight.to_bits()) << 5;
    let pair = |first, second: u128, ends_between: u32| first | second << (37 + ends_between);
    let good = pair(change(1, 0.5), change(2, 0.5), 0);
    let cases = [
        (good, 11, "11 bytes of weights, not 10"),
        (0, 10, "too few changes"),
        (good | 1 << 74, 10, "too many changes"),
        (good | 1 << 79, 10, "not filled with zeros"),
        (pair(change(2, 0.5), change(2, 0.5), 0), 10, "out of order"),
        (pair(change(1, 0.5), change(2, 0.5), 3), 10, "out of range"),
        (pair(change(1, 0.5), change(2, f32::NAN), 0), 10, "not finite"),
    ];
    let setup = setup(&["upload.top=0.04"]);
    for (bits, len, reason) in cases {
        let mut fleet = Fleet::new(setup);
        forge_updates(&fleet, move |round, fields| {
            (round == 2).then(|| (fields, bits.to_le_bytes()[..len].into()))
        });
        let mut verdicts = Vec::new();
        let summary =
            fleet.serve_with(|report, _| verdicts.push(report.outcomes[0].verdict.clone())).unwrap();
        assert!(matches!(&verdicts[1], Verdict::Rejected(why) if why.contains(reason)), "{verdicts:?}");
        assert!(fleet.world().boards[0].saw(Action::Refused(Status::Rejected)));
        fleet.assert_ends_on(&summary, &fleet.replayed());
    }
}
