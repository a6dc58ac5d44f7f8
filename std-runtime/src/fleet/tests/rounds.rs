//! Algorithms, deadlines and bad updates.

use fedkern::ClientRule;
use fedkern::link::wire::{Body, Field, Fields, Frame, Head, Message, Outgoing};
use fedkern::link::{Action, Status};

use super::*;
use crate::round::Verdict;
use crate::round::algorithm::{Algorithm, Broadcast, Update, Updates};

#[test]
fn every_served_algorithm_ends_on_the_simulators_weights() {
    let cases: [&[&str]; 10] = [
        &["local.schedule=cosine", "local.class_weights=balanced"],
        &["clients.per_round=2", "local.clip=1", "local.weight_decay=0.01"],
        &["algorithm.name=fedavg", "local.optimizer=adamw", "local.keep_state=true", "clients.per_round=2"],
        &["algorithm.name=fedavg", "server.aggregate=median", "server.momentum=0.5", "local.steps=5"],
        &["algorithm.name=fedprox", "algorithm.mu=0.3", "local.drop_last=true", "model.loss=mse"],
        &["algorithm.name=scaffold", "clients.per_round=2", "local.epochs=2"],
        &["algorithm.name=scaffold", "upload.levels=15", "upload.bucket=16"],
        &["algorithm.name=fedpaq", "upload.levels=3"],
        &["upload.levels=7", "upload.bucket=20", "local.momentum=0.9", "local.keep_state=true"],
        &["local.batch=1000", "local.shuffle=false", "clients.partition=dirichlet_by_class"],
    ];
    for overrides in cases {
        let setup = setup(&[overrides, &["rounds=5"]].concat());
        let mut fleet = Fleet::over(setup, 61, 0, 0.02);
        let summary = fleet.serve().unwrap_or_else(|error| panic!("{overrides:?}: {error}"));
        fleet.assert_ends_on(&summary, &simulated(setup));
    }
}

#[test]
fn other_algorithms_are_refused_by_name() {
    for name in ["gossip", "central", "local"] {
        let error = Serve::check(setup(&[&format!("algorithm.name={name}")]), &Rules::default()).unwrap_err();
        assert!(error.to_string().ends_with(&format!("fedpaq, not {name}")), "{error}");
    }
}

#[test]
fn only_a_device_without_its_state_fetches_it() {
    let setup = setup(&[]);
    let fetches = |change: fn(&mut Board)| {
        let mut fleet = Fleet::new(setup);
        let summary = fleet.serve_with(|_, world| change(&mut world.boards[0])).unwrap();
        fleet.assert_ends_on(&summary, &simulated(setup));
        fleet.world().sent.iter().filter(|start| start[1] >> 5 == Message::State as u8).count()
    };
    assert_eq!(fetches(|board| board.reset()), 0);
    assert_eq!(fetches(|board| board.has_store = false), 2);
    assert_eq!(fetches(|board| board.chip.get().bytes.fill(0xff)), 2);
}

#[test]
fn a_wiped_device_says_that_its_optimiser_starts_again() {
    let mut fleet = Fleet::new(setup(&KEPT_MOMENTUM));
    fleet.serve_with(|_, world| world.boards[0].chip.get().bytes.fill(0xff)).unwrap();
    assert!(fleet.world().boards.iter().map(|board| board.saw(Action::StateLost)).eq([true, false, false]));
}

#[test]
fn a_fleet_that_lost_a_device_and_one_that_declined_replays() {
    let setup = setup(&[&KEPT_MOMENTUM[..], &["rounds=6"]].concat());
    let mut fleet = Fleet::new(setup);
    fleet.rules.deadline = Duration::from_secs(30);
    let mut accepted = Vec::new();
    let summary = fleet.serve_with(|report, world| {
        accepted.push(Vec::from_iter(report.accepted().map(|outcome| outcome.client)));
        world.boards[1].is_on = !(1..3).contains(&report.round);
        world.boards[2].declines = report.round == 4;
    });
    assert_eq!(accepted, [&[0, 1, 2][..], &[0, 2], &[0, 2], &[0, 1, 2], &[0, 1], &[0, 1, 2]]);
    fleet.assert_ends_on(&summary.unwrap(), &fleet.replayed());
    assert_ne!(fleet.replayed(), simulated(setup));
    // Nobody waited for the one that declined.
    assert!((60_000..90_000).contains(&fleet.world().now));
}

#[test]
fn a_late_update_is_refused_and_its_state_does_not_count() {
    let mut fleet = Fleet::new(setup(&[&KEPT_MOMENTUM[..], &["rounds=4"]].concat()));
    fleet.rules.deadline = Duration::from_secs(30);
    let summary = fleet.serve_with(|report, world| {
        let holds_up = |board, frame: &[u8]| board == 0 && frame[1] >> 5 == Message::Update as u8;
        world.meddler = None;
        if report.round == 1 {
            world.meddler = Some(Box::new(move |board, frame| (!holds_up(board, &frame)).then_some(frame)));
        }
    });
    fleet.assert_ends_on(&summary.unwrap(), &fleet.replayed());
    let board = &fleet.world().boards[0];
    assert!(board.saw(Action::Refused(Status::Late)) && !board.saw(Action::Accepted { round: 2 }));
    assert!(board.saw(Action::Accepted { round: 3 }));
}

#[test]
fn a_round_with_too_few_answers_goes_to_whoever_checks_in() {
    let mut fleet = Fleet::new(setup(&["rounds=6", "clients.per_round=2"]));
    (fleet.rules.deadline, fleet.rules.min_answers, fleet.rules.linger) =
        (Duration::from_secs(5), 2, Duration::from_secs(5));
    let summary = fleet.serve_with(|report, world| {
        assert_eq!(report.accepted().count(), 2);
        world.boards[0].is_on = false;
    });
    fleet.assert_ends_on(&summary.unwrap(), &fleet.replayed());
    assert!(fleet.noted("is now open to all"));
}

#[test]
fn first_come_takes_the_first_updates_and_waits_for_nobody() {
    let mut fleet = Fleet::new(setup(&["rounds=4", "clients.per_round=2"]));
    (fleet.rules.first_come, fleet.rules.linger) = (true, Duration::from_secs(5));
    let summary = fleet.serve_with(|report, world| {
        assert_eq!(report.accepted().count(), 2);
        world.boards[1].is_on = false;
    });
    fleet.assert_ends_on(&summary.unwrap(), &fleet.replayed());
    assert!(fleet.world().now < 20_000);
}

#[test]
fn a_device_that_cannot_follow_the_settings_says_why_and_declines() {
    let mut fleet = Fleet::new(setup(&KEPT_MOMENTUM));
    fleet.world().boards[0].has_store = false;
    fleet.world().boards[1] = Board::new(setup(&[]), 1, 244);
    let summary =
        fleet.serve_with(|report, _| assert!(report.accepted().map(|outcome| outcome.client).eq([2])));
    fleet.assert_ends_on(&summary.unwrap(), &fleet.replayed());
    for (board, words) in fleet.world().boards.iter().zip(["need a store", "the optimiser's state"]) {
        assert!(board.log.iter().any(|entry| entry.is_err_and(|error| error.to_string().contains(words))));
    }
}

#[test]
fn a_bad_update_is_rejected_with_its_reason_and_changes_nothing() {
    let setup = setup(&["rounds=2"]);
    let good = Fields::of_turn(0xfeed_0001, 0, 2).with(Field::Rows, 9_u8).with(Field::Steps, 1_u8);
    let cases = [
        (good.clone(), 200, 0xff, "not finite"),
        (good.clone(), 200, 0x7e, "out of range"),
        (good.clone(), 204, 0, "204 bytes of weights, not 200"),
        (good.clone(), 0, 0, "no weights"),
        (good.clone().with(Field::Rows, 0_u8), 200, 0, "claims 0 rows"),
        (good.clone().with(Field::Round, 1_u8), 200, 0, "in round 1"),
        (good.clone().with(Field::Client, 1_u8), 200, 0, "for client 1"),
    ];
    for (fields, len, byte, reason) in cases {
        let mut payload = move |_, out: &mut [u8]| {
            out.fill(byte);
            Ok(())
        };
        let update = Outgoing::new(fields, len, &mut payload).unwrap();
        let mut fleet = Fleet::new(setup);
        fleet.world().meddler = Some(Box::new(move |_, bytes| match Frame::parse(&bytes).unwrap() {
            Frame {
                head: head @ Head { message: Message::Update, client: 0, round: 2, .. },
                body: Body::Piece { .. },
            } => {
                let mut frame = vec![0; 300];
                let len = update.piece(head, &mut 0, true, &mut payload, &mut frame).unwrap();
                Some(frame[..len].into())
            }
            _ => Some(bytes),
        }));
        let mut verdict = Verdict::Lost;
        let summary = fleet.serve_with(|report, _| verdict = report.outcomes[0].verdict.clone()).unwrap();
        assert!(matches!(&verdict, Verdict::Rejected(why) if why.contains(reason)), "{verdict:?}");
        assert!(summary.rejected == 1 && fleet.world().boards[0].saw(Action::Refused(Status::Rejected)));
        fleet.assert_ends_on(&summary, &fleet.replayed());
    }
}

#[test]
fn a_coordinator_keeps_each_devices_correction_alone_and_within_its_budget() {
    let keys =
        ["data.shape=[1,8,8]", "data.normalize=none", "data.classes=[0,1,2,3,4,5,6,7,8,9]", "rounds=1"];
    let keys = [&keys[..], &KEPT_MOMENTUM].concat();
    let disk_steps = [None, Some(Size(0))].map(|memory| {
        let mut fleet = Fleet::new(setup(&keys));
        let without_rows =
            Setup::for_coordinator(experiment(&[&keys[..], &["data.train=nowhere.csv"]].concat()));
        (fleet.setup, fleet.rules.state_memory) = (Box::leak(Box::new(without_rows.unwrap())), memory);
        fleet.serve().unwrap();
        let file = fs::metadata(fleet.path().join("checkpoint/clients-0")).unwrap();
        assert_eq!(file.len(), 3 * 4 * fleet.setup.network().weights().len() as u64);
        fleet.disk_steps
    });
    // From memory, the three records go to the disk in one write.
    assert_eq!(disk_steps[0] + 2, disk_steps[1]);
}

#[test]
fn a_coordinator_needs_no_training_rows() {
    let keys = ["data.shape=[1,8,8]", "data.mean=[4]", "data.std=[6]", "data.classes=[0,1,2,3,4,5,6,7,8,9]"];
    let (with_rows, nowhere) = (setup(&keys), "data.train=nowhere.csv");
    for test in [&[][..], &["data.test=builtin:digits"]] {
        let mut fleet = Fleet::new(with_rows);
        let setup = Setup::for_coordinator(experiment(&[&keys[..], &[nowhere], test].concat())).unwrap();
        fleet.setup = Box::leak(Box::new(setup));
        let summary = fleet.serve().unwrap();
        fleet.assert_ends_on(&summary, &simulated(with_rows));
        assert_eq!(summary.test_accuracy.is_some(), !test.is_empty());
    }
    let error = Setup::for_coordinator(experiment(&[keys[0], keys[3], nowhere])).unwrap_err();
    assert!(error.to_string().starts_with("`data.mean`: is needed, as there is no "), "{error}");
}

/// An algorithm of a user's own, in which every client counts the same.
struct Own(Option<ClientRule>);

impl Algorithm for Own {
    fn name(&self) -> &str {
        "own"
    }

    fn client_rule(&self) -> Option<ClientRule> {
        self.0
    }

    fn accept(&self, server: &Broadcast, update: &Update, updates: &mut Updates) -> Result<()> {
        Ok(updates.sum(0)?.add_update(server.model, update.weights, 1)?)
    }
}

/// One with a correction and a state that no rule of the kernel has.
struct OwnCorrection(f32);

impl Algorithm for OwnCorrection {
    fn name(&self) -> &str {
        "own"
    }

    fn client_state_len(&self, _parameters: usize) -> usize {
        1
    }

    fn correction_scale(&self) -> Option<f32> {
        Some(self.0)
    }

    fn correction(&self, _: &Broadcast, turns: &[f32], offset: &mut [f32]) -> Result<()> {
        offset.fill(0.01 * turns[0]);
        Ok(())
    }

    fn next_state(&self, _: &Broadcast, _: &Update, turns: &mut [f32]) -> Result<()> {
        turns[0] += 1.0;
        Ok(())
    }

    fn accept(&self, server: &Broadcast, update: &Update, updates: &mut Updates) -> Result<()> {
        Own(None).accept(server, update, updates)
    }
}

#[test]
fn an_algorithm_of_the_users_own_is_served_if_devices_can_follow_it() {
    fn serve<A: Algorithm + 'static>(algorithm: impl Fn() -> A) -> Result<()> {
        let setup = setup(&[]);
        let parts = || setup.simulation().unwrap().algorithm(algorithm());
        let fleet = Fleet::new(setup);
        let air = Box::new(Air(fleet.world.clone()));
        let serve =
            Serve::new_with(setup, parts(), fleet.rules.clone(), air, Arc::new(|_| {}), Some(&fleet.path()))?;
        let summary = serve.finish(|_, _| {})?;

        let mut simulation = parts().build()?;
        (0..setup.experiment().rounds).try_for_each(|_| simulation.step().map(drop))?;
        let digest = format!("{:016x}", setup.network().model().digest(simulation.weights())?);
        fleet.assert_ends_on(&summary, &digest);
        assert_ne!(digest, simulated(setup));
        Ok(())
    }
    serve(|| Own(None)).unwrap();
    serve(|| Own(Some(ClientRule::feddyn(0.2).quantized(7, 16)))).unwrap();
    serve(|| OwnCorrection(0.0)).unwrap();
    assert!(serve(|| OwnCorrection(0.5)).unwrap_err().to_string().contains("devices cannot follow own"));
}

#[test]
fn devices_get_the_best_round_of_a_run_that_patience_ends() {
    let choosing = ["data.test_fraction=0.97", "data.validation_fraction=0.01", "eval_every=1", "local.lr=2"];
    let mut fleet = Fleet::new(setup(&[&choosing[..], &["rounds=30", "keep=best", "patience=2"]].concat()));
    let summary = fleet.serve().unwrap();
    let best = summary.best_round.unwrap();
    assert!(summary.stopped_early && summary.rounds == best + 2, "{summary:?}");
    let digest = simulated(setup(&[&choosing[..], &[&format!("rounds={best}")]].concat()));
    fleet.assert_ends_on(&summary, &digest);
    assert_eq!(fleet.replayed(), digest);
}
