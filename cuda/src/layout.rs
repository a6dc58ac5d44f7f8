//! The numbers that the PTX and the launch code agree on. The build script hands this file to the templates.

/// An enum whose variants the templates know by name.
macro_rules! numbered {
    ($(#[$about:meta])* $name:ident { $($(#[$doc:meta])* $variant:ident,)* }) => {
        $(#[$about])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[allow(dead_code, reason = "some variants are named only by the PTX, and the names only by the build")]
        pub enum $name { $($(#[$doc])* $variant,)* }

        #[allow(dead_code, reason = "as above")]
        impl $name {
            pub const NAMES: &[&str] = &[$(stringify!($variant)),*];
        }
    };
}

numbered! {
    /// The words that say where a client's turn stands.
    Header {
        // The host writes these at the start of a turn.
        /// It is 1, as the counter of an operation that always runs.
        Always,
        Client,
        /// Where its rows start in the list of all clients' rows.
        OwnStart,
        OwnRows,
        /// The rows of a whole batch.
        Batch,
        /// The rows that an epoch trains on.
        EpochRows,
        EpochSteps,
        Steps,
        /// The bits of the shuffle's low half, or 0 for rows in order.
        LowBits,
        HighBits,
        ShuffleKey0,
        ShuffleKey1,
        DropoutKey0,
        DropoutKey1,
        Rate,
        /// SCAFFOLD's steps times the rate.
        Distance,
        /// What its update counts for in a sum.
        Multiple,
        /// It stays 0 just if the update is accepted.
        Faults,

        // Each pass ends by moving these on.
        NextStep,
        NextRow,
        Trained,
        Loss,
        LossExcess,

        // Each pass starts by writing these. It takes a batch, or a part of one.
        /// 1 while the turn has a batch left.
        Active,
        Rows,
        /// The rows of the whole batch.
        Size,
        Step,
        /// Where the pass starts in its batch.
        FirstRow,
        /// 1 in a batch's first pass.
        Starts,
        /// 1 in a batch's last pass.
        Ends,
    }
}

impl Header {
    /// The length of a header, in whole vectors.
    pub const WORDS: usize = Self::NAMES.len().next_multiple_of(4);
}

numbered! {
    /// What a product's chains start from.
    Begin {
        Zero,
        RowBias,
        ColumnBias,
        /// What is in the output's place already.
        Output,
    }
}

numbered! {
    /// What is stored for a finished chain. All but the first save a launch and a pass over memory.
    Ending {
        Keep,
        /// Its ReLU.
        Rectify,
        /// It is a gradient, and goes back through the ReLU whose output is `other`.
        Gate,
        /// It is the gradient of the weight in its place, which takes a step of plain SGD. `other` has any offsets.
        Descend,
    }
}

numbered! {
    /// An activation function.
    Function {
        Relu,
        LeakyRelu,
        Relu6,
        Hardswish,
        Tanh,
        Sigmoid,
        Silu,
    }
}

/// In place of a region, a table or a table's entry: there is none.
pub const NONE: u32 = u32::MAX;
/// This bit of a place says that it lies among the floats that all clients share.
pub const FROZEN: u32 = 1 << 31;
/// The rows that one thread takes, in the operations that work out a column's addresses once for several.
pub const ROWS_EACH: usize = 4;
/// The length of an operation in the list that `resident.ptx` reads, and the words before its parameters.
pub const RECORD_WORDS: usize = 24;
pub const RECORD_HEAD: usize = 8;
/// The threads that a multiprocessor has registers for in that kernel.
pub const RESIDENT_THREADS: usize = 512;
/// The terms that a chain of `depthwise_gradient` loads at a time.
pub const DEPTHWISE_RUN: usize = 16;
pub const WARP: usize = 32;

/// A shape of the tiled product. Each pair is `[rows, columns]`.
#[derive(Clone, Copy, Debug)]
pub struct Tile {
    pub name: &'static str,
    /// The outputs of a block.
    pub block: [usize; 2],
    /// The outputs that a thread keeps in registers.
    pub thread: [usize; 2],
    /// The terms that pass through shared memory at a time.
    pub depth: usize,
    /// The blocks that must fit a multiprocessor, which bounds the registers.
    pub blocks: usize,
}

impl Tile {
    pub const fn threads(&self) -> usize {
        self.block[0] / self.thread[0] * (self.block[1] / self.thread[1])
    }
}

pub const TILES: &[Tile] = &[
    Tile { name: "product_64x128", block: [64, 128], thread: [8, 8], depth: 8, blocks: 3 },
    Tile { name: "product_32x128", block: [32, 128], thread: [8, 4], depth: 16, blocks: 4 },
    Tile { name: "product_64x64", block: [64, 64], thread: [8, 4], depth: 16, blocks: 4 },
    Tile { name: "product_32x32", block: [32, 32], thread: [4, 4], depth: 32, blocks: 8 },
    Tile { name: "product_16x64", block: [16, 64], thread: [4, 4], depth: 32, blocks: 8 },
];

/// The products of a resident turn, each with the side of the square of outputs that a thread keeps.
pub const DIRECT_TILES: &[(&str, usize)] = &[("direct_1", 1), ("direct_2", 2), ("direct_4", 4)];
