// Each replaced string function answers as the real one, at every length and next to a guard zone.
// expect: clean
// modes: memcheck addrcheck sgcheck
// builds: gcc -O0
// flags: -fno-builtin
#define _GNU_SOURCE
#include <locale.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <wchar.h>

static unsigned long total;
#define NOTE(value) (total = total * 31 + (value))
static void SIGN(int value) { NOTE((value > 0) - (value < 0)); }
static void PLACE(const void *found, const void *start) { NOTE(found ? (char *)found - (char *)start : -1); }

int main(void) {
    setlocale(LC_ALL, "C.UTF-8");
    srand(1);
    for (int round = 0; round < 4000; round++) {
        size_t length = rand() % 70, other = rand() % 70, limit = rand() % 80;
        char *a = malloc(length + 1), *b = malloc(other + 1), *to = malloc(240), sought = "abA\xe9"[rand() % 5];
        wchar_t *wide = malloc(4 * length + 4), wide_to[160];
        for (size_t at = 0; at <= length; at++)
            wide[at] = a[at] = at < length ? "aaaaaaabA\xe9"[rand() % 10] : 0;
        for (size_t at = 0; at <= other; at++)
            b[at] = at == other ? 0 : at < length && rand() % 30 ? a[at] : 'B';
        size_t common = length < other ? length : other;
        NOTE(strlen(a)), NOTE(strnlen(a, limit)), NOTE(strspn(a, "ab")), NOTE(strcspn(a, "bA"));
        SIGN(strcmp(a, b)), SIGN(strncmp(a, b, limit)), SIGN(memcmp(a, b, common));
        SIGN(strcasecmp(a, b)), SIGN(strncasecmp(a, b, limit));
        PLACE(strchr(a, sought), a), PLACE(strrchr(a, sought), a), PLACE(strchrnul(a, sought), a);
        PLACE(memchr(a, sought, length), a), PLACE(memrchr(a, sought, length), a), PLACE(rawmemchr(a, 0), a);
        PLACE(strstr(a, b + other - other % 4), a), PLACE(strpbrk(a, "bA"), a);
        PLACE(stpncpy(memset(to, 0, 240), a, limit), to), PLACE(strncat(strcat(to, b), a, limit), to), NOTE(strlen(to));
        PLACE(stpcpy(to, b), to), PLACE(mempcpy(to, a, length), to), NOTE(strlen(memmove(to + 1, to, 200)));
        NOTE(wcslen(wide)), NOTE(wcsnlen(wide, limit)), PLACE(wcschr(wide, sought), wide), PLACE(wcsrchr(wide, sought), wide);
        wcsncat(wcscpy(wmemset(wide_to, 7, 160), wide), wide, limit), wide_to[rand() % 80] = rand() % 200 - 100;
        SIGN(wcscmp(wide, wide_to)), SIGN(wcsncmp(wide, wide_to, limit)), SIGN(wmemcmp(wide, wide_to, length));
        PLACE(wmemchr(wide, sought, length), wide);
        free(a), free(b), free(to), free(wide);
    }
    printf("%lu\n", total);
}
