//! What one round costs on a chip, through the kernel's public interface.

use fedkern::{
    Description, FedDyn, Layer, Node, Purpose, Result, Samples, Shape, Simd, Stream, Table, Trainer,
    Training, Turn, Vector,
};

use crate::probe;

/// Training takes fewer bytes of stack than this.
pub const STACK_LIMIT: usize = 1024;

const ROWS: usize = 64;

/// The cost of one round.
pub struct Cost {
    /// For each sample, rounded up.
    pub instructions: usize,
    /// Bytes of the arena, the trainer and the stack.
    pub ram: usize,
    /// The most bytes that any call of the round took.
    pub stack: usize,
}

/// A classifier with one hidden layer.
pub const fn dense(inputs: usize, hidden: usize, classes: usize) -> [Layer; 4] {
    [Layer::input(Shape::new([inputs])), Layer::linear(hidden), Layer::relu(), Layer::linear(classes)]
}

/// One pass over 64 rows of f32 between 0 and 1, with no zeros, in an arena of exactly the stated size.
pub fn measure(layers: &[Layer], training: Training, feddyn: Option<FedDyn>) -> Result<Cost> {
    measure_above(0.0, layers, training, feddyn)
}

/// The same, with features between `floor` and 1.
pub fn measure_above(
    floor: f32,
    layers: &[Layer],
    training: Training,
    feddyn: Option<FedDyn>,
) -> Result<Cost> {
    static mut MEMORY: [f32; 900_000] = [0.0; 900_000];
    // SAFETY: there is one thread, this does not call itself, and nothing else can name the memory.
    let memory = unsafe { &mut *&raw mut MEMORY };
    let description = Description::<[Node; 16]>::new(layers)?;
    let (model, training) = (description.as_const_model(), training.corrected(feddyn.is_some()));
    let (arena, rest) = memory.split_at_mut(training.arena_len(&model));
    let (start, rest) = rest.split_at_mut(model.trained_len());
    let (frozen, rest) = rest.split_at_mut(model.frozen_len());
    model.initialize(0, 0, start, frozen)?;
    let model = model.with_frozen(frozen);
    let (features, mut stream) =
        (&mut rest[..ROWS * model.input_shape().len()], Stream::new(0, Purpose::User, 0, 0));
    features.fill_with(|| 1.0 - (1.0 - floor) * stream.uniform());
    let classes = model.output_shape().len();
    let labels: [u8; ROWS] = core::array::from_fn(|row| (row % classes) as u8);
    let samples = &mut Table::new(ROWS, features, &labels)?;

    let held = size_of_val(arena) + size_of::<Trainer>();
    let trainer = &mut Trainer::new(model, training, Simd::best(), arena)?;
    trainer.write(Vector::Weights, 0, start)?;
    let (outcome, instructions) = probe::instructions(|| round(trainer, feddyn, samples, &mut |call| call()));
    outcome?;
    // A second round, since painting the stack takes instructions.
    let mut stack = 0;
    round(trainer, feddyn, samples, &mut |call| {
        let (outcome, bytes) = probe::stack(call);
        stack = stack.max(bytes);
        outcome
    })?;
    assert!(trainer.losses().rows() == ROWS as u64 && trainer.losses().total().is_finite());
    Ok(Cost { instructions: (instructions as usize).div_ceil(ROWS), ram: held + stack, stack })
}

type Call<'a> = dyn FnMut() -> Result<bool> + 'a;

/// A whole round. Each call of the kernel is made by `make`.
fn round(
    trainer: &mut Trainer,
    feddyn: Option<FedDyn>,
    samples: &mut dyn Samples,
    make: &mut dyn FnMut(&mut Call) -> Result<bool>,
) -> Result<()> {
    if let Some(feddyn) = feddyn {
        make(&mut || feddyn.before_training(trainer).map(|()| true))?;
    }
    make(&mut || trainer.begin(Turn { seed: 0, round: 1, client: 0 }, ROWS).map(|()| true))?;
    while make(&mut || trainer.step(samples))? {}
    if let Some(feddyn) = feddyn {
        make(&mut || feddyn.after_training(trainer).map(|()| true))?;
    }
    Ok(())
}
