//! The clients that train at once.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use super::plan::Plan;
use crate::Result;
use crate::gpu::{Graph, MOST_CLIENTS};
use crate::layout::Header;
use crate::program::{Arenas, Words};

const WHAT: &str = "a wave of clients";
/// Only cohorts of ever new sizes need more.
const MOST_GRAPHS: usize = 32;

pub(super) struct Wave {
    /// How many slots were asked for.
    wanted: usize,
    /// A step on these arenas, for each number of clients that it has been recorded for.
    graphs: HashMap<usize, Graph>,
    pub arenas: Arenas,
}

impl Wave {
    /// For `wanted` clients, or as many as fit.
    pub fn new(plan: &Plan, wanted: usize) -> Result<Self> {
        let gpu = &plan.program.gpu;
        let slots =
            gpu.room_for("training one client", wanted.min(MOST_CLIENTS), Header::WORDS + plan.arena_len)?;
        let arenas = Arenas::new(gpu, WHAT, slots, plan.arena_len)?;
        if plan.resident.is_some() {
            // The gaps between the vectors go to shared memory with them.
            arenas.clear()?;
        }
        Ok(Self { wanted, graphs: HashMap::new(), arenas })
    }

    /// Leaves it with no slots.
    pub fn free(&mut self, plan: &Plan) -> Result<()> {
        self.graphs.clear();
        self.arenas = Arenas::new(&plan.program.gpu, WHAT, 0, plan.arena_len)?;
        Ok(())
    }

    /// Fits a freed wave into the memory that is left.
    pub fn restore(&mut self, plan: &Plan) -> Result<()> {
        if self.arenas.slots == 0 {
            *self = Self::new(plan, self.wanted)?;
        }
        Ok(())
    }

    /// Takes every step of the turns that have begun with those headers, the longest first.
    ///
    /// # Safety
    /// The wave must have been made for this plan, whose job must still hold: the same clients, with their rows, data and
    /// class weights in the same places.
    pub unsafe fn train(&mut self, plan: &Plan, headers: &[Words]) -> Result<()> {
        let Plan { program, pass, resident, .. } = plan;
        let steps_of = |header: &Words| header[Header::Steps as usize] as usize;
        let steps = headers.first().map_or(0, steps_of);
        if let Some(resident) = resident {
            // SAFETY: the caller's promise.
            return unsafe { resident.run(program, &self.arenas, headers.len(), steps) };
        }
        for step in 0..steps {
            let active = headers.partition_point(|header| steps_of(header) > step);
            if !program.gpu.choices.graphs {
                // SAFETY: the caller's promise.
                unsafe { program.run(pass, &self.arenas, active)? };
                continue;
            }
            // A client that has finished costs only empty blocks, so a few graphs serve all steps.
            let clients = active.next_power_of_two().min(headers.len());
            if self.graphs.len() >= MOST_GRAPHS && !self.graphs.contains_key(&clients) {
                self.graphs.clear();
            }
            let graph = match self.graphs.entry(clients) {
                Entry::Occupied(entry) => entry.into_mut(),
                Entry::Vacant(entry) => entry.insert(program.record(pass, &self.arenas, clients)?),
            };
            // SAFETY: the caller's promise, and a graph goes when its arenas do.
            unsafe { graph.replay()? };
        }
        Ok(())
    }
}
