// Something for the tool to find: `total` lies across two cache lines.
struct __attribute__((packed, aligned(64))) { char name[60]; volatile long total; } record;

int main(void) {
    for (int i = 0; i < 100000; i++) record.total = i;
}
