#include "import/onnx/importer.h"

#include <filesystem>
#include <set>

#include "base/text.h"
#include "import/onnx/call.h"
#include "import/onnx/inputs.h"
#include "ir/verify.h"

namespace strop::onnx {
namespace {

constexpr int64_t oldest_opset = 7;   // earlier ones broadcast by other rules
constexpr int64_t newest_opset = 29;  // a later one may change what an operator means

/// Runs `body`, and puts `where` before the message of any error, which keeps its class.
template <class Body>
auto within(const std::string& where, Body body) {
  try {
    return body();
  } catch (const Unsupported& error) {
    fail<Unsupported>("{}: {}", where, error.what());
  } catch (const InputError& error) {
    fail<InputError>("{}: {}", where, error.what());
  } catch (const Error& error) {
    fail("{}: {}", where, error.what());
  } catch (const std::out_of_range&) {
    fail("{}: one of its lists or shapes is too short", where);
  }
}

void require_operators(const Model& model) {
  std::set<std::string> missing;
  for (const Operation& operation : model.operations) {
    if (!operation.domain.empty()) {
      missing.insert(operation.domain + "." + operation.type);
    } else if (!translations().contains(operation.type)) {
      missing.insert(operation.type);
    }
  }
  require<Unsupported>(missing.empty(), "strop does not implement these operators: {}", joined(missing));
  require(model.opsets.contains(""), "it names no opset for the default domain");
  const int64_t opset = model.opsets.at("");
  require<Unsupported>(opset >= oldest_opset && opset <= newest_opset,
                       "it has opset {}, and strop reads {} to {}", opset, oldest_opset, newest_opset);
}

class Importer {
 public:
  Importer(const Model& model, std::optional<std::string> folder, Imported& result)
      : model_(model), folder_(std::move(folder)), graph_(result.graph), weights_(result.weights) {}

  void run(const ImportOptions& options) {
    require_operators(model_);
    values_ = add_inputs(graph_, model_, options);
    for (const Tensor& tensor : model_.initializers) {
      values_[tensor.name] =
          within(fmt::format("initializer '{}'", tensor.name), [&] { return add(tensor); });
    }
    for (const Operation& operation : model_.operations) {
      graph_.origin = operation.name.empty() ? operation.type : operation.name;
      within(fmt::format("{} node '{}'", operation.type, operation.name), [&] { translate(operation); });
    }
    graph_.origin.clear();
    for (const Declaration& output : model_.outputs) {
      const Value value = named(output.name);
      graph_.outputs.push_back({output.name, value.id, first_integers(value.rank())});
    }
    verify(graph_);
  }

 private:
  Value add(const Tensor& tensor) { return add_tensor(graph_, tensor, folder_, weights_); }

  Value named(const std::string& name) const {
    require<Unsupported>(!not_implemented_.contains(name),
                         "'{}' is an optional output that is not implemented", name);
    require(values_.contains(name), "'{}' is not defined before it is used", name);
    return values_.at(name);
  }

  void translate(const Operation& operation) {
    require(!operation.outputs.empty(), "it has no output");
    Call call{graph_, operation, model_.opsets.at(""), {}, [&](const Tensor& tensor) { return add(tensor); }};
    for (const std::string& name : operation.inputs) {
      call.inputs.push_back(name.empty() ? std::nullopt : std::optional(named(name)));
    }
    const ops::Values results = translations().at(operation.type)(call);
    for (size_t i = 0; i < operation.outputs.size(); ++i) {
      if (i < results.size()) {
        values_[operation.outputs[i]] = results[i];
      } else {
        not_implemented_.insert(operation.outputs[i]);
      }
    }
  }

  const Model& model_;
  std::optional<std::string> folder_;
  Graph& graph_;
  Weights& weights_;
  std::map<std::string, Value> values_;
  std::set<std::string> not_implemented_;
};

}  // namespace

Imported import_file(const std::string& path, const ImportOptions& options) {
  Imported result;
  const std::string_view bytes = (result.weights.files[path] = std::make_shared<MappedFile>(path))->bytes();
  within(path, [&] {
    Importer(read_model(bytes), std::filesystem::path(path).parent_path(), result).run(options);
  });
  return result;
}

Imported import_bytes(std::string_view bytes, const ImportOptions& options) {
  Imported result;
  within("ONNX model", [&] { Importer(read_model(bytes), std::nullopt, result).run(options); });
  return result;
}

}  // namespace strop::onnx
