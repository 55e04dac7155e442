#include "artifact/contents.h"

#include <map>

#include "base/numbers.h"
#include "device/choice.h"

namespace strop {

StoredPlan stored(Plan plan) {
  StoredPlan result{std::move(plan), {}, {}};
  std::map<std::string, int> numbers;
  for (Phase* phase : {&result.plan.prepare, &result.plan.run}) {
    for (Step& step : phase->steps) {
      const auto [entry, is_new] = numbers.try_emplace(step.code->object(), length(numbers));
      if (is_new) result.objects.push_back(entry->first);
      result.codes.push_back(entry->second);
      step.code = nullptr;
    }
  }
  return result;
}

Plan loaded(StoredPlan stored) {
  std::vector<std::shared_ptr<const LoadedCode>> codes;
  for (std::string& object : stored.objects)
    codes.push_back(std::make_shared<const LoadedCode>(std::move(object)));
  size_t next = 0;
  for (Phase* phase : {&stored.plan.prepare, &stored.plan.run}) {
    for (Step& step : phase->steps) {
      const int number = next < stored.codes.size() ? stored.codes[next++] : -1;
      const bool is_for_gpu = phase == &stored.plan.run && is_gpu_name(stored.plan.instructions);
      require(number >= 0 && number < length(codes) && (is_for_gpu || codes[number]->function() != nullptr),
              "a kernel has no code for this processor");
      step.code = codes[number];
    }
  }
  return std::move(stored.plan);
}

}  // namespace strop
