// Each scene races on `total`, or makes one other mistake, unless its name begins with "right".
#include <atomic>
#include <condition_variable>
#include <csignal>
#include <cstring>
#include <fcntl.h>
#include <functional>
#include <map>
#include <mutex>
#include <netinet/in.h>
#include <poll.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <thread>
#include <unistd.h>
#include <vector>

long total, parts[16];

struct Link { int in, out; };

static Link make_link(const char *kind) {
    int ends[2];
    if (strstr(kind, "pipe")) return pipe(ends), Link{ends[0], ends[1]};
    if (strstr(kind, "pair")) return socketpair(AF_UNIX, SOCK_STREAM, 0, ends), Link{ends[0], dup(ends[1])};
    if (strstr(kind, "event")) return ends[0] = eventfd(0, 0), Link{ends[0], dup(ends[0])};
    sockaddr_in address{AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
    socklen_t length = sizeof address;
    int listener = socket(AF_INET, SOCK_STREAM, 0), out = socket(AF_INET, SOCK_STREAM, 0);
    bind(listener, (sockaddr *)&address, length), listen(listener, 1), getsockname(listener, (sockaddr *)&address, &length);
    connect(out, (sockaddr *)&address, length);
    return {accept(listener, nullptr, nullptr), out};
}

static void send_through(Link link) { eventfd_write(link.out, 1); }

static void await(const char *how, Link link) {
    eventfd_t value;
    epoll_event event{EPOLLIN, {.u64 = 7}};
    pollfd wanted{link.in, POLLIN};
    if (strstr(how, "epoll")) {
        int watcher = epoll_create1(0);
        epoll_ctl(watcher, EPOLL_CTL_ADD, link.in, &event), epoll_wait(watcher, &event, 1, -1);
    } else if (strstr(how, "poll")) {
        poll(&wanted, 1, -1);
    } else {
        eventfd_read(link.in, &value);
    }
}

// The second waits for the first in a way that orders nothing.
static void in_turn(std::function<void()> first, std::function<void()> second) {
    std::thread other(first);
    usleep(300000);
    second(), other.join();
}

static void throw_and_catch() {
    try { throw 1; } catch (int) {}
}

__attribute__((noinline)) static void nest(int outer) {
    std::mutex locks[2];
    std::lock_guard<std::mutex> first(locks[outer]), second(locks[!outer]);
}

__attribute__((noinline)) static void add_to(long &sum) { sum += 1; }

// The waiter ends the condition, which is safe only if the signal is sent under the mutex.
static void signal_last_waiter(bool holds_mutex) {
    static std::mutex guard;
    static bool is_done;
    auto *changed = new std::condition_variable;
    in_turn([=] {
        std::unique_lock<std::mutex> lock(guard);
        changed->wait(lock, [] { return is_done; });
        lock.unlock(), usleep(100000), delete changed;
    }, [=] {
        std::unique_lock<std::mutex> lock(guard);
        is_done = true;
        if (!holds_mutex) lock.unlock();
        changed->notify_one();
    });
}

static void free_flag(void (*raise_flag)(std::atomic<int> *)) {
    auto *flag = new std::atomic<int>(0);
    std::thread other(raise_flag, flag);
    while (!flag->load(std::memory_order_acquire)) sched_yield();
    delete flag, other.join();
}

static void *idle(void *unused) { return unused; }

#define SCENE(name) if (!strcmp(words[1], name))

int main(int, char **words) {
    const char *scene = words[1];
    if (strstr(scene, "link")) {
        Link used = make_link(scene), awaited = strstr(scene, "right") ? used : make_link(scene);
        if (awaited.in != used.in) send_through(awaited);
        in_turn([&] { total++, send_through(used); }, [&] { await(scene, awaited), total++; });
    }
    SCENE("signals") {
        signal(SIGUSR1, SIG_IGN), signal(SIGUSR2, [](int) {});
        in_turn([] { total++, kill(getpid(), SIGUSR1); }, [] { raise(SIGUSR2), total++; });
    }
    SCENE("throw") in_turn([] { total++, throw_and_catch(); }, [] { throw_and_catch(), total++; });
    int source = open("/dev/zero", O_RDWR), target = open("/dev/null", O_RDWR);
    SCENE("dup2-close") in_turn([&] { dup2(source, target); }, [&] { close(target); });
    SCENE("close-dup2") in_turn([&] { close(target); }, [&] { dup2(source, target); });
    SCENE("dup2-unused-close") in_turn([&] { dup2(source, 100); }, [] { close(100); });
    SCENE("right-dup2") in_turn([&] { dup2(source, target); }, [&] { write(target, "", 1); }), close(target);
    SCENE("right-reused-number") {
        in_turn([&] { dup2(source, target), close(target); }, [&] {
            int own = make_link("pipe").in;
            dup2(source, own), close(own);
        });
    }
    SCENE("right-childs-dup2") {
        in_turn([&] { close(target); }, [&] {
            if (vfork() == 0) dup2(source, target), _exit(0);
            if (fork() == 0) dup2(source, target), _exit(0);
            wait(nullptr), wait(nullptr);
        });
    }
    SCENE("right-stack-locks") nest(0), nest(1);
    SCENE("far-after-free") {
        char *volatile block = new char[50000];
        in_turn([&] { delete[] block; }, [&] { block[40000] = 1; });
    }
    // The one reader that nothing has waited for is the first of many.
    SCENE("readers") {
        std::thread early([] { parts[0] = total; });
        usleep(300000);
        std::vector<std::thread> others;
        for (int at = 1; at < 16; at++) others.emplace_back([at] { parts[at] = total; });
        for (std::thread &other : others) other.join();
        total = 1, early.join();
    }
    SCENE("walk") in_turn([] { for (long &part : parts) *(volatile long *)&part = 1; }, [] { add_to(parts[11]); });
    SCENE("two-bugs") {
        in_turn([] {
            parts[0] = 1;
            add_to(parts[1]);
        }, [] { for (int at = 0; at < 2; at++) parts[at] = 2; });
    }
    SCENE("deep") {
        std::map<int, std::vector<std::vector<int>>> table{{1, {{1}}}}, copy;
        int &cell = table[1][0][0];
        in_turn([&] { copy = table; }, [&] { cell = 2; });
    }
    SCENE("joined-twice") {
        pthread_t thread;
        pthread_create(&thread, nullptr, [](void *unused) { return unused; }, nullptr);
        pthread_join(thread, nullptr), pthread_tryjoin_np(thread, nullptr);
    }
    SCENE("late-signal") signal_last_waiter(false);
    SCENE("right-signal") signal_last_waiter(true);
    SCENE("relaxed-free") free_flag([](std::atomic<int> *flag) {
        __atomic_store_n((int *)flag, 1, __ATOMIC_RELAXED);
    });
    SCENE("right-released-free") free_flag([](std::atomic<int> *flag) {
        __atomic_store_n((int *)flag, 1, __ATOMIC_RELEASE);
    });
    pthread_t worker;
    SCENE("unjoined") {
        for (int round = 0; round < 3; round++) pthread_create(&worker, nullptr, idle, nullptr);
        usleep(500000);
    }
    SCENE("right-detached") {
        pthread_attr_t detached;
        pthread_attr_init(&detached), pthread_attr_setdetachstate(&detached, PTHREAD_CREATE_DETACHED);
        pthread_create(&worker, &detached, idle, nullptr);
        pthread_create(&worker, nullptr, [](void *unused) { return pthread_detach(pthread_self()), unused; }, nullptr);
        std::thread(idle, nullptr).detach(), usleep(300000);
    }
    SCENE("right-many-locks") {
        std::vector<std::mutex> stripes(5000);
        std::thread([&] {
            for (std::mutex &stripe : stripes) stripe.lock();
            for (std::mutex &stripe : stripes) stripe.unlock();
        }).join();
    }
}
