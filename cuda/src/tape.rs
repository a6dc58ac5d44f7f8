//! One batch, forward and backward, for a caller with a loss of its own.

use fedkern::tensor::View;
use fedkern::{DropoutKey, Model};

use crate::Result;
use crate::error::check_length;
use crate::gpu::Gpu;
use crate::network::{Gradient, Network, Task};
use crate::program::{Arenas, Builder, Program, Region, Target, header_of_pass};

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
    program: Program,
    network: Network,
    arena: Arenas,
    rows: usize,
    /// Each input's width, and whether it wants its gradient.
    inputs: Vec<(usize, bool)>,
    weights: Region,
    gradient: Region,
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
        let mut builder = Builder::new(Target { gpu, clients: 1, rows: rows.max(1), is_resident: false });
        let gradient = builder.vector(weights.len())?;
        let task = Task {
            weights: builder.vector(weights.len())?,
            gradient: Some(Gradient::add(gradient)),
            drops: dropout.is_some(),
        };
        let network = Network::plan(&mut builder, model, task)?;
        let arena = Arenas::new(gpu, "a batch's activations", 1, builder.arena_len())?;
        let program = Program::new(builder)?;

        let mut elements = Vec::from_iter(inputs.iter().map(View::iter));
        let mut flat = Vec::new();
        for _ in 0..rows {
            for (input, elements) in inputs.iter().zip(&mut elements) {
                flat.extend(elements.take(input.shape().len() / rows));
            }
        }
        arena.write(network.input.value, &flat)?;
        arena.write(task.weights, weights)?;
        arena.write_headers(&[header_of_pass(rows, dropout.map_or([0; 4], |key| key.words()))])?;
        // SAFETY: the program and the arena were made for this network and these rows.
        unsafe { program.run(&network.forward, &arena, 1)? };
        let outputs = arena.read(0, network.output.value, rows)?;
        let inputs = model.input_shapes().map(|shape| shape.len()).zip(model.input_flows()).collect();
        Ok((outputs, Self { program, network, arena, rows, inputs, weights: task.weights, gradient }))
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
        let Network { input, output, .. } = self.network;
        check_length("trained parameters", self.weights.len, weights.len())?;
        check_length("elements of the gradient", self.weights.len, gradient.len())?;
        let outputs = self.rows * output.value.width;
        check_length("elements of the output's gradient", outputs, output_gradient.len())?;
        let Some(dy) = output.gradient else { return Ok(vec![None; self.inputs.len()]) };
        self.arena.write(self.weights, weights)?;
        self.arena.write(self.gradient, gradient)?;
        self.arena.write(dy, output_gradient)?;
        // SAFETY: as in the forward pass.
        unsafe { self.program.run(&self.network.backward, &self.arena, 1)? };
        let dx = input.gradient.map_or(Ok(Vec::new()), |dx| self.arena.read(0, dx, self.rows))?;
        gradient.copy_from_slice(&self.arena.read(0, self.gradient, 1)?);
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
}

impl std::fmt::Debug for Tape {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Tape")
            .field("gpu", &self.program.gpu.name())
            .field("rows", &self.rows)
            .finish_non_exhaustive()
    }
}
