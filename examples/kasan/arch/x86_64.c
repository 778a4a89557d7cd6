#include "kernel.h"

enum { SERIAL = 0x3f8, PIC_COMMAND = 0x20, PIC_DATA = 0x21, PIT_COUNTER = 0x40, PIT_COMMAND = 0x43 };
enum { TIMER_VECTOR = 32, PIT_KILOHERTZ = 1193 };

static void out(uint16_t port, uint8_t value)
{
    __asm__ volatile("outb %0, %1" ::"a"(value), "Nd"(port));
}

static void handle_exception(void)
{
    panic("unexpected exception");
}

void arch_init(void)
{
    extern char timer_entry[];
    static uint64_t gates[TIMER_VECTOR + 1][2];
    for (size_t vector = 0; vector < COUNT(gates); vector++) {
        uint64_t entry = vector == TIMER_VECTOR ? (uint64_t)timer_entry : (uint64_t)handle_exception;
        gates[vector][0] = (entry & 0xffff) | 8 << 16 | 0x8eul << 40 | entry >> 16 << 48;
    }
    struct __attribute__((packed)) {
        uint16_t limit;
        void *base;
    } table = {sizeof gates - 1, gates};
    __asm__ volatile("lidt %0" ::"m"(table) : "memory");
}

void arch_start_timer(void)
{
    const unsigned divisor = PIT_KILOHERTZ * TICK_MICROSECONDS / 1000;
    out(PIC_COMMAND, 0x11);
    out(PIC_DATA, TIMER_VECTOR);
    out(PIC_DATA, 4);    /* the second controller's line */
    out(PIC_DATA, 1);    /* 8086 mode */
    out(PIC_DATA, 0xfe); /* the timer alone */
    out(PIT_COMMAND, 0x34);
    out(PIT_COUNTER, divisor & 0xff);
    out(PIT_COUNTER, divisor >> 8);
}

void handle_interrupt(void)
{
    out(PIC_COMMAND, 0x20);
    timer_interrupt();
}

void arch_put_char(char c)
{
    out(SERIAL, c);
}

/* A reset, which ends QEMU under -no-reboot. */
void arch_power_off(void)
{
    for (;;)
        out(0xcf9, 6);
}

uintptr_t arch_mask_interrupts(void)
{
    uintptr_t flags;
    __asm__ volatile("pushf; pop %0; cli" : "=r"(flags)::"memory");
    return flags;
}

void arch_restore_interrupts(uintptr_t saved)
{
    __asm__ volatile("push %0; popf" ::"r"(saved) : "memory", "cc");
}

void arch_allow_interrupts(void)
{
    __asm__ volatile("sti" ::: "memory");
}

uint32_t arch_nanoseconds(void)
{
    return __builtin_ia32_rdtsc();
}

uintptr_t arch_new_stack(uintptr_t end)
{
    uintptr_t *saved = (uintptr_t *)end - 8;
    saved[0] = 0;
    saved[6] = (uintptr_t)task_start;
    saved[7] = 0;
    return (uintptr_t)saved;
}

uintptr_t arch_unwind(uintptr_t frame, uintptr_t *return_address)
{
    *return_address = ((uintptr_t *)frame)[1];
    return ((uintptr_t *)frame)[0];
}
