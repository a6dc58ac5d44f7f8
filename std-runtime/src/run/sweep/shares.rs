//! Shares the host's threads and memory among runs. Runs side by side wait for nobody, so they are preferred to more
//! threads for each.

use crate::base::budget::usable;
use crate::base::{Device, Machine, Options};

/// Each run holds several files open, and a process may often have only 1,024.
const MAX_RUNS_AT_ONCE: usize = 64;

/// What a run can use.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Appetite {
    /// Its memory on one thread.
    pub bytes: u64,
    pub bytes_per_further_thread: u64,
    /// More threads than this would have no client to train.
    pub most_threads: usize,
}

impl Appetite {
    fn bytes_on(&self, threads: usize) -> u64 {
        self.bytes.saturating_add(self.bytes_per_further_thread.saturating_mul(threads as u64 - 1))
    }
}

/// What the runs under way have been given.
#[derive(Debug)]
pub(super) struct Shares {
    threads: usize,
    bytes: u64,
    most_runs: usize,
    taken_threads: usize,
    taken_bytes: u64,
    runs: usize,
}

impl Shares {
    pub fn new(options: &Options, machine: Machine) -> Self {
        // The needs are estimates, and the sweep holds the data besides.
        let bytes = usable(machine).map_or(u64::MAX, |bytes| bytes / 4 * 3);
        let most_runs = if options.device == Device::Cpu { MAX_RUNS_AT_ONCE } else { 1 };
        Self { threads: options.threads.get(), bytes, most_runs, taken_threads: 0, taken_bytes: 0, runs: 0 }
    }

    /// The threads for the first of that many `waiting` runs, if it may start now. One run always may.
    pub fn admit(&mut self, appetite: Appetite, waiting: usize) -> Option<usize> {
        let free_threads = self.threads - self.taken_threads;
        let most_runs = waiting.min(free_threads).min(self.most_runs - self.runs);
        let fits = |runs: usize, threads| {
            appetite.bytes_on(threads).saturating_mul(runs as u64) <= self.free_bytes()
        };
        let threads_among = |runs: usize| free_threads.div_ceil(runs).min(appetite.most_threads);
        let threads = match (1..=most_runs).rfind(|&runs| fits(runs, threads_among(runs))) {
            Some(runs) => threads_among(runs),
            None if self.runs == 0 => (1..=threads_among(1)).rfind(|&threads| fits(1, threads)).unwrap_or(1),
            None => return None,
        };
        self.take(appetite, threads);
        Some(threads)
    }

    /// The threads that a run has from now on, if it has been given at least half as many again from idle ones.
    pub fn widen(&mut self, appetite: Appetite, threads: usize) -> Option<usize> {
        let fair = self.threads.div_ceil(self.runs);
        let wider = fair.min(threads + self.threads - self.taken_threads).min(appetite.most_threads);
        if 2 * wider < 3 * threads
            || appetite.bytes_on(wider) - appetite.bytes_on(threads) > self.free_bytes()
        {
            return None;
        }
        self.give_back(appetite, threads);
        self.take(appetite, wider);
        Some(wider)
    }

    pub fn give_back(&mut self, appetite: Appetite, threads: usize) {
        self.taken_threads -= threads;
        self.taken_bytes = self.taken_bytes.saturating_sub(appetite.bytes_on(threads));
        self.runs -= 1;
    }

    fn take(&mut self, appetite: Appetite, threads: usize) {
        self.taken_threads += threads;
        self.taken_bytes = self.taken_bytes.saturating_add(appetite.bytes_on(threads));
        self.runs += 1;
    }

    fn free_bytes(&self) -> u64 {
        self.bytes.saturating_sub(self.taken_bytes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SMALL: Appetite = Appetite { bytes: 10, bytes_per_further_thread: 1, most_threads: 100 };

    /// Eight threads, and 750 bytes to share.
    fn host() -> Shares {
        let options = Options { threads: 8.try_into().unwrap(), ..Options::default() };
        Shares::new(&options, Machine { limit: None, free: Some(1000) })
    }

    fn first_wave(appetite: Appetite, runs: usize) -> Vec<usize> {
        let mut shares = host();
        (1..=runs).rev().map_while(|waiting| shares.admit(appetite, waiting)).collect()
    }

    #[test]
    fn as_many_runs_start_as_fit_and_they_share_all_threads() {
        assert_eq!(first_wave(SMALL, 20), [1; 8]);
        assert_eq!(first_wave(SMALL, 3), [3, 3, 2]);
        assert_eq!(first_wave(Appetite { most_threads: 2, ..SMALL }, 3), [2, 2, 2]);
        assert_eq!(first_wave(Appetite { bytes: 300, ..SMALL }, 20), [4, 4]);
        assert_eq!(first_wave(Appetite { bytes: 747, ..SMALL }, 20), [4]);
        assert_eq!(first_wave(Appetite { bytes: 900, ..SMALL }, 20), [1]);
    }

    #[test]
    fn the_last_runs_take_the_threads_of_those_that_have_ended() {
        let mut shares = host();
        (1..=8).rev().for_each(|waiting| assert_eq!(shares.admit(SMALL, waiting), Some(1)));
        assert_eq!(shares.widen(SMALL, 1), None);
        (0..6).for_each(|_| shares.give_back(SMALL, 1));
        assert_eq!([1, 4, 1].map(|threads| shares.widen(SMALL, threads)), [Some(4), None, Some(4)]);
        shares.give_back(SMALL, 4);
        assert_eq!(shares.widen(SMALL, 4), Some(8));
    }
}
