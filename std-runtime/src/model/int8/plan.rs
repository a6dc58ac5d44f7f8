//! Gives each tensor of a trunk its place in the scratch, and writes the bytes.

use std::cmp::Reverse;
use std::ops::{Range, RangeInclusive};

use fedkern::backend::int8::{self as stored, Header, Kind, MAGIC, Part, Record, VERSION, Word};

use super::{Operator, Second, Settings, TrunkBuilder, Value};

/// A Cortex-M reads a word in one cycle only at a multiple of this.
const ALIGNMENT: usize = 4;

pub(super) struct Plan<'a> {
    builder: &'a TrunkBuilder,
    output: Value,
    /// Where the input lies, and then each operator's output.
    places: Vec<usize>,
    tensors_len: usize,
}

/// Bytes that hold a tensor, and then those that replace it in place.
struct Buffer {
    len: usize,
    /// From the operator that first writes it to the one that last reads it.
    life: RangeInclusive<usize>,
}

impl<'a> Plan<'a> {
    pub fn new(builder: &'a TrunkBuilder, output: Value) -> Self {
        let (buffers, buffer_of_writer) = buffers(builder, output);
        let ranges = pack(&buffers);
        let places = buffer_of_writer.iter().map(|buffer| ranges[*buffer].start).collect();
        let tensors_len = ranges.iter().map(|range| range.end).max().unwrap_or(0);
        Self { builder, output, places, tensors_len }
    }

    pub fn write(&self, output_scale: f32) -> Vec<u8> {
        let mut operators = Vec::new();
        let mut patches_len = 0;
        for operator in &self.builder.operators {
            let body = [&self.settings(operator)[..], &operator.constants].concat();
            let record = Record {
                kind: operator.kind as u8,
                input: self.tensor(operator.input),
                output: self.tensor(operator.output),
                clamp: operator.clamp,
                body_len: Word::from_count(body.len()),
            };
            if let Settings::Convolution(convolution) = operator.settings {
                patches_len = patches_len.max(convolution.patches_len(&record));
            }
            operators.extend(record.bytes());
            operators.extend(body);
        }
        let header = Header {
            magic: MAGIC,
            version: Word { bytes: VERSION.to_le_bytes() },
            operators: Word::from_count(self.builder.operators.len()),
            tensors_len: Word::from_count(self.tensors_len),
            patches_len: Word::from_count(patches_len),
            input: self.tensor(TrunkBuilder::INPUT),
            input_scale: Word { bytes: self.builder.input_scale.to_le_bytes() },
            output: self.tensor(self.output),
            output_scale: Word { bytes: output_scale.to_le_bytes() },
        };
        [header.bytes(), &operators].concat()
    }

    fn settings(&self, operator: &Operator) -> Vec<u8> {
        match operator.settings {
            Settings::None => Vec::new(),
            Settings::Convolution(convolution) => convolution.bytes().to_vec(),
            Settings::Sum(second, terms, factor) => {
                stored::Sum { other: self.operand(second), terms, factor }.bytes().to_vec()
            }
            Settings::Product(second, factor) => {
                stored::Product { other: self.operand(second), factor }.bytes().to_vec()
            }
            Settings::Concatenation { other, rows } => {
                stored::Concatenation { other: self.tensor(other), rows: Word::from_count(rows) }
                    .bytes()
                    .to_vec()
            }
        }
    }

    fn operand(&self, second: Second) -> stored::Operand {
        match second {
            Second::Value(value) => stored::Operand { tensor: self.tensor(value), is_constant: 0 },
            Second::Constant(tensor) => stored::Operand { tensor, is_constant: 1 },
        }
    }

    fn tensor(&self, value: Value) -> stored::Tensor {
        let tensor = &self.builder.tensors[value.0];
        stored_tensor(self.places[tensor.writer], &tensor.shape, tensor.zero_point)
    }
}

/// The kernel's tensors have three axes. Any more are folded into the first.
pub(super) fn stored_tensor(at: usize, shape: &[usize], zero_point: i8) -> stored::Tensor {
    let mut axes = shape.iter().rev();
    let channels = *axes.next().unwrap_or(&1);
    let width = *axes.next().unwrap_or(&1);
    let dims = [axes.product(), width, channels].map(Word::from_count);
    stored::Tensor { at: Word::from_count(at), dims, rank: shape.len().clamp(1, 3) as u8, zero_point }
}

impl Operator {
    /// The second tensor that it reads.
    fn other(&self) -> Option<Value> {
        match self.settings {
            Settings::Sum(Second::Value(other), ..)
            | Settings::Product(Second::Value(other), _)
            | Settings::Concatenation { other, .. } => Some(other),
            _ => None,
        }
    }
}

/// The buffers, and which of them the input and each operator's output lie in.
fn buffers(builder: &TrunkBuilder, output: Value) -> (Vec<Buffer>, Vec<usize>) {
    let writer = |value: Value| builder.tensors[value.0].writer;
    let len = |value: Value| builder.shape(value).iter().product::<usize>().next_multiple_of(ALIGNMENT);
    let steps = || (1_usize..).zip(&builder.operators);

    let mut last_reader: Vec<usize> = (0..=builder.operators.len()).collect();
    for (step, operator) in steps() {
        for value in operator.other().into_iter().chain([operator.input]) {
            last_reader[writer(value)] = step;
        }
    }
    last_reader[writer(output)] = usize::MAX;

    let mut buffers = vec![Buffer { len: len(TrunkBuilder::INPUT), life: 0..=last_reader[0] }];
    let mut buffer_of_writer = vec![0];
    for (step, operator) in steps() {
        let source = writer(operator.input);
        let is_elementwise = matches!(operator.kind, Kind::Add | Kind::Mul | Kind::Table);
        let is_spent = last_reader[source] == step && operator.other().map(writer) != Some(source);
        if is_elementwise && is_spent {
            let index = buffer_of_writer[source];
            buffers[index].life = *buffers[index].life.start()..=last_reader[step];
            buffer_of_writer.push(index);
        } else {
            buffer_of_writer.push(buffers.len());
            buffers.push(Buffer { len: len(operator.output), life: step..=last_reader[step] });
        }
    }
    (buffers, buffer_of_writer)
}

/// Places the largest buffer first, each in the lowest gap that those alive with it leave.
fn pack(buffers: &[Buffer]) -> Vec<Range<usize>> {
    let mut order: Vec<usize> = (0..buffers.len()).collect();
    order.sort_by_key(|index| Reverse(buffers[*index].len));
    let mut ranges = vec![0..0; buffers.len()];
    // These are kept in the order of their places.
    let mut placed: Vec<usize> = Vec::new();
    for index in order {
        let Buffer { len, life } = &buffers[index];
        let is_alive = |other: &&usize| {
            let other = &buffers[**other].life;
            other.start() <= life.end() && life.start() <= other.end()
        };
        let mut at = 0_usize;
        for other in placed.iter().filter(is_alive) {
            if at.saturating_add(*len) <= ranges[*other].start {
                break;
            }
            at = at.max(ranges[*other].end);
        }
        ranges[index] = at..at.saturating_add(*len);
        placed.insert(placed.partition_point(|other| ranges[*other].start < at), index);
    }
    ranges
}
