// Written by `fedkern export`. Its data is static, so include it in one source file.

#ifndef FEDKERN_MODEL_H
#define FEDKERN_MODEL_H

#include "fedkern.h"

#define MODEL_NODES_LEN    23                           // Nodes for fedkern_model_init.
#define MODEL_INPUT_LEN    24                           // One sample's features.
#define MODEL_OUTPUT_LEN   3                            // One sample's outputs.
#define MODEL_WEIGHTS_LEN  40                           // The trained parameters.
#define MODEL_ARENA_LEN    1023                         // A trainer's arena, in floats.
#define MODEL_SCRATCH_LEN  576                          // The scratch to predict in, in floats.
#define MODEL_SLOT_BYTES   1024                         // A store's slot, before rounding up to pages.
#define MODEL_SEED         UINT64_C(5)                  // The experiment's seed.
#define MODEL_FINGERPRINT  UINT64_C(0x6ea7a63d991adc53) // Of model_spec.
#define MODEL_DIGEST       UINT64_C(0xbb300a92f33f07bf) // Of model_weights and the frozen ones.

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
    .lr = 0x1.eb851ep-6f, // 0.03
    .lr_decay = 0x1.ccccccp-1f, // 0.9
    .momentum = 0x1.000000p-1f, // 0.5
    .weight_decay = 0x1.4f8b58p-17f, // 1e-5
    .clip = 0x1.400000p+1f, // 2.5
    .epochs = 0,
    .steps = 3,
    .batch = 4,
    .micro_batch = 3,
    .shuffle = false,
    .drop_last = true,
    .keep_state = true,
    .cosine_rounds = 0,
    .balanced = false,
    .class_weights = NULL,
    .class_weights_len = 0,
};

// For a fleet's client.
#define model_client_training model_training

// The layers:
//     input(Shape::new([2, 4, 3]))
//     parallel()
//     branch_slice(0, 1)
//     conv2d(2, [2, 1]).strides([1, 2]).paddings([1, 0]).frozen()
//     group_norm(1)
//     conv2d(2, [1, 1]).groups(2).bias(false)
//     max_pool2d([2, 1]).strides([1, 1])
//     avg_pool2d([2, 2])
//     leaky_relu(1e-7)
//     global_avg_pool()
//     branch_slice(1, 2)
//     flatten()
//     linear(1)
//     tanh()
//     join()
//     parallel()
//     branch()
//     relu()
//     branch()
//     sigmoid()
//     join()
//     dropout(0.1)
//     linear(3)
static const uint8_t model_description[202] = {
    70, 75, 68, 1, 23, 0, 0, 0, 1, 0, 3, 0, 0, 0, 2, 0, 0, 0, 4, 0, 0, 0, 3, 0, 0, 0, 17, 0, 19, 0,
    0, 0, 0, 0, 1, 0, 0, 0, 4, 3, 2, 0, 0, 0, 1, 0, 0, 0, 2, 0, 0, 0, 1, 0, 0, 0, 1, 0, 0, 0, 2, 0,
    0, 0, 1, 0, 0, 0, 0, 0, 0, 0, 10, 0, 1, 0, 0, 0, 4, 0, 2, 0, 0, 0, 2, 0, 0, 0, 1, 0, 0, 0, 1, 0,
    0, 0, 1, 0, 0, 0, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 6, 0, 2, 0, 0, 0, 1, 0, 0, 0, 1, 0, 0, 0,
    1, 0, 0, 0, 8, 0, 2, 0, 0, 0, 2, 0, 0, 0, 2, 0, 0, 0, 2, 0, 0, 0, 12, 0, 149, 191, 214, 51, 9,
    0, 19, 0, 1, 0, 0, 0, 2, 0, 0, 0, 16, 0, 2, 2, 1, 0, 0, 0, 13, 0, 20, 0, 17, 0, 18, 0, 11, 0,
    18, 0, 14, 0, 20, 0, 15, 0, 205, 204, 204, 61, 2, 2, 3, 0, 0, 0,
};

// The classes, in the order of the outputs.
static const char *const model_labels[3] = {
    "\042; */ #error \134", "\077\077/\012// \303\2511", "plain",
};

// The features, in the order of the inputs, if they came from a table.
static const char *const model_columns[24] = {
    "*/ \042x\042", "x1", "x2", "x3", "x4", "x5", "x6", "x7", "x8", "x9", "x10", "x11", "x12",
    "x13", "x14", "x15", "x16", "x17", "x18", "x19", "x20", "x21", "x22", "x23",
};

// An input is scaled to `(x - mean) / std`.
static const float model_mean[2] = {
    0x1.37b426p+2f, 0x1.17b426p+2f,
};

// The deviation that goes with each mean.
static const float model_std[2] = {
    0x1.6cffa2p+1f, 0x1.790f70p+1f,
};

// The parameters of the frozen layers.
static const float model_frozen[6] = {
    -0x1.11f6f6p-3f, 0x1.5b64d2p-6f, -0x1.78c37cp-2f, -0x1.62781ep-1f, -0x1.b50920p-3f,
    0x1.3d5ae6p-2f,
};

// The trained parameters, in PyTorch's order.
static const float model_weights[40] = {
    0x1.fff006p-1f, 0x1.fb408ep-1f, -0x1.23ea4ap-9f, -0x1.f837aep-8f, -0x1.bb488ap-3f,
    0x1.c8828cp-2f, -0x1.752ce6p-3f, 0x1.54337cp-2f, 0x1.c73326p-4f, -0x1.b5ea84p-3f,
    0x1.46318ep-3f, 0x1.41a4dcp-3f, 0x1.342890p-3f, -0x1.3c5326p-2f, 0x1.d1c3aep-3f, 0x1.b23f7ap-5f,
    -0x1.7f326cp-4f, -0x1.ba4cfep-5f, 0x1.e0bcbap-4f, -0x1.678c6cp-2f, -0x1.e3e512p-5f,
    -0x1.8942f4p-2f, 0x1.266814p-3f, 0x1.d68c40p-6f, -0x1.17c466p-7f, -0x1.397c80p-2f,
    -0x1.cbb44cp-4f, 0x1.a94108p-5f, 0x1.614dccp-4f, -0x1.66399ep-4f, 0x1.bb410cp-2f,
    -0x1.99de12p-4f, -0x1.1d334cp-3f, 0x1.d867c6p-3f, 0x1.c2e866p-3f, -0x1.6e5ff2p-2f,
    -0x1.3b152ap-2f, 0x1.981466p-3f, -0x1.085da6p-3f, 0x1.2cc666p-2f,
};

static const FedkernModelSpec model_spec = {
    .description = model_description,
    .description_len = sizeof model_description,
    .frozen = model_frozen,
    .frozen_len = 6,
    .mean = model_mean,
    .std = model_std,
    .scaling_len = 2,
    .labels = model_labels,
    .labels_len = 3,
};

#endif
