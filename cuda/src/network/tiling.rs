//! Chooses how a product is cut into tiles. Every choice gives the same bits, so this only estimates time, from
//! the instructions and the accesses to shared memory that each takes.

use super::product::Product;
use crate::layout::{DIRECT_TILES, RESIDENT_THREADS, TILES, Tile, WARP};
use crate::program::Target;

/// What a tiled product's start and end cost, as so many terms.
const TILE_OVERHEAD: usize = 24;
/// The instructions that bring a float into shared memory: its address, its load, and its share of a store.
const LOAD_INSTRUCTIONS: f32 = 3.0;
/// Shared memory and the first-level cache take one access a cycle. These are a warp's for a quad and for a load.
const QUAD_ACCESSES: f32 = 2.0;
const LOAD_ACCESSES: f32 = 4.0;
/// The warps of a multiprocessor that issue an instruction in one cycle.
const SCHEDULERS: f32 = 4.0;

pub(super) struct Tiling {
    pub kernel: &'static str,
    /// The rows and columns of a tile.
    pub outputs: [usize; 2],
    /// Those that share a tile.
    pub threads: usize,
    /// The kernel's parameter of that name.
    pub loading: usize,
    pub cycles: f32,
}

impl Tiling {
    pub fn choose(target: Target, product: &Product) -> Self {
        let mut tilings = Vec::new();
        if target.is_resident {
            for &(kernel, side) in DIRECT_TILES {
                tilings.extend(
                    (0..=WARP.ilog2()).map(|bits| Self::direct(product, kernel, side, bits as usize)),
                );
            }
        } else {
            tilings.extend(TILES.iter().map(|tile| Self::tiled(target, product, tile)));
        }
        let is_passed_over = |tiling: &Self| Some(tiling.kernel) != target.gpu.choices.product;
        let order = |a: &Self, b: &Self| {
            is_passed_over(a).cmp(&is_passed_over(b)).then(a.cycles.total_cmp(&b.cycles))
        };
        tilings.into_iter().min_by(order).expect("there are tiles")
    }

    /// A launch is bound by the busiest multiprocessor, or by its longest chains.
    fn tiled(target: Target, product: &Product, tile: &Tile) -> Self {
        let load = Load::new(product, tile.block, |terms| terms.next_multiple_of(8) + TILE_OVERHEAD);
        let blocks = (load.tiles * target.clients).div_ceil(target.gpu.multiprocessors());
        // For each term, a warp reads and multiplies its quads, and takes its share of the block's loads.
        let warps = (tile.threads() / WARP) as f32;
        let quads = (tile.thread[0] + tile.thread[1]) as f32 / 4.0;
        let loads = (tile.block[0] + tile.block[1]) as f32 / tile.threads() as f32;
        let instructions = (tile.thread[0] * tile.thread[1]) as f32 + quads + LOAD_INSTRUCTIONS * loads;
        let accesses = QUAD_ACCESSES * quads + LOAD_ACCESSES * loads;
        let term_cycles = warps * (instructions / SCHEDULERS).max(accesses);
        let busy = blocks as f32 * load.terms as f32 / load.tiles as f32 * term_cycles;
        let alone = load.longest as f32 * instructions;
        let largest = &product.parts[load.largest];
        Self {
            kernel: tile.name,
            outputs: tile.block,
            threads: tile.threads(),
            loading: usize::from(largest.a.runs_across()) | usize::from(largest.b.runs_across()) << 1,
            cycles: busy.max(alone),
        }
    }

    /// A warp has `2^bits` threads side by side. It is bound by its instructions, or by shared memory.
    fn direct(product: &Product, kernel: &'static str, side: usize, bits: usize) -> Self {
        let (down, across) = (WARP >> bits, 1 << bits);
        let outputs = [down * side, across * side];
        let instructions = (side * side + 5 * side + 2) as f32;
        let overhead = (200 + 12 * side * side) / instructions as usize;
        let load = Load::new(product, outputs, |terms| terms + overhead);
        let largest = &product.parts[load.largest];
        let accesses =
            side * (bank_conflicts(&largest.a.first, down) + bank_conflicts(&largest.b.first, across));
        let busy = load.terms as f32 * (instructions / SCHEDULERS).max(accesses as f32);
        let rounds = load.tiles.div_ceil(RESIDENT_THREADS / WARP);
        let alone = (rounds * load.longest) as f32 * (1.5 * instructions).max(accesses as f32);
        Self { kernel, outputs, threads: WARP, loading: bits, cycles: busy + alone }
    }
}

/// The work of one client, in tiles of some size.
struct Load {
    tiles: usize,
    /// Those of all tiles together, and of the longest.
    terms: usize,
    longest: usize,
    /// The part that has the most of them.
    largest: usize,
}

impl Load {
    fn new(product: &Product, outputs: [usize; 2], cost: impl Fn(usize) -> usize) -> Self {
        let mut load = Self { tiles: 0, terms: 0, longest: 0, largest: 0 };
        let mut most = 0;
        for (index, part) in product.parts.iter().enumerate() {
            let [rows, cols, terms] = part.size();
            let tiles = product.groups * rows.div_ceil(outputs[0]) * cols.div_ceil(outputs[1]);
            let terms = cost(terms);
            load.tiles += tiles;
            load.terms += tiles * terms;
            load.longest = load.longest.max(terms);
            if tiles * terms > most {
                (most, load.largest) = (tiles * terms, index);
            }
        }
        load
    }
}

/// The turns that shared memory takes to serve the first `lanes` of those offsets. Its 32 banks hold words in turn.
fn bank_conflicts(offsets: &[u32], lanes: usize) -> usize {
    let mut requests = [0; WARP];
    offsets.iter().take(lanes).for_each(|&offset| requests[offset as usize % WARP] += 1);
    requests.into_iter().fold(1, usize::max)
}
