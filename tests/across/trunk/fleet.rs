//! One fleet of three builds: the whole model, its head on stored features, and the head that was exported alone.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use fedkern::link::{Action, Client, Device};
use fedkern::{Model, Samples, Simd, Table, Trainer};
use fedkern_runtime::fleet::{Packet, Rules, Serve, Transport};
use fedkern_runtime::learner::Rows;
use fedkern_runtime::{Result, Setup};

use super::{features_of, head, model, setup};

struct Board {
    client: Client,
    trainer: Trainer<'static>,
    rows: Table<'static, f32, f32>,
}

impl Board {
    fn new(setup: &Setup, number: usize, model: Model<'static>, fingerprint: u64) -> Self {
        let mut rows = Rows::new(&setup.data().train, setup.clients().rows(number));
        let width = model::MODEL.input_shape().len();
        let mut samples = vec![0.0; rows.len() * width];
        let mut labels = vec![0.0; rows.len()];
        for (row, (sample, label)) in samples.chunks_mut(width).zip(labels.chunks_mut(1)).enumerate() {
            rows.read(row, sample, label).unwrap();
        }
        let inputs = if model.trunk().is_some() { samples } else { features_of(&samples) };
        let arena = vec![0.0; model::TRAINING.arena_len(&model)].leak();
        let device = Device::new([number as u8 + 1; 16], fingerprint).client(number as u32).frame_len(244);
        Self {
            client: Client::new(device).unwrap(),
            trainer: Trainer::new(model, model::TRAINING, Simd::best(), arena).unwrap(),
            rows: Table::new(rows.len(), inputs.leak(), labels.leak()).unwrap(),
        }
    }
}

/// Boards behind a gateway that loses nothing.
struct Gateway {
    boards: Vec<Board>,
    now: u64,
    sent: VecDeque<Vec<u8>>,
}

impl Gateway {
    fn poll(&mut self) {
        let mut frame = [0; 244];
        for Board { client, trainer, rows } in &mut self.boards {
            loop {
                match client.poll(self.now, trainer, rows, &mut (), &mut frame).unwrap() {
                    Action::Send { len } => self.sent.push_back(frame[..len].into()),
                    Action::Listen { .. } | Action::Sleep { .. } => break,
                    Action::Refused(status) => panic!("a board was refused: {status:?}"),
                    _ => {}
                }
            }
        }
    }
}

impl Transport for Gateway {
    fn now(&self) -> u64 {
        self.now
    }

    fn receive(&mut self, _until: u64) -> Result<Option<Packet>> {
        if self.sent.is_empty() {
            self.now += 1000;
            self.poll();
        }
        Ok(self.sent.pop_front().map(|frame| Packet::new("ward", frame)))
    }

    fn send(&mut self, frame: &[u8]) -> Result<()> {
        self.boards.iter_mut().for_each(|board| board.client.receive(self.now, frame, &mut board.trainer));
        self.poll();
        Ok(())
    }
}

#[test]
fn a_head_alone_joins_the_whole_models_fleet() {
    let setup = setup(&[]);
    let boards = vec![
        Board::new(&setup, 0, model::MODEL, model::FINGERPRINT),
        Board::new(&setup, 1, model::HEAD, model::FINGERPRINT),
        Board::new(&setup, 2, head::MODEL, head::FINGERPRINT),
    ];
    let gateway = Box::new(Gateway { boards, now: 0, sent: VecDeque::new() });
    let mut rules = Rules::default();
    rules.linger = Duration::ZERO;
    let folder = tempfile::tempdir().unwrap();
    let serve = Serve::resume(&setup, rules, gateway, Arc::new(|_| {}), folder.path()).unwrap();
    assert_eq!(serve.finish(|_, _| {}).unwrap().digest, format!("{:016x}", model::DIGEST));
}
