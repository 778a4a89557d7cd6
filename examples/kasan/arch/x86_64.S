/* x86-64, entered in 32-bit mode through the PVH boot protocol. */
    .section .note.pvh, "a", @note
    .balign 4
    .long 4, 8, 18
    .asciz "Xen"
    .quad start

    .section .text.start, "ax"
    .code32
    .global start
start:
    mov $top_table, %eax
    mov %eax, %cr3
    mov $0x20, %eax /* PAE */
    mov %eax, %cr4
    mov $0xc0000080, %ecx
    rdmsr
    or $0x100, %eax /* long mode */
    wrmsr
    mov $0x80000001, %eax /* paging */
    mov %eax, %cr0
    lgdt segments_pointer
    ljmp $8, $start64

    .code64
start64:
    xor %ebp, %ebp
    mov %ebp, %ss
    mov $boot_stack_end, %esp
    push $0
    jmp kernel_main

    .text
    .global timer_entry
timer_entry:
    .irp register, rax, rcx, rdx, rsi, rdi, r8, r9, r10, r11
    push %\register
    .endr
    cld
    call handle_interrupt
    .irp register, r11, r10, r9, r8, rdi, rsi, rdx, rcx, rax
    pop %\register
    .endr
    iretq

    .global arch_switch
arch_switch:
    .irp register, rbx, r12, r13, r14, r15, rbp
    push %\register
    .endr
    mov %rsp, (%rdi)
    mov %rsi, %rsp
    .irp register, rbp, r15, r14, r13, r12, rbx
    pop %\register
    .endr
    ret

    .data
    /* The first 128 MiB, one to one. */
    .balign 4096
top_table:
    .quad middle_table + 3
    .balign 4096
middle_table:
    .quad large_pages + 3
    .balign 4096
large_pages:
    .set address, 0
    .rept 64
    .quad address + 0x83
    .set address, address + 0x200000
    .endr
    .balign 4096
segments:
    .quad 0, 0x00209a0000000000
segments_pointer:
    .word 15
    .long segments
