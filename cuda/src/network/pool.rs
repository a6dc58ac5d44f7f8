//! Max, average and global average pooling.

use fedkern::backend::{LayerInfo, Window};

use super::plan::{Planner, Tensor, offsets};
use super::{Gradient, Pass, Region, Stage};
use crate::Result;
use crate::error::check_size;
use crate::gpu::{Buffer, MOST_ELEMENTS, arguments};
use crate::sum::Sum;

pub(super) struct Pool {
    x: Tensor,
    y: Tensor,
    /// In one channel.
    inputs: usize,
    outputs: usize,
    taps: usize,
    forward: Forward,
    /// Where a max pool found each output.
    winners: Option<Region>,
    /// For each input, where its list of the windows that cover it starts; and those lists.
    covers: Option<[Buffer<u32>; 2]>,
}

enum Forward {
    /// Each output reads the taps from its corner on.
    Windows { corners: Buffer<u32>, taps: Buffer<u32> },
    /// A global pool adds in the order of every long sum.
    Mean { partials: Region },
}

impl Pool {
    pub fn plan(planner: &mut Planner, layer: &LayerInfo, window: Window, max: bool) -> Result<()> {
        let [_, width] = window.extent(&layer.input);
        let [rows, cols] = window.extent(&layer.output);
        let corners = offsets(&[(rows, window.stride[0] * width), (cols, window.stride[1])]);
        let taps = offsets(&[(window.kernel[0], width), (window.kernel[1], 1)]);
        let forward =
            Forward::Windows { corners: planner.table(corners.clone())?, taps: planner.table(taps.clone())? };
        let winners = max.then(|| planner.region(layer.output.len())).transpose()?;
        Self::finish(planner, layer, [&corners, &taps], forward, winners)
    }

    pub fn plan_global(planner: &mut Planner, layer: &LayerInfo) -> Result<()> {
        let positions = layer.input.len() / layer.output.len();
        let partials = planner.region(layer.output.len() * Sum::mean(positions).partials_len())?;
        Self::finish(planner, layer, [&[0], &offsets(&[(positions, 1)])], Forward::Mean { partials }, None)
    }

    fn finish(
        planner: &mut Planner,
        layer: &LayerInfo,
        [corners, taps]: [&[usize]; 2],
        forward: Forward,
        winners: Option<Region>,
    ) -> Result<()> {
        let (x, y) = planner.advance(layer)?;
        let inputs = layer.input.len() / layer.input.dims()[0];
        let covers = x.gradient.map(|_| covers(planner, inputs, corners, taps)).transpose()?;
        let outputs = corners.len();
        planner.push(Self { x, y, inputs, outputs, taps: taps.len(), forward, winners, covers })
    }
}

fn covers(planner: &Planner, inputs: usize, corners: &[usize], taps: &[usize]) -> Result<[Buffer<u32>; 2]> {
    check_size("the taps of all of a pool's windows", corners.len() * taps.len(), MOST_ELEMENTS)?;
    let mut lists = vec![Vec::new(); inputs];
    for (output, corner) in corners.iter().enumerate() {
        taps.iter().for_each(|tap| lists[corner + tap].push(output));
    }
    let ends = lists.iter().scan(0, |end, list| {
        *end += list.len();
        Some(*end)
    });
    Ok([planner.table([0].into_iter().chain(ends))?, planner.table(lists.into_iter().flatten())?])
}

impl Stage for Pool {
    unsafe fn forward(&self, pass: &Pass) -> Result<()> {
        let [x, y] = [self.x.value, self.y.value].map(|region| pass.at(region));
        let width = self.y.value.width;
        let winners = self.winners.map(|winners| pass.at(winners));
        match &self.forward {
            Forward::Windows { corners, taps } => {
                let arguments =
                    arguments![y, x, winners, self.inputs, self.outputs, corners, taps, self.taps];
                // SAFETY: the plan. Each corner plus each tap is inside a channel, and each output has room for a winner.
                unsafe { pass.for_each("pool", width, arguments) }
            }
            Forward::Mean { partials } => {
                let pointers = [y, x, pass.at(*partials)];
                // SAFETY: the plan. Each output has a channel of the input, and partials for its sum.
                unsafe { Sum::mean(self.inputs).launch(&pass.network.gpu, pass.all_rows() * width, pointers) }
            }
        }
    }

    unsafe fn backward(&self, pass: &Pass, _: Gradient) -> Result<()> {
        let Some((dx, dy)) = self.x.gradient.zip(self.y.gradient) else { return Ok(()) };
        let Self { inputs, outputs, taps, covers: Some([ref bounds, ref covers]), .. } = *self else {
            return Ok(());
        };
        let winners = self.winners.map(|winners| pass.at(winners));
        let arguments =
            arguments![pass.at(dx), pass.at(dy), winners, inputs, outputs, bounds, covers, taps as f32];
        // SAFETY: the plan. Each input of a channel has a list, and those name only outputs of that channel.
        unsafe { pass.for_each("pool_backward", dx.width, arguments) }
    }
}
