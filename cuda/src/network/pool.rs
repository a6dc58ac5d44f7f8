//! Max, average and global average pooling.

use fedkern::backend::{LayerInfo, Window};

use super::geometry::{Geometry, Span};
use super::{Fused, Planner, Sum, Tensor};
use crate::Result;
use crate::program::{Builder, Operation, Region, Table, Writes, parameters};

/// What both passes of a pool need.
struct Pool {
    x: Tensor,
    y: Tensor,
    geometry: Geometry,
    /// The inputs of each output, in order.
    windows: Vec<Vec<usize>>,
    /// Where a maximum found each output.
    winners: Option<Region>,
    /// What an average divides each output by.
    sizes: Option<Table>,
}

pub(super) fn plan(
    planner: &mut Planner,
    layer: &LayerInfo,
    window: Window,
    max: bool,
    relus: Fused,
) -> Result<()> {
    let pool = Pool::new(planner, layer, Geometry::new(layer, window), max, window.count_padding)?;
    let Pool { x: Tensor { value: x, .. }, y: Tensor { value: y, .. }, geometry, winners, sizes, .. } = pool;
    let (windows, entries) = lists(planner.builder, &pool.windows)?;
    let (inputs, outputs) = (geometry.inputs(), geometry.outputs());
    let parameters =
        parameters![Writes(y), x, x.width, inputs, outputs, windows, entries, Writes(winners), sizes];
    planner.forward.push(Operation::on_columns("pool", y.width, parameters));
    pool.plan_backward(planner, relus)
}

/// It adds in the order of every long sum.
pub(super) fn plan_global(planner: &mut Planner, layer: &LayerInfo, relus: Fused) -> Result<()> {
    let positions = layer.input.len() / layer.output.len();
    let pool = Pool::new(planner, layer, Geometry::line(Span::whole(positions)), false, true)?;
    planner.forward.extend(Sum::mean(pool.x.value, positions).plan(planner.builder, pool.y.value)?);
    pool.plan_backward(planner, relus)
}

impl Pool {
    fn new(
        planner: &mut Planner,
        layer: &LayerInfo,
        geometry: Geometry,
        max: bool,
        counts_padding: bool,
    ) -> Result<Self> {
        let (x, y) = planner.advance(layer)?;
        let builder = &mut *planner.builder;
        builder.check_table(geometry.outputs().saturating_mul(geometry.taps()))?;
        let window = |output| (0..geometry.taps()).filter_map(|tap| geometry.input_of(output, tap)).collect();
        let windows: Vec<Vec<usize>> = (0..geometry.outputs()).map(window).collect();
        let size = |window: &Vec<usize>| if counts_padding { geometry.taps() } else { window.len() };
        let sizes = windows.iter().map(|window| (size(window) as f32).to_bits());
        let sizes = (!max).then(|| builder.table(sizes.collect())).transpose()?;
        let winners = max.then(|| builder.rows(y.value.width)).transpose()?;
        Ok(Self { x, y, geometry, windows, winners, sizes })
    }

    fn plan_backward(self, planner: &mut Planner, relus: Fused) -> Result<()> {
        let Self { x, y, geometry, windows, winners, sizes } = self;
        let Some((dx, dy)) = x.gradient.zip(y.gradient) else { return Ok(()) };
        let mut covers = vec![Vec::new(); geometry.inputs()];
        for (output, window) in windows.iter().enumerate() {
            window.iter().for_each(|&input| covers[input].push(output));
        }
        let (covers, entries) = lists(planner.builder, &covers)?;
        let gates = relus.with_previous.then_some(if winners.is_some() { y.value } else { x.value });
        let (inputs, outputs) = (geometry.inputs(), geometry.outputs());
        let parameters =
            parameters![Writes(dx), dy, dy.width, inputs, outputs, covers, entries, winners, sizes, gates];
        planner.backward.push(vec![Operation::on_columns("pool_backward", dx.width, parameters)]);
        Ok(())
    }
}

/// A table with the first entry of every list, then the second, and so on; and the entries of the longest.
fn lists(builder: &mut Builder, lists: &[Vec<usize>]) -> Result<(Table, usize)> {
    let entries = lists.iter().map(Vec::len).fold(1, usize::max);
    let entry = |at: usize| lists[at % lists.len()].get(at / lists.len()).copied();
    Ok((builder.places(entries.saturating_mul(lists.len()), entry)?, entries))
}
