#include "import/onnx/tensors.h"

#include <array>
#include <charconv>
#include <cstring>
#include <filesystem>

#include "base/text.h"
#include "import/onnx/data_path.h"
#include "ir/arithmetic.h"
#include "ir/bounds.h"
#include "ops/float8.h"
#include "ops/indexing.h"
#include "ops/quantization.h"
#include "ops/shape.h"

namespace strop::onnx {
namespace {

namespace fs = std::filesystem;

/// From this size on, a table is read in its external data, so that only the rows in use take memory, or in
/// the bytes that the model came as.
constexpr size_t least_mapped_bytes = 16 << 20;

// In TensorProto.DataType.
constexpr int64_t float32_element = 1;
constexpr int64_t uint8_element = 2;
constexpr int64_t int64_element = 7;

void require_valid_shape(const Tensor& tensor) {
  require(std::ranges::all_of(tensor.shape, [](int64_t size) { return size >= 0; }),
          "its shape {} has a negative size", bracketed(tensor.shape));
}

/// The row-major bytes, which are checked against the shape.
std::string_view data_of(const Tensor& tensor, Files& files, Weights& weights) {
  const DType dtype = dtype_of(tensor.element_type);
  require_valid_shape(tensor);
  std::string_view bytes = tensor.loose.empty() ? tensor.raw : tensor.loose;
  if (!tensor.external.empty()) {
    bytes = files.external_bytes(tensor);
  } else if (!tensor.integers.empty()) {
    std::string& buffer = weights.buffers.emplace_back();
    for (const int64_t& value : tensor.integers)
      buffer.append(reinterpret_cast<const char*>(&value), size_of(dtype));
    bytes = buffer;
  }
  require(bytes_of(dtype, tensor.shape) == std::ssize(bytes), "it has {} bytes of data for {}{}",
          bytes.size(), name_of(dtype), bracketed(tensor.shape));
  return bytes;
}

/// Its indices are row-major positions, or one row of coordinates for each value.
ops::Value add_sparse(Graph& graph, const Tensor& tensor, Files& files, Weights& weights) {
  const ops::Value values = add_tensor(graph, tensor.sparse[0], files, weights);
  const ops::Value indices = add_tensor(graph, tensor.sparse[1], files, weights);
  const Shape shape(tensor.shape.begin(), tensor.shape.end());
  const bool is_flat = indices.rank() == 1;
  const ops::Value zeros =
      ops::full(graph, is_flat ? Shape{product(shape)} : shape, literal(values.dtype(), 0.0));
  std::vector<ops::Value> along;
  along.reserve(zeros.rank());
  for (int axis = 0; axis < zeros.rank(); ++axis)
    along.push_back(is_flat ? indices : ops::select(indices, 1, axis));
  return reshape(scatter(indexed(zeros, 0, along, ops::Negative::is_error), Op::select, values), shape);
}

/// Tells the compiler whether these int8 weights can saturate vpmaddubsw never, or seldom.
ops::Value with_range_of_codes(ops::Value weights, std::string_view bytes) {
  // A step of a panel has 32 pairs or more, and one that is split takes twice as long. On Zen 5, vpmaddubsw
  // is 1.24 times as fast as vpmaddwd.
  constexpr double most_saturating_pairs = 0.002;
  std::array<double, UINT8_MAX + 1> shares{};
  for (const char code : bytes)
    shares.at(static_cast<uint8_t>(code)) += 1 / static_cast<double>(bytes.size());
  const auto share_of = [&](int code) { return shares.at(static_cast<uint8_t>(code)); };
  double saturating = 0;
  for (int a = INT8_MIN; a <= INT8_MAX; ++a) {
    for (int b = INT8_MIN; b <= INT8_MAX; ++b)
      saturating += std::abs(a + b) > 2 * largest_int7 ? share_of(a) * share_of(b) : 0;
  }
  weights.graph->nodes[weights.id].is_mostly_int7 = saturating <= most_saturating_pairs;
  if (saturating > 0) return weights;
  // A clamp that changes nothing shows that to `bounds_of`.
  return ops::map(*weights.graph, weights.shape(), [&](const ops::Index& i) {
    const Scalar raised = apply(Op::max, {widen(weights(i)), whole_number(-largest_int7)});
    return cast(apply(Op::min, {raised, whole_number(largest_int7)}), DType::int8);
  });
}

}  // namespace

std::string element_name(int64_t element_type) {
  constexpr std::array names{"undefined",      "float32",  "uint8",        "int8",           "uint16",
                             "int16",          "int32",    "int64",        "string",         "bool",
                             "float16",        "float64",  "uint32",       "uint64",         "complex64",
                             "complex128",     "bfloat16", "float8e4m3fn", "float8e4m3fnuz", "float8e5m2",
                             "float8e5m2fnuz", "uint4",    "int4",         "float4e2m1",     "float8e8m0",
                             "uint2",          "int2"};
  if (element_type >= 0 && element_type < length(names)) return names.at(element_type);
  return fmt::format("element type {}", element_type);
}

DType dtype_of(int64_t element_type) {
  if (const auto dtype = dtype_named(element_name(element_type))) return *dtype;
  fail<Unsupported>("{} tensors are not implemented", element_name(element_type));
}

int64_t element_type_of(DType dtype) {
  int64_t number = 1;
  while (element_name(number) != name_of(dtype)) ++number;
  return number;
}

MappedFile& Files::open(const std::string& path) { return mapped_.try_emplace(path, path).first->second; }

std::string_view Files::open_model(const std::string& path) {
  MappedFile& file = open(path);
  file.watch(file.bytes());
  model_path_ = fs::absolute(path);
  return file.bytes();
}

std::string_view Files::external_bytes(const Tensor& tensor) {
  const auto entry = [&](const char* key) {
    return tensor.external.contains(key) ? tensor.external.at(key) : "";
  };
  require(!model_path_.empty() || paths_.contains(entry("location")),
          "its data is in another file, '{}', so pass the model's path instead of its bytes",
          entry("location"));
  std::string& path = paths_[entry("location")];
  if (path.empty()) path = external_data_path(model_path_, entry("location"));
  MappedFile& mapped = open(path);
  const std::string_view file = mapped.bytes();
  require(!file.starts_with("version https://git-lfs"),
          "{} is a Git LFS pointer, not the data: run 'git lfs pull'", path);

  const auto number = [&](const char* key, size_t absent) {
    const std::string text = entry(key);
    size_t value = absent;
    const auto [end, problem] = std::from_chars(text.data(), text.data() + text.size(), value);
    require(text.empty() || (problem == std::errc() && *end == '\0'), "its data's {} '{}' is not a number",
            key, text);
    return value;
  };
  const size_t offset = number("offset", 0);
  const size_t size =
      number("length", has_nibbles(tensor) ? ceil_div(bytes_of(DType::uint8, tensor.shape), 2)
                                           : bytes_of(dtype_of(tensor.element_type), tensor.shape));
  require(offset <= file.size() && size <= file.size() - offset, "{} is truncated: it has only {} bytes",
          path, file.size());
  mapped.watch(file.substr(offset, size));
  return file.substr(offset, size);
}

std::map<std::string, std::string_view> Files::by_location() const {
  std::map<std::string, std::string_view> contents;
  for (const auto& [location, path] : paths_) {
    if (mapped_.contains(path)) contents[location] = mapped_.at(path).bytes();
  }
  return contents;
}

const MappedFile* Files::holding(const void* data) const {
  for (const auto& [path, file] : mapped_) {
    if (std::less_equal()(static_cast<const void*>(file.bytes().begin()), data) &&
        std::less()(data, static_cast<const void*>(file.bytes().end())))
      return &file;
  }
  return nullptr;
}

void Files::release() const {
  for (const auto& [path, file] : mapped_) file.release();
}

MappedFiles Files::all() const {
  MappedFiles files;
  for (const auto& [path, file] : mapped_) files.push_back(&file);
  return files;
}

bool is_small(DType dtype, int64_t count) { return count <= (dtype == DType::int64 ? 2 * most_axes : 16); }

ops::Value add_constant(Graph& graph, const TensorView& tensor) {
  std::vector<Number> values(bytes_of(DType::uint8, tensor.shape));
  for (int i = 0; i < length(values); ++i) values[i] = read_element(tensor.data, tensor.dtype, i);
  return ops::constant(graph, tensor.dtype, Shape(tensor.shape.begin(), tensor.shape.end()), values);
}

ops::Value add_tensor(Graph& graph, const Tensor& tensor, Files& files, Weights& weights) {
  if (!tensor.sparse.empty()) return add_sparse(graph, tensor, files, weights);
  if (const std::optional<ops::Float8> format = ops::float8_named(element_name(tensor.element_type))) {
    Tensor codes = tensor;
    codes.element_type = uint8_element;
    return as_float8(ops::decode_float8(add_tensor(graph, codes, files, weights), *format),
                     tensor.element_type);
  }
  const DType dtype = dtype_of(tensor.element_type);
  const std::string_view bytes = data_of(tensor, files, weights);
  const void* elements = bytes.data();
  if (is_small(dtype, std::ssize(bytes) / size_of(dtype)))
    return add_constant(graph, {elements, dtype, tensor.shape});
  const Shape shape(tensor.shape.begin(), tensor.shape.end());
  // Zero points are mostly all the same, and kernels gain by knowing that.
  if (size_of(dtype) == 1 && shape.size() == 1 && bytes.find_first_not_of(bytes[0]) == std::string_view::npos)
    return ops::full(graph, shape, literal(dtype, read_element(elements, dtype, 0)));
  weights.data.push_back(elements);
  const int id = graph.add_weight(tensor.name, dtype, shape);
  const bool is_callers =
      !files.has_model() && elements == tensor.raw.data();  // whose bytes outlive the source
  graph.nodes[id].lasts = (is_callers || !tensor.external.empty()) && bytes.size() >= least_mapped_bytes;
  if (dtype != DType::int8 || shape.size() < 2 || graph.nodes[id].lasts) return {&graph, id};
  return with_range_of_codes({&graph, id}, bytes);
}

Tensor as_vector(const Attribute& list) {
  const auto of = [](int64_t element_type, const auto& values) {
    return Tensor{.element_type = element_type,
                  .shape = {std::ssize(values)},
                  .raw = {reinterpret_cast<const char*>(values.data()), std::span(values).size_bytes()}};
  };
  return list.integers.empty() ? of(float32_element, list.floats) : of(int64_element, list.integers);
}

ops::Value as_float8(ops::Value x, int64_t element_type) {
  const ops::Value marked = ops::map(*x.graph, x.shape(), x);
  x.graph->nodes[marked.id].number = static_cast<int>(element_type);
  return marked;
}

bool is_float8(int64_t element_type) { return ops::float8_named(element_name(element_type)).has_value(); }

std::optional<int64_t> float8_type_of(ops::Value x) {
  const bool is_marked = x.node().is_map() && is_float8(x.node().number);
  return is_marked ? std::optional<int64_t>(x.node().number) : std::nullopt;
}

ops::Value round_to_float8(ops::Value x, int64_t element_type, bool saturates) {
  const std::optional<ops::Float8> format = ops::float8_named(element_name(element_type));
  if (!format) fail("{} is no type of eight-bit floats", element_name(element_type));
  return as_float8(ops::round_to_float8(x, *format, saturates), element_type);
}

bool has_nibbles(const Tensor& tensor) { return element_name(tensor.element_type).ends_with("int4"); }

ops::Value add_nibbles(Graph& graph, Tensor tensor, Files& files, Weights& weights) {
  const DType dtype = element_name(tensor.element_type) == "int4" ? DType::int8 : DType::uint8;
  require_valid_shape(tensor);
  const Shape shape(tensor.shape.begin(), tensor.shape.end());
  const int64_t count = bytes_of(DType::uint8, tensor.shape);
  tensor.shape = {ceil_div(count, 2)};
  tensor.element_type = uint8_element;
  const ops::Value codes = unpack_fields(add_tensor(graph, tensor, files, weights), 4, count, dtype);
  return ops::map(graph, shape, [&](const ops::Index& i) {
    return substitute(codes.node().body, pair_up(axes_of(codes.node()), {flatten(i, shape)}));
  });
}

TensorData read_tensor_file(const std::string& path) {
  Files files;
  const std::string_view bytes = files.open_model(path);
  TensorData data{};
  within(path, [&] {
    Weights weights;
    Tensor tensor;
    while_unchanged(files.all(), [&] { tensor = read_lone_tensor(bytes); });
    data = {tensor.name, dtype_of(tensor.element_type), tensor.shape, {}};
    const std::string_view elements = data_of(tensor, files, weights);
    while_unchanged(files.all(), [&] { data.bytes = elements; });
  });
  return data;
}

}  // namespace strop::onnx
