#include <fmt/core.h>

#include <map>
#include <span>

#include "base/text.h"
#include "ir/text.h"

namespace strop {
namespace {

std::string show_number(Number value, DType dtype) {
  if (dtype == DType::float64) return fmt::format("{}", value.real);
  return is_float(dtype) ? fmt::format("{}", static_cast<float>(value.real)) : std::to_string(value.integer);
}

class ScalarPrinter {
 public:
  explicit ScalarPrinter(const std::vector<Scalar>& roots) {
    for (const Scalar& root : roots) count(root);
  }

  std::string show(const Scalar& x) {
    const bool leaf = x->op == Op::literal || x->op == Op::accumulator;
    if (leaf || uses_.at(x->digest) == 1) return spell(x);
    const auto [entry, first] = names_.try_emplace(x->digest, length(names_));
    const std::string name = fmt::format("${}", entry->second);
    return first ? name + " = " + spell(x) : name;
  }

 private:
  void count(const Scalar& x) {
    if (++uses_[x->digest] > 1) return;
    for (const Scalar& operand : x->operands) count(operand);
  }

  std::string spell(const Scalar& x) {
    const auto operands = [&] {
      return join(std::span(x->operands).subspan(x->limits.size()), [&](const Scalar& y) { return show(y); });
    };
    const auto lookup = [&](int i) { return show(x->operands[i]) + " < " + to_string(x->limits[i]); };
    const auto place = [&] {
      return bracketed(x->indices) +
             (x->limits.empty() ? "" : "{" + join(first_integers(length(x->limits)), lookup) + "}");
    };
    switch (x->op) {
      case Op::literal: return fmt::format("{}({})", name_of(x->dtype), show_number(x->value, x->dtype));
      case Op::accumulator: return "acc";
      case Op::index: return fmt::format("index({})", to_string(x->indices[0]));
      case Op::when: return fmt::format("when({}, {})", bracketed(x->indices), operands());
      case Op::cast: return fmt::format("cast({}, {})", name_of(x->dtype), operands());
      case Op::call: return fmt::format("call({}, {})", function_of(x), operands());
      case Op::load: return fmt::format("%{}{}", x->tensor, place());
      case Op::update:
      case Op::iterate: {
        const std::string first = place();  // before the operands, which may use its names
        return fmt::format("{}{}({})", name_of(x->op), first, operands());
      }
      default: return fmt::format("{}({})", name_of(x->op), operands());
    }
  }

  std::map<Digest, int> uses_;
  std::map<Digest, int> names_;
};

std::string show_node(const Node& node) {
  std::string text(name_of(node.kind));
  if (!node.body && node.kind != NodeKind::constant) text += fmt::format(" {}", node.number);
  if (!node.name.empty()) text += " " + in_quotes(node.name);
  text += fmt::format(" {}{}", name_of(node.dtype), bracketed(node.shape));
  if (node.kind == NodeKind::input) text += " order " + bracketed(node.order);
  if (node.is_row_major) text += " row_major";
  if (node.kind == NodeKind::constant) {
    text += " {" + join(node.values, [&](Number value) { return show_number(value, node.dtype); }) + "}";
  }
  if (node.combines()) text += fmt::format(" {} over {}", name_of(node.combine), bracketed(node.reduced));
  return node.body ? text + " = " + to_string(node.body) : text;
}

}  // namespace

std::string_view name_of(NodeKind kind) {
  constexpr std::array names{"input",    "weight", "constant", "carried", "view",   "map", "reduce",
                             "contract", "scan",   "sort",     "scatter", "concat", "loop"};
  return names.at(static_cast<size_t>(kind));
}

std::vector<std::string> to_strings(const std::vector<Scalar>& expressions) {
  ScalarPrinter printer(expressions);
  std::vector<std::string> texts;
  texts.reserve(expressions.size());
  for (const Scalar& x : expressions) texts.push_back(printer.show(x));
  return texts;
}

std::string to_string(const Scalar& x) { return to_strings({x}).front(); }

std::string to_string(const Graph& graph) {
  std::string text;
  for (const auto& [variable, name] : graph.sizes) {
    text += fmt::format("size {} {} from {} to {} hint {}\n", to_string(variable), in_quotes(name),
                        variable.min, variable.extent.constant() - 1, variable.hint);
  }
  for (const Check& check : graph.checks) {
    text += fmt::format("check {} {}\n", to_string(check.margin), in_quotes(check.message));
  }
  for (size_t id = 0; id < graph.nodes.size(); ++id) {
    text += fmt::format("%{} = {}\n", id, show_node(graph.nodes[id]));
  }
  for (const Output& output : graph.outputs) {
    text +=
        fmt::format("output {} %{} order {}\n", in_quotes(output.name), output.node, bracketed(output.order));
  }
  return text;
}

}  // namespace strop
