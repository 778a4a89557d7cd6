// Loads every register from the state, jumps to the instruction, and stores them all again.
// edi: the size of the vector registers. esi: whether the MMX registers are in use rather than the x87's.

.macro each_general move
    .set place, 0
    .irp name, rax,rcx,rdx,rbx,rsp,rbp,rsi,rdi,r8,r9,r10,r11,r12,r13,r14,r15
        \move mov, \name, place
        .set place, place + 8
    .endr
.endm

.macro load op, name, place
    \op \name, [rip + {state} + \place]
.endm

.macro store op, name, place
    \op [rip + {state} + \place], \name
.endm

.macro each_other move, x87
    cmp edi, 32
    je 2f
    ja 3f
    .irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15
        \move movdqu, xmm\n, ({vectors}+64*\n)
    .endr
    jmp 4f
2:
    .irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15
        \move vmovdqu, ymm\n, ({vectors}+64*\n)
    .endr
    jmp 4f
3:
    .irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31
        \move vmovdqu64, zmm\n, ({vectors}+64*\n)
    .endr
    .irp n, 0,1,2,3,4,5,6,7
        \move kmovq, k\n, ({masks}+8*\n)
    .endr
4:
    test esi, esi
    jnz 5f
    \x87 [rip + {state} + {x87}]
    jmp 6f
5:
    .irp n, 0,1,2,3,4,5,6,7
        \move movq, mm\n, ({mmx}+8*\n)
    .endr
6:
.endm

.globl enter_instruction
enter_instruction:
    .irp name, rbx,rbp,r12,r13,r14,r15,rdi,rsi
        push \name
    .endr
    mov [rip + own_stack], rsp
    mov [rip + instruction], rdx
    ldmxcsr [rip + default_mode]
    each_other load, frstor
    push qword ptr [rip + {state} + {flags}]
    popfq
    each_general load
    jmp qword ptr [rip + instruction]

.globl after_instruction
after_instruction:
    each_general store
    mov rsp, [rip + own_stack]
    pushfq
    pop qword ptr [rip + {state} + {flags}]
    cld
    pop rsi
    pop rdi
    each_other store, fnsave
    fninit
    cmp edi, 32
    jb 7f
    vzeroupper
7:
    .irp name, r15,r14,r13,r12,rbp,rbx
        pop \name
    .endr
    ret

.pushsection .data
own_stack: .quad 0
instruction: .quad 0
default_mode: .long 0x1f80
.popsection
