// A program on the mock driver, which takes an order on each line of its input.
#include <cuda.h>
#include <dlfcn.h>
#include <nvtx3/nvToolsExt.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "mock.h"

#define GPU(function, ...) \
    do { \
        const struct Tool *tool = mock_tool; \
        if (tool) tool->function(__VA_ARGS__); \
    } while (0)

static void *steps(void *count) {
    for (long left = (long)count; left > 0; left--) GPU(step);
    return NULL;
}

static void ranges(void) {
    nvtxDomainHandle_t domain = nvtxDomainCreateA("solver");
    nvtxEventAttributes_t registered = {NVTX_VERSION, NVTX_EVENT_ATTRIB_STRUCT_SIZE,
        .messageType = NVTX_MESSAGE_TYPE_REGISTERED,
        .message.registered = nvtxDomainRegisterStringA(domain, "registered")};
    nvtxRangeId_t overlapping = nvtxRangeStartA("overlapping");
    nvtxRangePushA("outer");
    nvtxRangeEnd(overlapping);
    nvtxRangePushW(L"wide \u00e9\u20ac\U0001F600");
    steps((void *)2);
    nvtxRangePop();
    nvtxDomainRangePushEx(domain, &registered);
    nvtxMarkA("mark");
    nvtxDomainRangePop(domain);
    nvtxRangePop();
}

int main(void) {
    char line[4200], order[32], word[4096];
    void *library = NULL;
    setvbuf(stdout, NULL, _IOLBF, 0);
    nvtxMarkA("start");
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY, 0, 0, 0);
    puts("ready");
    while (fgets(line, sizeof line, stdin)) {
        *word = 0;
        sscanf(line, "%31s %4095[^\n]", order, word);
        const struct Tool *tool = mock_tool;
        long count = atol(word);
        pthread_t thread;
        int number;
#define IS(name) (strcmp(order, name) == 0)
        if IS("init") cuInit(0);
        else if IS("initialised") sprintf(word, "%d", !cuDeviceGetCount(&number));
        else if IS("steps") steps((void *)count);
        else if IS("thread") pthread_create(&thread, NULL, steps, (void *)count), pthread_join(thread, NULL);
        else if IS("graph") GPU(launch_graph);
        else if IS("memory") GPU(use_memory);
        else if IS("endless") GPU(launch_endless);
        else if IS("beside") GPU(launch_beside, count);
        else if IS("release") GPU(release);
        else if IS("sync") GPU(synchronize, DEVICE);
        else if IS("sync_stream") GPU(synchronize, STREAM);
        else if IS("syncs") while (count--) GPU(synchronize, STREAM);
        else if IS("die") { steps((void *)100); GPU(synchronize, count); raise(SIGKILL); }
        else if IS("drop") GPU(drop, count);
        else if IS("replay") GPU(replay, word);
        else if IS("ranges") ranges();
        else if IS("state") strcpy(word, tool ? tool->state() : "detached");
        else if IS("load") library = dlopen(word, RTLD_LAZY);
        else if IS("call") sprintf(word, "%d", ((int (*)(void))dlsym(library, word))());
        else if IS("bare_start") ((int (*)(char *))dlsym(library, order))(word);
        else if IS("bare_stop") ((int (*)(char *))dlsym(library, order))(word);
        else if IS("fork") fork() ? (void)wait(NULL) : exit(0);
        else if IS("vanish") _exit(0);
        else abort();
        printf("done %s\n", word);
    }
    puts("ok");
}
