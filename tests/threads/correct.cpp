// The C++ library's ways of ordering threads, used correctly.
#include <atomic>
#include <barrier>
#include <future>
#include <iostream>
#include <latch>
#include <semaphore>
#include <shared_mutex>
#include <sstream>
#include <vector>

int main() {
    long data = 0, votes[3] = {}, seen[3] = {};
    std::atomic<int> turn{0};
    std::barrier round(3);
    std::latch started(3);
    std::binary_semaphore token(1);
    std::shared_mutex shared;
    std::once_flag once;
    std::string greeting;
    auto work = [&](int seat) {
        std::call_once(once, [&] { greeting = std::string(40, 'x'); });
        votes[seat] = greeting.size();
        started.arrive_and_wait();
        seen[seat] = votes[(seat + 1) % 3];
        round.arrive_and_wait();
        votes[seat] = 0;
        for (int now; (now = turn.load(std::memory_order_acquire)) != seat;) turn.wait(now);
        data++;
        turn.store(seat + 1, std::memory_order_release);
        turn.notify_all();
        round.arrive_and_wait();
        // The `acquire` of libstdc++ 12 can sleep for ever (GCC bug 104928).
        while (!token.try_acquire()) std::this_thread::yield();
        data++, token.release();
        round.arrive_and_wait();
        { std::shared_lock reading(shared); seen[seat] += data > 0; }
        { std::unique_lock writing(shared); data++; }
        std::ostringstream text;
        try { throw std::runtime_error(greeting); } catch (std::exception &error) { text << error.what() << 1.5; }
        return text.str();
    };
    std::vector<std::future<std::string>> results;
    for (int seat = 0; seat < 3; seat++) results.push_back(std::async(std::launch::async, work, seat));
    for (auto &result : results) std::cout << result.get().size() << '\n';
    std::cout << data << ' ' << seen[0] << '\n';
}
