//! The device's state machine, against a coordinator that says anything. With no edits, it is a good one.

#![no_main]

use arbitrary::Arbitrary;
use fedkern::link::wire::{Body, Field, Fields, Frame, Head, Incoming, Message, Progress};
use fedkern::link::{Action, Client, Device, Status, Store};
use fedkern::{Layer, Loss, Model, Optimizer, Shape, Simd, Table, Trainer, Training, Vector, model};
use fedkern_fuzz::draft::{Edit, burst, float_bytes, frame, message, with_crc};
use fedkern_fuzz::flash::Chip;
use fedkern_fuzz::noise;

const MODEL: Model = model![Layer::input(Shape::new([4])), Layer::linear(2)];
const PERSONAL: Model = model![Layer::input(Shape::new([4])), Layer::linear(2), Layer::linear(2).personal()];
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
    Noise(Vec<u8>),
    Silence,
    Decline,
    Retire,
    Reset,
}

struct Bench<'a> {
    device: Device,
    frame_len: usize,
    client: Client,
    trainer: Trainer<'a>,
    store: Option<Store<Chip>>,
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
}

libfuzzer_sys::fuzz_target!(|case: Case| {
    let optimizers = [Optimizer::sgd(0.1), Optimizer::sgd(0.1).momentum(0.5), Optimizer::adam(0.1)];
    let training = Training::new(Loss::CrossEntropy, optimizers[usize::from(case.optimizer % 3)]);
    let training = training.batch(2).corrected(true).keep_state(case.has_store);
    let frame_len = 20 + u16::from(case.extra_frame_len);
    let device = Device::new([7; 16], 1).frame_len(frame_len).window(case.window.max(1));
    let model = if case.has_store && case.has_personal { PERSONAL } else { MODEL };
    let chip = Chip::new(4, &Client::stored_parts(&model, &training, true));
    let (region, mut arena) = (chip.region(), vec![0.0; training.arena_len(&model)]);
    let offer = Fields::of_turn(RUN, 2, 1).with_training(&training, 1).with(Field::Pull, 0.1_f32.to_bits());
    let mut bench = Bench {
        device,
        frame_len: frame_len.into(),
        client: Client::new(device).unwrap(),
        trainer: Trainer::new(model, training, Simd::best(), &mut arena).unwrap(),
        store: case.has_store.then(|| Store::open(chip, region, 1, 0).unwrap()),
        now: 0,
        until: 0,
        head: Head::of_handshake(Message::Hello, &[7; 16]),
        offer: offer.with(Field::State, 2_u8).with(Field::Levels, case.levels % 4 * u8::from(case.has_store)),
        hello: 0,
        offered: Fields::EMPTY,
        model: Vec::new(),
        diverged: false,
    };
    case.steps.iter().take(40).for_each(|step| bench.take(step));

    // Whatever went before, a reset and a good coordinator bring it back.
    if bench.diverged {
        // That state is the client's for the rest of the run, in the simulator too.
        bench.offer = bench.offer.with(Field::Run, RUN + 1).with(Field::Accepted, 0_u8);
    }
    bench.take(&Step::Reset);
    let round = bench.offer[Field::Round];
    (0..6).for_each(|_| bench.serve(u8::MAX, &[]));
    assert!(bench.offer[Field::Round] > round, "the device no longer trains");
});

impl Bench<'_> {
    fn take(&mut self, step: &Step) {
        match step {
            Step::Serve { well, piece, edits } => {
                (0..well % 8).for_each(|_| self.serve(*piece, &[]));
                self.serve(*piece, edits);
            }
            Step::Answer { kind, rest } => {
                let mut bytes = frame(self.head, Body::Stop(Status::Received));
                bytes.truncate(bytes.len() - 3);
                bytes[0] = 0x10 | (kind % 4);
                self.deliver(&with_crc(&[&bytes[..], rest].concat()));
            }
            Step::Noise(bytes) => drop(self.deliver(&with_crc(bytes))),
            Step::Silence => self.now = self.until,
            Step::Decline => self.client.decline(),
            Step::Retire => self.client.retire(),
            Step::Reset => self.client = Client::new(self.device).unwrap(),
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
        let turn =
            |client| Fields::of_turn(self.offered[Field::Run], client, self.offered.count(Field::Round));
        let floats = float_bytes(&noise(self.now, MODEL.trained_len()));
        let (bytes, payload) = match kind {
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
        burst(self.head, &bytes, piece).iter().for_each(|frame| drop(self.deliver(frame)));
    }

    /// Whatever the device uploads must arrive whole.
    fn collect(&mut self, count: u8) {
        let mut upload = Incoming::default();
        for bursts in 0.. {
            assert!(bursts < 100, "the upload does not end");
            let want = frame(self.head, Body::Want { offset: upload.offset(), frame_len: 64, count });
            let mut progress = Progress::Partial;
            for bytes in self.deliver(&want) {
                let Body::Piece { offset, bytes, .. } = Frame::parse(&bytes).unwrap().body else { panic!() };
                progress = upload.take(offset, bytes, &mut |_, _| {});
                assert_ne!(progress, Progress::Damaged);
            }
            if progress == Progress::Whole {
                break;
            }
        }
        if self.head.message == Message::Hello {
            self.hello = upload.checksum();
        } else if upload.payload_len() > 0 {
            self.accept(&upload);
        }
        self.deliver(&frame(self.head, Body::Stop(Status::Received)));
    }

    /// Takes any weights, even those that a real coordinator rejects.
    fn accept(&mut self, update: &Incoming) {
        self.offer[Field::Accepted] = update.fields()[Field::Round];
        self.offer[Field::Receipt] = update.checksum();
        self.offer[Field::Round] += 1;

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
            let Self { client, trainer, store, now, .. } = self;
            let action = match store {
                Some(store) => client.poll(*now, trainer, &mut rows, store, &mut out),
                None => client.poll(*now, trainer, &mut rows, &mut (), &mut out),
            };
            match action {
                Ok(Action::Send { len }) => {
                    self.head = Frame::parse(&out[..len]).unwrap().head;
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
