// What is found in signals' handlers and at a program's end. A scene whose name begins with "right" is correct.
#define _GNU_SOURCE
#include <errno.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/time.h>
#include <unistd.h>

static volatile sig_atomic_t handled;
static void *volatile block;
static sigjmp_buf back;
static volatile char data[8];

static void allocate(int signal) { block = malloc(8), handled = 1; }

static void print(int signal) { fprintf(stderr, "signal %d\n", signal), handled = 1; }

static void spoil(int signal) { close(-1), handled = 1; }

static void replace(int signal) { chdir(""), handled = 1; }

static void restore(int signal) {
    int saved = errno;
    replace(signal), write(2, "safe\n", 5);
    errno = saved;
}

static void leave(int signal) { siglongjmp(back, 1); }

static void spoil_and_end(int number) { chdir(""), signal(number, SIG_DFL), raise(number); }

// Says whether `errno` is as it was.
static int interrupt(void (*handler)(int)) {
    signal(SIGALRM, handler), errno = EBADF;
    setitimer(ITIMER_REAL, &(struct itimerval){.it_value.tv_usec = 20000}, NULL);
    while (!handled) continue;
    return *(volatile int *)&errno == EBADF;
}

static ssize_t raise_in_stream(void *unused, const char *text, size_t size) { return raise(SIGUSR1), size; }

static void *write_late(void *unused) { return usleep(20000), data[7] = 1, unused; }

#define SCENE(name) if (!strcmp(words[1], name))

int main(int count, char **words) {
    SCENE("heap") interrupt(allocate);
    SCENE("errno") interrupt(spoil);
    SCENE("other-errno") interrupt(replace);
    SCENE("stream") {
        FILE *stream = fopencookie(NULL, "w", (cookie_io_functions_t){.write = raise_in_stream});
        signal(SIGUSR1, print), setbuf(stream, NULL), fputs(words[1], stream);
    }
    SCENE("right-print") interrupt(print);
    SCENE("right-restored") return !interrupt(restore);
    SCENE("right-raised") errno = 0, signal(SIGUSR1, spoil), raise(SIGUSR1);
    SCENE("right-paused") signal(SIGALRM, spoil), errno = 0, alarm(1), pause();
    SCENE("right-jump") {
        if (!sigsetjmp(back, 1)) interrupt(leave);
        allocate(0);
        return errno != EBADF;
    }
    SCENE("ending") interrupt(spoil_and_end);
    SCENE("freed") block = malloc(40), free(block), ((volatile char *)block)[20] = 1;
    SCENE("late") {
        pthread_t thread;
        pthread_create(&thread, NULL, write_late, NULL), pthread_detach(thread), data[7] = 2;
    }
    SCENE("compared") {
        static const char text[8] = "text";
        pthread_t thread;
        pthread_create(&thread, NULL, write_late, NULL), handled = memcmp(text, (char *)data, sizeof text + count - 2);
        pthread_join(thread, NULL);
    }
}
