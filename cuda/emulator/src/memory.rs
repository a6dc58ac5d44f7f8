//! Memory that remembers who last touched each word.
//!
//! Threads run one after another here, so a race would never show in the results. It is found from the stamps.

use crate::Fault;

/// Tells which accesses a card would have finished before the running thread's.
///
/// Stamps rise: one for each launch, and one for each thread between two barriers.
#[derive(Clone, Copy)]
pub struct Clock {
    pub now: u64,
    pub launch: u64,
    pub block: u64,
    /// The first stamp since the block's last barrier.
    pub phase: u64,
}

impl Clock {
    /// Whether that access is another thread's, with neither a barrier nor a launch's end between.
    fn races_with(&self, stamp: u64) -> bool {
        stamp >= self.launch && stamp != self.now && !(self.block..self.phase).contains(&stamp)
    }
}

#[derive(Clone, Copy, Default)]
pub struct Word {
    value: u32,
    /// The last block that has loaded it, by its stamp's low bits.
    fetcher: u32,
    writer: u64,
    reader: u64,
}

impl Word {
    const HOST: u64 = 1;

    pub fn from_host(value: u32) -> Self {
        Self { value, writer: Self::HOST, ..Self::default() }
    }

    pub fn value(&self) -> Result<u32, Fault> {
        if self.writer == 0 { Err("read of unwritten memory".into()) } else { Ok(self.value) }
    }

    /// A read-only load may come from a stale cache, so its word must not change during the whole launch.
    pub fn load(&mut self, clock: &Clock, read_only: bool) -> Result<u32, Fault> {
        if clock.races_with(self.writer) || read_only && self.writer >= clock.launch {
            return Err("race: read of a word that was written with nothing to order the two".into());
        }
        if !clock.races_with(self.reader) {
            self.reader = if read_only { clock.launch } else { clock.now };
        }
        self.value()
    }

    /// Whether this is the running block's first load of it, which no cache of a multiprocessor could spare.
    pub fn fetch(&mut self, clock: &Clock) -> bool {
        std::mem::replace(&mut self.fetcher, clock.block as u32) != clock.block as u32
    }

    pub fn store(&mut self, clock: &Clock, value: u32) -> Result<(), Fault> {
        if clock.races_with(self.writer) || clock.races_with(self.reader) {
            return Err("race: write of a word that was used with nothing to order the two".into());
        }
        (self.value, self.writer) = (value, clock.now);
        Ok(())
    }

    /// Atomic updates race with plain accesses, but not with each other: they all bear the launch's stamp.
    pub fn store_atomic(&mut self, clock: &Clock, value: u32) -> Result<(), Fault> {
        self.store(&Clock { now: clock.launch, ..*clock }, value)
    }
}

/// Allocations that lie far apart, so that no stray index reaches from one into another.
pub struct Memory {
    /// An address is an allocation's number from 1, and then this many bits of offset.
    shift: u32,
    allocations: Vec<Vec<Word>>,
}

impl Memory {
    const SHARED_SHIFT: u32 = 24;

    pub const fn global() -> Self {
        Self { shift: 40, allocations: Vec::new() }
    }

    pub fn shared(variables: &[usize]) -> Self {
        let allocations = variables.iter().map(|&words| vec![Word::default(); words]).collect();
        Self { shift: Self::SHARED_SHIFT, allocations }
    }

    pub fn shared_address(variable: usize) -> u64 {
        (variable as u64 + 1) << Self::SHARED_SHIFT
    }

    pub fn allocate(&mut self, words: usize) -> u64 {
        self.allocations.push(vec![Word::default(); words]);
        (self.allocations.len() as u64) << self.shift
    }

    /// Gives the allocation's words. Its address is never used again, so a stale pointer is caught.
    pub fn free(&mut self, address: u64) -> Result<usize, Fault> {
        self.words(address, 1, 1 << self.shift)?;
        Ok(std::mem::take(&mut self.allocations[(address >> self.shift) as usize - 1]).len())
    }

    #[inline]
    pub fn words(&mut self, address: u64, count: usize, alignment: u64) -> Result<&mut [Word], Fault> {
        if address & (alignment - 1) != 0 {
            return Err(format!("misaligned: {address:#x} is not a multiple of {alignment}"));
        }
        let (number, first) = ((address >> self.shift) as usize, (address % (1 << self.shift)) as usize / 4);
        let allocation = self.allocations.get_mut(number.wrapping_sub(1)).map_or(&mut [][..], |words| words);
        let len = allocation.len();
        allocation.get_mut(first..first + count).ok_or_else(|| {
            format!("out of bounds: {count} from word {first} of {len}, at address {address:#x}")
        })
    }
}
