#include <elf.h>

#include "platform/soft/measurement.hh"

// NOLINTNEXTLINE(bugprone-reserved-identifier): the linker's name for the start of this image
extern "C" __attribute__((visibility("hidden"))) const uint8_t __ehdr_start[];

egw::Digest egw::platform::own_measurement() {
    const auto& image = *reinterpret_cast<const Elf64_Ehdr*>(__ehdr_start);
    const auto* segments = reinterpret_cast<const Elf64_Phdr*>(__ehdr_start + image.e_phoff);
    Digest id{};
    for (const Elf64_Phdr* segment = segments; segment != segments + image.e_phnum; ++segment) {
        const auto* note = reinterpret_cast<const Elf64_Nhdr*>(__ehdr_start + segment->p_vaddr);
        if (segment->p_type == PT_NOTE && note->n_type == NT_GNU_BUILD_ID) {
            MutableBytes(id).set(0, {reinterpret_cast<const uint8_t*>(note + 1) + note->n_namesz, note->n_descsz});
        }
    }
    return id;
}
