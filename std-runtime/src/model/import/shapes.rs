//! The rules for shapes that every format shares with NumPy.

/// The elements of a shape, or `usize::MAX` if there are more.
pub(crate) fn elements(dims: &[usize]) -> usize {
    dims.iter().fold(1, |len, &dim| len.saturating_mul(dim))
}

/// The shape that two others are broadcast to, as in NumPy.
pub(crate) fn common_shape(a: &[usize], b: &[usize]) -> Result<Vec<usize>, String> {
    let (longer, shorter) = if a.len() < b.len() { (b, a) } else { (a, b) };
    let mut dims = longer.to_vec();
    for (len, &other) in dims.iter_mut().rev().zip(shorter.iter().rev()) {
        if *len == 1 {
            *len = other;
        } else if other != 1 && other != *len {
            return Err(format!("the shapes {a:?} and {b:?} cannot be broadcast together"));
        }
    }
    Ok(dims)
}

/// An axis or an index below `len`. A negative one counts from the end.
pub(crate) fn from_either_end(index: i64, len: usize) -> Option<usize> {
    fedkern::backend::axis(index.try_into().ok()?, len).ok()
}
