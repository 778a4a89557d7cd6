/* The devices of QEMU's `virt` board that aarch64 and 32-bit ARM share. */
#pragma once
#include "kernel.h"

#define UART ((volatile uint32_t *)0x09000000)
#define DISTRIBUTOR(offset) (*(volatile uint32_t *)(0x08000000 + (offset)))
#define CPU_INTERFACE(offset) (*(volatile uint32_t *)(0x08010000 + (offset)))
#define VIRTUAL_TIMER_LINE 27
#define PSCI_SYSTEM_OFF 0x84000008
#define NANOSECONDS_PER_COUNT 16 /* `run` sets the counter to 62.5 MHz */
#define COUNTS_PER_TICK (TICK_MICROSECONDS * 1000 / NANOSECONDS_PER_COUNT)

static void rearm_timer(void);

void arch_start_timer(void)
{
    DISTRIBUTOR(0) = 1;
    DISTRIBUTOR(0x100) = 1 << VIRTUAL_TIMER_LINE;
    CPU_INTERFACE(4) = 0xff; /* let every priority through */
    CPU_INTERFACE(0) = 1;
    rearm_timer();
}

void handle_interrupt(void)
{
    uint32_t line = CPU_INTERFACE(0xc);
    rearm_timer();
    CPU_INTERFACE(0x10) = line;
    timer_interrupt();
}

void arch_put_char(char c)
{
    *UART = c;
}
