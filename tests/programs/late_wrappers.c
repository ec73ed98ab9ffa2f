// A preloaded library whose wrappers work only once its constructor has run. wrapped.h has a line
// WRAP(name) for each. The allocator is needed earlier, so it only checks that no thread starts.
#include <dlfcn.h>
#include <link.h>
#include <stdlib.h>

static int is_ready;

#define WRAP(name)                                                      \
    __attribute__((visibility("hidden"))) void *real_##name;            \
    __asm__(".text; .globl " #name "; .type " #name ", @function\n" #name ": jmp *real_" #name "(%rip)");
#include "wrapped.h"
#undef WRAP

extern void *__libc_calloc(size_t, size_t);

// pthread_create calls this for the new thread's table of thread-local blocks, of 16 bytes each.
void *calloc(size_t count, size_t size) {
    if (!is_ready && size == 16 && _r_debug.r_state == RT_CONSISTENT) __builtin_trap();
    return __libc_calloc(count, size);
}

__attribute__((constructor)) static void start(void) {
#define WRAP(name) real_##name = dlsym(RTLD_NEXT, #name);
#include "wrapped.h"
    is_ready = 1;
}
