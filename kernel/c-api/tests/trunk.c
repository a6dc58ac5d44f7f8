// An int8 trunk as a C caller meets it, with the exports in tests/across/trunk. Compile this file twice and link the
// two: with -DHEAD_ALONE it only holds the head's export, whose names are the whole model's.

#ifdef HEAD_ALONE

#include "head.h"

const FedkernModelSpec *const head_spec = &model_spec;

#else

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "model.h"

#define TEXT(line) #line
#define AT(line) TEXT(line)
#define CHECK(condition) ((condition) ? (void)0 : (puts("line " AT(__LINE__) ": " #condition), exit(1)))
#define GIVES(status, name, ...) CHECK(fedkern_##name(__VA_ARGS__, &error) == FEDKERN_##status)
#define ALL(array) array, sizeof array / sizeof *array

extern const FedkernModelSpec *const head_spec;

static FedkernError error;
static FedkernModel model, head;
static FedkernNode nodes[MODEL_NODES_LEN], head_nodes[MODEL_NODES_LEN];
static FedkernTrainer trainer;
static float sample[MODEL_INPUT_LEN], features[MODEL_FEATURES_LEN], scratch[MODEL_SCRATCH_LEN];

static void a_head_alone_has_the_whole_models_fingerprint_and_digest(void) {
    FedkernModelInfo info;
    uint64_t digest;
    GIVES(OK, model_init, &head, head_spec, ALL(head_nodes));
    GIVES(OK, model_info, &head, &info);
    CHECK(info.fingerprint == MODEL_FINGERPRINT && info.input_len == MODEL_FEATURES_LEN);
    GIVES(OK, model_digest, &head, ALL(model_weights), &digest);
    CHECK(digest == MODEL_DIGEST);
    GIVES(OUT_OF_ORDER, features, &head, ALL(sample), ALL(features), ALL(scratch));
}

static void features_predict_as_their_sample(void) {
    static float arena[MODEL_HEAD_ARENA_LEN], expected[MODEL_OUTPUT_LEN], outputs[MODEL_OUTPUT_LEN];
    FedkernModelInfo info;
    GIVES(OK, model_info, &model, &info);
    CHECK(info.fingerprint == MODEL_FINGERPRINT && info.input_len == MODEL_INPUT_LEN);
    CHECK(info.scratch_len == MODEL_SCRATCH_LEN);

    for (size_t at = 0; at < MODEL_INPUT_LEN; at++) sample[at] = at % 7;
    GIVES(OK, predict, &model, ALL(model_weights), ALL(sample), ALL(expected), ALL(scratch));
    GIVES(OK, features, &model, ALL(sample), ALL(features), ALL(scratch));
    GIVES(OK, predict, &head, ALL(model_weights), ALL(features), ALL(outputs), ALL(scratch));
    CHECK(memcmp(outputs, expected, sizeof outputs) == 0);

    memset(outputs, 0, sizeof outputs);
    GIVES(SHORT_BUFFER, trainer_init, &trainer, &model, &model_training, ALL(arena));
    GIVES(OK, trainer_init_head, &trainer, &model, &model_training, ALL(arena));
    GIVES(OK, trainer_write, &trainer, FEDKERN_WEIGHTS, 0, ALL(model_weights));
    GIVES(OK, trainer_predict, &trainer, ALL(features), ALL(outputs));
    CHECK(memcmp(outputs, expected, sizeof outputs) == 0);
}

static void bad_buffers_and_descriptions_are_refused(void) {
    GIVES(NULL_POINTER, features, &model, NULL, MODEL_INPUT_LEN, ALL(features), ALL(scratch));
    GIVES(WRONG_LENGTH, features, &model, sample, MODEL_INPUT_LEN - 1, ALL(features), ALL(scratch));
    GIVES(WRONG_LENGTH, features, &model, ALL(sample), features, MODEL_FEATURES_LEN - 1, ALL(scratch));
    GIVES(SHORT_BUFFER, features, &model, ALL(sample), ALL(features), scratch, 1);
    GIVES(OVERLAP, features, &model, ALL(sample), scratch, MODEL_FEATURES_LEN, ALL(scratch));

    FedkernModelSpec spec = model_spec;
    for (spec.description_len = 8; spec.description_len < sizeof model_description; spec.description_len++) {
        GIVES(BAD_MODEL, model_init, &model, &spec, ALL(nodes));
    }
}

int main(void) {
    a_head_alone_has_the_whole_models_fingerprint_and_digest();
#ifdef WITHOUT_INT8
    char text[160];
    CHECK(fedkern_model_init(&model, &model_spec, ALL(nodes), &error) != FEDKERN_OK);
    CHECK(fedkern_error_describe(&error, ALL(text)) == FEDKERN_OK && strstr(text, "`int8`"));
    return 0;
#endif
    GIVES(OK, model_init, &model, &model_spec, ALL(nodes));
    features_predict_as_their_sample();
    bad_buffers_and_descriptions_are_refused();
    return 0;
}

#endif
