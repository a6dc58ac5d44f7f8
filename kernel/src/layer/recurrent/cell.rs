//! What a GRU and an LSTM do to each unit in one step, once the products have filled its gates.

use crate::Simd;
#[cfg(vectors)]
use crate::layer::bundle::bundles;
use crate::math::elementary::{sigmoid, sigmoid_slope, tanh, tanh_slope};
use crate::math::fpu::{Arithmetic, Fpu};
use crate::math::matrix::MatrixMut;

/// The values that a step keeps of each unit beside its state. A GRU has three gates, but its last has two sums.
pub(super) const SUMS: usize = 4;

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
}

#[expect(
    clippy::redundant_closure,
    reason = "a function that is passed by name may be built for the baseline"
)]
impl Cell {
    /// Turns the sums into the gates. The running state goes into the records, and the next one takes its place.
    #[inline(always)]
    pub(super) fn forward(self, simd: Simd, step: &mut Step) {
        match self {
            Self::Gru => step.each_unit(
                simd,
                #[inline(always)]
                |fpu, unit| gru(fpu, unit),
            ),
            Self::Lstm => step.each_unit(
                simd,
                #[inline(always)]
                |fpu, unit| lstm(fpu, unit),
            ),
        }
    }

    /// Turns the gates into the gradients of their sums. The state's gradient goes one step back, but for what passes
    /// through the weight.
    #[inline(always)]
    pub(super) fn backward(self, simd: Simd, step: &mut Step) {
        match self {
            Self::Gru => step.each_unit(
                simd,
                #[inline(always)]
                |fpu, unit| gru_gradient(fpu, unit),
            ),
            Self::Lstm => step.each_unit(
                simd,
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
    /// The state, or its gradient.
    running: [f32; STATES],
}

#[inline(always)]
fn gru(fpu: Fpu, unit: &mut Unit<1>) {
    unit.before = unit.running;
    let [hidden] = unit.before;
    let [reset, update, from_input, from_hidden] = unit.gates;
    let reset = sigmoid(fpu, reset);
    let update = sigmoid(fpu, update);
    let new = tanh(fpu, fpu.fma(reset, from_hidden, from_input));
    unit.gates = [reset, update, new, from_hidden];
    unit.running = [fpu.fma(update, hidden - new, new)];
}

#[inline(always)]
fn gru_gradient(fpu: Fpu, unit: &mut Unit<1>) {
    let [hidden] = unit.before;
    let [reset, update, new, from_hidden] = unit.gates;
    let [d_hidden] = unit.running;
    let d_new = d_hidden * (1.0 - update) * tanh_slope(fpu, new);
    let d_reset = d_new * from_hidden * sigmoid_slope(reset);
    let d_update = d_hidden * (hidden - new) * sigmoid_slope(update);
    unit.gates = [d_reset, d_update, d_new, d_new * reset];
    unit.running = [d_hidden * update];
}

#[inline(always)]
fn lstm(fpu: Fpu, unit: &mut Unit<2>) {
    unit.before = unit.running;
    let [_, cell_before] = unit.before;
    let [input, forget, new, output] = unit.gates;
    let input = sigmoid(fpu, input);
    let forget = sigmoid(fpu, forget);
    let new = tanh(fpu, new);
    let output = sigmoid(fpu, output);
    let cell = fpu.fma(forget, cell_before, input * new);
    unit.gates = [input, forget, new, output];
    unit.running = [output * tanh(fpu, cell), cell];
}

#[inline(always)]
fn lstm_gradient(fpu: Fpu, unit: &mut Unit<2>) {
    let [_, cell_before] = unit.before;
    let [input, forget, new, output] = unit.gates;
    let [d_hidden, d_cell] = unit.running;
    // Computing it again saves a sixth of what the steps keep.
    let squashed = tanh(fpu, fpu.fma(forget, cell_before, input * new));
    let d_cell = fpu.fma(d_hidden * output, tanh_slope(fpu, squashed), d_cell);
    unit.gates = [
        d_cell * new * sigmoid_slope(input),
        d_cell * cell_before * sigmoid_slope(forget),
        d_cell * input * tanh_slope(fpu, new),
        d_hidden * squashed * sigmoid_slope(output),
    ];
    unit.running = [0.0, d_cell * forget];
}

/// One step of a batch. Each sample has a run of all its units for each value of a [`Unit`].
pub(super) struct Step<'a> {
    pub records: MatrixMut<'a>,
    pub running: &'a mut [f32],
}

impl Step<'_> {
    #[inline(always)]
    fn each_unit<const STATES: usize>(&mut self, simd: Simd, change: impl Fn(Fpu, &mut Unit<STATES>)) {
        let units = self.records.cols() / (STATES + SUMS);
        simd.vectorize(
            #[inline(always)]
            |fpu| {
                for (row, running) in self.running.chunks_mut(STATES * units).enumerate() {
                    let (before, gates) = self.records.row_mut(row).split_at_mut(STATES * units);
                    let mut sample = Sample { units, before, gates, running };
                    #[cfg(vectors)]
                    if simd.has_vectors() {
                        bundles!([16, 8, 4, 1], units, |first, N| sample
                            .change::<STATES, N>(fpu, first, &change));
                        continue;
                    }
                    for unit in 0..units {
                        sample.change::<STATES, 1>(fpu, unit, &change);
                    }
                }
            },
        );
    }
}

struct Sample<'a> {
    units: usize,
    before: &'a mut [f32],
    gates: &'a mut [f32],
    running: &'a mut [f32],
}

impl Sample<'_> {
    /// Changes `N` units by way of copies, which the compiler knows not to overlap and keeps in vectors.
    #[inline(always)]
    fn change<const STATES: usize, const N: usize>(
        &mut self,
        fpu: Fpu,
        first: usize,
        change: &impl Fn(Fpu, &mut Unit<STATES>),
    ) {
        let mut before = Runs::<STATES, N>::load(self.before, first, self.units);
        let mut gates = Runs::<SUMS, N>::load(self.gates, first, self.units);
        let mut running = Runs::<STATES, N>::load(self.running, first, self.units);
        for lane in 0..N {
            let mut unit =
                Unit { before: before.lane(lane), gates: gates.lane(lane), running: running.lane(lane) };
            change(fpu, &mut unit);
            before.set_lane(lane, unit.before);
            gates.set_lane(lane, unit.gates);
            running.set_lane(lane, unit.running);
        }
        before.store(self.before, first, self.units);
        gates.store(self.gates, first, self.units);
        running.store(self.running, first, self.units);
    }
}

/// `N` neighbouring units from each of several runs.
struct Runs<const RUNS: usize, const N: usize>([[f32; N]; RUNS]);

#[expect(clippy::needless_range_loop, reason = "constant index loops unroll into registers")]
impl<const RUNS: usize, const N: usize> Runs<RUNS, N> {
    #[inline(always)]
    fn load(values: &[f32], first: usize, stride: usize) -> Self {
        let mut runs = [[0.0; N]; RUNS];
        for nth in 0..RUNS {
            runs[nth].copy_from_slice(&values[nth * stride + first..][..N]);
        }
        Self(runs)
    }

    #[inline(always)]
    fn store(&self, values: &mut [f32], first: usize, stride: usize) {
        for nth in 0..RUNS {
            values[nth * stride + first..][..N].copy_from_slice(&self.0[nth]);
        }
    }

    #[inline(always)]
    fn lane(&self, lane: usize) -> [f32; RUNS] {
        let mut values = [0.0; RUNS];
        for nth in 0..RUNS {
            values[nth] = self.0[nth][lane];
        }
        values
    }

    #[inline(always)]
    fn set_lane(&mut self, lane: usize, values: [f32; RUNS]) {
        for nth in 0..RUNS {
            self.0[nth][lane] = values[nth];
        }
    }
}
