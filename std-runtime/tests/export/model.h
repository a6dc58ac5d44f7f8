// Written by `fedkern export`. Its data is static, so include it in one source file.

#if defined(FEDKERN_MODEL_H) && FEDKERN_MODEL_H + 0 != 0x28fc2db2770dcb36u
#error "another model already has the prefix `model`: give each its own, with `fedkern export --prefix NAME`"
#endif

#ifndef FEDKERN_MODEL_H
#define FEDKERN_MODEL_H 0x28fc2db2770dcb36u

#include "fedkern.h"

// C++11 cannot name the fields of an initialiser, so they also stand in order.
#ifdef __cplusplus
#define FEDKERN_FIELD(name)
#else
#define FEDKERN_FIELD(name) .name =
#endif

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
    FEDKERN_FIELD(lr) 2.99999993e-2f, // 0.03
    FEDKERN_FIELD(lr_decay) 8.99999976e-1f, // 0.9
    FEDKERN_FIELD(momentum) 5.0e-1f, // 0.5
    FEDKERN_FIELD(weight_decay) 9.99999975e-6f, // 1e-5
    FEDKERN_FIELD(clip) 2.5f, // 2.5
    FEDKERN_FIELD(epochs) 0,
    FEDKERN_FIELD(steps) 3,
    FEDKERN_FIELD(batch) 4,
    FEDKERN_FIELD(micro_batch) 3,
    FEDKERN_FIELD(shuffle) false,
    FEDKERN_FIELD(drop_last) true,
    FEDKERN_FIELD(keep_state) true,
    FEDKERN_FIELD(cosine_rounds) 0,
    FEDKERN_FIELD(balanced) false,
    FEDKERN_FIELD(class_weights) NULL,
    FEDKERN_FIELD(class_weights_len) 0,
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
    4.87037039f, 4.37037039f,
};

// The deviation that goes with each mean.
static const float model_std[2] = {
    2.85155129f, 2.94578362f,
};

// The parameters of the frozen layers.
static const float model_frozen[6] = {
    -1.33771822e-1f, 2.12032367e-2f, -3.67933214e-1f, -6.92322671e-1f, -2.13396311e-1f,
    3.09917063e-1f,
};

// The trained parameters, in PyTorch's order.
static const float model_weights[40] = {
    9.99878109e-1f, 9.90726888e-1f, -2.22713617e-3f, -7.69374846e-3f, -2.16446951e-1f,
    4.45810497e-1f, -1.82214543e-1f, 3.32227647e-1f, 1.11132763e-1f, -2.13826209e-1f,
    1.59274206e-1f, 1.57052726e-1f, 1.50467992e-1f, -3.08910936e-1f, 2.27424011e-1f, 5.30087836e-2f,
    -9.35539454e-2f, -5.39917909e-2f, 1.17367484e-1f, -3.51121604e-1f, -5.90691902e-2f,
    -3.84044468e-1f, 1.43753201e-1f, 2.87199616e-2f, -8.53781682e-3f, -3.06138992e-1f,
    -1.12232491e-1f, 5.19108921e-2f, 8.62558335e-2f, -8.74572918e-2f, 4.32865322e-1f,
    -1.00065298e-1f, -1.39257997e-1f, 2.30666682e-1f, 2.20169827e-1f, -3.57787877e-1f,
    -3.07697922e-1f, 1.99257657e-1f, -1.2908487e-1f, 2.9372558e-1f,
};

static const FedkernModelSpec model_spec = {
    FEDKERN_FIELD(description) model_description,
    FEDKERN_FIELD(description_len) sizeof model_description,
    FEDKERN_FIELD(frozen) model_frozen,
    FEDKERN_FIELD(frozen_len) 6,
    FEDKERN_FIELD(mean) model_mean,
    FEDKERN_FIELD(std) model_std,
    FEDKERN_FIELD(scaling_len) 2,
    FEDKERN_FIELD(labels) model_labels,
    FEDKERN_FIELD(labels_len) 3,
};

#undef FEDKERN_FIELD

#endif
