// What the mock driver tells the mock CUPTI.
#pragma once

enum Wait { DEVICE, STREAM, EVENT, QUERY, QUERY_TOO_EARLY };

struct Tool {
    void (*count_devices)(void);
    void (*step)(void);
    void (*launch_graph)(void);
    void (*launch_endless)(void);
    void (*launch_beside)(int gpu);
    void (*release)(void);
    void (*synchronize)(enum Wait how);
    void (*drop)(int records);
    void (*replay)(const char *path);
    const char *(*state)(void);
    void (*use_memory)(void);
    // `node` counts a graph's kernels from 1, and is 0 for a launch of its own.
    void (*driver_kernel)(const char *name, unsigned blocks, unsigned threads, int node);
    void (*driver_copy)(int is_to_host, unsigned long bytes);
};

// Null while CUPTI is detached.
extern const struct Tool *_Atomic mock_tool;
