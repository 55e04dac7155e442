#pragma once

#include <optional>
#include <protozero/pbf_reader.hpp>
#include <protozero/pbf_writer.hpp>
#include <string>
#include <tuple>
#include <vector>

#include "base/error.h"

// Structs as Protocol Buffers messages. A struct takes part by having `fields(x)`, a tuple of references
// whose places, from 1, are the field numbers. An enumeration has `last_of(x)`, its last value.
//
// Integers are sint64, enumerations and booleans too. A vector is a repeated field, and an empty optional is
// absent. Either of those directly inside another is a message whose field 1 it is.

namespace strop::wire {

namespace detail {

/// Each block of a flow is two levels of messages, and the importer limits the nesting of blocks.
constexpr int deepest = 256;

template <class T>
constexpr bool is_vector = false;
template <class T>
constexpr bool is_vector<std::vector<T>> = true;
template <class T>
constexpr bool is_optional = false;
template <class T>
constexpr bool is_optional<std::optional<T>> = true;
template <class T>
constexpr bool is_text = std::is_same_v<T, std::string> || std::is_same_v<T, std::string_view>;

template <class T>
auto fields_of(T& value) {
  if constexpr (is_vector<T> || is_optional<T>) {
    return std::tie(value);
  } else {
    return fields(value);
  }
}

template <class T>
std::string message_of(const T& value);

template <class T>
void put_one(protozero::pbf_writer& out, uint32_t number, const T& value) {
  if constexpr (std::is_same_v<T, double>) {
    out.add_double(number, value);
  } else if constexpr (std::is_integral_v<T> || std::is_enum_v<T>) {
    out.add_sint64(number, static_cast<int64_t>(value));
  } else if constexpr (is_text<T>) {
    out.add_bytes(number, value.data(), value.size());
  } else {
    out.add_bytes(number, message_of(value));
  }
}

template <class T>
void put(protozero::pbf_writer& out, uint32_t number, const T& field) {
  if constexpr (is_vector<T>) {
    for (const auto& item : field) put_one(out, number, item);
  } else if constexpr (is_optional<T>) {
    if (field) put_one(out, number, *field);
  } else {
    put_one(out, number, field);
  }
}

template <class T>
std::string message_of(const T& value) {
  std::string bytes;
  protozero::pbf_writer out(bytes);
  uint32_t number = 0;
  std::apply([&](const auto&... each) { (put(out, ++number, each), ...); }, fields_of(const_cast<T&>(value)));
  return bytes;
}

template <class T>
void read_message(protozero::pbf_reader in, T& value, int depth);

inline void expect(const protozero::pbf_reader& in, protozero::pbf_wire_type type) {
  if (in.wire_type() != type) fail("field {} has the wrong type", in.tag());
}

template <class T>
void get_one(protozero::pbf_reader& in, T& value, int depth) {
  using Type = protozero::pbf_wire_type;
  if constexpr (std::is_same_v<T, double>) {
    expect(in, Type::fixed64);
    value = in.get_double();
  } else if constexpr (std::is_integral_v<T> || std::is_enum_v<T>) {
    expect(in, Type::varint);
    const int64_t number = in.get_sint64();
    bool fits = true;
    if constexpr (std::is_enum_v<T>) fits = number >= 0 && number <= static_cast<int64_t>(last_of(T()));
    if (fits) value = static_cast<T>(number);
    if (!fits || static_cast<int64_t>(value) != number) fail("{} is out of range for its field", number);
  } else {
    expect(in, Type::length_delimited);
    const protozero::data_view bytes = in.get_view();
    if constexpr (is_text<T>) {
      value = T(bytes.data(), bytes.size());
    } else {
      read_message(protozero::pbf_reader(bytes), value, depth + 1);
    }
  }
}

template <class T>
void get(protozero::pbf_reader& in, T& field, int depth) {
  if constexpr (is_vector<T>) {
    get_one(in, field.emplace_back(), depth);
  } else if constexpr (is_optional<T>) {
    get_one(in, field.emplace(), depth);
  } else {
    get_one(in, field, depth);
  }
}

template <class T>
void read_message(protozero::pbf_reader in, T& value, int depth) {
  if (depth > deepest) fail("its messages are nested more than {} deep", deepest);
  while (in.next()) {
    const uint32_t wanted = in.tag();
    uint32_t number = 0;
    const auto take = [&](auto& field) {
      if (++number != wanted) return false;
      get(in, field, depth);
      return true;
    };
    const bool is_constant = std::apply([&](auto&... each) { return (take(each) || ...); }, fields_of(value));
    if (!is_constant) in.skip();
  }
}

}  // namespace detail

template <class T>
std::string encode(const T& value) {
  return detail::message_of(value);
}

/// Throws an Error for any bytes that are no such message. A string_view in it points into them.
template <class T>
T decode(std::string_view bytes) {
  T value{};
  try {
    detail::read_message(protozero::pbf_reader(bytes.data(), bytes.size()), value, 0);
  } catch (const protozero::exception& error) {
    fail("{}", error.what());
  }
  return value;
}

}  // namespace strop::wire
