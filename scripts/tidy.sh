# clang-tidy for ./dev lint. It spends half its time on the standard headers and GoogleTest, unless they are
# precompiled. The build precompiles nothing, and so still finds a missing include.

# The headers to precompile, and on standard input the files to check.
tidy_with() {
  local header=build/tidy.h
  printf '#include <%s>\n' "$@" >"$header"
  clang++-22 -std=c++20 -O1 -fPIC -w -DGTEST_HAS_PTHREAD=1 -fpch-instantiate-templates \
    -x c++-header "$header" -o "$header.pch"
  xargs -P "$(nproc)" -n 1 clang-tidy-22 -p build --quiet --extra-arg=-include-pch --extra-arg="$PWD/$header.pch" \
    --extra-arg=-Xclang --extra-arg=-fno-validate-pch # some files have other options
}

tidy() {
  local usual=(algorithm array cmath functional map memory mutex optional ranges set span string vector)
  local tests='^tests/.*(_test|support/.*)\.cpp$'
  cpp_files | grep '\.c$' | xargs clang-tidy-22 -p build --quiet
  cpp_files | grep '\.cpp$' | grep -Ev "$tests" | tidy_with "${usual[@]}"
  cpp_files | grep -E "$tests" | tidy_with gmock/gmock.h random "${usual[@]}"
}
