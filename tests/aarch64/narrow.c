/* Starts a position-independent program as a kernel with fewer address bits would: narrow BITS PROGRAM ARGUMENT...
 * Debian has no such kernel. So this takes all the higher addresses, and does the work of `exec` below them.
 * It needs root, and must be linked statically. */
#define _GNU_SOURCE
#include <elf.h>
#include <err.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>

#define MUST(condition) ((condition) ? (void)0 : err(125, "%s", #condition))
#define ALL (PROT_READ | PROT_WRITE | PROT_EXEC)
enum { LARGEST_PAGE = 64 << 10, STACK = 8 << 20 };

static char *map(char *start, size_t size, int protection) {
    char *mapped = mmap(start, size, protection, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | (start ? MAP_FIXED : 0), -1, 0);
    MUST(mapped != MAP_FAILED);
    return mapped;
}

static void take_all_from(char *next) {
    FILE *maps = fopen("/proc/self/maps", "r");
    for (void *start, *end; fscanf(maps, "%p-%p%*[^\n]", &start, &end) == 2; next = (char *)end > next ? end : next)
        if ((char *)start > next) map(next, (char *)start - next, PROT_NONE);
    fclose(maps);
}

/* The kernel lets /proc/self/exe name another file once the old one is no longer mapped. */
static void become(char *path) {
    extern char __executable_start[], _end[];
    size_t size = _end - __executable_start, page = getpagesize();
    char *start = __executable_start, *copy = map(NULL, size, ALL);
    for (size_t at = 0; at < size; at += page)
        if (msync(start + at, page, MS_ASYNC) == 0) memcpy(copy + at, start + at, page);
    __builtin___clear_cache(copy, copy + size);
    MUST(mremap(copy, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, start) == start);
    int file = open(path, O_RDONLY);
    MUST(prctl(PR_SET_MM, PR_SET_MM_EXE_FILE, file, 0, 0) == 0 && close(file) == 0);
}

/* A program that names an interpreter goes to `place`, and any other among the mappings. */
static Elf64_Ehdr *load(char *path, char *place, char **interpreter) {
    int file = open(path, O_RDONLY);
    Elf64_Ehdr *header = mmap(NULL, LARGEST_PAGE, PROT_READ, MAP_PRIVATE, file, 0);
    MUST(header != MAP_FAILED && header->e_type == ET_DYN);
    Elf64_Phdr *first = (void *)header + header->e_phoff, *end = first + header->e_phnum;
    size_t size = 0;
    for (Elf64_Phdr *it = first; it < end; it++) {
        if (it->p_type == PT_INTERP) *interpreter = strdup((char *)header + it->p_offset);
        if (it->p_type == PT_LOAD) size = it->p_vaddr + it->p_memsz;
    }
    char *base = map(*interpreter ? place : NULL, size, ALL);
    for (Elf64_Phdr *it = first; it < end; it++) {
        size_t skew = it->p_vaddr % getpagesize(), stored = skew + it->p_filesz;
        char *start = base + it->p_vaddr - skew;
        if (it->p_type != PT_LOAD) continue;
        MUST(mmap(start, stored, ALL, MAP_PRIVATE | MAP_FIXED, file, it->p_offset - skew) == start);
        if (it->p_memsz > it->p_filesz) memset(start + stored, 0, -stored % getpagesize());
    }
    munmap(header, LARGEST_PAGE), close(file);
    return (void *)base;
}

int main(int count, char **arguments, char **variables) {
    unsigned long top = 1UL << atoi(arguments[1]);
    char *name = map((char *)top - STACK, STACK, PROT_READ | PROT_WRITE) + STACK - 2 * LARGEST_PAGE, *interpreter = NULL;
    take_all_from((char *)top);
    become(strcpy(name, arguments[2]));
    Elf64_Ehdr *program = load(name, (char *)(top / 3 * 2 & -LARGEST_PAGE), &interpreter);
    Elf64_Ehdr *started = interpreter ? load(interpreter, NULL, &interpreter) : program;

    long *stack = (long *)(name - LARGEST_PAGE), *word = stack;
    *word++ = count - 2;
    char *text = name;
    /* The variables follow the arguments, and each list ends with a null pointer. */
    for (int lists = 0, at = 2; lists < 2; lists += !arguments[at++]) {
        *word++ = arguments[at] ? (long)strcpy(text += strlen(text) + 1, arguments[at]) : 0;
        variables = arguments + at + 1;
    }
    for (long *pair = (long *)variables; (*word++ = pair[0]); pair += 2)
        *word++ = pair[0] == AT_PHDR     ? (long)program + program->e_phoff
                  : pair[0] == AT_PHNUM  ? program->e_phnum
                  : pair[0] == AT_ENTRY  ? (long)program + program->e_entry
                  : pair[0] == AT_BASE   ? (interpreter ? (long)started : 0)
                  : pair[0] == AT_EXECFN ? (long)name
                                         : pair[1];
    __asm__ volatile("mov sp, %0; mov x0, 0; br %1" : : "r"(stack), "r"((long)started + started->e_entry) : "x0", "memory");
}
