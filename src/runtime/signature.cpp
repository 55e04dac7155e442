#include "runtime/signature.h"

#include <set>

#include "base/numbers.h"
#include "base/text.h"
#include "runtime/memory.h"

namespace strop {
namespace {

constexpr int64_t unbound = -1;

std::string shape_mismatch(const Port& port, const TensorView& input) {
  return fmt::format("input '{}' has shape {}, but the model takes {}", port.name, bracketed(input.shape),
                     port.shape_text);
}

/// Whether an image given as NHWC would have had the right channel count as NCHW.
bool channels_look_last(const Port& port, const TensorView& input, std::span<const int64_t> sizes) {
  if (input.shape.size() != 4 || port.shape[1].as_size()) return false;
  const int64_t channels = port.shape[1].evaluate(sizes);
  return input.shape[1] != channels && input.shape[3] == channels;
}

void bind_input(const Signature& signature, const Port& port, const TensorView& input,
                std::span<int64_t> sizes) {
  require<InputError>(input.dtype == port.dtype, "input '{}' has type {}, but the model takes {}", port.name,
                      name_of(input.dtype), name_of(port.dtype));
  if (input.shape.size() != port.shape.size()) throw InputError(shape_mismatch(port, input));
  for (size_t axis = 0; axis < port.shape.size(); ++axis) {
    const auto number = port.shape[axis].as_size();
    if (!number || sizes[*number] != unbound) continue;
    const SizeRange& range = signature.sizes[*number];
    const int64_t size = sizes[*number] = input.shape[axis];
    if (size < range.min || size > range.max) {
      fail<InputError>("{} with {} from {} to {}", shape_mismatch(port, input), range.name, range.min,
                       range.max);
    }
  }
}

void check_shape(const Signature& signature, const Port& port, const TensorView& input,
                 std::span<const int64_t> sizes) {
  for (size_t axis = 0; axis < port.shape.size(); ++axis) {
    if (port.shape[axis].evaluate(sizes) == input.shape[axis]) continue;
    std::string message = shape_mismatch(port, input);
    if (const auto number = port.shape[axis].as_size()) {
      message += fmt::format(", and {} is {} elsewhere", signature.sizes[*number].name, sizes[*number]);
    } else if (channels_look_last(port, input, sizes)) {
      message += ". The channels look last: try x.transpose(0, 3, 1, 2), or x.permute(0, 3, 1, 2) in PyTorch";
    }
    throw InputError(message);
  }
}

}  // namespace

void bind_sizes(const Signature& signature, std::span<const TensorView> inputs, std::span<int64_t> sizes) {
  if (inputs.size() != signature.inputs.size()) {
    fail<InputError>("the model takes {} inputs ({}), but got {}", signature.inputs.size(),
                     join(signature.inputs, [](const Port& port) { return port.name; }), inputs.size());
  }
  std::ranges::fill(sizes, unbound);
  for (size_t i = 0; i < inputs.size(); ++i) bind_input(signature, signature.inputs[i], inputs[i], sizes);
  for (size_t i = 0; i < inputs.size(); ++i) check_shape(signature, signature.inputs[i], inputs[i], sizes);
  for (const SizeCheck& check : signature.checks) apply_check(signature, check, sizes);
}

void apply_check(const Signature& signature, const SizeCheck& check, std::span<const int64_t> sizes) {
  if (check.margin.evaluate(sizes) >= 0) return;
  if (check.assumption) throw WrongAssumption(check.message, *check.assumption);
  std::set<int64_t> involved;
  for (const Formula::Item& item : check.margin.items) {
    if (item.code == Formula::Code::size) involved.insert(item.value);
  }
  const auto assignment = [&](int64_t i) {
    return fmt::format("{} = {}", signature.sizes[i].name, sizes[i]);
  };
  fail<InputError>("the model cannot run with {}: {}", join(involved, assignment), check.message);
}

int64_t bytes_of(DType dtype, std::span<const int64_t> shape) {
  if (contains(shape, 0)) return 0;
  int64_t bytes = size_of(dtype);
  for (const int64_t size : shape) {
    if (__builtin_mul_overflow(bytes, size, &bytes) || bytes >= addressable_bytes)
      fail<InputError>("a tensor of shape {} is so large that its size overflows", bracketed(shape));
  }
  return bytes;
}

}  // namespace strop
