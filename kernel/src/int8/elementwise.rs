//! Sums, products and tables. Each changes its input where it lies.

use super::arithmetic::Clamp;
use super::format::{BODY_LEN, Operand, Product, Record, Sum, Term, Verdict, require};
use crate::Simd;
use crate::error::check;

/// The bits that a sum's operands gain before they are brought to one scale.
const HEADROOM: u32 = 20;

impl Operand {
    /// `constant` is what follows in the body, and `room` is that of the tensors.
    const fn check(&self, record: &Record, constant: &[u8], room: usize) -> Verdict {
        match self.is_constant {
            0 => {
                require!(constant.is_empty(), BODY_LEN);
                check!(self.tensor.check(room));
                check!(self.tensor.check_apart(&record.output));
            }
            1 => {
                require!(constant.len() == self.tensor.len(), BODY_LEN);
                check!(self.tensor.check(constant.len()));
            }
            _ => return Err("an operand is neither a constant nor a tensor"),
        }
        require!(record.output.len().is_multiple_of(self.tensor.len()), "an operand cannot be broadcast");
        Ok(())
    }
}

impl Term {
    const fn check(self) -> Verdict {
        require!(self.sign == 1 || self.sign == -1, "a term's sign is neither 1 nor -1");
        self.factor.check()
    }

    #[inline(always)]
    fn of(self, steps: i32) -> i32 {
        self.factor.times(steps << HEADROOM) * i32::from(self.sign)
    }
}

impl Sum {
    pub(super) const fn check(&self, record: &Record, constant: &[u8], room: usize) -> Verdict {
        check!(self.other.check(record, constant, room));
        check!(self.terms[0].check());
        check!(self.terms[1].check());
        self.factor.check()
    }

    #[inline(never)]
    pub(super) fn run(&self, simd: Simd, record: &Record, others: &[i8], values: &mut [i8]) {
        let factor = self.factor;
        let [first, second] = self.terms;
        combine(
            simd,
            record,
            &self.other,
            others,
            values,
            #[inline(always)]
            move |value, other| factor.times(first.of(value).wrapping_add(second.of(other))),
        );
    }
}

impl Product {
    pub(super) const fn check(&self, record: &Record, constant: &[u8], room: usize) -> Verdict {
        check!(self.other.check(record, constant, room));
        self.factor.check()
    }

    #[inline(never)]
    pub(super) fn run(&self, simd: Simd, record: &Record, others: &[i8], values: &mut [i8]) {
        let factor = self.factor;
        combine(simd, record, &self.other, others, values, move |value, other| factor.times(value * other));
    }
}

/// `operation` takes and gives steps from the zero points. It must own what it captures, or the compiler reads that
/// again after each store, and vectorises nothing.
#[inline(always)]
fn combine(
    simd: Simd,
    record: &Record,
    operand: &Operand,
    others: &[i8],
    values: &mut [i8],
    operation: impl Fn(i32, i32) -> i32,
) {
    let clamp = Clamp::of(record);
    let zero_point = i32::from(record.input.zero_point);
    let other_zero_point = i32::from(operand.tensor.zero_point);
    simd.vectorize(
        #[inline(always)]
        move |_| {
            for values in values.chunks_exact_mut(others.len()) {
                for (value, other) in values.iter_mut().zip(others) {
                    let steps =
                        operation(i32::from(*value) - zero_point, i32::from(*other) - other_zero_point);
                    *value = clamp.byte(steps);
                }
            }
        },
    );
}

#[inline(never)]
pub(super) fn look_up(table: &[i8; 256], values: &mut [i8]) {
    for value in values {
        *value = table[(i32::from(*value) + 128) as usize];
    }
}
