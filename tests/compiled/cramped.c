// cramped PLACE ACT: does one thing on a very small stack, or on one of the C library's own threads.
#define _GNU_SOURCE
#include <aio.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <sanitizer/lsan_interface.h>
#include <semaphore.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <ucontext.h>
#include <unistd.h>

enum { PAGE = 4096, INSTALL_GUARD = 102 };
static const char *place, *deed;
static volatile int most = INT_MAX, four = 4;
static char *volatile sink;
static sem_t done, parked;

static void act(void) {
    for (int count = 0; count < 300; count++) free(sink = malloc(count * 300));
    sink = malloc(4);
    if (!strcmp(deed, "overflow")) sink[four] = 0;
    if (!strcmp(deed, "copy")) memset(sink, 0, 2 * four);
    if (!strcmp(deed, "twice")) free(sink);
    free(sink);
    if (!strcmp(deed, "add")) most += four;
    if (!strcmp(deed, "null")) sink = NULL, *sink = 0;
    if (!strcmp(deed, "leak")) sink = malloc(77);
    sink = NULL;
    sem_post(&done);
    // The leak search at exit finds it here, and must see the block that only it knows.
    if (!strcmp(deed, "park")) {
        void *volatile held = malloc(9);
        for (sem_post(&parked); held;) pause();
    }
}

static char *guarded(size_t size) {
    char *start = mmap(NULL, PAGE + size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (madvise(start, PAGE, INSTALL_GUARD)) mprotect(start, PAGE, PROT_NONE);
    return start;
}

static void *in_thread(void *unused) { return act(), unused; }
static void notified(union sigval unused) { act(); }

static void *in_fiber(void *unused) {
    static ucontext_t home, fiber;
    getcontext(&fiber);
    fiber.uc_stack = (stack_t){.ss_sp = guarded(PAGE) + PAGE, .ss_size = PAGE};
    fiber.uc_link = &home;
    makecontext(&fiber, act, 0);
    swapcontext(&home, &fiber);
    return unused;
}

int main(int argc, char **argv) {
    place = argv[1], deed = argv[2];
    pthread_t thread;
    pthread_attr_t small;
    pthread_attr_init(&small);
    pthread_attr_setstacksize(&small, 4 * PAGE);
    struct sigevent event = {.sigev_notify = SIGEV_THREAD, .sigev_notify_function = notified, .sigev_notify_attributes = &small};
    int is_joined = 1;
    if (!strcmp(place, "timer")) {
        timer_t timer;
        timer_create(CLOCK_MONOTONIC, &event, &timer);
        is_joined = timer_settime(timer, 0, &(struct itimerspec){.it_value.tv_nsec = 1}, NULL);
    } else if (!strcmp(place, "aio")) {
        static char byte;
        static struct aiocb request = {.aio_buf = &byte, .aio_nbytes = 1};
        request.aio_fildes = open(argv[0], O_RDONLY), request.aio_sigevent = event;
        is_joined = aio_read(&request);
    } else {
        if (!strcmp(place, "guarded")) pthread_attr_setstack(&small, guarded(4 * PAGE), 5 * PAGE);
        pthread_create(&thread, &small, strcmp(place, "fiber") ? in_thread : in_fiber, NULL);
    }
    sem_wait(&done);
    if (!strcmp(deed, "park")) return sem_wait(&parked) + __lsan_do_recoverable_leak_check();
    return is_joined ? pthread_join(thread, NULL) : 0;
}
