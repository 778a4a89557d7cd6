// Scenes for Valgrind's less usual options. The argument names one.
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <valgrind/valgrind.h>

static void *descend(int depth) { return depth ? descend(depth - 1) : malloc(5); }

static int count;
static void *work(void *unused) {
    count++;
    return malloc(10) ? unused : NULL;
}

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
    } else {
        VALGRIND_CLO_CHANGE(argv[1]);
        descend(0);
    }
}
