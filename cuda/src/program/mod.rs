//! Work as lists of operations, which run on the arenas of many clients at once.
//!
//! As in the kernel, a client has one arena of floats for its weights, its state and a pass's activations. Beside it
//! is a [header](Header), which says how many rows the pass has. Operations name only places in those two, and tables,
//! so one list serves every client and every step. It runs as launches, as a graph of them, or [resident](Resident).

mod builder;
mod operation;
mod order;
mod resident;

pub(crate) use builder::{Builder, Target};
pub(crate) use operation::{Operation, Parameter, Region, Table, Writes, parameters};
pub(crate) use resident::Resident;

use crate::Result;
use crate::error::check_size;
use crate::gpu::{Argument, Buffer, Gpu, Graph, Launch, MOST_ELEMENTS};
use crate::layout::Header;

/// A product looks up offsets ahead of their use, this far past a table's end.
const LOOKAHEAD: usize = 128;

/// The tables and the frozen floats of a [`Builder`], on the GPU.
pub(crate) struct Program {
    pub gpu: Gpu,
    rows: usize,
    tables: Buffer<u32>,
    frozen: Buffer<f32>,
}

impl Program {
    pub fn new(mut builder: Builder) -> Result<Self> {
        let Target { gpu, rows, .. } = builder.target;
        builder.tables.extend([0; LOOKAHEAD]);
        Ok(Self {
            gpu: gpu.clone(),
            rows,
            tables: gpu.upload("a model's tables", &builder.tables)?,
            frozen: gpu.upload("the frozen weights", &builder.frozen)?,
        })
    }

    /// Launches the operations in turn, for the first `clients` of the arenas.
    ///
    /// # Safety
    /// The operations must have been planned with this program's builder, and the arenas must hold the regions that they
    /// name. No header may count more rows than were planned for, and whatever else the operations point to or look up
    /// must be as their planners ask.
    pub unsafe fn run(&self, operations: &[Operation], arenas: &Arenas, clients: usize) -> Result<()> {
        for operation in operations.iter().filter(|operation| operation.width > 0) {
            // SAFETY: the caller's promise.
            unsafe { self.gpu.launch(&self.launch_of(operation, arenas, clients)?)? };
        }
        Ok(())
    }

    /// The launches of a pass, none of which is empty, as a graph. To replay it needs what [`run`](Self::run) does.
    pub fn record(&self, pass: &[Operation], arenas: &Arenas, clients: usize) -> Result<Graph> {
        let launches = pass.iter().map(|operation| self.launch_of(operation, arenas, clients));
        Graph::record(&self.gpu, &launches.collect::<Result<Vec<_>>>()?, &order::needs(pass))
    }

    fn launch_of(&self, operation: &Operation, arenas: &Arenas, clients: usize) -> Result<Launch> {
        assert!(clients <= arenas.slots);
        let elements = operation.elements(self.rows);
        check_size("the threads for one client in a launch", elements, MOST_ELEMENTS)?;
        let mut arguments = self.wave_arguments(arenas).to_vec();
        arguments.extend([operation.counter as u32, operation.width as u32].map(Argument::Word));
        arguments.extend(operation.parameters.iter().map(|parameter| parameter.argument));
        Ok(Launch {
            kernel: operation.kernel,
            grid: [elements.div_ceil(operation.threads), clients],
            threads: operation.threads,
            shared_bytes: 0,
            arguments,
        })
    }

    /// What every kernel starts with.
    fn wave_arguments(&self, arenas: &Arenas) -> [Argument; 5] {
        [
            Argument::Pointer(arenas.headers.pointer()),
            Argument::Pointer(arenas.floats.pointer()),
            Argument::Word(arenas.len as u32),
            Argument::Pointer(self.tables.pointer()),
            Argument::Pointer(self.frozen.pointer()),
        ]
    }
}

/// A header and an arena for each of some clients, in global memory.
pub(crate) struct Arenas {
    pub slots: usize,
    len: usize,
    headers: Buffer<u32>,
    floats: Buffer<f32>,
}

impl Arenas {
    pub fn new(gpu: &Gpu, what: &'static str, slots: usize, len: usize) -> Result<Self> {
        let headers = gpu.allocate(what, slots * Header::WORDS)?;
        Ok(Self { slots, len, headers, floats: gpu.allocate(what, slots * len)? })
    }

    pub fn clear(&self) -> Result<()> {
        self.floats.clear(0..self.slots * self.len)
    }

    /// Writes the start of a region of the first arena.
    pub fn write(&self, region: Region, values: &[f32]) -> Result<()> {
        assert!(values.len() <= region.len);
        self.floats.write(region.start, values)
    }

    /// The first rows of a region of that slot's arena.
    pub fn read(&self, slot: usize, region: Region, rows: usize) -> Result<Vec<f32>> {
        let start = slot * self.len + region.start;
        self.floats.read(start..start + rows * region.width)
    }

    /// Writes the headers of the first slots.
    pub fn write_headers(&self, headers: &[Words]) -> Result<()> {
        self.headers.write(0, headers.as_flattened())
    }

    pub fn read_headers(&self, headers: &mut [Words]) -> Result<()> {
        self.headers.read_into(0, headers.as_flattened_mut())
    }
}

/// A header, on the host.
pub(crate) type Words = [u32; Header::WORDS];

/// A header with those words, and otherwise zeros.
pub(crate) fn header(known: &[(Header, u32)]) -> Words {
    let mut words = [0; Header::WORDS];
    words[Header::Always as usize] = 1;
    for &(word, value) in known {
        words[word as usize] = value;
    }
    words
}

/// The header of a pass that the host sets up itself: that many rows, under the words of a dropout key.
pub(crate) fn header_of_pass(rows: usize, [low, high, step, first_row]: [u32; 4]) -> Words {
    header(&[
        (Header::Active, (rows > 0).into()),
        (Header::Rows, rows as u32),
        (Header::Size, rows as u32),
        (Header::DropoutKey0, low),
        (Header::DropoutKey1, high),
        (Header::Step, step),
        (Header::FirstRow, first_row),
    ])
}
