/* Joins the runtime's thousands of sections, which makes every later link faster and its code one range. */
SECTIONS {
    .text : {
        HIDDEN(__vakt_code_start = .);
        *(.text .text.*)
        HIDDEN(__vakt_code_end = .);
    }
    .eh_frame : { KEEP(*(.eh_frame)) }
    .rodata : { *(.rodata .rodata.*) }
    .gcc_except_table : { *(.gcc_except_table .gcc_except_table.*) }
    .data.rel.ro : { *(.data.rel.ro .data.rel.ro.*) }
    .data : { *(.data .data.*) }
    .bss : { *(.bss .bss.*) }
    .tdata : { *(.tdata .tdata.*) }
    .tbss : { *(.tbss .tbss.*) }
    /DISCARD/ : { *(.llvmbc .llvmcmd .comment .debug_gdb_scripts .init_array.*) }
}
