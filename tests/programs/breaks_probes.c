// Preloaded, it spoils the probed kernels that latchprof loads on a gfx942, as a fault in a probe
// would. BROKEN says how: `miscount`, `fault` or `hang`. The runtime reads code through libelf.
#include <dlfcn.h>
#include <elf.h>
#include <link.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

// Probed kernels are a code object with no symbols, whose code starts on its second page.
enum { CODE_START = 4096 };
static const uint32_t S_TRAP = 0xbf920002, BRANCH_TO_ITSELF = 0xbf82ffff;
static const uint32_t OPCODE_MASK = 0xfffcc000, ATOMIC_ADD_X2 = 0xdd888000, S_NOP = 0xbf800000;

static void spoil(uint32_t *code, size_t words, const char *how) {
    if (strcmp(how, "fault") == 0) code[0] = S_TRAP;
    if (strcmp(how, "hang") == 0) code[0] = BRANCH_TO_ITSELF;
    if (strcmp(how, "miscount") != 0) return;
    for (size_t word = words - 1; word-- > 0;) {
        if ((code[word] & OPCODE_MASK) != ATOMIC_ADD_X2) continue;
        code[word] = code[word + 1] = S_NOP;
        return;
    }
}

void *elf_memory(char *image, size_t size) {
    void *(*real)(char *, size_t) = dlsym(dlopen("libelf.so.1", RTLD_LAZY), "elf_memory");
    const char *how = getenv("BROKEN");
    int is_probed = size > CODE_START && ((Elf64_Ehdr *)image)->e_machine == EM_AMDGPU &&
                    !memmem(image, size, ".kd", 3) && !memmem(image, size, ".text", 5);
    if (how && is_probed) spoil((uint32_t *)(image + CODE_START), (size - CODE_START) / 4, how);
    return real(image, size);
}
