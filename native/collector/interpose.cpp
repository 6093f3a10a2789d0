#include "collector/interpose.h"

#include <dlfcn.h>
#include <link.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdint>
#include <unordered_map>

namespace ks {
namespace {

struct Change {
  uintptr_t original, replacement;
  ElfW(Sym) * definition;
};
using Changes = std::unordered_map<std::string_view, Change>;

uintptr_t page_of(uintptr_t address) { return address & -uintptr_t(sysconf(_SC_PAGESIZE)); }

// As the loader left it. Negative if the address is not this library's.
int protection_at(const dl_phdr_info& library, uintptr_t address) {
  int protection = -1;
  for (int i = 0; i < library.dlpi_phnum; ++i) {
    const auto& segment = library.dlpi_phdr[i];
    const uintptr_t start = library.dlpi_addr + segment.p_vaddr, end = start + segment.p_memsz;
    if (segment.p_type == PT_GNU_RELRO && address >= start && address < page_of(end)) return PROT_READ;
    if (segment.p_type == PT_LOAD && address >= start && address < end) {
      protection = PROT_READ | (segment.p_flags & PF_W ? PROT_WRITE : 0) | (segment.p_flags & PF_X ? PROT_EXEC : 0);
    }
  }
  return protection;
}

void overwrite(const dl_phdr_info& library, uintptr_t* word, uintptr_t value) {
  const int protection = protection_at(library, uintptr_t(word));
  void* page = reinterpret_cast<void*>(page_of(uintptr_t(word)));
  if (protection < 0 || mprotect(page, 1, protection | PROT_WRITE) != 0) return;
  __atomic_store_n(word, value, __ATOMIC_RELEASE);
  mprotect(page, 1, protection);
}

// Zero if the library has no such entry.
uintptr_t dynamic_entry(const dl_phdr_info& library, int tag) {
  for (int i = 0; i < library.dlpi_phnum; ++i) {
    if (library.dlpi_phdr[i].p_type != PT_DYNAMIC) continue;
    auto* entry = reinterpret_cast<const ElfW(Dyn)*>(library.dlpi_addr + library.dlpi_phdr[i].p_vaddr);
    for (; entry->d_tag != DT_NULL; ++entry) {
      if (entry->d_tag == tag) return entry->d_un.d_val;
    }
  }
  return 0;
}

// The loader turns these offsets into addresses, except in a table that is read-only.
template <typename Entry>
const Entry* table(const dl_phdr_info& library, int tag) {
  const uintptr_t value = dynamic_entry(library, tag);
  return reinterpret_cast<const Entry*>(value && value < library.dlpi_addr ? value + library.dlpi_addr : value);
}

void rebind(const dl_phdr_info& library, const Changes& changes, int table_tag, int size_tag) {
  const auto* symbols = table<ElfW(Sym)>(library, DT_SYMTAB);
  const auto* names = table<char>(library, DT_STRTAB);
  const auto* relocations = table<ElfW(Rela)>(library, table_tag);
  const size_t count = relocations ? dynamic_entry(library, size_tag) / sizeof *relocations : 0;
  // Those without a symbol come first, and are nearly all of them.
  for (size_t i = table_tag == DT_RELA ? dynamic_entry(library, DT_RELACOUNT) : 0; i < count; ++i) {
    const size_t symbol = ELF64_R_SYM(relocations[i].r_info);
    const auto found = symbol ? changes.find(names + symbols[symbol].st_name) : changes.end();
    if (found == changes.end()) continue;
    auto* slot = reinterpret_cast<uintptr_t*>(library.dlpi_addr + relocations[i].r_offset);
    if (*slot == found->second.original) overwrite(library, slot, found->second.replacement);
  }
}

int apply(dl_phdr_info* library, size_t, void* data) {
  const auto& changes = *static_cast<const Changes*>(data);
  for (const auto& [name, change] : changes) {
    overwrite(*library, &change.definition->st_value, change.replacement - library->dlpi_addr);
  }
  rebind(*library, changes, DT_JMPREL, DT_PLTRELSZ);
  rebind(*library, changes, DT_RELA, DT_RELASZ);
  return 0;
}

// The library that has a segment at this address. Its name is null if there is none.
dl_phdr_info library_at(const void* address) {
  std::pair<uintptr_t, dl_phdr_info> search{uintptr_t(address), {}};
  const auto look = [](dl_phdr_info* library, size_t, void* data) {
    auto& [wanted, found] = *static_cast<decltype(search)*>(data);
    if (protection_at(*library, wanted) >= 0) found = *library;
    return int(found.dlpi_name != nullptr);
  };
  dl_iterate_phdr(look, &search);
  return search.second;
}

}  // namespace

void interpose(const char* name, void* original, void* replacement) {
  Dl_info info;
  void* definition = nullptr;
  if (!dladdr1(original, &info, &definition, RTLD_DL_SYMENT) || !definition) return;
  if (std::string_view(info.dli_sname) != name) return;  // an alias, whose own callers must not be caught
  Changes changes{{name, {uintptr_t(original), uintptr_t(replacement), static_cast<ElfW(Sym)*>(definition)}}};
  dl_iterate_phdr(apply, &changes);
}

void redirect(const Library& from, const Library& to, std::string_view prefix) {
  const dl_phdr_info library = library_at(from.loaded().l_ld);
  auto* symbols = const_cast<ElfW(Sym)*>(table<ElfW(Sym)>(library, DT_SYMTAB));
  const auto* names = table<char>(library, DT_STRTAB);
  const auto* hashes = table<ElfW(Word)>(library, DT_HASH);  // its second word counts the symbols
  Changes changes;
  for (size_t i = 0; hashes && i < hashes[1]; ++i) {
    const char* name = names + symbols[i].st_name;
    const bool is_wanted =
        symbols[i].st_shndx != SHN_UNDEF && std::string_view(name).substr(0, prefix.size()) == prefix;
    if (!is_wanted || !to.has(name)) continue;
    changes[name] = {library.dlpi_addr + symbols[i].st_value, uintptr_t(to.get<void>(name)), &symbols[i]};
  }
  dl_iterate_phdr(apply, &changes);
}

}  // namespace ks
