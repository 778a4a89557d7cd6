// A correct program that does what is hard for a runtime. It must print the same as when it is built with no checks.
#include <atomic>
#include <cerrno>
#include <csetjmp>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <dlfcn.h>
#include <initializer_list>
#include <poll.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <threads.h>
#include <ucontext.h>
#include <unistd.h>

static void use(void *memory, size_t size) { memset(memory, 1, size); }

// Walks over the stack that abandoned frames had.
static void reuse_stack() {
    char wide[100000];
    use(wide, sizeof wide);
}

template <class Leave> static void descend(int depth, Leave leave) {
    char frame[70000 / 100], other[3];
    use(frame, sizeof frame);
    use(other, sizeof other);
    if (depth) descend(depth - 1, leave);
    else leave();
}

struct Base { virtual ~Base() = default; int base = 1; };
struct Left : virtual Base { int left = 2; };
struct Right : virtual Base { int right = 3; };
struct Both : Left, Right {};
struct Empty { virtual ~Empty() {} };
struct First : virtual Empty {};
struct Second : virtual Empty {};
struct Shared : First, virtual Second {};
struct alignas(128) Wide { char bytes[128]; };

static sigjmp_buf back;
static ucontext_t home, fiber;
static std::atomic<int> started;

static void jumps() {
    for (int round = 0; round < 50; round++) {
        if (!sigsetjmp(back, 1)) descend(20, [] { siglongjmp(back, 1); });
        try {
            descend(20, [] { throw 1; });
        } catch (int) {
            reuse_stack();
        }
    }
    struct sigaction action = {};
    action.sa_handler = [](int) { siglongjmp(back, 1); };
    action.sa_flags = SA_ONSTACK;
    sigaction(SIGUSR1, &action, nullptr);
    if (!sigsetjmp(back, 1)) descend(20, [] { raise(SIGUSR1); });
    reuse_stack();
}

static void fibers() {
    enum { SIZE = 1 << 19 };
    void *stack = malloc(SIZE);
    for (int round = 0; round < 3; round++) {
        getcontext(&fiber);
        fiber.uc_stack = {stack, 0, SIZE};
        makecontext(&fiber, [] {
            reuse_stack();
            try {
                descend(9, [] { throw 1; });
            } catch (int) {
                reuse_stack();
            }
            descend(9, [] { free(malloc(1)), swapcontext(&fiber, &home); });
        }, 0);
        swapcontext(&home, &fiber);
    }
    free(stack);
}

// A fiber gets its arguments, however many.
static void fiber_arguments() {
    static char stack[1 << 17];
    auto few = +[](int a, int b, int c, int d) { printf("%d%d%d%d\n", a, b, c, d); };
    auto many = +[](int a, int, int, int, int, int, int g) { printf("%d%d\n", a, g); };
    for (int count : {4, 7}) {
        getcontext(&fiber);
        fiber.uc_stack = {stack, 0, sizeof stack};
        fiber.uc_link = &home;
        makecontext(&fiber, count == 4 ? (void (*)())few : (void (*)())many, count, 1, 2, 3, 4, 5, 6, 7);
        swapcontext(&home, &fiber);
    }
}

static pthread_t spawn(void *(*work)(void *)) {
    pthread_t thread;
    int before = started;
    pthread_create(&thread, nullptr, work, nullptr);
    while (started == before) usleep(100);
    return thread;
}

static void threads() {
    pthread_t cancelled = spawn([](void *) -> void * {
        descend(20, [] { for (started++;;) pause(); });
        return nullptr;
    });
    pthread_cancel(cancelled);
    pthread_join(cancelled, nullptr);
    pthread_join(spawn([](void *) -> void * { return reuse_stack(), started++, nullptr; }), nullptr);
    thrd_t plain;
    thrd_create(&plain, [](void *) { return free(malloc(5)), 0; }, nullptr);
    thrd_join(plain, nullptr);

    // These two are still at work at the end, and only they know of their blocks.
    spawn([](void *) -> void * {
        sigset_t all;
        sigfillset(&all);
        pthread_sigmask(SIG_BLOCK, &all, nullptr);
        void *held = malloc(7);
        started++;
        poll(nullptr, 0, -1);
        _exit(3);
        return held;
    });
    spawn([](void *) -> void * {
        started++;
        for (void *volatile held = nullptr;; held = realloc(held, 40000)) free(malloc(9));
    });
}

static void processes() {
    for (int round = 0; round < 10; round++) {
        pid_t child = fork();
        if (!child) free(malloc(50000)), _exit(round);
        int status;
        waitpid(child, &status, 0);
        printf("%d", WEXITSTATUS(status));
    }
    if (!vfork()) descend(20, [] { execl("/bin/true", "true", nullptr); });
    wait(nullptr);
    reuse_stack();
}

static void library() {
    char exact[3] = {'a', 'b', 'c'}, word[4], *end;
    int count;
    errno = EDOM;
    free(malloc(1 << 20));
    printf(" %d %.3s %.*s %s %d\n", errno, exact, 2, exact, (char *)nullptr, strncmp(exact, "abc", 3));
    printf("%2$.*3$s %1$.1Lf\n", 1.5L, exact, 3);
    printf("%d %d\n", strcmp("ab", "az") < 0, (int)((char *)memchr(exact, 'b', 99) - exact));
    printf("%d\n", snprintf(word, sizeof word, "%s", "too long"));
    printf("%d\n", sscanf("]ab 7", "%3[]a-z] %d", word, &count));
    printf("%ld %s %d\n", strtol("12x", &end, 10), word, count);
    printf("%s %d\n", end, dlerror() == nullptr);

    Right *part = new Both;
    printf("%d\n", part->base + part->right + static_cast<Both *>(part)->left);
    delete part;
    delete new Shared;
    delete[] new Wide[3];
    // The only pointer to this block is in the program's own mapping.
    *(void **)mmap(nullptr, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) = malloc(11);
}

int main() {
    jumps();
    threads();
    processes();
    fibers();
    fiber_arguments();
    library();
}
