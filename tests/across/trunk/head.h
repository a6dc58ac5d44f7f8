// Written by `fedkern export`. Its data is static, so include it in one source file.

#if defined(FEDKERN_MODEL_H) && FEDKERN_MODEL_H + 0 != 0x3bbbe15953c9d2b1u
#error "another model already has the prefix `model`: give each its own, with `fedkern export --prefix NAME`"
#endif

#ifndef FEDKERN_MODEL_H
#define FEDKERN_MODEL_H 0x3bbbe15953c9d2b1u

#include "fedkern.h"

// C++11 cannot name the fields of an initialiser, so they also stand in order.
#ifdef __cplusplus
#define FEDKERN_FIELD(name)
#else
#define FEDKERN_FIELD(name) .name =
#endif

#define MODEL_NODES_LEN          2                            // Nodes for fedkern_model_init.
#define MODEL_INPUT_LEN          5                            // One sample's features.
#define MODEL_OUTPUT_LEN         3                            // One sample's outputs.
#define MODEL_WEIGHTS_LEN        18                           // The trained parameters.
#define MODEL_ARENA_LEN          104                          // A trainer's arena, in floats.
#define MODEL_SCRATCH_LEN        40                           // The scratch to predict in, in floats.
#define MODEL_SLOT_BYTES         768                          // A store's slot, before rounding up to pages.
#define MODEL_SEED               UINT64_C(3)                  // The experiment's seed.
#define MODEL_FINGERPRINT        UINT64_C(0x236c62aee04e584d) // Of the whole model.
#define MODEL_DIGEST             UINT64_C(0x97fd135bd8ceaf42) // Of model_weights and the frozen ones.
#define MODEL_FEATURES_LEN       5                            // What the trunk gives for one sample.
#define MODEL_FEATURE_SCALE      1.37884757e-2f               // The trunk's int8 output q is the feature (q - zero point) * scale.
#define MODEL_FEATURE_ZERO_POINT (-128)                       // The int8 output that stands for a feature of 0.

// What a client does in a round.
static const FedkernRule model_rule = {
    FEDKERN_FIELD(algorithm) FEDKERN_FEDDYN,
    FEDKERN_FIELD(strength) 9.99999978e-3f, // 0.01
    FEDKERN_FIELD(levels) 0,
    FEDKERN_FIELD(bucket) 0,
    FEDKERN_FIELD(top_count) 0,
    FEDKERN_FIELD(clip) 0.0f, // 0.0
    FEDKERN_FIELD(noise) 0.0f, // 0.0
};

static const FedkernTraining model_training = {
    FEDKERN_FIELD(algorithm) FEDKERN_FEDDYN,
    FEDKERN_FIELD(alpha) 9.99999978e-3f, // 0.01
    FEDKERN_FIELD(loss) FEDKERN_CROSS_ENTROPY,
    FEDKERN_FIELD(optimizer) FEDKERN_SGD,
    FEDKERN_FIELD(lr) 5.00000007e-2f, // 0.05
    FEDKERN_FIELD(lr_decay) 1.0f, // 1.0
    FEDKERN_FIELD(momentum) 0.0f, // 0.0
    FEDKERN_FIELD(weight_decay) 0.0f, // 0.0
    FEDKERN_FIELD(clip) 0.0f, // 0.0
    FEDKERN_FIELD(epochs) 2,
    FEDKERN_FIELD(steps) 0,
    FEDKERN_FIELD(batch) 3,
    FEDKERN_FIELD(micro_batch) 0,
    FEDKERN_FIELD(shuffle) true,
    FEDKERN_FIELD(drop_last) false,
    FEDKERN_FIELD(keep_state) false,
    FEDKERN_FIELD(cosine_rounds) 0,
    FEDKERN_FIELD(balanced) false,
    FEDKERN_FIELD(class_weights) NULL,
    FEDKERN_FIELD(class_weights_len) 0,
};

// For a fleet's client.
#define model_client_training model_training

// The layers:
//     input(Shape::new([5]))
//     linear(3)
static const uint8_t model_description[40] = {
    70, 75, 68, 2, 2, 0, 0, 0, 77, 88, 78, 224, 174, 98, 108, 35, 70, 75, 68, 1, 2, 0, 0, 0, 1, 0,
    1, 0, 0, 0, 5, 0, 0, 0, 2, 2, 3, 0, 0, 0,
};

// The features that the trunk gives for one sample, with their channels last.
static const size_t model_feature_shape[1] = {
    5,
};

// The classes, in the order of the outputs.
static const char *const model_labels[3] = {
    "climb", "rest", "walk",
};

// The trained parameters, in PyTorch's order.
static const float model_weights[18] = {
    3.22468907e-1f, 3.07048738e-1f, -4.26499903e-1f, 2.44849116e-1f, 2.56045073e-1f,
    -2.07243577e-1f, -9.47978124e-2f, 9.76253077e-2f, -1.60861224e-1f, 1.61082968e-1f,
    2.60190874e-1f, 3.7614131e-1f, 2.82841563e-1f, -1.94243118e-1f, 2.04111487e-1f, -8.13739076e-2f,
    1.51453808e-1f, -2.22485557e-1f,
};

// Scale a sample to `(x - mean) / std` before you compute its features.
static const float model_sample_mean[2] = {
    5.0f, 2.0f,
};

// The deviation that goes with each mean.
static const float model_sample_std[2] = {
    3.0f, 1.5f,
};

static const FedkernModelSpec model_spec = {
    FEDKERN_FIELD(description) model_description,
    FEDKERN_FIELD(description_len) sizeof model_description,
    FEDKERN_FIELD(frozen) NULL,
    FEDKERN_FIELD(frozen_len) 0,
    FEDKERN_FIELD(mean) NULL,
    FEDKERN_FIELD(std) NULL,
    FEDKERN_FIELD(scaling_len) 0,
    FEDKERN_FIELD(labels) model_labels,
    FEDKERN_FIELD(labels_len) 3,
};

#undef FEDKERN_FIELD

#endif
