//! The ranks after the first, which train and keep their own clients.

use std::path::Path;

use serde_bytes::ByteBuf;

use super::{Cluster, Command, Reply, records};
use crate::base::{Error, Result};
use crate::experiment::Setup;
use crate::round::Simulation;
use crate::round::checkpoint::Record;
use crate::run::Identity;

impl Cluster {
    /// On any other rank than 0, works until the leader is done. The leader reports its failures.
    pub fn follow(mut self, setup: &Setup, mut simulation: Simulation) {
        match self.admit(setup, &mut simulation) {
            Ok(budget) if !self.is_leader() => {
                self.serve(|command| {
                    self.obey(command, setup, &mut simulation, budget).map_err(|error| error.to_string())
                });
                self.failure = None;
            }
            Ok(_) => {}
            Err(error) => self.fail(error),
        }
    }

    /// In place of [`follow`](Self::follow), has the leader end the job with that reason.
    pub fn fail(mut self, reason: impl ToString) {
        self.failure = Some(reason.to_string());
    }

    pub(super) fn serve(&self, mut obey: impl FnMut(Command) -> Result<Reply, String>) {
        let (world, mut bytes) = (&self.world, Vec::new());
        loop {
            world.meet();
            world.broadcast_bytes(&mut bytes);
            let reply = match world.decode(&bytes) {
                Command::Stop => return,
                command => world.encode(&obey(command)),
            };
            world.meet();
            world.send_to_root(&reply);
        }
    }

    fn obey(
        &self,
        command: Command,
        setup: &Setup,
        simulation: &mut Simulation,
        budget: u64,
    ) -> Result<Reply> {
        let mut reply = Reply::default();
        match command {
            Command::Greet(leader) => {
                if let Some(objection) = Identity::of(setup)?.objection(&leader)? {
                    return Err(Error::custom(format!("it has read another run than rank 0: {objection}")));
                }
            }
            Command::Open { folder, saved } => {
                let owns = |client| self.owns(client);
                simulation.store.open(
                    Path::new(&folder),
                    self.world.rank,
                    budget,
                    &records(&saved)?,
                    owns,
                )?;
            }
            Command::Train { round, cohort, dropout } => {
                self.world.broadcast(&mut simulation.model);
                self.world.broadcast(&mut simulation.server_state);
                reply.outcomes = simulation.train(round, &self.own_part(&cohort), dropout)?;
                (reply.sums, reply.held) = (simulation.updates.sums_in_use(), simulation.updates.take_held());
            }
            Command::Reduce { sums } => self.reduce(&mut simulation.updates, sums)?,
            Command::Save => reply.records = ByteBuf::from(Record::encode(&simulation.store.save()?)),
            Command::Committed { saved } => simulation.store.committed(&records(&saved)?),
            Command::Stop => {}
        }
        Ok(reply)
    }
}
