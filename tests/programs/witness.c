// Preloaded, it appends to the file WITNESS a line about each test program of `latchprof selftest`
// that ends: its user, the variable NOTE, and the HIP that it has loaded.
#include <errno.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static int note_hip(struct dl_phdr_info *library, size_t size, void *file) {
    if (strstr(library->dlpi_name, "libamdhip64"))
        fprintf(file, "%d %s %s\n", geteuid(), getenv("NOTE") ?: "-", library->dlpi_name);
    return 0;
}

__attribute__((destructor)) static void testify(void) {
    FILE *file = strcmp(program_invocation_name, "latchprof") == 0 ||
                         strcmp(program_invocation_name, "/proc/self/exe") == 0
                     ? fopen(getenv("WITNESS"), "a")
                     : NULL;
    if (!file) return;
    dl_iterate_phdr(note_hip, file);
    fclose(file);
}
