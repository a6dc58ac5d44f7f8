//! The export for C: a header of macros and `static const` data, which also compiles as C++20.

use std::fmt::{self, Display, Formatter};

use fedkern::backend::{RuleKind, Weighting};
use fedkern::{Model, Training};

use super::literal::{c_float, c_string};
use super::{
    ABOUT_CLASS_WEIGHTS, ABOUT_FEATURE_SCALE, ABOUT_FEATURE_SHAPE, ABOUT_FEATURE_ZERO_POINT, Facts, Tuning,
    micro_batch, write_items,
};
use crate::base::{Error, Result};
use crate::experiment::{Experiment, OptimizerName};
use crate::model::LossName;

pub(super) struct Header<'a>(Facts<'a>);

impl<'a> Header<'a> {
    pub fn new(facts: Facts<'a>) -> Result<Self> {
        if let Some(text) =
            facts.texts().into_iter().flat_map(|(.., texts)| texts).find(|text| text.contains('\0'))
        {
            return Err(Error::setting("data", format!("a C string cannot hold the zero byte in {text:?}")));
        }
        Ok(Self(facts))
    }

    fn macros(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Facts { saved, experiment, model, training, digest, slot_len, is_head, .. } = &self.0;
        let identity = if *is_head { "Of the whole model." } else { "Of model_spec." };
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
            ("FINGERPRINT", format!("UINT64_C({:#018x})", saved.fingerprint()), identity),
            ("DIGEST", format!("UINT64_C({digest:#018x})"), "Of model_weights and the frozen ones."),
        ];
        macros.extend(self.0.window_sizes().into_iter().map(|(about, name, len)| (name, size(len), about)));
        if model.personal_len() > 0 {
            macros.push((
                "SHARED_LEN",
                size(model.shared_len()),
                "The trained parameters that a server gets.",
            ));
        }
        if let Some(tuning) = &self.0.tuning {
            macros.push(("TUNING_ARENA_LEN", size(tuning.arena_len), "The arena for fedkern_tuning_start."));
        }
        if let Some(trunk) = self.0.trunk() {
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
        for (name, value, about) in macros {
            writeln!(f, "#define MODEL_{name:<width$} {value:<28} // {about}")?;
        }
        Ok(())
    }

    fn training(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Facts { experiment, training, rule, quantizer, .. } = self.0;
        let (algorithm, strength) = match rule {
            RuleKind::FedDyn(alpha) => ("FEDDYN", alpha),
            RuleKind::FedProx(mu) => ("FEDPROX", mu),
            RuleKind::Scaffold => ("SCAFFOLD", 0.0),
            RuleKind::Plain | RuleKind::Sent(_) => ("FEDAVG", 0.0),
        };
        let fields = [
            format!("algorithm = FEDKERN_{algorithm},"),
            float_field("strength", strength),
            format!("levels = {},", quantizer.map_or(0, |quantizer| quantizer.levels())),
            format!("bucket = {},", quantizer.map_or(0, |quantizer| quantizer.bucket())),
        ];
        write_struct(f, "FedkernRule model_rule", &fields)?;

        let alpha = matches!(rule, RuleKind::FedDyn(_)).then_some(strength);
        let corrected = rule != RuleKind::Plain;
        if quantizer.is_none() && alpha.is_some() == corrected {
            write_struct(f, "FedkernTraining model_training", &settings(experiment, &training, alpha))?;
            return writeln!(f, "\n// For a fleet's client.\n#define model_client_training model_training");
        }
        // Firmware whose own rounds would train to other bits than the run's does not compile.
        let lacks = if quantizer.is_some() { "quantiser" } else { "correction but FedDyn's" };
        writeln!(f, "\n// There is no model_training, because fedkern_round_begin has no {lacks}.")?;
        write!(f, "// These settings are for fedkern_turn_begin with model_rule, and for a fleet's client.")?;
        let room_for_a_correction = corrected.then_some(alpha.unwrap_or(1.0));
        write_struct(
            f,
            "FedkernTraining model_client_training",
            &settings(experiment, &training, room_for_a_correction),
        )
    }

    fn tuning(&self, f: &mut Formatter<'_>, tuning: &Tuning) -> fmt::Result {
        let layers = tuning.network.model().head();
        let mut description = Vec::new();
        layers.encode(|bytes| description.extend(bytes.iter().map(u8::to_string)));
        let about = format!("The layers, with those frozen that are not fine-tuned:{}", listed(&layers));
        write_array(f, &about, "uint8_t model_tuning_description", description.into_iter())?;
        let settings = settings(&tuning.experiment, &tuning.training, None);
        write_struct(f, "FedkernTraining model_tuning_training", &settings)?;
        let fields = [
            "description = model_tuning_description,".into(),
            "description_len = sizeof model_tuning_description,".into(),
            "training = &model_tuning_training,".into(),
        ];
        write_struct(f, "FedkernTuningSpec model_tuning", &fields)
    }

    fn spec(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Facts { saved, model, .. } = &self.0;
        let (scaling, frozen, labels) = (model.scaling().0.len(), model.frozen_len(), saved.classes.len());
        let array = |name: &str, len: usize| match len {
            0 => format!("{name} = NULL,"),
            _ => format!("{name} = model_{name},"),
        };
        let fields = [
            "description = model_description,".into(),
            "description_len = sizeof model_description,".into(),
            array("frozen", frozen),
            format!("frozen_len = {frozen},"),
            array("mean", scaling),
            array("std", scaling),
            format!("scaling_len = {scaling},"),
            array("labels", labels),
            format!("labels_len = {labels},"),
        ];
        write_struct(f, "FedkernModelSpec model_spec", &fields)
    }
}

impl Display for Header<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let model = &self.0.model;
        writeln!(
            f,
            "// Written by `fedkern export`. Its data is static, so include it in one source file.\n"
        )?;
        writeln!(f, "#ifndef FEDKERN_MODEL_H\n#define FEDKERN_MODEL_H\n\n#include \"fedkern.h\"\n")?;
        self.macros(f)?;
        let class_weights = self.0.class_weights().iter().map(|&weight| c_float(weight));
        write_array(f, ABOUT_CLASS_WEIGHTS, "float model_class_weights", class_weights)?;
        self.training(f)?;

        let mut description = Vec::new();
        let put = |bytes: &[u8]| description.extend(bytes.iter().map(u8::to_string));
        if self.0.is_head {
            model.encode_as_head(self.0.saved.fingerprint(), put);
        } else {
            model.encode(put);
        }
        let about =
            if model.trunk().is_some() { "The int8 trunk, and then the layers" } else { "The layers" };
        let layers = listed(model);
        write_array(f, &format!("{about}:{layers}"), "uint8_t model_description", description.into_iter())?;
        if let Some(trunk) = self.0.trunk() {
            let shape = trunk.output_shape();
            let axes = shape.dims().iter().map(usize::to_string);
            write_array(f, ABOUT_FEATURE_SHAPE, "size_t model_feature_shape", axes)?;
        }
        for (about, name, texts) in self.0.texts() {
            write_array(
                f,
                about,
                &format!("char *const model_{name}"),
                texts.iter().map(|text| c_string(text)),
            )?;
        }
        for (about, name, values) in self.0.vectors() {
            write_array(
                f,
                about,
                &format!("float model_{name}"),
                values.iter().map(|&value| c_float(value)),
            )?;
        }
        self.spec(f)?;
        self.0.tuning.as_ref().map_or(Ok(()), |tuning| self.tuning(f, tuning))?;
        writeln!(f, "\n#endif")
    }
}

/// The fields of a `FedkernTraining`.
fn settings(experiment: &Experiment, training: &Training, alpha: Option<f32>) -> Vec<String> {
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
    let (class_weights, class_weights_len) = match training.weighting() {
        Weighting::Given(weights) => ("model_class_weights", weights.len()),
        Weighting::Equal | Weighting::Balanced => ("NULL", 0),
    };
    vec![
        format!("algorithm = FEDKERN_{},", if alpha.is_some() { "FEDDYN" } else { "FEDAVG" }),
        float_field("alpha", alpha.unwrap_or(0.0)),
        format!("loss = FEDKERN_{loss},"),
        format!("optimizer = FEDKERN_{optimizer},"),
        float_field("lr", local.lr),
        float_field("lr_decay", local.lr_decay),
        float_field("momentum", momentum),
        float_field("weight_decay", local.weight_decay),
        float_field("clip", local.clip.unwrap_or(0.0)),
        format!("epochs = {},", local.passes().unwrap_or(0)),
        format!("steps = {},", local.steps.unwrap_or(0)),
        format!("batch = {},", local.batch),
        format!("micro_batch = {},", micro_batch(training).unwrap_or(0)),
        format!("shuffle = {},", local.shuffle),
        format!("drop_last = {},", local.drop_last),
        format!("keep_state = {},", local.keep_state),
        format!("cosine_rounds = {},", training.cosine_rounds()),
        format!("balanced = {},", training.weighting() == Weighting::Balanced),
        format!("class_weights = {class_weights},"),
        format!("class_weights_len = {class_weights_len},"),
    ]
}

/// A line of a comment for each layer.
fn listed(model: &Model) -> String {
    model.description().map(|layer| format!("\n//     {layer}")).collect()
}

/// C has no empty arrays, so one is left out.
fn write_array(
    f: &mut Formatter<'_>,
    about: &str,
    declaration: &str,
    items: impl ExactSizeIterator<Item = String>,
) -> fmt::Result {
    if items.len() == 0 {
        return Ok(());
    }
    write!(f, "\n// {about}\nstatic const {declaration}[{}] = {{", items.len())?;
    write_items(f, items)?;
    writeln!(f, "}};")
}

fn float_field(name: &str, value: f32) -> String {
    format!("{name} = {}, // {value:?}", c_float(value))
}

fn write_struct(f: &mut Formatter<'_>, declaration: &str, fields: &[String]) -> fmt::Result {
    writeln!(f, "\nstatic const {declaration} = {{")?;
    fields.iter().try_for_each(|field| writeln!(f, "    .{field}"))?;
    writeln!(f, "}};")
}
