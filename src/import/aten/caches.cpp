#include "generation/language_model.h"
#include "import/aten/table.h"

// The operators of a generator's cache. That is [rows, heads, pages, ...], and each page is a panel for the
// product that reads it: [width, tokens] for keys, which are `transposed`, and [tokens, width] for values.

namespace strop::aten {
namespace {

using namespace ops;
using generation::page_tokens;

/// Where an element of the states [rows, heads, tokens, width] lies, if they begin at token `first`.
Index place_of(const Call& c, const Index& i, const Sym& first = 0) {
  const Sym token = first + i[2];
  Index place{i[0], i[1], token / page_tokens, token % page_tokens, i[3]};
  if (c.flag("transposed")) std::swap(place[3], place[4]);
  return place;
}

Value checked_cache(const Call& c) {
  const Value cache = c.tensor("cache");
  c.graph.expect(cache.size(2) * page_tokens - c.size("length"), "the cache is too short");
  return cache;
}

/// The states are the last of `length` tokens.
Value write_cache(const Call& c) {
  const Value cache = checked_cache(c);
  const Value states = cast(c.tensor("states"), cache.dtype());
  const Sym first = c.size("length") - states.size(2);
  c.graph.expect(first, "there are more new tokens than tokens");
  unify(c.graph, states.size(0), cache.size(0), "the cache has other rows than the tokens");
  return scatter({cache, states.shape(), [&](const Index& i) { return cache(place_of(c, i, first)); }},
                 Op::select, states);
}

/// Each row comes `repeats` times.
Value read_cache(const Call& c) {
  const Value cache = checked_cache(c);
  return map(c.graph, c.result.shape, [&](Index i) {
    i[0] = i[0] / c.size("repeats");
    return cache(place_of(c, i));
  });
}

Value new_cache(const Call& c) {
  const Value states = cast(c.tensor("states"), c.result.dtype);
  return map(c.graph, c.result.shape, [&](Index i) {
    if (c.flag("transposed")) std::swap(i[3], i[4]);
    const Sym token = i[2] * page_tokens + i[3];
    return when({states.size(2) - 1 - token}, states({i[0], i[1], token, i[4]}),
                literal(c.result.dtype, 0.0));
  });
}

}  // namespace

void add_caches(Table& t) {
  add(t, {"strop.write_cache.default"}, write_cache);
  add(t, {"strop.read_cache.default"}, read_cache);
  add(t, {"strop.new_cache.default"}, new_cache);
}

}  // namespace strop::aten
