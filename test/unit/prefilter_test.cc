// The IDS's prefilter, beside a search for each literal in turn.
#include "function/inspection/prefilter.hh"

#include <gtest/gtest.h>

#include <random>
#include <set>

#include "function/inspection/text.hh"

namespace egw::function {
namespace {

struct Found final : Prefilter::Listener {
    bool wants(uint32_t /*number*/) const override { return true; }
    void on_found(uint32_t number) override { numbers.insert(number); }

    std::set<uint32_t> numbers;
};

// The bytes are few, and several differ only in the bits that the tables leave out.
TEST(Prefilter, FindsExactlyTheLiteralsThatATextHas) {
    std::mt19937 random(1);
    const auto draw = [&](size_t size) {
        const std::string bytes("aAbB!\x01\xe1@` \0", 11);
        std::string text(size, 0);
        for (char& one : text) one = bytes[random() % bytes.size()];
        return text;
    };
    size_t matches = 0;
    for (int round = 0; round < 1000; ++round) {
        const std::string text = draw(random() % 70);
        std::vector<std::string> patterns(1 + random() % 12);
        std::vector<Prefilter::Literal> literals;
        std::set<uint32_t> expected;
        for (std::string& pattern : patterns) {
            const size_t size = Prefilter::shortest + random() % (random() % 2 == 0 ? 6 : 31);
            const bool present = size <= text.size() && random() % 2 == 0;
            const bool caseless = random() % 2 == 0;
            pattern = present ? text.substr(random() % (text.size() - size + 1), size) : draw(size);
            if (caseless) pattern = lowered(pattern);
            if ((caseless ? lowered(text) : text).find(pattern) != std::string::npos)
                expected.insert(literals.size());
            literals.push_back({static_cast<uint32_t>(literals.size()), text_bytes(pattern), caseless});
        }
        Found found;
        Budget budget = 1'000'000;
        Prefilter(literals).scan(copy_of(text_bytes(text)), found, budget);
        ASSERT_EQ(found.numbers, expected) << "in round " << round;
        matches += expected.size();
    }
    EXPECT_GT(matches, 2000U);
}

}  // namespace
}  // namespace egw::function
