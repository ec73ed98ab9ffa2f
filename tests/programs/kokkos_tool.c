// A user's own Kokkos tool, which prints each region.
#include <stdio.h>

void kokkosp_push_profile_region(const char *name) { printf("tool saw %s\n", name); }
