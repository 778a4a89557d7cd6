// Mistakes that need a compiler's checks, one to a function. The program runs the one that its argument names.
#include <climits>
#include <cstdio>
#include <dlfcn.h>

struct Point {
    int x, y;
};

Point corners[4];

static double element(double *a, int k) {
    return a[k];
}

static void print_backwards(const char *s) {
    for (int k = 2; k >= 0; k--)
        std::putchar(s[k - 1]);
}

extern "C" {
void past_local_array() {
    double y[20] = {};
    std::printf("%g\n", element(y, 22));
}

void past_global_array() {
    Point *all = corners;
    for (int i = 0; i <= 4; i++)
        all[i].y = 1;
}

void before_literal() {
    std::puts("Backwards:");
    print_backwards("Hi");
}

void outlives_block() {
    int *best;
    {
        int mark = 70;
        best = &mark;
    }
    *best = 80;
}

void overflows_int() {
    int total = INT_MAX;
    std::printf("%d\n", total + 1);
}
}

int main(int, char **argv) {
    auto mistake = reinterpret_cast<void (*)()>(dlsym(RTLD_DEFAULT, argv[1]));
    mistake();
}
