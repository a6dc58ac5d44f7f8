//! The forward and backward passes, whole, in halves and in stages.

use fedkern::tensor::{View, chunk_range};
use fedkern::*;
use proptest::prelude::*;

use crate::models::{RandomModel, Style};
use crate::{cases, noise};

const ROWS: usize = 5;

fn key() -> DropoutKey {
    DropoutKey::new(Turn { seed: 1, round: 2, client: 3 }, 4)
}

fn run_forward(
    model: &Model,
    weights: &[f32],
    x: &[f32],
    key: Option<DropoutKey>,
) -> (Tape<Vec<f32>>, Vec<f32>) {
    run_forward_on(Simd::best(), model, weights, x, key)
}

/// A tape of the exact size. NaN shows up any read of memory that was not written.
fn run_forward_on(
    simd: Simd,
    model: &Model,
    weights: &[f32],
    x: &[f32],
    key: Option<DropoutKey>,
) -> (Tape<Vec<f32>>, Vec<f32>) {
    let (width, rows) = (model.input_shape().len(), x.len() / model.input_shape().len());
    let mut tape = Tape::new(simd, vec![f32::NAN; model.tape_len(rows)]);
    let y = tape
        .forward(model, weights, &[View::new(x, Shape::new([rows, width])).unwrap()], key)
        .unwrap()
        .to_vec();
    (tape, y)
}

fn input_gradient(tape: &Tape<Vec<f32>>, model: &Model) -> Vec<f32> {
    tape.input_gradients(model).unwrap().flatten().flat_map(|view| view.iter()).collect()
}

/// The weights' and the input's gradient of `⟨y, dy⟩`.
fn gradients(model: &Model, weights: &[f32], x: &[f32], dy: &[f32]) -> (Vec<f32>, Vec<f32>) {
    let (mut tape, mut gradient) = (run_forward(model, weights, x, Some(key())).0, vec![0.0; weights.len()]);
    tape.backward(model, weights, dy, &mut gradient).unwrap();
    (gradient, input_gradient(&tape, model))
}

fn batch(model: &Model) -> (Vec<f32>, Vec<f32>) {
    (noise(1, ROWS * model.input_shape().len()), noise(2, ROWS * model.output_shape().len()))
}

fn dot(left: &[f32], right: &[f32]) -> f64 {
    assert_eq!(left.len(), right.len());
    left.iter().zip(right).map(|(&a, &b)| f64::from(a) * f64::from(b)).sum()
}

proptest! {
    #![proptest_config(cases(300))]

    #[test]
    fn gradients_match_finite_differences(seed: u64) {
        let random = RandomModel::new(seed, Style::Smooth, true);
        let (model, w) = (random.model(), &random.weights);
        let (x, dy) = batch(&model);
        let (dw, dx) = gradients(&model, w, &x, &dy);
        // Along the gradient's own signs no two errors can cancel, and the slope is far above the rounding.
        let along = |gradient: &[f32]| Vec::from_iter(gradient.iter().zip(noise(3, gradient.len())).map(|(g, size)| size.copysign(*g)));
        let moved = |from: &[f32], way: &[f32], step: f32| Vec::from_iter(from.iter().zip(way).map(|(v, way)| v + step * way));
        for (way_w, way_x) in [(along(&dw), vec![0.0; x.len()]), (vec![0.0; w.len()], along(&dx))] {
            let value = |step| dot(&run_forward(&model, &moved(w, &way_w, step), &moved(&x, &way_x, step), Some(key())).1, &dy);
            let (measured, derived) = ((value(5e-4) - value(-5e-4)) / 1e-3, dot(&dw, &way_w) + dot(&dx, &way_x));
            prop_assert!((measured - derived).abs() <= 5e-3 * derived.abs() + 2e-3, "{measured} against {derived}");
        }
    }

    #[test]
    fn every_level_gives_the_plain_outputs_and_gradients(seed: u64) {
        let random = RandomModel::new(seed, Style::Any, true);
        let (model, w) = (random.model(), &random.weights);
        let (x, dy) = batch(&model);
        let results = |simd| {
            let (mut tape, y) = run_forward_on(simd, &model, w, &x, Some(key()));
            let mut dw = vec![0.0; w.len()];
            tape.backward(&model, w, &dy, &mut dw).unwrap();
            (y, dw, input_gradient(&tape, &model))
        };
        let plain = results(Simd::SCALAR);
        for simd in Simd::available().skip(1) {
            prop_assert_eq!(&results(simd), &plain, "on {}", simd);
        }
    }

    #[test]
    fn prediction_equals_a_forward_pass_in_any_scratch(seed: u64, at_once in 1..=ROWS) {
        let random = RandomModel::new(seed, Style::Any, false);
        let (model, (x, mut y)) = (random.model(), batch(&random.model()));
        let mut scratch = vec![f32::NAN; model.predict_len(at_once)];
        model.predict(Simd::best(), &random.weights, &x, &mut y, &mut scratch).unwrap();
        prop_assert_eq!(&y, &run_forward(&model, &random.weights, &x, None).1);
        let short = model.predict(Simd::best(), &random.weights, &x, &mut y, &mut scratch[..model.predict_len(1) - 1]);
        prop_assert!(matches!(short, Err(Error::ShortBuffer { .. })), "{short:?}");
    }

    #[test]
    fn freezing_changes_no_other_gradient(seed: u64) {
        let (partly, thawed) = (RandomModel::new(seed, Style::Any, false), RandomModel::new(seed, Style::Thawed, true));
        let (x, dy) = batch(&thawed.model());
        let [some, all] = [&partly, &thawed].map(|random| gradients(&random.model(), &random.weights, &x, &dy).0);
        for (own, other) in partly.model().tensors().zip(thawed.model().tensors()).filter(|(own, _)| !own.frozen) {
            prop_assert_eq!(&some[own.range], &all[other.range]);
        }
        prop_assert_eq!(partly.model().digest(&partly.weights), thawed.model().digest(&thawed.weights));
    }

    #[test]
    fn deferred_chunks_equal_the_whole_immediate_pass(seed: u64, chunks in 1..8_usize, group in 1..4_usize, store_is_plain: bool) {
        let random = RandomModel::new(seed, Style::Any, true);
        let (model, w) = (random.model(), &random.weights);
        let (x, dy) = batch(&model);
        let mut memory = vec![f32::NAN; WeightGradStore::memory_len(&model, ROWS, 2 * group)];
        // The store's level need not be the tape's, whose order of channels it then has to heed.
        let simd = if store_is_plain { Simd::SCALAR } else { Simd::best() };
        let mut store = WeightGradStore::new(model, simd, ROWS, 2 * group, &mut memory).unwrap();
        let (mut dw, mut dx) = (vec![0.0; w.len()], Vec::new());
        for chunk in 0..chunks {
            let rows = chunk_range(ROWS, chunks, chunk);
            let part = |all: &[f32]| all[rows.start * all.len() / ROWS..rows.end * all.len() / ROWS].to_vec();
            let mut tape = run_forward(&model, w, &part(&x), Some(key().starting_at(rows.start))).0;
            tape.backward_deferred(w, &part(&dy), &mut store).unwrap();
            dx.extend(input_gradient(&tape, &model));
            if (chunk + 1) % group == 0 || chunk + 1 == chunks {
                store.flush().unwrap();
            }
            if store.groups() == 2 {
                store.pop(&mut dw).unwrap();
            }
        }
        while !store.is_empty() {
            store.pop(&mut dw).unwrap();
        }
        prop_assert_eq!((dw, dx), gradients(&model, w, &x, &dy));
    }

    #[test]
    fn two_stages_equal_the_whole_model(seed: u64, cut in 0..8_usize) {
        let random = RandomModel::new(seed, Style::Any, false);
        let (model, layers) = (random.model(), random.model().layer_costs().count());
        let (x, dy) = batch(&model);
        let (first, second) = (model.stage(0..cut % layers).unwrap(), model.stage(cut % layers..layers).unwrap());
        let (w1, w2) = random.weights.split_at(first.trained_len());
        let middle = run_forward(&first, w1, &x, Some(key())).1;
        let (dw2, mut between) = gradients(&second, w2, &middle, &dy);
        between.resize(middle.len(), f32::NAN);
        let dw = [gradients(&first, w1, &x, &between).0, dw2].concat();
        prop_assert_eq!(dw, gradients(&model, &random.weights, &x, &dy).0);
    }
}

#[test]
fn a_store_counts_empty_groups_and_refuses_to_overflow_or_underflow() {
    const MODEL: Model = model![Layer::input(Shape::new([1])), Layer::linear(1).bias(false)];
    let (mut memory, mut gradient) = ([0.0; WeightGradStore::memory_len(&MODEL, 1, 2)], [0.0]);
    let mut store = WeightGradStore::new(MODEL, Simd::best(), 1, 2, &mut memory).unwrap();
    let put = |store: &mut WeightGradStore| {
        run_forward(&MODEL, &[1.0], &[3.0], None).0.backward_deferred(&[1.0], &[2.0], store)
    };

    store.flush().unwrap();
    put(&mut store).unwrap();
    assert_eq!(put(&mut store), Err(Error::StoreFull { capacity: 2 }));
    store.pop(&mut gradient).unwrap();
    assert_eq!((store.pop(&mut gradient), gradient), (Err(Error::StoreEmpty), [0.0]));
    store.flush().unwrap();
    assert_eq!((store.pop(&mut gradient), gradient), (Ok(()), [6.0]));

    put(&mut store).and_then(|()| store.flush()).unwrap();
    store.clear();
    assert_eq!(store.pop(&mut gradient), Err(Error::StoreEmpty));
}

#[test]
fn dropout_drops_its_share_and_scales_the_rest() {
    const MODEL: Model = model![Layer::input_with_gradient(Shape::new([1000])), Layer::dropout(0.25)];
    let ones = [1.0; 8000];
    let y = run_forward(&MODEL, &[], &ones, Some(key())).1;
    assert!(y.iter().all(|&y| y == 0.0 || y == 1.0 / 0.75));
    assert!(y.iter().filter(|&&y| y == 0.0).count().abs_diff(2000) < 150);
    assert_ne!(y[..1000], y[1000..2000]);
    assert_eq!(gradients(&MODEL, &[], &ones, &ones).1, y);
    assert_eq!(run_forward(&MODEL, &[], &ones, None).1, ones);
}

#[test]
fn a_frozen_trunk_keeps_nothing_for_the_backward_pass() {
    const fn depth<const N: usize>() -> usize {
        let mut layers = [Layer::linear(100).frozen(); N];
        (layers[0], layers[N - 1]) = (Layer::input(Shape::new([100])), Layer::linear(2));
        let Ok(description) = Description::<[Node; N]>::new(&layers) else { panic!() };
        Training::new(Loss::Mse, Optimizer::adam(0.1)).arena_len(&description.as_const_model())
    }
    assert_eq!(depth::<4>(), depth::<20>());
}
