//! `clients.csv`, with what each client holds and how the saved model and its own do, and gossip's `contacts.csv`.

use super::{ACCEPTED_FILE, CONTACTS_FILE, Folder, read_accepted};
use crate::base::{Error, Result, inert};
use crate::data::partition::Partition;
use crate::data::{Data, Dataset};
use crate::experiment::{AlgorithmName, Setup};
use crate::model::learner::{Assessment, Score};
use crate::round::Simulation;

pub(crate) const FILE: &str = "clients.csv";
pub(crate) const CLASS_PREFIX: &str = "class_";
pub(crate) const TARGET_COLUMNS: [&str; 2] = ["target_mean", "target_std"];
/// Only a run with an attack has it.
pub(crate) const ATTACKER_COLUMN: &str = "attacker";
/// Only a regression has the last.
pub(crate) const PERSONAL_COLUMNS: [&str; 5] =
    ["test_samples", "personal_accuracy", "personal_macro_f1", "personal_loss", "personal_mae"];

pub(crate) fn write_contacts(folder: &Folder, simulation: &Simulation) -> Result<()> {
    let rows = simulation.contacts().into_iter().map(|((a, b), contacts)| format!("{a},{b},{contacts}\n"));
    folder.write(CONTACTS_FILE, format!("a,b,contacts\n{}", String::from_iter(rows)).as_bytes())
}

/// Writes `clients.csv`, given the saved model's score on each client's training rows, and perhaps how its own model
/// does on its held-out rows.
pub(crate) fn write(
    folder: &Folder,
    setup: &Setup,
    simulation: &Simulation,
    scores: &[Score],
    personal: Option<&[Assessment]>,
) -> Result<()> {
    // The file also has the rounds before a resume.
    let mut rounds = vec![0; setup.clients().len()];
    read_accepted(&folder.file(ACCEPTED_FILE), |[_, client, _]| {
        *rounds.get_mut(client as usize).ok_or_else(|| format!("there is no client {client}"))? += 1;
        Ok(())
    })?;
    folder.write(FILE, &table(setup, simulation, &rounds, scores, personal).map_err(Error::custom)?)
}

fn table(
    setup: &Setup,
    simulation: &Simulation,
    rounds: &[u32],
    scores: &[Score],
    personal: Option<&[Assessment]>,
) -> csv::Result<Vec<u8>> {
    let Data { train, classes, .. } = setup.data();
    let names = names(setup);
    let holding_columns = match train.classes() {
        Some(_) => classes.iter().map(|label| inert(&format!("{CLASS_PREFIX}{label}"))).collect(),
        None => TARGET_COLUMNS.map(String::from).to_vec(),
    };
    let personal_columns = match personal {
        Some(clients) if clients.iter().any(|client| client.score.mae().is_some()) => &PERSONAL_COLUMNS[..],
        Some(_) => &PERSONAL_COLUMNS[..PERSONAL_COLUMNS.len() - 1],
        None => &[],
    };
    // A list in a row takes a cell for each of its items, and so none if it is empty.
    let mut writer = csv::WriterBuilder::new().has_headers(false).from_writer(Vec::new());
    let name_column = names.map(|_| "name");
    let first_columns = ("client", name_column.as_slice(), "samples", "rounds");
    let attackers = simulation.federation.uplink.attackers.as_ref();
    let attacker_column = attackers.map(|_| ATTACKER_COLUMN);
    writer.serialize((
        first_columns,
        holding_columns,
        "loss",
        personal_columns,
        attacker_column.as_slice(),
    ))?;
    for (client, (rounds, score)) in rounds.iter().zip(scores).enumerate() {
        let rows = setup.clients().rows(client);
        let name = names.map(|names| inert(&names[client]));
        let start = (client, name.as_slice(), rows.len(), rounds);
        let own = personal.map(|clients| personal_cells(&clients[client])).unwrap_or_default();
        let attacker = attackers.map(|attackers| u8::from(attackers.has(client as u32)));
        let end = (cell(mean_loss(score)), &own[..personal_columns.len()], attacker.as_slice());
        if let Some(class_of_row) = train.classes() {
            let mut counts = vec![0_u32; classes.len()];
            rows.iter().for_each(|&row| counts[class_of_row[row as usize] as usize] += 1);
            writer.serialize((start, counts, end))?;
        } else if rows.is_empty() {
            writer.serialize((start, ["", ""], end))?;
        } else {
            let moments = first_target_moments(train, rows).map(|moment| moment.to_string());
            writer.serialize((start, moments, end))?;
        }
    }
    writer.into_inner().map_err(|error| error.into_error().into())
}

/// One for each of [`PERSONAL_COLUMNS`].
fn personal_cells(client: &Assessment) -> [String; 5] {
    let score = &client.score;
    [
        score.rows().to_string(),
        cell(score.accuracy()),
        cell(client.macro_f1()),
        cell(mean_loss(score)),
        cell(score.mae()),
    ]
}

fn mean_loss(score: &Score) -> Option<f64> {
    (score.rows() > 0).then(|| score.loss())
}

fn cell(figure: Option<f64>) -> String {
    figure.map(|figure| format!("{figure:?}")).unwrap_or_default()
}

/// What the data calls each client.
fn names(setup: &Setup) -> Option<&[String]> {
    let experiment = setup.experiment();
    let are_owners =
        experiment.partition() == Partition::ByColumn && experiment.algorithm.name != AlgorithmName::Central;
    setup.data().train.owner_names().filter(|_| are_owners)
}

/// The mean and the population deviation, in the original units.
fn first_target_moments(data: &Dataset, rows: &[u32]) -> [f32; 2] {
    let mut target = vec![0.0; data.target_width()];
    let mut mean_of = |term: &dyn Fn(f64) -> f64| {
        let terms = rows.iter().map(|&row| {
            data.target(row as usize, &mut target);
            if let Some(scaling) = data.target_scaling() {
                scaling.undo(&mut target);
            }
            term(target[0].into())
        });
        terms.sum::<f64>() / rows.len() as f64
    };
    let mean = mean_of(&|value| value);
    [mean as f32, mean_of(&|value| (value - mean) * (value - mean)).sqrt() as f32]
}
