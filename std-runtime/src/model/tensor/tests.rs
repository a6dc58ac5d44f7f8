use fedkern::tensor::View;
use ndarray::{Array2, ArrayD, ArrayView2, Ix2, array, s};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

const ABSENT: Option<ArrayView2<u32>> = None;

fn counting(shape: &[usize]) -> ArrayD<u32> {
    ArrayD::from_shape_vec(shape, (0..shape.iter().product::<usize>() as u32).collect()).unwrap()
}

/// An array whose axes may be empty, and one of its axes by either sign.
fn array_and_dim(most_axes: usize) -> impl Strategy<Value = (ArrayD<u32>, isize)> {
    prop::collection::vec(prop_oneof![1 => Just(0), 9 => 1..5_usize], 1..=most_axes).prop_flat_map(|shape| {
        let rank = shape.len() as isize;
        (Just(counting(&shape)), -rank..rank)
    })
}

#[test]
fn chunks_have_the_stated_lengths() {
    let lengths = |len, count| -> Vec<_> {
        chunk(Some(counting(&[len]).view()), count, 0).unwrap().iter().flatten().map(|x| x.len()).collect()
    };
    assert_eq!(lengths(11, 5), [3, 2, 2, 2, 2]);
    assert_eq!(lengths(2, 4), [1, 1, 0, 0]);
}

#[test]
fn cutting_copies_nothing() {
    let x = array![[0, 1, 2, 3], [4, 5, 6, 7]];
    let parts = split(x.view(), &[1, 2, 4], 1).unwrap();
    assert_eq!(parts, [array![[1], [5]], array![[2, 3], [6, 7]]]);
    assert!(std::ptr::eq(&parts[1][[1, 0]], &x[[1, 2]]));
    assert!(std::ptr::eq(&chunk(Some(x.view()), 2, -2).unwrap()[1].unwrap()[[0, 3]], &x[[1, 3]]));
}

#[test]
fn joining_gives_row_major_whatever_the_parts_layout() {
    let x = array![[1, 2], [3, 4]];
    let joined = concat(&[x.t(), x.slice(s![..;-1, ..1])], -1).unwrap();
    assert_eq!(joined.as_slice(), Some(&[1, 3, 3, 2, 4, 1][..]));
}

#[test]
fn absent_tensors_stay_absent() {
    assert_eq!(chunk(ABSENT, 3, 0), Ok(vec![None; 3]));
    assert_eq!(cat(&[ABSENT; 2], 0), Ok(None));
    let empty_lists = scatter::<u32, Ix2>(&[], 3, 0).unwrap();
    assert_eq!(empty_lists, vec![Vec::<Option<ArrayView2<u32>>>::new(); 3]);
    assert_eq!(gather(&empty_lists, 0), Ok(vec![]));
}

#[test]
fn misuse_is_refused_with_its_numbers() {
    let array = Array2::<u32>::zeros((2, 3));
    let x = array.view();
    assert_eq!(chunk(Some(x), 0, 0), Err(Error::NoParts { operation: "chunk" }));
    assert_eq!(chunk(Some(x), 2, -3), Err(Error::Axis { dim: -3, rank: 2 }));
    assert_eq!(split(x, &[0, 2, 1], 1), Err(Error::Boundaries { from: 2, to: 1, len: 3 }));
    assert_eq!(split(x, &[0, 4], 1), Err(Error::Boundaries { from: 0, to: 4, len: 3 }));
    assert_eq!(cat(&[ABSENT; 0], 0), Err(Error::NoParts { operation: "cat" }));
    assert_eq!(cat(&[Some(x), None], 0), Err(Error::MixedParts { present: 1, parts: 2 }));
    assert_eq!(concat(&[x, x], 2), Err(Error::Axis { dim: 2, rank: 2 }));
    assert_eq!(gather(&[vec![ABSENT]][..0], 0), Err(Error::NoParts { operation: "gather" }));
    let ragged = gather(&[vec![Some(x)], vec![Some(x), None]], 0);
    assert!(matches!(ragged, Err(Error::Length { expected: 1, given: 2, .. })));
}

#[test]
fn parts_are_never_broadcast_to_fit() {
    let refusal = |left, right| concat(&[counting(left), counting(right)], -1).unwrap_err().to_string();
    assert!(refusal(&[2, 3], &[1, 3]).contains("[2, 3] and [1, 3]"));
    assert!(refusal(&[2, 3], &[2]).contains("[2, 3] and [2]"));
    assert!(refusal(&[1, 1, 1, 2, 1], &[1; 5]).contains("not joined: expected 2, but got 1"));
    assert!(refusal(&[1; 5], &[1; 6]).contains("expected 5, but got 6"));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn cat_undoes_chunk((x, dim) in array_and_dim(5), transposed: bool) {
        let x = if transposed { x.reversed_axes() } else { x };
        for count in 1..8 {
            let chunks = chunk(Some(x.view()), count, dim).unwrap();
            prop_assert_eq!(chunks.len(), count);
            prop_assert_eq!(cat(&chunks, dim), Ok(Some(x.clone())));
        }
    }

    #[test]
    fn concat_undoes_split((x, dim) in array_and_dim(5), cuts: [prop::sample::Index; 2]) {
        let len = x.shape()[axis(dim, x.ndim()).unwrap()];
        let mut boundaries = [0, cuts[0].index(len + 1), cuts[1].index(len + 1), len];
        boundaries.sort();
        prop_assert_eq!(concat(&split(x.view(), &boundaries, dim).unwrap(), dim), Ok(x.clone()));
    }

    #[test]
    fn gather_undoes_scatter((x, dim) in array_and_dim(4), count in 1..8_usize, present: [bool; 3]) {
        let arrays = [&x + 1000, x.t().to_owned(), x.insert_axis(Axis(0))];
        let tensors = Vec::from_iter(arrays.into_iter().zip(present).map(|(x, is)| is.then_some(x)));
        let views = Vec::from_iter(tensors.iter().map(|x| Some(x.as_ref()?.view())));
        let micro_batches = scatter(&views, count, dim).unwrap();
        prop_assert_eq!(micro_batches.len(), count);
        prop_assert_eq!(gather(&micro_batches, dim), Ok(tensors.clone()));
    }

    #[test]
    fn chunks_are_the_kernels((x, dim) in array_and_dim(Shape::MAX_RANK), count in 1..8_usize) {
        let view = View::new(x.as_slice().unwrap(), Shape::from_slice(x.shape()).unwrap()).unwrap();
        let kernels = fedkern::tensor::chunk(Some(view), count, dim).unwrap().flatten();
        let kernels = kernels.map(|part| ArrayD::from_shape_vec(part.shape().dims(), part.iter().collect()));
        let ours = chunk(Some(x.view()), count, dim).unwrap().into_iter().flatten();
        prop_assert_eq!(Vec::from_iter(ours), kernels.collect::<Result<Vec<_>, _>>().unwrap());
    }
}
