#include <cmath>

#include "import/control/suppression.h"
#include "import/onnx/call.h"

// Operators on boxes.

namespace strop::onnx {
namespace {

using namespace ops;

Value boxes_in(const Call& c, size_t position, int rank, int64_t width) {
  const Value boxes = c.input(position, rank);
  unify(c.graph, boxes.size(-1), width, fmt::format("a box needs {} numbers", width));
  return boxes;
}

Value aligned_regions(const Call& c) {
  const Regions regions{c.input(2, 1),
                        boxes_in(c, 1, 2, 4) * c.real("spatial_scale", 1),
                        {c.count("output_height", 1), c.count("output_width", 1)}};
  const bool half_pixel = c.opset >= 16 && c.choice("coordinate_transformation_mode",
                                                    {"half_pixel", "output_half_pixel"}) == "half_pixel";
  return roi_align(c.input(0, 4), regions,
                   {c.integer("sampling_ratio", 0), half_pixel, c.choice("mode", {"avg", "max"}) == "max"},
                   c.size_reader());
}

Value pooled_regions(const Call& c) {
  const Value rows = boxes_in(c, 1, 2, 5);
  const Regions regions{cast(select(rows, 1, 0), DType::int64),
                        slice(rows, 1, 1, 5, 1) * c.real("spatial_scale", 1),
                        c.required_sizes("pooled_shape")};
  return roi_max_pool(c.input(0, 4), regions, c.size_reader());
}

Value suppressed(const Call& c) {
  Value boxes = cast(boxes_in(c, 0, 3, 4), DType::float32);
  const Value scores = cast(c.input(1, 3), DType::float32);
  unify(c.graph, boxes.size(0), scores.size(0), "the boxes and scores are for different batches");
  unify(c.graph, boxes.size(1), scores.size(2), "it needs a score for each box");
  if (c.flag("center_point_box")) {
    const std::vector<Value> halves = split(boxes, 2, {2, 2});
    boxes = concat({halves[0] - halves[1] * 0.5, halves[0] + halves[1] * 0.5}, 2);
  }
  const auto limit = [&](size_t position, DType dtype, double absent) {
    return c.has_input(position) ? cast(c.single(position), dtype)
                                 : full(c.graph, {}, literal(dtype, absent));
  };
  return control::suppress_boxes(
      c.flow, boxes, scores,
      {limit(2, DType::int64, 0), limit(3, DType::float32, 0), limit(4, DType::float32, -HUGE_VAL)});
}

}  // namespace

void add_detection(Table& t) {
  t["RoiAlign"] = in_float32(aligned_regions);
  t["MaxRoiPool"] = in_float32(pooled_regions);
  t["NonMaxSuppression"] = suppressed;
}

}  // namespace strop::onnx
