//! The arithmetic on shapes that a dynamic batch brings. It is done here, once, for the file's own batch.

use super::{Decoder, MAX_INTEGERS, axis, layout};
use crate::model::tflite::file::{File, Operator};
use crate::model::tflite::step::Taken;

const OPERATORS: [&str; 10] = [
    "SHAPE",
    "STRIDED_SLICE",
    "GATHER",
    "PACK",
    "CONCATENATION",
    "REDUCE_PROD",
    "MUL",
    "RESHAPE",
    "EXPAND_DIMS",
    "SQUEEZE",
];

/// Whether an operator works on shapes, and not on a sample's values.
pub(super) fn applies(file: &File, operator: &Operator) -> bool {
    let is_integer = |&output: &usize| matches!(file.tensors[output].element_type, "int32" | "int64");
    OPERATORS.contains(&operator.code.builtin) && operator.outputs.iter().all(is_integer)
}

impl Decoder<'_> {
    /// The integers that such an operator gives. All of its tensors are scalars or lists.
    pub(super) fn shape_arithmetic(&self, operator: &Operator) -> Taken<Vec<i64>> {
        if operator.code.builtin == "SHAPE" {
            return Ok(self.computed(operator, 0)?.1.into_iter().map(|len| len as i64).collect());
        }
        let first = self.integers(operator, 0)?;
        let integers = match operator.code.builtin {
            "STRIDED_SLICE" => {
                let (ranges, _) = layout::strided_ranges(self, operator, &[first.len()])?;
                first[ranges[0].clone()].into()
            }
            "GATHER" => {
                let indices = self.integers(operator, 1)?.into_iter();
                indices.map(|index| Ok(first[axis(index, first.len())?])).collect::<Taken<_>>()?
            }
            "PACK" | "CONCATENATION" => {
                let parts = (0..operator.inputs.len()).map(|slot| self.integers(operator, slot));
                parts.collect::<Taken<Vec<_>>>()?.concat()
            }
            "REDUCE_PROD" => vec![first.into_iter().fold(1, i64::saturating_mul)],
            "MUL" => match (&first[..], &self.integers(operator, 1)?[..]) {
                ([left], [right]) => vec![left.saturating_mul(*right)],
                _ => return Err("it multiplies whole shapes".into()),
            },
            _ => first,
        };
        if integers.len() > MAX_INTEGERS {
            return Err(format!("it gives more than {MAX_INTEGERS} integers"));
        }
        Ok(integers)
    }
}
