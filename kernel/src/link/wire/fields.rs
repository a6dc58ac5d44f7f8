//! The numbers that messages carry.

use core::ops::{Index, IndexMut, Range};

/// A field's tag. Its value is an unsigned number, or the bits of an `f32` where that is said.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Field {
    /// The run.
    Run = 2,
    /// The client's number.
    Client,
    /// The round. An offer without one has no work.
    Round,
    /// Bytes 0 to 7 of the device's id.
    IdLow,
    /// Bytes 8 to 15 of the device's id.
    IdHigh,
    /// The model's fingerprint.
    Fingerprint,
    /// The device's arithmetic version.
    Arithmetic,
    /// One more than the client number that the device asks for.
    Wish,
    /// 1 if the device leaves the run.
    Retire,
    /// The checksum of the hello that an offer answers.
    Echo,
    /// Milliseconds to sleep once this offer is dealt with.
    Wait,
    /// The last round in which the client's update was accepted.
    Accepted,
    /// That update's checksum.
    Receipt,
    /// 1 if the run is over, and the round's model is its result.
    Final,
    /// The experiment's seed.
    Seed,
    /// Cross-entropy is 0, the squared error 1, and binary cross-entropy 2.
    Loss,
    /// SGD is 0, Adam 1, and AdamW 2.
    Optimizer,
    /// The round's learning rate, an `f32`.
    Rate,
    /// The momentum, an `f32`.
    Momentum,
    /// The weight decay, an `f32`.
    WeightDecay,
    /// The norm to clip to, an `f32`, or 0 for none.
    Clip,
    /// The rows in a batch.
    Batch,
    /// The passes to make, or 0 to go by steps.
    Epochs,
    /// In an offer, the batches to train on. In an update, those that were trained on.
    Steps,
    /// Shuffle is 1, drop the last batch 2, and keep the optimiser's state 4.
    Flags,
    /// The correction's scale, an `f32`.
    Pull,
    /// A [`StateSource`](super::StateSource).
    State,
    /// The quantiser's levels, or 0 for a plain upload.
    Levels,
    /// The quantiser's bucket.
    Bucket,
    /// The rows that the device holds.
    Rows,
    /// The rows that it trained on, each counted as often as it came up.
    Trained,
    /// The sum of their losses, an `f32`.
    LossSum,
    /// 0 without class weights, 1 if they are balanced, and else the checksum of their list.
    Weighting,
    /// The [`Status`](super::Status) with which an offer refuses its hello, where a stop would not do.
    Refusal,
    /// The round whose model a device that follows the run may fetch.
    Current,
    /// How many changes a sparse upload has, or 0 for all.
    Top,
    /// The multiplier of the noise that the device adds, an `f32`.
    Noise,
    /// A number that changes whenever the device is reset. From here on the tags are optional ones.
    Boot = 144,
    /// 1 if the device asks for [`Current`](Self::Current).
    Follow,
    /// The bound on the update's norm, an `f32`. Without [`Noise`](Self::Noise) the coordinator enforces it too.
    Bound,
}

const REQUIRED_TAGS: Range<u8> = Field::Run as u8..Field::Noise as u8 + 1;
const OPTIONAL_TAGS: Range<u8> = Field::Boot as u8..Field::Bound as u8 + 1;
const REQUIRED_COUNT: u8 = REQUIRED_TAGS.end - REQUIRED_TAGS.start;
pub(super) const COUNT: usize = (REQUIRED_COUNT + OPTIONAL_TAGS.end - OPTIONAL_TAGS.start) as usize;

/// A value for each [`Field`]. One that is 0 is not sent, and one that was not sent is 0.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fields(pub(super) [u64; COUNT]);

impl Fields {
    /// All zero.
    pub const EMPTY: Self = Self([0; COUNT]);

    /// The same, with one field set.
    pub fn with(mut self, field: Field, value: impl Into<u64>) -> Self {
        self[field] = value.into();
        self
    }

    /// Only the run, the client and the round.
    pub fn of_turn(run: u64, client: u32, round: u32) -> Self {
        Self::EMPTY.with(Field::Run, run).with(Field::Client, client).with(Field::Round, round)
    }

    /// A field that counts something, or `u32::MAX` if it is more.
    #[cfg_attr(target_os = "none", inline(never))]
    pub fn count(&self, field: Field) -> u32 {
        saturated(self[field])
    }

    /// A field that is an `f32`.
    pub fn float(&self, field: Field) -> f32 {
        f32::from_bits(self.count(field))
    }

    /// The device's id.
    pub fn id(&self) -> [u8; 16] {
        (u128::from(self[Field::IdLow]) | u128::from(self[Field::IdHigh]) << 64).to_le_bytes()
    }

    /// The same, with a device's id.
    pub fn with_id(self, id: [u8; 16]) -> Self {
        let id = u128::from_le_bytes(id);
        self.with(Field::IdLow, id as u64).with(Field::IdHigh, (id >> 64) as u64)
    }

    pub(super) fn by_tag(&mut self, tag: u8) -> Option<&mut u64> {
        let is_known = REQUIRED_TAGS.contains(&tag) || OPTIONAL_TAGS.contains(&tag);
        self.0.get_mut(place_of(tag)).filter(|_| is_known)
    }

    /// Each field that is not zero: its tag, its length, and its bytes up to the highest that is not zero.
    pub(super) fn encode(&self, put: &mut dyn FnMut(u8)) {
        for (tag, value) in REQUIRED_TAGS.chain(OPTIONAL_TAGS).zip(&self.0).filter(|(_, value)| **value != 0)
        {
            let bytes = &value.to_le_bytes()[..8 - value.leading_zeros() as usize / 8];
            [tag, bytes.len() as u8].iter().chain(bytes).for_each(|&byte| put(byte));
        }
    }
}

pub(super) fn saturated(value: u64) -> u32 {
    value.try_into().unwrap_or(u32::MAX)
}

/// Where a known tag's value lies: the optional ones follow the required ones.
#[inline]
pub(super) const fn place_of(tag: u8) -> usize {
    let skipped =
        if tag < OPTIONAL_TAGS.start { REQUIRED_TAGS.start } else { OPTIONAL_TAGS.start - REQUIRED_COUNT };
    tag.wrapping_sub(skipped) as usize
}

impl Default for Fields {
    fn default() -> Self {
        Self::EMPTY
    }
}

impl Index<Field> for Fields {
    type Output = u64;

    fn index(&self, field: Field) -> &u64 {
        &self.0[place_of(field as u8)]
    }
}

impl IndexMut<Field> for Fields {
    fn index_mut(&mut self, field: Field) -> &mut u64 {
        &mut self.0[place_of(field as u8)]
    }
}
