// An optimiser folds each constant into an address that lies in another array, or in its padding.
// expect: clean
// modes: sgcheck
// builds: gcc -O2, clang -O2
#include <stdio.h>

int first[9], second[9];
volatile long count = 9;

__attribute__((noinline)) static void set(int *from_one, long index) { from_one[index] += 1; }

int main(int argc, char **argv) {
    int low[9], high[9], sum = 0;
    for (long i = 0; i < count; i++) low[i] = high[i] = first[i] = second[i] = i * argc;
    for (long i = 0; i < 2 * count; i++) sum += i < 9 ? low[i] + first[i] : high[i - 9] + second[i - 9];
    for (long i = 12; i < 12 + count; i++) low[i - 12] += high[i - 12] + first[i - 12]++ + second[i - 12]++;
    for (long i = 0; i < count; i++) set(i & 1 ? &low[i + 1] : &second[i + 1], -1);
    printf("%d %d %d\n", sum, low[count - 1], second[count - 1]);
}
