//! The kernel for C. `include/fedkern.h` is made from these files, and opens with the contract that every function
//! relies on. Each `SAFETY` comment that says "the contract" means that one.
//!
//! A C function only hands its caller's pointers on to `pointer.rs`, so the contract is the reason for all of its body.

#![cfg_attr(target_os = "none", no_std)]
#![allow(unsafe_code, reason = "this is the C boundary")]
#![allow(clippy::missing_safety_doc, unsafe_op_in_unsafe_fn, reason = "the header states the one contract")]

pub mod budget;
mod in_place;
pub mod kept;
pub mod link;
pub mod model;
mod pointer;
mod random;
pub mod ring;
pub mod round;
pub mod saving;
pub mod score;
pub mod seal;
pub mod self_test;
pub mod serial;
pub mod server;
pub mod status;
pub mod store;
pub mod trainer;
pub mod training;
pub mod tuning;
pub mod turn;

/// No input makes the kernel panic. If a bug does, the firmware's fault handler should hear of it.
#[cfg(target_os = "none")]
#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    loop {
        // SAFETY: the instruction only raises a fault.
        #[cfg(target_arch = "arm")]
        unsafe {
            core::arch::asm!("udf #0");
        }
        // SAFETY: the instruction only raises a fault.
        #[cfg(any(target_arch = "riscv32", target_arch = "riscv64"))]
        unsafe {
            core::arch::asm!("unimp");
        }
    }
}
