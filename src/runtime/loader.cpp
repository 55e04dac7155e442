#include "runtime/loader.h"

#include <elf.h>
#include <sys/mman.h>

#include <array>
#include <cstring>
#include <vector>

#include "base/error.h"
#include "base/numbers.h"
#include "runtime/functions.h"

namespace strop {
namespace {

std::string_view slice(std::string_view object, size_t offset, size_t size) {
  require(offset <= object.size() && size <= object.size() - offset, "object code is truncated");
  return object.substr(offset, size);
}

template <class Record>
std::vector<Record> read_table(std::string_view object, size_t offset, size_t count) {
  std::vector<Record> records(count);
  const std::string_view bytes = slice(object, offset, count * sizeof(Record));
  std::memcpy(records.data(), bytes.data(), bytes.size());
  return records;
}

template <class Record>
std::vector<Record> read_section(std::string_view object, const Elf64_Shdr& section) {
  return read_table<Record>(object, section.sh_offset, section.sh_size / sizeof(Record));
}

/// Position-independent code refers to its constants by 32-bit distances, and needs nothing else.
void relocate(const Elf64_Rela& relocation, std::byte* place, const std::byte* symbol) {
  const auto type = ELF64_R_TYPE(relocation.r_info);
  require(type == R_X86_64_PC32 || type == R_X86_64_PLT32, "object code has relocation type {}", type);
  const auto distance = static_cast<int32_t>(symbol - place + relocation.r_addend);
  std::memcpy(place, &distance, sizeof(distance));
}

/// A function may lie further away than a call can reach, so calls go through `jmp *0(%rip)` and its address.
struct Trampoline {
  std::array<uint8_t, 8> jump{0xFF, 0x25, 2, 0, 0, 0, 0xCC, 0xCC};
  decltype(Function::apply) destination = nullptr;
};

Trampoline trampoline_to(std::string_view symbol) {
  const Function* function =
      symbol.starts_with(function_prefix) ? function_named(symbol.substr(function_prefix.size())) : nullptr;
  if (function == nullptr) fail("object code refers to '{}', which is outside itself", symbol);
  return {.destination = function->apply};
}

}  // namespace

LoadedCode::LoadedCode(std::string_view object) {
  const Elf64_Ehdr header = read_table<Elf64_Ehdr>(object, 0, 1).front();
  require(object.starts_with(ELFMAG) && header.e_machine == EM_X86_64, "object code is not x86-64 ELF");
  const auto sections = read_table<Elf64_Shdr>(object, header.e_shoff, header.e_shnum);

  constexpr int64_t not_loaded = -1;
  std::vector<int64_t> offsets(sections.size(), not_loaded);
  std::vector<Elf64_Sym> symbols;
  std::string_view names;
  int64_t size = 0;
  for (size_t i = 0; i < sections.size(); ++i) {
    if (sections[i].sh_type == SHT_SYMTAB) {
      symbols = read_section<Elf64_Sym>(object, sections[i]);
      const Elf64_Shdr& strings = sections.at(sections[i].sh_link);
      names = slice(object, strings.sh_offset, strings.sh_size);
    }
    if (sections[i].sh_type != SHT_PROGBITS || (sections[i].sh_flags & SHF_ALLOC) == 0) continue;
    offsets[i] = round_up(size, std::max(cache_line_bytes, static_cast<int64_t>(sections[i].sh_addralign)));
    size = offsets[i] + static_cast<int64_t>(sections[i].sh_size);
  }

  const int64_t trampolines = round_up(size, sizeof(Trampoline));  // room for one for each symbol
  size = trampolines + std::ssize(symbols) * int64_t{sizeof(Trampoline)};
  pages_ = Pages(size);
  const auto address_of = [&](const Elf64_Sym& symbol) {
    if (symbol.st_shndx == SHN_UNDEF) {
      const std::string_view name = names.substr(std::min<size_t>(symbol.st_name, names.size()));
      std::byte* place = pages_.data() + trampolines + (&symbol - symbols.data()) * sizeof(Trampoline);
      new (place) Trampoline(trampoline_to(name.substr(0, name.find('\0'))));
      return place;
    }
    require(symbol.st_shndx < offsets.size() && offsets[symbol.st_shndx] != not_loaded,
            "object code refers to a section that is not loaded");
    return pages_.data() + offsets[symbol.st_shndx] + symbol.st_value;
  };
  for (size_t i = 0; i < sections.size(); ++i) {
    if (offsets[i] == not_loaded) continue;
    const std::string_view bytes = slice(object, sections[i].sh_offset, sections[i].sh_size);
    std::memcpy(pages_.data() + offsets[i], bytes.data(), bytes.size());
  }
  for (const Elf64_Shdr& section : sections) {
    if (section.sh_type != SHT_RELA || offsets.at(section.sh_info) == not_loaded) continue;
    for (const Elf64_Rela& relocation : read_section<Elf64_Rela>(object, section)) {
      relocate(relocation, pages_.data() + offsets[section.sh_info] + relocation.r_offset,
               address_of(symbols.at(ELF64_R_SYM(relocation.r_info))));
    }
  }
  for (const Elf64_Sym& symbol : symbols) {
    if (ELF64_ST_TYPE(symbol.st_info) != STT_FUNC || symbol.st_shndx == SHN_UNDEF) continue;
    function_ = reinterpret_cast<KernelFunction>(address_of(symbol));
    function_bytes_ = symbol.st_size;
  }
  require(function_ != nullptr, "object code has no function");
  require(mprotect(pages_.data(), size, PROT_READ | PROT_EXEC) == 0,
          "this system does not let strop make generated code executable");
}

}  // namespace strop
