//! Layers, losses and whole runs against PyTorch. `golden/README.md` describes the files.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

use fedkern::{LossSum, Simd};
use fedkern_runtime::experiment::{Experiment, LayerSpec, LossName};
use fedkern_runtime::ndarray::{ArrayRef, IxDyn, arr1};
use fedkern_runtime::shim::{Module, Shim};
use fedkern_runtime::weights::Tensors;
use fedkern_runtime::{Network, Setup};
use safetensors::{Dtype, SafeTensors};

const TOLERANCE: f32 = 2e-5;

/// Every case in a folder. There must be at least as many as were made.
fn cases(folder: &str, at_least: usize) -> Vec<PathBuf> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("golden").join(folder);
    let paths = Vec::from_iter(fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()));
    assert!(paths.len() >= at_least);
    paths
}

fn assert_close(case: &Path, what: &str, ours: &ArrayRef<f32, IxDyn>, theirs: &ArrayRef<f32, IxDyn>) {
    assert_eq!(ours.shape(), theirs.shape(), "{what} of {}", case.display());
    for (ours, theirs) in ours.iter().zip(theirs) {
        assert!((ours - theirs).abs() <= TOLERANCE, "{what} of {}: {ours} against {theirs}", case.display());
    }
}

#[test]
fn each_layer_s_output_and_gradients_match() {
    for case in cases("layers", 98) {
        let file = Tensors::read(&case).unwrap();
        let all = |name: &str| {
            let numbered = (0..).map_while(|index| file.get(&format!("{name}.{index}")));
            Vec::from_iter(file.get(name).into_iter().chain(numbered).map(|tensor| tensor.view()))
        };
        let (inputs, layers) =
            (all("input"), serde_json::from_str::<Vec<LayerSpec>>(&file.metadata()["layers"]).unwrap());
        let mut network =
            Network::with_inputs(&Vec::from_iter(inputs.iter().map(|x| &x.shape()[1..])), &layers, 0)
                .unwrap();
        let mut parameters = Tensors::new();
        for (name, tensor) in
            file.iter().filter_map(|(name, tensor)| Some((name.strip_prefix("param.")?, tensor)))
        {
            parameters.push(name, tensor.clone()).unwrap();
        }
        network.load(&parameters).unwrap();

        let mut shim = Shim::of_network(network).unwrap();
        let (output, backward) = shim.begin_update(&inputs).unwrap();
        assert_close(&case, "the output", &output, &all("output")[0]);
        let input_gradients = backward(all("output_grad")[0].view()).unwrap();
        assert_eq!(input_gradients.len(), inputs.len());
        for (ours, theirs) in input_gradients.iter().zip(all("input_grad")) {
            assert_close(&case, "an input's gradient", ours, &theirs);
        }
        for parameter in shim.module_mut().parameters() {
            match (parameter.gradient, file.get(&format!("grad.{}", parameter.name))) {
                (Some(ours), Some(theirs)) => assert_close(&case, &parameter.name, &ours, theirs),
                (ours, theirs) => assert!(ours.is_none() && theirs.is_none(), "{}", case.display()),
            }
        }
    }
}

#[test]
fn each_loss_and_its_gradient_match() {
    for case in cases("losses", 5) {
        let bytes = fs::read(&case).unwrap();
        let (file, header) =
            (SafeTensors::deserialize(&bytes).unwrap(), SafeTensors::read_metadata(&bytes).unwrap().1);
        let values = |name| -> Vec<f32> {
            match file.tensor(name).unwrap() {
                tensor if tensor.dtype() == Dtype::I64 => {
                    tensor.data().chunks(8).map(|word| word[0].into()).collect()
                }
                tensor => tensor.data().as_chunks().0.iter().map(|&word| f32::from_le_bytes(word)).collect(),
            }
        };
        let metadata: &HashMap<_, _> = header.metadata().as_ref().unwrap();
        let loss = fedkern::Loss::from(
            serde_json::from_value::<LossName>(metadata["loss"].as_str().into()).unwrap(),
        );
        for simd in Simd::available() {
            let (mut gradient, mut losses) = ([0.0; 35], LossSum::default());
            loss.evaluate(simd, 7, &values("output"), &values("target"), 5, &mut gradient, &mut losses)
                .unwrap();
            assert_close(
                &case,
                "the gradient",
                &arr1(&gradient).into_dyn(),
                &arr1(&values("output_grad")).into_dyn(),
            );
            let (ours, theirs) = (losses.mean().unwrap(), values("loss")[0]);
            assert!(
                (ours - theirs).abs() <= TOLERANCE.max(2e-7 * theirs),
                "{}: {ours} against {theirs}",
                case.display()
            );
        }
    }
}

#[test]
fn whole_runs_match() {
    for case in cases("experiments", 71) {
        let setup = Setup::new(Experiment::load(case.join("experiment.toml"), &[]).unwrap()).unwrap();
        let expected = Tensors::read(case.join("expected.safetensors")).unwrap();
        let cohorts: Vec<Vec<u32>> = serde_json::from_str(&expected.metadata()["cohorts"]).unwrap();
        let losses: Vec<Option<f64>> = serde_json::from_str(&expected.metadata()["train_loss"]).unwrap();
        assert_eq!([cohorts.len(), losses.len()], [setup.experiment().rounds as usize; 2]);

        // Given cohorts lose no update, and a private run takes none.
        let draws_cohorts = setup.experiment().privacy.is_some() || setup.experiment().clients.dropout > 0.0;
        let mut simulation = setup.simulation().unwrap().build().unwrap();
        for (cohort, theirs) in cohorts.iter().zip(losses) {
            let report =
                if draws_cohorts { simulation.step() } else { simulation.step_with(cohort) }.unwrap();
            assert!(report.outcomes.iter().map(|outcome| &outcome.client).eq(cohort), "{}", case.display());
            let ours = report.train_loss();
            let is_close = match ours.zip(theirs) {
                Some((ours, theirs)) => (ours - theirs).abs() <= TOLERANCE.into(),
                None => ours == theirs,
            };
            assert!(is_close, "the loss of {}: {ours:?} against {theirs:?}", case.display());
        }
        let tensors_of =
            |weights: &[f32]| setup.network().with_weights(weights).unwrap().to_tensors().unwrap();
        let tensors = tensors_of(simulation.weights());
        assert_eq!(tensors.iter().len(), expected.iter().len());
        for (name, theirs) in expected.iter() {
            assert_close(&case, name, tensors.get(name).unwrap(), theirs);
        }

        let own_models = case.join("clients.safetensors");
        if !own_models.exists() {
            continue;
        }
        let expected = Tensors::read(own_models).unwrap();
        for client in 0..setup.clients().len() as u32 {
            let weights = setup.personalized_weights(&mut simulation, client).unwrap();
            for (name, ours) in tensors_of(&weights).iter() {
                let name = format!("{client}/{name}");
                assert_close(&case, &name, ours, expected.get(&name).unwrap());
            }
        }
    }
}
