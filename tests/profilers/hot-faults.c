// Hot, branchy and recursive code, which now and then faults in the middle of its usual way.
#include <signal.h>
#include <sys/mman.h>

static volatile long *page, sink;

static void open_page(int signal) { mprotect((void *)page, 1, PROT_READ | PROT_WRITE); }

__attribute__((noinline)) static long walk(long round, int depth) {
    long sum = 0;
    if (round % 11 == 0) sink = 1;
    if (round % 13 == 0) sink = 2;
    sum += *page;
    if (round % 17 == 0) sink = 3;
    if (depth > 0) sum += walk(round + 1, depth - 1), sink = sum;
    if (round % 19 == 0) sink = 4;
    return sum + *page;
}

int main(void) {
    page = mmap(0, 1, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    signal(SIGSEGV, open_page);
    for (long round = 0; round < 3000; round++) {
        if (round % 23 == 0) mprotect((void *)page, 1, PROT_NONE);
        sink = walk(round, round % 3);
    }
}
