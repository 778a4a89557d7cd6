/* Gathers the library's code in one section, so that it can tell its own frames from the kernel's. */
SECTIONS {
    .text : {
        vakt_kasan_text_start = .;
        *(.text .text.*)
        vakt_kasan_text_end = .;
    }
    /* Not in .bss, which a kernel may clear with the checked memset. */
    .data : { *(.data .data.* .sdata .sdata.* .bss .bss.* .sbss .sbss.*) }
    /DISCARD/ : { *(.eh_frame .ARM.exidx* .ARM.extab* .llvmbc .llvmcmd .comment .debug_*) }
}
