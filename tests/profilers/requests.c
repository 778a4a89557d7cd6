// `spin(n)` runs 2 * n + 1 instructions.
#include <valgrind/callgrind.h>

void spin(long);
__asm__(".type spin, @function\nspin: 1: dec %rdi; jnz 1b; ret\n.size spin, . - spin");
// Older sets of headers have no cachegrind.h.
#define CACHEGRIND(number) VALGRIND_DO_CLIENT_REQUEST_STMT(VG_USERREQ_TOOL_BASE('C', 'G') + number, 0, 0, 0, 0, 0)

int main(void) {
    spin(1);
    CACHEGRIND(0);
    CALLGRIND_START_INSTRUMENTATION;
    spin(10);
    CALLGRIND_ZERO_STATS;
    spin(100);
    CALLGRIND_DUMP_STATS_AT("first");
    spin(1000);
    CALLGRIND_TOGGLE_COLLECT;
    spin(10000);
    CALLGRIND_TOGGLE_COLLECT;
    CALLGRIND_STOP_INSTRUMENTATION;
    CACHEGRIND(1);
    spin(100000);
}
