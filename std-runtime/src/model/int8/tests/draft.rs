//! Random trunks, each with the features that a slow interpreter gives.
//!
//! The interpreter shares no code with the kernel. It keeps every tensor, indexes with ndarray, and rounds by division.

use fedkern::{Purpose, Stream};
use ndarray::{Array3, ArrayD, Axis, Ix3, s};

use crate::model::int8::{Filters, Operand, Output, Rescale, Term, TrunkBuilder, Value, Window};

pub struct Case {
    pub bytes: Vec<u8>,
    /// Whole numbers, as the input's scale is 1.
    pub sample: Vec<i8>,
    pub features: Vec<i8>,
}

#[derive(Clone)]
struct Tensor {
    value: Value,
    bytes: Array3<i8>,
    zero_point: i8,
}

pub struct Draft {
    stream: Stream,
    builder: TrunkBuilder,
    sample: Vec<i8>,
    tensors: Vec<Tensor>,
}

/// Adds an operator after the newest tensor.
pub type Operator = fn(&mut Draft);

pub const OPERATORS: [Operator; 12] = [
    Draft::conv,
    Draft::depthwise,
    Draft::dense,
    Draft::add,
    Draft::mul,
    Draft::pool,
    Draft::mean,
    Draft::table,
    Draft::pad,
    Draft::slice,
    Draft::transpose,
    Draft::concatenate,
];

fn times(value: i32, Rescale { multiplier, shift }: Rescale) -> i64 {
    let product = i64::from(value << shift.max(0)) * i64::from(multiplier);
    let high = (product + (1 << 30)).div_euclid(1 << 31);
    divide_away_from_zero(high, 1 << (-shift).max(0))
}

fn divide_away_from_zero(value: i64, divisor: i64) -> i64 {
    value / divisor + 2 * (value % divisor) / divisor
}

fn byte(steps: i64, Output { zero_point, clamp: [low, high] }: Output) -> i8 {
    (steps + i64::from(zero_point)).clamp(low.into(), high.into()) as i8
}

impl Tensor {
    fn steps(&self) -> Array3<i32> {
        self.bytes.mapv(|byte| i32::from(byte) - i32::from(self.zero_point))
    }
}

/// A kernel in its window.
#[derive(Clone, Copy)]
struct Sweep {
    kernel: [usize; 2],
    window: Window,
    size: [usize; 2],
}

impl Sweep {
    fn output(self, channels: usize) -> [usize; 3] {
        let along = |axis: usize| {
            let padded = self.size[axis] + self.window.padding[axis].iter().sum::<usize>();
            let last_tap = (self.kernel[axis] - 1) * self.window.dilation[axis];
            (0..padded - last_tap).step_by(self.window.stride[axis]).count()
        };
        [along(0), along(1), channels]
    }

    /// Each tap that meets the image from that position, with the row and the column that it meets.
    fn taps(self, position: [usize; 2]) -> impl Iterator<Item = (usize, usize, usize)> {
        let meets = move |axis: usize, tap: usize| {
            let padded = position[axis] * self.window.stride[axis] + tap * self.window.dilation[axis];
            padded.checked_sub(self.window.padding[axis][0]).filter(|at| *at < self.size[axis])
        };
        let [height, width] = self.kernel;
        (0..height * width).filter_map(move |tap| Some((tap, meets(0, tap / width)?, meets(1, tap % width)?)))
    }
}

/// The constants of a convolution or a dense layer.
struct Constants {
    weights: Vec<i8>,
    biases: Vec<i32>,
    rescales: Vec<Rescale>,
    output: Output,
}

impl Constants {
    fn filters<'a>(&'a self, shape: &'a [usize]) -> Filters<'a> {
        Filters { shape, weights: &self.weights, biases: &self.biases, rescales: &self.rescales }
    }

    /// A filter's output, for its steps and the places of their weights.
    fn apply(&self, filter: usize, terms: impl Iterator<Item = (i32, usize)>) -> i8 {
        let sum: i32 = terms.map(|(steps, at)| steps * i32::from(self.weights[at])).sum();
        let sum = sum.wrapping_add(*self.biases.get(filter).unwrap_or(&0));
        byte(times(sum, self.rescales[filter % self.rescales.len()]), self.output)
    }
}

impl Draft {
    /// Starts from a sample of up to that height, width and channels.
    pub fn new(seed: u64, largest: [usize; 3]) -> Self {
        let mut stream = Stream::new(seed, Purpose::User, 0, 0);
        let shape = largest.map(|most| 1 + stream.below(most as u32) as usize);
        let zero_point = any_byte(&mut stream);
        let sample = Array3::from_shape_simple_fn(shape, || any_byte(&mut stream));
        let (builder, value) = TrunkBuilder::new(&shape, 1.0, zero_point).unwrap();
        let input =
            Tensor { value, bytes: sample.mapv(|whole| whole.saturating_add(zero_point)), zero_point };
        Self { stream, builder, sample: sample.into_iter().collect(), tensors: vec![input] }
    }

    pub fn finish(self) -> Case {
        let last = self.newest();
        let bytes = self.builder.finish(last.value, 0.5).unwrap();
        Case { bytes, sample: self.sample, features: last.bytes.into_iter().collect() }
    }

    /// Adds any operator that keeps the tensors small.
    pub fn any(&mut self) {
        let operator = if self.newest().bytes.len() > 300 { Self::mean } else { self.pick(&OPERATORS) };
        operator(self);
    }

    fn newest(&self) -> Tensor {
        self.tensors.last().unwrap().clone()
    }

    fn push(&mut self, value: Result<Value, String>, bytes: Array3<i8>, zero_point: i8) {
        let value = self.builder.reshape(value.unwrap(), bytes.shape()).unwrap();
        self.tensors.push(Tensor { value, bytes, zero_point });
    }

    fn below(&mut self, bound: usize) -> usize {
        self.stream.below(bound as u32) as usize
    }

    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())].clone()
    }

    fn bytes(&mut self, len: usize) -> Vec<i8> {
        (0..len).map(|_| any_byte(&mut self.stream)).collect()
    }

    fn output(&mut self) -> Output {
        let clamp = self.pick(&[[-128, 127], [-128, 127], [-128, 90], [-100, 127], [-70, 60]]);
        let zero_point =
            if self.below(8) == 0 { any_byte(&mut self.stream) } else { self.below(41) as i8 - 20 };
        Output { zero_point, clamp }
    }

    /// Mostly about that shift, so that few outputs saturate. A multiplier of a half makes many ties.
    fn rescale(&mut self, shift: i32) -> Rescale {
        let any = (self.stream.next_u32() >> 1) as i32;
        let multiplier = self.pick(&[any | 1 << 30, any | 1 << 30, any, 1 << 30, i32::MAX]);
        Rescale { multiplier, shift: shift - self.below(2) as i32 }
    }

    fn constants(&mut self, filters: usize, terms: usize) -> Constants {
        let is_faint = self.below(4) == 0;
        let mut weights = self.bytes(filters * terms);
        let mut shift = -7 - terms.ilog2() as i32 / 2;
        if is_faint {
            // Small sums leave short shifts, in which both roundings show.
            weights.iter_mut().for_each(|weight| *weight /= 127);
            shift += 7;
        }
        let mut biases: Vec<i32> = (0..filters).map(|_| self.below(129) as i32 - 64).collect();
        let scales = self.pick(&[1, filters, filters]);
        let mut rescales: Vec<Rescale> = (0..scales).map(|_| self.rescale(shift)).collect();
        let extreme = self.below(filters);
        match self.below(6) {
            0 => biases.clear(),
            1 | 2 if scales == filters => {
                biases[extreme] = self.pick(&[i32::MIN, i32::MAX, i32::MAX - 70_000, -1 << 30, 0]);
                rescales[extreme].shift = self.pick(&[-31, -30, -25, -1, 0, 1, 30]);
                rescales[extreme].multiplier = self.pick(&[0, 1, 1 << 30, i32::MAX, i32::MAX]);
            }
            _ => {}
        }
        Constants { weights, biases, rescales, output: self.output() }
    }

    fn sweep(&mut self, input: &Tensor) -> Sweep {
        let (height, width, _) = input.bytes.dim();
        let mut sweep = Sweep { kernel: [1; 2], window: Window::EVERY_POSITION, size: [height, width] };
        for axis in 0..2 {
            let kernel: usize = self.pick(&[1, 1, 2, 3, 3, 4]);
            let dilation: usize = self.pick(&[1, 1, 1, 2, 3]);
            let before = self.pick(&[0, 0, 1, 1, 3]);
            let needed = ((kernel - 1) * dilation + 1).saturating_sub(sweep.size[axis] + before);
            sweep.kernel[axis] = kernel;
            sweep.window.dilation[axis] = dilation;
            sweep.window.stride[axis] = self.pick(&[1, 1, 1, 2, 3]);
            sweep.window.padding[axis] = [before, needed + self.below(3)];
        }
        sweep
    }

    pub fn conv(&mut self) {
        let input = self.newest();
        let channels = input.bytes.dim().2;
        let divisors: Vec<usize> =
            (1..=4).filter(|groups| channels.is_multiple_of(*groups)).chain([1]).collect();
        let groups = self.pick(&divisors);
        let depth = channels / groups;
        let group_filters = 1 + self.below(18 / groups);
        let sweep = self.sweep(&input);
        let shape = [groups * group_filters, sweep.kernel[0], sweep.kernel[1], depth];
        let terms = shape[1..].iter().product();
        let constants = self.constants(shape[0], terms);

        let steps = &input.steps();
        let bytes = Array3::from_shape_fn(sweep.output(shape[0]), |(y, x, filter)| {
            let first = filter / group_filters * depth;
            let of_tap = |(tap, y, x)| {
                (0..depth).map(move |c| (steps[[y, x, first + c]], filter * terms + tap * depth + c))
            };
            constants.apply(filter, sweep.taps([y, x]).flat_map(of_tap))
        });
        let value =
            self.builder.conv(input.value, &constants.filters(&shape), sweep.window, constants.output);
        self.push(value, bytes, constants.output.zero_point);
    }

    pub fn depthwise(&mut self) {
        let input = self.newest();
        let multiplier = self.pick(&[1, 1, 1, 1, 2, 3]);
        let filters = input.bytes.dim().2 * multiplier;
        let sweep = self.sweep(&input);
        let shape = [1, sweep.kernel[0], sweep.kernel[1], filters];
        let constants = self.constants(filters, shape[1] * shape[2]);

        let steps = input.steps();
        let bytes = Array3::from_shape_fn(sweep.output(filters), |(y, x, filter)| {
            let of_tap = |(tap, y, x)| (steps[[y, x, filter / multiplier]], tap * filters + filter);
            constants.apply(filter, sweep.taps([y, x]).map(of_tap))
        });
        let value =
            self.builder.depthwise(input.value, &constants.filters(&shape), sweep.window, constants.output);
        self.push(value, bytes, constants.output.zero_point);
    }

    pub fn dense(&mut self) {
        let input = self.newest();
        let (_, width, channels) = input.bytes.dim();
        let inputs = self.pick(&[channels, width * channels, input.bytes.len()]);
        let shape = [1 + self.below(10), inputs];
        let constants = self.constants(shape[0], inputs);

        let steps: Vec<i32> = input.steps().into_iter().collect();
        let bytes = Array3::from_shape_fn([1, steps.len() / inputs, shape[0]], |(_, row, filter)| {
            constants.apply(filter, (0..inputs).map(|at| (steps[row * inputs + at], filter * inputs + at)))
        });
        let value = self.builder.dense(input.value, &constants.filters(&shape), constants.output);
        self.push(value, bytes, constants.output.zero_point);
    }

    fn add(&mut self) {
        let rescales = [self.rescale(0), self.rescale(-1)];
        let signs = [self.pick(&[1, 1, -1]), self.pick(&[1, -1])];
        let rescale = self.rescale(-20);
        let term = |side: usize, steps: i32| (times(steps << 20, rescales[side]) * signs[side]) as i32;
        self.combine(
            |[left, right]| times(term(0, left) + term(1, right), rescale),
            |builder, operands, output| {
                let terms = [0, 1].map(|side| Term {
                    operand: operands[side],
                    rescale: rescales[side],
                    is_subtracted: signs[side] < 0,
                });
                builder.add(terms, rescale, output)
            },
        );
    }

    fn mul(&mut self) {
        let rescale = self.rescale(-6);
        self.combine(
            |[left, right]| times(left * right, rescale),
            |builder, operands, output| builder.mul(operands, rescale, output),
        );
    }

    /// Combines the newest tensor, on either side, with a constant or with any tensor that fits.
    fn combine(
        &mut self,
        steps: impl Fn([i32; 2]) -> i64,
        build: impl FnOnce(&mut TrunkBuilder, [Operand; 2], Output) -> Result<Value, String>,
    ) {
        let mut input = self.newest();
        let mut other = input.clone();
        let constant;
        let operand = if self.below(3) == 0 {
            let shape = &input.bytes.shape()[self.below(4)..];
            constant = ArrayD::from_shape_vec(shape, self.bytes(shape.iter().product())).unwrap();
            other.bytes = constant
                .broadcast(input.bytes.shape())
                .unwrap()
                .into_dimensionality::<Ix3>()
                .unwrap()
                .to_owned();
            other.zero_point = any_byte(&mut self.stream);
            Operand::Constant {
                shape: constant.shape(),
                values: constant.as_slice().unwrap(),
                zero_point: other.zero_point,
            }
        } else {
            let (height, width, channels) = other.bytes.dim();
            let is_per_channel = height * width == 1;
            let fits = |tensor: &&Tensor| {
                tensor.bytes.dim() == other.bytes.dim() || is_per_channel && tensor.bytes.dim().2 == channels
            };
            let earlier: Vec<Tensor> = self.tensors.iter().filter(fits).cloned().collect();
            input = self.pick(&earlier);
            Operand::Value(other.value)
        };
        let mut operands = [Operand::Value(input.value), operand];
        let mut sides = [input.steps(), other.steps().broadcast(input.bytes.dim()).unwrap().to_owned()];
        if self.below(2) == 0 {
            operands.reverse();
            sides.reverse();
        }
        let output = self.output();
        let bytes =
            Array3::from_shape_fn(input.bytes.dim(), |at| byte(steps([sides[0][at], sides[1][at]]), output));
        let value = build(&mut self.builder, operands, output);
        self.push(value, bytes, output.zero_point);
    }

    fn pool(&mut self) {
        let input = self.newest();
        let sweep = self.sweep(&input);
        let is_max = self.below(2) == 0;
        let output = self.output();
        let bytes = Array3::from_shape_fn(sweep.output(input.bytes.dim().2), |(y, x, channel)| {
            let met: Vec<i64> =
                sweep.taps([y, x]).map(|(_, y, x)| input.bytes[[y, x, channel]].into()).collect();
            let average = divide_away_from_zero(met.iter().sum(), met.len().max(1) as i64);
            let pooled = if is_max { *met.iter().max().unwrap_or(&-128) } else { average };
            byte(pooled, Output { zero_point: 0, ..output })
        });
        let pool = if is_max { TrunkBuilder::max_pool } else { TrunkBuilder::average_pool };
        let value = pool(&mut self.builder, input.value, sweep.kernel, sweep.window, output);
        self.push(value, bytes, output.zero_point);
    }

    fn mean(&mut self) {
        let input = self.newest();
        let axes = self.pick(&[0..2, 0..2, 0..1, 1..2, 2..3]);
        let rescale = self.rescale(1);
        let output = Output { clamp: [-128, 127], ..self.output() };
        let sums =
            axes.clone().fold(input.steps(), |sums, axis| sums.sum_axis(Axis(axis)).insert_axis(Axis(axis)));
        let count = input.bytes.len() / sums.len();
        let multiplier = ((i64::from(rescale.multiplier) << count.ilog2()) / count as i64) as i32;
        let divided = Rescale { multiplier, shift: rescale.shift - count.ilog2() as i32 };
        let value = self.builder.mean(input.value, axes, rescale, output.zero_point);
        self.push(value, sums.mapv(|sum| byte(times(sum, divided), output)), output.zero_point);
    }

    /// It keeps the zero point, so that its input and output can be joined.
    fn table(&mut self) {
        let input = self.newest();
        let table: [i8; 256] = self.bytes(256).try_into().unwrap();
        let value = self.builder.table(input.value, &table, input.zero_point);
        self.push(value, input.bytes.mapv(|byte| table[byte.abs_diff(-128) as usize]), input.zero_point);
    }

    fn pad(&mut self) {
        let input = self.newest();
        let padding = [(); 3].map(|()| [self.below(3), self.below(2)]);
        let shape = [0, 1, 2].map(|axis| padding[axis][0] + input.bytes.shape()[axis] + padding[axis][1]);
        let inside = |axis: usize| padding[axis][0]..shape[axis] - padding[axis][1];
        let mut bytes = Array3::from_elem(shape, input.zero_point);
        bytes.slice_mut(s![inside(0), inside(1), inside(2)]).assign(&input.bytes);
        let value = self.builder.pad(input.value, &padding);
        self.push(value, bytes, input.zero_point);
    }

    fn slice(&mut self) {
        let input = self.newest();
        let ranges = [0, 1, 2].map(|axis| {
            let end = 1 + self.below(input.bytes.shape()[axis]);
            self.below(end)..end
        });
        let value = self.builder.slice(input.value, &ranges);
        let [rows, columns, channels] = ranges;
        self.push(value, input.bytes.slice(s![rows, columns, channels]).to_owned(), input.zero_point);
    }

    fn transpose(&mut self) {
        let input = self.newest();
        let order = self.pick(&[[0, 2, 1], [1, 0, 2], [1, 2, 0], [2, 0, 1], [2, 1, 0]]);
        let value = self.builder.transpose(input.value, &order);
        self.push(value, input.bytes.permuted_axes(order), input.zero_point);
    }

    fn concatenate(&mut self) {
        let input = self.newest();
        let axis = self.below(3);
        let fits = |tensor: &&Tensor| {
            let others_match = (0..3)
                .all(|other| other == axis || tensor.bytes.shape()[other] == input.bytes.shape()[other]);
            others_match && tensor.zero_point == input.zero_point
        };
        let earlier: Vec<Tensor> = self.tensors.iter().filter(fits).cloned().collect();
        let parts = [self.pick(&earlier), input.clone(), self.pick(&earlier)];
        let parts = &parts[self.below(2)..];
        let views: Vec<_> = parts.iter().map(|part| part.bytes.view()).collect();
        let values: Vec<Value> = parts.iter().map(|part| part.value).collect();
        let value = self.builder.concatenate(&values, axis);
        self.push(value, ndarray::concatenate(Axis(axis), &views).unwrap(), input.zero_point);
    }
}

/// The two ends are as likely as 32 other bytes each.
fn any_byte(stream: &mut Stream) -> i8 {
    (stream.below(318) as i32 - 159).clamp(-128, 127) as i8
}
