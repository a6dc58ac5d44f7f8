// Written by `fedkern export`. Its data is static, so include it in one source file.

#ifndef FEDKERN_MODEL_H
#define FEDKERN_MODEL_H

#include "fedkern.h"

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
#define MODEL_FEATURE_SCALE      0x1.c3d21ep-7f               // The trunk's int8 output q is the feature (q - zero point) * scale.
#define MODEL_FEATURE_ZERO_POINT (-128)                       // The int8 output that stands for a feature of 0.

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
    0x1.4a354ap-2f, 0x1.3a6afcp-2f, -0x1.b4bc64p-2f, 0x1.f57374p-3f, 0x1.0630aep-2f,
    -0x1.a86f52p-3f, -0x1.844ab6p-4f, 0x1.8fdf8ep-4f, -0x1.49719cp-3f, 0x1.49e5dep-3f,
    0x1.0a6f7ap-2f, 0x1.812b30p-2f, 0x1.21a138p-2f, -0x1.8dcf56p-3f, 0x1.a20534p-3f,
    -0x1.4d4ebap-4f, 0x1.362d6ap-3f, -0x1.c7a682p-3f,
};

// Scale a sample to `(x - mean) / std` before you compute its features.
static const float model_sample_mean[2] = {
    0x1.400000p+2f, 0x1.000000p+1f,
};

// The deviation that goes with each mean.
static const float model_sample_std[2] = {
    0x1.800000p+1f, 0x1.800000p+0f,
};

static const FedkernModelSpec model_spec = {
    .description = model_description,
    .description_len = sizeof model_description,
    .frozen = NULL,
    .frozen_len = 0,
    .mean = NULL,
    .std = NULL,
    .scaling_len = 0,
    .labels = model_labels,
    .labels_len = 3,
};

#endif
