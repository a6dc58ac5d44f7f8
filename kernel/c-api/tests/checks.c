// The library's guards and corner cases, as a C caller meets them. It runs on the host and on a chip, with the
// export in std-runtime/tests/export: FedDyn, kept momentum, three steps of four rows.

#include <stdio.h>
#include <stdlib.h>

#include "model.h"
#include "ram_flash.h"

#define TEXT(line) #line
#define AT(line) TEXT(line)
#define CHECK(condition) ((condition) ? (void)0 : (puts("line " AT(__LINE__) ": " #condition), exit(1)))
#define GIVES(status, name, ...) CHECK(fedkern_##name(__VA_ARGS__, &error) == FEDKERN_##status)
#define N MODEL_WEIGHTS_LEN

static FedkernError error;
static FedkernModel model;
static FedkernNode nodes[MODEL_NODES_LEN];
static FedkernTrainer trainer;
static FedkernStore store;
static float arena[MODEL_ARENA_LEN], scratch[MODEL_SCRATCH_LEN], inputs[MODEL_INPUT_LEN], outputs[MODEL_OUTPUT_LEN];
static uint8_t flash_bytes[2 * MODEL_SLOT_BYTES];
static const FedkernTurn turn = {.seed = 1, .round = 2, .client = 3};
static const FedkernRecord record = {.run = 4, .client = 3, .round = 2, .extra = {9}};
static bool more;

static bool error_says(const char *words) {
    char text[160];
    return fedkern_error_describe(&error, text, sizeof text) == FEDKERN_OK && strstr(text, words);
}

static enum { GOOD, FAILING, MISLABELLED, MEDDLING } source;

static int32_t read_row(void *context, size_t row, float *features, size_t len, float *target, size_t target_len) {
    CHECK(context == &source && len == MODEL_INPUT_LEN && target_len == 1);
    for (size_t at = 0; at < len; at++) features[at] = (row * 7 + at * 3) % 10;
    *target = source == MISLABELLED ? 3 : row % 3;
    if (source == MEDDLING) GIVES(NOT_READY, round_abandon, &trainer);
    return source == FAILING && row == 6 ? 42 : 0;
}

static FedkernSamples rows(size_t count) {
    return (FedkernSamples){.context = &source, .rows = count, .read = count ? read_row : NULL};
}

static void start(void) {
    GIVES(OK, model_init, &model, &model_spec, nodes, MODEL_NODES_LEN);
    GIVES(OK, trainer_init, &trainer, &model, &model_training, arena, MODEL_ARENA_LEN);
    GIVES(OK, trainer_write, &trainer, FEDKERN_WEIGHTS, 0, model_weights, N);
}

static FedkernRoundInfo train(size_t count) {
    FedkernSamples samples = rows(count);
    FedkernRoundInfo info;
    GIVES(OK, round_begin, &trainer, &turn, &samples);
    do GIVES(OK, round_step, &trainer, &more); while (more);
    GIVES(OK, round_finish, &trainer, &info);
    return info;
}

typedef struct {
    float vectors[3][N];
} State;

static State state(void) {
    State now;
    for (uint32_t vector = 0; vector < 3; vector++) GIVES(OK, trainer_read, &trainer, vector, 0, now.vectors[vector], N);
    return now;
}

static bool state_is(const State *expected) {
    State now = state();
    return memcmp(&now, expected, sizeof now) == 0;
}

static void the_export_is_the_model(void) {
    FedkernModelInfo info;
    uint64_t digest;
    size_t len;
    start();
    GIVES(OK, model_info, &model, &info);
    CHECK(info.fingerprint == MODEL_FINGERPRINT && info.weights_len == N && info.scratch_len == MODEL_SCRATCH_LEN);
    CHECK(info.input_len == MODEL_INPUT_LEN && info.output_len == MODEL_OUTPUT_LEN);
    GIVES(OK, trainer_digest, &trainer, &digest);
    CHECK(digest == MODEL_DIGEST && fedkern_arithmetic_version() == 1);
    GIVES(OK, arena_len, &model, &model_training, &len);
    CHECK(len == MODEL_ARENA_LEN);
    GIVES(OK, trainer_vector_len, &trainer, FEDKERN_STATE, &len);
    CHECK(len == N && strcmp(model_columns[0], "*/ \"x\"") == 0);
}

static void bad_models_are_refused(void) {
    FedkernModelSpec spec = model_spec;
    FedkernModelInfo info;
    GIVES(NULL_POINTER, model_init, NULL, &spec, nodes, MODEL_NODES_LEN);
    GIVES(NULL_POINTER, model_init, &model, NULL, nodes, MODEL_NODES_LEN);
    GIVES(NULL_POINTER, model_init, &model, &spec, NULL, MODEL_NODES_LEN);
    GIVES(SHORT_BUFFER, model_init, &model, &spec, nodes, MODEL_NODES_LEN - 1);
    spec.frozen_len--;
    GIVES(WRONG_LENGTH, model_init, &model, &spec, nodes, MODEL_NODES_LEN);
    spec.description_len--;
    GIVES(BAD_MODEL, model_init, &model, &spec, nodes, MODEL_NODES_LEN);
    spec.description = (const uint8_t *)"FKD\2", spec.description_len = 4;
    GIVES(UNKNOWN_VERSION, model_init, &model, &spec, nodes, MODEL_NODES_LEN);
    GIVES(NOT_READY, model_info, &model, &info);
    start();
    FedkernModel copy = model;
    GIVES(NOT_READY, model_info, &copy, &info);
    GIVES(NOT_READY, model_info, (const FedkernModel *)&trainer, &info);
}

static void bad_buffers_and_settings_are_refused(void) {
    float *odd = (float *)((uintptr_t)arena + 1);
    start();
#define PREDICT(status, weights, inputs_len, outputs, scratch_len) \
    GIVES(status, predict, &model, weights, N, inputs, inputs_len, outputs, 3, scratch, scratch_len)
    PREDICT(NULL_POINTER, NULL, MODEL_INPUT_LEN, outputs, MODEL_SCRATCH_LEN);
    PREDICT(MISALIGNED, odd, MODEL_INPUT_LEN, outputs, MODEL_SCRATCH_LEN);
    PREDICT(WRONG_LENGTH, model_weights, MODEL_INPUT_LEN - 1, outputs, MODEL_SCRATCH_LEN);
    PREDICT(OVERLAP, model_weights, MODEL_INPUT_LEN, inputs + 1, MODEL_SCRATCH_LEN);
    PREDICT(SHORT_BUFFER, model_weights, MODEL_INPUT_LEN, outputs, MODEL_SCRATCH_LEN - 1);
    GIVES(WRONG_LENGTH, trainer_write, &trainer, FEDKERN_WEIGHTS, 1, model_weights, N);
    GIVES(WRONG_LENGTH, trainer_write, &trainer, FEDKERN_WEIGHTS, SIZE_MAX, model_weights, 1);
    GIVES(BAD_SETTING, trainer_clear, &trainer, 3);
    GIVES(OVERLAP, trainer_read, &trainer, FEDKERN_WEIGHTS, 0, arena + 5, 1);
    GIVES(NULL_POINTER, trainer_digest, &trainer, NULL);
    GIVES(WRONG_LENGTH, model_digest, &model, model_weights, SIZE_MAX, &(uint64_t){0});

    FedkernTraining bad[5] = {model_training, model_training, model_training, model_training, model_training};
    bad[0].lr = -1, bad[1].optimizer = 9, bad[2].epochs = 1, bad[3].batch = 0, bad[4].alpha = 0;
    for (size_t at = 0; at < 5; at++) GIVES(BAD_SETTING, trainer_set_training, &trainer, &bad[at]);
    GIVES(MISALIGNED, trainer_init, &trainer, &model, &model_training, odd, MODEL_ARENA_LEN - 1);
    GIVES(SHORT_BUFFER, trainer_init, &trainer, &model, &model_training, arena, 7);
    CHECK(error_says("the arena holds 7 elements"));
    char cut[4];
    CHECK(fedkern_error_describe(&error, cut, sizeof cut) == FEDKERN_SHORT_BUFFER && strcmp(cut, "the") == 0);
    CHECK(fedkern_round_step(&trainer, &more, NULL) == FEDKERN_NOT_READY);
    CHECK(strstr(fedkern_status_message(FEDKERN_BAD_UPDATE), "update") && strstr(fedkern_status_message(-1), "unknown"));
}

static void a_round_survives_failed_steps_and_predictions_between_them(void) {
    start();
    CHECK(train(9).rows == 12);
    State expected = state();
    float before[MODEL_OUTPUT_LEN];
    FedkernSamples samples = rows(9);
    start();
    GIVES(OUT_OF_ORDER, round_step, &trainer, &more);
    GIVES(OK, trainer_predict, &trainer, inputs, MODEL_INPUT_LEN, before, MODEL_OUTPUT_LEN);
    GIVES(OK, round_begin, &trainer, &turn, &samples);
    GIVES(OUT_OF_ORDER, round_begin, &trainer, &turn, &samples);
    source = MEDDLING;
    GIVES(OK, round_step, &trainer, &more);
    source = FAILING;
    GIVES(SAMPLE_FAILED, round_step, &trainer, &more);
    CHECK(error_says("row 6") && error_says("42"));
    source = MISLABELLED;
    GIVES(BAD_LABEL, round_step, &trainer, &more);
    source = GOOD;
    PREDICT(OK, model_weights, MODEL_INPUT_LEN, outputs, MODEL_SCRATCH_LEN);
    CHECK(memcmp(before, outputs, sizeof before) == 0);
    GIVES(OK, trainer_predict, &trainer, inputs, MODEL_INPUT_LEN, outputs, MODEL_OUTPUT_LEN);
    CHECK(memcmp(before, outputs, sizeof before) != 0);
    GIVES(OUT_OF_ORDER, round_finish, &trainer, NULL);
    while (more) GIVES(OK, round_step, &trainer, &more);
    GIVES(OK, round_finish, &trainer, NULL);
    CHECK(state_is(&expected));
}

static void the_rows_may_change_or_be_none(void) {
    start();
    CHECK(train(5).rows == 12 && train(1).rows == 3);
    State before = state();
    CHECK(train(0).rows == 0 && state_is(&before));
    GIVES(NULL_POINTER, round_begin, &trainer, &turn, &(FedkernSamples){.rows = 1});
}

static void an_abandoned_round_is_never_saved_or_trained_from(void) {
    FedkernFlash flash = ram_flash(flash_bytes, sizeof flash_bytes);
    FedkernSamples samples = rows(9);
    start();
    train(9);
    State saved = state();
    GIVES(OK, store_open, &store, &flash, &model, 1);
    GIVES(OK, store_save, &store, &record, &trainer);
    for (int reload = 0; reload < 2; reload++) {
        GIVES(OK, round_begin, &trainer, &turn, &samples);
        GIVES(OK, round_step, &trainer, &more);
        GIVES(OUT_OF_ORDER, store_save, &store, &record, &trainer);
        GIVES(OK, round_abandon, &trainer);
        GIVES(OUT_OF_ORDER, store_save, &store, &record, &trainer);
        if (reload) GIVES(OK, store_load, &store, &trainer);
        for (uint32_t vector = 0; vector < 3 && !reload; vector++) {
            GIVES(OK, trainer_write, &trainer, vector, 0, saved.vectors[vector], 5);
            GIVES(OK, trainer_write, &trainer, vector, 6, saved.vectors[vector] + 6, N - 6);
            GIVES(OUT_OF_ORDER, round_begin, &trainer, &turn, &samples);
            GIVES(OK, trainer_write, &trainer, vector, 5, saved.vectors[vector] + 5, N - 5);
        }
        CHECK(state_is(&saved));
    }
}

static int32_t failing_write(void *context, uint32_t offset, const uint8_t *bytes, size_t len) {
    ram_flash_write(context, offset, bytes, len / 2);
    return 77;
}

static void each_fault_of_the_store_has_its_status(void) {
    FedkernFlash flash = ram_flash(flash_bytes, sizeof flash_bytes), bad = flash;
    FedkernRecord found;
    float weights[N];
    start();
    GIVES(OK, store_open, &store, &flash, &model, 1);
    GIVES(OK, store_erase, &store);
    GIVES(NOTHING_STORED, store_load, &store, &trainer);
    GIVES(OK, store_save, &store, &record, &trainer);

    bad.write = NULL;
    GIVES(NULL_POINTER, store_open, &store, &bad, &model, 1);
    bad.write = failing_write;
    GIVES(OK, store_open, &store, &bad, &model, 1);
    train(9);
    GIVES(FLASH_FAILED, store_save, &store, &(FedkernRecord){.round = 3}, &trainer);
    CHECK(error_says("code 77"));
    GIVES(OK, store_open, &store, &flash, &model, 1);
    GIVES(OK, store_record, &store, &found);
    GIVES(OK, store_read_weights, &store, weights, N);
    CHECK(memcmp(&found, &record, sizeof found) == 0 && memcmp(weights, model_weights, sizeof weights) == 0);
    flash_bytes[130] ^= 1;
    GIVES(DAMAGED, store_load, &store, &trainer);
    GIVES(DAMAGED, store_read_weights, &store, weights, N);

    GIVES(OK, store_open, &store, &flash, &model, 2);
    GIVES(OTHER_MODEL, store_load, &store, &trainer);
    FedkernModelSpec reordered = model_spec;
    reordered.labels = (const char *const[]){model_labels[1], model_labels[0], model_labels[2]};
    GIVES(OK, model_init, &model, &reordered, nodes, MODEL_NODES_LEN);
    GIVES(OK, store_open, &store, &flash, &model, 1);
    GIVES(OTHER_MODEL, store_record, &store, &found);
}

// The board rounds toward zero, which the library must ignore. The formulas that check it must round to nearest.
static void round_to_nearest(bool nearest) {
#if defined __arm__ && defined __ARM_FP
    __builtin_arm_set_fpscr(nearest ? 0 : 7 << 22);
#endif
    (void)nearest;
}

// Takes a turn from the state `own`, and gives the length of its upload.
static size_t take_turn(FedkernRule rule, const FedkernRoundStart *from, const float *own, uint8_t *bytes) {
    FedkernSamples samples = rows(9);
    FedkernUpload upload;
    size_t len;
    round_to_nearest(false);
    start();
    GIVES(OK, trainer_write, &trainer, FEDKERN_CORRECTION, 0, own, N);
    GIVES(OK, turn_begin, &trainer, &rule, from, &turn, &samples);
    GIVES(OUT_OF_ORDER, turn_finish, &trainer, from, &upload, &len, NULL);
    do GIVES(OK, round_step, &trainer, &more); while (more);
    GIVES(OUT_OF_ORDER, round_finish, &trainer, NULL);
    GIVES(OK, turn_finish, &trainer, from, &upload, &len, NULL);
    GIVES(OK, turn_upload, &trainer, from, &upload, 0, bytes, 3);
    GIVES(OK, turn_upload, &trainer, from, &upload, 3, bytes + 3, len - 3);
    GIVES(SHORT_BUFFER, turn_upload, &trainer, from, &upload, len, bytes, 1);
    GIVES(OVERLAP, turn_upload, &trainer, from, &upload, 0, (uint8_t *)arena, 1);
    round_to_nearest(true);
    return len;
}

// The formulas are those of docs/numerics.md.
static void every_algorithm_takes_the_same_calls(void) {
    static float own[N], control[N];
    static uint8_t bytes[sizeof own];
    for (size_t at = 0; at < N; at++) own[at] = 0.001f * (at % 7), control[at] = 0.002f * (at % 5);
    const FedkernRoundStart from = {.weights = model_weights, .control = control, .state = own, .weights_len = N};
    const float alpha = model_rule.strength;

    start();
    GIVES(OK, trainer_write, &trainer, FEDKERN_CORRECTION, 0, own, N);
    train(9);
    State round = state();
    CHECK(take_turn(model_rule, NULL, own, bytes) == sizeof own);
    State now = state();
    CHECK(memcmp(&now, &round, sizeof now) == 0 && memcmp(bytes, now.vectors[0], sizeof own) == 0);

    // FedProx is FedDyn from a state of zero.
    start();
    train(9);
    round = state();
    take_turn((FedkernRule){.algorithm = FEDKERN_FEDPROX, .strength = alpha}, NULL, own, bytes);
    CHECK(memcmp(bytes, round.vectors[0], sizeof own) == 0);

    // With a quantiser, the state follows the weights that the server decodes.
    FedkernRule packed = {.algorithm = FEDKERN_FEDDYN, .strength = alpha, .levels = 7};
    CHECK(take_turn(packed, &from, own, bytes) == 4 + (N + 1) / 2);
    now = state();
    float norm;
    memcpy(&norm, bytes, sizeof norm);
    for (size_t at = 0; at < N; at++) {
        float decoded = model_weights[at] + norm / 7 * ((bytes[4 + at / 2] >> at % 2 * 4 & 15) - 7);
        float offset = __builtin_fmaf(alpha, model_weights[at], own[at]);
        CHECK(now.vectors[1][at] == __builtin_fmaf(-alpha, decoded, offset));
    }

    FedkernRule scaffold = {.algorithm = FEDKERN_SCAFFOLD};
    take_turn(scaffold, &from, own, bytes);
    now = state();
    float distance = model_training.steps * (model_training.lr * model_training.lr_decay);
    for (size_t at = 0; at < N; at++) {
        float slope = (now.vectors[0][at] - model_weights[at]) / distance;
        CHECK(now.vectors[1][at] == own[at] + (-control[at] - slope));
    }

    round_to_nearest(false);
    FedkernSamples samples = rows(9);
    GIVES(SHORT_BUFFER, turn_begin, &trainer, &packed, NULL, &turn, &samples);
    GIVES(OVERLAP, turn_begin, &trainer, &packed, &(FedkernRoundStart){.weights = arena, .weights_len = N}, &turn, &samples);
    GIVES(BAD_SETTING, turn_begin, &trainer, &(FedkernRule){.algorithm = 9}, NULL, &turn, &samples);
}

static void a_sparse_turn_keeps_back_all_but_its_largest_changes(void) {
    static float zeros[N], residual[N], weights[N];
    FedkernRule rule = {.algorithm = FEDKERN_FEDAVG, .top_count = 1};
    FedkernRoundStart from = {.weights = model_weights, .weights_len = N};
    FedkernSamples samples = rows(9);
    FedkernUpload upload;
    size_t len;
    start();
    GIVES(SHORT_BUFFER, turn_begin, &trainer, &rule, &from, &turn, &samples);
    CHECK(error_says("the residual"));
    from.residual = residual;
    residual[N - 2] = 100;
    GIVES(OK, turn_begin, &trainer, &rule, &from, &turn, &samples);
    do GIVES(OK, round_step, &trainer, &more); while (more);
    GIVES(OK, turn_finish, &trainer, &from, &upload, &len, NULL);
    GIVES(OVERLAP, turn_upload, &trainer, &from, &upload, 0, (uint8_t *)residual, len);
    GIVES(OVERLAP, turn_residual, &trainer, &from, &upload, 0, arena, N);
    GIVES(OVERLAP, turn_residual, &trainer, &from, &upload, 0, (float *)model_weights, N);
    GIVES(WRONG_LENGTH, turn_residual, &trainer, &from, &upload, 1, residual, N);
    GIVES(OK, turn_residual, &trainer, &from, &upload, 0, residual, N);
    GIVES(OK, trainer_read, &trainer, FEDKERN_WEIGHTS, 0, weights, N);
    round_to_nearest(true);
    for (size_t at = 0; at < N; at++) CHECK(residual[at] == (at == N - 2 ? 0 : weights[at] - model_weights[at]));
    round_to_nearest(false);
    CHECK(weights[N - 2] > 90 && memcmp(residual, zeros, sizeof zeros) != 0);

    GIVES(OK, turn_begin, &trainer, &model_rule, NULL, &turn, &samples);
    do GIVES(OK, round_step, &trainer, &more); while (more);
    GIVES(OK, turn_finish, &trainer, NULL, &upload, &len, NULL);
    GIVES(OUT_OF_ORDER, turn_residual, &trainer, &from, &upload, 0, residual, N);
}

static size_t random_bytes_left;

// The words 2³¹, 2³¹ and 2²⁹: by Box and Muller, a radius of √(2 ln 2) at an eighth of a turn. So each draw is √(ln 2).
static int32_t fixed_draws(void *context, uint8_t *bytes, size_t len) {
    static const uint32_t words[] = {1u << 31, 1u << 31, 1u << 29};
    CHECK(context == &random_bytes_left && len == sizeof words);
    if (random_bytes_left < len) return 55;
    random_bytes_left -= len;
    memcpy(bytes, words, len);
    return 0;
}

// The squared distance of the trainer's weights from the model's, with each of those moved by `shift`.
static float squared_change(float shift) {
    float weights[N], sum = 0;
    GIVES(OK, trainer_read, &trainer, FEDKERN_WEIGHTS, 0, weights, N);
    for (size_t at = 0; at < N; at++) {
        float change = weights[at] - model_weights[at] - shift;
        sum += change * change;
    }
    return sum;
}

static FedkernStatus take_private_turn(const FedkernRule *rule, const FedkernRoundStart *from) {
    FedkernTraining forgetful = model_training;
    FedkernSamples samples = rows(9);
    FedkernUpload upload;
    size_t len;
    forgetful.keep_state = false;
    start();
    GIVES(OK, trainer_set_training, &trainer, &forgetful);
    FedkernStatus begun = fedkern_turn_begin(&trainer, rule, from, &turn, &samples, &error);
    if (begun != FEDKERN_OK) return begun;
    do GIVES(OK, round_step, &trainer, &more); while (more);
    return fedkern_turn_finish(&trainer, from, &upload, &len, NULL, &error);
}

static void a_private_turn_is_clipped_and_gets_the_callers_noise(void) {
    FedkernRule rule = {.algorithm = FEDKERN_FEDAVG, .clip = 0.01f};
    FedkernRoundStart from = {.weights = model_weights, .weights_len = N, .context = &random_bytes_left};
    CHECK(take_private_turn(&rule, &from) == FEDKERN_OK);
    CHECK(0.99e-4f < squared_change(0) && squared_change(0) < 1.001e-4f);

    rule.noise = 3;
    CHECK(take_private_turn(&rule, &from) == FEDKERN_NULL_POINTER && error_says("start.random"));
    from.random = fixed_draws;
    random_bytes_left = 12 * ((N + 1) / 2);
    CHECK(take_private_turn(&rule, &from) == FEDKERN_OK && random_bytes_left == 0);
    float without_noise = squared_change(3 * 0.01f * 0.8325546f);
    CHECK(0.99e-4f < without_noise && without_noise < 1.01e-4f);

    // An update with only some of its noise cannot be read.
    random_bytes_left = 12 * (N / 4);
    CHECK(take_private_turn(&rule, &from) == FEDKERN_RANDOM_FAILED && error_says("code 55"));
    GIVES(OUT_OF_ORDER, trainer_read, &trainer, FEDKERN_WEIGHTS, 0, outputs, 1);
    GIVES(OK, round_abandon, &trainer);
    GIVES(OUT_OF_ORDER, trainer_read, &trainer, FEDKERN_WEIGHTS, 0, outputs, 1);

    rule.clip = 0;
    CHECK(take_private_turn(&rule, &from) == FEDKERN_BAD_SETTING);
    rule = (FedkernRule){.algorithm = FEDKERN_FEDDYN, .strength = 0.1f, .clip = 1, .noise = 1};
    CHECK(take_private_turn(&rule, &from) == FEDKERN_OUT_OF_ORDER && error_says("noise cannot hide"));
}

static void only_a_turn_refuses_state_that_is_not_finite(void) {
    const float infinite = __builtin_inff();
    start();
    GIVES(OK, trainer_write, &trainer, FEDKERN_STATE, 0, &infinite, 1);
    train(9);
    GIVES(OUT_OF_ORDER, round_step, &trainer, &more);
    CHECK(!__builtin_isfinite(state().vectors[1][0]));

    FedkernSamples samples = rows(9);
    FedkernUpload upload;
    size_t len;
    GIVES(OK, turn_begin, &trainer, &model_rule, NULL, &turn, &samples);
    do GIVES(OK, round_step, &trainer, &more); while (more);
    GIVES(BAD_UPDATE, turn_finish, &trainer, NULL, &upload, &len, NULL);
}

static void the_server_weighs_by_rows_and_refuses_bad_updates(void) {
    FedkernServer server;
    FedkernTraining fedavg = {.algorithm = FEDKERN_FEDAVG};
    int64_t sum[4];
    float weight = 1;
    GIVES(SHORT_BUFFER, server_init, &server, &fedavg, 1, sum, 3);
    GIVES(OK, server_init, &server, &fedavg, 1, sum, 4);
    GIVES(OK, server_add, &server, &weight, &(float){5}, 1, 3);
    GIVES(OK, server_add, &server, &weight, &(float){1}, 1, 1);
    GIVES(BAD_UPDATE, server_add, &server, &weight, &(float){1e30f}, 1, 1);
    GIVES(BAD_SETTING, server_add, &server, &weight, &(float){2}, 1, 0);
    GIVES(OK, server_step, &server, &weight, NULL, 1, 0);
    CHECK(weight == 4);
}

static void a_client_says_hello_then_listens_and_sleeps_ever_longer(void) {
    static FedkernClient client;
    FedkernDecoder decoder;
    FedkernSamples samples = rows(5);
    FedkernAction action;
    uint8_t frame[20], line[23], buffer[23];
    const uint8_t *found;
    size_t len, found_len = 0;
    start();
    GIVES(BAD_SETTING, client_init, &client, &(FedkernDevice){.frame_len = 19}, &model);
    GIVES(NOT_READY, client_poll, &client, 0, &trainer, &samples, NULL, frame, 20, &action);
    GIVES(OK, client_init, &client, &(FedkernDevice){.id = {1}, .timeout_ms = 10}, &model);
    GIVES(SHORT_BUFFER, client_poll, &client, 0, &trainer, &samples, NULL, frame, 19, &action);
    GIVES(OVERLAP, client_poll, &client, 0, &trainer, &samples, NULL, (uint8_t *)arena, 20, &action);
    GIVES(OK, client_poll, &client, 0, &trainer, &samples, NULL, frame, 20, &action);
    CHECK(action.kind == FEDKERN_SEND && action.value == 20 && frame[0] == 0x11);

    GIVES(SHORT_BUFFER, serial_encode, frame, 20, line, 22, &len);
    GIVES(OK, serial_encode, frame, 20, line, sizeof line, &len);
    GIVES(OK, decoder_init, &decoder, buffer, sizeof buffer);
    for (size_t at = 0; at < len; at++) GIVES(OK, decoder_push, &decoder, line[at], &found, &found_len);
    CHECK(found_len == 20 && memcmp(found, frame, 20) == 0);

    uint64_t now = 0, slept = 0;
    while (now < 1000) {
        GIVES(OK, client_receive, &client, now, frame, 20, &trainer);
        GIVES(OK, client_poll, &client, now, &trainer, &samples, NULL, frame, 20, &action);
        if (action.kind == FEDKERN_SLEEP) {
            CHECK(action.value - now == (slept ? 2 * slept : 10));
            slept = action.value - now;
        }
        if (action.kind != FEDKERN_SEND) now = action.value;
    }
    CHECK(slept == 640);
}

// The loss of one round with those settings.
static float loss_with(const FedkernTraining *training) {
    static float roomy[MODEL_ARENA_LEN + MODEL_OUTPUT_LEN];
    GIVES(OK, trainer_init, &trainer, &model, training, roomy, MODEL_ARENA_LEN + MODEL_OUTPUT_LEN);
    GIVES(OK, trainer_write, &trainer, FEDKERN_WEIGHTS, 0, model_weights, N);
    return train(4).loss;
}

static void class_weights_and_the_cosine_reach_the_trainer(void) {
    // Four rows have the classes 0, 1, 2 and 0, so these are their balanced weights.
    static const float weights[] = {4.0f / 6, 4.0f / 3, 4.0f / 3};
    FedkernTraining listed = model_training, balanced = model_training, cosine = model_training, still = model_training;
    start();
    listed.class_weights = weights;
    listed.class_weights_len = 3;
    balanced.balanced = true;
    CHECK(loss_with(&listed) == loss_with(&balanced) && loss_with(&listed) != loss_with(&model_training));
    // The turn's round is past the cosine's end.
    cosine.cosine_rounds = 1;
    still.lr = 0;
    CHECK(loss_with(&cosine) == loss_with(&still) && loss_with(&cosine) != loss_with(&model_training));

    GIVES(SHORT_BUFFER, trainer_init, &trainer, &model, &balanced, arena, MODEL_ARENA_LEN);
    listed.class_weights_len = 2;
    GIVES(WRONG_LENGTH, trainer_init, &trainer, &model, &listed, arena, MODEL_ARENA_LEN);
    listed.class_weights = NULL;
    GIVES(NULL_POINTER, trainer_init, &trainer, &model, &listed, arena, MODEL_ARENA_LEN);
    listed.balanced = true;
    GIVES(BAD_SETTING, trainer_init, &trainer, &model, &listed, arena, MODEL_ARENA_LEN);
}

static void a_fine_tuning_keeps_to_its_own_trainer(void) {
    static FedkernTuning tuning;
    static FedkernNode tuning_nodes[MODEL_NODES_LEN];
    static float weights[N];
    FedkernTraining alone = model_training;
    FedkernTuningSpec spec = {model_description, sizeof model_description, &alone};
    start();
    GIVES(BAD_SETTING, tuning_init, &tuning, &model, &spec, false, tuning_nodes, MODEL_NODES_LEN);
    alone.algorithm = FEDKERN_FEDAVG;
    GIVES(OK, tuning_init, &tuning, &model, &spec, false, tuning_nodes, MODEL_NODES_LEN);
    GIVES(OUT_OF_ORDER, tuning_finish, &tuning, &trainer, weights, N);
    GIVES(OVERLAP, tuning_start, &tuning, &trainer, arena, N, arena, MODEL_ARENA_LEN);
    GIVES(WRONG_LENGTH, tuning_start, &tuning, &trainer, model_weights, N - 1, arena, MODEL_ARENA_LEN);

    GIVES(OK, tuning_start, &tuning, &trainer, model_weights, N, arena, MODEL_ARENA_LEN);
    float loss = train(4).loss;
    GIVES(OK, tuning_finish, &tuning, &trainer, weights, N);
    CHECK(memcmp(weights, model_weights, sizeof weights) != 0 && loss == loss_with(&alone));
}

int main(void) {
    the_export_is_the_model();
    bad_models_are_refused();
    bad_buffers_and_settings_are_refused();
    a_round_survives_failed_steps_and_predictions_between_them();
    the_rows_may_change_or_be_none();
    an_abandoned_round_is_never_saved_or_trained_from();
    each_fault_of_the_store_has_its_status();
    every_algorithm_takes_the_same_calls();
    a_sparse_turn_keeps_back_all_but_its_largest_changes();
    a_private_turn_is_clipped_and_gets_the_callers_noise();
    only_a_turn_refuses_state_that_is_not_finite();
    the_server_weighs_by_rows_and_refuses_bad_updates();
    a_client_says_hello_then_listens_and_sleeps_ever_longer();
    class_weights_and_the_cosine_reach_the_trainer();
    a_fine_tuning_keeps_to_its_own_trainer();
    puts("all checks passed");
    return 0;
}
