//! The device's state machine, against a coordinator that says anything. With no edits, it is a good one.
//!
//! Each case runs on a plain link and on a sealed one, where the coordinator has the key and the noise does not.

#![no_main]

use std::cell::Cell;

use arbitrary::Arbitrary;
use fedkern::link::seal::{Cipher, Secret, SessionKeys, welcome};
use fedkern::link::wire::{Body, Field, Fields, Frame, Head, Incoming, Message, Progress};
use fedkern::link::{Action, Budget, Cache, Channel, Client, Device, DeviceKey, Status, Store};
use fedkern::{
    ClientRule, Layer, Loss, Model, Optimizer, Shape, Simd, Table, Trainer, Training, Vector, model,
};
use fedkern_fuzz::draft::{Edit, burst, float_bytes, frame, message, with_crc};
use fedkern_fuzz::flash::{Chip, PAGE};
use fedkern_fuzz::noise;
use fedkern_fuzz::sealing::{Reader, sealed};

const MODEL: Model = model![Layer::input(Shape::new([4])), Layer::linear(2)];
const PERSONAL: Model = model![Layer::input(Shape::new([4])), Layer::linear(2), Layer::linear(2).personal()];
const ID: [u8; 16] = [7; 16];
const KEY: [u8; 32] = [8; 32];
const BOUND: f32 = 0.5;
const LEAST_NOISE: f32 = 0.25;
/// Few, so that a case can spend them.
const UPLOADS: u32 = 3;
const RUN: u64 = 0xfeed_beef;
/// Adam squares the gradient, which overflows from 2⁶⁴ on.
const LARGEST_SOUND_STATE: f32 = (1_u64 << 60) as f32;
/// Larger personal weights may leave the range that an update can have, in sound training too.
const LARGEST_SOUND_WEIGHT: f32 = 10.0;

#[derive(Arbitrary, Debug)]
struct Case {
    optimizer: u8,
    has_store: bool,
    has_personal: bool,
    levels: u8,
    top: u8,
    has_bound: bool,
    has_budget: bool,
    extra_frame_len: u8,
    window: u8,
    steps: Vec<Step>,
}

#[derive(Arbitrary, Debug)]
enum Step {
    /// Serves a few transfers well, and then one with edits.
    Serve {
        well: u8,
        piece: u8,
        edits: Vec<Edit>,
    },
    /// A frame whose head is the one that the device awaits, up to the number.
    Answer {
        kind: u8,
        rest: Vec<u8>,
    },
    /// Any frame. On a sealed link its bytes also change the next message, once that is sealed.
    Noise(Vec<u8>),
    Silence,
    Decline,
    Retire,
    Reset,
}

type Random = Box<dyn FnMut(&mut [u8; 32]) -> Result<(), i32>>;

struct Bench<'a, C> {
    boot: &'a dyn Fn() -> Client<C>,
    frame_len: usize,
    client: Client<C>,
    trainer: Trainer<'a>,
    store: Option<Store<Chip>>,
    budget: Option<Budget<Chip, Random>>,
    /// The updates with weights that have arrived under the budget.
    noisy_updates: u32,
    now: u64,
    until: u64,
    /// The head of the last frame from the device.
    head: Head,
    /// The next offer, as a good coordinator would make it.
    offer: Fields,
    /// The device's last hello, and the last offer as it was sent.
    hello: u64,
    offered: Fields,
    model: Vec<u8>,
    /// Whether the last accepted update left a state so large that sound training may overflow on it.
    diverged: bool,
    /// The answer to the last greeting, with its keys, and the number of the last hello.
    welcome: Vec<u8>,
    keys: Option<SessionKeys>,
    hello_number: u32,
    /// To flip in the next sealed message.
    mask: Vec<u8>,
}

libfuzzer_sys::fuzz_target!(|case: Case| {
    let device =
        Device::new(ID, 1).frame_len(20 + u16::from(case.extra_frame_len)).window(case.window.max(1));
    let device = device.short_calls(case.window % 2 == 1);
    try_out(&case, &|| Client::new(device).unwrap());
    let draws = Cell::new(0_u32);
    let random = |bytes: &mut [u8; 32]| {
        draws.set(draws.get() + 1);
        bytes[4..8].copy_from_slice(&draws.get().to_le_bytes());
        Ok(())
    };
    try_out(&case, &|| Client::sealed(device, DeviceKey::new(KEY), random).unwrap());
});

fn try_out<C: Channel>(case: &Case, boot: &dyn Fn() -> Client<C>) {
    let optimizers = [Optimizer::sgd(0.1), Optimizer::sgd(0.1).momentum(0.5), Optimizer::adam(0.1)];
    let training = Training::new(Loss::CrossEntropy, optimizers[usize::from(case.optimizer % 3)]);
    let has_budget = case.has_store && case.has_budget;
    // Noise cannot hide what lasts from round to round.
    let keeps_state = case.has_store && !has_budget;
    let training = training.batch(2).corrected(true).keep_state(keeps_state);
    let model = if keeps_state && case.has_personal { PERSONAL } else { MODEL };
    let chip = Chip::new(4, &Client::stored_parts_for(&model, &training, &ClientRule::FEDAVG.sparse(1)));
    let (region, mut arena) = (chip.region(), vec![0.0; training.arena_len(&model)]);
    let offer = Fields::of_turn(RUN, 2, 1).with_training(&training, 1);
    let mut bench = Bench {
        boot,
        frame_len: 20 + usize::from(case.extra_frame_len),
        client: boot(),
        trainer: Trainer::new(model, training, Simd::best(), &mut arena).unwrap(),
        store: case.has_store.then(|| Store::open(chip, region, 1, 0).unwrap()),
        budget: has_budget.then(new_budget),
        noisy_updates: 0,
        now: 0,
        until: 0,
        head: Head::of_handshake(Message::Hello, &ID),
        offer: offer.with_rule(&rule_of(case, has_budget)).unwrap(),
        hello: 0,
        offered: Fields::EMPTY,
        model: Vec::new(),
        diverged: false,
        welcome: Vec::new(),
        keys: None,
        hello_number: 0,
        mask: Vec::new(),
    };
    case.steps.iter().take(40).for_each(|step| bench.take(step));

    // Whatever went before, a reset and a good coordinator bring it back.
    let record = bench.store.as_ref().and_then(|store| store.record().ok()).unwrap_or_default();
    let round = bench.offer.count(Field::Round);
    // A state that has diverged is the client's for the rest of the run, in the simulator too. So is a later round.
    if bench.diverged || record.round.max(record.candidate_round) > round {
        bench.offer = bench.offer.with(Field::Run, !record.run).with(Field::Accepted, 0_u8);
    }
    bench.mask.clear();
    bench.take(&Step::Reset);
    bench.budget = has_budget.then(new_budget);
    bench.noisy_updates = 0;
    (0..8).for_each(|_| bench.serve(u8::MAX, &[]));
    assert!(bench.offer.count(Field::Round) > round, "the device no longer trains");
}

fn rule_of(case: &Case, has_budget: bool) -> ClientRule {
    let rule = match (has_budget, case.has_bound) {
        (true, _) => ClientRule::fedprox(0.1).private(BOUND, LEAST_NOISE),
        (false, true) => ClientRule::feddyn(0.1).private(BOUND, 0.0),
        (false, false) => ClientRule::feddyn(0.1),
    };
    match case.has_store {
        true => rule.quantized((case.levels % 4).into(), 0).sparse((case.top % 4).into()),
        false => rule,
    }
}

fn new_budget() -> Budget<Chip, Random> {
    let chip = Chip { word: 4, bytes: vec![0xff; 3 * PAGE] };
    let region = chip.region();
    let mut draws = 0_u8;
    let random: Random = Box::new(move |key| {
        draws = draws.wrapping_add(1);
        key.fill(draws);
        Ok(())
    });
    Budget::open(chip, region, UPLOADS, LEAST_NOISE, random).unwrap()
}

impl<C: Channel> Bench<'_, C> {
    fn take(&mut self, step: &Step) {
        match step {
            Step::Serve { well, piece, edits } => {
                (0..well % 8).for_each(|_| self.serve(*piece, &[]));
                self.serve(*piece, edits);
            }
            Step::Answer { kind, rest } => {
                let mut bytes = frame(self.head, Body::Stop(Status::Received));
                bytes.truncate(bytes.len() - 3);
                bytes[0] = bytes[0] & !3 | (kind % 4);
                self.deliver(&with_crc(&[&bytes[..], rest].concat()));
            }
            Step::Noise(bytes) => {
                self.deliver(&with_crc(bytes));
                self.mask.clone_from(bytes);
            }
            Step::Silence => self.now = self.until,
            Step::Decline => {
                self.client.decline();
                self.client.follow(true);
            }
            Step::Retire => self.client.retire(),
            Step::Reset => self.client = (self.boot)(),
        }
        self.run();
    }

    /// Takes the device's next transfer to its end.
    fn serve(&mut self, piece: u8, edits: &[Edit]) {
        let asks = |_| {
            self.now = self.until;
            !self.run().is_empty()
        };
        // It stays silent only if it was offered a number that no frame can hold.
        if !(0..3).any(asks) {
            return;
        }
        let Head { message: kind, .. } = self.head;
        let round = match self.offered.count(Field::Round) {
            0 => self.offered.count(Field::Current),
            round => round,
        };
        let turn = |client| Fields::of_turn(self.offered[Field::Run], client, round);
        let floats = float_bytes(&noise(self.now, MODEL.trained_len()));
        let (mut bytes, payload) = match kind {
            Message::Welcome => message(Fields::EMPTY, self.welcome.clone(), edits),
            Message::Offer => message(self.offer.clone().with(Field::Echo, self.hello), Vec::new(), edits),
            Message::Model => message(turn(0), floats, edits),
            Message::Personal => {
                let len = self.trainer.vector_len(Vector::Weights) - self.trainer.shared_len();
                message(turn(0), float_bytes(&noise(0, len)), edits)
            }
            Message::State => message(turn(self.offered.count(Field::Client)), floats, edits),
            _ => return self.collect(piece),
        };
        if kind == Message::Offer {
            let mut offer = Incoming::default();
            offer.take(0, &bytes, &mut |_, _| {});
            self.offered = offer.fields().clone();
        } else if kind == Message::Model {
            self.model = payload;
        }
        let mut is_changed = false;
        if let Some(cipher) = self.cipher(false) {
            bytes = sealed(cipher, &bytes);
            for (byte, mask) in bytes.iter_mut().zip(std::mem::take(&mut self.mask)) {
                *byte ^= mask;
                is_changed |= mask != 0;
            }
        }
        let weights = float_bytes(&read(&self.trainer, Vector::Weights));
        let is_one_chunk = bytes.len() < 276;
        burst(self.head, &bytes, piece).iter().for_each(|frame| drop(self.deliver(frame)));
        if is_changed && is_one_chunk {
            assert_eq!(
                float_bytes(&read(&self.trainer, Vector::Weights)),
                weights,
                "a false chunk was taken"
            );
        }
    }

    /// For the transfer under way, if it is sealed.
    fn cipher(&self, is_up: bool) -> Option<Cipher<'_>> {
        let keys = self.keys.as_ref().filter(|_| self.head.is_sealed)?;
        Some(Cipher::new(if is_up { &keys.up } else { &keys.down }, self.hello_number, self.head.message))
    }

    /// Whatever the device uploads must arrive whole.
    fn collect(&mut self, count: u8) {
        let mut upload = Reader::default();
        for bursts in 0.. {
            assert!(bursts < 100, "the upload does not end");
            let want = frame(
                self.head,
                Body::Want { offset: upload.offset(self.cipher(true)), frame_len: 64, count },
            );
            let mut progress = Progress::Partial;
            for bytes in self.deliver(&want) {
                let Body::Piece { offset, bytes, .. } = Frame::parse(&bytes).unwrap().body else { panic!() };
                progress = upload.take(self.cipher(true), offset, bytes);
                assert_ne!(progress, Progress::Damaged);
            }
            if progress == Progress::Whole {
                break;
            }
        }
        match self.head.message {
            Message::Greeting => {
                let greeting = upload.payload[..].try_into().unwrap();
                let (bytes, keys) = welcome(&ID, &DeviceKey::new(KEY), Secret([9; 32]), greeting).unwrap();
                self.welcome = bytes.into();
                self.keys = Some(keys);
            }
            Message::Hello => self.hello = upload.message.checksum(),
            _ if upload.payload.is_empty() => {}
            _ => self.accept(&upload.message),
        }
        self.deliver(&frame(self.head, Body::Stop(Status::Received)));
    }

    /// Takes any weights, even those that a real coordinator rejects.
    fn accept(&mut self, update: &Incoming) {
        self.offer[Field::Accepted] = update.fields()[Field::Round];
        self.offer[Field::Receipt] = update.checksum();
        self.offer[Field::Round] += 1;
        self.check_hidden(update.fields());

        let keeps_state = self.trainer.training().keeps_state();
        let kept = if keeps_state { read(&self.trainer, Vector::State) } else { Vec::new() };
        assert!(kept.iter().all(|value| value.is_finite()), "it keeps a state that would stop it for good");
        let state = [kept, read(&self.trainer, Vector::Correction)].concat();
        self.diverged = self.store.is_some() && !state.iter().all(|value| value.abs() < LARGEST_SOUND_STATE);
        let personal = read(&self.trainer, Vector::Weights).split_off(self.trainer.shared_len());
        assert!(
            personal.iter().all(|weight| weight.is_finite()),
            "it keeps weights that would stop it for good"
        );
        self.diverged |= personal.iter().any(|weight| weight.abs() > LARGEST_SOUND_WEIGHT);
        // A state that is merely large drives the personal weights out of range.
        self.diverged |= !personal.is_empty() && state.iter().any(|value| value.abs() > LARGEST_SOUND_WEIGHT);
    }

    /// Under a budget, whatever has weights was counted, has enough noise, and says nothing of the rows.
    fn check_hidden(&mut self, update: &Fields) {
        let Some(budget) = &mut self.budget else { return };
        self.noisy_updates += 1;
        assert!(budget.spent().unwrap() >= self.noisy_updates, "an update was not counted");
        assert!(self.noisy_updates <= UPLOADS, "the budget was overspent");
        assert!(self.offered.float(Field::Noise) >= LEAST_NOISE);
        let told = [Field::Rows, Field::Steps, Field::Trained, Field::LossSum].map(|field| update[field]);
        assert_eq!(told, [1, 1, 0, 0]);
    }

    fn deliver(&mut self, frame: &[u8]) -> Vec<Vec<u8>> {
        self.client.receive(self.now, frame, &mut self.trainer);
        self.run()
    }

    /// Polls until the device waits, and gives the frames that it sent.
    fn run(&mut self) -> Vec<Vec<u8>> {
        let features = noise(1, 5 * 4);
        let mut rows = Table::new(5, &features, &[0_u8, 1, 1, 0, 1]).unwrap();
        let (mut sent, mut out) = (Vec::new(), vec![0; self.frame_len]);
        for polls in 0..400 {
            let Self { client, trainer, store, budget, now, .. } = self;
            let cache: &mut dyn Cache = match store {
                Some(store) => store,
                None => &mut (),
            };
            let action = match budget {
                Some(budget) => client.poll(*now, trainer, &mut rows, &mut budget.with(cache), &mut out),
                None => client.poll(*now, trainer, &mut rows, cache, &mut out),
            };
            match action {
                Ok(Action::Send { len }) => {
                    self.head = Frame::parse(&out[..len]).unwrap().head;
                    if self.head.message == Message::Hello {
                        self.hello_number = self.head.round;
                    }
                    sent.push(out[..len].into());
                }
                Ok(Action::Listen { until } | Action::Sleep { until }) => {
                    assert!(until > *now);
                    self.until = until;
                    return sent;
                }
                Ok(Action::Model { .. } | Action::Finished { .. }) => {
                    assert_eq!(
                        float_bytes(&read(trainer, Vector::Weights)[..trainer.shared_len()]),
                        self.model
                    );
                    assert!(read(trainer, Vector::Weights).iter().all(|weight| weight.is_finite()));
                }
                // An offer may ask for billions of batches.
                Ok(Action::Trained) if polls > 30 => client.decline(),
                _ => {}
            }
        }
        panic!("the device never waits");
    }
}

fn read(trainer: &Trainer, vector: Vector) -> Vec<f32> {
    let mut values = vec![0.0; trainer.vector_len(vector)];
    trainer.read(vector, 0, &mut values).unwrap();
    values
}
