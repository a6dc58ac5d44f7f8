mod draft;

use std::path::Path;
use std::{env, fs};

use fedkern::{Simd, Trunk};

use super::{Filters, NO_CLAMP, Operand, Output, Rescale, TrunkBuilder, Value, Window};
use draft::{Case, Draft, OPERATORS, Operator};

const ONE: Rescale = Rescale { multiplier: 1 << 30, shift: 1 };
const OUTPUT: Output = Output { zero_point: 0, clamp: NO_CLAMP };

fn case(seed: u64, largest: [usize; 3], operators: &[Operator]) -> Case {
    let mut draft = Draft::new(seed, largest);
    operators.iter().for_each(|operator| operator(&mut draft));
    draft.finish()
}

/// Runs in exactly the stated scratch, which holds rubbish.
fn features(bytes: &[u8], simd: Simd, sample: &[f32]) -> Vec<i8> {
    let trunk = Trunk::new(bytes).unwrap();
    let mut scratch = vec![-1.234_567_8e-20; trunk.scratch_len()];
    trunk.input(&mut scratch).unwrap().copy_from_slice(sample);
    trunk.run_int8(simd, &mut scratch).unwrap().to_vec()
}

fn check(seed: u64, case: &Case) {
    let sample: Vec<f32> = case.sample.iter().map(|whole| f32::from(*whole)).collect();
    for simd in Simd::available() {
        assert_eq!(features(&case.bytes, simd, &sample), case.features, "seed {seed} on {simd}");
    }
}

#[test]
fn each_operator_equals_the_slow_interpreter_on_every_level() {
    for (index, operator) in OPERATORS.into_iter().enumerate() {
        let mut seen = [0_usize; 256];
        for seed in (1000 * index as u64..).take(150) {
            let largest = if seed % 3 == 0 { [2, 3, 75] } else { [6, 6, 12] };
            let case = case(seed, largest, &[operator]);
            check(seed, &case);
            case.features.iter().for_each(|byte| seen[*byte as u8 as usize] += 1);
        }
        let saturated = seen[127] + seen[128];
        assert!(2 * saturated < seen.iter().sum(), "saturation would hide a fault of operator {index}");
    }
}

#[test]
fn tensors_that_share_memory_do_not_overwrite_each_other() {
    for seed in 0..500 {
        check(seed, &case(seed, [3, 3, 4], &[Draft::any as Operator; 8][..2 + seed as usize % 7]));
    }
}

/// The kernel's own tests and the firmware run this file, on targets that have no builder.
#[test]
fn the_kernels_stored_cases_are_what_the_builder_writes() {
    let groups: [(usize, [usize; 3], &[Operator]); 5] = [
        (50, [4, 5, 7], &[Draft::conv]),
        (4, [2, 4, 36], &[Draft::conv]),
        (30, [3, 3, 42], &[Draft::depthwise]),
        (10, [3, 3, 9], &[Draft::dense]),
        (30, [3, 3, 4], &[Draft::any, Draft::any]),
    ];
    let plans = groups.into_iter().flat_map(|(count, largest, operators)| vec![(largest, operators); count]);
    let mut file = Vec::new();
    for (seed, (largest, operators)) in (0..).zip(plans) {
        let case = case(seed, largest, operators);
        file.extend((case.bytes.len() as u32).to_le_bytes());
        file.extend(case.bytes);
        file.extend(case.sample.iter().chain(&case.features).map(|byte| *byte as u8));
    }
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../kernel/src/int8/tests/cases.bin");
    if env::var_os("WRITE_INT8_CASES").is_some() {
        fs::write(&path, &file).unwrap();
    }
    assert!(fs::read(path).unwrap() == file, "set WRITE_INT8_CASES to write the file again");
}

#[test]
fn a_sample_rounds_with_halves_away_from_zero() {
    let below_half = 0.125_f32.next_down();
    let sample = [0.125, -0.125, below_half, -below_half, 0.375, -0.625, 1e9, f32::NEG_INFINITY, f32::NAN];
    let (builder, input) = TrunkBuilder::new(&[sample.len()], 0.25, -3).unwrap();
    let bytes = builder.finish(input, 0.25).unwrap();
    assert_eq!(features(&bytes, Simd::best(), &sample), [-2, -4, -3, -3, -1, -6, 127, -128, -3]);

    let trunk = Trunk::new(&bytes).unwrap();
    let mut scratch = sample;
    let mut floats = [0.0; 9];
    trunk.run(Simd::best(), &mut scratch, &mut floats).unwrap();
    assert_eq!(floats, [0.25, -0.25, 0.0, 0.0, 0.5, -0.75, 32.5, -31.25, 0.0]);
}

#[test]
fn a_factor_rounds_twice() {
    // A quarter of 1 is 0.5 → 1 in the product, and 0.5 → 1 in the shift. The product of −1 is −0.5 → 0.
    let (mut builder, input) = TrunkBuilder::new(&[5, 1], 1.0, 0).unwrap();
    let rescales = [Rescale { multiplier: 1 << 30, shift: -1 }];
    let filters = Filters { shape: &[1, 1], weights: &[1], biases: &[], rescales: &rescales };
    let output = builder.dense(input, &filters, OUTPUT).unwrap();
    let bytes = builder.finish(output, 1.0).unwrap();
    for simd in Simd::available() {
        assert_eq!(features(&bytes, simd, &[1.0, -1.0, -2.0, -3.0, 5.0]), [1, 0, -1, -1, 2]);
    }
}

/// A 1×1 convolution.
fn mix(builder: &mut TrunkBuilder, input: Value, channels: usize) -> Value {
    let shape = [channels, 1, 1, builder.shape(input)[2]];
    let filters =
        Filters { shape: &shape, weights: &vec![1; channels * shape[3]], biases: &[], rescales: &[ONE] };
    builder.conv(input, &filters, Window::EVERY_POSITION, OUTPUT).unwrap()
}

#[test]
fn a_chain_takes_two_tensors_and_its_patches() {
    let (mut builder, mut value) = TrunkBuilder::new(&[25, 5, 1], 1.0, 0).unwrap();
    for _ in 0..4 {
        value = mix(&mut builder, value, 64);
        value = builder.table(value, &[0; 256], 0).unwrap();
    }
    let bytes = builder.finish(value, 1.0).unwrap();
    let trunk = Trunk::new(&bytes).unwrap();
    assert_eq!(4 * trunk.scratch_len(), 2 * 8000 + 9 * 64);

    let second = trunk.outline().nth(2).unwrap();
    assert_eq!((second.name, second.output.dims()), ("conv", &[25, 5, 64][..]));
    assert_eq!((second.parameters, second.multiply_adds), (64 * 65, 125 * 64 * 64));
}

#[test]
fn an_elementwise_operator_takes_no_tensor_of_its_own() {
    let (mut builder, input) = TrunkBuilder::new(&[10, 10, 1], 1.0, 0).unwrap();
    let wide = mix(&mut builder, input, 40);
    let constant = Operand::Constant { shape: &[40], values: &[1; 40], zero_point: 0 };
    let output = builder.mul([constant, Operand::Value(wide)], ONE, OUTPUT).unwrap();
    let bytes = builder.finish(output, 1.0).unwrap();
    assert_eq!(4 * Trunk::new(&bytes).unwrap().scratch_len(), 4000 + 100 + 9 * 16);
}

#[test]
fn what_does_not_fit_is_refused_with_its_cause() {
    let (mut builder, x) = TrunkBuilder::new(&[2, 3, 4], 1.0, 0).unwrap();
    let filters = |shape| Filters { shape, weights: &[1; 12], biases: &[], rescales: &[ONE] };
    let fitting = filters(&[3, 1, 1, 4]);
    let every = Window::EVERY_POSITION;
    let too_steep = [Rescale { shift: 31, ..ONE }];
    let per_row = Operand::Constant { shape: &[3, 1], values: &[1; 3], zero_point: 0 };
    let flat = builder.reshape(x, &[24]).unwrap();
    let shifted = builder.table(x, &[0; 256], 5).unwrap();
    let refusals = [
        (builder.conv(flat, &fitting, every, OUTPUT), "[24] is not [height, width, channels]"),
        (builder.conv(x, &filters(&[4, 1, 1, 3]), every, OUTPUT), "do not fit 4 channels"),
        (builder.conv(x, &filters(&[4, 1, 1, 4]), every, OUTPUT), "needs 16 values, not 12"),
        (builder.conv(x, &filters(&[1, 3, 1, 4]), every, OUTPUT), "a kernel of 3 is longer than the 2"),
        (builder.conv(x, &Filters { biases: &[0; 2], ..fitting }, every, OUTPUT), "3 filters have 2 biases"),
        (builder.conv(x, &Filters { rescales: &[], ..fitting }, every, OUTPUT), "3 filters have 0 scales"),
        (builder.conv(x, &Filters { rescales: &too_steep, ..fitting }, every, OUTPUT), "out of range"),
        (builder.conv(x, &fitting, Window { stride: [0, 1], ..every }, OUTPUT), "a stride of 0"),
        (builder.conv(x, &fitting, Window { padding: [[usize::MAX; 2]; 2], ..every }, OUTPUT), "limit"),
        (builder.conv(x, &fitting, every, Output { clamp: [1, 0], ..OUTPUT }), "between 1 and 0"),
        (builder.depthwise(x, &filters(&[1, 1, 2, 6]), every, OUTPUT), "do not fit 4 channels"),
        (builder.dense(x, &fitting, OUTPUT), "does not have 2 axes"),
        (builder.mul([Operand::Value(x), per_row], ONE, OUTPUT), "[3, 1] is not the last axes of [2, 3, 4]"),
        (builder.mul([per_row; 2], ONE, OUTPUT), "both operands are constants"),
        (builder.mean(x, 2..4, ONE, 0), "has no axes 2..4"),
        (builder.pad(x, &[[1, 1]]), "cannot be padded"),
        (builder.slice(x, &[0..1, 0..3, 2..5]), "has no slice [0..1, 0..3, 2..5]"),
        (builder.transpose(x, &[0, 0, 1]), "in the order [0, 0, 1]"),
        (builder.concatenate(&[x, flat], 0), "cannot be joined along axis 0"),
        (builder.concatenate(&[x, shifted], 2), "the zero points 0 and 5"),
        (builder.reshape(x, &[5, 5]), "cannot become [5, 5]"),
        (TrunkBuilder::new(&[2, 0], 1.0, 0).map(|(_, input)| input), "is empty"),
        (TrunkBuilder::new(&[2], f32::NAN, 0).map(|(_, input)| input), "the scale NaN of the input"),
    ];
    for (refusal, cause) in refusals {
        let reason = refusal.unwrap_err();
        assert!(reason.contains(cause), "{reason:?} lacks {cause:?}");
    }
}
