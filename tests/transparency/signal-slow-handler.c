// A timer's handler takes longer than its period, as many do under a tool. The program must still get on.
#include "t.h"
#include "../../include/vakt.h"
static volatile long ticks;
static void handler(int number, siginfo_t *info, void *c) {
    ticks++;
    if (VAKT_IS_RUNNING()) nanosleep(&(struct timespec){0, 1500000}, NULL);
}
static void work(void) {
    for (ticks = 0; ticks < 20;) getppid();
}
int main(void) {
    on(SIGALRM, handler, 0);
    tick(1000);
    work();
    tick(0);
    timer_t timer;
    timer_create(CLOCK_MONOTONIC, NULL, &timer);
    timer_settime(timer, 0, &(struct itimerspec){{0, 1000000}, {0, 1000000}}, NULL);
    work();
    timer_delete(timer);
    return done();
}
