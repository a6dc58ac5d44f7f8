//! The command that scores a run's model: `evaluate`.

use std::path::PathBuf;

use fedkern_runtime::data::Source;
use fedkern_runtime::output::Evaluation;
use fedkern_runtime::{Options, SavedModel};

use crate::failure::{BadInput, Failure, print, tell_notes};

/// Score a run's model on labelled data: in all, for each class and for each client
#[derive(clap::Args)]
pub struct Arguments {
    /// A run's folder, whose [data] keys say how DATA is read, or a model file
    run: PathBuf,
    /// Files, or a quoted pattern such as 'rec/{client}/{label}_*.csv'
    #[arg(required = true)]
    data: Vec<PathBuf>,
    /// The labels, if they are in a file of their own
    #[arg(long, value_name = "FILE")]
    labels: Option<PathBuf>,
    /// Each row's client, if they are in a file of their own
    #[arg(long, value_name = "FILE")]
    clients: Option<PathBuf>,
    /// Read DATA otherwise than the run read its own, as in data.label=activity
    #[arg(long = "set", value_name = "data.KEY=VALUE")]
    overrides: Vec<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn evaluate(Arguments { run, data, labels, clients, overrides, json }: Arguments) -> Result<(), Failure> {
    let model = SavedModel::open(&run).or_bad_input()?;
    let overrides = Vec::from_iter(overrides.iter().map(String::as_str));
    let mut source = Evaluation::source(&model, &run, Source::list(data), &overrides).or_bad_input()?;
    source.train_labels = labels.or(source.train_labels);
    source.train_clients = clients.or(source.train_clients);
    let evaluation = Evaluation::new(&model, &source, &Options::default()).or_bad_input()?;
    tell_notes(&evaluation.notes);
    let text = if json { evaluation.scores.to_json() } else { evaluation.scores.to_string() };
    print(|out| out.write_all(text.as_bytes()))
}
