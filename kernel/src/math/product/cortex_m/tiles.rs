//! Blocks of outputs that stay in the FPU's registers while their chains run.
//!
//! Stable Rust cannot hand an FPU register to `asm!` on these targets, and a fused multiply-add that goes through
//! the integer registers takes eight instructions. So each tile is one block of assembly. The macros here only
//! write its text; a number in their arguments is an FPU register.

use core::arch::asm;

/// The rows of `a`, or the columns of `b`.
#[repr(C)]
pub(super) struct Lines {
    pub first: *const f32,
    pub line_bytes: isize,
    pub term_bytes: isize,
}

/// A tile's top left corner. The assembly reads the fields in this order, through r0.
#[repr(C)]
pub(super) struct Operands {
    pub start: *const f32,
    pub start_row_bytes: isize,
    pub a: Lines,
    pub b: Lines,
    /// At least 1.
    pub terms: usize,
    /// The output, or the weights to step.
    pub out: *mut f32,
    pub out_row_bytes: isize,
    /// Laid out as the weights are, or null.
    pub correction: *const f32,
    /// 0 if there is no weight decay.
    pub decays: usize,
    /// Minus the rate, the correction's scale, and the weight decay.
    pub factors: [f32; 3],
}

/// # Safety
/// The operands must be valid for the tile's size, and lie as its name says: four lines `across` or `along` (see
/// [`Layout`](super::Layout)), or `one` with any stride. The output must overlap neither `a` nor `b`.
pub(super) type Tile = unsafe fn(&Operands);

/// `{s0, s1, …}`.
macro_rules! list {
    ($first:literal $($rest:literal)*) => { concat!("{{s", $first, $(", s", $rest,)* "}}\n") };
}

/// `sum = operation(factor, other)`, for each sum and its other.
macro_rules! each {
    ($operation:literal [$($sum:literal)*] $factor:literal [$($other:literal)*]) => {
        concat!($($operation, ".f32 s", $sum, ", s", $factor, ", s", $other, "\n",)*)
    };
}

/// Points at the lines of an operand, whose [`Lines`] are in the first three of these integer registers.
macro_rules! point {
    (across $registers:tt) => { "" };
    (along [$first:ident $second:ident $third:ident $fourth:ident]) => {
        concat!(
            stringify!(add $third, $first, $second, lsl #1), "\n",
            stringify!(add $fourth, $third, $second), "\n",
            stringify!(add $second, $first), "\n",
        )
    };
}

/// Loads one term of an operand's lines, and moves on to the next.
macro_rules! load {
    (across [$first:ident $line:ident $term:ident $unused:ident] [$($to:literal)*]) => {
        concat!("vldmia ", stringify!($first), ", ", list!($($to)*), stringify!(add $first, $term), "\n")
    };
    (along [$($line:ident)*] [$($to:literal)*]) => {
        concat!($("vldmia ", stringify!($line), "!, ", list!($to),)*)
    };
}

/// Loads or stores rows of sums, from r1 on and r2 apart.
macro_rules! rows {
    ($operation:literal $([$($sum:literal)*])*) => {
        concat!($($operation, " r1, ", list!($($sum)*), "add r1, r2\n",)*)
    };
}

/// `g = fma(scale, w, g) − c`, for the next `c` at r3, which passes through the last list of registers.
macro_rules! correct {
    ([$($g:literal)*] $w:tt [$($c:literal)*]) => {
        concat!(
            "vldmia r3!, ", list!($($c)*),
            each!("vfma" [$($g)*] 25 $w),
            $("vsub.f32 s", $g, ", s", $g, ", s", $c, "\n",)*
        )
    };
}

/// `Descent::direction`, for a row in one or more groups: corrects it if r3 is set, and adds the decay if r4 is.
macro_rules! adjust {
    ($($g:tt $w:tt $c:tt)*) => {
        concat!(
            "cbz r3, 3f\n",
            $(correct!($g $w $c),)*
            "add r3, r5\n",
            "3: cbz r4, 4f\n",
            $(each!("vfma" $g 26 $w),)*
            "4:\n",
        )
    };
}

/// Steps the row of weights at r1 along the gradient `g`, and moves on to the next.
macro_rules! step {
    ($g:tt [$($w:literal)*] $adjust:expr) => {
        concat!("vldmia r1, ", list!($($w)*), $adjust, each!("vfma" [$($w)*] 24 $g), rows!("vstmia" [$($w)*]))
    };
}

/// Reads what `step!` and `adjust!` need, for rows of that many weights.
macro_rules! begin_steps {
    ($width:expr) => {
        concat!("ldmia r0!, {{r1-r4}}\n", "vldmia r0, {{s24-s26}}\n", "sub r5, r2, #4 * (", $width, ")\n")
    };
}

/// Runs assembly that may change r0–r5, r8, r10–r12, s0–s15 and the FPU's other registers that are listed.
#[cfg(target_abi = "eabihf")]
macro_rules! run {
    ($operands:expr, $count:expr, [$($clobber:tt)*], $($text:expr),*) => {
        asm!(
            $($text,)*
            inout("r0") $operands => _, inout("r12") $count => _,
            out("r1") _, out("r2") _, out("r3") _, out("r4") _, out("r5") _, out("r8") _, out("r10") _, out("r11") _,
            out("d0") _, out("d1") _, out("d2") _, out("d3") _, out("d4") _, out("d5") _, out("d6") _, out("d7") _,
            out("d8") _, out("d9") _, out("d10") _, out("d11") _, $(out($clobber) _,)*
            options(nostack),
        )
    };
}

/// The same under the soft-float ABI. A compiler that knows of no FPU saves none of its registers, yet a caller in C
/// may keep values in d8 and above. So the assembly saves those itself, and the listed ones must follow on from d11.
#[cfg(not(target_abi = "eabihf"))]
macro_rules! run {
    ($operands:expr, $count:expr, [$($clobber:tt)*], $($text:expr),*) => {
        asm!(
            crate::math::fpu::declare_fpu!(),
            concat!("vpush {{d8-d11", $(", ", $clobber,)* "}}"),
            $($text,)*
            concat!("vpop {{d8-d11", $(", ", $clobber,)* "}}"),
            inout("r0") $operands => _, inout("r12") $count => _,
            out("r1") _, out("r2") _, out("r3") _, out("r4") _, out("r5") _, out("r8") _, out("r10") _, out("r11") _,
            out("d0") _, out("d1") _, out("d2") _, out("d3") _, out("d4") _, out("d5") _, out("d6") _, out("d7") _,
        )
    };
}

/// Defines a [`Tile`]. Its `a` is in r1–r4, and its `b` in r5, r8, r10 and r11.
macro_rules! tile {
    ($name:ident, [$($sums:tt)*], $clobbers:tt, point: $point:expr, term: $term:expr, finish: $finish:expr) => {
        pub(super) unsafe fn $name(operands: &Operands) {
            // SAFETY: it touches only the tile's own elements, for which the caller vouches.
            unsafe {
                run!(
                    operands, 0, $clobbers,
                    "ldmia r0!, {{r1, r2}}",
                    rows!("vldmia" $($sums)*),
                    "ldmia r0!, {{r1, r2, r3, r5, r8, r10, r12}}",
                    $point,
                    "2:",
                    $term,
                    "subs r12, #1",
                    "bne 2b",
                    $finish
                )
            }
        }
    };
    ($name:ident, $a_layout:ident [$($a:literal)*] by $b_layout:ident $b:tt, [$($sums:tt)*], $clobbers:tt, $finish:expr) => {
        tile!(
            $name, [$($sums)*], $clobbers,
            point: concat!(point!($a_layout [r1 r2 r3 r4]), point!($b_layout [r5 r8 r10 r11])),
            term: concat!(
                load!($a_layout [r1 r2 r3 r4] [$($a)*]),
                load!($b_layout [r5 r8 r10 r11] $b),
                $(each!("vfma" $sums $a $b),)*
            ),
            finish: $finish
        );
    };
}

macro_rules! store {
    ($($sums:tt)*) => { concat!("ldmia r0, {{r1, r2}}\n", rows!("vstmia" $($sums)*)) };
}

/// Tiles that store their sums.
macro_rules! products {
    ($($name:ident: $a_layout:ident $a:tt by $b_layout:ident $b:tt in [$($sums:tt)*];)*) => {
        $(tile!($name, $a_layout $a by $b_layout $b, [$($sums)*], [], store!($($sums)*));)*
    };
}

products! {
    across_by_across: across [20 21 22 23] by across [16 17 18 19] in [[0 1 2 3] [4 5 6 7] [8 9 10 11] [12 13 14 15]];
    along_by_across:  along  [20 21 22 23] by across [16 17 18 19] in [[0 1 2 3] [4 5 6 7] [8 9 10 11] [12 13 14 15]];
    along_by_along:   along  [20 21 22 23] by along  [16 17 18 19] in [[0 1 2 3] [4 5 6 7] [8 9 10 11] [12 13 14 15]];
    across_by_one:    across [20 21 22 23] by across [16]          in [[0] [1] [2] [3]];
    along_by_one:     along  [20 21 22 23] by across [16]          in [[0] [1] [2] [3]];
    one_by_across:    across [20]          by across [16 17 18 19] in [[0 1 2 3]];
    one_by_eight:     across [20]          by across [8 9 10 11 12 13 14 15] in [[0 1 2 3 4 5 6 7]];
    one_by_two:       across [20]          by across [16 17]       in [[0 1]];
    one_by_along:     across [20]          by along  [16 17 18 19] in [[0 1 2 3]];
    one_by_one:       across [20]          by across [16]          in [[0]];
}

// The registers hold only half a term of `b` beside the sums.
tile!(
    one_by_sixteen, [[0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15]], ["d12"],
    point: "sub r10, #32",
    term: concat!(
        load!(across [r1 r2 r3 r4] [24]),
        "vldmia r5!, {{s16-s23}}\n",
        each!("vfma" [0 1 2 3 4 5 6 7] 24 [16 17 18 19 20 21 22 23]),
        load!(across [r5 r8 r10 r11] [16 17 18 19 20 21 22 23]),
        each!("vfma" [8 9 10 11 12 13 14 15] 24 [16 17 18 19 20 21 22 23]),
    ),
    finish: store!([0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15])
);

/// Tiles whose sums are a gradient. Once the chains end, `b`'s registers take weights and those of `c` a correction.
macro_rules! descents {
    ($($name:ident: $a:tt by $width:literal $b:tt in [$($sums:tt)*] with $c:tt;)*) => {
        $(tile!(
            $name, across $a by across $b, [$($sums)*], ["d12" "d13"],
            concat!(begin_steps!($width), $(step!($sums $b adjust!($sums $b $c)),)*)
        );)*
    };
}

descents! {
    step_across_by_across: [20 21 22 23] by 4 [16 17 18 19] in [[0 1 2 3] [4 5 6 7] [8 9 10 11] [12 13 14 15]]
                           with [20 21 22 23];
    step_across_by_one:    [20 21 22 23] by 1 [16]          in [[0] [1] [2] [3]] with [20];
    step_one_by_across:    [20]          by 4 [16 17 18 19] in [[0 1 2 3]]       with [20 21 22 23];
    step_one_by_one:       [20]          by 1 [16]          in [[0]]             with [20];
}

/// # Safety
/// As for a [`Tile`] of that many rows, at least one. Both operands lie across.
pub(super) type Strip = unsafe fn(&Operands, usize);

/// Defines the step for a batch of one, whose chains have a single term: `b` stays in registers for a whole strip
/// of columns. A product differs from a chain that starts at zero only in a zero's sign.
macro_rules! strip {
    ($name:ident, $width:literal $b:tt $g:tt $w:tt, $adjust:expr) => {
        strip!($name, $width $b, concat!(each!("vmul" $g 27 $b), step!($g $w $adjust)));
    };
    ($name:ident, $width:literal [$($b:literal)*], $row:expr) => {
        pub(super) unsafe fn $name(operands: &Operands, rows: usize) {
            // SAFETY: it touches only the strip's own elements, for which the caller vouches.
            unsafe {
                run!(
                    operands, rows, ["d12" "d13" "d14" "d15"],
                    // `a.first` and `b.first`, then on to `out`.
                    "ldr r8, [r0, #8]",
                    "ldr r10, [r0, #20]",
                    "add r0, #36",
                    begin_steps!($width),
                    concat!("vldmia r10, ", list!($($b)*)),
                    "2: vldmia r8!, {{s27}}",
                    $row,
                    "subs r12, #1",
                    "bne 2b"
                )
            }
        }
    };
}

// Without a weight decay there is room for sixteen columns, if a part of each row is stepped at a time.
macro_rules! half_row {
    ($first:tt $second:tt) => {
        concat!(
            "vldmia r1, {{s16-s23}}\n",
            each!("vmul" [28 29 30 31] 27 $first),
            each!("vfma" [16 17 18 19] 24 [28 29 30 31]),
            each!("vmul" [28 29 30 31] 27 $second),
            each!("vfma" [20 21 22 23] 24 [28 29 30 31]),
            "vstmia r1!, {{s16-s23}}\n",
        )
    };
}

macro_rules! corrected_quarter_rows {
    ($($b:tt)*) => {
        concat!($(
            "vldmia r1, {{s16-s19}}\n",
            each!("vmul" [28 29 30 31] 27 $b),
            correct!([28 29 30 31] [16 17 18 19] [20 21 22 23]),
            each!("vfma" [16 17 18 19] 24 [28 29 30 31]),
            "vstmia r1!, {{s16-s19}}\n",
        )*)
    };
}

strip!(
    corrected_strip_of_sixteen, 16 [0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15],
    concat!(corrected_quarter_rows!([0 1 2 3] [4 5 6 7] [8 9 10 11] [12 13 14 15]), "add r1, r5\n", "add r3, r5")
);
strip!(
    plain_strip_of_sixteen, 16 [0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15],
    concat!(half_row!([0 1 2 3] [4 5 6 7]), half_row!([8 9 10 11] [12 13 14 15]), "add r1, r5")
);
strip!(
    strip_of_eight, 8 [0 1 2 3 4 5 6 7] [8 9 10 11 12 13 14 15] [16 17 18 19 20 21 22 23],
    adjust!([8 9 10 11] [16 17 18 19] [28 29 30 31] [12 13 14 15] [20 21 22 23] [28 29 30 31])
);
strip!(strip_of_two, 2 [0 1] [2 3] [4 5], adjust!([2 3] [4 5] [6 7]));
strip!(strip_of_one, 1[0][1][2], adjust!([1][2][3]));
