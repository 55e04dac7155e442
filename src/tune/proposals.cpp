#include "tune/proposals.h"

namespace strop {
namespace {

/// Further down the ranking, schedules are bad for reasons that the model does know.
constexpr int most_candidates = 600;

template <class Accept>
std::optional<Schedule> best_ranked(const Task& task, Accept accept) {
  const auto end = task.ranked.begin() + std::min(length(task.ranked), most_candidates);
  const auto found = std::find_if(task.ranked.begin(), end, accept);
  return found == end ? std::nullopt : std::optional(*found);
}

}  // namespace

int Proposals::novelty(const Schedule& schedule) const {
  int least = INT32_MAX;
  for (const Schedule& tried : tried_)
    least = std::min(least, distance(with_details(schedule, tried), tried));
  return least;
}

std::optional<Schedule> Proposals::unlike_the_tried(const Task& task) const {
  for (const int least : {3, 2, 1}) {
    if (auto found = best_ranked(task, [&](const Schedule& s) { return novelty(s) >= least; })) return found;
  }
  return std::nullopt;
}

std::optional<Schedule> Proposals::neighbour(const Task& task) const {
  for (const int most : {1, 2}) {
    const auto is_near = [&](const Schedule& s) {
      return distance(with_details(s, task.schedule), task.schedule) <= most && novelty(s) > 0;
    };
    if (const auto found = best_ranked(task, is_near)) return with_details(*found, task.schedule);
  }
  return std::nullopt;
}

std::optional<Schedule> Proposals::variant(const Task& task) const {
  for (const Schedule& schedule : variants_of(task.schedule)) {
    if (!contains(tried_, schedule)) return schedule;
  }
  return std::nullopt;
}

std::optional<Schedule> Proposals::next(const Task& task) {
  if (tried_.empty()) tried_.push_back(task.schedule);
  constexpr std::array kinds{&Proposals::variant, &Proposals::unlike_the_tried, &Proposals::neighbour};
  for (size_t attempt = 0; attempt < kinds.size(); ++attempt) {
    if (const std::optional<Schedule> schedule = (this->*kinds.at(turn_++ % kinds.size()))(task))
      return tried_.emplace_back(*schedule);
  }
  return std::nullopt;
}

}  // namespace strop
