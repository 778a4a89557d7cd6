// Each argument chooses one bug. The comment on its line gives the kind, or else the check, of the first finding.
#define _GNU_SOURCE
#include <limits.h>
#include <pthread.h>
#include <sanitizer/asan_interface.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <unistd.h>
#include <wchar.h>

#define BUG(name) if (is(#name))
static const char *chosen;
static bool is(const char *name) { return strcmp(name, chosen) == 0; }

static volatile int zero, nine = 9, most = INT_MAX;
static volatile long sink;
static const char *volatile text = "nine long";
static char global[8];
static void *lose(void *unused) { return sink = (long)malloc(24), sink = 0, unused; } // lost
__attribute__((noinline, returns_nonnull)) static char *never_null(char *p) { return p; } // null_return

int main(int argc, char **argv) {
    chosen = argv[1];
    char local[8] = "", *block = calloc(8, 1), *volatile freed = strdup("gone"), *volatile null = NULL;
    char *volatile unterminated = memset(malloc(4), 'x', 4), *volatile hidden = block;
    int ends[2];
    free(freed);
    if (socketpair(AF_UNIX, SOCK_STREAM, 0, ends) || write(ends[1], text, 9) != 9) return 2;

    BUG(strcpy) strcpy(local, text); // stack-buffer-overflow
    BUG(stpcpy) sink = (long)stpcpy(global, text); // global-buffer-overflow
    BUG(strncpy) strncpy(block, text, nine); // heap-buffer-overflow
    BUG(strcat) strcat(local, text); // stack-buffer-overflow
    BUG(memcpy) memcpy(local, text, nine); // stack-buffer-overflow
    BUG(memset) memset(hidden, 0, zero - 1); // negative-size-param
    BUG(memcmp) sink = memcmp(hidden, text, nine); // heap-buffer-overflow
    BUG(overlap) memcpy(hidden, hidden + 1, nine / 2); // overlap
    BUG(strlen) sink = strlen(unterminated); // heap-buffer-overflow
    BUG(strcmp) sink = strcmp(freed, text); // heap-use-after-free
    BUG(strtol) sink = strtol(freed, NULL, 10); // heap-use-after-free
    BUG(wcscpy) wcscpy((wchar_t *)hidden, L"ab"); // heap-buffer-overflow
    BUG(printf) printf("%f %Lf %*d %s\n", 1.0, 2.0L, 3, 4, freed); // heap-use-after-free
    BUG(numbered) printf("%2$s %1$f\n", 1.0, freed); // heap-use-after-free
    BUG(sprintf) sprintf(local, "<%s>", text); // stack-buffer-overflow
    BUG(snprintf) snprintf(hidden, nine, "<%s>", text); // heap-buffer-overflow
    BUG(swprintf) swprintf((wchar_t *)hidden, nine, L"%ls", L"ab"); // heap-buffer-overflow
    BUG(fwprintf) fwprintf(stdout, L"\u00e9%d %ls\n", 1, (wchar_t *)freed); // heap-use-after-free
    BUG(sscanf) sscanf("1 overflowing", "%*d %s", hidden); // heap-buffer-overflow
    BUG(read) sink = read(ends[0], local, nine); // stack-buffer-overflow
    BUG(readv) sink = readv(ends[0], &(struct iovec){hidden, 9}, 1); // heap-buffer-overflow
    BUG(fwrite) fwrite(freed, 1, nine / 4, stdout); // heap-use-after-free
    BUG(mutex) pthread_mutex_lock((pthread_mutex_t *)freed); // heap-use-after-free
    BUG(poison) __asan_poison_memory_region(block, 8), sink = hidden[zero]; // use-after-poison
    BUG(container) __sanitizer_annotate_contiguous_container(block, block + 8, block + 8, block), sink = hidden[zero]; // container-overflow
    BUG(free_global) free(hidden = global); // bad-free
    BUG(calloc) sink = (long)calloc(SIZE_MAX / 2 + zero, nine); // bad-allocation
    BUG(wild) sink = *(volatile char *)(0x100000000 + zero); // wild-access
    BUG(add) sink = most + nine; // signed-integer-overflow
    BUG(negate) sink = -(-most - 1); // signed-integer-overflow
    BUG(divide) sink = nine / zero; // integer-divide-by-zero
    BUG(shift) sink = most << nine; // shift-base
    BUG(vla) { char empty[zero]; sink = (long)empty; } // vla-bound
    BUG(truth) sink = *(bool *)unterminated; // bool
    BUG(builtin) sink = __builtin_ctz(zero); // builtin
    BUG(pointer) sink = (long)(hidden + (LONG_MIN + zero)); // pointer-overflow
    BUG(nonnull) sink = memcmp(null, text, zero); // nonnull-attribute
    BUG(cast) sink = (int)(1e30 + zero); // float-cast-overflow
    BUG(unreachable) __builtin_unreachable(); // unreachable
    if (is("null_return")) sink = (long)never_null(null);
    if (is("thread_leak")) {
        pthread_t thread;
        pthread_create(&thread, NULL, lose, NULL);
        pthread_join(thread, NULL);
    }
    free(block);
    free(unterminated);
    return 0;
}
