// An index past a size, and a view of a temporary, with libc++.
// expect: heap-buffer-overflow or stack-use-after-scope
// modes: memcheck
// builds: clang -O0
// flags: -stdlib=libc++
#include <deque>
#include <string>
#include <string_view>
#include <vector>

int main(int argc, char **) {
    std::vector<int> ids{1, 2, 3};
    ids.pop_back();
    int sum = ids[1 + argc]; // BUG
    std::deque<int> queue{1, 2, 3};
    queue.pop_back();
    sum += queue[1 + argc]; // BUG
    std::string_view path = std::string("/") + "tmp";
    return sum + path[1] == 0; // BUG
}
