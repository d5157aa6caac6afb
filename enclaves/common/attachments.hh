// What features keep with one of the core's objects: at most one value of each type, which ends with the object.
#pragma once

#include <memory>
#include <vector>

namespace egw {

class Attachments {
public:
    template <typename Value>
    Value* find() const {
        for (const auto& [key, value] : values_) {
            if (key == &key_of<Value>) return static_cast<Value*>(value.get());
        }
        return nullptr;
    }

    // A default value is attached if there is none.
    template <typename Value>
    Value& get() {
        if (find<Value>() == nullptr) values_.emplace_back(&key_of<Value>, std::make_shared<Value>());
        return *find<Value>();
    }

private:
    template <typename Value>
    static inline char key_of = 0;  // only its address matters

    std::vector<std::pair<const char*, std::shared_ptr<void>>> values_;
};

}  // namespace egw
