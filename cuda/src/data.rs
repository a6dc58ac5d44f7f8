//! Rows that stay on the GPU, and evaluation on them.

use fedkern::{Loss, Model, Samples};

use crate::error::{check_index, check_length, check_size, out_of_order};
use crate::gpu::{Buffer, Gpu};
use crate::network::{Losses, Network, Task};
use crate::program::{
    Arenas, Builder, Operation, Program, Region, Target, Writes, header_of_pass, parameters,
};
use crate::{Error, Result};

/// About how many floats go to the GPU in one copy, and make up the activations of one pass of an evaluation.
const PIECE: usize = 1 << 24;

/// A data set on the GPU, as unscaled f32.
#[derive(Debug)]
pub struct Data {
    gpu: Gpu,
    loss: Loss,
    rows: usize,
    /// The inputs and the outputs of a model that it fits.
    inputs: usize,
    outputs: usize,
    features: Buffer<f32>,
    targets: Buffer<f32>,
}

/// What a model makes of some rows.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Evaluation {
    /// The outputs, row by row.
    pub outputs: Vec<f32>,
    /// Each row's loss.
    pub losses: Vec<f32>,
}

impl Data {
    /// Copies every row to the GPU. It refuses a label that is not one of the model's classes.
    pub fn upload(gpu: &Gpu, model: &Model, loss: Loss, samples: &mut dyn Samples) -> Result<Self> {
        let rows = samples.len();
        let inputs = model.input_shape().len();
        let outputs = model.output_shape().len();
        check_size("the rows of a data set", rows, u32::MAX as usize)?;
        let target_len = loss.target_len(outputs);
        let features = gpu.allocate("the data's features", rows.saturating_mul(inputs))?;
        let targets = gpu.allocate("the data's targets", rows.saturating_mul(target_len))?;
        let at_once = PIECE.div_ceil(inputs + target_len);
        for first in (0..rows).step_by(at_once) {
            let count = at_once.min(rows - first);
            let mut x = vec![0.0; count * inputs];
            let mut y = vec![0.0; count * target_len];
            for (row, (x, y)) in (first..).zip(x.chunks_mut(inputs).zip(y.chunks_mut(target_len))) {
                samples.read(row, x, y)?;
                loss.check_target(row, y, outputs)?;
            }
            features.write(first * inputs, &x)?;
            targets.write(first * target_len, &y)?;
        }
        Ok(Self { gpu: gpu.clone(), loss, rows, inputs, outputs, features, targets })
    }

    /// Runs the model, in evaluation mode, on those rows.
    pub fn evaluate(&self, model: &Model, weights: &[f32], rows: &[u32]) -> Result<Evaluation> {
        self.check(model, self.loss, rows)?;
        check_length("trained parameters", model.trained_len(), weights.len())?;
        let gpu = &self.gpu;
        // The kernel's size of a row is a first guess. Tables, padding and a loss take more.
        let per_row = model.tape_len(2) - model.tape_len(1);
        let mut at_once =
            gpu.room_for("evaluating a row", PIECE.div_ceil(per_row).min(rows.len()), per_row)?;
        let evaluator = loop {
            match Evaluator::new(self, model, weights, at_once) {
                Err(Error::OutOfMemory { .. }) if at_once > 1 => at_once /= 2,
                evaluator => break evaluator?,
            }
        };
        let mut evaluation = Evaluation::default();
        for rows in rows.chunks(at_once) {
            // SAFETY: the model and the rows were checked, and the evaluator has room for that many.
            unsafe { evaluator.run(rows, &mut evaluation)? };
        }
        Ok(evaluation)
    }

    pub(crate) fn gpu(&self) -> &Gpu {
        &self.gpu
    }

    /// Every row's target, where that is one label. It refuses any among the clients' `rows`, which have been checked,
    /// that is not one of so many `classes`.
    pub(crate) fn labels(&self, classes: usize, rows: &[Vec<u32>]) -> Result<Vec<f32>> {
        let labels = self.targets.read(0..self.rows)?;
        for row in rows.iter().flatten().map(|&row| row as usize) {
            Loss::CrossEntropy.check_target(row, &labels[row..=row], classes)?;
        }
        Ok(labels)
    }

    /// Refuses whatever would send a kernel outside the data.
    pub(crate) fn check(&self, model: &Model, loss: Loss, rows: &[u32]) -> Result<()> {
        let inputs = model.input_shape().len();
        let outputs = model.output_shape().len();
        check_length("inputs of the model, as when the data was uploaded", self.inputs, inputs)?;
        check_length("outputs of the model, as when the data was uploaded", self.outputs, outputs)?;
        if loss != self.loss {
            return Err(out_of_order("data must be uploaded for the loss that it is used with"));
        }
        rows.iter().try_for_each(|&row| check_index(row as usize, self.rows))
    }

    /// The operations that fetch the rows that `picks` lists, and take them through the forward pass and the loss. The
    /// model, the loss and those rows must have passed [`check`](Self::check).
    pub(crate) fn forward(&self, picks: Region, network: &Network, losses: &Losses) -> Vec<Operation> {
        let gather = |to: Region, from: &Buffer<f32>| {
            Operation::on_columns("gather_rows", to.width, parameters![Writes(to), picks, from.pointer()])
        };
        let mut operations =
            vec![gather(network.input.value, &self.features), gather(losses.targets, &self.targets)];
        operations.extend_from_slice(&network.forward);
        operations.push(losses.operation.clone());
        operations
    }
}

/// A model that is ready to evaluate some rows at a time.
struct Evaluator {
    program: Program,
    operations: Vec<Operation>,
    arena: Arenas,
    picks: Region,
    outputs: Region,
    losses: Region,
}

impl Evaluator {
    fn new(data: &Data, model: &Model, weights: &[f32], rows: usize) -> Result<Self> {
        let mut builder = Builder::new(Target { gpu: &data.gpu, clients: 1, rows, is_resident: false });
        let task = Task { weights: builder.vector(weights.len())?, gradient: None, drops: false };
        let picks = builder.rows(1)?;
        let network = Network::plan(&mut builder, model, task)?;
        let losses = Losses::plan(&mut builder, data.loss, network.output, None)?;
        let arena = Arenas::new(&data.gpu, "an evaluation", 1, builder.arena_len())?;
        arena.write(task.weights, weights)?;
        Ok(Self {
            program: Program::new(builder)?,
            operations: data.forward(picks, &network, &losses),
            arena,
            picks,
            outputs: network.output.value,
            losses: losses.losses,
        })
    }

    /// # Safety
    /// The data must be alive, and have checked the model and these rows. They must be no more than were planned for.
    unsafe fn run(&self, rows: &[u32], evaluation: &mut Evaluation) -> Result<()> {
        self.arena.write(self.picks, &Vec::from_iter(rows.iter().copied().map(f32::from_bits)))?;
        self.arena.write_headers(&[header_of_pass(rows.len(), [0; 4])])?;
        // SAFETY: the caller's promise.
        unsafe { self.program.run(&self.operations, &self.arena, 1)? };
        evaluation.outputs.extend(self.arena.read(0, self.outputs, rows.len())?);
        evaluation.losses.extend(self.arena.read(0, self.losses, rows.len())?);
        Ok(())
    }
}
