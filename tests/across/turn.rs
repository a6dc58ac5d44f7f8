//! A client's turn is one and the same by hand, in the simulator, and through an algorithm's own methods.

use fedkern::{ClientRule, RoundStart, Samples, Simd, StartSlices, Trainer, Turn, Vector};
use fedkern_runtime::algorithm::{Algorithm, Broadcast, FedDyn, Scaffold, Update, Updates};
use fedkern_runtime::learner::Rows;
use fedkern_runtime::simulation::Verdict;
use fedkern_runtime::{Result, Setup};

use crate::digits;

const CLIENT: u32 = 3;
const PERCEPTRON: &str = "model.layers = [{ type = 'flatten' }, { type = 'linear', out = 24 }, { type = 'relu' }, { type = 'linear', out = 10 }]";

/// The upload and the next record of [`CLIENT`], by the calls of `docs/embedding.md`.
fn by_hand(
    setup: &Setup,
    rule: ClientRule,
    round: u32,
    [model, control, record]: [&[f32]; 3],
) -> (Vec<u8>, Vec<f32>) {
    let training = setup.experiment().training().unwrap();
    let network = setup.network().model();
    let mut arena = vec![0.0; training.arena_len(&network)];
    let mut trainer = Trainer::new(network, training, Simd::best(), &mut arena).unwrap();
    let mut rows = Rows::new(&setup.data().train, setup.clients().rows(CLIENT as usize));
    let (state, kept) = record.split_at(setup.algorithm().client_state_len(model.len()));
    trainer.write(Vector::Weights, 0, model).unwrap();
    trainer.write(Vector::Correction, 0, state).unwrap();
    trainer.write(Vector::State, 0, kept).unwrap();

    let start = &mut StartSlices::new(model).with_controls(control, state);
    rule.begin(
        &mut trainer,
        Turn { seed: setup.experiment().seed, round, client: CLIENT },
        rows.len(),
        start,
    )
    .unwrap();
    while trainer.step(&mut rows).unwrap() {}
    let mut upload = rule.finish(&mut trainer, start).unwrap();

    let mut bytes = vec![0; upload.bytes_len()];
    for (number, packet) in bytes.chunks_mut(19).enumerate() {
        upload.read(&trainer, start, 19 * number, packet).unwrap();
    }
    let mut next = record.to_vec();
    let (next_state, next_kept) = next.split_at_mut(state.len());
    trainer.read(Vector::Correction, 0, next_state).unwrap();
    trainer.read(Vector::State, 0, next_kept).unwrap();
    (bytes, next)
}

/// The weights that a server gets from an upload.
fn decoded(setup: &Setup, upload: &[u8], model: &[f32]) -> Vec<f32> {
    let Some(quantizer) = setup.experiment().quantizer().unwrap() else {
        return upload.as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes)).collect();
    };
    let mut weights = vec![0.0; model.len()];
    quantizer.unpack(upload, model, &mut weights).unwrap();
    weights
}

#[test]
fn by_hand_every_algorithm_ends_on_the_simulators_bits() {
    let kept = ["local.optimizer=adam", "local.keep_state=true", "local.lr=0.01", "algorithm.alpha=0.1"];
    let cases: [(ClientRule, &[&str]); 5] = [
        (ClientRule::FEDAVG, &["algorithm.name=fedavg"]),
        (ClientRule::fedprox(0.3), &["algorithm.name=fedprox", "algorithm.mu=0.3"]),
        (ClientRule::feddyn(0.1), &["algorithm.alpha=0.1"]),
        (ClientRule::feddyn(0.1), &kept),
        (ClientRule::SCAFFOLD, &["algorithm.name=scaffold", "local.lr_decay=0.9"]),
    ];
    let uploads: [(u32, &[&str]); 2] = [(0, &[]), (15, &["upload.levels=15", "upload.bucket=50"])];
    for ((rule, changes), (levels, upload)) in
        cases.into_iter().flat_map(|case| uploads.map(|upload| (case, upload)))
    {
        let setup = digits(&[&[PERCEPTRON, "local.batch=4"], changes, upload].concat());
        let mut simulation = setup.simulation().unwrap().build().unwrap();
        simulation.step_with(&[1, CLIENT]).unwrap();
        let model = simulation.weights().to_vec();
        let record = simulation.client_state(CLIENT).unwrap().unwrap_or_default();
        let start = [&model, simulation.server_state(), &record];
        let (upload, next) = by_hand(&setup, rule.quantized(levels, 50), 2, start);

        simulation.step_with(&[CLIENT]).unwrap();
        assert_eq!(
            simulation.client_state(CLIENT).unwrap().unwrap_or_default(),
            next,
            "{changes:?}, {levels}"
        );
        if setup.algorithm().name() != "feddyn" {
            // With one client, the others' next model is the one that it sent, to the grid of the exact sum.
            let sent = decoded(&setup, &upload, &model);
            assert!(simulation.weights().iter().zip(&sent).all(|(theta, sent)| (theta - sent).abs() < 1e-7));
            assert_ne!(sent, model);
        }
    }
}

#[test]
fn a_turn_out_of_order_or_without_its_start_is_refused() {
    fn begin(trainer: &mut Trainer, rule: ClientRule, start: &mut impl RoundStart) -> fedkern::Result<()> {
        rule.begin(trainer, Turn { seed: 0, round: 1, client: 0 }, 5, start)
    }
    let setup = digits(&[]);
    let training = setup.experiment().training().unwrap();
    let network = setup.network();
    let mut arena = vec![0.0; training.arena_len(&network.model())];
    let trainer = &mut Trainer::new(network.model(), training, Simd::best(), &mut arena).unwrap();
    let rule = ClientRule::feddyn(0.1);
    let refusals = [
        (rule.finish(trainer, &mut ()).map(drop), "needs `begin`"),
        (begin(trainer, ClientRule::feddyn(0.0), &mut ()), "alpha"),
        (begin(trainer, rule.quantized(7, 0), &mut ()), "the round's start"),
        (begin(trainer, rule.quantized(7, 0), &mut StartSlices::new(&[0.0])), "the round's model"),
        (
            begin(trainer, ClientRule::SCAFFOLD, &mut StartSlices::new(network.weights())),
            "the server's control",
        ),
        (begin(trainer, rule, &mut ()).and(rule.finish(trainer, &mut ()).map(drop)), "batches left"),
    ];
    for (refusal, words) in refusals {
        assert!(refusal.unwrap_err().to_string().contains(words), "{words}");
    }
}

/// Another algorithm as a user would wrap it, so that the simulator knows nothing of it. It may refuse one client's
/// next state.
struct Wrapped<A>(A, Option<u32>);

impl<A: Algorithm> Algorithm for Wrapped<A> {
    fn name(&self) -> &str {
        "wrapped"
    }

    fn server_state_len(&self, parameters: usize) -> usize {
        self.0.server_state_len(parameters)
    }

    fn client_state_len(&self, parameters: usize) -> usize {
        self.0.client_state_len(parameters)
    }

    fn correction_scale(&self) -> Option<f32> {
        self.0.correction_scale()
    }

    fn correction(&self, server: &Broadcast, state: &[f32], offset: &mut [f32]) -> Result<()> {
        self.0.correction(server, state, offset)
    }

    fn accept(&self, server: &Broadcast, update: &Update, updates: &mut Updates) -> Result<()> {
        self.0.accept(server, update, updates)
    }

    fn next_state(&self, server: &Broadcast, update: &Update, state: &mut [f32]) -> Result<()> {
        assert!(update.weights.iter().all(|weight| weight.is_finite()));
        self.0.next_state(server, update, state)?;
        if self.1 == Some(update.client) { Err(fedkern::Error::BadState { index: 0 }.into()) } else { Ok(()) }
    }

    fn server_step(
        &self,
        model: &mut [f32],
        state: &mut [f32],
        updates: &mut Updates,
        clients: usize,
    ) -> Result<()> {
        self.0.server_step(model, state, updates, clients)
    }
}

#[test]
fn the_working_order_shows_in_no_state_and_no_refusal() {
    fn compare(algorithm: impl Algorithm + Copy + 'static, changes: &[&str], is_bad: bool) {
        let setup = digits(&[&[PERCEPTRON], changes].concat());
        let mut own = setup.simulation().unwrap().algorithm(algorithm).build().unwrap();
        let mut wrapped = setup.simulation().unwrap().algorithm(Wrapped(algorithm, None)).build().unwrap();
        for _ in 0..2 {
            let report = own.step_with(&[1, CLIENT]).unwrap();
            assert_eq!(report.rejected().count() > 0, is_bad);
            assert!(report.rejected().eq(wrapped.step_with(&[1, CLIENT]).unwrap().rejected()));
        }
        assert_eq!((own.weights(), own.server_state()), (wrapped.weights(), wrapped.server_state()));
        assert_eq!(own.client_state(CLIENT).unwrap(), wrapped.client_state(CLIENT).unwrap());
    }
    let feddyn = FedDyn::new(0.1).unwrap();
    compare(feddyn, &["local.optimizer=adam", "local.keep_state=true", "local.lr=0.01"], false);
    compare(Scaffold, &["upload.levels=15"], false);
    compare(feddyn, &["local.lr=1e9", "local.batch=100"], true);
    compare(feddyn, &["local.lr=1e30", "local.batch=1"], true);
}

#[test]
fn an_update_whose_next_state_fails_changes_nothing() {
    let setup = digits(&[]);
    let feddyn = FedDyn::new(0.1).unwrap();
    let mut refusing = setup.simulation().unwrap().algorithm(Wrapped(feddyn, Some(CLIENT))).build().unwrap();
    let mut without = setup.simulation().unwrap().algorithm(feddyn).build().unwrap();
    let report = refusing.step_with(&[1, CLIENT]).unwrap();
    without.step_with(&[1]).unwrap();
    assert!(matches!(report.outcomes[1].verdict, Verdict::Rejected(_)));
    assert_eq!((refusing.weights(), refusing.server_state()), (without.weights(), without.server_state()));
    assert_eq!(refusing.client_state(CLIENT).unwrap(), None);
}
