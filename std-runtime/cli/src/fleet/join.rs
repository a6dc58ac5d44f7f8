//! `join`.

use std::path::PathBuf;

use fedkern_runtime::Setup;
use fedkern_runtime::fleet::{DeviceId, DeviceKey, Join};

use super::broker::{BrokerArguments, Role};
use super::notes;
use crate::experiment::ExperimentArguments;
use crate::failure::{BadInput, Failure, print, tell, tell_notes};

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
    /// The last level of its topics [default: the user, the certificate's common name, or else the id]
    #[arg(long)]
    gateway: Option<String>,
    /// Where to keep its id, its state and its count of uploads, and to write the run's model [default: nowhere]
    #[arg(long, value_name = "DIR")]
    state: Option<PathBuf>,
    /// 32 hexadecimal digits [default: from --key-file or --client, or else a new one that --state keeps]
    #[arg(long)]
    id: Option<DeviceId>,
    /// Seal the link with this device's own key, from `fedkern key --key-file FLEET_KEY --id ID`
    #[arg(long, value_name = "FILE")]
    key_file: Option<PathBuf>,
    /// With privacy.where = "device": the most uploads, over all runs that --state has counted [default: rounds]
    #[arg(long, value_name = "N")]
    budget: Option<u32>,
    /// Leave the run for good
    #[arg(long)]
    retire: bool,
}

pub fn join(arguments: JoinArguments) -> Result<(), Failure> {
    let JoinArguments { client, mqtt, broker, state, .. } = &arguments;
    let key = arguments.key_file.as_deref().map(DeviceKey::read).transpose().or_bad_input()?;
    let mut experiment = arguments.experiment.load()?;
    if experiment.attack.take().is_some() {
        tell(format_args!("note: [attack] has no effect on join, which is an honest client"));
    }
    let setup = if client.is_some() { Setup::new(experiment) } else { Setup::for_device(experiment) }
        .or_bad_input()?;
    tell_notes(setup.notes());
    let id = arguments.id.or(key.as_ref().and_then(DeviceKey::id));
    let mut join = Join::new(&setup, *client, id, state.as_deref()).or_bad_input()?;
    if let Some(key) = key {
        join = join.sealed(key).or_bad_input()?;
    }
    if let Some(uploads) = arguments.budget {
        join = join.budget(uploads).or_bad_input()?;
    }
    let gateway = match &arguments.gateway {
        Some(name) => name.clone(),
        None => broker.identity(mqtt)?.unwrap_or_else(|| join.id().to_string()),
    };
    let mut transport = broker.connect(mqtt, Role::Gateway(&gateway))?;
    tell(format_args!("note: this is {}, through {gateway:?}", join.id()));
    if arguments.retire {
        join.retire(&mut *transport, notes())?;
        tell(format_args!("note: {} is no member of the run now", join.id()));
        return Ok(());
    }
    let joined = join.finish(&mut *transport, notes())?;
    let digest = joined.model.network.digest()?;
    let own_digest = joined.own_model.map(|own| own.network.digest()).transpose()?;
    print(|out| {
        writeln!(out, "digest           {digest:016x}")?;
        own_digest.map_or(Ok(()), |digest| writeln!(out, "personal_digest  {digest:016x}"))
    })
}
