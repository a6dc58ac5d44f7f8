//! A matrix product, cut into the tiles that `product.ptx` and `direct.ptx` read.

use std::cmp::Reverse;

use super::Gradient;
use super::tiling::Tiling;
use crate::Result;
use crate::layout::{Begin, Ending, Header, NONE};
use crate::program::{Builder, Operation, Region, Writes, parameters};

/// Element `[i, j]` of a group's matrix lies at `group · group_stride + first[i] + second[j]` of its region.
#[derive(Clone)]
pub(super) struct Matrix {
    pub first: Vec<u32>,
    pub second: Vec<u32>,
    pub group_stride: usize,
}

impl Matrix {
    pub fn transposed(self) -> Self {
        Self { first: self.second, second: self.first, ..self }
    }

    /// Whether neighbours along its second axis lie closer together than those along its first.
    pub fn runs_across(&self) -> bool {
        let step = |offsets: &[u32]| if let [a, b, ..] = *offsets { a.abs_diff(b) } else { u32::MAX };
        step(&self.second) < step(&self.first)
    }
}

/// Every offset of nested axes, each a count and a stride, with the last one fastest.
pub(super) fn offsets(axes: &[(usize, usize)]) -> Vec<u32> {
    axes.iter().fold(vec![0], |outer, &(count, stride)| nest(&outer, (0..count).map(|index| index * stride)))
}

/// Each of the `inner` offsets from each of the `outer` ones.
pub(super) fn nest(outer: &[u32], inner: impl Iterator<Item = usize> + Clone) -> Vec<u32> {
    outer.iter().flat_map(|&base| inner.clone().map(move |offset| base + offset as u32)).collect()
}

/// `out[row, col] = Σ a[row, term] · b[col, term]`, for some of a product's outputs.
pub(super) struct Part {
    pub out: Matrix,
    pub a: Matrix,
    pub b: Matrix,
}

impl Part {
    /// Its rows, columns and terms.
    pub fn size(&self) -> [usize; 3] {
        [self.a.first.len(), self.b.first.len(), self.a.second.len()]
    }
}

/// The axis that runs over the samples of a pass, with the samples outermost. The numbers are those of a tile's record.
#[derive(Clone, Copy, PartialEq)]
enum BatchAxis {
    Rows,
    Cols,
    Terms,
}

pub(super) struct Product {
    pub groups: usize,
    pub parts: Vec<Part>,
    batch_axis: BatchAxis,
    out: Region,
    a: Region,
    b: Region,
    begin: Begin,
    biases: Option<Region>,
    /// Where the sums of `a`'s rows go, counted from `out`.
    totals: Option<usize>,
    ending: Ending,
    other: Option<Region>,
    scale: f32,
    decay: f32,
}

impl Product {
    /// A product with a row for each position of each sample, and a column for each channel, whose biases it starts from.
    pub fn for_samples(
        groups: usize,
        parts: Vec<Part>,
        [out, a, b]: [Region; 3],
        biases: Option<Region>,
        (ending, other): (Ending, Option<Region>),
    ) -> Self {
        let begin = if biases.is_some() { Begin::ColumnBias } else { Begin::Zero };
        let batch_axis = BatchAxis::Rows;
        let product = Self {
            groups,
            parts,
            batch_axis,
            out,
            a,
            b,
            begin,
            biases,
            totals: None,
            ending,
            other,
            scale: 0.0,
            decay: 0.0,
        };
        // A linear layer's channels are neighbours, and a convolution's positions.
        let channels = &product.parts[0].out.second;
        if channels.get(1) == Some(&1) { product } else { product.transposed() }
    }

    /// The gradient of weights, and of any biases that start at `first_bias`. `a` is the output's gradient, and the
    /// chains run over the positions of each sample.
    pub fn over_samples(
        groups: usize,
        part: Part,
        [a, b]: [Region; 2],
        first_bias: Option<usize>,
        Gradient { out, begin, ending, offsets, scale, decay }: Gradient,
    ) -> Self {
        let parts = vec![part];
        let batch_axis = BatchAxis::Terms;
        Self {
            groups,
            parts,
            batch_axis,
            out,
            a,
            b,
            begin,
            biases: None,
            totals: first_bias,
            ending,
            other: offsets,
            scale,
            decay,
        }
    }

    /// It has the same chains, and a warp then stores neighbours.
    fn transposed(self) -> Self {
        let transpose = |Part { out, a, b }| Part { out: out.transposed(), a: b, b: a };
        Self {
            parts: self.parts.into_iter().map(transpose).collect(),
            batch_axis: BatchAxis::Cols,
            a: self.b,
            b: self.a,
            begin: if self.begin == Begin::ColumnBias { Begin::RowBias } else { self.begin },
            ..self
        }
    }

    pub fn plan(self, builder: &mut Builder) -> Result<Operation> {
        let tiling = Tiling::choose(builder.target, &self);
        // The longest chains start first, so that they do not end last.
        let mut parts = Vec::from_iter(&self.parts);
        parts.sort_by_key(|part| Reverse(part.size()[2]));
        let mut records = Vec::new();
        for part in parts {
            records.extend(self.records(builder, part, tiling.outputs)?);
        }
        let width = records.len() * tiling.threads;
        let tiles = builder.table(records.into_flattened())?;
        let Self { out, a, b, begin, biases, ending, other, scale, decay, .. } = self;
        let parameters =
            parameters![tiles, Writes(out), a, b, begin, biases, ending, other, scale, decay, tiling.loading];
        Ok(Operation {
            threads: tiling.threads,
            ..Operation::when(Header::Active, tiling.kernel, width, parameters)
        })
    }

    /// The record of each tile of each group of a part, as `macros/tile.ptx` describes it.
    fn records(&self, builder: &mut Builder, part: &Part, tile: [usize; 2]) -> Result<Vec<[u32; 16]>> {
        let mut tables = |matrix: &Matrix| -> Result<[u32; 2]> {
            Ok([builder.table(matrix.first.clone())?.0, builder.table(matrix.second.clone())?.0])
        };
        let [out_rows, out_cols] = tables(&part.out)?;
        let [a_rows, a_terms] = tables(&part.a)?;
        let [b_cols, b_terms] = tables(&part.b)?;
        let [rows, cols, _] = part.size();
        let axis = self.batch_axis as usize;
        let mut lengths = part.size().map(|length| length as u32);
        let each = lengths[axis] / builder.target.rows as u32;
        // The kernel adds that for each row of the pass.
        lengths[axis] = 0;

        let corners = |len: usize, step: usize| (0..len as u32).step_by(step);
        let mut records = Vec::new();
        for group in 0..self.groups {
            let start = |matrix: &Matrix| (group * matrix.group_stride) as u32;
            for (row, col) in
                corners(rows, tile[0]).flat_map(|row| corners(cols, tile[1]).map(move |col| (row, col)))
            {
                let row_of_all = (group * rows) as u32 + row;
                let bias =
                    if self.begin == Begin::RowBias { row_of_all } else { (group * cols) as u32 + col };
                let totals = self.totals.filter(|_| col == 0).map_or(NONE, |first| first as u32 + row_of_all);
                let record = [
                    [lengths[0].wrapping_sub(row), lengths[1].wrapping_sub(col), lengths[2], each],
                    [start(&part.out), out_rows + row, out_cols + col, axis as u32],
                    [start(&part.a), a_rows + row, a_terms, bias],
                    [start(&part.b), b_cols + col, b_terms, totals],
                ];
                records.push(std::array::from_fn(|word| record[word / 4][word % 4]));
            }
        }
        Ok(records)
    }
}
