//! Where the taps of a depthwise convolution lie at one position, for the fast paths.

use super::Conv;

/// The taps that meet the input. Each has a value and a weight for every channel, side by side.
pub(super) struct Taps {
    rows: usize,
    columns: usize,
    values: Grid,
    weights: Grid,
}

#[derive(Clone, Copy)]
struct Grid {
    first: usize,
    row_step: usize,
    column_step: usize,
}

impl Taps {
    /// Asserts that each tap has all of its channels inside `input` and the weights.
    #[inline(always)]
    pub fn new(conv: &Conv, input: &[i8], position: usize) -> Self {
        let image = &conv.record.input;
        let channels = conv.filters();
        let kernel_width = conv.window().across.kernel.count();
        let (rows, columns) = conv.window().reach(image, &conv.record.output, position);
        // Where the input has no such place there is no tap, so what wraps here is never used.
        let values = Grid {
            first: rows.at.wrapping_mul(image.width()).wrapping_add(columns.at).wrapping_mul(channels),
            row_step: rows.dilation.wrapping_mul(image.width() * channels),
            column_step: columns.dilation.wrapping_mul(channels),
        };
        let weights = Grid {
            first: (rows.tap * kernel_width + columns.tap) * channels,
            row_step: kernel_width * channels,
            column_step: channels,
        };
        let rows = if columns.count == 0 { 0 } else { rows.count };
        let taps = Self { rows, columns: columns.count, values, weights };
        assert!(rows == 0 || taps.last(values).saturating_add(channels) <= input.len());
        assert!(rows == 0 || taps.last(weights).saturating_add(channels) <= conv.weights.len());
        taps
    }

    #[inline(always)]
    fn last(&self, grid: Grid) -> usize {
        let down = (self.rows - 1).saturating_mul(grid.row_step);
        let across = (self.columns - 1).saturating_mul(grid.column_step);
        grid.first.saturating_add(down).saturating_add(across)
    }

    /// Visits where each tap has that channel's value, and its weight.
    #[inline(always)]
    pub fn for_each(&self, channel: usize, mut visit: impl FnMut(usize, usize)) {
        let mut row_values = self.values.first.wrapping_add(channel);
        let mut row_weights = self.weights.first + channel;
        for _ in 0..self.rows {
            let mut values = row_values;
            let mut weights = row_weights;
            for _ in 0..self.columns {
                visit(values, weights);
                values = values.wrapping_add(self.values.column_step);
                weights += self.weights.column_step;
            }
            row_values = row_values.wrapping_add(self.values.row_step);
            row_weights += self.weights.row_step;
        }
    }
}
