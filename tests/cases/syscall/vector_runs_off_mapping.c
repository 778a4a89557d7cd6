// The second piece begins in a mapping and ends past it.
// expect: wild-access
// modes: addrcheck
// builds: gcc -O0
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/uio.h>
#include <unistd.h>

int main(void) {
    long page = sysconf(_SC_PAGESIZE);
    char *pages = mmap(0, 2 * page, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    munmap(pages + page, page);
    struct iovec pieces[] = {{"head", 4}, {pages + page - 4, 8}};
    return writev(open("/dev/null", O_WRONLY), pieces, 2) < 0; // BUG
}
