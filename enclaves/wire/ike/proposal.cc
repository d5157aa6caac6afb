#include "wire/ike/proposal.hh"

#include <algorithm>

#include "wire/ike/limits.hh"

namespace egw::ike {
namespace {

constexpr uint16_t key_length_attribute = 0x800e;
constexpr uint8_t more_proposals = 2, more_transforms = 3;
constexpr uint16_t unknown_id = 0xffff;  // stands for a transform with an attribute that we do not know

bool contains(const Proposal& proposal, const Transform& transform) {
    return std::find(proposal.begin(), proposal.end(), transform) != proposal.end();
}

Proposal of_type(const Proposal& proposal, TransformType type) {
    Proposal some;
    std::copy_if(proposal.begin(), proposal.end(), std::back_inserter(some),
                 [&](const Transform& one) { return one.type == type; });
    return some;
}

// Proposals and transforms both start with a byte that says whether more follow, a spare one and a length.
Reader next_substructure(Reader& list) {
    list.take(2);
    const auto length = list.get<uint16_t>();
    expect(length >= 4);
    return Reader(list.take(length - 4));
}

Transform read_transform(Reader reader) {
    Transform transform;
    transform.type = reader.get<TransformType>();
    reader.take(1);
    transform.id = reader.get<uint16_t>();
    while (!reader.done()) {
        const auto attribute = reader.get<uint16_t>();
        const auto value = reader.get<uint16_t>();
        if ((attribute & 0x8000) == 0) reader.take(value);
        if (attribute != key_length_attribute || transform.key_bits != 0) transform.id = unknown_id;
        transform.key_bits = value;
    }
    return transform;
}

// RFC 7296 3.3.3 and 3.3.6. Integrity and key exchanges may be left out, which is the same as offering NONE. No
// method serves for two key exchanges (RFC 9370 2.2.1).
std::optional<Proposal> match(const Proposal& ours, const Proposal& theirs, std::optional<uint16_t> only_group) {
    const auto unknown = [](const Transform& one) {
        return one.type < TransformType::cipher || one.type > TransformType::addke7;
    };
    if (std::any_of(theirs.begin(), theirs.end(), unknown)) return std::nullopt;

    Proposal chosen;
    const auto repeats = [&](const Transform& one) {
        return one.id != 0 && std::any_of(chosen.begin(), chosen.end(), [&](const Transform& earlier) {
                   return (earlier.type == TransformType::group || earlier.additional()) && earlier.id == one.id;
               });
    };
    for (uint8_t number = 1; number <= static_cast<uint8_t>(TransformType::addke7); ++number) {
        const Transform none{static_cast<TransformType>(number), 0, 0};
        const TransformType type = none.type;
        const bool optional = type == TransformType::integrity || type == TransformType::group || none.additional();
        Proposal wanted = of_type(ours, type);
        const Proposal offered = of_type(theirs, type);
        if (wanted.empty() && offered.empty() && type != TransformType::group) continue;
        if (wanted.empty() && optional) wanted = {none};
        const auto found = std::find_if(wanted.begin(), wanted.end(), [&](const Transform& one) {
            if (type == TransformType::group && only_group.value_or(one.id) != one.id) return false;
            if (one.additional() && repeats(one)) return false;
            return contains(offered, one) || (optional && offered.empty() && one == none);
        });
        if (found == wanted.end()) return std::nullopt;
        if (!offered.empty()) chosen.push_back(*found);
    }
    return chosen;
}

}  // namespace

const Algorithm* find_algorithm(const Transform& transform) {
    const Transform wanted{transform.additional() ? TransformType::group : transform.type, transform.id,
                           transform.key_bits};
    for (const Algorithm& algorithm : algorithms) {
        if (algorithm.transform == wanted) return &algorithm;
    }
    return nullptr;
}

const Algorithm* first_algorithm(const Proposal& proposal, TransformType type) {
    for (const Transform& transform : proposal) {
        if (transform.type == type) return find_algorithm(transform);
    }
    return nullptr;
}

uint16_t group_of(const Proposal& proposal) {
    const Algorithm* group = first_algorithm(proposal, TransformType::group);
    return group != nullptr ? group->transform.id : 0;
}

bool has_group(const Proposals& proposals, uint16_t group) {
    return std::any_of(proposals.begin(), proposals.end(), [&](const Proposal& proposal) {
        return contains(proposal, {TransformType::group, group, 0});
    });
}

std::vector<uint16_t> additional_groups(const Proposal& chosen) {
    std::vector<uint16_t> groups;
    for (const Transform& one : chosen) {
        if (one.additional() && one.id != 0) groups.push_back(one.id);
    }
    return groups;
}

bool has_additional(const Proposal& proposal) {
    return !additional_groups(proposal).empty();
}

bool usable(const Proposal& proposal, Protocol protocol) {
    const auto has = [&](TransformType type) { return first_algorithm(proposal, type) != nullptr; };
    const bool ike = protocol == Protocol::ike;
    for (const Transform& transform : proposal) {
        if (transform.additional() && !has(TransformType::group)) return false;
        if (transform.additional() && transform == Transform{transform.type, 0, 0}) continue;
        if (find_algorithm(transform) == nullptr) return false;
        if (transform.type != TransformType::cipher) continue;
        if (combined_mode(transform) == has(TransformType::integrity)) return false;
        if (transform.id == null_cipher &&
            (ike || of_type(proposal, TransformType::integrity) != Proposal{hmac_sha256})) {
            return false;
        }
    }
    return proposal.size() <= limits::transforms && has(TransformType::cipher) && has(TransformType::prf) == ike &&
           has(TransformType::esn) != ike && (!ike || has(TransformType::group));
}

Proposals without_groups(Proposals proposals) {
    Proposals distinct;
    for (Proposal& proposal : proposals) {
        const auto is_group = [](const Transform& one) {
            return one.type == TransformType::group || one.additional();
        };
        proposal.erase(std::remove_if(proposal.begin(), proposal.end(), is_group), proposal.end());
        if (std::find(distinct.begin(), distinct.end(), proposal) == distinct.end()) distinct.push_back(proposal);
    }
    return distinct;
}

Proposals preferring_single_exchange(const Proposals& proposals) {
    Proposals single;
    std::remove_copy_if(proposals.begin(), proposals.end(), std::back_inserter(single), has_additional);
    return single.empty() ? proposals : single;
}

std::vector<Offer> read_offers(Bytes sa_payload) {
    std::vector<Offer> offers;
    Reader list(sa_payload);
    do {
        Reader reader = next_substructure(list);
        Offer& offer = offers.emplace_back();
        offer.number = reader.get<uint8_t>();
        offer.protocol = reader.get<Protocol>();
        offer.spi_size = reader.get<uint8_t>();
        const auto count = reader.get<uint8_t>();
        for (const uint8_t byte : reader.take(offer.spi_size)) offer.spi = offer.spi << 8 | byte;
        while (!reader.done()) offer.transforms.push_back(read_transform(next_substructure(reader)));
        expect(offer.transforms.size() == count);
    } while (!list.done());
    return offers;
}

Buffer write_offers(const std::vector<Offer>& offers) {
    Writer list;
    const auto add = [](Writer<>& to, uint8_t more, const Buffer& body) {
        to.put(more, uint8_t{0}, static_cast<uint16_t>(4 + body.size())).raw(body);
    };
    for (const Offer& offer : offers) {
        Writer body;
        body.put(offer.number, offer.protocol, offer.spi_size, static_cast<uint8_t>(offer.transforms.size()));
        body.raw(Bytes(encode(offer.spi)).last(offer.spi_size));
        for (const Transform& one : offer.transforms) {
            const Buffer attribute = one.key_bits != 0 ? encode(key_length_attribute, one.key_bits) : Buffer();
            add(body, &one == &offer.transforms.back() ? 0 : more_transforms,
                join(encode(one.type, uint8_t{0}, one.id), attribute));
        }
        add(list, &offer == &offers.back() ? 0 : more_proposals, body.finish());
    }
    return list.finish();
}

std::vector<Offer> offers_of(const Proposals& proposals, Protocol protocol, uint64_t spi, uint8_t spi_size) {
    std::vector<Offer> offers;
    for (const Proposal& proposal : proposals) {
        offers.push_back({static_cast<uint8_t>(offers.size() + 1), protocol, spi, spi_size, proposal});
    }
    return offers;
}

std::optional<Offer> choose(const Proposals& ours, const std::vector<Offer>& theirs, Protocol protocol,
                            uint8_t spi_size, uint16_t their_group) {
    const auto first_match = [&](std::optional<uint16_t> only_group) -> std::optional<Offer> {
        for (const Proposal& proposal : ours) {
            for (const Offer& offer : theirs) {
                if (offer.protocol != protocol || offer.spi_size != spi_size) continue;
                if (auto chosen = match(proposal, offer.transforms, only_group)) {
                    return Offer{offer.number, protocol, offer.spi, spi_size, std::move(*chosen)};
                }
            }
        }
        return std::nullopt;
    };
    const auto has_ml_kem = [](const std::optional<Offer>& offer) {
        return offer && std::any_of(offer->transforms.begin(), offer->transforms.end(), [](const Transform& one) {
                   return (one.type == TransformType::group || one.additional()) && (one.id == 36 || one.id == 37);
               });
    };
    // Their group saves a round trip. But a forged INVALID_KE_PAYLOAD may have chosen it, so it never costs ML-KEM.
    std::optional<Offer> in_their_group = first_match(their_group);
    if (in_their_group && (protocol != Protocol::ike || has_ml_kem(in_their_group))) return in_their_group;
    const std::optional<Offer> preferred = first_match(std::nullopt);
    return in_their_group && !has_ml_kem(preferred) ? in_their_group : preferred;
}

std::optional<Offer> check_choice(const Proposals& ours, Bytes sa_payload, Protocol protocol, uint8_t spi_size) {
    const std::vector<Offer> theirs = read_offers(sa_payload);
    std::optional<Offer> choice = choose(ours, theirs, protocol, spi_size, 0);
    const bool single = choice && theirs.size() == 1 && choice->transforms.size() == theirs[0].transforms.size();
    return single ? choice : std::nullopt;
}

}  // namespace egw::ike
