// Room on the stack is used to its last byte, in all the ways that it is made.
// expect: clean
// modes: sgcheck
// builds: gcc -O2, gcc -Os, gcc -O3 -fstack-clash-protection, clang -O2, clang -O3 -fstack-clash-protection
#include <alloca.h>
#include <stdio.h>
#include <string.h>

#define NOINLINE __attribute__((noinline))

struct node { struct node *next; int size; char text[]; };

NOINLINE int fill(char *out, long size) {
    for (long at = 0; at < size; at++) ((volatile char *)out)[at] = 1;
    return out[size - 1];
}

NOINLINE int many(int a, int b, int c, int d, int e, int f, char *g, long h) { return a + b + c + d + e + f + fill(g, h); }

NOINLINE int rounded_by_hand(long size) {
    char block[(size + 15) & ~15];
    return fill(block, sizeof block) + fill(alloca((size + 15) & ~15), sizeof block);
}

NOINLINE int neighbours(long size) {
    char first[size];
    long second[size];
    _Alignas(64) char third[size];
    for (long at = size; at-- > 0;) second[at] = first[at] = third[at] = at;
    return many(1, 2, 3, 4, 5, 6, first, size) + fill((char *)second, sizeof second) + fill(third, size);
}

NOINLINE int growing(long size) {
    int sum = 0;
    for (long now = 1; now <= size; now += 1 + now / 4) {
        short row[now][3];
        sum += fill((char *)row, sizeof row);
    }
    return sum;
}

NOINLINE int chain(int count) {
    struct node *list = NULL;
    int sum = 0;
    for (int size = 1; size <= count % 50; size++) {
        struct node *node = alloca(sizeof *node + size);
        node->next = list, node->size = size, list = node;
    }
    for (; list; list = list->next) sum += fill(list->text, list->size);
    return sum;
}

NOINLINE int nested(int size) {
    char own[size];
    return (size % 7 ? nested(size + 1) : 0) + fill(own, size);
}

int main(void) {
    int sum = 0;
    for (int size = 1; size < 10000; size += 1 + size / 8)
        sum += rounded_by_hand(size) + neighbours(size) + growing(size) + chain(size) + nested(size);
    printf("%d\n", sum);
}
