// A pointer in memory is replaced by a copy with the same address, which belongs to a neighbour or to a later frame.
// expect: clean
// modes: sgcheck
// builds: gcc -O2, gcc -Os, clang -O2
#include <stdio.h>
#include <string.h>

#define NOINLINE __attribute__((noinline, weak))

char *cursor, left[32], right[32];
volatile size_t width = sizeof cursor, size = 32;

NOINLINE void point_at(char *place, long offset) { cursor = place + offset; }
NOINLINE void touch(long offset) { cursor[offset] = 1; }

NOINLINE void copy_in(char *place, long offset) {
    volatile size_t scrambled = ~(size_t)(place + offset);
    size_t pointer = ~scrambled;
    memcpy(&cursor, &pointer, width);
}

NOINLINE void both_ways(char *one, char *other) {
    point_at(one, 0), touch(0);
    point_at(one, size), copy_in(other, 0), touch(size - 1);
    point_at(one, 0), copy_in(other, size), touch(-1);
}

NOINLINE void small_frame(void) {
    char text[16];
    point_at(text, 0), touch(15);
}

NOINLINE void large_frame(void) {
    char text[256];
    size_t old = (size_t)cursor - (size_t)text;
    copy_in(text, old < sizeof text ? old : 0), touch(old < sizeof text ? -old : 0);
}

int main(void) {
    char first[32], second[32];
    both_ways(first, second), both_ways(second, first), both_ways(left, right), both_ways(right, left);
    small_frame(), large_frame();
    puts("done");
}
