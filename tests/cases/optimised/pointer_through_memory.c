// The array's address reaches the function that overruns it within a structure.
// expect: stack-buffer-overflow
// modes: sgcheck
// builds: gcc -O2, clang -O2
// fields: object.name=counts
struct sink { int limit, *out; } sink;

__attribute__((noinline)) void fill(struct sink *to) {
    for (int i = 0; i <= to->limit; i++)
        to->out[i] = i * 7; // BUG
}

int main(int argc, char **argv) {
    int counts[8];
    sink.limit = 7 + argc;
    sink.out = counts;
    fill(&sink);
    return counts[argc] != 7;
}
