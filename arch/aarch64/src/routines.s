// Each routine has its function's arguments in x0 to x2, and the shadow's offset in x17. It answers in x0 with 0 in x16,
// or declines with 1 there and its arguments as they were. It may change x13 to x15, the flags and v1 to v4.

.macro routine name
    .p2align 4
    .globl \name
    .hidden \name
\name:
    mov x14, #0
.endm

.macro answer
    mov x16, #0
    ret
.endm

// Loads the 16 bytes from x14 on, and their shadow. Reading past a text's end must not reach another page, which may be
// a device's or wait for a pager.
.macro load_within_page pointer, bytes, shadow
    add x15, \pointer, x14
    and x16, x15, #({PAGE} - 1)
    cmp x16, #({PAGE} - 16)
    b.hi vakt_routine_declines
    ldr \bytes, [x15]
    ldr \shadow, [x15, x17]
.endm

// Gives four bits for each byte of a vector whose bytes are 0 or 0xFF.
.macro gather to, number
    shrn v\number\().8b, v\number\().8h, #4
    fmov \to, d\number
.endm

// Leaves in x15 the address of the byte at x14, unless its shadow is not 0.
.macro need_defined pointer
    add x15, \pointer, x14
    ldrb w16, [x15, x17]
    cbnz w16, vakt_routine_declines
.endm

// A search stops at a byte that is not 0 in v1. Goes to `again` if there is none, or to `exhausted` at the limit.
// Otherwise x14 is that byte's index, and x15 its address.
.macro search_on again, exhausted
    cmtst v1.16b, v1.16b, v1.16b
    gather x15, 1
    rbit x15, x15
    clz x15, x15
    add x14, x14, x15, lsr #2
.ifnb \exhausted
    cmp x14, x2
    b.hs \exhausted
.endif
    tbz x15, #6, 8f
    cmp x14, #{LONGEST}
    b.lo \again
    b vakt_routine_declines
8:  need_defined x0
.endm

.macro compare is_text, exhausted
.ifnb \exhausted
    cbz x2, \exhausted
.endif
2:  load_within_page x0, q3, q1
    load_within_page x1, q4, q2
    orr v1.16b, v1.16b, v2.16b
    eor v4.16b, v4.16b, v3.16b
    orr v1.16b, v1.16b, v4.16b
.if \is_text
    cmeq v3.16b, v3.16b, #0
    orr v1.16b, v1.16b, v3.16b
.endif
    search_on 2b, \exhausted
    ldrb w13, [x15]
    need_defined x1
    ldrb w15, [x15]
    sub w0, w13, w15
    answer
.endm

// Stops at the byte in v4, and at a terminator too in a text.
.macro find is_text, exhausted
2:  load_within_page x0, q3, q1
    cmeq v2.16b, v3.16b, v4.16b
    orr v1.16b, v1.16b, v2.16b
.if \is_text
    cmeq v3.16b, v3.16b, #0
    orr v1.16b, v1.16b, v3.16b
.endif
    search_on 2b, \exhausted
.endm

// Leaves in v\to a 0 for each byte of v\from that is 0 or 0xFF.
.macro unless_whole to, from
    cmlt v\to\().16b, v\from\().16b, #0
    eor v\to\().16b, v\to\().16b, v\from\().16b
.endm

// The pointer may have a tag.
.macro decline_below_stack pointer
    sub x15, sp, #1
    sub x15, x15, \pointer
    ubfx x15, x15, #32, #24
    cbz x15, vakt_routine_declines
.endm

// Looks at the shadows of x2 bytes to be written, and of those to be read unless `source` is none. A marked source may
// have 0xFF as the target may. x13 ends as 0 if there is no 0xFF in either.
.macro check_shadows source
    mov x13, #0
2:  add x16, x17, x14
    ldr q1, [x0, x16]
    unless_whole 2, 1
.ifnc \source, none
    ldr q3, [x1, x16]
.endif
.ifc \source, clear
    orr v2.16b, v2.16b, v3.16b
.endif
.ifc \source, marked
    unless_whole 4, 3
    orr v2.16b, v2.16b, v4.16b
    orr v1.16b, v1.16b, v3.16b
.endif
    cmtst v2.16b, v2.16b, v2.16b
    gather x16, 2
    gather x15, 1
    add x14, x14, #16
    cmp x14, x2
    b.hs 3f
    cbnz x16, vakt_routine_declines
    orr x13, x13, x15
    b 2b
    // The bytes past the end are shifted out.
3:  sub x14, x14, x2
    lsl x14, x14, #2
    lsl x16, x16, x14
    cbnz x16, vakt_routine_declines
    lsl x15, x15, x14
    orr x13, x13, x15
    cbz x13, 4f
    decline_below_stack x0
.ifc \source, marked
    decline_below_stack x1
.endif
4:
.endm

// Moves one piece. With no source, it takes that from the register as it is.
.macro piece register, offset, to, from
.ifnb \from
    ldr \register, [\from, \offset]
.endif
    str \register, [\to, \offset]
.endm

// Writes x2 bytes, and no others, in pieces that overlap. A fill has its pattern in v4.
.macro write done, to, from
    subs x16, x2, #16
    b.hs 5f
    tbnz x2, #3, 4f
    tbnz x2, #2, 3f
    piece b4, xzr, \to, \from
    lsr x16, x2, #1
    piece b4, x16, \to, \from
    sub x16, x2, #1
    piece b4, x16, \to, \from
    \done
3:  piece s4, xzr, \to, \from
    sub x16, x2, #4
    piece s4, x16, \to, \from
    \done
4:  piece d4, xzr, \to, \from
    sub x16, x2, #8
    piece d4, x16, \to, \from
    \done
5:  piece q4, x16, \to, \from
    subs x16, x16, #16
    b.gt 5b
    piece q4, xzr, \to, \from
    \done
.endm

// The shadow comes last, since the program's own bytes may fault.
.macro then_copy_shadow
    cbnz x13, .Lcopy_shadow
    answer
.endm

.macro then_clear_shadow
    cbnz x13, .Lclear_shadow
    answer
.endm

.macro check_length
    sub x15, x2, #1
    cmp x15, #{LONGEST}
    b.hs .Lempty_or_long
.endm

.macro copy source
    check_length
    // They overlap if the distance, which may be negative, is less than the length. The shifts drop any tags.
    add x16, x2, x15
    add x15, x15, x0
    sub x15, x15, x1
    lsl x15, x15, #8
    cmp x15, x16, lsl #8
    b.lo vakt_routine_declines
    check_shadows \source
    write then_copy_shadow, x0, x1
.endm

.text
routine vakt_routine_compare_bytes
    compare 0, .Lnothing
routine vakt_routine_compare_text
    compare 1
routine vakt_routine_compare_text_up_to
    compare 1, .Lnothing

routine vakt_routine_length
    movi v4.16b, #0
    find 0
    mov x0, x14
    answer
routine vakt_routine_find_in_bytes
    cbz x2, .Lnothing
    dup v4.16b, w1
    find 0, .Lnothing
    mov x0, x15
    answer
routine vakt_routine_find_in_text
    dup v4.16b, w1
    find 1
    ldrb w13, [x15]
    cmp w13, w1, uxtb
    csel x0, x15, xzr, eq
    answer
.Lnothing:
    mov x0, #0
    answer

routine vakt_routine_copy
    copy clear
routine vakt_routine_copy_with_shadow
    copy marked
.Lcopy_shadow:
    add x14, x0, x17
    add x15, x1, x17
    write answer, x14, x15

routine vakt_routine_fill
    check_length
    check_shadows none
    dup v4.16b, w1
    write then_clear_shadow, x0
.Lclear_shadow:
    movi v4.16b, #0
    add x14, x0, x17
    write answer, x14

.Lempty_or_long:
    cbnz x2, vakt_routine_declines
    answer

.globl vakt_routine_shortcut, vakt_routine_declines
.hidden vakt_routine_shortcut, vakt_routine_declines
vakt_routine_shortcut:
vakt_routine_declines:
    mov x16, #1
    ret
.globl vakt_routines_end
.hidden vakt_routines_end
vakt_routines_end:
