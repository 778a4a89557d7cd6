/* 32-bit ARM in supervisor mode, without an MMU. */
#define SUPERVISOR 0x13
    .arm
    .section .text.start, "ax"
    .global start
start:
    ldr sp, =boot_stack_end
    ldr r0, =vectors
    mcr p15, 0, r0, c12, c0, 0
    mov r11, #0
    mov lr, #0
    b kernel_main

    .balign 32
vectors:
    .rept 6
    b exception
    .endr
    /* An interrupt moves to the task's own stack, and aligns it. */
    sub lr, lr, #4
    srsdb sp!, #SUPERVISOR
    cps #SUPERVISOR
    push {r0-r4, r12, lr}
    mov r4, sp
    bic sp, sp, #7
    bl handle_interrupt
    mov sp, r4
    pop {r0-r4, r12, lr}
    clrex
    rfeia sp!

exception:
    cps #SUPERVISOR
    b handle_exception

    .global arch_switch
    .type arch_switch, %function
arch_switch:
    push {r3-r11, lr}
    str sp, [r0]
    mov sp, r1
    pop {r3-r11, pc}

    .global first_return
first_return:
    mov lr, #0
    b task_start
