// An optimised function indexes a global array one too far, where a counter lies with nothing between.
// expect: global-buffer-overflow
// modes: sgcheck
// builds: clang -O2
// fields: object.name=slots
int slots[8] = {1}, used = 1;
volatile long next = 8;

int main(void) {
    slots[next] = 0; // BUG
    return used == 0;
}
