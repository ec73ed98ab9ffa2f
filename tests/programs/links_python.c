// Has libpython loaded, as a program with optional scripting does, and never starts the interpreter.
#include <dlfcn.h>

#include "orders.h"

int main(int count, char **arguments) {
    CHECK(dlopen(arguments[1], RTLD_NOW));
    BURN(100);
    sleep(2);
}
