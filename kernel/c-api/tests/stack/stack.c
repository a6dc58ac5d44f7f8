// The stack that each call of the library takes on the exported model, on QEMU's mps2-an386.
//
// It trains by hand under every kind of rule, and then joins the `fedkern serve` at the other end of its UART. It prints
// each function with the deepest of its calls, the small callbacks here included.

#include "measure.h"
#include "model.h"
#include "ram_flash.h"

#define ROWS 5
#define FRAME_LEN 244
#define COUNT(array) (sizeof(array) / sizeof *(array))
#define ALL(array) array, COUNT(array)
#ifndef MODEL_SHARED_LEN
#define MODEL_SHARED_LEN MODEL_WEIGHTS_LEN
#endif

// QEMU's loader may put one of these here.
#define JOB (*(const volatile uint32_t *)0x21fffff0)
enum { EVERY_CALL, ONLY_A_FLEET, A_FLEET_WITH_A_BUDGET };

// ---- The measure.

enum { PAINTED_WORDS = 2560, PAINT = 0x25c3e187 };

static FedkernError error;

static struct {
    const char *name;
    size_t bytes;
} deepest[96];

static void note(const char *name, size_t bytes) {
    size_t at = 0;
    while (deepest[at].name && strcmp(deepest[at].name, name) != 0) at++;
    deepest[at].name = name;
    if (bytes > deepest[at].bytes) deepest[at].bytes = bytes;
}

static void fail(const char *name) {
    static char text[160];
    fedkern_error_describe(&error, ALL(text));
    puts(name);
    require(false, text);
}

// A macro, so that no frame of this file lies under the painted stack's top.
#define MEASURE(name, ...)                                                            \
    do {                                                                              \
        volatile uint32_t *top;                                                       \
        __asm__ volatile("mov %0, sp" : "=r"(top));                                   \
        volatile uint32_t *word = top;                                                \
        while (word > top - PAINTED_WORDS) *--word = PAINT;                           \
        FedkernStatus status = fedkern_##name(__VA_ARGS__);                           \
        while (word < top && *word == PAINT) word++;                                  \
        note(#name, (uintptr_t)top - (uintptr_t)word);                                \
        if (status != FEDKERN_OK) fail(#name);                                        \
    } while (0)

#define CALL(name, ...) MEASURE(name, __VA_ARGS__, &error)

// ---- The device.

static FedkernModel model;
static FedkernNode nodes[MODEL_NODES_LEN];
static FedkernTrainer trainer;
static FedkernStore store;
static float arena[MODEL_ARENA_LEN], scratch[MODEL_SCRATCH_LEN];
static float weights[MODEL_WEIGHTS_LEN], sample[MODEL_INPUT_LEN], outputs[MODEL_OUTPUT_LEN];
static _Alignas(float) uint8_t flash_bytes[2 * MODEL_SLOT_BYTES];

static int32_t read_row(void *context, size_t row, float *features, size_t features_len, float *target,
                        size_t target_len) {
    (void)context, (void)target_len;
    for (size_t at = 0; at < features_len; at++) features[at] = (float)((row * 37 + at * 61) % 101) / 128;
    *target = (float)(row % MODEL_OUTPUT_LEN);
    return 0;
}

static const FedkernSamples samples = {.rows = ROWS, .read = read_row};
static const FedkernTurn turn = {.seed = MODEL_SEED, .round = 1};

static void set_up(void) {
    FedkernModelInfo info;
    size_t len;
    CALL(model_init, &model, &model_spec, ALL(nodes));
    CALL(model_info, &model, &info);
    CALL(arena_len, &model, &model_client_training, &len);
    CALL(trainer_init, &trainer, &model, &model_client_training, ALL(arena));
    CALL(trainer_set_training, &trainer, &model_client_training);
    CALL(trainer_vector_len, &trainer, FEDKERN_WEIGHTS, &len);
    CALL(trainer_write, &trainer, FEDKERN_WEIGHTS, 0, ALL(model_weights));
}

static void predict(void) {
    uint64_t digest;
    CALL(predict, &model, ALL(model_weights), ALL(sample), ALL(outputs), ALL(scratch));
    CALL(trainer_predict, &trainer, ALL(sample), ALL(outputs));
    CALL(model_digest, &model, ALL(model_weights), &digest);
    CALL(trainer_digest, &trainer, &digest);
}

static void take_steps(void) {
    for (bool more = true; more;) CALL(round_step, &trainer, &more);
}

static void train_a_round(void) {
    FedkernRoundInfo info;
    CALL(round_begin, &trainer, &turn, &samples);
    take_steps();
    CALL(round_finish, &trainer, &info);
    CALL(trainer_read, &trainer, FEDKERN_WEIGHTS, 0, ALL(weights));
}

// The stack does not depend on the quality of the noise.
static int32_t count_up(void *context, uint8_t *bytes, size_t len) {
    static uint8_t next;
    (void)context;
    while (len--) *bytes++ = next += 37;
    return 0;
}

static void take_a_turn(FedkernRule rule) {
    static float zeros[MODEL_SHARED_LEN], residual[MODEL_SHARED_LEN];
    static FedkernUpload upload;
    static uint8_t bytes[4 * MODEL_SHARED_LEN];
    FedkernRoundStart start = {
        .weights = model_weights, .control = zeros, .state = zeros, .weights_len = COUNT(zeros),
        .residual = residual, .random = count_up,
    };
    size_t len;
    rule.strength = 0.125f;
    rule.bucket = 100;
    CALL(trainer_clear, &trainer, FEDKERN_CORRECTION);
    CALL(turn_begin, &trainer, &rule, &start, &turn, &samples);
    take_steps();
    CALL(turn_finish, &trainer, &start, &upload, &len, NULL);
    CALL(turn_upload, &trainer, &start, &upload, 0, bytes, len);
    if (rule.top_count) CALL(turn_residual, &trainer, &start, &upload, 0, ALL(residual));
}

static void take_every_kind_of_turn(void) {
    take_a_turn((FedkernRule){.algorithm = FEDKERN_FEDPROX});
    take_a_turn((FedkernRule){.algorithm = FEDKERN_FEDDYN, .levels = 15});
    take_a_turn((FedkernRule){.algorithm = FEDKERN_SCAFFOLD, .levels = 15});
    take_a_turn((FedkernRule){.algorithm = FEDKERN_FEDDYN, .levels = 15, .top_count = 9, .clip = 0.001f});
    // Noise is refused with personal layers.
    if (MODEL_SHARED_LEN == MODEL_WEIGHTS_LEN) {
        take_a_turn((FedkernRule){.algorithm = FEDKERN_FEDPROX, .clip = 0.001f, .noise = 1});
    }
}

static void keep_the_state(void) {
    FedkernFlash flash = ram_flash(ALL(flash_bytes));
    FedkernRecord record = {.round = 1};
    CALL(store_open, &store, &flash, &model, 1);
    CALL(store_erase, &store);
    CALL(store_save, &store, &record, &trainer);
    CALL(store_save, &store, &record, &trainer);
    CALL(round_abandon, &trainer);
    CALL(store_open, &store, &flash, &model, 1);
    CALL(store_record, &store, &record);
    CALL(store_load, &store, &trainer);
    CALL(store_read_weights, &store, ALL(weights));
    CALL(store_erase, &store);
}

static void work_in_short_calls(void) {
    static FedkernSaving saving;
    FedkernRecord record = {.round = 1};
    CALL(round_begin, &trainer, &turn, &samples);
    for (bool more = true; more;) CALL(round_micro_step, &trainer, &more);
    CALL(round_finish, &trainer, NULL);
    CALL(saving_begin, &saving, &store, &record, &trainer);
    for (bool more = true; more;) CALL(saving_step, &saving, &more);
    CALL(store_erase, &store);
}

static void keep_a_model(void) {
    static FedkernKept kept;
    FedkernFlash flash = ram_flash(ALL(flash_bytes));
    FedkernStamp stamp = {.run = 1};
    const float *in_place;
    size_t len;
    CALL(kept_region_len, &model, flash.word, flash.page, &flash.end);
    CALL(kept_open, &kept, &flash, &model, 1);
    CALL(kept_save, &kept, &stamp, &trainer);
    CALL(kept_save_weights, &kept, &stamp, ALL(model_weights));
    CALL(kept_begin_weights, &kept, &stamp, ALL(model_weights));
    CALL(kept_begin, &kept, &stamp, &trainer);
    for (bool more = true; more;) CALL(kept_step, &kept, &more);
    CALL(kept_open, &kept, &flash, &model, 1);
    CALL(kept_stamp, &kept, &stamp);
    CALL(kept_weights, &kept, &in_place, &len);
    CALL(kept_verify, &kept);
    CALL(kept_read, &kept, ALL(weights));
    CALL(kept_erase, &kept);
}

static void score(const FedkernSamples *rows) {
    static FedkernScorer scorer;
    static float room[MODEL_SCRATCH_LEN + 2 * MODEL_OUTPUT_LEN];
    FedkernScore found;
    size_t len;
    CALL(scorer_init, &scorer, &trainer, NULL, 0);
    CALL(scorer_one_hot, &scorer, false);
    for (bool more = true; more;) CALL(scorer_step, &scorer, rows, &found, &more);
    CALL(scorer_scratch_len, &model, &model_client_training, 1, &len);
    CALL(scorer_init_alone, &scorer, &model, &model_client_training, ALL(model_weights), ALL(room));
    CALL(scorer_run, &scorer, rows, &found);
}

// Reading a ring's row lies under a step's own frames.
static void train_and_score_on_a_ring(void) {
    static FedkernRing ring;
    static uint8_t ring_bytes[(ROWS + 1) * (4 * MODEL_INPUT_LEN + 2 * RAM_FLASH_PAGE)];
    FedkernRowFormat format = {.model = &model, .training = &model_client_training};
    FedkernFlash flash = ram_flash(ALL(ring_bytes));
    const FedkernSamples *rows;
    CALL(ring_region_len, &format, ROWS, flash.word, flash.page, &flash.end);
    require(flash.end <= sizeof ring_bytes, "the ring needs more room");
    CALL(ring_open, &ring, &flash, &format, 1);
    for (bool more = true; more;) CALL(ring_make_room, &ring, &more);
    for (size_t row = 0; row < 3 * ROWS; row++) {
        float target;
        read_row(NULL, row, ALL(sample), &target, 1);
        CALL(ring_push, &ring, ALL(sample), &target, 1);
    }
    CALL(ring_open, &ring, &flash, &format, 1);
    CALL(ring_check, &ring);
    CALL(ring_samples, &ring, &rows);
    CALL(ring_hold, &ring, ROWS);
    score(rows);
    CALL(round_begin, &trainer, &turn, rows);
    take_steps();
    CALL(round_finish, &trainer, NULL);
    CALL(ring_release, &ring);
    CALL(ring_clear, &ring);
}

static void be_a_server(void) {
    static FedkernServer server;
    static int64_t sum[2 * MODEL_SHARED_LEN + 2];
    static float h[MODEL_SHARED_LEN];
    CALL(server_init, &server, &model_client_training, MODEL_SHARED_LEN, ALL(sum));
    CALL(server_add, &server, model_weights, weights, MODEL_SHARED_LEN, ROWS);
    CALL(server_step, &server, weights, h, MODEL_SHARED_LEN, 1);
}

// A float in the text takes the most, and one in some hundreds takes a longer way to its digits.
static void describe_errors(void) {
    static char text[160];
    FedkernTraining training = model_client_training;
    for (uint32_t bits = 0x80800000; bits < 0xff800000; bits += 1000003) {
        memcpy(&training.lr, &bits, sizeof bits);
        require(fedkern_trainer_set_training(&trainer, &training, &error) != FEDKERN_OK, "a negative rate was taken");
        MEASURE(error_describe, &error, ALL(text));
    }
}

static void train_on_features(void) {
#ifdef MODEL_HEAD_ARENA_LEN
    static float features[MODEL_FEATURES_LEN];
    CALL(features, &model, ALL(sample), ALL(features), ALL(scratch));
    CALL(trainer_init_head, &trainer, &model, &model_client_training, ALL(arena));
    CALL(trainer_write, &trainer, FEDKERN_WEIGHTS, 0, ALL(model_weights));
    train_a_round();
#endif
}

static void fine_tune(void) {
#ifdef MODEL_TUNING_ARENA_LEN
    static FedkernTuning tuning;
    static FedkernNode tuning_nodes[MODEL_NODES_LEN];
    static float tuning_arena[MODEL_TUNING_ARENA_LEN];
    CALL(tuning_init, &tuning, &model, &model_tuning, false, ALL(tuning_nodes));
    CALL(tuning_start, &tuning, &trainer, ALL(model_weights), ALL(tuning_arena));
    CALL(round_begin, &trainer, &turn, &samples);
    take_steps();
    CALL(round_finish, &trainer, NULL);
    CALL(tuning_finish, &tuning, &trainer, ALL(weights));
#endif
}

// ---- A fleet's client.

static volatile struct {
    uint32_t data, state, control, interrupt, divider;
} *const uart = (void *)0x40004000;

enum { SENDING = 1, RECEIVING = 2 };

static FedkernClient client;
static FedkernDecoder decoder;

// In milliseconds, from the board's counter of hundredths.
static uint64_t now(void) {
    return 10 * (uint64_t)*(volatile uint32_t *)0x40028014;
}

static void send(const uint8_t *frame, size_t frame_len) {
    static uint8_t line[FEDKERN_LINE_LEN(FRAME_LEN)];
    size_t len;
    CALL(serial_encode, frame, frame_len, ALL(line), &len);
    for (size_t at = 0; at < len; at++) {
        while (uart->state & SENDING) {}
        uart->data = line[at];
    }
}

static void listen_until(uint64_t until) {
    const uint8_t *frame = NULL;
    size_t len = 0;
    while (len == 0 && now() < until) {
        if (!(uart->state & RECEIVING)) continue;
        uint8_t byte = uart->data;
        // Only a frame's last byte has work to do, and painting for the others would take most of the time.
        if (byte == 0) {
            CALL(decoder_push, &decoder, byte, &frame, &len);
        } else {
            require(fedkern_decoder_push(&decoder, byte, &frame, &len, NULL) == FEDKERN_OK, "a byte was refused");
        }
    }
    uint64_t time = now();
    if (len) CALL(client_receive, &client, time, frame, len, &trainer);
}

// It has room for a sparse round, whatever the export's rule.
static void open_a_clients_store(void) {
    static uint8_t bytes[2 * (MODEL_SLOT_BYTES + 3 * sizeof weights + RAM_FLASH_PAGE)];
    FedkernFlash flash = ram_flash(ALL(bytes));
    FedkernRule sparse = {.top_count = 1};
    CALL(client_region_len, &model, &model_client_training, &sparse, flash.word, flash.page, &flash.end);
    require(flash.end <= sizeof bytes, "the store needs more room");
    CALL(store_open, &store, &flash, &model, 1);
}

static FedkernBudget *open_a_budget(void) {
    static FedkernBudget budget;
    static uint8_t bytes[3 * RAM_FLASH_PAGE];
    FedkernFlash flash = ram_flash(ALL(bytes));
    FedkernBudgetSpec spec = {.uploads = 9, .least_noise = 1, .random = count_up};
    CALL(budget_region_len, flash.word, flash.page, &flash.end);
    CALL(budget_open, &budget, &flash, &spec);
    CALL(budget_clear, &budget);
    return &budget;
}

static void join_a_fleet(FedkernBudget *budget) {
    static uint8_t frame[FRAME_LEN], line[FEDKERN_LINE_LEN(FRAME_LEN)];
    FedkernDevice device = {.id = {'S'}, .frame_len = FRAME_LEN, .window = 8, .budget = budget};
    uart->divider = 16;
    uart->control = SENDING | RECEIVING;
    CALL(trainer_init, &trainer, &model, &model_client_training, ALL(arena));
    open_a_clients_store();
    CALL(client_init, &client, &device, &model);
    CALL(client_follow, &client, true);
    CALL(client_set_frame_len, &client, FRAME_LEN);
    CALL(decoder_init, &decoder, ALL(line));

    uint64_t accepted = 0;
    for (FedkernAction action = {.kind = FEDKERN_WORKING}; action.kind != FEDKERN_FINISHED;) {
        uint64_t time = now();
        CALL(client_poll, &client, time, &trainer, &samples, &store, ALL(frame), &action);
        if (action.kind == FEDKERN_SEND) send(frame, action.value);
        if (action.kind == FEDKERN_LISTEN || action.kind == FEDKERN_SLEEP) listen_until(action.value);
        if (action.kind == FEDKERN_ACCEPTED) accepted++;
    }
    require(accepted >= 2, "it takes two rounds to load a state that was stored");
    if (budget) {
        uint32_t spent;
        CALL(budget_spent, budget, &spent);
        require(spent == accepted, "the budget must count each upload once");
    }
}

static void work_by_hand(void) {
    MEASURE(self_test, &error);
    predict();
    train_a_round();
    take_every_kind_of_turn();
    keep_the_state();
    work_in_short_calls();
    keep_a_model();
    train_and_score_on_a_ring();
    be_a_server();
    describe_errors();
    train_on_features();
    fine_tune();
}

int main(void) {
    set_up();
    if (JOB == EVERY_CALL) work_by_hand();
    join_a_fleet(JOB == A_FLEET_WITH_A_BUDGET ? open_a_budget() : NULL);
    for (size_t at = 0; deepest[at].name; at++) print_number(deepest[at].name, deepest[at].bytes, 10, 1);
    return 0;
}
