// Threads that are ordered only through the kernel, or through the lock of a stream.
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <time.h>
#include <unistd.h>

// The compiler would otherwise move its updates across `flock`, which it knows not to touch it.
static volatile long data;
static int ends[2];
static sem_t has_expired;
static FILE *stream;

static void *hang_up(void *unused) { return data++, close(ends[1]), unused; }

static void *leave_note(void *unused) { return data++, (void *)write(ends[1], "", 1); }

static void expire(union sigval unused) { data++, sem_post(&has_expired); }

static void *with_file_lock(void *unused) {
    int file = open("note", O_RDONLY);
    flock(file, LOCK_EX), data++, flock(file, LOCK_UN);
    flock(file, LOCK_EX), data++, close(file);
    return unused;
}

static void *with_stream(void *unused) {
    for (int round = 0; round < 200; round++) {
        fputs("some text", stream);
        flockfile(stream), putc_unlocked('\n', stream), funlockfile(stream);
    }
    return unused;
}

static pthread_t start(void *(*function)(void *)) {
    pthread_t thread;
    pthread_create(&thread, NULL, function, NULL);
    return thread;
}

static void together(void *(*function)(void *)) {
    pthread_t other = start(function);
    function(NULL), pthread_join(other, NULL);
}

int main(void) {
    char byte;
    if (pipe(ends)) return 1;
    pthread_t other = start(hang_up);
    if (read(ends[0], &byte, 1) == 0) data++;
    pthread_join(other, NULL);

    ends[1] = creat("note", 0600), ends[0] = open("note", O_RDONLY);
    other = start(leave_note);
    while (pread(ends[0], &byte, 1, 0) != 1) sched_yield();
    data++;
    pthread_join(other, NULL);

    stream = tmpfile();
    together(with_file_lock), together(with_stream);

    timer_t timer;
    sem_init(&has_expired, 0, 0);
    timer_create(CLOCK_MONOTONIC, &(struct sigevent){.sigev_notify = SIGEV_THREAD, .sigev_notify_function = expire}, &timer);
    data++;
    timer_settime(timer, 0, &(struct itimerspec){.it_value.tv_nsec = 1}, NULL);
    sem_wait(&has_expired);
    printf("%ld\n", data);
}
