#include "kernel/pipeline.h"

#include <ranges>

#include "base/error.h"
#include "kernel/algorithms.h"
#include "runtime/memory.h"

namespace strop {
namespace {

using Role = GroupTensor::Role;

const GroupTensor& result_of(const Group& group) { return group.tensors[group.result()]; }

/// Leaves each stage the box of its axes.
void restrict_to(Group& group, const Box& box) {
  for (Stage& stage : group.stages) {
    Substitution values;
    for (size_t i = 0; i < box.size(); ++i) {
      if (!box[i].is_cut) continue;
      const Var whole = stage.axes[i];
      stage.axes[i].extent = box[i].extent;
      values.emplace_back(whole, box[i].start + stage.axes[i]);
    }
    stage = substitute(std::move(stage), values);
  }
}

/// A home that has only this box of the tensor.
Home home_of(int node, const Box& box) {
  Home home{node, {}, {}};
  for (const Span& span : box) {
    home.shape.push_back(span.extent);
    home.start.push_back(-span.start);
  }
  return home;
}

/// Where a nested buffer lies among the pipeline's.
struct Placement {
  int buffer = 0;
  Sym offset = 0;
};

void relocate(Stage& stage, const std::vector<Placement>& placements) {
  change_expressions(stage, [&](const Scalar& x) {
    return transform(x, [&](ScalarNode node) {
      if (node.op != Op::load) return Scalar(std::move(node));
      node.indices[0] = node.indices[0] + placements[node.tensor].offset;
      node.tensor = placements[node.tensor].buffer;
      return Scalar(std::move(node));
    });
  });
  for (Store& store : stage.stores) {
    store.indices[0] = store.indices[0] + placements[store.buffer].offset;
    store.buffer = placements[store.buffer].buffer;
  }
}

/// The tiles' axes that the packing of weights depends on, as it does on a slab of channels.
std::vector<Var> axes_of_packing(const Implementation& nested, std::vector<Var> axes) {
  std::erase_if(axes, [&](const Var& axis) {
    return std::ranges::none_of(nested.kernels, [&](const Kernel& kernel) {
      return kernel.prepares &&
             std::ranges::any_of(kernel.stages, [&](const Stage& stage) { return uses(stage, axis); });
    });
  });
  return axes;
}

/// Adds the kernels of one group to the pipeline's `kernel`, as serial loops. What they pass to each other
/// becomes scratch. Those that prepare stay kernels, and pack the weights of each tile apart.
void nest(KernelBuilder& builder, const Group& group, Implementation nested, Kernel& kernel) {
  const std::vector<Var> packed_by = axes_of_packing(nested, kernel.parallel);
  std::set<int> of_packing;
  for (const Kernel& own : nested.kernels) {
    for (const int buffer : own.prepares ? arguments_of(own, nested.buffers) : std::vector<int>())
      of_packing.insert(buffer);
  }
  std::vector<Placement> placements;
  for (const auto& [storage, dtype, elements, is_constant] : nested.buffers) {
    if (storage == Storage::tensor) {
      placements.push_back({tensor_of_node(builder.group, group.tensors[placements.size()].node)});
    } else if (of_packing.contains(length(placements))) {
      const Sym pitch =
          ceil_div(elements * size_of(dtype), cache_line_bytes) * (cache_line_bytes / size_of(dtype));
      placements.push_back({builder.add_buffer(storage, pitch * product(extents_of(packed_by)), dtype),
                            pitch * flatten(as_indices(packed_by), extents_of(packed_by))});
    } else {
      placements.push_back({builder.add_buffer(Storage::scratch, elements, dtype)});
    }
  }
  for (Kernel& own : nested.kernels) {
    for (Stage& stage : own.stages) relocate(stage, placements);
    if (own.prepares) {
      own.parallel.insert(own.parallel.begin(), packed_by.begin(), packed_by.end());
      builder.add(std::move(own));
      continue;
    }
    for (const Var& axis : own.parallel | std::views::reverse) put_in_loop(own.stages, axis);
    put_in_loop(own.stages, builder.local(own.runs));  // which also keeps it out of its neighbours' loops
    kernel.stages.insert(kernel.stages.end(), own.stages.begin(), own.stages.end());
  }
}

}  // namespace

Group pipeline_of(std::vector<PipelinePart> parts, const std::vector<bool>& is_stored) {
  Group pipeline = parts.back().group;
  pipeline.layers.clear();
  for (size_t i = 0; i < parts.size(); ++i) {
    const Group& part = parts[i].group;
    for (const GroupTensor& tensor : part.tensors) {
      if (tensor_of_node(pipeline, tensor.node) < 0) pipeline.tensors.push_back(tensor);
    }
    const bool is_result = i + 1 == parts.size() || is_stored[i];
    pipeline.tensors[tensor_of_node(pipeline, result_of(part).node)].role =
        is_result ? Role::result : Role::internal;
    pipeline.layers = merged_layers(pipeline.layers, part.layers);
    pipeline.denormals = std::max(pipeline.denormals, part.denormals);
  }
  const std::string& first = parts.front().group.origin;
  const size_t last = pipeline.origin.rfind(origin_separator);
  pipeline.origin =
      joined_origins(first.substr(0, first.find(origin_separator)),
                     pipeline.origin.substr(last == std::string::npos ? 0 : last + origin_separator.size()));
  pipeline.parts = std::move(parts);
  return pipeline;
}

std::optional<TiledGroups> tiled_groups(const Group& pipeline, const TileFusion& fusion) {
  std::vector<AccessPattern> patterns;
  std::vector<bool> is_stored;
  for (const PipelinePart& part : pipeline.parts) {
    patterns.emplace_back(part.group);
    is_stored.push_back(pipeline.tensors[tensor_of_node(pipeline, result_of(part.group).node)].role ==
                        Role::result);
  }
  const std::optional<Tiles> tiles = infer_regions(patterns, is_stored, fusion, Which::any);
  if (!tiles) return std::nullopt;
  TiledGroups tiled{tiles->axes, {}};
  std::map<int, Home> homes;  // of the results in scratch
  for (size_t i = 0; i < patterns.size(); ++i) {
    Group& group = tiled.groups.emplace_back(pipeline.parts[i].group);
    const int node = result_of(group).node;
    if (!is_stored[i]) homes[node] = home_of(node, tiles->regions[i].result);
    for (GroupTensor& tensor : group.tensors) {
      if (homes.contains(tensor.node)) tensor.home = homes[tensor.node];
    }
    if (i + 1 == patterns.size() && tiles->is_new)
      group.stages.back().stores[0].conditions.push_back(*tiles->is_new);
    restrict_to(group, tiles->regions[i].axes);
  }
  return tiled;
}

void build_pipeline(KernelBuilder& builder) {
  const std::optional<TiledGroups> tiled = tiled_groups(builder.group, builder.schedule.fusion);
  if (!tiled) fail("these groups cannot be computed in such tiles");
  Target one_core = builder.target;
  one_core.threads = 1;
  Kernel kernel{.parallel = tiled->axes};
  for (size_t i = 0; i < tiled->groups.size(); ++i) {
    const Group& group = tiled->groups[i];
    const GroupTensor& result = result_of(group);
    const int number = tensor_of_node(builder.group, result.node);
    if (builder.group.tensors[number].role == Role::internal)
      builder.result.buffers[number] = {Storage::scratch, result.dtype, product(result.home.shape)};
    nest(builder, group, implement(group, builder.group.parts[i].schedule, one_core, length(tiled->axes)),
         kernel);
  }
  builder.add(std::move(kernel));
}

}  // namespace strop
