// A `libtorch_cpu.so` of a release that latchprof does not know, in which any callback is fatal.

#include <cstdlib>
#include <map>
#include <string>

namespace caffe2 {
const std::map<std::string, std::string>& GetBuildOptions() {
  static const std::map<std::string, std::string> options = {
      {"BUILD_TYPE", "Release"}, {"TORCH_VERSION", VERSION}, {"USE_CUDA", "0"}};
  return options;
}
}  // namespace caffe2

namespace c10 {
struct IValue {
  bool isTensorList() const;
  static size_t hash(const IValue&);
};
bool IValue::isTensorList() const { std::abort(); }
size_t IValue::hash(const IValue&) { std::abort(); }
}  // namespace c10

namespace at {
struct RecordFunctionCallback {};
struct RecordFunction {
  const char* name() const;
};
const char* RecordFunction::name() const { std::abort(); }
unsigned long addGlobalCallback(RecordFunctionCallback) { std::abort(); }
void removeCallback(unsigned long) { std::abort(); }
bool hasGlobalCallbacks() { std::abort(); }
}  // namespace at
