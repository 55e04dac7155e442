#include "support/fenced.h"

#include <sys/mman.h>

#include <cstring>
#include <deque>
#include <map>
#include <numeric>

#include "base/numbers.h"
#include "ir/arithmetic.h"

namespace strop::test {
namespace {

/// The executor's work, done plainly.
class FencedRun {
 public:
  FencedRun(const Plan& plan, const std::vector<Array>& weights, Edge edge) : edge_(edge) {
    for (const Array& weight : weights)
      addresses_[Place::Kind::weight].push_back(
          tensors_.emplace_back(weight, first_integers(length(weight.shape)), edge).data());
    for (const std::string& constant : plan.constants)
      addresses_[Place::Kind::weight].push_back(
          std::memcpy(allocate(length(constant)), constant.data(), constant.size()));
    allocate_prepared(plan);
    for (const WeightCopy& copy : plan.copies)
      std::memcpy(prepared_.at(copy.offset), addresses_[Place::Kind::weight].at(copy.weight), copy.bytes);
    run(plan.prepare, {});
  }

  const Fenced& add(Place::Kind kind, Fenced tensor) {
    addresses_[kind].push_back(tensor.data());
    return tensors_.emplace_back(std::move(tensor));
  }

  void run(const Phase& phase, std::vector<int64_t> sizes) {
    addresses_[Place::Kind::slot].clear();
    for (const std::vector<Formula>& buffers : phase.slots) {
      int64_t bytes = 0;
      for (const Formula& buffer : buffers) bytes = std::max(bytes, buffer.evaluate(sizes));
      addresses_[Place::Kind::slot].push_back(allocate(round_up(bytes, cache_line_bytes)));
    }
    const std::vector<int64_t> outside_loops = sizes;
    const auto run_steps = [&](int first, int end) {
      for (int step = first; step < end; ++step) launch(phase.steps[step], outside_loops, sizes);
    };
    int next = 0;
    for (const Repeat& repeat : phase.repeats) {
      run_steps(std::exchange(next, repeat.end), repeat.first);
      for (int64_t round = 0; round < repeat.count.evaluate(outside_loops); ++round) {
        sizes[repeat.size] = round;
        run_steps(repeat.first, repeat.end);
      }
    }
    run_steps(next, length(phase.steps));
  }

 private:
  std::byte* allocate(int64_t bytes) { return memory_.emplace_back(bytes, edge_).data(); }

  /// Each prepared weight reaches to the next one's offset.
  void allocate_prepared(const Plan& plan) {
    for (const WeightCopy& copy : plan.copies) prepared_[copy.offset];
    for (const Phase* phase : {&plan.prepare, &plan.run}) {
      for (const Step& step : phase->steps) {
        for (const Place& place : step.buffers) {
          if (place.kind == Place::Kind::prepared) prepared_[place.index];
        }
      }
    }
    for (auto entry = prepared_.begin(); entry != prepared_.end(); ++entry) {
      const auto next = std::next(entry);
      entry->second = allocate((next == prepared_.end() ? plan.prepared_bytes : next->first) - entry->first);
    }
  }

  void launch(const Step& step, std::span<const int64_t> outside_loops, std::span<const int64_t> sizes) {
    std::vector<void*> buffers;
    for (const auto& [kind, index] : step.buffers)
      buffers.push_back(kind == Place::Kind::prepared ? prepared_.at(index) : addresses_[kind].at(index));
    const FencedBytes scratch(round_up(step.scratch_bytes.evaluate(outside_loops), cache_line_bytes), edge_);
    int32_t fault = 0;
    for (int64_t work_item = 0; work_item < step.work_items.evaluate(outside_loops); ++work_item)
      step.code->function()(buffers.data(), sizes.data(), scratch.data(), zeros_.data(), &fault, work_item);
    require(fault == 0, "a fault in {}", step.origin);
  }

  Edge edge_;
  Pages zeros_{zero_region_bytes};
  std::deque<Fenced> tensors_;
  std::deque<FencedBytes> memory_;
  std::map<Place::Kind, std::vector<void*>> addresses_;
  std::map<int64_t, void*> prepared_;
};

}  // namespace

int64_t count_of(std::span<const int64_t> shape) {
  return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies());
}

FencedBytes::FencedBytes(int64_t bytes, Edge edge) {
  constexpr int64_t page = 4096;
  pages_ = Pages(round_up(bytes, page) + 2 * page);
  std::byte* start = pages_.data() + page;
  std::byte* end = start + round_up(bytes, page);
  data_ = edge == Edge::start ? start : end - bytes;
  std::fill(start, end, std::byte{0xFF});
  require(mprotect(pages_.data(), page, PROT_NONE) == 0 && mprotect(end, page, PROT_NONE) == 0,
          "cannot set a fence");
}

Fenced::Fenced(DType dtype, std::span<const int64_t> shape, std::vector<int> order, Edge edge)
    : array_{dtype, {shape.begin(), shape.end()}, std::vector<Number>(count_of(shape))},
      order_(std::move(order)),
      bytes_(count_of(shape) * size_of(dtype), edge) {}

Fenced::Fenced(const Array& array, std::vector<int> order, Edge edge)
    : Fenced(array.dtype, array.shape, std::move(order), edge) {
  for (int i = 0; i < length(array.values); ++i)
    write_element(data(), array.dtype, place_of(i), array.values[i]);
}

Array Fenced::contents() const {
  Array array = array_;
  for (int i = 0; i < length(array.values); ++i)
    array.values[i] = read_element(data(), array.dtype, place_of(i));
  return array;
}

int64_t Fenced::place_of(int64_t position) const {
  const std::vector<int64_t>& shape = array_.shape;
  int64_t place = 0;
  for (const int axis : order_)
    place = place * shape[axis] + position / count_of(std::span(shape).subspan(axis + 1)) % shape[axis];
  return place;
}

std::vector<Array> run_fenced(const Plan& plan, const std::vector<Array>& weights,
                              const std::vector<Array>& inputs, Edge edge) {
  FencedRun run(plan, weights, edge);
  std::vector<TensorView> views;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Fenced& input = run.add(Place::Kind::input, {inputs[i], plan.inputs.at(i).order, edge});
    views.push_back({input.data(), inputs[i].dtype, inputs[i].shape});
  }
  std::vector<int64_t> sizes(plan.sizes.size());
  bind_sizes(plan, views, sizes);
  std::vector<const Fenced*> outputs;
  for (const Port& port : plan.outputs) {
    std::vector<int64_t> shape;
    for (const Formula& size : port.shape) shape.push_back(size.evaluate(sizes));
    outputs.push_back(&run.add(Place::Kind::output, {port.dtype, shape, port.order, edge}));
  }
  run.run(plan.run, sizes);
  std::vector<Array> results;
  for (const Fenced* output : outputs) results.push_back(output->contents());
  return results;
}

}  // namespace strop::test
