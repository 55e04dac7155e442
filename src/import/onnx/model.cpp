#include "import/onnx/model.h"

#include <protozero/pbf_reader.hpp>

#include "base/error.h"
#include "base/escaping.h"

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
  std::string text() { return as_utf8(bytes()); }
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

  /// Packed floats are their own bytes, so one run of them needs no copy.
  void append_floats_to(Tensor& tensor, Wire single) {
    if (reader_.wire_type() == Wire::length_delimited && tensor.raw.empty() && tensor.loose.empty()) {
      tensor.raw = bytes();
      return;
    }
    tensor.loose += std::exchange(tensor.raw, {});
    if (reader_.wire_type() == Wire::length_delimited) {
      tensor.loose += bytes();
      return;
    }
    const uint64_t bits =
        single == Wire::fixed32 ? expecting(single).get_fixed32() : expecting(single).get_fixed64();
    tensor.loose.append(reinterpret_cast<const char*>(&bits), single == Wire::fixed32 ? 4 : 8);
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
  for_each(in, 2, [&](Message& field) { entry.second = field.bytes(); });  // it may be a path
  return entry;
}

std::string read_domain(Message& field) {
  const std::string domain = field.text();
  return domain == "ai.onnx" ? "" : domain;
}

Tensor read_tensor(Message in) {
  Tensor tensor;
  bool is_external = false;
  while (in.next()) {
    switch (in.field()) {
      case 1: in.append_to(tensor.shape); break;
      case 2: tensor.element_type = in.integer(); break;
      case 4: in.append_floats_to(tensor, Wire::fixed32); break;
      case 10: in.append_floats_to(tensor, Wire::fixed64); break;
      case 5:
      case 7:
      case 11: in.append_to(tensor.integers); break;
      case 8: tensor.name = in.text(); break;
      case 9: tensor.raw = in.bytes(); break;
      case 13: tensor.external.insert(read_entry(in.message())); break;
      case 14: is_external = in.integer() == 1; break;
      default: in.skip();
    }
  }
  if (!is_external) tensor.external.clear();
  return tensor;
}

Tensor read_sparse_tensor(const Message& in) {
  Tensor tensor{.sparse = std::vector<Tensor>(2)};
  for_each(in, 1, [&](Message& field) { tensor.sparse[0] = read_tensor(field.message()); });
  for_each(in, 2, [&](Message& field) { tensor.sparse[1] = read_tensor(field.message()); });
  for_each(in, 3, [&](Message& field) { field.append_to(tensor.shape); });
  tensor.name = tensor.sparse[0].name;
  return tensor;
}

Body read_graph(Message in, int depth);

std::pair<std::string, Attribute> read_attribute(Message in, int depth) {
  std::string name;
  Attribute attribute;
  while (in.next()) {
    switch (in.field()) {
      case 1: name = in.text(); break;
      case 2:
      case 7: in.append_to(attribute.floats); break;
      case 3:
      case 8: in.append_to(attribute.integers); break;
      case 4:
      case 9: attribute.texts.push_back(in.text()); break;
      case 5: attribute.tensor = read_tensor(in.message()); break;
      case 6: attribute.graph = std::make_shared<Body>(read_graph(in.message(), depth + 1)); break;
      case 21: attribute.reference = in.text(); break;
      case 22: attribute.tensor = read_sparse_tensor(in.message()); break;
      default: in.skip();
    }
  }
  return {name, std::move(attribute)};
}

Operation read_operation(Message in, int depth) {
  Operation operation;
  while (in.next()) {
    switch (in.field()) {
      case 1: operation.inputs.push_back(in.text()); break;
      case 2: operation.outputs.push_back(in.text()); break;
      case 3: operation.name = in.text(); break;
      case 4: operation.type = in.text(); break;
      case 5: operation.attributes.insert(read_attribute(in.message(), depth)); break;
      case 7: operation.domain = read_domain(in); break;
      case 8: operation.overload = in.text(); break;
      default: in.skip();
    }
  }
  return operation;
}

Dimension read_dimension(const Message& in) {
  Dimension dimension;
  for_each(in, 1, [&](Message& field) { dimension.size = field.integer(); });
  for_each(in, 2, [&](Message& field) { dimension.name = field.text(); });
  return dimension;
}

void read_tensor_type(const Message& in, Declaration& declaration) {
  for_each(in, 1, [&](Message& field) { declaration.element_type = field.integer(); });
  for_each(in, 2, [&](Message& field) {
    std::vector<Dimension>& shape = declaration.shape.emplace();
    for_each(field.message(), 1, [&](Message& size) { shape.push_back(read_dimension(size.message())); });
  });
}

/// A tensor, in a sequence or not, and that optional or not. Nothing else gets an element type.
void read_type(const Message& in, Declaration& declaration) {
  const auto unwrap = [&](uint32_t number, bool& flag) {
    for_each(in, number, [&](Message& field) {
      if (declaration.is_sequence || std::exchange(flag, true)) return;
      for_each(field.message(), 1, [&](Message& inner) { read_type(inner.message(), declaration); });
    });
  };
  for_each(in, 1, [&](Message& field) { read_tensor_type(field.message(), declaration); });
  unwrap(4, declaration.is_sequence);
  unwrap(9, declaration.is_optional);
}

Declaration read_declaration(const Message& in) {
  Declaration declaration;
  for_each(in, 1, [&](Message& field) { declaration.name = field.text(); });
  for_each(in, 2, [&](Message& field) { read_type(field.message(), declaration); });
  return declaration;
}

Body read_graph(Message in, int depth) {
  require<Unsupported>(depth <= deepest_nesting, "its graphs are nested more than {} deep", deepest_nesting);
  Body body;
  const auto add = [&](Tensor tensor) { body.initializers[std::string(tensor.name)] = std::move(tensor); };
  while (in.next()) {
    switch (in.field()) {
      case 1: body.operations.push_back(read_operation(in.message(), depth)); break;
      case 5: add(read_tensor(in.message())); break;
      case 11: body.inputs.push_back(read_declaration(in.message())); break;
      case 12: body.outputs.push_back(read_declaration(in.message())); break;
      case 15: add(read_sparse_tensor(in.message())); break;
      default: in.skip();
    }
  }
  return body;
}

void read_opset(const Message& in, Opsets& opsets) {
  std::string domain;
  for_each(in, 1, [&](Message& field) { domain = read_domain(field); });
  for_each(in, 2, [&](Message& field) { opsets[domain] = field.integer(); });
}

void read_function(Message in, Model& model) {
  LocalFunction function;
  std::string domain;
  std::string name;
  std::string overload;
  while (in.next()) {
    switch (in.field()) {
      case 1: name = in.text(); break;
      case 4: function.body.inputs.emplace_back().name = in.text(); break;
      case 5: function.body.outputs.emplace_back().name = in.text(); break;
      case 7: function.body.operations.push_back(read_operation(in.message(), 1)); break;
      case 9: read_opset(in.message(), function.opsets); break;
      case 10: domain = read_domain(in); break;
      case 11: function.defaults.insert(read_attribute(in.message(), 1)); break;
      case 13: overload = in.text(); break;
      default: in.skip();
    }
  }
  model.functions[{domain, name, overload}] = std::move(function);
}

Model read_fields(Message in) {
  constexpr int64_t first_with_overrides = 4;  // before it, every initializer had to be listed as an input
  Model model;
  int64_t version = first_with_overrides;
  std::map<std::string, std::string>& texts = model.metadata.texts;
  while (in.next()) {
    switch (in.field()) {
      case 1: version = in.integer(); break;
      case 2: texts["producer_name"] = in.text(); break;
      case 4: texts["domain"] = in.text(); break;
      case 5: model.metadata.version = in.integer(); break;
      case 6: texts["description"] = in.text(); break;
      case 7: {
        const Message graph = in.message();
        model.graph = read_graph(graph, 0);
        for_each(graph, 2, [&](Message& field) { texts["graph_name"] = field.text(); });
        for_each(graph, 10, [&](Message& field) { texts["graph_description"] = field.text(); });
        break;
      }
      case 8: read_opset(in.message(), model.opsets); break;
      case 14: model.metadata.custom.insert(read_entry(in.message())); break;
      case 25: read_function(in.message(), model); break;
      default: in.skip();
    }
  }
  std::erase_if(model.graph.inputs, [&](const Declaration& input) {
    return version < first_with_overrides && model.graph.initializers.contains(input.name);
  });
  return model;
}

}  // namespace

bool draws_random_numbers(std::string_view type) {
  return type.starts_with("Random") || type == "Multinomial" || type == "Bernoulli" || type == "Dropout";
}

const LocalFunction* Model::function_of(const Operation& operation) const {
  const auto found = functions.find({operation.domain, operation.type, operation.overload});
  return found == functions.end() ? nullptr : &found->second;
}

Tensor read_lone_tensor(std::string_view bytes) {
  try {
    Tensor tensor = read_tensor(Message(bytes));
    require(tensor.element_type != 0, "this is not an ONNX tensor");
    return tensor;
  } catch (const protozero::exception& error) {
    fail("the file is truncated, or not an ONNX tensor ({})", error.what());
  }
}

Model read_model(std::string_view bytes) {
  require(!bytes.empty(), "the file is empty");
  require(!bytes.starts_with("version https://git-lfs"),
          "this is a Git LFS pointer, not the model: run 'git lfs pull'");
  require<Unsupported>(
      bytes.size() < 8 || bytes.substr(4, 4) != "ORTM",
      "this is in ONNX Runtime's own .ort format: give the .onnx file that it was converted from");
  const bool starts_well = bytes.front() == '\x08';  // every writer puts the IR version first
  Model model;
  try {
    model = read_fields(Message(bytes));
  } catch (const protozero::end_of_buffer_exception&) {
    require(starts_well, "this is not an ONNX model");
    fail("the file is truncated: it ends after {} bytes, in the middle of a field", bytes.size());
  } catch (const protozero::exception& error) {
    require(starts_well, "this is not an ONNX model");
    fail("the file is corrupt, or not an ONNX model ({})", error.what());
  }
  if (model.graph.outputs.empty() || model.opsets.empty()) {
    require(starts_well, "this is not an ONNX model");
    fail("the file is truncated or incomplete: it has no {}",
         model.graph.outputs.empty() ? "graph outputs" : "opset version");
  }
  return model;
}

}  // namespace strop::onnx
