//! Counter-based random numbers: any draw can be made without those before it.

use super::philox::philox;

/// What a [`Stream`] is drawn for. Streams of different purposes are unrelated.
// The numbers are part of the arithmetic rule.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Purpose {
    /// A model's starting weights.
    Init = 0,
    /// The order of a client's rows.
    Shuffle = 1,
    /// Dropout masks.
    Dropout = 2,
    /// Which clients a round chooses.
    Cohort = 3,
    /// Which client holds which rows.
    Partition = 4,
    /// Which rows are held out for testing.
    Holdout = 5,
    /// Generated data.
    Synthetic = 6,
    /// Which way the quantiser rounds each element.
    Quantize = 7,
    /// Which chosen clients' updates a simulation loses.
    Lost = 8,
    /// Which nodes meet in a round of gossip.
    Gossip = 9,
    /// The noise of a simulated private run. It hides nothing from whoever knows the seed.
    Noise = 10,
    /// Which simulated clients attack, and the noise that they send.
    Attack = 11,
    /// Left to users; fedkern never draws from it.
    User = 255,
}

/// Whose local update this is. It keys the shuffles and the dropout masks, and sets the round's rate.
// The arithmetic rule fixes these fields, so they are public.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Turn {
    /// The experiment's seed.
    pub seed: u64,
    /// The round, from 1.
    pub round: u32,
    /// The client's number, from 0.
    pub client: u32,
}

impl Turn {
    /// This turn's stream for that purpose.
    pub fn stream(self, purpose: Purpose) -> Stream {
        Stream::new(self.seed, purpose, self.round, self.client)
    }
}

/// A Philox4x32-10 stream, keyed by seed, purpose, round and client.
///
/// ```
/// use fedkern::{Purpose, Stream};
///
/// let mut stream = Stream::new(42, Purpose::User, 1, 7);
/// let first = stream.next_u32();
/// assert_eq!(first, Stream::new(42, Purpose::User, 1, 7).next_u32());
/// assert!(stream.below(6) < 6);
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stream {
    key: [u32; 2],
    drawn: u64,
    /// The block that holds the last word drawn.
    words: [u32; 4],
}

impl Stream {
    /// The stream for this key. Pass 0 for a round or client that does not matter.
    #[cfg_attr(target_os = "none", inline(never))]
    pub fn new(seed: u64, purpose: Purpose, round: u32, client: u32) -> Self {
        let [low, high, ..] = philox([seed as u32, (seed >> 32) as u32], [purpose as u32, round, client, 0]);
        Self { key: [low, high], drawn: 0, words: [0; 4] }
    }

    pub(crate) fn key(&self) -> [u32; 2] {
        self.key
    }

    /// The four words at `counter`, wherever the stream stands.
    #[cfg_attr(target_os = "none", inline(never))]
    pub(crate) fn block(&self, counter: [u32; 4]) -> [u32; 4] {
        philox(self.key, counter)
    }

    /// The next 32 bits.
    pub fn next_u32(&mut self) -> u32 {
        let (block, word) = (self.drawn / 4, self.drawn % 4);
        if word == 0 {
            self.words = self.block([block as u32, (block >> 32) as u32, 0, 0]);
        }
        self.drawn = self.drawn.wrapping_add(1);
        self.words[word as usize]
    }

    /// The next 64 bits, low word first.
    pub fn next_u64(&mut self) -> u64 {
        let low = self.next_u32();
        u64::from(low) | u64::from(self.next_u32()) << 32
    }

    /// A multiple of 2⁻²⁴, uniform in [0, 1).
    pub fn uniform(&mut self) -> f32 {
        unit(self.next_u32())
    }

    /// A whole number, uniform in `0..bound` to within 2⁻³²; 0 if `bound` is 0.
    pub fn below(&mut self, bound: u32) -> u32 {
        ((u128::from(self.next_u64()) * u128::from(bound)) >> 64) as u32
    }

    /// The stream's `nth` shuffle of `0..len`.
    pub fn permutation(&self, len: u32, nth: u32) -> Permutation {
        let [low_bits, high_bits] = Permutation::half_bits(len);
        Permutation { keys: self.block([nth, 0, 0, 1]), len, low_bits, high_bits }
    }
}

/// A word's top 24 bits as a fraction in [0, 1).
pub(crate) fn unit(word: u32) -> f32 {
    (word >> 8) as f32 / (1 << 24) as f32
}

/// A shuffle of `0..len` that needs no memory: a keyed Feistel network.
///
/// ```
/// use fedkern::{Purpose, Stream};
///
/// let order = Stream::new(42, Purpose::User, 0, 0).permutation(5, 0);
/// let mut rows: Vec<u32> = order.iter().collect();
/// rows.sort();
/// assert_eq!(rows, [0, 1, 2, 3, 4]);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Permutation {
    keys: [u32; 4],
    len: u32,
    low_bits: u32,
    high_bits: u32,
}

impl Permutation {
    /// The number at `position`, or `None` past the end.
    pub fn get(&self, position: u32) -> Option<u32> {
        if position >= self.len {
            return None;
        }
        // The network permutes a power of two. Following its cycle must lead back below `len`.
        let mut value = self.scramble(position);
        while value >= self.len {
            value = self.scramble(value);
        }
        Some(value)
    }

    /// Every number, in shuffled order.
    pub fn iter(self) -> impl Iterator<Item = u32> {
        (0..self.len).filter_map(move |position| self.get(position))
    }

    /// The bits of the network's low and high half, for that many numbers.
    #[inline(always)]
    pub(crate) fn half_bits(len: u32) -> [u32; 2] {
        // Fewer than two bits a half mix poorly.
        let bits = (u32::BITS - len.saturating_sub(1).leading_zeros()).max(4);
        [bits / 2, bits - bits / 2]
    }

    /// The numbers from `position` on, found side by side in a vector. Those past the end mean nothing.
    #[inline(always)]
    pub(crate) fn several<const N: usize>(&self, position: u32) -> [u32; N] {
        let last = self.len.saturating_sub(1);
        let mut values = [0; N];
        for (value, lane) in values.iter_mut().zip(0..) {
            *value = self.scramble(position.saturating_add(lane).min(last));
        }
        while values.iter().fold(false, |any, &value| any | (value > last)) {
            for value in &mut values {
                let next = self.scramble(*value);
                *value = if *value > last { next } else { *value };
            }
        }
        values
    }

    #[cfg_attr(not(target_os = "none"), inline(always))]
    fn scramble(&self, value: u32) -> u32 {
        let (low_mask, high_mask) = ((1 << self.low_bits) - 1, (1 << self.high_bits) - 1);
        let (mut low, mut high) = (value & low_mask, value >> self.low_bits);
        // Adding, unlike the usual xor, also reaches the odd permutations.
        for key in self.keys {
            low = (low + mix(high ^ key)) & low_mask;
            high = (high + mix(low ^ !key)) & high_mask;
        }
        high << self.low_bits | low
    }
}

/// Hashes a word to 16 bits.
#[cfg_attr(not(target_os = "none"), inline(always))]
fn mix(word: u32) -> u32 {
    let word = word.wrapping_mul(0x85EB_CA6B);
    (word ^ word >> 15).wrapping_mul(0xC2B2_AE35) >> 16
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::{collections::BTreeMap, vec, vec::Vec};

    #[test]
    fn every_part_of_the_key_matters() {
        let first = |seed, purpose, round, client| Stream::new(seed, purpose, round, client).next_u64();
        let mut draws = vec![
            first(0, Purpose::Init, 0, 0),
            first(1, Purpose::Init, 0, 0),
            first(1 << 32, Purpose::Init, 0, 0),
            first(0, Purpose::Shuffle, 0, 0),
            first(0, Purpose::Init, 1, 0),
            first(0, Purpose::Init, 0, 1),
        ];
        draws.sort();
        draws.dedup();
        assert_eq!(draws.len(), 6);
    }

    #[test]
    fn a_permutation_holds_each_number_once() {
        for len in (0..70).chain([255, 256, 257, 4097]) {
            let order = Stream::new(3, Purpose::Shuffle, 1, 2).permutation(len, 0);
            let mut rows: Vec<u32> = order.iter().collect();
            rows.sort();
            assert!(rows.into_iter().eq(0..len));
            assert_eq!(order.get(len), None);
        }
        assert!(Stream::new(3, Purpose::Shuffle, 1, 2).permutation(u32::MAX, 0).get(7).is_some());
    }

    /// Checks with χ² that the first `prefix` numbers take each of their `outcomes` equally often.
    fn assert_uniform(len: u32, prefix: usize, outcomes: u32) {
        let stream = Stream::new(5, Purpose::Shuffle, 0, 0);
        let mut counts = BTreeMap::<Vec<u32>, f64>::new();
        for nth in 0..outcomes * 50 {
            *counts.entry(stream.permutation(len, nth).iter().take(prefix).collect()).or_default() += 1.0;
        }
        assert_eq!(counts.len(), outcomes as usize);
        let chi_squared: f64 = counts.values().map(|count| (count - 50.0).powi(2) / 50.0).sum();
        let freedom = f64::from(outcomes - 1);
        assert!(chi_squared < freedom + 5.0 * (2.0 * freedom).sqrt(), "{chi_squared} for {len} rows");
    }

    #[test]
    fn shuffles_are_uniform() {
        assert_uniform(2, 2, 2);
        assert_uniform(5, 5, 120);
        assert_uniform(16, 2, 16 * 15);
        assert_uniform(33, 2, 33 * 32);
        assert_uniform(600, 1, 600);
    }
}
