//! From a file's operators to [`Step`]s.
//!
//! Every shape is worked out here from the input's, because those in a file with a dynamic batch cannot be trusted.

mod dilation;
mod layout;
mod operators;
mod shapes;

use std::collections::HashSet;

use super::constant::{self, Constant};
use super::file::{File, Operator};
use super::head;
use super::step::{Operation, Rectifier, Step, Taken, place};
use crate::model::import::{MAX_AXES, MAX_ELEMENTS, Refusal, Unsupported, elements, from_either_end};

/// The most numbers that the operators may read from constants, for each byte of the file. Many can share a buffer,
/// and each use becomes a copy.
const NUMBERS_PER_BYTE: usize = 8;
/// The most integers in a shape, a padding or any other list of settings.
const MAX_INTEGERS: usize = 2 * MAX_AXES;

/// A whole model.
pub(super) struct Decoded<'a> {
    /// Only those that the output depends on.
    pub steps: Vec<Step<'a>>,
    pub notes: Vec<String>,
}

pub(super) fn decode<'a>(file: &'a File<'a>) -> Result<Decoded<'a>, Refusal> {
    let (&[input], &[output]) = (&file.inputs[..], &file.outputs[..]) else {
        return Err(Refusal::File(several_ends(file)));
    };
    let first = input_step(file, input).map_err(|reason| Refusal::File(format!("its input: {reason}")))?;
    let mut decoder = Decoder::new(file, input, first);
    let mut faults = Vec::new();
    for (index, operator) in file.operators.iter().enumerate() {
        if let Err(reason) = decoder.take(index, operator) {
            faults.push(Unsupported { operator: operator.code.name(), place: place(index), reason });
            decoder.give_up_on(operator);
        }
    }
    if !faults.is_empty() {
        if decoder.steps.iter().all(|step| step.quantisation.is_none()) {
            faults.extend(head::faults(&decoder.steps));
        }
        return Err(Refusal::Operators(faults));
    }
    let Known::Computed(last) = decoder.tensors[output] else {
        return Err(Refusal::File("its output is not computed from its input".into()));
    };

    let mut notes = Vec::new();
    if file.subgraphs > 1 {
        notes.push(format!("it has {} subgraphs, and only the first is read", file.subgraphs));
    }
    if decoder.shares_weights {
        notes.push("some of its layers share their weights, and here each has a copy of its own".into());
    }
    Ok(Decoded { steps: leading_to(last, decoder.steps), notes })
}

fn several_ends(file: &File) -> String {
    let mut reason = format!(
        "fedkern takes a model with one input and one output, and it has {} and {}",
        file.inputs.len(),
        file.outputs.len()
    );
    // Mending the ends should not merely bring the next refusal to light.
    let unknown = file.operators.iter().enumerate().filter(|(_, operator)| !has_reader(file, operator));
    let unknown = Vec::from_iter(unknown.map(|(index, operator)| Unsupported {
        operator: operator.code.name(),
        place: place(index),
        reason: String::new(),
    }));
    if !unknown.is_empty() {
        reason += &format!("; also, {}", Refusal::Operators(unknown));
    }
    reason
}

fn input_step<'a>(file: &File, input: usize) -> Taken<Step<'a>> {
    let tensor = &file.tensors[input];
    let dims = constant::lengths(tensor.shape)?;
    if tensor.signature.iter().take(MAX_AXES).skip(1).any(|len| len < 0) {
        return Err("only its batch may be dynamic; convert the model with a fixed shape".into());
    } else if dims.len() < 2 {
        return Err(format!("its shape {dims:?} is not a batch of samples"));
    }
    check_size(&dims, dims[0])?;
    // Raw bytes, such as pixels, stand for themselves. The model starts by casting them.
    let is_raw = tensor.element_type.contains("int") && tensor.scales.is_empty();
    let quantisation = if is_raw { None } else { constant::storage(tensor)? };
    Ok(Step {
        operation: Operation::Input,
        inputs: Vec::new(),
        fused: None,
        dims,
        quantisation,
        name: "input",
        operator: 0,
    })
}

fn check_size(dims: &[usize], batch: usize) -> Taken<()> {
    if dims.len() > MAX_AXES || elements(dims) > MAX_ELEMENTS {
        Err(format!("the shape {dims:?} is past the limit of {MAX_AXES} axes and {MAX_ELEMENTS} elements"))
    } else if !dims.first().unwrap_or(&1).is_multiple_of(batch) {
        Err(format!("the shape {dims:?} does not start with the batch of {batch}"))
    } else {
        Ok(())
    }
}

/// Whether fedkern takes an operator of that type at all.
fn has_reader(file: &File, operator: &Operator) -> bool {
    shapes::applies(file, operator) || operators::reader(operator.code.builtin).is_some()
}

/// The steps that `last` depends on. Others may serve only to be measured by a `SHAPE`.
fn leading_to(last: usize, steps: Vec<Step>) -> Vec<Step> {
    let mut is_needed = vec![false; steps.len()];
    is_needed[last] = true;
    for (index, step) in steps.iter().enumerate().rev() {
        if is_needed[index] {
            step.inputs.iter().for_each(|&input| is_needed[input] = true);
        }
    }
    let mut new_index = Vec::new();
    let mut kept = Vec::new();
    for (mut step, is_needed) in steps.into_iter().zip(is_needed) {
        new_index.push(kept.len());
        if is_needed {
            step.inputs.iter_mut().for_each(|input| *input = new_index[*input]);
            kept.push(step);
        }
    }
    kept
}

/// What one of the file's tensors has turned out to be.
#[derive(Clone)]
enum Known {
    /// Nothing has written it so far.
    Missing,
    /// The constant that is this tensor: itself, or the one that a `DEQUANTIZE` widens.
    Constant(usize),
    /// A shape, or a part of one.
    Integers(Vec<i64>),
    /// The output of this step.
    Computed(usize),
    /// It comes from an operator that was refused.
    Refused,
}

/// What a reader makes of an operator.
struct Draft<'a> {
    operation: Operation<'a>,
    inputs: Vec<usize>,
    fused: Option<Rectifier>,
    dims: Vec<usize>,
}

impl<'a> Draft<'a> {
    fn new(operation: Operation<'a>, input: usize, dims: Vec<usize>) -> Self {
        Self { operation, inputs: vec![input], fused: None, dims }
    }
}

struct Decoder<'a> {
    file: &'a File<'a>,
    tensors: Vec<Known>,
    steps: Vec<Step<'a>>,
    /// For each tensor, the operators that read it.
    readers: Vec<Vec<usize>>,
    /// The operators that became part of an earlier one's step.
    absorbed: HashSet<usize>,
    numbers_left: usize,
    /// The tensors that serve as a layer's weights.
    weights: HashSet<usize>,
    shares_weights: bool,
}

impl<'a> Decoder<'a> {
    fn new(file: &'a File<'a>, input: usize, first: Step<'a>) -> Self {
        let known = |index: usize| match file.tensors[index].data {
            _ if index == input => Known::Computed(0),
            [] => Known::Missing,
            _ => Known::Constant(index),
        };
        let mut readers = vec![Vec::new(); file.tensors.len()];
        for (index, operator) in file.operators.iter().enumerate() {
            operator.inputs.iter().flatten().for_each(|&tensor| readers[tensor].push(index));
        }
        Self {
            file,
            tensors: (0..file.tensors.len()).map(known).collect(),
            steps: vec![first],
            readers,
            absorbed: HashSet::new(),
            numbers_left: file.len.saturating_mul(NUMBERS_PER_BYTE).min(MAX_ELEMENTS),
            weights: HashSet::new(),
            shares_weights: false,
        }
    }

    /// Records what an operator gives. The reason for a refusal is empty if its type is enough.
    fn take(&mut self, index: usize, operator: &'a Operator<'a>) -> Taken<()> {
        if self.absorbed.contains(&index) {
            return Ok(());
        } else if !has_reader(self.file, operator) {
            return Err(String::new());
        }
        if operator.inputs.iter().flatten().any(|&input| matches!(self.tensors[input], Known::Refused)) {
            self.give_up_on(operator);
            return Ok(());
        }
        let output = only_output(operator)?;
        match (operator.code.builtin, self.known(operator, 0)?) {
            ("DEQUANTIZE", &Known::Constant(narrow)) => self.tensors[output] = Known::Constant(narrow),
            ("SPACE_TO_BATCH_ND", _) => self.dilated_convolution(operator)?,
            _ if shapes::applies(self.file, operator) => {
                self.tensors[output] = Known::Integers(self.shape_arithmetic(operator)?);
            }
            (name, _) => {
                let draft = operators::reader(name).ok_or("")?(self, operator)?;
                self.tensors[output] = Known::Computed(self.push(index, draft, output)?);
            }
        }
        Ok(())
    }

    fn give_up_on(&mut self, operator: &Operator) {
        operator.outputs.iter().for_each(|&output| self.tensors[output] = Known::Refused);
    }

    /// Adds a step of that operator, whose result is stored as the tensor `stored_as` is.
    fn push(&mut self, operator: usize, draft: Draft<'a>, stored_as: usize) -> Taken<usize> {
        let Draft { operation, inputs, fused, dims } = draft;
        check_size(&dims, self.batch())?;
        let quantisation = constant::storage(&self.file.tensors[stored_as])?;
        let name = self.file.operators[operator].code.builtin;
        self.steps.push(Step { operation, inputs, fused, dims, quantisation, name, operator });
        Ok(self.steps.len() - 1)
    }

    fn batch(&self) -> usize {
        self.steps[0].dims[0]
    }

    /// An operator that tells axes apart needs a sample's own, with none folded into the batch's.
    fn check_batch(&self, dims: &[usize]) -> Taken<()> {
        if dims.first() != Some(&self.batch()) {
            return Err(format!("the first axis of {dims:?} is not the batch of {}", self.batch()));
        }
        Ok(())
    }

    fn known(&self, operator: &Operator, slot: usize) -> Taken<&Known> {
        match operator.input(slot).map(|tensor| &self.tensors[tensor]) {
            None | Some(Known::Missing) => Err(format!("its input {slot} is missing")),
            Some(known) => Ok(known),
        }
    }

    /// The step that gives that input of an operator, and its shape.
    fn computed(&self, operator: &Operator, slot: usize) -> Taken<(usize, Vec<usize>)> {
        match *self.known(operator, slot)? {
            Known::Computed(step) => Ok((step, self.steps[step].dims.clone())),
            _ => Err(format!("its input {slot} is not computed from the model's input")),
        }
    }

    fn constant(&mut self, operator: &Operator, slot: usize) -> Taken<Constant<'a>> {
        let Known::Constant(tensor) = *self.known(operator, slot)? else {
            return Err(format!("its input {slot} is not a constant"));
        };
        let constant = Constant::new(&self.file.tensors[tensor])?;
        self.numbers_left = self.numbers_left.checked_sub(constant.len()).ok_or_else(|| {
            format!(
                "a model has at most {MAX_ELEMENTS} weights, and {NUMBERS_PER_BYTE} for each byte of its file"
            )
        })?;
        Ok(constant)
    }

    /// An input that is a short list of settings.
    fn integers(&self, operator: &Operator, slot: usize) -> Taken<Vec<i64>> {
        match self.known(operator, slot)? {
            Known::Integers(integers) => Ok(integers.clone()),
            &Known::Constant(tensor) => match Constant::new(&self.file.tensors[tensor])? {
                constant if constant.len() <= MAX_INTEGERS => constant.integers(),
                _ => Err(format!("its input {slot} has more than {MAX_INTEGERS} integers")),
            },
            _ => Err(format!("its input {slot} depends on the values of the model's input")),
        }
    }

    /// An input that is a count for each end of `axes` axes.
    fn ends(&self, operator: &Operator, slot: usize, axes: usize) -> Taken<Vec<[usize; 2]>> {
        let integers = self.integers(operator, slot)?;
        let counts =
            integers.iter().map(|&count| usize::try_from(count).ok().filter(|&count| count <= MAX_ELEMENTS));
        match counts.collect::<Option<Vec<_>>>() {
            Some(counts) if counts.len() == 2 * axes => Ok(counts.as_chunks().0.into()),
            _ => Err(format!("{integers:?} is no padding of {axes} axes")),
        }
    }
}

fn only_output(operator: &Operator) -> Taken<usize> {
    match operator.outputs[..] {
        [output] => Ok(output),
        _ => Err(format!("it has {} outputs", operator.outputs.len())),
    }
}

/// An axis of a tensor with that rank. A negative one counts from the end.
fn axis(axis: i64, rank: usize) -> Taken<usize> {
    from_either_end(axis, rank).ok_or_else(|| format!("a tensor of {rank} axes has no axis {axis}"))
}
