//! `serve`.

use std::path::PathBuf;
use std::time::Duration;

use fedkern_runtime::fleet::{DeviceList, Rules, Serve};
use fedkern_runtime::{Setup, Size};

use super::broker::{BrokerArguments, Role};
use super::key::FleetKeyArguments;
use super::notes;
use super::ports::PortArguments;
use crate::experiment::ExperimentArguments;
use crate::failure::{BadInput, Failure, tell, tell_notes};
use crate::resume::{FolderArguments, catch_stop};
use crate::run::{print_results, progress_bar, seconds, show_round};

/// Coordinate real devices, over serial ports or MQTT
#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("link").required(true).args(["serial", "mqtt"]))]
pub struct ServeArguments {
    #[command(flatten)]
    experiment: ExperimentArguments,
    #[command(flatten)]
    ports: PortArguments,
    /// The broker, as mqtt://HOST:PORT or mqtts://HOST:PORT
    #[arg(long, value_name = "URL")]
    mqtt: Option<String>,
    #[command(flatten)]
    broker: BrokerArguments,
    #[command(flatten)]
    keys: FleetKeyArguments,
    #[command(flatten)]
    folder: FolderArguments,
    /// How long a round waits for its clients
    #[arg(long, value_name = "SECONDS", value_parser = seconds, default_value = "600")]
    deadline: Duration,
    /// A round with fewer updates stays open, to whoever checks in [default: 1; in a private run 0, and no more]
    #[arg(long, value_name = "N")]
    min_answers: Option<usize>,
    /// Offer each round to whoever checks in, in place of the simulator's draw. A private run then claims no amplification
    #[arg(long)]
    first_come: bool,
    /// Start once this many devices have enrolled [default: one for each client, or all of --devices]
    #[arg(long, value_name = "N")]
    wait_for: Option<usize>,
    /// How long a device with nothing to do sleeps
    #[arg(long, value_name = "SECONDS", value_parser = seconds, default_value = "1")]
    check_in: Duration,
    /// How long the result waits for devices that have not fetched it
    #[arg(long, value_name = "SECONDS", value_parser = seconds, default_value = "60")]
    linger: Duration,
    /// Only these may take part: a CSV file with the column id, and any of client, gateway, retired and sealed
    #[arg(long, value_name = "FILE")]
    devices: Option<PathBuf>,
    /// Memory for the devices' states, such as 512MiB. The rest goes to disk [default: half of what is free]
    #[arg(long, value_name = "SIZE")]
    state_memory: Option<Size>,
}

pub fn serve(arguments: ServeArguments) -> Result<(), Failure> {
    let mut rules = Rules::default();
    rules.deadline = arguments.deadline;
    rules.check_in = arguments.check_in;
    rules.linger = arguments.linger;
    rules.first_come = arguments.first_come;
    rules.wait_for = arguments.wait_for;
    rules.state_memory = arguments.state_memory;
    rules.devices = arguments.devices.as_deref().map(DeviceList::read).transpose().or_bad_input()?;
    arguments.keys.apply(&mut rules)?;
    let experiment = arguments.folder.situate(arguments.experiment.load()?);
    let default_answers = if experiment.privacy.is_some() { 0 } else { rules.min_answers };
    rules.min_answers = arguments.min_answers.unwrap_or(default_answers);
    let setup = Setup::for_coordinator(experiment).or_bad_input()?;
    tell_notes(setup.notes());
    Serve::check(&setup, &rules).or_bad_input()?;

    let transport = match &arguments.mqtt {
        Some(url) => arguments.broker.connect(url, Role::Coordinator { has_keys: !rules.keys.is_empty() })?,
        None => arguments.ports.open()?,
    };
    let serve = match arguments.folder.out.as_deref() {
        Some(folder) if arguments.folder.resume => Serve::resume(&setup, rules, transport, notes(), folder),
        folder => Serve::new(&setup, rules, transport, notes(), folder),
    };
    let serve = serve.or_bad_input()?.stop_on(catch_stop("stopping; the open round is given up")?);
    arguments.folder.tell_start(serve.round(), setup.experiment().rounds);
    let folder = serve.folder();
    let bar = progress_bar(setup.experiment().rounds).with_position(serve.round().into());
    let outcome = serve.finish(|report, metrics| {
        let accepted = report.accepted().count();
        let asked = report.outcomes.len();
        bar.suspend(|| tell(format_args!("round {}: {accepted} of {asked} updates accepted", report.round)));
        show_round(&bar, report, metrics);
    });
    bar.finish_and_clear();
    print_results(&outcome?, &folder)
}
