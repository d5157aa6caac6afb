// Classifier(PATTERN, ...)
//
// Sends each packet to the output of the first pattern that it matches, and drops it if there is none.
// A pattern is "-", which matches all, or clauses that must all hold: OFFSET/VALUE or OFFSET/VALUE%MASK,
// each perhaps after a "!". OFFSET is decimal. VALUE and MASK are hex, and a "?" in VALUE matches any digit.
#include "elements/stock.hh"

namespace miniclick {
namespace {

struct ByteTest {
    uint32_t offset;
    uint8_t mask;
    uint8_t value;
};

struct Clause {
    std::vector<ByteTest> tests;
    bool negated = false;

    // A byte that the packet lacks matches nothing.
    bool holds(const Packet* packet) const {
        for (const auto& [offset, mask, value] : tests) {
            if (offset >= packet->length() || (packet->data()[offset] & mask) != value) return negated;
        }
        return !negated;
    }
};

using Pattern = std::vector<Clause>;

std::optional<std::vector<ByteTest>> parse_tests(std::string_view text) {
    const size_t slash = text.find('/');
    const std::optional<size_t> offset = parse_decimal(text.substr(0, slash), limits::packet_size);
    if (!offset || slash == std::string_view::npos) return std::nullopt;
    const size_t percent = text.find('%');
    const std::string_view values = text.substr(0, percent).substr(slash + 1);
    const std::string masks =
        percent == std::string_view::npos ? std::string(values.size(), 'f') : std::string(text.substr(percent + 1));
    if (values.empty() || values.size() % 2 != 0 || masks.size() != values.size()) return std::nullopt;

    std::vector<ByteTest> tests;
    for (size_t i = 0; i < values.size(); i += 2) {
        ByteTest test{static_cast<uint32_t>(*offset + i / 2), 0, 0};
        for (const size_t digit : {i, i + 1}) {
            const bool any = values[digit] == '?';
            const int value = any ? 0 : hex_digit_value(values[digit]);
            const int mask = hex_digit_value(masks[digit]);
            if (value < 0 || mask < 0) return std::nullopt;
            test.mask = test.mask << 4 | (any ? 0 : mask);
            test.value = test.value << 4 | (value & mask);
        }
        if (test.mask != 0) tests.push_back(test);
    }
    return tests;
}

std::optional<Pattern> parse_pattern(std::string_view text) {
    Pattern pattern;
    if (text == "-") return pattern;
    do {
        const bool negated = text.starts_with('!');
        text = trim(text.substr(negated ? 1 : 0));
        const size_t end = std::ranges::find_if(text, is_space) - text.begin();
        std::optional<std::vector<ByteTest>> tests = parse_tests(text.substr(0, end));
        if (!tests) return std::nullopt;
        pattern.push_back({std::move(*tests), negated});
        text = trim(text.substr(end));
    } while (!text.empty());
    return pattern;
}

class Classifier final : public StockElement {
public:
    Classifier() : StockElement("Classifier", "1/-") {}

    int configure(Vector<String>& conf, ErrorHandler* errh) override {
        if (std::ssize(conf) != noutputs())
            return errh->error("expected %d patterns, one for each output in use", noutputs());
        for (const String& text : conf) {
            std::optional<Pattern> pattern = parse_pattern(text);
            if (!pattern) {
                return errh->error("pattern %zu: expected '-', or clauses such as 12/0800 or !6/0000%%3fff",
                                   patterns_.size());
            }
            patterns_.push_back(std::move(*pattern));
        }
        return 0;
    }

    void push_batch(int /*port*/, PacketBatch* batch) override {
        classify(batch, [&](const Packet* packet) {
            uint16_t output = 0;
            while (output < patterns_.size() && !matches(patterns_[output], packet)) ++output;
            return output;
        });
    }

private:
    static bool matches(const Pattern& pattern, const Packet* packet) {
        return std::ranges::all_of(pattern, [&](const Clause& clause) { return clause.holds(packet); });
    }

    std::vector<Pattern> patterns_;
};

const Exported<Classifier> exported_classifier;

}  // namespace
}  // namespace miniclick
