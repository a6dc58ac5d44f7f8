//! A description as bytes, and the fingerprint that rests on them.

use super::description::Description;
use super::{Digest, Model, Node};
use crate::layer::{Reader, Role};
use crate::{Error, Layer, MAX_LAYERS, Result, Trunk};

const MAGIC: [u8; 3] = *b"FKD";
const VERSION: u8 = 1;

/// Version 2 is one of these starts and what it announces, and then all of a version 1.
const TRUNK_FOLLOWS: u64 = u64::from_le_bytes(*b"FKD\x02\x01\0\0\0");
const FINGERPRINT_FOLLOWS: u64 = u64::from_le_bytes(*b"FKD\x02\x02\0\0\0");

impl<'a> Model<'a> {
    /// The whole description, inputs and branch markers too. A layer is marked as frozen or personal exactly if it
    /// has such parameters, so descriptions that mean the same are the same.
    pub fn description(&self) -> impl ExactSizeIterator<Item = Layer> + use<'a> {
        self.nodes.iter().map(|node| Layer {
            kind: node.kind,
            role: if node.parameters > 0 { node.role } else { Role::Shared },
        })
    }

    /// Hands `put` the bytes that [`Description::from_bytes`] reads, a few at a time. They are the same on every
    /// target and in every release. A trunk comes before them, and [`DescriptionParts::split`] takes it off.
    pub fn encode(&self, mut put: impl FnMut(&[u8])) {
        if let Some(trunk) = self.trunk() {
            put(&TRUNK_FOLLOWS.to_le_bytes());
            put(&(trunk.bytes().len() as u32).to_le_bytes());
            put(trunk.bytes());
        }
        put(&MAGIC);
        put(&[VERSION]);
        put(&(self.nodes.len() as u32).to_le_bytes());
        self.description().for_each(|layer| layer.encode(&mut put));
    }

    /// [`encode`](Self::encode) for a model without a trunk that is the head of one with that `fingerprint`.
    #[doc(hidden)] // For the runtime's export.
    pub fn encode_as_head(&self, fingerprint: u64, mut put: impl FnMut(&[u8])) {
        put(&FINGERPRINT_FOLLOWS.to_le_bytes());
        put(&fingerprint.to_le_bytes());
        self.encode(put);
    }

    /// A checksum of all that gives trained weights their meaning: the trunk, the layers, the frozen weights, the
    /// scaling, and the `labels` in the order of the outputs. It is the same on every target and in every release.
    ///
    /// It tells models apart that differ by accident. It is no defence against forgery.
    ///
    /// ```
    /// use fedkern::{Layer, Model, Shape, model};
    ///
    /// const MODEL: Model = model![Layer::input(Shape::new([6])), Layer::linear(2)];
    /// assert_ne!(MODEL.fingerprint(["sit", "walk"]), MODEL.fingerprint(["walk", "sit"]));
    /// ```
    pub fn fingerprint(&self, labels: impl IntoIterator<Item = impl AsRef<[u8]>>) -> u64 {
        let mut digest = Digest::new();
        self.encode(|bytes| digest.update_bytes(bytes));
        for values in [self.frozen, self.scaling.mean, self.scaling.std] {
            digest.update_bytes(&(values.len() as u32).to_le_bytes());
            digest.update(values);
        }
        for label in labels {
            digest.update_bytes(&(label.as_ref().len() as u32).to_le_bytes());
            digest.update_bytes(label.as_ref());
        }
        digest.finish()
    }
}

/// A description's bytes, taken apart.
///
/// ```
/// use fedkern::{Description, DescriptionParts, Layer, Model, Node, Shape, model};
///
/// # const MODEL: Model = model![Layer::input(Shape::new([4])), Layer::linear(3)];
/// # let mut bytes = Vec::new();
/// # MODEL.encode(|piece| bytes.extend(piece));
/// let parts = DescriptionParts::split(&bytes)?;
/// let description = Description::from_bytes(parts.layers, [Node::EMPTY; 8])?;
/// let head = description.as_model();
/// let model = parts.trunk.map_or(head, |trunk| head.with_trunk(trunk));
/// # assert_eq!(model.trained_len(), 15);
/// # Ok::<(), fedkern::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct DescriptionParts<'a> {
    /// The int8 trunk in front of the layers.
    pub trunk: Option<Trunk<'a>>,
    /// The whole model's fingerprint, if the layers are a head that was exported alone.
    pub fingerprint: Option<u64>,
    /// The bytes for [`Description::from_bytes`], which checks them.
    pub layers: &'a [u8],
}

impl<'a> DescriptionParts<'a> {
    /// Finds the parts of a description of any version, and checks its trunk.
    #[inline]
    pub fn split(bytes: &'a [u8]) -> Result<Self> {
        let version_1 = Self { trunk: None, fingerprint: None, layers: bytes };
        // Whatever else the bytes are, `from_bytes` says so.
        let Some((start, rest)) = split_word(bytes) else { return Ok(version_1) };
        match (start, split_word(rest)) {
            (FINGERPRINT_FOLLOWS, Some((fingerprint, layers))) => {
                Ok(Self { trunk: None, fingerprint: Some(fingerprint), layers })
            }
            (TRUNK_FOLLOWS, _) => {
                Error::check_feature("int8", cfg!(feature = "int8"), true)?;
                let cut_short =
                    Error::Malformed { what: "the description", at: bytes.len(), fault: "it ends too soon" };
                let (len, rest) = rest.split_first_chunk().ok_or(cut_short)?;
                let (trunk, layers) =
                    rest.split_at_checked(u32::from_le_bytes(*len) as usize).ok_or(cut_short)?;
                Ok(Self { trunk: Some(Trunk::new(trunk)?), fingerprint: None, layers })
            }
            _ => Ok(version_1),
        }
    }
}

/// A microcontroller compares a number in less code than its bytes.
fn split_word(bytes: &[u8]) -> Option<(u64, &[u8])> {
    bytes.split_first_chunk().map(|(word, rest)| (u64::from_le_bytes(*word), rest))
}

impl Node {
    /// How many nodes [`Description::from_bytes`] needs for these bytes.
    pub fn count_in(bytes: &[u8]) -> Result<usize> {
        read_count(&mut Reader::new(bytes))
    }
}

impl<S: AsRef<[Node]> + AsMut<[Node]>> Description<S> {
    /// Reads what [`Model::encode`] wrote, and plans it in `nodes`. For a model that may have a trunk, give it the
    /// [`layers`](DescriptionParts::layers) alone.
    ///
    /// ```
    /// use fedkern::{Description, Layer, Model, Node, Shape, model};
    ///
    /// const MODEL: Model = model![Layer::input(Shape::new([4])), Layer::linear(3)];
    /// let mut bytes = Vec::new();
    /// MODEL.encode(|piece| bytes.extend(piece));
    ///
    /// let description = Description::from_bytes(&bytes, [Node::EMPTY; 8])?;
    /// assert!(description.as_model().description().eq(MODEL.description()));
    /// # Ok::<(), fedkern::Error>(())
    /// ```
    pub fn from_bytes(bytes: &[u8], mut nodes: S) -> Result<Self> {
        let mut reader = Reader::new(bytes);
        let count = read_count(&mut reader)?;
        Error::check_room("the storage for a description", count, nodes.as_ref().len())?;
        for node in &mut nodes.as_mut()[..count] {
            *node = Node::unplanned(Layer::decode(&mut reader)?);
        }
        reader.finish()?;
        Self::from_unplanned(nodes, count)
    }
}

fn read_count(reader: &mut Reader) -> Result<usize> {
    let start = *reader;
    let [magic @ .., version] = reader.bytes::<4>()?;
    if magic != MAGIC {
        return Err(start.malformed("it does not start with FKD"));
    }
    if version != VERSION {
        return Err(Error::Version { what: "the description", found: version.into(), known: VERSION.into() });
    }
    let count = reader.size()?;
    Error::check_limit("layers of a model", MAX_LAYERS, count)?;
    Ok(count)
}

#[cfg(test)]
mod tests {
    use std::vec::Vec;

    use super::*;
    use crate::{Shape, model};

    const EVERY_LAYER: Model = model![
        Layer::input(Shape::new([4, 12, 10])),
        Layer::input_with_gradient(Shape::new([4, 30])),
        Layer::parallel(),
        Layer::branch().frozen(),
        Layer::conv2d(6, [3, 2]).strides([1, 2]).paddings([2, 1]).groups(2).bias(false),
        Layer::max_pool2d([2, 3]).strides([2, 1]),
        Layer::avg_pool2d([1, 2]),
        Layer::group_norm(3),
        Layer::global_avg_pool(),
        Layer::branch(),
        Layer::conv1d(8, 5).stride(2).padding(3).groups(4),
        Layer::max_pool1d(2),
        Layer::avg_pool1d(3).stride(1),
        Layer::flatten(),
        Layer::join(),
        Layer::parallel(),
        Layer::branch_slice(1, 4),
        Layer::relu(),
        Layer::leaky_relu(0.1),
        Layer::tanh(),
        Layer::sigmoid(),
        Layer::dropout(0.25),
        Layer::join(),
        Layer::linear(2),
    ];
    const SMALL: Model = model![Layer::input(Shape::new([1])), Layer::linear(1).frozen(), Layer::relu()];

    fn bytes(model: Model) -> Vec<u8> {
        let mut bytes = Vec::new();
        model.encode(|piece| bytes.extend(piece));
        bytes
    }

    fn read(bytes: &[u8]) -> Result<Description<[Node; 24]>> {
        Description::from_bytes(bytes, [Node::EMPTY; 24])
    }

    #[test]
    fn every_layer_comes_back_from_its_bytes() {
        let description = read(&bytes(EVERY_LAYER)).unwrap();
        assert!(description.as_model().description().eq(EVERY_LAYER.description()));
        assert!(description.as_model().tensors().eq(EVERY_LAYER.tensors()));
        assert_eq!(Node::count_in(&bytes(EVERY_LAYER)), Ok(24));
    }

    #[test]
    fn changed_bytes_are_refused_or_describe_a_whole_model() {
        let whole = bytes(EVERY_LAYER);
        assert!((0..whole.len()).all(|len| read(&whole[..len]).is_err()));
        assert!(matches!(read(&[&whole[..], &[0]].concat()), Err(Error::Malformed { .. })));
        for at in 0..whole.len() {
            for value in (0..24).chain([0x3f, 0x40, 0x7f, 0x80, 0xff]) {
                let mut changed = whole.clone();
                changed[at] = value;
                if let Ok(description) = read(&changed) {
                    let again = read(&bytes(description.as_model())).unwrap();
                    assert!(again.as_model().tensors().eq(description.as_model().tensors()));
                }
            }
        }
    }

    #[test]
    fn the_fingerprint_is_the_checksum_of_the_documented_bytes() {
        let description = b"FKD\x01\x03\0\0\0\x01\0\x01\0\0\0\x01\0\0\0\x02\x03\x01\0\0\0\x0b\0";
        assert_eq!(bytes(SMALL), description);
        let vectors = [2, 0x3f80_0000, 0, 1, 0x4000_0000, 1, 0x4080_0000_u32].map(u32::to_le_bytes).concat();
        let all = [&description[..], &vectors, b"\x02\0\0\0up"].concat();
        assert_eq!(
            SMALL.with_frozen(&[1.0, -0.0]).with_scaling(&[2.0], &[4.0]).fingerprint(["up"]),
            crc::Crc::<u64>::new(&crc::CRC_64_XZ).checksum(&all)
        );
    }

    /// Stored states in the field would stop loading if this changed.
    #[test]
    fn the_codes_are_pinned() {
        assert_eq!(EVERY_LAYER.fingerprint(["a", "b"]), 11_846_002_880_413_352_255);
    }
}
