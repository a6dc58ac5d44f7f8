//! Ends the command with a message where the system refuses it memory, as under `ulimit -v`. Rust would abort.
//!
//! The runtime refuses by name what it can foresee. This is for the rest.

#![expect(unsafe_code, reason = "an allocator is the only way to hear of a failed allocation")]

use std::alloc::{GlobalAlloc, Layout, System};
use std::io::{self, Write};

struct ExitOnFailure;

#[global_allocator]
static ALLOCATOR: ExitOnFailure = ExitOnFailure;

// SAFETY: each method passes its arguments on to the system's allocator, and returns its answer or does not return.
unsafe impl GlobalAlloc for ExitOnFailure {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller keeps the same contract.
        granted(unsafe { System.alloc(layout) }, layout.size())
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller keeps the same contract.
        granted(unsafe { System.alloc_zeroed(layout) }, layout.size())
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller keeps the same contract, and the block is the system's.
        granted(unsafe { System.realloc(block, layout, size) }, size)
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller keeps the same contract, and the block is the system's.
        unsafe { System.dealloc(block, layout) }
    }
}

fn granted(block: *mut u8, bytes: usize) -> *mut u8 {
    if block.is_null() {
        // This takes no memory, as standard error has no buffer. A checkpoint outlasts an end at any moment.
        let advice = "use less data or fewer threads, or raise the limit that `ulimit -a` shows";
        let _ =
            writeln!(io::stderr(), "error: out of memory: the system refused {bytes} more bytes; {advice}");
        std::process::exit(2);
    }
    block
}
