//! `clients.csv`: what each client holds, and how the final model does on it.

use std::fmt::{Display, Write};

use super::{AcceptedFile, Folder};
use crate::base::inert;
use crate::base::{Error, Result};
use crate::data::Dataset;
use crate::data::partition::Partition;
use crate::experiment::{AlgorithmName, Setup};
use crate::model::learner::Score;

pub(crate) const FILE: &str = "clients.csv";
pub(crate) const CLASS_PREFIX: &str = "class_";
pub(crate) const TARGET_COLUMNS: [&str; 2] = ["target_mean", "target_std"];

/// Writes the file, given each client's score.
pub(crate) fn write(folder: &Folder, setup: &Setup, scores: &[Score]) -> Result<()> {
    let rounds = rounds_accepted(folder, setup.clients().len())?;
    let table = table(setup, &rounds, scores).map_err(Error::file("write", &folder.file(FILE)))?;
    folder.write(FILE, &table)
}

/// From the file, which also has the rounds before a resume.
fn rounds_accepted(folder: &Folder, clients: usize) -> Result<Vec<u32>> {
    let mut rounds = vec![0; clients];
    AcceptedFile::read(&folder.file(AcceptedFile::NAME), |[_, client, _]| {
        *rounds.get_mut(client as usize).ok_or_else(|| format!("there is no client {client}"))? += 1;
        Ok(())
    })?;
    Ok(rounds)
}

fn table(setup: &Setup, rounds: &[u32], scores: &[Score]) -> csv::Result<Vec<u8>> {
    let (train, classes, names) = (&setup.data().train, &setup.data().classes, names(setup));
    let mut out = Cells { writer: csv::Writer::from_writer(Vec::new()), cell: String::new() };
    out.put(["client"].into_iter().chain(names.map(|_| "name")).chain(["samples", "rounds"]))?;
    match train.classes() {
        Some(_) => out.put(classes.iter().map(|label| inert(&format!("{CLASS_PREFIX}{label}"))))?,
        None => out.put(TARGET_COLUMNS)?,
    }
    out.writer.write_record(["loss"])?;

    let mut counts = vec![0_u32; classes.len()];
    for (client, (&rounds, score)) in rounds.iter().zip(scores).enumerate() {
        let rows = setup.clients().rows(client);
        out.put([client])?;
        out.put(names.map(|names| inert(&names[client])))?;
        out.put([rows.len(), rounds as usize])?;
        if let Some(classes) = train.classes() {
            counts.fill(0);
            rows.iter().for_each(|&row| counts[classes[row as usize] as usize] += 1);
            out.put(&counts)?;
        } else if rows.is_empty() {
            out.put(["", ""])?;
        } else {
            out.put(first_target_moments(train, rows))?;
        }
        let loss = if rows.is_empty() { String::new() } else { format!("{:?}", score.loss()) };
        out.writer.write_record([loss])?;
    }
    out.writer.into_inner().map_err(|error| error.into_error().into())
}

/// What the data calls each client.
fn names(setup: &Setup) -> Option<&[String]> {
    let experiment = setup.experiment();
    let are_owners =
        experiment.partition() == Partition::ByColumn && experiment.algorithm.name != AlgorithmName::Central;
    setup.data().train.owner_names().filter(|_| are_owners)
}

/// The mean and the population deviation.
fn first_target_moments(data: &Dataset, rows: &[u32]) -> [f32; 2] {
    let mut target = vec![0.0; data.target_width()];
    let mut mean_of = |term: &dyn Fn(f64) -> f64| {
        let terms = rows.iter().map(|&row| {
            data.target(row as usize, &mut target);
            term(target[0].into())
        });
        terms.sum::<f64>() / rows.len() as f64
    };
    let mean = mean_of(&|value| value);
    [mean as f32, mean_of(&|value| (value - mean) * (value - mean)).sqrt() as f32]
}

/// Writes cells without an allocation for each.
struct Cells {
    writer: csv::Writer<Vec<u8>>,
    cell: String,
}

impl Cells {
    fn put(&mut self, cells: impl IntoIterator<Item: Display>) -> csv::Result<()> {
        cells.into_iter().try_for_each(|cell| {
            self.cell.clear();
            write!(self.cell, "{cell}").map_err(std::io::Error::other)?;
            self.writer.write_field(&self.cell)
        })
    }
}
