// A client's port to a POSIX host: `client NUMBER LINK [KEY_FILE]`.
//
// It makes a pseudo-terminal for `fedkern serve --serial LINK`. With a key from `fedkern key --id`, the link is sealed.
// Include it before any other header.

#ifndef PORT_POSIX_H
#define PORT_POSIX_H

#define _XOPEN_SOURCE 700

#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <termios.h>
#include <time.h>
#include <unistd.h>

// The frames that the line takes in without a pause.
#define PORT_WINDOW 8

static int port_line;
static const char *port_key_file;

static inline void port_fail(const char *what) {
    perror(what);
    exit(1);
}

// Gives the device's number.
static inline uint32_t port_start(int count, char **arguments) {
    if (count != 3 && count != 4) {
        fputs("usage: client NUMBER LINK [KEY_FILE]\n", stderr);
        exit(2);
    }
    setvbuf(stdout, NULL, _IOLBF, 0);
    port_key_file = arguments[3];
    port_line = posix_openpt(O_RDWR | O_NOCTTY | O_NONBLOCK);
    if (port_line < 0 || grantpt(port_line) || unlockpt(port_line)) port_fail("a pseudo-terminal");

    // The far end stays open, without echo, while no coordinator has it.
    const char *name = ptsname(port_line);
    struct termios settings = {0};
    int far_end = open(name, O_RDWR | O_NOCTTY);
    if (far_end < 0 || tcgetattr(far_end, &settings)) port_fail(name);
    settings.c_lflag = 0;
    if (tcsetattr(far_end, TCSANOW, &settings) || symlink(name, arguments[2])) port_fail(arguments[2]);
    return atoi(arguments[1]);
}

// In milliseconds.
static inline uint64_t port_now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (uint64_t)time.tv_sec * 1000 + time.tv_nsec / 1000000;
}

static inline void port_put(const uint8_t *bytes, size_t len) {
    // What a full line drops is sent again.
    if (write(port_line, bytes, len) < 0) return;
}

// Sleeps until a byte comes, or until that time.
static inline bool port_get(uint8_t *byte, uint64_t until) {
    uint64_t time = port_now();
    struct pollfd ready = {.fd = port_line, .events = POLLIN};
    return time < until && poll(&ready, 1, until - time) > 0 && read(port_line, byte, 1) == 1;
}

// Memory that stands in for erased flash. Nothing in it outlasts the process, not even a budget's count.
static inline uint8_t *port_flash(size_t len) {
    uint8_t *bytes = malloc(len);
    if (!bytes) port_fail("the flash");
    return memset(bytes, 0xff, len);
}

static inline int32_t port_random(void *context, uint8_t *bytes, size_t len) {
    (void)context;
    int source = open("/dev/urandom", O_RDONLY);
    if (source < 0) return 1;
    bool is_filled = read(source, bytes, len) == (ssize_t)len;
    close(source);
    return is_filled ? 0 : 2;
}

// The device's 32 bytes of key, or null if its link is plain. They are the last 64 digits of the file's line.
static inline const uint8_t *port_key(void) {
    static uint8_t key[32];
    char line[256] = "";
    if (!port_key_file) return NULL;
    FILE *file = fopen(port_key_file, "r");
    if (!file) port_fail(port_key_file);
    size_t len = fgets(line, sizeof line, file) ? strcspn(line, " \t\r\n") : 0;
    fclose(file);

    const char *digits = len < 64 ? "" : line + len - 64;
    if (strspn(digits, "0123456789abcdefABCDEF") != 64 || strstr(line, "fleet-key")) {
        fprintf(stderr, "%s holds no device's key, as `fedkern key --key-file FILE --id ID` makes\n", port_key_file);
        exit(1);
    }
    for (size_t at = 0; at < sizeof key; at++) sscanf(digits + 2 * at, "%2" SCNx8, &key[at]);
    return key;
}

static inline void print_number(const char *name, uint64_t number, unsigned base, int least_digits) {
    printf(base == 16 ? "%s %.*" PRIx64 "\n" : "%s %.*" PRIu64 "\n", name, least_digits, number);
}

#endif
