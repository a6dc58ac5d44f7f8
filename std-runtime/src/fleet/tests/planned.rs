//! What `fedkern plan` says of the link, against the frames that a device and a coordinator really exchange.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex};

use fedkern::link::wire::{Frame, Message};
use fedkern::link::{Action, Channel, Client, Device, Geometry, NoiseSource, Store};
use fedkern::{Purpose, Simd, Stream, Trainer};

use super::setup;
use super::world::SharedChip;
use crate::base::{Options, Result};
use crate::experiment::Setup;
use crate::fleet::{DeviceId, FleetKey, Packet, Rules, Serve, Transport};
use crate::model::learner::Rows;
use crate::run::Run;
use crate::run::plan::{Frames, Link, Plan};

const ID: DeviceId = DeviceId(*b"a device's own 1");
const RUN: u64 = 0xfeed_0000_0000_0001;
const STORE_LEN: u32 = 256 * 1024;

type Random = fn(&mut [u8; 32]) -> Result<(), i32>;

/// One device, with nothing between it and the coordinator.
struct Wire<C> {
    client: Client<C>,
    trainer: Trainer<'static>,
    rows: Rows<'static>,
    store: Store<SharedChip>,
    noise: NoiseSource<Random>,
    now: u64,
    sent: VecDeque<Vec<u8>>,
    /// Since the last hello began.
    frames: Frames,
    /// The round that the device has been offered since then.
    offered: Option<u32>,
    last_message: Option<Message>,
    rounds: Arc<Mutex<BTreeMap<u32, Frames>>>,
}

impl<C: Channel> Wire<C> {
    fn count_up(&mut self, frame: &[u8]) {
        let message = Frame::parse(frame).unwrap().head.message;
        if self.last_message.replace(message) != Some(Message::Hello) && message == Message::Hello {
            self.frames = Frames::default();
            self.offered = None;
        }
        self.frames.frames_up += 1;
        self.frames.bytes_up += frame.len() as u64;
    }
}

impl<C: Channel + Send> Transport for Wire<C> {
    fn now(&self) -> u64 {
        self.now
    }

    fn receive(&mut self, deadline: u64) -> Result<Option<Packet>> {
        let mut frame = vec![0; u16::MAX.into()];
        while self.sent.is_empty() {
            match self.client.poll(
                self.now,
                &mut self.trainer,
                &mut self.rows,
                &mut self.noise.with(&mut self.store),
                &mut frame,
            )? {
                Action::Send { len } => {
                    self.count_up(&frame[..len]);
                    self.sent.push_back(frame[..len].into());
                }
                Action::Sleep { until } if until > deadline => {
                    self.now = self.now.max(deadline);
                    return Ok(None);
                }
                Action::Sleep { until } => self.now = until,
                Action::Listen { .. } => panic!("a frame went unanswered"),
                Action::Offered { round, .. } => self.offered = Some(round),
                _ => {}
            }
        }
        Ok(self.sent.pop_front().map(|frame| Packet::new("wire", frame)))
    }

    fn send(&mut self, frame: &[u8]) -> Result<()> {
        self.frames.frames_down += 1;
        self.frames.bytes_down += frame.len() as u64;
        if let Some(round) = self.offered {
            self.rounds.lock().unwrap().insert(round, self.frames);
        }
        self.client.receive(self.now, frame, &mut self.trainer);
        Ok(())
    }
}

/// The frames of the last round, in a fleet whose only device is that client.
fn exchanged<C: Channel + Send + 'static>(
    setup: &'static Setup,
    number: usize,
    client: Client<C>,
    keys: Vec<FleetKey>,
) -> Frames {
    let model = setup.network().model();
    let training = setup.experiment().training().unwrap();
    let arena = vec![0.0; training.arena_len(&model)].leak();
    let chip = SharedChip::default();
    chip.get().bytes = vec![0xff; STORE_LEN as usize];
    let rounds = Arc::default();
    let wire = Wire {
        client,
        trainer: Trainer::new(model, training, Simd::best(), arena).unwrap(),
        rows: Rows::new(&setup.data().train, setup.clients().rows(number)),
        store: Store::open(chip, 0..STORE_LEN, setup.fingerprint(), 0).unwrap(),
        noise: NoiseSource::new(|key| getrandom::fill(key).map_err(|_| 1)),
        now: 0,
        sent: VecDeque::new(),
        frames: Frames::default(),
        offered: None,
        last_message: None,
        rounds: Arc::clone(&rounds),
    };
    let min_answers = setup.experiment().privacy.is_none().into();
    let rules = Rules { wait_for: Some(1), min_answers, keys, ..Rules::default() };
    let open = |simulation| Run::new(setup, simulation, None);
    let parts = setup.simulation().unwrap();
    let serve = Serve::start(setup, parts, rules, Box::new(wire), Arc::new(|_| {}), RUN, open);
    serve.unwrap().finish(|_, _| {}).unwrap();
    rounds.lock().unwrap()[&setup.experiment().rounds]
}

fn assert_planned(changes: &[&str], links: &[Link]) {
    let setup = setup(changes);
    let number = setup.clients().holders().last().unwrap();
    for &link in links {
        let plan = Plan::with_link(setup, Geometry::new(4, 4096), link, &Options::default()).unwrap();
        let plan = plan.link.unwrap();
        let device = Device::new(ID.0, setup.fingerprint()).client(number as u32);
        let device = device.frame_len(link.frame_len).window(link.window);

        let plain = Client::new(device.boot(0x1234_5678)).unwrap();
        assert_eq!(exchanged(setup, number, plain, Vec::new()), plan.plain, "{changes:?}, {link:?}");

        let key = FleetKey::generate().unwrap();
        let mut stream = Stream::new(1, Purpose::User, 0, 0);
        let random = move |bytes: &mut [u8; 32]| {
            bytes.fill_with(|| stream.next_u32() as u8);
            Ok(())
        };
        let sealed = Client::sealed(device, key.of_device(ID).key, random).unwrap();
        assert_eq!(exchanged(setup, number, sealed, vec![key]), plan.sealed, "{changes:?}, {link:?}");
    }
}

#[test]
fn every_algorithm_takes_the_planned_frames() {
    let cases: [&[&str]; 9] = [
        &[],
        &["algorithm={name='fedavg'}", "rounds=1"],
        &["algorithm={name='fedprox'}", "local.clip=1", "seed=70000"],
        &["algorithm={name='scaffold'}"],
        &["algorithm={name='fedpaq'}", "upload.levels=7"],
        &["upload.levels=15", "local.class_weights=balanced"],
        &["server.clip=0.1"],
        &["upload.top=0.1"],
        &["upload.top=0.1", "upload.levels=3"],
    ];
    for changes in cases {
        assert_planned(changes, &[Link::new(20, 1), Link::default()]);
    }
}

#[test]
fn so_does_a_private_round() {
    for place in ["privacy.where=server", "privacy.where=device"] {
        let changes = ["algorithm={name='fedavg'}", "clients.count=1", "privacy={clip=1,noise=0.1}", place];
        assert_planned(&changes, &[Link::new(20, 1), Link::default()]);
    }
}

#[test]
fn so_do_long_heads_long_messages_and_links_past_the_coordinator_s_limits() {
    let many = ["data.test_fraction=0.9", "clients.count=130", "rounds=130", "local.lr=0.001"];
    assert_planned(&many, &[Link::new(23, 3)]);
    // Its offsets take up to three bytes, and it is longer than a sealed burst.
    let wide = "model.layers=[{type='flatten'}, {type='linear', out=60}, {type='linear', out=10}]";
    assert_planned(&[wide, "rounds=1"], &[Link::new(20, 255), Link::new(1000, 32), Link::new(60_000, 2)]);
}
