#include "runtime/loader.h"

#include <sys/mman.h>

#include <cstring>
#include <vector>

#include "base/error.h"
#include "base/numbers.h"
#include "device/gpu_code.h"
#include "runtime/relocation.h"

namespace strop {
namespace {

constexpr int64_t widest_alignment = 4096;

std::string_view slice(std::string_view object, size_t offset, size_t size) {
  require(offset <= object.size() && size <= object.size() - offset, "object code is truncated");
  return object.substr(offset, size);
}

template <class Record>
std::vector<Record> read_table(std::string_view object, size_t offset, size_t count) {
  const std::string_view bytes = slice(object, offset, count * sizeof(Record));
  std::vector<Record> records(count);
  std::ranges::copy(bytes, reinterpret_cast<char*>(records.data()));
  return records;
}

template <class Record>
std::vector<Record> read_section(std::string_view object, const Elf64_Shdr& section) {
  return read_table<Record>(object, section.sh_offset, section.sh_size / sizeof(Record));
}

template <class Record>
const Record& entry(const std::vector<Record>& table, size_t number) {
  require(number < table.size(), "object code refers to a section or a symbol that it lacks");
  return table[number];
}

Trampoline trampoline_to(std::string_view symbol) {
  const bool takes_floats = symbol.starts_with(float_function_prefix);
  const std::string_view prefix = takes_floats ? float_function_prefix : function_prefix;
  const Function* function =
      symbol.starts_with(prefix) ? function_named(symbol.substr(prefix.size())) : nullptr;
  if (function == nullptr || (takes_floats && function->apply_to_floats == nullptr))
    fail("object code refers to '{}', which is outside itself", symbol);
  return {.destination = takes_floats ? reinterpret_cast<const void*>(function->apply_to_floats)
                                      : reinterpret_cast<const void*>(function->apply)};
}

/// An object's code and constants in memory, followed by room for a trampoline for each symbol.
class Image {
 public:
  Image(std::string_view object, const Elf64_Ehdr& header)
      : object_(object),
        sections_(read_table<Elf64_Shdr>(object, header.e_shoff, header.e_shnum)),
        offsets_(sections_.size(), not_loaded) {
    read_symbols();
    trampolines_ = round_up(lay_out_sections(), sizeof(Trampoline));
    pages = Pages(trampolines_ + std::ssize(symbols) * int64_t{sizeof(Trampoline)});
    for (size_t i = 0; i < sections_.size(); ++i) {
      if (offsets_[i] != not_loaded)
        std::ranges::copy(bytes_of(sections_[i]), reinterpret_cast<char*>(pages.data()) + offsets_[i]);
    }
    for (const Elf64_Shdr& section : sections_) {
      if (section.sh_type == SHT_RELA && entry(offsets_, section.sh_info) != not_loaded) apply(section);
    }
  }

  /// For a symbol that is defined elsewhere, it writes a trampoline and returns the address of that.
  std::byte* address_of(const Elf64_Sym& symbol) const {
    if (symbol.st_shndx != SHN_UNDEF) return address_in(symbol.st_shndx, symbol.st_value, 0);
    const std::string_view name = names_.substr(std::min<size_t>(symbol.st_name, names_.size()));
    std::byte* place = pages.data() + trampolines_ + (&symbol - symbols.data()) * sizeof(Trampoline);
    new (place) Trampoline(trampoline_to(name.substr(0, name.find('\0'))));
    return place;
  }

  std::vector<Elf64_Sym> symbols;
  Pages pages;

 private:
  static constexpr int64_t not_loaded = -1;

  std::string_view bytes_of(const Elf64_Shdr& section) const {
    return slice(object_, section.sh_offset, section.sh_size);
  }

  void read_symbols() {
    for (const Elf64_Shdr& section : sections_) {
      if (section.sh_type != SHT_SYMTAB) continue;
      symbols = read_section<Elf64_Sym>(object_, section);
      names_ = bytes_of(entry(sections_, section.sh_link));
    }
  }

  /// Gives an offset to each section of code or constants, and returns the end of the last.
  int64_t lay_out_sections() {
    int64_t end = 0;
    for (size_t i = 0; i < sections_.size(); ++i) {
      const Elf64_Shdr& section = sections_[i];
      if (section.sh_type != SHT_PROGBITS || (section.sh_flags & SHF_ALLOC) == 0) continue;
      const auto alignment = static_cast<int64_t>(section.sh_addralign);
      offsets_[i] = round_up(end, std::clamp(alignment, cache_line_bytes, widest_alignment));
      end = offsets_[i] + std::ssize(bytes_of(section));
    }
    return end;
  }

  std::byte* address_in(size_t section, uint64_t offset, size_t bytes) const {
    require(entry(offsets_, section) != not_loaded, "object code refers to a section that is not loaded");
    slice(bytes_of(sections_[section]), offset, bytes);  // throws unless they lie within it
    return pages.data() + offsets_[section] + offset;
  }

  void apply(const Elf64_Shdr& relocations) const {
    for (const auto& [offset, info, addend] : read_section<Elf64_Rela>(object_, relocations)) {
      const auto symbol = reinterpret_cast<uint64_t>(address_of(entry(symbols, ELF64_R_SYM(info))));
      relocate(ELF64_R_TYPE(info), address_in(relocations.sh_info, offset, relocated_bytes), symbol + addend);
    }
  }

  std::string_view object_;
  std::vector<Elf64_Shdr> sections_;
  std::vector<int64_t> offsets_;  // by section
  std::string_view names_;
  int64_t trampolines_ = 0;  // their offset
};

}  // namespace

LoadedCode::LoadedCode(std::string object) : object_(std::move(object)) {
  if (is_gpu_code(object_)) return;
  const Elf64_Ehdr header = read_table<Elf64_Ehdr>(object_, 0, 1).front();
  require(object_.starts_with(ELFMAG), "object code is not ELF");
  if (header.e_machine != Trampoline::machine) return;
  Image image(object_, header);
  for (const Elf64_Sym& symbol : image.symbols) {
    if (ELF64_ST_TYPE(symbol.st_info) != STT_FUNC || symbol.st_shndx == SHN_UNDEF) continue;
    function_ = reinterpret_cast<KernelFunction>(image.address_of(symbol));
    function_bytes_ = symbol.st_size;
  }
  require(function_ != nullptr, "object code has no function");
  pages_ = std::move(image.pages);
  auto* first = reinterpret_cast<char*>(pages_.data());
  __builtin___clear_cache(first, first + pages_.size());
  require(mprotect(first, pages_.size(), PROT_READ | PROT_EXEC) == 0,
          "this system does not let strop make generated code executable");
}

}  // namespace strop
