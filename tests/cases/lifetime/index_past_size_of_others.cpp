// Each kind of container is asked for an element that it does not have, where memory is there all the same.
// expect: heap-buffer-overflow or stack-buffer-overflow
// modes: memcheck
// builds: gcc -O0, clang -O0
// flags: -std=gnu++20
#include <deque>
#include <span>
#include <string>
#include <vector>

int main(int argc, char **) {
    std::deque<long> queue{1, 2, 3};
    queue.pop_back();
    long sum = queue[1 + argc]; // BUG
    std::string name = "a long name";
    name.resize(2);
    sum += name[3 + argc]; // BUG
    int values[6] = {};
    std::span<int> first(values, 3);
    sum += first[2 + argc]; // BUG
    std::vector<int> ids{1, 2};
    ids.clear();
    sum += ids.front(); // BUG
    return sum == 0;
}
