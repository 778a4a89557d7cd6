// Two threads make, at the same moment, library calls that need no lock. With an argument, they also race on `total`.
#include <atomic>
#include <cstdio>
#include <iomanip>
#include <iostream>
#include <sstream>
#include <thread>

static int total;

template <class Work> static void in_two_threads(Work work) {
    std::atomic<int> arrived{0};
    auto run = [&](int seat) {
        for (arrived++; arrived < 2;) {}
        work(seat);
    };
    std::thread first(run, 0), second(run, 1);
    first.join(), second.join();
}

int main(int count, char **) {
    for (const std::locale &locale : {std::locale::classic(), std::locale("C.UTF-8")}) {
        in_two_threads([&](int) { std::use_facet<std::ctype<char>>(locale).narrow('x', 0); });
        in_two_threads([&](int) {
            std::stringstream text;
            text.imbue(locale);
            double number;
            text << std::setw(8) << 1.5 << ' ' << std::put_money(12) << std::endl;
            text >> number;
        });
    }
    in_two_threads([](int) {
        std::string word;
        std::cin >> word;
        std::cerr << word << 0 << &total << std::endl;
        std::fflush(nullptr);
    });
    in_two_threads([&](int seat) {
        if (count > 1 && seat == 0) total = 1;
        std::this_thread::sleep_for(std::chrono::milliseconds(100 * seat));
        std::cout << "printing orders nothing\n";
        if (count > 1 && seat == 1) total = 2;
    });
}
