#include "gic.h"

void arch_init(void)
{
}

static void rearm_timer(void)
{
    __asm__ volatile("mcr p15, 0, %0, c14, c3, 0; mcr p15, 0, %1, c14, c3, 1; isb" ::"r"(COUNTS_PER_TICK), "r"(1));
}

void handle_exception(void)
{
    panic("unexpected exception");
}

void arch_power_off(void)
{
    for (;;)
        __asm__ volatile("mov r0, %0; hvc #0" ::"r"(PSCI_SYSTEM_OFF) : "r0");
}

uintptr_t arch_mask_interrupts(void)
{
    uintptr_t saved;
    __asm__ volatile("mrs %0, cpsr; cpsid i" : "=r"(saved)::"memory");
    return saved;
}

void arch_restore_interrupts(uintptr_t saved)
{
    __asm__ volatile("msr cpsr_c, %0" ::"r"(saved) : "memory");
}

void arch_allow_interrupts(void)
{
    __asm__ volatile("cpsie i" ::: "memory");
}

uint32_t arch_nanoseconds(void)
{
    uint32_t low, high;
    __asm__ volatile("mrrc p15, 1, %0, %1, c14" : "=r"(low), "=r"(high));
    return low * NANOSECONDS_PER_COUNT;
}

uintptr_t arch_new_stack(uintptr_t end)
{
    extern char first_return[];
    uintptr_t *saved = (uintptr_t *)end - 10;
    saved[8] = 0;
    saved[9] = (uintptr_t)first_return;
    return (uintptr_t)saved;
}

/* gcc's frame pointer points at the return address; LLVM's, which the library has, at the word before. */
uintptr_t arch_unwind(uintptr_t frame, uintptr_t *return_address)
{
    extern char text_start[], text_end[];
    uintptr_t *record = (uintptr_t *)frame;
#ifndef __clang__
    if (*record == 0 || (*record >= (uintptr_t)text_start && *record < (uintptr_t)text_end))
        record--;
#endif
    *return_address = record[1];
    return record[0];
}
