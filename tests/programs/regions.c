/* Does what its arguments say, with PAPI's high-level calls, and prints their return codes. */
#include <fcntl.h>
#include <glob.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

int PAPI_hl_region_begin(const char *), PAPI_hl_region_end(const char *);
int PAPI_hl_read(const char *), PAPI_hl_stop(void);
int PAPI_register_thread(void), PAPI_unregister_thread(void);
void PAPI_shutdown(void);

static int codes[4096], count;

static void touch(long pages) {
    volatile char *memory =
        mmap(0, pages * 4096 + 1, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    madvise((void *)memory, pages * 4096, MADV_NOHUGEPAGE);
    for (long page = 0; page < pages; page++) memory[page * 4096] = 1;
}

static void print_codes(void) {
    for (int n = 0; n < count; n++) printf("%d ", codes[n]);
    count = 0;
    fflush(stdout);
}

static int pairs(const char *name, long times) {
    int worst = 0;
    while (times--) worst |= PAPI_hl_region_begin(name) | PAPI_hl_region_end(name);
    return worst;
}

static int numbered(long times) {
    char name[32];
    int worst = 0;
    while (times--) worst |= (sprintf(name, "pass %ld", times), pairs(name, 1));
    return worst;
}

/* A store to the mapped pages then raises SIGBUS, as on a full file system that copies on write. */
static void cut_short(const char *pattern) {
    glob_t found;
    if (glob(pattern, 0, 0, &found) || truncate(found.gl_pathv[0], 0)) abort();
}

/* A SIGBUS of the program's own. */
static void fault(void) {
    *(volatile char *)mmap(0, 1, PROT_WRITE, MAP_SHARED, memfd_create("empty", 0), 0) = 1;
}

static void *run(void *words);

/* Returns the `]` that matches the `[` before `word`. */
static char **closing(char **word) {
    for (int depth = 1;; word++)
        if (!(depth += (**word == '[') - (**word == ']'))) return word;
}

static void *run(void *words) {
    for (char **word = words; *word && **word != ']'; word++) {
        char *text = *word + 1, line[8];
        long number = atol(text);
        pthread_t thread;
        switch (**word) {
        case '+': codes[count++] = PAPI_hl_region_begin(text); break;
        case '-': codes[count++] = PAPI_hl_region_end(text); break;
        case '?': codes[count++] = PAPI_hl_read(text); break;
        case '0': codes[count++] = PAPI_hl_region_begin(NULL); break;
        case '.': codes[count++] = PAPI_hl_stop(); break;
        case '*': codes[count++] = pairs("inner", number); break;
        case '#': codes[count++] = numbered(number); break;
        case 't': touch(number); break;
        case 's': usleep(number * 1000); break;
        case 'k': print_codes(), signal(number, SIG_DFL), raise(number); break;
        case 'q': print_codes(), _exit(0);
        case 'x': print_codes(), execv("/proc/self/exe", word); break;
        case 'w': puts("\nwaiting"), fflush(stdout), (void)!fgets(line, sizeof line, stdin); break;
        case 'd': for (int fd = 3; fd < 64; fd++) dup2(open(text, O_WRONLY), fd); break;
        case 'n': setrlimit(RLIMIT_NOFILE, &(struct rlimit){number, number}); break;
        case 'z': setrlimit(RLIMIT_FSIZE, &(struct rlimit){number, number}); break;
        case 'c': cut_short(text); break;
        case 'b': fault(); break;
        case 'R': PAPI_register_thread(); break;
        case 'U': PAPI_unregister_thread(); break;
        case 'S': PAPI_shutdown(); break;
        case '[':
            /* `[fork`, `[left` for a thread that is left running, or `[N` for N threads in turn. */
            if (*text == 'f') {
                print_codes();
                if (!fork()) run(word + 1), print_codes(), exit(0);
                wait(0);
            } else if (*text == 'l') {
                pthread_create(&thread, 0, run, word + 1);
                usleep(200000);
            }
            while (number--) pthread_create(&thread, 0, run, word + 1), pthread_join(thread, 0);
            word = closing(word + 1);
        }
    }
    return 0;
}

int main(int argc, char **argv) {
    /* Nothing of the program's own may fault within a region. */
    memset(codes, 1, sizeof codes);
    touch(0);
    run(argv + 1);
    print_codes();
}
