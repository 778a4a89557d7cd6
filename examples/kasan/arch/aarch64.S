/* aarch64 at EL1. */
    .section .text.start, "ax"
    .global start
start:
    ldr x0, =boot_stack_end
    mov sp, x0
    adr x0, vectors
    msr vbar_el1, x0
    bl start_mmu
#ifdef SW_TAGS
    /* The compilers derive the tags of stack variables from a stack pointer whose top byte is all ones. */
    mov x0, sp
    orr sp, x0, #0xff00000000000000
#endif
    mov x29, 0
    mov x30, 0
    b kernel_main
    .ltorg

.macro each instruction, first, second, rest:vararg
    \instruction x\first, x\second, [sp, #slot]
    .set slot, slot + 16
    .ifnb \rest
    each \instruction, \rest
    .endif
.endm
.macro caller_saved instruction
    .set slot, 0
    each \instruction, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 30
.endm
.macro callee_saved instruction
    .set slot, 0
    each \instruction, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30
.endm

/* Builds a `struct trap_frame`. Its x29 and elr form a frame record, so that a backtrace goes through. */
.macro entry handler
    sub sp, sp, #192
    caller_saved stp
    mrs x0, elr_el1
    mrs x1, spsr_el1
    stp x29, x0, [sp, #160]
    str x1, [sp, #176]
    add x29, sp, #160
    mov x0, sp
    bl \handler
    b leave_trap
.endm

    .balign 0x800
vectors:
    .skip 0x200
    entry handle_exception
    .balign 0x80
    entry handle_interrupt

leave_trap:
    ldp x29, x0, [sp, #160]
    ldr x1, [sp, #176]
    msr elr_el1, x0
    msr spsr_el1, x1
    caller_saved ldp
    add sp, sp, #192
    eret

    .global arch_switch
arch_switch:
    sub sp, sp, #96
    callee_saved stp
    mov x2, sp
    str x2, [x0]
    mov sp, x1
    callee_saved ldp
    add sp, sp, #96
    ret

    .global first_return
first_return:
    mov x30, 0
    b task_start
