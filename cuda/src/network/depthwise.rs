//! The operations of `depthwise.ptx`: layers in which each channel has weights of its own.

use super::Gradient;
use super::geometry::Geometry;
use crate::Result;
use crate::layout::{DEPTHWISE_RUN, Ending, Header};
use crate::program::{Builder, Operation, Region, Table, Writes, parameters};

/// The outputs whose sources a weight's chain loads as one vector.
const VECTOR: usize = 4;
/// A client has few chains, and small blocks spread them over the multiprocessors.
const GRADIENT_THREADS: usize = 64;

#[derive(Clone, Copy)]
pub(super) struct Depthwise {
    pub geometry: Geometry,
    pub channels: usize,
    /// Each channel's taps, and then any biases.
    pub parameters: Region,
}

impl Depthwise {
    fn biases(&self) -> Option<Region> {
        let first = self.channels * self.geometry.taps();
        (self.parameters.len > first).then(|| self.parameters.part(first..self.parameters.len))
    }

    pub fn forward(&self, builder: &mut Builder, y: Region, x: Region, ending: Ending) -> Result<Operation> {
        let outputs = self.geometry.outputs();
        let source = |at: usize| self.geometry.input_of(at % outputs, at / outputs);
        let sources = builder.places(self.geometry.taps().saturating_mul(outputs), source)?;
        Ok(self.operation(y, x, sources, self.biases(), (ending, None)))
    }

    pub fn input_gradient(
        &self,
        builder: &mut Builder,
        dx: Region,
        dy: Region,
        ending: (Ending, Option<Region>),
    ) -> Result<Operation> {
        let inputs = self.geometry.inputs();
        let source = |at: usize| self.geometry.output_of(at % inputs, at / inputs);
        let sources = builder.places(self.geometry.taps().saturating_mul(inputs), source)?;
        Ok(self.operation(dx, dy, sources, None, ending))
    }

    fn operation(
        &self,
        to: Region,
        from: Region,
        sources: Table,
        biases: Option<Region>,
        (ending, other): (Ending, Option<Region>),
    ) -> Operation {
        let (inputs, outputs) = (from.width / self.channels, to.width / self.channels);
        let mut parameters = parameters![Writes(to), from, from.width, inputs, outputs, sources];
        parameters.extend(parameters![self.geometry.taps(), self.parameters, biases, ending, other]);
        Operation::on_columns("depthwise", to.width, parameters)
    }

    pub fn weight_gradient(
        &self,
        builder: &mut Builder,
        gradient: Gradient,
        dy: Region,
        x: Region,
    ) -> Result<Operation> {
        let Self { geometry, channels, .. } = *self;
        let (inputs, outputs) = (geometry.inputs(), geometry.outputs());
        let taps = geometry.taps();
        let chains = taps + usize::from(self.biases().is_some());
        let source = |at: usize| {
            let output = at / (VECTOR * chains) * VECTOR + at % VECTOR;
            let tap = at / VECTOR % chains;
            let input = if tap < taps { geometry.input_of(output, tap) } else { Some(0) };
            input.filter(|_| output < outputs)
        };
        let sources =
            builder.places(outputs.next_multiple_of(DEPTHWISE_RUN).saturating_mul(chains), source)?;
        let Gradient { out, begin, ending, offsets, scale, decay } = gradient;
        let mut parameters =
            parameters![Writes(out), dy, x, channels, inputs, outputs, sources, taps, chains];
        parameters.extend(parameters![begin, ending, offsets, scale, decay]);
        let operation = Operation::when(Header::Active, "depthwise_gradient", channels * chains, parameters);
        Ok(Operation { threads: GRADIENT_THREADS, ..operation })
    }
}
