//! The operations of `sum.ptx`.

use crate::Result;
use crate::layout::Header;
use crate::program::{Builder, Operation, Region, Table, Writes, parameters};

const BLOCK: usize = 1024;
/// The threads that share a block of a sum.
pub(super) const LANES: usize = 16;

/// The sums of runs of values that lie one after another, in the kernel's order.
#[derive(Clone, Copy)]
pub(crate) struct Sum {
    pub values: Region,
    pub run_len: usize,
    pub divisor: f32,
    /// `Rows` for runs in each row, or else the word that says when a vector is added up.
    pub counter: Header,
    /// Where each term lies in its run, unless they lie in order.
    pub order: Option<Table>,
    /// What is first taken from the values of each run.
    pub centres: Option<Region>,
    /// What each is then multiplied by.
    pub factors: Option<Region>,
    pub squares: bool,
}

impl Sum {
    pub fn mean(values: Region, run_len: usize) -> Self {
        let divisor = run_len as f32;
        let counter = Header::Rows;
        Self { values, run_len, divisor, counter, order: None, centres: None, factors: None, squares: false }
    }

    /// Writes a column of `totals` for each run.
    pub fn plan(self, builder: &mut Builder, totals: Region) -> Result<Vec<Operation>> {
        let Self { values, run_len, divisor, counter, order, centres, factors, squares } = self;
        let blocks = run_len.div_ceil(BLOCK);
        let all_blocks = totals.width * blocks;
        let sum = |to: Region, divisor: f32| {
            let parameters =
                parameters![Writes(to), values, run_len, blocks, divisor, order, centres, factors, squares];
            Operation::when(counter, "sum", all_blocks * LANES, parameters)
        };
        if blocks == 1 {
            return Ok(vec![sum(totals, divisor)]);
        }
        let partials =
            if counter == Header::Rows { builder.rows(all_blocks)? } else { builder.vector(all_blocks)? };
        let parameters = parameters![Writes(totals), partials, blocks, divisor];
        Ok(vec![sum(partials, 1.0), Operation::when(counter, "sum_blocks", totals.width, parameters)])
    }
}
