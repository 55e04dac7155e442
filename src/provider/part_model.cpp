#include "provider/part_model.h"

#include <protozero/pbf_writer.hpp>

#include "base/error.h"

// The field numbers are those of onnx.proto.

namespace strop::provider {
namespace {

using protozero::pbf_writer;
using Shapes = PartModel::Shapes;

/// In an older one, each initializer would have to be an input too.
constexpr int64_t oldest_ir_version = 4;

/// protozero's nested writers drop a message that stays empty, as a scalar's shape does.
template <class Write>
std::string message(Write write) {
  std::string bytes;
  pbf_writer out(bytes);
  write(out);
  return bytes;
}

template <class Write>
void add(pbf_writer& out, uint32_t field, Write write) {
  out.add_message(field, message(write));
}

void write_form(pbf_writer& out, Ort::ConstTensorTypeAndShapeInfo form) {
  for (const int64_t size : form.GetShape()) out.add_int64(1, size);
  out.add_int32(2, form.GetElementType());
}

void write_tensor(pbf_writer& out, Ort::ConstValue tensor) {
  write_form(out, tensor.GetTensorTypeAndShapeInfo().GetConst());
  const std::string_view bytes = contents_of(tensor);
  out.add_bytes(9, bytes.empty() ? "" : bytes.data(), bytes.size());
}

void write_type(pbf_writer& out, Ort::ConstTypeInfo type, Shapes shapes) {
  if (type.GetONNXType() == ONNX_TYPE_SEQUENCE) {
    const Ort::TypeInfo element = type.GetSequenceTypeInfo().GetSequenceElementType();
    add(out, 4, [&](pbf_writer& list) {
      add(list, 1, [&](pbf_writer& each) { write_type(each, element.GetConst(), Shapes::open); });
    });
    return;
  }
  require<Unsupported>(type.GetONNXType() == ONNX_TYPE_TENSOR,
                       "only tensors and their sequences are implemented");
  const Ort::ConstTensorTypeAndShapeInfo form = type.GetTensorTypeAndShapeInfo();
  add(out, 1, [&](pbf_writer& tensor) {
    tensor.add_int32(1, form.GetElementType());
    const std::optional<std::vector<int64_t>> sizes = shape_of(form);
    if (!sizes || shapes == Shapes::open) return;
    const std::vector<const char*> names = form.GetSymbolicDimensions();
    add(tensor, 2, [&](pbf_writer& shape) {
      for (size_t axis = 0; axis < sizes->size(); ++axis) {
        add(shape, 1, [&](pbf_writer& size) {
          (*sizes)[axis] >= 0 ? size.add_int64(1, (*sizes)[axis]) : size.add_string(2, names[axis]);
        });
      }
    });
  });
}

void add_declarations(pbf_writer& out, uint32_t field, const std::vector<Ort::ConstValueInfo>& values,
                      Shapes shapes) {
  for (const Ort::ConstValueInfo& value : values) {
    add(out, field, [&](pbf_writer& declared) {
      declared.add_string(1, value.GetName());
      add(declared, 2, [&](pbf_writer& type) { write_type(type, value.TypeInfo(), shapes); });
    });
  }
}

template <class Element, class Add>
void add_each(Ort::ConstOpAttr attribute, bool is_list, Add add_one) {
  std::vector<Element> values(is_list ? 0 : 1);
  check(is_list ? attribute.GetValueArray(values) : attribute.GetValue(values[0]));
  std::ranges::for_each(values, add_one);
}

void write_attribute(pbf_writer& out, Ort::ConstOpAttr attribute) {
  // Each kind has a field for one value, and five places on one for a list. Its number is the field's less 1.
  const OrtOpAttrType type = attribute.GetType();
  const bool is_list = type == ORT_OP_ATTR_FLOATS || type == ORT_OP_ATTR_INTS || type == ORT_OP_ATTR_STRINGS;
  const auto field = [&](uint32_t single) {
    const uint32_t number = single + (is_list ? 5 : 0);
    out.add_int32(20, static_cast<int32_t>(number) - 1);
    return number;
  };
  out.add_string(1, attribute.GetName());
  if (type == ORT_OP_ATTR_FLOAT || type == ORT_OP_ATTR_FLOATS) {
    add_each<float>(attribute, is_list, [&, at = field(2)](float x) { out.add_float(at, x); });
  } else if (type == ORT_OP_ATTR_INT || type == ORT_OP_ATTR_INTS) {
    add_each<int64_t>(attribute, is_list, [&, at = field(3)](int64_t x) { out.add_int64(at, x); });
  } else if (type == ORT_OP_ATTR_STRING || type == ORT_OP_ATTR_STRINGS) {
    add_each<std::string>(attribute, is_list,
                          [&, at = field(4)](const std::string& x) { out.add_string(at, x); });
  } else {
    Ort::Value tensor;
    check(attribute.GetTensorAttributeAsOrtValue(tensor));
    add(out, field(5), [&](pbf_writer& own) { write_tensor(own, tensor.GetConst()); });
  }
}

class GraphWriter {
 public:
  GraphWriter(WeightFiles& weights, std::set<std::string>& initializers)
      : weights_(weights), initializers_(initializers) {}

  /// All but its inputs and outputs.
  void write(pbf_writer& out, const Part& part) {
    for (const Ort::ConstNode& node : part.nodes)
      add(out, 1, [&](pbf_writer& own) { write_node(own, node); });
    out.add_string(2, "part");
    for (const Ort::ConstValueInfo& constant : part.constants)
      add(out, 5, [&](pbf_writer& own) { write_initializer(own, constant); });
  }

 private:
  void write_initializer(pbf_writer& out, Ort::ConstValueInfo initializer) {
    out.add_string(8, initializer.GetName());
    initializers_.insert(initializer.GetName());
    const std::optional<WeightFiles::Range> range = weights_.range_of(initializer);
    if (!range) {
      write_tensor(out, value_of(initializer));
      return;
    }
    write_form(out, initializer.TypeInfo().GetTensorTypeAndShapeInfo());
    const auto add_entry = [&](const char* key, const std::string& text) {
      add(out, 13, [&](pbf_writer& entry) {
        entry.add_string(1, key);
        entry.add_string(2, text);
      });
    };
    add_entry("location", range->location);
    add_entry("offset", std::to_string(range->offset));
    add_entry("length", std::to_string(range->length));
    out.add_int32(14, 1);
  }

  /// ONNX Runtime needs the shapes of a loop's counter and condition, and of its scan outputs for zero trips.
  void write_body(pbf_writer& out, Ort::ConstGraph body, bool is_loop) {
    write(out, {body.GetNodes(), {}, body.GetInitializers(), {}});
    const std::vector<Ort::ConstValueInfo> inputs = body.GetInputs();
    const std::vector<Ort::ConstValueInfo> outputs = body.GetOutputs();
    const auto states = inputs.begin() + (is_loop ? 2 : 0);
    const auto scans = is_loop ? outputs.begin() + std::ssize(inputs) - 1 : outputs.end();
    add_declarations(out, 11, {inputs.begin(), states}, Shapes::inferred);
    add_declarations(out, 11, {states, inputs.end()}, Shapes::open);
    add_declarations(out, 12, {outputs.begin(), scans}, Shapes::open);
    add_declarations(out, 12, {scans, outputs.end()}, Shapes::inferred);
  }

  void write_node(pbf_writer& out, Ort::ConstNode node) {
    const auto name_of = [](Ort::ConstValueInfo value) { return value != nullptr ? value.GetName() : ""; };
    for (const Ort::ConstValueInfo& value : node.GetInputs()) out.add_string(1, name_of(value));
    for (const Ort::ConstValueInfo& value : node.GetOutputs()) out.add_string(2, name_of(value));
    out.add_string(3, node.GetName());
    out.add_string(4, node.GetOperatorType());
    out.add_string(7, node.GetDomain());
    for (const Ort::ConstOpAttr& attribute : node.GetAttributes()) {
      if (attribute.GetType() != ORT_OP_ATTR_GRAPH)
        add(out, 5, [&](pbf_writer& own) { write_attribute(own, attribute); });
    }
    for (const Ort::AttrNameSubgraph& named : node.GetSubgraphs()) {
      const Ort::ConstGraph body = named.sub_graph;
      add(out, 5, [&](pbf_writer& attribute) {
        attribute.add_string(1, named.attr_name);
        attribute.add_int32(20, 5);
        add(attribute, 6,
            [&](pbf_writer& graph) { write_body(graph, body, node.GetOperatorType() == "Loop"); });
      });
    }
  }

  WeightFiles& weights_;
  std::set<std::string>& initializers_;
};

}  // namespace

PartModel::PartModel(Ort::ConstGraph graph, const Part& part) : weights_(graph) {
  versions_ = message([&](pbf_writer& out) {
    out.add_int64(1, std::max(graph.GetOnnxIRVersion(), oldest_ir_version));
    for (const Ort::OperatorSet& opset : graph.GetOperatorSets()) {
      add(out, 8, [&](pbf_writer& own) {
        own.add_string(1, opset.domain);
        own.add_int64(2, opset.version);
      });
    }
  });
  graph_ = message([&](pbf_writer& out) {
    GraphWriter(weights_, initializers_).write(out, part);
    add_declarations(out, 12, part.outputs, Shapes::open);
  });
  weights_.finish();
  for (const Shapes shapes : {Shapes::inferred, Shapes::open})
    inputs_[shapes] = message([&](pbf_writer& out) { add_declarations(out, 11, part.inputs, shapes); });
}

std::string PartModel::bytes(Shapes shapes) const {
  return versions_ + message([&](pbf_writer& out) { out.add_message(7, graph_ + inputs_.at(shapes)); });
}

}  // namespace strop::provider
