// Measures a Cortex-M under QEMU with `-icount shift=0`, and prints without malloc.

#ifndef MEASURE_H
#define MEASURE_H

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static volatile struct {
    uint32_t control, reload, current;
} *const systick = (void *)0xe000e010;

enum { ENABLE = 1, CORE_CLOCK = 4, HAS_WRAPPED = 1 << 16, MOST_TICKS = 0xffffff };

static inline void require(bool condition, const char *failure) {
    if (condition) return;
    puts(failure);
    exit(1);
}

// The instructions that `work` takes, to within a tick.
static inline uint64_t count_instructions(void (*work)(void)) {
    systick->reload = MOST_TICKS;
    systick->current = 0;
    systick->control = ENABLE | CORE_CLOCK;
    while (systick->current == 0) {}
    (void)systick->control;  // Reading it clears HAS_WRAPPED.
    uint32_t before = systick->current;
    work();
    uint64_t ticks = before - systick->current;
    require(!(systick->control & HAS_WRAPPED), "the work is too long for the timer");
    // An instruction takes 1 ns.
    return ticks * 1000 / MEGAHERTZ;
}

// The most bytes of stack that are in use during `work`, its callers' included.
static inline size_t count_stack(void (*work)(void)) {
    enum { PAINTED_WORDS = 4096, PAINT = 0x25c3e187 };
    extern char stack_top[];
    volatile uint32_t *top;
    __asm__ volatile("mov %0, sp" : "=r"(top));
    volatile uint32_t *deepest = top - PAINTED_WORDS;
    for (volatile uint32_t *word = deepest; word < top; word++) *word = PAINT;
    work();
    while (*deepest == PAINT) deepest++;
    return (uintptr_t)stack_top - (uintptr_t)deepest;
}

// The C library's own formatting would bring in malloc.
static inline void print_number(const char *name, uint64_t number, unsigned base, int least_digits) {
    char line[48] = "";
    char *start = line + sizeof line - 1;
    for (int digits = 0; digits < least_digits || number > 0; digits++, number /= base) {
        *--start = "0123456789abcdef"[number % base];
    }
    *--start = ' ';
    start -= strlen(name);
    puts(memcpy(start, name, strlen(name)));
}

#endif
