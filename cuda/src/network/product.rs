//! Launches `product.ptx`.

use super::plan::{Planner, offsets};
use super::{Descent, Gradient, Pass, Region};
use crate::Result;
use crate::gpu::{Argument, Buffer, Pointer, arguments};

const TILE: usize = 32;
const THREADS: usize = 128;
/// The kernel looks up offsets ahead of their use, this far past a table's end.
const LOOKAHEAD: usize = 64;

/// Where each index along one side of a matrix lies.
pub(super) struct Axis {
    table: Buffer<u32>,
    pub len: usize,
    /// From the first index to the second.
    step: usize,
}

impl Axis {
    pub fn new(planner: &Planner, nested: &[(usize, usize)]) -> Result<Self> {
        Self::of(planner, offsets(nested))
    }

    pub fn pair(planner: &Planner, rows: &[(usize, usize)], cols: &[(usize, usize)]) -> Result<[Self; 2]> {
        Ok([Self::new(planner, rows)?, Self::new(planner, cols)?])
    }

    pub fn of(planner: &Planner, offsets: Vec<usize>) -> Result<Self> {
        let step = if let [first, second, ..] = offsets[..] { first.abs_diff(second) } else { usize::MAX };
        let len = offsets.len();
        Ok(Self { len, step, table: planner.table(offsets.into_iter().chain([0; LOOKAHEAD]))? })
    }
}

/// One matrix for each group of each client.
#[derive(Clone, Copy)]
pub(super) struct Matrix<'a> {
    pointer: Pointer,
    /// To the next client's, and to the next group's.
    strides: [usize; 2],
    axes: [&'a Axis; 2],
}

impl<'a> Matrix<'a> {
    pub fn new((pointer, client_stride): (Pointer, usize), group_stride: usize, axes: [&'a Axis; 2]) -> Self {
        Self { pointer, strides: [client_stride, group_stride], axes }
    }

    pub fn transposed(self) -> Self {
        Self { axes: [self.axes[1], self.axes[0]], ..self }
    }

    /// Whether neighbours in memory are in different rows.
    fn runs_down(&self) -> bool {
        self.axes[0].step < self.axes[1].step
    }

    fn arguments(&self) -> [Argument; 5] {
        let Self { pointer, strides: [client, group], axes: [rows, cols] } = *self;
        *arguments![pointer, client, group, &rows.table, &cols.table]
    }
}

/// How a region is read as a matrix: a row for each position of each sample, and a column for each channel or term.
pub(super) struct Layout {
    /// Of one sample.
    pub positions: usize,
    pub group_stride: usize,
    pub rows: Axis,
    pub cols: Axis,
}

impl Layout {
    /// Images of `positions`, whose channels fall into `groups` of `channels`.
    pub fn planes(planner: &Planner, groups: usize, channels: usize, positions: usize) -> Result<Self> {
        let rows = Axis::new(planner, &[(planner.task.rows, groups * channels * positions), (positions, 1)])?;
        let cols = Axis::new(planner, &[(channels, positions)])?;
        Ok(Self { positions, group_stride: channels * positions, rows, cols })
    }

    pub fn matrix(&self, pass: &Pass, region: Region) -> Matrix<'_> {
        Matrix::new((pass.at(region), pass.rows * region.width), self.group_stride, [&self.rows, &self.cols])
    }
}

/// What is stored for each finished chain.
#[derive(Clone, Copy)]
pub(super) enum Ending {
    Keep,
    /// Its ReLU.
    Rectify,
    /// It is a gradient, and goes back through the ReLU whose output lies there.
    Gate(Pointer),
    /// It is the gradient of the weight in its place, which takes a step.
    Descend(Descent),
}

impl Ending {
    fn arguments(self) -> [Argument; 5] {
        let (number, other, [rate, decay, scale]): (usize, _, _) = match self {
            Self::Keep => (0, None, [0.0; 3]),
            Self::Rectify => (1, None, [0.0; 3]),
            Self::Gate(outputs) => (2, Some(outputs), [0.0; 3]),
            Self::Descend(Descent { rate, decay, scale, offsets }) => (3, offsets, [rate, decay, scale]),
        };
        *arguments![number, other, rate, decay, scale]
    }
}

/// A launch of `out = start + a·b`, for each of `groups` of each client.
///
/// # Safety
/// Its methods need a [sound](Pass) pass, and matrices whose sizes go together. For each group of each of the pass's
/// clients, all that a matrix's axes name for the pass's rows must lie in a buffer. So must whatever the ending or the
/// gradient points to, which is laid out as `out`.
#[derive(Clone, Copy)]
pub(super) struct Product<'a> {
    pub groups: usize,
    pub out: Matrix<'a>,
    pub a: Matrix<'a>,
    pub b: Matrix<'a>,
}

/// The rest of a launch.
struct Chains<'a> {
    rows: usize,
    cols: usize,
    /// The terms of each output's sum, or with `sizes` those that one sample gives it.
    terms: usize,
    sizes: Option<Pointer>,
    start: Option<Matrix<'a>>,
    /// Where the sums of `a`'s rows go, counted from `out`.
    totals: Option<usize>,
    ending: Ending,
}

impl Product<'_> {
    /// Writes a row for each of `positions` of each sample.
    pub unsafe fn for_samples(
        mut self,
        pass: &Pass,
        positions: usize,
        start: Option<Matrix>,
        ending: Ending,
    ) -> Result<()> {
        let Self { groups, out, a, b } = self;
        let rows = pass.rows * positions;
        let cols = b.axes[1].len;
        let mut chains =
            Chains { rows, cols, terms: a.axes[1].len, sizes: None, start, totals: None, ending };
        if out.runs_down() {
            // The transpose has the same chains, and a warp then stores neighbours.
            self = Self { groups, out: out.transposed(), a: b.transposed(), b: a.transposed() };
            chains = Chains { rows: cols, cols: rows, start: start.map(Matrix::transposed), ..chains };
        }
        // SAFETY: the caller's promise.
        unsafe { self.launch(pass, chains) }
    }

    /// Writes the gradient of weights, and of any biases that lie `biases` after them. `a` is the output's gradient,
    /// and the chains run over the `positions` of each sample of a client's true batch.
    pub unsafe fn over_samples(
        self,
        pass: &Pass,
        positions: usize,
        biases: Option<usize>,
        gradient: Gradient,
    ) -> Result<()> {
        let [rows, cols] = self.out.axes.map(|axis| axis.len);
        let sizes = pass.sizes;
        let terms = if sizes.is_some() { positions } else { pass.rows * positions };
        let (start, ending) = match gradient {
            Gradient::Write(_) => (None, Ending::Keep),
            Gradient::Add(_) => (Some(self.out), Ending::Keep),
            Gradient::Descend(_, descent) => (None, Ending::Descend(descent)),
        };
        // SAFETY: the caller's promise, and no true batch has more rows than a sound pass.
        unsafe { self.launch(pass, Chains { rows, cols, terms, sizes, start, totals: biases, ending }) }
    }

    unsafe fn launch(&self, pass: &Pass, chains: Chains) -> Result<()> {
        let Chains { rows, cols, terms, sizes, start, totals, ending } = chains;
        let b = self.b.transposed();
        let arguments: [&[Argument]; 8] = [
            arguments![rows, cols, terms, sizes],
            &self.out.arguments(),
            &start.unwrap_or(Matrix { pointer: Pointer::NULL, ..self.out }).arguments(),
            &self.a.arguments(),
            arguments![self.a.runs_down()],
            &b.arguments(),
            arguments![b.runs_down(), totals.unwrap_or(0)],
            &ending.arguments(),
        ];
        let tiles = rows.div_ceil(TILE) * cols.div_ceil(TILE) * self.groups;
        // SAFETY: the caller's promise. A tile stops at the matrices' edges, and each table has room for the lookahead.
        unsafe { pass.network.gpu.launch("product", [tiles, pass.clients], THREADS, &arguments.concat()) }
    }
}
