#include "ops/regions.h"

#include <cfloat>

#include <cmath>

#include "ops/indexing.h"
#include "ops/pointwise.h"
#include "ops/reduction.h"
#include "ops/rounding.h"
#include "ops/shape.h"

namespace strop::ops {
namespace {

/// The pixels that bins read along one side, as tables of [box, bin, tap].
struct Taps {
  Value pixel;
  Value weight;
};

enum class Edge : uint8_t { near, far };

/// For axis 0 the top or bottom of each box, and for axis 1 its left or right, as [box, 1, 1].
Value edge_of(const Regions& regions, int axis, Edge edge) {
  return unsqueeze(select(regions.boxes, 1, (edge == Edge::far ? 3 : 1) - axis), {1, 2});
}

Value counting_bins(const Regions& regions, int axis) {
  return unsqueeze(cast(counting(regions.boxes, regions.bins.at(axis)), regions.boxes.dtype()), {1});
}

/// The largest of the counts, as a size.
Sym greatest(Value counts, const ReadSize& read) {
  return read(relu(reduce(Op::max, cast(counts, DType::int64), all_axes(counts), KeepDims::no)),
              largest_size);
}

/// Each sample has two taps. The weights of a mean include its divisor.
Taps aligned_taps(Value x, const Regions& regions, int axis, const Alignment& alignment,
                  const ReadSize& read) {
  const auto real = [&](Value n) { return cast(n, x.dtype()); };
  const Value size = real(whole(x, x.size(2 + axis)));
  const Value start = edge_of(regions, axis, Edge::near) - (alignment.half_pixel ? 0.5 : 0);
  const Value extent = edge_of(regions, axis, Edge::far) - edge_of(regions, axis, Edge::near);
  const Value bin = (alignment.half_pixel ? extent : maximum(extent, number_like(x, 1))) /
                    real(whole(x, regions.bins.at(axis)));
  const Value samples = alignment.samples > 0 ? real(whole(x, alignment.samples)) : round(bin, Rounding::up);
  const Value tap = counting(x, 2 * (alignment.samples > 0 ? alignment.samples : greatest(samples, read)));
  const Value sample = real(tap / 2);
  const Value is_far = cast(tap & whole(x, 1), DType::boolean);

  const Value position =
      start + counting_bins(regions, axis) * bin + (minimum(sample, samples - 1) + 0.5) * bin / samples;
  const Value is_inside = less_equal(number_like(x, -1), position) & less_equal(position, size) &
                          less(number_like(x, 0), samples);
  const Value place = clamp(where(is_inside, position, 0), number_like(x, 0), size - 1);
  const Value near = round(place, Rounding::down);
  const Value weight = where(is_inside, where(is_far, place - near, near + 1 - place), 0);
  return {cast(minimum(near + real(is_far), size - 1), DType::int64),
          alignment.takes_maximum ? weight : where(less(sample, samples), weight / samples, 0)};
}

/// Combines `term` over the taps of each bin. Channels come last, so that vectors run along them and each
/// looks its pixel up once.
Value combined(Value x, const Regions& regions, Op combine, const Taps& down, const Taps& across,
               const std::function<Scalar(const Scalar& weight, const Scalar& element)>& term) {
  Graph& graph = *x.graph;
  const Sym count =
      unify(graph, regions.images.size(0), regions.boxes.size(0), "there must be one image for each box");
  graph.expect(max(min(x.size(0), min(x.size(2), x.size(3))) - 1, -count), "the images are empty");
  const Value pixels = stored_row_major(move_axis(x, 1, -1));
  const Value result =
      reduce(graph, combine, {count, regions.bins[0], regions.bins[1], x.size(1)},
             {down.pixel.size(2), across.pixel.size(2)}, [&](const Index& i, const Index& r) {
               const Index row{i[0], i[1], r[0]};
               const Index column{i[0], i[2], r[1]};
               return term(down.weight(row) * across.weight(column),
                           look_up(pixels, i, {0, 1, 2},
                                   {regions.images({i[0]}), down.pixel(row), across.pixel(column)},
                                   Negative::is_error));
             });
  return move_axis(stored_row_major(result), -1, 1);
}

/// The weight is 1 for a pixel of the bin, and otherwise 0.
Taps whole_taps(Value x, const Regions& regions, int axis, const ReadSize& read) {
  const auto real = [&](const Sym& n) { return cast(whole(x, n), x.dtype()); };
  const auto rounded = [](Value edge) { return round(edge + sign(edge) * 0.5, Rounding::to_zero); };
  const Value start = rounded(edge_of(regions, axis, Edge::near));
  const Value bin =
      maximum(rounded(edge_of(regions, axis, Edge::far)) - start + 1, real(1)) / real(regions.bins.at(axis));
  const auto bound = [&](int step, Rounding rounding) {
    return clamp(round((counting_bins(regions, axis) + step) * bin, rounding) + start, real(0),
                 real(x.size(2 + axis)));
  };
  const Value first = bound(0, Rounding::down);
  const Value end = bound(1, Rounding::up);
  const Value pixel = first + cast(counting(x, greatest(end - first, read)), x.dtype());
  return {cast(where(less(pixel, end), pixel, 0), DType::int64), cast(less(pixel, end), x.dtype())};
}

Value or_zero(Value maxima) { return where(equal(maxima, -HUGE_VAL), number_like(maxima, 0), maxima); }

}  // namespace

Value roi_align(Value x, const Regions& regions, const Alignment& alignment, const ReadSize& read) {
  const Taps down = aligned_taps(x, regions, 0, alignment, read);
  const Taps across = aligned_taps(x, regions, 1, alignment, read);
  const Value result = combined(
      x, regions, alignment.takes_maximum ? Op::max : Op::add, down, across,
      [](const Scalar& weight, const Scalar& element) {
        const Scalar zero = literal(weight->dtype, 0.0);  // a tap without weight must not bring in a NaN
        return apply(Op::select, {apply(Op::equal, {weight, zero}), zero, weight * element});
      });
  return alignment.takes_maximum ? or_zero(result) : result;
}

Value roi_max_pool(Value x, const Regions& regions, const ReadSize& read) {
  const Taps down = whole_taps(x, regions, 0, read);
  const Taps across = whole_taps(x, regions, 1, read);
  return or_zero(combined(x, regions, Op::max, down, across, [](const Scalar& weight, const Scalar& element) {
    // A bin's maximum starts at the lowest finite number, and passes over NaN.
    const Scalar lowest = literal(element->dtype, element->dtype == DType::float64 ? -DBL_MAX : -FLT_MAX);
    const Scalar own = apply(Op::select, {apply(Op::less, {lowest, element}), element, lowest});
    return apply(Op::select,
                 {strop::cast(weight, DType::boolean), own, identity_of(Op::max, element->dtype)});
  }));
}

}  // namespace strop::ops
