//! One operator of a trunk: how its bytes are read, checked, run and shown.

use super::conv::Conv;
use super::format::{
    BODY_LEN, Concatenation, Factor, Header, Kind, Operand, Part, Product, Record, Sum, Tensor, Verdict,
    Window, Word, require, take,
};
use super::{elementwise, moves, pool};
use crate::error::check;
use crate::{Shape, Simd};

/// An operator, in place in a trunk's bytes.
pub(super) struct Operator<'a> {
    record: &'a Record,
    operation: Operation<'a>,
}

/// An operator's body. A sum or a product is followed by its constant, if it has one.
enum Operation<'a> {
    Conv(Conv<'a>),
    AveragePool(&'a Window),
    MaxPool(&'a Window),
    Mean(&'a Factor),
    Add(&'a Sum, &'a [u8]),
    Mul(&'a Product, &'a [u8]),
    Table(&'a [i8; 256]),
    Pad(&'a [Word; 3]),
    Slice(&'a [Word; 3]),
    Concatenate(&'a Concatenation),
    Transpose(&'a [u8; 3]),
}

/// What `inspect` and `plan` show of an operator.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OperatorInfo {
    /// Its kind, such as `depthwise`.
    pub name: &'static str,
    /// With its channels last.
    pub output: Shape,
    /// Its weights, biases and constants.
    pub parameters: usize,
    /// For one sample.
    pub multiply_adds: u64,
}

/// The content of an `Option`, or else that fault.
macro_rules! or_fault {
    ($option:expr, $fault:expr) => {
        match $option {
            Some(value) => value,
            None => return Err($fault),
        }
    };
}

/// The part that is the whole of `body`.
#[inline(always)]
const fn only<T: Part>(body: &[u8]) -> Option<&T> {
    match take(body) {
        Some((part, [])) => Some(part),
        _ => None,
    }
}

impl<'a> Operator<'a> {
    /// The operator at the start of `bytes`, and the bytes after it.
    #[inline(always)]
    pub const fn read(bytes: &'a [u8]) -> Result<(Self, &'a [u8]), &'static str> {
        let (record, rest) = or_fault!(take::<Record>(bytes), "it ends before its last operator");
        let (body, rest) =
            or_fault!(rest.split_at_checked(record.body_len.count()), "it ends inside an operator");
        let operation = match or_fault!(Kind::from_byte(record.kind), "an operator's kind is unknown") {
            Kind::Conv | Kind::Dense | Kind::Depthwise => {
                Operation::Conv(or_fault!(Conv::read(record, body), BODY_LEN))
            }
            Kind::AveragePool => Operation::AveragePool(or_fault!(only(body), BODY_LEN)),
            Kind::MaxPool => Operation::MaxPool(or_fault!(only(body), BODY_LEN)),
            Kind::Mean => Operation::Mean(or_fault!(only(body), BODY_LEN)),
            Kind::Add => {
                let (sum, constant) = or_fault!(take(body), BODY_LEN);
                Operation::Add(sum, constant)
            }
            Kind::Mul => {
                let (product, constant) = or_fault!(take(body), BODY_LEN);
                Operation::Mul(product, constant)
            }
            Kind::Transpose => Operation::Transpose(or_fault!(only(body), BODY_LEN)),
            Kind::Table => Operation::Table(or_fault!(only(body), BODY_LEN)),
            Kind::Pad => Operation::Pad(or_fault!(only(body), BODY_LEN)),
            Kind::Slice => Operation::Slice(or_fault!(only(body), BODY_LEN)),
            Kind::Concatenate => Operation::Concatenate(or_fault!(only(body), BODY_LEN)),
        };
        Ok((Self { record, operation }, rest))
    }

    /// Checks all that [`Self::run`] relies on.
    pub const fn check(&self, header: &Header) -> Verdict {
        let record = self.record;
        let room = header.tensors_len.count();
        check!(record.input.check(room));
        check!(record.output.check(room));
        require!(record.clamp[0] <= record.clamp[1], "a clamp's lowest value is above its highest");
        if matches!(self.operation, Operation::Add(..) | Operation::Mul(..) | Operation::Table(_)) {
            require!(
                record.input.len() == record.output.len(),
                "an operator's output does not fit its input"
            );
        } else {
            check!(record.input.check_apart(&record.output));
        }
        match self.operation {
            Operation::Conv(ref conv) => conv.check(header.patches_len.count()),
            Operation::AveragePool(window) | Operation::MaxPool(window) => pool::check_pool(record, window),
            Operation::Mean(factor) => pool::check_mean(record, *factor),
            Operation::Add(sum, constant) => sum.check(record, constant, room),
            Operation::Mul(product, constant) => product.check(record, constant, room),
            Operation::Table(_) => Ok(()),
            Operation::Transpose(order) => moves::check_transpose(record, *order),
            Operation::Pad(corner) => moves::check_inside(&record.input, &record.output, corner),
            Operation::Slice(corner) => moves::check_inside(&record.output, &record.input, corner),
            Operation::Concatenate(concatenation) => concatenation.check(record, room),
        }
    }

    /// Runs a checked operator. Each has a frame of its own, so that a microcontroller's stack holds one at a time.
    #[inline(always)]
    pub fn run(&self, simd: Simd, tensors: &mut [i8], patches: &mut [u32]) {
        let record = self.record;
        // An elementwise operator finds its first operand in the output's place, and reads only its second.
        let (input, output) = match self.operation {
            Operation::Add(Sum { other, .. }, constant) | Operation::Mul(Product { other, .. }, constant) => {
                self.operands(tensors, other, constant)
            }
            Operation::Table(_) => (&[][..], self.move_input(tensors)),
            _ => self.borrow(tensors, &record.input),
        };
        match self.operation {
            Operation::Conv(ref conv) => conv.run(simd, input, output, patches),
            Operation::AveragePool(window) => pool::average(simd, record, window, input, output),
            Operation::MaxPool(window) => pool::max(simd, record, window, input, output),
            Operation::Mean(factor) => pool::mean(simd, record, *factor, input, output),
            Operation::Add(sum, _) => sum.run(simd, record, input, output),
            Operation::Mul(product, _) => product.run(simd, record, input, output),
            Operation::Table(table) => elementwise::look_up(table, output),
            Operation::Transpose(order) => moves::transpose(record, *order, input, output),
            Operation::Pad(corner) => moves::pad(record, corner, input, output),
            Operation::Slice(corner) => moves::slice(record, corner, input, output),
            Operation::Concatenate(concatenation) => {
                concatenation.place(input, 0, output);
                let (second, output) = self.borrow(tensors, &concatenation.other);
                concatenation.place(second, record.input.len(), output);
            }
        }
    }

    /// A tensor that lies apart from the output, and the output.
    fn borrow<'t>(&self, tensors: &'t mut [i8], tensor: &Tensor) -> (&'t [i8], &'t mut [i8]) {
        let place = self.record.output.range();
        let (before, rest) = tensors.split_at_mut(place.start);
        let (output, after) = rest.split_at_mut(place.len());
        let input = match tensor.at.count().checked_sub(place.end) {
            Some(at) => &after[at..],
            None => &before[tensor.at.count()..],
        };
        (&input[..tensor.len()], output)
    }

    /// Brings the input to the output's place, where it already is unless a later operator needs it.
    fn move_input<'t>(&self, tensors: &'t mut [i8]) -> &'t mut [i8] {
        let Record { input, output, .. } = self.record;
        if input.at.count() != output.at.count() {
            tensors.copy_within(input.range(), output.at.count());
        }
        &mut tensors[output.range()]
    }

    /// The second operand, and the first in the output's place.
    fn operands<'t>(
        &self,
        tensors: &'t mut [i8],
        other: &Operand,
        constant: &'t [u8],
    ) -> (&'t [i8], &'t mut [i8]) {
        if other.is_constant == 1 {
            return (bytemuck::cast_slice(constant), self.move_input(tensors));
        }
        self.move_input(tensors);
        self.borrow(tensors, &other.tensor)
    }

    pub fn info(&self) -> OperatorInfo {
        let output = &self.record.output;
        let (name, parameters, terms) = match &self.operation {
            Operation::Conv(conv) => (conv.name(), conv.filters() * (conv.terms() + 1), conv.terms()),
            Operation::AveragePool(_) => ("avg_pool", 0, 0),
            Operation::MaxPool(_) => ("max_pool", 0, 0),
            Operation::Mean(_) => ("mean", 0, 0),
            Operation::Add(_, constant) => ("add", constant.len(), 0),
            Operation::Mul(_, constant) => ("mul", constant.len(), 0),
            Operation::Table(_) => ("table", 0, 0),
            Operation::Transpose(_) => ("transpose", 0, 0),
            Operation::Pad(_) => ("pad", 0, 0),
            Operation::Slice(_) => ("slice", 0, 0),
            Operation::Concatenate(_) => ("concatenate", 0, 0),
        };
        OperatorInfo {
            name,
            output: output.shape(),
            parameters,
            multiply_adds: output.len() as u64 * terms as u64,
        }
    }
}
