// A loop starts one element before a global array, where another ends.
// expect: global-buffer-overflow
// modes: memcheck
// builds: gcc -O0, clang -O0
// fields: object.name=scores object.index=-1

int before[8] = {1}, scores[8] = {2}, after[8] = {3};

static int rises(const int *values, int count) {
    int sum = 0;
    for (int at = 0; at < count; at++)
        sum += values[at - 1]; // BUG
    return sum;
}

int main(void) { return rises(scores, 8) == 0; }
