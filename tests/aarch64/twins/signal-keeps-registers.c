// Every register and flag survives a system call, and a handler that clears them all.
#include "t.h"

#define EACH_VECTOR ".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31\n"
#define EACH_GENERAL ".irp n, 3,4,5,6,7,9,10,11,12,13,14,15,16,17,18\n"

typedef struct {
    u64 vectors[64], general[19], flags;
} State;

HIDDEN void clear(int, siginfo_t *, void *), across_signal(State *before, State *after);
__asm__(".text; clear:\n" EACH_VECTOR "movi v\\n\\().16b, 0\n.endr\n" EACH_GENERAL "mov x\\n, 0\n.endr\n"
        "msr nzcv, xzr; ret\n"
        "across_signal: sub sp, sp, 144\n.irp n, 8,9,10,11,12,13,14,15\nstr d\\n, [sp, 8 * \\n]\n.endr\n"
        "mov x2, x1\n" EACH_VECTOR "ldr q\\n, [x0, 16 * \\n]\n.endr\n" EACH_GENERAL "ldr x\\n, [x0, 512 + 8 * \\n]\n.endr\n"
        "ldr x1, [x0, 664]; msr nzcv, x1\n"
        "mov x8, 172; svc 0; mov x1, 10; mov x8, 129; svc 0\n" // kill(getpid(), SIGUSR1)
        EACH_VECTOR "str q\\n, [x2, 16 * \\n]\n.endr\n" EACH_GENERAL "str x\\n, [x2, 512 + 8 * \\n]\n.endr\n"
        "mrs x1, nzcv; str x1, [x2, 664]\n"
        ".irp n, 8,9,10,11,12,13,14,15\nldr d\\n, [sp, 8 * \\n]\n.endr\nadd sp, sp, 144; ret");

int main(void) {
    static State before, after;
    on(SIGUSR1, clear, 0);
    for (u64 round = 0; round < 64; round++) {
        for (int i = 0; i < 64; i++) before.vectors[i] = mix(round, i);
        for (int i = 3; i < 19; i++) before.general[i] = i == 8 ? 0 : mix(i, ~round);
        before.flags = round % 16 << 28;
        across_signal(&before, &after);
        CHECK(memcmp(&before, &after, sizeof before) == 0);
    }
    return done();
}
