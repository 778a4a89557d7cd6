// The functions that tools watch or replace give their own results, with one thread and with more.
// tools: none memcheck addrcheck helgrind drd massif dhat cachegrind callgrind
// cc: gcc -fno-builtin
#include "t.h"
#include <stdarg.h>
#include <wchar.h>

#define FLOATS 0.5, 1.25, -2.75, 3e10, 4e-10, 5.5, 6.5, 7.5, 8.5, 9.5L
#define FORMAT "%g %g %g %g %g %g %g %g %g %Lg"

int __sprintf_chk(char *, int, size_t, const char *, ...);
int __snprintf_chk(char *, size_t, int, size_t, const char *, ...);

static void print_list(char *text, size_t size, const char *format, ...) {
    va_list list;
    va_start(list, format);
    vsnprintf(text, size, format, list);
    va_end(list);
}

static int by_value(const void *one, const void *other) {
    return (*(const double *)one > *(const double *)other) - (*(const double *)one < *(const double *)other);
}

static void *call_them(void *argument) {
    char text[200], *made;
    wchar_t wide[200];
    double numbers[3];
    sprintf(text, FORMAT, FLOATS), SAY("%s", text);
    snprintf(text, sizeof text, FORMAT, FLOATS), SAY("%s", text);
    __sprintf_chk(text, 1, sizeof text, FORMAT, FLOATS), SAY("%s", text);
    __snprintf_chk(text, 20, 1, sizeof text, FORMAT, FLOATS), SAY("%s", text);
    print_list(text, sizeof text, FORMAT, FLOATS), SAY("%s", text);
    swprintf(wide, 200, L"" FORMAT, FLOATS), SAY("%ls", wide);
    CHECK(asprintf(&made, FORMAT, FLOATS) > 0 && strcmp(made, text) == 0);
    CHECK(sscanf(made, "%lf %lf %lf", numbers, numbers + 1, numbers + 2) == 3);
    qsort(numbers, 3, sizeof *numbers, by_value);
    SAY("%g %g %g %g", numbers[0], numbers[1], numbers[2], strtod(strrchr(made, ' '), NULL));
    free(made);
    return argument;
}

int main(void) {
    call_them(NULL);
    join(spawn(call_them, 0));
    call_them(NULL);
    return done();
}
