// A library whose one function is called NAME. With TURNS it is a program that calls that, and execs.
#include <unistd.h>

void NAME(long turns) {
    for (long turn = 0; turn < turns; turn++) __asm__ volatile("");
}

#ifdef TURNS
#include <stdlib.h>

// The arguments are a letter that counts down to "a", the next program, and this one.
int main(int count, char **arguments) {
    void (*volatile function)(long) = NAME;
    if (TURNS) function(TURNS);
    else usleep(30000);
    char left[] = {arguments[1][0] - 1, 0};
    if (left[0] >= 'a') execl(arguments[2], arguments[2], left, arguments[3], arguments[2], NULL);
}
#endif
