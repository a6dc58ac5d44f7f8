//! One piece of a client's work, and the memory that it touches.

use std::ops::Range;

use crate::gpu::{Argument, Pointer};
use crate::layout::{Begin, Ending, FROZEN, Function, Header, NONE, ROWS_EACH};

/// Floats in a client's arena, or among the frozen ones that all clients share.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Region {
    pub start: usize,
    pub len: usize,
    /// The floats of one row. A vector is one row.
    pub width: usize,
    pub is_frozen: bool,
}

impl Region {
    /// The same rows, from that column on.
    pub fn at_column(self, column: usize) -> Self {
        Self { start: self.start + column, len: self.len - column, ..self }
    }

    /// A part of a vector.
    pub fn part(self, range: Range<usize>) -> Self {
        Self { start: self.start + range.start, len: range.len(), width: range.len(), ..self }
    }

    pub fn range(self) -> Range<usize> {
        self.start..self.start + self.len
    }
}

/// Where some read-only words start, among those of a program.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Table(pub u32);

/// A region that an operation writes, and may read too. One that it only reads is given as it is.
#[derive(Clone, Copy)]
pub(crate) struct Writes<T>(pub T);

/// An argument, and what it lets its operation touch.
#[derive(Clone)]
pub(crate) struct Parameter {
    pub argument: Argument,
    touches: Range<usize>,
    writes: bool,
}

/// An operation's parameters, in the order of its PTX.
macro_rules! parameters {
    ($($parameter:expr),* $(,)?) => { vec![$($crate::program::Parameter::from($parameter)),*] };
}
pub(crate) use parameters;

/// A kernel, or a section of the resident one, with all that it needs but the clients.
#[derive(Clone)]
pub(crate) struct Operation {
    pub kernel: &'static str,
    /// It has `width` elements for each `rows_each` of what this word of the header counts.
    pub counter: Header,
    pub width: usize,
    pub rows_each: usize,
    /// The threads of a block, in a launch of its own.
    pub threads: usize,
    pub parameters: Vec<Parameter>,
}

impl Operation {
    /// With `width` elements whenever that word of the header is 1.
    pub fn when(counter: Header, kernel: &'static str, width: usize, parameters: Vec<Parameter>) -> Self {
        Self { kernel, counter, width, rows_each: 1, threads: 256, parameters }
    }

    /// With `width` elements for each row of the pass.
    pub fn on_rows(kernel: &'static str, width: usize, parameters: Vec<Parameter>) -> Self {
        Self::when(Header::Rows, kernel, width, parameters)
    }

    /// For a kernel that goes `by_rows`, with `width` columns.
    pub fn on_columns(kernel: &'static str, width: usize, parameters: Vec<Parameter>) -> Self {
        Self { rows_each: ROWS_EACH, ..Self::on_rows(kernel, width, parameters) }
    }

    /// Its elements, in a pass of that many rows.
    pub fn elements(&self, rows: usize) -> usize {
        let count = if self.counter == Header::Rows { rows } else { 1 };
        count.div_ceil(self.rows_each).saturating_mul(self.width)
    }

    /// Whether the order of the two matters, because one writes what the other touches.
    pub fn conflicts_with(&self, other: &Self) -> bool {
        let overlap = |a: &Range<usize>, b: &Range<usize>| a.start.max(b.start) < a.end.min(b.end);
        let clash = |a: &Parameter, b: &Parameter| (a.writes || b.writes) && overlap(&a.touches, &b.touches);
        self.parameters.iter().any(|own| other.parameters.iter().any(|theirs| clash(own, theirs)))
    }
}

impl From<Argument> for Parameter {
    fn from(argument: Argument) -> Self {
        Self { argument, touches: 0..0, writes: false }
    }
}

impl From<Region> for Parameter {
    fn from(region: Region) -> Self {
        if region.is_frozen {
            return Argument::Word(FROZEN | region.start as u32).into();
        }
        Self { touches: region.range(), ..region.start.into() }
    }
}

impl From<Option<Region>> for Parameter {
    fn from(region: Option<Region>) -> Self {
        region.map_or(Argument::Word(NONE).into(), Self::from)
    }
}

impl<T: Into<Self>> From<Writes<T>> for Parameter {
    fn from(Writes(region): Writes<T>) -> Self {
        Self { writes: true, ..region.into() }
    }
}

impl From<Table> for Parameter {
    fn from(Table(start): Table) -> Self {
        Argument::Word(start).into()
    }
}

impl From<Option<Table>> for Parameter {
    fn from(table: Option<Table>) -> Self {
        table.unwrap_or(Table(NONE)).into()
    }
}

impl From<usize> for Parameter {
    /// Every count is bounded by a region's or a table's length, which the builder has checked.
    fn from(count: usize) -> Self {
        Argument::Word(count as u32).into()
    }
}

impl From<f32> for Parameter {
    fn from(value: f32) -> Self {
        Argument::Float(value).into()
    }
}

impl From<Pointer> for Parameter {
    fn from(pointer: Pointer) -> Self {
        Argument::Pointer(pointer).into()
    }
}

impl From<Option<Pointer>> for Parameter {
    fn from(pointer: Option<Pointer>) -> Self {
        pointer.unwrap_or(Pointer::NULL).into()
    }
}

macro_rules! as_words {
    ($($type:ty),*) => {$(
        impl From<$type> for Parameter {
            fn from(value: $type) -> Self {
                Argument::Word(value as u32).into()
            }
        }
    )*};
}
as_words!(bool, Begin, Ending, Function);
