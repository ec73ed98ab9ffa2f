// Calls `one` 1,000 times with a value in every register that it leaves alone, as a compiler may
// for a static function, and fails if any of them changes.
#include "orders.h"

__asm__(".text; .type one, @function; one: mov $1, %eax; ret; .size one, . - one");

#define INTEGERS "rdi,rsi,rdx,rcx,r8,r9,r10,r11"
#define VECTORS "0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15"

static uint64_t before[16][2], after[16][2], integers[8];

int main(void) {
    for (int n = 0; n < 32; n++) before[n / 2][n % 2] = 1000 + n;
    for (int call = 0; call < 1000; call++) {
        __asm__ volatile(".irp n," VECTORS "; movups 16*\\n(%0), %%xmm\\n; .endr\n"
                         ".irp r," INTEGERS "; mov $7, %%\\r; .endr\n"
                         "call one\n"
                         ".irp n," VECTORS "; movups %%xmm\\n, 16*\\n(%1); .endr\n"
                         ".set .Lat, 0; .irp r," INTEGERS "; mov %%\\r, .Lat(%2); .set .Lat, .Lat + 8; .endr"
                         :
                         : "r"(before), "r"(after), "r"(integers)
                         : "rax", "rdi", "rsi", "rdx", "rcx", "r8", "r9", "r10", "r11", "memory", "xmm0", "xmm1",
                           "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7", "xmm8", "xmm9", "xmm10", "xmm11", "xmm12",
                           "xmm13", "xmm14", "xmm15");
        CHECK(memcmp(before, after, sizeof before) == 0);
        for (int n = 0; n < 8; n++) CHECK(integers[n] == 7);
    }
}
