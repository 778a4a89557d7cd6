# Writes to 1024 lines of the cache, and then reads 1024 others.
    .intel_syntax noprefix
    .globl _start
    .type _start, @function
_start:
    lea rsi, [rip + lines]
    mov ebx, 1024
1:  mov [rsi], rbx
    add rsi, 64
    dec ebx
    jnz 1b
    mov ebx, 1024
2:  mov rax, [rsi]
    add rsi, 64
    dec ebx
    jnz 2b
    mov eax, 60
    xor edi, edi
    syscall
    .size _start, . - _start

    .bss
    .balign 4096
lines:
    .skip 2 * 1024 * 64
