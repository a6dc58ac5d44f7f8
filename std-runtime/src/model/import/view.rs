//! How a file's tensor lies in the output of one of fedkern's layers.
//!
//! A file reshapes and transposes far more than it computes. A view follows those steps without moving anything, so
//! most of them cancel, and a layer is spent only on what is left.

use std::cmp::Reverse;

/// A file's tensor, with its batch, over samples that are each dense in memory.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct View {
    dims: Vec<usize>,
    /// The nested loops, outermost first, that visit the tensor in its own row-major order. None has length 1.
    walk: Vec<Run>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
struct Run {
    len: usize,
    /// How far it steps within a sample. The loop over the batch has none.
    stride: Option<usize>,
}

/// What takes a sample from one order in memory to another.
#[derive(Debug, PartialEq)]
pub(super) enum Move {
    Stay,
    /// The transposition of a matrix of this size.
    Turn {
        rows: usize,
        cols: usize,
    },
}

impl View {
    /// A row-major tensor whose first axis is the batch.
    pub fn dense(batch: usize, sample: &[usize]) -> Self {
        let runs = [Run { len: batch, stride: None }, Run { len: sample.iter().product(), stride: Some(1) }];
        Self { dims: [&[batch], sample].concat(), walk: merged(runs) }
    }

    pub fn dims(&self) -> &[usize] {
        &self.dims
    }

    /// `dims` must have as many elements.
    pub fn reshaped(&self, dims: &[usize]) -> Self {
        Self { dims: dims.into(), walk: self.walk.clone() }
    }

    /// Axis `i` of the result is `order[i]` of this.
    pub fn transposed(&self, order: &[usize]) -> Option<Self> {
        let axes = self.axes()?;
        Some(Self {
            dims: order.iter().map(|&axis| self.dims[axis]).collect(),
            walk: merged(order.iter().flat_map(|&axis| axes[axis].iter().copied())),
        })
    }

    /// Whether stepping along that axis may lead to another sample.
    pub fn crosses_samples(&self, axis: usize) -> bool {
        self.axes().is_none_or(|axes| axes[axis].iter().any(|run| run.stride.is_none()))
    }

    /// The same tensor with that axis outermost in memory. What lay outside it goes to the end, as in a turn.
    pub fn led_by(&self, lead: usize) -> Option<Self> {
        let innermost = self.innermost(|axis| axis == lead)?;
        self.reordered(|axis, stride| (axis != lead).then_some((stride > innermost, Reverse(stride))))
    }

    /// The same, but the axis may lie in any order within itself, so one turn is enough more often.
    pub fn led_in_any_order_by(&self, lead: usize) -> Option<Self> {
        let innermost_other = self.innermost(|axis| axis != lead)?;
        // A turn brings what lies inside the other axes to the very front.
        let is_outside = |axis, stride| axis == lead && stride > innermost_other;
        self.reordered(|axis, stride| (axis != lead, is_outside(axis, stride), Reverse(stride)))
    }

    /// The same tensor with those axes innermost in memory. What lay inside them goes to the front, as in a turn.
    pub fn ended_by(&self, last: &[usize]) -> Option<Self> {
        let innermost = self.innermost(|axis| last.contains(&axis))?;
        self.reordered(|axis, stride| (last.contains(&axis), stride >= innermost, Reverse(stride)))
    }

    /// The result of a layer that gives the outermost axis in memory another length.
    pub fn with_lead_len(&self, lead: usize, len: usize) -> Option<Self> {
        let mut axes = self.axes()?;
        axes[lead] = vec![Run { len, stride: Some(self.sample_len() / self.dims[lead]) }];
        let mut dims = self.dims.clone();
        dims[lead] = len;
        Some(Self { dims, walk: merged(axes.concat()) })
    }

    /// The result of a layer that reduces the innermost axes in memory to a length of 1.
    pub fn without_end(&self, last: &[usize]) -> Option<Self> {
        let mut axes = self.axes()?;
        let mut dims = self.dims.clone();
        let mut reduced = 1;
        for &axis in last {
            reduced *= std::mem::replace(&mut dims[axis], 1);
            axes[axis].clear();
        }
        let shrunk = |run: Run| Run { stride: run.stride.map(|stride| stride / reduced), ..run };
        Some(Self { dims, walk: merged(axes.concat().into_iter().map(shrunk)) })
    }

    /// The rank in memory of each index along the axis that is outermost there.
    pub fn lead_order(&self, lead: usize) -> Option<Vec<usize>> {
        let inner = self.sample_len() / self.dims[lead];
        let mut ranks = vec![0];
        for run in &self.axes()?[lead] {
            let step = run.stride? / inner;
            ranks =
                ranks.iter().flat_map(|rank| (0..run.len).map(move |index| rank + index * step)).collect();
        }
        Some(ranks)
    }

    /// What gives this tensor the order in memory of `target`, if one layer can.
    pub fn move_to(&self, target: &Self) -> Option<Move> {
        let mut steps = Vec::new();
        for (from, to) in paired(&self.walk, &target.walk)? {
            match (from.stride, to.stride) {
                (Some(_), Some(stride)) => steps.push((Reverse(stride), from)),
                (None, None) => {}
                _ => return None,
            }
        }
        steps.sort_by_key(|&(stride, _)| stride);
        match merged(steps.into_iter().map(|(_, from)| from))[..] {
            [] | [_] => Some(Move::Stay),
            [cols, rows] => Some(Move::Turn { rows: rows.len, cols: cols.len }),
            _ => None,
        }
    }

    pub fn sample_len(&self) -> usize {
        self.walk.iter().filter(|run| run.stride.is_some()).map(|run| run.len).product()
    }

    /// The least stride of those axes, or `usize::MAX` if each has length 1.
    fn innermost(&self, is_wanted: impl Fn(usize) -> bool) -> Option<usize> {
        let axes = self.axes()?;
        let runs = (0..axes.len()).filter(|&axis| is_wanted(axis)).flat_map(|axis| &axes[axis]);
        Some(runs.filter_map(|run| run.stride).min().unwrap_or(usize::MAX))
    }

    /// The same tensor, if its runs lay in memory in the order of a key of their axis and their stride.
    fn reordered<K: Ord>(&self, key: impl Fn(usize, usize) -> K) -> Option<Self> {
        let mut axes = self.axes()?;
        let mut runs = Vec::new();
        for (axis, of_axis) in axes.iter_mut().enumerate() {
            runs.extend(of_axis.iter_mut().filter_map(|run| Some((key(axis, run.stride?), run))));
        }
        runs.sort_by(|(a, _), (b, _)| a.cmp(b));
        let mut stride = 1;
        for (_, run) in runs.into_iter().rev() {
            run.stride = Some(stride);
            stride *= run.len;
        }
        Some(Self { dims: self.dims.clone(), walk: merged(axes.concat()) })
    }

    /// The runs of each axis. There are none if a reshape has cut across a transposition, or through the batch.
    fn axes(&self) -> Option<Vec<Vec<Run>>> {
        let mut rest = self.walk.clone();
        let mut axes = Vec::new();
        for &len in self.dims.iter().rev() {
            let mut axis = Vec::new();
            let mut left = len;
            while left > 1 {
                let run = take_innermost(&mut rest, left)?;
                left /= run.len;
                axis.insert(0, run);
            }
            axes.push(axis);
        }
        axes.reverse();
        Some(axes)
    }
}

/// Takes the innermost run, or as much of it as has `most` elements. What it takes divides `most`.
fn take_innermost(walk: &mut Vec<Run>, most: usize) -> Option<Run> {
    let run = walk.pop()?;
    if most.is_multiple_of(run.len) {
        return Some(run);
    }
    let stride = run.stride.filter(|_| run.len.is_multiple_of(most))?;
    walk.push(Run { len: run.len / most, stride: Some(stride * most) });
    Some(Run { len: most, stride: Some(stride) })
}

/// Two walks of one tensor, cut into runs of the same lengths.
fn paired(first: &[Run], second: &[Run]) -> Option<Vec<(Run, Run)>> {
    let mut first = first.to_vec();
    let mut second = second.to_vec();
    let mut pairs = Vec::new();
    while let (Some(a), Some(b)) = (first.last(), second.last()) {
        let len = a.len.min(b.len);
        pairs.push((take_innermost(&mut first, len)?, take_innermost(&mut second, len)?));
    }
    Some(pairs)
}

/// The shortest walk that visits the same elements in the same order.
fn merged(runs: impl IntoIterator<Item = Run>) -> Vec<Run> {
    let mut walk: Vec<Run> = Vec::new();
    for run in runs.into_iter().filter(|run| run.len != 1) {
        match (walk.last_mut(), run.stride) {
            (Some(outer), Some(stride)) if outer.stride == Some(stride * run.len) => {
                *outer = Run { len: outer.len * run.len, ..run };
            }
            _ => walk.push(run),
        }
    }
    walk
}
