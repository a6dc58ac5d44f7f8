//! Starts or continues a run in its folder, and has Ctrl-C stop it at a checkpoint.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use fedkern_runtime::experiment::Experiment;
use fedkern_runtime::output::Replay;
use fedkern_runtime::{Run, Setup, Simulation};
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::flag;

use crate::failure::{BadInput, Failure, tell, tell_notes};

#[derive(clap::Args)]
pub struct FolderArguments {
    /// The output folder [default: a new one under runs/]
    #[arg(long, value_name = "DIR")]
    pub out: Option<PathBuf>,
    /// Continue the run in --out from its checkpoint, or start it. Only `rounds` may be raised
    #[arg(long, requires = "out")]
    pub resume: bool,
}

impl FolderArguments {
    /// The experiment, told of the folder that it resumes in, if it does.
    pub fn situate(&self, experiment: Experiment) -> Experiment {
        match &self.out {
            Some(folder) if self.resume => experiment.resumed_in(folder),
            _ => experiment,
        }
    }

    pub fn open<'a>(
        &self,
        setup: &'a Setup,
        simulation: Simulation,
        replay: Option<Replay>,
    ) -> Result<Run<'a>, Failure> {
        let run = match self.out.as_deref() {
            Some(folder) if self.resume => Run::resume(setup, simulation, folder, replay),
            folder => Run::new(setup, simulation, folder).map(|run| run.replaying(replay)),
        }
        .or_bad_input()?;
        let last_round = if run.is_finished() { run.round() } else { setup.experiment().rounds };
        self.tell_start(run.round(), last_round);
        tell_notes(run.notes());
        Ok(run.stop_on(catch_stop(
            "stopping after this round; Ctrl-C again ends the run without a new checkpoint",
        )?))
    }

    pub fn tell_start(&self, done: u32, rounds: u32) {
        match done {
            0 if self.resume => tell("note: there is no checkpoint, so the run starts at round 1"),
            0 => {}
            round if round == rounds => tell("note: the run has finished already"),
            round => tell(format_args!("note: resuming after round {round}")),
        }
    }
}

pub fn catch_stop(note: &'static str) -> Result<Arc<AtomicBool>, Failure> {
    stop_flag(note).map_err(|cause| match cause.kind() {
        io::ErrorKind::WouldBlock => Failure::bad_input("out of memory, or of threads; see `ulimit -a`"),
        _ => Failure::failed(format_args!("cannot catch Ctrl-C: {cause}")),
    })
}

/// Set by Ctrl-C, and by the signal with which a scheduler ends a job. A later Ctrl-C ends the process at once.
fn stop_flag(note: &'static str) -> io::Result<Arc<AtomicBool>> {
    const PAUSE: Duration = Duration::from_millis(500);
    let stop = Arc::new(AtomicBool::new(false));
    let is_told = Arc::new(AtomicBool::new(false));
    flag::register_conditional_default(SIGINT, is_told.clone())?;
    for signal in [SIGINT, SIGTERM] {
        flag::register(signal, stop.clone())?;
    }
    let watched = stop.clone();
    thread::Builder::new().spawn(move || {
        while !watched.load(Ordering::Relaxed) {
            thread::sleep(PAUSE);
        }
        // `timeout` and its like send one signal twice.
        thread::sleep(PAUSE);
        is_told.store(true, Ordering::Relaxed);
        tell(format_args!("note: {note}"));
    })?;
    Ok(stop)
}
