//! The `fedkern` command. It parses, calls the runtime, and prints.

mod cluster;
mod compare;
mod export;
mod failure;
mod init;
mod join;
mod link;
mod memory;
mod plan;
mod predict;
mod resume;
mod run;
mod serve;

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Args, Parser, Subcommand};
use failure::{BadInput, Failure};
use fedkern_runtime::experiment::Experiment;
use fedkern_runtime::{Options, Size};

/// Federated training that fits on a microcontroller: what you simulate is what you ship.
#[derive(Parser)]
#[command(name = "fedkern", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Run(run::Arguments),
    Init(init::Arguments),
    Plan(plan::Arguments),
    Compare(compare::Arguments),
    Predict(predict::Arguments),
    Export(export::Arguments),
    Serve(serve::Arguments),
    Join(join::Arguments),
}

/// An experiment, as the commands that take one name it.
#[derive(Args)]
struct ExperimentArguments {
    /// An experiment file [default: FedDyn on the embedded digits]
    experiment: Option<PathBuf>,
    /// Change a key, as in --set local.lr=0.05
    #[arg(long = "set", value_name = "KEY=VALUE")]
    overrides: Vec<String>,
}

impl ExperimentArguments {
    fn load(&self) -> Result<Experiment, Failure> {
        let overrides = Vec::from_iter(self.overrides.iter().map(String::as_str));
        match &self.experiment {
            Some(path) => Experiment::load(path, &overrides),
            None => Experiment::builtin(&overrides),
        }
        .or_bad_input()
    }
}

/// How much of the host a simulation may take.
#[derive(Args)]
struct HostArguments {
    /// Threads to train on [default: all cores]
    #[arg(long, value_name = "N")]
    threads: Option<NonZeroUsize>,
    /// Memory for client state and then a frozen prefix's outputs, such as 512MiB. Other state goes to disk [default: half of what is free]
    #[arg(long, value_name = "SIZE")]
    state_memory: Option<Size>,
}

impl HostArguments {
    fn options(&self) -> Options {
        let mut options = Options::default();
        options.threads = self.threads.unwrap_or(options.threads);
        options.state_memory = self.state_memory;
        options
    }
}

fn main() -> ExitCode {
    let cli = match Cli::try_parse() {
        // clap quotes a bad argument whole.
        Err(error) if error.use_stderr() && error.to_string().len() > failure::MESSAGE_BYTES => {
            return Failure::bad_input(error.to_string().trim_start_matches("error: ")).report();
        }
        parsed => parsed.unwrap_or_else(|error| error.exit()),
    };
    let outcome = match cli.command {
        Command::Run(arguments) => run::run(arguments),
        Command::Init(arguments) => init::run(arguments),
        Command::Plan(arguments) => plan::run(arguments),
        Command::Compare(arguments) => compare::run(arguments),
        Command::Predict(arguments) => predict::run(arguments),
        Command::Export(arguments) => export::run(arguments),
        Command::Serve(arguments) => serve::run(arguments),
        Command::Join(arguments) => join::run(arguments),
    };
    outcome.map_or_else(Failure::report, |()| ExitCode::SUCCESS)
}
