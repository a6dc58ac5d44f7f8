//! Starts each run when the host has room for it, and follows them all until they end.

use std::collections::VecDeque;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::sync::mpsc::{self, Sender};
use std::thread::{self, Scope};
use std::time::{Duration, Instant};

use super::member::{Controls, Member};
use super::shares::Shares;
use super::{Ended, Progress, Sweep};
use crate::base::{Error, Machine, Result};
use crate::folder::Summary;

/// How often progress is told, and the stop flag is read.
const TICK: Duration = Duration::from_millis(100);
/// To take more threads a run stops and resumes, which costs about what its start did. So it must have this many times
/// as long to go.
const WIDENING_PAYBACK: u32 = 8;

/// What a main thread has, on which `fedkern run` trains. Other threads get a quarter of it by default.
const STACK_BYTES: usize = 8 << 20;

/// A run under way.
struct Running {
    index: usize,
    controls: Arc<Controls>,
    started: Instant,
    /// When it was first seen to have done a round on its present threads, and which.
    first_seen: Option<(Instant, u32)>,
}

impl Running {
    fn round(&self) -> u32 {
        self.controls.round.load(Ordering::Relaxed)
    }

    fn threads(&self) -> usize {
        self.controls.threads.load(Ordering::SeqCst)
    }

    /// Whether enough of its `rounds` are left for more threads to pay.
    fn has_long_to_go(&mut self, rounds: u32) -> bool {
        let round = self.round();
        if round == 0 || self.controls.pause.load(Ordering::SeqCst) {
            return false;
        }
        let (since, first_round) = *self.first_seen.get_or_insert((Instant::now(), round));
        let Some(pace) = since.elapsed().checked_div(round.saturating_sub(first_round)) else { return false };
        pace.saturating_mul(rounds.saturating_sub(round))
            > (since - self.started).max(TICK) * WIDENING_PAYBACK
    }
}

struct Schedule<'a> {
    sweep: &'a Sweep,
    members: &'a [Member],
    watch: &'a mut dyn FnMut(&Progress),
    shares: Shares,
    waiting: VecDeque<usize>,
    running: Vec<Running>,
    /// For each member.
    ended: Vec<Option<Ended>>,
    /// For each reading, the runs that still have to be trained on it.
    readers: Vec<usize>,
}

/// The runs that ended, in the grid's order. They are all of them, unless the sweep was stopped.
pub(super) fn run(sweep: &Sweep, watch: &mut dyn FnMut(&Progress)) -> Vec<Ended> {
    let members = &sweep.checked.members[..];
    let mut schedule = Schedule {
        sweep,
        members,
        watch,
        shares: Shares::new(&sweep.options, Machine::read()),
        waiting: VecDeque::new(),
        running: Vec::new(),
        ended: members.iter().map(|_| None).collect(),
        readers: vec![0; sweep.checked.readings.len()],
    };
    schedule.take_stock();
    let (sender, receiver) = mpsc::channel();
    thread::scope(|scope| {
        loop {
            if sweep.stop.load(Ordering::SeqCst) {
                schedule.waiting.clear();
                schedule.running.iter().for_each(|run| run.controls.pause.store(true, Ordering::SeqCst));
            }
            schedule.start_runs(scope, &sender);
            if schedule.running.is_empty() {
                break;
            }
            schedule.widen_runs();
            schedule.tell(None);
            if let Ok((index, summary)) = receiver.recv_timeout(TICK) {
                schedule.collect(index, summary);
            }
        }
    });
    schedule.ended.into_iter().flatten().collect()
}

impl<'a> Schedule<'a> {
    /// Tells of the runs that had ended before, and queues the others.
    fn take_stock(&mut self) {
        let members = self.members;
        for (index, member) in members.iter().enumerate() {
            if let Some(summary) = member.earlier_summary() {
                let summary = member.write_mark().map(|()| summary);
                self.record(index, Ended { is_from_before: true, ..member.ended(summary) });
            }
        }
        for (index, member) in members.iter().enumerate().filter(|(_, member)| member.original.is_none()) {
            if self.ended[index].is_some() {
                self.make_copies(index);
            } else {
                self.waiting.push_back(index);
                self.readers[member.reading] += 1;
            }
        }
        // Runs that read alike go together, so that their rows can be given up after them.
        self.waiting.make_contiguous().sort_by_key(|&index| members[index].reading);
        (0..self.readers.len()).for_each(|reading| self.release_if_unread(reading));
    }

    fn start_runs<'scope>(
        &mut self,
        scope: &'scope Scope<'scope, '_>,
        sender: &Sender<(usize, Result<Summary>)>,
    ) where
        'a: 'scope,
    {
        let Sweep { checked, options, stop, .. } = self.sweep;
        while let Some(&index) = self.waiting.front()
            && let Some(threads) = self.shares.admit(self.members[index].appetite, self.waiting.len())
        {
            self.waiting.pop_front();
            let member = &checked.members[index];
            let controls = Arc::new(Controls { threads: threads.into(), ..Controls::default() });
            self.running.push(Running {
                index,
                controls: controls.clone(),
                started: Instant::now(),
                first_seen: None,
            });
            let sender = sender.clone();
            let work = move || {
                let train = || member.train(&checked.readings[member.reading], options, &controls, stop);
                // A thread that ended without a word would be waited for without end.
                let summary = panic::catch_unwind(AssertUnwindSafe(train));
                let _ = sender.send((index, summary.unwrap_or_else(|_| Err(Error::custom("it panicked")))));
            };
            if let Err(cause) = thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, work) {
                self.collect(index, Err(Error::threads(cause)));
            }
        }
    }

    /// Gives the threads that no waiting run can take to those that have long to go.
    fn widen_runs(&mut self) {
        for run in &mut self.running {
            let member = &self.members[run.index];
            if run.has_long_to_go(member.experiment.rounds)
                && let Some(threads) = self.shares.widen(member.appetite, run.threads())
            {
                run.controls.threads.store(threads, Ordering::SeqCst);
                run.controls.pause.store(true, Ordering::SeqCst);
                run.started = Instant::now();
                run.first_seen = None;
            }
        }
    }

    fn collect(&mut self, index: usize, summary: Result<Summary>) {
        let member = &self.members[index];
        for run in self.running.extract_if(.., |run| run.index == index) {
            self.shares.give_back(member.appetite, run.threads());
        }
        self.readers[member.reading] -= 1;
        self.release_if_unread(member.reading);
        if !matches!(summary, Err(Error::Stopped { .. })) {
            self.record(index, member.ended(summary));
            self.make_copies(index);
        }
    }

    fn make_copies(&mut self, original: usize) {
        let members = self.members;
        for (index, member) in members.iter().enumerate() {
            if member.original == Some(original) && self.ended[index].is_none() {
                self.record(index, member.ended(member.copy(&members[original])));
            }
        }
    }

    fn release_if_unread(&self, reading: usize) {
        if self.readers[reading] == 0 {
            self.sweep.checked.readings[reading].release();
        }
    }

    fn record(&mut self, index: usize, ended: Ended) {
        self.ended[index] = Some(ended);
        self.tell(Some(index));
    }

    fn tell(&mut self, just_ended: Option<usize>) {
        let mut progress = Progress {
            runs: self.members.len(),
            ended: 0,
            under_way: self.running.len(),
            rounds: 0,
            rounds_done: self.running.iter().map(|run| u64::from(run.round())).sum(),
            just_ended: just_ended.and_then(|index| self.ended[index].as_ref()),
        };
        for (member, ended) in self.members.iter().zip(&self.ended) {
            progress.ended += usize::from(ended.is_some());
            if member.original.is_none() && !ended.as_ref().is_some_and(|ended| ended.is_from_before) {
                let rounds = u64::from(member.experiment.rounds);
                progress.rounds += rounds;
                progress.rounds_done += if ended.is_some() { rounds } else { 0 };
            }
        }
        (self.watch)(&progress);
    }
}
