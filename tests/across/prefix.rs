//! Keeping a frozen prefix's outputs changes no result.

use fedkern_runtime::{Options, Size};
use proptest::prelude::*;
use proptest::sample::select;

use crate::{cases, digits, simulate};

/// Each takes an image of any size from 2×2 on, and leaves one.
const IMAGE_LAYERS: &[&str] = &[
    "{ type = 'conv2d', out = 2, kernel = 3, padding = 1, frozen = true }",
    "{ type = 'conv2d', out = 3, kernel = 1, frozen = true }, { type = 'relu' }",
    "{ type = 'conv2d', out = 2, kernel = 1, frozen = true }, { type = 'group_norm', groups = 1, frozen = true }",
    "{ type = 'conv2d', out = 2, kernel = 1 }",
    "{ type = 'tanh' }",
    "{ type = 'batch_norm' }",
    "{ type = 'batch_norm', eps = 0.5, frozen = true }, { type = 'hardswish' }",
    "{ type = 'residual', branches = [[{ type = 'batch_norm', eps = 1, frozen = true }], []] }",
    "{ type = 'residual', branches = [[{ type = 'batch_norm', eps = 2 }], [{ type = 'dropout', p = 0.2 }], []] }",
    "{ type = 'channels_last' }, { type = 'dropout', p = 0.1 }, { type = 'channels_first' }",
    "{ type = 'dropout', p = 0.2 }",
];
/// Each takes an image, and may flatten it.
const ENDS: &[&str] = &[
    "{ type = 'relu' }",
    "{ type = 'global_avg_pool' }",
    "{ type = 'flatten' }, { type = 'linear', out = 6, frozen = true }, { type = 'reshape', shape = [2, 3] }, \
     { type = 'dropout', p = 0.2 }, { type = 'gru', out = 2 }",
    "{ type = 'flatten' }, { type = 'linear', out = 5, frozen = true }, { type = 'dropout', p = 0.3 }",
    "{ type = 'flatten' }, { type = 'linear', out = 5 }",
    "{ type = 'parallel', frozen = true, branches = [[{ type = 'conv2d', out = 1, kernel = 2 }], []] }",
    "{ type = 'parallel', branches = [[{ type = 'dropout', p = 0.1 }], [{ type = 'conv2d', out = 1, kernel = 2 }]] }",
];

fn image_layers() -> impl Strategy<Value = String> {
    prop::collection::vec(select(IMAGE_LAYERS), 0..3)
        .prop_map(|layers| layers.iter().map(|layer| format!("{layer}, ")).collect())
}

fn tower() -> impl Strategy<Value = String> {
    (image_layers(), select(ENDS)).prop_map(|(layers, end)| layers + end)
}

/// Towers on the same image, or on a channel each.
fn towers() -> impl Strategy<Value = String> {
    (prop::collection::vec(tower(), 1..4), any::<bool>()).prop_map(|(towers, is_split)| {
        let count = towers.len();
        let branches = format!("branches = [[{}]]", towers.join("], ["));
        if !is_split {
            return format!("{{ type = 'parallel', {branches} }}");
        }
        let channels = format!("{{ type = 'conv2d', out = {count}, kernel = 2, frozen = true }}");
        let splits = Vec::from_iter(0..=count);
        format!("{channels}, {{ type = 'parallel', splits = {splits:?}, {branches} }}")
    })
}

proptest! {
    #![proptest_config(cases(90))]

    #[test]
    fn any_budget_gives_the_results_of_none(
        start in image_layers(),
        middle in prop_oneof![1 => tower(), 3 => towers()],
        dropout in select(&["", "{ type = 'dropout', p = 0.1 },"]),
        training in select(&["local.epochs=2", "local.clip=0.5", "local.micro_batch=3", "algorithm.name=fedavg"]),
        budget in select(&[20_000, 1 << 30]),
        threads in 1..4_usize,
    ) {
        let head = format!("{{ type = 'flatten' }}, {dropout} {{ type = 'linear', out = 10 }}");
        let layers = format!("model.layers = [{start} {middle}, {head}]");
        let setup = digits(&[&layers, training, "clients.count=6", "clients.per_round=3", "local.lr=0.01"]);
        let results = |budget, threads: usize| {
            let mut options = Options::default();
            options.state_memory = Some(Size(budget));
            options.threads = threads.try_into().unwrap();
            let mut simulation = simulate(&setup, options);
            let train = &setup.data().train;
            let scores = [train, train].map(|set| simulation.evaluate(set).unwrap());
            (simulation.weights().to_vec(), scores, simulation.evaluate_clients().unwrap())
        };
        prop_assert_eq!(results(budget, threads), results(0, 1));
    }
}

#[test]
fn each_dataset_is_scored_on_its_own_rows() {
    let setup = digits(&[crate::TOWERS]);
    let (train, test) = (&setup.data().train, setup.data().test.as_ref().unwrap());
    let scores = |budget| {
        let mut options = Options::default();
        options.state_memory = Some(Size(budget));
        let mut simulation = simulate(&setup, options);
        [test, test, train, test].map(|set| simulation.evaluate(set).unwrap())
    };
    assert_eq!(scores(1 << 30), scores(0));
}
