//! The tables of a TFLite flatbuffer that fedkern reads. A number beside a field's name is its slot in the schema.
//!
//! Many tables may point to one list, so lists stay in the file until they are used.

use planus::errors::ErrorKind;
use planus::table_reader::Table;
use planus::{SliceWithStartOffset, TableRead, Vector, VectorRead};

use super::names;
use crate::model::import::MAX_OPERATORS;

/// The version of the schema that goes with the identifier `TFL3`.
const VERSION: u32 = 3;
/// The most tensors: an operator's weights, its bias, its output and one more.
const MAX_TENSORS: usize = 4 * MAX_OPERATORS;
/// The most inputs of one operator, and the most outputs.
const MAX_OPERANDS: usize = 256;

/// A value, or what is wrong with the file.
type Read<T> = Result<T, String>;

/// A file's first subgraph, which is the model.
pub(super) struct File<'a> {
    pub len: usize,
    pub subgraphs: usize,
    pub tensors: Vec<Tensor<'a>>,
    pub operators: Vec<Operator<'a>>,
    pub inputs: Vec<usize>,
    pub outputs: Vec<usize>,
}

pub(super) struct Tensor<'a> {
    /// To be trusted only of a constant and of the input. Under a dynamic batch the others' may be placeholders.
    pub shape: Vector<'a, i32>,
    /// The shape with −1 for each dynamic axis. It may be empty if there is none.
    pub signature: Vector<'a, i32>,
    pub element_type: &'static str,
    /// Empty unless it is a constant.
    pub data: &'a [u8],
    pub scales: Vector<'a, f32>,
    pub zero_points: Vector<'a, i64>,
    /// The axis that the scales go along, if there are several.
    pub quantised_axis: i32,
    /// What else it is, if that makes it unreadable.
    pub oddity: Option<&'static str>,
}

pub(super) struct Operator<'a> {
    pub code: Code<'a>,
    /// `None` is an optional input that is left out.
    pub inputs: Vec<Option<usize>>,
    pub outputs: Vec<usize>,
    options_type: u8,
    options: Option<Fields<'a>>,
}

/// An operator's type.
#[derive(Clone, Copy)]
pub(super) struct Code<'a> {
    number: i32,
    /// TFLite's name. It is empty for an operator that is newer than [`names`].
    pub builtin: &'static str,
    custom: &'a [u8],
}

/// The tables of options that are read, by their numbers in the schema's union.
#[derive(Clone, Copy)]
pub(super) enum OptionsType {
    Conv = 1,
    Depthwise = 2,
    Pool = 5,
    FullyConnected = 8,
    Softmax = 9,
    Concatenation = 10,
    Add = 11,
    Reshape = 17,
    Mul = 21,
    Reducer = 27,
    Sub = 28,
    Div = 29,
    Squeeze = 30,
    StridedSlice = 32,
    LeakyRelu = 75,
}

impl Code<'_> {
    pub fn name(&self) -> String {
        match self.builtin {
            "" => format!("builtin operator {}", self.number),
            "CUSTOM" => {
                // A longer name is cut in the message anyway.
                let start = &self.custom[..self.custom.len().min(256)];
                format!("CUSTOM {}", String::from_utf8_lossy(start))
            }
            builtin => builtin.into(),
        }
    }
}

impl<'a> Operator<'a> {
    /// The tensor at that place among its inputs, unless it is left out.
    pub fn input(&self, slot: usize) -> Option<usize> {
        *self.inputs.get(slot)?
    }

    /// Its options. If it has none, each field has its default.
    pub fn options(&self, wanted: OptionsType) -> Read<Fields<'a>> {
        match self.options {
            None => Ok(Fields::EMPTY),
            Some(options) if self.options_type == wanted as u8 => Ok(options),
            Some(_) => Err("it has the options of another operator".into()),
        }
    }
}

impl<'a> File<'a> {
    pub fn read(bytes: &'a [u8]) -> Read<Self> {
        let model = Fields::at(bytes, 0)?;
        let version: u32 = model.get(0, "version")?;
        if version != VERSION {
            return Err(format!("its schema has version {version}, and fedkern reads version {VERSION}"));
        }
        let subgraphs = model.tables(2, "subgraphs", MAX_OPERATORS)?;
        let graph = subgraphs.first().ok_or("it has no subgraph")?;

        let codes = model.tables(1, "operator codes", MAX_OPERATORS)?;
        let codes = codes.iter().map(code).collect::<Read<Vec<_>>>()?;
        let buffers = model.tables(4, "buffers", 2 * MAX_TENSORS)?;
        let tensors = graph.tables(0, "tensors", MAX_TENSORS)?;
        let tensors = tensors.iter().map(|table| tensor(table, &buffers)).collect::<Read<Vec<_>>>()?;
        let operators = graph.tables(3, "operators", MAX_OPERATORS)?;
        let operators = operators.iter().map(|table| operator(table, &codes, tensors.len()));
        Ok(Self {
            len: bytes.len(),
            subgraphs: subgraphs.len(),
            operators: operators.collect::<Read<_>>()?,
            inputs: required(graph.operands(1, "inputs", tensors.len())?)?,
            outputs: required(graph.operands(2, "outputs", tensors.len())?)?,
            tensors,
        })
    }
}

fn code<'a>(table: &Fields<'a>) -> Read<Code<'a>> {
    // Old files have only the one-byte field. New ones also fill it, with 127 for any larger number.
    let deprecated: i8 = table.get(0, "deprecated_builtin_code")?;
    let number = table.get::<i32>(3, "builtin_code")?.max(deprecated.into());
    let builtin = names::operator(number).unwrap_or_default();
    Ok(Code { number, builtin, custom: table.get(1, "custom_code")? })
}

fn tensor<'a>(table: &Fields<'a>, buffers: &[Fields<'a>]) -> Read<Tensor<'a>> {
    let data = match table.get::<u32>(2, "buffer")? {
        // By convention it is empty, and some writers leave it out.
        0 => &[],
        index => contents(buffers.get(index as usize).ok_or(damaged("a tensor's buffer is missing"))?)?,
    };
    let quantisation = table.table(4, "quantization")?.unwrap_or(Fields::EMPTY);
    let oddities = [
        (table.get(5, "is_variable")?, "a variable, which keeps state between samples"),
        (table.table(6, "sparsity")?.is_some(), "sparse"),
        (table.get::<u32>(10, "external_buffer")? != 0, "stored in another file"),
        (quantisation.get::<u8>(4, "details_type")? != 0, "quantised by blocks, or in a custom way"),
    ];
    Ok(Tensor {
        shape: table.list(0, "shape")?,
        signature: table.list(7, "shape_signature")?,
        element_type: names::element_type(table.get(1, "type")?),
        data,
        scales: quantisation.list(2, "scale")?,
        zero_points: quantisation.list(3, "zero_point")?,
        quantised_axis: quantisation.get(6, "quantized_dimension")?,
        oddity: oddities.into_iter().find_map(|(applies, oddity)| applies.then_some(oddity)),
    })
}

/// A buffer's bytes. They may follow the flatbuffer, at an offset from the file's start.
fn contents<'a>(buffer: &Fields<'a>) -> Read<&'a [u8]> {
    let offset: u64 = buffer.get(1, "offset")?;
    if offset <= 1 {
        return buffer.get(0, "data");
    }
    let size: u64 = buffer.get(2, "size")?;
    let rest = usize::try_from(offset).ok().and_then(|offset| buffer.file.get(offset..));
    let bytes = rest.and_then(|rest| rest.get(..usize::try_from(size).ok()?));
    bytes.ok_or_else(|| damaged("a buffer lies past its end"))
}

fn operator<'a>(table: &Fields<'a>, codes: &[Code<'a>], tensors: usize) -> Read<Operator<'a>> {
    let code = codes.get(table.get::<u32>(0, "opcode_index")? as usize);
    Ok(Operator {
        code: *code.ok_or(damaged("an operator's code is missing"))?,
        inputs: table.operands(1, "inputs", tensors)?,
        outputs: required(table.operands(2, "outputs", tensors)?)?,
        options_type: table.get(3, "builtin_options_type")?,
        options: table.table(4, "builtin_options")?,
    })
}

fn required(operands: Vec<Option<usize>>) -> Read<Vec<usize>> {
    operands.into_iter().collect::<Option<_>>().ok_or_else(|| damaged("it names tensor -1"))
}

fn damaged(reason: &str) -> String {
    format!("it is damaged or cut short: {reason}")
}

/// A table, and the file that its offsets lead into.
#[derive(Clone, Copy)]
pub(super) struct Fields<'a> {
    file: &'a [u8],
    table: Option<Table<'a>>,
}

/// Where in the file a field lies.
struct Position(usize);

impl TableRead<'_> for Position {
    fn from_buffer(buffer: SliceWithStartOffset<'_>, offset: usize) -> Result<Self, ErrorKind> {
        Ok(Self(buffer.offset_from_start + offset))
    }
}

impl<'a> Fields<'a> {
    const EMPTY: Self = Self { file: &[], table: None };

    /// The table that the offset at that position leads to.
    fn at(file: &'a [u8], position: usize) -> Read<Self> {
        let table = Table::from_buffer(SliceWithStartOffset { buffer: file, offset_from_start: 0 }, position);
        let table = table.map_err(|_| damaged(&format!("byte {position} leads to no table")))?;
        Ok(Self { file, table: Some(table) })
    }

    pub fn optional<T: TableRead<'a>>(&self, slot: usize, name: &'static str) -> Read<Option<T>> {
        let Some(table) = self.table else { return Ok(None) };
        table.access(slot, "", name).map_err(|_| damaged(&format!("its field `{name}` lies past its end")))
    }

    /// A field whose default is zero, or empty.
    pub fn get<T: TableRead<'a> + Default>(&self, slot: usize, name: &'static str) -> Read<T> {
        Ok(self.optional(slot, name)?.unwrap_or_default())
    }

    pub fn list<T: VectorRead<'a>>(&self, slot: usize, name: &'static str) -> Read<Vector<'a, T>> {
        Ok(self.optional(slot, name)?.unwrap_or(Vector::new_empty()))
    }

    fn table(&self, slot: usize, name: &'static str) -> Read<Option<Self>> {
        self.optional(slot, name)?.map(|Position(position)| Self::at(self.file, position)).transpose()
    }

    /// planus reads a list of tables only through `unsafe` code, so this follows the list's offsets itself.
    fn tables(&self, slot: usize, name: &'static str, most: usize) -> Read<Vec<Self>> {
        let Some(Position(field)) = self.optional(slot, name)? else { return Ok(Vec::new()) };
        let len = self.bounded::<u32>(slot, name, most)?.len();
        // The field leads to the list's length, and an offset for each table follows that.
        let list = field + self.get::<u32>(slot, name)? as usize;
        (1..=len).map(|index| Self::at(self.file, list + 4 * index)).collect()
    }

    /// A list of tensors, of which the subgraph has that many.
    fn operands(&self, slot: usize, name: &'static str, tensors: usize) -> Read<Vec<Option<usize>>> {
        let operand = |index: i32| match usize::try_from(index) {
            Ok(index) if index < tensors => Ok(Some(index)),
            _ if index == -1 => Ok(None),
            _ => Err(damaged(&format!("it names tensor {index}, but has {tensors}"))),
        };
        self.bounded(slot, name, MAX_OPERANDS)?.iter().map(operand).collect()
    }

    fn bounded<T>(&self, slot: usize, name: &'static str, most: usize) -> Read<Vector<'a, T>>
    where
        T: VectorRead<'a>,
    {
        let list = self.list(slot, name)?;
        if list.len() > most {
            return Err(format!("it has a list of {} {name}, and the limit is {most}", list.len()));
        }
        Ok(list)
    }
}
