# What gfortran writes for `integer :: grid(2, -1:1)`, a global: its indexes start at 1 unless it says otherwise, and
# the first one runs fastest.
        .text
        .globl main
main:   ret

        .comm grid, 24, 4

        .section .debug_abbrev
        .byte 1, 0x11, 1, 0x13, 0x0b, 0, 0                          # compile_unit: language
        .byte 2, 0x24, 0, 0x03, 0x08, 0x0b, 0x0b, 0x3e, 0x0b, 0, 0  # base_type: name, byte_size, encoding
        .byte 3, 0x01, 1, 0x09, 0x0b, 0x49, 0x13, 0, 0              # array_type: ordering, type
        .byte 4, 0x21, 0, 0x2f, 0x0d, 0, 0                          # subrange_type: upper_bound
        .byte 5, 0x21, 0, 0x22, 0x0d, 0x2f, 0x0d, 0, 0              # subrange_type: lower_bound, upper_bound
        .byte 6, 0x34, 0, 0x03, 0x08, 0x49, 0x13, 0x02, 0x18, 0, 0  # variable: name, type, location
        .byte 0

        .section .debug_info
.Lunit: .long .Lend - .Lunit - 4
        .short 4
        .long .debug_abbrev
        .byte 8
        .byte 1, 0x0e                                               # Fortran 95
.Linteger:
        .byte 2
        .asciz "integer"
        .byte 4, 5
.Larray:
        .byte 3, 1
        .long .Linteger - .Lunit
        .byte 4
        .sleb128 2
        .byte 5
        .sleb128 -1, 1
        .byte 0
        .byte 6
        .asciz "grid"
        .long .Larray - .Lunit
        .byte 9, 0x03                                               # DW_OP_addr
        .quad grid
        .byte 0
.Lend:

        .section .note.GNU-stack, "", @progbits
