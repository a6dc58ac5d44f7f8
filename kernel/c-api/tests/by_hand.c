// The example's three devices take their turns by hand, with a sparse upload or under SERVER_CLIP. It prints the digest,
// which must be the simulator's. The server here reads a sparse upload with a decoder of its own.

#include <inttypes.h>
#include <string.h>

#include "device.h"

#define ROUNDS 12
#define DEVICES 3
#define N MODEL_WEIGHTS_LEN
#define PACKET_LEN 7

static FedkernModel model;
static FedkernNode nodes[MODEL_NODES_LEN];
static FedkernTrainer trainer;
static float arena[MODEL_ARENA_LEN];
static float weights[N];

// ---- The server's decoder.

static uint8_t bytes[4 * N];
static size_t bits_taken;

static uint32_t take(unsigned width) {
    uint32_t value = 0;
    for (unsigned bit = 0; bit < width; bit++, bits_taken++) {
        value |= (uint32_t)(bytes[bits_taken / 8] >> bits_taken % 8 & 1) << bit;
    }
    return value;
}

static float take_float(void) {
    uint32_t bits = take(32);
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static unsigned width_of(size_t number) {
    return number ? 1 + width_of(number / 2) : 0;
}

static void decode_sparse(float *update) {
    uint32_t levels = model_rule.levels;
    unsigned place_bits = width_of(N / model_rule.top_count) - 1;
    float low = levels ? take_float() : 0;
    float step = levels ? (take_float() - low) / (levels * levels) : 0;
    memcpy(update, weights, sizeof weights);
    for (size_t block = 0; block < N; block += (size_t)1 << place_bits) {
        while (take(1)) {
            float *weight = &update[block + take(place_bits)];
            if (!levels) {
                *weight = take_float();
                continue;
            }
            uint32_t code = take(width_of(2 * levels));
            uint32_t level = code >> 1;
            float magnitude = low + step * (level * level);
            *weight += code & 1 ? -magnitude : magnitude;
        }
    }
}

static void decode(size_t len, float *update) {
    bits_taken = 0;
    if (model_rule.top_count) {
        decode_sparse(update);
    } else {
        for (size_t at = 0; at < N; at++) update[at] = take_float();
    }
    if ((bits_taken + 7) / 8 != len) exit(1);
}

// ---- A device.

typedef struct {
    float correction[N], momentum[N], residual[N];
} Kept;

// Leaves the upload in `bytes`, and gives its length. This server accepts every one.
static size_t take_turn(const FedkernTurn *turn, const FedkernSamples *samples, Kept *kept) {
    FedkernRule rule = model_rule;
    FedkernRoundStart start = {.weights = weights, .residual = kept->residual, .weights_len = N};
    FedkernUpload upload;
    size_t len;
#ifdef SERVER_CLIP
    rule.clip = SERVER_CLIP;
#endif
    check(fedkern_trainer_write(&trainer, FEDKERN_WEIGHTS, 0, weights, N, &error));
    check(fedkern_trainer_write(&trainer, FEDKERN_CORRECTION, 0, kept->correction, N, &error));
    check(fedkern_trainer_write(&trainer, FEDKERN_STATE, 0, kept->momentum, N, &error));
    check(fedkern_turn_begin(&trainer, &rule, &start, turn, samples, &error));
    for (bool more = true; more;) check(fedkern_round_step(&trainer, &more, &error));
    check(fedkern_turn_finish(&trainer, &start, &upload, &len, NULL, &error));
    for (size_t at = 0; at < len; at += PACKET_LEN) {
        size_t packet_len = len - at < PACKET_LEN ? len - at : PACKET_LEN;
        check(fedkern_turn_upload(&trainer, &start, &upload, at, bytes + at, packet_len, &error));
    }

    check(fedkern_trainer_read(&trainer, FEDKERN_CORRECTION, 0, kept->correction, N, &error));
    check(fedkern_trainer_read(&trainer, FEDKERN_STATE, 0, kept->momentum, N, &error));
    if (rule.top_count) {
        check(fedkern_turn_residual(&trainer, &start, &upload, 0, kept->residual, 5, &error));
        check(fedkern_turn_residual(&trainer, &start, &upload, 5, kept->residual + 5, N - 5, &error));
    }
    return len;
}

int main(void) {
    static FedkernServer server;
    static int64_t sum[2 * N + 2];
    static float h[N], update[N];
    static Kept kept[DEVICES];
    uint64_t digest;
    check(fedkern_model_init(&model, &model_spec, nodes, COUNT(nodes), &error));
    check(fedkern_trainer_init(&trainer, &model, &model_client_training, arena, COUNT(arena), &error));
    check(fedkern_server_init(&server, &model_client_training, N, sum, COUNT(sum), &error));
    memcpy(weights, model_weights, sizeof weights);

    for (uint32_t round = 1; round <= ROUNDS; round++) {
        for (uint32_t device = 0; device < DEVICES; device++) {
            FedkernTurn turn = {.seed = MODEL_SEED, .round = round, .client = device};
            FedkernSamples samples = samples_of(device);
            decode(take_turn(&turn, &samples, &kept[device]), update);
            check(fedkern_server_add(&server, weights, update, N, samples.rows, &error));
        }
        check(fedkern_server_step(&server, weights, h, N, DEVICES, &error));
    }
    check(fedkern_model_digest(&model, weights, N, &digest, &error));
    printf("digest %016" PRIx64 "\n", digest);
    return 0;
}
