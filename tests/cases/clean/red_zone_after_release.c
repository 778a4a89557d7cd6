// expect: clean
// modes: memcheck addrcheck
// builds: gcc -O0
// Hand-written code may raise the stack pointer and then read what lies just below it, as libffi does.
#include <stdio.h>

long at_once(long), after_pop(long), by_frame(long), after_jump(long);
__asm__(".intel_syntax noprefix\n.text\n"
        "at_once: sub rsp, 24; mov [rsp + 8], rdi; add rsp, 24; mov rax, [rsp - 16]; ret\n"
        "after_pop: push rdi; pop rcx; mov rax, [rsp - 8]; ret\n"
        "by_frame: push rdi; push rbp; mov rbp, rsp; sub rsp, 32\n"
        "  lea rsp, [rbp + 16]; mov rax, [rbp + 8]; mov rbp, [rbp]; ret\n"
        "after_jump: sub rsp, 216; mov [rsp + 184], rdi; call at_once; add rsp, 216\n"
        "  test rax, rax; jz 2f; lea rsi, [rsp - 32]; lea rcx, [rip + 1f]; jmp rcx\n"
        "1: mov rax, [rsi]; add rax, [rsp - 32]\n"
        "2: ret\n.att_syntax");

int main(void) { printf("%ld %ld %ld %ld\n", at_once(1), after_pop(2), by_frame(3), after_jump(4)); }
