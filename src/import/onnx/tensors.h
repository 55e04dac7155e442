#pragma once

#include <deque>

#include "base/mapped_file.h"
#include "import/onnx/model.h"
#include "ops/value.h"
#include "runtime/signature.h"

namespace strop::onnx {

/// NumPy's spelling of a TensorProto.DataType.
std::string element_name(int64_t element_type);

/// Throws Unsupported, with the type's name, for one that strop lacks.
DType dtype_of(int64_t element_type);
int64_t element_type_of(DType dtype);

/// The files that a model and its external data lie in. Each is mapped once.
class Files {
 public:
  /// Maps and watches the model itself, beside which its external data lies.
  std::string_view open_model(const std::string& path);
  /// Maps the file that the tensor names, which must lie in the model's folder, and watches its range.
  std::string_view external_bytes(const Tensor& tensor);

  /// Says where a location's file is, which then need not lie beside a model.
  void place(const std::string& location, const std::string& path) { paths_[location] = path; }
  /// The contents of those that are mapped.
  std::map<std::string, std::string_view> by_location() const;

  bool has_model() const { return !model_path_.empty(); }

  /// The file that `data` points into, or null.
  const MappedFile* holding(const void* data) const;

  MappedFiles all() const;

  /// Does for every file what `MappedFile` does for one.
  void release() const;

 private:
  MappedFile& open(const std::string& path);

  std::string model_path_;                    // empty for a model that came as bytes
  std::map<std::string, std::string> paths_;  // by location; each is looked up once, so its file may go
  std::map<std::string, MappedFile> mapped_;
};

/// A graph's weights by number. They point into the model's bytes, its files, or `buffers`.
struct Weights {
  std::vector<const void*> data;
  std::deque<std::string> buffers;
};

/// A tensor that a constant can hold: shapes, axes and pads are this small, and the importer must read them.
bool is_small(DType dtype, int64_t count);

/// Row-major data as a constant.
ops::Value add_constant(Graph& graph, const TensorView& tensor);

/// A small tensor becomes a constant, and any other a weight.
ops::Value add_tensor(Graph& graph, const Tensor& tensor, Files& files, Weights& weights);

/// An attribute's numbers, which it points to.
Tensor as_vector(const Attribute& list);

/// Eight-bit floats are held as float32, in a node that is marked with their element type.
ops::Value as_float8(ops::Value x, int64_t element_type);
std::optional<int64_t> float8_type_of(ops::Value x);
bool is_float8(int64_t element_type);
ops::Value round_to_float8(ops::Value x, int64_t element_type, bool saturates);

/// Whether it is int4 or uint4.
bool has_nibbles(const Tensor& tensor);
/// Such a tensor as bytes. Only operators that dequantize may take it, since others would keep its type.
ops::Value add_nibbles(Graph& graph, Tensor tensor, Files& files, Weights& weights);

/// The contents of a serialised TensorProto.
struct TensorData {
  std::string name;
  DType dtype;
  std::vector<int64_t> shape;
  std::string bytes;
};
TensorData read_tensor_file(const std::string& path);

}  // namespace strop::onnx
