//! An ONNX graph, built one node at a time.

use fedkern::Shape;

use crate::model::onnx::proto::{
    AttributeProto, AttributeType, DataType, Dimension, GraphProto, NodeProto, TensorProto, TensorShapeProto,
    TensorTypeProto, TypeProto, ValueInfoProto,
};

/// The names of the graph's one input and one output.
pub(super) const INPUT: &str = "input";
const OUTPUT: &str = "output";

/// Values go by their names. Those that it makes up end in `_` and a number, as no tensor's of a model does.
#[derive(Default)]
pub(super) struct Graph {
    nodes: Vec<NodeProto>,
    constants: Vec<TensorProto>,
}

impl Graph {
    /// Adds a node, and gives its output.
    pub fn node(&mut self, operator: &str, inputs: &[&str], attributes: &[AttributeProto]) -> String {
        self.node_with_output(0, operator, inputs, attributes)
    }

    /// Adds a node of which only the output at that place is wanted.
    pub fn node_with_output(
        &mut self,
        place: usize,
        operator: &str,
        inputs: &[&str],
        attributes: &[AttributeProto],
    ) -> String {
        let name = format!("{operator}_{}", self.nodes.len());
        let mut output = vec![String::new(); place];
        output.push(name.clone());
        self.nodes.push(NodeProto {
            input: inputs.iter().map(|&input| input.into()).collect(),
            output,
            name: name.clone(),
            op_type: operator.into(),
            attribute: attributes.into(),
            ..NodeProto::default()
        });
        name
    }

    /// Adds a constant under a name of the caller's.
    pub fn tensor(&mut self, name: &str, shape: &[usize], values: &[f32]) -> String {
        let bytes = values.iter().flat_map(|value| value.to_le_bytes());
        self.constant(name.into(), DataType::Float, shape, bytes.collect())
    }

    pub fn floats(&mut self, shape: &[usize], values: &[f32]) -> String {
        self.tensor(&self.unused_name(), shape, values)
    }

    /// Adds a list of sizes, axes or places.
    pub fn indices(&mut self, values: &[usize]) -> String {
        let bytes = signed(values).into_iter().flat_map(i64::to_le_bytes);
        self.constant(self.unused_name(), DataType::Int64, &[values.len()], bytes.collect())
    }

    /// Gives each sample that shape.
    pub fn reshape(&mut self, x: &str, sample: &[usize]) -> String {
        // A 0 keeps the batch's size.
        let shape = self.indices(&[&[0], sample].concat());
        self.node("Reshape", &[x, &shape], &[])
    }

    pub fn flatten(&mut self, x: &str) -> String {
        self.node("Flatten", &[x], &[])
    }

    /// Axis `i` of the result is axis `order[i]` of `x`.
    pub fn transpose(&mut self, x: &str, order: &[usize]) -> String {
        self.node("Transpose", &[x], &[ints("perm", order)])
    }

    pub fn squeeze(&mut self, x: &str, axis: usize) -> String {
        let axes = self.indices(&[axis]);
        self.node("Squeeze", &[x, &axes], &[])
    }

    /// The graph from samples of the shape `input` to the value `result`, whose samples have the shape `output`.
    pub fn finish(mut self, input: Shape, result: &str, output: Shape) -> GraphProto {
        // The result is the last node's, unless there is none.
        if result == INPUT {
            self.node("Identity", &[INPUT], &[]);
        }
        if let Some(last) = self.nodes.last_mut() {
            last.output = vec![OUTPUT.into()];
        }
        GraphProto {
            name: "fedkern".into(),
            node: self.nodes,
            initializer: self.constants,
            input: vec![batch_of(INPUT, input)],
            output: vec![batch_of(OUTPUT, output)],
        }
    }

    fn unused_name(&self) -> String {
        format!("constant_{}", self.constants.len())
    }

    fn constant(&mut self, name: String, data_type: DataType, shape: &[usize], raw_data: Vec<u8>) -> String {
        self.constants.push(TensorProto {
            name: name.clone(),
            data_type: data_type.into(),
            dims: signed(shape),
            raw_data,
            ..TensorProto::default()
        });
        name
    }
}

pub(super) fn float(name: &str, value: f32) -> AttributeProto {
    AttributeProto { f: Some(value), ..attribute(name, AttributeType::Float) }
}

pub(super) fn int(name: &str, value: usize) -> AttributeProto {
    AttributeProto { i: Some(value as i64), ..attribute(name, AttributeType::Int) }
}

pub(super) fn ints(name: &str, values: &[usize]) -> AttributeProto {
    AttributeProto { ints: signed(values), ..attribute(name, AttributeType::Ints) }
}

fn attribute(name: &str, kind: AttributeType) -> AttributeProto {
    AttributeProto { name: name.into(), r#type: kind.into(), ..AttributeProto::default() }
}

/// The kernel keeps every size of a model far below 2⁶³.
fn signed(sizes: &[usize]) -> Vec<i64> {
    sizes.iter().map(|&size| size as i64).collect()
}

/// Declares any number of samples of that shape.
fn batch_of(name: &str, sample: Shape) -> ValueInfoProto {
    let mut dim = vec![Dimension { dim_value: None, dim_param: Some("batch".into()) }];
    dim.extend(
        signed(sample.dims()).into_iter().map(|len| Dimension { dim_value: Some(len), dim_param: None }),
    );
    let tensor = TensorTypeProto { elem_type: DataType::Float.into(), shape: Some(TensorShapeProto { dim }) };
    ValueInfoProto { name: name.into(), r#type: Some(TypeProto { tensor_type: Some(tensor) }) }
}
