//! One batch, forward and backward, for a caller with a loss of its own.

use fedkern::tensor::View;
use fedkern::{DropoutKey, Model};

use crate::Result;
use crate::error::check_length;
use crate::gpu::{Buffer, Gpu};
use crate::network::{Gradient, Network, Pass, Task};

/// The twin of [`fedkern::Tape`]: a batch's activations, on the GPU between its forward and its backward pass.
///
/// ```no_run
/// use fedkern::tensor::View;
/// use fedkern::{Layer, Model, Shape, model};
/// use fedkern_cuda::{Gpu, Tape};
///
/// const MODEL: Model = model![Layer::input_with_gradient(Shape::new([2])), Layer::linear(1).bias(false)];
/// let (weights, mut gradient) = ([3.0, 4.0], [0.0; 2]);
/// let x = View::new(&[1.0, 2.0], Shape::new([1, 2]))?;
/// let (output, tape) = Tape::forward(&Gpu::open(0)?, &MODEL, &weights, &[x], None)?;
/// let input_gradients = tape.backward(&weights, &[10.0], &mut gradient)?;
/// assert_eq!((output, gradient, input_gradients), (vec![11.0], [10.0, 20.0], vec![Some(vec![30.0, 40.0])]));
/// # Ok::<(), fedkern_cuda::Error>(())
/// ```
pub struct Tape {
    network: Network,
    rows: usize,
    /// Each input's width, and whether it wants its gradient.
    inputs: Vec<(usize, bool)>,
    weights: Buffer<f32>,
    workspace: Buffer<f32>,
    dropout: Option<Buffer<u32>>,
}

impl Tape {
    /// Runs a batch forward, and gives its outputs row by row. Without a key, dropout does nothing.
    ///
    /// There is one view for each of the model's inputs, or a single one of flat rows. The first axis is the batch.
    pub fn forward(
        gpu: &Gpu,
        model: &Model,
        weights: &[f32],
        inputs: &[View],
        dropout: Option<DropoutKey>,
    ) -> Result<(Vec<f32>, Self)> {
        check_length("trained parameters", model.trained_len(), weights.len())?;
        let rows = model.rows_of(inputs)?;
        let network = Network::new(gpu, model, Task { rows, backward: true, loss: None })?;
        let tape = Self {
            rows,
            inputs: model.input_shapes().map(|shape| shape.len()).zip(model.input_flows()).collect(),
            weights: gpu.upload("the weights", weights)?,
            workspace: gpu.allocate("a batch's activations", rows * network.width)?,
            dropout: dropout.map(|key| gpu.upload("a dropout key", &key.words())).transpose()?,
            network,
        };
        let mut elements = Vec::from_iter(inputs.iter().map(View::iter));
        let mut flat = Vec::new();
        for _ in 0..rows {
            for (input, elements) in inputs.iter().zip(&mut elements) {
                flat.extend(elements.take(input.shape().len() / rows));
            }
        }
        let pass = tape.pass();
        tape.workspace.write(pass.range(tape.network.input.value).start, &flat)?;
        // SAFETY: a tape's pass is sound.
        unsafe { pass.forward()? };
        Ok((tape.workspace.read(pass.range(tape.network.output.value))?, tape))
    }

    /// Runs the batch backward from its outputs' gradient, and adds the weights' to `gradient`.
    ///
    /// It gives the gradient of each input that was described as wanting one.
    pub fn backward(
        self,
        weights: &[f32],
        output_gradient: &[f32],
        gradient: &mut [f32],
    ) -> Result<Vec<Option<Vec<f32>>>> {
        let Network { ref gpu, input, output, trained_len, .. } = self.network;
        check_length("trained parameters", trained_len, weights.len())?;
        check_length("elements of the gradient", trained_len, gradient.len())?;
        let outputs = self.rows * output.value.width;
        check_length("elements of the output's gradient", outputs, output_gradient.len())?;
        let Some(dy) = output.gradient else { return Ok(vec![None; self.inputs.len()]) };
        let sums = gpu.upload("the gradient", gradient)?;
        let pass = self.pass();
        if self.rows > 0 {
            self.weights.write(0, weights)?;
            self.workspace.write(pass.range(dy).start, output_gradient)?;
            // SAFETY: a tape's pass is sound and has run forward, and the sums are as long as the weights.
            unsafe { pass.backward(Gradient::Add(sums.pointer()))? };
        }
        let dx = self.workspace.read(input.gradient.map_or(0..0, |dx| pass.range(dx)))?;
        gradient.copy_from_slice(&sums.read(0..trained_len)?);
        let mut next = 0;
        let part = |&(width, flows): &(usize, bool)| {
            let columns = next..next + width;
            next += width;
            flows.then(|| {
                dx.chunks(input.value.width).flat_map(|row| &row[columns.clone()]).copied().collect()
            })
        };
        Ok(self.inputs.iter().map(part).collect())
    }

    /// It is [sound](Pass), because `forward` made the network and the buffers for these rows.
    fn pass(&self) -> Pass<'_> {
        let dropout = self.dropout.as_ref().map(Buffer::pointer);
        Pass { dropout, ..self.network.pass(&self.workspace, &self.weights, [1, self.rows]) }
    }
}

impl std::fmt::Debug for Tape {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Tape")
            .field("gpu", &self.network.gpu.name())
            .field("rows", &self.rows)
            .finish_non_exhaustive()
    }
}
