/* Tasks that take turns at each timer interrupt. */
#include "kernel.h"

#define STACK_SIZE (32 * 1024)

extern char boot_stack_start[], boot_stack_end[];

static struct task tasks[5] = {
    {.name = "main", .stack_start = (uintptr_t)boot_stack_start, .stack_end = (uintptr_t)boot_stack_end, .running = true},
};
static _Alignas(16) char stacks[COUNT(tasks) - 1][STACK_SIZE];
static uint32_t last_id;

struct task *current = tasks;
volatile unsigned ticks;
void (*volatile on_tick)(void);

/* Interrupts are masked. */
static void schedule(void)
{
    struct task *previous = current;
    vakt_kasan_poll();
    do
        current = current + 1 < tasks + COUNT(tasks) ? current + 1 : tasks;
    while (!current->running);
    if (current != previous)
        arch_switch(&previous->stack_pointer, current->stack_pointer);
}

void timer_interrupt(void)
{
    vakt_kasan_poll();
    ticks++;
    if (on_tick)
        on_tick();
    schedule();
}

struct task *task_create(const char *name, void (*function)(void *), void *argument)
{
    uintptr_t saved = arch_mask_interrupts();
    size_t free = 1;
    while (tasks[free].running)
        if (++free == COUNT(tasks))
            panic("too many tasks");
    uintptr_t stack = (uintptr_t)stacks[free - 1];
    tasks[free] = (struct task){
        name, ++last_id, stack, stack + STACK_SIZE, arch_new_stack(stack + STACK_SIZE), function, argument, true,
    };
    arch_restore_interrupts(saved);
    return &tasks[free];
}

void task_join(struct task *task)
{
    while (task->running) {
    }
}

void task_start(void)
{
    arch_allow_interrupts();
    current->function(current->argument);
    task_exit();
}

void task_exit(void)
{
    arch_mask_interrupts();
    current->running = false;
    schedule();
    panic("a finished task ran");
}
