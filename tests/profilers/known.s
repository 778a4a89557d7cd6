# Runs 3 + 1000 * (3 + 3) + 3 + 101 + 3 = 6110 instructions, or 6010 if the repeated one counts once.
    .intel_syntax noprefix
    .globl _start
    .type _start, @function
_start:
    lea rsi, [rip + lines]
    mov ebx, 1000
    xor eax, eax
1:  call touch
    dec ebx
    jnz 1b
    lea rdi, [rip + lines]
    mov ecx, 100
    nop
    rep stosq
    mov eax, 60
    xor edi, edi
    syscall
    .size _start, . - _start

# Reads a line of the cache that nothing has used yet.
    .type touch, @function
touch:
    add rax, [rsi]
    add rsi, 64
    ret
    .size touch, . - touch

    .bss
    .balign 4096
lines:
    .skip 64000
