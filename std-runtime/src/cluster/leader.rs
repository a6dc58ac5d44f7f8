//! Rank 0: a back end that trains its own clients, and has the other ranks train theirs.

use std::path::{self, Path};

use serde_bytes::ByteBuf;

use super::{Cluster, Command, Reply};
use crate::base::{Error, Result};
use crate::experiment::Setup;
use crate::model::learner::{Learner, Rows, Score};
use crate::round::algorithm::Updates;
use crate::round::checkpoint::{Manifest, Record};
use crate::round::{Backend, ClientStore, Federation, Outcome, Round, Simulation};
use crate::run::Identity;

struct Leader {
    cluster: Cluster,
    local: Box<dyn Backend>,
}

impl Cluster {
    /// On rank 0, gives a simulation that trains on all ranks. They stop when it is dropped.
    pub fn lead(self, setup: &Setup, mut simulation: Simulation) -> Result<Simulation> {
        if !self.is_leader() {
            return Err(Error::setting("--mpi", "only rank 0 can lead"));
        }
        simulation.options.state_memory = Some(crate::base::Size(self.admit(setup, &mut simulation)?));
        self.ask(&Command::Greet(Identity::of(setup)?), || Ok(()))?;
        Ok(simulation.wrap_backend(|local| Leader { cluster: self, local }))
    }

    pub(super) fn tell(&self, command: &Command) {
        self.world.meet();
        self.world.broadcast_bytes(&mut self.world.encode(command));
    }

    /// Does its `own` part of a command while the others do theirs, and hears them all out even if one fails.
    fn ask<T>(&self, command: &Command, own: impl FnOnce() -> Result<T>) -> Result<(T, Vec<Reply>)> {
        self.tell(command);
        let own = own();
        self.world.meet();
        let reply = |rank| {
            let reply: Result<Reply, String> = self.world.decode(&self.world.receive_from(rank));
            reply.map_err(|reason| Error::Rank { rank, reason })
        };
        let replies = Vec::from_iter((1..self.world.size).map(reply));
        Ok((own?, replies.into_iter().collect::<Result<_>>()?))
    }
}

impl Backend for Leader {
    fn train(&mut self, round: &Round, cohort: &[u32], updates: &mut Updates) -> Result<Vec<Outcome>> {
        let Self { cluster, local } = self;
        let command =
            Command::Train { round: round.server.round, cohort: cohort.into(), dropout: round.dropout };
        let (mut outcomes, replies) = cluster.ask(&command, || {
            for vector in [round.server.model, round.server.state] {
                cluster.world.broadcast(&mut vector.to_owned());
            }
            local.train(round, &cluster.own_part(cohort), updates)
        })?;
        let mut sums = 0;
        for reply in replies {
            sums = reply.sums.max(sums);
            outcomes.extend(reply.outcomes);
            reply.held.into_iter().for_each(|(client, vector)| updates.hold(client, vector));
        }
        cluster.ask(&Command::Reduce { sums }, || cluster.reduce(updates, sums))?;
        Ok(outcomes)
    }

    fn evaluate(&mut self, learner: &dyn Learner, weights: &[f32], rows: Rows) -> Result<Score> {
        self.local.evaluate(learner, weights, rows)
    }

    fn evaluate_clients(&mut self, federation: &Federation, weights: &[f32]) -> Result<Vec<Score>> {
        self.local.evaluate_clients(federation, weights)
    }

    fn ranks(&self) -> Option<u32> {
        Some(self.cluster.world.size)
    }

    fn write_back(&mut self, _store: &ClientStore) -> Result<()> {
        Err(Error::setting("--mpi", "a client's state stays with the rank that owns it"))
    }

    fn open_store(
        &mut self,
        store: &mut ClientStore,
        folder: &Path,
        budget: u64,
        saved: &[Record],
    ) -> Result<()> {
        let absolute = path::absolute(folder).map_err(Error::file("read", folder))?;
        let command = Command::Open { folder: absolute.into(), saved: ByteBuf::from(Record::encode(saved)) };
        self.cluster
            .ask(&command, || store.open(folder, 0, budget, saved, |client| self.cluster.owns(client)))?;
        Ok(())
    }

    fn save(&mut self, store: &mut ClientStore, _manifest: &mut Manifest) -> Result<Vec<Record>> {
        let (mut records, replies) = self.cluster.ask(&Command::Save, || store.save())?;
        for reply in replies {
            records.extend(super::records(&reply.records)?);
        }
        records.sort_unstable_by_key(|record| record.client);
        Ok(records)
    }

    fn committed(&mut self, store: &mut ClientStore, saved: &[Record]) -> Result<()> {
        self.cluster.ask(&Command::Committed { saved: ByteBuf::from(Record::encode(saved)) }, || {
            store.committed(saved);
            store.remove_unused(self.cluster.world.size, saved)
        })?;
        Ok(())
    }
}
