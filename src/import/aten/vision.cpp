#include <cmath>

#include "import/aten/table.h"
#include "import/control/suppression.h"

// torchvision's operators.

namespace strop::aten {
namespace {

using namespace ops;

Regions regions_of(const Call& c) {
  const Value rows = c.wide("rois");
  return {cast(select(rows, 1, 0), DType::int64),
          slice(rows, 1, 1, 5, 1) * c.real("spatial_scale"),
          {c.size("pooled_height"), c.size("pooled_width")}};
}

Value aligned_regions(const Call& c) {
  return roi_align(c.wide("input"), regions_of(c), {c.integer("sampling_ratio"), c.flag("aligned")},
                   c.size_reader());
}

Value deformed(const Call& c) {
  const auto pair = [&](const std::string& name) { return Shape{c.size(name + "_h"), c.size(name + "_w")}; };
  const Value weight = c.wide("weight");
  const Window window{
      {weight.size(2), weight.size(3)}, pair("stride"), pair("dilation"), pair("pad"), pair("pad")};
  return deformed_convolution(
      c.wide("input"), weight, c.wide("bias"), window, c.integer("groups"),
      {c.wide("offset"), c.flag("use_mask") ? std::optional(c.wide("mask")) : std::nullopt,
       c.integer("offset_groups")});
}

/// The boxes are sorted first, since the action would drop some scores, and would turn a reversed box round.
Value suppressed(const Call& c) {
  const double threshold = c.real("iou_threshold");
  require<Unsupported>(c.tensor("dets").dtype() == DType::float32 && threshold >= 0,
                       "only float32 boxes, and a threshold that is not negative, are implemented");
  const Value scores = c.tensor("scores");
  const Value order = sorted_positions(scores, 0, scores.size(0), Direction::descending);
  const std::vector<Value> corners = split(take(c.tensor("dets"), 0, {order}, Negative::is_error), 1, {2, 2});
  const Value boxes = unsqueeze(concat({corners[0], maximum(corners[0], corners[1])}, 1), {0});
  const auto nearest = static_cast<float>(threshold);  // torchvision compares in float64
  const float below = nearest > threshold ? std::nextafter(nearest, 0.0F) : nearest;
  const Value kept = control::suppress_boxes(
      c.flow, boxes, full(c.graph, {1, 1, scores.size(0)}, real_number(1)),
      {whole(boxes, scores.size(0)), number_like(boxes, below), number_like(boxes, 0)});
  return take(order, 0, {select(kept, 1, 2)}, Negative::is_error);
}

}  // namespace

void add_vision(Table& t) {
  add(t, {"torchvision.roi_align.default"}, aligned_regions);
  add(t, {"torchvision.roi_pool.default"},
      [](const Call& c) { return roi_max_pool(c.wide("input"), regions_of(c), c.size_reader()); });
  add(t, {"torchvision.deform_conv2d.default"}, deformed);
  add(t, {"torchvision.nms.default"}, suppressed);
}

}  // namespace strop::aten
