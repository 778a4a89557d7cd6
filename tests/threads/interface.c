// What only compiled checks know or offer. A scene whose name begins with "right" is correct.
#include <pthread.h>
#include <sanitizer/tsan_interface.h>
#include <sched.h>
#include <setjmp.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <threads.h>
#include <ucontext.h>
#include <unistd.h>

void AnnotateBenignRaceSized(const char *, int, const volatile void *, long, const char *);
int __tsan_get_report_data(void *, const char **, int *, int *, int *, int *, int *, int *, int *, void **, unsigned long);
int __tsan_get_report_mop(void *, unsigned long, int *, void **, int *, int *, int *, void **, unsigned long);
void *__tsan_get_current_report(void), __tsan_check_no_mutexes_held(void);
void __tsan_java_alloc(void *, long), __tsan_java_move(void *, void *, long);
void __tsan_java_mutex_lock(void *), __tsan_java_mutex_unlock(void *);
void AnnotateRWLockAcquired(const char *, int, void *, long), AnnotateRWLockReleased(const char *, int, void *, long);
void __sanitizer_syscall_pre_impl_fork(void), __sanitizer_syscall_post_impl_fork(long);

long data;
static atomic_int flag, handled;
static int own_lock, is_waiting;
static pthread_mutex_t guard;
static pthread_cond_t never;
static mtx_t standard;
static jmp_buf back;
static ucontext_t home, away;
static void *home_fiber;
static unsigned switching;
static pthread_t threads[2];

static void await_flag(void) {
    while (!atomic_load_explicit(&flag, memory_order_relaxed)) sched_yield();
}

static void *add(void *unused) { return data++, unused; }

static void *send_fenced(void *unused) {
    data++;
    atomic_thread_fence(memory_order_release);
    atomic_store_explicit(&flag, 1, memory_order_relaxed);
    return unused;
}

static void *receive_fenced(void *unused) { return await_flag(), atomic_thread_fence(memory_order_acquire), add(unused); }

static void *receive_unfenced(void *unused) { return await_flag(), add(unused); }

static void *send_annotated(void *unused) {
    data++, __tsan_release(&data);
    return atomic_store_explicit(&flag, 1, memory_order_relaxed), unused;
}

static void *receive_annotated(void *unused) { return await_flag(), __tsan_acquire(&data), add(unused); }

static void *add_under_own_lock(void *unused) {
    __tsan_mutex_pre_lock(&own_lock, 0);
    while (__atomic_exchange_n(&own_lock, 1, __ATOMIC_RELAXED)) sched_yield();
    __tsan_mutex_post_lock(&own_lock, 0, 0);
    data++;
    __tsan_mutex_pre_unlock(&own_lock, 0), own_lock = 0, __tsan_mutex_post_unlock(&own_lock, 0);
    return unused;
}

static int add_under_standard_lock(void *unused) { return mtx_lock(&standard), data++, mtx_unlock(&standard), 7; }

static void tidy(void *unused) { data++, pthread_mutex_unlock(&guard); }

static void *wait_for_ever(void *unused) {
    pthread_mutex_lock(&guard);
    pthread_cleanup_push(tidy, NULL);
    for (is_waiting = 1;;) pthread_cond_wait(&never, &guard);
    pthread_cleanup_pop(0);
}

static void *cancel_other(void *unused) {
    for (int was_waiting = 0; !was_waiting; pthread_mutex_unlock(&guard))
        pthread_mutex_lock(&guard), was_waiting = is_waiting, data++;
    pthread_cancel(threads[0]);
    return unused;
}

static void handle(int signal) { data++, atomic_fetch_add(&handled, 1); }

// Most signals come while the runtime is at work for this thread.
static void *keep_busy(void *unused) {
    while (atomic_load(&handled) < 300) pthread_mutex_lock(&guard), free(malloc(8)), pthread_mutex_unlock(&guard);
    return unused;
}

static void *interrupt_other(void *unused) {
    for (int sent = 0; sent < 300; sent++) {
        data++, pthread_kill(threads[0], SIGUSR1);
        while (atomic_load(&handled) == sent) usleep(50);
    }
    return unused;
}

// Both threads have read before either writes.
static long once_both_are_here(long value) {
    atomic_fetch_add_explicit(&flag, 1, memory_order_relaxed);
    while (atomic_load_explicit(&flag, memory_order_relaxed) < 2) sched_yield();
    return value;
}

static void *add_in_step(void *unused) { return data = once_both_are_here(data) + 1, unused; }

__attribute__((noinline)) static void abandoned(void) { longjmp(back, 1); }

static void *add_after_jump(void *unused) {
    if (!setjmp(back)) abandoned();
    return add(unused);
}

static void in_fiber(void) { data++, __tsan_switch_to_fiber(home_fiber, switching), setcontext(&home); }

static void with_fiber(unsigned flags) {
    static char stack[1 << 16];
    getcontext(&away), away.uc_stack = (stack_t){.ss_sp = stack, .ss_size = sizeof stack}, makecontext(&away, in_fiber, 0);
    void *fiber = __tsan_create_fiber(0);
    home_fiber = __tsan_get_current_fiber(), switching = flags, __tsan_set_fiber_name(fiber, "errand");
    __tsan_switch_to_fiber(fiber, 0), swapcontext(&home, &away);
    data++, __tsan_destroy_fiber(fiber);
}

static void *fork_and_add(void *unused) {
    if (!fork()) pthread_create(&threads[0], NULL, add, NULL), pthread_join(threads[0], NULL), _exit(0);
    int status;
    return wait(&status), status ? abort() : (void)0, unused;
}

// The same write is made twice, and only the first is ordered.
static void *add_again(void *unused) {
    data++, __tsan_release(&data), data++;
    return atomic_store_explicit(&flag, 1, memory_order_relaxed), unused;
}

static long managed[3];

static void *write_and_move(void *unused) {
    __tsan_java_alloc(managed, 16), __tsan_java_mutex_lock(&managed[0]);
    managed[1] = 1;
    __tsan_java_move(&managed[0], &managed[1], 16), __tsan_java_mutex_unlock(&managed[1]);
    return atomic_store_explicit(&flag, 1, memory_order_relaxed), unused;
}

static void *write_moved(void *unused) { return await_flag(), managed[2] = 2, unused; }

static void *write_moved_locked(void *unused) {
    await_flag(), __tsan_java_mutex_lock(&managed[1]), write_moved(unused), __tsan_java_mutex_unlock(&managed[1]);
    return unused;
}

void __tsan_on_report(void *report) {
    const char *kind;
    void *address, *stack[4];
    int unused, accesses, thread, size, writes;
    __tsan_get_report_data(report, &kind, &unused, &unused, &accesses, &unused, &unused, &unused, &unused, stack, 4);
    printf("%s %d", kind, report == __tsan_get_current_report());
    for (int at = 0; __tsan_get_report_mop(report, at, &thread, &address, &size, &writes, &unused, stack, 4); at++)
        printf(", %d/%d: thread %d size %d on data %d", at, accesses, thread, size, address == &data);
}

int __tsan_on_finalize(int has_failed) { return has_failed && !getenv("FORGIVE"); }

static void *count_for_ever(void *unused) {
    for (;;) atomic_fetch_add(&flag, 1);
}

// No handler of `pthread_atfork` runs, and the child may be copied while the other thread has the counter's cell locked.
static void *fork_directly(void *unused) {
    await_flag();
    for (int status, round = 0; round < 5; round++, wait(&status))
        if (!syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0)) atomic_fetch_add(&flag, 1), syscall(SYS_exit_group, 0);
    exit(0);
}

static void churn(void) {
    void *volatile blocks[500];
    for (int at = 0; at < 500; at++) blocks[at] = malloc(10);
    for (int at = 0; at < 500; at++) free(blocks[at]);
}

static void *churn_for_ever(void *unused) {
    for (;; flag = 1) churn();
}

// The same with the heap's locks, which the hooks hold.
static void *fork_with_hooks(void *unused) {
    await_flag();
    for (int status, round = 0; round < 40; round++) {
        __sanitizer_syscall_pre_impl_fork();
        long child = round % 8 ? syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0) : fork();
        __sanitizer_syscall_post_impl_fork(child);
        if (!child) churn(), exit(0);
        if (wait(&status), status) abort();
    }
    exit(0);
}

static void note(int signal) { handled = 1; }

static void *await_signal(void *unused) {
    while (!handled) sched_yield();
    return add(unused);
}

static void leave_unjoined(int is_detached) {
    pthread_create(&threads[0], NULL, send_annotated, NULL), await_flag();
    if (is_detached) pthread_detach(threads[0]);
    // The folder of the tasks has two links, and one for each thread.
    for (struct stat tasks; !stat("/proc/self/task", &tasks) && tasks.st_nlink > 3;) sched_yield();
}

static void together(void *(*one)(void *), void *(*other)(void *)) {
    pthread_create(&threads[0], NULL, one, NULL), pthread_create(&threads[1], NULL, other, NULL);
    pthread_join(threads[1], NULL), pthread_join(threads[0], NULL);
}

#define SCENE(name) if (!strcmp(words[1], name))

int main(int count, char **words) {
    SCENE("race") together(add, add);
    SCENE("right-benign") AnnotateBenignRaceSized("", 0, &data, sizeof data, ""), together(add, add);
    SCENE("right-fences") together(send_fenced, receive_fenced);
    SCENE("one-fence") together(send_fenced, receive_unfenced);
    SCENE("right-annotated") together(send_annotated, receive_annotated);
    SCENE("after-release") together(add_again, receive_annotated);
    SCENE("moved") together(write_and_move, write_moved);
    SCENE("right-moved") together(write_and_move, write_moved_locked);
    SCENE("right-own-lock") together(add_under_own_lock, add_under_own_lock);
    SCENE("right-cancelled") together(wait_for_ever, cancel_other);
    SCENE("right-signals") signal(SIGUSR1, handle), together(keep_busy, interrupt_other);
    SCENE("right-fork") together(add, fork_and_add);
    SCENE("right-direct-fork") together(count_for_ever, fork_directly);
    SCENE("right-hooked-fork") together(churn_for_ever, fork_with_hooks);
    SCENE("right-early-signal") {
        signal(SIGUSR1, note), pthread_create(&threads[0], NULL, await_signal, NULL), pthread_kill(threads[0], SIGUSR1);
        pthread_join(threads[0], NULL), add(NULL);
    }
    SCENE("right-detached") leave_unjoined(1);
    SCENE("misuse-unjoined") leave_unjoined(0);
    SCENE("misuse-mode") AnnotateRWLockAcquired("", 0, &own_lock, 1), AnnotateRWLockReleased("", 0, &own_lock, 0);
    SCENE("misuse-claim") AnnotateRWLockAcquired("", 0, &own_lock, 1), AnnotateRWLockAcquired("", 0, &own_lock, 0);
    SCENE("misuse-held") pthread_mutex_lock(&guard), __tsan_check_no_mutexes_held(), pthread_mutex_unlock(&guard);
    SCENE("right-unheld") pthread_mutex_lock(&guard), pthread_mutex_unlock(&guard), __tsan_check_no_mutexes_held();
    SCENE("in-step") together(add_in_step, add_in_step);
    SCENE("jump") together(add_after_jump, add);
    SCENE("right-fiber") with_fiber(0);
    SCENE("fiber") with_fiber(__tsan_switch_to_fiber_no_sync);
    SCENE("right-c11") {
        thrd_t other;
        int result;
        mtx_init(&standard, mtx_plain), thrd_create(&other, add_under_standard_lock, NULL), add_under_standard_lock(NULL);
        return thrd_join(other, &result) || result != 7;
    }
}
