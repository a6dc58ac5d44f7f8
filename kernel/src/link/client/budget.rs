//! What a device that adds its own noise holds every round to, whatever its coordinator says.

use core::fmt;
use core::ops::Range;

use chacha20::cipher::StreamCipher;
use chacha20::{ChaCha20, KeyIvInit};
use zeroize::Zeroizing;

use super::cache::{Budgeted, Spending};
use super::{Action, Cache, REPEATED};
use crate::link::Flash;
use crate::link::storage::{Counting, Tally};
use crate::{Error, Result};

/// The most uploads that a device will ever make, and the least noise on each. It counts them in a region of its own.
///
/// A [`Client`](super::Client) that is polled [`with`](Self::with) it takes part only in rounds whose noise the device
/// adds, and counts each before any byte leaves. The count belongs to no run, client number or model.
///
/// ```
/// use fedkern::link::{Action, Budget, Client, Flash, Store};
/// use fedkern::{Result, Samples, Trainer};
///
/// type Random = fn(&mut [u8; 32]) -> Result<(), i32>;
///
/// /// At most 50 uploads, each with a multiplier of at least 4.
/// fn open<F: Flash>(flash: F, random: Random) -> Result<Budget<F, Random>> {
///     let start = 0xf_d000;
///     let len = flash.geometry().budget_len() as u32;
///     Budget::open(flash, start..start + len, 50, 4.0, random)
/// }
///
/// fn poll<F: Flash>(
///     client: &mut Client,
///     now: u64,
///     trainer: &mut Trainer,
///     rows: &mut dyn Samples,
///     store: &mut Store<F>,
///     budget: &mut Budget<F, Random>,
/// ) -> Result<Action> {
///     client.poll(now, trainer, rows, &mut budget.with(store), &mut [0; 244])
/// }
/// ```
pub struct Budget<F, R> {
    tally: Tally<F>,
    counting: Counting,
    uploads: u32,
    least_noise: f32,
    source: NoiseSource<R>,
}

impl<F: Flash, R: FnMut(&mut [u8; 32]) -> Result<(), i32>> Budget<F, R> {
    /// Allows that many `uploads` in all, each with a multiplier of at least `least_noise`. It writes nothing.
    ///
    /// The `region` has at least [`Geometry::budget_len`](crate::link::Geometry::budget_len) bytes, and keeps its start
    /// from one firmware to the next. Where it is erased nothing is spent, and anything else but a count is damage.
    ///
    /// `random` fills its bytes from a cryptographic source, such as the chip's generator, or gives an error code of
    /// its own. **Whoever can guess them can take the noise out again.**
    pub fn open(flash: F, region: Range<u32>, uploads: u32, least_noise: f32, random: R) -> Result<Self> {
        Error::check_positive("a budget's least noise", least_noise)?;
        let tally = Tally::open(flash, region)?;
        let source = NoiseSource::new(random);
        Ok(Self { tally, counting: Counting::default(), uploads, least_noise, source })
    }

    /// The cache to give to **every** poll. The `store` holds θ while a round trains.
    pub fn with<'a>(&'a mut self, store: &'a mut dyn Cache) -> Budgeted<'a> {
        Budgeted { store, budget: self }
    }

    /// The uploads that have been counted, as the flash has them now.
    ///
    /// While this fails, as with [`Error::Damaged`], the client declines every round with the same error.
    pub fn spent(&mut self) -> Result<u32> {
        self.tally.count()
    }

    /// Sets the count to 0, from damage too. That forgets what the device has told, so let no message bring it about.
    ///
    /// If power is lost, the count is as it was, or 0.
    pub fn clear(&mut self) -> Result<()> {
        self.tally.clear()
    }

    /// Gives the flash back.
    pub fn into_flash(self) -> F {
        self.tally.flash
    }
}

impl<F: Flash, R: FnMut(&mut [u8; 32]) -> Result<(), i32>> Spending for Budget<F, R> {
    fn refusal(&mut self, noise: f32) -> Result<Option<Action>> {
        Ok(if self.spent()? >= self.uploads {
            Some(Action::BudgetSpent)
        } else if noise >= self.least_noise {
            None
        } else {
            Some(Action::TooLittleNoise)
        })
    }

    fn begin(&mut self) -> Result<()> {
        self.counting = self.tally.next()?;
        let count = self.counting.count();
        Error::check_limit("uploads under the budget", self.uploads as usize, count as usize)?;
        self.source.renew(count)
    }

    fn step(&mut self) -> Result<bool> {
        self.tally.step(&mut self.counting)
    }

    fn random(&mut self, words: &mut [u32]) -> Result<()> {
        self.source.random(words)
    }

    fn end(&mut self) {
        self.source.end();
    }
}

/// Expands a new key for each upload. By itself it adds whatever noise a round asks for, and limits nothing.
#[doc(hidden)] // For `fedkern join`, where its user has set no budget.
pub struct NoiseSource<R> {
    random: R,
    stream: Option<ChaCha20>,
}

impl<R: FnMut(&mut [u8; 32]) -> Result<(), i32>> NoiseSource<R> {
    pub const fn new(random: R) -> Self {
        Self { random, stream: None }
    }

    pub fn with<'a>(&'a mut self, store: &'a mut dyn Cache) -> Budgeted<'a> {
        Budgeted { store, budget: self }
    }

    /// The upload's number is the nonce, so a source that repeats after a reset still gives other noise.
    #[inline(never)]
    fn renew(&mut self, upload: u32) -> Result<()> {
        self.stream = None;
        let mut keys = Zeroizing::new([[0; 32]; 2]);
        for key in keys.iter_mut() {
            (self.random)(key).map_err(|code| Error::Random { code })?;
        }
        if keys[0] == keys[1] {
            return Err(REPEATED);
        }
        let mut nonce = [0; 12];
        nonce[..4].copy_from_slice(&upload.to_le_bytes());
        self.stream = Some(ChaCha20::new((&keys[0]).into(), &nonce.into()));
        Ok(())
    }
}

impl<R: FnMut(&mut [u8; 32]) -> Result<(), i32>> Spending for NoiseSource<R> {
    fn refusal(&mut self, _: f32) -> Result<Option<Action>> {
        Ok(None)
    }

    fn begin(&mut self) -> Result<()> {
        self.renew(0)
    }

    fn step(&mut self) -> Result<bool> {
        Ok(false)
    }

    fn random(&mut self, words: &mut [u32]) -> Result<()> {
        words.fill(0);
        let bytes = bytemuck::cast_slice_mut(words);
        let filled = self.stream.as_mut().and_then(|stream| stream.try_apply_keystream(bytes).ok());
        filled.ok_or(Error::Order { rule: "a round needs the same budget at every poll" })
    }

    fn end(&mut self) {
        self.stream = None;
    }
}

impl<F, R> fmt::Debug for Budget<F, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { uploads, least_noise, .. } = self;
        f.debug_struct("Budget")
            .field("uploads", uploads)
            .field("least_noise", least_noise)
            .finish_non_exhaustive()
    }
}

impl<R> fmt::Debug for NoiseSource<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("NoiseSource")
    }
}
