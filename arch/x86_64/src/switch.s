.macro label name
    .globl \name
    .hidden \name
\name:
.endm

// Runs `action register, number` for every general register but rsp.
.macro each_general action
    \action rax, 0; \action rcx, 1; \action rdx, 2; \action rbx, 3; \action rbp, 5; \action rsi, 6; \action rdi, 7
    .irp n, 8, 9, 10, 11, 12, 13, 14, 15
        \action r\n, \n
    .endr
.endm
.macro to_context register, number
    mov qword ptr fs:[{GENERAL} + 8 * \number], \register
.endm
.macro from_context register, number
    mov \register, qword ptr fs:[{GENERAL} + 8 * \number]
.endm
.macro to_frame register, number
    mov [rsp + 8 * \number], \register
.endm
.macro from_frame register, number
    mov \register, [rsp + 8 * \number]
.endm
.macro push_callee_saved
    push rbx; push rbp; push r12; push r13; push r14; push r15
.endm
.macro pop_callee_saved
    pop r15; pop r14; pop r13; pop r12; pop rbp; pop rbx
.endm
.macro all_components
    mov eax, {COMPONENTS}
    xor edx, edx
.endm

.text
.p2align 4
label vakt_enter
    push_callee_saved
    push rax
    mov qword ptr fs:[{ENGINE_SP}], rsp
    mov qword ptr fs:[{TARGET}], rdi
    // `xrstor` is slow. If Rust has only translated, it has changed no more than it could in a call.
    cmp sil, byte ptr [rip + {SAVE_ALL_VECTORS}]
    jbe .Lrestore_all
    test byte ptr fs:[{VECTORS} + {XSAVE_HEADER}], 2
    jz .Lrestore_all
    ldmxcsr fs:[{VECTORS} + {XSAVE_MXCSR}]
    vzeroupper
    .irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15
        vmovaps xmm\n, fs:[{VECTORS} + {XSAVE_XMM} + 16 * \n]
    .endr
    test byte ptr fs:[{VECTORS} + {XSAVE_HEADER}], 4
    jz .Lenter_test
    .irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15
        vinsertf128 ymm\n, ymm\n, fs:[{VECTORS} + {XSAVE_EXTENDED} + 16 * \n], 1
    .endr
    jmp .Lenter_test
.Lrestore_all:
    all_components
    xrstor64 fs:[{VECTORS}]
    jmp .Lenter_test

label vakt_missed
    mov qword ptr fs:[{PC}], rax
    from_context rax, 0
    from_context rcx, 1
    mov dword ptr fs:[{EXIT}], {EXIT_MISSED}
label vakt_leave
    each_general to_context
    to_context rsp, 4
    mov rsp, qword ptr fs:[{ENGINE_SP}]
    pushfq
    pop rax
    and rax, ~{TRAP_FLAG}
    mov qword ptr fs:[{FLAGS}], rax
    // Rust needs the direction and alignment-check flags clear.
    test eax, 0x40400
    jz 2f
    push 2
    popfq
2:  all_components
    xsave64 fs:[{VECTORS}]
.Lback_to_rust:
    ldmxcsr [rip + {DEFAULT_MXCSR}]
    pop rax
    pop_callee_saved
    ret
.Lnot_entered:
    mov dword ptr fs:[{EXIT}], {EXIT_INTERRUPTED}
    jmp .Lback_to_rust

// Translated code has moved to the engine's stack, and pushed the rest of a `CallFrame`.
.p2align 4
label vakt_call_keeping
    pushfq
    lea rsp, [rsp - 128]
    each_general to_frame
    cld
    mov rbx, rsp
    mov rdi, rsp
    cmp byte ptr [rip + {SAVE_ALL_VECTORS}], 0
    jne .Lkeep_all
    sub rsp, 512
    and rsp, -64
    .irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15
        vmovaps [rsp + 32 * \n], ymm\n
    .endr
    // Upper halves that are all zero are put back in a way that keeps SSE code at full speed.
    .irp n, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15
        vorps ymm0, ymm0, ymm\n
    .endr
    vextractf128 xmm0, ymm0, 1
    vptest xmm0, xmm0
    setnz bpl
    vzeroupper
    mov rsi, rsp
    mov edx, 1
    call qword ptr fs:[{CALL_HANDLER}]
    mov qword ptr fs:[{CALL_RESULT}], rax
    test bpl, bpl
    jnz 2f
    .irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15
        vmovaps xmm\n, [rsp + 32 * \n]
    .endr
    mov rsp, rbx
    jmp .Lkeeping_test
2:  .irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15
        vmovaps ymm\n, [rsp + 32 * \n]
    .endr
    mov rsp, rbx
    jmp .Lkeeping_test
.Lkeep_all:
    sub rsp, {XSAVE_SIZE}
    and rsp, -64
    .irp n, 0, 1, 2, 3, 4, 5, 6, 7
        mov qword ptr [rsp + 512 + 8 * \n], 0
    .endr
    all_components
    xsave64 [rsp]
    mov rsi, rsp
    mov edx, 2
    call qword ptr fs:[{CALL_HANDLER}]
    mov qword ptr fs:[{CALL_RESULT}], rax
    all_components
    xrstor64 [rsp]
    mov rsp, rbx
    jmp .Lkeeping_test

// A routine like those of routines.s, with its number in rcx and its function's address in r8. It makes a `FunctionEntry`.
.p2align 4
label vakt_routine_shortcut
    mov r9, rsp
    mov rsp, qword ptr fs:[{ENGINE_SP}]
    push r9; push r10; push r11; push rdx; push rdx
    add r9, 8
    push rcx; push 0; push rbp; push r9; push r8; push rsi; push rdi
    mov rdi, rsp
    mov edx, {SHORTCUT}
    call qword ptr fs:[{CALL_HANDLER}]
    pop rdi; pop rsi
    add rsp, 48
    pop rdx; pop r11; pop r10
    jmp .Lshortcut_test

.p2align 4
label vakt_call_clobbering
    push 2
    lea rsp, [rsp - 128]
    each_general to_frame
    mov rbx, rsp
    mov rdi, rsp
    and rsp, -16
    xor edx, edx
    call qword ptr fs:[{CALL_HANDLER}]
    mov qword ptr fs:[{CALL_RESULT}], rax
    mov rsp, rbx

label vakt_steppable
    cmp dword ptr fs:[{ATTENTION}], 0
    jne .Lstep_out
    each_general from_frame
    add rsp, 136
    ret
.Lkeeping_test:
    cmp dword ptr fs:[{ATTENTION}], 0
    jne .Lstep_out
    test dword ptr [rsp + 128], {TRAP_FLAG} | {DIRECTION_FLAG}
    jnz 2f
    // Only the arithmetic flags have changed, and `popfq` is slow. The addition overflows if that flag was set.
    movzx eax, byte ptr [rsp + 129]
    and eax, 8
    mov ah, [rsp + 128]
    add al, 0x78
    sahf
    each_general from_frame
    lea rsp, [rsp + 136]
    ret
.Lstep_out:
    or qword ptr [rsp + 128], {TRAP_FLAG}
2:  each_general from_frame
    lea rsp, [rsp + 128]
    popfq
    ret

.Lshortcut_test:
    cmp dword ptr fs:[{ATTENTION}], 0
    jne 3f
2:  pop rsp
    cmp rax, {DECLINED}
    sete cl
    test cl, cl
    ret
3:  push {TRAP_FLAG} | 2
    popfq
    jmp 2b

.Lenter_test:
    cmp dword ptr fs:[{ATTENTION}], 0
    jne .Lnot_entered
    push qword ptr fs:[{FLAGS}]
    popfq
    each_general from_context
    from_context rsp, 4
    jmp qword ptr fs:[{TARGET}]
label vakt_lookup
    mov rax, qword ptr fs:[{PC}]
    movzx ecx, ax
    jmp qword ptr gs:[8 * rcx + {TABLE_OFFSET}]
label vakt_steppable_end

.macro load_syscall
    mov rax, rdi
    mov rdi, [rsi]
    mov rdx, [rsi + 16]
    mov r10, [rsi + 24]
    mov r8, [rsi + 32]
    mov r9, [rsi + 40]
    mov rsi, [rsi + 8]
.endm

.p2align 4
label vakt_syscall
    cmp dword ptr fs:[{ATTENTION}], 0
    jne vakt_syscall_restart
    load_syscall
label vakt_syscall_instruction
    syscall
    ret
label vakt_supervised_syscall
    cmp dword ptr fs:[{ATTENTION}], 0
    jne vakt_syscall_restart
    load_syscall
label vakt_supervised_instruction
    syscall
label vakt_supervised_return
    ret
label vakt_syscall_restart
    mov rax, {RESTART}
    ret

label vakt_clone
    push rbx
    push rbp
    mov rbx, [rdx]
    mov rbp, [rdx + 8]
    load_syscall
    syscall
    test rax, rax
    jz 2f
    pop rbp
    pop rbx
    ret
2:  mov rsp, rbx
    call rbp

label vakt_exit_thread
    mov dword ptr [rsi], 1
    mov eax, 60
    syscall

label vakt_signal_return
    mov eax, 15
    syscall

.p2align 4
label vakt_guarded
    push_callee_saved
    push rax
    push rdx
    push qword ptr fs:[{RECOVERY_SP}]
    mov qword ptr fs:[{RECOVERY_SP}], rsp
    mov rax, rdi
    mov rdi, rsi
    call rax
    pop qword ptr fs:[{RECOVERY_SP}]
    add rsp, 64
    mov eax, 1
    ret
label vakt_abandon
    mov rsp, qword ptr fs:[{RECOVERY_SP}]
label vakt_recover
    pop qword ptr fs:[{RECOVERY_SP}]
    pop rax
    mov [rax], rsi
    mov [rax + 8], rdx
    pop rax
    pop_callee_saved
    xor eax, eax
    ret
