#include "runtime/suppression.h"

#include <algorithm>

namespace strop {
namespace {

struct Box {
  explicit Box(const float* corners)
      : top(std::min(corners[0], corners[2])),
        left(std::min(corners[1], corners[3])),
        bottom(std::max(corners[0], corners[2])),
        right(std::max(corners[1], corners[3])) {}

  float area() const { return (bottom - top) * (right - left); }

  float top;
  float left;
  float bottom;
  float right;
};

bool overlap(const Box& a, const Box& b, float most) {
  const float height = std::min(a.bottom, b.bottom) - std::max(a.top, b.top);
  const float width = std::min(a.right, b.right) - std::max(a.left, b.left);
  if (std::min(height, width) <= 0) return false;
  const float shared = height * width;
  return shared / (a.area() + b.area() - shared) > most;
}

/// From the best score down; among equal ones, the first box.
std::vector<int64_t> survivors(const float* corners, std::span<const float> scores,
                               const Suppression& limits) {
  std::vector<int64_t> candidates;
  for (int64_t box = 0; box < std::ssize(scores); ++box) {
    if (scores[box] > limits.least_score) candidates.push_back(box);
  }
  std::ranges::stable_sort(candidates, std::greater(), [&](int64_t box) { return scores[box]; });
  std::vector<int64_t> numbers;
  std::vector<Box> kept;
  for (const int64_t number : candidates) {
    if (std::ssize(kept) >= limits.most_boxes) break;
    const Box box(corners + 4 * number);
    if (std::ranges::any_of(kept, [&](const Box& other) { return overlap(box, other, limits.most_overlap); }))
      continue;
    kept.push_back(box);
    numbers.push_back(number);
  }
  return numbers;
}

}  // namespace

Held suppress_boxes(Heap& heap, const Held& boxes, const Held& scores, const Suppression& limits) {
  const int64_t classes = scores.shape[1];
  const int64_t count = scores.shape[2];
  std::vector<int64_t> rows;
  for (int64_t list = 0; list < scores.shape[0] * classes && count > 0; ++list) {
    const int64_t image = list / classes;
    const std::span<const float> own(scores.as<float>() + list * count, count);
    for (const int64_t box : survivors(boxes.as<float>() + image * count * 4, own, limits))
      rows.insert(rows.end(), {image, list % classes, box});
  }
  Held result = heap.make(DType::int64, std::array<int64_t, 2>{std::ssize(rows) / 3, 3});
  std::ranges::copy(rows, static_cast<int64_t*>(result.data));
  return result;
}

}  // namespace strop
