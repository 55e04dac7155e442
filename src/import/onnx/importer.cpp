#include "import/onnx/importer.h"

#include "base/text.h"
#include "import/onnx/arrange.h"
#include "import/onnx/call.h"
#include "runtime/float_mode.h"

namespace strop::onnx {
namespace {

constexpr int64_t oldest_opset = 7;   // earlier ones broadcast by other rules
constexpr int64_t newest_opset = 29;  // a later one may change what an operator means

/// Functions and loops within each other multiply the work, so a small file could take for ever.
constexpr int64_t most_translations = 200'000;
constexpr size_t most_nodes = 1'000'000;

/// How often an import that fails is tried again with the other branch of an If that it had guessed.
constexpr int most_wrong_guesses = 8;

/// Finds the operators that strop lacks, and nesting that is too deep, before any work is done.
class SupportCheck {
 public:
  explicit SupportCheck(const Model& model) : model_(model) {
    const int64_t translations = count(model.graph, model.opsets, 0);
    const auto is_blocked = [](const std::string& type) { return type.starts_with("com.microsoft.nchwc."); };
    require<Unsupported>(
        std::ranges::none_of(missing_, is_blocked),
        "ONNX Runtime has optimised this model for one processor's NCHWc layout: give the model "
        "that it was made from, or one that was saved at ORT_ENABLE_EXTENDED");
    require<Unsupported>(missing_.empty(), "strop does not implement these operators: {}", joined(missing_));
    require<Unsupported>(translations <= most_translations,
                         "it has more than {} nodes once its functions are expanded", most_translations);
  }

 private:
  int64_t count(const Body& body, const Opsets& opsets, int depth) {
    require<Unsupported>(depth <= deepest_nesting, "its graphs and functions are nested more than {} deep",
                         deepest_nesting);
    const auto [entry, is_new] = counts_.try_emplace({&body, depth}, length(body.operations));
    for (size_t i = 0; is_new && i < body.operations.size(); ++i) {
      const Operation& operation = body.operations[i];
      if (const LocalFunction* function = model_.function_of(operation)) {
        entry->second += count(function->body, function->opsets, depth + 1);
      } else if (!translations().contains(operation.full_type())) {
        missing_.insert(operation.full_type());
      } else if (operation.domain.empty()) {
        require(opsets.contains(""), "it names no opset for the default domain");
        require<Unsupported>(opsets.at("") >= oldest_opset && opsets.at("") <= newest_opset,
                             "{} is of opset {}, and strop reads {} to {}", operation.label(), opsets.at(""),
                             oldest_opset, newest_opset);
      }
      for (const auto& [name, attribute] : operation.attributes) {
        if (attribute.graph) entry->second += count(*attribute.graph, opsets, depth + 1);
      }
    }
    return entry->second = std::min(entry->second, most_translations + 1);
  }

  const Model& model_;
  std::set<std::string> missing_;
  std::map<std::pair<const Body*, int>, int64_t> counts_;
};

// External data is opened now, and not in the first call that takes the branch which needs it.

void open_external_data(const Body& body, Files& files);

void open_external_data(const Tensor& tensor, Files& files) {
  for (const Tensor& part : tensor.sparse) open_external_data(part, files);
  if (!tensor.external.empty())
    within(fmt::format("initializer '{}'", tensor.name), [&] { return files.external_bytes(tensor); });
}

void open_external_data(const Attributes& attributes, Files& files) {
  for (const auto& [name, attribute] : attributes) {
    if (attribute.tensor) open_external_data(*attribute.tensor, files);
    if (attribute.graph) open_external_data(*attribute.graph, files);
  }
}

void open_external_data(const Body& body, Files& files) {
  for (const auto& [name, tensor] : body.initializers) open_external_data(tensor, files);
  for (const Operation& operation : body.operations) open_external_data(operation.attributes, files);
}

/// Each gets another, and `seed` moves on.
void add_seeds(Body& body, int64_t& seed) {
  constexpr uint64_t whole_floats = 1 << 24;
  for (Operation& operation : body.operations) {
    for (const auto& [name, attribute] : operation.attributes) {
      if (attribute.graph) add_seeds(*attribute.graph, seed);
    }
    if (!draws_random_numbers(operation.type) || operation.attributes.contains("seed")) continue;
    const uint64_t next = digest_of({seed}).low;
    operation.attributes["seed"].floats = {static_cast<float>(next % whole_floats)};
    seed = static_cast<int64_t>(next);
  }
}

/// The names that one graph or call of a function can see.
struct Scope {
  const Body& body;
  const Scope* outer;  ///< null for the model's graph and for a function
  const Opsets& opsets;
  std::map<std::string_view, const Attribute*> attributes;  ///< of the function's caller
  int depth = 0;
  std::map<std::string, Item> items{};
  std::map<std::string, const Operation*> producers{};
  std::set<std::string> not_implemented{};  ///< outputs that their node's translation does not give
};

class Importer {
 public:
  Importer(const Model& model, Files& files, Demands& demands, const Variation& variation, Imported& result)
      : flow(result.draft.graph, &variation.refuted),
        model_(model),
        files_(files),
        demands_(demands),
        variation_(variation),
        graph_(result.draft.graph),
        result_(result) {}

  void run(const Inputs& inputs, std::span<const Argument> call) {
    Scope scope{.body = model_.graph,
                .outer = nullptr,
                .opsets = model_.opsets,
                .attributes = {},
                .items = inputs.add_to(flow, result_.draft.flow, call, demands_, variation_.fixed)};
    input_count_ = graph_.input_count;
    input_size_count_ = length(graph_.sizes);
    const Items outputs = import_body(scope);
    for (const Declaration& output : scope.body.outputs) {
      require<Unsupported>(!is_float8(output.element_type),
                           "output '{}' is {}, which is implemented only within a model", output.name,
                           element_name(output.element_type));
    }
    graph_.origin.clear();
    for (const Item& output : outputs) result_.draft.flow.outputs.push_back(type_of(output).form);
    result_.draft.flow.main = flow.finish(outputs);
  }

  FlowBuilder flow;
  std::string latest_output;  ///< of the main graph's node that it is at

 private:
  Value add(const Tensor& tensor) {
    if (!tensors_.contains(&tensor)) tensors_[&tensor] = add_tensor(graph_, tensor, files_, result_.weights);
    return tensors_[&tensor];
  }

  /// Only a reader that `dequantizes` may take a four-bit initializer.
  Item named(const Scope& scope, const std::string& name, bool dequantizes = false) {
    if (name.empty()) return {};
    if (const auto found = scope.items.find(name); found != scope.items.end()) return found->second;
    if (const auto found = scope.body.initializers.find(name); found != scope.body.initializers.end())
      return within(fmt::format("initializer '{}'", name), [&] {
        const Tensor& tensor = found->second;
        return dequantizes && has_nibbles(tensor) ? add_nibbles(graph_, tensor, files_, result_.weights)
                                                  : add(tensor);
      });
    require<Unsupported>(!scope.not_implemented.contains(name),
                         "'{}' is an optional output that is not implemented", name);
    if (scope.outer == nullptr) fail("'{}' is undefined", name);
    return named(*scope.outer, name, dequantizes);
  }

  Items import_body(Scope& scope) {
    for (const Operation& operation : scope.body.operations) {
      graph_.origin = operation.name.empty() ? operation.type : operation.name;
      for (const std::string& output : operation.outputs) {
        if (scope.depth == 0 && !output.empty()) latest_output = output;
      }
      within(operation.label(), [&] { translate(scope, operation); });
    }
    Items outputs;
    for (const Declaration& output : scope.body.outputs) outputs.push_back(named(scope, output.name));
    return outputs;
  }

  Items import_nested(Scope scope, const Items& arguments) {
    require<Unsupported>(++scope.depth <= deepest_nesting, "it is nested more than {} deep", deepest_nesting);
    require(arguments.size() <= scope.body.inputs.size(), "its graph takes {} inputs, but gets {}",
            scope.body.inputs.size(), arguments.size());
    for (size_t i = 0; i < scope.body.inputs.size(); ++i) {
      const std::string& name = scope.body.inputs[i].name;
      if (i < arguments.size() || !scope.body.initializers.contains(name))
        scope.items[name] = i < arguments.size() ? arguments[i] : Item();
    }
    const std::string origin = graph_.origin;
    Items results = import_body(scope);
    graph_.origin = origin;
    return results;
  }

  Call call_of(const Scope& scope, const Operation& operation) {
    const bool is_function = scope.outer == nullptr && scope.depth > 0;
    Call call{.graph = graph_,
              .flow = flow,
              .operation = operation,
              .opset = scope.opsets.contains("") ? scope.opsets.at("") : newest_opset,
              .unrounded = unrounded_,
              .rounds_factors = variation_.is_for_gpu,
              .donated = variation_.donated,
              .returned = is_function ? std::span<const Declaration>() : std::span(scope.body.outputs),
              .inputs = {},
              .attributes = {}};
    call.add_attribute = [this](const Attribute& attribute) {
      return add(attribute.tensor ? *attribute.tensor
                                  : lists_.try_emplace(&attribute, as_vector(attribute)).first->second);
    };
    call.import_graph = [&](const Body& body, const Items& arguments) {
      return import_nested({body, &scope, scope.opsets, scope.attributes, scope.depth}, arguments);
    };
    call.demand = [this](std::set<int> nodes, std::set<int> sizes) {
      demand(std::move(nodes), std::move(sizes));
    };
    call.producer = [&](size_t position, std::string_view type) -> std::optional<Call> {
      const auto found = scope.producers.find(operation.inputs.at(position));
      if (found == scope.producers.end() || found->second->full_type() != type ||
          model_.function_of(*found->second) != nullptr)
        return std::nullopt;
      return call_of(scope, *found->second);
    };
    const bool dequantizes = operation.type == "DequantizeLinear" || operation.type == "GatherBlockQuantized";
    for (const std::string& name : operation.inputs) call.inputs.push_back(named(scope, name, dequantizes));
    for (const auto& [name, attribute] : operation.attributes) {
      if (attribute.reference.empty() && !name.empty()) call.attributes[name] = &attribute;
      if (!attribute.reference.empty() && scope.attributes.contains(attribute.reference))
        call.attributes[name] = scope.attributes.at(attribute.reference);
    }
    return call;
  }

  void translate(Scope& scope, const Operation& operation) {
    require<Unsupported>(++translations_ <= most_translations && graph_.nodes.size() <= most_nodes,
                         "the model is too large once its functions and nested loops are expanded");
    Call call = call_of(scope, operation);
    Items results;
    if (const LocalFunction* function = model_.function_of(operation)) {
      for (const auto& [name, attribute] : function->defaults) call.attributes.emplace(name, &attribute);
      results = import_nested({function->body, nullptr, function->opsets, call.attributes, scope.depth},
                              call.inputs);
    } else {
      results = translations().at(operation.full_type())(call);
    }
    for (size_t i = 0; i < operation.outputs.size(); ++i) {
      if (i < results.size()) {
        if (auto* tensor = std::get_if<Value>(&results[i])) *tensor = flow.with_short_sizes(*tensor);
        scope.items[operation.outputs[i]] = results[i];
        scope.producers[operation.outputs[i]] = &operation;
      } else {
        scope.not_implemented.insert(operation.outputs[i]);
      }
    }
  }

  /// Follows them back to the model's inputs, unless a result of the flow or a large input lies on the way.
  void demand(std::set<int> nodes, std::set<int> sizes) {
    Demands more = demands_;
    for (std::set<int> seen; !nodes.empty() || !sizes.empty();) {
      for (const int size : std::exchange(sizes, {})) {
        if (size < input_size_count_) {
          more.sizes.insert(graph_.sizes[size].name);
        } else if (const std::optional<int> source = flow.source_of(size)) {
          nodes.insert(*source);
        } else {
          return;
        }
      }
      for (const int id : std::exchange(nodes, {})) {
        const Node& node = graph_.nodes[id];
        if (!seen.insert(id).second) continue;
        if (node.kind == NodeKind::input) {
          if (node.number >= input_count_ || !is_small(node.dtype, range_of(product(node.shape)).min)) return;
          more.values.insert(node.name);
          continue;
        }
        sizes.merge(sizes_in(node));
        for (const Scalar& access : loads_in(node.body)) nodes.insert(access->tensor);
      }
    }
    demands_ = more;
  }

  const Model& model_;
  Files& files_;
  Demands& demands_;
  const Variation& variation_;
  Graph& graph_;
  Imported& result_;
  std::map<const Tensor*, Value> tensors_;
  std::map<const Attribute*, Tensor> lists_;
  std::map<int, Value> unrounded_;
  int input_count_ = 0;
  int input_size_count_ = 0;
  int64_t translations_ = 0;
};

}  // namespace

void Source::read(std::string_view bytes, const ImportOptions& options) {
  within(name_, [&] {
    while_unchanged(files_.all(), [&] { model_ = read_model(bytes); });
    arrange(model_);
    const SupportCheck check(model_);
    open_external_data(model_.graph, files_);
    for (const auto& [key, function] : model_.functions) {
      open_external_data(function.body, files_);
      open_external_data(function.defaults, files_);
    }
  });
  set_options(options);
}

void Source::set_options(const ImportOptions& options) {
  inputs_ = within(name_, [&] { return std::make_unique<Inputs>(model_.graph, options); });
  demands_ = {};
}

void Source::set_seed(int64_t seed) {
  add_seeds(model_.graph, seed);
  for (auto& [key, function] : model_.functions) add_seeds(function.body, seed);
}

std::unique_ptr<Source> Source::from_file(const std::string& path, const ImportOptions& options) {
  auto source = std::make_unique<Source>();
  source->name_ = path;
  source->read(source->files_.open_model(path), options);
  source->files_.release();
  return source;
}

std::unique_ptr<Source> Source::from_bytes(std::string_view bytes, const ImportOptions& options,
                                           const std::map<std::string, std::string>& paths) {
  auto source = std::make_unique<Source>();
  source->name_ = "ONNX model";
  for (const auto& [location, path] : paths) source->files_.place(location, path);
  source->read(bytes, options);
  return source;
}

std::optional<Imported> Source::import(std::span<const Argument> call, const Variation& variation) {
  const FloatMode mode;        // constants are folded
  Demands demands = demands_;  // which a call that fails must leave as they were
  Variation tried = variation;
  std::exception_ptr first_failure;
  std::optional<Imported> result;
  for (int wrong_guesses = 0; !result && (!call.empty() || inputs_->are_settled(demands));) {
    if (!call.empty())
      inputs_->variant_of(call, demands, tried.fixed);  // it refuses a demand that is too large
    Importer importer(model_, files_, demands, tried, result.emplace());
    const Demands before = demands;
    try {
      within(name_, [&] { importer.run(*inputs_, call); });
    } catch (const Error&) {
      result.reset();
      if (demands != before) continue;  // it failed for want of a constant, which the next round has
      if (!first_failure) {
        first_failure = std::current_exception();
        refused_output_ = importer.latest_output;
      }
      if (!importer.flow.guesses.empty() && ++wrong_guesses <= most_wrong_guesses) {
        tried.refuted.insert(importer.flow.guesses.back());
        continue;
      }
      if (!call.empty() || !inputs_->share_names() || demands.unties_all)
        std::rethrow_exception(first_failure);
      demands.unties_all = true;  // the model may need two sizes of one name to differ
      tried = variation;
      wrong_guesses = 0;
    }
  }
  demands_ = demands;
  return result;
}

std::vector<std::string> operator_names() {
  std::vector<std::string> names;
  for (const auto& [name, translation] : translations()) names.push_back(name);
  return names;
}

}  // namespace strop::onnx
