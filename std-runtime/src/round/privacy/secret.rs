//! The randomness of a private run that has real clients.

use chacha20::ChaCha20Rng;
use chacha20::rand_core::{Rng, SeedableRng};
use fedkern::{Purpose, Stream};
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
