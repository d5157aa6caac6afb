// An imitation of SGX's reports and sealing keys, which protects nothing: anyone can make them. It lets the
// attested channel run unchanged on `soft`. The measurement is the image's build ID.
#include <elf.h>

#include "common/crypto.hh"

// NOLINTNEXTLINE(bugprone-reserved-identifier): the linker's name for the start of this image
extern "C" __attribute__((visibility("hidden"))) const uint8_t __ehdr_start[];

namespace egw::platform {
namespace {

constexpr size_t measurement_offset = 64, data_offset = 320, body_size = 384;

Digest build_id() {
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

Digest checksum(const Report& report, Bytes target) {
    return crypto::sha256(join(target, Bytes(report.bytes).first(body_size)));
}

}  // namespace

Report make_report(const std::optional<Report>& target, const std::array<uint8_t, 64>& data) {
    Report report;
    const MutableBytes bytes(report.bytes);
    bytes.set(measurement_offset, build_id());
    bytes.set(data_offset, data);
    bytes.set(body_size, checksum(report, target.value_or(Report()).measurement()));
    return report;
}

bool verify_report(const Report& report) {
    return same(Bytes(report.bytes).slice(body_size, sizeof(Digest)), checksum(report, build_id()));
}

SealingSalt new_sealing_salt() {
    return decode<SealingSalt>(crypto::random(sizeof(SealingSalt)));
}

bool derive_sealing_key(const SealingSalt& salt, MutableBytes key) {
    key.set(0, Bytes(crypto::sha256(join(build_id(), salt))).first(key.size()));
    return true;
}

}  // namespace egw::platform
