// Counts the instructions that a round takes for each sample, on a Cortex-M under QEMU with `-icount shift=0`.
//
// It also checks that the library leaves alone the FPU's registers that a callee must keep.

#include "measure.h"
#include "model.h"

#define ROWS 64

static FedkernModel model;
static FedkernNode nodes[MODEL_NODES_LEN];
static FedkernTrainer trainer;
static float arena[MODEL_ARENA_LEN];
static float rows[ROWS][MODEL_INPUT_LEN];

static void check(FedkernStatus status) {
    require(status == FEDKERN_OK, fedkern_status_message(status));
}

// Values between 0 and 1, none of them zero. They are exact, so the caller's rounding mode cannot change them.
static void draw_rows(void) {
    uint32_t state = 1;
    for (size_t row = 0; row < ROWS; row++) {
        for (size_t at = 0; at < MODEL_INPUT_LEN; at++) {
            state = state * 1664525 + 1013904223;
            rows[row][at] = (float)(state >> 8 | 1) * 0x1p-24f;
        }
    }
}

static int32_t read_row(void *context, size_t row, float *features, size_t features_len, float *target,
                        size_t target_len) {
    (void)context, (void)target_len;
    for (size_t at = 0; at < features_len; at++) features[at] = rows[row][at];
    *target = (float)(row % MODEL_OUTPUT_LEN);
    return 0;
}

__attribute__((noinline)) static void train(void) {
    FedkernTurn turn = {.seed = MODEL_SEED, .round = 1, .client = 0};
    FedkernSamples samples = {.rows = ROWS, .read = read_row};
    check(fedkern_round_begin(&trainer, &turn, &samples, NULL));
    for (bool more = true; more;) check(fedkern_round_step(&trainer, &more, NULL));
    check(fedkern_round_finish(&trainer, NULL, NULL));
}

#ifdef __ARM_FP
__attribute__((noinline)) static void train_with_marked_registers(void) {
    const float *marks = rows[0];
    float found[16];
    __asm__ volatile("vldmia %0, {s16-s31}" ::"r"(marks) : "memory", "d8", "d9", "d10", "d11", "d12", "d13", "d14", "d15");
    train();
    __asm__ volatile("vstmia %0, {s16-s31}" ::"r"(found) : "memory");
    require(memcmp(found, marks, sizeof found) == 0, "s16 to s31 were not kept");
}
#else
#define train_with_marked_registers train
#endif

int main(void) {
    draw_rows();
    check(fedkern_model_init(&model, &model_spec, nodes, MODEL_NODES_LEN, NULL));
    check(fedkern_trainer_init(&trainer, &model, &model_training, arena, MODEL_ARENA_LEN, NULL));
    check(fedkern_trainer_write(&trainer, FEDKERN_WEIGHTS, 0, model_weights, MODEL_WEIGHTS_LEN, NULL));

    uint64_t instructions = count_instructions(train_with_marked_registers);
    uint64_t digest;
    check(fedkern_trainer_digest(&trainer, &digest, NULL));
    print_number("instructions", (instructions + ROWS - 1) / ROWS, 10, 1);
    print_number("digest", digest, 16, 16);
    return 0;
}
