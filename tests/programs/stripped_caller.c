// Spends its time in stripped_library.c.
void public_entry(void);

int main(void) { public_entry(); }
