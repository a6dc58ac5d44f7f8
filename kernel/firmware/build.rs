//! Gives the linker the board's memory map, and puts the experiments' samples into flash.

use std::collections::BTreeMap;
use std::error::Error;
use std::path::PathBuf;
use std::{env, fs};

fn main() -> Result<(), Box<dyn Error>> {
    let out = PathBuf::from(env::var("OUT_DIR")?);
    println!("cargo::rerun-if-changed=memory");
    for name in ["samples", "fleet"] {
        let path = format!("experiments/{name}.csv");
        println!("cargo::rerun-if-changed={path}");
        fs::write(out.join(format!("{name}.rs")), samples(&fs::read_to_string(path)?)?)?;
    }
    println!("cargo::rerun-if-env-changed=MODEL_DIR");
    if let Ok(folder) = env::var("MODEL_DIR") {
        let path = format!("{folder}/samples.csv");
        println!("cargo::rerun-if-changed={path}");
        let csv = fs::read_to_string(&path).map_err(|error| format!("{path}: {error}"))?;
        fs::write(out.join("given.rs"), samples(&csv)?)?;
    }
    if env::var("CARGO_CFG_TARGET_OS")? == "none" {
        let board = board(&env::var("TARGET")?)?;
        println!("cargo::rustc-env=BOARD={board}");
        if env::var_os("CARGO_FEATURE_MEASURE").is_some() {
            // The benchmarks' models and rows outgrow the small boards, so QEMU lends them more RAM.
            println!("cargo::rustc-link-arg=--defsym=MEASURING_RAM=4M");
        }
        let map = format!("memory/{board}.x");
        fs::copy(&map, out.join("memory.x")).map_err(|error| format!("{map}: {error}"))?;
        println!("cargo::rustc-link-search={}", out.display());
        if env::var("CARGO_CFG_TARGET_ARCH")? == "riscv32" {
            println!("cargo::rustc-link-arg=-Tmemory.x");
        } else {
            // A peripheral crate would name the interrupts' handlers here.
            fs::write(out.join("device.x"), "")?;
        }
        println!("cargo::rustc-link-arg=-Tlink.x");
    }
    Ok(())
}

/// QEMU's name for the board that runs a target.
fn board(target: &str) -> Result<&'static str, String> {
    match target {
        "thumbv7em-none-eabihf" | "thumbv7em-none-eabi" => Ok("mps2-an386"),
        "thumbv8m.main-none-eabihf" | "thumbv8m.main-none-eabi" => Ok("mps2-an505"),
        "thumbv6m-none-eabi" => Ok("microbit"),
        "riscv32imac-unknown-none-elf" => Ok("virt"),
        _ => Err(format!("build.rs names no board for {target}")),
    }
}

/// An array with each device's pixels and labels, in the file's order.
fn samples(csv: &str) -> Result<String, Box<dyn Error>> {
    let mut devices = BTreeMap::<u8, (Vec<u8>, Vec<u8>)>::new();
    for line in csv.lines().skip(1) {
        let row: Vec<u8> = line.split(',').map(str::parse).collect::<Result<_, _>>()?;
        let [device, label, pixels @ ..] = &row[..] else {
            return Err(format!("a short row: {line}").into());
        };
        let (all_pixels, labels) = devices.entry(*device).or_default();
        all_pixels.extend(pixels);
        labels.push(*label);
    }
    let items: String =
        devices.values().map(|(pixels, labels)| format!("(&{pixels:?}, &{labels:?}),")).collect();
    Ok(format!("[{items}]"))
}
