// What /proc/self/maps shows as readable can be read, what it shows as free can be had, and /proc/self/mem changes code.
#include "t.h"

static char text[1 << 20];

static char *list(int descriptor) {
    long length = 0;
    CHECK(lseek(descriptor, 0, SEEK_SET) == 0);
    for (long part; (part = read(descriptor, text + length, 1000)) > 0;) length += part;
    text[length] = 0;
    return text;
}

int main(void) {
    int descriptor = open("/proc/self/maps", O_RDONLY), heaps = 0, stacks = 0, writable_code = 0;
    char *grown = sbrk(PAGE), rights[5], start_of_new[32];
    u64 start, end, last_end = 0, readable = 0;
    for (char *line = strtok(list(descriptor), "\n"); line; line = strtok(NULL, "\n")) {
        CHECK(sscanf(line, "%lx-%lx %4s", &start, &end, rights) == 3 && last_end <= start && start < end);
        heaps += strstr(line, "[heap]") && start <= (u64)grown && (u64)grown < end;
        stacks += strstr(line, "[stack]") && start <= (u64)rights && (u64)rights < end;
        writable_code += rights[1] == 'w' && rights[2] == 'x';
        if (rights[0] == 'r' && !strstr(line, "[v")) readable += end - start, (void)*(volatile char *)(end - 1);
        if (last_end && start - last_end > 1 << 24 && start >> 47 == 0) {
            CHECK(mmap((void *)last_end, PAGE, RW, ANON | MAP_FIXED_NOREPLACE, -1, 0) == (void *)last_end);
            munmap((void *)last_end, PAGE);
        }
        last_end = end;
    }
    SAY("%d heap, %d stack, %d of writable code, small %d", heaps, stacks, writable_code, readable < 32 << 20);

    char *code = map(PAGE, RW), patch[6];
    emit(code, 1), emit(patch, 2);
    CHECK(mprotect(code, PAGE, RX) == 0);
    sprintf(start_of_new, "%lx-%lx r-xp", (u64)code, (u64)code + PAGE);
    SAY("a second reading is fresh %d", strstr(list(descriptor), start_of_new) != NULL);
    int memory = open("/proc/self/mem", O_RDWR), before = call(code);
    NEED(pwrite(memory, patch, sizeof patch, (off_t)code) == sizeof patch, "writes to /proc/self/mem");
    SAY("%d, then %d", before, call(code));
    return done();
}
