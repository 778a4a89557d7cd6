#include "gic.h"

#define READ(name) ({ uint64_t value; __asm__ volatile("mrs %0, " name : "=r"(value)); value; })
#define WRITE(name, value) __asm__ volatile("msr " name ", %0; isb" ::"r"((uint64_t)(value)) : "memory")

/* Two blocks of 1 GiB, devices and RAM, mapped one to one. */
void start_mmu(void)
{
    enum { BLOCK = 1, SECOND_ATTRIBUTE = 1 << 2, SHAREABLE = 3 << 8, ACCESSED = 1 << 10 };
    static _Alignas(4096) uint64_t table[512] = {
        BLOCK | ACCESSED,
        RAM_START | BLOCK | SECOND_ATTRIBUTE | SHAREABLE | ACCESSED,
    };
    const uint64_t address_bits = 39, no_upper_half = 1 << 23, ignore_top_byte = 1ul << 37;
#if defined HW_TAGS && !defined UNTAGGED_MEMORY
    WRITE("mair_el1", 0xf0 << 8);
#else
    WRITE("mair_el1", 0xff << 8);
#endif
    WRITE("tcr_el1", (64 - address_bits) | no_upper_half | ignore_top_byte);
    WRITE("ttbr0_el1", table);
    WRITE("sctlr_el1", READ("sctlr_el1") | 1);
}

void arch_init(void)
{
}

static void rearm_timer(void)
{
    WRITE("cntv_tval_el0", COUNTS_PER_TICK);
    WRITE("cntv_ctl_el0", 1);
}

struct trap_frame {
    uint64_t x[19], x30, x29, elr, spsr;
};

void handle_exception(struct trap_frame *frame)
{
    struct vakt_kasan_exception exception = {
        READ("esr_el1"), READ("far_el1"), frame->elr, frame->spsr, frame->x[0], frame->x[1],
    };
    if (!vakt_kasan_exception(&exception)) {
        print("esr %x, far %x, elr %x\n", exception.esr, exception.far, exception.elr);
        panic("unexpected exception");
    }
    frame->elr = exception.elr;
    frame->spsr = exception.spsr;
}

void arch_power_off(void)
{
    for (;;)
        __asm__ volatile("mov x0, %0; hvc 0" ::"r"((uint64_t)PSCI_SYSTEM_OFF) : "x0");
}

uintptr_t arch_mask_interrupts(void)
{
    uintptr_t saved = READ("daif");
    __asm__ volatile("msr daifset, 2" ::: "memory");
    return saved;
}

void arch_restore_interrupts(uintptr_t saved)
{
    __asm__ volatile("msr daif, %0" ::"r"(saved) : "memory");
}

void arch_allow_interrupts(void)
{
    __asm__ volatile("msr daifclr, 2" ::: "memory");
}

uint32_t arch_nanoseconds(void)
{
    return READ("cntvct_el0") * NANOSECONDS_PER_COUNT;
}

uintptr_t arch_new_stack(uintptr_t end)
{
    extern char first_return[];
#ifdef SW_TAGS
    end |= 0xfful << 56;
#endif
    uintptr_t *saved = (uintptr_t *)end - 12;
    saved[10] = 0;
    saved[11] = (uintptr_t)first_return;
    return (uintptr_t)saved;
}

uintptr_t arch_unwind(uintptr_t frame, uintptr_t *return_address)
{
    *return_address = ((uintptr_t *)frame)[1];
    return ((uintptr_t *)frame)[0] << 8 >> 8;
}
