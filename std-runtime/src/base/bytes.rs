//! Numbers as the bytes of a file.

use std::borrow::Cow;

/// Numbers as files hold them.
pub(crate) fn little_endian<T: bytemuck::Pod>(numbers: &[T]) -> Cow<'_, [u8]> {
    let bytes: &[u8] = bytemuck::cast_slice(numbers);
    if cfg!(target_endian = "little") {
        bytes.into()
    } else {
        bytes.chunks(size_of::<T>()).flat_map(|number| number.iter().rev().copied()).collect()
    }
}

/// Has `read` fill `floats` with what [`little_endian`] gave.
pub(crate) fn read_floats<T>(floats: &mut [f32], read: impl FnOnce(&mut [u8]) -> T) -> T {
    let outcome = read(bytemuck::cast_slice_mut(floats));
    if cfg!(target_endian = "big") {
        floats.iter_mut().for_each(|float| *float = f32::from_bits(float.to_bits().swap_bytes()));
    }
    outcome
}
