//! A stand-in for NVIDIA's driver library, for tests only. It interprets the PTX text that it is given.
//!
//! It knows only the instructions that fedkern uses, and stops at anything that a real card would leave undefined.
//! It shares no code with the kernel. Start it with `cuda/emulator/run`; `docs/cuda.md` has its settings.

mod arithmetic;
mod counts;
mod driver;
mod graph;
mod launch;
mod memory;
mod parse;
mod program;
#[cfg(test)]
mod tests;
mod tokens;

/// What went wrong, in words.
type Fault = String;
