// Written by `fedkern export`. Its data is static, so include it in one source file.

#ifndef FEDKERN_MODEL_H
#define FEDKERN_MODEL_H

#include "fedkern.h"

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
#define MODEL_FEATURE_SCALE      0x1.c3d21ep-7f               // The trunk's int8 output q is the feature (q - zero point) * scale.
#define MODEL_FEATURE_ZERO_POINT (-128)                       // The int8 output that stands for a feature of 0.
#define MODEL_HEAD_ARENA_LEN     104                          // The arena for fedkern_trainer_init_head.

static const FedkernRule model_rule = {
    .algorithm = FEDKERN_FEDDYN,
    .strength = 0x1.47ae14p-7f, // 0.01
    .levels = 0,
    .bucket = 0,
};

static const FedkernTraining model_training = {
    .algorithm = FEDKERN_FEDDYN,
    .alpha = 0x1.47ae14p-7f, // 0.01
    .loss = FEDKERN_CROSS_ENTROPY,
    .optimizer = FEDKERN_SGD,
    .lr = 0x1.99999ap-5f, // 0.05
    .lr_decay = 0x1.000000p+0f, // 1.0
    .momentum = 0.0f, // 0.0
    .weight_decay = 0.0f, // 0.0
    .clip = 0.0f, // 0.0
    .epochs = 2,
    .steps = 0,
    .batch = 3,
    .micro_batch = 0,
    .shuffle = true,
    .drop_last = false,
    .keep_state = false,
    .cosine_rounds = 0,
    .balanced = false,
    .class_weights = NULL,
    .class_weights_len = 0,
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
    0x1.400000p+2f, 0x1.000000p+1f,
};

// The deviation that goes with each mean.
static const float model_std[2] = {
    0x1.800000p+1f, 0x1.800000p+0f,
};

// The trained parameters, in PyTorch's order.
static const float model_weights[18] = {
    0x1.4a354ap-2f, 0x1.3a6afcp-2f, -0x1.b4bc64p-2f, 0x1.f57374p-3f, 0x1.0630aep-2f,
    -0x1.a86f52p-3f, -0x1.844ab6p-4f, 0x1.8fdf8ep-4f, -0x1.49719cp-3f, 0x1.49e5dep-3f,
    0x1.0a6f7ap-2f, 0x1.812b30p-2f, 0x1.21a138p-2f, -0x1.8dcf56p-3f, 0x1.a20534p-3f,
    -0x1.4d4ebap-4f, 0x1.362d6ap-3f, -0x1.c7a682p-3f,
};

static const FedkernModelSpec model_spec = {
    .description = model_description,
    .description_len = sizeof model_description,
    .frozen = NULL,
    .frozen_len = 0,
    .mean = model_mean,
    .std = model_std,
    .scaling_len = 2,
    .labels = model_labels,
    .labels_len = 3,
};

#endif
