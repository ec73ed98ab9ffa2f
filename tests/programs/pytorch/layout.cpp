// Prints what crates/agent/src/pytorch assumes of a release of PyTorch, from that release's headers.
// It needs no library: docs/pytorch.md has the command.

#include <ATen/record_function.h>

#include <cstddef>
#include <cstdio>

#define SHOW(name, value) std::printf("%s=%zu\n", name, static_cast<size_t>(value))
#define OFFSET(type, field) SHOW(#type "::" #field, offsetof(type, field))
#define TAG(name) SHOW("Tag::" #name, IValue::Tag::name)

using at::RecordFunction, at::RecordFunctionCallback, at::StepCallbacks;
using c10::IValue, c10::TensorImpl, c10::detail::ListImpl, c10::impl::SizesAndStrides;

alignas(TensorImpl) static unsigned char tensor[sizeof(TensorImpl)];

// A bit field has no `offsetof`, so this sets it and looks for the bit.
static size_t custom_sizes_bit() {
  reinterpret_cast<TensorImpl*>(tensor)->sizes_strides_policy_ =
      static_cast<uint8_t>(TensorImpl::SizesStridesPolicy::CustomSizes);
  size_t bit = 0;
  while (!(tensor[bit / 8] >> bit % 8 & 1)) bit++;
  return bit;
}

int main() {
  SHOW("sizeof(RecordFunctionCallback)", sizeof(RecordFunctionCallback));
  SHOW("is_trivially_copyable", std::is_trivially_copyable_v<RecordFunctionCallback>);
  OFFSET(RecordFunctionCallback, start_);
  OFFSET(RecordFunctionCallback, end_);
  OFFSET(RecordFunctionCallback, sampling_prob_);
  OFFSET(RecordFunctionCallback, scopes_);
  OFFSET(RecordFunctionCallback, needs_inputs_);
  SHOW("sizeof(ObserverContext)", sizeof(at::ObserverContext));
  SHOW("USER_SCOPE", at::RecordScope::USER_SCOPE);
  SHOW("scope", offsetof(RecordFunction, step_callbacks_) + offsetof(StepCallbacks, scope_));
  OFFSET(RecordFunction, inputs_);
  SHOW("sizeof(IValue)", sizeof(IValue));
  OFFSET(IValue, tag);
  TAG(Tensor);
  TAG(Double);
  TAG(ComplexDouble);
  TAG(Int);
  TAG(SymInt);
  TAG(SymBool);
  TAG(Bool);
  TAG(GenericList);
  OFFSET(ListImpl, list);
  OFFSET(TensorImpl, sizes_and_strides_);
  OFFSET(TensorImpl, data_type_);
  SHOW("custom_sizes_bit", custom_sizes_bit());
  OFFSET(SizesAndStrides, size_);
  OFFSET(SizesAndStrides, inlineStorage_);
  SHOW("inline_sizes", C10_SIZES_AND_STRIDES_MAX_INLINE_SIZE);
  SHOW("BFloat16", c10::ScalarType::BFloat16);
  SHOW("UInt64", c10::ScalarType::UInt64);
  SHOW("ScalarType::Undefined", c10::ScalarType::Undefined);
}
