//! What is refused, and how.

use fedkern::tensor::View;
use fedkern::{ExactSum, FedDyn, Layer, Loss, Optimizer, Shape, Simd, Training};
use fedkern_cuda::{Error, Gpu, Round, Rule, Tape, check_model};

use crate::reference::Setup;
use crate::{Net, dense, gpu, input, launching};

const SGD: Training = Training::new(Loss::CrossEntropy, Optimizer::sgd(0.1));

#[test]
fn a_gpu_that_is_not_there_is_an_error_on_any_machine() {
    let error = Gpu::open(usize::MAX).unwrap_err();
    assert!(matches!(error, Error::NoDriver | Error::NoDevice { .. } | Error::Driver { .. }), "{error}");
}

/// Models that have no PTX, and what the refusal calls the cause.
fn without_ptx() -> Vec<(Net, &'static str)> {
    let line = |layer| Net::new(&[input(&[2, 6]), layer]);
    vec![(line(Layer::gru(3)), "`gru`"), (line(Layer::lstm(3).frozen()), "`lstm`")]
}

#[test]
fn a_layer_without_ptx_is_refused_by_name() {
    for (net, name) in without_ptx() {
        let refusal = check_model(&net.model()).unwrap_err();
        assert_eq!(refusal.to_string(), format!("the layer {name} does not run on the GPU"));
    }
}

#[test]
#[ignore = "needs a GPU or the emulator"]
fn no_network_is_planned_for_a_layer_without_ptx() {
    for (net, name) in without_ptx() {
        let model = net.model();
        let empty = View::new(&[], Shape::new([0, model.input_shape().len()])).unwrap();
        let refusal = Tape::forward(&gpu(), &model, &net.weights, &[empty], None).unwrap_err();
        assert!(refusal.to_string().contains(name), "{refusal}");
    }
}

#[test]
#[ignore = "needs a GPU or the emulator"]
fn running_out_of_memory_gives_the_sizes_and_leaves_the_gpu_usable() {
    let (net, rule) =
        (Net::new(&[input(&[999]), Layer::linear(1000)]), Rule::FedDyn(FedDyn::new(0.1).unwrap()));
    let (gpu, mut sizes) = (gpu(), vec![0; 1_000_000]);
    sizes[0] = 1;
    let message = Setup::new(net, SGD, rule, &sizes).upload(&gpu).unwrap_err().to_string();
    assert!(
        message.starts_with("out of GPU memory for the state of all clients: 4000000000000 bytes"),
        "{message}"
    );
    Setup::new(dense(), SGD, rule, &[2]).upload(&gpu).unwrap();
}

#[test]
#[ignore = "needs a GPU or the emulator"]
fn a_wave_ends_where_a_grid_does() {
    let setup = Setup::new(Net::new(&[input(&[1]), Layer::linear(2)]), SGD, Rule::FedAvg, &vec![1; 70_000]);
    assert_eq!(setup.upload(&gpu()).unwrap().wave_len(), 65_535);
    Setup { wave: usize::MAX, ..Setup::new(dense(), SGD, Rule::FedAvg, &[2]) }.on_both_paths(|mut twins| {
        assert!(twins.clients.wave_len() <= 65_535);
        twins.round(&[0]);
    });
}

#[test]
#[ignore = "needs a GPU or the emulator"]
fn a_freed_wave_comes_back_with_the_next_round() {
    Setup::new(dense(), SGD, Rule::Scaffold, &[2, 3]).on_both_paths(|mut twins| {
        for _ in 0..2 {
            twins.clients.free_wave().unwrap();
            assert_eq!(twins.clients.wave_len(), 0);
            twins.round(&[0, 1]);
            assert_eq!(twins.clients.wave_len(), 2);
        }
    });
}

#[test]
#[ignore = "needs a GPU or the emulator"]
fn whatever_would_send_a_kernel_astray_is_refused() {
    let refusal = |change: fn(&mut Setup)| {
        let mut setup = Setup::new(dense(), SGD, Rule::FedAvg, &[2, 3]);
        change(&mut setup);
        setup.upload(&gpu()).unwrap_err()
    };
    assert!(matches!(
        refusal(|setup| setup.targets[4] = 3.0),
        Error::Kernel(fedkern::Error::Label { row: 4, .. })
    ));
    assert!(matches!(
        refusal(|setup| setup.rows[1][0] = 5),
        Error::Kernel(fedkern::Error::Boundaries { from: 5, .. })
    ));

    let gpu = Gpu::open_unchecked(0).unwrap();
    let mut twins = Setup::new(dense(), SGD, Rule::Scaffold, &[2, 3]).start(&gpu);
    let (theta, clients) = (&twins.model, &mut twins.clients);
    let mut sums =
        [(); 2].map(|()| ExactSum::new(Simd::best(), vec![0; ExactSum::memory_len(theta.len())]).unwrap());
    let round = Round::new(0, 1, theta).with_control(theta);
    for (round, cohort, count) in [
        (round, &[0, 2][..], 2),
        (round, &[1, 1], 2),
        (round, &[0], 1),
        (Round::new(0, 1, theta), &[0], 2),
        (Round::new(0, 1, &theta[1..]).with_control(theta), &[0], 2),
    ] {
        assert!(matches!(clients.train(&round, cohort, &mut sums[..count]), Err(Error::Kernel(_))));
    }
    assert!(clients.set_state(0, &[0.0]).is_err() && clients.state(2).is_err());
    assert!(clients.data().evaluate(&crate::cnn().model(), theta, &[0]).is_err());
    assert_eq!(gpu.launches(), 0);
}

#[test]
#[ignore = "needs a GPU or the emulator"]
fn clients_can_move_between_threads() {
    let gpu = launching();
    let mut twins = Setup::new(dense(), SGD, Rule::FedAvg, &[2, 3]).start(&gpu);
    twins.round(&[0, 1]);
    let other = twins.setup.upload(&gpu).unwrap();
    std::thread::spawn(move || drop(other)).join().unwrap();
    std::thread::spawn(move || twins.round(&[0, 1])).join().unwrap();
    Setup::new(dense(), SGD, Rule::FedAvg, &[1]).upload(&gpu).unwrap();
}
