#include <algorithm>
#include <cerrno>
#include <click/args.hh>
#include <click/router.hh>

#include "runtime/text.hh"

namespace {

// A key that was written in groups, and lost its keyword, looks like a keyword and a value.
bool may_be_part_of_key(std::string_view word) {
    return std::ranges::all_of(word, [](char c) { return miniclick::hex_digit_value(c) >= 0; });
}

}  // namespace

void ArgContext::error(const char* format, ...) const {
    va_list arguments;
    va_start(arguments, format);
    errh_->error("%s: %s", keyword_, miniclick::format_text(format, arguments).c_str());
    va_end(arguments);
    ++errors_;
}

Args::Args(const Vector<String>& conf, const Element* element, ErrorHandler* errh) : ArgContext(element, errh) {
    arguments_.reserve(conf.size());
    for (const String& text : conf) {
        const auto [keyword, value] = miniclick::split_keyword(text);
        arguments_.push_back({keyword, std::string(value)});
    }
}

// As in Click, positions end at the first keyword, an empty one is skipped, and the last value given wins.
const String* Args::find(const char* keyword, bool mandatory, bool positional) {
    keyword_ = keyword;
    const String* found = nullptr;
    if (positional && next_position_ < arguments_.size() && arguments_[next_position_].keyword.empty()) {
        Argument& argument = arguments_[next_position_++];
        argument.read = true;
        if (!argument.value.empty()) found = &argument.value;
    }
    const std::string_view wanted = keyword;
    for (Argument& argument : arguments_) {
        if (argument.keyword != wanted) continue;
        argument.read = true;
        found = &argument.value;
    }
    if (found == nullptr && mandatory) error("required argument missing");
    return found;
}

Args& Args::leave_to_fastclick(std::initializer_list<const char*> keywords) {
    for (const char* keyword : keywords) {
        if (find(keyword, false, false) != nullptr) error("this argument needs FastClick");
    }
    return *this;
}

int Args::complete() {
    const auto unread = std::ranges::find(arguments_, false, &Argument::read);
    if (unread == arguments_.end()) return errors_ == 0 ? 0 : -EINVAL;
    if (unread->keyword.empty()) return errh_->error("too many arguments");
    if (may_be_part_of_key(unread->keyword)) {
        return errh_->error("argument %td: unknown argument", unread - arguments_.begin() + 1);
    }
    return errh_->error("%s: unknown argument", std::string(unread->keyword).c_str());
}

void* ElementCastArg::find(const String& text, const ArgContext& args) const {
    Element* element = args.context()->router()->find(text, args.context());
    void* found = element != nullptr ? element->cast(class_name_) : nullptr;
    if (found == nullptr) args.error("expected the name of an element of class %s", class_name_);
    return found;
}
