//! The list of the operators that are taken, and the readers of those that compute.

use super::{Decoder, Draft, Known, axis, layout};
use crate::model::import::{Pooling, Reduction, Slide, common_shape, elements};
use crate::model::tflite::file::{Fields, Operator, OptionsType};
use crate::model::tflite::step::{Activation, Arithmetic, Operation, Rectifier, Side, Taken, Weights};

type Reader = for<'a> fn(&mut Decoder<'a>, &Operator<'a>) -> Taken<Draft<'a>>;

/// What reads the operator of that name.
pub(super) fn reader(name: &str) -> Option<Reader> {
    Some(match name {
        "CONV_2D" | "DEPTHWISE_CONV_2D" => convolution,
        "FULLY_CONNECTED" => dense,
        "AVERAGE_POOL_2D" => |decoder, op| pool(decoder, op, Pooling::Average { counts_padding: false }),
        "MAX_POOL_2D" => |decoder, op| pool(decoder, op, Pooling::Max),
        "MEAN" => |decoder, op| reduce(decoder, op, Reduction::Mean),
        "REDUCE_MAX" => |decoder, op| reduce(decoder, op, Reduction::Max),
        "ADD" => |decoder, op| arithmetic(decoder, op, Arithmetic::Add, OptionsType::Add),
        "SUB" => |decoder, op| arithmetic(decoder, op, Arithmetic::Sub, OptionsType::Sub),
        "MUL" => |decoder, op| arithmetic(decoder, op, Arithmetic::Mul, OptionsType::Mul),
        "DIV" => |decoder, op| arithmetic(decoder, op, Arithmetic::Div, OptionsType::Div),
        "RELU" => |decoder, op| activation(decoder, op, Activation::Rectifier(Rectifier::Relu)),
        "RELU6" => |decoder, op| activation(decoder, op, Activation::Rectifier(Rectifier::Relu6)),
        "LEAKY_RELU" => leaky_relu,
        "TANH" => |decoder, op| activation(decoder, op, Activation::Tanh),
        "LOGISTIC" => |decoder, op| activation(decoder, op, Activation::Logistic),
        "HARD_SWISH" => |decoder, op| activation(decoder, op, Activation::HardSwish),
        "SOFTMAX" => softmax,
        "LOG_SOFTMAX" => |decoder, op| same_shape(decoder, op, Operation::Softmax(1.0)),
        "QUANTIZE" | "DEQUANTIZE" => |decoder, op| same_shape(decoder, op, Operation::Convert),
        "CAST" => cast,
        "RESHAPE" | "EXPAND_DIMS" | "SQUEEZE" => layout::reshape,
        "TRANSPOSE" => layout::transpose,
        "PAD" => layout::pad,
        "STRIDED_SLICE" => layout::strided_slice,
        "SLICE" => layout::slice,
        "CONCATENATION" => layout::concatenation,
        "SPACE_TO_BATCH_ND" | "BATCH_TO_SPACE_ND" => |_, _| Err(super::dilation::ONLY_USE.into()),
        _ => return None,
    })
}

/// A convolution's weights and settings, before its input is known.
pub(super) struct Convolution<'a> {
    weights: Weights<'a>,
    is_depthwise: bool,
    pub is_padded_same: bool,
    /// Down and across, without padding.
    pub slides: [Slide; 2],
    pub fused: Option<Rectifier>,
}

impl<'a> Convolution<'a> {
    pub fn read(decoder: &mut Decoder<'a>, operator: &Operator<'a>) -> Taken<Self> {
        let is_depthwise = operator.code.builtin == "DEPTHWISE_CONV_2D";
        let options =
            operator.options(if is_depthwise { OptionsType::Depthwise } else { OptionsType::Conv })?;
        let weights = weights(decoder, operator, if is_depthwise { 3 } else { 0 })?;
        let kernel = match weights.weights.shape[..] {
            [leading, down, across, _] if leading == 1 || !is_depthwise => [down, across],
            ref shape => return Err(format!("its weights have the shape {shape:?}")),
        };
        // A depthwise layer has one more field ahead of these: its multiplier, which its weights tell as well.
        let later = 3 + usize::from(is_depthwise);
        let dilation = down_and_across(options, later + 1, "dilation", 1)?;
        Ok(Self {
            weights,
            is_depthwise,
            is_padded_same: is_padded_same(options)?,
            slides: slides(options, kernel, dilation)?,
            fused: fused(options, later)?,
        })
    }

    /// Its step over an input of that shape.
    pub fn over(self, input: usize, dims: &[usize]) -> Taken<Draft<'a>> {
        let (slides, [batch, height, width, channels]) = slid(dims, self.slides, self.is_padded_same)?;
        let shape = &self.weights.weights.shape;
        let (filters, depth) = if self.is_depthwise { (shape[3], 1) } else { (shape[0], shape[3]) };
        if !channels.is_multiple_of(depth) || !filters.is_multiple_of(channels / depth) {
            return Err(format!("its weights {shape:?} do not fit its input {dims:?}"));
        }
        let operation = if self.is_depthwise { Operation::Depthwise } else { Operation::Conv };
        let draft = Draft::new(operation(self.weights, slides), input, vec![batch, height, width, filters]);
        Ok(Draft { fused: self.fused, ..draft })
    }
}

fn convolution<'a>(decoder: &mut Decoder<'a>, operator: &Operator<'a>) -> Taken<Draft<'a>> {
    let (input, dims) = decoder.computed(operator, 0)?;
    decoder.check_batch(&dims)?;
    Convolution::read(decoder, operator)?.over(input, &dims)
}

fn dense<'a>(decoder: &mut Decoder<'a>, operator: &Operator<'a>) -> Taken<Draft<'a>> {
    let (input, dims) = decoder.computed(operator, 0)?;
    let options = operator.options(OptionsType::FullyConnected)?;
    if options.get::<i8>(1, "weights_format")? != 0 {
        return Err("its weights are shuffled".into());
    }
    let weights = weights(decoder, operator, 0)?;
    let keeps_axes: bool = options.get(2, "keep_num_dims")?;
    let output = match (&weights.weights.shape[..], &dims[..]) {
        (&[outputs, inputs], [rows @ .., last]) if keeps_axes && *last == inputs => {
            [rows, &[outputs]].concat()
        }
        (&[outputs, inputs], _) if !keeps_axes && elements(&dims).is_multiple_of(inputs) => {
            vec![elements(&dims) / inputs, outputs]
        }
        (shape, _) => return Err(format!("its weights {shape:?} do not fit its input {dims:?}")),
    };
    Ok(Draft { fused: fused(options, 0)?, ..Draft::new(Operation::Dense(weights), input, output) })
}

/// The constants of a layer whose filters go along that axis of its weights.
fn weights<'a>(decoder: &mut Decoder<'a>, operator: &Operator, filter_axis: usize) -> Taken<Weights<'a>> {
    let weights = decoder.constant(operator, 1)?;
    let bias = operator.input(2).map(|_| decoder.constant(operator, 2)).transpose()?;
    if let Some(bias) = bias.as_ref().filter(|bias| weights.shape.get(filter_axis) != Some(&bias.len())) {
        return Err(format!("its bias {:?} does not fit its weights {:?}", bias.shape, weights.shape));
    }
    decoder.shares_weights |= operator.input(1).is_some_and(|tensor| !decoder.weights.insert(tensor));
    Ok(Weights { weights, bias })
}

fn pool<'a>(decoder: &mut Decoder<'a>, operator: &Operator<'a>, pooling: Pooling) -> Taken<Draft<'a>> {
    let (input, dims) = decoder.computed(operator, 0)?;
    decoder.check_batch(&dims)?;
    let options = operator.options(OptionsType::Pool)?;
    let kernel = down_and_across(options, 3, "window", 0)?;
    let (slides, output) = slid(&dims, slides(options, kernel, [1; 2])?, is_padded_same(options)?)?;
    Ok(Draft {
        fused: fused(options, 5)?,
        ..Draft::new(Operation::Pool(pooling, slides), input, output.into())
    })
}

/// The options of every window start with its padding and its strides.
fn is_padded_same(options: Fields) -> Taken<bool> {
    match options.get::<i8>(0, "padding")? {
        0 => Ok(true),
        1 => Ok(false),
        other => Err(format!("its padding is of the unknown kind {other}")),
    }
}

fn slides(options: Fields, kernel: [usize; 2], dilation: [usize; 2]) -> Taken<[Slide; 2]> {
    let stride = down_and_across(options, 1, "stride", 0)?;
    Ok([0, 1].map(|axis| Slide {
        kernel: kernel[axis],
        stride: stride[axis],
        dilation: dilation[axis],
        padding: [0; 2],
    }))
}

/// A pair of fields, of which the file has the one across first.
fn down_and_across(options: Fields, slot: usize, name: &'static str, default: i32) -> Taken<[usize; 2]> {
    let positive = |slot| match options.optional(slot, name)?.unwrap_or(default) {
        value @ 1.. => Ok(value as usize),
        value => Err(format!("its {name} is {value}")),
    };
    Ok([positive(slot + 1)?, positive(slot)?])
}

/// A window over images of that shape: its slides with their padding, and the shape that a pool would give.
fn slid(dims: &[usize], mut slides: [Slide; 2], is_padded_same: bool) -> Taken<([Slide; 2], [usize; 4])> {
    let mut output: [usize; 4] =
        dims.try_into().map_err(|_| format!("its input {dims:?} is not an image"))?;
    for (slide, len) in slides.iter_mut().zip(&mut output[1..]) {
        if is_padded_same {
            *slide = slide.same(*len);
        }
        let padded = len.saturating_add(slide.padding[0]).saturating_add(slide.padding[1]);
        let last_tap = (slide.kernel - 1).saturating_mul(slide.dilation);
        if last_tap >= padded {
            return Err(format!("its window is larger than its input {dims:?}"));
        }
        *len = (padded - last_tap).div_ceil(slide.stride);
    }
    Ok((slides, output))
}

pub(super) fn fused(options: Fields, slot: usize) -> Taken<Option<Rectifier>> {
    let name = match options.get::<i8>(slot, "fused_activation_function")? {
        0 => return Ok(None),
        1 => return Ok(Some(Rectifier::Relu)),
        3 => return Ok(Some(Rectifier::Relu6)),
        2 => "RELU_N1_TO_1",
        4 => "TANH",
        5 => "SIGN_BIT",
        _ => "unknown",
    };
    Err(format!("its fused activation is {name}"))
}

fn reduce<'a>(decoder: &mut Decoder<'a>, operator: &Operator<'a>, reduction: Reduction) -> Taken<Draft<'a>> {
    let (input, dims) = decoder.computed(operator, 0)?;
    decoder.check_batch(&dims)?;
    let listed = decoder.integers(operator, 1)?.into_iter().map(|listed| axis(listed, dims.len()));
    let listed = listed.collect::<Taken<Vec<_>>>()?;
    if listed.contains(&0) {
        return Err("it reduces the batch".into());
    }
    let keeps_axes: bool = operator.options(OptionsType::Reducer)?.get(0, "keep_dims")?;
    let len = |axis| if listed.contains(&axis) { keeps_axes.then_some(1) } else { Some(dims[axis]) };
    let output = (0..dims.len()).filter_map(len).collect();
    let axes = (0..dims.len()).filter(|axis| listed.contains(axis)).collect();
    Ok(Draft::new(Operation::Reduce(reduction, axes), input, output))
}

fn arithmetic<'a>(
    decoder: &mut Decoder<'a>,
    operator: &Operator<'a>,
    arithmetic: Arithmetic,
    options: OptionsType,
) -> Taken<Draft<'a>> {
    let mut inputs = Vec::new();
    let mut side = |slot| -> Taken<_> {
        if let Known::Computed(step) = *decoder.known(operator, slot)? {
            inputs.push(step);
            return Ok((Side::Input(inputs.len() - 1), decoder.steps[step].dims.clone()));
        }
        let constant = decoder.constant(operator, slot)?;
        Ok((Side::Constant(constant.clone()), constant.shape))
    };
    let (left, left_dims) = side(0)?;
    let (right, right_dims) = side(1)?;
    // Broadcasting may repeat one side, but not both, and not a computed side for a constant's sake.
    let dims = common_shape(&left_dims, &right_dims)
        .ok()
        .filter(|dims| inputs.iter().any(|&input| elements(&decoder.steps[input].dims) == elements(dims)))
        .ok_or_else(|| {
            format!("neither of the shapes {left_dims:?} and {right_dims:?} is a sample's whole")
        })?;
    let fused = fused(operator.options(options)?, 0)?;
    Ok(Draft { operation: Operation::Arithmetic(arithmetic, [left, right]), inputs, fused, dims })
}

fn leaky_relu<'a>(decoder: &mut Decoder<'a>, operator: &Operator<'a>) -> Taken<Draft<'a>> {
    match operator.options(OptionsType::LeakyRelu)?.get::<f32>(0, "alpha")? {
        slope if slope.is_finite() => activation(decoder, operator, Activation::LeakyRelu(slope)),
        slope => Err(format!("its slope is {slope}")),
    }
}

fn softmax<'a>(decoder: &mut Decoder<'a>, operator: &Operator<'a>) -> Taken<Draft<'a>> {
    match operator.options(OptionsType::Softmax)?.get::<f32>(0, "beta")? {
        beta if beta.is_normal() => same_shape(decoder, operator, Operation::Softmax(beta)),
        beta => Err(format!("its beta is {beta}")),
    }
}

fn cast<'a>(decoder: &mut Decoder<'a>, operator: &Operator<'a>) -> Taken<Draft<'a>> {
    let (input, _) = decoder.computed(operator, 0)?;
    let gives_floats = decoder.file.tensors[operator.outputs[0]].element_type == "float32";
    if !gives_floats || decoder.steps[input].quantisation.is_some() {
        return Err("it is taken only from plain integers to float32".into());
    }
    same_shape(decoder, operator, Operation::Convert)
}

fn activation<'a>(
    decoder: &mut Decoder<'a>,
    operator: &Operator,
    activation: Activation,
) -> Taken<Draft<'a>> {
    same_shape(decoder, operator, Operation::Activation(activation))
}

fn same_shape<'a>(decoder: &Decoder, operator: &Operator, operation: Operation<'a>) -> Taken<Draft<'a>> {
    let (input, dims) = decoder.computed(operator, 0)?;
    Ok(Draft::new(operation, input, dims))
}
