// What only compiled checks know or offer. A scene whose name begins with "right" is correct.
#include <pthread.h>
#include <sanitizer/tsan_interface.h>
#include <sched.h>
#include <setjmp.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <threads.h>
#include <ucontext.h>
#include <unistd.h>

void AnnotateBenignRaceSized(const char *, int, const volatile void *, long, const char *);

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
    SCENE("right-own-lock") together(add_under_own_lock, add_under_own_lock);
    SCENE("right-cancelled") together(wait_for_ever, cancel_other);
    SCENE("right-signals") signal(SIGUSR1, handle), together(keep_busy, interrupt_other);
    SCENE("right-fork") together(add, fork_and_add);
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
