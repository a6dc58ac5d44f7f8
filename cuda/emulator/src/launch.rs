//! Runs a grid: block after block, and within a block each thread in turn up to the next barrier.

use crate::Fault;
use crate::counts::Counts;
use crate::memory::{Clock, Memory, Word};
use crate::program::{Action, Address, Kernel, Register, SPECIAL, UNWRITTEN};

/// The limits of sm_75. A kernel gets more shared memory than the first only if it asks.
const MOST_BLOCKS: [u32; 3] = [i32::MAX as u32, 65_535, 65_535];
const MOST_THREADS: u32 = 1024;
const USUAL_SHARED_BYTES: usize = 48 * 1024;
pub const MOST_SHARED_BYTES: usize = 64 * 1024;
const WARP: usize = 32;

/// A kernel, with its grid and its arguments.
pub struct Launch<'a> {
    pub kernel: &'a Kernel,
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub shared_bytes: usize,
    pub arguments: Vec<u64>,
}

pub struct Device {
    pub global: Memory,
    /// The last stamp that was given out.
    stamp: u64,
}

struct Thread {
    registers: Vec<u64>,
    next: usize,
    /// Its part of the launch's [words](Counts::words).
    words: u64,
}

#[derive(Clone, Copy, PartialEq)]
enum Stop {
    /// At the barrier before this instruction.
    Barrier(usize),
    /// At the shuffle before this instruction.
    Shuffle(usize),
    Exit,
}

impl Device {
    pub const fn new() -> Self {
        Self { global: Memory::global(), stamp: 1 }
    }

    /// Runs the launches of one call of the driver, one after another.
    pub fn run<'a>(&mut self, launches: impl IntoIterator<Item = &'a Launch<'a>>) -> Result<Counts, Fault> {
        let mut counts = Counts::default();
        for launch in launches {
            counts.kernels += 1;
            counts.words += self.launch(launch)?;
        }
        Ok(counts)
    }

    fn launch(&mut self, launch: &Launch) -> Result<u64, Fault> {
        let Launch { kernel, grid, block, shared_bytes, ref arguments } = *launch;
        check_shape(launch).map_err(|fault| format!("{}: {fault}", kernel.name))?;
        let variables = [&[shared_bytes / 4], &kernel.shared[1..]].concat();
        let mut start = kernel.registers.clone();
        for (&(register, _), &argument) in kernel.parameters.iter().zip(arguments) {
            start[register] = argument;
        }
        let mut threads =
            Vec::from_iter((0..block[0]).map(|_| Thread { registers: start.clone(), next: 0, words: 0 }));
        self.stamp += 1;
        let launch = self.stamp;
        for (y, x) in (0..grid[1]).flat_map(|y| (0..grid[0]).map(move |x| (y, x))) {
            for (number, thread) in (0..).zip(&mut threads) {
                start[..SPECIAL.len()].copy_from_slice(&[number, block[0], x, y].map(u64::from));
                thread.registers.copy_from_slice(&start);
                thread.next = 0;
            }
            self.run_block(kernel, &mut threads, Memory::shared(&variables), launch)
                .map_err(|fault| format!("{}, block ({x}, {y}), {fault}", kernel.name))?;
        }
        Ok(threads.iter().map(|thread| thread.words).sum())
    }

    fn run_block(
        &mut self,
        kernel: &Kernel,
        threads: &mut [Thread],
        mut shared: Memory,
        launch: u64,
    ) -> Result<(), Fault> {
        let block = self.stamp + 1;
        loop {
            let phase = self.stamp + 1;
            let mut agreed = None;
            for (first, warp) in (0..).step_by(WARP).zip(threads.chunks_mut(WARP)) {
                let clock = Clock { now: phase + first as u64, launch, block, phase };
                let stops = run_warp(kernel, warp, &mut [&mut self.global, &mut shared], clock);
                let stops = stops.and_then(|stops| {
                    let agreed = *agreed.get_or_insert(stops[0]);
                    match stops.iter().position(|&stop| stop != agreed) {
                        Some(lane) => Err((lane, "barrier divergence: thread 0 stopped elsewhere".into())),
                        None => Ok(()),
                    }
                });
                stops.map_err(|(lane, fault)| {
                    format!(
                        "thread {}, line {}: {fault}",
                        first + lane,
                        kernel.code[warp[lane].next - 1].line
                    )
                })?;
            }
            self.stamp += threads.len() as u64;
            if agreed == Some(Stop::Exit) {
                return Ok(());
            }
        }
    }
}

/// Runs each thread in turn up to a barrier or its end. `clock` is the first one's. A fault comes with its thread.
fn run_warp(
    kernel: &Kernel,
    warp: &mut [Thread],
    memories: &mut [&mut Memory; 2],
    clock: Clock,
) -> Result<Vec<Stop>, (usize, Fault)> {
    let mut stops = vec![Stop::Exit; warp.len()];
    let mut running = Vec::from_iter(0..warp.len());
    while !running.is_empty() {
        for &lane in &running {
            let clock = Clock { now: clock.now + lane as u64, ..clock };
            stops[lane] = warp[lane].run(kernel, memories, &clock).map_err(|fault| (lane, fault))?;
        }
        running.retain(|&lane| matches!(stops[lane], Stop::Shuffle(_)));
        let mut results = Vec::new();
        for &lane in &running {
            results.push(shuffle(kernel, warp, &stops, lane).map_err(|fault| (lane, fault.into()))?);
        }
        for (&lane, (to, value)) in running.iter().zip(results) {
            warp[lane].registers[to] = value;
        }
    }
    Ok(stops)
}

/// The register that this lane's shuffle writes, and its value.
fn shuffle(
    kernel: &Kernel,
    warp: &[Thread],
    stops: &[Stop],
    lane: usize,
) -> Result<(Register, u64), &'static str> {
    let Action::Shuffle { to, from, distance, members } = kernel.code[warp[lane].next - 1].action else {
        unreachable!("the thread stopped at a shuffle");
    };
    let members = warp[lane].read(members)?;
    let is_member = |lane: usize| members >> lane & 1 == 1;
    let partner = lane ^ distance as usize;
    let are_all_here =
        (0..WARP).filter(|&other| is_member(other)).all(|other| stops.get(other) == Some(&stops[lane]));
    if !(is_member(lane) && is_member(partner) && are_all_here) {
        return Err("shuffle divergence: its members are not the threads that have reached it");
    }
    Ok((to, warp[partner].read(from)?))
}

fn check_shape(&Launch { kernel, grid, block, shared_bytes, .. }: &Launch) -> Result<(), Fault> {
    let threads = 1..=kernel.most_threads.unwrap_or(MOST_THREADS);
    let fixed_bytes = 4 * kernel.shared.iter().sum::<usize>();
    let most_bytes = kernel.most_dynamic_bytes.get().map_or(USUAL_SHARED_BYTES, |bytes| fixed_bytes + bytes);
    if grid.iter().zip(MOST_BLOCKS).any(|(blocks, most)| !(1..=most).contains(blocks)) {
        Err(format!("a grid of {grid:?} is out of range"))
    } else if !threads.contains(&block[0]) || kernel.required_threads.is_some_and(|wanted| wanted != block[0])
    {
        Err(format!("a block of {block:?} is out of range, or not what the kernel requires"))
    } else if [grid[2], block[1], block[2]] != [1; 3] {
        Err("only 2-D grids of 1-D blocks are emulated".into())
    } else if fixed_bytes + shared_bytes > most_bytes.min(MOST_SHARED_BYTES) {
        Err("it has too much shared memory".into())
    } else {
        Ok(())
    }
}

impl Thread {
    /// `memories` are the global and the shared one.
    fn run(
        &mut self,
        kernel: &Kernel,
        memories: &mut [&mut Memory; 2],
        clock: &Clock,
    ) -> Result<Stop, Fault> {
        loop {
            let instruction = &kernel.code[self.next];
            let place = self.next;
            let is_spoiled = || kernel.spoiled.get(place) == Some(&true);
            self.next += 1;
            if let Some((predicate, wanted)) = instruction.guard
                && (self.read(predicate)? == 1) != wanted
            {
                continue;
            }
            match instruction.action {
                Action::Compute { to, from: [a, b, c], compute } => {
                    let result = compute(self.read(a)?, self.read(b)?, self.read(c)?);
                    self.registers[to] = result.ok_or("the result is unspecified")?;
                }
                Action::Load { to, at, read_only } => {
                    let word = &mut self.words(memories, at, 1)?[0];
                    self.registers[to] = word.load(clock, read_only)?.into();
                    self.words += u64::from(!at.shared && word.fetch(clock));
                }
                Action::Store { from, at, is_float } => {
                    let mut value = self.read(from)? as u32;
                    if is_spoiled() {
                        value = if is_float { (f32::from_bits(value) + 1.0).to_bits() } else { value ^ 1 };
                    }
                    self.words(memories, at, 1)?[0].store(clock, value)?;
                    self.words += u64::from(!at.shared);
                }
                Action::Add { from, at } => {
                    let mut carry = if is_spoiled() { 0 } else { u128::from(self.read(from)?) };
                    for word in self.words(memories, at, at.alignment as usize / 4)? {
                        carry += u128::from(word.value()?);
                        word.store_atomic(clock, carry as u32)?;
                        carry >>= 32;
                        self.words += 1;
                    }
                }
                Action::Jump(place) => self.next = place,
                Action::Skip { index, below } => {
                    self.next += Some(self.read(index)?)
                        .filter(|&index| index < below)
                        .ok_or("no such branch target")? as usize;
                }
                Action::Shuffle { .. } => return Ok(Stop::Shuffle(self.next)),
                Action::Barrier => return Ok(Stop::Barrier(self.next)),
                Action::Exit => return Ok(Stop::Exit),
            }
        }
    }

    #[inline(always)]
    fn read(&self, register: Register) -> Result<u64, &'static str> {
        Some(self.registers[register])
            .filter(|&value| value != UNWRITTEN)
            .ok_or("read of an unwritten register")
    }

    #[inline(always)]
    fn words<'m>(
        &self,
        memories: &'m mut [&mut Memory; 2],
        at: Address,
        count: usize,
    ) -> Result<&'m mut [Word], Fault> {
        let address = self.read(at.base)?.wrapping_add(at.offset.into());
        memories[usize::from(at.shared)].words(address, count, at.alignment.into())
    }
}
