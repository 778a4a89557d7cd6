/* RISC-V in machine mode, without an MMU. */
    .section .text.start, "ax"
    .global start
start:
    la sp, boot_stack_end
    la t0, trap
    csrw mtvec, t0
    li s0, 0
    li ra, 0
    tail kernel_main

.macro each instruction, registers:vararg
    .set slot, 0
    .irp register, \registers
    \instruction \register, slot(sp)
    .set slot, slot + 8
    .endr
.endm
#define CALLER_SAVED ra, t0, t1, t2, t3, t4, t5, t6, a0, a1, a2, a3, a4, a5, a6, a7
#define CALLEE_SAVED ra, s0, s1, s2, s3, s4, s5, s6, s7, s8, s9, s10, s11

    .text
    .balign 4
trap:
    addi sp, sp, -144
    each sd, CALLER_SAVED
    csrr t0, mepc
    csrr t1, mstatus
    sd t0, 128(sp)
    sd t1, 136(sp)
    csrr a0, mcause
    call handle_trap
    ld t0, 128(sp)
    ld t1, 136(sp)
    csrw mepc, t0
    csrw mstatus, t1
    each ld, CALLER_SAVED
    addi sp, sp, 144
    mret

    .global arch_switch
arch_switch:
    addi sp, sp, -112
    each sd, CALLEE_SAVED
    sd sp, 0(a0)
    mv sp, a1
    each ld, CALLEE_SAVED
    addi sp, sp, 112
    ret

    .global first_return
first_return:
    li ra, 0
    tail task_start
