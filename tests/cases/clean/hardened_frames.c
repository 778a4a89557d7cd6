// Arrays end right at the canary, the saved registers and the frame pointer, which the compiler's own code then reads.
// expect: clean
// modes: memcheck
// builds: gcc -O0, clang -O0
// flags: -fstack-protector-strong -fstack-clash-protection -fcf-protection
#include <alloca.h>
#include <stdio.h>
#include <string.h>

static long first(const void *values) { return *(const char *)values; }

#define ARRAY_OF(type, count) \
    static long type##_##count(void) { type values[count] = {count}; return first(values) + first(values); }
ARRAY_OF(char, 7) ARRAY_OF(char, 8) ARRAY_OF(int, 2) ARRAY_OF(int, 6) ARRAY_OF(long, 1) ARRAY_OF(long, 2) ARRAY_OF(long, 3)

__attribute__((no_stack_protector)) static long callers(void) {
    void *found[2] = {__builtin_return_address(0), __builtin_frame_address(1)};
    return found[0] != found[1];
}

static long rooms(int size) {
    char *text = alloca(size), large[40960];
    long values[size];
    for (int at = 0; at < size; at++) text[at] = values[at] = large[at] = 1;
    return first(text) + first(values) + first(large) + first(memset(alloca(20), 1, 20));
}

int main(void) {
    printf("%ld\n", char_7() + char_8() + int_2() + int_6() + long_1() + long_2() + long_3() + callers());
    printf("%ld\n", rooms(1) + rooms(16) + rooms(4096) + rooms(10001));
}
