// Usage: scribbler MOCK_HIP
// Does GPU work, and writes at random over the memory that it shares with its recorder.
#include <dlfcn.h>

#include "orders.h"

static long (*mock)(const char *order, long number);

static uint64_t chance(void) {
    uint64_t bits = (uint64_t)random() << 42 ^ (uint64_t)random() << 21 ^ random();
    // Small numbers pass for positions, lengths and kinds.
    return bits >> random() % 64;
}

static size_t find_arena(uint64_t **start) {
    char line[512];
    uint64_t *end = *start = NULL;
    FILE *maps = fopen("/proc/self/maps", "r");
    while (fgets(line, sizeof line, maps))
        if (strstr(line, "latchprof-rings")) sscanf(line, "%p-%p", (void **)start, (void **)&end);
    fclose(maps);
    return end - *start;
}

// The order's number is the seed. The first words are left to `all`, since they end the recording.
static long carry_out(const char *order, long number) {
    enum { SPARED = 3, PAGE_WORDS = 512 };
    uint64_t *arena;
    srandom(number);
    mock("work", 200);
    size_t words = find_arena(&arena), used[4096], pages = 0;
    CHECK(words);
    if (IS("all")) {
        for (size_t i = words; i-- > 0;) arena[i] = (i + number) * 0x9e3779b97f4a7c15 >> i % 61;
        return 0;
    }
    static unsigned char resident[1 << 17];
    int mincore(void *, size_t, unsigned char *);
    CHECK(words / PAGE_WORDS <= sizeof resident && mincore(arena, words * 8, resident) == 0);
    for (size_t page = 0; page < words / PAGE_WORDS && pages < 4096; page++)
        if (resident[page] & 1) used[pages++] = page;
    for (int round = 0; round < 20; round++, usleep(500)) {
        mock("work", 50);
        for (int hit = 0; hit < 300; hit++) {
            size_t place = used[random() % pages] * PAGE_WORDS + random() % (hit % 2 ? 32 : PAGE_WORDS);
            if (place >= SPARED) arena[place] = hit % 3 ? arena[place] ^ 1ull << random() % 64 : chance();
        }
    }
    return 0;
}

int main(int count, char **arguments) {
    mock = dlsym(dlopen(arguments[1], RTLD_NOW), "carry_out");
    obey(carry_out);
    say("ok", 0);
}
