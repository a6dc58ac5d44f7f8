//! Devices, their flash and the air between them and the coordinator, on a clock of their own.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};

use fedkern::link::{
    Action, Budget, Cache, Channel, Client, Device, Flash, Geometry, Part, Seal, Sealing, Store,
};
use fedkern::{ClientRule, Purpose, Samples, Simd, Stream, Trainer, Vector};

use crate::base::{Error, Result};
use crate::experiment::Setup;
use crate::fleet::{DeviceId, DeviceKey, Packet, Transport};
use crate::model::learner::Rows;

pub const PAGE: usize = 1024;
const GEOMETRY: Geometry = Geometry::new(8, PAGE as u32);
/// No test needs a day, so one that takes it is stuck.
const DAY: u64 = 24 * 3600 * 1000;

#[derive(Default)]
pub struct Chip {
    pub bytes: Vec<u8>,
    /// Every poll, frame taken, write and erase.
    pub steps: usize,
    /// The power fails at this step, halfway through if it is a write.
    pub fails_at: Option<usize>,
    /// A byte that is always 0x5a.
    pub stuck: Option<usize>,
    pub bytes_erased: usize,
    pub bytes_written: usize,
}

#[derive(Clone, Default)]
pub struct SharedChip(Arc<Mutex<Chip>>);

impl SharedChip {
    pub fn get(&self) -> MutexGuard<'_, Chip> {
        self.0.lock().unwrap()
    }

    fn has_failed(&self) -> bool {
        let chip = self.get();
        chip.fails_at.is_some_and(|step| chip.steps > step)
    }

    fn step(&self) -> bool {
        self.get().steps += 1;
        !self.has_failed()
    }

    fn change(&self, offset: u32, bytes: &[u8]) -> Result<(), i32> {
        let len = if self.step() { bytes.len() } else { bytes.len() / 2 };
        let chip = &mut *self.get();
        chip.bytes[offset as usize..][..len].copy_from_slice(&bytes[..len]);
        if let Some(stuck) = chip.stuck {
            chip.bytes[stuck] = 0x5a;
        }
        if len == bytes.len() { Ok(()) } else { Err(1) }
    }
}

impl Flash for SharedChip {
    fn geometry(&self) -> Geometry {
        GEOMETRY
    }

    fn read(&mut self, offset: u32, bytes: &mut [u8]) -> Result<(), i32> {
        bytes.copy_from_slice(&self.get().bytes[offset as usize..][..bytes.len()]);
        Ok(())
    }

    fn write(&mut self, offset: u32, bytes: &[u8]) -> Result<(), i32> {
        self.get().bytes_written += bytes.len();
        self.change(offset, bytes)
    }

    fn erase(&mut self, from: u32, to: u32) -> Result<(), i32> {
        self.get().bytes_erased += (to - from) as usize;
        self.change(from, &vec![0xff; (to - from) as usize])
    }
}

type Random = Box<dyn FnMut(&mut [u8; 32]) -> Result<(), i32> + Send>;

/// Lets plain and sealed boards have one type.
pub struct MaybeSealed(Option<Seal<Random>>);

impl Channel for MaybeSealed {
    fn sealing(&mut self) -> Option<&mut dyn Sealing> {
        self.0.as_mut()?.sealing()
    }
}

/// Rows that count how often they are read.
struct Counted {
    rows: Rows<'static>,
    len: usize,
    reads: usize,
    bad_read: Option<usize>,
}

impl Samples for Counted {
    fn len(&self) -> usize {
        self.len
    }

    fn read(&mut self, row: usize, features: &mut [f32], target: &mut [f32]) -> fedkern::Result<()> {
        self.reads += 1;
        if self.bad_read == Some(self.reads) {
            return Err(fedkern::Error::Sample { row, code: 5 });
        }
        self.rows.read(row, features, target)
    }
}

/// What the application does at an action, besides logging it.
pub type Application = Box<dyn FnMut(&mut Board, Action) + Send>;

pub struct Board {
    setup: &'static Setup,
    /// Whose rows it holds.
    pub number: u32,
    /// This and the key count from the next reset on.
    pub device: Device,
    pub key: Option<DeviceKey>,
    pub gateway: &'static str,
    pub chip: SharedChip,
    pub has_store: bool,
    /// The most uploads and the least noise, which count from the next reset on.
    pub budget: Option<(u32, f32)>,
    /// Where that is counted. If its power fails, so does the board's.
    pub budget_chip: SharedChip,
    /// How many of its rows it has, if not all.
    pub rows: Option<usize>,
    /// The read of a row that fails, counted within a poll.
    pub bad_read: Option<usize>,
    pub is_on: bool,
    pub declines: bool,
    pub application: Option<Application>,
    pub client: Client<MaybeSealed>,
    pub trainer: Trainer<'static>,
    store: Store<SharedChip>,
    open_budget: Option<Budget<SharedChip, Random>>,
    wake: u64,
    /// All but its frames, waits and steps of work.
    pub log: Vec<fedkern::Result<Action>>,
    /// The round and the digest of each model that it has had.
    pub models: Vec<(u32, u64)>,
    pub result: Option<u64>,
    /// How often it has begun to train.
    pub trainings: usize,
    /// The most rows read, bytes erased and bytes written in one poll.
    pub most_in_a_poll: [usize; 3],
}

impl Board {
    pub fn new(setup: &'static Setup, number: u32, frame_len: u16) -> Self {
        let device = Device::new(DeviceId::of_client(number).0, setup.fingerprint()).client(number);
        let device = device.frame_len(frame_len).window(8).timeout(100).longest_sleep(2000);
        // Any board has room for θ.
        let rule = setup.uplink.complete(ClientRule::FEDAVG).quantized(1, 0);
        let parts = Client::stored_parts_for(
            &setup.network().model(),
            &setup.experiment().training().unwrap(),
            &rule,
        );
        let chip = SharedChip::default();
        chip.get().bytes = vec![0xff; GEOMETRY.region_len(&parts) as usize];
        let (client, trainer, store) = boot(setup, device, None, &chip);
        let budget_chip = SharedChip::default();
        budget_chip.get().bytes = vec![0xff; GEOMETRY.budget_len() as usize];
        let budget = rule.noise().map(|noise| (setup.experiment().rounds, noise));
        Self {
            setup,
            number,
            device,
            key: None,
            gateway: "air",
            chip,
            has_store: true,
            budget,
            open_budget: open_budget(budget, &budget_chip),
            budget_chip,
            rows: None,
            bad_read: None,
            is_on: true,
            declines: false,
            application: None,
            client,
            trainer,
            store,
            wake: 0,
            log: Vec::new(),
            models: Vec::new(),
            result: None,
            trainings: 0,
            most_in_a_poll: [0; 3],
        }
    }

    /// Loses all that is not in its flash.
    pub fn reset(&mut self) {
        self.chip.get().fails_at = None;
        (self.client, self.trainer, self.store) =
            boot(self.setup, self.device, self.key.as_ref(), &self.chip);
        self.budget_chip.get().fails_at = None;
        self.open_budget = open_budget(self.budget, &self.budget_chip);
        self.wake = 0;
    }

    /// The uploads that its flash has counted.
    pub fn spent(&self) -> fedkern::Result<u32> {
        open_budget(Some((0, 1.0)), &self.budget_chip).unwrap().spent()
    }

    /// The round and the values of the correction state in its flash.
    pub fn cached(&mut self) -> Option<(u32, Vec<f32>)> {
        let mut state =
            vec![0.0; self.store.part_len(Part::CandidateCorrection).ok().filter(|&len| len > 0)?];
        self.store.read(Part::CandidateCorrection, 0, &mut state).ok()?;
        Some((self.store.record().ok()?.candidate_round, state))
    }

    pub fn saw(&self, action: Action) -> bool {
        self.log.contains(&Ok(action))
    }

    /// Runs until it waits, and gives the frames that it sent.
    fn run(&mut self, now: u64) -> Vec<Vec<u8>> {
        let mut sent = Vec::new();
        let mut frame = [0; 1024];
        let mut was_training = false;
        while self.chip.step() && !self.budget_chip.has_failed() {
            let action = self.poll(now, &mut frame);
            let is_training = action == Ok(Action::Trained);
            self.trainings += usize::from(is_training && !was_training);
            was_training = is_training;
            match action {
                Ok(Action::Send { len }) => sent.push(frame[..len].to_vec()),
                Ok(Action::Listen { until } | Action::Sleep { until }) => {
                    self.wake = until;
                    return sent;
                }
                Ok(Action::Offered { .. }) if self.declines => self.client.decline(),
                Ok(Action::Finished { .. }) => self.result = self.trainer.digest().ok(),
                Ok(Action::Trained | Action::Working) => {}
                _ if self.chip.has_failed() || self.budget_chip.has_failed() => {}
                _ => self.log.push(action),
            }
            if let Ok(Action::Model { round }) = action {
                self.models.push((round, self.trainer.digest().unwrap()));
            }
            if let (Ok(action), Some(mut application)) =
                (action, self.application.take_if(|_| action.is_ok()))
            {
                application(self, action);
                self.application = Some(application);
            }
        }
        self.reset();
        sent
    }

    fn poll(&mut self, now: u64, frame: &mut [u8]) -> fedkern::Result<Action> {
        let Self { setup, client, trainer, store, chip, open_budget, .. } = self;
        let rows = Rows::new(&setup.data().train, setup.clients().rows(self.number as usize));
        let mut rows =
            Counted { len: self.rows.unwrap_or(rows.len()), rows, reads: 0, bad_read: self.bad_read };
        let erased = chip.get().bytes_erased;
        let written = chip.get().bytes_written;
        let cache: &mut dyn Cache = if self.has_store { store } else { &mut () };
        let action = match open_budget {
            Some(budget) => client.poll(now, trainer, &mut rows, &mut budget.with(cache), frame),
            None => client.poll(now, trainer, &mut rows, cache, frame),
        };
        let chip = chip.get();
        let work = [rows.reads, chip.bytes_erased - erased, chip.bytes_written - written];
        self.most_in_a_poll = std::array::from_fn(|kind| work[kind].max(self.most_in_a_poll[kind]));
        action
    }
}

fn random() -> Random {
    Box::new(|bytes| getrandom::fill(bytes).map_err(|_| 1))
}

fn open_budget(terms: Option<(u32, f32)>, chip: &SharedChip) -> Option<Budget<SharedChip, Random>> {
    let region = 0..GEOMETRY.budget_len() as u32;
    terms.map(|(uploads, noise)| Budget::open(chip.clone(), region, uploads, noise, random()).unwrap())
}

fn client_of(device: Device, key: Option<&DeviceKey>) -> Client<MaybeSealed> {
    let Some(key) = key else { return Client::over(device, MaybeSealed(None)).unwrap() };
    let mut seal = Seal::new(&device, key.key.clone(), random());
    Client::over(seal.start(device).unwrap(), MaybeSealed(Some(seal))).unwrap()
}

fn boot(
    setup: &'static Setup,
    device: Device,
    key: Option<&DeviceKey>,
    chip: &SharedChip,
) -> (Client<MaybeSealed>, Trainer<'static>, Store<SharedChip>) {
    let (model, training) = (setup.network().model(), setup.experiment().training().unwrap());
    // The firmware's own rate and length are wrong, so the round's must come from the offer.
    let training = training.lr(9.0).steps(1).shuffle(false);
    let arena = vec![0.0; training.arena_len(&model)].leak();
    let mut trainer = Trainer::new(model, training, Simd::best(), arena).unwrap();
    for vector in [Vector::Weights, Vector::Correction, Vector::State] {
        trainer.write(vector, 0, &vec![f32::NAN; trainer.vector_len(vector)]).unwrap();
    }
    let len = chip.get().bytes.len() as u32;
    (client_of(device, key), trainer, Store::open(chip.clone(), 0..len, setup.fingerprint(), 0).unwrap())
}

/// Changes a frame from the board of that index, or drops it.
pub type Meddler = Box<dyn FnMut(usize, Vec<u8>) -> Option<Vec<u8>> + Send>;

/// A frame on its way, with the index of its board.
#[derive(Clone, Debug)]
pub struct Flight {
    pub is_up: bool,
    pub board: usize,
    pub frame: Vec<u8>,
}

/// Sees every frame in either direction, and gives those that fly in its place.
pub type Attacker = Box<dyn FnMut(Flight) -> Vec<Flight> + Send>;

pub struct World {
    pub boards: Vec<Board>,
    pub now: u64,
    /// The chance of each of a loss, a repeat, a delay and damage, for each frame.
    pub trouble: f32,
    /// How often each of those happened.
    pub troubles: [usize; 4],
    /// Every frame that the coordinator takes or sends.
    pub steps: usize,
    /// The coordinator dies at this step.
    pub fails_at: Option<usize>,
    pub meddler: Option<Meddler>,
    pub attacker: Option<Attacker>,
    pub longest_frame: usize,
    /// The first two bytes of each frame that the coordinator sent.
    pub sent: Vec<Vec<u8>>,
    random: Stream,
    /// By the time of arrival: whether it goes up, its board, and its bytes.
    air: BTreeMap<(u64, usize), (bool, usize, Vec<u8>)>,
    launched: usize,
    last_board: usize,
}

impl World {
    pub fn new(boards: Vec<Board>, seed: u64, trouble: f32) -> Arc<Mutex<Self>> {
        let random = Stream::new(seed, Purpose::Lost, 0, 0);
        let (now, troubles, steps, fails_at, meddler, longest_frame, sent, air, launched, last_board) =
            Default::default();
        let world = Self {
            boards,
            now,
            trouble,
            troubles,
            steps,
            fails_at,
            meddler,
            attacker: None,
            longest_frame,
            sent,
            random,
            air,
            launched,
            last_board,
        };
        Arc::new(Mutex::new(world))
    }

    fn launch(&mut self, is_up: bool, board: usize, frame: Vec<u8>) {
        let flight = Flight { is_up, board, frame };
        let flights = match &mut self.attacker {
            Some(attacker) => attacker(flight),
            None => vec![flight],
        };
        flights.into_iter().for_each(|flight| self.fly(flight));
    }

    pub fn fly(&mut self, Flight { is_up: up, board, frame }: Flight) {
        self.longest_frame = self.longest_frame.max(frame.len());
        let copies = if self.happens(0) { 0 } else { 1 + usize::from(self.happens(1)) };
        for mut frame in vec![frame; copies] {
            let delay = if self.happens(2) { self.random.below(300) } else { 0 };
            if self.happens(3) {
                let at = self.random.below(frame.len() as u32) as usize;
                frame[at] ^= 1 + self.random.below(255) as u8;
                // Every so often the damage gets past the frame's CRC, as one case in 65,536 does.
                if self.troubles[3].is_multiple_of(1000) {
                    reseal(&mut frame);
                }
            }
            self.launched += 1;
            self.air.insert((self.now + 5 + u64::from(delay), self.launched), (up, board, frame));
        }
    }

    fn happens(&mut self, kind: usize) -> bool {
        let happens = self.random.uniform() < self.trouble;
        self.troubles[kind] += usize::from(happens);
        happens
    }

    fn step(&mut self) -> Result<()> {
        self.steps += 1;
        if self.fails_at.take_if(|step| self.steps > *step).is_some() {
            Err(Error::link("killed"))
        } else {
            Ok(())
        }
    }

    fn receive(&mut self, until: u64) -> Result<Option<Packet>> {
        loop {
            assert!(self.now < DAY, "the fleet is stuck");
            for index in 0..self.boards.len() {
                while self.boards[index].is_on && self.boards[index].wake <= self.now {
                    for frame in self.boards[index].run(self.now) {
                        let frame =
                            self.meddler.as_mut().map_or(Some(frame.clone()), |meddle| meddle(index, frame));
                        frame.into_iter().for_each(|frame| self.launch(true, index, frame));
                    }
                }
            }
            if let Some(entry) = self.air.first_entry().filter(|entry| entry.key().0 <= self.now) {
                let (up, index, frame) = entry.remove();
                let board = &mut self.boards[index];
                if up {
                    self.last_board = index;
                    let packet = Packet::new(board.gateway, frame);
                    return self.step().map(|()| Some(packet));
                } else if board.is_on && board.chip.step() {
                    board.client.receive(self.now, &frame, &mut board.trainer);
                }
                board.wake = 0;
            } else if self.now >= until {
                return Ok(None);
            } else {
                let wakes = self.boards.iter().filter(|board| board.is_on).map(|board| board.wake);
                self.now = wakes.chain(self.air.keys().next().map(|key| key.0)).fold(until, u64::min);
            }
        }
    }
}

/// Gives a frame the CRC-16/IBM-3740 of its bytes.
pub fn reseal(frame: &mut [u8]) {
    let (bytes, crc) = frame.split_last_chunk_mut().unwrap();
    let shift = |crc: u16, _| if crc & 0x8000 == 0 { crc << 1 } else { crc << 1 ^ 0x1021 };
    *crc =
        bytes.iter().fold(0xffff, |crc, &byte| (0..8).fold(crc ^ u16::from(byte) << 8, shift)).to_le_bytes();
}

pub struct Air(pub Arc<Mutex<World>>);

impl Transport for Air {
    fn now(&self) -> u64 {
        self.0.lock().unwrap().now
    }

    fn receive(&mut self, until: u64) -> Result<Option<Packet>> {
        self.0.lock().unwrap().receive(until)
    }

    fn send(&mut self, frame: &[u8]) -> Result<()> {
        let world = &mut *self.0.lock().unwrap();
        world.step()?;
        world.sent.push(frame[..2].into());
        world.launch(false, world.last_board, frame.into());
        Ok(())
    }
}
