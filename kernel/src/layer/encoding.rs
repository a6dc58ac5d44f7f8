//! A layer as bytes, and as the Rust that builds it.
//!
//! The bytes are a code, a byte of flags, and the code's fields as little-endian `u32`s. Fingerprints in the field
//! rest on them, so a code's meaning never changes. `docs/embedding.md` lists them.

use core::fmt;

use super::activation::Activation;
use super::conv::Conv;
use super::linear::Linear;
use super::pool::Pool;
use super::window::Window;
use super::{Kind, Layer, Map, Op};
use crate::{Error, Result, Shape};

const FROZEN: u8 = 1;
/// A linear layer's or a convolution's bias, or an input's gradient.
const OPTION: u8 = 2;

impl Layer {
    /// The layer must be one that was planned, so that its sizes fit their fields.
    pub(crate) fn encode(&self, put: &mut dyn FnMut(&[u8])) {
        let mut entry = |code: u8, option: bool, fields: &[&[usize]]| {
            put(&[code, (u8::from(self.frozen) * FROZEN) | (u8::from(option) * OPTION)]);
            fields.iter().copied().flatten().for_each(|&field| put(&(field as u32).to_le_bytes()));
        };
        // Adding zero turns −0 into +0.
        let bits = |value: f32| [(value + 0.0).to_bits() as usize];
        match self.kind {
            Kind::Input { shape, gradient } => entry(1, gradient, &[&[shape.rank()], shape.dims()]),
            Kind::Op(Op::Linear(Linear { out, bias })) => entry(2, bias, &[&[out]]),
            Kind::Op(Op::Conv(_)) if !cfg!(feature = "conv") => {}
            Kind::Op(Op::Pool(_)) if !cfg!(feature = "pool") => {}
            Kind::Op(Op::Conv(Conv { out, groups, bias, window })) => {
                let Window { planar, kernel, stride, padding } = window;
                let first = usize::from(!planar);
                let fields = [&[out, groups], &kernel[first..], &stride[first..], &padding[first..]];
                entry(3 + u8::from(planar), bias, &fields);
            }
            Kind::Op(Op::Pool(Pool { max, window: Window { planar, kernel, stride, .. } })) => {
                let code = if max { 5 } else { 7 };
                let first = usize::from(!planar);
                entry(code + u8::from(planar), false, &[&kernel[first..], &stride[first..]]);
            }
            Kind::Op(Op::GlobalAvgPool(_)) => entry(9, false, &[]),
            Kind::Op(Op::GroupNorm(norm)) => entry(10, false, &[&[norm.groups]]),
            Kind::Map(Map::Activation(Activation::Relu)) => entry(11, false, &[]),
            Kind::Map(Map::Activation(Activation::LeakyRelu { slope })) => entry(12, false, &[&bits(slope)]),
            Kind::Map(Map::Activation(Activation::Tanh)) => entry(13, false, &[]),
            Kind::Map(Map::Activation(Activation::Sigmoid)) => entry(14, false, &[]),
            Kind::Map(Map::Dropout(dropout)) => entry(15, false, &[&bits(dropout.p)]),
            Kind::Flatten => entry(16, false, &[]),
            Kind::Parallel => entry(17, false, &[]),
            Kind::Branch { slice: None } => entry(18, false, &[]),
            Kind::Branch { slice: Some(slice) } => entry(19, false, &[&slice]),
            Kind::Join => entry(20, false, &[]),
            Kind::Misbuilt(_) => entry(0, false, &[]),
        }
    }

    pub(crate) fn decode(from: &mut Reader) -> Result<Self> {
        let start = *from;
        let [code, flags] = from.bytes()?;
        let option = flags & OPTION != 0;
        if flags & !(FROZEN | if code <= 4 { OPTION } else { 0 }) != 0 {
            return Err(start.malformed("a layer has an unknown flag"));
        }
        let layer = match code {
            1 => {
                let mut dims = [0; Shape::MAX_RANK];
                let dims =
                    dims.get_mut(..from.field()).ok_or(start.malformed("an input has too many axes"))?;
                dims.fill_with(|| from.field());
                let shape = Shape::from_slice(dims)?;
                if option { Self::input_with_gradient(shape) } else { Self::input(shape) }
            }
            2 => Self::linear(from.field()).bias(option),
            3 | 4 => {
                let [out, groups] = from.pair();
                let window = from.window(code == 4, true);
                Self::op(Op::Conv(Conv { out, groups, bias: option, window }))
            }
            5..=8 => Self::op(Op::Pool(Pool { max: code < 7, window: from.window(code % 2 == 0, false) })),
            9 => Self::global_avg_pool(),
            10 => Self::group_norm(from.field()),
            11 => Self::relu(),
            12 => Self::leaky_relu(f32::from_bits(from.field() as u32)),
            13 => Self::tanh(),
            14 => Self::sigmoid(),
            15 => Self::dropout(f32::from_bits(from.field() as u32)),
            16 => Self::flatten(),
            17 => Self::parallel(),
            18 => Self::branch(),
            19 => Self::branch_slice(from.field(), from.field()),
            20 => Self::join(),
            _ => return Err(start.malformed("a layer has an unknown code")),
        };
        from.check_whole()?;
        Ok(if flags & FROZEN != 0 { layer.frozen() } else { layer })
    }
}

/// A place in a description's bytes.
#[derive(Clone, Copy)]
pub(crate) struct Reader<'a> {
    rest: &'a [u8],
    at: usize,
    /// Whether a read has gone past the end.
    cut: bool,
}

impl<'a> Reader<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { rest: bytes, at: 0, cut: false }
    }

    pub fn bytes<const N: usize>(&mut self) -> Result<[u8; N]> {
        let bytes = self.take();
        self.check_whole().map(|()| bytes)
    }

    pub fn size(&mut self) -> Result<usize> {
        Ok(u32::from_le_bytes(self.bytes()?) as usize)
    }

    pub fn finish(self) -> Result<()> {
        if self.rest.is_empty() { Ok(()) } else { Err(self.malformed("bytes follow the last layer")) }
    }

    pub fn malformed(&self, fault: &'static str) -> Error {
        Error::Malformed { what: "the description", at: self.at, fault }
    }

    /// Past the end it gives zeros, so that one [`Self::check_whole`] serves all of a layer's fields.
    fn take<const N: usize>(&mut self) -> [u8; N] {
        let Some((first, rest)) = self.rest.split_first_chunk() else {
            self.cut = true;
            return [0; N];
        };
        (self.rest, self.at) = (rest, self.at + N);
        *first
    }

    #[inline(never)]
    fn field(&mut self) -> usize {
        u32::from_le_bytes(self.take()) as usize
    }

    fn pair(&mut self) -> [usize; 2] {
        [self.field(), self.field()]
    }

    /// A 1-D window is a 2-D one of one row, and has no fields for that axis.
    fn window(&mut self, planar: bool, is_padded: bool) -> Window {
        let mut axes = |down| if planar { self.pair() } else { [down, self.field()] };
        Window { planar, kernel: axes(1), stride: axes(1), padding: if is_padded { axes(0) } else { [0; 2] } }
    }

    fn check_whole(&self) -> Result<()> {
        if self.cut { Err(self.malformed("it ends too soon")) } else { Ok(()) }
    }
}

/// The calls that build the layer, without `Layer::` and without settings that are at their defaults.
///
/// ```
/// let layer = fedkern::Layer::conv2d(8, [3, 3]).padding(1).frozen();
/// assert_eq!(layer.to_string(), "conv2d(8, [3, 3]).paddings([1, 1]).frozen()");
/// ```
impl fmt::Display for Layer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = self.kind.name();
        match self.kind {
            Kind::Input { shape, gradient: false } => write!(f, "{name}(Shape::new({shape}))")?,
            Kind::Input { shape, gradient: true } => write!(f, "{name}_with_gradient(Shape::new({shape}))")?,
            Kind::Op(Op::Linear(linear)) => write!(f, "{name}({})", linear.out)?,
            Kind::Op(Op::Conv(Conv { out, groups, window, .. })) => {
                write!(f, "{name}({out}, ")?;
                write_window(f, &window, [1; 2])?;
                if groups != 1 {
                    write!(f, ".groups({groups})")?;
                }
            }
            Kind::Op(Op::Pool(Pool { window, .. })) => {
                write!(f, "{name}(")?;
                write_window(f, &window, window.kernel)?;
            }
            Kind::Op(Op::GroupNorm(norm)) => write!(f, "{name}({})", norm.groups)?,
            Kind::Map(Map::Activation(Activation::LeakyRelu { slope })) => write!(f, "{name}({slope:?})")?,
            Kind::Map(Map::Dropout(dropout)) => write!(f, "{name}({:?})", dropout.p)?,
            Kind::Branch { slice: Some([from, to]) } => write!(f, "{name}_slice({from}, {to})")?,
            _ => write!(f, "{name}()")?,
        }
        if let Kind::Op(Op::Linear(Linear { bias: false, .. }) | Op::Conv(Conv { bias: false, .. })) =
            self.kind
        {
            f.write_str(".bias(false)")?;
        }
        f.write_str(if self.frozen { ".frozen()" } else { "" })
    }
}

/// The kernel, which ends the constructor's arguments, and then the other settings.
fn write_window(f: &mut fmt::Formatter<'_>, window: &Window, usual_stride: [usize; 2]) -> fmt::Result {
    let Window { planar, kernel, stride, padding } = *window;
    if planar { write!(f, "{kernel:?})") } else { write!(f, "{})", kernel[1]) }?;
    for (name, value, usual) in [("stride", stride, usual_stride), ("padding", padding, [0; 2])] {
        if value != usual {
            if planar { write!(f, ".{name}s({value:?})") } else { write!(f, ".{name}({})", value[1]) }?;
        }
    }
    Ok(())
}
