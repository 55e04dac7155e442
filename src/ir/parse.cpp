#include <map>

#include "ir/scanner.h"
#include "ir/text.h"
#include "ir/verify.h"

namespace strop {
namespace {

/// Parsing recurses, and so do most walks over expressions.
constexpr int deepest_expression = 1000;
/// Products of sums are multiplied out, so a short line could ask for more terms than memory holds.
constexpr size_t most_terms = 1000;
constexpr int most_ports = 1'000'000;

/// Parses one statement into the graph.
class LineParser {
 public:
  LineParser(Graph& graph, std::string_view line) : graph_(graph), in_(line) {}

  void statement() {
    if (in_.accept("size")) {
      size();
    } else if (in_.accept("check")) {
      const Sym margin = sum();
      graph_.checks.push_back({margin, in_.quoted()});
    } else if (in_.accept("output")) {
      Output output{in_.quoted(), tensor(), {}};
      output.order = order(graph_.nodes[output.node].rank());
      graph_.outputs.push_back(std::move(output));
    } else if (in_.peek() != '\0') {
      node();
    }
    if (in_.peek() != '\0') in_.complain("the end of the line");
  }

 private:
  template <class Parse>
  auto nested(Parse parse) {
    require(++depth_ <= deepest_expression, "an expression is nested more than {} deep", deepest_expression);
    auto result = parse();
    --depth_;
    return result;
  }

  int64_t number_after(std::string_view keyword) {
    in_.expect(keyword);
    return in_.number<int64_t>();
  }

  void size() {
    require(number_after("s") == length(graph_.sizes), "sizes are numbered in order from s0");
    const std::string name = in_.quoted();
    const int64_t least = number_after("from");
    const int64_t most = number_after("to");
    graph_.add_size(name, least, most, number_after("hint"));
  }

  void node() {
    require(number_after("%") == length(graph_.nodes), "nodes are numbered in order from %0");
    in_.expect("=");
    node_.kind = kind();
    if (node_.kind == NodeKind::input || node_.kind == NodeKind::weight) {
      node_.number = in_.number<int>();
      require(node_.number >= 0 && node_.number < most_ports, "its number must be from 0 to {}",
              most_ports - 1);
      int& count = node_.kind == NodeKind::input ? graph_.input_count : graph_.weight_count;
      count = std::max(count, node_.number + 1);
    }
    if (node_.kind == NodeKind::carried) node_.number = in_.number<int>();
    if (in_.peek() == '"') node_.name = in_.quoted();
    node_.dtype = dtype();
    node_.shape = indices();
    require(node_.rank() <= most_axes, "a tensor has {} axes, and the limit is {}", node_.rank(), most_axes);
    if (node_.kind == NodeKind::input) node_.order = order(node_.rank());
    node_.is_row_major = node_.is_map() && in_.peek() == 'r';
    if (node_.is_row_major) in_.expect("row_major");
    if (node_.kind == NodeKind::constant)
      in_.list("{}", [&] { node_.values.push_back(number(node_.dtype)); });
    if (node_.combines()) {
      node_.combine = operation(in_.word());
      in_.expect("over");
      node_.reduced = indices();
    }
    if (node_.kind >= NodeKind::view) {
      in_.expect("=");
      node_.body = scalar();
    }
    graph_.nodes.push_back(node_);
  }

  NodeKind kind() {
    for (int i = 0; i <= static_cast<int>(NodeKind::loop); ++i) {
      if (in_.accept(name_of(static_cast<NodeKind>(i)))) return static_cast<NodeKind>(i);
    }
    in_.complain("a kind of node");
  }

  DType dtype() {
    const std::string_view name = in_.word();
    if (const auto found = dtype_named(name)) return *found;
    fail("unknown type '{}'", name);
  }

  static Op operation(std::string_view name) {
    if (const auto found = op_named(name)) return *found;
    fail("unknown operation '{}'", name);
  }

  Number number(DType type) {
    if (type == DType::float64) return {.real = in_.number<double>()};
    return is_float(type) ? Number{.real = in_.number<float>()} : Number{.integer = in_.number<int64_t>()};
  }

  int tensor() {
    const int64_t id = number_after("%");
    require(id >= 0 && id < length(graph_.nodes), "%{} is not defined yet", id);
    return static_cast<int>(id);
  }

  std::vector<int> order(int rank) {
    if (!in_.accept("order")) return first_integers(rank);
    std::vector<int> axes;
    in_.list("[]", [&] { axes.push_back(in_.number<int>()); });
    return axes;
  }

  std::vector<Sym> indices() {
    std::vector<Sym> result;
    in_.list("[]", [&] { result.push_back(sum()); });
    return result;
  }

  Sym sum() {
    Sym result = term();
    while (in_.accept("+") || in_.peek() == '-') result = result + term();  // a term takes its own minus
    return result;
  }

  Sym term() {
    if (in_.accept("-")) return -nested([&] { return term(); });
    Sym result = factor();
    for (;;) {
      if (in_.accept("*")) {
        const Sym other = factor();
        require((result.terms().size() + 1) * (other.terms().size() + 1) <= most_terms,
                "a product has more than {} terms", most_terms);
        result = result * other;
      } else if (in_.accept("/")) {
        result = result / factor();
      } else if (in_.accept("%")) {
        result = result % factor();
      } else {
        return result;
      }
    }
  }

  Sym factor() {
    if (std::isdigit(static_cast<unsigned char>(in_.peek())) != 0) return in_.number<int64_t>();
    if (in_.accept("min")) {
      const std::vector<Sym> pair = in_parentheses(2);
      return min(pair[0], pair[1]);
    }
    if (in_.accept("max")) {
      const std::vector<Sym> pair = in_parentheses(2);
      return max(pair[0], pair[1]);
    }
    return in_.peek() == '(' ? in_parentheses(1)[0] : variable();
  }

  std::vector<Sym> in_parentheses(size_t count) {
    std::vector<Sym> operands;
    in_.list("()", [&] { operands.push_back(nested([&] { return sum(); })); });
    require(operands.size() == count, "wrong number of operands in an index");
    return operands;
  }

  Sym variable() {
    const auto pick = [&](const std::vector<Var>& known) {
      const auto id = in_.number<size_t>();
      require(id < known.size(), "there is no variable {} of this kind", id);
      return known[id];
    };
    if (in_.accept("i")) return pick(axes_of(node_));
    if (in_.accept("r")) return pick(reduce_axes_of(node_));
    if (in_.accept("d")) return lookup_var(in_.number<int>(), largest_size);  // `place` sets the true limit
    std::vector<Var> sizes;
    sizes.reserve(graph_.sizes.size());
    for (const Size& known : graph_.sizes) sizes.push_back(known.variable);
    if (in_.accept("s")) return pick(sizes);
    in_.complain("an index");
  }

  Scalar access() {
    ScalarNode result{.op = Op::load, .tensor = tensor()};
    result.dtype = graph_.nodes[result.tensor].dtype;
    place(result);
    return Scalar(result);
  }

  /// An update or iterate.
  Scalar node_body(Op op) {
    ScalarNode result{.op = op};
    place(result);
    in_.list("()", [&] { result.dtype = result.operands.emplace_back(scalar())->dtype; });
    return Scalar(result);
  }

  /// The indices of a load or update, and then any lookups with their limits: `[d0, i1]{%0[i0] < 100}`.
  void place(ScalarNode& result) {
    result.indices = indices();
    if (in_.peek() != '{') return;
    in_.list("{}", [&] {
      result.operands.push_back(scalar());
      in_.expect("<");
      result.limits.push_back(sum());
    });
    const std::vector<Var> lookups = variables(VarKind::lookup, result.limits);
    for (Sym& index : result.indices) index = substitute(index, pair_up(lookups, as_indices(lookups)));
  }

  Scalar scalar() {
    return nested([&] { return any_scalar(); });
  }

  Scalar any_scalar() {
    if (in_.peek() == '%') return access();
    if (in_.accept("$")) {
      const int name = in_.number<int>();
      if (in_.accept("=")) named_[name] = scalar();
      require(named_.contains(name), "${} is not defined yet", name);
      return named_[name];
    }
    const std::string_view name = in_.word();
    if (name == "update" || name == "iterate") return node_body(operation(name));
    in_.expect("(");
    const std::optional<DType> type = dtype_named(name);
    Scalar result = type ? literal(*type, number(*type)) : call(operation(name));
    in_.expect(")");
    return result;
  }

  /// What stands between the parentheses of an operation. Those up to `cast` begin with something that is no
  /// operand.
  Scalar call(Op op) {
    if (op == Op::index) return index_value(sum());
    const DType target = op == Op::cast ? dtype() : DType::float32;
    const std::vector<Sym> conditions = op == Op::when ? indices() : std::vector<Sym>();
    const std::string_view function = op == Op::call ? in_.word() : "";
    std::vector<Scalar> operands;
    if (op > Op::cast) operands.push_back(scalar());
    while (in_.accept(",")) operands.push_back(scalar());
    if (op == Op::call) return strop::call(function, operands);
    if (op == Op::cast && operands.size() == 1) return cast(operands[0], target);
    if (op == Op::when && operands.size() == 2) return when(conditions, operands[0], operands[1]);
    return apply(op, operands);
  }

  Graph& graph_;
  Scanner in_;
  Node node_;
  int depth_ = 0;
  std::map<int, Scalar> named_;
};

}  // namespace

Graph parse_graph(std::string_view text) {
  Graph graph;
  if (constexpr std::string_view mark = "\xEF\xBB\xBF"; text.starts_with(mark))
    text.remove_prefix(mark.size());
  for (int line = 1; !text.empty(); ++line) {
    const size_t end = std::min(text.find('\n'), text.size());
    try {
      LineParser(graph, text.substr(0, end)).statement();
    } catch (const Error& error) {
      fail("line {}: {}", line, error.what());
    }
    text.remove_prefix(std::min(end + 1, text.size()));
  }
  verify(graph);
  return graph;
}

}  // namespace strop
