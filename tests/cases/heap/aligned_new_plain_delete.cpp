// A block from the aligned operator goes to the plain one.
// expect: alloc-dealloc-mismatch
// modes: memcheck addrcheck sgcheck
// builds: gcc -O0

#include <new>

int main() {
    void *line = operator new(128, std::align_val_t(64));
    operator delete(line); // BUG
}
