#include "dipu/backend/device/device_word.h"

#include <c10/core/Device.h>
#include <link.h>
#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <cstring>
#include <memory>
#include <span>
#include <string>
#include <string_view>

namespace dipu::backend {
namespace {

// `c10::Device::Device(const std::string&)`, which has the calling convention of `parse_device`.
constexpr const char* kDeviceParser =
    "_ZN3c106DeviceC1ERKNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE";

void parse_device(c10::Device* device, const std::string& text) {
  constexpr std::string_view kWord = "dipu";
  if (text == kWord || text.starts_with("dipu:")) [[unlikely]] {
    std::construct_at(device, "cuda" + text.substr(kWord.size()));
  } else {
    std::construct_at(device, text);
  }
}

// A shared library as the dynamic linker has laid it out.
class LoadedLibrary {
 public:
  explicit LoadedLibrary(const dl_phdr_info& info) : base_(info.dlpi_addr) {
    for (const Elf64_Phdr& segment : std::span(info.dlpi_phdr, info.dlpi_phnum)) {
      const uintptr_t start = base_ + segment.p_vaddr;
      if (segment.p_type == PT_DYNAMIC) dynamic_ = at<const Elf64_Dyn>(start);
      if (segment.p_type == PT_GNU_RELRO) {
        sealed_start_ = page_of(start);
        sealed_end_ = page_of(start + segment.p_memsz);
      }
    }
  }

  // Sends the library's calls of the function `name`, which another library defines, to `target`.
  void relink(const char* name, uintptr_t target) const {
    const auto* symbols = table<Elf64_Sym>(DT_SYMTAB);
    const auto* names = table<char>(DT_STRTAB);
    for (const auto& [tag, size] : {std::pair{DT_JMPREL, DT_PLTRELSZ}, {DT_RELA, DT_RELASZ}}) {
      const std::span links(table<Elf64_Rela>(tag), value_of(size) / sizeof(Elf64_Rela));
      for (const Elf64_Rela& link : links) {
        const Elf64_Sym& symbol = symbols[ELF64_R_SYM(link.r_info)];
        if (symbol.st_name != 0 && symbol.st_shndx == SHN_UNDEF &&
            std::strcmp(names + symbol.st_name, name) == 0) {
          store(base_ + link.r_offset, target);
        }
      }
    }
  }

 private:
  template <typename Type>
  static Type* at(uintptr_t address) {
    return reinterpret_cast<Type*>(address);  // NOLINT(performance-no-int-to-ptr)
  }

  static uintptr_t page_of(uintptr_t address) { return address - (address % getpagesize()); }

  // 0 for an entry that the library lacks.
  [[nodiscard]] uintptr_t value_of(Elf64_Sxword tag) const {
    for (const Elf64_Dyn* entry = dynamic_; entry != nullptr && entry->d_tag != DT_NULL; ++entry) {
      if (entry->d_tag == tag) return entry->d_un.d_val;
    }
    return 0;
  }

  // glibc has added the base to these entries, and musl has not.
  template <typename Type>
  [[nodiscard]] const Type* table(Elf64_Sxword tag) const {
    const uintptr_t value = value_of(tag);
    return at<const Type>(value < base_ ? base_ + value : value);
  }

  void store(uintptr_t slot, uintptr_t target) const {
    const bool is_sealed = slot >= sealed_start_ && slot < sealed_end_;
    void* page = at<void>(page_of(slot));
    if (is_sealed && mprotect(page, getpagesize(), PROT_READ | PROT_WRITE) != 0) return;
    std::atomic_ref(*at<uintptr_t>(slot)).store(target);
    if (is_sealed) mprotect(page, getpagesize(), PROT_READ);
  }

  uintptr_t base_;
  const Elf64_Dyn* dynamic_ = nullptr;
  // The pages that the linker has made read-only after filling them in.
  uintptr_t sealed_start_ = 0;
  uintptr_t sealed_end_ = 0;
};

int relink_if_libtorch(dl_phdr_info* info, size_t /*size*/, void* /*data*/) {
  const std::string_view path = info->dlpi_name;
  if (path.substr(path.rfind('/') + 1).starts_with("libtorch")) {
    LoadedLibrary(*info).relink(kDeviceParser, reinterpret_cast<uintptr_t>(&parse_device));
  }
  return 0;
}

}  // namespace

void read_dipu_as_cuda() { dl_iterate_phdr(relink_if_libtorch, nullptr); }

}  // namespace dipu::backend
