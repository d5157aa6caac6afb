// A hash table whose look-up is one multiplication and, as a rule, one cache line. The standard
// library's costs a division and three lines, which shows at 64 bytes a packet.
#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include "common/cache_aligned.hh"

namespace egw {

using std::size_t;

// Open addressing with linear probing, at most half full. No key is 0. Pointers last until the next change.
template <typename Value>
class FlatMap {
public:
    bool empty() const { return size_ == 0; }

    const Value* find(uint64_t key) const {
        const Cell& cell = cells_[place_of(key)];
        return cell.key != 0 ? &cell.value : nullptr;
    }
    Value* find(uint64_t key) { return const_cast<Value*>(std::as_const(*this).find(key)); }

    void prefetch(uint64_t key) const { prefetch_lines(&cells_[home_of(key)], sizeof(Cell)); }

    // If it runs out of memory, nothing has changed.
    Value& operator[](uint64_t key) {
        if (Value* found = find(key)) return *found;
        if (2 * (size_ + 1) > cells_.size()) grow();
        Cell& cell = cells_[place_of(key)];
        cell.key = key;
        ++size_;
        return cell.value;
    }

    // Later cells of the same run move back, so that no search stops short at the gap.
    void erase(uint64_t key) {
        size_t gap = place_of(key);
        if (cells_[gap].key == 0) return;
        for (size_t at = wrap(gap + 1); cells_[at].key != 0; at = wrap(at + 1)) {
            if (wrap(at - home_of(cells_[at].key)) >= wrap(at - gap))
                cells_[std::exchange(gap, at)] = std::move(cells_[at]);
        }
        cells_[gap] = Cell();
        --size_;
    }

private:
    struct Cell {
        uint64_t key = 0;
        Value value{};
    };

    size_t wrap(size_t place) const { return place & (~uint64_t{0} >> shift_); }
    size_t home_of(uint64_t key) const { return key * 0x9e3779b97f4a7c15 >> shift_; }

    // Where the key is, or else the free cell where it would go.
    size_t place_of(uint64_t key) const {
        size_t at = home_of(key);
        while (cells_[at].key != key && cells_[at].key != 0) at = wrap(at + 1);
        return at;
    }

    void grow() {
        std::vector<Cell> old(2 * cells_.size());
        old.swap(cells_);
        --shift_;
        for (Cell& cell : old) {
            if (cell.key != 0) cells_[place_of(cell.key)] = std::move(cell);
        }
    }

    std::vector<Cell> cells_ = std::vector<Cell>(4);
    unsigned shift_ = 62;  // 64 less the bits of a place
    size_t size_ = 0;
};

}  // namespace egw
