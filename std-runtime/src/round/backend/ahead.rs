//! Has a small client's rows and record in the cache when its turn comes. It would otherwise spend a third of that
//! turn waiting for them.

use std::slice::Chunks;

use fedkern::Samples;
use fedkern::backend::prefetch;

use crate::base::{Options, floats};
use crate::model::learner::Rows;
use crate::round::Federation;
use crate::round::memory::budget_outside_a_run;

/// So many values stay in the second cache until they are needed.
const MAX_LEN: usize = 32 * 1024;
/// The most memory to spend on a copy of the rows.
const MAX_PACKED_BYTES: u64 = 64 << 20;

/// A copy of small clients' rows, each client's in one piece. Rows that a partition has scattered lie on a page
/// each, and finding a page takes longer than training on its row.
pub(super) struct PackedRows {
    /// Each row's features, and then its target.
    values: Vec<f32>,
    /// Where each client's rows start among them, and last where they end.
    starts: Vec<usize>,
}

impl PackedRows {
    /// The bytes of the copy, or 0 if the clients are not all small or memory is not ample.
    pub fn bytes(federation: &Federation, options: &Options) -> u64 {
        let row_len = row_len(federation);
        let is_small = |&client: &u32| federation.rows(client).len() * row_len <= MAX_LEN;
        let bytes = floats(federation.data.len() * row_len)
            + size_of::<usize>() as u64 * federation.clients.len() as u64;
        let room = MAX_PACKED_BYTES.min(budget_outside_a_run(options) / 8);
        if bytes <= room && federation.holders.iter().all(is_small) { bytes } else { 0 }
    }

    pub fn new(federation: &Federation) -> fedkern::Result<Self> {
        let row_len = row_len(federation);
        let mut values = Vec::with_capacity(federation.data.len() * row_len);
        let mut starts = vec![0];
        for client in 0..federation.clients.len() {
            let mut rows = federation.rows(client as u32);
            let start = values.len();
            values.resize(start + rows.len() * row_len, 0.0);
            for (number, row) in values[start..].chunks_mut(row_len).enumerate() {
                let (features, target) = row.split_at_mut(rows.width());
                rows.read(number, features, target)?;
            }
            starts.push(values.len());
        }
        Ok(Self { values, starts })
    }

    pub fn of(&self, client: u32) -> &[f32] {
        &self.values[self.starts[client as usize]..self.starts[client as usize + 1]]
    }
}

fn row_len(federation: &Federation) -> usize {
    Rows::all(&federation.data).width() + federation.data.target_width()
}

/// A client's rows. Each read also asks for a share of what the next client needs, since a processor that is asked
/// for all of it at once has to wait after all.
pub(super) struct ReadAhead<'a> {
    own: Rows<'a>,
    /// The same rows, if they are packed.
    packed: Option<&'a [f32]>,
    /// The next client's packed rows, and its record.
    wanted: [Chunks<'a, f32>; 2],
}

impl<'a> ReadAhead<'a> {
    pub fn new(own: Rows<'a>, packed: Option<&'a [f32]>, wanted: [&'a [f32]; 2]) -> Self {
        let shares = |values: &'a [f32]| {
            let values = if values.len() <= MAX_LEN { values } else { &[] };
            values.chunks(values.len().div_ceil(own.len().max(1)).max(1))
        };
        if packed.is_none() && Self::fits(&own) {
            (0..own.len()).for_each(|row| own.prefetch(row));
        }
        Self { own, packed, wanted: wanted.map(shares) }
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
        self.wanted.iter_mut().flat_map(Iterator::next).for_each(prefetch);
        let row_len = features.len() + target.len();
        let fits =
            |packed: &&[f32]| features.len() == self.own.width() && packed.len() == self.own.len() * row_len;
        let Some(values) =
            self.packed.filter(fits).and_then(|packed| packed.get(row * row_len..(row + 1) * row_len))
        else {
            return self.own.read(row, features, target);
        };
        let (own_features, own_target) = values.split_at(features.len());
        features.copy_from_slice(own_features);
        match (target, own_target) {
            // A call to copy one number would take as long as the one for the features.
            ([class], [own_class]) => *class = *own_class,
            (target, _) => target.copy_from_slice(own_target),
        }
        Ok(())
    }

    fn will_read(&self, row: usize) {
        if self.packed.is_none() {
            self.own.prefetch(row);
        }
    }
}
