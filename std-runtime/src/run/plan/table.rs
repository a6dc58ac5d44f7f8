//! A plan as the table that people read.

use std::fmt::{self, Display, Formatter};

use super::{ArithmeticPlan, DevicePlan, HostPlan, LinkPlan, Plan, RoundPlan};
use crate::experiment::Guarantee;

impl Display for Plan {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        count(f, "parameters", self.parameters, format_args!("of which {} train", self.trained_parameters))?;
        device(f, &self.device)?;
        arithmetic(f, &self.multiply_adds)?;
        traffic(f, &self.round, self.link.as_ref(), self.privacy.is_some())?;
        self.privacy.iter().try_for_each(|guarantee| privacy(f, guarantee))?;
        host(f, &self.host)
    }
}

fn device(f: &mut Formatter<'_>, device: &DevicePlan) -> fmt::Result {
    bytes(f, "device RAM to train", device.ram_bytes, "the arena; stack is apart")?;
    if let Some(head) = device.head_ram_bytes {
        bytes(f, "  on stored features", head, "the head's arena, without the int8 trunk")?;
    }
    if let Some(tuning) = device.tuning_ram_bytes {
        bytes(f, "device RAM to fine-tune", tuning, "an arena, which may be the same memory")?;
    }
    bytes(f, "device RAM to predict", device.predict_ram_bytes, "scratch, with the weights in flash")?;
    bytes(
        f,
        "device flash, constants",
        device.flash_bytes,
        "weights and scaling; code and samples are apart",
    )?;
    bytes(f, "device flash, store", device.store_bytes, "two slots")?;
    bytes(f, "  written per round", device.flash_written_per_round, "one save")?;
    bytes(f, "  erased per round", device.flash_erased_per_round, "each page in every second round")?;
    if let Some((store, saves)) = device.fleet_store_bytes.zip(device.fleet_saves_per_round) {
        bytes(f, "  in a fleet's client", store, format_args!("two slots, of which a round erases {saves}"))?;
    }
    if let Some(budget) = device.budget_bytes {
        bytes(f, "device flash, budget", budget, "the count of its uploads")?;
    }
    bytes(f, "device flash, kept model", device.kept_model_bytes, "two slots, if the device keeps the result")
}

fn arithmetic(f: &mut Formatter<'_>, multiply_adds: &ArithmeticPlan) -> fmt::Result {
    count(f, "multiply-adds a step", multiply_adds.step, "one batch, forward and backward")?;
    if let Some(micro_step) = multiply_adds.micro_step {
        count(f, "  a micro-batch", micro_step, "what a short call takes")?;
    }
    if let Some(head_step) = multiply_adds.head_step {
        count(f, "  on stored features", head_step, "one batch, without the int8 trunk")?;
    }
    count(f, "multiply-adds to predict", multiply_adds.prediction, "one sample")
}

fn traffic(
    f: &mut Formatter<'_>,
    round: &RoundPlan,
    link: Option<&LinkPlan>,
    is_private: bool,
) -> fmt::Result {
    let average = if is_private { " on average" } else { "" };
    let of_all = |all: u64| format!("{all} in a round, with {} training{average}", round.clients);
    bytes(f, "down per client and round", round.client_bytes_down, of_all(round.bytes_down))?;
    if let Some(link @ LinkPlan { plain, sealed, .. }) = link {
        framed(f, link, [(plain.bytes_down, plain.frames_down), (sealed.bytes_down, sealed.frames_down)])?;
    }
    bytes(f, "up per client and round", round.client_bytes_up, of_all(round.bytes_up))?;
    if let Some(link @ LinkPlan { plain, sealed, .. }) = link {
        framed(f, link, [(plain.bytes_up, plain.frames_up), (sealed.bytes_up, sealed.frames_up)])?;
    }
    Ok(())
}

/// One way's bytes and frames, on a plain link and on a sealed one.
fn framed(f: &mut Formatter<'_>, link: &LinkPlan, [plain, sealed]: [(u64, u64); 2]) -> fmt::Result {
    let LinkPlan { frame_len, window, .. } = link;
    for (name, (len, frames)) in [("  with framing", plain), ("  with framing, sealed", sealed)] {
        bytes(
            f,
            name,
            len,
            format_args!("{frames} frames of up to {frame_len} bytes, in bursts of {window}"),
        )?;
    }
    Ok(())
}

fn privacy(f: &mut Formatter<'_>, guarantee: &Guarantee) -> fmt::Result {
    let epsilon = Guarantee::rounded_up(guarantee.epsilon);
    count(f, "epsilon", epsilon, format_args!("after the last round, at delta {:e}", guarantee.delta))?;
    count(f, "  noise", guarantee.noise, guarantee.terms())
}

fn host(f: &mut Formatter<'_>, host: &HostPlan) -> fmt::Result {
    bytes(f, "host RAM", host.ram_bytes, format_args!("an estimate, with threads: {}", host.threads))?;
    bytes(f, "  at least", host.least_ram_bytes, "with --state-memory 0")?;
    bytes(f, "host client state", host.state_bytes, "in RAM up to --state-memory, and past that on disk")?;
    bytes(f, "host disk", host.disk_bytes, "the checkpoint at its largest")?;
    if host.prefix_bytes > 0 {
        bytes(f, "host frozen prefix", host.prefix_bytes, "in RAM as far as --state-memory has room left")?;
    }
    Ok(())
}

fn bytes(f: &mut Formatter<'_>, name: &str, bytes: u64, note: impl Display) -> fmt::Result {
    writeln!(f, "{name:<26} {bytes:>11} bytes  {note}")
}

fn count(f: &mut Formatter<'_>, name: &str, count: impl Display, note: impl Display) -> fmt::Result {
    writeln!(f, "{name:<26} {count:>11}        {note}")
}
