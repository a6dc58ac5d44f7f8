//! The export for C: a header of macros and `static const` data, in what C99 and C++11 have in common.

use std::fmt::{self, Display, Formatter};

use fedkern::backend::{RuleKind, Weighting};
use fedkern::{Digest, Model, Training};

use super::literal::{c_char, c_float, c_string};
use super::{
    ABOUT_CLASS_WEIGHTS, ABOUT_FEATURE_SCALE, ABOUT_FEATURE_SHAPE, ABOUT_FEATURE_ZERO_POINT,
    ABOUT_MOST_UPLOADS, ABOUT_NOISE, Facts, Prefix, Tuning, micro_batch, write_items,
};
use crate::base::{Error, Result};
use crate::experiment::{Experiment, OptimizerName};
use crate::model::LossName;

/// The longest string literal that C99 must take.
const LONGEST_LITERAL: usize = 4095;

/// The whole header. Its guard holds a checksum, so that it can be included twice but cannot hide another export.
pub(super) fn header(facts: Facts, prefix: Prefix) -> Result<String> {
    let mut texts = facts.texts().into_iter().flat_map(|(.., texts)| texts);
    if let Some(text) = texts.find(|text| text.contains('\0')) {
        return Err(Error::setting("data", format!("a C string cannot hold the zero byte in {text:?}")));
    }
    let guard = format!("FEDKERN_{}_H", prefix.in_capitals());
    let definitions = Definitions { facts, prefix: &prefix }.to_string();
    let mut digest = Digest::new();
    digest.update_bytes(definitions.as_bytes());
    let checksum = digest.finish();
    Ok(format!(
        r#"// Written by `fedkern export`. Its data is static, so include it in one source file.

#if defined({guard}) && {guard} + 0 != {checksum:#018x}u
#error "another model already has the prefix `{prefix}`: give each its own, with `fedkern export --prefix NAME`"
#endif

#ifndef {guard}
#define {guard} {checksum:#018x}u

#include "fedkern.h"

// C++11 cannot name the fields of an initialiser, so they also stand in order.
#ifdef __cplusplus
#define FEDKERN_FIELD(name)
#else
#define FEDKERN_FIELD(name) .name =
#endif

{definitions}
#undef FEDKERN_FIELD

#endif
"#
    ))
}

/// All that the header says of the model.
struct Definitions<'a> {
    facts: Facts<'a>,
    prefix: &'a Prefix,
}

impl Definitions<'_> {
    fn macros(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Facts { saved, experiment, model, training, digest, slot_len, is_head, .. } = &self.facts;
        let prefix = self.prefix;
        let identity = if *is_head { "Of the whole model.".into() } else { format!("Of {prefix}_spec.") };
        let about_digest = format!("Of {prefix}_weights and the frozen ones.");
        let size = |len: usize| len.to_string();
        let mut macros = vec![
            ("NODES_LEN", size(model.description().len()), "Nodes for fedkern_model_init."),
            ("INPUT_LEN", size(model.input_shape().len()), "One sample's features."),
            ("OUTPUT_LEN", size(model.output_shape().len()), "One sample's outputs."),
            ("WEIGHTS_LEN", size(model.trained_len()), "The trained parameters."),
            ("ARENA_LEN", size(training.arena_len(model)), "A trainer's arena, in floats."),
            ("SCRATCH_LEN", size(model.predict_len(1)), "The scratch to predict in, in floats."),
            ("SLOT_BYTES", slot_len.to_string(), "A store's slot, before rounding up to pages."),
            ("SEED", format!("UINT64_C({})", experiment.seed), "The experiment's seed."),
            ("FINGERPRINT", format!("UINT64_C({:#018x})", saved.fingerprint()), &identity),
            ("DIGEST", format!("UINT64_C({digest:#018x})"), &about_digest),
        ];
        macros
            .extend(self.facts.window_sizes().into_iter().map(|(about, name, len)| (name, size(len), about)));
        if model.personal_len() > 0 {
            macros.push((
                "SHARED_LEN",
                size(model.shared_len()),
                "The trained parameters that a server gets.",
            ));
        }
        if let Some((noise, uploads)) = self.facts.rule.noise().zip(self.facts.most_uploads()) {
            macros.push(("NOISE", c_float(noise), ABOUT_NOISE));
            macros.push(("MOST_UPLOADS", format!("UINT32_C({uploads})"), ABOUT_MOST_UPLOADS));
        }
        if let Some(tuning) = &self.facts.tuning {
            macros.push(("TUNING_ARENA_LEN", size(tuning.arena_len), "The arena for fedkern_tuning_start."));
        }
        if let Some(trunk) = self.facts.trunk() {
            macros.extend([
                ("FEATURES_LEN", size(trunk.output_shape().len()), "What the trunk gives for one sample."),
                ("FEATURE_SCALE", c_float(trunk.feature_scale()), ABOUT_FEATURE_SCALE),
                ("FEATURE_ZERO_POINT", format!("({})", trunk.feature_zero_point()), ABOUT_FEATURE_ZERO_POINT),
            ]);
        }
        if model.trunk().is_some() {
            let arena = size(training.arena_len(&model.head()));
            macros.push(("HEAD_ARENA_LEN", arena, "The arena for fedkern_trainer_init_head."));
        }
        let width = macros.iter().map(|(name, ..)| name.len()).fold(12, usize::max);
        let prefix = prefix.in_capitals();
        for (name, value, about) in macros {
            writeln!(f, "#define {prefix}_{name:<width$} {value:<28} // {about}")?;
        }
        Ok(())
    }

    fn rule(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Facts { rule, quantizer, .. } = self.facts;
        let (algorithm, strength) = match rule.kind() {
            RuleKind::FedDyn(alpha) => ("FEDDYN", alpha),
            RuleKind::FedProx(mu) => ("FEDPROX", mu),
            RuleKind::Scaffold => ("SCAFFOLD", 0.0),
            RuleKind::Plain | RuleKind::Sent(_) => ("FEDAVG", 0.0),
        };
        let fields = [
            field("algorithm", format!("FEDKERN_{algorithm}")),
            float_field("strength", strength),
            field("levels", quantizer.map_or(0, |quantizer| quantizer.levels())),
            field("bucket", quantizer.map_or(0, |quantizer| quantizer.bucket())),
            field("top_count", rule.top().unwrap_or(0)),
            float_field("clip", rule.clip().unwrap_or(0.0)),
            float_field("noise", rule.noise().unwrap_or(0.0)),
        ];
        write!(f, "\n// {}", self.facts.about_rule())?;
        write_struct(f, &format!("FedkernRule {}_rule", self.prefix), &fields)
    }

    fn training(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Facts { experiment, training, rule, .. } = self.facts;
        let prefix = self.prefix;
        let alpha = if let RuleKind::FedDyn(alpha) = rule.kind() { Some(alpha) } else { None };
        let corrected = rule.kind() != RuleKind::Plain;
        let beyond_a_round = [
            (rule.clip().is_some(), "privacy"),
            (rule.top().is_some(), "sparse upload"),
            (self.facts.quantizer.is_some(), "quantiser"),
            (corrected && alpha.is_none(), "correction but FedDyn's"),
        ];
        let Some((_, lacks)) = beyond_a_round.into_iter().find(|&(is_needed, _)| is_needed) else {
            let fields = settings(prefix, experiment, &training, alpha);
            write_struct(f, &format!("FedkernTraining {prefix}_training"), &fields)?;
            return writeln!(
                f,
                "\n// For a fleet's client.\n#define {prefix}_client_training {prefix}_training"
            );
        };
        // Firmware whose own rounds would train to other bits than the run's does not compile.
        writeln!(f, "\n// There is no {prefix}_training, because fedkern_round_begin has no {lacks}.")?;
        write!(
            f,
            "// These settings are for fedkern_turn_begin with {prefix}_rule, and for a fleet's client."
        )?;
        let room_for_a_correction = corrected.then_some(alpha.unwrap_or(1.0));
        let fields = settings(prefix, experiment, &training, room_for_a_correction);
        write_struct(f, &format!("FedkernTraining {prefix}_client_training"), &fields)
    }

    fn description(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Facts { saved, model, is_head, .. } = &self.facts;
        let mut description = Vec::new();
        let put = |bytes: &[u8]| description.extend(bytes.iter().map(u8::to_string));
        if *is_head {
            model.encode_as_head(saved.fingerprint(), put);
        } else {
            model.encode(put);
        }
        let parts =
            if model.trunk().is_some() { "The int8 trunk, and then the layers" } else { "The layers" };
        let about = format!("{parts}:{}", listed(model));
        self.array(f, &about, "uint8_t", "description", description)
    }

    /// A text that is too long for a literal gets an array of its own.
    fn texts(&self, f: &mut Formatter<'_>, about: &str, name: &str, texts: &[String]) -> fmt::Result {
        let mut items = Vec::new();
        for (index, text) in texts.iter().enumerate() {
            if text.len() <= LONGEST_LITERAL {
                items.push(c_string(text));
                continue;
            }
            let own_name = format!("{name}_{index}");
            let characters = text.bytes().chain([0]).map(c_char);
            self.array(f, "This text is too long for a string literal.", "char", &own_name, characters)?;
            items.push(format!("{}_{own_name}", self.prefix));
        }
        self.array(f, about, "char *const", name, items)
    }

    fn tuning(&self, f: &mut Formatter<'_>, tuning: &Tuning) -> fmt::Result {
        let prefix = self.prefix;
        let layers = tuning.network.model().head();
        let mut description = Vec::new();
        layers.encode(|bytes| description.extend(bytes.iter().map(u8::to_string)));
        let about = format!("The layers, with those frozen that are not fine-tuned:{}", listed(&layers));
        self.array(f, &about, "uint8_t", "tuning_description", description)?;
        let settings = settings(prefix, &tuning.experiment, &tuning.training, None);
        write_struct(f, &format!("FedkernTraining {prefix}_tuning_training"), &settings)?;
        let fields = [
            field("description", format!("{prefix}_tuning_description")),
            field("description_len", format!("sizeof {prefix}_tuning_description")),
            field("training", format!("&{prefix}_tuning_training")),
        ];
        write_struct(f, &format!("FedkernTuningSpec {prefix}_tuning"), &fields)
    }

    fn spec(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Facts { saved, model, .. } = &self.facts;
        let prefix = self.prefix;
        let scaling_len = model.scaling().0.len();
        let fields = [
            field("description", format!("{prefix}_description")),
            field("description_len", format!("sizeof {prefix}_description")),
            array_field(prefix, "frozen", model.frozen_len()),
            field("frozen_len", model.frozen_len()),
            array_field(prefix, "mean", scaling_len),
            array_field(prefix, "std", scaling_len),
            field("scaling_len", scaling_len),
            array_field(prefix, "labels", saved.classes.len()),
            field("labels_len", saved.classes.len()),
        ];
        write_struct(f, &format!("FedkernModelSpec {prefix}_spec"), &fields)
    }

    /// C has no empty arrays, so one is left out.
    fn array(
        &self,
        f: &mut Formatter<'_>,
        about: &str,
        item_type: &str,
        name: &str,
        items: impl IntoIterator<Item = String>,
    ) -> fmt::Result {
        let items = Vec::from_iter(items);
        if items.is_empty() {
            return Ok(());
        }
        write!(f, "\n// {about}\nstatic const {item_type} {}_{name}[{}] = {{", self.prefix, items.len())?;
        write_items(f, items)?;
        writeln!(f, "}};")
    }

    fn floats(&self, f: &mut Formatter<'_>, about: &str, name: &str, values: &[f32]) -> fmt::Result {
        self.array(f, about, "float", name, values.iter().copied().map(c_float))
    }
}

impl Display for Definitions<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.macros(f)?;
        self.floats(f, ABOUT_CLASS_WEIGHTS, "class_weights", self.facts.class_weights())?;
        self.rule(f)?;
        self.training(f)?;
        self.description(f)?;
        if let Some(trunk) = self.facts.trunk() {
            let shape = trunk.output_shape();
            let axes = shape.dims().iter().map(usize::to_string);
            self.array(f, ABOUT_FEATURE_SHAPE, "size_t", "feature_shape", axes)?;
        }
        for (about, name, texts) in self.facts.texts() {
            self.texts(f, about, name, &texts)?;
        }
        for (about, name, values) in self.facts.vectors() {
            self.floats(f, about, name, values)?;
        }
        self.spec(f)?;
        self.facts.tuning.as_ref().map_or(Ok(()), |tuning| self.tuning(f, tuning))
    }
}

/// The fields of a `FedkernTraining`.
fn settings(
    prefix: &Prefix,
    experiment: &Experiment,
    training: &Training,
    alpha: Option<f32>,
) -> Vec<String> {
    let local = &experiment.local;
    let loss = match experiment.model.loss {
        LossName::CrossEntropy => "CROSS_ENTROPY",
        LossName::Mse => "MSE",
        LossName::BceWithLogits => "BCE_WITH_LOGITS",
    };
    let (optimizer, momentum) = match local.optimizer {
        OptimizerName::Sgd => ("SGD", local.momentum),
        OptimizerName::Adam => ("ADAM", 0.0),
        OptimizerName::AdamW => ("ADAMW", 0.0),
    };
    let class_weights_len = match training.weighting() {
        Weighting::Given(weights) => weights.len(),
        Weighting::Equal | Weighting::Balanced => 0,
    };
    vec![
        field("algorithm", if alpha.is_some() { "FEDKERN_FEDDYN" } else { "FEDKERN_FEDAVG" }),
        float_field("alpha", alpha.unwrap_or(0.0)),
        field("loss", format!("FEDKERN_{loss}")),
        field("optimizer", format!("FEDKERN_{optimizer}")),
        float_field("lr", local.lr),
        float_field("lr_decay", local.lr_decay),
        float_field("momentum", momentum),
        float_field("weight_decay", local.weight_decay),
        float_field("clip", local.clip.unwrap_or(0.0)),
        field("epochs", local.passes().unwrap_or(0)),
        field("steps", local.steps.unwrap_or(0)),
        field("batch", local.batch),
        field("micro_batch", micro_batch(training).unwrap_or(0)),
        field("shuffle", local.shuffle),
        field("drop_last", local.drop_last),
        field("keep_state", local.keep_state),
        field("cosine_rounds", training.cosine_rounds()),
        field("balanced", training.weighting() == Weighting::Balanced),
        array_field(prefix, "class_weights", class_weights_len),
        field("class_weights_len", class_weights_len),
    ]
}

/// A line of a comment for each layer.
fn listed(model: &Model) -> String {
    model.description().map(|layer| format!("\n//     {layer}")).collect()
}

fn field(name: &str, value: impl Display) -> String {
    format!("FEDKERN_FIELD({name}) {value},")
}

fn float_field(name: &str, value: f32) -> String {
    format!("{} // {value:?}", field(name, c_float(value)))
}

/// It points to the array of its own name, unless that is empty and so left out.
fn array_field(prefix: &Prefix, name: &str, len: usize) -> String {
    if len == 0 { field(name, "NULL") } else { field(name, format!("{prefix}_{name}")) }
}

/// `fields` must be all of the struct's, in the order of `fedkern.h`.
fn write_struct(f: &mut Formatter<'_>, declaration: &str, fields: &[String]) -> fmt::Result {
    writeln!(f, "\nstatic const {declaration} = {{")?;
    fields.iter().try_for_each(|field| writeln!(f, "    {field}"))?;
    writeln!(f, "}};")
}
