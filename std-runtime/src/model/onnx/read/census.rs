//! Counts what a file holds before it is decoded. Two bytes of protobuf can become a message of hundreds.

use prost::DecodeError;
use prost::encoding::{DecodeContext, WireType, decode_key, decode_varint, skip_field};

use super::damaged;
use crate::model::import::{MAX_OPERATORS, Refusal};

/// The most fields in a file. A node has about 15.
const MAX_FIELDS: usize = 1 << 20;
/// So many bytes of packed integers may take as much memory as the largest message.
const PACKED_BYTES_PER_FIELD: usize = 32;

/// What a field of some length holds, as far as that makes it grow when it is decoded.
#[derive(Clone, Copy, PartialEq)]
enum Content {
    Model,
    Graph,
    Node,
    Attribute,
    Tensor,
    ValueInfo,
    Type,
    TensorType,
    Shape,
    Integers,
    Other,
}

impl Content {
    /// What its field of that tag holds.
    fn field(self, tag: u32) -> Self {
        match (self, tag) {
            (Self::Model, 7) | (Self::Attribute, 6) => Self::Graph,
            (Self::Graph, 1) => Self::Node,
            (Self::Graph | Self::Attribute, 5) => Self::Tensor,
            (Self::Graph, 11 | 12) => Self::ValueInfo,
            (Self::Node, 5) => Self::Attribute,
            (Self::Attribute, 8) | (Self::Tensor, 1 | 5 | 7) => Self::Integers,
            (Self::ValueInfo, 2) => Self::Type,
            (Self::Type, 1) => Self::TensorType,
            (Self::TensorType, 2) => Self::Shape,
            _ => Self::Other,
        }
    }
}

/// Refuses a file of too many nodes or fields.
pub(super) fn check(file: &[u8]) -> Result<(), Refusal> {
    let mut fields = 0;
    let mut nodes = 0;
    let mut messages = vec![(Content::Model, file)];
    while let Some((message, mut rest)) = messages.pop() {
        nodes += usize::from(message == Content::Node);
        if nodes > MAX_OPERATORS {
            return Err(Refusal::File(format!("it has more than the limit of {MAX_OPERATORS} operators")));
        }
        while !rest.is_empty() {
            let (tag, body) = next_field(&mut rest).map_err(|error| damaged(&error.to_string()))?;
            fields += 1;
            match message.field(tag) {
                Content::Integers => fields += body.len() / PACKED_BYTES_PER_FIELD,
                Content::Other => {}
                inner => messages.push((inner, body)),
            }
            if fields > MAX_FIELDS {
                return Err(Refusal::File(format!(
                    "it has more than the limit of {MAX_FIELDS} protobuf fields"
                )));
            }
        }
    }
    Ok(())
}

/// Takes a field off the front. It gives the tag, and the bytes if they are delimited by a length.
fn next_field<'a>(rest: &mut &'a [u8]) -> Result<(u32, &'a [u8]), DecodeError> {
    let (tag, wire_type) = decode_key(rest)?;
    let mut value = *rest;
    skip_field(wire_type, tag, rest, DecodeContext::default())?;
    if wire_type != WireType::LengthDelimited {
        return Ok((tag, &[]));
    }
    decode_varint(&mut value)?;
    Ok((tag, &value[..value.len() - rest.len()]))
}
