//! The parts of a trunk's bytes. `docs/int8.md` says how they follow one another.
//!
//! Each part is made of single bytes, so it has no padding and is read where it lies, at any alignment.

#![allow(unsafe_code)]
#![expect(missing_docs, reason = "a field has a comment where its name leaves something open")]

use core::ops::Range;

use crate::Shape;

/// The first bytes of a trunk.
pub const MAGIC: [u8; 4] = *b"FKI8";

/// The format's version.
pub const VERSION: u32 = 1;

/// The most bytes that the tensors can take together, and the most for any other count.
pub const LIMIT: usize = 1 << 26;

/// A part of the format.
///
/// # Safety
/// The type must have an alignment of 1 and no padding, and any bytes must be a value of it.
pub unsafe trait Part: Copy {
    /// The part as it is stored.
    fn bytes(&self) -> &[u8] {
        // SAFETY: there is no padding, so each byte is initialised.
        unsafe { core::slice::from_raw_parts(core::ptr::from_ref(self).cast(), size_of::<Self>()) }
    }
}

/// Declares structs whose fields are parts, and which so are parts themselves.
macro_rules! parts {
    ($($(#[$doc:meta])* struct $name:ident { $($(#[$field_doc:meta])* $field:ident: $type:ty,)* })*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug)]
        #[repr(C)]
        pub struct $name { $($(#[$field_doc])* pub $field: $type,)* }

        // SAFETY: `repr(C)` puts no padding between fields whose alignment is 1.
        unsafe impl Part for $name where $($type: Part,)* {}
    )*};
}

// SAFETY: it is one byte, of any value.
unsafe impl Part for u8 {}
// SAFETY: as above.
unsafe impl Part for i8 {}
// SAFETY: an array has the alignment of its elements, and nothing between them.
unsafe impl<T: Part, const N: usize> Part for [T; N] {}

parts! {
    /// Four bytes, the lowest first.
    struct Word {
        bytes: [u8; 4],
    }

    /// The start of a trunk.
    struct Header {
        magic: [u8; 4],
        version: Word,
        operators: Word,
        /// The bytes at the start of the scratch that the tensors share. It is a multiple of 4.
        tensors_len: Word,
        /// The bytes after them, where a fast convolution lays out its patches.
        patches_len: Word,
        input: Tensor,
        input_scale: Word,
        output: Tensor,
        output_scale: Word,
    }

    /// An int8 tensor in the scratch.
    struct Tensor {
        at: Word,
        /// Height, width and channels.
        dims: [Word; 3],
        /// How many of the last axes are shown. The others are 1.
        rank: u8,
        zero_point: i8,
    }

    /// The start of an operator. Its body follows, as its [`Kind`] says.
    struct Record {
        kind: u8,
        input: Tensor,
        output: Tensor,
        /// The lowest and the highest output, which is how an activation is fused.
        clamp: [i8; 2],
        body_len: Word,
    }

    /// The real factor `multiplier · 2^(shift − 31)`.
    struct Factor {
        multiplier: Word,
        shift: i8,
    }

    /// How a window moves along one axis.
    struct Slide {
        kernel: Word,
        stride: Word,
        dilation: Word,
        /// Before the input. The output's length says how much comes after it.
        padding: Word,
    }

    /// How a window moves over an image.
    struct Window {
        down: Slide,
        across: Slide,
    }

    /// The start of a convolution's body. The biases, multipliers and shifts of all filters follow, then the weights.
    struct Convolution {
        window: Window,
        groups: Word,
    }

    /// The second operand of a sum or a product. It is repeated to the length of the first.
    struct Operand {
        tensor: Tensor,
        /// 1 if its values are at the end of the body, and 0 if they are in the scratch.
        is_constant: u8,
    }

    /// What is done to an operand before it is added.
    struct Term {
        factor: Factor,
        /// 1 or −1.
        sign: i8,
    }

    /// The body of a sum.
    struct Sum {
        other: Operand,
        terms: [Term; 2],
        factor: Factor,
    }

    /// The body of a product.
    struct Product {
        other: Operand,
        factor: Factor,
    }

    /// The body of a concatenation.
    struct Concatenation {
        other: Tensor,
        /// The product of the axes before the one that is joined.
        rows: Word,
    }
}

/// What an operator does, and so what its body holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// A [`Convolution`] with weights `[filter][row][column][channel of the group]`.
    Conv,
    /// The same with a window of 1×1, under the name that its user knows.
    Dense,
    /// A [`Convolution`] with weights `[row][column][filter]`, and a group for each channel.
    Depthwise,
    /// A [`Window`].
    AveragePool,
    /// A [`Window`].
    MaxPool,
    /// The [`Factor`] for the sum along the input's middle axis.
    Mean,
    /// A [`Sum`].
    Add,
    /// A [`Product`].
    Mul,
    /// The 256 outputs for the inputs −128 to 127.
    Table,
    /// Three words, for the padding before each axis.
    Pad,
    /// A [`Concatenation`].
    Concatenate,
    /// Three bytes: for each axis of the output, the input's axis that it is.
    Transpose,
    /// Three words, for the start along each axis.
    Slice,
}

impl Kind {
    pub(super) const fn from_byte(byte: u8) -> Option<Self> {
        use Kind::*;
        let all = [
            Conv,
            Dense,
            Depthwise,
            AveragePool,
            MaxPool,
            Mean,
            Add,
            Mul,
            Table,
            Pad,
            Concatenate,
            Transpose,
            Slice,
        ];
        if (byte as usize) < all.len() { Some(all[byte as usize]) } else { None }
    }
}

/// The part at the start of `bytes`, and the bytes after it.
#[inline(always)]
pub(super) const fn take<T: Part>(bytes: &[u8]) -> Option<(&T, &[u8])> {
    let Some((part, rest)) = bytes.split_at_checked(size_of::<T>()) else { return None };
    // SAFETY: there are enough bytes, and any bytes at any address are a `Part`.
    Some((unsafe { &*part.as_ptr().cast() }, rest))
}

/// That many parts at the start of `bytes`, and the bytes after them.
#[inline(always)]
pub(super) const fn take_many<T: Part>(bytes: &[u8], count: usize) -> Option<(&[T], &[u8])> {
    let Some((parts, rest)) = bytes.split_at_checked(count.saturating_mul(size_of::<T>())) else {
        return None;
    };
    // SAFETY: as in `take`.
    Some((unsafe { core::slice::from_raw_parts(parts.as_ptr().cast(), count) }, rest))
}

/// Whether bytes are sound, or else what is wrong with them.
pub(super) type Verdict = Result<(), &'static str>;

/// The fault of a body that ends early, or late.
pub(super) const BODY_LEN: &str = "an operator's body has the wrong length";

/// Returns that fault unless the rule holds.
macro_rules! require {
    ($rule:expr, $fault:expr) => {
        let holds = $rule;
        if !holds {
            return Err($fault);
        }
    };
}
pub(super) use require;

impl Word {
    /// A count too large for a word becomes the largest, which no trunk may have.
    pub fn from_count(count: usize) -> Self {
        Self { bytes: u32::try_from(count).unwrap_or(u32::MAX).to_le_bytes() }
    }

    #[inline(always)]
    pub(super) const fn count(self) -> usize {
        u32::from_le_bytes(self.bytes) as usize
    }

    #[inline(always)]
    pub(super) const fn integer(self) -> i32 {
        i32::from_le_bytes(self.bytes)
    }

    pub(super) const fn float(self) -> f32 {
        f32::from_le_bytes(self.bytes)
    }
}

impl Tensor {
    #[inline(always)]
    pub(super) const fn height(&self) -> usize {
        self.dims[0].count()
    }

    #[inline(always)]
    pub(super) const fn width(&self) -> usize {
        self.dims[1].count()
    }

    #[inline(always)]
    pub(super) const fn channels(&self) -> usize {
        self.dims[2].count()
    }

    pub(super) const fn len(&self) -> usize {
        self.height().saturating_mul(self.width()).saturating_mul(self.channels())
    }

    pub(super) const fn range(&self) -> Range<usize> {
        self.at.count()..self.at.count() + self.len()
    }

    pub(super) const fn shape(&self) -> Shape {
        match self.rank {
            1 => Shape::new([self.channels()]),
            2 => Shape::new([self.width(), self.channels()]),
            _ => Shape::new([self.height(), self.width(), self.channels()]),
        }
    }

    /// Checks that it has a shape, and lies in the first `room` bytes.
    pub(super) const fn check(&self, room: usize) -> Verdict {
        require!(self.len() > 0, "a tensor is empty");
        require!(self.at.count().saturating_add(self.len()) <= room, "a tensor lies outside its memory");
        require!(
            matches!((self.rank, self.height(), self.width()), (1, 1, 1) | (2, 1, _) | (3, _, _)),
            "a tensor's rank does not fit its axes"
        );
        Ok(())
    }

    /// Checks that two checked tensors share no byte.
    pub(super) const fn check_apart(&self, other: &Self) -> Verdict {
        let is_apart = self.range().end <= other.at.count() || other.range().end <= self.at.count();
        require!(is_apart, "an operator's output overlaps its input");
        Ok(())
    }
}
