use fedkern_runtime::experiment::Experiment;
use fedkern_runtime::fedkern::link::{Flash, Geometry, Part, Record, Source, Store};
use fedkern_runtime::fedkern::{Simd, Trainer};
use fedkern_runtime::plan::Plan;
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
    let setup = Setup::new(Experiment::builtin(&["rounds=1", "clients.per_round=3"]).unwrap()).unwrap();
    let summary = std::fs::read(crate::run(&setup).path().join("summary.json")).unwrap();
    let [summary, plan]: [serde_json::Value; 2] =
        [&summary, plan(&setup).to_json().as_bytes()].map(|json| serde_json::from_slice(json).unwrap());
    assert_eq!((&plan["parameters"], &plan["round"]["clients"]), (&summary["parameters"], &3.into()));
    for key in ["bytes_up", "bytes_down"] {
        assert_eq!(plan["round"][key], summary[key].as_u64().unwrap());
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
