//! Pipelines end on the bits of plain training.

use fedkern::{Loss, Optimizer, Training};
use fedkern_runtime::data::Dataset;
use fedkern_runtime::learner::NetworkLearner;
use fedkern_runtime::ndarray::{Array1, Array2};
use fedkern_runtime::partition::Partition;
use fedkern_runtime::pipeline::{PipelineLearner, Schedule, ScheduleKind};
use fedkern_runtime::{Error, Options, Simulation};

use crate::{TOWERS, digits, simulate};

#[test]
fn both_schedules_equal_plain_training_with_uneven_chunks_dropout_and_clipping() {
    // 180 rows in batches of 22 leave a last batch of 4, so some of its chunks are empty.
    let central = [
        TOWERS,
        "algorithm.name=central",
        "local.batch=22",
        "local.clip=0.5",
        "local.momentum=0.9",
        "rounds=2",
    ];
    let setup = digits(&central);
    let plain = simulate(&setup, Options::default());
    assert_ne!(plain.weights(), setup.network().weights());
    let layouts = [
        ("1f1b", 1, 1),
        ("1f1b", 2, 3),
        ("1f1b", 8, 5),
        ("dualpipev", 1, 3),
        ("dualpipev", 2, 4),
        ("dualpipev", 4, 9),
    ];
    for (schedule, ranks, chunks) in layouts {
        let pipeline =
            format!("pipeline = {{ schedule = \"{schedule}\", ranks = {ranks}, chunks = {chunks} }}");
        let piped = simulate(&digits(&[&central[..], &[&pipeline]].concat()), Options::default());
        assert_eq!(piped.weights(), plain.weights(), "{pipeline}");
    }
}

#[test]
fn a_pipeline_keeps_personal_layers_in_any_stage_as_plain_training_does() {
    let layers = "model.layers = [{ type = 'flatten' }, { type = 'linear', out = 7, personal = true }, \
                  { type = 'linear', out = 6 }, { type = 'linear', out = 5, personal = true }, { type = 'linear', out = 10 }]";
    let setup = digits(&[layers, "rounds=2"]);
    let plain = NetworkLearner::new(setup.network().clone(), setup.experiment().training().unwrap()).unwrap();
    let learner =
        PipelineLearner::new(plain, Schedule::new(ScheduleKind::OneForwardOneBackward, 2, 3).unwrap())
            .unwrap();
    let builder = Simulation::builder(
        learner,
        setup.network().weights(),
        setup.data().train.clone(),
        setup.clients().clone(),
    );
    let mut piped = builder.algorithm(fedkern::FedDyn::new(0.05).unwrap()).per_round(5).build().unwrap();
    piped.step().unwrap();
    piped.step().unwrap();
    assert_eq!(piped.weights(), simulate(&setup, Options::default()).weights());
}

#[test]
fn an_error_in_one_rank_stops_them_all() {
    let setup = digits(&[TOWERS]);
    // Only the last stage looks at labels, and this one is in the last chunk.
    let labels = Array1::from_shape_fn(16, |row| if row == 15 { 10 } else { 0 });
    let data = Dataset::classification(&Array2::<f32>::zeros((16, 64)), &labels).unwrap();
    let training = Training::new(Loss::CrossEntropy, Optimizer::sgd(0.1)).batch(16).shuffle(false);
    for kind in [ScheduleKind::OneForwardOneBackward, ScheduleKind::DualPipeV] {
        let plain = NetworkLearner::new(setup.network().clone(), training).unwrap();
        let learner = PipelineLearner::new(plain, Schedule::new(kind, 4, 8).unwrap()).unwrap();
        let clients = Partition::Iid.assign(&data, 1, 0).unwrap();
        let mut simulation =
            Simulation::builder(learner, setup.network().weights(), data.clone(), clients).build().unwrap();
        assert!(matches!(simulation.step(), Err(Error::Kernel(fedkern::Error::Label { label: 10.0, .. }))));
    }
}
