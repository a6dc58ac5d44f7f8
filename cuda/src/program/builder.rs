//! Gives out the places of an arena, and collects the tables and the frozen floats. It needs nothing of the driver.

use std::collections::HashMap;

use super::{Region, Table};
use crate::Result;
use crate::error::check_size;
use crate::gpu::{Gpu, MOST_ELEMENTS};
use crate::layout::NONE;

/// The words of the widest load.
const VECTOR: usize = 4;
/// The floats in a line of the cache, which regions in global memory start on.
const CACHE_LINE: usize = 32;

/// What a program is planned for.
#[derive(Clone, Copy)]
pub(crate) struct Target<'a> {
    pub gpu: &'a Gpu,
    /// How many clients run it side by side.
    pub clients: usize,
    /// The most rows of a pass, which are at least 1.
    pub rows: usize,
    /// Whether the arenas will lie in shared memory.
    pub is_resident: bool,
}

pub(crate) struct Builder<'a> {
    pub target: Target<'a>,
    pub(super) arena_len: usize,
    pub(super) frozen: Vec<f32>,
    pub(super) tables: Vec<u32>,
    /// Layers often have tables in common, and the cache holds few.
    known: HashMap<Vec<u32>, Table>,
}

impl<'a> Builder<'a> {
    pub fn new(target: Target<'a>) -> Self {
        Self { target, arena_len: 0, frozen: Vec::new(), tables: Vec::new(), known: HashMap::new() }
    }

    /// The floats that have been given out so far.
    pub fn arena_len(&self) -> usize {
        self.arena_len
    }

    pub fn vector(&mut self, len: usize) -> Result<Region> {
        let start = self.arena_len;
        let end = start.saturating_add(len);
        // With that much to spare, an index that runs a little past the end still fits.
        check_size("the floats of one client's weights and activations", end, MOST_ELEMENTS - CACHE_LINE)?;
        self.arena_len = end.next_multiple_of(if self.target.is_resident { VECTOR } else { CACHE_LINE });
        Ok(Region { start, len, width: len, is_frozen: false })
    }

    /// Room for that many floats for each row of a pass.
    pub fn rows(&mut self, width: usize) -> Result<Region> {
        Ok(Region { width, ..self.vector(width.saturating_mul(self.target.rows))? })
    }

    pub fn frozen(&mut self, values: &[f32]) -> Result<Region> {
        let start = self.frozen.len();
        check_size("the frozen weights", start + values.len(), MOST_ELEMENTS - VECTOR)?;
        self.frozen.extend(values);
        self.frozen.resize(self.frozen.len().next_multiple_of(VECTOR), 0.0);
        Ok(Region { start, len: values.len(), width: values.len(), is_frozen: true })
    }

    pub fn table(&mut self, words: Vec<u32>) -> Result<Table> {
        if let Some(&table) = self.known.get(&words) {
            return Ok(table);
        }
        self.check_table(words.len())?;
        let table = Table(self.tables.len() as u32);
        self.tables.extend(&words);
        self.tables.resize(self.tables.len().next_multiple_of(VECTOR), 0);
        self.known.insert(words, table);
        Ok(table)
    }

    /// A table of `len` places in a region, any of which may be missing.
    pub fn places(&mut self, len: usize, place: impl Fn(usize) -> Option<usize>) -> Result<Table> {
        self.check_table(len)?;
        self.table((0..len).map(|index| place(index).map_or(NONE, |place| place as u32)).collect())
    }

    pub fn check_table(&self, len: usize) -> Result<()> {
        check_size("the words of a model's tables", self.tables.len().saturating_add(len), MOST_ELEMENTS)
    }
}
