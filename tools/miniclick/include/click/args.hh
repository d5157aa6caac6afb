// Reads an element's arguments in one chain of calls.
#pragma once

#include <click/error.hh>
#include <click/string.hh>
#include <initializer_list>
#include <string_view>

class Element;

// What a parser sees. A parser is any object with `bool parse(const String&, Value&, const ArgContext&)`.
class ArgContext {
public:
    const Element* context() const { return element_; }

    // Reports what was expected, after the keyword. It must not quote the value, which may be a key.
    [[gnu::format(printf, 2, 3)]] void error(const char* format, ...) const;

protected:
    ArgContext(const Element* element, ErrorHandler* errh) : element_(element), errh_(errh) {}

    const Element* element_;
    ErrorHandler* errh_;
    const char* keyword_ = "";
    mutable int errors_ = 0;
};

class Args : public ArgContext {
public:
    // `conf` must outlive this object.
    Args(const Vector<String>& conf, const Element* element, ErrorHandler* errh);

    // In these names, m is for mandatory, and p for an argument that may also be given by position.
    template <typename Parser, typename Value>
    Args& read(const char* keyword, Parser parser, Value& value) {
        return parse(find(keyword, false, false), parser, value);
    }
    template <typename Parser, typename Value>
    Args& read_m(const char* keyword, Parser parser, Value& value) {
        return parse(find(keyword, true, false), parser, value);
    }
    template <typename Parser, typename Value>
    Args& read_p(const char* keyword, Parser parser, Value& value) {
        return parse(find(keyword, false, true), parser, value);
    }
    template <typename Parser, typename Value>
    Args& read_mp(const char* keyword, Parser parser, Value& value) {
        return parse(find(keyword, true, true), parser, value);
    }

    // For stock elements: refuses keywords that only FastClick's element of that name has.
    Args& leave_to_fastclick(std::initializer_list<const char*> keywords);

    // Negative if an argument was wrong, missing or not read.
    int complete();

private:
    struct Argument {
        std::string_view keyword;
        String value;
        bool read = false;
    };

    const String* find(const char* keyword, bool mandatory, bool positional);

    template <typename Parser, typename Value>
    Args& parse(const String* text, Parser& parser, Value& value) {
        const int before = errors_;
        if (text != nullptr && !parser.parse(*text, value, *this) && errors_ == before) error("parse error");
        return *this;
    }

    std::vector<Argument> arguments_;
    size_t next_position_ = 0;
};

// Parses the name of an element of the given class.
class ElementCastArg {
public:
    explicit ElementCastArg(const char* class_name) : class_name_(class_name) {}

    template <typename Type>
    bool parse(const String& text, Type*& result, const ArgContext& args) const {
        void* found = find(text, args);
        if (found != nullptr) result = static_cast<Type*>(found);
        return found != nullptr;
    }

private:
    void* find(const String& text, const ArgContext& args) const;

    const char* class_name_;
};
