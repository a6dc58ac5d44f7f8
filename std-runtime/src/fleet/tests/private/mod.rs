//! A private fleet's rounds: who is asked, what an update can weigh, and the noise.

mod secret;

use std::sync::atomic::AtomicBool;

use fedkern::link::Action;
use fedkern::link::wire::{Field, Message};

use super::clipped::{float_payload, forge_updates};
use super::*;
use crate::base::Error;
use crate::experiment::Guarantee;
use crate::fleet::DeviceList;
use crate::folder::Metrics;
use crate::round::Privacy;

/// Each of six clients is drawn for a third of the rounds.
const PRIVATE: [&str; 5] = [
    "algorithm={name='fedavg'}",
    "privacy.clip=0.5",
    "privacy.noise=2",
    "clients.count=6",
    "clients.per_round=2",
];
/// No update has a change, so a round's is its noise: 650 draws of deviation 2 · 0.5 / 2.
const ONLY_NOISE: [&str; 2] = ["local.lr=0", WIDE];
const DEVIATION: f64 = 0.5;
/// What a coordinator without rows must be told.
const DESCRIBED: [&str; 3] =
    ["data.shape=[1,8,8]", "data.normalize=none", "data.classes=[0,1,2,3,4,5,6,7,8,9]"];
const SECRET_FILE: &str = "checkpoint/secret";

fn private_setup(overrides: &[&str]) -> &'static Setup {
    setup(&[&PRIVATE[..], overrides].concat())
}

/// Its secret comes from the system.
fn fresh(setup: &'static Setup) -> Fleet {
    let mut fleet = Fleet::new(setup);
    fleet.rules.min_answers = 0;
    fleet.rules.deadline = Duration::from_secs(30);
    fleet.rules.linger = Duration::from_secs(5);
    fleet
}

/// Has a fleet die before its first frame, and gives it a secret of 32 such bytes, so that the test repeats.
fn seeded(mut fleet: Fleet, byte: u8) -> Fleet {
    fleet.world().fails_at = Some(0);
    assert!(fleet.serve().is_err());
    fs::write(fleet.path().join(SECRET_FILE), secret_file(byte)).unwrap();
    fleet
}

fn secret_file(byte: u8) -> Vec<u8> {
    [&[byte; 32][..], &crc32fast::hash(&[byte; 32]).to_le_bytes()].concat()
}

fn clients_of(report: &RoundReport) -> Vec<u32> {
    report.outcomes.iter().map(|outcome| outcome.client).collect()
}

fn saved_weights(fleet: &Fleet) -> Vec<f32> {
    SavedModel::open(fleet.path().join(SavedModel::FILE)).unwrap().network.weights().into()
}

fn distance(from: &[f32], to: &[f32]) -> f64 {
    from.iter().zip(to).map(|(from, to)| f64::from(to - from).powi(2)).sum::<f64>().sqrt()
}

/// A tenth is 3.6 standard errors of the deviation of 650 draws.
fn assert_apart_by(from: &[f32], to: &[f32], deviation: f64) {
    let found = distance(from, to) / (from.len() as f64).sqrt();
    assert!((found / deviation - 1.0).abs() < 0.1, "{found}, not {deviation}");
}

fn was_offered(board: &Board, number: u32) -> bool {
    board.log.iter().any(|entry| matches!(entry, Ok(Action::Offered { round, .. }) if *round == number))
}

#[test]
fn a_round_goes_to_its_cohort_alone_even_if_none_of_that_answers() {
    let setup = private_setup(&["rounds=24"]);
    let mut cohorts = Vec::new();
    seeded(fresh(setup), 1).serve_with(|report, _| cohorts.push(clients_of(report))).unwrap();
    // 144 draws at a third: the mean is 48, and the deviation 5.7.
    assert!((31..=65).contains(&cohorts.concat().len()), "{cohorts:?}");
    assert!(cohorts.iter().any(Vec::is_empty) && cohorts.iter().any(|cohort| cohort.len() > 2));

    let is_on = |client: &u32| *client >= 3;
    assert!(cohorts[1..].iter().any(|cohort| !cohort.is_empty() && !cohort.iter().any(is_on)));
    let mut fleet = seeded(fresh(setup), 1);
    let outcome = fleet.serve_with(|report, world| {
        let cohort = &cohorts[report.round as usize - 1];
        assert_eq!(clients_of(report), *cohort);
        for board in world.boards.iter_mut() {
            let takes_part = board.is_on && cohort.contains(&board.number);
            assert_eq!(was_offered(board, report.round), takes_part);
            assert_eq!(report.accepted().any(|outcome| outcome.client == board.number), takes_part);
            board.is_on = is_on(&board.number);
        }
    });
    outcome.unwrap();
    assert!(!fleet.noted("open to all"));
}

#[test]
fn a_round_has_its_noise_whoever_is_there() {
    let keys = [&PRIVATE[..], &ONLY_NOISE, &DESCRIBED, &["rounds=1"]].concat();
    let with_rows = setup(&keys);
    let without_rows = Setup::for_coordinator(experiment(&[&keys[..], &["data.train=nowhere.csv"]].concat()));
    let without_rows = &*Box::leak(Box::new(without_rows.unwrap()));
    let epsilon = with_rows.simulation().unwrap().build().unwrap().step().unwrap().epsilon;

    let mut sizes = Vec::new();
    for (byte, coordinator, listed) in
        [(1, with_rows, 6), (2, without_rows, 6), (3, with_rows, 1), (4, without_rows, 1)]
    {
        let mut fleet = fresh(with_rows);
        let ids = String::from_iter((0..listed).map(|client| format!("{}\n", DeviceId::of_client(client))));
        fleet.rules.devices = Some(DeviceList::parse(format!("id\n{ids}").into()).unwrap());
        fleet.setup = coordinator;
        let mut fleet = seeded(fleet, byte);
        let outcome = fleet.serve_with(|report, _| {
            assert_eq!(report.epsilon, epsilon);
            sizes.push(report.outcomes.len());
        });
        outcome.unwrap();
        assert_apart_by(with_rows.network().weights(), &saved_weights(&fleet), DEVIATION);
    }
    assert!(sizes.contains(&0) && sizes.iter().any(|&size| size > 0), "{sizes:?}");
}

#[test]
fn a_retirement_changes_no_other_client_s_draws() {
    let setup = private_setup(&["rounds=10"]);
    let cohorts = |retires: bool| {
        let mut cohorts = Vec::new();
        let outcome = seeded(fresh(setup), 1).serve_with(|report, world| {
            cohorts.push(clients_of(report));
            if retires && report.round == 1 {
                world.boards[0].client.retire();
            }
        });
        outcome.unwrap();
        cohorts.split_off(5)
    };
    let mut expected = cohorts(false);
    assert!(expected.concat().contains(&0));
    expected.iter_mut().for_each(|cohort| cohort.retain(|&client| client != 0));
    assert_eq!(cohorts(true), expected);
}

#[test]
fn an_empty_cohort_closes_at_once_but_not_after_a_stop() {
    // The only device is drawn for one round in 1,000.
    let keys = [&PRIVATE[..], &DESCRIBED].concat();
    let rare = ["data.train=nowhere.csv", "clients.count=1000", "clients.per_round=1"];
    let mut fleet = fresh(setup(&keys));
    fleet.setup =
        Box::leak(Box::new(Setup::for_coordinator(experiment(&[&keys[..], &rare].concat())).unwrap()));
    fleet.rules.wait_for = Some(1);
    let fleet = seeded(fleet, 1);

    let air = Box::new(Air(fleet.world.clone()));
    let serve = Serve::resume(fleet.setup, fleet.rules.clone(), air, Arc::new(|_| {}), fleet.path()).unwrap();
    let stop = Arc::new(AtomicBool::new(false));
    let mut ends = Vec::new();
    let outcome = serve.stop_on(stop.clone()).finish(|report, _| {
        ends.push(fleet.world().now);
        stop.store(report.round == 2, std::sync::atomic::Ordering::Relaxed);
    });
    assert!(matches!(outcome, Err(Error::Stopped { round: 2, .. })), "{outcome:?}");
    assert_eq!(ends[0], ends[1]);
}

#[test]
fn a_device_that_lies_and_repeats_itself_counts_once_and_within_the_bound() {
    let setup = private_setup(&["local.lr=0", "privacy.noise=1e-6", "clients.per_round=6", "rounds=1"]);
    let mut fleet = seeded(fresh(setup), 1);
    let boast = |fields: Fields| fields.with(Field::Rows, u32::MAX).with(Field::Steps, 1_u8);
    forge_updates(&fleet, move |_, fields| Some((boast(fields), float_payload(1e5, 50))));
    let repeat = |flight: Flight| {
        let is_update = flight.is_up && parsed(&flight.frame).head.message == Message::Update;
        vec![flight; if is_update { 3 } else { 1 }]
    };
    fleet.world().attacker = Some(Box::new(repeat));
    fleet.serve_with(|report, _| assert_eq!(report.accepted().count(), 6)).unwrap();
    let moved = distance(setup.network().weights(), &saved_weights(&fleet));
    assert!((moved - 0.5 / 6.0).abs() < 1e-5, "{moved}");
}

#[test]
fn rounds_with_only_bad_updates_have_their_noise_and_do_not_end_the_run() {
    let alone = ["clients.count=1", "clients.per_round=1", "rounds=4"];
    let setup = private_setup(&alone);
    let mut fleet = seeded(fresh(setup), 1);
    forge_updates(&fleet, |_, fields| Some((fields, float_payload(f32::NAN, 50))));
    let summary = fleet.serve().unwrap();
    assert_eq!(summary.rejected, 4);

    let mut declining = seeded(fresh(setup), 1);
    declining.world().boards[0].declines = true;
    assert_eq!(declining.serve().unwrap().digest, summary.digest);
    assert_ne!(saved_weights(&fleet), setup.network().weights());
}

#[test]
fn first_come_claims_no_amplification_and_stays_as_it_began() {
    let last_epsilon = |setup: &Setup| {
        let mut simulation = setup.simulation().unwrap().build().unwrap();
        (0..3).map(|_| simulation.step().unwrap().epsilon).last().unwrap()
    };
    let cases = [
        (true, last_epsilon(private_setup(&["clients.per_round=6"]))),
        (false, last_epsilon(private_setup(&[]))),
    ];
    assert!(cases[0].1 > cases[1].1);
    for (first_come, epsilon) in cases {
        let mut fleet = fresh(private_setup(&[]));
        fleet.rules.first_come = first_come;
        let summary = fleet.serve_with(|report, _| assert!(!first_come || report.accepted().count() == 2));
        assert_eq!(summary.unwrap().epsilon, epsilon);
        assert!(fleet.noted(&format!("spends an epsilon of {} at", Guarantee::rounded_up(epsilon.unwrap()))));

        fleet.rules.first_come = !first_come;
        let error = fleet.serve().unwrap_err().to_string();
        assert!(error.contains("sampling rate of 1") && error.contains("`--first-come`"), "{error}");
    }
}

#[test]
fn first_come_finds_the_noise_for_a_rate_of_one() {
    let keys = ["algorithm={name='fedavg'}", "privacy={clip=1,epsilon=4}", "clients.per_round=1"];
    let mut fleet = fresh(setup(&keys));
    fleet.rules.first_come = true;
    let summary = serde_json::to_value(fleet.serve().unwrap()).unwrap();
    let everyone = setup(&[keys[0], keys[1]]).uplink.privacy.as_ref().unwrap();
    assert_eq!(summary["privacy"]["noise"].as_f64(), Some(everyone.noise));
    assert!((3.99..=4.0).contains(&summary["epsilon"].as_f64().unwrap()));
}

#[test]
fn noise_from_devices_gets_no_more_and_no_bound_and_no_loss_is_shown() {
    let everyone = ["privacy.where=device", "clients.count=4", "clients.per_round=4", "rounds=1"];
    let setup = private_setup(&[&everyone[..], &["privacy.noise=1e-6", "local.lr=0"]].concat());
    let mut fleet = seeded(fresh(setup), 1);
    forge_updates(&fleet, |_, fields| Some((fields, float_payload(100.0, 50))));
    fleet.serve().unwrap();
    let start = setup.network().weights();
    for (start, saved) in start.iter().zip(saved_weights(&fleet)) {
        assert!((saved - (start + (100.0 - start) / 4.0)).abs() < 1e-4);
    }

    let setup = private_setup(&[&everyone[..], &["rounds=2"]].concat());
    let mut fleet = seeded(fresh(setup), 1);
    fleet.world().boards.iter_mut().for_each(|board| board.declines = true);
    fleet.serve().unwrap();
    assert_eq!(saved_weights(&fleet), setup.network().weights());

    let mut fleet = seeded(fresh(setup), 1);
    let summary = fleet.serve().unwrap();
    let rows = Metrics::read(&fleet.path()).unwrap();
    assert!(rows.iter().all(|row| row.accepted == 4 && row.train_loss.is_none()), "{rows:?}");
    assert!(summary.samples_trained == 0 && !fleet.noted("protects nobody") && !fleet.noted("plain link"));
    assert!(!fs::read_to_string(fleet.path().join("report.html")).unwrap().contains("NaN"));
}

#[test]
fn a_program_s_own_privacy_and_attack_are_held_to_the_same_rules() {
    let fleet = Fleet::new(setup(&["algorithm={name='fedavg'}"]));
    let out = fleet.path().join("run");
    let start = |parts| {
        let air = Box::new(Air(fleet.world.clone()));
        Serve::new_with(fleet.setup, parts, fleet.rules.clone(), air, Arc::new(|_| {}), Some(&out))
    };
    let parts = || fleet.setup.simulation().unwrap();
    let privacy = Privacy { clip: Some(1.0), noise: Some(1.0), ..Privacy::default() };
    let error = start(parts().privacy(privacy, 3)).unwrap_err().to_string();
    assert!(error.contains("`--min-answers` is 1, but must be 0"), "{error}");
    let attack = experiment(&["attack={share=0.4,kind='sign_flip'}"]).attack;
    assert!(start(parts().attack(attack)).unwrap_err().to_string().starts_with("`attack`"));
    assert!(!out.exists());
}

#[test]
fn only_a_plain_link_is_noted() {
    for is_sealed in [false, true] {
        let fleet = fresh(private_setup(&["rounds=1"]));
        let mut fleet = if is_sealed { fleet.sealed() } else { fleet };
        fleet.serve().unwrap();
        assert!(fleet.noted("publish neither the logs nor") && !fleet.noted("protects nobody"));
        assert_eq!(fleet.noted("a plain link shows each update"), !is_sealed);
    }
}

#[test]
fn only_a_scaling_from_the_rows_is_noted() {
    for (overrides, is_noted) in
        [(&["rounds=1"][..], true), (&["rounds=1", "data.mean=4", "data.std=6"], false)]
    {
        let mut fleet = fresh(private_setup(overrides));
        fleet.serve().unwrap();
        assert_eq!(fleet.noted("computed from the rows"), is_noted);
    }
}
