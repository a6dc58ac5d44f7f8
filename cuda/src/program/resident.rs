//! Launches `resident.ptx`, in which a block takes a client through its whole turn.

use super::order::levels;
use super::{Arenas, Builder, Operation, Program, Table};
use crate::Result;
use crate::gpu::{Argument, Launch, Pointer, section_of};
use crate::layout::{Header, RECORD_HEAD, RECORD_WORDS, RESIDENT_THREADS, WARP};

const FEWEST_THREADS: usize = 64;
/// The shared memory that newer cards keep for themselves in each block.
const RESERVED_BYTES: usize = 1024;

/// A pass, as the list of records that the kernel runs through.
pub(crate) struct Resident {
    records: Table,
    operations: usize,
    /// The most that a step takes.
    passes: usize,
    threads: usize,
    shared_bytes: usize,
    frozen_len: usize,
}

impl Builder<'_> {
    /// The shared memory that a block needs for all that has been given out.
    pub fn shared_bytes(&self) -> usize {
        size_of::<f32>() * (Header::WORDS + self.frozen.len() + self.arena_len)
    }
}

impl Resident {
    /// For batches of up to `batch` rows.
    pub fn new(builder: &mut Builder, pass: &[Operation], batch: usize) -> Result<Self> {
        let rows = builder.target.rows;
        let levels = levels(pass);
        let warps = |operation: &Operation| operation.elements(rows).div_ceil(WARP);
        let widest = levels.iter().map(|level| level.iter().copied().map(warps).sum()).fold(1, usize::max);
        let threads = block_size(builder).min(WARP * widest.next_power_of_two());

        let mut records = Vec::new();
        for (number, level) in levels.iter().enumerate() {
            let mut first_thread = 0;
            for (place, operation) in level.iter().enumerate() {
                let waits = number > 0 && place == 0;
                records.extend(record(operation, waits, threads - first_thread));
                first_thread = (first_thread + WARP * warps(operation)) % threads;
            }
        }
        Ok(Self {
            records: builder.table(records)?,
            operations: pass.len(),
            passes: batch.div_ceil(rows),
            threads,
            shared_bytes: builder.shared_bytes(),
            frozen_len: builder.frozen.len(),
        })
    }

    /// Trains the first `clients` of the arenas, none of which has more than that many steps.
    ///
    /// # Safety
    /// As for [`Program::run`], of the pass that this was made from.
    pub unsafe fn run(&self, program: &Program, arenas: &Arenas, clients: usize, steps: usize) -> Result<()> {
        let gpu = &program.gpu;
        // At worst, a multiprocessor takes its blocks one after another.
        let blocks = clients.div_ceil(gpu.multiprocessors());
        let steps_at_once = (gpu.choices.passes_at_once / blocks / self.passes).max(1);
        for first_step in (0..steps).step_by(steps_at_once) {
            let last_step = steps.min(first_step.saturating_add(steps_at_once));
            let words = [self.frozen_len as u32, self.records.0, self.operations as u32, last_step as u32];
            let launch = Launch {
                kernel: "resident",
                grid: [1, clients],
                threads: self.threads,
                shared_bytes: self.shared_bytes,
                arguments: program
                    .wave_arguments(arenas)
                    .into_iter()
                    .chain(words.map(Argument::Word))
                    .collect(),
            };
            // SAFETY: the caller's promise, and the shared memory holds all that the builder gave out.
            unsafe { gpu.launch(&launch)? };
        }
        Ok(())
    }
}

/// The threads are shared out among the blocks that a multiprocessor will hold at once.
fn block_size(builder: &Builder) -> usize {
    let gpu = builder.target.gpu;
    let wanted = builder.target.clients.div_ceil(gpu.multiprocessors());
    let fitting = (gpu.choices.shared_bytes + RESERVED_BYTES) / (builder.shared_bytes() + RESERVED_BYTES);
    (RESIDENT_THREADS >> wanted.min(fitting).ilog2()).max(FEWEST_THREADS)
}

fn record(operation: &Operation, waits: bool, shift: usize) -> Vec<u32> {
    let mut words = vec![
        section_of(operation.kernel) as u32,
        waits.into(),
        shift as u32,
        operation.counter as u32,
        operation.width as u32,
        operation.rows_each.ilog2(),
    ];
    words.resize(RECORD_HEAD, 0);
    for parameter in &operation.parameters {
        match parameter.argument {
            Argument::Word(word) => words.push(word),
            Argument::Float(value) => words.push(value.to_bits()),
            Argument::Pointer(Pointer(address)) => words.extend([address as u32, (address >> 32) as u32]),
        }
    }
    assert!(words.len() <= RECORD_WORDS, "parameters of {}", operation.kernel);
    words.resize(RECORD_WORDS, 0);
    words
}
