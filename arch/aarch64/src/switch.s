.macro label name
    .globl \name
    .hidden \name
\name:
.endm

.macro find_context register
    mrs \register, tpidr_el0
    add \register, \register, #{CONTEXT_OFFSET}
.endm

// Moves x0 to x13 and x19 to x28, with `stp` or `ldp`.
.macro each_general move, base
    \move x0, x1, [\base]; \move x2, x3, [\base, #16]; \move x4, x5, [\base, #32]; \move x6, x7, [\base, #48]
    \move x8, x9, [\base, #64]; \move x10, x11, [\base, #80]; \move x12, x13, [\base, #96]
    \move x19, x20, [\base, #152]; \move x21, x22, [\base, #168]; \move x23, x24, [\base, #184]
    \move x25, x26, [\base, #200]; \move x27, x28, [\base, #216]
.endm
.macro each_vector move, base
    \move q0, q1, [\base]; \move q2, q3, [\base, #32]; \move q4, q5, [\base, #64]; \move q6, q7, [\base, #96]
    \move q8, q9, [\base, #128]; \move q10, q11, [\base, #160]; \move q12, q13, [\base, #192]
    \move q14, q15, [\base, #224]; \move q16, q17, [\base, #256]; \move q18, q19, [\base, #288]
    \move q20, q21, [\base, #320]; \move q22, q23, [\base, #352]; \move q24, q25, [\base, #384]
    \move q26, q27, [\base, #416]; \move q28, q29, [\base, #448]; \move q30, q31, [\base, #480]
.endm
// They take 160 bytes at the stack pointer.
.macro each_callee_saved move
    \move x29, x30, [sp]; \move x19, x20, [sp, #16]; \move x21, x22, [sp, #32]; \move x23, x24, [sp, #48]
    \move x25, x26, [sp, #64]; \move x27, x28, [sp, #80]
    \move d8, d9, [sp, #96]; \move d10, d11, [sp, #112]; \move d12, d13, [sp, #128]; \move d14, d15, [sp, #144]
.endm

.text
.p2align 4
label vakt_enter
    sub sp, sp, #160
    each_callee_saved stp
    find_context x18
    mov x1, sp
    str x1, [x18, #{ENGINE_SP}]
    mov x15, x0
    add x16, x18, #{GENERAL}
    add x0, x16, #({VECTORS} - {GENERAL})
    each_vector ldp, x0
    ldr x1, [x0, #512]
    msr fpsr, x1
    ldr x1, [x0, #520]
    cbz x1, 2f
    msr fpcr, x1
2:  ldr x0, [x18, #{FLAGS}]
    msr nzcv, x0
    ldr x0, [x16, #248]
    mov sp, x0
    each_general ldp, x16
    ldr x14, [x16, #112]
    ldp x29, x30, [x16, #232]
    ldr x17, [x18, #{SHADOW_OFFSET}]
    // Another thread may have written the code that this one is about to run.
    isb
    b .Lenter_test

.Lnot_entered:
    mov w16, #{EXIT_INTERRUPTED}
    b 2f
label vakt_missed
    str x16, [x18, #{PC}]
    mov w16, #{EXIT_MISSED}
2:  str w16, [x18, #{EXIT}]
label vakt_leave
    add x16, x18, #{GENERAL}
    each_general stp, x16
    str x14, [x16, #112]
    stp x29, x30, [x16, #232]
    mov x0, sp
    str x0, [x16, #248]
    ldr x0, [x18, #{ENGINE_SP}]
    mov sp, x0
    mrs x0, nzcv
    str x0, [x18, #{FLAGS}]
    add x0, x16, #({VECTORS} - {GENERAL})
    each_vector stp, x0
    mrs x1, fpsr
    str x1, [x0, #512]
    mrs x1, fpcr
    str x1, [x0, #520]
    cbz x1, 2f
    msr fpcr, xzr
2:  each_callee_saved ldp
    add sp, sp, #160
    ret

// Makes a `CallFrame` on the engine's stack. Translated code has parked x17 and x30, and has more of the frame
// eight bytes after its call.
.macro open_frame
    ldr x17, [x18, #{ENGINE_SP}]
    sub x17, x17, #{FRAME_SIZE}
    each_general stp, x17
    stp x14, x15, [x17, #112]
    ldr x0, [x18, #{PARKED_SHADOW}]
    stp x16, x0, [x17, #128]
    ldr x0, [x18, #{PARKED_LINK}]
    stp x29, x0, [x17, #232]
    mov x0, sp
    mrs x1, nzcv
    stp x0, x1, [x17, #248]
    ldp x0, x1, [x30, #8]
    stp x30, x0, [x17, #264]
    ldr x2, [x18, #{CALL_ARGUMENTS}]
    stp x1, x2, [x17, #280]
    ldr x0, [x18, #({CALL_ARGUMENTS} + 8)]
    ldr x1, [x18, #({CALL_ARGUMENTS} + 16)]
    stp x0, x1, [x17, #296]
    mov sp, x17
    mov x0, x17
    ldr x3, [x18, #{CALL_HANDLER}]
.endm

.p2align 4
label vakt_call_keeping
    open_frame
    sub sp, sp, #528
    each_vector stp, sp
    mrs x1, fpsr
    str x1, [sp, #512]
    mrs x1, fpcr
    str x1, [sp, #520]
    mov x1, sp
    blr x3
    each_vector ldp, sp
    ldr x1, [sp, #512]
    msr fpsr, x1
    add sp, sp, #528
    b .Lclose_frame

.p2align 4
label vakt_call_clobbering
    open_frame
    mov x1, #0
    blr x3
.Lclose_frame:
    find_context x18
    str x0, [x18, #{CALL_RESULT}]
    mov x17, sp
    ldp x0, x1, [x17, #248]
    mov sp, x0
    msr nzcv, x1
    ldp x29, x0, [x17, #232]
    str x0, [x18, #{PARKED_LINK}]
    ldp x16, x0, [x17, #128]
    str x0, [x18, #{PARKED_SHADOW}]
    ldr x30, [x17, #264]
    ldp x14, x15, [x17, #112]
    each_general ldp, x17

label vakt_steppable
    ldr w17, [x18, #{ATTENTION}]
    cbnz w17, vakt_asks_for_steps
    ldr x17, [x18, #{PARKED_SHADOW}]
    ret
label vakt_asks_for_steps
    brk #0
    ldr x17, [x18, #{PARKED_SHADOW}]
    ret

.Lenter_test:
    ldr w16, [x18, #{ATTENTION}]
    cbnz w16, .Lnot_entered
    br x15
label vakt_lookup
    ldr x16, [x18, #{PC}]
    ubfx x15, x16, #2, #{TABLE_BITS}
    add x15, x17, x15, lsl #3
    sub x15, x15, #{TABLE_PAGES}, lsl #12
    ldr x15, [x15, #{TABLE_REST}]
    br x15
label vakt_steppable_end

.macro load_syscall
    mov x8, x0
    ldp x4, x5, [x1, #32]
    ldp x2, x3, [x1, #16]
    ldp x0, x1, [x1]
.endm
.macro restart_if_wanted
    find_context x9
    ldr w9, [x9, #{ATTENTION}]
    cbnz w9, vakt_syscall_restart
.endm

.p2align 4
label vakt_syscall
    restart_if_wanted
    load_syscall
label vakt_syscall_instruction
    svc #0
    ret
label vakt_supervised_syscall
    restart_if_wanted
    load_syscall
label vakt_supervised_instruction
    svc #0
label vakt_supervised_return
    ret
label vakt_syscall_restart
    mov x0, #{RESTART}
    ret

label vakt_clone
    ldp x9, x10, [x2]
    load_syscall
    svc #0
    cbz x0, 2f
    ret
2:  mov sp, x9
    mov x29, #0
    blr x10

label vakt_exit_thread
    mov w2, #1
    stlr w2, [x1]
    mov x8, #{SYS_EXIT}
    svc #0

label vakt_signal_return
    mov x8, #{SYS_SIGNAL_RETURN}
    svc #0

.p2align 4
label vakt_guarded
    sub sp, sp, #176
    each_callee_saved stp
    find_context x19
    ldr x20, [x19, #{RECOVERY_SP}]
    stp x20, x2, [sp, #160]
    mov x3, sp
    str x3, [x19, #{RECOVERY_SP}]
    mov x3, x0
    mov x0, x1
    blr x3
    str x20, [x19, #{RECOVERY_SP}]
    ldp x19, x20, [sp, #16]
    ldp x29, x30, [sp], #176
    mov w0, #1
    ret
label vakt_abandon
    find_context x3
    ldr x3, [x3, #{RECOVERY_SP}]
    mov sp, x3
label vakt_recover
    find_context x3
    ldp x4, x5, [sp, #160]
    str x4, [x3, #{RECOVERY_SP}]
    stp x1, x2, [x5]
    each_callee_saved ldp
    add sp, sp, #176
    mov w0, #0
    ret
