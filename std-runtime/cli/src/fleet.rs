//! `serve` and `join`, and their transports as far as this build has them.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use fedkern_runtime::fleet::{DeviceId, DeviceList, Join, Notes, Rules, Serve, Transport};
use fedkern_runtime::{Setup, Size};

use crate::experiment::ExperimentArguments;
use crate::failure::{BadInput, Failure, print, tell, tell_notes};
use crate::resume::{FolderArguments, catch_stop};
use crate::run::{print_results, progress_bar, seconds, show_round};

/// Coordinate real devices, over serial ports or MQTT
#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("link").required(true).args(["serial", "mqtt"]))]
pub struct ServeArguments {
    #[command(flatten)]
    experiment: ExperimentArguments,
    /// The serial ports that devices, or their gateways, are on
    #[arg(long, value_name = "PORT", num_args = 1..)]
    serial: Vec<String>,
    /// The ports' speed
    #[arg(long, default_value = "115200")]
    baud: u32,
    /// The broker, as mqtt://HOST:PORT or mqtts://HOST:PORT
    #[arg(long, value_name = "URL")]
    mqtt: Option<String>,
    #[command(flatten)]
    broker: BrokerArguments,
    #[command(flatten)]
    folder: FolderArguments,
    /// How long a round waits for its clients
    #[arg(long, value_name = "SECONDS", value_parser = seconds, default_value = "600")]
    deadline: Duration,
    /// A round with fewer updates stays open, to whoever checks in
    #[arg(long, value_name = "N", default_value = "1")]
    min_answers: usize,
    /// Offer each round to whoever checks in, in place of the simulator's draw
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
    /// Only these may take part: a CSV file with the column id, and any of client, gateway and retired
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
    rules.min_answers = arguments.min_answers;
    rules.first_come = arguments.first_come;
    rules.wait_for = arguments.wait_for;
    rules.state_memory = arguments.state_memory;
    rules.devices = arguments.devices.as_deref().map(DeviceList::read).transpose().or_bad_input()?;
    let experiment = arguments.folder.situate(arguments.experiment.load()?);
    let setup = Setup::for_coordinator(experiment).or_bad_input()?;
    tell_notes(setup.notes());
    Serve::check(&setup, &rules).or_bad_input()?;

    let transport = match &arguments.mqtt {
        Some(url) => arguments.broker.connect(url, None)?,
        None => serial(&arguments.serial, arguments.baud)?,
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

/// Be a client of `fedkern serve`, on a Linux-class device
#[derive(clap::Args)]
pub struct JoinArguments {
    #[command(flatten)]
    experiment: ExperimentArguments,
    /// Be that client of the experiment, with its rows [default: hold all of data.train, under any number]
    #[arg(long, value_name = "K")]
    client: Option<u32>,
    /// The broker, as mqtt://HOST:PORT or mqtts://HOST:PORT
    #[arg(long, value_name = "URL")]
    mqtt: String,
    #[command(flatten)]
    broker: BrokerArguments,
    /// The last level of its topics [default: the user, or else the id]
    #[arg(long)]
    gateway: Option<String>,
    /// Where to keep its id and its state, and to write the run's model [default: nowhere]
    #[arg(long, value_name = "DIR")]
    state: Option<PathBuf>,
    /// 32 hexadecimal digits [default: from --client, or else a new one that --state keeps]
    #[arg(long)]
    id: Option<DeviceId>,
    /// Leave the run for good
    #[arg(long)]
    retire: bool,
}

pub fn join(arguments: JoinArguments) -> Result<(), Failure> {
    let JoinArguments { client, mqtt, broker, state, .. } = &arguments;
    let experiment = arguments.experiment.load()?;
    let setup = if client.is_some() { Setup::new(experiment) } else { Setup::for_device(experiment) }
        .or_bad_input()?;
    tell_notes(setup.notes());
    let join = Join::new(&setup, *client, arguments.id, state.as_deref()).or_bad_input()?;
    let gateway = arguments.gateway.clone().or(broker.user.clone()).unwrap_or_else(|| join.id().to_string());
    let mut transport = broker.connect(mqtt, Some(&gateway))?;
    tell(format_args!("note: this is {}, through {gateway:?}", join.id()));
    if arguments.retire {
        return Ok(join.retire(&mut *transport, notes())?);
    }
    let joined = join.finish(&mut *transport, notes())?;
    let digest = joined.model.network.digest()?;
    let own_digest = joined.own_model.map(|own| own.network.digest()).transpose()?;
    print(|out| {
        writeln!(out, "digest           {digest:016x}")?;
        own_digest.map_or(Ok(()), |digest| writeln!(out, "personal_digest  {digest:016x}"))
    })
}

#[derive(clap::Args)]
struct BrokerArguments {
    /// Log in to the broker, with the password in FEDKERN_MQTT_PASSWORD or in --password-file
    #[arg(long, value_name = "NAME", requires = "mqtt")]
    user: Option<String>,
    /// A file whose first line is the password
    #[arg(long, value_name = "FILE", requires = "user")]
    password_file: Option<PathBuf>,
    /// The authorities to trust for mqtts://, in PEM form [default: the system's]
    #[arg(long, value_name = "FILE", requires = "mqtt")]
    ca: Option<PathBuf>,
    /// What the topics start with
    #[arg(long, value_name = "PREFIX", default_value = "fedkern")]
    topic: String,
}

fn notes() -> Notes {
    Arc::new(|note| tell_notes([note]))
}

#[cfg(not(all(feature = "serial", feature = "mqtt")))]
fn missing(feature: &str) -> Failure {
    Failure::bad_input(format_args!("--{feature} needs a build with the Cargo feature `{feature}`"))
}

#[cfg(not(feature = "serial"))]
fn serial(_ports: &[String], _baud: u32) -> Result<Box<dyn Transport>, Failure> {
    Err(missing("serial"))
}

#[cfg(feature = "serial")]
fn serial(ports: &[String], baud: u32) -> Result<Box<dyn Transport>, Failure> {
    Ok(Box::new(fedkern_runtime::fleet::Serial::open(ports, baud, notes())?))
}

#[cfg(not(feature = "mqtt"))]
impl BrokerArguments {
    fn connect(&self, _url: &str, _gateway: Option<&str>) -> Result<Box<dyn Transport>, Failure> {
        Err(missing("mqtt"))
    }
}

#[cfg(feature = "mqtt")]
impl BrokerArguments {
    /// Connects as that gateway, or else as the coordinator.
    fn connect(&self, url: &str, gateway: Option<&str>) -> Result<Box<dyn Transport>, Failure> {
        use fedkern_runtime::fleet::{Broker, Mqtt};

        let mut broker = Broker::new(url).or_bad_input()?;
        broker.prefix = self.topic.clone();
        broker.authorities = self.ca.clone();
        if let Some(user) = &self.user {
            broker.login = Some((user.clone(), self.password()?));
        }
        let mqtt = match gateway {
            Some(name) => Mqtt::gateway(&broker, name, notes()),
            None => Mqtt::coordinator(&broker, notes()),
        };
        Ok(Box::new(mqtt.or_bad_input()?))
    }

    /// Never an argument, which other users of the machine could read.
    fn password(&self) -> Result<String, Failure> {
        let Some(path) = &self.password_file else {
            return std::env::var("FEDKERN_MQTT_PASSWORD").map_err(|_| {
                Failure::bad_input("--user needs --password-file, or a password in FEDKERN_MQTT_PASSWORD")
            });
        };
        let text = std::fs::read_to_string(path)
            .map_err(|cause| Failure::bad_input(format_args!("cannot read {}: {cause}", path.display())))?;
        Ok(text.trim_start_matches('\u{feff}').lines().next().unwrap_or_default().into())
    }
}
