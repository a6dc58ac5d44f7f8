//! A forward pass that is kept for a backward one, with the output's gradient from the caller.

use super::node::{Mode, Port};
use super::pass::{Others, Pass, WeightWork};
use super::{Intake, Model, WeightGradStore};
use crate::math::in_standard_mode;
use crate::tensor::View;
use crate::{DropoutKey, Error, Result, Shape, Simd};

/// The activations of one batch or micro-batch, between its forward and its backward pass.
///
/// Its memory is anything that holds [`Model::tape_len`] floats. Give both passes the same model and weights.
///
/// ```
/// use fedkern::tensor::View;
/// use fedkern::{Layer, Model, Shape, Simd, Tape, model};
///
/// const MODEL: Model = model![Layer::input_with_gradient(Shape::new([2])), Layer::linear(1).bias(false)];
/// let (weights, mut gradient) = ([3.0, 4.0], [0.0; 2]);
/// let mut tape = Tape::new(Simd::best(), [0.0; MODEL.tape_len(1)]);
/// let x = View::new(&[1.0, 2.0], Shape::new([1, 2]))?;
/// assert_eq!(tape.forward(&MODEL, &weights, &[x], None)?, [11.0]);
/// tape.backward(&MODEL, &weights, &[10.0], &mut gradient)?;
/// assert_eq!(gradient, [10.0, 20.0]);
/// assert!(tape.input_gradients(&MODEL)?.flatten().all(|dx| dx.iter().eq([30.0, 40.0])));
/// # Ok::<(), fedkern::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Tape<M> {
    memory: M,
    simd: Simd,
    rows: usize,
    dropout: Option<DropoutKey>,
    holds: Holds,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Holds {
    Nothing,
    Activations,
    Gradients,
}

impl<M: AsRef<[f32]> + AsMut<[f32]>> Tape<M> {
    /// An empty tape.
    pub const fn new(simd: Simd, memory: M) -> Self {
        Self { memory, simd, rows: 0, dropout: None, holds: Holds::Nothing }
    }

    /// Runs a batch forward, and gives its outputs row by row. Without a key, dropout does nothing.
    ///
    /// There is one view for each of the model's inputs, or a single one of flat rows. The first axis is the batch.
    pub fn forward(
        &mut self,
        model: &Model,
        weights: &[f32],
        inputs: &[View],
        dropout: Option<DropoutKey>,
    ) -> Result<&[f32]> {
        model.check()?;
        model.check_weights(weights)?;
        let rows = model.rows_of(inputs)?;
        Error::check_room("the tape", model.tape_len(rows), self.memory.as_ref().len())?;
        (self.rows, self.dropout, self.holds) = (rows, dropout, Holds::Activations);
        if rows > 0 {
            let memory = self.memory.as_mut();
            Intake::new(model, self.simd, Mode::Train, rows, memory).accept_views(inputs, rows)?;
            let mut pass = Pass::new(model, self.simd, Mode::Train, rows, memory);
            in_standard_mode(|| pass.forward(weights, self.dropout.as_ref()));
        }
        Ok(&self.memory.as_ref()[model.output().value[Mode::Train as usize].extent(rows)])
    }

    /// Runs the batch backward from its outputs' gradient, and adds the weights' to `gradient`.
    pub fn backward(
        &mut self,
        model: &Model,
        weights: &[f32],
        output_gradient: &[f32],
        gradient: &mut [f32],
    ) -> Result<()> {
        self.check_backward(model, weights, output_gradient)?;
        Error::check_length("elements of the gradient", weights.len(), gradient.len())?;
        self.run_backward(model, output_gradient, WeightWork::Accumulate { weights, gradient });
        Ok(())
    }

    /// The first half of [`backward`](Self::backward), for the store's model: it takes the input gradients, and
    /// puts the weight work into the store's open group. The tape is then free for another batch.
    pub fn backward_deferred(
        &mut self,
        weights: &[f32],
        output_gradient: &[f32],
        store: &mut WeightGradStore,
    ) -> Result<()> {
        let model = store.model();
        self.check_backward(&model, weights, output_gradient)?;
        let record = store.put(self.simd, self.rows)?;
        self.run_backward(&model, output_gradient, WeightWork::Defer { weights, record });
        Ok(())
    }

    /// After a backward pass, the gradient of each input that was described as wanting one.
    pub fn input_gradients<'a>(
        &'a self,
        model: &Model<'a>,
    ) -> Result<impl Iterator<Item = Option<View<'a>>> + use<'a, M>> {
        self.check_holds(Holds::Gradients, model, "input gradients come after a backward pass")?;
        let all = Others::all(self.memory.as_ref(), self.rows);
        let view = move |port: &Port| View::of_samples(all.read(port.gradient, port.shape.len()), port.shape);
        Ok(model.inputs().map(move |port| port.flows.then(|| view(port))))
    }

    fn check_holds(&self, holds: Holds, model: &Model, rule: &'static str) -> Result<()> {
        if self.holds != holds {
            return Err(Error::Order { rule });
        }
        Error::check_room("the tape", model.tape_len(self.rows), self.memory.as_ref().len())
    }

    fn check_backward(&self, model: &Model, weights: &[f32], output_gradient: &[f32]) -> Result<()> {
        self.check_holds(Holds::Activations, model, "each backward pass needs a forward pass of its own")?;
        model.check()?;
        model.check_weights(weights)?;
        let outputs = self.rows * model.output_shape().len();
        Error::check_length("elements of the output's gradient", outputs, output_gradient.len())
    }

    fn run_backward(&mut self, model: &Model, output_gradient: &[f32], work: WeightWork) {
        self.holds = Holds::Gradients;
        if self.rows > 0 && model.output().flows {
            let memory = self.memory.as_mut();
            memory[model.output().gradient.extent(self.rows)].copy_from_slice(output_gradient);
            let mut pass = Pass::new(model, self.simd, Mode::Train, self.rows, memory);
            in_standard_mode(|| pass.backward(work, self.dropout.as_ref()));
        }
    }
}

impl<'a> Model<'a> {
    /// The exact memory of a [`Tape`] for that many rows.
    pub const fn tape_len(&self, rows: usize) -> usize {
        self.workspace_len(Mode::Train, rows)
    }

    /// The shape of each input's samples.
    pub fn input_shapes(&self) -> impl Iterator<Item = Shape> + use<'a> {
        let trunk = self.trunk();
        self.inputs().map(move |port| trunk.map_or(port.shape, |trunk| trunk.input_shape()))
    }

    /// Whether each input was described as wanting its gradient.
    #[doc(hidden)] // For the GPU back end.
    pub fn input_flows(&self) -> impl Iterator<Item = bool> + use<'a> {
        self.inputs().map(|port| port.flows)
    }

    fn inputs(&self) -> impl Iterator<Item = &'a Port> + use<'a> {
        let declared = &self.nodes[..self.plan.totals.inputs];
        let (declared, inner) =
            if self.span[0] == declared.len() { (declared, None) } else { (&[][..], Some(self.input())) };
        declared.iter().map(|node| &node.output).chain(inner)
    }

    /// The size of the batch, once the inputs are seen to agree with the model and with each other.
    #[doc(hidden)] // For the GPU back end and the shim.
    pub fn rows_of(&self, inputs: &[View]) -> Result<usize> {
        let rows = inputs.first().map_or(0, |input| input.shape().dim(0));
        if matches!(inputs, [only] if only.shape() == Shape::new([rows, self.input_shape().len()])) {
            return Ok(rows);
        }
        Error::check_length("inputs", self.inputs().count(), inputs.len())?;
        for (input, sample) in inputs.iter().zip(self.input_shapes()) {
            if input.shape() != sample.batched(rows) {
                return Err(Error::Shapes {
                    operation: "forward",
                    left: sample.batched(rows),
                    right: input.shape(),
                });
            }
        }
        Ok(rows)
    }
}
