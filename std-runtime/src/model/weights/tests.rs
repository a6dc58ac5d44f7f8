use ::safetensors::Dtype;
use ::safetensors::tensor::TensorView;
use ndarray::{arr0, array};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::json;

use super::*;

const V1: u32 = 0xF993_FAC8;
const V2: u32 = 0xF993_FAC9;
const V3: u32 = 0xF993_FACA;

/// 1.5 and −2 in each type, with its MXNet number.
const PAIRS: [(Dtype, u32, &[u8]); 4] = [
    (Dtype::F32, 0, &[0, 0, 0xc0, 0x3f, 0, 0, 0, 0xc0]),
    (Dtype::F64, 1, &[0, 0, 0, 0, 0, 0, 0xf8, 0x3f, 0, 0, 0, 0, 0, 0, 0, 0xc0]),
    (Dtype::F16, 2, &[0, 0x3e, 0, 0xc0]),
    (Dtype::BF16, 12, &[0xc0, 0x3f, 0, 0xc0]),
];

fn words(words: &[u32]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

/// An MXNet array, from the words up to the end of its shape.
fn mxnet_array(head: &[u32], dtype: u32, data: &[u8]) -> Vec<u8> {
    [&words(head), &words(&[1, 0, dtype]), data].concat()
}

fn mxnet_pair() -> Vec<u8> {
    mxnet_array(&[V2, 0, 1, 2, 0], 0, PAIRS[0].2)
}

fn params(arrays: &[Vec<u8>], names: &[&str]) -> Vec<u8> {
    let mut file = [words(&[0x112, 0, 0, 0, arrays.len() as u32, 0]), arrays.concat()].concat();
    file.extend((names.len() as u64).to_le_bytes());
    for name in names {
        file.extend((name.len() as u64).to_le_bytes());
        file.extend(name.bytes());
    }
    file
}

fn foreign_safetensors(dtype: Dtype, data: &[u8]) -> Vec<u8> {
    ::safetensors::serialize([("w", TensorView::new(dtype, vec![1, 2], data).unwrap())], None).unwrap()
}

fn layout(tensors: &[(&str, &[usize])]) -> Vec<(String, Vec<usize>)> {
    tensors.iter().map(|&(name, shape)| (name.into(), shape.into())).collect()
}

fn sample() -> Tensors {
    let mut tensors =
        Tensors::from_flat(&layout(&[("w", &[2, 2]), ("b", &[1])]), &[1., 2., 3., 4., 5.]).unwrap();
    tensors.metadata_mut().extend(('a'..='h').map(|key| (key.into(), "\"é\"".into())));
    tensors
}

fn files() -> [Vec<u8>; 3] {
    let envelope = Envelope::new(Default::default(), &sample());
    [sample().to_safetensors(), params(&[mxnet_pair()], &["w"]), envelope.to_bytes()]
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(result: Result<T, WeightsError>, message: &str) {
    let error = result.unwrap_err().to_string();
    assert!(error.contains(message), "{error}");
}

#[test]
fn every_float_type_is_read_from_every_form() {
    let heads: [&[u32]; 4] =
        [&[V3, 0, 2, 1, 0, 2, 0], &[V2, 0, 2, 1, 0, 2, 0], &[V1, 2, 1, 0, 2, 0], &[2, 1, 2]];
    for (dtype, number, data) in PAIRS {
        let mxnet = heads.map(|head| params(&[mxnet_array(head, number, data)], &["w"]));
        for state in mxnet.into_iter().chain([foreign_safetensors(dtype, data)]) {
            let envelope = [&b"\x82\xa6config\x80\xa5state\xc4"[..], &[state.len() as u8], &state].concat();
            for file in [state, envelope] {
                assert_eq!(
                    Tensors::from_bytes(&file).unwrap().get("w"),
                    Some(&array![[1.5, -2.0]].into_dyn())
                );
            }
        }
    }
}

#[test]
fn safetensors_keep_order_and_metadata_and_repeat_exactly() {
    let file = sample().to_safetensors();
    let read = Tensors::from_bytes(&file).unwrap();
    assert_eq!(read, sample());
    assert_eq!(Vec::from_iter(read.iter().map(|(name, _)| name)), ["w", "b"]);
    assert_eq!(read.to_safetensors(), file);
}

#[test]
fn safetensors_are_row_major_without_negative_zero() {
    let mut tensors = Tensors::new();
    tensors.push("w", array![[-0.0, 2.0], [1.0, 3.0]].reversed_axes().into_dyn()).unwrap();
    let header = br#"{"w":{"data_offsets":[0,16],"dtype":"F32","shape":[2,2]}}       "#;
    let data = words(&[0.0, 1.0, 2.0, 3.0].map(f32::to_bits));
    assert_eq!(tensors.to_safetensors(), [&words(&[64, 0])[..], header, &data].concat());
}

#[test]
fn a_header_length_that_looks_like_another_format_is_still_safetensors() {
    for len in [0x82, 0x112] {
        let file = [words(&[len, 0]), format!("{:1$}", "{}", len as usize).into()].concat();
        assert_eq!(Tensors::from_bytes(&file).unwrap(), Tensors::new());
    }
}

#[test]
fn an_envelope_keeps_its_config() {
    let config = json!({ "width": 3, "layers": [{ "p": 0.5 }] }).as_object().unwrap().clone();
    let envelope = Envelope::new(config, &sample());
    assert_eq!(Envelope::from_bytes(&envelope.to_bytes()).unwrap(), envelope);
    assert_eq!(envelope.tensors().unwrap(), sample());
}

#[test]
fn mxnet_names_become_pytorch_names() {
    let file =
        params(&vec![mxnet_pair(); 5], &["arg:0.weight", "1.gamma", "aux:n_beta", "fc_1_bias", "alphabeta"]);
    let tensors = Tensors::from_bytes(&file).unwrap();
    let names = Vec::from_iter(tensors.iter().map(|(name, _)| name));
    assert_eq!(names, ["0.weight", "1.weight", "n.bias", "fc_1.bias", "alphabeta"]);
}

#[test]
fn unnamed_arrays_are_taken_in_order() {
    let scalar = mxnet_array(&[V3, 0, 0], 0, &7_f32.to_le_bytes());
    let tensors = Tensors::from_bytes(&params(&[mxnet_pair(), scalar], &[])).unwrap();
    assert_eq!(tensors.arrange(&layout(&[("w", &[2]), ("b", &[])])).unwrap(), [1.5, -2.0, 7.0]);
    assert_refused(tensors.arrange(&layout(&[("w", &[2])])), "no place for tensor `#1` of shape []");
}

#[test]
fn what_cannot_be_weights_is_refused_by_name() {
    let refused = |file: Vec<u8>, message| assert_refused(Tensors::from_bytes(&file), message);
    refused(foreign_safetensors(Dtype::I32, &[0; 8]), "`w` holds i32");
    refused(params(&[mxnet_array(&[V2, 0, 1, 2, 0], 3, &[1, 2])], &["w"]), "`w` holds u8");
    refused(params(&[words(&[V2, 2])], &["w"]), "`#0` has csr storage");
    refused(params(&[words(&[V2, 0, 0])], &["w"]), "#0 was saved before it had a shape");
    refused(params(&[mxnet_pair()], &["a", "b"]), "2 names for 1 arrays");
    refused(params(&[mxnet_pair(), mxnet_pair()], &["arg:w", "aux:w"]), "`w` is taken");
    refused(b"PK\x03\x04, as torch.save writes".into(), "from PyTorch, save with");
    refused(
        params(&[mxnet_array(&[V2, 0, 1, 0, 256], 0, &[])], &[]),
        "needs 4398046511104 more bytes, but 8",
    );
    refused(params(&[mxnet_array(&[V2, 0, 2, !0, !0, 0, 0], 0, &[])], &[]), "0 values do not make a tensor");
}

#[test]
fn a_file_cut_short_anywhere_is_refused() {
    for file in files() {
        assert!((0..file.len()).all(|len| Tensors::from_bytes(&file[..len]).is_err()));
    }
}

#[test]
fn a_file_with_more_after_its_end_is_refused() {
    for file in files() {
        assert_refused(Tensors::from_bytes(&file.repeat(2)), "damaged");
    }
}

#[test]
fn errors_name_the_file() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("start.bin");
    assert_refused(Tensors::read(&path), "cannot read");
    std::fs::write(&path, "text").unwrap();
    assert_refused(Tensors::read(&path), "start.bin: not safetensors");
}

#[test]
fn arranging_follows_the_layout_and_refuses_any_mismatch() {
    let arrange = |tensors| sample().arrange(&layout(tensors));
    assert_eq!(arrange(&[("b", &[1]), ("w", &[2, 2])]).unwrap(), [5., 1., 2., 3., 4.]);
    assert_refused(arrange(&[("w", &[4]), ("b", &[1])]), "`w` has shape [2, 2], but the model needs [4]");
    assert_refused(arrange(&[("w", &[2, 2])]), "no place for tensor `b` of shape [1]");
    assert_refused(
        arrange(&[("v", &[4]), ("b", &[1])]),
        "`v` of shape [4], which is missing; not matched: `w`",
    );

    let mut tensors = Tensors::new();
    tensors.push("w", arr0(f32::NAN).into_dyn()).unwrap();
    assert_refused(tensors.arrange(&layout(&[("w", &[])])), "`w` has NaN at element 0");
}

#[test]
fn a_flat_vector_must_fill_its_layout_exactly() {
    assert_refused(
        Tensors::from_flat(&layout(&[("w", &[3])]), &[0.; 2]),
        "2 values do not make a tensor `w`",
    );
    assert_refused(Tensors::from_flat(&layout(&[("w", &[3])]), &[0.; 5]), "2 values are left over");
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn a_damaged_file_never_yields_more_than_it_holds(at: prop::sample::Index, byte: u8) {
        for mut file in files() {
            *at.get_mut(&mut file) = byte;
            let tensors = Tensors::from_bytes(&file).unwrap_or_default();
            prop_assert!(tensors.iter().map(|(_, array)| 2 * array.len()).sum::<usize>() < file.len());
        }
    }
}

#[test]
fn a_config_nests_only_so_deep() {
    let nested = |depth| [&b"\x82\xa6config\x81\xa1k"[..], &vec![0x91; depth], b"\0\xa5state\xc4\0"].concat();
    Envelope::from_bytes(&nested(120)).unwrap();
    for depth in [128, 100_000] {
        assert!(Envelope::from_bytes(&nested(depth)).unwrap_err().to_string().contains("depth limit"));
    }
}

#[test]
fn a_batch_norms_count_is_passed_over_and_other_integers_are_not() {
    let file = |name| {
        let count = TensorView::new(Dtype::I64, vec![], &[9, 0, 0, 0, 0, 0, 0, 0]).unwrap();
        let weight = TensorView::new(Dtype::F32, vec![2], PAIRS[0].2).unwrap();
        ::safetensors::serialize([(name, count), ("1.weight", weight)], None).unwrap()
    };
    let tensors = Tensors::from_bytes(&file("1.num_batches_tracked")).unwrap();
    assert_eq!(tensors.arrange(&layout(&[("1.weight", &[2])])).unwrap(), [1.5, -2.0]);
    assert!(matches!(Tensors::from_bytes(&file("1.count")), Err(WeightsError::ElementType { .. })));
}

#[test]
fn a_last_layer_without_names_is_left_out_by_its_place() {
    let head = layout(&[("1.weight", &[9])]);
    let arranged = |arrays: usize| {
        let mut tensors = Tensors::from_bytes(&params(&vec![mxnet_pair(); arrays], &[])).unwrap();
        tensors.leave_out(1, &head);
        tensors.arrange(&layout(&[("0.weight", &[2])]))
    };
    assert_eq!(arranged(1).unwrap(), [1.5, -2.0]);
    assert_eq!(arranged(2).unwrap(), [1.5, -2.0]);
    assert!(matches!(arranged(3), Err(WeightsError::Extra { .. })));
}
