ENTRY(start)
SECTIONS {
    . = load_address;
    .text : {
        text_start = .;
        *(.text.start)
        *(.text .text.*)
        text_end = .;
    }
    .note.pvh : { KEEP(*(.note.pvh)) }
    .rodata : { *(.rodata .rodata.* .srodata .srodata.*) }
    .init_array : {
        constructors_start = .;
        KEEP(*(SORT_BY_INIT_PRIORITY(.init_array.*) .init_array))
        constructors_end = .;
    }
    .data : { *(.data .data.* .sdata .sdata.* .got) }
    /* QEMU's loader zeroes this. */
    .bss : { *(.bss .bss.* .sbss .sbss.*) }
    .stack (NOLOAD) : ALIGN(16) {
        boot_stack_start = .;
        . += 64K;
        boot_stack_end = .;
    }
    /DISCARD/ : { *(.fini_array*) *(.eh_frame*) *(.ARM.exidx*) *(.note.*) }
}
