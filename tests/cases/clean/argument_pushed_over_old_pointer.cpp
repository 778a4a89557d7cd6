// An argument is pushed where an earlier call had the same address, for a local that is gone.
// expect: clean
// modes: sgcheck
// builds: gcc -O0, clang -O0
struct Big { long words[8]; };

static long seventh(long, long, long, long, long, long, const long *from) { return *from; }
static const long *same(const long *pointer) { return pointer; }
static long zero() { return 0; }

static long earlier(long at) {
    const long *unused;
    long few[8] = {};
    return seventh(zero(), zero(), zero(), zero(), zero(), zero(), unused = same(few + at)) + seventh(0, 0, 0, 0, 0, 0, few + at);
}

static long later(long at) {
    const long *kept;
    return seventh(zero(), zero(), zero(), zero(), zero(), zero(), kept = same(Big{}.words + at));
}

int main() {
    long sum = 0;
    for (long one = 0; one < 8; one++)
        for (long other = 0; other < 8; other++) sum += earlier(one) + later(other);
    return sum;
}
