// One thread that blocks in the call it is told to, with part of the call's work done if it has parts.
// A child ends the wait when a byte comes on the input. The call must then give all that was asked for.
#include <arpa/inet.h>
#include <fcntl.h>
#include <linux/aio_abi.h>
#include <linux/io_uring.h>
#include <poll.h>
#include <pty.h>
#include <signal.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/msg.h>
#include <sys/random.h>
#include <sys/sem.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>

#include "orders.h"

enum { BYTES = 24 << 20, FIRST_PART = 1000, MESSAGES = 3 };

static char sent[BYTES], got[BYTES];
static int near, far;

// Forks. The child goes on when the byte has come, and the parent at once.
static int is_released_child(void) {
    if (fork() != 0) return say("blocking", 0), 0;
    char byte;
    CHECK(read(0, &byte, 1) == 1);
    return 1;
}

static void connect_by(const char *kind) {
    int ends[2];
    if (!strcmp(kind, "pipe")) {
        CHECK(pipe(ends) == 0);
    } else if (!strcmp(kind, "terminal")) {
        struct termios raw = {0};
        cfmakeraw(&raw);
        CHECK(openpty(&ends[0], &ends[1], NULL, &raw, NULL) == 0);
    } else if (!strcmp(kind, "tcp")) {
        struct sockaddr_in address = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
        socklen_t length = sizeof address;
        int listener = socket(AF_INET, SOCK_STREAM, 0);
        CHECK(bind(listener, (void *)&address, length) == 0 && listen(listener, 1) == 0);
        CHECK(getsockname(listener, (void *)&address, &length) == 0);
        CHECK(connect(ends[1] = socket(AF_INET, SOCK_STREAM, 0), (void *)&address, length) == 0);
        ends[0] = accept(listener, NULL, NULL);
        close(listener);
    } else {
        CHECK(socketpair(AF_UNIX, strcmp(kind, "datagrams") ? SOCK_STREAM : SOCK_DGRAM, 0, ends) == 0);
    }
    far = ends[0], near = ends[1];
}

// The first two are cut in the middle of a part, and one part is empty.
#define PARTS(of) {{of, 10}, {of + 10, BYTES / 2}, {of, 0}, {of + 10 + BYTES / 2, BYTES / 2 - 10}}

static void send_all(const char *order, const char *kind) {
    connect_by(kind);
    int file = memfd_create("sent", 0);
    CHECK(write(file, sent, BYTES) == BYTES);
    if (is_released_child()) {
        for (long done = 0, more; done < BYTES; done += more) CHECK((more = read(far, got + done, BYTES - done)) > 0);
        _exit(memcmp(sent, got, BYTES) != 0);
    }
    struct iovec parts[] = PARTS(sent);
    struct msghdr message = {.msg_iov = parts, .msg_iovlen = 4};
    if (IS("writev")) CHECK(writev(near, parts, 4) == BYTES);
    else if (IS("send")) CHECK(send(near, sent, BYTES, 0) == BYTES);
    else if (IS("sendmsg")) CHECK(sendmsg(near, &message, 0) == BYTES);
    else if (IS("sendfile")) CHECK(sendfile(near, file, &(off_t){0}, BYTES) == BYTES);
    else CHECK(write(near, sent, BYTES) == BYTES);
    close(file);
}

static void receive_all(const char *order, const char *kind) {
    connect_by(kind);
    CHECK(write(far, sent, FIRST_PART) == FIRST_PART);
    if (is_released_child()) _exit(write(far, sent + FIRST_PART, BYTES - FIRST_PART) != BYTES - FIRST_PART);
    struct iovec parts[] = PARTS(got);
    struct msghdr message = {.msg_iov = parts, .msg_iovlen = 4};
    memset(got, 0, BYTES);
    CHECK((IS("recv") ? recv(near, got, BYTES, MSG_WAITALL) : recvmsg(near, &message, MSG_WAITALL)) == BYTES);
    CHECK(memcmp(sent, got, BYTES) == 0);
}

static void receive_datagrams(void) {
    connect_by("datagrams");
    CHECK(write(far, "a", 1) == 1);
    if (is_released_child()) _exit(write(far, "b", 1) + write(far, "c", 1) != 2);
    struct iovec parts[MESSAGES];
    struct mmsghdr messages[MESSAGES];
    for (int i = 0; i < MESSAGES; i++)
        parts[i] = (struct iovec){got + i, 1}, messages[i].msg_hdr = (struct msghdr){.msg_iov = parts + i, .msg_iovlen = 1};
    CHECK(recvmmsg(near, messages, MESSAGES, 0, NULL) == MESSAGES && memcmp(got, "abc", MESSAGES) == 0);
}

// One event is ready at once, and the other when the child writes.
static void await_events(void) {
    aio_context_t context = 0;
    connect_by("pipe");
    struct iocb polls[] = {{.aio_lio_opcode = IOCB_CMD_POLL, .aio_fildes = near, .aio_buf = POLLOUT, .aio_data = 1},
                           {.aio_lio_opcode = IOCB_CMD_POLL, .aio_fildes = far, .aio_buf = POLLIN, .aio_data = 2}};
    if (is_released_child()) _exit(write(near, "x", 1) != 1);
    struct io_event events[2];
    CHECK(syscall(SYS_io_setup, 2, &context) == 0);
    CHECK(syscall(SYS_io_submit, context, 2, (struct iocb *[]){polls, polls + 1}) == 2);
    CHECK(syscall(SYS_io_getevents, context, 2, 2, events, NULL) == 2 && events[0].data == 1 && events[1].data == 2);
}

static void await_ring(void) {
    struct io_uring_params about = {0};
    int ring = syscall(SYS_io_uring_setup, 1, &about);
    connect_by("pipe");
    if (is_released_child()) _exit(write(near, "x", 1) != 1);
    if (ring < 0) return say("no io_uring", 0);
    char *queues = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, ring, IORING_OFF_SQ_RING);
    struct io_uring_sqe *request = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, ring, IORING_OFF_SQES);
    *request = (struct io_uring_sqe){.opcode = IORING_OP_POLL_ADD, .fd = far, .poll_events = POLLIN};
    __atomic_store_n((unsigned *)(queues + about.sq_off.tail), 1, __ATOMIC_RELEASE);
    CHECK(syscall(SYS_io_uring_enter, ring, 1, 1, IORING_ENTER_GETEVENTS, NULL, 0) == 1);
    CHECK(*(volatile unsigned *)(queues + about.cq_off.tail) == 1);
}

// These fail with EINTR after any stop.
static void await_one(const char *order) {
    struct timespec patience = {100};
    int semaphore = semget(IPC_PRIVATE, 1, 0600), queue = msgget(IPC_PRIVATE, 0600), epoll = epoll_create1(0);
    struct { long type; char letter; } note = {1, 'x'};
    sigset_t signals = {0};
    sigaddset(&signals, SIGUSR1), sigprocmask(SIG_BLOCK, &signals, NULL);
    connect_by("local");
    setsockopt(near, SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){100}, sizeof(struct timeval));
    epoll_ctl(epoll, EPOLL_CTL_ADD, near, &(struct epoll_event){EPOLLIN});
    if (is_released_child()) {
        if (IS("sigtimedwait")) kill(getppid(), SIGUSR1);
        _exit(semop(semaphore, &(struct sembuf){0, 1}, 1) || msgsnd(queue, &note, 1, 0) || write(far, "x", 1) != 1);
    }
    if (IS("semop")) CHECK(semop(semaphore, &(struct sembuf){0, -1}, 1) == 0);
    else if (IS("semtimedop")) CHECK(semtimedop(semaphore, &(struct sembuf){0, -1}, 1, &patience) == 0);
    else if (IS("msgrcv")) CHECK(msgrcv(queue, &note, 1, 0, 0) == 1);
    else if (IS("sigtimedwait")) CHECK(sigtimedwait(&signals, NULL, &patience) == SIGUSR1);
    else if (IS("epoll_pwait")) CHECK(epoll_pwait(epoll, &(struct epoll_event){0}, 1, -1, &signals) == 1);
    else CHECK(IS("recv_timeout"));
    CHECK(recv(near, got, 1, 0) == 1);
    semctl(semaphore, 0, IPC_RMID), msgctl(queue, IPC_RMID, NULL), close(epoll);
}

// These never sleep, so nothing shows from outside that the thread is in one.
static void draw_until_released(const char *order) {
    int device = open(IS("zero") ? "/dev/zero" : "/dev/urandom", O_RDONLY);
    connect_by("pipe");
    if (is_released_child()) _exit(write(near, "x", 1) != 1);
    struct iovec parts[] = PARTS(got);
    while (poll(&(struct pollfd){far, POLLIN}, 1, 0) == 0) {
        memset(got + BYTES - 16, 'x', 16);
        CHECK((IS("getrandom") ? getrandom(got, BYTES, 0) : IS("zero") ? readv(device, parts, 4) : read(device, got, BYTES)) == BYTES);
        CHECK(memcmp(got + BYTES - 16, "xxxxxxxxxxxxxxxx", 16) != 0);
    }
    close(device);
}

static long carry_out(const char *order, long number) {
    if (IS("write") || IS("writev")) send_all(order, "pipe");
    else if (IS("terminal")) send_all(order, "terminal");
    else if (IS("send") || IS("sendfile")) send_all(order, "tcp");
    else if (IS("sendmsg")) send_all(order, "local");
    else if (IS("recv")) receive_all(order, "tcp");
    else if (IS("recvmsg")) receive_all(order, "local");
    else if (IS("recvmmsg")) receive_datagrams();
    else if (IS("io_getevents")) await_events();
    else if (IS("io_uring_enter")) await_ring();
    else if (IS("urandom") || IS("getrandom") || IS("zero")) draw_until_released(order);
    else await_one(order);
    int status;
    CHECK(wait(&status) > 0 && status == 0);
    close(near), close(far);
    return 0;
}

int main(void) {
    for (int i = 0; i < BYTES; i++) sent[i] = i % 251;
    // The byte after an order is for the child.
    setvbuf(stdin, NULL, _IONBF, 0);
    obey(carry_out);
    say("ok", 0);
}
