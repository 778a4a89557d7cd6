// Generated code turns the alignment check on and off again, as a test for an old processor does.
#include "t.h"

int main(void) {
    static const unsigned char toggle[] = {0x9c, 0x58, 0x48, 0x89, 0xc1, 0x35, 0, 0, 4, 0, 0x50, 0x9d, 0x9c, 0x58,
                                           0x31, 0xc8, 0x51, 0x9d, 0xc3};
    char *code = map(PAGE, RWX);
    for (int offset = 0; offset < 4; offset++)
        SAY("%x", call(memcpy(code + 65 * offset, toggle, sizeof toggle)));
    return done();
}
