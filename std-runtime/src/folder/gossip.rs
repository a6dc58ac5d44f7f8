//! `nodes.csv` and `contacts.csv`, which only gossip writes.

use super::Folder;
use super::log::Log;
use crate::base::Result;
use crate::data::Dataset;
use crate::round::Simulation;

pub(crate) const NODES: &str = "nodes.csv";
pub(crate) const CONTACTS: &str = "contacts.csv";
pub(super) const NODES_HEADER: &str = "round,client,train_loss,test_loss";

/// Evaluates every node after that round, and adds their rows.
pub(crate) fn append_nodes(
    log: &mut Log,
    round: u32,
    simulation: &mut Simulation,
    test: Option<&Dataset>,
) -> Result<()> {
    for node in simulation.evaluate_nodes(test)? {
        let test_loss = node.test.map(|score| score.loss().to_string()).unwrap_or_default();
        log.unwritten.extend(format!("{round},{},{},{test_loss}\n", node.client, node.train.loss()).bytes());
    }
    Ok(())
}

pub(crate) fn write_contacts(folder: &Folder, simulation: &Simulation) -> Result<()> {
    let rows = simulation.contacts().into_iter().map(|((a, b), contacts)| format!("{a},{b},{contacts}\n"));
    folder.write(CONTACTS, format!("a,b,contacts\n{}", String::from_iter(rows)).as_bytes())
}
