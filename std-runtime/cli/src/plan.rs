use fedkern_runtime::Setup;
use fedkern_runtime::fedkern::link::Geometry;
use fedkern_runtime::plan::Plan;

use crate::failure::{BadInput, Failure, print, tell_notes};
use crate::{ExperimentArguments, HostArguments};

/// Print what an experiment takes on a device, on the wire and on the host, without training
#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    experiment: ExperimentArguments,
    #[command(flatten)]
    host: HostArguments,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// The bytes that the device's flash writes together
    #[arg(long, value_name = "BYTES", default_value_t = 4)]
    flash_word: u32,
    /// The bytes that it erases together
    #[arg(long, value_name = "BYTES", default_value_t = 4096)]
    flash_page: u32,
}

pub fn run(Arguments { experiment, host, json, flash_word, flash_page }: Arguments) -> Result<(), Failure> {
    let setup = Setup::new(experiment.load()?).or_bad_input()?;
    tell_notes(setup.notes());
    let plan = Plan::new(&setup, Geometry::new(flash_word, flash_page), &host.options()).or_bad_input()?;
    print(|out| out.write_all(if json { plan.to_json() } else { plan.to_string() }.as_bytes()))
}
