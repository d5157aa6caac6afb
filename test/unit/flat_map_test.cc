#include "common/flat_map.hh"

#include <gtest/gtest.h>

#include <map>
#include <random>

namespace egw {
namespace {

TEST(FlatMap, AgreesWithTheStandardMap) {
    std::mt19937_64 random(9);
    for (const size_t key_count : {3, 30, 300}) {
        std::vector<uint64_t> keys(key_count);
        for (uint64_t& key : keys) key = random();
        FlatMap<int> table;
        std::map<uint64_t, int> model;
        for (int step = 0; step < 5000; ++step) {
            const uint64_t changed = keys[random() % key_count];
            if (random() % 2 == 0) {
                ASSERT_EQ(table[changed] += step, model[changed] += step);
            } else {
                table.erase(changed);
                model.erase(changed);
            }
            ASSERT_EQ(table.empty(), model.empty());
            ASSERT_EQ(table.find(0), nullptr);
            for (const uint64_t key : keys) {
                const int* found = table.find(key);
                ASSERT_EQ(found != nullptr ? *found : -1, model.contains(key) ? model[key] : -1);
            }
        }
    }
}

}  // namespace
}  // namespace egw
