//! A device's side of a fleet, on a host.

mod budget;

use std::fs;
use std::path::{Path, PathBuf};

use budget::{HostNoise, Terms};
use fedkern::link::{Action, Cache, Channel, Client, Device, Status, Store};
use fedkern::{ClientRule, Simd, Training, Turn, Vector};

use super::flash::{GEOMETRY, HostFlash};
use super::id::unique_number;
use super::{DeviceId, DeviceKey, MAX_FRAME_LEN, Notes, Transport};
use crate::base::{Error, Result, disk};
use crate::experiment::Setup;
use crate::model::FineTuning;
use crate::model::SavedModel;
use crate::model::learner::{Learner, NetworkLearner, Rows};

const ID_FILE: &str = "id";
const STATE_FILE: &str = "state.bin";
const OWN_MODEL_FILE: &str = "personal.safetensors";
/// After this long without an answer, the user is told.
const SILENCE_MS: u64 = 15_000;
const WINDOW: u8 = 16;
const LONGEST_SLEEP_MS: u32 = 5_000;

type Random = fn(&mut [u8; 32]) -> Result<(), i32>;

/// One client, which runs the kernel's [`Client`] on its rows: what `fedkern join` does.
///
/// If its experiment has `where = "device"` under `[privacy]`, it has a [budget](fedkern::link::Budget): as many uploads
/// as that has `rounds`, each with at least its noise. Else it adds whatever noise its coordinator asks for.
#[derive(Debug)]
pub struct Join<'a> {
    setup: &'a Setup,
    client: Option<u32>,
    id: DeviceId,
    state: Option<PathBuf>,
    key: Option<DeviceKey>,
    terms: Option<Terms>,
}

/// What a client has once the run is over.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Joined {
    /// The run's result. Any personal layers hold their starting weights.
    pub model: SavedModel,
    /// The same with this client's personal layers, and fine-tuned, if the experiment has either.
    pub own_model: Option<SavedModel>,
}

/// What a run left in a client's trainer, and the turn after its last.
struct Ending {
    weights: Vec<f32>,
    next_turn: Turn,
}

impl<'a> Join<'a> {
    /// The experiment's `client` of that number, or else one that holds all of the setup's training rows.
    ///
    /// Its state is kept in the folder `state`, or else in memory. Without an `id` it takes its client's, or one that
    /// it makes once and keeps in that folder.
    pub fn new(
        setup: &'a Setup,
        client: Option<u32>,
        id: Option<DeviceId>,
        state: Option<&Path>,
    ) -> Result<Self> {
        super::serve::check_algorithm(setup.experiment())?;
        super::setup::check_model(&setup.network().model())?;
        if let Some(client) =
            client.filter(|&client| !setup.clients().holders().any(|other| other == client as usize))
        {
            let count = setup.clients().len();
            return Err(Error::fleet(format_args!(
                "no client {client} holds rows; the experiment has {count}, from 0"
            )));
        }
        state.map_or(Ok(()), |folder| fs::create_dir_all(folder).map_err(Error::file("create", folder)))?;
        let id = match (id.or(client.map(DeviceId::of_client)), state) {
            (Some(id), _) => id,
            (None, Some(folder)) => kept_id(folder)?,
            (None, None) => {
                return Err(Error::fleet(
                    "a device needs an id, a client number, or a folder to keep a new id in",
                ));
            }
        };
        let state = state.map(|folder| folder.join(STATE_FILE));
        Ok(Self { setup, client, id, state, key: None, terms: Terms::of(setup) })
    }

    /// Allows that many uploads in all, in place of the experiment's `rounds`. Those that the folder of its state has
    /// counted, in any run, are among them.
    pub fn budget(self, uploads: u32) -> Result<Self> {
        let Some(terms) = self.terms else {
            let reason =
                "must be \"device\" for a budget, since only noise that the device adds can be counted on";
            return Err(Error::setting("privacy.where", reason));
        };
        Ok(Self { terms: Some(Terms { uploads, ..terms }), ..self })
    }

    /// Seals its link with that key. It then takes nothing that is not sealed, and only a sealed refusal ends it.
    pub fn sealed(self, key: DeviceKey) -> Result<Self> {
        if let Some(other) = key.id().filter(|&other| other != self.id) {
            return Err(Error::fleet(format_args!(
                "the key is that of the device {other}, but this is {}",
                self.id
            )));
        }
        Ok(Self { key: Some(key), ..self })
    }

    /// Its id.
    pub fn id(&self) -> DeviceId {
        self.id
    }

    /// [`finish`](Self::finish), for the run's result alone.
    pub fn run(&self, transport: &mut dyn Transport, notes: Notes) -> Result<SavedModel> {
        Ok(self.finish(transport, notes)?.model)
    }

    /// Takes part until the run is over, and then fine-tunes if the experiment has `[personalize]`. It also writes the
    /// models to the folder of its state. It waits for a coordinator that is away.
    pub fn finish(&self, transport: &mut dyn Transport, notes: Notes) -> Result<Joined> {
        let Ending { mut weights, next_turn } =
            self.drive(transport, &notes, false)?.ok_or_else(|| Error::link("the run gave no result"))?;
        let network = self.setup.network();
        let shared_len = network.model().shared_len();
        let common = [&weights[..shared_len], &network.weights()[shared_len..]].concat();
        let model = self.save(SavedModel::FILE, &common)?;
        if !self.setup.has_personal_weights() && self.setup.fine_tuning().is_none() {
            return Ok(Joined { model, own_model: None });
        }
        self.fine_tune(&mut weights, next_turn)?;
        Ok(Joined { model, own_model: Some(self.save(OWN_MODEL_FILE, &weights)?) })
    }

    /// Leaves the run for good.
    pub fn retire(&self, transport: &mut dyn Transport, notes: Notes) -> Result<()> {
        self.drive(transport, &notes, true).map(drop)
    }

    fn rows(&self) -> Rows<'a> {
        let data = &self.setup.data().train;
        self.client
            .map_or(Rows::all(data), |client| Rows::new(data, self.setup.clients().rows(client as usize)))
    }

    fn save(&self, name: &str, weights: &[f32]) -> Result<SavedModel> {
        let model = self.setup.saved_model(weights)?;
        if let Some(state) = &self.state {
            disk::replace(&state.with_file_name(name), &model.to_bytes()?)?;
        }
        Ok(model)
    }

    fn fine_tune(&self, weights: &mut [f32], turn: Turn) -> Result<()> {
        let Some(tuning) = self.setup.fine_tuning() else { return Ok(()) };
        tuning.run(Simd::best(), turn, self.rows(), weights)?;
        if weights.iter().all(|weight| weight.is_finite()) {
            return Ok(());
        }
        Err(Error::setting("personalize.lr", "is too high: fine-tuning left weights that are not finite"))
    }

    fn silence_note(&self) -> String {
        let hint = if self.key.is_some() { ", and one of release 0.1 answers no sealed device" } else { "" };
        format!("no coordinator answers; it may be away or on another topic{hint}; still trying")
    }

    /// Gives nothing if it retires.
    fn drive(&self, transport: &mut dyn Transport, notes: &Notes, retire: bool) -> Result<Option<Ending>> {
        let device = Device::new(self.id.0, self.setup.fingerprint())
            .window(WINDOW)
            .longest_sleep(LONGEST_SLEEP_MS)
            .boot(unique_number() as u32);
        let device = self.client.map_or(device, |client| device.client(client));
        let Some(DeviceKey { key, .. }) = &self.key else {
            return self.take_part(Client::new(device)?, transport, notes, retire);
        };
        self.take_part(Client::sealed(device, key.clone(), random)?, transport, notes, retire)
    }

    fn take_part(
        &self,
        mut client: Client<impl Channel>,
        transport: &mut dyn Transport,
        notes: &Notes,
        retire: bool,
    ) -> Result<Option<Ending>> {
        let Self { setup, id, .. } = self;
        let network = setup.network();
        let mut rows = self.rows();
        // With these a device can follow any batch, clip and algorithm that the coordinator may choose.
        let learner = NetworkLearner::new(network.clone(), setup.training()?)?;
        let training: Training = learner.training().corrected(true).buffered(true);
        let training = training.micro_batch(training.rows_at_once());
        // The same goes for balanced class weights, if the loss has classes.
        let balanced = training.balanced(true);
        let has_classes =
            balanced.check().and(balanced.check_classes(network.model().output_shape().len())).is_ok();
        let mut memory = Vec::new();
        let mut trainer =
            learner.trainer(Simd::best(), if has_classes { balanced } else { training }, &mut memory)?;
        trainer.set_training(training)?;

        // No rule stores more than a sparse one.
        let rule = ClientRule::FEDAVG.sparse(1);
        let parts = Client::stored_parts_for(&network.model(), &training.keep_state(true), &rule);
        let len = u32::try_from(GEOMETRY.region_len(&parts))
            .map_err(|_| Error::fleet("a client's state must fit in 4 GiB"))?;
        let folder = self.state.as_deref().and_then(Path::parent);
        let mut noise = HostNoise::open(self.terms.filter(|_| !retire), folder, &**notes)?;
        let flash = HostFlash::of_store(len, self.state.clone())?;
        let region = flash.region();
        // Under a budget it must not find a residual that was kept back without noise.
        let tag = self.terms.is_some().into();
        let mut store = Store::open(flash, region, setup.fingerprint(), tag)?;
        if retire {
            client.retire();
        }

        let mut frame = vec![0; MAX_FRAME_LEN.into()];
        let mut result = None;
        let mut failure = None;
        // What repeats at each try is said once, until something else has happened.
        let mut last_note = String::new();
        let mut note = |text: String| {
            if text != last_note {
                notes(&text);
                last_note = text;
            }
        };
        let mut unanswered_since = None;
        loop {
            client.set_frame_len(transport.longest_frame().min(MAX_FRAME_LEN))?;
            let now = transport.now();
            let poll = |cache: &mut dyn Cache| client.poll(now, &mut trainer, &mut rows, cache, &mut frame);
            let action = match noise.with(&mut store, poll) {
                // A coordinator can choose settings that only some rows fail under, and must not see it stop.
                Err(error) if self.terms.is_some() => {
                    note(format!("{error}; going on"));
                    continue;
                }
                // The next polls decline the round, so that the coordinator does not wait.
                Err(error) if failure.is_none() => {
                    failure = Some(error);
                    continue;
                }
                action => action?,
            };
            if let Some(error) = failure.take_if(|_| matches!(action, Action::Sleep { .. })) {
                return Err(error.into());
            }
            match action {
                Action::Send { len } => {
                    let now = transport.now();
                    if now.saturating_sub(*unanswered_since.get_or_insert(now)) >= SILENCE_MS {
                        note(self.silence_note());
                    }
                    transport.send(&frame[..len])?
                }
                // It has said goodbye, or the coordinator has left.
                Action::Sleep { .. } if result.is_some() => return Ok(result),
                Action::Listen { until } | Action::Sleep { until } => {
                    if let Some(packet) = transport.receive(until)? {
                        unanswered_since = None;
                        client.receive(transport.now(), &packet.frame, &mut trainer);
                    }
                }
                Action::Finished { rounds } => {
                    let mut weights = vec![0.0; network.weights().len()];
                    trainer.read(Vector::Weights, 0, &mut weights)?;
                    let client = client.number().unwrap_or_default();
                    let next_turn = FineTuning::turn(setup.experiment().seed, rounds, client);
                    result = Some(Ending { weights, next_turn });
                }
                Action::Accepted { round } => note(format!("the update of round {round} was accepted")),
                Action::StateLost => {
                    note("the optimiser's kept state is lost, and starts again from zero".into())
                }
                Action::PersonalLost => note(
                    "the personal layers are lost, and start again from the model's starting weights".into(),
                ),
                Action::ResidualLost => {
                    note("what sparse uploads had kept back is lost, and starts again from zero".into())
                }
                action @ (Action::BudgetSpent | Action::TooLittleNoise) => {
                    self.terms.iter().for_each(|terms| note(terms.reason(action)))
                }
                Action::StoreFailed => {
                    note("the state could not be saved, so this round does without it".into())
                }
                Action::OutOfSaves => note("this round was tried too often, and is declined".into()),
                Action::OldRound { round, .. } => {
                    note(format!("round {round} is older than one that this device has had, and is declined"))
                }
                Action::Unverified(status) => {
                    note(format!("an unsealed answer says that {status}; trying again"))
                }
                Action::Refused(Status::Retired) if retire => return Ok(None),
                Action::Refused(status @ (Status::Late | Status::Rejected)) => notes(status.summary()),
                Action::Refused(status) => {
                    return Err(Error::link(format_args!("the coordinator refused {id}: {status}")));
                }
                _ => {}
            }
        }
    }
}

fn random(bytes: &mut [u8; 32]) -> Result<(), i32> {
    getrandom::fill(bytes).map_err(|error| error.raw_os_error().unwrap_or(-1))
}

fn kept_id(folder: &Path) -> Result<DeviceId> {
    let path = folder.join(ID_FILE);
    if !path.exists() {
        disk::replace(&path, format!("{}\n", DeviceId::random()).as_bytes())?;
        disk::sync_folder(folder)?;
    }
    let text = fs::read_to_string(&path).map_err(Error::file("read", &path))?;
    text.parse().map_err(|reason| Error::fleet(format_args!("{}: {reason}", path.display())))
}
