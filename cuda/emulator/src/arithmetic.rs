//! The instructions that only compute, as NVIDIA's PTX manual defines them.
//!
//! A register is 64 bits here, and narrower values fill its low end. Float arithmetic must name its rounding,
//! because the assembler may fuse a bare `mul` and `add`; and nothing approximate or flushing is known.

pub type Compute = fn(u64, u64, u64) -> Option<u64>;

fn float(bits: u64) -> f32 {
    f32::from_bits(bits as u32)
}

/// A card gives one NaN for all, so nothing may rely on a payload.
fn real(value: f32) -> Option<u64> {
    Some(if value.is_nan() { 0x7fff_ffff } else { value.to_bits().into() })
}

fn word(value: u64) -> Option<u64> {
    Some(value & 0xffff_ffff)
}

fn truth(value: bool) -> Option<u64> {
    Some(value.into())
}

/// The number of an instruction's sources, and its result. There is none where the manual leaves it open.
pub fn instruction(name: &str) -> Option<(usize, Compute)> {
    Some(match name {
        "mov.b32" | "mov.u32" | "mov.f32" | "mov.u64" => (1, |a, _, _| Some(a)),
        "selp.u32" | "selp.u64" | "selp.f32" => (3, |a, b, c| Some(if c == 1 { a } else { b })),

        "add.u32" => (2, |a, b, _| word(a + b)),
        "add.u64" => (2, |a, b, _| Some(a.wrapping_add(b))),
        "sub.u32" => (2, |a, b, _| word(a.wrapping_sub(b))),
        "mul.lo.u32" => (2, |a, b, _| word(a * b)),
        "mul.hi.u32" => (2, |a, b, _| Some((a * b) >> 32)),
        "mul.wide.u32" => (2, |a, b, _| Some(a * b)),
        "mad.lo.u32" => (3, |a, b, c| word(a * b + c)),
        "mad.lo.u64" => (3, |a, b, c| Some(a.wrapping_mul(b).wrapping_add(c))),
        "div.u32" => (2, |a, b, _| a.checked_div(b)),
        "rem.u32" => (2, |a, b, _| a.checked_rem(b)),
        "min.u32" => (2, |a, b, _| Some(a.min(b))),
        "min.s32" => (2, |a, b, _| word((a as i32).min(b as i32) as u64)),
        "and.b32" | "and.b64" | "and.pred" => (2, |a, b, _| Some(a & b)),
        "xor.b32" => (2, |a, b, _| Some(a ^ b)),
        // A shift is clamped to the register's width.
        "shl.b32" => (2, |a, b, _| word(a << b.min(32))),
        "shr.u32" => (2, |a, b, _| Some(a >> b.min(32))),
        "shr.u64" => (2, |a, b, _| Some(a.checked_shr(b as u32).unwrap_or(0))),
        "shr.s64" => (2, |a, b, _| Some((a as i64 >> b.min(63)) as u64)),

        "add.rn.f32" => (2, |a, b, _| real(float(a) + float(b))),
        "sub.rn.f32" => (2, |a, b, _| real(float(a) - float(b))),
        "mul.rn.f32" => (2, |a, b, _| real(float(a) * float(b))),
        "div.rn.f32" => (2, |a, b, _| real(float(a) / float(b))),
        "fma.rn.f32" => (3, |a, b, c| real(float(a).mul_add(float(b), float(c)))),
        "sqrt.rn.f32" => (1, |a, _, _| real(float(a).sqrt())),
        "abs.f32" => (1, |a, _, _| real(float(a).abs())),
        "neg.f32" => (1, |a, _, _| real(-float(a))),
        // The first source gives the sign, unlike in C.
        "copysign.f32" => (2, |a, b, _| Some(a & 0x8000_0000 | b & 0x7fff_ffff)),

        "cvt.u64.u32" => (1, |a, _, _| Some(a)),
        "cvt.u32.u64" => (1, |a, _, _| word(a)),
        "cvt.rn.f32.u32" => (1, |a, _, _| real(a as u32 as f32)),
        // These clamp to the integer's range. What becomes of NaN has differed between chips.
        "cvt.rzi.u32.f32" => (1, |a, _, _| (!float(a).is_nan()).then(|| (float(a) as u32).into())),
        "cvt.rni.s64.f32" => {
            (1, |a, _, _| (!float(a).is_nan()).then(|| float(a).round_ties_even() as i64 as u64))
        }

        "setp.eq.u32" => (2, |a, b, _| truth(a == b)),
        "setp.ne.u32" | "setp.ne.u64" => (2, |a, b, _| truth(a != b)),
        "setp.lt.u32" => (2, |a, b, _| truth(a < b)),
        "setp.lt.s32" => (2, |a, b, _| truth((a as i32) < b as i32)),
        "setp.ge.u32" => (2, |a, b, _| truth(a >= b)),
        // NaN fails an ordered comparison, and passes one that ends in `u`.
        "setp.eq.f32" => (2, |a, b, _| truth(float(a) == float(b))),
        "setp.lt.f32" => (2, |a, b, _| truth(float(a) < float(b))),
        "setp.le.f32" => (2, |a, b, _| truth(float(a) <= float(b))),
        "setp.gt.f32" => (2, |a, b, _| truth(float(a) > float(b))),
        "setp.gtu.f32" => {
            (2, |a, b, _| truth(float(a).partial_cmp(&float(b)).is_none_or(|order| order.is_gt())))
        }
        "setp.num.f32" => (2, |a, b, _| truth(!float(a).is_nan() && !float(b).is_nan())),
        _ => return None,
    })
}
