#pragma once
#include "kernel.h"

#ifdef PLAIN
#define RED_ZONE 0
#else
#define RED_ZONE 32
#endif

/* A stale pointer keeps its old tag, so the tag modes need no quarantine. */
#if defined SW_TAGS || defined HW_TAGS
#define QUARANTINE(bytes) 0
#else
#define QUARANTINE(bytes) (bytes)
#endif

#define PAGE_COUNT (HEAP_SIZE / PAGE_SIZE)

static inline size_t page_number(const void *pointer)
{
    return ((uintptr_t)vakt_kasan_untag(pointer) - HEAP_START) / PAGE_SIZE;
}
