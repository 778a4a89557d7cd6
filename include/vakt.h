/* Lets a program tell Vakt about its memory, and ask Vakt questions. C89 and later, and C++.
 *
 * Run natively, each macro costs a few instructions and gives 0. The encoding is that of Valgrind's headers, so either
 * tool answers. Define VAKT_NO_REQUESTS to compile them away.
 *
 * SPDX-License-Identifier: MIT OR Apache-2.0
 */
#ifndef VAKT_H
#define VAKT_H

#include <stdarg.h>

#define VAKT_FUNCTION_ static __inline__ __attribute__((unused, always_inline))

VAKT_FUNCTION_ unsigned long vakt_request(unsigned long request, unsigned long a, unsigned long b, unsigned long c,
                                          unsigned long d)
{
    unsigned long answer = 0;
#if defined(__x86_64__) && !defined(__ILP32__) && !defined(VAKT_NO_REQUESTS)
    volatile unsigned long words[6];
    words[0] = request, words[1] = a, words[2] = b, words[3] = c, words[4] = d, words[5] = 0;
    /* rol rdi by 3, 13, 61 and 51, which is twice round; then xchg rbx, rbx. */
    __asm__ __volatile__(".long 0x03c7c148, 0x0dc7c148, 0x3dc7c148, 0x33c7c148\n.byte 0x48, 0x87, 0xdb"
                         : "+d"(answer)
                         : "a"(words)
                         : "cc", "memory");
#elif defined(__aarch64__) && !defined(__ILP32__) && !defined(VAKT_NO_REQUESTS)
    volatile unsigned long words[6];
    words[0] = request, words[1] = a, words[2] = b, words[3] = c, words[4] = d, words[5] = 0;
    /* The rotations go twice round. */
    __asm__ __volatile__("mov x3, %0\nmov x4, %1\n"
                         "ror x12, x12, #3\nror x12, x12, #13\nror x12, x12, #51\nror x12, x12, #61\n"
                         "orr x10, x10, x10\nmov %0, x3"
                         : "+r"(answer)
                         : "r"(words)
                         : "cc", "memory", "x3", "x4");
#else
    (void)request, (void)a, (void)b, (void)c, (void)d;
#endif
    return answer;
}

#define VAKT_ASK_(request, a, b, c, d) \
    vakt_request(request, (unsigned long)(a), (unsigned long)(b), (unsigned long)(c), (unsigned long)(d))
#define VAKT_TELL_(request, a, b, c, d) ((void)VAKT_ASK_(request, a, b, c, d))
#define VAKT_MEMCHECK_(number) (0x4d430000UL + (number))

/* Any tool. */
#define VAKT_IS_RUNNING() (VAKT_ASK_(0x1001, 0, 0, 0, 0) != 0)
#define VAKT_COUNT_ERRORS() VAKT_ASK_(0x1201, 0, 0, 0, 0)
/* These two nest, and concern the calling thread. */
#define VAKT_HIDE_ERRORS() VAKT_TELL_(0x1801, 1, 0, 0, 0)
#define VAKT_SHOW_ERRORS() VAKT_TELL_(0x1801, -1, 0, 0, 0)
/* Gives 1 if the command failed. */
#define VAKT_MONITOR_COMMAND(text) VAKT_ASK_(0x1202, text, 0, 0, 0)
/* Gives an id. `highest` is the stack's last byte. */
#define VAKT_REGISTER_STACK(lowest, highest) VAKT_ASK_(0x1501, lowest, highest, 0, 0)
#define VAKT_DEREGISTER_STACK(id) VAKT_TELL_(0x1502, id, 0, 0, 0)

/* Writes to the log, and gives the number of bytes. */
static __inline__ __attribute__((unused, format(printf, 1, 2))) int vakt_printf(const char *format, ...)
{
    int length;
    va_list arguments;
    va_start(arguments, format);
    length = (int)VAKT_ASK_(0x1403, format, &arguments, 0, 0);
    va_end(arguments);
    return length;
}

/* What the program may do with a range. */
#define VAKT_MAKE_NO_ACCESS(start, size) VAKT_TELL_(VAKT_MEMCHECK_(0), start, size, 0, 0)
#define VAKT_MAKE_UNDEFINED(start, size) VAKT_TELL_(VAKT_MEMCHECK_(1), start, size, 0, 0)
#define VAKT_MAKE_DEFINED(start, size) VAKT_TELL_(VAKT_MEMCHECK_(2), start, size, 0, 0)
/* These report an error and give the first bad address, or give 0. */
#define VAKT_CHECK_ADDRESSABLE(start, size) VAKT_ASK_(VAKT_MEMCHECK_(4), start, size, 0, 0)
#define VAKT_CHECK_DEFINED(start, size) VAKT_ASK_(VAKT_MEMCHECK_(5), start, size, 0, 0)

/* Leaks: all of them, or those that have grown since the search before. */
#define VAKT_FIND_LEAKS() VAKT_TELL_(VAKT_MEMCHECK_(6), 0, 0, 0, 0)
#define VAKT_FIND_ADDED_LEAKS() VAKT_TELL_(VAKT_MEMCHECK_(6), 0, 1, 0, 0)

/* The bytes that the latest search found lost, directly or not. */
VAKT_FUNCTION_ unsigned long vakt_lost_bytes(void)
{
    unsigned long counts[4] = {0, 0, 0, 0};
    VAKT_TELL_(VAKT_MEMCHECK_(7), counts, counts + 1, counts + 2, counts + 3);
    return counts[0];
}

/* An allocator of the program's own. `guard` bytes on each side of a block may not be touched. */
#define VAKT_ALLOCATED(start, size, guard, is_zeroed) VAKT_TELL_(0x1301, start, size, guard, is_zeroed)
#define VAKT_FREED(start, guard) VAKT_TELL_(0x1302, start, guard, 0, 0)
/* Pools are named by any address. Destroying one frees its blocks. */
#define VAKT_CREATE_POOL(pool, guard, is_zeroed) VAKT_TELL_(0x1303, pool, guard, is_zeroed, 0)
#define VAKT_DESTROY_POOL(pool) VAKT_TELL_(0x1304, pool, 0, 0, 0)
#define VAKT_POOL_ALLOCATED(pool, start, size) VAKT_TELL_(0x1305, pool, start, size, 0)
#define VAKT_POOL_FREED(pool, start) VAKT_TELL_(0x1306, pool, start, 0, 0)

#endif
