#include <stdarg.h>

#include "kernel.h"

static void print_text(const char *text)
{
    while (*text)
        arch_put_char(*text++);
}

static void print_number(uintptr_t value, unsigned base)
{
    if (value >= base)
        print_number(value / base, base);
    arch_put_char("0123456789abcdef"[value % base]);
}

void print(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    for (; *format; format++) {
        if (*format != '%')
            arch_put_char(*format);
        else if (*++format == 's')
            print_text(va_arg(arguments, const char *));
        else if (*format == 'u')
            print_number(va_arg(arguments, unsigned), 10);
        else
            print_number(va_arg(arguments, uintptr_t), 16);
    }
    va_end(arguments);
}

void panic(const char *why)
{
    arch_mask_interrupts();
    print("panic: %s\n", why);
    arch_power_off();
}
