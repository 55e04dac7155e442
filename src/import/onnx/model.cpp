#include "import/onnx/model.h"

#include <protozero/pbf_reader.hpp>

#include "base/error.h"

// The field numbers are those of onnx.proto.

namespace strop::onnx {
namespace {

using protozero::pbf_reader;
using Wire = protozero::pbf_wire_type;

/// protozero trusts its caller about a field's wire type, so each getter here checks it.
class Message {
 public:
  explicit Message(std::string_view bytes) : reader_(bytes.data(), bytes.size()) {}

  bool next() { return reader_.next(); }
  uint32_t field() const { return reader_.tag(); }
  void skip() { reader_.skip(); }

  int64_t integer() { return expecting(Wire::varint).get_int64(); }
  std::string text() { return std::string(bytes()); }
  Message message() { return Message(bytes()); }

  std::string_view bytes() {
    const protozero::data_view view = expecting(Wire::length_delimited).get_view();
    return {view.data(), view.size()};
  }

  void append_to(std::vector<int64_t>& list) {
    if (reader_.wire_type() != Wire::length_delimited) {
      list.push_back(integer());
      return;
    }
    for (const int64_t value : reader_.get_packed_int64()) list.push_back(value);
  }

  void append_to(std::vector<float>& list) {
    if (reader_.wire_type() != Wire::length_delimited) {
      list.push_back(expecting(Wire::fixed32).get_float());
      return;
    }
    for (const float value : reader_.get_packed_float()) list.push_back(value);
  }

 private:
  pbf_reader& expecting(Wire wire) {
    if (reader_.wire_type() != wire) throw protozero::unknown_pbf_wire_type_exception();
    return reader_;
  }

  pbf_reader reader_;
};

/// Calls `read` for each field of this number, and skips the others.
template <class Read>
void for_each(Message in, uint32_t field, Read read) {
  while (in.next()) {
    if (in.field() == field) {
      read(in);
    } else {
      in.skip();
    }
  }
}

std::pair<std::string, std::string> read_entry(const Message& in) {
  std::pair<std::string, std::string> entry;
  for_each(in, 1, [&](Message& field) { entry.first = field.text(); });
  for_each(in, 2, [&](Message& field) { entry.second = field.text(); });
  return entry;
}

Tensor read_tensor(Message in) {
  Tensor tensor;
  while (in.next()) {
    switch (in.field()) {
      case 1: in.append_to(tensor.shape); break;
      case 2: tensor.element_type = static_cast<int>(in.integer()); break;
      case 4: in.append_to(tensor.floats); break;
      case 5:
      case 7: in.append_to(tensor.integers); break;
      case 8: tensor.name = in.text(); break;
      case 9: tensor.raw = in.bytes(); break;
      case 13: tensor.external.insert(read_entry(in.message())); break;
      default: in.skip();
    }
  }
  return tensor;
}

std::pair<std::string, Attribute> read_attribute(Message in) {
  std::string name;
  Attribute attribute;
  while (in.next()) {
    switch (in.field()) {
      case 1: name = in.text(); break;
      case 2:
      case 7: in.append_to(attribute.floats); break;
      case 3:
      case 8: in.append_to(attribute.integers); break;
      case 4: attribute.text = in.text(); break;
      case 5: attribute.tensor = read_tensor(in.message()); break;
      default: in.skip();
    }
  }
  return {name, attribute};
}

Operation read_operation(Message in) {
  Operation operation;
  while (in.next()) {
    switch (in.field()) {
      case 1: operation.inputs.push_back(in.text()); break;
      case 2: operation.outputs.push_back(in.text()); break;
      case 3: operation.name = in.text(); break;
      case 4: operation.type = in.text(); break;
      case 5: operation.attributes.insert(read_attribute(in.message())); break;
      case 7: operation.domain = in.text(); break;
      default: in.skip();
    }
  }
  if (operation.domain == "ai.onnx") operation.domain.clear();
  return operation;
}

Dimension read_dimension(const Message& in) {
  Dimension dimension;
  for_each(in, 1, [&](Message& field) { dimension.size = field.integer(); });
  for_each(in, 2, [&](Message& field) { dimension.name = field.text(); });
  return dimension;
}

void read_tensor_type(const Message& in, Declaration& declaration) {
  for_each(in, 1, [&](Message& field) { declaration.element_type = static_cast<int>(field.integer()); });
  for_each(in, 2, [&](Message& field) {
    std::vector<Dimension>& shape = declaration.shape.emplace();
    for_each(field.message(), 1, [&](Message& size) { shape.push_back(read_dimension(size.message())); });
  });
}

Declaration read_declaration(const Message& in) {
  Declaration declaration;
  for_each(in, 1, [&](Message& field) { declaration.name = field.text(); });
  for_each(in, 2, [&](Message& type) {
    for_each(type.message(), 1, [&](Message& tensor) { read_tensor_type(tensor.message(), declaration); });
  });
  return declaration;
}

void read_graph(Message in, Model& model) {
  while (in.next()) {
    switch (in.field()) {
      case 1: model.operations.push_back(read_operation(in.message())); break;
      case 5: model.initializers.push_back(read_tensor(in.message())); break;
      case 11: model.inputs.push_back(read_declaration(in.message())); break;
      case 12: model.outputs.push_back(read_declaration(in.message())); break;
      default: in.skip();
    }
  }
}

void read_opset(const Message& in, Model& model) {
  std::string domain;
  for_each(in, 1, [&](Message& field) { domain = field.text(); });
  for_each(in, 2, [&](Message& field) { model.opsets[domain == "ai.onnx" ? "" : domain] = field.integer(); });
}

}  // namespace

Model read_model(std::string_view bytes) {
  require(!bytes.empty(), "the file is empty");
  require(!bytes.starts_with("version https://git-lfs"),
          "this is a Git LFS pointer, not the model: run 'git lfs pull'");
  const bool starts_well = bytes.front() == '\x08';  // every writer puts the IR version first
  Model model;
  try {
    for_each(Message(bytes), 7, [&](Message& field) { read_graph(field.message(), model); });
    for_each(Message(bytes), 8, [&](Message& field) { read_opset(field.message(), model); });
  } catch (const protozero::end_of_buffer_exception&) {
    require(starts_well, "this is not an ONNX model");
    fail("the file is truncated: it ends after {} bytes, in the middle of a field", bytes.size());
  } catch (const protozero::exception& error) {
    require(starts_well, "this is not an ONNX model");
    fail("the file is corrupt, or not an ONNX model ({})", error.what());
  }
  if (model.outputs.empty() || model.opsets.empty()) {
    require(starts_well, "this is not an ONNX model");
    fail("the file is truncated or incomplete: it has no {}",
         model.outputs.empty() ? "graph outputs" : "opset version");
  }
  return model;
}

}  // namespace strop::onnx
