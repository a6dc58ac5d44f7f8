//! Fetches the next client's rows and record into the cache while this one trains.
//!
//! A small client would otherwise spend much of its time waiting for them.

use std::ops::Range;
use std::slice::Chunks;

use fedkern::Samples;
use fedkern::backend::prefetch;

use crate::model::learner::Rows;

/// So many values stay in the second cache until they are needed.
const MAX_LEN: usize = 32 * 1024;

/// A client's rows. Each read also asks for a share of what comes next, since a processor that is asked for all of
/// it at once has to wait after all.
pub(super) struct ReadAhead<'a> {
    own: Rows<'a>,
    next: Rows<'a>,
    rows_left: Range<usize>,
    record_left: Chunks<'a, f32>,
}

impl<'a> ReadAhead<'a> {
    /// `own` [fits](Self::fits), and `next` has no more rows.
    pub fn new(own: Rows<'a>, next: Rows<'a>, next_record: &'a [f32]) -> Self {
        let record = if next_record.len() <= MAX_LEN { next_record } else { &[] };
        let share = record.len().div_ceil(own.len().max(1)).max(1);
        Self { rows_left: 0..next.len(), own, next, record_left: record.chunks(share) }
    }

    /// Asks for all of a client's own rows, where no client before it may have.
    pub fn at_once(rows: Rows) -> Rows {
        if Self::fits(&rows) {
            (0..rows.len()).for_each(|row| rows.prefetch(row));
        }
        rows
    }

    /// Whether those rows are few enough to fetch ahead.
    pub fn fits(rows: &Rows) -> bool {
        rows.len().saturating_mul(rows.width()) <= MAX_LEN
    }
}

impl Samples for ReadAhead<'_> {
    fn len(&self) -> usize {
        self.own.len()
    }

    fn read(&mut self, row: usize, features: &mut [f32], target: &mut [f32]) -> fedkern::Result<()> {
        self.own.read(row, features, target)?;
        self.rows_left.next().into_iter().for_each(|row| self.next.prefetch(row));
        self.record_left.next().into_iter().for_each(prefetch);
        Ok(())
    }
}
