//! A file's tensors, checked: the numbers of a constant, and how any tensor is quantised.

use half::f16;
use ndarray::ArrayD;
use planus::Vector;

use super::file::Tensor;
use super::step::{Quantisation, Taken};
use crate::model::import::{MAX_AXES, elements};

/// A scale and its zero point.
type Level = (f32, i64);

/// A tensor whose bytes are in the file, and fill its shape.
#[derive(Clone)]
pub(super) struct Constant<'a> {
    pub shape: Vec<usize>,
    tensor: &'a Tensor<'a>,
}

impl<'a> Constant<'a> {
    pub fn new(tensor: &'a Tensor<'a>) -> Taken<Self> {
        check_plain(tensor)?;
        let shape = lengths(tensor.shape)?;
        let width = match tensor.element_type {
            "int8" => 1,
            "float16" => 2,
            "float32" | "int32" => 4,
            "int64" => 8,
            other => return Err(unsupported_type("its constants are", other)),
        };
        if elements(&shape).checked_mul(width) != Some(tensor.data.len()) {
            return Err(format!("a constant of shape {shape:?} has {} bytes", tensor.data.len()));
        }
        Ok(Self { shape, tensor })
    }

    pub fn len(&self) -> usize {
        elements(&self.shape)
    }

    /// Its real values, dequantised if need be.
    pub fn floats(&self) -> Taken<ArrayD<f32>> {
        let values = match self.tensor.element_type {
            "float32" => self.each(f32::from_le_bytes),
            "float16" => self.each(|bytes| f16::from_le_bytes(bytes).to_f32()),
            _ => self.dequantised()?,
        };
        if !values.iter().all(|value| value.is_finite()) {
            return Err("its constants are not all finite".into());
        }
        ArrayD::from_shape_vec(&self.shape[..], values).map_err(|error| error.to_string())
    }

    pub fn integers(&self) -> Taken<Vec<i64>> {
        match self.tensor.element_type {
            "int8" => Ok(self.each(|bytes| i8::from_le_bytes(bytes).into())),
            "int32" => Ok(self.each(|bytes| i32::from_le_bytes(bytes).into())),
            "int64" => Ok(self.each(i64::from_le_bytes)),
            other => Err(format!("it has a {other} constant where integers belong")),
        }
    }

    /// An int8 constant as it is stored.
    pub fn bytes(&self) -> Taken<&'a [i8]> {
        self.check_type("int8")?;
        Ok(bytemuck::cast_slice(self.tensor.data))
    }

    /// An int32 constant as it is stored.
    pub fn words(&self) -> Taken<Vec<i32>> {
        self.check_type("int32")?;
        Ok(self.each(i32::from_le_bytes))
    }

    /// The one scale and zero point of an int8 constant.
    pub fn quantisation(&self) -> Taken<Quantisation> {
        self.check_type("int8")?;
        per_tensor(self.tensor)
    }

    /// The scales of weights whose zero point is 0: one for all, or one for each filter along that axis.
    pub fn filter_scales(&self, filter_axis: usize) -> Taken<Vec<f32>> {
        let (axis, levels) = self.levels()?;
        if axis.is_some_and(|axis| axis != filter_axis) {
            return Err("its weights' scales do not go by filter".into());
        } else if levels.iter().any(|&(_, zero_point)| zero_point != 0) {
            return Err("its weights' zero point is not 0".into());
        }
        Ok(levels.into_iter().map(|(scale, _)| scale).collect())
    }

    fn dequantised(&self) -> Taken<Vec<f32>> {
        let (axis, levels) = self.levels()?;
        let run = elements(&self.shape[axis.map_or(0, |axis| axis + 1)..]);
        let real = |(index, stored): (usize, i64)| {
            let (scale, zero_point) = levels[index / run % levels.len()];
            ((stored as f64 - zero_point as f64) * f64::from(scale)) as f32
        };
        Ok(self.integers()?.into_iter().enumerate().map(real).collect())
    }

    /// Its scales with their zero points, and the axis that they go along if there are several.
    fn levels(&self) -> Taken<(Option<usize>, Vec<Level>)> {
        let Tensor { scales, zero_points, quantised_axis, element_type, .. } = *self.tensor;
        let axis = match scales.len() {
            0 => return Err(format!("it has an {element_type} constant without a scale")),
            1 => None,
            // Old converters gave a depthwise layer's bias the axis of its weights.
            _ if self.shape.len() == 1 => Some(0),
            _ => Some(usize::try_from(quantised_axis).unwrap_or(usize::MAX)),
        };
        if axis.is_some_and(|axis| self.shape.get(axis) != Some(&scales.len())) {
            return Err(format!("a constant of shape {:?} has {} scales", self.shape, scales.len()));
        } else if zero_points.len() > 1 && zero_points.len() != scales.len() {
            return Err(format!(
                "a constant has {} scales and {} zero points",
                scales.len(),
                zero_points.len()
            ));
        }
        if let Some(scale) = scales.iter().find(|scale| !scale.is_finite() || *scale < 0.0) {
            return Err(format!("a constant has the scale {scale}"));
        }
        // One zero point stands for all, and none for 0.
        let zero_points = zero_points.iter().cycle().chain(std::iter::repeat(0));
        Ok((axis, scales.iter().zip(zero_points).collect()))
    }

    fn check_type(&self, wanted: &str) -> Taken<()> {
        match self.tensor.element_type {
            actual if actual == wanted => Ok(()),
            actual => Err(format!("it has a constant of {actual}, and not of {wanted}")),
        }
    }

    fn each<const WIDTH: usize, T>(&self, number: impl Fn([u8; WIDTH]) -> T) -> Vec<T> {
        self.tensor.data.as_chunks().0.iter().copied().map(number).collect()
    }
}

/// How a tensor that the model computes is stored, unless it is float. A uint8 is taken as an int8 that is 128 less.
pub(super) fn storage(tensor: &Tensor) -> Taken<Option<Quantisation>> {
    check_plain(tensor)?;
    match tensor.element_type {
        "float32" => Ok(None),
        "int8" | "uint8" => per_tensor(tensor).map(Some),
        other => Err(unsupported_type("it gives", other)),
    }
}

/// A shape whose axes are all known.
pub(super) fn lengths(shape: Vector<i32>) -> Taken<Vec<usize>> {
    if shape.len() > MAX_AXES {
        return Err(format!("a tensor has {} axes, and the limit is {MAX_AXES}", shape.len()));
    }
    let lengths = shape.iter().map(|len| usize::try_from(len).ok().filter(|&len| len > 0));
    lengths.collect::<Option<_>>().ok_or_else(|| format!("a tensor has the shape {shape:?}"))
}

fn per_tensor(tensor: &Tensor) -> Taken<Quantisation> {
    let scale = match tensor.scales.first() {
        Some(scale) if tensor.scales.len() == 1 => scale,
        _ => {
            return Err(format!(
                "a tensor of {} has {} scales, not 1",
                tensor.element_type,
                tensor.scales.len()
            ));
        }
    };
    let stored = tensor.zero_points.first().unwrap_or(0);
    let signed = if tensor.element_type == "uint8" { stored.saturating_sub(128) } else { stored };
    match i8::try_from(signed) {
        Ok(zero_point) if scale.is_normal() && scale > 0.0 => Ok(Quantisation { scale, zero_point }),
        _ => Err(format!("a tensor has the scale {scale} and the zero point {stored}")),
    }
}

fn check_plain(tensor: &Tensor) -> Taken<()> {
    tensor.oddity.map_or(Ok(()), |oddity| Err(format!("one of its tensors is {oddity}")))
}

fn unsupported_type(subject: &str, element_type: &str) -> String {
    format!("{subject} {element_type}; convert the model to float32, float16 or int8")
}
