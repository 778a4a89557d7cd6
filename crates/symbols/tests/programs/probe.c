// Linked into each test program. stop() shows the test the registers, the C library's own backtrace, the mappings and
// the heap blocks, and then answers its requests for memory.
#define _GNU_SOURCE
#include <execinfo.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { DEPTH = 32, BLOCKS = 256 };

static struct { void *address, *stack[DEPTH]; size_t size; int depth; } blocks[BLOCKS];
static int block_count, busy;

#ifdef TRACK_BLOCKS
void *__libc_malloc(size_t);

void *malloc(size_t size) {
    void *address = __libc_malloc(size);
    if (!busy && block_count < BLOCKS) {
        busy = 1;
        blocks[block_count].address = address;
        blocks[block_count].size = size;
        blocks[block_count].depth = backtrace(blocks[block_count].stack, DEPTH);
        block_count++;
        busy = 0;
    }
    return address;
}

void free(void *address) { (void)address; }
#endif

static void print_stack(void **stack, int depth) {
    for (int i = 0; i < depth; i++) printf(" %lx", (unsigned long)stack[i]);
    puts("");
}

// `saved` holds the registers in DWARF's order, and then the program counter.
void serve(const char *label, unsigned long *saved) {
    busy = 1;
    void *stack[DEPTH];
    char line[4200];
    printf("label %s\nregisters", label);
    print_stack((void **)saved, 17);
    printf("backtrace");
    print_stack(stack, strncmp(label, "wild", 4) ? backtrace(stack, DEPTH) : 0);
    for (int i = 0; i < block_count; i++) {
        printf("block %lx %zx", (unsigned long)blocks[i].address, blocks[i].size);
        print_stack(blocks[i].stack, blocks[i].depth);
    }
    FILE *maps = fopen("/proc/self/maps", "r");
    while (fgets(line, sizeof line, maps)) printf("map %s", line);
    fclose(maps);
    puts("ready");
    int copy[2];
    if (pipe(copy)) abort();
    while (fflush(stdout), fgets(line, sizeof line, stdin) && line[0] != '\n') {
        unsigned long word;
        // The kernel refuses an address that a load would fault on.
        if (write(copy[1], (void *)strtoul(line, NULL, 16), 8) == 8 && read(copy[0], &word, 8) == 8) printf("%lx\n", word);
        else puts("none");
    }
    close(copy[0]);
    close(copy[1]);
    busy = 0;
}

// void stop(const char *label, const void *subject);
__asm__(".text; .globl stop; .type stop, @function; stop: .Lstop: .cfi_startproc\n"
        "sub $136, %rsp; .cfi_adjust_cfa_offset 136\n"
        "mov %rax, 0(%rsp); mov %rdx, 8(%rsp); mov %rcx, 16(%rsp); mov %rbx, 24(%rsp)\n"
        "mov %rsi, 32(%rsp); mov %rdi, 40(%rsp); mov %rbp, 48(%rsp); lea 136(%rsp), %rax; mov %rax, 56(%rsp)\n"
        "mov %r8, 64(%rsp); mov %r9, 72(%rsp); mov %r10, 80(%rsp); mov %r11, 88(%rsp)\n"
        "mov %r12, 96(%rsp); mov %r13, 104(%rsp); mov %r14, 112(%rsp); mov %r15, 120(%rsp)\n"
        "lea .Lstop(%rip), %rax; mov %rax, 128(%rsp)\n"
        "mov %rsp, %rsi; call serve\n"
        "add $136, %rsp; .cfi_adjust_cfa_offset -136; ret\n"
        ".cfi_endproc; .size stop, . - stop");
