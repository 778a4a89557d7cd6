// The jumps that crates/cc generates when it packages a runtime.

    .macro jump_to function
    b \function
    .endm

    .macro jump_through slot
    adrp x16, \slot
    ldr x16, [x16, :lo12:\slot]
    br x16
    .endm
