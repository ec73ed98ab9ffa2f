// Calls the library of second_unit.hip, with which it is linked.
int second_unit(void);

int main(void) { return second_unit() != 42; }
