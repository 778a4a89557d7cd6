// Hand-written code passes flags through returns, calls and jumps, whether it runs once or is hot.
#include "t.h"

long after_return(long *), copied(long *), by_register(long *), by_pointer(long *), into_call(long *), ignored(long *);
#ifdef __aarch64__
__asm__(".text\n"
        "borrows: .cfi_startproc; ldr x1, [x0]; subs x1, x1, 1; ldr x2, [x0]; ret; .cfi_endproc\n"
        "reads_carry: cset x0, lo; ret\n"
        "passes_on: mov x10, x30; bl borrows; ldr x2, [x0]; ret x10\n"
        "ignored: mov x9, x30; bl borrows; subs x0, x0, x0; mov x30, x9; ret\n"
        "after_return: mov x9, x30; bl passes_on; mov x30, x9; b reads_carry\n"
        "copied: mov x9, x30; bl borrows; mrs x0, nzcv; mvn x0, x0; ubfx x0, x0, 29, 1; mov x30, x9; ret\n"
        "by_register: mov x9, x30; adr x3, reads_carry; bl borrows; mov x30, x9; br x3\n"
        "by_pointer: ldr x1, [x0]; subs x1, x1, 1; adrp x16, pointer; ldr x17, [x16, :lo12:pointer]; br x17\n"
        "into_call: mov x9, x30; ldr x1, [x0]; subs x1, x1, 1; adr x3, reads_carry; ldr x2, [x0]; blr x3; ret x9\n"
        ".data; .balign 8\npointer: .quad reads_carry\n.text\n");
#else
__asm__(".text\n"
        "borrows: .cfi_startproc; mov (%rdi), %rax; sub $1, %rax; mov (%rdi), %rsi; ret; .cfi_endproc\n"
        "reads_carry: setc %al; movzbl %al, %eax; ret\n"
        "passes_on: call borrows; mov (%rdi), %rsi; ret\n"
        "ignored: call borrows; xor %eax, %eax; ret\n"
        "after_return: call passes_on; jmp reads_carry\n"
        "copied: call borrows; pushfq; pop %rax; and $1, %eax; ret\n"
        "by_register: lea reads_carry(%rip), %rdx; call borrows; jmp *%rdx\n"
        "by_pointer: mov (%rdi), %rax; sub $1, %rax; mov (%rdi), %rsi; jmp *pointer(%rip)\n"
        "into_call: mov (%rdi), %rax; sub $1, %rax; mov (%rdi), %rsi; call *pointer(%rip); ret\n"
        ".data\npointer: .quad reads_carry\n.text\n");
#endif

// Each way is tried in a process of its own, so that none profits from what another has shown.
int main(void) {
    long (*ways[])(long *) = {after_return, copied, by_register, by_pointer, into_call}, *word = calloc(1, 8);
    for (int way = 0; way < 5; way++) {
        pid_t child = fork();
        if (child == 0) {
            for (int round = 0; round < 10000; round++) ignored(word);
            for (int round = 0; round < 10000; round++) {
                *word = round % 3;
                CHECK(ways[way](word) == !*word);
            }
            _exit(0);
        }
        SAY("way %d: %d", way, reap(child));
    }
    free(word);
    return done();
}
