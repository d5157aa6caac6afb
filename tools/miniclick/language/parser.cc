#include "language/parser.hh"

#include <algorithm>
#include <click/confparse.hh>
#include <set>
#include <unordered_map>
#include <unordered_set>

#include "language/lexer.hh"
#include "limits.hh"
#include "runtime/text.hh"

namespace miniclick {
namespace {

using Kind = Token::Kind;

// One element of a connection, with the ports written before and after it.
struct Mention {
    std::vector<int> inputs;
    Token name;  // of the element, or of the class of an anonymous one
    std::optional<ElementClass> element_class;
    bool anonymous = false;
    std::string_view configuration;
    std::vector<int> outputs;
    int element = 0;
};

using Mentions = std::vector<Mention>;

bool is_reserved(std::string_view word) {
    return word == "elementclass" || word == "require" || word == "provide" || word == "define";
}

[[noreturn]] void refuse_past_limit(int line, size_t limit, const std::string& what) {
    throw LanguageError(line, "more than " + std::to_string(limit) + ' ' + what + ", which needs FastClick");
}

// Parses one Body. A compound element gets a parser of its own, which sees the classes of those around it.
class Parser {
public:
    Parser(Lexer& lexer, Body& body, const Parser* enclosing)
        : lexer_(lexer), body_(body), enclosing_(enclosing), nesting_(enclosing ? enclosing->nesting_ + 1 : 0) {}

    void parse_statements() {
        while (lexer_.peek().kind != Kind::end && !(enclosing_ != nullptr && lexer_.peek().is("}"))) {
            const Token next = lexer_.peek();
            if (lexer_.accept(";")) continue;
            if (next.is("||")) throw LanguageError(next.line, "an overloaded compound element needs FastClick");
            if (next.kind != Kind::identifier || !is_reserved(next.text)) {
                parse_chain();
                continue;
            }
            if (next.text == "provide") expected("a statement");
            lexer_.take();
            if (next.text == "elementclass") parse_elementclass();
            if (next.text == "define") parse_define();
            if (next.text == "require") parse_require();
        }
    }

private:
    [[noreturn]] void expected(const std::string& what) const {
        const Token& found = lexer_.peek();
        throw LanguageError(found.line, "syntax error: expected " + what + ", but found " + found.description());
    }

    Token take(Kind kind, const char* what) {
        if (lexer_.peek().kind != kind || (kind == Kind::identifier && is_reserved(lexer_.peek().text)))
            expected(what);
        return lexer_.take();
    }

    Vector<String> take_arguments() {
        Vector<String> arguments;
        cp_argvec(take(Kind::configuration, "'('").text, arguments);
        return arguments;
    }

    void parse_require() {
        const int line = lexer_.peek().line;
        for (const String& argument : take_arguments()) {
            const std::vector<std::string_view> words = split_words(argument);
            if (words.size() == 2 && words[0] == "library") throw LanguageError(line, "a library needs FastClick");
            if (words.size() != 1 && (words.size() != 2 || words[0] != "package")) {
                throw LanguageError(line, "syntax error: expected require(package NAME)");
            }
            const String name = cp_unquote(words.back());
            try {
                require_package(name);
            } catch (const std::runtime_error& error) {
                throw LanguageError(line, "requirement '" + name + "' not available: " + error.what());
            }
        }
    }

    void parse_define() {
        const int line = lexer_.peek().line;
        for (const String& argument : take_arguments()) {
            if (argument.empty()) continue;
            const std::string_view variable = split_words(argument).front();
            const std::string name(variable.substr(1));
            if (variable[0] != '$' || name.empty() || !std::ranges::all_of(name, is_word_character)) {
                throw LanguageError(line, "syntax error: expected define($NAME value, ...)");
            }
            claim_variable(name, line);
            body_.definitions.push_back({name, std::string(trim(argument.substr(variable.size()))), line});
        }
    }

    void claim_variable(const std::string& name, int line) {
        if (!variables_.insert(name).second)
            throw LanguageError(line, "parameter '$" + name + "' multiply defined");
    }

    void parse_elementclass() {
        const Token name = take(Kind::identifier, "the name of a class");
        if (find_element(name.text)) throw LanguageError(name.line, name.description() + " is already an element");
        defining_ = name.text;
        const ElementClass definition = parse_class();
        defining_ = {};
        classes_[name.text] = definition;
    }

    ElementClass parse_class() {
        if (lexer_.peek().is("{")) return parse_compound();
        const Token name = take(Kind::identifier, "an element class");
        if (const std::optional<ElementClass> found = find_class(name.text)) return *found;
        refuse_unknown(name, "unknown element class ");
    }

    [[noreturn]] void refuse_unknown(const Token& name, const std::string& complaint) const {
        for (const Parser* scope = this; scope != nullptr; scope = scope->enclosing_) {
            if (scope->defining_ == name.text) {
                throw LanguageError(name.line, "element class " + name.description() + " cannot be recursive");
            }
        }
        throw LanguageError(name.line,
                            complaint + name.description() +
                                "; unless it is misspelt or a require(package ...) is missing, it needs FastClick");
    }

    std::optional<ElementClass> find_class(std::string_view name) const {
        for (const Parser* scope = this; scope != nullptr; scope = scope->enclosing_) {
            if (const auto found = scope->classes_.find(name); found != scope->classes_.end()) return found->second;
        }
        if (const std::optional<ElementFactory> factory = find_element_class(name))
            return ElementClass{*factory, nullptr, name};
        return std::nullopt;
    }

    std::optional<int> find_element(std::string_view name) const {
        if (enclosing_ != nullptr && name == "input") return input_element;
        if (enclosing_ != nullptr && name == "output") return output_element;
        const auto found = elements_.find(std::string(name));
        return found != elements_.end() ? std::optional(found->second) : std::nullopt;
    }

    ElementClass parse_compound() {
        const int line = lexer_.take().line;
        if (nesting_ == limits::nesting) refuse_past_limit(line, limits::nesting, "levels of compound elements");
        Body& compound = *body_.enclosed.emplace_back(std::make_unique<Body>());
        compound.enclosing = &body_;
        Parser inner(lexer_, compound, this);
        inner.parse_parameters();
        inner.parse_statements();
        if (!lexer_.accept("}")) throw LanguageError(line, "expected '}' to match this '{'");
        compound.inputs = count_ports(compound, &Connection::from, "input", line);
        compound.outputs = count_ports(compound, &Connection::to, "output", line);
        return {{}, &compound};
    }

    static int count_ports(const Body& compound, Port Connection::*end, const std::string& side, int line) {
        std::set<int> used;
        for (const Connection& connection : compound.connections) {
            if ((connection.*end).element < 0) used.insert((connection.*end).number);
        }
        int count = 0;
        for (const int number : used) {
            if (number != count) {
                throw LanguageError(line, "compound element's " + side + ' ' + std::to_string(count) + " unused");
            }
            ++count;
        }
        return count;
    }

    void parse_parameters() {
        if (lexer_.accept("|")) return;
        Lexer ahead = lexer_;
        if (ahead.peek().kind == Kind::identifier) ahead.take();
        if (ahead.peek().kind != Kind::variable) return;
        do {
            const std::string keyword(lexer_.peek().kind == Kind::identifier ? lexer_.take().text : "");
            const Token variable = take(Kind::variable, "a $parameter");
            const std::string previous = body_.parameters.empty() ? "" : body_.parameters.back().keyword;
            if (previous == rest_keyword || (keyword.empty() && !previous.empty())) {
                throw LanguageError(variable.line, "expected positional parameters, then keywords, then __REST__");
            }
            claim_variable(std::string(variable.text), variable.line);
            body_.parameters.push_back({keyword, std::string(variable.text)});
        } while (lexer_.accept(","));
        if (!lexer_.accept("|")) expected("'|' after the parameters");
    }

    int parse_port_number() {
        const Token token = take(Kind::number, "a port number");
        const std::optional<size_t> number = parse_decimal(token.text, limits::ports - 1);
        if (!number) refuse_past_limit(token.line, limits::ports, "ports");
        if (token.text.size() > 1 && token.text[0] == '0') {
            throw LanguageError(token.line, "an octal port number needs FastClick");
        }
        return static_cast<int>(*number);
    }

    std::vector<int> parse_ports() {
        std::vector<int> ports;
        if (!lexer_.accept("[")) return ports;
        do {
            const int line = lexer_.peek().line;
            const int first = parse_port_number();
            const int last = lexer_.accept("-") ? parse_port_number() : first;
            if (last < first) throw LanguageError(line, "syntax error: expected a range of ports that rises");
            for (int port = first; port <= last; ++port) ports.push_back(port);
            if (ports.size() > limits::ports) refuse_past_limit(line, limits::ports, "ports");
        } while (lexer_.accept(","));
        if (!lexer_.accept("]")) expected("']'");
        return ports;
    }

    Mention parse_mention() {
        Mention mention;
        mention.inputs = parse_ports();
        const Token next = lexer_.peek();
        if (next.kind == Kind::configuration) {
            throw LanguageError(next.line, "expected an element before '('; an element group needs FastClick");
        }
        if (enclosing_ != nullptr && next.kind == Kind::symbol && !next.is("{")) {
            expected("an element (leaving out 'input' or 'output' needs FastClick)");
        }
        if (next.is("{")) {
            mention.name.line = next.line;
            mention.element_class = parse_compound();
            mention.anonymous = true;
        } else if (mention.name = take(Kind::identifier, "an element"); lexer_.accept("::")) {
            mention.element_class = parse_class();
        } else if (!find_element(mention.name.text)) {
            mention.element_class = find_class(mention.name.text);
            mention.anonymous = mention.element_class.has_value();
        }
        if (lexer_.peek().kind == Kind::configuration) {
            if (!mention.element_class) refuse_unknown(mention.name, "unknown element class ");
            mention.configuration = lexer_.take().text;
        }
        mention.outputs = parse_ports();
        return mention;
    }

    bool at_arrow() const { return lexer_.peek().is("->") || lexer_.peek().is("=>"); }

    Mentions parse_mentions(bool starts_statement) {
        Mentions list;
        size_t ports = 0;
        do {
            const Mention& mention = list.emplace_back(parse_mention());
            ports += 1 + mention.inputs.size() + mention.outputs.size();
            if (ports > limits::connections)
                refuse_past_limit(mention.name.line, limits::connections, "connections");
        } while (lexer_.accept(","));

        // "a, b :: C" declares both names, but only as a statement of its own.
        const Mention& last = list.back();
        const auto is_bare = [](const Mention& mention) { return !mention.element_class; };
        if (starts_statement && !at_arrow() && !last.anonymous &&
            std::all_of(list.begin(), list.end() - 1, is_bare)) {
            for (size_t i = 0; i + 1 < list.size(); ++i) {
                list[i].element_class = last.element_class;
                list[i].configuration = last.configuration;
            }
        }
        for (Mention& mention : list)
            mention.element = mention.element_class ? declare(mention) : look_up(mention.name);
        return list;
    }

    int look_up(const Token& name) const {
        if (const std::optional<int> found = find_element(name.text)) return *found;
        refuse_unknown(name, "undeclared element ");
    }

    int declare(const Mention& mention) {
        const int line = mention.name.line;
        const int index = static_cast<int>(body_.declarations.size());
        std::string name(mention.name.text);
        if (mention.anonymous) {
            int number = index + 1;
            while (elements_.contains(name + '@' + std::to_string(number))) ++number;
            name += '@' + std::to_string(number);
        } else if (find_element(name)) {
            throw LanguageError(line, "redeclaration of element " + mention.name.description());
        } else if (find_class(name)) {
            throw LanguageError(line, "class " + mention.name.description() + " used as element name");
        }
        const ElementClass element_class = mention.element_class.value_or(ElementClass{});
        elements_.emplace(name, index);
        body_.declarations.push_back({std::move(name), element_class, mention.configuration, line});

        ++body_.total_elements;
        if (const Body* compound = element_class.compound) {
            body_.total_elements += compound->total_elements;
            body_.total_connections += compound->total_connections;
            body_.depth = std::max(body_.depth, compound->depth + 1);
        }
        check_size(line);
        return index;
    }

    void check_size(int line) const {
        if (body_.total_elements > limits::elements) refuse_past_limit(line, limits::elements, "elements");
        if (body_.total_connections > limits::connections)
            refuse_past_limit(line, limits::connections, "connections");
        if (body_.depth > limits::nesting) refuse_past_limit(line, limits::nesting, "levels of compound elements");
    }

    void parse_chain() {
        Mentions left = parse_mentions(true);
        for (const Mention& mention : left) {
            if (!mention.inputs.empty())
                throw LanguageError(mention.name.line, "input ports at the start of a chain");
        }
        while (at_arrow()) {
            const Token arrow = lexer_.take();
            Mentions right = parse_mentions(false);
            connect(left, right, arrow);
            left = std::move(right);
        }
        for (const Mention& mention : left) {
            if (!mention.outputs.empty())
                throw LanguageError(mention.name.line, "output ports at the end of a chain");
        }
    }

    static std::vector<Port> ports_of(const Mentions& list, std::vector<int> Mention::*side) {
        std::vector<Port> ports;
        for (const Mention& mention : list) {
            if ((mention.*side).empty()) ports.push_back({mention.element, 0});
            for (const int number : mention.*side) ports.push_back({mention.element, number});
        }
        return ports;
    }

    void connect(const Mentions& left, const Mentions& right, const Token& arrow) {
        std::vector<Port> from = ports_of(left, &Mention::outputs);
        std::vector<Port> to = ports_of(right, &Mention::inputs);
        if (arrow.is("=>")) {
            // A lone element with no port written has as many as the other side.
            const auto extend = [](std::vector<Port>& ports, size_t size) {
                while (ports.size() < size) ports.push_back({ports[0].element, static_cast<int>(ports.size())});
            };
            if (left.size() == 1 && left[0].outputs.empty()) extend(from, to.size());
            if (right.size() == 1 && right[0].inputs.empty()) extend(to, from.size());
            if (from.size() != to.size()) {
                throw LanguageError(arrow.line, "'=>' has " + std::to_string(from.size()) + " outputs but " +
                                                    std::to_string(to.size()) + " inputs");
            }
        } else if (from.size() > 1 && to.size() > 1) {
            throw LanguageError(arrow.line, "syntax error: many-to-many connections require '=>'");
        }
        for (size_t i = 0; i < std::max(from.size(), to.size()); ++i) {
            const Connection connection{from[i % from.size()], to[i % to.size()], arrow.line};
            if (connection.from.element == output_element || connection.to.element == input_element) {
                throw LanguageError(arrow.line, "'input' has only outputs, and 'output' has only inputs");
            }
            body_.connections.push_back(connection);
            ++body_.total_connections;
        }
        check_size(arrow.line);
    }

    Lexer& lexer_;
    Body& body_;
    const Parser* enclosing_;
    size_t nesting_;
    std::string_view defining_;  // the class whose `elementclass` statement is being read
    std::unordered_map<std::string_view, ElementClass> classes_;
    std::unordered_map<std::string, int> elements_;
    std::unordered_set<std::string> variables_;
};

}  // namespace

std::unique_ptr<Body> parse(std::string_view text) {
    Lexer lexer(text);
    auto file = std::make_unique<Body>();
    Parser(lexer, *file, nullptr).parse_statements();
    return file;
}

}  // namespace miniclick
