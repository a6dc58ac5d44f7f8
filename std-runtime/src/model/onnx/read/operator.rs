//! One node with the values of its inputs, and checked access to those and to its attributes.

use std::borrow::Cow;
use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use derive_more::From;
use ndarray::ArrayD;

use super::constant::Constant;
use crate::base::clipped;
use crate::model::import::{MAX_AXES, Refusal, Tensor, from_either_end};
use crate::model::onnx::proto::{AttributeProto, AttributeType, GraphProto, NodeProto, TensorProto};

pub(super) type Taken<T> = Result<T, Fault>;

/// Why a node gives no value.
#[derive(Debug, From)]
pub(super) enum Fault {
    /// fedkern has no operator of this name.
    NoSuchOperator,
    /// What is wrong with this use of the operator.
    #[from(String, &str)]
    Reason(String),
    /// An earlier node was refused, and nothing more can be said of this one.
    UnknownInput,
    /// The walk cannot go on.
    File(Refusal),
}

/// What a name in the file stands for.
#[derive(Clone, Debug, From)]
pub(super) enum Value {
    #[from]
    Constant(Constant),
    /// It depends on the samples' values.
    #[from]
    Computed(Tensor),
    /// The parts of a split.
    Sequence(Rc<[Value]>),
    /// It comes after a refused node.
    Unknown { is_computed: bool },
}

impl Value {
    pub fn dims(&self) -> Taken<&[usize]> {
        match self {
            Self::Constant(constant) => Ok(constant.values.shape()),
            _ => Ok(self.computed()?.dims()),
        }
    }

    pub fn computed(&self) -> Taken<&Tensor> {
        match self {
            Self::Computed(tensor) => Ok(tensor),
            Self::Constant(_) => Err("it has a constant in place of a computed tensor".into()),
            Self::Sequence(_) => Err("it has a sequence in place of a tensor".into()),
            Self::Unknown { .. } => Err(Fault::UnknownInput),
        }
    }

    pub fn is_computed(&self) -> bool {
        match self {
            Self::Constant(_) => false,
            Self::Computed(_) => true,
            Self::Sequence(parts) => parts.first().is_some_and(Self::is_computed),
            Self::Unknown { is_computed } => *is_computed,
        }
    }
}

/// A node that is being read.
///
/// An arm asks for attributes and constants before its computed input, so that their faults are also found behind a
/// refused node. An attribute that no arm asked for is refused, so none is passed over by mistake.
pub(super) struct Operator<'a> {
    pub node: &'a NodeProto,
    /// Its type, after its domain unless that is the standard one.
    pub kind: Cow<'a, str>,
    inputs: Vec<Option<Value>>,
    asked_for: RefCell<Vec<&'static str>>,
}

impl<'a> Operator<'a> {
    /// It fails with the name of an input that has no value.
    pub fn new(node: &'a NodeProto, values: &HashMap<&str, Value>) -> Result<Self, &'a str> {
        let kind = match node.domain.as_str() {
            "" | "ai.onnx" => Cow::from(&node.op_type),
            domain => Cow::from(format!("{domain}.{}", node.op_type)),
        };
        let input = |name: &'a String| match name.as_str() {
            "" => Ok(None),
            name => values.get(name).cloned().map(Some).ok_or(name),
        };
        let inputs = node.input.iter().map(input).collect::<Result<_, _>>()?;
        Ok(Self { node, kind, inputs, asked_for: RefCell::default() })
    }

    pub fn has_computed_input(&self) -> bool {
        self.inputs.iter().flatten().any(Value::is_computed)
    }

    /// The elements of all its constant inputs.
    pub fn constant_elements(&self) -> usize {
        let elements = |input: &Value| match input {
            Value::Constant(constant) => constant.values.len(),
            _ => 0,
        };
        self.inputs.iter().flatten().map(elements).fold(0, usize::saturating_add)
    }

    pub fn has_input(&self, index: usize) -> bool {
        matches!(self.inputs.get(index), Some(Some(_)))
    }

    pub fn value(&self, index: usize) -> Taken<&Value> {
        self.inputs
            .get(index)
            .and_then(Option::as_ref)
            .ok_or_else(|| format!("it lacks input {index}").into())
    }

    pub fn computed(&self, index: usize) -> Taken<&Tensor> {
        self.value(index)?.computed()
    }

    pub fn constant(&self, index: usize) -> Taken<&Constant> {
        match self.value(index)? {
            Value::Constant(constant) => Ok(constant),
            Value::Unknown { is_computed: false } => Err(Fault::UnknownInput),
            _ => Err(format!("it is taken only where its input {index} is a constant").into()),
        }
    }

    pub fn optional_constant(&self, index: usize) -> Taken<Option<&Constant>> {
        self.has_input(index).then(|| self.constant(index)).transpose()
    }

    pub fn array(&self, index: usize) -> Taken<ArrayD<f32>> {
        Ok(self.constant(index)?.floats()?)
    }

    /// A constant input in row-major order.
    pub fn vector(&self, index: usize) -> Taken<Vec<f32>> {
        Ok(self.array(index)?.into_iter().collect())
    }

    pub fn optional_vector(&self, index: usize) -> Taken<Option<Vec<f32>>> {
        self.has_input(index).then(|| self.vector(index)).transpose()
    }

    /// A number that early opsets have as an attribute, and later ones as an input.
    pub fn number(&self, name: &'static str, index: usize, default: f32) -> Taken<f32> {
        match self.optional_constant(index)? {
            Some(constant) => Ok(constant.scalar()? as f32),
            None => self.float(name, default),
        }
    }

    /// A list with an integer or two for some axes, as an attribute or an input likewise.
    pub fn list(&self, name: &'static str, index: usize) -> Taken<Option<Vec<i64>>> {
        match self.optional_constant(index)? {
            Some(constant) => short(name, constant.integers()?).map(Some),
            None => self.ints(name),
        }
    }

    pub fn required_list(&self, name: &'static str, index: usize) -> Taken<Vec<i64>> {
        self.list(name, index)?.ok_or_else(|| lacks(name))
    }

    pub fn attribute(&self, name: &'static str, kind: AttributeType) -> Taken<Option<&'a AttributeProto>> {
        self.ignore(name);
        match self.node.attribute.iter().find(|attribute| attribute.name == name) {
            Some(attribute) if attribute.r#type() != kind => {
                Err(format!("its attribute {name} is not of the type {kind:?}").into())
            }
            found => Ok(found),
        }
    }

    /// Passes over an attribute that does not change the result.
    pub fn ignore(&self, name: &'static str) {
        self.asked_for.borrow_mut().push(name);
    }

    pub fn int(&self, name: &'static str, default: i64) -> Taken<i64> {
        Ok(self.attribute(name, AttributeType::Int)?.map_or(default, AttributeProto::i))
    }

    pub fn required_int(&self, name: &'static str) -> Taken<i64> {
        self.attribute(name, AttributeType::Int)?.map(AttributeProto::i).ok_or_else(|| lacks(name))
    }

    pub fn flag(&self, name: &'static str, default: bool) -> Taken<bool> {
        Ok(self.int(name, default.into())? != 0)
    }

    pub fn float(&self, name: &'static str, default: f32) -> Taken<f32> {
        Ok(self.attribute(name, AttributeType::Float)?.map_or(default, AttributeProto::f))
    }

    /// An attribute with an integer or two for some axes.
    pub fn ints(&self, name: &'static str) -> Taken<Option<Vec<i64>>> {
        self.attribute(name, AttributeType::Ints)?.map(|list| short(name, list.ints.clone())).transpose()
    }

    /// A text, as much of it as a message should show.
    pub fn text(&self, name: &'static str, default: &str) -> Taken<String> {
        let bytes =
            self.attribute(name, AttributeType::String)?.map_or(default.as_bytes(), AttributeProto::s);
        Ok(clipped(&String::from_utf8_lossy(bytes)))
    }

    pub fn tensor(&self, name: &'static str) -> Taken<Option<&'a TensorProto>> {
        Ok(self.attribute(name, AttributeType::Tensor)?.and_then(|attribute| attribute.t.as_deref()))
    }

    pub fn graph(&self, name: &'static str) -> Taken<&'a GraphProto> {
        let attribute = self.attribute(name, AttributeType::Graph)?;
        attribute.and_then(|attribute| attribute.g.as_deref()).ok_or_else(|| lacks(name))
    }

    pub fn check_all_attributes_read(&self) -> Taken<()> {
        let asked_for = self.asked_for.borrow();
        match self.node.attribute.iter().find(|attribute| !asked_for.contains(&attribute.name.as_str())) {
            Some(attribute) => {
                Err(format!("its attribute {:?} is not supported", clipped(&attribute.name)).into())
            }
            None => Ok(()),
        }
    }
}

fn lacks(name: &str) -> Fault {
    format!("it lacks its {name}").into()
}

fn short(name: &str, list: Vec<i64>) -> Taken<Vec<i64>> {
    if list.len() > 2 * MAX_AXES {
        return Err(format!("its {name} has {} entries, and the limit is {MAX_AXES} axes", list.len()).into());
    }
    Ok(list)
}

/// An axis or an index, of which a negative one counts from the end.
pub(super) fn position(index: i64, len: usize) -> Result<usize, String> {
    from_either_end(index, len).ok_or_else(|| format!("its axis or index {index} is not among {len}"))
}

/// Axes of a tensor of that rank, of which none may come twice.
pub(super) fn distinct_axes(axes: &[i64], rank: usize) -> Result<Vec<usize>, String> {
    let mut distinct = Vec::new();
    for &axis in axes {
        let axis = position(axis, rank)?;
        if distinct.contains(&axis) {
            return Err(format!("it names axis {axis} twice"));
        }
        distinct.push(axis);
    }
    Ok(distinct)
}

pub(super) fn length(len: i64) -> Result<usize, String> {
    usize::try_from(len).map_err(|_| format!("{len} is no length"))
}

pub(super) fn lengths(lens: &[i64]) -> Result<Vec<usize>, String> {
    lens.iter().copied().map(length).collect()
}
