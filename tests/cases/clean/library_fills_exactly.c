// The C library fills variables to their last byte, cuts texts short, fails, or is left by a jump.
// expect: clean
// modes: memcheck sgcheck compiled
// builds: gcc -O0, clang -O0
#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <wchar.h>

static char shared[6];
static jmp_buf out;

static int give_up(const void *one, const void *other) {
    char note[2];
    sprintf(note, "%d", *(const int *)one);
    longjmp(out, 1);
}

int main(void) {
    char word[4], letters[3], text[] = "one 70000 two\n", *made;
    short small;
    wchar_t wide[3];
    int numbers[3] = {3, 1, 2}, taken;
    time_t start = 0;
    struct tm parts;

    printf("%d %s\n", sprintf(word, "%d", 123), word);
    printf("%d %s\n", snprintf(word + 1, 3, "%s", text), word);
    printf("%d\n", snprintf(word + 4, 0, "%s", text));
    printf("%d %s\n", sscanf(text, "%3s %*d %n%3c %ld", word, &taken, letters, (long *)&small), word);
    if (sscanf("7 long-enough", "%2$hd %1$ms", &made, &small) == 2) printf("%hd\n", small);
    free(made);
    printf("%d %zu\n", swprintf(wide, 3, L"%d", 1234), mbstowcs(wide, text, 3));
    printf("%zu\n", strftime(word, sizeof word, "%F", gmtime_r(&start, &parts)));

    FILE *input = fmemopen(text, sizeof text - 1, "r");
    puts(fgets(shared, sizeof shared, input));
    printf("%zu %zu\n", fread(letters, 1, 3, input), fwrite(shared, 5, 1, stdout));
    fclose(input);

    if (!setjmp(out)) qsort(numbers, 3, sizeof *numbers, give_up);
    printf("%d\n", numbers[0] > 0);
}
