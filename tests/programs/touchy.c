// Does, on order, things that an agent in the process could spoil.
#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "orders.h"

#define ALLOW(call) BPF_JUMP(BPF_JMP | BPF_JEQ, call, 0, 1), BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW)

// Every thread is killed for any call but the few that the rest of this program makes.
static void sandbox(void) {
    struct sock_filter rules[] = {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0), ALLOW(SYS_read), ALLOW(SYS_write),
                                  ALLOW(SYS_exit_group), ALLOW(SYS_clock_nanosleep), ALLOW(SYS_lseek),
                                  BPF_STMT(BPF_RET, SECCOMP_RET_KILL_PROCESS)};
    struct sock_fprog filter = {sizeof rules / sizeof *rules, rules};
    CHECK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
    CHECK(syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_TSYNC, &filter) == 0);
    usleep(300000);
}

// It never allocates, so glibc has no heap for it.
static void *sleep_for_ever(void *unused) {
    for (;;) pause();
}

static volatile sig_atomic_t handled;

static void on_alarm(int signal) { handled += getppid() > 0; }

// The child's first calls of getppid are in a handler, which mostly interrupts malloc.
static void fork_and_allocate(void) {
    if (fork() == 0) {
        signal(SIGALRM, on_alarm);
        ualarm(200, 200);
        while (handled < 20) {
            void *volatile block = malloc(100000);
            free(block);
        }
        ualarm(0, 0);
        for (int call = 0; call < 7; call++) getppid();
        _exit(0);
    }
    int status;
    CHECK(wait(&status) > 0 && status == 0);
}

static long carry_out(const char *order, long number) {
    pthread_t thread;
    if (IS("thread")) CHECK(pthread_create(&thread, NULL, sleep_for_ever, NULL) == 0);
    else if (IS("unshare")) return unshare(CLONE_NEWUSER) == 0 ? 0 : errno;
    else if (IS("setns")) return setns(open("/proc/self/ns/mnt", O_RDONLY), CLONE_NEWNS) == 0 ? 0 : errno;
    else if (IS("sandbox")) sandbox();
    else if (IS("limit")) CHECK(setrlimit(RLIMIT_AS, &(struct rlimit){number << 20, number << 20}) == 0);
    else if (IS("map")) CHECK(mmap(NULL, number << 20, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) != MAP_FAILED);
    else if (IS("call")) while (number--) getppid();
    else if (IS("fork")) fork_and_allocate();
    else if (IS("crash")) raise(SIGSEGV);
    else if (IS("spin")) BURN(number);
    return 0;
}

int main(void) {
    obey(carry_out);
    say("ok", 0);
}
