//! The randomness of a private run that has real clients.

use blake2::{Blake2s256, Digest};
use chacha20::ChaCha20Rng;
use chacha20::rand_core::{Rng, SeedableRng};
use fedkern::{ExactSum, Purpose, Stream};
use zeroize::Zeroizing;

/// What a private fleet's cohorts and noise follow, in place of the seed. Whoever has it can take the noise out again.
pub(crate) struct Secret(pub Zeroizing<[u8; 32]>);

/// A round's random words for one purpose.
pub(crate) enum Draws {
    Seeded(Stream),
    Secret(Box<ChaCha20Rng>),
}

impl Draws {
    pub fn new(secret: Option<&Secret>, seed: u64, purpose: Purpose, round: u32) -> Self {
        let Some(secret) = secret else { return Self::Seeded(Stream::new(seed, purpose, round, 0)) };
        let mut generator = ChaCha20Rng::from_seed(*secret.0);
        generator.set_stream((purpose as u64) << 32 | u64::from(round));
        Self::Secret(Box::new(generator))
    }

    /// Has secret words depend on the `model` and the `sum` that they are to hide, too.
    ///
    /// An older copy of a folder repeats rounds with other answers. Under the same noise, the difference of the two
    /// models would have none.
    pub fn tied_to(self, model: &[f32], sum: &mut ExactSum<Vec<i64>>) -> Self {
        let Self::Secret(mut generator) = self else { return self };
        let mut key = Zeroizing::new([0; 32]);
        generator.fill_bytes(&mut *key);
        let mut hash = Blake2s256::new_with_prefix(&key[..]);
        model.iter().for_each(|weight| hash.update(weight.to_le_bytes()));
        sum.reduce(|words| words.iter().for_each(|word| hash.update(word.to_le_bytes())));
        Self::Secret(Box::new(ChaCha20Rng::from_seed(hash.finalize().into())))
    }

    pub fn word(&mut self) -> u32 {
        match self {
            Self::Seeded(stream) => stream.next_u32(),
            Self::Secret(generator) => generator.next_u32(),
        }
    }

    /// As the kernel's `RandomWords`.
    pub fn fill(&mut self, words: &mut [u32]) -> fedkern::Result<()> {
        words.fill_with(|| self.word());
        Ok(())
    }

    /// A whole number below `bound`, as [`Stream::below`] draws it.
    pub fn below(&mut self, bound: usize) -> usize {
        let low = self.word();
        let fraction = u128::from(low) | u128::from(self.word()) << 32;
        ((fraction * bound as u128) >> 64) as usize
    }
}
