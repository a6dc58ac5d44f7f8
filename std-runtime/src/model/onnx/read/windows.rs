//! Convolutions, pools and padding.

use super::Reader;
use super::operator::{Operator, Taken, Value, distinct_axes, length, lengths};
use crate::model::import::{MAX_ELEMENTS, Pooling, Reduction, Slide};

impl<'a> Reader<'a> {
    pub(super) fn conv(&mut self, op: &Operator<'a>) -> Taken<Value> {
        let weights = self.weights(op)?;
        let bias = op.optional_vector(2)?;
        let groups = length(op.int("group", 1)?)?;
        let slides = slides(op, weights.shape().get(2..).unwrap_or_default())?;
        Ok(self.graph.conv(op.computed(0)?, weights.view(), bias.as_deref(), &slides, groups)?.into())
    }

    pub(super) fn max_pool(&mut self, op: &Operator) -> Taken<Value> {
        // It is about the indices of the maxima, which are not taken.
        op.ignore("storage_order");
        let slides = rounded_up(op, &slides(op, &[])?)?;
        Ok(self.graph.pool(op.computed(0)?, Pooling::Max, &slides)?.into())
    }

    pub(super) fn average_pool(&mut self, op: &Operator) -> Taken<Value> {
        let declared = slides(op, &[])?;
        let has_padding = declared.iter().any(|slide| slide.padding != [0; 2]);
        let counts_padding = op.flag("count_include_pad", false)? && has_padding;
        let slides = rounded_up(op, &declared)?;
        if counts_padding && slides != declared {
            let reason =
                "it counts its padding but not what ceil_mode adds, and fedkern counts both or neither";
            return Err(reason.into());
        }
        Ok(self.graph.pool(op.computed(0)?, Pooling::Average { counts_padding }, &slides)?.into())
    }

    pub(super) fn global_pool(&mut self, op: &Operator, kind: Reduction) -> Taken<Value> {
        let x = op.computed(0)?;
        Ok(self.graph.reduce(x, &Vec::from_iter(2..x.dims().len()), kind)?.into())
    }

    pub(super) fn pad(&mut self, op: &Operator) -> Taken<Value> {
        let mode = op.text("mode", "constant")?;
        if mode != "constant" {
            return Err(format!("its mode is {mode:?}, and fedkern pads only with zeros").into());
        }
        let value = op.number("value", 2, 0.0)?;
        if value != 0.0 {
            return Err(format!("its value is {value}, and fedkern pads only with zeros").into());
        }
        let pads = op.required_list("pads", 1)?;
        let mut x = op.computed(0)?.clone();
        let rank = x.dims().len();
        let axes = match op.list("axes", 3)? {
            Some(axes) => distinct_axes(&axes, rank)?,
            None => (0..rank).collect(),
        };
        if pads.len() != 2 * axes.len() {
            return Err(format!("its pads {pads:?} do not fit {} axes", axes.len()).into());
        }
        let mut zeros = vec![[0; 2]; rank];
        for (index, &axis) in axes.iter().enumerate() {
            let ends = [pads[index], pads[axes.len() + index]];
            // A negative number cuts so many elements off.
            let [before, after] = ends.map(|end| end.min(0).unsigned_abs() as usize);
            let kept = before..x.dims()[axis].saturating_sub(after);
            x = self.graph.slice(&x, axis, kept)?;
            zeros[axis] = ends.map(|end| end.max(0) as usize);
        }
        // The channels are last where a module pads before it transposes.
        let channels = (1..rank).find(|&axis| zeros[0] == [0; 2] && zeros[axis] == [0; 2]);
        let channels = channels.ok_or("it pads the batch or the channels")?;
        zeros.remove(channels);
        let padded = self.graph.pad(&x.move_axis(channels, 1)?, &zeros[1..])?;
        Ok(padded.move_axis(1, channels)?.into())
    }
}

/// How a node's window moves over its first input. A convolution's weights give the kernel a default.
fn slides(op: &Operator, default_kernel: &[usize]) -> Taken<Vec<Slide>> {
    let kernel = op.ints("kernel_shape")?.map_or(Ok(default_kernel.into()), |kernel| lengths(&kernel))?;
    let axes = kernel.len();
    let list = |name, len, default| -> Taken<Vec<usize>> {
        match op.ints(name)? {
            Some(list) if list.len() == len => Ok(lengths(&list)?),
            Some(list) => Err(format!("its {name} {list:?} do not fit its kernel {kernel:?}").into()),
            None => Ok(vec![default; len]),
        }
    };
    let strides = list("strides", axes, 1)?;
    let dilations = list("dilations", axes, 1)?;
    let pads = list("pads", 2 * axes, 0)?;
    let sizes = [&kernel[..], &strides, &dilations].concat();
    if sizes.contains(&0) || sizes.iter().chain(&pads).any(|&size| size > MAX_ELEMENTS) {
        return Err(format!(
            "its kernel, strides and dilations are from 1 to {MAX_ELEMENTS}, as are its pads"
        )
        .into());
    }
    let auto_pad = op.text("auto_pad", "NOTSET")?;
    if auto_pad != "NOTSET" && pads.iter().any(|&zeros| zeros != 0) {
        return Err("it has both pads and an auto_pad".into());
    }
    let dims = op.computed(0)?.dims();
    if dims.len() != 2 + axes {
        return Err(format!("its kernel {kernel:?} does not fit its input {dims:?}").into());
    }
    let slide = |axis: usize| {
        let padding = [pads[axis], pads[axes + axis]];
        let slide = Slide { kernel: kernel[axis], stride: strides[axis], dilation: dilations[axis], padding };
        let same = slide.same(dims[2 + axis]);
        match auto_pad.as_str() {
            "NOTSET" | "VALID" => Ok(slide),
            "SAME_UPPER" => Ok(same),
            "SAME_LOWER" => Ok(Slide { padding: [same.padding[1], same.padding[0]], ..same }),
            other => Err(format!("its auto_pad {other:?} is unknown").into()),
        }
    };
    (0..axes).map(slide).collect()
}

/// A pool's slides, with the padding that its `ceil_mode` implies: a last window may reach past the end, if it starts
/// within the input.
fn rounded_up(op: &Operator, slides: &[Slide]) -> Taken<Vec<Slide>> {
    let mut slides = slides.to_vec();
    if op.flag("ceil_mode", false)? {
        for (slide, len) in slides.iter_mut().zip(&op.computed(0)?.dims()[2..]) {
            let input_end = slide.padding[0] + len;
            let padded = input_end + slide.padding[1];
            let last_start = padded.saturating_sub(slide.kernel).next_multiple_of(slide.stride);
            if last_start < input_end {
                slide.padding[1] += last_start + slide.kernel - padded;
            }
        }
    }
    Ok(slides)
}
