//! Each check fires on a small kernel that deserves it.

use crate::counts::Counts;
use crate::launch::{Device, Launch};
use crate::memory::Word;
use crate::parse::parse;
use crate::{Fault, arithmetic};

/// Runs two blocks of four threads on eight words that hold 0 to 7, and one more that is unwritten. `%at` points
/// to the thread's own word, and `%cell` to its own of four shared ones.
fn run(body: &str) -> Result<Vec<u32>, Fault> {
    Ok(run_and_count(body)?.0)
}

fn run_and_count(body: &str) -> Result<(Vec<u32>, Counts), Fault> {
    let kernels = parse(&format!(
        ".visible .entry test(.param .u64 words) {{
            .shared .align 16 .f32 cells[4];
            .reg .pred %first; .reg .u32 %thread, %i, %cell, %r<4>; .reg .u64 %base, %at;
            mov.u32 %thread, %tid.x; mad.lo.u32 %i, %ctaid.x, %ntid.x, %thread; setp.eq.u32 %first, %thread, 0;
            ld.param.u64 %base, [words]; mad.lo.u64 %at, %i, 4, %base; mad.lo.u32 %cell, %thread, 4, cells;
            {body}
        }}"
    ))?;
    let mut device = Device::new();
    let address = device.global.allocate(9);
    (0..).zip(device.global.words(address, 8, 4)?).for_each(|(value, word)| *word = Word::from_host(value));
    let launch = Launch {
        kernel: &kernels[0],
        grid: [2, 1, 1],
        block: [4, 1, 1],
        shared_bytes: 0,
        arguments: vec![address],
    };
    let counts = device.run([&launch])?;
    let words = device.global.words(address, 8, 4)?.iter().map(Word::value);
    Ok((words.collect::<Result<_, _>>()?, counts))
}

#[test]
fn a_barrier_passes_values_between_threads() {
    let reversed = run("add.u32 %r0, %i, %i; st.shared.f32 [%cell], %r0; bar.sync 0;
        sub.u32 %r1, 3, %thread; mad.lo.u32 %cell, %r1, 4, cells; ld.shared.f32 %r2, [%cell];
        st.global.u32 [%at], %r2;");
    assert_eq!(reversed.unwrap(), [6, 4, 2, 0, 14, 12, 10, 8]);
}

#[test]
fn a_shuffle_passes_values_within_a_warp() {
    let swapped = run("shfl.sync.bfly.b32 %r0, %i, 2, 31, 0xF; st.global.u32 [%at], %r0;");
    assert_eq!(swapped.unwrap(), [2, 3, 0, 1, 6, 7, 4, 5]);
}

#[test]
fn names_and_labels_belong_to_their_braces() {
    let chosen = run("mov.u32 %r0, 5; and.b32 %r1, %i, 1; list: .branchtargets EVEN, END; brx.idx %r1, list;
        EVEN: { .reg .u32 %r0; mov.u32 %r0, 9; bra END; END: add.u32 %i, %i, %r0; } add.u32 %i, %i, %r0;
        END: st.global.u32 [%at], %i;");
    assert_eq!(chosen.unwrap(), [14, 1, 16, 3, 18, 5, 20, 7]);
}

#[test]
fn a_word_that_a_block_loads_counts_once_and_shared_memory_never() {
    let words = |body| run_and_count(body).unwrap().1.words;
    assert_eq!(
        words("ld.global.u32 %r0, [%base]; ld.global.u32 %r0, [%base]; st.shared.f32 [%cell], %r0;"),
        2
    );
    assert_eq!(words("ld.global.u32 %r0, [%at]; st.global.u32 [%at], %r0;"), 16);
}

#[test]
fn atomic_additions_carry_and_do_not_race() {
    assert_eq!(run("red.global.add.u64 [%base], 0x40000001;").unwrap()[..2], [8, 3]);
}

#[test]
fn whatever_a_card_leaves_undefined_is_a_fault() {
    for (body, expected) in [
        ("ex2.approx.f32 %r0, %i;", "unknown instruction `ex2.approx.f32`"),
        ("mul.f32 %r0, %i, %i;", "unknown instruction `mul.f32`"),
        ("ld.param.u32 %r0, [words];", "no parameter `words`"),
        ("add.u32 %r0, %r1, 1;", "unwritten register"),
        ("div.u32 %r0, 1, %i;", "unspecified"),
        ("ld.global.u32 %r0, [%base+36];", "out of bounds"),
        ("st.shared.f32 [%cell+16], %i;", "out of bounds"),
        ("ld.global.u32 %r0, [%at+2];", "misaligned"),
        (
            "st.shared.f32 [%cell], %i; bar.sync 0; ld.shared.v4.f32 {%r0, %r1, %r2, %r3}, [%cell];",
            "misaligned",
        ),
        ("ld.global.u32 %r0, [%at+4];", "unwritten memory"),
        ("ld.shared.f32 %r0, [%cell];", "unwritten memory"),
        ("@%first ret; bar.sync 0;", "barrier divergence"),
        ("@%first bar.sync 0; @!%first bar.sync 0;", "barrier divergence"),
        ("st.shared.f32 [%cell], %i; ld.shared.f32 %r0, [cells];", "race: read"),
        ("@%first ret; shfl.sync.bfly.b32 %r0, %i, 1, 31, 0xF;", "shuffle divergence"),
        ("shfl.sync.bfly.b32 %r0, %i, 4, 31, 0xF;", "shuffle divergence"),
        ("list: .branchtargets END; brx.idx %i, list; END: ret;", "no such branch target"),
        ("st.shared.f32 [cells], %i;", "race: write"),
        (
            "st.shared.f32 [%cell], %i; bar.sync 0; ld.shared.f32 %r0, [cells+12]; st.shared.f32 [%cell], %i;",
            "race: write",
        ),
        ("@%first st.global.u32 [%base], %i; bar.sync 0;", "block (1, 0), thread 0, line 6: race: write"),
        ("ld.global.nc.u32 %r0, [%at]; st.global.u32 [%at], %r0;", "race: write"),
        ("red.global.add.u64 [%base], 1; ld.global.u32 %r0, [%base];", "race: read"),
    ] {
        let fault = run(body).unwrap_err();
        assert!(fault.contains(expected), "{body}: {fault}");
    }
}

#[test]
fn a_launch_keeps_to_a_cards_limits() {
    let kernels = parse(".visible .entry test() .reqntid 64, 1, 1 { ret; }").unwrap();
    let launch = |grid, threads, shared_bytes| {
        let launch =
            Launch { kernel: &kernels[0], grid, block: [threads, 1, 1], shared_bytes, arguments: Vec::new() };
        Device::new().run([&launch]).is_ok()
    };
    assert!(launch([1, 2, 1], 64, 48 << 10));
    assert!(!launch([0, 1, 1], 64, 0) && !launch([1, 65_536, 1], 64, 0) && !launch([1, 1, 1], 32, 0));
    assert!(!launch([1, 1, 1], 64, 49 << 10));
    kernels[0].most_dynamic_bytes.set(50 << 10).unwrap();
    assert!(launch([1, 1, 1], 64, 50 << 10) && !launch([1, 1, 1], 64, 51 << 10));
}

#[test]
fn the_hosts_fused_multiply_add_rounds_subnormals_correctly() {
    let (_, fma) = arithmetic::instruction("fma.rn.f32").unwrap();
    assert_eq!(fma(0x9700_0800, 0x1cff_f001, 0x0001_0002), Some(0x0001_0001));
}
