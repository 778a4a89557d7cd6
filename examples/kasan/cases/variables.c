/* The compiler's objects: globals, stack arrays and alloca. */
#include "cases.h"

#define ON_STACK(kind) (SOFTWARE_TAGS ? "invalid-access" : kind)

short prices[10] = {1}, weights[10] = {2};

static void global_right(void)
{
    WRITE(prices[HIDE(9)]);
    EXPECT_IF(SEES_VARIABLES, "global-out-of-bounds", READ(prices[HIDE(10)]));
}

static void global_left(void)
{
    /* Red zones only follow globals, so it takes another one in front. */
    short *later = (uintptr_t)prices > (uintptr_t)weights ? prices : weights;
    EXPECT_IF(SEES_VARIABLES, "global-out-of-bounds", READ(later[HIDE(-1)]));
}

static void stack_array(void)
{
    int samples[8];
    WRITE(samples[HIDE(7)]);
    EXPECT_IF(SEES_VARIABLES || SOFTWARE_TAGS, ON_STACK("stack-out-of-bounds"), READ(samples[HIDE(8)]));
    EXPECT_IF(SEES_VARIABLES || SOFTWARE_TAGS, ON_STACK("stack-out-of-bounds"), READ(samples[HIDE(-1)]));
}

static void variable_length_array(void)
{
    char bytes[HIDE(48)];
    bool seen = SEES_VARIABLES || (SOFTWARE_TAGS && !CLANG);
    WRITE(bytes[HIDE(47)]);
    EXPECT_IF(seen, ON_STACK("alloca-out-of-bounds"), READ(bytes[HIDE(48)]));
    EXPECT_IF(seen, ON_STACK("alloca-out-of-bounds"), READ(bytes[HIDE(-1)]));
}

static void out_of_scope(void)
{
    char *small, *large;
    {
        char few[16], many[1024];
        small = HIDE(&few[0]);
        large = HIDE(&many[0]);
    }
    EXPECT_IF(SEES_VARIABLES, "stack-use-after-scope", READ(*small));
    EXPECT_IF(SEES_VARIABLES, "stack-use-after-scope", READ(large[500]));
}

static __attribute__((noinline)) char *address_of_local(void)
{
    char local[512];
    return HIDE(&local[0]);
}

static void after_return(void)
{
    char *gone = address_of_local();
    EXPECT_IF(SOFTWARE_TAGS, "invalid-access", READ(*gone));
}

struct account {
    char name[8];
    int balance;
};

static void within_a_struct(void)
{
    struct account account = {"", 0};
    EXPECT_IF(false, "", READ(HIDE(&account.name[0])[8]));
}

static __attribute__((noinline)) void exit_from_deep(int depth)
{
    char guarded[40];
    WRITE(guarded[HIDE(0)]);
    if (depth == 0)
        task_exit();
    if (HIDE(depth) > 0)
        exit_from_deep(depth - 1);
}

static void leave_frames_behind(void *unused)
{
    exit_from_deep(8);
}

static void cover_the_stack(void *unused)
{
    char wide[4096];
    memset(HIDE(&wide[0]), 0, sizeof wide);
}

/* The second task gets the first one's stack, whose frames never returned. */
static void abandoned_frames(void)
{
    task_join(task_create("quitter", leave_frames_behind, NULL));
    task_join(task_create("heir", cover_the_stack, NULL));
}

const struct test_case variable_cases[] = {
    CASE(global_right), CASE(global_left),  CASE(stack_array),     CASE(variable_length_array),
    CASE(out_of_scope), CASE(after_return), CASE(within_a_struct), CASE(abandoned_frames),
    {0},
};
