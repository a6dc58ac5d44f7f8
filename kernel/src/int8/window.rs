//! Which taps of a window meet the input, and where.

use super::format::{LIMIT, Slide, Tensor, Verdict, Window, require};
use crate::error::check;

/// The taps along one axis that meet the input and not its padding.
#[derive(Clone, Copy)]
pub(super) struct Reach {
    /// The first such tap.
    pub tap: usize,
    /// The row or column of the input that it meets. It means nothing if there is no such tap.
    pub at: usize,
    pub count: usize,
    pub dilation: usize,
}

impl Reach {
    /// Each tap, with the row or column that it meets.
    #[inline(always)]
    pub fn meetings(self) -> impl Iterator<Item = (usize, usize)> {
        (0..self.count).map(move |index| (self.tap + index, self.at + index * self.dilation))
    }
}

impl Slide {
    /// Any output is safe to compute, so only the sizes that could overflow are bounded.
    const fn check(&self, outputs: usize) -> Verdict {
        let span = self.kernel.count().saturating_mul(self.dilation.count());
        let travel = outputs.saturating_mul(self.stride.count());
        require!(span > 0 && travel > 0, "a window's kernel, stride or dilation is 0");
        require!(span <= LIMIT && travel <= LIMIT && self.padding.count() <= LIMIT, "a window is too large");
        Ok(())
    }

    /// The reach of that `output`, into an input of `len` rows or columns.
    #[inline]
    pub(super) fn reach(&self, output: usize, len: usize) -> Reach {
        let padding = self.padding.count();
        let dilation = self.dilation.count();
        let origin = output * self.stride.count();
        let taps_before = |edge: usize| match edge.saturating_sub(origin) {
            distance if dilation == 1 => distance,
            distance => distance.div_ceil(dilation),
        };
        let end = taps_before(padding + len).min(self.kernel.count());
        let tap = taps_before(padding).min(end);
        Reach { tap, at: (origin + tap * dilation).saturating_sub(padding), count: end - tap, dilation }
    }
}

impl Window {
    pub(super) const fn check(&self, output: &Tensor) -> Verdict {
        check!(self.down.check(output.height()));
        self.across.check(output.width())
    }

    #[inline(always)]
    pub(super) const fn area(&self) -> usize {
        self.down.kernel.count().saturating_mul(self.across.kernel.count())
    }

    /// The rows and the columns that the window reaches from that position of the output.
    #[inline(always)]
    pub(super) fn reach(&self, input: &Tensor, output: &Tensor, position: usize) -> (Reach, Reach) {
        let rows = self.down.reach(position / output.width(), input.height());
        let columns = self.across.reach(position % output.width(), input.width());
        (rows, columns)
    }
}
