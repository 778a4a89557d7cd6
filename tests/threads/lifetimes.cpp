// Objects whose construction and destruction look like mistakes, and are none.
#include <atomic>
#include <cstdio>
#include <mutex>
#include <thread>

// Each call has new locks at the same addresses.
__attribute__((noinline)) static void nest(int outer) {
    std::mutex locks[2];
    std::lock_guard<std::mutex> first(locks[outer]), second(locks[!outer]);
}

struct Task {
    virtual void step() {}
    virtual ~Task() = default;
};

// Its destructor sets the object's class, to what it is already, while the thread still calls `step`.
struct Looping : Task {
    std::atomic<bool> stops{false};
    std::thread thread;
    void step() override { std::this_thread::yield(); }
    ~Looping() override { stops = true, thread.join(); }
};

int main() {
    std::thread([] { nest(0), nest(1); }).join();

    Looping *looping = new Looping;
    Task *volatile task = looping;
    looping->thread = std::thread([&] {
        do task->step();
        while (!looping->stops);
    });
    delete task;
    std::puts("done");
}
