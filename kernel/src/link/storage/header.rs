//! The start of a slot. `docs/storage.md` gives its layout.

use crate::Digest;

/// The vectors that a slot can hold, in the order in which they lie there. Any may be absent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum Part {
    /// The trained parameters.
    Weights,
    /// The client's correction state, such as FedDyn's gₖ.
    Correction,
    /// The optimiser's kept state.
    State,
    /// The correction state that holds if the update of [`Record::candidate_round`] was accepted.
    CandidateCorrection,
    /// The optimiser's state that holds if the update of [`Record::candidate_round`] was accepted.
    CandidateState,
    /// The weights of the personal layers. A slot that holds this part or a later one has version 2.
    Personal,
    /// The personal weights that hold if the update of [`Record::candidate_round`] was accepted.
    CandidatePersonal,
    /// What [sparse](crate::ClientRule::sparse) uploads have kept back.
    Residual,
    /// The residual that holds if the update of [`Record::candidate_round`] was accepted.
    CandidateResidual,
}

impl Part {
    pub(super) const ALL: [Self; 9] = [
        Self::Weights,
        Self::Correction,
        Self::State,
        Self::CandidateCorrection,
        Self::CandidateState,
        Self::Personal,
        Self::CandidatePersonal,
        Self::Residual,
        Self::CandidateResidual,
    ];

    pub(super) const fn name(self) -> &'static str {
        match self {
            Self::Weights => "the stored weights",
            Self::Correction => "the stored correction",
            Self::State => "the stored optimiser state",
            Self::CandidateCorrection => "the stored candidate correction",
            Self::CandidateState => "the stored candidate optimiser state",
            Self::Personal => "the stored personal weights",
            Self::CandidatePersonal => "the stored candidate personal weights",
            Self::Residual => "the stored residual",
            Self::CandidateResidual => "the stored candidate residual",
        }
    }
}

/// What a slot says besides its vectors. The store keeps it and does not interpret it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Record {
    /// The run that the device takes part in.
    pub run: u64,
    /// Its number in that run.
    pub client: u32,
    /// The last round whose update was accepted, or 0.
    pub round: u32,
    /// The round whose update awaits its verdict, or 0.
    pub candidate_round: u32,
    /// Anything else that must change together with the vectors.
    pub extra: [u8; 16],
}

impl Record {
    /// The record of a client whose last accepted update was that of `round`.
    pub const fn new(run: u64, client: u32, round: u32) -> Self {
        Self { run, client, round, candidate_round: 0, extra: [0; 16] }
    }
}

/// The room of the longest header, as its little-endian words. A chip moves those in far less code than bytes.
pub(super) type Words = [u32; Header::LONG_LEN / 4];

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Header {
    pub version: u32,
    /// One more than that of the slot that it follows.
    pub sequence: u32,
    pub tag: u32,
    pub fingerprint: u64,
    pub record: Record,
    /// In floats, indexed by [`Part`].
    pub lens: [u32; Part::ALL.len()],
    pub checksums: [u64; Part::ALL.len()],
}

/// Every version keeps the magic, the version, the sequence and the checksum at 120 where they are, so that older
/// firmware knows a newer slot for what it is.
///
/// Version 2 is version 1 and a second half, whose table lists further parts. Those that this release does not know
/// lie after those that it does, so it needs nothing of them.
impl Header {
    /// The bytes of version 1, with which every version starts.
    pub const SHORT_LEN: usize = 128;
    /// The bytes of version 2.
    pub const LONG_LEN: usize = 256;
    pub const LATEST_VERSION: u32 = 2;
    pub const MAGIC: [u8; 4] = *b"FKST";
    /// The parts that version 1 lists.
    const SHORT_PARTS: usize = 5;

    /// The earliest version that can list parts of those lengths.
    pub const fn version_for(lens: &[usize]) -> u32 {
        let mut part = Self::SHORT_PARTS;
        while part < lens.len() {
            if lens[part] > 0 {
                return 2;
            }
            part += 1;
        }
        1
    }

    /// The bytes of a header, as far as this release knows its version.
    pub const fn len_of(version: u32) -> usize {
        if version == 2 { Self::LONG_LEN } else { Self::SHORT_LEN }
    }

    /// The bytes of the header that starts with those words.
    pub fn len_at(words: &Words) -> usize {
        Self::len_of(word(words, 4))
    }

    /// Only the first [`len_of`](Self::len_of) bytes count.
    pub fn encode(&self, words: &mut Words) {
        let Record { run, client, round, candidate_round, extra } = &self.record;
        words.fill(0);
        put_word(words, 0, u32::from_le_bytes(Self::MAGIC));
        put_word(words, 4, self.version);
        put_word(words, 8, self.sequence);
        put_word(words, 12, self.tag);
        put_long(words, 16, self.fingerprint);
        put_long(words, 24, *run);
        put_word(words, 32, *client);
        put_word(words, 36, *round);
        put_word(words, 40, *candidate_round);
        bytemuck::cast_slice_mut(words)[44..60].copy_from_slice(extra);
        for part in 0..Part::ALL.len() {
            let (len_at, checksum_at) = Self::entry(part);
            put_word(words, len_at, self.lens[part]);
            put_long(words, checksum_at, self.checksums[part]);
        }
        for len in [Self::SHORT_LEN, Self::len_of(self.version)] {
            put_long(words, len - 8, checksum(words, len));
        }
    }

    /// The sequence number, or `None` for bytes that are erased, torn or someone else's.
    pub fn sequence_if_whole(words: &Words) -> Option<u32> {
        let is_sealed = |len: usize| long(words, len - 8) == checksum(words, len);
        let is_whole = word(words, 0) == u32::from_le_bytes(Self::MAGIC)
            && is_sealed(Self::SHORT_LEN)
            && is_sealed(Self::len_at(words));
        is_whole.then(|| word(words, 8))
    }

    /// Becomes that header, which must be whole. In place, it takes no room on the stack.
    pub fn decode(&mut self, words: &Words) {
        self.version = word(words, 4);
        self.sequence = word(words, 8);
        self.tag = word(words, 12);
        self.fingerprint = long(words, 16);
        self.record.run = long(words, 24);
        self.record.client = word(words, 32);
        self.record.round = word(words, 36);
        self.record.candidate_round = word(words, 40);
        self.record.extra.copy_from_slice(&bytemuck::cast_slice(words)[44..60]);
        for part in 0..Part::ALL.len() {
            let (len_at, checksum_at) = Self::entry(part);
            let is_listed = part < Self::SHORT_PARTS || self.version == 2;
            self.lens[part] = if is_listed { word(words, len_at) } else { 0 };
            self.checksums[part] = if is_listed { long(words, checksum_at) } else { 0 };
        }
    }

    /// The first part that is present, from that index on.
    pub fn first_part_from(&self, index: usize) -> Option<Part> {
        Part::ALL.get(index..)?.iter().copied().find(|&part| self.lens[part as usize] > 0)
    }

    /// The offsets of a part's length and of its checksum.
    pub fn entry(part: usize) -> (usize, usize) {
        match part.checked_sub(Self::SHORT_PARTS) {
            None => (60 + 4 * part, 80 + 8 * part),
            Some(further) => (128 + 4 * further, 160 + 8 * further),
        }
    }
}

/// The checksum that ends a header of `len` bytes.
#[inline(never)]
fn checksum(words: &Words, len: usize) -> u64 {
    let mut digest = Digest::new();
    digest.update_bytes(&bytemuck::cast_slice(words)[..len - 8]);
    digest.finish()
}

/// `at` counts bytes, here and below.
fn word(words: &Words, at: usize) -> u32 {
    u32::from_le(words[at / 4])
}

fn long(words: &Words, at: usize) -> u64 {
    u64::from(word(words, at)) | u64::from(word(words, at + 4)) << 32
}

fn put_word(words: &mut Words, at: usize, value: u32) {
    words[at / 4] = value.to_le();
}

fn put_long(words: &mut Words, at: usize, value: u64) {
    put_word(words, at, value as u32);
    put_word(words, at + 4, (value >> 32) as u32);
}
