// Hand-written code passes flags through returns, calls and jumps, whether it runs once or is hot.
#include "t.h"

long after_return(long *), pushed(long *), by_register(long *), by_pointer(long *), into_call(long *), ignored(long *);
__asm__(".text\n"
        "borrows: .cfi_startproc; mov (%rdi), %rax; sub $1, %rax; mov (%rdi), %rsi; ret; .cfi_endproc\n"
        "reads_carry: setc %al; movzbl %al, %eax; ret\n"
        "passes_on: call borrows; mov (%rdi), %rsi; ret\n"
        "ignored: call borrows; xor %eax, %eax; ret\n"
        "after_return: call passes_on; jmp reads_carry\n"
        "pushed: call borrows; pushfq; pop %rax; and $1, %eax; ret\n"
        "by_register: lea reads_carry(%rip), %rdx; call borrows; jmp *%rdx\n"
        "by_pointer: mov (%rdi), %rax; sub $1, %rax; mov (%rdi), %rsi; jmp *pointer(%rip)\n"
        "into_call: mov (%rdi), %rax; sub $1, %rax; mov (%rdi), %rsi; call *pointer(%rip); ret\n"
        ".data\npointer: .quad reads_carry\n.text\n");

// Each way is tried in a process of its own, so that none profits from what another has shown.
int main(void) {
    long (*ways[])(long *) = {after_return, pushed, by_register, by_pointer, into_call}, *word = calloc(1, 8);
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
