// An array of structures is indexed one too far, in a function that saves registers.
// expect: stack-buffer-overflow
// modes: memcheck sgcheck
// builds: gcc -O0, clang -O0
// fields: object.name=entries object.index=3

struct entry { int key; char name[20]; };

static int next(int value) { return value + 1; }

int main(void) {
    struct entry entries[3];
    int limit = next(0) + next(1);
    for (int at = 0; at <= limit; at++)
        entries[at].key = at; // BUG
}
