//! A round of local training allocates nothing, nor does a score or an upload.

#![allow(unsafe_code, reason = "an allocator is an unsafe trait")]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use fedkern::*;
use proptest::prelude::*;

use crate::models::{RandomModel, Style};
use crate::training::{ROWS, data};
use crate::uploads::{Start, take_turn};
use crate::{cases, noise};

thread_local!(static ALLOCATIONS: Cell<usize> = const { Cell::new(0) });

struct Counting;

// SAFETY: it passes each call on to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(block, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

proptest! {
    #![proptest_config(cases(30))]

    #[test]
    fn a_round_allocates_nothing(seed: u64, buffered: bool) {
        let at_first = ALLOCATIONS.get();
        let mut random = RandomModel::new(seed, Style::Any, false);
        let mut weights = std::mem::take(&mut random.weights);
        let (model, feddyn) = (random.model(), FedDyn::new(0.1).unwrap());
        let training = Training::new(Loss::CrossEntropy, Optimizer::sgd(0.1)).batch(3).corrected(true).buffered(buffered);
        let (x, mut arena) = (noise(1, 7 * model.input_shape().len()), vec![0.0; training.arena_len(&model)]);
        let before = ALLOCATIONS.get();
        prop_assert!(before > at_first, "the counter must see the allocations above");

        let mut trainer = Trainer::new(model, training, Simd::best(), &mut arena).unwrap();
        trainer.write(Vector::Weights, 0, &weights).unwrap();
        feddyn.before_training(&mut trainer).unwrap();
        let losses = trainer.run(Turn { seed, round: 1, client: 0 }, &mut Table::new(7, &x, &[1_u8; 7]).unwrap()).unwrap();
        feddyn.after_training(&mut trainer).unwrap();
        trainer.read(Vector::Weights, 0, &mut weights).unwrap();
        let score = trainer.scorer().run(&mut Table::new(7, &x, &[1_u8; 7]).unwrap()).unwrap();
        prop_assert_eq!((ALLOCATIONS.get(), losses.rows(), score.rows()), (before, 7, 7));
    }
}

#[test]
fn a_sparse_or_private_turn_allocates_nothing() {
    let random = RandomModel::of(&[Layer::input(Shape::new([9])), Layer::linear(11)], 1);
    let training = Training::new(Loss::CrossEntropy, Optimizer::sgd(0.1)).corrected(true);
    let (features, targets) = data(&random.model(), training.loss());
    let residual = noise(3, random.weights.len());
    let mut arena = vec![0.0; training.arena_len(&random.model())];
    let noisy = ClientRule::FEDAVG.private(0.1, 1.0);
    for rule in [noisy.sparse(9).quantized(3, 0), ClientRule::feddyn(0.1).private(0.1, 0.0).sparse(9)] {
        let before = ALLOCATIONS.get();
        let mut trainer = Trainer::new(random.model(), training, Simd::best(), &mut arena).unwrap();
        trainer.write(Vector::Weights, 0, &random.weights).unwrap();
        let start = &mut Start::new(&random.weights, &residual);
        let rows = &mut Table::new(ROWS, &features, &targets).unwrap();
        let mut upload = take_turn(rule, &mut trainer, start, rows).unwrap();
        upload.read(&trainer, start, 5, &mut [0; 10]).unwrap();
        upload.residual(&trainer, start, 0, &mut [0.0; 110]).unwrap();
        assert_eq!(ALLOCATIONS.get(), before);
    }
}
