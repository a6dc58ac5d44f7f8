// What the examples share: errors, and each device's samples.

#ifndef DEVICE_H
#define DEVICE_H

#include <stdio.h>
#include <stdlib.h>

#include "model.h"

#define TAG 1
#define COUNT(array) (sizeof(array) / sizeof *(array))

static FedkernError error;

static void print_cause(FedkernStatus status) {
#ifdef SHORT_ERRORS
    puts(fedkern_status_message(status));
#else
    char text[120];
    (void)status;
    fedkern_error_describe(&error, text, sizeof text);
    puts(text);
#endif
}

static void check(FedkernStatus status) {
    if (status == FEDKERN_OK) return;
    print_cause(status);
    exit(1);
}

// ---- Samples stay in flash, as the sensor gave them.

enum { STILL, SWAY, SHAKE };

typedef struct {
    uint8_t device, label;
    int16_t readings[MODEL_INPUT_LEN];
} Row;

static const Row rows[] = {
#include "samples.inc"
};

static int32_t read_row(void *first, size_t row, float *features, size_t features_len, float *target,
                        size_t target_len) {
    const Row *sample = (const Row *)first + row;
    if (features_len != MODEL_INPUT_LEN || target_len != 1) return 1;
    for (size_t at = 0; at < features_len; at++) features[at] = sample->readings[at];
    *target = sample->label;
    return 0;
}

static FedkernSamples samples_of(uint32_t device) {
    FedkernSamples samples = {.read = read_row};
    for (size_t row = 0; row < COUNT(rows); row++) {
        if (rows[row].device == device && samples.rows++ == 0) samples.context = (void *)&rows[row];
    }
    return samples;
}

#endif
