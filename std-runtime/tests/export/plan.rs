use fedkern_runtime::experiment::Experiment;
use fedkern_runtime::fedkern::link::{Flash, Geometry, KeptModel, Part, Record, Source, Stamp, Store};
use fedkern_runtime::fedkern::{Simd, Trainer};
use fedkern_runtime::plan::{Link, Plan};
use fedkern_runtime::{Options, Setup};

use crate::{model, setup};

const FLASH: Geometry = Geometry::new(8, 256);

const PERSONAL_HEAD: &str = "model.layers.3.personal=true";

fn plan(setup: &Setup) -> Plan {
    Plan::new(setup, FLASH, &Options::default()).unwrap()
}

#[derive(Default)]
struct CountingFlash {
    bytes: Vec<u8>,
    written: u64,
    erased: u64,
}

impl Flash for CountingFlash {
    fn geometry(&self) -> Geometry {
        FLASH
    }

    fn read(&mut self, offset: u32, bytes: &mut [u8]) -> Result<(), i32> {
        bytes.copy_from_slice(&self.bytes[offset as usize..][..bytes.len()]);
        Ok(())
    }

    fn write(&mut self, offset: u32, bytes: &[u8]) -> Result<(), i32> {
        self.bytes[offset as usize..][..bytes.len()].copy_from_slice(bytes);
        self.written += bytes.len() as u64;
        Ok(())
    }

    fn erase(&mut self, from: u32, to: u32) -> Result<(), i32> {
        self.erased += u64::from(to - from);
        Ok(())
    }
}

#[test]
fn the_device_figures_are_what_a_trainer_and_a_store_use() {
    let cases: [&[&str]; 4] = [
        &[],
        &["algorithm.name=fedavg", "local.keep_state=false"],
        &["local.optimizer=adam"],
        &[PERSONAL_HEAD, "local.class_weights=balanced"],
    ];
    for setup in cases.map(setup) {
        let (device, model) = (plan(&setup).device, setup.network().model());
        let training = setup.experiment().training().unwrap();
        let mut arena = vec![0.0; device.ram_bytes as usize / 4];
        assert!(Trainer::new(model, training, Simd::best(), &mut arena[1..]).is_err());
        let trainer = Trainer::new(model, training, Simd::best(), &mut arena).unwrap();

        let end = device.store_bytes as u32;
        let mut flash = CountingFlash { bytes: vec![0; end as usize], ..Default::default() };
        let mut save =
            |region| Store::open(&mut flash, region, 0, 0)?.save_trainer(Record::default(), &trainer);
        assert!(save(256..end).is_err() && save(0..end).is_ok());
        assert_eq!(
            (flash.written, flash.erased),
            (device.flash_written_per_round, device.flash_erased_per_round)
        );
    }
    let device = plan(&setup(&[])).device;
    let constants = [&model::WEIGHTS[..], &model::FROZEN, &model::MEAN, &model::STD].map(size_of_val);
    assert_eq!(device.flash_bytes as usize, constants.iter().sum::<usize>());
    assert_eq!(
        [device.ram_bytes, device.predict_ram_bytes],
        [model::ARENA_LEN, model::SCRATCH_LEN].map(|len| 4 * len as u64)
    );
}

#[test]
fn the_traffic_is_what_a_run_reports() {
    ["seed=0", "upload.top=0.01", "upload={top=0.1, levels=7}", "server.clip=1"]
        .into_iter()
        .for_each(assert_traffic_is_planned);
}

fn assert_traffic_is_planned(change: &str) {
    let changes = ["rounds=1", "clients.per_round=3", "local.steps=1", change];
    let setup = Setup::new(Experiment::builtin(&changes).unwrap()).unwrap();
    let summary = std::fs::read(crate::run(&setup).path().join("summary.json")).unwrap();
    let [summary, plan]: [serde_json::Value; 2] =
        [&summary, plan(&setup).to_json().as_bytes()].map(|json| serde_json::from_slice(json).unwrap());
    assert_eq!((&plan["parameters"], &plan["round"]["clients"]), (&summary["parameters"], &3.into()));
    for key in ["bytes_up", "bytes_down"] {
        assert_eq!(plan["round"][key], summary[key].as_u64().unwrap(), "{change}");
    }
}

#[test]
fn a_personal_layer_is_stored_twice_and_never_sent() {
    let setup = setup(&[PERSONAL_HEAD, "local.keep_state=false", "upload.levels=15", "personalize.epochs=1"]);
    let plan = plan(&setup);
    // The head has 6 inputs and 3 outputs.
    let personal = vec![0.0; 21];
    let shared = vec![0.0; plan.trained_parameters as usize - personal.len()];
    assert_eq!(plan.round.client_bytes_down, 4 * shared.len() as u64);
    assert_eq!(plan.device.tuning_ram_bytes, Some(plan.device.ram_bytes - 4 * shared.len() as u64));

    let parts = [
        (Part::Weights, Source::Slice(&shared)),
        (Part::CandidateCorrection, Source::Slice(&shared)),
        (Part::Personal, Source::Slice(&personal)),
        (Part::CandidatePersonal, Source::Slice(&personal)),
    ];
    let end = plan.device.fleet_store_bytes.unwrap() as u32;
    let flash = CountingFlash { bytes: vec![0; end as usize], ..Default::default() };
    Store::open(flash, 0..end, 0, 0).unwrap().save(Record::default(), &parts).unwrap();
}

#[test]
fn a_sparse_rule_stores_its_residual_and_a_private_one_its_model() {
    let fedavg = "algorithm={name='fedavg'}";
    let vector = vec![0.0; 2410];
    let assert_just_holds = |bytes: u64, parts: &[Part]| {
        let parts = Vec::from_iter(parts.iter().map(|&part| (part, Source::Slice(&vector))));
        let save = |region| {
            let flash = CountingFlash { bytes: vec![0; bytes as usize], ..Default::default() };
            Store::open(flash, region, 0, 0)?.save(Record::default(), &parts)
        };
        assert!(save(0..bytes as u32).is_ok() && save(256..bytes as u32).is_err());
    };

    let sparse = builtin_plan(&[fedavg, "upload.top=0.01"]).device;
    assert_just_holds(sparse.store_bytes, &[Part::Weights, Part::Residual]);
    assert_just_holds(
        sparse.fleet_store_bytes.unwrap(),
        &[Part::Weights, Part::Residual, Part::CandidateResidual],
    );
    assert_eq!((sparse.fleet_saves_per_round, sparse.budget_bytes), (Some(2), None));

    let private = builtin_plan(&[fedavg, "privacy={clip=1, noise=1, where='device'}"]).device;
    assert_just_holds(private.fleet_store_bytes.unwrap(), &[Part::Weights]);
    assert_eq!((private.fleet_saves_per_round, private.budget_bytes), (Some(1), Some(3 * 256)));
    assert_eq!(builtin_plan(&[fedavg]).device.fleet_store_bytes, None);
}

#[test]
fn the_host_s_figures_cover_the_residuals_of_a_drawn_cohort_whatever_its_first_round() {
    // With one client in a round on average, a third of the first rounds are empty.
    let host = |seed: u64| {
        let private = ["algorithm={name='fedavg'}", "privacy={clip=1, noise=1}", "clients.per_round=1"];
        let plan = builtin_plan(&[&private[..], &["upload.top=0.1", &format!("seed={seed}")]].concat());
        (plan.round.clients, plan.host.state_bytes, plan.host.threads > 0)
    };
    (0..8).for_each(|seed| assert_eq!(host(seed), (1, 20 * 4 * 2410, true)));
}

#[test]
fn a_kept_model_needs_all_of_its_planned_region() {
    let setup = setup(&[]);
    let end = plan(&setup).device.kept_model_bytes as u32;
    let keep = |region| {
        let flash = CountingFlash { bytes: vec![0xff; end as usize], ..Default::default() };
        let mut kept = KeptModel::open(flash, region, &setup.network().model(), 0, 0)?;
        kept.keep(Stamp { run: 1, round: 1 }, setup.network().weights())
    };
    assert!(keep(256..end).is_err());
    assert_eq!(keep(0..end), Ok(()));
}

fn builtin_plan(changes: &[&str]) -> Plan {
    plan(&Setup::new(Experiment::builtin(changes).unwrap()).unwrap())
}

/// The counts are half of what PyTorch's `FlopCounterMode` gives for the same layers, with the recurrent ones written
/// out as two linear layers for each step.
#[test]
fn the_multiply_adds_are_pytorch_s() {
    let dense = "{type='flatten'}, {type='linear', out=32}, {type='relu'}";
    let partly_frozen = "{type='conv2d', out=4, kernel=3, padding=1, frozen=true},
        {type='conv2d', out=6, kernel=3, stride=2}, {type='conv2d', out=5, kernel=2, frozen=true}, {type='flatten'}";
    // Only the second branch has anything to train before its frozen layer.
    let branches = "{type='parallel', branches=[[{type='conv2d', out=2, kernel=5, frozen=true}],
        [{type='group_norm', groups=1}, {type='conv2d', out=3, kernel=7, frozen=true}]]}";
    let recurrent = "{type='reshape', shape=[8, 8]}, {type='gru', out=5, all_steps=true},
        {type='lstm', out=4, frozen=true}";
    for (layers, step, prediction) in [
        (dense, 30_336, 2368),
        (partly_frozen, 46_512, 4928),
        (branches, 19_776, 1828),
        (recurrent, 36_030, 2752),
    ] {
        let layers = format!("model.layers=[{layers}, {{type='linear', out=10}}]");
        let counts = builtin_plan(&[&layers, "local.batch=6", "local.micro_batch=2"]).multiply_adds;
        assert_eq!((counts.step, counts.prediction), (step, prediction), "{layers}");
        assert_eq!((counts.micro_step, counts.head_step), (Some(step / 3), None));
    }
    assert_eq!(builtin_plan(&[]).multiply_adds.micro_step, None);
}

#[test]
fn an_int8_trunk_only_runs_forward() {
    let folder = tempfile::tempdir().unwrap();
    let rows = format!("{0}0\n{0}1\n", "0.5,".repeat(49 * 10));
    std::fs::write(folder.path().join("rows.csv"), rows).unwrap();
    let file = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/models/tflite/ds_cnn_int8.tflite");
    let text = format!(
        "clients.count = 2
        local.batch = 3
        model = {{ from = '{file}', train_last = 1 }}
        data = {{ train = 'rows.csv', label = -1, test_fraction = 0 }}"
    );
    let counts =
        plan(&Setup::new(Experiment::parse(&text, folder.path(), &[]).unwrap()).unwrap()).multiply_adds;

    // 25 × 5 positions of 64 channels: a 10 × 4 kernel, and four times a depthwise 3 × 3 and a pointwise one.
    let trunk = 25 * 5 * 64 * (10 * 4 + 4 * (3 * 3 + 64));
    let head = 64 * 12;
    assert_eq!(counts.prediction, trunk + head);
    assert_eq!((counts.step, counts.head_step), (3 * (trunk + 2 * head), Some(3 * 2 * head)));
}

/// The fleet's tests hold the frames themselves to a real exchange.
#[test]
fn only_what_a_fleet_can_run_has_frames() {
    let plan = builtin_plan(&[]);
    let link = plan.link.as_ref().unwrap();
    assert!(plan.round.client_bytes_up < link.plain.bytes_up && link.plain.bytes_up < link.sealed.bytes_up);
    assert!(plan.to_string().contains(&format!("with framing, sealed {:>15} bytes", link.sealed.bytes_up)));
    for name in ["gossip", "local"] {
        let plan = builtin_plan(&[&format!("algorithm={{name='{name}'}}")]);
        assert!(plan.link.is_none() && !plan.to_string().contains("framing"), "{name}");
    }

    for (link, cause) in [(Link::new(19, 1), "frame_len is 19"), (Link::new(20, 0), "window is 0")] {
        let refusal = Plan::with_link(&setup(&[]), FLASH, link, &Options::default()).unwrap_err();
        assert!(refusal.to_string().contains(cause), "{refusal}");
    }
}
