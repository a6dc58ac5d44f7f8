//! Tensors that do not depend on the model's input, and the limit on how many elements they may have.

use ndarray::{ArcArray, ArrayD, IxDyn};

use crate::model::import::{MAX_AXES, MAX_ELEMENTS};

/// The elements that any file may read and make while its constants are folded, mostly for states of zeros.
const FREE_ELEMENTS: usize = 1 << 21;
/// Each stored element allows this many more. To reorder an LSTM's gates takes 9.
const FOLDS_PER_STORED_ELEMENT: usize = 16;
/// The most elements that are read and made, however many are stored.
const MAX_FOLDED_ELEMENTS: usize = 4 * MAX_ELEMENTS;

/// Weights, a shape or a truth value. An f64 holds each of those exactly, so one type does for all.
#[derive(Clone, Debug)]
pub(super) struct Constant {
    pub values: ArcArray<f64, IxDyn>,
    /// Whether a division rounds toward zero.
    pub is_integer: bool,
}

impl Constant {
    pub fn scalar(&self) -> Result<f64, String> {
        match self.values.first() {
            Some(&value) if self.values.len() == 1 => Ok(value),
            _ => Err(format!("it needs one number, and has a constant of shape {:?}", self.values.shape())),
        }
    }

    /// The values as indices or lengths. `i64::MAX`, which ends an open slice, comes back as it was.
    pub fn integers(&self) -> Result<Vec<i64>, String> {
        if !self.is_integer {
            return Err("it has floats in place of integers".into());
        }
        Ok(self.values.iter().map(|&value| value as i64).collect())
    }

    /// The values as a layer's parameters.
    pub fn floats(&self) -> Result<ArrayD<f32>, String> {
        let floats = self.values.mapv(|value| value as f32);
        if floats.iter().all(|value| value.is_finite()) {
            Ok(floats)
        } else {
            Err("its constants hold an infinity or a NaN".into())
        }
    }

    pub fn is_zero(&self) -> bool {
        self.values.iter().all(|&value| value == 0.0)
    }
}

/// Makes every constant, so that the time and the memory for them stay in proportion to the file.
#[derive(Debug, Default)]
pub(super) struct Allowance {
    stored: usize,
    folded: usize,
}

impl Allowance {
    /// A constant whose values are in the file, or beside it.
    pub fn store(&mut self, dims: &[usize], is_integer: bool, values: Vec<f64>) -> Result<Constant, String> {
        self.check_stored(dims)?;
        let len = values.len();
        self.stored += len;
        let values = ArcArray::from_shape_vec(dims, values);
        Ok(Constant { values: values.map_err(|_| format!("{len} values do not fill {dims:?}"))?, is_integer })
    }

    /// The elements of a stored constant of that shape, if there is room for it.
    pub fn check_stored(&self, dims: &[usize]) -> Result<usize, String> {
        if self.stored.saturating_add(span(dims)?) > MAX_ELEMENTS {
            return Err(format!(
                "with its shape {dims:?}, the file is past the limit of {MAX_ELEMENTS} weights"
            ));
        }
        Ok(dims.iter().product())
    }

    /// A constant that follows from others. `values` is not run until its shape is known to fit.
    pub fn fold(
        &mut self,
        dims: &[usize],
        is_integer: bool,
        values: impl IntoIterator<Item = f64>,
    ) -> Result<Constant, String> {
        self.spend(span(dims)?)?;
        let values = Vec::from_iter(values.into_iter().take(dims.iter().product()));
        let values = ArcArray::from_shape_vec(dims, values).map_err(|error| error.to_string())?;
        Ok(Constant { values, is_integer })
    }

    /// Counts elements that are read or made.
    pub fn spend(&mut self, elements: usize) -> Result<(), String> {
        let limit = MAX_FOLDED_ELEMENTS.min(FREE_ELEMENTS + FOLDS_PER_STORED_ELEMENT * self.stored);
        let folded = self.folded.saturating_add(elements);
        if folded > limit {
            return Err(format!("it is past this file's limit of {limit} elements of folded constants"));
        }
        self.folded = folded;
        Ok(())
    }
}

/// The elements of a shape, with an empty axis counted as one, so that the others are bounded too.
pub(super) fn span(dims: &[usize]) -> Result<usize, String> {
    if dims.len() > MAX_AXES {
        return Err(format!("it has {} axes, and the limit is {MAX_AXES}", dims.len()));
    }
    let span = dims.iter().try_fold(1_usize, |span, &len| span.checked_mul(len.max(1)));
    span.ok_or_else(|| format!("the shape {dims:?} is too large"))
}
