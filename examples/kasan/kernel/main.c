#include "kernel.h"

_Noreturn void kernel_main(void)
{
    arch_init();
#ifndef PLAIN
    checker_start();
#endif
    pages_init();
    slab_init();
#ifdef WORKLOAD
    run_workload();
#else
    arch_start_timer();
    arch_allow_interrupts();
    run_cases();
#endif
    arch_power_off();
}
