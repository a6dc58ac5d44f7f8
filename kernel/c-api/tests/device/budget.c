// A budget's calls, and the size of a client's store, with no coordinator.

#include "check.h"

#define PAGE RAM_FLASH_PAGE

static FedkernBudget budget;
static FedkernClient client;
static FedkernAction action;
static uint8_t frame[20];
static uint32_t spent, len;

#define POLL(status, frame) GIVES(status, client_poll, &client, 0, &trainer, &nine_rows, NULL, frame, 20, &action)

static int32_t never_drawn(void *context, uint8_t *bytes, size_t len) {
    (void)context, (void)bytes, (void)len;
    CHECK(false);
    return 1;
}

static const FedkernBudgetSpec spec = {.uploads = 3, .least_noise = 2, .random = never_drawn};

static void a_budget_needs_its_region_its_noise_and_a_source(void) {
    FedkernFlash flash = blank_flash(PAGE, 3 * PAGE), small = blank_flash(PAGE, 2 * PAGE);
    GIVES(OK, budget_region_len, 4, PAGE, &len);
    CHECK(len == 3 * PAGE);
    GIVES(BAD_SETTING, budget_region_len, 3, PAGE, &len);
    GIVES(SHORT_BUFFER, budget_open, &budget, &small, &spec);
    GIVES(NULL_POINTER, budget_open, &budget, &flash, NULL);
    GIVES(NULL_POINTER, budget_open, &budget, &flash, &(FedkernBudgetSpec){.uploads = 3, .least_noise = 2});
    GIVES(BAD_SETTING, budget_open, &budget, &flash, &(FedkernBudgetSpec){.uploads = 3, .random = never_drawn});
    GIVES(NOT_READY, budget_spent, &budget, &spent);
    GIVES(OK, budget_open, &budget, &flash, &spec);
    GIVES(NULL_POINTER, budget_spent, &budget, NULL);
    spent = 9;
    GIVES(OK, budget_spent, &budget, &spent);
    CHECK(spent == 0 && bytes_erased + bytes_written == 0);
}

static void a_region_that_is_not_erased_is_damage_until_it_is_cleared(void) {
    FedkernFlash flash = blank_flash(PAGE, 3 * PAGE);
    memset(chip.bytes, 0, sizeof chip.bytes);
    GIVES(OK, budget_open, &budget, &flash, &spec);
    GIVES(DAMAGED, budget_spent, &budget, &spent);
    GIVES(OK, budget_clear, &budget);
    spent = 9;
    GIVES(OK, budget_spent, &budget, &spent);
    CHECK(spent == 0);
}

static void a_client_does_not_go_on_without_its_budget(void) {
    FedkernFlash flash = blank_flash(PAGE, 3 * PAGE);
    FedkernDevice device = {.id = {1}, .budget = &budget};
    GIVES(OK, budget_open, &budget, &flash, &spec);
    GIVES(OK, client_init, &client, &device, &model);
    POLL(OVERLAP, (uint8_t *)&budget);
    POLL(OK, frame);
    CHECK(action.kind == FEDKERN_SEND);

    memset(&budget, 0, sizeof budget);
    POLL(NOT_READY, frame);
    CHECK(error_says("budget"));
    GIVES(NOT_READY, client_init, &client, &device, &model);
}

// A slot is a header, and the parts in whole words. Under FedDyn with kept momentum those are gₖ and two states.
static void a_sparse_rule_needs_room_for_the_model_and_two_residuals(void) {
    FedkernRule rule = model_rule;
    GIVES(OK, client_region_len, &model, &model_training, &rule, 4, 4, &len);
    CHECK(len == 2 * (128 + 3 * 4 * N));
    rule.clip = 1;
    GIVES(OK, client_region_len, &model, &model_training, &rule, 4, 4, &len);
    CHECK(len == 2 * (128 + 4 * 4 * N));
    rule.top_count = 1;
    GIVES(OK, client_region_len, &model, &model_training, &rule, 4, 4, &len);
    CHECK(len == 2 * (256 + 6 * 4 * N));
    rule.clip = -1;
    GIVES(BAD_SETTING, client_region_len, &model, &model_training, &rule, 4, 4, &len);
}

int main(void) {
    start();
    a_budget_needs_its_region_its_noise_and_a_source();
    a_region_that_is_not_erased_is_damage_until_it_is_cleared();
    a_client_does_not_go_on_without_its_budget();
    a_sparse_rule_needs_room_for_the_model_and_two_residuals();
    puts("all checks of a budget passed");
    return 0;
}
