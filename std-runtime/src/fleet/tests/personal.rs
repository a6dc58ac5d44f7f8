//! Personal layers, class weights and the cosine schedule.

use fedkern::link::wire::Message;
use fedkern::link::{Action, Status};

use super::*;

/// The personal layer lies between shared ones.
const LAYERS: &str = r#"model.layers = [
  { type = "max_pool2d", kernel = 4 }, { type = "flatten" }, { type = "linear", out = 3 },
  { type = "linear", out = 3, personal = true }, { type = "tanh" }, { type = "linear", out = 10 },
]"#;
const LIST: &str = "local.class_weights=[1,2,3,1,2,3,1,2,3,0.5]";

fn personal(overrides: &[&str]) -> &'static Setup {
    setup(&[&[LAYERS], overrides].concat())
}

/// Serves the whole run, and gives the clients that were accepted in each round.
fn serve(fleet: &mut Fleet, mut between: impl FnMut(u32, &mut World)) -> Vec<Vec<u32>> {
    let mut cohorts = Vec::new();
    let summary = fleet.serve_with(|report, world| {
        cohorts.push(Vec::from_iter(report.accepted().map(|outcome| outcome.client)));
        between(report.round, world);
    });
    summary.unwrap();
    cohorts
}

/// Checks the fleet's model and each board's own against a simulation of those cohorts.
fn assert_ends_as_simulated(fleet: &Fleet, cohorts: &[Vec<u32>]) {
    let network = fleet.setup.network();
    let mut simulation = fleet.setup.simulation().unwrap().build().unwrap();
    cohorts.iter().for_each(|cohort| drop(simulation.step_with(cohort).unwrap()));
    let shared = network.model().shared_len();
    let expected = [&simulation.weights()[..shared], &network.weights()[shared..]].concat();
    assert_eq!(SavedModel::open(fleet.path()).unwrap().network.weights(), expected);
    for (client, board) in (0..).zip(&fleet.world().boards) {
        let own = simulation.client_weights(client).unwrap();
        assert_eq!(board.result, network.model().digest(&own).ok(), "client {client}");
    }
}

fn fetches_of_the_start(fleet: &Fleet) -> usize {
    fleet.world().sent.iter().filter(|start| start[1] >> 5 == Message::Personal as u8).count()
}

#[test]
fn each_device_ends_on_its_simulated_clients_own_model() {
    let cases: [&[&str]; 5] = [
        &["algorithm.name=fedavg", "clients.per_round=1", "local.schedule=cosine", LIST],
        &["local.clip=1", "local.class_weights=balanced", "clients.per_round=2"],
        &["upload.levels=7", "upload.bucket=20", "local.optimizer=adam", "local.keep_state=true"],
        &["algorithm.name=scaffold", "clients.per_round=2", "local.schedule=cosine"],
        &["algorithm.name=fedprox", "upload.levels=15", "clients.per_round=2"],
    ];
    for overrides in cases {
        let mut fleet = Fleet::over(personal(&[overrides, &["rounds=4"]].concat()), 61, 0, 0.02);
        let cohorts = serve(&mut fleet, |_, world| world.boards[0].reset());
        assert!(cohorts.iter().all(|cohort| !cohort.is_empty()), "{overrides:?}");
        assert_ends_as_simulated(&fleet, &cohorts);
    }
}

#[test]
fn a_device_with_personal_layers_may_lose_power_at_any_step() {
    for overrides in [&["algorithm.name=fedavg"], &["upload.levels=15"]] {
        let setup = personal(&[&overrides[..], &["rounds=2", "clients.count=1"]].concat());
        let mut undisturbed = Fleet::new(setup);
        let cohorts = serve(&mut undisturbed, |_, _| {});
        let steps = undisturbed.world().boards[0].chip.get().steps;
        for step in 0..steps {
            let mut fleet = Fleet::new(setup);
            fleet.world().boards[0].chip.get().fails_at = Some(step);
            serve(&mut fleet, |_, _| {});
            assert_ends_as_simulated(&fleet, &cohorts);
        }
    }
}

#[test]
fn personal_weights_count_only_with_their_update() {
    let mut fleet = Fleet::new(personal(&["rounds=4"]));
    fleet.rules.deadline = Duration::from_secs(30);
    let cohorts = serve(&mut fleet, |round, world| {
        let holds_up = |board, frame: &[u8]| board == 0 && frame[1] >> 5 == Message::Update as u8;
        world.meddler = None;
        if round % 2 == 1 {
            world.meddler = Some(Box::new(move |board, frame| (!holds_up(board, &frame)).then_some(frame)));
        }
    });
    assert_eq!(cohorts, [&[0, 1, 2][..], &[1, 2], &[0, 1, 2], &[1, 2]]);
    assert_ends_as_simulated(&fleet, &cohorts);
    assert_eq!(fetches_of_the_start(&fleet), 3);
}

#[test]
fn a_late_joiner_starts_from_the_starting_weights() {
    let mut fleet = Fleet::new(personal(&["algorithm.name=fedavg", "rounds=4"]));
    fleet.rules.wait_for = Some(2);
    fleet.world().boards[2].is_on = false;
    let cohorts = serve(&mut fleet, |round, world| world.boards[2].is_on = round >= 2);
    assert!(!cohorts[1].contains(&2) && cohorts[3].contains(&2));
    assert_ends_as_simulated(&fleet, &cohorts);
    assert!(!fleet.world().boards[2].saw(Action::PersonalLost));
}

#[test]
fn a_wiped_device_says_so_and_takes_the_starting_weights_again() {
    let mut fleet = Fleet::new(personal(&[]));
    serve(&mut fleet, |round, world| {
        if round == 3 {
            world.boards[0].chip.get().bytes.fill(0xff);
        }
    });
    let saved = SavedModel::open(fleet.path()).unwrap().network.digest().ok();
    let world = fleet.world();
    assert!(world.boards.iter().map(|board| board.saw(Action::PersonalLost)).eq([true, false, false]));
    assert!(world.boards.iter().map(|board| board.result == saved).eq([true, false, false]));
}

#[test]
fn a_device_that_cannot_follow_declines_or_is_refused() {
    let unmarked = LAYERS.replace(", personal = true", "");
    let mut fleet = Fleet::new(personal(&["algorithm.name=fedavg", "clients.count=4", LIST]));
    fleet.rules.wait_for = Some(3);
    fleet.world().boards[1].has_store = false;
    fleet.world().boards[2] = Board::new(personal(&["algorithm.name=fedavg", "clients.count=4"]), 2, 244);
    fleet.world().boards[3] = Board::new(setup(&[&unmarked, "clients.count=4"]), 3, 244);
    assert_eq!(serve(&mut fleet, |_, _| {}), [[0]; 3]);

    let world = fleet.world();
    for (board, words) in [(1, "need a store"), (2, "class weights")] {
        let mut errors = world.boards[board].log.iter().filter_map(|entry| entry.err());
        assert!(errors.any(|error| error.to_string().contains(words)), "{:?}", world.boards[board].log);
    }
    assert!(world.boards[3].saw(Action::Refused(Status::OtherModel)));
}

#[test]
fn a_model_with_nothing_to_share_is_refused() {
    let layers = "model.layers = [{ type = 'flatten' }, { type = 'linear', out = 10, personal = true }]";
    let error = Serve::check(setup(&[layers]), &Rules::default()).unwrap_err();
    assert!(error.to_string().contains("nothing to send"), "{error}");
}
