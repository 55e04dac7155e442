# Gathers the notices of whatever is linked in, as strop/NOTICES.txt.

set(notices ${CMAKE_BINARY_DIR}/NOTICES.txt)
file(WRITE ${notices} "strop's libraries contain the works below. The Apache License 2.0 is in strop's LICENSE.\n")

function(strop_notice title text)
  string(REPEAT "=" 78 rule)
  file(APPEND ${notices} "\n${rule}\n${title}\n${rule}\n\n${text}")
endfunction()

function(strop_notice_in title path)
  if(EXISTS ${path})
    file(READ ${path} text)
    strop_notice("${title}" "${text}")
  elseif(STROP_PORTABLE)
    message(FATAL_ERROR "A wheel for others must carry the notice of ${title}, but ${path} is missing.")
  else()
    strop_notice("${title}" "The machine that built this had no copy of its notice.\n")
  endif()
endfunction()

set(titles LLVM SQLite fmt xxHash protozero "nlohmann/json" zlib Zstandard)
set(packages llvm-19-dev libsqlite3-dev libfmt-dev libxxhash-dev libprotozero-dev nlohmann-json3-dev zlib1g-dev
             libzstd-dev)
foreach(title package IN ZIP_LISTS titles packages)
  strop_notice_in(${title} /usr/share/doc/${package}/copyright)
endforeach()

file(GLOB licence ${NB_DIR}/../nanobind-*.dist-info/licenses/LICENSE)
strop_notice_in(nanobind "${licence}")
file(READ ${NB_DIR}/ext/robin_map/include/tsl/robin_map.h header)
string(FIND "${header}" "*/" end)
string(SUBSTRING "${header}" 0 ${end} header)
strop_notice(robin-map "${header}*/\n")

if(STROP_PORTABLE)
  strop_notice_in("libstdc++, under the GCC Runtime Library Exception" /usr/share/doc/libstdc++6/copyright)
endif()

install(FILES ${notices} DESTINATION strop COMPONENT python)
