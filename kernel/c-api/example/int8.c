// Trains the head of an int8 model with FedDyn: once from samples, and once from features that were stored in their
// place. Both end on the digest of `fedkern run`. It also prints what the trunk and the stack take on a Cortex-M.

#include "device.h"
#include "measure.h"

#define ROUNDS 2
#define DEVICES 3

static FedkernModel model;
static FedkernNode nodes[MODEL_NODES_LEN];
static FedkernTrainer trainer;
static float arena[MODEL_ARENA_LEN];

// ---- A device that keeps features. A real one computes them as each sample arrives, and writes them to flash.

static float stored[COUNT(rows)][MODEL_FEATURES_LEN];
static float sample[MODEL_INPUT_LEN];

// No trainer needs the arena yet, so it is the scratch.
static void compute_features(float *features) {
    check(fedkern_features(&model, sample, COUNT(sample), features, MODEL_FEATURES_LEN, arena, COUNT(arena), &error));
}

static void store_features(void) {
    for (size_t row = 0; row < COUNT(rows); row++) {
        for (size_t at = 0; at < COUNT(sample); at++) sample[at] = rows[row].readings[at];
        compute_features(stored[row]);
    }
}

static int32_t read_stored(void *first, size_t row, float *features, size_t features_len, float *target,
                           size_t target_len) {
    size_t place = (size_t)((const Row *)first - rows) + row;
    if (features_len != MODEL_FEATURES_LEN || target_len != 1) return 1;
    memcpy(features, stored[place], sizeof stored[place]);
    *target = rows[place].label;
    return 0;
}

// ---- The chip plays the server and each device.

#define N MODEL_WEIGHTS_LEN

// A real fleet keeps this elsewhere.
static struct {
    FedkernServer rule;
    int64_t sum[2 * N + 2];
    float weights[N], h[N], upload[N];
} server;

static float states[DEVICES][N];

static void take_part(const FedkernTurn *turn, const FedkernSamples *samples) {
    float *state = states[turn->client];
    check(fedkern_trainer_write(&trainer, FEDKERN_WEIGHTS, 0, server.weights, N, &error));
    check(fedkern_trainer_write(&trainer, FEDKERN_CORRECTION, 0, state, N, &error));
    check(fedkern_round_begin(&trainer, turn, samples, &error));
    for (bool more = true; more;) check(fedkern_round_step(&trainer, &more, &error));
    check(fedkern_round_finish(&trainer, NULL, &error));
    check(fedkern_trainer_read(&trainer, FEDKERN_CORRECTION, 0, state, N, &error));
    check(fedkern_trainer_read(&trainer, FEDKERN_WEIGHTS, 0, server.upload, N, &error));
    check(fedkern_server_add(&server.rule, server.weights, server.upload, N, samples->rows, &error));
}

static uint64_t federate(bool from_features) {
    check(fedkern_server_init(&server.rule, &model_training, N, server.sum, COUNT(server.sum), &error));
    memcpy(server.weights, model_weights, sizeof server.weights);
    memset(server.h, 0, sizeof server.h);
    memset(states, 0, sizeof states);
    for (uint32_t round = 1; round <= ROUNDS; round++) {
        for (uint32_t device = 0; device < DEVICES; device++) {
            FedkernTurn turn = {.seed = MODEL_SEED, .round = round, .client = device};
            FedkernSamples samples = samples_of(device);
            if (from_features) samples.read = read_stored;
            take_part(&turn, &samples);
        }
        check(fedkern_server_step(&server.rule, server.weights, server.h, N, DEVICES, &error));
    }
    uint64_t digest;
    check(fedkern_model_digest(&model, server.weights, N, &digest, &error));
    return digest;
}

static void train(void) {
    check(fedkern_model_init(&model, &model_spec, nodes, COUNT(nodes), &error));
    check(fedkern_trainer_init(&trainer, &model, &model_training, arena, COUNT(arena), &error));
    print_number("digest", federate(false), 16, 16);

    store_features();
    check(fedkern_trainer_init_head(&trainer, &model, &model_training, arena, MODEL_HEAD_ARENA_LEN, &error));
    print_number("features-digest", federate(true), 16, 16);
}

static void run_trunk(void) {
    compute_features(stored[0]);
}

int main(void) {
    print_number("stack", count_stack(train), 10, 1);
    for (size_t at = 0; at < COUNT(sample); at++) sample[at] = rows[0].readings[at];
    print_number("instructions", count_instructions(run_trunk), 10, 1);
    return 0;
}
