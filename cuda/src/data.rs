//! Rows that stay on the GPU, and evaluation on them.

use fedkern::{Loss, Model, Samples};

use crate::Result;
use crate::error::{check_index, check_length, check_size, out_of_order};
use crate::gpu::{Buffer, Gpu, Pointer, arguments};
use crate::network::{Network, Pass, Task};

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
        let weights = gpu.upload("the weights", weights)?;
        let picks = gpu.upload("a list of rows", rows)?;
        let losses = gpu.allocate("the losses", rows.len())?;
        let size = gpu.upload("a constant", &[1_u32])?;
        // A network's tables grow with its rows, so the kernel's size of a row bounds them before it is planned.
        let per_row = model.tape_len(2) - model.tape_len(1);
        let wanted = gpu.room_for("evaluating a row", PIECE.div_ceil(per_row).min(rows.len()), per_row)?;
        let network =
            Network::new(gpu, model, Task { rows: wanted, backward: false, loss: Some(self.loss) })?;
        let at_once = gpu.room_for("evaluating a row", wanted, network.width)?;
        let workspace = gpu.allocate("an evaluation", at_once * network.width)?;

        let mut outputs = Vec::with_capacity(rows.len() * self.outputs);
        for first in (0..rows.len()).step_by(at_once) {
            let count = at_once.min(rows.len() - first);
            let pass = Pass { sizes: Some(size.pointer()), ..network.pass(&workspace, &weights, [1, count]) };
            // SAFETY: the network and the workspace were made for at least `count` rows. The model, the weights and
            // the picks were checked, and each pick has a place for its loss.
            unsafe { self.run(&pass, picks.pointer().at(first), 0, losses.pointer().at(first))? };
            outputs.extend(workspace.read(pass.range(network.output.value))?);
        }
        Ok(Evaluation { outputs, losses: losses.read(0..rows.len())? })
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

    /// Takes rows through the forward pass and the loss. `picks` lists them, each client's `pitch` after the last one's.
    ///
    /// # Safety
    /// The pass must be [sound](Pass), and its model and loss and the picked rows must have passed
    /// [`check`](Self::check). `picks` and `losses` must reach an element for each row of each client.
    pub(crate) unsafe fn run(
        &self,
        pass: &Pass,
        picks: Pointer,
        pitch: usize,
        losses: Pointer,
    ) -> Result<()> {
        let x = pass.network.input.value;
        let loss = pass
            .network
            .loss
            .as_ref()
            .ok_or(out_of_order("a loss needs a network that was planned with one"))?;
        let features = arguments![pass.at(x), &self.features, x.width];
        let targets = arguments![pass.at(loss.targets), &self.targets, loss.targets.width];
        let arguments = [*arguments![pass.rows, picks, pitch], *features, *targets].concat();
        let threads = x.width.next_multiple_of(32).min(256);
        // SAFETY: the caller's promise. `check` has seen to it that the data's rows are as wide as those regions,
        // and `upload` that each label is one of the outputs.
        unsafe {
            self.gpu.launch("gather_rows", [pass.rows, pass.clients], threads, &arguments)?;
            pass.forward()?;
            loss.launch(pass, losses)
        }
    }
}
