//! The caller's source of randomness.

use core::ffi::c_void;

type Callback = unsafe extern "C" fn(context: *mut c_void, bytes: *mut u8, len: usize) -> i32;

/// A callback, as the kernel takes it to draw keys.
pub unsafe fn key_source(fill: Callback, context: *mut c_void) -> impl Fn(&mut [u8; 32]) -> Result<(), i32> {
    // SAFETY: the contract.
    move |bytes| match unsafe { fill(context, bytes.as_mut_ptr(), bytes.len()) } {
        0 => Ok(()),
        code => Err(code),
    }
}
