//! Tries every combination as far as its first round, so that no bad one is found hours into a sweep.

use std::collections::HashMap;
use std::fs;
use std::num::NonZeroUsize;
use std::path::Path;

use indexmap::IndexMap;

use super::Load;
use super::grid::Combination;
use super::member::Member;
use super::readings::Reading;
use super::shares::Appetite;
use crate::base::budget::usable;
use crate::base::{Error, Machine, Options, Result, kind_of_note};
use crate::experiment::Setup;
use crate::report::compare::SweepMark;
use crate::round::{Simulation, checkpoint};
use crate::run::{Choice, Need, study_note};

/// The runs of a sweep, which are known to be able to start.
#[derive(Debug)]
pub(super) struct Checked {
    pub members: Vec<Member>,
    pub readings: Vec<Reading>,
    pub notes: Vec<String>,
}

/// It writes nothing.
pub(super) fn check(
    combinations: Vec<Combination>,
    load: &Load,
    folder: &Path,
    options: &Options,
) -> Result<Checked> {
    let mut readings = Vec::new();
    let mut members = Vec::new();
    for Combination { name, case, over, overrides } in combinations {
        let folder = folder.join(&name);
        let experiment =
            load(&Vec::from_iter(overrides.iter().map(String::as_str))).map_err(in_run(&name))?;
        let experiment = experiment.resumed_in(&folder);
        let reading = Reading::find(&mut readings, &experiment).map_err(in_run(&name))?;
        let mark = SweepMark { case, over, ..SweepMark::default() };
        members.push(Member {
            name,
            folder,
            experiment,
            mark,
            reading,
            appetite: Appetite::default(),
            original: None,
        });
    }

    let machine = Machine::read();
    // Rows past a quarter of the memory are read again when their runs are due.
    let mut room = usable(machine).map_or(u64::MAX, |bytes| bytes / 4);
    let mut notes = Notes::default();
    let mut twins = HashMap::<String, Vec<usize>>::new();
    for (place, reading) in readings.iter().enumerate() {
        let mut bytes = 0;
        for (index, member) in members.iter_mut().enumerate().filter(|(_, member)| member.reading == place) {
            let setup = reading.setup(&member.experiment).map_err(in_run(&member.name))?;
            Choice::new(&setup).map_err(in_run(&member.name))?;
            member.check_folder(&setup)?;
            let simulation = on_one_thread(&setup, options).map_err(in_run(&member.name))?;
            notes.add(&member.name, setup.notes().into_iter().chain(study_note(&simulation)));
            member.appetite =
                appetite(member, &setup, simulation, options, machine).map_err(in_run(&member.name))?;
            twins.entry(setup.experiment().to_toml()?).or_default().push(index);
            let data = setup.data();
            let sets = [&data.train].into_iter().chain(&data.test).chain(&data.validation);
            bytes = sets.map(|set| set.bytes() as u64).sum();
        }
        if bytes > room && place > 0 && reading.can_be_repeated() {
            reading.release();
        } else {
            room = room.saturating_sub(bytes);
        }
    }

    number(&mut members, folder);
    twins.into_values().for_each(|twins| choose_original(&mut members, &twins));
    let notes = notes.sentences(members.len()).chain(note_on_copies(&members)).collect();
    Ok(Checked { members, readings, notes })
}

fn in_run<E: Into<Error>>(name: &str) -> impl FnOnce(E) -> Error {
    move |cause| Error::Sweep { run: name.into(), cause: Box::new(cause.into()) }
}

fn on_one_thread(setup: &Setup, options: &Options) -> Result<Simulation> {
    setup.simulation()?.options(Options { threads: NonZeroUsize::MIN, ..options.clone() }).build()
}

/// What the run can use of the host, unless it does not fit there even alone.
fn appetite(
    member: &Member,
    setup: &Setup,
    mut simulation: Simulation,
    options: &Options,
    machine: Machine,
) -> Result<Appetite> {
    let least = Need::of(setup, &simulation)?;
    let state = least.grant(&mut simulation, machine)?;
    if member.earlier_summary().is_none() {
        least.fit_on_disk(&member.folder.join(checkpoint::FOLDER))?;
    }
    simulation.options.threads = options.threads;
    let most = Need::of(setup, &simulation)?;
    let further_threads = most.threads.saturating_sub(1);
    Ok(Appetite {
        bytes: least.fixed.saturating_add(state).saturating_add(least.prefix_budget(machine)),
        bytes_per_further_thread: most.fixed.saturating_sub(least.fixed).div_ceil(further_threads.max(1)),
        most_threads: 1 + further_threads as usize,
    })
}

/// Runs keep their numbers, and new ones come after all that the folder has.
fn number(members: &mut [Member], folder: &Path) {
    let number_in = |folder: &Path| Some(SweepMark::read(folder).ok()??.number);
    let children = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut last = children.filter_map(|child| number_in(&child.path())).max().unwrap_or(0);
    for member in members {
        member.mark.number = number_in(&member.folder).unwrap_or_else(|| {
            last = last.saturating_add(1);
            last
        });
    }
}

/// Of combinations that are the same run, one is trained: the first, unless another has begun.
fn choose_original(members: &mut [Member], twins: &[usize]) {
    let original = twins.iter().copied().find(|&twin| members[twin].has_checkpoint()).unwrap_or(twins[0]);
    for &twin in twins {
        if twin != original && !members[twin].has_checkpoint() {
            members[twin].original = Some(original);
            members[twin].mark.copy_of = Some(members[original].name.clone());
        }
    }
}

fn note_on_copies(members: &[Member]) -> Option<String> {
    let mut copies = members.iter().filter_map(|member| Some((&member.name, member.mark.copy_of.as_ref()?)));
    let (copy, original) = copies.next()?;
    let others = match copies.count() {
        0 => String::new(),
        count => format!(", and likewise for {count} more"),
    };
    Some(format!("{copy} is the same run as {original}, so it gets a copy of its results{others}"))
}

/// The runs' notes, each once. Those that differ only in their figures, as from seed to seed, count as one.
#[derive(Default)]
struct Notes(IndexMap<String, Note>);

struct Note {
    first_run: String,
    /// What the first run had of this kind.
    sentences: Vec<String>,
    runs: usize,
    is_same_in_all: bool,
}

impl Notes {
    fn add(&mut self, run: &str, notes: impl Iterator<Item = String>) {
        let mut kinds = IndexMap::<String, Vec<String>>::new();
        for note in notes {
            kinds.entry(kind_of_note(&note)).or_default().push(note);
        }
        for (kind, sentences) in kinds {
            let first = || Note {
                first_run: run.into(),
                sentences: sentences.clone(),
                runs: 0,
                is_same_in_all: true,
            };
            let note = self.0.entry(kind).or_insert_with(first);
            note.runs += 1;
            note.is_same_in_all &= note.sentences == sentences;
        }
    }

    /// Each says which runs it is about, unless that is all of them.
    fn sentences(self, all: usize) -> impl Iterator<Item = String> {
        self.0.into_values().flat_map(move |Note { first_run, sentences, runs, is_same_in_all }| {
            let scope = match runs {
                _ if runs == all && is_same_in_all => String::new(),
                1 => format!(" (in {first_run})"),
                _ if is_same_in_all => format!(" (in {runs} of {all} runs)"),
                _ => format!(" (in {first_run}, and with other figures in {} more)", runs - 1),
            };
            sentences.into_iter().map(move |sentence| sentence + &scope)
        })
    }
}
