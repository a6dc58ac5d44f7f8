//! Clips drawn updates, adds noise and packs them, a piece at a time as a device does, and whole as the simulator does.
//! It fails if the two differ.

use fedkern::backend::{Packing, hide_update};
use fedkern::*;
use fedkern_firmware::board::{exit, println};

use crate::{draw, pick};

const CASES: u32 = 200;
/// More than two of a norm's pieces.
const MOST_PARAMETERS: usize = 90;
/// A sparse upload of every element has two bits more for each than a plain one.
const MOST_BYTES: usize = 5 * MOST_PARAMETERS;
const TRAINING: Training = Training::new(Loss::Mse, Optimizer::sgd(0.1)).batch(1);

/// A turn's vectors once it has trained.
struct Update<'a> {
    model: &'a [f32],
    weights: &'a mut [f32],
    residual: &'a mut [f32],
}

/// A round's start whose noise repeats.
struct SeededStart<'a> {
    vectors: StartSlices<'a>,
    noise: Stream,
}

impl RoundStart for SeededStart<'_> {
    fn read(&mut self, vector: StartVector, offset: usize, out: &mut [f32]) -> Result<()> {
        self.vectors.read(vector, offset, out)
    }

    fn random(&mut self, words: &mut [u32]) -> Result<()> {
        words.fill_with(|| self.noise.next_u32());
        Ok(())
    }
}

fn noise_of(case: u32) -> Stream {
    Stream::new(3, Purpose::User, case, 0)
}

/// Draws floats by their bits, so that the caller's FPU mode cannot change them. An `exponent` of 0 gives subnormals,
/// and a `mantissa` mask of few bits gives ties. None is zero.
fn draw_floats(stream: &mut Stream, exponent: u32, mantissa: u32, floats: &mut [f32]) {
    const SIGN: u32 = 1 << 31;
    for float in floats {
        let bits = stream.next_u32() & (SIGN | mantissa);
        *float = f32::from_bits(bits | (exponent + stream.below(3)) << 23 | 1 << 19);
    }
}

fn draw_rule(stream: &mut Stream, parameters: usize) -> ClientRule {
    let clip = pick(stream, &[1e-12, 1e-3, 0.5, 20.0]);
    let noise = pick(stream, &[0.0, 0.3, 1.1]);
    let private = ClientRule::FEDAVG.private(clip, noise);
    let rule = pick(stream, &[ClientRule::FEDAVG, private, private]);
    let sparse = rule.sparse(draw(stream, parameters as u32));
    let quantized = sparse.quantized(pick(stream, &[1, 7, 127]), 0);
    pick(stream, &[rule, sparse, quantized])
}

/// Writes a device's upload and its next residual.
#[inline(never)]
fn in_pieces(
    case: u32,
    rule: ClientRule,
    update: &Update,
    bytes: &mut [u8],
    next_residual: &mut [f32],
) -> Result<()> {
    let layers = [Layer::input(Shape::new([update.model.len()])), Layer::linear(1).bias(false)];
    let description = Description::<[Node; 2]>::new(&layers)?;
    let mut arena = [0.0; 5 * MOST_PARAMETERS];
    let mut trainer = Trainer::new(description.as_const_model(), TRAINING, Simd::best(), &mut arena)?;
    let vectors = StartSlices::new(update.model).with_residual(update.residual);
    let start = &mut SeededStart { vectors, noise: noise_of(case) };

    // A turn without rows leaves the weights as they were drawn.
    trainer.write(Vector::Weights, 0, update.weights)?;
    rule.begin(&mut trainer, Turn { seed: 0, round: 1, client: case }, 0, start)?;
    let mut upload = rule.finish(&mut trainer, start)?;
    upload.read(&trainer, start, 0, bytes)?;
    match rule.top() {
        Some(_) => upload.residual(&trainer, start, 0, next_residual)?,
        None => next_residual.copy_from_slice(update.residual),
    }
    Ok(())
}

/// Turns the weights into those that the server decodes, and the residual into the next.
#[inline(never)]
fn whole(case: u32, rule: ClientRule, update: &mut Update) -> Result<()> {
    if let Some(clip) = rule.clip() {
        let mut start = SeededStart { vectors: StartSlices::new(&[]), noise: noise_of(case) };
        let noise = rule.noise().unwrap_or(0.0);
        hide_update(Simd::best(), clip, noise, update.model, update.weights, &mut |words| {
            start.random(words)
        })?;
    }
    if let Packing::Sparse(sparsifier) = rule.packing()? {
        let keys = &mut [0; MOST_PARAMETERS][..update.model.len()];
        sparsifier.round_trip(update.model, update.weights, update.residual, keys)?;
    }
    Ok(())
}

fn have_same_bits(left: &[f32], right: &[f32]) -> bool {
    left.iter().zip(right).all(|(left, right)| left.to_bits() == right.to_bits())
}

/// Adds each case's upload and next residual to the digest.
#[inline(never)]
pub fn pack_updates(digest: &mut Digest) -> Result<()> {
    let mut stream = Stream::new(2, Purpose::User, 0, 0);
    let mut vectors = [[0.0; MOST_PARAMETERS]; 5];
    let mut bytes = [0; MOST_BYTES];
    for case in 0..CASES {
        let parameters = draw(&mut stream, MOST_PARAMETERS as u32);
        let [model, weights, residual, next_residual, decoded] =
            vectors.each_mut().map(|vector| &mut vector[..parameters]);
        // Changes that are subnormal, whose squares are, that are ordinary, and whose squares overflow.
        let exponent = pick(&mut stream, &[0, 58, 110, 120, 120, 126, 200]);
        let mantissa = pick(&mut stream, &[0x7f_ffff, 0x7f_ffff, 0x40_0000]);
        for vector in [&mut *model, &mut *weights, &mut *residual] {
            draw_floats(&mut stream, exponent, mantissa, vector);
        }
        let rule = draw_rule(&mut stream, parameters);
        let packing = rule.packing()?;
        let bytes = &mut bytes[..packing.bytes_len(parameters)];

        let mut update = Update { model, weights, residual };
        in_pieces(case, rule, &update, bytes, next_residual)?;
        packing.unpack(bytes, update.model, decoded)?;
        whole(case, rule, &mut update)?;
        if !have_same_bits(decoded, update.weights) || !have_same_bits(next_residual, update.residual) {
            println!("upload {case}: a device's pieces differ from the simulator's whole vectors");
            exit(1);
        }
        digest.update_bytes(bytes);
        next_residual.iter().for_each(|value| digest.update_bytes(&value.to_le_bytes()));
    }
    Ok(())
}
