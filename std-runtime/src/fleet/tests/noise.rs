//! A device's part in private rounds: its clip, its own noise, and its budget.

use fedkern::link::wire::{Field, Message};
use fedkern::link::{Action, Status};
use fedkern::{Error, Vector};

use super::world::PAGE;
use super::*;

const CLIP: f64 = 0.01;
const PRIVATE: [&str; 4] =
    ["algorithm.name=fedavg", "clients.count=1", "privacy.clip=0.01", "privacy.noise=2"];
const ON_DEVICE: &str = "privacy.where=device";

/// An update as it left a board.
struct Sent {
    fields: Fields,
    /// Its weights less θ.
    change: Vec<f64>,
}

impl Sent {
    fn norm(&self) -> f64 {
        self.change.iter().map(|change| change * change).sum::<f64>().sqrt()
    }
}

/// One board, whose messages each fit in a frame unless its model is wide.
fn lone_board(overrides: &[&str]) -> Fleet {
    let mut fleet = Fleet::over(setup(&[&PRIVATE[..], overrides].concat()), 1024, 0, 0.0);
    fleet.rules.min_answers = 0;
    fleet
}

fn change_board(fleet: &Fleet, change: impl FnOnce(&mut Board)) {
    let board = &mut fleet.world().boards[0];
    change(board);
    board.reset();
}

/// Serves the run, and gives each update that has weights.
fn updates(fleet: &mut Fleet) -> Vec<Sent> {
    let record = fleet.record();
    fleet.serve().unwrap();
    let floats =
        |bytes: &[u8]| Vec::from_iter(bytes.as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes)));
    let mut model = Vec::new();
    let mut message = Incoming::default();
    let mut payload = Vec::new();
    let mut sent = Vec::new();
    for flight in record.lock().unwrap().iter() {
        let Frame { head, body: Body::Piece { offset, bytes, .. } } = parsed(&flight.frame) else { continue };
        if message.take(offset, bytes, &mut |_, bytes| payload.extend(bytes)) != Progress::Whole {
            continue;
        }
        let fields = std::mem::take(&mut message).fields().clone();
        let weights = floats(&std::mem::take(&mut payload));
        if head.message == Message::Model {
            model = weights;
        } else if head.message == Message::Update && !weights.is_empty() {
            let change = weights.iter().zip(&model).map(|(&w, &theta)| f64::from(w) - f64::from(theta));
            sent.push(Sent { fields, change: change.collect() });
        }
    }
    sent
}

fn errors(fleet: &Fleet) -> Vec<Error> {
    fleet.world().boards[0].log.iter().filter_map(|entry| entry.err()).collect()
}

fn assert_are_clipped(sent: &[Sent]) {
    assert_eq!(sent.len(), 3);
    assert!(sent.iter().all(|sent| (0.99 * CLIP..=CLIP).contains(&sent.norm())));
}

#[test]
fn a_device_clips_where_the_server_adds_the_noise() {
    for overrides in [&[][..], &KEPT_MOMENTUM] {
        let sent = updates(&mut lone_board(overrides));
        assert_are_clipped(&sent);
        assert!(sent.iter().all(|sent| sent.fields[Field::Rows] > 1));
    }
}

#[test]
fn a_device_that_cannot_store_the_model_leaves_the_clipping_to_the_coordinator() {
    let no_store: fn(&mut Board) = |board| board.has_store = false;
    let no_room: fn(&mut Board) = |board| board.chip.get().bytes.truncate(2 * PAGE);
    let worn: fn(&mut Board) = |board| board.chip.get().stuck = Some(200);
    for (lack, is_reported) in [(no_store, false), (no_room, false), (worn, true)] {
        let mut fleet = lone_board(&[WIDE]);
        change_board(&fleet, lack);
        let sent = updates(&mut fleet);
        assert!(sent.len() == 3 && sent.iter().all(|sent| sent.norm() > 2.0 * CLIP));
        assert_eq!(errors(&fleet), []);
        let board = &fleet.world().boards[0];
        assert!(board.saw(Action::Accepted { round: 3 }));
        assert_eq!(board.saw(Action::StoreFailed), is_reported);
    }
}

#[test]
fn a_store_with_room_for_its_kept_state_alone_also_clips() {
    let mut fleet = lone_board(&[&KEPT_MOMENTUM[..], &[WIDE]].concat());
    // Two of its three vectors fit.
    change_board(&fleet, |board| board.chip.get().bytes.truncate(2 * 6 * PAGE));
    assert_are_clipped(&updates(&mut fleet));
    assert!(!fleet.world().boards[0].saw(Action::StateLost));
}

/// Each has noise of deviation 2·CLIP, which is new, and no other field than these.
fn assert_are_hidden(sent: &[Sent]) {
    for (round, sent) in (1..).zip(sent) {
        let turn = Fields::of_turn(sent.fields[Field::Run], 0, round);
        assert_eq!(sent.fields, turn.with(Field::Rows, 1_u8).with(Field::Steps, 1_u8));
        // Of 650 draws, the deviation is good to 2.8%. This allows six times that.
        let deviation = sent.norm() / (sent.change.len() as f64).sqrt();
        assert!((deviation / (2.0 * CLIP) - 1.0).abs() < 0.17, "{deviation}");
    }
    for pair in sent.windows(2) {
        let product: f64 = pair[0].change.iter().zip(&pair[1].change).map(|(a, b)| a * b).sum();
        assert!((product / pair[0].norm() / pair[1].norm()).abs() < 0.25);
    }
}

#[test]
fn what_a_device_sends_with_its_own_noise_looks_the_same_whatever_its_rows() {
    let as_it_is: fn(&mut Board) = |_| {};
    let cases = [
        ("local.batch=8", as_it_is),
        ("local.batch=8", |board| board.rows = Some(0)),
        ("local.lr=3e38", as_it_is),
        ("local.class_weights=balanced", |board| board.rows = Some(1)),
        ("local.class_weights=balanced", |board| board.rows = Some(0)),
    ];
    for (setting, change) in cases {
        let mut fleet = lone_board(&[ON_DEVICE, WIDE, setting]);
        change_board(&fleet, change);
        let sent = updates(&mut fleet);
        assert_eq!((sent.len(), errors(&fleet)), (3, vec![]), "{setting}");
        assert_are_hidden(&sent);
        assert_eq!(fleet.world().boards[0].spent(), Ok(3));
    }
}

#[test]
fn under_little_noise_the_clipped_update_shows_unless_a_row_fails() {
    let overrides = [ON_DEVICE, "privacy.noise=1e-4", "rounds=1"];
    let norm = updates(&mut lone_board(&overrides))[0].norm();
    assert!((norm / CLIP - 1.0).abs() < 0.01, "{norm}");

    let mut fleet = lone_board(&overrides);
    // The first batch trains, and the second fails.
    fleet.world().boards[0].application = Some(Box::new(|board, action| {
        board.bad_read = (action == Action::Trained).then_some(1);
    }));
    let sent = updates(&mut fleet);
    assert!(sent.len() == 1 && (1e-4 * CLIP..0.01 * CLIP).contains(&sent[0].norm()));
    assert!(matches!(errors(&fleet)[..], [Error::Sample { .. }]));
}

#[test]
fn a_batch_that_the_arena_cannot_hold_does_not_tell_how_many_rows_there_are() {
    for rows in [0, 8, 9, 30] {
        let mut fleet = lone_board(&[ON_DEVICE, WIDE, "local.batch=20"]);
        let built = setup(&[&PRIVATE[..], &[ON_DEVICE, WIDE]].concat());
        fleet.world().boards[0] = Board::new(built, 0, 1024);
        fleet.world().boards[0].rows = Some(rows);
        let sent = updates(&mut fleet);
        assert_eq!((sent.len(), errors(&fleet)), (3, vec![]), "{rows} rows");
    }
}

#[test]
fn a_budget_outlasts_resets_runs_and_models() {
    let mut first = lone_board(&[ON_DEVICE]);
    change_board(&first, |board| board.budget = Some((4, 2.0)));
    first.serve_with(|_, world| world.boards[0].reset()).unwrap();
    let chip = first.world().boards[0].budget_chip.clone();

    let mut second = lone_board(&[ON_DEVICE, WIDE]);
    second.starts = 7;
    change_board(&second, |board| {
        board.budget = Some((4, 2.0));
        board.budget_chip = chip;
    });
    assert_eq!(updates(&mut second).len(), 1);
    let board = &second.world().boards[0];
    assert_eq!(board.log.iter().filter(|entry| **entry == Ok(Action::BudgetSpent)).count(), 2);
    assert_eq!((board.spent(), board.trainings), (Ok(4), 1));
    assert!(board.result.is_some());
}

#[test]
fn a_budget_declines_a_round_with_less_noise_or_none() {
    let least = 2.0_f32.next_up();
    let without_privacy = Fleet::over(setup(&PRIVATE[..2]), 1024, 0, 0.0);
    for mut fleet in [lone_board(&[ON_DEVICE]), lone_board(&[]), without_privacy] {
        fleet.rules.min_answers = 0;
        change_board(&fleet, |board| board.budget = Some((9, least)));
        assert_eq!(updates(&mut fleet).len(), 0);
        let board = &fleet.world().boards[0];
        assert_eq!((board.saw(Action::TooLittleNoise), board.spent(), board.trainings), (true, Ok(0), 0));
    }
}

#[test]
fn a_device_that_cannot_count_sends_nothing() {
    let no_budget: fn(&mut Board) = |board| board.budget = None;
    let cases = [
        (no_budget, "needs a `Budget`"),
        (|board| board.has_store = false, "need a store"),
        (|board| board.budget_chip.get().bytes.fill(0), "the count of uploads"),
        (|board| board.budget_chip.get().stuck = Some(PAGE + 9), "the count of uploads"),
    ];
    for (lack, words) in cases {
        let mut fleet = lone_board(&[ON_DEVICE]);
        change_board(&fleet, lack);
        assert_eq!(updates(&mut fleet).len(), 0);
        let errors = errors(&fleet);
        assert!(
            errors.len() == 3 && errors.iter().all(|error| error.to_string().contains(words)),
            "{errors:?}"
        );
    }
}

#[test]
fn each_try_at_a_round_counts() {
    let mut fleet = lone_board(&[ON_DEVICE, "rounds=1"]);
    change_board(&fleet, |board| board.budget = Some((3, 2.0)));
    fleet.world().attacker = Some(Box::new(move |flight| {
        let Frame { head, body } = parsed(&flight.frame);
        if head.message != Message::Update || !matches!(body, Body::Piece { bytes: [_, ..], last: true, .. })
        {
            return vec![flight];
        }
        // Only an update that declines is so short.
        if flight.frame.len() < 100 {
            return vec![flight];
        }
        vec![Flight { is_up: false, frame: written(head, Body::Stop(Status::Unknown)), ..flight }]
    }));
    fleet.serve().unwrap();
    let board = &fleet.world().boards[0];
    assert_eq!((board.trainings, board.spent(), board.saw(Action::BudgetSpent)), (3, Ok(3), true));
}

#[test]
fn no_power_cut_lets_an_upload_leave_uncounted() {
    let make = || {
        let fleet = lone_board(&[ON_DEVICE, "rounds=1"]);
        change_board(&fleet, |board| board.budget = Some((9, 2.0)));
        fleet
    };
    let chips = |fleet: &Fleet| {
        let board = &fleet.world().boards[0];
        [board.chip.clone(), board.budget_chip.clone()]
    };
    let mut undisturbed = make();
    undisturbed.serve().unwrap();
    for (index, chip) in chips(&undisturbed).iter().enumerate() {
        let steps = chip.get().steps;
        for step in 0..steps {
            let mut fleet = make();
            chips(&fleet)[index].get().fails_at = Some(step);
            let mut uploads = 0;
            let mut has_trained = false;
            fleet.world().boards[0].application = Some(Box::new(move |board, action| match action {
                Action::Trained => has_trained = true,
                Action::Send { .. } if std::mem::take(&mut has_trained) => {
                    // After a reset the trainer holds NaN, and the frame is a hello's.
                    let mut weight = [0.0];
                    board.trainer.read(Vector::Weights, 0, &mut weight).unwrap();
                    uploads += u32::from(weight[0].is_finite());
                    assert!(board.spent().unwrap() >= uploads, "step {step} of chip {index}");
                }
                _ => {}
            }));
            fleet.serve_with(|report, _| assert_eq!(report.accepted().count(), 1)).unwrap();
            assert!(matches!(fleet.world().boards[0].spent(), Ok(1 | 2)));
        }
    }
}

#[test]
fn a_sealed_fleet_takes_packed_updates_with_noise() {
    for packing in [&["upload.levels=15"][..], &["upload.top=0.1", "upload.levels=3"]] {
        let setup = setup(&[&PRIVATE[..], &[ON_DEVICE, "clients.count=3"], packing].concat());
        let mut fleet = Fleet::new(setup).sealed();
        fleet.rules.min_answers = 0;
        let summary = fleet.serve_with(|report, _| assert_eq!(report.accepted().count(), 3)).unwrap();
        fleet.assert_ends_on(&summary, &summary.digest);
        assert_ne!(summary.digest, simulated(setup));
    }
}
