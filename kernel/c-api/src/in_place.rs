//! Large values of the kernel's, set up in little stack.

use core::mem::ManuallyDrop;

use crate::status::Result;

/// Writes what `make` gives into a `field` of an object's value.
///
/// The stack holds one copy of it, and only during this call. With `?` and a whole value there would be three.
#[inline(never)]
pub unsafe fn fill<T>(field: *mut T, make: impl FnOnce() -> fedkern::Result<T>) -> Result<()> {
    let made = ManuallyDrop::new(make());
    // SAFETY: the caller's field has room for it, and the original is never dropped.
    field.copy_from_nonoverlapping(made.as_ref().map_err(|error| *error)?, 1);
    Ok(())
}

/// Puts a value whose type cannot be named into a `room` that is checked to hold it. It is never dropped.
#[cfg(any(feature = "seal", feature = "budget"))]
#[inline(always)]
pub fn write_into<Room, T>(room: &mut core::mem::MaybeUninit<Room>, value: T) -> &mut T {
    const { assert!(size_of::<T>() <= size_of::<Room>() && align_of::<T>() <= align_of::<Room>()) };
    // SAFETY: the room is large enough, and any bytes may lie in it.
    unsafe { &mut *room.as_mut_ptr().cast::<core::mem::MaybeUninit<T>>() }.write(value)
}
