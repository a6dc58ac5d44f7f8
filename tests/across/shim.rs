//! The shim's promises.

use fedkern::{Loss, Optimizer, Training};
use fedkern_runtime::experiment::LayerSpec;
use fedkern_runtime::ndarray::{ArrayD, array};
use fedkern_runtime::shim::{KeyedOptimizer, NetworkModule, Shim, ShimLearner};
use fedkern_runtime::{Device, Error, Network, Options, Simulation};

use crate::{TOWERS, digits, simulate};

fn linear(out: usize, seed: u64) -> Shim<NetworkModule> {
    let layers: [LayerSpec; 1] = [LayerSpec::linear(out)];
    Shim::of_network(Network::new(&[2], &layers, seed).unwrap()).unwrap()
}

fn x() -> ArrayD<f32> {
    array![[1.0, 2.0]].into_dyn()
}

#[test]
fn pending_callbacks_accumulate_into_one_optimiser_call() {
    let (mut shim, mut calls) = (linear(1, 0), Vec::new());
    shim.set_weights(&[3.0, 4.0, 5.0]).unwrap();
    let ((output, first), (_, second)) =
        (shim.begin_update(&[x().view()]).unwrap(), shim.begin_update(&[x().view()]).unwrap());
    assert_eq!(output, array![[16.0]].into_dyn());
    assert_eq!(second(array![[1.0]].into_dyn().view()).unwrap(), [array![[3.0, 4.0]].into_dyn()]);
    first(array![[10.0]].into_dyn().view()).unwrap();

    let mut record = |id, weights: &mut [f32], gradient: &mut [f32]| {
        calls.push((id, weights.to_vec(), gradient.to_vec()));
        weights.fill(7.0);
        Ok(())
    };
    assert!(shim.finish_update(&mut |_, _: &mut [f32], _: &mut [f32]| Err(Error::custom("no"))).is_err());
    shim.finish_update(&mut record).unwrap();
    shim.finish_update(&mut record).unwrap();
    assert_eq!(
        calls,
        [(shim.id(), vec![3.0, 4.0, 5.0], vec![11.0, 22.0, 11.0]), (shim.id(), vec![7.0; 3], vec![0.0; 3])]
    );
}

#[test]
fn without_parameters_the_optimiser_is_not_called() {
    let mut shim = Shim::of_network(Network::new(&[2], &[LayerSpec::relu()], 0).unwrap()).unwrap();
    shim.finish_update(&mut |_, _: &mut [f32], _: &mut [f32]| Err(Error::custom("called"))).unwrap();
}

#[test]
fn a_gradient_of_the_wrong_shape_is_refused() {
    let shim = linear(1, 0);
    let refusal = shim.begin_update(&[x().view()]).unwrap().1(x().view()).unwrap_err();
    assert_eq!(refusal.to_string(), "the output's gradient has the shape [1, 2], but [1, 1] is needed");
}

#[test]
fn a_copy_is_deep_and_has_a_new_id() {
    let shim = linear(1, 0);
    let mut copy = shim.copy();
    assert!(copy.id() != shim.id() && copy.weights() == shim.weights());
    copy.set_weights(&[0.0; 3]).unwrap();
    assert_ne!(copy.weights(), shim.weights());
}

#[test]
fn dropout_follows_the_network_s_seed_and_changes_with_each_pass() {
    let ones = ArrayD::ones(vec![1, 64]);
    let masks = |seed| {
        let network = Network::new(&[64], &[LayerSpec::dropout(0.5)], seed).unwrap();
        let shim = Shim::of_network(network).unwrap();
        [(); 2].map(|()| shim.begin_update(&[ones.view()]).unwrap().0)
    };
    assert_eq!(masks(1), masks(1));
    assert_ne!(masks(1)[0], masks(1)[1]);
    assert_ne!(masks(1)[0], masks(2)[0]);
}

#[test]
fn a_failed_move_leaves_the_model_usable() {
    let mut shim = linear(1, 0);
    let before = shim.predict(&[x().view()]).unwrap();
    assert!(matches!(shim.to_device(Device::Cuda(999)), Err(Error::Device { .. })));
    assert_eq!((shim.device(), shim.predict(&[x().view()]).unwrap()), (Device::Cpu, before));
}

#[test]
fn bytes_load_whole_or_not_at_all() {
    let (mut saved, mut same_size, mut wider) = (linear(1, 1), linear(1, 2), linear(3, 2));
    saved.config_mut().insert("note", "kept").unwrap();
    let (bytes, before) = (saved.to_bytes().unwrap(), wider.to_bytes().unwrap());
    same_size.from_bytes(&bytes).unwrap();
    assert_eq!((same_size.weights(), same_size.config()), (saved.weights(), saved.config()));

    let refusal = wider.from_bytes(&bytes).unwrap_err().to_string();
    assert!(["0.weight", "[1, 2]", "[3, 2]"].iter().all(|part| refusal.contains(part)), "{refusal}");
    assert!(wider.from_bytes(&before[..before.len() - 1]).is_err());
    assert_eq!(wider.to_bytes().unwrap(), before);
}

#[test]
fn a_federation_through_the_shim_ends_on_the_trainer_s_bits() {
    let setup = digits(&[TOWERS, "local.momentum=0.9", "local.keep_state=true"]);
    let (network, data) = (setup.network(), &setup.data().train);
    let shim = Shim::of_network(network.clone()).unwrap();
    let learner = ShimLearner::new(&shim, data.shape(), setup.experiment().training().unwrap()).unwrap();
    let builder = Simulation::builder(learner, &shim.weights(), data.clone(), setup.clients().clone());
    let mut through_shim =
        builder.algorithm(fedkern::FedDyn::new(0.05).unwrap()).per_round(5).build().unwrap();
    for _ in 0..3 {
        through_shim.step().unwrap();
    }
    let mut direct = simulate(&setup, Options::default());
    assert_eq!(through_shim.weights(), direct.weights());
    assert_eq!(through_shim.evaluate(data).unwrap(), direct.evaluate(data).unwrap());
}

#[test]
fn personal_layers_keep_their_names_behind_a_shim_which_no_federation_takes() {
    let step = |first: LayerSpec| {
        let mut shim =
            Shim::of_network(Network::new(&[2], &[first, LayerSpec::linear(1)], 0).unwrap()).unwrap();
        let (output, backward) = shim.begin_update(&[x().view()]).unwrap();
        backward(output.view()).unwrap();
        shim.finish_update(&mut KeyedOptimizer::new(Optimizer::sgd(0.1))).unwrap();
        shim
    };
    let personal = step(LayerSpec::linear(3).personal());
    assert_eq!(personal.weights(), step(LayerSpec::linear(3)).weights());
    let refusal =
        ShimLearner::new(&personal, &[2], Training::new(Loss::Mse, Optimizer::sgd(0.1))).unwrap_err();
    assert!(refusal.to_string().contains("`personal`"), "{refusal}");
}
