# The jumps that crates/cc generates when it packages a runtime.

    .macro jump_to function
    jmp \function
    .endm

    .macro jump_through slot
    jmp *\slot(%rip)
    .endm
