#include "worker/job.h"

#include <cstring>
#include <nlohmann/json.hpp>

namespace strop::worker {

using nlohmann::json;

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Operand, role, dtype, elements, axes, scale)

void to_json(json& out, const Launch& launch) {
  out = json::array(
      {json::binary(launch.object), launch.operands, launch.tasks, launch.scratch_bytes, launch.prepares});
}

void from_json(const json& in, Launch& launch) {
  launch = {in.at(0).get_binary(), in.at(1).get<std::vector<int>>(), in.at(2), in.at(3), in.at(4)};
}

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Variant, name, operands, launches)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Job, group, sizes, threads, lanes, l2_bytes, caches, turns, runs,
                                   least_seconds, hopeless, reference, candidate)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Answer, error, agrees, reference, candidate, peak)

namespace {

using Length = uint64_t;

std::string framed(const json& value) {
  std::string body;
  json::to_cbor(value, body);
  const Length size = body.size();
  return std::string(reinterpret_cast<const char*>(&size), sizeof(size)) + body;
}

json body_of(std::string_view message) { return json::from_cbor(message.substr(sizeof(Length))); }

}  // namespace

std::string to_message(const Job& job) { return framed(job); }
std::string to_message(const Answer& answer) { return framed(answer); }

size_t missing_from(std::string_view message) {
  Length size = 0;
  if (message.size() >= sizeof(size)) std::memcpy(&size, message.data(), sizeof(size));
  return sizeof(size) + size - message.size();
}

Job job_in(std::string_view message) { return body_of(message); }
Answer answer_in(std::string_view message) { return body_of(message); }

}  // namespace strop::worker
