//! What launches cost, in numbers that are the same on any card.

use std::fs::OpenOptions;
use std::io::Write;

use crate::Fault;

/// Those of one call of the driver: a launch, or the replay of a graph.
#[derive(Clone, Copy, Default)]
pub struct Counts {
    pub kernels: u64,
    /// The words of global memory that are loaded, each once for each block, and those that are stored.
    pub words: u64,
}

impl Counts {
    /// Adds a line to the file that `FEDKERN_EMULATOR_COUNTS` names, if any: the kernels and the bytes.
    pub fn log(self) -> Result<(), Fault> {
        let Some(path) = std::env::var_os("FEDKERN_EMULATOR_COUNTS") else { return Ok(()) };
        let file = OpenOptions::new().create(true).append(true).open(path);
        let written = file.and_then(|mut file| writeln!(file, "{} {}", self.kernels, 4 * self.words));
        written.map_err(|error| format!("FEDKERN_EMULATOR_COUNTS: {error}"))
    }
}
