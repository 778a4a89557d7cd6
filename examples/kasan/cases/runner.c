#include "cases.h"

static const char *expected;
static unsigned matches, failures, blind_spots;

void fail(const char *what, unsigned line)
{
    print("# failed: %s (line %u)\n", what, line);
    failures++;
}

void count_report(const struct vakt_kasan_report *report)
{
    /* An asynchronous fault has no address, and so no kind. */
    if (expected && (report->address == 0 || strcmp(report->kind, expected) == 0))
        matches++;
    else
        fail("this report was not expected", 0);
}

void begin_expectation(const char *kind, const char *file, unsigned line)
{
    vakt_kasan_poll();
    if (kind)
        print("# expect %s at %s:%u\n", kind, file, line);
    else
        blind_spots++;
    expected = kind;
    matches = 0;
}

void end_expectation(void)
{
    vakt_kasan_poll();
    if (expected && matches != 1)
        fail(matches ? "more than one report" : "no report", 0);
    expected = NULL;
}

void run_cases(void)
{
    static const struct test_case *const lists[] = {heap_cases, release_cases, variable_cases, library_cases, system_cases};
    unsigned passed = 0, failed = 0;
    for (size_t list = 0; list < COUNT(lists); list++) {
        for (const struct test_case *test = lists[list]; test->run; test++) {
            failures = blind_spots = 0;
            test->run();
            vakt_kasan_poll();
            print("%s %s%s\n", failures ? "FAILED" : "ok", test->name, blind_spots ? " # not seen in this mode" : "");
            ++*(failures ? &failed : &passed);
        }
    }
    print("%u passed, %u failed\n", passed, failed);
}
