//! A device works out a sparse or private upload a piece at a time, and gets the bits of the simulator's whole vectors.

use fedkern::backend::{Packing, hide_update};
use fedkern::*;
use proptest::prelude::*;
use proptest::sample::{Index, select};

use crate::models::{RandomModel, Style};
use crate::training::{ROWS, TURN, data, read};
use crate::{cases, noise};

const ALPHA: f32 = 0.3;
const TRAINING: Training = Training::new(Loss::CrossEntropy, Optimizer::sgd(0.05)).batch(4).corrected(true);

/// A round's start, with randomness that a test can repeat.
pub struct Start<'a> {
    slices: StartSlices<'a>,
    stream: Stream,
}

impl<'a> Start<'a> {
    pub fn new(model: &'a [f32], residual: &'a [f32]) -> Self {
        Self { slices: StartSlices::new(model).with_residual(residual), stream: TURN.stream(Purpose::User) }
    }
}

impl RoundStart for Start<'_> {
    fn read(&mut self, vector: StartVector, offset: usize, out: &mut [f32]) -> Result<()> {
        self.slices.read(vector, offset, out)
    }

    fn random(&mut self, words: &mut [u32]) -> Result<()> {
        words.fill_with(|| self.stream.next_u32());
        Ok(())
    }
}

pub fn take_turn(
    rule: ClientRule,
    trainer: &mut Trainer,
    start: &mut impl RoundStart,
    rows: &mut impl Samples,
) -> Result<Upload> {
    rule.begin(trainer, TURN, rows.len(), start)?;
    while trainer.step(rows)? {}
    rule.finish(trainer, start)
}

/// What a turn leaves. A vector that its rule does not have is empty.
#[derive(Debug, PartialEq)]
struct End {
    decoded: Vec<f32>,
    residual: Vec<f32>,
    state: Vec<f32>,
    personal: Vec<f32>,
}

/// A client with state and a residual from earlier rounds.
struct Client {
    random: RandomModel,
    training: Training,
    residual: Vec<f32>,
}

impl Client {
    fn new(random: RandomModel, training: Training) -> Self {
        let residual = Vec::from_iter(noise(3, random.model().shared_len()).iter().map(|value| value / 64.0));
        Self { random, training, residual }
    }

    fn theta(&self) -> &[f32] {
        &self.random.weights[..self.residual.len()]
    }

    fn start(&self) -> Start<'_> {
        Start::new(self.theta(), &self.residual)
    }

    /// Has `work` go on with a trainer that is ready for the turn, and the client's rows.
    fn with_trainer<T>(&self, simd: Simd, work: impl FnOnce(&mut Trainer, &mut Table<f32, f32>) -> T) -> T {
        let model = self.random.model();
        let mut arena = vec![0.0; self.training.arena_len(&model)];
        let mut trainer = Trainer::new(model, self.training, simd, &mut arena).unwrap();
        trainer.write(Vector::Weights, 0, &self.random.weights).unwrap();
        trainer.write(Vector::Correction, 0, &noise(2, model.shared_len())).unwrap();
        let (features, targets) = data(&model, self.training.loss());
        work(&mut trainer, &mut Table::new(ROWS, &features, &targets).unwrap())
    }

    /// As a device takes its turn, and a coordinator reads its packets.
    fn in_pieces(&self, rule: ClientRule, simd: Simd, packet_len: usize) -> End {
        self.with_trainer(simd, |trainer, rows| {
            let start = &mut self.start();
            let mut upload = take_turn(rule, trainer, start, rows).unwrap();
            let mut bytes = vec![0xff; upload.bytes_len()];
            for (number, packet) in bytes.chunks_mut(packet_len).enumerate() {
                upload.read(trainer, start, number * packet_len, packet).unwrap();
            }
            let mut decoded = vec![f32::NAN; self.theta().len()];
            rule.packing().unwrap().unpack(&bytes, self.theta(), &mut decoded).unwrap();
            let mut residual = vec![f32::NAN; rule.top().map_or(0, |_| decoded.len())];
            for (number, part) in residual.chunks_mut(packet_len).enumerate() {
                upload.residual(trainer, start, number * packet_len, part).unwrap();
            }
            let state = if rule.keeps_state() { read(trainer, Vector::Correction) } else { Vec::new() };
            let personal = read(trainer, Vector::Weights).split_off(decoded.len());
            End { decoded, residual, state, personal }
        })
    }

    /// As the simulator takes it.
    fn whole(&self, rule: ClientRule) -> End {
        let simd = Simd::best();
        let (mut weights, offset) = self.with_trainer(simd, |trainer, rows| {
            rule.begin(trainer, TURN, ROWS, &mut self.start()).unwrap();
            while trainer.step(rows).unwrap() {}
            (read(trainer, Vector::Weights), read(trainer, Vector::Correction))
        });
        let theta = self.theta();
        let personal = weights.split_off(theta.len());
        if let Some(clip) = rule.clip() {
            let mut start = self.start();
            let noise = rule.noise().unwrap_or(0.0);
            hide_update(simd, clip, noise, theta, &mut weights, &mut |words| start.random(words)).unwrap();
        }
        let mut residual = Vec::new();
        match rule.packing().unwrap() {
            Packing::Plain => {}
            Packing::Quantized(quantizer) => quantizer.round_trip(simd, TURN, theta, &mut weights).unwrap(),
            Packing::Sparse(sparsifier) => {
                residual.clone_from(&self.residual);
                sparsifier.round_trip(theta, &mut weights, &mut residual, &mut vec![0; theta.len()]).unwrap();
            }
        }
        let next_state = offset.iter().zip(&weights).map(|(&offset, weight)| weight.mul_add(-ALPHA, offset));
        let state = if rule.keeps_state() { next_state.collect() } else { Vec::new() };
        End { decoded: weights, residual, state, personal }
    }
}

proptest! {
    #![proptest_config(cases(120))]

    #[test]
    fn a_turn_in_pieces_has_the_bits_of_whole_vectors(
        seed: u64,
        kind in select(vec![ClientRule::FEDAVG, ClientRule::fedprox(ALPHA), ClientRule::feddyn(ALPHA)]),
        top in prop::option::weighted(0.7, any::<Index>()),
        levels in select(&[0, 1, 7][..]),
        clip in select(&[0.0_f32, 1e-3, 0.05, 100.0][..]),
        wants_noise: bool,
        packet_len in 1..90_usize,
    ) {
        let has_noise = wants_noise && clip > 0.0 && !kind.keeps_state();
        let style = if has_noise { Style::Any } else { Style::Personal };
        let client = Client::new(RandomModel::new(seed, style, false), TRAINING);
        let count = top.map_or(0, |top| 1 + top.index(1 + client.theta().len() / 2));
        let rule = kind.sparse(count).quantized(levels, 24).private(clip, if has_noise { 0.7 } else { 0.0 });
        let expected = client.whole(rule);
        for simd in [Simd::SCALAR, Simd::best()] {
            prop_assert_eq!(&client.in_pieces(rule, simd, packet_len), &expected, "on {}", simd);
        }
    }
}

fn perceptron(head: Layer, training: Training) -> Client {
    Client::new(RandomModel::of(&[Layer::input(Shape::new([5])), Layer::linear(7), head], 1), training)
}

#[test]
fn under_noise_a_turn_that_diverges_sends_what_an_idle_one_does() {
    let rule = ClientRule::FEDAVG.private(0.5, 1.0);
    let [idle, diverged] = [0.0, 1e30].map(|rate| {
        let training = Training::new(Loss::Mse, Optimizer::sgd(rate)).batch(2).corrected(true);
        perceptron(Layer::linear(2), training)
    });
    assert!(diverged.whole(ClientRule::FEDAVG).decoded.iter().any(|weight| !weight.is_finite()));
    assert_eq!(diverged.in_pieces(rule, Simd::best(), 64), idle.in_pieces(rule, Simd::best(), 64));
}

#[test]
fn a_rule_that_cannot_work_is_refused_by_name() {
    let refusal = |client: &Client, rule| {
        let start = &mut StartSlices::new(client.theta());
        let outcome =
            client.with_trainer(Simd::best(), |trainer, rows| take_turn(rule, trainer, start, rows));
        outcome.unwrap_err().to_string()
    };
    let plain = perceptron(Layer::linear(2), TRAINING);
    let personal = perceptron(Layer::linear(2).personal(), TRAINING);
    let momentum = Training::new(Loss::CrossEntropy, Optimizer::sgd(0.1).momentum(0.9)).corrected(true);
    let keeping = perceptron(Layer::linear(2), momentum.keep_state(true));
    let noisy = ClientRule::FEDAVG.private(1.0, 1.0);
    for (refusal, words) in [
        (refusal(&plain, ClientRule::FEDAVG.sparse(3)), "the residual"),
        (refusal(&plain, noisy), "randomness"),
        (refusal(&plain, ClientRule::feddyn(ALPHA).private(1.0, 1.0)), "noise cannot hide"),
        (refusal(&personal, noisy), "noise cannot hide"),
        (refusal(&keeping, noisy), "noise cannot hide"),
        (refusal(&plain, ClientRule::FEDAVG.private(0.0, 1.0)), "bound"),
        (refusal(&plain, ClientRule::FEDAVG.private(f32::NAN, 0.0)), "bound"),
        (refusal(&plain, ClientRule::FEDAVG.private(1.0, -1.0)), "noise"),
        (refusal(&plain, ClientRule::FEDAVG.private(1.0, f32::NAN)), "noise"),
    ] {
        assert!(refusal.contains(words), "{refusal}");
    }
}
