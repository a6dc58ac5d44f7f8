// One of experiment.toml's devices as a fleet's client, over a serial line that is plain or sealed.
//
// All that depends on the machine is in its port: the line, a clock, the flash, the key and randomness.

#ifdef MPS2
#include "port/mps2.h"
#else
#include "port/posix.h"
#endif

#include "device.h"
#include "ram_flash.h"

#ifndef FRAME_LEN
#define FRAME_LEN 20
#endif
#define LINE_LEN FEDKERN_LINE_LEN(FRAME_LEN)
#define STORE_BYTES (2 * MODEL_SLOT_BYTES)
#ifdef MODEL_MOST_UPLOADS
#define BUDGET_BYTES (3 * RAM_FLASH_PAGE)
#else
#define BUDGET_BYTES 0
#endif

static FedkernModel model;
static FedkernNode nodes[MODEL_NODES_LEN];
static FedkernTrainer trainer;
static FedkernStore store;
static FedkernClient client;
static FedkernSeal seal;
static FedkernDecoder decoder;
static float arena[MODEL_ARENA_LEN];
static uint8_t frame[FRAME_LEN], line_out[LINE_LEN], line_in[LINE_LEN];

#ifdef MODEL_MOST_UPLOADS
// The experiment has each device add its own noise, and this one holds every coordinator to that.
static FedkernBudget *open_budget(uint8_t *region) {
    static FedkernBudget budget;
    FedkernFlash flash = ram_flash(region, BUDGET_BYTES);
    FedkernBudgetSpec spec = {.uploads = MODEL_MOST_UPLOADS, .least_noise = MODEL_NOISE, .random = port_random};
    check(fedkern_budget_open(&budget, &flash, &spec, &error));
    return &budget;
}
#else
#define open_budget(region) NULL
#endif

static void set_up(uint32_t number, const uint8_t *key) {
    // A budget comes first, so that it stays where it is when new firmware needs a larger store.
    uint8_t *regions = port_flash(BUDGET_BYTES + STORE_BYTES);
    FedkernFlash flash = ram_flash(regions + BUDGET_BYTES, STORE_BYTES);
    check(fedkern_model_init(&model, &model_spec, nodes, COUNT(nodes), &error));
    check(fedkern_trainer_init(&trainer, &model, &model_client_training, arena, COUNT(arena), &error));
    check(fedkern_store_open(&store, &flash, &model, TAG, &error));
    check(fedkern_decoder_init(&decoder, line_in, sizeof line_in, &error));

    // It asks for a number only because it holds that simulated client's rows.
    FedkernDevice device = {
        .id = {'C', number}, .has_client = true, .client = number,
        .frame_len = FRAME_LEN, .window = PORT_WINDOW, .longest_sleep_ms = 2000,
        .budget = open_budget(regions),
    };
    if (key) {
        FedkernSealSpec spec = {.key = key, .key_len = FEDKERN_KEY_LEN, .random = port_random};
        check(fedkern_client_init_sealed(&client, &device, &model, &seal, &spec, &error));
    } else {
        check(fedkern_client_init(&client, &device, &model, &error));
    }
}

static void send_frame(size_t frame_len) {
    size_t len;
    check(fedkern_serial_encode(frame, frame_len, line_out, sizeof line_out, &len, &error));
    port_put(line_out, len);
}

// Waits for one frame.
static void listen_until(uint64_t until) {
    const uint8_t *found = NULL;
    size_t len = 0;
    uint8_t byte;
    while (len == 0 && port_get(&byte, until)) check(fedkern_decoder_push(&decoder, byte, &found, &len, &error));
    if (len) check(fedkern_client_receive(&client, port_now(), found, len, &trainer, &error));
}

#ifdef MODEL_TUNING_ARENA_LEN
// Fine-tunes the run's result on this device's rows, in the round after the last, and gives its digest.
static uint64_t finish(uint32_t rounds, const FedkernSamples *samples) {
    static FedkernTuning tuning;
    static FedkernNode tuning_nodes[MODEL_NODES_LEN];
    static FedkernTrainer tuner;
    static float tuning_arena[MODEL_TUNING_ARENA_LEN], weights[MODEL_WEIGHTS_LEN];
    FedkernTurn turn = {.seed = MODEL_SEED, .round = rounds + 1};
    uint64_t digest;
    check(fedkern_client_number(&client, &turn.client, &error));
    check(fedkern_trainer_read(&trainer, FEDKERN_WEIGHTS, 0, weights, COUNT(weights), &error));
    check(fedkern_tuning_init(&tuning, &model, &model_tuning, false, tuning_nodes, COUNT(tuning_nodes), &error));
    check(fedkern_tuning_start(&tuning, &tuner, weights, COUNT(weights), tuning_arena, COUNT(tuning_arena), &error));
    check(fedkern_round_begin(&tuner, &turn, samples, &error));
    for (bool more = true; more;) check(fedkern_round_step(&tuner, &more, &error));
    check(fedkern_round_finish(&tuner, NULL, &error));
    check(fedkern_tuning_finish(&tuning, &tuner, weights, COUNT(weights), &error));
    check(fedkern_model_digest(&model, weights, COUNT(weights), &digest, &error));
    return digest;
}
#else
// Gives the digest of the run's result.
static uint64_t finish(uint32_t rounds, const FedkernSamples *samples) {
    uint64_t digest;
    (void)rounds, (void)samples;
    check(fedkern_trainer_digest(&trainer, &digest, &error));
    return digest;
}
#endif

static void take_part(const FedkernSamples *samples) {
    for (bool finished = false;;) {
        FedkernAction action;
        FedkernStatus status =
            fedkern_client_poll(&client, port_now(), &trainer, samples, &store, frame, sizeof frame, &action, &error);
        if (status == FEDKERN_NULL_POINTER || status == FEDKERN_OVERLAP || status == FEDKERN_NOT_READY) {
            // The call itself is wrong, and would be again.
            check(status);
        } else if (status != FEDKERN_OK) {
            // The next polls tell the coordinator, so that it does not wait.
            print_number("declined, with the status", status, 10, 1);
            print_cause(status);
        } else if (action.kind == FEDKERN_SEND) {
            send_frame(action.value);
        } else if (action.kind == FEDKERN_SLEEP && finished) {
            return;
        } else if (action.kind == FEDKERN_LISTEN || action.kind == FEDKERN_SLEEP) {
            listen_until(action.value);
        } else if (action.kind == FEDKERN_MODEL_ARRIVED) {
            print_number("round", action.value, 10, 1);
        } else if (action.kind == FEDKERN_REFUSED && action.value != FEDKERN_REFUSAL_LATE) {
            print_number("refused, with the status", action.value, 10, 1);
        } else if (action.kind == FEDKERN_BUDGET_SPENT) {
            puts("declined: the budget is spent");
        } else if (action.kind == FEDKERN_TOO_LITTLE_NOISE) {
            puts("declined: too little noise");
        } else if (action.kind == FEDKERN_UNVERIFIED) {
            // Anyone could have sent it, so it is only for the log.
            print_number("unverified, with the status", action.value, 10, 1);
        } else if (action.kind == FEDKERN_FINISHED) {
            print_number("digest", finish(action.value, samples), 16, 16);
            finished = true;
        }
    }
}

int main(int count, char **arguments) {
    uint32_t number = port_start(count, arguments);
    const uint8_t *key = port_key();
    FedkernSamples samples = samples_of(number);
    set_up(number, key);
    take_part(&samples);
    if (key) check(fedkern_seal_wipe(&seal, &error));
    return 0;
}
