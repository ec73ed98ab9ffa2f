// Methods, templates and exceptions whose calls are known by construction.
#include <stdexcept>
#include <string>

#define KEPT __attribute__((noipa))

namespace solver {
struct Grid {
    int cells = 0;
    KEPT void step(double, int more) { cells += more; }
};
template <class T> KEPT T twice(T value) { return value + value; }
namespace {
KEPT std::string name(int length) { return std::string(length, 'x'); }
}
KEPT void risk(int number) {
    if (number % 4 == 0) throw std::runtime_error("a fourth");
}
KEPT int guard(int number) {
    std::string cleaned = name(40);
    risk(number);
    return cleaned.size();
}
}

int main() {
    solver::Grid grid;
    int caught = 0, size = 0;
    for (int i = 0; i < 20; i++) {
        grid.step(0.5, i % 2 + 1);
        try { size += solver::guard(i); } catch (const std::runtime_error &) { caught++; }
    }
    return !(grid.cells == 30 && caught == 5 && size == 600 && solver::twice(2) == 4 && solver::twice(1.25) == 2.5);
}
