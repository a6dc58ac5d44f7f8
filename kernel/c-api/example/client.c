// One of experiment.toml's devices as a fleet's client, on a POSIX host: `client NUMBER LINK`.
//
// It makes a pseudo-terminal for `fedkern serve --serial LINK`. On a chip, the three functions under "The board"
// are all that changes.

#define _XOPEN_SOURCE 700

#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <termios.h>
#include <time.h>
#include <unistd.h>

#include "device.h"
#include "ram_flash.h"

#define FRAME_LEN 20
#define LINE_LEN FEDKERN_LINE_LEN(FRAME_LEN)
#define FLASH_BYTES (2 * MODEL_SLOT_BYTES)

// ---- The board.

static int port;

static uint64_t now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (uint64_t)time.tv_sec * 1000 + time.tv_nsec / 1000000;
}

static void put(const uint8_t *bytes, size_t len) {
    // What a full line drops is sent again.
    if (write(port, bytes, len) < 0) return;
}

static bool get(uint8_t *byte, uint64_t until) {
    uint64_t time = now();
    struct pollfd ready = {.fd = port, .events = POLLIN};
    return time < until && poll(&ready, 1, until - time) > 0 && read(port, byte, 1) == 1;
}

// ---- The client.

static FedkernModel model;
static FedkernNode nodes[MODEL_NODES_LEN];
static FedkernTrainer trainer;
static FedkernStore store;
static FedkernClient client;
static FedkernDecoder decoder;
static float arena[MODEL_ARENA_LEN];
static uint8_t flash_bytes[FLASH_BYTES], frame[FRAME_LEN], line_out[LINE_LEN], line_in[LINE_LEN];

// Waits for one frame.
static void listen_until(uint64_t until) {
    const uint8_t *found;
    size_t len = 0;
    for (uint8_t byte; len == 0 && get(&byte, until);) check(fedkern_decoder_push(&decoder, byte, &found, &len, &error));
    if (len) check(fedkern_client_receive(&client, now(), found, len, &trainer, &error));
}

#ifdef MODEL_TUNING_ARENA_LEN
// Fine-tunes the run's result on this device's rows, in the round after the last.
static void fine_tune(float *weights, uint32_t rounds, const FedkernSamples *samples) {
    static FedkernTuning tuning;
    static FedkernNode tuning_nodes[MODEL_NODES_LEN];
    static FedkernTrainer tuner;
    static float tuning_arena[MODEL_TUNING_ARENA_LEN];
    FedkernTurn turn = {.seed = MODEL_SEED, .round = rounds + 1};
    check(fedkern_client_number(&client, &turn.client, &error));
    check(fedkern_tuning_init(&tuning, &model, &model_tuning, false, tuning_nodes, COUNT(tuning_nodes), &error));
    check(fedkern_tuning_start(&tuning, &tuner, weights, MODEL_WEIGHTS_LEN, tuning_arena, COUNT(tuning_arena), &error));
    check(fedkern_round_begin(&tuner, &turn, samples, &error));
    for (bool more = true; more;) check(fedkern_round_step(&tuner, &more, &error));
    check(fedkern_round_finish(&tuner, NULL, &error));
    check(fedkern_tuning_finish(&tuning, &tuner, weights, MODEL_WEIGHTS_LEN, &error));
}
#endif

static void take_part(uint32_t number) {
    FedkernDevice device = {.id = {'C', number}, .has_client = true, .client = number, .frame_len = FRAME_LEN, .window = 8};
    FedkernFlash flash = ram_flash(flash_bytes, sizeof flash_bytes);
    FedkernSamples samples = samples_of(number);
    check(fedkern_model_init(&model, &model_spec, nodes, COUNT(nodes), &error));
    check(fedkern_trainer_init(&trainer, &model, &model_client_training, arena, COUNT(arena), &error));
    check(fedkern_store_open(&store, &flash, &model, TAG, &error));
    check(fedkern_client_init(&client, &device, &model, &error));
    check(fedkern_decoder_init(&decoder, line_in, sizeof line_in, &error));

    for (bool finished = false;;) {
        FedkernAction action;
        size_t len;
        check(fedkern_client_poll(&client, now(), &trainer, &samples, &store, frame, sizeof frame, &action, &error));
        if (action.kind == FEDKERN_SEND) {
            check(fedkern_serial_encode(frame, action.value, line_out, sizeof line_out, &len, &error));
            put(line_out, len);
        } else if (action.kind == FEDKERN_SLEEP && finished) {
            return;
        } else if (action.kind == FEDKERN_LISTEN || action.kind == FEDKERN_SLEEP) {
            listen_until(action.value);
        } else if (action.kind == FEDKERN_REFUSED && action.value != FEDKERN_REFUSAL_LATE) {
            printf("refused, with the status %" PRIu64 "\n", action.value);
        } else if (action.kind == FEDKERN_FINISHED) {
            static float weights[MODEL_WEIGHTS_LEN];
            uint64_t digest;
            check(fedkern_trainer_read(&trainer, FEDKERN_WEIGHTS, 0, weights, COUNT(weights), &error));
#ifdef MODEL_TUNING_ARENA_LEN
            fine_tune(weights, action.value, &samples);
#endif
            check(fedkern_model_digest(&model, weights, COUNT(weights), &digest, &error));
            printf("digest %016" PRIx64 "\n", digest);
            finished = true;
        }
    }
}

int main(int count, char **arguments) {
    if (count != 3) return fputs("usage: client NUMBER LINK\n", stderr), 2;
    port = posix_openpt(O_RDWR | O_NOCTTY | O_NONBLOCK);
    if (port < 0 || grantpt(port) || unlockpt(port)) return perror("a pseudo-terminal"), 1;
    // The far end stays open, without echo, while no coordinator has it.
    struct termios settings = {0};
    int far_end = open(ptsname(port), O_RDWR | O_NOCTTY);
    if (far_end < 0 || tcgetattr(far_end, &settings)) return perror(ptsname(port)), 1;
    settings.c_lflag = 0;
    if (tcsetattr(far_end, TCSANOW, &settings) || symlink(ptsname(port), arguments[2])) return perror(arguments[2]), 1;
    take_part(atoi(arguments[1]));
    return 0;
}
