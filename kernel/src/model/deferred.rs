//! The second half of a backward pass, kept until there is time for it.

use heapless::Deque;

use super::Model;
use super::node::{Mode, Node};
use crate::layer::Kind;
use crate::math::in_standard_mode;
use crate::math::matrix::Matrix;
use crate::optim::Sink;
use crate::{Error, Result, Simd};

const MAX_CAPACITY: usize = 64;

/// A queue of weight-gradient work, in groups, in memory of the caller's.
///
/// [`Tape::backward_deferred`](crate::Tape::backward_deferred) puts work into the open group,
/// [`flush`](Self::flush) closes it, and [`pop`](Self::pop) runs the oldest. The gradient ends on the same bits
/// as if each backward pass had been whole.
///
/// ```
/// use fedkern::tensor::View;
/// use fedkern::{Layer, Model, Shape, Simd, Tape, WeightGradStore, model};
///
/// const MODEL: Model = model![Layer::input(Shape::new([2])), Layer::linear(1).bias(false)];
/// let (weights, mut gradient) = ([3.0, 4.0], [0.0; 2]);
/// let mut tape = Tape::new(Simd::best(), [0.0; MODEL.tape_len(1)]);
/// let mut memory = [0.0; WeightGradStore::memory_len(&MODEL, 1, 2)];
/// let mut store = WeightGradStore::new(MODEL, Simd::best(), 1, 2, &mut memory)?;
///
/// for x in [[1.0, 2.0], [10.0, 20.0]] {
///     tape.forward(&MODEL, &weights, &[View::new(&x, Shape::new([1, 2]))?], None)?;
///     tape.backward_deferred(&weights, &[1.0], &mut store)?;
///     store.flush()?;
/// }
/// store.pop(&mut gradient)?;
/// assert_eq!(gradient, [1.0, 2.0]);
/// store.pop(&mut gradient)?;
/// assert_eq!(gradient, [11.0, 22.0]);
/// # Ok::<(), fedkern::Error>(())
/// ```
#[derive(Debug)]
pub struct WeightGradStore<'a> {
    model: Model<'a>,
    simd: Simd,
    rows: usize,
    capacity: usize,
    /// A ring of `capacity` records, and then scratch.
    memory: &'a mut [f32],
    oldest: usize,
    entries: Deque<Entry, MAX_CAPACITY>,
}

#[derive(Clone, Copy, Debug)]
struct Entry {
    rows: usize,
    /// The level whose order of channels the record has.
    simd: Simd,
    ends_group: bool,
}

impl<'a> WeightGradStore<'a> {
    /// The largest capacity.
    pub const MAX_CAPACITY: usize = MAX_CAPACITY;

    /// The exact memory for `capacity` backward passes of up to `rows` each. An empty group counts as a pass.
    pub const fn memory_len(model: &Model, rows: usize, capacity: usize) -> usize {
        record_len(model, rows).saturating_mul(capacity).saturating_add(model.plan.totals.scratch)
    }

    /// An empty store for one model or stage.
    pub fn new(
        model: Model<'a>,
        simd: Simd,
        rows: usize,
        capacity: usize,
        memory: &'a mut [f32],
    ) -> Result<Self> {
        Error::check_limit("the capacity of a weight-gradient store", MAX_CAPACITY, capacity)?;
        Error::check_room(
            "the weight-gradient store",
            Self::memory_len(&model, rows, capacity),
            memory.len(),
        )?;
        Ok(Self { model, simd, rows, capacity, memory, oldest: 0, entries: Deque::new() })
    }

    /// The number of closed groups.
    pub fn groups(&self) -> usize {
        self.entries.iter().filter(|entry| entry.ends_group).count()
    }

    /// Whether it holds no work and no group.
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// Closes the open group, even if nothing was put into it.
    pub fn flush(&mut self) -> Result<()> {
        match self.entries.back_mut() {
            Some(Entry { ends_group: ends_group @ false, .. }) => *ends_group = true,
            _ => self.push(Entry { rows: 0, simd: self.simd, ends_group: true })?,
        }
        Ok(())
    }

    /// Runs the oldest closed group in order, adding to `gradient`.
    pub fn pop(&mut self, gradient: &mut [f32]) -> Result<()> {
        Error::check_length("elements of the gradient", self.model.trained_len(), gradient.len())?;
        if self.groups() == 0 {
            return Err(Error::StoreEmpty);
        }
        while let Some(Entry { rows, simd, ends_group }) = self.entries.pop_front() {
            if rows > 0 {
                in_standard_mode(|| self.run_oldest(simd, rows, gradient));
            }
            self.oldest = (self.oldest + 1) % self.capacity;
            if ends_group {
                break;
            }
        }
        Ok(())
    }

    /// Drops all the work, open or closed.
    pub fn clear(&mut self) {
        self.entries.clear();
    }

    pub(super) fn model(&self) -> Model<'a> {
        self.model
    }

    /// Adds a backward pass to the open group, and gives the room for its record.
    pub(super) fn put(&mut self, recorder: Simd, rows: usize) -> Result<&mut [f32]> {
        Error::check_limit("rows of a deferred backward pass", self.rows, rows)?;
        let simd = if recorder.has_vectors() == self.simd.has_vectors() { self.simd } else { recorder };
        self.push(Entry { rows, simd, ends_group: false })?;
        let (place, len) =
            ((self.oldest + self.entries.len() - 1) % self.capacity, record_len(&self.model, self.rows));
        Ok(&mut self.memory[place * len..][..len])
    }

    fn push(&mut self, entry: Entry) -> Result<()> {
        let full = Error::StoreFull { capacity: self.capacity };
        if self.entries.len() == self.capacity {
            Err(full)
        } else {
            self.entries.push_back(entry).or(Err(full))
        }
    }

    fn run_oldest(&mut self, simd: Simd, rows: usize, gradient: &mut [f32]) {
        let len = record_len(&self.model, self.rows);
        let (records, scratch) = self.memory.split_at_mut(len * self.capacity);
        let mut record = &records[self.oldest * len..];
        let mut next = |width: usize| {
            let matrix = Matrix::dense(record, rows, width);
            record = &record[rows * width..];
            matrix
        };
        for (index, node) in self.model.steps().rev().filter(|(_, node)| node.trained_len() > 0) {
            let mut sink = Sink::Accumulate(&mut gradient[self.model.parameter_range(node)]);
            if let Some(layer) = node.kind.recurrent() {
                let width = node.memory_len(Mode::Train);
                let memory = &next(width).data()[..rows * width];
                layer.batch(simd, &node.input.shape, rows, true).weight_gradient(memory, &mut sink, scratch);
            } else if let Kind::Op(op) = &node.kind {
                let x = next(node.input.len());
                let dy = next(node.output.len());
                op.compute().weight_gradient(
                    &mut self.model.context(index, node, simd, scratch),
                    x,
                    dy,
                    sink,
                );
            }
        }
    }
}

/// Each trained layer's input and output gradient, or a recurrent one's memory.
const fn record_len(model: &Model, rows: usize) -> usize {
    let (mut index, mut width) = (model.span[0], 0_usize);
    while index < model.span[1] {
        let node: &Node = &model.nodes[index];
        if node.trained_len() > 0 {
            width = width.saturating_add(match node.kind.recurrent() {
                Some(_) => node.memory_len(Mode::Train),
                None => node.input.len() + node.output.len(),
            });
        }
        index += 1;
    }
    width.saturating_mul(rows)
}
