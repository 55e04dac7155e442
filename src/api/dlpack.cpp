#include "api/dlpack.h"

#include <bit>
#include <cstring>

#include "base/numbers.h"

namespace strop {
namespace {

constexpr uint8_t boolean_code = 6;  // DLPack 0.8 added it
constexpr int most_axes = 64;

DType dtype_of(const DLDataType& type) {
  for (int i = 0; i <= static_cast<int>(DType::float64); ++i) {
    const DLDataType own = dlpack_type(static_cast<DType>(i));
    if (own.code == type.code && own.bits == type.bits && type.lanes == 1) return static_cast<DType>(i);
  }
  fail<InputError>("its type {{{}, {}, {}}} is none that strop has", type.code, type.bits, type.lanes);
}

std::vector<int64_t> dense_strides(const std::vector<int64_t>& shape) {
  std::vector<int64_t> strides(shape.size(), 1);
  for (int axis = length(shape) - 1; axis > 0 && !contains(shape, 0); --axis)
    strides[axis - 1] = strides[axis] * shape[axis];
  return strides;
}

/// Copies strided elements of this many bytes into row-major order, and returns the end of what it wrote.
template <size_t Bytes>
std::byte* gather(std::byte* to, const std::byte* from, std::span<const int64_t> shape,
                  const int64_t* strides) {
  for (int64_t i = 0; i < shape[0]; ++i, from += strides[0] * int64_t{Bytes}) {
    to = shape.size() > 1 ? gather<Bytes>(to, from, shape.subspan(1), strides + 1)
                          : static_cast<std::byte*>(std::memcpy(to, from, Bytes)) + Bytes;
  }
  return to;
}

/// An output, and all that its DLTensor points to.
struct Managed {
  Held held;
  std::vector<int64_t> strides;
  DLManagedTensor tensor;
};

}  // namespace

DLDataType dlpack_type(DType dtype) {
  uint8_t code = is_unsigned(dtype) ? kDLUInt : kDLInt;
  if (is_float(dtype)) code = dtype == DType::bfloat16 ? kDLBfloat : kDLFloat;
  return {dtype == DType::boolean ? boolean_code : code, static_cast<uint8_t>(8 * size_of(dtype)), 1};
}

Held row_major(const DLTensor& tensor) {
  require<InputError>(tensor.device.device_type == kDLCPU, "it is not on the CPU");
  require<InputError>(tensor.ndim >= 0 && tensor.ndim <= most_axes, "it has {} axes", tensor.ndim);
  require<InputError>(tensor.ndim == 0 || tensor.shape != nullptr, "it has no shape");
  Held given{nullptr, nullptr, dtype_of(tensor.dtype), {tensor.shape, tensor.shape + tensor.ndim}};
  require<InputError>(std::ranges::none_of(given.shape, [](int64_t size) { return size < 0; }),
                      "a size is negative");
  if (given.bytes() == 0) return given;
  require<InputError>(tensor.data != nullptr, "it has no data");
  auto* first = static_cast<std::byte*>(tensor.data) + tensor.byte_offset;
  given.data = first;
  if (tensor.strides == nullptr) return given;
  const std::vector<int64_t> dense = dense_strides(given.shape);
  const auto is_in_place = [&](int axis) {
    return given.shape[axis] == 1 || tensor.strides[axis] == dense[axis];
  };
  if (std::ranges::all_of(first_integers(tensor.ndim), is_in_place)) return given;
  Held copy = make_held(given.dtype, given.shape);
  constexpr std::array gathers{gather<1>, gather<2>, gather<4>, gather<8>};
  gathers.at(std::countr_zero<unsigned>(size_of(given.dtype)))(static_cast<std::byte*>(copy.data), first,
                                                               given.shape, tensor.strides);
  return copy;
}

OwnedTensor new_tensor(DType dtype, std::span<const int64_t> shape) {
  Held held = make_held(dtype, shape);
  std::vector<int64_t> strides = dense_strides(held.shape);
  // Moving a vector leaves its elements where they are.
  const DLTensor view{
      held.data, {kDLCPU, 0}, length(shape), dlpack_type(dtype), held.shape.data(), strides.data(), 0};
  const auto release = [](DLManagedTensor* self) { delete static_cast<Managed*>(self->manager_ctx); };
  auto managed =
      std::make_unique<Managed>(Managed{std::move(held), std::move(strides), {view, nullptr, release}});
  managed->tensor.manager_ctx = managed.get();
  return OwnedTensor(&managed.release()->tensor);
}

}  // namespace strop
