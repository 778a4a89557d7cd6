// A fault's signal that is sent while it is blocked stays pending, like any other.
// allow: wild-access
#include "t.h"
#include <poll.h>
#include <sys/epoll.h>
#include <sys/signalfd.h>

static const int FAULTS[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGTRAP};
static sigset_t all;
static volatile int handled, ready;

static void note(int number, siginfo_t *info, void *context) { handled = number; }

static int pending(int number) {
    sigset_t set;
    CHECK(sigpending(&set) == 0);
    return sigismember(&set, number);
}

static long from_descriptor(int descriptor) {
    struct signalfd_siginfo record;
    return read(descriptor, &record, sizeof record) == sizeof record && record.ssi_pid == getpid() ? record.ssi_signo : -1L;
}

static void *reader(void *unused) {
    int descriptor = signalfd(-1, &all, 0);
    ready = 1;
    long number = from_descriptor(descriptor);
    return close(descriptor), handled = number, NULL;
}

static void *poller(void *unused) {
    int descriptor = signalfd(-1, &all, SFD_NONBLOCK), set = epoll_create1(0);
    struct epoll_event event = {EPOLLIN};
    CHECK(epoll_ctl(set, EPOLL_CTL_ADD, descriptor, &event) == 0);
    ready = 1;
    long number = -1;
    while (number < 0 && epoll_wait(set, &event, 1, -1) == 1) number = from_descriptor(descriptor);
    return close(descriptor), close(set), handled = number, NULL;
}

static void *waiter(void *unused) {
    ready = 1;
    return handled = sigwaitinfo(&all, NULL), NULL;
}

static void *taker(void *number) {
    mask(SIG_UNBLOCK, (long)number), ready = 1;
    while (!handled) sched_yield();
    return NULL;
}

int main(int count, char **arguments) {
    if (count == 2) return SAY("after exec: %d %d", pending(SIGSEGV), pending(SIGCHLD)), done();
    sigfillset(&all);
    CHECK(sigprocmask(SIG_BLOCK, &all, NULL) == 0);
    struct pollfd watch = {signalfd(-1, &all, SFD_NONBLOCK), POLLIN};
    for (int index = 0; index < 5; index++) {
        int number = FAULTS[index];
        on(number, note, 0), handled = 0;
        kill(getpid(), number);
        // The engine's own faults must still work meanwhile.
        CHECK(syscall(SYS_rt_sigaction, SIGUSR1, NULL, map(PAGE, PROT_READ), 8) == -1 && errno == EFAULT);
        printf("%d: pending %d, readable %d", number, pending(number), poll(&watch, 1, 0));
        printf(", read %ld", from_descriptor(watch.fd));
        SAY(", then %d %d", pending(number), poll(&watch, 1, 0));
        raise(number);
        printf("raised: %d", sigwaitinfo(&all, NULL));
        raise(number), signal(number, SIG_IGN), on(number, note, 0);
        printf(", once ignored %d", pending(number));
        kill(getpid(), number), mask(SIG_UNBLOCK, number), mask(SIG_BLOCK, number);
        SAY(", handled %d", handled);

        // The sender makes no more calls, and another thread must get the signal.
        void *(*others[])(void *) = {reader, poller, waiter, taker};
        for (int other = 0; other < 4; other++) {
            ready = handled = 0;
            pthread_t thread = spawn(others[other], number);
            while (!ready) sched_yield();
            kill(getpid(), number);
            while (!handled) continue;
            join(thread), SAY("other thread %d: %d, left %d", other, handled, pending(number));
        }
    }
    kill(getpid(), SIGSEGV), kill(getpid(), SIGCHLD);
    pid_t child = fork();
    if (child == 0) _exit(pending(SIGSEGV));
    SAY("in a child: %d", reap(child));
    execl(arguments[0], arguments[0], "after", NULL);
}
