//! Whatever needs a Cargo feature is refused by name exactly when it is off. CI also runs this with none on.

use fedkern::link::wire::{Body, Field, Fields, Frame, Incoming, Message, Outgoing, Progress};
use fedkern::link::{Action, Client, Device, Status};
use fedkern::*;

const MODEL: Model = model![Layer::input(Shape::new([1])), Layer::linear(2)];
const TRAINING: Training = Training::new(Loss::CrossEntropy, Optimizer::sgd(0.1));

/// Begins a turn under that rule.
fn begin(rule: ClientRule) -> Result<()> {
    let mut arena = [0.0; TRAINING.arena_len(&MODEL)];
    let mut trainer = Trainer::new(MODEL, TRAINING, Simd::best(), &mut arena)?;
    let start = &mut StartSlices::new(&[0.0; 4]).with_residual(&[0.0; 4]);
    rule.begin(&mut trainer, Turn { seed: 0, round: 1, client: 0 }, 1, start)
}

#[test]
fn a_missing_feature_is_named() {
    let plan = |layers: &[Layer]| {
        Description::<[Node; 4]>::new(&[&[Layer::input(Shape::new([2, 4]))], layers].concat()).map(drop)
    };
    let (train, sgd) = (|loss, optimizer| Training::new(loss, optimizer).check(), Optimizer::sgd(0.1));
    let check = |feature: &str, on: bool, outcome: Result<()>| match outcome {
        Ok(()) => assert!(on, "{feature} is off, but nothing was refused"),
        Err(error) => assert!(!on && error.to_string().contains(&format!("`{feature}`")), "{error}"),
    };
    macro_rules! needs {
        ($feature:literal, $($outcome:expr),+) => { $(check($feature, cfg!(feature = $feature), $outcome);)+ };
    }
    needs!("conv", plan(&[Layer::conv1d(1, 1)]));
    needs!(
        "pool",
        plan(&[Layer::max_pool1d(2)]),
        plan(&[Layer::avg_pool1d(2)]),
        plan(&[Layer::global_avg_pool()])
    );
    needs!("group-norm", plan(&[Layer::group_norm(1)]));
    needs!("dropout", plan(&[Layer::dropout(0.5)]));
    needs!("parallel", plan(&[Layer::parallel(), Layer::branch(), Layer::join()]));
    needs!("sigmoid-tanh", plan(&[Layer::sigmoid()]), plan(&[Layer::tanh()]));
    needs!("residual", plan(&[Layer::residual(), Layer::branch(), Layer::join()]));
    needs!("batch-norm", plan(&[Layer::batch_norm(0.0)]));
    needs!(
        "mobile-activations",
        plan(&[Layer::relu6()]),
        plan(&[Layer::silu()]),
        plan(&[Layer::hardswish()])
    );
    needs!(
        "reshape",
        plan(&[Layer::reshape(Shape::new([8]))]),
        plan(&[Layer::channels_first()]),
        plan(&[Layer::channels_last()])
    );
    needs!("recurrent", plan(&[Layer::gru(1)]), plan(&[Layer::lstm(1)]));
    // An input of [2, 4], and then a layer's code and flags, and its fields.
    let read = |layer: [u8; 2], fields: &[u32]| {
        let fields = Vec::from_iter(fields.iter().flat_map(|field| field.to_le_bytes()));
        let start = b"FKD\x01\x02\0\0\0\x01\0\x02\0\0\0\x02\0\0\0\x04\0\0\0";
        Description::from_bytes(&[start, &layer[..], &fields].concat(), [Node::EMPTY; 2]).map(drop)
    };
    needs!("conv", read([21, 0], &[1, 1, 2, 1, 0, 0, 2]));
    needs!("pool", read([23, 0], &[2, 2, 1, 0]));
    needs!("batch-norm", read([27, 0], &[0]));
    needs!("mobile-activations", read([28, 0], &[]), read([30, 0], &[]));
    needs!("reshape", read([32, 0], &[1, 8]), read([34, 0], &[]));
    needs!("recurrent", read([35, 0], &[1]), read([38, 0], &[1]));
    needs!("personal", plan(&[Layer::flatten(), Layer::linear(1).personal()]), read([16, 4], &[]));
    needs!("mse-bce", train(Loss::Mse, sgd), train(Loss::BceWithLogits, sgd));
    needs!("momentum", train(Loss::CrossEntropy, sgd.momentum(0.9)));
    needs!(
        "adam",
        train(Loss::CrossEntropy, Optimizer::adam(0.1)),
        train(Loss::CrossEntropy, Optimizer::adamw(0.1))
    );
    needs!("sparse", begin(ClientRule::FEDAVG.sparse(1)));
    needs!(
        "privacy",
        begin(ClientRule::FEDAVG.private(1.0, 0.0)),
        begin(ClientRule::FEDAVG.private(1.0, 1.0))
    );
    assert_eq!(begin(ClientRule::FEDAVG.quantized(7, 0)), Ok(()));
    assert_eq!(
        plan(&[Layer::flatten(), Layer::linear(1), Layer::relu()]).and(train(Loss::CrossEntropy, sgd)),
        Ok(())
    );
}

#[test]
fn a_description_with_a_trunk_names_its_feature() {
    let error = DescriptionParts::split(b"FKD\x02\x01\0\0\0\0\0\0\0").unwrap_err();
    assert_eq!(error.to_string().contains("`int8`"), !cfg!(feature = "int8"), "{error}");
}

#[test]
fn the_self_test_needs_no_feature() {
    assert_eq!(fedkern::self_test(), Ok(()));
}

/// The first error of a client without a store that is offered a round with those fields, or none if it fetches θ.
fn refusal_of(settings: &[(Field, u32)]) -> Option<String> {
    let mut arena = [0.0; TRAINING.arena_len(&MODEL)];
    let mut trainer = Trainer::new(MODEL, TRAINING, Simd::best(), &mut arena).unwrap();
    let mut rows = Table::new(1, &[1_u8], &[1_u8]).unwrap();
    let mut client = Client::new(Device::new([1; 16], 7).frame_len(200)).unwrap();
    let mut offer = Fields::of_turn(1, 0, 1).with_training(&TRAINING, 1);
    settings.iter().for_each(|&(field, value)| offer[field] = value.into());

    let mut hello = Incoming::default();
    let mut sent = [0; 200];
    let mut answer = [0; 200];
    loop {
        let len = match client.poll(0, &mut trainer, &mut rows, &mut (), &mut sent) {
            Ok(Action::Send { len }) => len,
            Ok(Action::Offered { .. }) => continue,
            outcome => return Some(outcome.unwrap_err().to_string()),
        };
        let Frame { head, body } = Frame::parse(&sent[..len]).unwrap();
        let len = match body {
            _ if head.message == Message::Model => return None,
            Body::Piece { offset, bytes, .. } => {
                let body = match hello.take(offset, bytes, &mut |_, _| {}) {
                    Progress::Whole => Body::Stop(Status::Received),
                    _ => Body::Want { offset: hello.offset(), frame_len: 200, count: 1 },
                };
                Frame { head, body }.write(&mut answer)
            }
            _ => {
                let offer = offer.clone().with(Field::Echo, hello.checksum());
                let offer = Outgoing::new(offer, 0, &mut |_, _| Ok(())).unwrap();
                offer.piece(head, &mut 0, true, &mut |_, _| Ok(()), &mut answer)
            }
        };
        client.receive(0, &answer[..len.unwrap()], &mut trainer);
    }
}

#[test]
fn a_client_names_the_feature_that_a_round_needs_but_a_bound_needs_none() {
    let bound = (Field::Bound, 1.0_f32.to_bits());
    assert_eq!(refusal_of(&[bound]), None);

    let error = refusal_of(&[(Field::Top, 1)]).unwrap();
    assert!(error.contains(if cfg!(feature = "sparse") { "need a store" } else { "`sparse`" }), "{error}");
    let error = refusal_of(&[bound, (Field::Noise, 1.0_f32.to_bits())]).unwrap();
    let lack = match (cfg!(feature = "privacy"), cfg!(feature = "budget")) {
        (false, _) => "`privacy`",
        (true, false) => "`budget`",
        (true, true) => "`Budget`",
    };
    assert!(error.contains(lack), "{error}");
}
