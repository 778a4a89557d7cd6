// Each routine has its function's arguments in rdi, rsi and rdx, and leaves those alone. It answers in rax with the
// zero flag set, or declines with it clear. It may change rcx, r8, r9 and the first vector registers, and pushes nothing.

.macro routine name
    .p2align 5
    .globl \name
    .hidden \name
\name:
    vpxor xmm0, xmm0, xmm0
    xor r8d, r8d
.endm

.macro answer
    vzeroupper
    xor ecx, ecx
    ret
.endm

// Reading past a text's end must not reach another page, which may be a device's or wait for a pager.
.macro stay_in_page pointer
    lea eax, [\pointer + r8]
    and eax, 4095
    cmp eax, 4096 - 32
    ja vakt_routine_declines
.endm

// ymm1 says which of the 32 bytes from r8 on let a search go on, if their shadow in ymm2 is 0. Goes to `again` if all
// do, or to `exhausted` at the limit. Otherwise r8 is the byte that stopped it.
.macro search_on again, exhausted
    vpcmpeqb ymm2, ymm2, ymm0
    vpand ymm1, ymm1, ymm2
    vpmovmskb ecx, ymm1
    inc ecx
    tzcnt ecx, ecx
    add r8, rcx
.ifnb \exhausted
    cmp r8, rdx
    jae \exhausted
.endif
    cmp ecx, 32
    jne 8f
    cmp r8d, {LONGEST}
    jb \again
    jmp vakt_routine_declines
8:  cmp byte ptr gs:[rdi + r8 + {BIAS}], 0
    jne vakt_routine_declines
.endm

.macro compare is_text, exhausted
.ifnb \exhausted
    test rdx, rdx
    jz \exhausted
.endif
2:  stay_in_page rdi
    stay_in_page rsi
    vmovdqu ymm2, gs:[rdi + r8 + {BIAS}]
    vpor ymm2, ymm2, gs:[rsi + r8 + {BIAS}]
    vmovdqu ymm3, [rdi + r8]
    vpcmpeqb ymm1, ymm3, [rsi + r8]
.if \is_text
    vpcmpeqb ymm3, ymm3, ymm0
    vpandn ymm1, ymm3, ymm1
.endif
    search_on 2b, \exhausted
    cmp byte ptr gs:[rsi + r8 + {BIAS}], 0
    jne vakt_routine_declines
    movzx eax, byte ptr [rdi + r8]
    movzx ecx, byte ptr [rsi + r8]
    sub eax, ecx
    answer
.endm

// Stops at the byte in ymm4, and at a terminator too in a text.
.macro find is_text, exhausted
2:  stay_in_page rdi
    vmovdqu ymm2, gs:[rdi + r8 + {BIAS}]
    vmovdqu ymm3, [rdi + r8]
    vpxor ymm1, ymm3, ymm4
.if \is_text
    vpminub ymm1, ymm1, ymm3
.endif
    vpcmpeqb ymm1, ymm1, ymm0
    vpcmpeqb ymm1, ymm1, ymm0
    search_on 2b, \exhausted
.endm

.macro spread_sought
    vmovd xmm4, esi
    vpbroadcastb ymm4, xmm4
.endm

// Leaves in ymm\to a 0 for each byte of ymm\from that is 0 or 0xFF.
.macro unless_whole to, from
    vpcmpgtb ymm\to, ymm0, ymm\from
    vpxor ymm\to, ymm\to, ymm\from
.endm

.macro decline_below_stack pointer
    lea rax, [rsp + 7]
    sub rax, \pointer
    shr rax, 32
    jz vakt_routine_declines
.endm

// Looks at the shadows of rdx bytes to be written, and of those to be read unless `source` is none. A marked source may
// have 0xFF as the target may. r9d ends as 0 if there is no 0xFF in either.
.macro check_shadows source
    xor r9d, r9d
    mov ecx, edx
2:  vmovdqu ymm1, gs:[rdi + r8 + {BIAS}]
    unless_whole 2, 1
.ifc \source, clear
    vpor ymm2, ymm2, gs:[rsi + r8 + {BIAS}]
.endif
.ifc \source, marked
    vmovdqu ymm3, gs:[rsi + r8 + {BIAS}]
    unless_whole 4, 3
    vpor ymm2, ymm2, ymm4
    vpor ymm1, ymm1, ymm3
.endif
    vpcmpeqb ymm2, ymm2, ymm0
    vpmovmskb eax, ymm2
    not eax
    sub ecx, 32
    jbe 3f
    test eax, eax
    jnz vakt_routine_declines
    vpmovmskb eax, ymm1
    or r9d, eax
    add r8d, 32
    jmp 2b
3:  add ecx, 32
    bzhi eax, eax, ecx
    jnz vakt_routine_declines
    vpmovmskb eax, ymm1
    bzhi eax, eax, ecx
    or r9d, eax
    jz 4f
    decline_below_stack rdi
.ifc \source, marked
    decline_below_stack rsi
.endif
4:
.endm

// Moves one piece, in the program's memory or in its shadow. A fill takes it from the register as it is.
.macro piece copies, move, register, segment, offset
.if \copies
    \move \register, \segment[rsi + \offset]
.endif
    \move \segment[rdi + \offset], \register
.endm

// Writes rdx bytes, and no others, in pieces that overlap. A fill has its pattern in ymm4 and rax.
.macro write copies, segment, bias, done
    cmp edx, 16
    jae 5f
    cmp edx, 8
    jae 4f
    cmp edx, 4
    jae 3f
    mov ecx, edx
    shr ecx, 1
    piece \copies, mov, al, \segment, \bias
    piece \copies, mov, al, \segment, rcx+\bias
    piece \copies, mov, al, \segment, rdx-1+\bias
    \done
3:  piece \copies, mov, eax, \segment, \bias
    piece \copies, mov, eax, \segment, rdx-4+\bias
    \done
4:  piece \copies, mov, rax, \segment, \bias
    piece \copies, mov, rax, \segment, rdx-8+\bias
    \done
5:  cmp edx, 32
    ja 6f
    piece \copies, vmovdqu, xmm4, \segment, \bias
    piece \copies, vmovdqu, xmm4, \segment, rdx-16+\bias
    \done
6:  xor ecx, ecx
    lea r8d, [rdx - 32]
7:  piece \copies, vmovdqu, ymm4, \segment, rcx+\bias
    add ecx, 32
    cmp ecx, r8d
    jb 7b
    piece \copies, vmovdqu, ymm4, \segment, r8+\bias
    \done
.endm

.macro answer_target
    mov rax, rdi
    answer
.endm

// The shadow comes last, since the program's own bytes may fault.
.macro then_copy_shadow
    test r9d, r9d
    jnz .Lcopy_shadow
    answer_target
.endm

.macro then_clear_shadow
    test r9d, r9d
    jnz .Lclear_shadow
    answer_target
.endm

.macro check_length
    lea rax, [rdx - 1]
    cmp rax, {LONGEST}
    jae .Lempty_or_long
.endm

.macro copy source
    check_length
    // They overlap if the distance, which may be negative, is less than the length.
    lea rcx, [rdx + rax]
    add rax, rdi
    sub rax, rsi
    cmp rax, rcx
    jb vakt_routine_declines
    check_shadows \source
    write 1, , 0, then_copy_shadow
.endm

.text
routine vakt_routine_compare_bytes
    compare 0, .Lnothing
routine vakt_routine_compare_text
    compare 1
routine vakt_routine_compare_text_up_to
    compare 1, .Lnothing

routine vakt_routine_length
    vpxor xmm4, xmm4, xmm4
    find 0
    mov eax, r8d
    answer
routine vakt_routine_find_in_bytes
    test rdx, rdx
    jz .Lnothing
    spread_sought
    find 0, .Lnothing
    lea rax, [rdi + r8]
    answer
routine vakt_routine_find_in_text
    spread_sought
    find 1
    lea rax, [rdi + r8]
    cmp [rax], sil
    jne .Lnothing
    answer
.Lnothing:
    xor eax, eax
    answer

routine vakt_routine_copy
    copy clear
routine vakt_routine_copy_with_shadow
    copy marked
.Lcopy_shadow:
    write 1, gs:, {BIAS}, answer_target

routine vakt_routine_fill
    check_length
    check_shadows none
    spread_sought
    vmovq rax, xmm4
    write 0, , 0, then_clear_shadow
.Lclear_shadow:
    vpxor xmm4, xmm4, xmm4
    xor eax, eax
    write 0, gs:, {BIAS}, answer_target

.Lempty_or_long:
    test rdx, rdx
    jnz vakt_routine_declines
    answer_target

.globl vakt_routine_declines
.hidden vakt_routine_declines
vakt_routine_declines:
    vzeroupper
    or ecx, 1
    ret
.globl vakt_routines_end
.hidden vakt_routines_end
vakt_routines_end:
