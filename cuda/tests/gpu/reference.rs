//! One federation on the GPU and one on the kernel's `Trainer`, compared after every round.

use fedkern::{ExactSum, Loss, LossSum, Scaffold, Simd, Table, Trainer, Training, Turn, Vector, fedavg};
use fedkern_cuda::{Clients, Data, Gpu, Outcome, Round, Rule, Verdict};

use crate::{Net, assert_same, gpu, launching, noise};

const SEED: u64 = 9;

type Sums = [ExactSum<Vec<i64>>; 2];

#[derive(Clone)]
pub struct Setup {
    pub net: Net,
    pub training: Training,
    pub rule: Rule,
    pub features: Vec<f32>,
    pub targets: Vec<f32>,
    pub rows: Vec<Vec<u32>>,
    pub wave: usize,
    /// The clients whose updates never arrive.
    pub lost: Vec<u32>,
}

impl Setup {
    /// Clients of those sizes, who hold the rows from the last one back.
    pub fn new(net: Net, training: Training, rule: Rule, sizes: &[usize]) -> Self {
        let (total, loss, outputs) =
            (sizes.iter().sum::<usize>(), training.loss(), net.model().output_shape().len());
        let target = |x: f32| {
            if loss == Loss::CrossEntropy { (x.abs() * 0.999 * outputs as f32).floor() } else { x.abs() }
        };
        let targets = noise(11, total * loss.target_len(outputs)).into_iter().map(target).collect();
        let (features, mut left) =
            (noise(10, total * net.model().input_shape().len()), (0..total as u32).rev());
        let rows = sizes.iter().map(|&size| left.by_ref().take(size).collect()).collect();
        Self { net, training, rule, features, targets, rows, wave: sizes.len(), lost: Vec::new() }
    }

    pub fn upload(&self, gpu: &Gpu) -> fedkern_cuda::Result<Clients> {
        let mut table = Table::new(self.rows.iter().map(Vec::len).sum(), &self.features, &self.targets)?;
        let data = Data::upload(gpu, &self.net.model(), self.training.loss(), &mut table)?;
        Clients::new(&self.net.model(), self.training, self.rule, data, self.rows.clone(), self.wave)
    }

    /// Runs a test with resident turns, and with a launch for each operation.
    pub fn on_both_paths(self, test: impl Fn(Twins)) {
        test(self.clone().start(&gpu()));
        test(self.start(&launching()));
    }

    pub fn start(self, gpu: &Gpu) -> Twins {
        let model = self.net.weights.clone();
        let clients = self.upload(gpu).unwrap();
        let states = vec![vec![0.0; clients.state(0).unwrap().len()]; self.rows.len()];
        Twins { setup: self, clients, server_state: vec![0.0; model.len()], model, states, round: 0 }
    }
}

pub struct Twins {
    pub setup: Setup,
    pub clients: Clients,
    pub model: Vec<f32>,
    server_state: Vec<f32>,
    pub states: Vec<Vec<f32>>,
    round: u32,
}

impl Twins {
    /// Compares each client's loss, verdict and state, and every word of the sums. Then it steps the server.
    pub fn round(&mut self, cohort: &[u32]) -> Vec<Outcome> {
        self.round += 1;
        let (rule, len) = (self.setup.rule, ExactSum::memory_len(self.model.len()));
        let [mut sums, mut expected] =
            [(); 2].map(|()| [(); 2].map(|()| ExactSum::new(Simd::best(), vec![0; len]).unwrap()));
        let round = Round::new(SEED, self.round, &self.model)
            .with_control(&self.server_state)
            .with_lost(&self.setup.lost);
        let outcomes = self.clients.train(&round, cohort, &mut sums[..rule.sums()]).unwrap();
        assert!(outcomes.iter().map(|outcome| &outcome.client).eq(cohort));
        for outcome in &outcomes {
            let (losses, verdict) = self.turn(outcome.client, &mut expected).unwrap();
            assert_same("a client's loss", &[outcome.losses.total()], &[losses.total()]);
            // As text, since a fault may hold a NaN.
            assert_eq!(
                (outcome.losses.rows(), format!("{:?}", outcome.verdict)),
                (losses.rows(), format!("{verdict:?}"))
            );
        }
        for (client, state) in (0..).zip(&self.states) {
            assert_same("a client's state", &self.clients.state(client).unwrap(), state);
        }
        for (sum, expected) in sums.iter_mut().zip(&mut expected) {
            assert!(
                sum.reduce(|words| expected.reduce(|expected| words == expected)),
                "bits differ in a sum"
            );
        }
        let (clients, Self { model, server_state, .. }) = (self.states.len(), self);
        match rule {
            Rule::FedDyn(feddyn) => feddyn.server_step(model, server_state, &mut sums[0], clients),
            Rule::Scaffold => Scaffold::server_step(model, server_state, &mut sums, clients),
            _ => fedavg(model, &mut sums[0]),
        }
        .unwrap();
        outcomes
    }

    /// A client's round on the CPU: its losses, and what became of its update.
    fn turn(&mut self, client: u32, sums: &mut Sums) -> fedkern::Result<(LossSum, Verdict)> {
        let (Self { setup, model: theta, server_state: control, round, .. }, simd) = (&*self, Simd::best());
        let (model, rule, rows) = (setup.net.model(), setup.rule, &setup.rows[client as usize]);
        let (training, turn) =
            (setup.training.corrected(rule != Rule::FedAvg), Turn { seed: SEED, round: *round, client });
        let mut record = self.states[client as usize].clone();
        let (state, kept) = record.split_at_mut(if matches!(rule, Rule::FedDyn(_) | Rule::Scaffold) {
            theta.len()
        } else {
            0
        });

        let mut arena = vec![0.0; training.arena_len(&model)];
        let mut trainer = Trainer::new(model, training, simd, &mut arena)?;
        trainer.write(Vector::Weights, 0, theta)?;
        trainer.write(Vector::State, 0, kept)?;
        trainer.write(Vector::Correction, 0, state)?;
        match rule {
            Rule::FedProx(fedprox) => fedprox.before_training(&mut trainer)?,
            Rule::FedDyn(feddyn) => feddyn.before_training(&mut trainer)?,
            Rule::Scaffold => trainer.write(
                Vector::Correction,
                0,
                Scaffold::correction(simd, control, &mut state.to_vec())?.offset,
            )?,
            _ => {}
        }
        let pick = |all: &[f32], width| {
            Vec::from_iter(rows.iter().flat_map(|&row| &all[row as usize * width..][..width]).copied())
        };
        let features = pick(&setup.features, model.input_shape().len());
        let targets = pick(&setup.targets, training.loss().target_len(model.output_shape().len()));
        let losses = trainer.run(turn, &mut Table::new(rows.len(), &features, &targets)?)?;

        let mut weights = vec![0.0; theta.len()];
        trainer.read(Vector::Weights, 0, &mut weights)?;
        trainer.read(Vector::State, 0, kept)?;
        if setup.lost.contains(&client) {
            return Ok((losses, Verdict::Lost));
        }
        if let Err(fault) = fedkern::backend::check_kept_state(kept) {
            return Ok((losses, Verdict::Rejected(fault)));
        }
        let verdict = match rule {
            Rule::FedDyn(feddyn) => {
                feddyn.after_training(&mut trainer)?;
                trainer.read(Vector::Correction, 0, state)?;
                sums[0].add_update(theta, &weights, 1)
            }
            Rule::Scaffold => {
                let steps = training.batches(turn, rows.len())?.remaining();
                let scaffold = Scaffold::new(steps, training.optimizer_in(*round).learning_rate())?;
                scaffold.next_state(theta, &weights, control, state)?;
                scaffold.add_update(theta, &weights, control, sums)
            }
            _ => sums[0].add_update(theta, &weights, rows.len() as u32),
        };
        if verdict.is_ok() {
            self.states[client as usize] = record;
        }
        Ok((losses, verdict.map_or_else(Verdict::Rejected, |()| Verdict::Accepted)))
    }
}
