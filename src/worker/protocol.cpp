#include "worker/protocol.h"

#include <cstring>

#include "artifact/schema.h"
#include "base/version.h"
#include "runtime/faults.h"

namespace strop {

inline auto fields(Host& x) {
  return std::tie(x.processor, x.features, x.l1_bytes, x.l2_bytes, x.l3_bytes, x.cores);
}
inline auto fields(Gpu& x) {
  return std::tie(x.name, x.architecture, x.number, x.units, x.block_threads, x.shared_bytes, x.has_float64,
                  x.cuda_version);
}
inline auto fields(Timeline::Span& x) { return std::tie(x.step, x.work_items, x.start, x.worked, x.end); }
inline auto fields(Timeline& x) { return std::tie(x.sizes, x.threads); }
inline auto fields(Peaks::Level& x) { return std::tie(x.name, x.bytes, x.bandwidth); }
inline auto fields(Peaks& x) { return std::tie(x.flops, x.levels); }

namespace worker {

constexpr auto last_of(Operand::Role /*any*/) { return Operand::Role::temporary; }
constexpr auto last_of(Caches /*any*/) { return Caches::flushed; }
constexpr auto last_of(Reply::Failure /*any*/) { return Reply::Failure::device_lost; }

inline auto fields(Operand::Axis& x) { return std::tie(x.extent, x.step); }
inline auto fields(Operand& x) { return std::tie(x.role, x.dtype, x.elements, x.axes, x.scale); }
inline auto fields(Launch& x) {
  return std::tie(x.object, x.operands, x.work_items, x.scratch_bytes, x.prepares);
}
inline auto fields(Variant& x) { return std::tie(x.name, x.operands, x.launches); }
inline auto fields(Job& x) {
  return std::tie(x.group, x.sizes, x.threads, x.lanes, x.l2_bytes, x.caches, x.turns, x.runs,
                  x.least_seconds, x.hopeless, x.reference, x.candidate, x.device, x.tolerance);
}
inline auto fields(Answer& x) { return std::tie(x.agrees, x.reference, x.candidate, x.peak); }
inline auto fields(Hello& x) { return std::tie(x.host, x.compiles); }
inline auto fields(Tensor& x) { return std::tie(x.dtype, x.shape, x.bytes); }
inline auto fields(Item& x) { return std::tie(x.form, x.tensors); }
inline auto fields(Upload& x) { return std::tie(x.block, x.total, x.offset, x.bytes); }
inline auto fields(Install& x) { return std::tie(x.model, x.block, x.threads, x.plan, x.weights, x.device); }
inline auto fields(Call& x) {
  return std::tie(x.model, x.inputs, x.gives_outputs, x.gives_timeline, x.seconds);
}
inline auto fields(Result& x) { return std::tie(x.outputs, x.timeline, x.seconds); }
inline auto fields(Request& x) {
  return std::tie(x.drops, x.job, x.upload, x.install, x.call, x.peaks, x.texts, x.gpu);
}
inline auto fields(Reply& x) {
  return std::tie(x.failure, x.message, x.answer, x.result, x.peaks, x.objects, x.gpu);
}

namespace {

/// Raise it with any change to the messages, or to what a kernel may ask of the runtime.
constexpr int protocol_version = 6;

using Length = uint64_t;

void require_short(Length size) {
  require(size <= most_message_bytes, "a message of {} bytes is beyond a worker's limit of 2 GiB", size);
}

}  // namespace

std::string greeting() {
  return fmt::format("{}{} (protocol {})\n", greeting_start, version(), protocol_version);
}

template <class Message>
std::string to_message(const Message& message) {
  const std::string body = wire::encode(message);
  const Length size = body.size();
  require_short(size);
  return std::string(reinterpret_cast<const char*>(&size), sizeof(size)) + body;
}

template <class Message>
Message from_message(std::string_view bytes) {
  return within("a malformed message", [&] {
    require(missing_from(bytes) == 0, "it is cut short");
    return wire::decode<Message>(bytes.substr(sizeof(Length)));
  });
}

template std::string to_message(const Hello&);
template std::string to_message(const Request&);
template std::string to_message(const Reply&);
template Hello from_message(std::string_view);
template Request from_message(std::string_view);
template Reply from_message(std::string_view);

size_t missing_from(std::string_view message) {
  Length size = 0;
  if (message.size() >= sizeof(size)) std::memcpy(&size, message.data(), sizeof(size));
  require_short(size);
  require(message.size() <= sizeof(size) + size, "a message is longer than it states");
  return sizeof(size) + size - message.size();
}

void require_success(const Reply& reply) {
  switch (reply.failure) {
    case Reply::Failure::none: return;
    case Reply::Failure::input: throw InputError(reply.message);
    case Reply::Failure::index: throw BadIndex(reply.message);
    case Reply::Failure::unsupported: throw Unsupported(reply.message);
    case Reply::Failure::memory: throw OutOfMemory(reply.message);
    default: throw Error(reply.message);
  }
}

}  // namespace worker
}  // namespace strop
