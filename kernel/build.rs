//! Names the families of targets that have arithmetic of their own.

use std::env;

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-check-cfg=cfg(cortex_m_fpu, neon, vectors, integer_fma, short_multiply)");
    println!("cargo::rustc-check-cfg=cfg(cortex_m_dsp, optional_dsp)");

    let target = variable("TARGET");
    if has_cortex_m_fpu(&target) {
        println!("cargo::rustc-cfg=cortex_m_fpu");
    } else if has_neon() {
        println!("cargo::rustc-cfg=neon");
    } else if variable("CARGO_CFG_TARGET_OS") == "none" {
        println!("cargo::rustc-cfg=integer_fma");
    }
    if has_neon() || variable("CARGO_CFG_TARGET_ARCH") == "x86_64" {
        println!("cargo::rustc-cfg=vectors");
    }
    // Every Cortex-M4 and M7 has the DSP instructions. On an M33 they are optional, and its FPU is taken as the sign.
    if target.starts_with("thumbv7em") {
        println!("cargo::rustc-cfg=cortex_m_dsp");
    } else if target.starts_with("thumbv8m.main") && has_cortex_m_fpu(&target) {
        println!("cargo::rustc-cfg=cortex_m_dsp");
        println!("cargo::rustc-cfg=optional_dsp");
    }
    if is_baseline_cortex_m(&target) {
        println!("cargo::rustc-cfg=short_multiply");
    }
}

fn variable(name: &str) -> String {
    env::var(name).unwrap_or_default()
}

/// Stable Rust has no `cfg` that tells these from Cortex-R and Cortex-A, whose FPU may lack the fused multiply-add.
fn has_cortex_m_fpu(target: &str) -> bool {
    let is_asked_for = env::var_os("CARGO_FEATURE_CORTEX_M_FPU").is_some();
    if target.starts_with("thumbv7em") || target.starts_with("thumbv8m.main") {
        return is_asked_for || target.ends_with("eabihf");
    }
    // Such a target may have been chosen for a chip that does have the FPU.
    if is_asked_for && variable("CARGO_CFG_TARGET_ARCH") == "arm" && !is_baseline_cortex_m(target) {
        println!(
            "cargo::warning=`cortex-m-fpu` does nothing on {target}: it needs a thumbv7em or thumbv8m.main target"
        );
    }
    false
}

/// Cortex-M0 and Cortex-M23, which have no FPU and no product wider than 32 bits.
fn is_baseline_cortex_m(target: &str) -> bool {
    target.starts_with("thumbv6m") || target.starts_with("thumbv8m.base")
}

fn has_neon() -> bool {
    variable("CARGO_CFG_TARGET_ARCH") == "aarch64"
        && variable("CARGO_CFG_TARGET_ENDIAN") == "little"
        && variable("CARGO_CFG_TARGET_FEATURE").split(',').any(|feature| feature == "neon")
}
