#include "import/onnx/tensors.h"

#include <array>
#include <charconv>
#include <filesystem>

#include "ir/arithmetic.h"

namespace strop::onnx {
namespace {

/// Shapes, axes and pads are this small, and the importer must be able to read them.
constexpr int64_t most_constant_elements = 16;

std::string_view external_bytes(const Tensor& tensor, const std::optional<std::string>& folder,
                                Weights& weights) {
  if (!folder) fail("its data is in another file, so pass the model's path instead of its bytes");
  const auto entry = [&](const char* key) {
    return tensor.external.contains(key) ? tensor.external.at(key) : "";
  };
  const std::filesystem::path location = std::filesystem::path(entry("location")).lexically_normal();
  require(!location.empty() && location.is_relative() && *location.begin() != "..",
          "its data's path '{}' leaves the model's folder", entry("location"));
  const std::string path = *folder / location;
  if (!weights.files.contains(path)) weights.files[path] = std::make_shared<MappedFile>(path);
  const std::string_view file = weights.files[path]->bytes();

  const auto number = [&](const char* key, size_t absent) {
    const std::string text = entry(key);
    size_t value = absent;
    require(text.empty() || std::from_chars(text.data(), text.data() + text.size(), value).ec == std::errc(),
            "its data's {} '{}' is not a number", key, text);
    return value;
  };
  const size_t offset = number("offset", 0);
  const size_t size = number("length", file.size() - std::min(offset, file.size()));
  require(offset <= file.size() && size <= file.size() - offset, "{} is truncated: it has only {} bytes",
          path, file.size());
  return file.substr(offset, size);
}

std::string_view bytes_of(const Tensor& tensor, DType dtype, Weights& weights) {
  if (tensor.floats.empty() && tensor.integers.empty()) return tensor.raw;
  const int count = is_float(dtype) ? length(tensor.floats) : length(tensor.integers);
  std::string& buffer = *weights.buffers.emplace_back(
      std::make_shared<std::string>(static_cast<size_t>(count) * size_of(dtype), '\0'));
  for (int i = 0; i < count; ++i) {
    write_element(buffer.data(), dtype, i,
                  is_float(dtype) ? Number{.real = tensor.floats[i]} : Number{.integer = tensor.integers[i]});
  }
  return buffer;
}

}  // namespace

DType dtype_of(int64_t element_type) {
  constexpr std::array names{"undefined", "float32", "uint8",     "int8",       "uint16",  "int16",
                             "int32",     "int64",   "string",    "bool",       "float16", "float64",
                             "uint32",    "uint64",  "complex64", "complex128", "bfloat16"};
  require<Unsupported>(element_type >= 0 && element_type < length(names),
                       "element type {} is not implemented", element_type);
  constexpr std::array implemented{DType::boolean, DType::int32, DType::int64, DType::float32};
  if (const auto dtype = dtype_named(names.at(element_type)); dtype && contains(implemented, *dtype))
    return *dtype;
  fail<Unsupported>("{} tensors are not implemented", names.at(element_type));
}

ops::Value add_tensor(Graph& graph, const Tensor& tensor, const std::optional<std::string>& folder,
                      Weights& weights) {
  const DType dtype = dtype_of(tensor.element_type);
  const Shape shape(tensor.shape.begin(), tensor.shape.end());
  require(std::ranges::all_of(shape, never_negative), "its shape {} has a negative size",
          graph.describe(shape));
  const int64_t count = product(shape).constant();
  const std::string_view bytes =
      tensor.external.empty() ? bytes_of(tensor, dtype, weights) : external_bytes(tensor, folder, weights);
  require(Sym(count) * size_of(dtype) == std::ssize(bytes), "it has {} bytes of data for {}{}", bytes.size(),
          name_of(dtype), graph.describe(shape));
  if (count > most_constant_elements) {
    weights.data.push_back(bytes.data());
    return {&graph, graph.add_weight(tensor.name, dtype, shape)};
  }
  std::vector<Number> values(count);
  for (int64_t i = 0; i < count; ++i) values[i] = read_element(bytes.data(), dtype, i);
  return ops::constant(graph, dtype, shape, values);
}

}  // namespace strop::onnx
