// The index is past the vector's size, but within its capacity, and the old value is still there.
// expect: heap-buffer-overflow
// modes: memcheck sgcheck
// builds: gcc -O0, clang -O0
#include <cstdio>
#include <vector>

int main() {
    std::vector<int> ids{1, 2, 3, 4};
    ids.pop_back();
    std::printf("%d\n", ids[ids.size()]); // BUG
}
