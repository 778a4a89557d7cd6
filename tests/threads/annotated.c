// Races that only the annotations of Valgrind's header excuse.
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <valgrind/helgrind.h>

static volatile int is_ready, statistic;
static int message, recycled;

static void *send(void *unused) {
    statistic++;
    message = 7;
    ANNOTATE_HAPPENS_BEFORE(&is_ready);
    recycled = 1;
    is_ready = 1;
    return unused;
}

int main(void) {
    pthread_t sender;
    VALGRIND_HG_DISABLE_CHECKING(&is_ready, sizeof is_ready);
    ANNOTATE_BENIGN_RACE_SIZED(&statistic, sizeof statistic, "only a rough count");
    pthread_create(&sender, NULL, send, NULL);
    statistic++;
    while (!is_ready) sched_yield();
    ANNOTATE_HAPPENS_AFTER(&is_ready);
    printf("%d\n", message);
    VALGRIND_HG_CLEAN_MEMORY(&recycled, sizeof recycled);
    recycled = 2;
    return pthread_join(sender, NULL);
}
