// fedkern: federated training that fits on a microcontroller. See docs/embedding.md.
// Made by cbindgen. To renew it: UPDATE_HEADER=1 cargo test -p fedkern-c-api --test header
//
// The library allocates nothing, does no I/O and has no global state. These rules hold for every function:
//
// - Lengths count elements, not bytes. A pointer with a length of 0 may be null.
// - Null, misaligned, short and overlapping buffers are refused, and so is an object that is not initialised. A
//   pointer that passes those checks must reach as many elements as its length says.
// - `error` may be null. If it is not, a call that fails leaves its details there.
// - An object stays where it was initialised. Whatever it was given stays alive, and untouched by the caller, for as
//   long as the object is used. Nothing needs freeing.
// - One task at a time may use an object, but any number may share a model. Callbacks must return.
// - A later release may add fields to the end of any struct. So set fields by name and leave the others zero, which
//   will mean what was meant before, and compile with the header of the library that you link.

#ifndef FEDKERN_H
#define FEDKERN_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// The most bytes that a frame of that length takes on a serial line.
#define FEDKERN_LINE_LEN(frame_len) ((frame_len) + (frame_len) / 254 + 3)

// The round is closed, or not open to this client.
#define FEDKERN_REFUSAL_LATE 2

// The update is bad.
#define FEDKERN_REFUSAL_REJECTED 3

// The client belongs to another gateway.
#define FEDKERN_REFUSAL_FOREIGN 4

// The model's fingerprint is not the run's.
#define FEDKERN_REFUSAL_OTHER_MODEL 5

// The arithmetic version is not the run's.
#define FEDKERN_REFUSAL_OTHER_ARITHMETIC 6

// The id may not take part.
#define FEDKERN_REFUSAL_NOT_LISTED 7

// The client number that it asks for, or any number, is not to be had.
#define FEDKERN_REFUSAL_TAKEN 8

// The device has left the run.
#define FEDKERN_REFUSAL_RETIRED 9

// One side needs something that the other's release lacks.
#define FEDKERN_REFUSAL_UNSUPPORTED 10

// The coordinator takes this device only over a sealed link.
#define FEDKERN_REFUSAL_UNSEALED 11

// The coordinator holds no fleet key that the device's key comes from.
#define FEDKERN_REFUSAL_OTHER_KEY 12

// Another device that is running has the same id.
#define FEDKERN_REFUSAL_DUPLICATE 13

// A ring stores a feature as any finite float, in 4 bytes.
#define FEDKERN_F32 0

// As a whole number from -32,768 to 32,767, in 2 bytes.
#define FEDKERN_I16 1

// As a whole number from -128 to 127, in 1 byte.
#define FEDKERN_I8 2

// As a whole number from 0 to 255, in 1 byte.
#define FEDKERN_U8 3

// The bytes of a device's key.
#define FEDKERN_KEY_LEN 32

// The trained parameters, in PyTorch's order. Those of personal layers come after all the shared ones.
#define FEDKERN_WEIGHTS 0

// FedDyn's state for this client. It is as long as the shared weights under FedDyn, and otherwise empty.
#define FEDKERN_CORRECTION 1

// The optimiser's state.
#define FEDKERN_STATE 2

// Softmax cross-entropy on logits. A sample's target is its class, counted from 0.
#define FEDKERN_CROSS_ENTROPY 0

// The mean squared error. There is a target for each output.
#define FEDKERN_MSE 1

// Binary cross-entropy on logits. There is a target from 0 to 1 for each output.
#define FEDKERN_BCE_WITH_LOGITS 2

// Gradient descent, with optional momentum.
#define FEDKERN_SGD 0

// Adam.
#define FEDKERN_ADAM 1

// Adam with decoupled weight decay.
#define FEDKERN_ADAMW 2

// Plain training with no correction, which also suits a device that learns alone.
#define FEDKERN_FEDAVG 0

// FedDyn. The trainer's correction vector is the client's state.
#define FEDKERN_FEDDYN 1

// FedProx, for a `FedkernRule`.
#define FEDKERN_FEDPROX 2

// SCAFFOLD, for a `FedkernRule`. The trainer's correction vector ends as the client's next control.
#define FEDKERN_SCAFFOLD 3

// What a call came to. The numbers never change, and more may be added.
enum FedkernStatus
#if defined(__cplusplus) || __STDC_VERSION__ >= 202311L
  : int32_t
#endif // defined(__cplusplus) || __STDC_VERSION__ >= 202311L
 {
  // Done.
  FEDKERN_OK = 0,
  // A pointer is null.
  FEDKERN_NULL_POINTER = 1,
  // A pointer is not aligned for its type.
  FEDKERN_MISALIGNED = 2,
  // A buffer, or the store's region, is too short.
  FEDKERN_SHORT_BUFFER = 3,
  // A length or an offset does not fit the model.
  FEDKERN_WRONG_LENGTH = 4,
  // A buffer that is written overlaps another.
  FEDKERN_OVERLAP = 5,
  // An object is not initialised, was moved, or is in the middle of another call.
  FEDKERN_NOT_READY = 6,
  // The call came out of order.
  FEDKERN_OUT_OF_ORDER = 7,
  // A setting is out of range, or needs a feature that the library was built without.
  FEDKERN_BAD_SETTING = 8,
  // The description is malformed, its layers do not fit each other, or one was left out of the build.
  FEDKERN_BAD_MODEL = 9,
  // A sample's label is not one of the model's classes.
  FEDKERN_BAD_LABEL = 10,
  // The callback for samples failed.
  FEDKERN_SAMPLE_FAILED = 11,
  // A callback for the flash failed.
  FEDKERN_FLASH_FAILED = 12,
  // The store holds no state.
  FEDKERN_NOTHING_STORED = 13,
  // The stored state has another fingerprint or tag.
  FEDKERN_OTHER_MODEL = 14,
  // The flash does not hold what was written.
  FEDKERN_DAMAGED = 15,
  // A later release wrote the description or the stored state.
  FEDKERN_UNKNOWN_VERSION = 16,
  // An update is not finite or out of range, or the model would stop being finite.
  FEDKERN_BAD_UPDATE = 17,
  // The callback for randomness failed.
  FEDKERN_RANDOM_FAILED = 18,
  // This board does not compute the simulator's bits.
  FEDKERN_SELF_TEST_FAILED = 19,
};
#ifndef __cplusplus
#if __STDC_VERSION__ >= 202311L
typedef enum FedkernStatus FedkernStatus;
#else
typedef int32_t FedkernStatus;
#endif // __STDC_VERSION__ >= 202311L
#endif // __cplusplus

// What `fedkern_client_poll` asks for or reports. Except to listen or sleep, poll again at once. More may be added.
enum FedkernActionKind
#if defined(__cplusplus) || __STDC_VERSION__ >= 202311L
  : int32_t
#endif // defined(__cplusplus) || __STDC_VERSION__ >= 202311L
 {
  // A batch was trained, or some other work done.
  FEDKERN_WORKING = 0,
  // Send the first `value` bytes of the buffer as one frame.
  FEDKERN_SEND = 1,
  // Wait for a frame, at the longest until the time `value`.
  FEDKERN_LISTEN = 2,
  // Nothing is due until the time `value`, and the radio may be off.
  FEDKERN_SLEEP = 3,
  // The device is asked to take part in round `value`. It will, unless it now declines.
  FEDKERN_OFFERED = 4,
  // Until the next poll, the trainer's weights are the model that round `value` starts from.
  FEDKERN_MODEL_ARRIVED = 5,
  // The update of round `value` counted. After a reset this is said again of the last one.
  FEDKERN_ACCEPTED = 6,
  // The store has lost the optimiser's kept state, which starts again from zero.
  FEDKERN_STATE_LOST = 7,
  // The coordinator refused, and `value` is a `FEDKERN_REFUSAL_` number. The client tries again later.
  FEDKERN_REFUSED = 8,
  // The run is over after `value` rounds, and the trainer's weights are its result, with the device's own
  // personal layers.
  FEDKERN_FINISHED = 9,
  // The store has lost the personal layers' weights, which start again from the model's starting weights.
  FEDKERN_PERSONAL_LOST = 10,
  // On a sealed link, something that anyone could have sent gave the `FEDKERN_REFUSAL_` number `value`. Log it, and
  // act on nothing but `FEDKERN_REFUSED`, which there comes only sealed. The client tries again later.
  FEDKERN_UNVERIFIED = 11,
  // The offer's round `value` is older than one that the device has had in this run, so it is declined.
  FEDKERN_OLD_ROUND = 12,
  // A save failed where the store is only a cache. The round goes on, and the next one downloads more.
  FEDKERN_STORE_FAILED = 13,
  // This round needs the store, and was tried so often that it is declined to spare the flash.
  FEDKERN_OUT_OF_SAVES = 14,
  // The store has lost what sparse uploads had kept back, which starts again from zero.
  FEDKERN_RESIDUAL_LOST = 15,
  // The device has made all the uploads that its budget allows, so the round is declined.
  FEDKERN_BUDGET_SPENT = 16,
  // The round would have the device add less noise than its budget demands, or none, so it is declined.
  FEDKERN_TOO_LITTLE_NOISE = 17,
};
#ifndef __cplusplus
#if __STDC_VERSION__ >= 202311L
typedef enum FedkernActionKind FedkernActionKind;
#else
typedef int32_t FedkernActionKind;
#endif // __STDC_VERSION__ >= 202311L
#endif // __cplusplus

// A client's channel: the kernel's `Seal` in a `FedkernSeal`, or none.
typedef struct Route Route;

// Room for the details of a failure. See `fedkern_error_describe`.
typedef struct FedkernError {
  uint64_t seal;
  size_t opaque[16];
} FedkernError;

// Room for a budget. A client takes it as its device's `budget`.
typedef struct FedkernBudget {
  uint64_t seal;
  uint64_t opaque[43];
} FedkernBudget;

// A region of NOR flash, or of anything that can act as it. Offsets and lengths are whole words or pages, buffers
// are aligned to 4 bytes, and no byte is written twice between erases. A callback returns 0, or a code of its own.
typedef struct FedkernFlash {
  // Handed to the callbacks.
  void *context;
  // The region's first byte: a multiple of `page`.
  uint32_t start;
  // The byte after its last: a multiple of `page`.
  uint32_t end;
  // The bytes that are read and written together: a power of two up to 256.
  uint32_t word;
  // The bytes that are erased together.
  uint32_t page;
  // Fills `bytes`. A word that a power cut left half written may read as anything, or fail.
  int32_t (*read)(void *context, uint32_t offset, uint8_t *bytes, size_t len);
  // Programs erased bytes.
  int32_t (*write)(void *context, uint32_t offset, const uint8_t *bytes, size_t len);
  // Erases one or more pages.
  int32_t (*erase)(void *context, uint32_t offset, size_t len);
  // The code with which `read` fails on a half-written word, as on flash with error correction, or 0 if that may be
  // any. Such a read is tried again, and its bytes count as torn only if it keeps failing while others succeed.
  int32_t torn_code;
  // The address at which the processor reads the region's first byte, or null if it cannot. A kept model is then
  // used where it lies, so the callbacks must invalidate any cache in front of it.
  const void *mapped;
} FedkernFlash;

// What a device holds every round to, whatever its coordinator says.
typedef struct FedkernBudgetSpec {
  // The most uploads that it will ever make, in all runs together.
  uint32_t uploads;
  // The least multiplier of the noise on each. It is above 0.
  float least_noise;
  // Handed to `random`.
  void *context;
  // Fills `bytes` from a cryptographic source, such as the chip's generator. It returns 0, or a code of its own.
  // Whoever can guess them can take the noise out again.
  int32_t (*random)(void *context, uint8_t *bytes, size_t len);
} FedkernBudgetSpec;

// Room for a model. Once initialised it is only read.
typedef struct FedkernModel {
  uint64_t seal;
  size_t opaque[18];
} FedkernModel;

// Room for a kept model: two slots of trained weights, so that power lost at any byte leaves the old or the new.
typedef struct FedkernKept {
  uint64_t seal;
  uint64_t opaque[75];
} FedkernKept;

// Names one model of a federation.
typedef struct FedkernStamp {
  // The run that it comes from.
  uint64_t run;
  // Its round in that run.
  uint32_t round;
} FedkernStamp;

// Room for a trainer.
typedef struct FedkernTrainer {
  uint64_t seal;
  size_t opaque[106];
} FedkernTrainer;

// How a device trains. The fields are the experiment's keys, and `fedkern export --lang c` fills them in.
typedef struct FedkernTraining {
  // `FEDKERN_FEDAVG` or `FEDKERN_FEDDYN`.
  uint32_t algorithm;
  // The strength of FedDyn's penalty.
  float alpha;
  // `FEDKERN_CROSS_ENTROPY`, `FEDKERN_MSE` or `FEDKERN_BCE_WITH_LOGITS`.
  uint32_t loss;
  // `FEDKERN_SGD`, `FEDKERN_ADAM` or `FEDKERN_ADAMW`.
  uint32_t optimizer;
  // The rate of round 1.
  float lr;
  // Multiplies the rate after each round. 1 keeps it.
  float lr_decay;
  // SGD's momentum.
  float momentum;
  // Weight decay, on biases too.
  float weight_decay;
  // The largest gradient norm, or 0 for no clipping.
  float clip;
  // The passes in a round, or 0 if `steps` is given.
  uint32_t epochs;
  // The batches in a round, or 0 if `epochs` is given.
  uint32_t steps;
  // The rows in a batch.
  uint32_t batch;
  // The rows in the arena at once, or 0 for the whole batch. It never changes the result.
  uint32_t micro_batch;
  // Whether rows are reshuffled for each pass.
  bool shuffle;
  // Whether a last, short batch is dropped.
  bool drop_last;
  // Whether the optimiser's state carries over between rounds.
  bool keep_state;
  // The rounds over which the rate also falls along half a cosine, or 0. It needs the feature `cosine`.
  uint32_t cosine_rounds;
  // Whether class weights come from the counts of the device's own rows. They need the feature `class-weights`.
  bool balanced;
  // Or else a weight for each class, which a trainer goes on using.
  const float *class_weights;
  // The number of those weights, or 0.
  size_t class_weights_len;
} FedkernTraining;

// What a client does in a round. `fedkern export --lang c` writes an experiment's as `model_rule`.
typedef struct FedkernRule {
  // `FEDKERN_FEDAVG`, `FEDKERN_FEDDYN`, `FEDKERN_FEDPROX` or `FEDKERN_SCAFFOLD`.
  uint32_t algorithm;
  // FedDyn's alpha, or FedProx's mu.
  float strength;
  // The levels that the upload is quantised to, or 0 for plain weights.
  uint32_t levels;
  // The elements that share a norm in it, or 0 for all.
  size_t bucket;
  // How many of the largest changes it sends, or 0 for all. It needs the feature `sparse`.
  size_t top_count;
  // The largest norm of an update, or 0 for any. It needs the feature `privacy`.
  float clip;
  // The deviation of the noise that the device adds, in units of `clip`. It is 0 where the server adds it.
  float noise;
} FedkernRule;

// Room for a fleet's client.
typedef struct FedkernClient {
  uint64_t seal;
  uint64_t opaque[167];
} FedkernClient;

// Who a device is, and what its link can do. A number that is 0 takes its default.
typedef struct FedkernDevice {
  // An id that no other device has.
  uint8_t id[16];
  // Whether it asks for `client` as its number, or takes any.
  bool has_client;
  // The number that it asks for.
  uint32_t client;
  // The longest frame that its link carries. The default and the least is 20 bytes.
  uint16_t frame_len;
  // The most frames that it sends, or can take in, without a pause. The default is 1.
  uint8_t window;
  // How long it listens for an answer. The default is a second.
  uint32_t timeout_ms;
  // The longest that it sleeps while nobody answers, and its sleep after a refusal. The default is a minute.
  uint32_t longest_sleep_ms;
  // A number that differs after each reset, such as a random one, or 0. From it the coordinator can tell two devices
  // that were given the same id. A sealed client draws its own.
  uint32_t boot;
  // Bounds each poll to one micro-batch, one page's erase or one page's writes, for a watchdog or a radio stack.
  // Otherwise a poll may train a whole batch, or save a whole slot. The bits are the same.
  bool short_calls;
  // An open budget, which the client goes on using, or null. With one it takes part only in rounds whose noise it adds
  // itself, and without one only in the others.
  struct FedkernBudget *budget;
} FedkernDevice;

// A device's rows, wherever it keeps them and in whatever type.
typedef struct FedkernSamples {
  // Handed to `read`.
  void *context;
  // How many there are in this round. It may be 0, and `read` may then be null.
  size_t rows;
  // Writes one row's features, unscaled, and its target. A class is its number. It returns 0, or a code of its own.
  // Channels come first, but last for a model from TensorFlow Lite.
  int32_t (*read)(void *context, size_t row, float *features, size_t features_len, float *target, size_t target_len);
  // May be null. It gives a number that changes whenever a row's index comes to mean another row, as in a ring that
  // drops its oldest. A round or a score in which it changes fails.
  uint32_t (*generation)(void *context);
} FedkernSamples;

// Room for a store: two slots, so that power lost at any byte of a save leaves the old state or the new.
typedef struct FedkernStore {
  uint64_t seal;
  size_t opaque[68];
} FedkernStore;

// An action, and its number.
typedef struct FedkernAction {
  // What it is.
  FedkernActionKind kind;
  // See each kind.
  uint64_t value;
} FedkernAction;

// All of a model that training does not change. `fedkern export --lang c` writes one, and it can stay in flash.
typedef struct FedkernModelSpec {
  // The layers and any int8 trunk, as bytes.
  const uint8_t *description;
  // The number of those bytes.
  size_t description_len;
  // The parameters of the frozen layers, and each batch norm's statistics.
  const float *frozen;
  // The number of those parameters.
  size_t frozen_len;
  // An input is scaled to `(x - mean) / std`.
  const float *mean;
  // See `mean`.
  const float *std;
  // The length of `mean` and of `std`: 0, 1, the channels or the inputs.
  size_t scaling_len;
  // The classes' names, in the order of the outputs. They go into the fingerprint.
  const char *const *labels;
  // The number of those names.
  size_t labels_len;
} FedkernModelSpec;

// Room for one planned layer.
typedef struct FedkernNode {
  size_t opaque[56];
} FedkernNode;

// A model's sizes, in floats, and its identity.
typedef struct FedkernModelInfo {
  // A checksum of the layers, any trunk, the frozen weights, the scaling and the labels. A head that was exported
  // alone has that of its whole model.
  uint64_t fingerprint;
  // One sample's features.
  size_t input_len;
  // One sample's outputs.
  size_t output_len;
  // The trained parameters.
  size_t weights_len;
  // The least scratch that `fedkern_predict` needs.
  size_t scratch_len;
  // The trained parameters that a server gets. Those of personal layers come after them.
  size_t shared_len;
} FedkernModelInfo;

// What each row of a ring holds.
typedef struct FedkernRowFormat {
  // The model that trains on the rows.
  const struct FedkernModel *model;
  // Its training, whose loss says what a target is.
  const struct FedkernTraining *training;
  // `FEDKERN_F32`, `FEDKERN_I16`, `FEDKERN_I8` or `FEDKERN_U8`.
  uint32_t element;
  // Whether the rows are what `fedkern_features` wrote, for a trainer from `fedkern_trainer_init_head`.
  bool head;
} FedkernRowFormat;

// Room for a ring: the newest rows that a device has gathered. Power lost at any byte leaves every row whose push had
// returned, but for the oldest that were making room.
typedef struct FedkernRing {
  uint64_t seal;
  uint64_t opaque[72];
} FedkernRing;

// Whose round it is. These numbers key its shuffles and its dropout.
typedef struct FedkernTurn {
  // The experiment's seed.
  uint64_t seed;
  // The round, from 1.
  uint32_t round;
  // The client's number, from 0.
  uint32_t client;
} FedkernTurn;

// What a round came to.
typedef struct FedkernRoundInfo {
  // The rows trained on, counted once for each pass.
  uint64_t rows;
  // Their mean loss, without the correction, or 0 if there were none.
  float loss;
} FedkernRoundInfo;

// Room for a save in steps. To give one up, take no more of its steps.
typedef struct FedkernSaving {
  uint64_t seal;
  uint64_t opaque[34];
} FedkernSaving;

// What a slot says besides its vectors. The store keeps it and does not interpret it.
typedef struct FedkernRecord {
  // The run that the device takes part in.
  uint64_t run;
  // Its number in that run.
  uint32_t client;
  // The last round whose update was accepted, or 0.
  uint32_t round;
  // Anything else that must change together with the vectors.
  uint8_t extra[16];
} FedkernRecord;

// Room for a scorer, which takes the rows in order and in bounded steps. It only reads the weights.
typedef struct FedkernScorer {
  uint64_t seal;
  uint64_t opaque[16];
} FedkernScorer;

// What the rows that were scored came to.
typedef struct FedkernScore {
  // How many there were.
  uint64_t rows;
  // The answers that can be right or wrong: a row's class, or each of its labels. A regression has none.
  uint64_t answers;
  // How many of those are right.
  uint64_t right;
  // The mean loss, without class weights, or 0 if there were no rows. It is not finite if the outputs overflow.
  float loss;
} FedkernScore;

// Room for a sealed client's keys and session. It serves only the client that it was last set up with.
typedef struct FedkernSeal {
  uint64_t seal;
  uint64_t opaque[119];
} FedkernSeal;

// What a device seals its link with.
typedef struct FedkernSealSpec {
  // The bytes of the last 64 hexadecimal digits that `fedkern key --key-file FLEET_KEY --id ID` prints.
  const uint8_t *key;
  // `FEDKERN_KEY_LEN`.
  size_t key_len;
  // Handed to `random`.
  void *context;
  // Fills `bytes` from a cryptographic source, such as the chip's generator. It returns 0, or a code of its own. It
  // must never repeat itself, after a reset either: a recorded session could then be played again.
  int32_t (*random)(void *context, uint8_t *bytes, size_t len);
} FedkernSealSpec;

// Room for what finds the frames in a serial stream.
typedef struct FedkernDecoder {
  uint64_t seal;
  size_t opaque[4];
} FedkernDecoder;

// Room for a server. Its sum is exact, so the order of the updates does not matter.
typedef struct FedkernServer {
  uint64_t seal;
  size_t opaque[8];
} FedkernServer;

// Room for a fine-tuning. Once initialised it is only read.
typedef struct FedkernTuning {
  uint64_t seal;
  size_t opaque[40];
} FedkernTuning;

// An experiment's `[personalize]`. `fedkern export --lang c` writes it as `model_tuning`.
typedef struct FedkernTuningSpec {
  // The model's layers as bytes, with those frozen that are not fine-tuned.
  const uint8_t *description;
  // The number of those bytes.
  size_t description_len;
  // The settings, whose algorithm is `FEDKERN_FEDAVG`.
  const struct FedkernTraining *training;
} FedkernTuningSpec;

// Vectors as they were when the round started, outside the arena. They must not change until the upload is sent.
// One that the rule does not read may be null.
typedef struct FedkernRoundStart {
  // The server's model, which SCAFFOLD reads, and any rule with `levels`, `top_count` or `clip`.
  const float *weights;
  // The server's control in SCAFFOLD.
  const float *control;
  // The client's own control in SCAFFOLD.
  const float *state;
  // The length of each.
  size_t weights_len;
  // What the client's sparse uploads have kept back: zeros at first, and then what `fedkern_turn_residual` gave.
  const float *residual;
  // Handed to `random`.
  void *context;
  // For a rule with `noise`: fills `bytes` from a cryptographic generator, 12 for every two shared parameters. It
  // returns 0, or a code of its own.
  int32_t (*random)(void *context, uint8_t *bytes, size_t len);
} FedkernRoundStart;

// Room for what makes the bytes of an upload.
typedef struct FedkernUpload {
  uint64_t seal;
  size_t opaque[30];
} FedkernUpload;



#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// Gives the bytes of the region that a budget needs, in flash of that word and page: three pages.
FedkernStatus fedkern_budget_region_len(uint32_t word, uint32_t page, uint32_t *len, struct FedkernError *error);

// Opens the count of uploads, in a region that it shares with nothing and that keeps its start from one firmware to the
// next. It writes nothing, and copies `flash` and `spec`. It needs the feature `budget`.
//
// Where the region is erased nothing is spent, and anything else but a count is damage.
FedkernStatus fedkern_budget_open(struct FedkernBudget *budget, const struct FedkernFlash *flash, const struct FedkernBudgetSpec *spec, struct FedkernError *error);

// Gives the uploads that have been counted. While this fails, as with `FEDKERN_DAMAGED`, the client declines every round.
FedkernStatus fedkern_budget_spent(struct FedkernBudget *budget, uint32_t *uploads, struct FedkernError *error);

// Sets the count to 0, from damage too. That forgets what the device has told, so let no message bring it about.
FedkernStatus fedkern_budget_clear(struct FedkernBudget *budget, struct FedkernError *error);

// Gives the bytes of the region that a kept model needs, in flash of that word and page.
FedkernStatus fedkern_kept_region_len(const struct FedkernModel *model, uint32_t word, uint32_t page, uint32_t *len, struct FedkernError *error);

// Finds and verifies the model in a region that it shares with nothing, and writes nothing. It copies `flash`. The
// `tag` is as in `fedkern_store_open`.
FedkernStatus fedkern_kept_open(struct FedkernKept *kept, const struct FedkernFlash *flash, const struct FedkernModel *model, uint32_t tag, struct FedkernError *error);

// Gives the model's stamp. Without a whole model, the status is `FEDKERN_NOTHING_STORED`. The calls that give its
// weights tell why: that, `FEDKERN_OTHER_MODEL`, `FEDKERN_UNKNOWN_VERSION` or `FEDKERN_DAMAGED`.
FedkernStatus fedkern_kept_stamp(const struct FedkernKept *kept, struct FedkernStamp *stamp, struct FedkernError *error);

// Gives the weights where they lie in `mapped` flash, for `fedkern_predict`. They were verified when they were opened or
// kept, so this takes no time. They are good until the last step of keeping the next model, or an erase.
FedkernStatus fedkern_kept_weights(const struct FedkernKept *kept, const float **weights, size_t *weights_len, struct FedkernError *error);

// Verifies the weights and copies all of them, for flash that is not mapped.
FedkernStatus fedkern_kept_read(struct FedkernKept *kept, float *weights, size_t weights_len, struct FedkernError *error);

// Checks the weights against their checksum again. If they have decayed, there is no model from then on.
FedkernStatus fedkern_kept_verify(struct FedkernKept *kept, struct FedkernError *error);

// Replaces the model with a trainer's weights, as at `FEDKERN_MODEL_ARRIVED` or `FEDKERN_FINISHED`.
//
// Weights that are not finite give `FEDKERN_BAD_UPDATE`, and an older round of the same run `FEDKERN_OUT_OF_ORDER`.
// Nothing is erased for those, or for the stamp and the weights that are there already.
FedkernStatus fedkern_kept_save(struct FedkernKept *kept, const struct FedkernStamp *stamp, const struct FedkernTrainer *trainer, struct FedkernError *error);

// The same with any trained weights of the model, such as a fine-tuning's.
FedkernStatus fedkern_kept_save_weights(struct FedkernKept *kept, const struct FedkernStamp *stamp, const float *weights, size_t weights_len, struct FedkernError *error);

// Starts `fedkern_kept_save` in steps, and gives up any that was under way. It goes on using the trainer, so do not
// poll its client until the last step. A mix of two models is refused.
FedkernStatus fedkern_kept_begin(struct FedkernKept *kept, const struct FedkernStamp *stamp, const struct FedkernTrainer *trainer, struct FedkernError *error);

// Starts `fedkern_kept_save_weights` in steps. It goes on using the weights.
FedkernStatus fedkern_kept_begin_weights(struct FedkernKept *kept, const struct FedkernStamp *stamp, const float *weights, size_t weights_len, struct FedkernError *error);

// Checks 64 weights, erases one page, or writes up to 256 bytes, and tells whether `more` steps are left. Until the
// last, the old model is the kept one. After a step that fails, begin again.
FedkernStatus fedkern_kept_step(struct FedkernKept *kept, bool *more, struct FedkernError *error);

// Erases the model, after which any round can be kept.
FedkernStatus fedkern_kept_erase(struct FedkernKept *kept, struct FedkernError *error);

// Gives the bytes of the region that a client's store needs under that `rule`, in flash of that word and page.
FedkernStatus fedkern_client_region_len(const struct FedkernModel *model, const struct FedkernTraining *training, const struct FedkernRule *rule, uint32_t word, uint32_t page, uint32_t *len, struct FedkernError *error);

// Sets up a client that checks in at its first poll. It copies `device`.
FedkernStatus fedkern_client_init(struct FedkernClient *client, const struct FedkernDevice *device, const struct FedkernModel *model, struct FedkernError *error);

// Does the next bounded piece of work, and says what to do next. `now` is in milliseconds, on any clock that does
// not run backwards. `frame` holds the device's longest frame. The trainer and the store are the client's alone;
// without a `store` it fetches its state in every round.
//
// If the round fails, as on settings that the arena has no room for, the client declines it. Polling can go on.
// In a round whose noise the device adds, polling must go on after a row has failed: the client then sends noise alone.
FedkernStatus fedkern_client_poll(struct FedkernClient *client, uint64_t now, struct FedkernTrainer *trainer, const struct FedkernSamples *samples, struct FedkernStore *store, uint8_t *frame, size_t frame_len, struct FedkernAction *action, struct FedkernError *error);

// Takes a frame. One that is damaged, stale or another device's is ignored. Poll after each.
FedkernStatus fedkern_client_receive(struct FedkernClient *client, uint64_t now, const uint8_t *frame, size_t frame_len, struct FedkernTrainer *trainer, struct FedkernError *error);

// Gives the client's number in the run, once it has had an offer.
FedkernStatus fedkern_client_number(const struct FedkernClient *client, uint32_t *number, struct FedkernError *error);

// Gives the run and the round of the newest model that the client has had. At `FEDKERN_MODEL_ARRIVED` and
// `FEDKERN_FINISHED` that is the one in the trainer.
FedkernStatus fedkern_client_stamp(const struct FedkernClient *client, struct FedkernStamp *stamp, struct FedkernError *error);

// Tells the client, after a reset, of the model that the device has kept. It then takes no older round of that run,
// and does not fetch that model again only to follow.
FedkernStatus fedkern_client_has_had(struct FedkernClient *client, const struct FedkernStamp *stamp, struct FedkernError *error);

// Says whether the client also fetches each newer model while it is not chosen, or has declined. At first it does not.
// Each comes as `FEDKERN_MODEL_ARRIVED`. While one is on its way, the trainer refuses to give or use its weights.
FedkernStatus fedkern_client_follow(struct FedkernClient *client, bool follows, struct FedkernError *error);

// Changes the device's longest frame, as when a radio has agreed on another. The least is 20 bytes.
FedkernStatus fedkern_client_set_frame_len(struct FedkernClient *client, uint16_t frame_len, struct FedkernError *error);

// Gives up the round that was offered, at any time before its upload. The coordinator then does not wait.
FedkernStatus fedkern_client_decline(struct FedkernClient *client, struct FedkernError *error);

// Leaves the run for good. It is done at `FEDKERN_REFUSED` with `FEDKERN_REFUSAL_RETIRED`.
FedkernStatus fedkern_client_retire(struct FedkernClient *client, struct FedkernError *error);

// Ends a sleep early, as when a gateway comes within reach.
FedkernStatus fedkern_client_wake(struct FedkernClient *client, struct FedkernError *error);

// The version of the arithmetic rule. Results are the same, bit for bit, wherever it is the same.
uint32_t fedkern_arithmetic_version(void);

// Checks and plans a model, in a node for each entry of its description. It goes on using the nodes, the frozen
// weights, the scaling and a description that holds an int8 trunk.
FedkernStatus fedkern_model_init(struct FedkernModel *model, const struct FedkernModelSpec *spec, struct FedkernNode *nodes, size_t nodes_len, struct FedkernError *error);

// Gives a model's sizes and fingerprint.
FedkernStatus fedkern_model_info(const struct FedkernModel *model, struct FedkernModelInfo *info, struct FedkernError *error);

// Gives the checksum of all the float weights, frozen ones too, that `fedkern run` reports as its digest.
FedkernStatus fedkern_model_digest(const struct FedkernModel *model, const float *weights, size_t weights_len, uint64_t *digest, struct FedkernError *error);

// Writes the outputs for any number of unscaled samples. It only reads the model and the weights, so it can run
// while another task trains.
FedkernStatus fedkern_predict(const struct FedkernModel *model, const float *weights, size_t weights_len, const float *inputs, size_t inputs_len, float *outputs, size_t outputs_len, float *scratch, size_t scratch_len, struct FedkernError *error);

// Writes the features that the model's int8 trunk gives for one unscaled sample. A device can store them in the
// sample's place, for a trainer from `fedkern_trainer_init_head`. The scratch to predict in is enough.
FedkernStatus fedkern_features(const struct FedkernModel *model, const float *sample, size_t sample_len, float *features, size_t features_len, float *scratch, size_t scratch_len, struct FedkernError *error);

// Gives the bytes of a ring that always holds the newest `rows` rows, in flash of that word and page.
FedkernStatus fedkern_ring_region_len(const struct FedkernRowFormat *format, size_t rows, uint32_t word, uint32_t page, uint32_t *len, struct FedkernError *error);

// Reads a region that it shares with nothing, and finds its rows. It writes nothing, and copies `flash` and `format`.
// Change the `tag` when the rows lose their meaning, as with a new sampling rate.
FedkernStatus fedkern_ring_open(struct FedkernRing *ring, const struct FedkernFlash *flash, const struct FedkernRowFormat *format, uint32_t tag, struct FedkernError *error);

// Gives `FEDKERN_OTHER_MODEL` if the region holds a ring of another format or tag, and `FEDKERN_UNKNOWN_VERSION` if
// it holds a later release's. Such a ring has no rows, and every push fails so too, until it is cleared.
FedkernStatus fedkern_ring_check(const struct FedkernRing *ring, struct FedkernError *error);

// Gives the ring's rows, from the oldest on, as samples. They lie in the ring, which keeps their count up to date, so
// pass on the pointer and not a copy. The code of a read that fails is a status: `FEDKERN_DAMAGED` for a row that has
// decayed, which is left out from then on.
FedkernStatus fedkern_ring_samples(const struct FedkernRing *ring, const struct FedkernSamples **samples, struct FedkernError *error);

// Adds a row, and reads it back. A full ring first erases its oldest rows. It refuses numbers that its element cannot
// hold exactly, and a class that the model lacks. After a failure of the flash the row may or may not be there.
FedkernStatus fedkern_ring_push(struct FedkernRing *ring, const float *features, size_t features_len, const float *target, size_t target_len, struct FedkernError *error);

// Erases one page or writes one header, if the next push needs that, and tells whether `more` is to do. After that a
// push only writes its row.
FedkernStatus fedkern_ring_make_room(struct FedkernRing *ring, bool *more, struct FedkernError *error);

// Shows only the `newest` rows of now, or all if there are fewer, until the next hold or a release. Rows that are
// pushed meanwhile are stored, and do not disturb a round. A push that would erase a held row gives
// `FEDKERN_OUT_OF_ORDER`. Without a hold, a push may fail the round.
FedkernStatus fedkern_ring_hold(struct FedkernRing *ring, size_t newest, struct FedkernError *error);

// Shows all rows again, and lets pushes erase the oldest.
FedkernStatus fedkern_ring_release(struct FedkernRing *ring, struct FedkernError *error);

// Erases the whole region, and ends any hold.
FedkernStatus fedkern_ring_clear(struct FedkernRing *ring, struct FedkernError *error);

// Starts a round from the trainer's vectors: under FedDyn, the server's model and this client's state. It copies
// `turn` and `samples`. A round with no rows changes no vector that lasts.
//
// It is `fedkern_turn_begin` for the training's own algorithm with a plain upload, and takes less flash.
FedkernStatus fedkern_round_begin(struct FedkernTrainer *trainer, const struct FedkernTurn *turn, const struct FedkernSamples *samples, struct FedkernError *error);

// Trains on the next batch, and tells whether `more` are left. A step that fails changes nothing, and can be tried
// again.
FedkernStatus fedkern_round_step(struct FedkernTrainer *trainer, bool *more, struct FedkernError *error);

// The same for at most one micro-batch, for a watchdog or a radio stack. The bits are the same, and the two may be
// mixed. Until a batch is whole, the weights are those from before it.
FedkernStatus fedkern_round_micro_step(struct FedkernTrainer *trainer, bool *more, struct FedkernError *error);

// Ends a round that has no batches left. The shared weights are then the update to send. All else is the
// client's new state, to be saved only once the server has accepted that update. `info` may be null.
FedkernStatus fedkern_round_finish(struct FedkernTrainer *trainer, struct FedkernRoundInfo *info, struct FedkernError *error);

// Gives up a round: between any two steps, or after its end if its update was refused. The trainer's vectors are
// working copies, so it refuses to train from them or save them until they are loaded or written again.
FedkernStatus fedkern_round_abandon(struct FedkernTrainer *trainer, struct FedkernError *error);

// Starts `fedkern_store_save` in steps, and ends any other that the store has under way. It copies `record`, and goes
// on using the store and the trainer, whose vectors must stay as they are.
FedkernStatus fedkern_saving_begin(struct FedkernSaving *saving, struct FedkernStore *store, const struct FedkernRecord *record, const struct FedkernTrainer *trainer, struct FedkernError *error);

// Reads the headers, erases one page, or writes up to 256 bytes within one page, and tells whether `more` steps are
// left. Until the last, the store holds the old state. After a step that fails, begin again.
FedkernStatus fedkern_saving_step(struct FedkernSaving *saving, bool *more, struct FedkernError *error);

// Sets up a scorer that works in a trainer's arena, under its loss, a micro-batch at a time. It disturbs no round, and
// may run between any two steps of one. It goes on using the trainer and the `weights`.
//
// Those are trained weights of the same model, such as the kept ones, or null with a length of 0 for the trainer's own.
FedkernStatus fedkern_scorer_init(struct FedkernScorer *scorer, struct FedkernTrainer *trainer, const float *weights, size_t weights_len, struct FedkernError *error);

// Gives the floats of scratch in which each step scores that many `rows`, under the training's loss.
FedkernStatus fedkern_scorer_scratch_len(const struct FedkernModel *model, const struct FedkernTraining *training, size_t rows, size_t *scratch_len, struct FedkernError *error);

// Sets up a scorer that needs no trainer, so it can run while another task trains. Each step takes as many rows as the
// scratch has room for. It goes on using the model, the weights and the scratch.
FedkernStatus fedkern_scorer_init_alone(struct FedkernScorer *scorer, const struct FedkernModel *model, const struct FedkernTraining *training, const float *weights, size_t weights_len, float *scratch, size_t scratch_len, struct FedkernError *error);

// Says whether each target is a class as a one-hot row, as when a classifier trains on the squared error or on binary
// cross-entropy. A row is then right if its largest output is its class. The scorer starts again at the first row.
FedkernStatus fedkern_scorer_one_hot(struct FedkernScorer *scorer, bool one_hot, struct FedkernError *error);

// Scores the next rows, gives the `score` so far, and tells whether `more` are left. Give each step the same samples.
// A step that fails can be tried again.
FedkernStatus fedkern_scorer_step(struct FedkernScorer *scorer, const struct FedkernSamples *samples, struct FedkernScore *score, bool *more, struct FedkernError *error);

// Gives the score of all rows, from the first on.
FedkernStatus fedkern_scorer_run(struct FedkernScorer *scorer, const struct FedkernSamples *samples, struct FedkernScore *score, struct FedkernError *error);

// `fedkern_client_init` for a client that takes nothing but what its fleet's coordinator has sealed for it, and
// sends nothing that another can read. All its other calls are a plain client's. It needs the feature `seal`.
//
// It copies `spec` and the key into `seal`, which it goes on using. The client never falls back to a plain link:
// it refuses to poll or receive once its seal is wiped or set up for another client, or an old copy of either is put
// back. A call that fails leaves no client, and no key in the seal.
FedkernStatus fedkern_client_init_sealed(struct FedkernClient *client, const struct FedkernDevice *device, const struct FedkernModel *model, struct FedkernSeal *seal, const struct FedkernSealSpec *spec, struct FedkernError *error);

// Zeroes all of a seal, or of a copy of one: the device's key, and the session's. Its client must then be set up
// again. It is refused only during a call of that client. Your own copy of the key is yours to wipe.
FedkernStatus fedkern_seal_wipe(struct FedkernSeal *seal, struct FedkernError *error);

// Shows that this board, as it is built and set up, ends on the simulator's bits: it checks each kind of operation,
// and trains a tiny model on the stack. After `FEDKERN_SELF_TEST_FAILED` the error names the part that differs.
//
// Call it from the task that will train, since each task may have an FPU mode of its own.
FedkernStatus fedkern_self_test(struct FedkernError *error);

// Writes a frame as it goes on a serial line, and gives that length. `line` holds `FEDKERN_LINE_LEN(frame_len)`
// bytes.
FedkernStatus fedkern_serial_encode(const uint8_t *frame, size_t frame_len, uint8_t *line, size_t line_len, size_t *written, struct FedkernError *error);

// Sets up a decoder, which goes on using a `buffer` of `FEDKERN_LINE_LEN` of the longest frame.
FedkernStatus fedkern_decoder_init(struct FedkernDecoder *decoder, uint8_t *buffer, size_t buffer_len, struct FedkernError *error);

// Takes the next byte of the line. If that ends a frame, `frame_len` is not 0, and `frame` is good until the next
// call. What is malformed or too long is dropped.
FedkernStatus fedkern_decoder_push(struct FedkernDecoder *decoder, uint8_t byte, const uint8_t **frame, size_t *frame_len, struct FedkernError *error);

// Sets up a server for `training`'s algorithm. It goes on using `sum`, which holds `2 * weights_len + 2` words.
FedkernStatus fedkern_server_init(struct FedkernServer *server, const struct FedkernTraining *training, size_t weights_len, int64_t *sum, size_t sum_len, struct FedkernError *error);

// Accepts the `update` of a client that holds that many `rows` and started from `weights`. If it fails, nothing is
// added, and the client must not keep its new state.
FedkernStatus fedkern_server_add(struct FedkernServer *server, const float *weights, const float *update, size_t weights_len, uint32_t rows, struct FedkernError *error);

// Moves `weights` by the updates that were added, and forgets those. FedDyn also needs its state `h`, which starts
// at zero and is as long as the weights, and the number of all `clients` that hold data. FedAvg ignores both.
FedkernStatus fedkern_server_step(struct FedkernServer *server, float *weights, float *h, size_t weights_len, size_t clients, struct FedkernError *error);

// A few words on a status, in static memory.
const char *fedkern_status_message(int32_t status);

// Writes the cause of a failure, with its numbers, and a final zero. What does not fit is cut off, with the status
// `FEDKERN_SHORT_BUFFER`. Firmware that never calls this links no code to format numbers.
FedkernStatus fedkern_error_describe(const struct FedkernError *error, char *text, size_t text_len);

// Finds the newest state, and writes nothing. It copies `flash`. Only a state that was saved under the same
// fingerprint and `tag` can be loaded: change the tag when a state loses its meaning in a way that the model does
// not show, as with a new sampling rate.
FedkernStatus fedkern_store_open(struct FedkernStore *store, const struct FedkernFlash *flash, const struct FedkernModel *model, uint32_t tag, struct FedkernError *error);

// Gives the stored record. Without one, the status is `FEDKERN_NOTHING_STORED`, `FEDKERN_OTHER_MODEL` or
// `FEDKERN_UNKNOWN_VERSION`, as it is from every call that reads.
FedkernStatus fedkern_store_record(const struct FedkernStore *store, struct FedkernRecord *record, struct FedkernError *error);

// Replaces the state, another model's too, with `record` and a trainer's weights, correction and kept optimiser
// state, between rounds. After a failure the flash holds the old state or the new.
FedkernStatus fedkern_store_save(struct FedkernStore *store, const struct FedkernRecord *record, struct FedkernTrainer *trainer, struct FedkernError *error);

// Loads what `fedkern_store_save` saved, between rounds. All of it is verified before the trainer changes.
FedkernStatus fedkern_store_load(struct FedkernStore *store, struct FedkernTrainer *trainer, struct FedkernError *error);

// Verifies the stored weights and copies all of them, for `fedkern_predict`.
FedkernStatus fedkern_store_read_weights(struct FedkernStore *store, float *weights, size_t weights_len, struct FedkernError *error);

// Erases both slots.
FedkernStatus fedkern_store_erase(struct FedkernStore *store, struct FedkernError *error);

// Sets up a trainer in an arena of at least `fedkern_arena_len` floats. It goes on using the model and the arena.
// Its correction and its optimiser's state are zero, and its weights are yet to be written or loaded.
FedkernStatus fedkern_trainer_init(struct FedkernTrainer *trainer, const struct FedkernModel *model, const struct FedkernTraining *training, float *arena, size_t arena_len, struct FedkernError *error);

// The same for the layers after the model's int8 trunk, in an arena of at least `MODEL_HEAD_ARENA_LEN` floats. Its
// samples are what `fedkern_features` wrote. It ends on the same bits, and keeps the model's fingerprint.
FedkernStatus fedkern_trainer_init_head(struct FedkernTrainer *trainer, const struct FedkernModel *model, const struct FedkernTraining *training, float *arena, size_t arena_len, struct FedkernError *error);

// Changes the settings between rounds. They must have the same vectors, and fit the arena.
FedkernStatus fedkern_trainer_set_training(struct FedkernTrainer *trainer, const struct FedkernTraining *training, struct FedkernError *error);

// Gives the length of `FEDKERN_WEIGHTS`, `FEDKERN_CORRECTION` or `FEDKERN_STATE`.
FedkernStatus fedkern_trainer_vector_len(const struct FedkernTrainer *trainer, uint32_t vector, size_t *len, struct FedkernError *error);

// Sets a vector's elements from `offset` on, between rounds. Pieces of any size will do.
FedkernStatus fedkern_trainer_write(struct FedkernTrainer *trainer, uint32_t vector, size_t offset, const float *values, size_t values_len, struct FedkernError *error);

// Sets a whole vector to zero, between rounds.
FedkernStatus fedkern_trainer_clear(struct FedkernTrainer *trainer, uint32_t vector, struct FedkernError *error);

// Fills `values` with a vector's elements from `offset` on, between rounds.
FedkernStatus fedkern_trainer_read(const struct FedkernTrainer *trainer, uint32_t vector, size_t offset, float *values, size_t values_len, struct FedkernError *error);

// `fedkern_model_digest` of the weights as they stand.
FedkernStatus fedkern_trainer_digest(const struct FedkernTrainer *trainer, uint64_t *digest, struct FedkernError *error);

// `fedkern_predict` with the weights as they stand, also between steps. It needs no memory but the arena.
FedkernStatus fedkern_trainer_predict(struct FedkernTrainer *trainer, const float *inputs, size_t inputs_len, float *outputs, size_t outputs_len, struct FedkernError *error);

// Gives the floats that a trainer's arena needs. For a model and its settings it never grows in a later release.
FedkernStatus fedkern_arena_len(const struct FedkernModel *model, const struct FedkernTraining *training, size_t *arena_len, struct FedkernError *error);

// Plans a fine-tuning, in nodes of its own, as many as the model has. It goes on using the model and those nodes. With
// `on_features`, its samples are what `fedkern_features` wrote.
FedkernStatus fedkern_tuning_init(struct FedkernTuning *tuning, const struct FedkernModel *model, const struct FedkernTuningSpec *spec, bool on_features, struct FedkernNode *nodes, size_t nodes_len, struct FedkernError *error);

// Sets up a trainer that starts from the model's trained `weights`, in an arena of at least
// `MODEL_TUNING_ARENA_LEN` floats. It goes on using the tuning and the arena. Train it with `fedkern_round_begin`,
// in the round after the federation's last.
FedkernStatus fedkern_tuning_start(const struct FedkernTuning *tuning, struct FedkernTrainer *trainer, const float *weights, size_t weights_len, float *arena, size_t arena_len, struct FedkernError *error);

// Puts what that trainer has learnt back into the model's trained `weights`, once its round is finished.
FedkernStatus fedkern_tuning_finish(const struct FedkernTuning *tuning, const struct FedkernTrainer *trainer, float *weights, size_t weights_len, struct FedkernError *error);

// Starts a round under `rule`, from the trainer's vectors: the server's model, and this client's state as the
// correction. Train it with `fedkern_round_step`. `start` may be null where the rule reads nothing from it.
//
// A rule other than FedAvg's needs the correction vector that `FEDKERN_FEDDYN` gives a trainer, as
// `model_client_training` then does.
FedkernStatus fedkern_turn_begin(struct FedkernTrainer *trainer, const struct FedkernRule *rule, const struct FedkernRoundStart *start, const struct FedkernTurn *turn, const struct FedkernSamples *samples, struct FedkernError *error);

// Ends that round as `fedkern_round_finish` ends its own. It sets up `upload`, and gives its length in bytes.
//
// After `FEDKERN_BAD_UPDATE`, for kept optimiser state that is not finite, or `FEDKERN_RANDOM_FAILED`, abandon
// the round.
FedkernStatus fedkern_turn_finish(struct FedkernTrainer *trainer, const struct FedkernRoundStart *start, struct FedkernUpload *upload, size_t *upload_len, struct FedkernRoundInfo *info, struct FedkernError *error);

// Fills `bytes` with the upload from `offset` on: the weights as little-endian floats, or what the rule packs.
// The trainer's weights must still be as the round left them.
FedkernStatus fedkern_turn_upload(const struct FedkernTrainer *trainer, const struct FedkernRoundStart *start, struct FedkernUpload *upload, size_t offset, uint8_t *bytes, size_t bytes_len, struct FedkernError *error);

// Fills `values` with what a sparse upload keeps back, from `offset` on. Once the server has accepted the upload, that
// is the next turn's `residual`, and `values` may lie in the old one. The trainer's weights must still be as the round
// left them.
FedkernStatus fedkern_turn_residual(const struct FedkernTrainer *trainer, const struct FedkernRoundStart *start, const struct FedkernUpload *upload, size_t offset, float *values, size_t values_len, struct FedkernError *error);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* FEDKERN_H */
