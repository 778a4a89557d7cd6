// Scenes for Valgrind's less usual options. The argument names one.
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/uio.h>
#include <unistd.h>
#include <valgrind/memcheck.h>

static void *descend(int depth) { return depth ? descend(depth - 1) : malloc(5); }

static int count;
static void *work(void *unused) {
    count++;
    return malloc(10) ? unused : NULL;
}

static int row[64];
static void *fill_row(void *unused) {
    for (int at = 0; at < 64; at += 4)
        row[at]++;
    return unused;
}

static void *add_atomically(void *unused) { return __sync_add_and_fetch(&count, 1) ? unused : NULL; }

static inline __attribute__((always_inline)) void *inlined(void) { return malloc(3); }

int main(int argc, char **argv) {
    if (!strcmp(argv[1], "descriptors")) {
        int first = dup(0), second = dup(0);
        close(second);
        close_range(first, second, 0);
        close_range(first, ~0U, 0);
        write(-1, "", 0);
        write(77, "", 0);
    } else if (!strcmp(argv[1], "reuse")) {
        int stale = open("/dev/null", O_WRONLY);
        close(stale);
        int fresh = open("/dev/null", O_WRONLY | O_CLOEXEC);
        write(stale, "", 0);
        return fcntl(fresh, F_GETFD) != FD_CLOEXEC || close(fresh);
    } else if (!strcmp(argv[1], "recursion")) {
        for (int depth = 20; depth < 23; depth++)
            descend(depth);
        free(malloc(7));
    } else if (!strcmp(argv[1], "threads")) {
        pthread_t one, other;
        pthread_create(&one, NULL, work, NULL), pthread_create(&other, NULL, work, NULL);
        pthread_join(one, NULL), pthread_join(other, NULL);
    } else if (!strcmp(argv[1], "row")) {
        pthread_t other;
        pthread_create(&other, NULL, fill_row, NULL), fill_row(NULL), pthread_join(other, NULL);
    } else if (!strcmp(argv[1], "peek")) {
        pthread_t other;
        pthread_create(&other, NULL, add_atomically, NULL);
        int seen = count;
        return pthread_join(other, NULL) + seen / 2;
    } else if (!strcmp(argv[1], "set_ups")) {
        static pthread_mutex_t kept, destroyed;
        static pthread_barrier_t barrier;
        pthread_t other;
        pthread_mutex_init(&kept, NULL), pthread_mutex_init(&kept, NULL);
        pthread_mutex_init(&destroyed, NULL), pthread_mutex_destroy(&destroyed);
        pthread_barrier_init(&barrier, NULL, 1), pthread_barrier_destroy(&barrier);
        pthread_barrier_init(&barrier, NULL, 1), pthread_barrier_init(&barrier, NULL, 1);
        pthread_create(&other, NULL, fill_row, NULL), pthread_join(other, NULL), pthread_detach(other);
    } else if (!strcmp(argv[1], "requests")) {
        volatile size_t half = -1UL / 2;
        free(calloc(half, 4));
        writev(open("/dev/null", O_WRONLY), (void *)-1, 1);
        char *block = malloc(2);
        VALGRIND_FREELIKE_BLOCK(block, 0);
        if (*(short *)(block + 1) == 7)
            puts("seven");
        free(block);
    } else if (!strcmp(argv[1], "inlined")) {
        inlined(), descend(0);
    } else {
        VALGRIND_CLO_CHANGE(argv[1]);
        descend(0);
    }
}
