#include "kernel.h"

#define UART ((volatile uint8_t *)0x10000000)
#define FINISHER ((volatile uint32_t *)0x100000)
#define TIME ((volatile uint64_t *)0x200bff8) /* 10 MHz */
#define TIME_COMPARE ((volatile uint64_t *)0x2004000)
#define INTERRUPTS_ON 8

void arch_init(void)
{
}

void arch_start_timer(void)
{
    *TIME_COMPARE = *TIME + 10 * TICK_MICROSECONDS;
    __asm__ volatile("csrs mie, %0" ::"r"(1 << 7));
}

void handle_trap(intptr_t cause)
{
    if (cause >= 0)
        panic("unexpected exception");
    arch_start_timer();
    timer_interrupt();
}

void arch_put_char(char c)
{
    *UART = c;
}

void arch_power_off(void)
{
    for (;;)
        *FINISHER = 0x5555;
}

uintptr_t arch_mask_interrupts(void)
{
    uintptr_t status;
    __asm__ volatile("csrrci %0, mstatus, %1" : "=r"(status) : "i"(INTERRUPTS_ON) : "memory");
    return status & INTERRUPTS_ON;
}

void arch_restore_interrupts(uintptr_t saved)
{
    __asm__ volatile("csrs mstatus, %0" ::"r"(saved) : "memory");
}

void arch_allow_interrupts(void)
{
    arch_restore_interrupts(INTERRUPTS_ON);
}

uint32_t arch_nanoseconds(void)
{
    return *TIME * 100;
}

uintptr_t arch_new_stack(uintptr_t end)
{
    extern char first_return[];
    uintptr_t *saved = (uintptr_t *)end - 14;
    saved[0] = (uintptr_t)first_return;
    saved[1] = 0;
    return (uintptr_t)saved;
}

uintptr_t arch_unwind(uintptr_t frame, uintptr_t *return_address)
{
    *return_address = ((uintptr_t *)frame)[-1];
    return ((uintptr_t *)frame)[-2];
}
