//! A kernel, decoded.

use std::sync::OnceLock;

use crate::arithmetic::Compute;

/// A place in a thread's register file, which also holds the constants and the kernel's parameters.
pub type Register = usize;

/// What a register holds until it is written. No 32-bit value and no address looks like it.
pub const UNWRITTEN: u64 = 0xdead_0000_dead_0000;

/// The first registers of every kernel.
pub const SPECIAL: [&str; 4] = ["%tid.x", "%ntid.x", "%ctaid.x", "%ctaid.y"];

#[derive(Default)]
pub struct Kernel {
    pub name: String,
    /// Each parameter's register, and its size in bytes.
    pub parameters: Vec<(Register, usize)>,
    /// The block size that `.reqntid` demands, and the largest that `.maxntid` allows.
    pub required_threads: Option<u32>,
    pub most_threads: Option<u32>,
    /// The words in each shared variable. A launch gives those of the first.
    pub shared: Vec<usize>,
    /// The most bytes that a launch may ask for there, once that has been set.
    pub most_dynamic_bytes: OnceLock<usize>,
    /// The register file as a thread starts.
    pub registers: Vec<u64>,
    pub code: Vec<Instruction>,
    /// Which of those have a [planted fault](Self::spoil), if any has.
    pub spoiled: Vec<bool>,
}

impl Kernel {
    /// Plants a fault: it adds 1 to each float that it stores, and its atomic additions add 0. If it has neither, it
    /// flips the lowest bit of its last store.
    pub fn spoil(&mut self) {
        let is_result = |action| matches!(action, Action::Store { is_float: true, .. } | Action::Add { .. });
        self.spoiled = Vec::from_iter(self.code.iter().map(|instruction| is_result(instruction.action)));
        let last_store =
            self.code.iter().rposition(|instruction| matches!(instruction.action, Action::Store { .. }));
        if let Some(last) = last_store.filter(|_| !self.spoiled.contains(&true)) {
            self.spoiled[last] = true;
        }
    }
}

pub struct Instruction {
    /// It runs only if this predicate has this value.
    pub guard: Option<(Register, bool)>,
    pub action: Action,
    pub line: usize,
}

#[derive(Clone, Copy)]
pub enum Action {
    Compute {
        to: Register,
        from: [Register; 3],
        compute: Compute,
    },
    Load {
        to: Register,
        at: Address,
        read_only: bool,
    },
    Store {
        from: Register,
        at: Address,
        is_float: bool,
    },
    /// An atomic addition to a number as wide as its alignment.
    Add {
        from: Register,
        at: Address,
    },
    Jump(usize),
    /// Skips that many of the instructions that follow, which are `below` jumps.
    Skip {
        index: Register,
        below: u64,
    },
    /// Takes the value of the thread whose number differs by the bits of `distance`.
    Shuffle {
        to: Register,
        from: Register,
        distance: u32,
        /// A bit for each thread of the warp that takes part.
        members: Register,
    },
    Barrier,
    Exit,
}

#[derive(Clone, Copy)]
pub struct Address {
    pub shared: bool,
    pub base: Register,
    pub offset: u32,
    pub alignment: u32,
}
