//! Spreads a simulation's clients over MPI ranks.
//!
//! Rank 0 leads: it runs the round loop and writes the folder. The others follow its commands. Every command but the
//! last gets a reply from every rank, and a failure is such a reply, so no rank is ever left waiting.

mod follower;
mod leader;
mod world;

use std::ffi::OsString;
use std::num::NonZeroUsize;
use std::{fmt, fs, thread};

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use world::World;

use crate::base::{Device, Error, Machine, Result};
use crate::experiment::{AlgorithmName, Setup};
use crate::round::algorithm::Updates;
use crate::round::checkpoint::Record;
use crate::round::{Outcome, Simulation};
use crate::run::{Identity, Need, prefix_bytes};

/// This process's place among the ranks that `mpirun` started. Client k and its state belong to rank k mod N.
///
/// Every rank builds the same [`Setup`] and [`Simulation`]. The results are those of one process, bit for bit.
///
/// ```no_run
/// use fedkern_runtime::simulation::Cluster;
/// use fedkern_runtime::{Run, Setup, experiment::Experiment};
///
/// let cluster = Cluster::join()?;
/// let setup = Setup::new(Experiment::builtin(&[])?)?;
/// let simulation = setup.simulation()?.build()?;
/// if cluster.is_leader() {
///     Run::new(&setup, cluster.lead(&setup, simulation)?, None)?.finish(|_, _| {})?;
/// } else {
///     cluster.follow(&setup, simulation);
/// }
/// # Ok::<(), fedkern_runtime::Error>(())
/// ```
pub struct Cluster {
    world: World,
    /// The ranks on this machine, and those of them that may run on the same cores.
    on_machine: usize,
    on_cores: usize,
    /// What a follower answers with, if it is dropped before it was told to stop.
    failure: Option<String>,
}

#[derive(Serialize, Deserialize)]
enum Command {
    /// Check that this is the run that you have read too.
    Greet(Identity),
    /// Take your share of these records, in this checkpoint's folder.
    Open {
        folder: OsString,
        saved: ByteBuf,
    },
    /// Train your share of this cohort. The model and the server's state follow.
    Train {
        round: u32,
        cohort: Vec<u32>,
        dropout: f64,
    },
    /// Add that many sums to the leader's.
    Reduce {
        sums: usize,
    },
    /// Put your records on the disk.
    Save,
    /// A checkpoint of these records is safe.
    Committed {
        saved: ByteBuf,
    },
    Stop,
}

/// A follower's share of what was asked for.
#[derive(Default, Serialize, Deserialize)]
struct Reply {
    outcomes: Vec<Outcome>,
    sums: usize,
    held: Vec<(u32, Vec<f32>)>,
    records: ByteBuf,
}

impl Cluster {
    /// Starts MPI, which a process can do once. Without `mpirun` it is the only rank.
    pub fn join() -> Result<Self> {
        let world = World::join()?;
        let machine = mpi::environment::processor_name().unwrap_or_default();
        let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
        let cores = status.lines().find(|line| line.starts_with("Cpus_allowed:")).unwrap_or_default();
        let (on_machine, on_cores) = (world.count_alike(&machine), world.count_alike(&(machine + cores)));
        Ok(Self { world, on_machine, on_cores, failure: Some("it ended before the run began".into()) })
    }

    /// Whether this is rank 0, which must [`lead`](Self::lead). The others [`follow`](Self::follow).
    pub fn is_leader(&self) -> bool {
        self.world.rank == 0
    }

    /// This rank's share of the cores that it may run on.
    pub fn threads(&self) -> NonZeroUsize {
        let cores = thread::available_parallelism().map_or(1, NonZeroUsize::get);
        NonZeroUsize::new(cores / self.on_cores).unwrap_or(NonZeroUsize::MIN)
    }

    fn owns(&self, client: u32) -> bool {
        client % self.world.size == self.world.rank
    }

    fn own_part(&self, cohort: &[u32]) -> Vec<u32> {
        cohort.iter().copied().filter(|&client| self.owns(client)).collect()
    }

    /// Adds every rank's first `sums` to the leader's. They are whole numbers, so no order changes a bit.
    fn reduce(&self, updates: &mut Updates, sums: usize) -> Result<()> {
        for number in 0..sums {
            updates.sum(number)?.reduce(|words| self.world.add_at_root(words));
        }
        Ok(())
    }

    /// Refuses what cannot be spread, and [grants](Need::grant) this rank its memory.
    fn admit(&self, setup: &Setup, simulation: &mut Simulation) -> Result<u64> {
        let refuse = |what: &str| Err(Error::setting("--mpi", what));
        if simulation.is_gossip() {
            return refuse("gossip cannot be distributed, since its nodes read each other's models");
        }
        if setup.experiment().algorithm.name == AlgorithmName::Central {
            return refuse(
                "central training cannot be distributed, with or without a pipeline: it has one client",
            );
        }
        if simulation.options.device != Device::Cpu {
            return refuse(&format!("ranks train on their cores, not on {}", simulation.options.device));
        }
        let mut need = Need::of(setup, simulation)?;
        let own = self.own_part(&simulation.federation.holders);
        need.state = need.state.min(own.len() as u64 * 4 * simulation.record_len() as u64);
        need.prefix =
            need.prefix.min(prefix_bytes(setup, simulation, own.iter().map(|&client| client as usize)));
        need.grant(simulation, Machine::read().shared(self.on_machine as u64))
    }
}

fn records(bytes: &[u8]) -> Result<Vec<Record>> {
    Record::decode(bytes).ok_or_else(|| Error::setting("--mpi", "a rank sent part of a client's record"))
}

impl Drop for Cluster {
    fn drop(&mut self) {
        if thread::panicking() {
            return;
        }
        if self.is_leader() {
            self.tell(&Command::Stop);
        } else if let Some(failure) = self.failure.take() {
            self.serve(|_| Err(failure.clone()));
        }
    }
}

impl fmt::Debug for Cluster {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "rank {} of {}", self.world.rank, self.world.size)
    }
}
