//! The kernels of an evaluation and of a round, against the kernel's `Loss` and `Trainer`.

use fedkern::{
    ClientRule, ExactSum, FedDyn, Layer, Loss, LossSum, Optimizer, Samples, Scaffold, Shape, Simd,
    StartSlices, Table, Trainer, Training, Turn, Vector,
};

use super::{Checked, Net, activations, compare, noise, pools};
use crate::layout::{DIRECT_TILES, TILES};
use crate::{Clients, Data, Gpu, Result, Round, Rule, Verdict};

const ROWS: usize = 8;
/// Each client holds that many of the first rows. So the last finishes early, and each has a short batch.
const CLIENT_ROWS: [usize; 3] = [ROWS, 6, 3];
const COHORT: [u32; 3] = [0, 1, 2];
const BATCH: usize = 5;
const SEED: u64 = 11;

type Sums = Vec<ExactSum<Vec<i64>>>;

pub(super) fn check(gpu: &Gpu) -> Checked {
    let plain = Net::new(&[Layer::input(Shape::new([19])), Layer::flatten()])?;
    check_losses(gpu, "element_loss", &plain, Loss::Mse)?;
    check_losses(gpu, "element_loss", &plain, Loss::BceWithLogits)?;
    check_losses(gpu, "cross_entropy", &plain, Loss::CrossEntropy)?;

    let launched = gpu.choosing(|choices| choices.shared_bytes = 0);
    let feddyn = Rule::FedDyn(FedDyn::new(0.1)?);
    let training = |loss, optimizer| Training::new(loss, optimizer).batch(BATCH).keep_state(true);
    let classify = |optimizer| training(Loss::CrossEntropy, optimizer).balanced(true);
    let sgd = Optimizer::sgd(0.05).weight_decay(0.01);
    let adamw = Optimizer::adamw(0.01).weight_decay(0.1).clip(0.5);
    let norm = Net::new(&[Layer::input(Shape::new([6])), Layer::batch_norm(1e-3)])?;
    // The kernel that each adds to those that move the weights.
    for (kernel, training, rule) in [
        ("begin_turn", classify(Optimizer::sgd(0.0)), feddyn),
        ("cross_entropy", classify(sgd), Rule::Scaffold),
        ("element_loss", training(Loss::BceWithLogits, sgd), Rule::FedAvg),
        ("step", classify(sgd.momentum(0.9).clip(0.5)), Rule::FedAvg),
        ("correct", classify(sgd.clip(0.5)), feddyn),
        ("count_step", classify(adamw), feddyn),
        // This update is out of range.
        ("element_loss", training(Loss::Mse, Optimizer::sgd(1e9)).steps(1), Rule::FedAvg),
    ] {
        Case { kernel, net: &norm, training, rule }.check(&launched)?;
    }
    for tile in TILES {
        let [rows, cols] = tile.block;
        let net = Net::new(&[Layer::input(Shape::new([cols])), Layer::linear(rows)])?;
        let case = Case { kernel: tile.name, net: &net, training: classify(sgd).steps(1), rule: feddyn };
        case.check(&launched.choosing(|choices| choices.product = Some(tile.name)))?;
    }

    // The resident kernel has its own machine code for every operation.
    let kernel = "resident";
    let every_layer = every_layer()?;
    Case { kernel, net: &every_layer, training: classify(adamw).steps(1), rule: feddyn }.check(gpu)?;
    // Three of its rows nearly fill shared memory, so a batch takes two passes.
    let wide = Layer::input(Shape::new([1, gpu.choices.shared_bytes / size_of::<f32>() * 3 / 10]));
    let wide = Net::new(&[wide, Layer::global_avg_pool(), Layer::linear(2)])?;
    Case { kernel, net: &wide, training: classify(sgd).steps(1), rule: feddyn }.check(gpu)?;
    let conv = Layer::conv1d(5, 3).stride(2);
    let layers =
        [Layer::input(Shape::new([2, 11])), conv, Layer::relu(), conv, Layer::flatten(), Layer::linear(4)];
    let products = Net::new(&layers)?;
    for &(product, _) in DIRECT_TILES {
        let case = Case { kernel, net: &products, training: training(Loss::Mse, sgd), rule: feddyn };
        case.check(&gpu.choosing(|choices| choices.product = Some(product)))?;
    }
    Ok(())
}

/// It has more than a block of a sum in weights.
fn every_layer() -> Result<Net> {
    let mut layers = vec![Layer::input(Shape::new([2, 7])), Layer::conv1d(2, 3).groups(2).padding(1)];
    layers.extend([Layer::batch_norm(1e-3), Layer::group_norm(1), Layer::dropout(0.25)]);
    layers.extend(activations());
    layers.push(Layer::reshape(Shape::new([14, 7])));
    layers.extend(pools());
    layers.extend([Layer::reshape(Shape::new([28, 4])), Layer::global_avg_pool(), Layer::linear(37)]);
    Ok(Net::new(&layers)?.scaled())
}

/// Features and targets for that model and loss.
fn rows_for(net: &Net, loss: Loss) -> [Vec<f32>; 2] {
    let model = net.model();
    let outputs = model.output_shape().len();
    let mut targets = noise(12, ROWS * loss.target_len(outputs), [0.0, 1.0]);
    if loss == Loss::CrossEntropy {
        targets.iter_mut().for_each(|target| *target = (*target * (outputs - 1) as f32).round());
    }
    [noise(13, ROWS * model.input_shape().len(), [-3.0, 3.0]), targets]
}

/// The model's outputs are its inputs.
fn check_losses(gpu: &Gpu, kernel: &'static str, net: &Net, loss: Loss) -> Checked {
    let model = net.model();
    let [features, targets] = rows_for(net, loss);
    let data = Data::upload(gpu, &model, loss, &mut Table::new(ROWS, &features, &targets)?)?;
    let evaluation = data.evaluate(&model, &[], &Vec::from_iter(0..ROWS as u32))?;
    compare("gather_rows", &evaluation.outputs, &features)?;

    let width = features.len() / ROWS;
    let rows = features.chunks(width).zip(targets.chunks(loss.target_len(width)));
    for ((outputs, targets), &on_gpu) in rows.zip(&evaluation.losses) {
        let mut sum = LossSum::default();
        loss.evaluate(Simd::best(), width, outputs, targets, 1, &mut vec![0.0; width], &mut sum)?;
        compare(kernel, on_gpu, sum.total())?;
    }
    Ok(())
}

/// Two rounds from the same model. The second starts from the state that the first has left.
struct Case<'a> {
    kernel: &'static str,
    net: &'a Net,
    training: Training,
    rule: Rule,
}

/// What a turn leaves on the CPU.
struct Expected {
    /// The first row of its last batch.
    last_pick: Option<u32>,
    weights: Vec<f32>,
    losses: LossSum,
    is_accepted: bool,
}

impl Case<'_> {
    fn check(&self, gpu: &Gpu) -> Checked {
        let model = self.net.model();
        let loss = self.training.loss();
        let [features, targets] = rows_for(self.net, loss);
        let data = Data::upload(gpu, &model, loss, &mut Table::new(ROWS, &features, &targets)?)?;
        let rows = CLIENT_ROWS.map(|rows| Vec::from_iter(0..rows as u32)).to_vec();
        let mut clients = Clients::new(&model, self.training, self.rule, data, rows, COHORT.len())?;
        let theta = &self.net.weights;
        let control = noise(14, theta.len(), [-0.1, 0.1]);
        let mut states = vec![clients.state(0)?; COHORT.len()];
        let is_resident = self.kernel == "resident";

        for number in [1, 2] {
            let mut sums = self.sums()?;
            let mut expected_sums = self.sums()?;
            let outcomes =
                clients.train(&Round::new(SEED, number, theta).with_control(&control), &COHORT, &mut sums)?;
            // In the order of a round, so that a kernel is not blamed for what it was given.
            for (slot, outcome) in outcomes.iter().enumerate() {
                let turn = Turn { seed: SEED, round: number, client: outcome.client };
                let rows = CLIENT_ROWS[slot];
                let mut table = Table::new(
                    rows,
                    &features[..features.len() / ROWS * rows],
                    &targets[..targets.len() / ROWS * rows],
                )?;
                let expected =
                    self.on_cpu(turn, &mut table, &control, &mut states[slot], &mut expected_sums)?;
                // On a crowded card, a later wave has taken the slot. The sums still show a fault.
                if clients.wave_len() == COHORT.len() {
                    let (weights, last_pick) = clients.peek(slot)?;
                    debug_assert_eq!(last_pick.is_none(), is_resident, "the path of a case");
                    if last_pick.is_some() {
                        compare("pick_rows", last_pick, expected.last_pick)?;
                    }
                    compare(self.kernel, weights, expected.weights)?;
                }
                compare(
                    if is_resident { self.kernel } else { "add_losses" },
                    outcome.losses,
                    expected.losses,
                )?;
                compare("judge", outcome.verdict == Verdict::Accepted, expected.is_accepted)?;
            }
            let words = |sum: &mut ExactSum<Vec<i64>>| sum.reduce(|words| words.to_vec());
            for (index, kernel) in ["aggregate", "control_changes"].into_iter().enumerate().take(sums.len()) {
                compare(kernel, words(&mut sums[index]), words(&mut expected_sums[index]))?;
            }
            for (client, state) in COHORT.into_iter().zip(&states) {
                compare("commit", &clients.state(client)?, state)?;
            }
        }
        Ok(())
    }

    fn sums(&self) -> Result<Sums> {
        let words = vec![0; ExactSum::memory_len(self.net.weights.len())];
        Ok(vec![ExactSum::new(Simd::best(), words)?; self.rule.sums()])
    }

    /// Runs the turn. If its update is accepted, it adds that to the sums and moves the client's state on.
    fn on_cpu(
        &self,
        turn: Turn,
        table: &mut Table<f32, f32>,
        control: &[f32],
        state: &mut [f32],
        sums: &mut Sums,
    ) -> Result<Expected> {
        let model = self.net.model();
        let theta = &self.net.weights;
        let rows = table.len();
        let rule = ClientRule::from(self.rule);
        let training = self.training.corrected(rule.correction_scale().is_some());
        let mut arena = vec![0.0; training.arena_len(&model)];
        let mut trainer = Trainer::new(model, training, Simd::best(), &mut arena)?;
        let (own, kept) = state.split_at_mut(if rule.keeps_state() { theta.len() } else { 0 });
        trainer.write(Vector::Weights, 0, theta)?;
        trainer.write(Vector::Correction, 0, own)?;
        trainer.write(Vector::State, 0, kept)?;
        let start = &mut StartSlices::new(theta).with_controls(control, own);
        rule.begin(&mut trainer, turn, rows, start)?;
        while trainer.step(table)? {}
        let losses = trainer.losses();
        rule.finish(&mut trainer, start)?;

        let mut weights = vec![0.0; theta.len()];
        trainer.read(Vector::Weights, 0, &mut weights)?;
        let batches = training.batches(turn, rows)?;
        let added = match &mut sums[..] {
            [sum] => sum.add_update(theta, &weights, if self.rule == Rule::FedAvg { rows as u32 } else { 1 }),
            both => {
                let scaffold =
                    Scaffold::new(batches.remaining(), training.optimizer_in(turn.round).learning_rate())?;
                scaffold.add_update(theta, &weights, control, both.try_into().expect("SCAFFOLD has two sums"))
            }
        };
        if added.is_ok() {
            trainer.read(Vector::Correction, 0, own)?;
            trainer.read(Vector::State, 0, kept)?;
        }
        let last_pick = batches.last().and_then(|batch| batch.rows().next()).map(|row| row as u32);
        Ok(Expected { last_pick, weights, losses, is_accepted: added.is_ok() })
    }
}
