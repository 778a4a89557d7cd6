/* Each case demands one report at one expression, and the runner demands that there be none elsewhere. */
#pragma once
#include "kernel.h"

#ifdef GENERIC
#define SEES_VARIABLES true
#else
#define SEES_VARIABLES false
#endif

#if defined SW_TAGS || defined HW_TAGS
#define TAGS true
#else
#define TAGS false
#endif

#ifdef SW_TAGS
#define SOFTWARE_TAGS true
#else
#define SOFTWARE_TAGS false
#endif

#ifdef __clang__
#define CLANG true
#else
#define CLANG false
#endif

#define OUT_OF_BOUNDS "slab-out-of-bounds"
#define USE_AFTER_FREE "slab-use-after-free"

void begin_expectation(const char *kind, const char *file, unsigned line);
void end_expectation(void);
void fail(const char *what, unsigned line);

/* Where a mode cannot see the bug, this demands silence, which keeps the manual's table true. */
#define EXPECT_IF(seen, kind, ...) \
    (begin_expectation((seen) ? (kind) : NULL, __FILE__, __LINE__), (void)(__VA_ARGS__), end_expectation())
#define EXPECT(kind, ...) EXPECT_IF(true, kind, __VA_ARGS__)
#define ASSERT(condition) ((condition) ? (void)0 : fail(#condition, __LINE__))

/* Keeps a value from the optimiser, which would drop or prove the access. */
#define HIDE(value) ({ __auto_type hidden = (value); __asm__ volatile("" : "+r"(hidden)); hidden; })
#define READ(place) ({ __auto_type read = *(volatile __typeof__(place) *)HIDE(&(place)); read; })
#define WRITE(place) (*(volatile __typeof__(place) *)HIDE(&(place)) = 1)

struct test_case {
    const char *name;
    void (*run)(void);
};
#define CASE(function) {#function, function}

/* Each list ends with an empty entry. */
extern const struct test_case heap_cases[], release_cases[], variable_cases[], library_cases[], system_cases[];
