//! Launches `sum.ptx`.

use crate::Result;
use crate::gpu::{Gpu, Pointer, arguments};

const BLOCK: usize = 1024;
const THREADS: usize = 256;
const LANES: usize = 16;

/// The sums of runs of `width` values that lie one after another, in the kernel's order.
#[derive(Clone, Copy)]
pub(crate) struct Sum {
    pub width: usize,
    pub squares: bool,
    /// Where each term lies in its run, unless they lie in order.
    pub order: Option<Pointer>,
    pub divisor: f32,
}

impl Sum {
    pub fn total(width: usize) -> Self {
        Self { width, squares: false, order: None, divisor: 1.0 }
    }

    pub fn mean(width: usize) -> Self {
        Self { divisor: width as f32, ..Self::total(width) }
    }

    /// The scratch that each run needs.
    pub fn partials_len(&self) -> usize {
        self.width.div_ceil(BLOCK)
    }

    /// # Safety
    /// For each of the `runs`, `totals` must reach one float, `values` the width and `partials` the
    /// [scratch](Self::partials_len). Any order must list `width` places within a run.
    pub unsafe fn launch(
        &self,
        gpu: &Gpu,
        runs: usize,
        [totals, values, partials]: [Pointer; 3],
    ) -> Result<()> {
        let each = self.partials_len();
        let blocks = runs * each;
        let at_once = each == 1 && self.divisor == 1.0;
        let to = if at_once { totals } else { partials };
        let arguments = arguments![blocks, to, values, self.width, self.order, self.squares];
        // SAFETY: the caller's promise. Each block reads its part of one run, and writes one float.
        unsafe {
            gpu.launch("sum_blocks", [blocks.div_ceil(THREADS / LANES), 1], THREADS, arguments)?;
            if !at_once {
                gpu.for_each("sum_totals", [runs, 1], arguments![totals, partials, each, self.divisor])?;
            }
        }
        Ok(())
    }
}
