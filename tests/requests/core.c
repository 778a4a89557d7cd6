// Wrapping, printing, calls and registered stacks. Valgrind and Vakt must print the same.
#include <stdio.h>
#include <stdlib.h>
#include <ucontext.h>
#include <valgrind/memcheck.h>

__attribute__((noinline)) int factorial(int n) { return n < 2 ? 1 : n * factorial(n - 1); }

int I_WRAP_SONAME_FNNAME_ZU(NONE, factorial)(int n) {
    OrigFn original;
    int result;
    VALGRIND_GET_ORIG_FN(original);
    CALL_FN_W_W(result, original, n);
    printf("factorial(%d) = %d\n", n, result);
    return result;
}

long I_WRAP_SONAME_FNNAME_ZZ(libcZdsoZa, atol)(const char *text) {
    OrigFn original;
    long result;
    VALGRIND_GET_ORIG_FN(original);
    CALL_FN_W_W(result, original, text);
    return result + 1;
}

static long add(long thread, long a, long b) { return 100 * thread + a + b; }

static ucontext_t outer, inner;

static void fiber(void) {
    volatile int local = 7;
    swapcontext(&inner, &outer);
    if (local == 7) puts("the fiber kept its local");
}

int main(void) {
    factorial(3);
    long (*volatile parse)(const char *) = atol;
    printf("atol: %ld\n", parse("41"));
    printf("call: %ld\n", (long)VALGRIND_NON_SIMD_CALL2(add, 20, 3));
    VALGRIND_PRINTF("%d %5s|%-4u|%04x %lld %c%% %s %d", -3, "ab", 7u, 255, 1ll << 40, 'z', "seventh", 8);
    VALGRIND_PRINTF(" more\n");
    char place[64] = "";
    VALGRIND_MAP_IP_TO_SRCLOC(factorial, place);
    puts(place);

    char stack[32768];
    int id = VALGRIND_STACK_REGISTER(stack, stack + sizeof stack - 1);
    getcontext(&inner);
    inner.uc_stack = (stack_t){.ss_sp = stack, .ss_size = sizeof stack};
    inner.uc_link = &outer;
    makecontext(&inner, fiber, 0);
    swapcontext(&outer, &inner);
    swapcontext(&outer, &inner);
    VALGRIND_STACK_DEREGISTER(id);

    char *named = malloc(8);
    int handle = VALGRIND_CREATE_BLOCK(named, 8, "ticket");
    VALGRIND_MAKE_MEM_NOACCESS(named, 8);
    VALGRIND_DISABLE_ERROR_REPORTING;
    named[1] = 0;
    VALGRIND_ENABLE_ERROR_REPORTING;
    named[2] = 0;
    printf("discard: %d", (int)VALGRIND_DISCARD(handle));
    printf(" %d\n", (int)VALGRIND_DISCARD(handle));
    printf("monitor: %d\n", (int)VALGRIND_MONITOR_COMMAND("v.info n_errs_found"));
    free(named);
    return 0;
}
