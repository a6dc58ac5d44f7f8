// Written by `fedkern export`. Its data is static, so include it in one source file.

#if defined(FEDKERN_MODEL_H) && FEDKERN_MODEL_H + 0 != 0xb77641ee6ec696b7u
#error "another model already has the prefix `model`: give each its own, with `fedkern export --prefix NAME`"
#endif

#ifndef FEDKERN_MODEL_H
#define FEDKERN_MODEL_H 0xb77641ee6ec696b7u

#include "fedkern.h"

// C++11 cannot name the fields of an initialiser, so they also stand in order.
#ifdef __cplusplus
#define FEDKERN_FIELD(name)
#else
#define FEDKERN_FIELD(name) .name =
#endif

#define MODEL_NODES_LEN          2                            // Nodes for fedkern_model_init.
#define MODEL_INPUT_LEN          18                           // One sample's features.
#define MODEL_OUTPUT_LEN         3                            // One sample's outputs.
#define MODEL_WEIGHTS_LEN        18                           // The trained parameters.
#define MODEL_ARENA_LEN          109                          // A trainer's arena, in floats.
#define MODEL_SCRATCH_LEN        60                           // The scratch to predict in, in floats.
#define MODEL_SLOT_BYTES         768                          // A store's slot, before rounding up to pages.
#define MODEL_SEED               UINT64_C(3)                  // The experiment's seed.
#define MODEL_FINGERPRINT        UINT64_C(0x236c62aee04e584d) // Of model_spec.
#define MODEL_DIGEST             UINT64_C(0x97fd135bd8ceaf42) // Of model_weights and the frozen ones.
#define MODEL_FEATURES_LEN       5                            // What the trunk gives for one sample.
#define MODEL_FEATURE_SCALE      1.37884757e-2f               // The trunk's int8 output q is the feature (q - zero point) * scale.
#define MODEL_FEATURE_ZERO_POINT (-128)                       // The int8 output that stands for a feature of 0.
#define MODEL_HEAD_ARENA_LEN     104                          // The arena for fedkern_trainer_init_head.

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

// The int8 trunk, and then the layers:
//     input(Shape::new([5]))
//     linear(3)
static const uint8_t model_description[663] = {
    70, 75, 68, 2, 1, 0, 0, 0, 115, 2, 0, 0, 70, 75, 73, 56, 1, 0, 0, 0, 5, 0, 0, 0, 76, 0, 0, 0,
    144, 0, 0, 0, 24, 0, 0, 0, 1, 0, 0, 0, 9, 0, 0, 0, 2, 0, 0, 0, 2, 251, 137, 128, 173, 60, 36, 0,
    0, 0, 1, 0, 0, 0, 1, 0, 0, 0, 5, 0, 0, 0, 1, 128, 15, 233, 97, 60, 0, 24, 0, 0, 0, 1, 0, 0, 0,
    9, 0, 0, 0, 2, 0, 0, 0, 3, 251, 0, 0, 0, 0, 1, 0, 0, 0, 7, 0, 0, 0, 3, 0, 0, 0, 3, 128, 128,
    127, 96, 0, 0, 0, 1, 0, 0, 0, 1, 0, 0, 0, 1, 0, 0, 0, 0, 0, 0, 0, 3, 0, 0, 0, 1, 0, 0, 0, 1, 0,
    0, 0, 0, 0, 0, 0, 1, 0, 0, 0, 186, 254, 255, 255, 202, 246, 255, 255, 129, 254, 255, 255, 127,
    125, 184, 109, 201, 104, 212, 79, 145, 250, 23, 124, 249, 250, 249, 50, 15, 127, 183, 173, 144,
    233, 176, 37, 107, 33, 129, 250, 175, 127, 124, 87, 208, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0,
    0, 0, 0, 0, 0, 0, 0, 1, 0, 0, 0, 7, 0, 0, 0, 3, 0, 0, 0, 3, 128, 60, 0, 0, 0, 1, 0, 0, 0, 7, 0,
    0, 0, 2, 0, 0, 0, 3, 128, 128, 127, 75, 0, 0, 0, 1, 0, 0, 0, 1, 0, 0, 0, 1, 0, 0, 0, 0, 0, 0, 0,
    1, 0, 0, 0, 1, 0, 0, 0, 1, 0, 0, 0, 0, 0, 0, 0, 1, 0, 0, 0, 132, 244, 255, 255, 210, 249, 255,
    255, 77, 218, 254, 114, 109, 255, 202, 89, 249, 250, 129, 213, 152, 127, 39, 243, 0, 0, 0, 0, 0,
    0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 0, 0, 0, 7, 0, 0, 0, 3, 0, 0, 0, 3, 128, 36, 0,
    0, 0, 1, 0, 0, 0, 7, 0, 0, 0, 3, 0, 0, 0, 3, 128, 128, 127, 123, 0, 0, 0, 1, 0, 0, 0, 1, 0, 0,
    0, 1, 0, 0, 0, 0, 0, 0, 0, 5, 0, 0, 0, 1, 0, 0, 0, 1, 0, 0, 0, 2, 0, 0, 0, 1, 0, 0, 0, 224, 3,
    0, 0, 231, 7, 0, 0, 29, 5, 0, 0, 234, 43, 2, 115, 59, 142, 253, 108, 16, 253, 35, 64, 249, 249,
    250, 45, 53, 71, 14, 62, 24, 9, 2, 127, 192, 74, 238, 202, 183, 254, 143, 227, 247, 239, 175,
    77, 65, 85, 43, 129, 28, 69, 72, 83, 246, 233, 247, 127, 206, 205, 171, 0, 158, 38, 253, 52,
    255, 13, 53, 196, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 10, 60, 0, 0, 0, 1, 0, 0, 0, 7,
    0, 0, 0, 2, 0, 0, 0, 2, 128, 0, 0, 0, 0, 1, 0, 0, 0, 7, 0, 0, 0, 5, 0, 0, 0, 2, 128, 128, 127,
    22, 0, 0, 0, 36, 0, 0, 0, 1, 0, 0, 0, 7, 0, 0, 0, 3, 0, 0, 0, 2, 128, 7, 0, 0, 0, 4, 0, 0, 0, 0,
    1, 0, 0, 0, 7, 0, 0, 0, 5, 0, 0, 0, 3, 128, 36, 0, 0, 0, 1, 0, 0, 0, 1, 0, 0, 0, 5, 0, 0, 0, 3,
    128, 128, 127, 32, 0, 0, 0, 1, 0, 0, 0, 1, 0, 0, 0, 1, 0, 0, 0, 0, 0, 0, 0, 7, 0, 0, 0, 1, 0, 0,
    0, 1, 0, 0, 0, 0, 0, 0, 0, 70, 75, 68, 1, 2, 0, 0, 0, 1, 0, 1, 0, 0, 0, 5, 0, 0, 0, 2, 2, 3, 0,
    0, 0,
};

// The features that the trunk gives for one sample, with their channels last.
static const size_t model_feature_shape[1] = {
    5,
};

// The classes, in the order of the outputs.
static const char *const model_labels[3] = {
    "climb", "rest", "walk",
};

// The features, in the order of the inputs, if they came from a table.
static const char *const model_columns[18] = {
    "x0", "x1", "x2", "x3", "x4", "x5", "x6", "x7", "x8", "x9", "x10", "x11", "x12", "x13", "x14",
    "x15", "x16", "x17",
};

// An input is scaled to `(x - mean) / std`.
static const float model_mean[2] = {
    5.0f, 2.0f,
};

// The deviation that goes with each mean.
static const float model_std[2] = {
    3.0f, 1.5f,
};

// The trained parameters, in PyTorch's order.
static const float model_weights[18] = {
    3.22468907e-1f, 3.07048738e-1f, -4.26499903e-1f, 2.44849116e-1f, 2.56045073e-1f,
    -2.07243577e-1f, -9.47978124e-2f, 9.76253077e-2f, -1.60861224e-1f, 1.61082968e-1f,
    2.60190874e-1f, 3.7614131e-1f, 2.82841563e-1f, -1.94243118e-1f, 2.04111487e-1f, -8.13739076e-2f,
    1.51453808e-1f, -2.22485557e-1f,
};

static const FedkernModelSpec model_spec = {
    FEDKERN_FIELD(description) model_description,
    FEDKERN_FIELD(description_len) sizeof model_description,
    FEDKERN_FIELD(frozen) NULL,
    FEDKERN_FIELD(frozen_len) 0,
    FEDKERN_FIELD(mean) model_mean,
    FEDKERN_FIELD(std) model_std,
    FEDKERN_FIELD(scaling_len) 2,
    FEDKERN_FIELD(labels) model_labels,
    FEDKERN_FIELD(labels_len) 3,
};

#undef FEDKERN_FIELD

#endif
