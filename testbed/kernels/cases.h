// The main program of a suite. It runs each kernel that the arguments name, or else all, once.
// It prints "NAME HASH" for each, with " WRONG" added if it differs from the CPU; the status is then 1.
#pragma once

#include <dlfcn.h>

#include <cstring>

#include "harness.h"

struct Case {
    const char* name;
    Outcome (*run)();
};

#define CASE(name) {#name, run_##name}

static const char* current_name;

void call_hook(const char* hook) {
    if (auto function = reinterpret_cast<void (*)(const char*)>(dlsym(RTLD_DEFAULT, hook))) function(current_name);
}

static bool passes(const Case& which) {
    current_name = which.name;
    Outcome outcome = which.run();
    printf("%s %016lx%s\n", which.name, outcome.hash, outcome.is_right ? "" : " WRONG");
    fflush(stdout);
    return outcome.is_right;
}

static const Case& named(const Vector<Case>& cases, const char* name) {
    for (const Case& which : cases)
        if (strcmp(which.name, name) == 0) return which;
    fprintf(stderr, "no kernel is named %s\n", name);
    exit(2);
}

static int run_cases(const Vector<Case>& cases, int argc, char** argv) {
    bool is_right = true;
    if (argc == 1)
        for (const Case& which : cases) is_right &= passes(which);
    for (int i = 1; i < argc; i++) is_right &= passes(named(cases, argv[i]));
    return !is_right;
}
