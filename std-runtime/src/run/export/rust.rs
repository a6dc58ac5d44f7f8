//! The export for Rust: a module of constants.

use std::fmt::{self, Display, Formatter};

use fedkern::backend::{RuleKind, Weighting};
use fedkern::{Model, Training, Trunk};

use super::literal::{rust_float, rust_string};
use super::{
    ABOUT_CLASS_WEIGHTS, ABOUT_FEATURE_SCALE, ABOUT_FEATURE_SHAPE, ABOUT_FEATURE_ZERO_POINT,
    ABOUT_MOST_UPLOADS, ABOUT_NOISE, Facts, Tuning, micro_batch, write_items,
};
use crate::experiment::{Experiment, OptimizerName};

pub(super) struct Module<'a>(pub Facts<'a>);

impl Display for Module<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Facts { saved, experiment, model, training, digest, .. } = &self.0;
        writeln!(
            f,
            "// Written by `fedkern export`. Use it as `#[allow(dead_code)] #[rustfmt::skip] mod model;`.\n"
        )?;
        writeln!(f, "use fedkern::{{ClientRule, Layer, Loss, Model, Optimizer, Shape, Training, model}};\n")?;
        self.model(f)?;
        writeln!(f, "/// How a device trains.\npub const TRAINING: Training =")?;
        write_training(f, experiment, training, self.0.rule.kind() != RuleKind::Plain)?;
        self.rule(f)?;

        let mut constant =
            |about: &str, item: &str, value: &dyn Display| write_constant(f, about, item, value);
        constant("The experiment's seed.", "SEED: u64", &experiment.seed)?;
        let about = format!("A trainer's arena, in floats: {} bytes.", 4 * training.arena_len(model));
        constant(&about, "ARENA_LEN: usize", &"TRAINING.arena_len(&MODEL)")?;
        constant(
            "The scratch to predict one sample in, in floats.",
            "SCRATCH_LEN: usize",
            &"MODEL.predict_len(1)",
        )?;
        constant(
            "A store's slot, before it is rounded up to whole pages.",
            "SLOT_BYTES: u32",
            &self.0.slot_len,
        )?;
        constant(
            if self.0.is_head {
                "The whole model's, for a store and a fleet."
            } else {
                "`MODEL.fingerprint(LABELS)`."
            },
            "FINGERPRINT: u64",
            &format_args!("{:#018x}", saved.fingerprint()),
        )?;
        constant("`MODEL.digest(&WEIGHTS)`.", "DIGEST: u64", &format_args!("{digest:#018x}"))?;
        for (about, name, len) in self.0.window_sizes() {
            constant(about, &format!("{name}: usize"), &len)?;
        }
        self.0.trunk().map_or(Ok(()), |trunk| self.features(f, &trunk))?;
        self.0.tuning.as_ref().map_or(Ok(()), |tuning| self.tuning(f, tuning))?;

        for (about, name, texts) in self.0.texts() {
            write!(f, "\n/// {about}\npub const {}: [&str; {}] = [", name.to_uppercase(), texts.len())?;
            write_items(f, texts.iter().map(|text| rust_string(text)))?;
            writeln!(f, "];")?;
        }
        let class_weights = self.0.class_weights();
        let weighting =
            (!class_weights.is_empty()).then_some((ABOUT_CLASS_WEIGHTS, "class_weights", class_weights));
        for (about, name, values) in self.0.vectors().into_iter().chain(weighting) {
            writeln!(f, "\n/// {about}\n#[allow(clippy::approx_constant)]")?;
            write!(f, "pub static {}: [f32; {}] = [", name.to_uppercase(), values.len())?;
            write_items(f, values.iter().map(|&value| rust_float(value)))?;
            writeln!(f, "];")?;
        }
        model.trunk().map_or(Ok(()), |trunk| write_trunk(f, &trunk))
    }
}

fn write_constant(f: &mut Formatter<'_>, about: &str, item: &str, value: &dyn Display) -> fmt::Result {
    writeln!(f, "/// {about}\npub const {item} = {value};")
}

fn write_trunk(f: &mut Formatter<'_>, trunk: &Trunk) -> fmt::Result {
    const CHECKED: &str = r#"match fedkern::Trunk::new(&TRUNK_BYTES) {
    Ok(trunk) => trunk,
    Err(fedkern::Error::Feature { .. }) => panic!("this model needs fedkern's Cargo feature `int8`"),
    Err(error) => panic!("{}", error.summary()),
}"#;
    writeln!(f)?;
    write_constant(
        f,
        "The int8 layers, checked at compile time.",
        "TRUNK: fedkern::Trunk<'static>",
        &CHECKED,
    )?;
    write!(f, "\nstatic TRUNK_BYTES: [u8; {}] = [", trunk.bytes().len())?;
    write_items(f, trunk.bytes())?;
    writeln!(f, "];")
}

impl Module<'_> {
    fn model(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(
            f,
            "/// The layers, the frozen weights and the scaling.\npub const MODEL: Model<'static> = model!["
        )?;
        write_layers(f, &self.0.model)?;
        let trunk = if self.0.model.trunk().is_some() { "\n.with_trunk(TRUNK)" } else { "" };
        writeln!(f, "]{trunk}\n.with_frozen(&FROZEN)\n.with_scaling(&MEAN, &STD);\n")
    }

    /// `RULE`, and the constants that it is made of.
    fn rule(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Facts { rule, quantizer, .. } = self.0;
        let mut constants = Vec::new();
        let mut calls = String::from(match rule.kind() {
            RuleKind::FedDyn(alpha) => {
                constants.push(("The strength of FedDyn's penalty.", "ALPHA: f32", rust_float(alpha)));
                "ClientRule::feddyn(ALPHA)"
            }
            RuleKind::FedProx(mu) => {
                constants.push(("The strength of FedProx's penalty.", "MU: f32", rust_float(mu)));
                "ClientRule::fedprox(MU)"
            }
            RuleKind::Scaffold => "ClientRule::SCAFFOLD",
            RuleKind::Plain | RuleKind::Sent(_) => "ClientRule::FEDAVG",
        });
        if let Some(clip) = rule.clip() {
            calls += ".private(CLIP, NOISE)";
            constants.push(("The largest norm of an update.", "CLIP: f32", rust_float(clip)));
            constants.push((ABOUT_NOISE, "NOISE: f32", rust_float(rule.noise().unwrap_or(0.0))));
        }
        if let Some(uploads) = self.0.most_uploads() {
            constants.push((ABOUT_MOST_UPLOADS, "MOST_UPLOADS: u32", uploads.to_string()));
        }
        if let Some(count) = rule.top() {
            calls += ".sparse(TOP_COUNT)";
            constants.push(("The changes that an upload has.", "TOP_COUNT: usize", count.to_string()));
        }
        if let Some(quantizer) = quantizer {
            calls += ".quantized(LEVELS, BUCKET)";
            constants.push((
                "The levels that an upload is quantised to.",
                "LEVELS: u32",
                quantizer.levels().to_string(),
            ));
            let about = "The elements that share a norm in it, or 0 for all.";
            constants.push((about, "BUCKET: usize", quantizer.bucket().to_string()));
        }
        write_constant(f, &self.0.about_rule(), "RULE: ClientRule", &calls)?;
        constants.iter().try_for_each(|(about, item, value)| write_constant(f, about, item, value))
    }

    fn features(&self, f: &mut Formatter<'_>, trunk: &Trunk) -> fmt::Result {
        let mut constant =
            |about: &str, item: &str, value: &dyn Display| write_constant(f, about, item, value);
        let shape = trunk.output_shape();
        constant(ABOUT_FEATURE_SHAPE, &format!("FEATURE_SHAPE: [usize; {}]", shape.rank()), &shape)?;
        constant("The number of those features.", "FEATURES_LEN: usize", &shape.len())?;
        constant(ABOUT_FEATURE_SCALE, "FEATURE_SCALE: f32", &rust_float(trunk.feature_scale()))?;
        constant(ABOUT_FEATURE_ZERO_POINT, "FEATURE_ZERO_POINT: i8", &trunk.feature_zero_point())?;
        if !self.0.is_head {
            constant(
                "The layers after the trunk, to train on stored features.",
                "HEAD: Model<'static>",
                &"MODEL.head()",
            )?;
            constant("Their arena, in floats.", "HEAD_ARENA_LEN: usize", &"TRAINING.arena_len(&HEAD)")?;
        }
        Ok(())
    }

    fn tuning(&self, f: &mut Formatter<'_>, tuning: &Tuning) -> fmt::Result {
        writeln!(f, "\n/// The layers, with those frozen that are not fine-tuned.")?;
        writeln!(f, "pub const TUNED_LAYERS: Model<'static> = model![")?;
        write_layers(f, &tuning.network.model())?;
        writeln!(f, "];\n\n/// The settings of the fine-tuning.\npub const TUNING_TRAINING: Training =")?;
        write_training(f, &tuning.experiment, &tuning.training, false)?;
        write_constant(
            f,
            "How a device fine-tunes the final model, in the round after the last.",
            "TUNING: fedkern::FineTuning<'static>",
            &"fedkern::FineTuning::new(MODEL, TUNED_LAYERS, TUNING_TRAINING)",
        )?;
        let about = format!("Its arena, in floats: {} bytes.", 4 * tuning.arena_len);
        write_constant(f, &about, "TUNING_ARENA_LEN: usize", &"TUNING.arena_len()")
    }
}

fn write_layers(f: &mut Formatter<'_>, model: &Model) -> fmt::Result {
    model.description().try_for_each(|layer| writeln!(f, "    Layer::{layer},"))
}

/// The expression for an experiment's `training`.
fn write_training(
    f: &mut Formatter<'_>,
    experiment: &Experiment,
    training: &Training,
    corrected: bool,
) -> fmt::Result {
    let local = &experiment.local;
    let (lr, decay) = (rust_float(local.lr), rust_float(local.weight_decay));
    let optimizer = match local.optimizer {
        OptimizerName::Sgd => format!("sgd({lr}).momentum({})", rust_float(local.momentum)),
        OptimizerName::Adam => format!("adam({lr})"),
        OptimizerName::AdamW => format!("adamw({lr})"),
    };
    let clip = local.clip.map(|norm| format!(".clip({})", rust_float(norm))).unwrap_or_default();
    write!(
        f,
        "    Training::new(Loss::{:?}, Optimizer::{optimizer}.weight_decay({decay}){clip})",
        training.loss()
    )?;
    let cosine_rounds = training.cosine_rounds();
    let calls = [
        ("lr_decay", Some(rust_float(local.lr_decay))),
        ("cosine", (cosine_rounds > 0).then(|| cosine_rounds.to_string())),
        (
            "class_weights",
            matches!(training.weighting(), Weighting::Given(_)).then(|| "&CLASS_WEIGHTS".into()),
        ),
        ("balanced", (training.weighting() == Weighting::Balanced).then(|| "true".into())),
        ("epochs", local.passes().map(|epochs| epochs.to_string())),
        ("steps", local.steps.map(|steps| steps.to_string())),
        ("batch", Some(local.batch.to_string())),
        ("micro_batch", micro_batch(training).map(|rows| rows.to_string())),
        ("shuffle", Some(local.shuffle.to_string())),
        ("drop_last", Some(local.drop_last.to_string())),
        ("keep_state", Some(local.keep_state.to_string())),
        ("corrected", Some(corrected.to_string())),
    ];
    for (name, value) in calls {
        value.map_or(Ok(()), |value| write!(f, "\n        .{name}({value})"))?;
    }
    writeln!(f, ";\n")
}
