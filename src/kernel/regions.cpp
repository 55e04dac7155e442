#include "kernel/regions.h"

#include "kernel/contraction.h"

namespace strop {
namespace {

LinearIndex as_linear(const Sym& index, int axes) {
  LinearIndex linear{
      .strides = std::vector<int64_t>(axes), .low = index.constant(), .high = index.constant()};
  std::vector<Var> seen;
  visit_variables(index, [&](const Var& variable) {
    if (contains(seen, variable)) return;
    seen.push_back(variable);
    const Sym stride = stride_of(index, variable).value_or(0);
    const bool is_even = stride.is_constant() && stride != 0;
    if (variable.kind == VarKind::axis && variable.id < axes) {
      linear.strides[variable.id] = is_even ? stride.constant() : 1;
      linear.is_linear = linear.is_linear && is_even;
    } else if (is_even && variable.extent.is_constant() && variable.kind != VarKind::size) {
      const int64_t reach = stride.constant() * (variable.extent.constant() - 1);
      (reach < 0 ? linear.low : linear.high) += reach;
    } else {
      linear.is_linear = false;
    }
  });
  return linear;
}

void merge(LinearIndex& all, const LinearIndex& other) {
  all.is_linear = all.is_linear && other.is_linear && all.strides == other.strides;
  all.low = std::min(all.low, other.low);
  all.high = std::max(all.high, other.high);
  for (size_t i = 0; i < all.strides.size(); ++i) {
    if (all.strides[i] == 0) all.strides[i] = other.strides[i];
  }
}

Box whole_box(const Shape& extents) {
  Box box;
  for (const Sym& extent : extents) box.push_back({0, extent});
  return box;
}

/// What an index reaches of a dimension of this size, while the axes run over `box`. A span that would hang
/// over an end is moved inwards, so that every tile has the same extents.
std::optional<Span> reach_of(const LinearIndex& index, const Sym& size, const Box& box, const Shape& whole) {
  Sym start = index.low;
  Sym extent = index.high - index.low + 1;
  int used = 0;
  int cut = -1;
  for (int axis = 0; axis < length(box); ++axis) {
    const int64_t stride = index.strides[axis];
    if (stride == 0) continue;
    ++used;
    if (box[axis].is_cut) cut = axis;
    start = start + stride * (stride > 0 ? box[axis].start : box[axis].start + box[axis].extent - 1);
    extent = extent + std::abs(stride) * (box[axis].extent - 1);
  }
  if (cut < 0) return Span{0, size};
  if (!index.is_linear || !extent.is_constant()) return std::nullopt;
  if (never_negative(extent - size)) return Span{0, size};
  if (!never_negative(size - extent)) return std::nullopt;
  const int64_t stride = index.strides[cut];
  const bool partitions = used == 1 && box[cut].partitions && index.low == 0 &&
                          extent == stride * box[cut].extent && size == stride * whole[cut];
  return Span{partitions ? start : max(min(start, size - extent), 0), extent, true, partitions};
}

/// The grid, and the last group's region.
std::optional<Tiles> cut_into_tiles(const AccessPattern& last, const TileFusion& fusion, Which which) {
  const int rank = length(last.order);
  const bool has_slab = fusion.slab != 0;
  if (fusion.band < 1 || fusion.band_axis < 0 || fusion.slab < 0 ||
      fusion.band_axis >= rank - (has_slab ? 1 : 0) || (has_slab && last.group->works_by_rows()))
    return std::nullopt;
  Tiles tiles;
  Box box = whole_box(last.extents);
  const auto cut = [&](int axis, int64_t size) {
    const Sym& whole = last.extents[axis];
    if (never_negative(size - whole)) return true;
    const bool divides = whole % size == 0;
    if (!divides && (!whole.is_constant() || tiles.is_new)) return false;
    const Var& tile =
        tiles.axes.emplace_back(Var{VarKind::work_item, length(tiles.axes), ceil_div(whole, size)});
    const Sym nominal = which == Which::any ? size * tile : 0;
    box[axis] = {divides ? nominal : min(nominal, whole - size), size, true, divides};
    if (!divides) tiles.is_new = Sym(Var{VarKind::axis, axis, whole}) - nominal;
    return true;
  };
  for (int place = 0; place <= fusion.band_axis; ++place) {
    if (!cut(last.order[place], place == fusion.band_axis ? fusion.band : 1)) return std::nullopt;
  }
  if (has_slab && !cut(last.order.back(), fusion.slab)) return std::nullopt;
  tiles.regions = {{box, {}}};
  return tiles;
}

/// The region of a producer whose result `reader` needs for its own region.
std::optional<Region> region_for(const AccessPattern& producer, const AccessPattern& reader, const Box& box) {
  const GroupTensor& result = producer.group->tensors[producer.group->result()];
  const std::vector<LinearIndex>& indices = reader.reads.at(result.node);
  Region region{whole_box(producer.extents), {}};
  for (int dimension = 0; dimension < length(indices); ++dimension) {
    const std::optional<Span> span =
        reach_of(indices[dimension], result.shape[dimension], box, reader.extents);
    if (!span || !span->extent.is_constant() || (span->is_cut && producer.written[dimension] < 0))
      return std::nullopt;
    if (span->is_cut) region.axes[producer.written[dimension]] = *span;
    region.result.push_back(*span);
  }
  return region;
}

/// A sibling, as the key's projection is of the query's, takes the same region as the last group.
std::optional<Region> region_beside(const AccessPattern& sibling, const AccessPattern& last, const Box& box) {
  const Shape& shape = sibling.group->tensors[sibling.group->result()].shape;
  Region region{box, {}};
  for (size_t i = 0; i < shape.size() && sibling.extents == last.extents; ++i) {
    if (sibling.written[i] < 0 && shape[i] != 1) return std::nullopt;
    region.result.push_back(shape[i] == 1 ? Span{0, 1} : box[sibling.written[i]]);
  }
  return sibling.extents == last.extents ? std::optional(region) : std::nullopt;
}

bool is_covered_once(const Region& region, const Shape& shape, const Sym& tiles) {
  Sym pieces = 1;
  for (size_t i = 0; i < shape.size(); ++i) pieces = pieces * (shape[i] / region.result[i].extent);
  return std::ranges::all_of(region.result, &Span::partitions) && pieces == tiles;
}

}  // namespace

AccessPattern::AccessPattern(const Group& group) : group(&group) {
  const Stage& last = group.stages.back();
  const std::vector<Var> axes(last.axes.begin(), last.axes.end() - (group.works_by_rows() ? 1 : 0));
  extents = extents_of(axes);
  const std::vector<Sym>& indices = last.stores[0].indices;
  const Sym offset = offset_in(group.tensors[group.result()], indices);
  std::ranges::copy_if(first_integers(length(axes)), std::back_inserter(order),
                       [&](int i) { return extents[i] != 1; });
  std::ranges::stable_sort(order, std::greater(), [&](int i) { return typical_stride(offset, axes[i]); });
  for (const Sym& index : indices) {
    const auto axis =
        std::ranges::find_if(axes, [&](const Var& each) { return each.extent != 1 && index == each; });
    written.push_back(axis != axes.end() ? axis->id : -1);
  }
  for (const Stage& stage : group.stages) {
    for (const Scalar& access : loads_in(stage)) {
      const GroupTensor& tensor = group.tensors[access->tensor];
      if (tensor.role != GroupTensor::Role::read) continue;
      std::vector<LinearIndex>& all = reads[tensor.node];
      for (size_t i = 0; i < access->indices.size(); ++i) {
        const LinearIndex own = as_linear(access->indices[i], length(axes));
        i < all.size() ? merge(all[i], own) : all.push_back(own);
      }
    }
  }
}

/// A factor that is packed on each call would be packed again for each tile.
bool can_be_nested(const Group& group) {
  const auto is_plain = [&](const Stage& stage) {
    const std::optional<Contraction> sum = as_contraction(stage, group.constants());
    return stage.order == Order::at_end && stage.stores.size() == 1 && (!sum || sum->b_is_constant);
  };
  const auto has_elements = [](const GroupTensor& tensor) {
    return never_negative(product(tensor.shape) - 1);
  };
  return !group.prepares && group.step == in_no_loop && std::ranges::all_of(group.stages, is_plain) &&
         std::ranges::all_of(group.tensors, has_elements);
}

std::optional<Tiles> infer_regions(std::span<const AccessPattern> parts, const std::vector<bool>& is_stored,
                                   const TileFusion& fusion, Which which) {
  std::optional<Tiles> tiles = cut_into_tiles(parts.back(), fusion, which);
  const auto is_fixed = [](const Span& span) { return span.extent.is_constant(); };
  if (!tiles || !std::ranges::all_of(tiles->regions[0].axes, is_fixed)) return std::nullopt;
  std::vector<Region>& regions = tiles->regions;
  regions.insert(regions.begin(), parts.size() - 1, Region());
  for (int i = length(parts) - 2; i >= 0; --i) {
    const GroupTensor& result = parts[i].group->tensors[parts[i].group->result()];
    const auto reads_it = [&](const AccessPattern& part) { return part.reads.contains(result.node); };
    const auto readers = std::ranges::count_if(parts, reads_it);
    if (result.home.node != result.node || readers > 1 || (readers == 0 && !is_stored[i]))
      return std::nullopt;
    const auto reader = std::ranges::find_if(parts, reads_it);
    const std::optional<Region> region =
        readers == 0 ? region_beside(parts[i], parts.back(), regions.back().axes)
                     : region_for(parts[i], *reader, regions[reader - parts.begin()].axes);
    if (!region ||
        (is_stored[i] && !is_covered_once(*region, result.shape, product(extents_of(tiles->axes)))))
      return std::nullopt;
    regions[i] = *region;
  }
  return tiles;
}

}  // namespace strop
