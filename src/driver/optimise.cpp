#include "driver/optimise.h"

#include "base/error.h"
#include "base/files.h"
#include "ir/text.h"
#include "ir/verify.h"
#include "passes/passes.h"
#include "runtime/float_mode.h"

namespace strop {
namespace {

/// A graph on its way through the passes.
class Passes {
 public:
  explicit Passes(const Graph& start) : graph(remove_dead_nodes(start)) { dump("import"); }

  void run(std::string_view name, const std::function<Graph(const Graph&)>& pass) {
    graph = remove_dead_nodes(pass(graph));  // dead readers would count as readers in the next pass
    verify(graph);
    dump(name);
  }

  void simplify(int opt_level, Scales scales) {
    run("fold_constants", fold_constants);
    run("merge_duplicates", merge_duplicates);
    // These look at nodes as the operators made them, so they come before inlining.
    if (opt_level >= 1) run("absorb_reshapes", absorb_reshapes);
    if (opt_level >= 2 && scales == Scales::folded) run("fold_affine_maps", fold_affine_maps);
  }

  Graph graph;

 private:
  void dump(std::string_view pass) {
    if (!is_set("STROP_DUMP_IR")) return;
    const std::string before = std::exchange(text_, to_string(graph));
    if (text_ != before) fmt::print(stderr, "# after {}\n{}\n", pass, text_);
  }

  FloatMode mode_;    // constants must fold alike for compilation, tuning and calibration
  std::string text_;  // as it was last printed
};

bool is_narrow(const Node& node) { return size_of(node.dtype) <= 2 && node.dtype != DType::boolean; }

}  // namespace

Graph simplify(const Graph& graph, int opt_level) {
  Passes passes(graph);
  passes.simplify(opt_level, Scales::folded);
  return std::move(passes.graph);
}

Graph optimise(const Graph& graph, int opt_level, const Target& target, const Lowering& lowering,
               Scales scales) {
  require(opt_level >= 0 && opt_level <= 3, "opt_level must be from 0 to 3, not {}", opt_level);
  Passes passes(graph);
  passes.simplify(opt_level, scales);
  const bool lowers = lowering.precision != Precision::own;
  if (lowers) {
    passes.run("lower_precision",
               [&](const Graph& before) { return lower_precision(before, lowering, target); });
    passes.run("fold_constants", fold_constants);
    passes.run("merge_duplicates", merge_duplicates);
  }
  const bool has_narrow_types = lowers || std::ranges::any_of(passes.graph.nodes, is_narrow);
  if (has_narrow_types) {
    passes.run("narrow_products", [&](const Graph& before) { return narrow_products(before, target); });
    passes.run("merge_duplicates", merge_duplicates);
  }
  // These two come after merging, which may make two outputs or two parts one node.
  passes.run("own_outputs", own_outputs);
  passes.run("place_parts", place_parts);
  passes.run("inline_nodes", [&](const Graph& before) {
    return inline_nodes(before, opt_level >= 1 ? Inline::maps : Inline::views);
  });
  if (opt_level >= 1) passes.run("shrink_to_uses", shrink_to_uses);
  if (has_narrow_types && opt_level >= 2) passes.run("merge_scales", merge_scales);
  return std::move(passes.graph);
}

}  // namespace strop
