//! What a GRU and an LSTM do to each unit in one step, once the products have filled its gates.

use crate::Simd;
use crate::math::COMPACT;
use crate::math::elementary::{sigmoid, sigmoid_slope, tanh, tanh_slope};
use crate::math::fpu::{Arithmetic, Fpu};
use crate::math::matrix::MatrixMut;

/// The values that a step keeps of each unit beside its state. A GRU has three gates, but its last has two sums.
pub(super) const SUMS: usize = 4;

/// The units that a host takes at once, which the compiler keeps in vectors.
const LANES: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Cell {
    Gru,
    Lstm,
}

impl Cell {
    /// The blocks of rows in each weight.
    pub(super) const fn gates(self) -> usize {
        match self {
            Self::Gru => 3,
            Self::Lstm => 4,
        }
    }

    /// The vectors that pass from one step to the next: `h`, and an LSTM's `c`.
    pub(super) const fn states(self) -> usize {
        match self {
            Self::Gru => 1,
            Self::Lstm => 2,
        }
    }

    /// Each row of `step` is the state before it, and then its sums. They become the gates, and `state` the next one.
    #[inline(never)]
    pub(super) fn forward(self, simd: Simd, step: MatrixMut, state: MatrixMut) {
        match self {
            Self::Gru => each_unit(
                simd,
                step,
                state,
                #[inline(always)]
                |fpu, unit| gru(fpu, unit),
            ),
            Self::Lstm => each_unit(
                simd,
                step,
                state,
                #[inline(always)]
                |fpu, unit| lstm(fpu, unit),
            ),
        }
    }

    /// The gates become the gradients of their sums. The state's `gradient` goes one step back, but for what passes
    /// through the weights.
    #[inline(never)]
    pub(super) fn backward(self, simd: Simd, step: MatrixMut, gradient: MatrixMut) {
        match self {
            Self::Gru => each_unit(
                simd,
                step,
                gradient,
                #[inline(always)]
                |fpu, unit| gru_gradient(fpu, unit),
            ),
            Self::Lstm => each_unit(
                simd,
                step,
                gradient,
                #[inline(always)]
                |fpu, unit| lstm_gradient(fpu, unit),
            ),
        }
    }
}

/// One unit of one sample, in one step.
struct Unit<const STATES: usize> {
    before: [f32; STATES],
    gates: [f32; SUMS],
    /// The state after the step, or its gradient.
    carried: [f32; STATES],
}

#[inline(always)]
fn gru(fpu: Fpu, unit: &mut Unit<1>) {
    let [hidden] = unit.before;
    let [reset, update, from_input, from_hidden] = unit.gates;
    let reset = sigmoid(fpu, reset);
    let update = sigmoid(fpu, update);
    let new = tanh(fpu, fpu.fma(reset, from_hidden, from_input));
    unit.gates = [reset, update, new, from_hidden];
    unit.carried = [fpu.fma(update, hidden - new, new)];
}

#[inline(always)]
fn gru_gradient(fpu: Fpu, unit: &mut Unit<1>) {
    let [hidden] = unit.before;
    let [reset, update, new, from_hidden] = unit.gates;
    let [d_hidden] = unit.carried;
    let d_new = d_hidden * (1.0 - update) * tanh_slope(fpu, new);
    let d_reset = d_new * from_hidden * sigmoid_slope(reset);
    let d_update = d_hidden * (hidden - new) * sigmoid_slope(update);
    unit.gates = [d_reset, d_update, d_new, d_new * reset];
    unit.carried = [d_hidden * update];
}

#[inline(always)]
fn lstm(fpu: Fpu, unit: &mut Unit<2>) {
    let [_, cell_before] = unit.before;
    let [input, forget, new, output] = unit.gates;
    let input = sigmoid(fpu, input);
    let forget = sigmoid(fpu, forget);
    let new = tanh(fpu, new);
    let output = sigmoid(fpu, output);
    let cell = fpu.fma(forget, cell_before, input * new);
    unit.gates = [input, forget, new, output];
    unit.carried = [output * tanh(fpu, cell), cell];
}

#[inline(always)]
fn lstm_gradient(fpu: Fpu, unit: &mut Unit<2>) {
    let [_, cell_before] = unit.before;
    let [input, forget, new, output] = unit.gates;
    let [d_hidden, d_cell] = unit.carried;
    // Computing it again saves a sixth of what the steps keep.
    let squashed = tanh(fpu, fpu.fma(forget, cell_before, input * new));
    let d_cell = fpu.fma(d_hidden * output, tanh_slope(fpu, squashed), d_cell);
    unit.gates = [
        d_cell * new * sigmoid_slope(input),
        d_cell * cell_before * sigmoid_slope(forget),
        d_cell * input * tanh_slope(fpu, new),
        d_hidden * squashed * sigmoid_slope(output),
    ];
    unit.carried = [0.0, d_cell * forget];
}

#[inline(always)]
fn each_unit<const STATES: usize>(
    simd: Simd,
    mut step: MatrixMut,
    mut carried: MatrixMut,
    change: impl Fn(Fpu, &mut Unit<STATES>),
) {
    let units = carried.cols() / STATES;
    let in_vectors = if COMPACT { 0 } else { units - units % LANES };
    simd.vectorize(
        #[inline(always)]
        |fpu| {
            for row in 0..step.rows() {
                let (before, gates) = step.row_mut(row).split_at_mut(STATES * units);
                let mut sample = Sample { units, before, gates, carried: carried.row_mut(row) };
                for first in (0..in_vectors).step_by(LANES) {
                    sample.change::<STATES, LANES>(fpu, first, &change);
                }
                for unit in in_vectors..units {
                    sample.change::<STATES, 1>(fpu, unit, &change);
                }
            }
        },
    );
}

/// All units of one sample. Each slice has a run of `units` for each value of a [`Unit`].
struct Sample<'a> {
    units: usize,
    before: &'a [f32],
    gates: &'a mut [f32],
    carried: &'a mut [f32],
}

impl Sample<'_> {
    /// Changes `N` units by way of copies, which the compiler knows not to overlap.
    #[inline(always)]
    fn change<const STATES: usize, const N: usize>(
        &mut self,
        fpu: Fpu,
        first: usize,
        change: &impl Fn(Fpu, &mut Unit<STATES>),
    ) {
        let before = Runs::<STATES, N>::load(&self.before[first..], self.units);
        let mut gates = Runs::<SUMS, N>::load(&self.gates[first..], self.units);
        let mut carried = Runs::<STATES, N>::load(&self.carried[first..], self.units);
        for lane in 0..N {
            let mut unit =
                Unit { before: before.lane(lane), gates: gates.lane(lane), carried: carried.lane(lane) };
            change(fpu, &mut unit);
            gates.set_lane(lane, unit.gates);
            carried.set_lane(lane, unit.carried);
        }
        gates.store(&mut self.gates[first..], self.units);
        carried.store(&mut self.carried[first..], self.units);
    }
}

/// `N` neighbouring units from each of several runs.
struct Runs<const RUNS: usize, const N: usize>([[f32; N]; RUNS]);

impl<const RUNS: usize, const N: usize> Runs<RUNS, N> {
    #[inline(always)]
    fn load(values: &[f32], stride: usize) -> Self {
        let mut runs = [[0.0; N]; RUNS];
        for (nth, run) in runs.iter_mut().enumerate() {
            run.copy_from_slice(&values[nth * stride..][..N]);
        }
        Self(runs)
    }

    #[inline(always)]
    fn store(&self, values: &mut [f32], stride: usize) {
        for (nth, run) in self.0.iter().enumerate() {
            values[nth * stride..][..N].copy_from_slice(run);
        }
    }

    #[inline(always)]
    fn lane(&self, lane: usize) -> [f32; RUNS] {
        core::array::from_fn(|nth| self.0[nth][lane])
    }

    #[inline(always)]
    fn set_lane(&mut self, lane: usize, values: [f32; RUNS]) {
        for (run, value) in self.0.iter_mut().zip(values) {
            run[lane] = value;
        }
    }
}
