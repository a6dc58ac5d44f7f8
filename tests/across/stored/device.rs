//! What a device keeps besides its state: a model, a ring of samples, and a budget's count.

use std::fs;
use std::path::Path;

use fedkern::link::{Budget, Element, KeptModel, RowFormat, SampleRing, Stamp};
use fedkern::{Layer, Loss, Model, Samples, Shape, model};

use super::{DONE, Image, TAG, fleet, sets, write};

const MODEL: Model = model![Layer::input(Shape::new([3])), Layer::linear(2)];
const FINGERPRINT: u64 = 0x0123_4567_89ab_cdef;

/// A ring of three blocks, into which 30 rows were pushed.
struct Ring {
    file: &'static str,
    format: RowFormat,
    len: usize,
    row: fn(u8) -> (Vec<f32>, Vec<f32>),
    /// The oldest row that is left.
    oldest: u8,
}

const BUDGET_FILE: &str = "budget.bin";
const PUSHED: u8 = 30;

const RINGS: [Ring; 2] = [
    // A block is a page, with 8 cells of 24 bytes.
    Ring {
        file: "labels.bin",
        format: RowFormat::new(Shape::new([2, 3]), 4, Loss::CrossEntropy).stored_as(Element::I16),
        len: 3 * 256,
        row: |row| {
            (Vec::from_iter((-3..3).map(|step| f32::from(row) * 100.0 * step as f32)), vec![(row % 4).into()])
        },
        oldest: 8,
    },
    // A block is two pages, with one cell of 296 bytes.
    Ring {
        file: "targets.bin",
        format: RowFormat::new(Shape::new([70]), 2, Loss::Mse),
        len: 3 * 512,
        row: |row| {
            (Vec::from_iter((0..70).map(|step| f32::from(row) + step as f32 / 8.0)), vec![row.into(), -0.5])
        },
        oldest: 27,
    },
];

fn stamp(round: u32) -> Stamp {
    Stamp { run: 0xfedc_ba98_7654_3210, round }
}

fn weights(round: u32) -> [f32; MODEL.trained_len()] {
    std::array::from_fn(|index| round as f32 - index as f32 / 4.0)
}

fn open_kept(image: Image) -> KeptModel<Image> {
    let region = 0..image.0.len() as u32;
    KeptModel::open(image, region, &MODEL, FINGERPRINT, TAG).unwrap()
}

fn open_budget(image: Image) -> Budget<Image, impl FnMut(&mut [u8; 32]) -> Result<(), i32>> {
    let region = 0..image.0.len() as u32;
    Budget::open(image, region, 9, 1.0, |_: &mut [u8; 32]| Err(1)).unwrap()
}

impl Ring {
    fn open(&self, image: Image) -> SampleRing<Image> {
        SampleRing::open(image, 0..self.len as u32, self.format, TAG).unwrap()
    }

    fn push(&self, ring: &mut SampleRing<Image>, row: u8) {
        let (features, target) = (self.row)(row);
        ring.push(&features, &target).unwrap();
    }

    fn check_row(&self, ring: &mut SampleRing<Image>, index: usize, row: u8) {
        let expected = (self.row)(row);
        let mut found = (vec![0.0; expected.0.len()], vec![0.0; expected.1.len()]);
        ring.read(index, &mut found.0, &mut found.1).unwrap();
        assert_eq!(found, expected);
    }
}

pub fn write_images(folder: &Path) {
    fs::create_dir(folder).unwrap();
    let mut kept = open_kept(Image::erased(&[MODEL.trained_len()]));
    (1..=2).for_each(|round| kept.keep(stamp(round), &weights(round)).unwrap());
    fs::write(folder.join("kept.bin"), kept.into_flash().0).unwrap();
    let private = ["algorithm.name=fedavg", "privacy={clip=1,noise=1,where='device'}"];
    let setup = Box::leak(Box::new(write::setup(folder.parent().unwrap(), &private)));
    fs::write(folder.join(BUDGET_FILE), fleet::budget_after(setup).0).unwrap();
    for stored in &RINGS {
        let mut ring = stored.open(Image(vec![0xff; stored.len]));
        (0..PUSHED).for_each(|row| stored.push(&mut ring, row));
        fs::write(folder.join(stored.file), ring.into_flash().0).unwrap();
    }
}

fn each_image(file: &str, check: impl Fn(Image)) {
    for set in &sets()[1..] {
        check(Image(fs::read(set.join("device").join(file)).unwrap()));
    }
    assert!(sets().len() > 1);
}

#[test]
fn a_kept_model_has_its_stamp_and_weights() {
    each_image("kept.bin", |image| {
        let mut kept = open_kept(image);
        let mut found = [0.0; MODEL.trained_len()];
        kept.read(&mut found).unwrap();
        assert_eq!((kept.stamp(), found), (Some(stamp(2)), weights(2)));
    });
}

#[test]
fn a_budget_has_its_count() {
    each_image(BUDGET_FILE, |image| assert_eq!(open_budget(image).spent(), Ok(DONE)));
}

#[test]
fn a_ring_has_its_rows_and_takes_more() {
    for stored in &RINGS {
        each_image(stored.file, |image| {
            let mut ring = stored.open(image);
            assert_eq!(ring.len(), usize::from(PUSHED - stored.oldest));
            for (index, row) in (stored.oldest..PUSHED).enumerate() {
                stored.check_row(&mut ring, index, row);
            }
            stored.push(&mut ring, PUSHED);
            let mut ring = stored.open(ring.into_flash());
            let newest = ring.len() - 1;
            stored.check_row(&mut ring, newest, PUSHED);
            stored.check_row(&mut ring, newest - 1, PUSHED - 1);
        });
    }
}
