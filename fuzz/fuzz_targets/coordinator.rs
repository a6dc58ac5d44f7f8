//! A whole served run, against devices that say anything. With no edits, they are good ones.
//!
//! On a sealed link, whole messages come from devices that have their keys, and loose frames from anyone.

#![no_main]

use std::collections::{HashMap, VecDeque};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};

use arbitrary::Arbitrary;
use fedkern::backend::{Packing, Sparsifier};
use fedkern::link::DeviceKey;
use fedkern::link::seal::{Cipher, Greeter, Secret, SessionKeys};
use fedkern::link::wire::{Body, Field, Fields, Frame, Head, Message, Progress};
use fedkern::{ARITHMETIC_VERSION, Turn};
use fedkern_fuzz::draft::{Edit, burst, float_bytes, frame, message, with_crc};
use fedkern_fuzz::runs::{CLIENTS, PARAMETERS, tiny};
use fedkern_fuzz::sealing::{FLEET_KEY, Reader, sealed};
use fedkern_fuzz::{Scratch, noise};
use fedkern_runtime::fleet::{FleetKey, Packet, Rules, Serve, Transport};
use fedkern_runtime::{Error, Result, SavedModel, Setup};

static SETUPS: LazyLock<[Setup; 8]> = LazyLock::new(|| {
    [
        tiny(&[]),
        tiny(&["algorithm.name=scaffold", "clients.per_round=2"]),
        tiny(&["algorithm.name=fedavg", "server.aggregate=median"]),
        tiny(&["upload.levels=2", "upload.bucket=4"]),
        tiny(&["upload.top=0.3", "server.clip=1"]),
        tiny(&["upload.top=0.5", "upload.levels=2"]),
        // These draw every client, so that a failure repeats whatever the secret.
        tiny(&["algorithm.name=fedavg", "privacy={clip=1,noise=1}"]),
        tiny(&["algorithm.name=fedavg", "privacy={clip=1,noise=1,where='device'}", "upload.top=0.2"]),
    ]
});

const WANT: Body = Body::Want { offset: 0, frame_len: 1000, count: 1 };

#[derive(Arbitrary, Debug)]
struct Case {
    setup: u8,
    first_come: bool,
    /// The devices from this one on have keys. The others need `allow_plain`.
    first_sealed: u8,
    steps: Vec<(u8, Step)>,
}

/// What one device does.
#[derive(Arbitrary, Debug)]
enum Step {
    /// Checks in, and then uploads.
    Round(Vec<Edit>),
    Greet {
        piece: u8,
        edits: Vec<Edit>,
    },
    Hello {
        is_foreign: bool,
        piece: u8,
        edits: Vec<Edit>,
    },
    Update {
        piece: u8,
        edits: Vec<Edit>,
    },
    Fetch {
        is_state: bool,
        offset: u8,
        frame_len: u16,
        count: u8,
    },
    /// A frame of any kind and message, whose run, client and round are right.
    Frame {
        start: [u8; 2],
        rest: Vec<u8>,
    },
    Noise(Vec<u8>),
    /// One of the frames that were sent, with a byte changed.
    Replay {
        index: u8,
        at: u8,
        mask: u8,
    },
    Wait {
        minutes: u8,
    },
}

#[derive(Default)]
struct Devices {
    steps: VecDeque<(u8, Step)>,
    fingerprint: u64,
    packing: Packing,
    stop: Arc<AtomicBool>,
    now: u64,
    /// From the offers.
    run: u64,
    round: u32,
    air: VecDeque<Packet>,
    /// The frame that is being answered, and the answers so far.
    asked: Vec<u8>,
    answers: u8,
    sent: Vec<Vec<u8>>,
    first_sealed: u8,
    /// The device whose step this is.
    client: u8,
    greeter: Option<Greeter>,
    /// Each device's keys, and the number of its last hello.
    sessions: HashMap<u8, (SessionKeys, u32)>,
}

libfuzzer_sys::fuzz_target!(|case: Case| {
    let setup = &SETUPS[usize::from(case.setup) % SETUPS.len()];
    let folder = Scratch::default();
    let mut rules = Rules::default();
    (rules.first_come, rules.wait_for) = (case.first_come, Some(1));
    if setup.experiment().privacy.is_some() {
        rules.min_answers = 0;
    }
    let first_sealed = case.first_sealed % 3 * 2;
    if first_sealed <= CLIENTS {
        rules.keys = FleetKey::read(Scratch::default().write("fleet.key", "0f".repeat(32))).unwrap();
        rules.allow_plain = first_sealed > 0;
    }
    // A hello may retire a client or take its number. After anything else, good devices can finish the run.
    let may_stall = case.steps.iter().any(|(_, step)| match step {
        Step::Hello { .. } => true,
        Step::Replay { .. } => first_sealed > 0,
        _ => false,
    });
    let good_round = |_| {
        (0..CLIENTS).map(|client| (client, Step::Round(Vec::new()))).chain([(0, Step::Wait { minutes: 11 })])
    };
    let devices = Devices {
        steps: case.steps.into_iter().take(40).chain((0..4).flat_map(good_round)).collect(),
        fingerprint: setup.fingerprint(),
        packing: packing_of(setup),
        first_sealed,
        ..Devices::default()
    };
    let stop = devices.stop.clone();
    let start =
        |devices| Serve::resume(setup, rules.clone(), Box::new(devices), Arc::new(|_| {}), folder.path());

    // Nothing that devices send may end a run, but for updates so large that it diverges.
    match start(devices).unwrap().stop_on(stop).finish(|_, _| {}) {
        Ok(_) | Err(Error::Diverged { .. }) => {}
        Err(Error::Stopped { .. }) if may_stall => {}
        Err(error) => panic!("{error}"),
    }
    SavedModel::open(folder.path()).expect("the model is finite");
    start(Devices::default()).expect("the run can be resumed");
});

fn packing_of(setup: &Setup) -> Packing {
    let quantizer = setup.experiment().quantizer().unwrap();
    let Some(share) = setup.experiment().upload.top else {
        return quantizer.map_or(Packing::Plain, Packing::Quantized);
    };
    Packing::Sparse(Sparsifier::new((share * PARAMETERS as f64).round() as usize, quantizer).unwrap())
}

impl Devices {
    fn take(&mut self, client: u8, step: Step) {
        self.client = client;
        let is_sealed = client >= self.first_sealed;
        let (run, round) = (self.run, self.round);
        let head = |message| Head { is_sealed, ..Head::new(message, run, client.into(), round) };
        let gateway = if matches!(step, Step::Hello { is_foreign: true, .. }) { "other" } else { "air" };
        let frames = match step {
            Step::Round(edits) => {
                self.steps.push_front((client, Step::Update { piece: 40, edits }));
                self.steps
                    .push_front((client, Step::Hello { is_foreign: false, piece: 40, edits: Vec::new() }));
                if is_sealed && !self.sessions.contains_key(&client) {
                    self.greet(40, &[])
                } else {
                    Vec::new()
                }
            }
            Step::Greet { piece, edits } if is_sealed => self.greet(piece, &edits),
            Step::Greet { .. } => Vec::new(),
            Step::Hello { piece, edits, .. } => self.hello(piece, &edits),
            Step::Update { piece, edits } => burst(
                head(Message::Update),
                &self.on_the_link(Message::Update, self.update(client, &edits)),
                piece,
            ),
            Step::Fetch { is_state, offset, frame_len, count } => {
                let message = if is_state { Message::State } else { Message::Model };
                vec![frame(head(message), Body::Want { offset: offset.into(), frame_len, count })]
            }
            Step::Frame { start: [kind, message], rest } => {
                let Head { run, round, .. } = head(Message::Update);
                let [low, high] = run.to_le_bytes();
                vec![with_crc(
                    &[&[0x10 | (kind & 0b1011), message, low, high, client, round as u8], &rest[..]].concat(),
                )]
            }
            Step::Noise(bytes) => vec![with_crc(&bytes)],
            Step::Replay { index, at, mask } => {
                let Some(old) = self.sent.iter().rev().nth(index.into()) else { return };
                let mut bytes = old[..old.len() - 2].to_vec();
                bytes.iter_mut().skip(at.into()).take(1).for_each(|byte| *byte ^= mask);
                // A recorded greeting displaces a handshake that no hello has followed yet.
                self.sessions.retain(|_, (_, hello)| *hello > 0);
                vec![with_crc(&bytes)]
            }
            Step::Wait { minutes } => return self.now += 60_000 * u64::from(minutes),
        };
        self.sent.extend(frames.iter().filter(|frame| frame.len() > 2).cloned());
        self.air.extend(frames.into_iter().map(|frame| Packet::new(gateway, frame)));
    }

    fn greet(&mut self, piece: u8, edits: &[Edit]) -> Vec<Vec<u8>> {
        let id = [self.client; 16];
        let mut bytes = [0; 48];
        let ephemeral = Secret([self.sent.len() as u8; 32]);
        let greeter = self.greeter.insert(Greeter::new(&id, &DeviceKey::derive(&FLEET_KEY, &id), ephemeral));
        greeter.greet(&mut bytes).unwrap();
        self.sessions.remove(&self.client);
        let greeting = message(Fields::EMPTY.with_id(id), bytes.into(), edits).0;
        let mut frames = burst(Head::of_handshake(Message::Greeting, &id), &greeting, piece);
        frames.push(frame(Head::of_handshake(Message::Welcome, &id), WANT));
        frames
    }

    fn hello(&mut self, piece: u8, edits: &[Edit]) -> Vec<Vec<u8>> {
        let id = [self.client; 16];
        let number = self.sessions.get_mut(&self.client).map_or(0, |(_, hello)| {
            *hello += 1;
            *hello
        });
        let is_sealed = self.client >= self.first_sealed;
        let head = |message| Head { round: number, is_sealed, ..Head::of_handshake(message, &id) };
        let fields = Fields::EMPTY.with_id(id).with(Field::Wish, self.client + 1).with(Field::Follow, true);
        let fields =
            fields.with(Field::Fingerprint, self.fingerprint).with(Field::Arithmetic, ARITHMETIC_VERSION);
        let hello = self.on_the_link(Message::Hello, message(fields, Vec::new(), edits).0);
        let mut frames = burst(head(Message::Hello), &hello, piece);
        frames.push(frame(head(Message::Offer), WANT));
        frames
    }

    fn on_the_link(&self, message: Message, bytes: Vec<u8>) -> Vec<u8> {
        let Some((keys, hello)) = self.sessions.get(&self.client) else { return bytes };
        sealed(Cipher::new(&keys.up, *hello, message), &bytes)
    }

    fn update(&self, client: u8, edits: &[Edit]) -> Vec<u8> {
        let weights = noise(client.into(), PARAMETERS);
        let model = [0.0; PARAMETERS];
        let turn = Turn { seed: 0, round: 1, client: 0 };
        let mut payload = vec![0; self.packing.bytes_len(PARAMETERS)];
        match self.packing {
            Packing::Plain => payload = float_bytes(&weights),
            Packing::Quantized(quantizer) => quantizer.pack(turn, &model, &weights, &mut payload).unwrap(),
            Packing::Sparse(sparsifier) => sparsifier.pack(&model, &weights, &mut payload).unwrap(),
        }
        let fields = Fields::of_turn(self.run, client.into(), self.round).with(Field::Steps, 1_u8);
        message(fields.with(Field::Rows, 4_u8).with(Field::Trained, 4_u8), payload, edits).0
    }
}

impl Transport for Devices {
    fn now(&self) -> u64 {
        self.now
    }

    fn receive(&mut self, until: u64) -> Result<Option<Packet>> {
        if self.air.is_empty() {
            match self.steps.pop_front() {
                // One number more than the run has.
                Some((client, step)) => self.take(client % (CLIENTS + 1), step),
                None => {
                    self.stop.store(true, Ordering::Relaxed);
                    self.now = self.now.max(until);
                }
            }
        }
        Ok(self.air.pop_front().inspect(|packet| (self.asked, self.answers) = (packet.frame.clone(), 0)))
    }

    /// An answer repeats its question's head, and keeps within its limits.
    fn send(&mut self, bytes: &[u8]) -> Result<()> {
        let (asked, answer) = (Frame::parse(&self.asked).unwrap(), Frame::parse(bytes).unwrap());
        let (longest, most) = match asked.body {
            Body::Want { frame_len, count, .. } => (frame_len, count),
            _ => (20, 1),
        };
        self.answers += 1;
        assert!(answer.head == asked.head && bytes.len() <= longest.into() && self.answers <= most);

        let session = self.sessions.get(&self.client).filter(|_| answer.head.is_sealed);
        let cipher = session.map(|(keys, hello)| Cipher::new(&keys.down, *hello, answer.head.message));
        let mut read = Reader::default();
        let Body::Piece { offset, bytes, .. } = answer.body else { return Ok(()) };
        let may_be_plain = self.first_sealed > 0 || answer.head.message == Message::Welcome;
        assert!(answer.head.is_sealed || may_be_plain, "a sealed fleet's message left in the clear");
        match (read.take(cipher, offset, bytes), answer.head.message) {
            (Progress::Whole, Message::Offer) if read.message.fields()[Field::Refusal] == 0 => {
                self.run = read.message.fields()[Field::Run];
                self.round = self.round.max(read.message.fields().count(Field::Round));
            }
            (Progress::Whole, Message::Welcome) => {
                let welcome = read.payload[..].try_into().unwrap();
                let keys = self.greeter.take().and_then(|mut greeter| greeter.finish(welcome));
                self.sessions.extend(keys.map(|keys| (self.client, (keys, 0))));
            }
            _ => {}
        }
        Ok(())
    }
}
