#include "language/expander.hh"

#include <algorithm>
#include <click/confparse.hh>
#include <map>
#include <set>
#include <utility>

#include "runtime/text.hh"

namespace miniclick {
namespace {

// Where a declaration's connections attach. For a plain element both are its index in the flat graph. A
// compound element has two junctions instead, numbered below zero, whose input N leads to their output N.
struct Ends {
    int entry;
    int exit;
};

struct PortOrder {
    bool operator()(Port a, Port b) const {
        return std::pair(a.element, a.number) < std::pair(b.element, b.number);
    }
};

// Gives a compound element's parameters their values. Its arguments may be keys, so no message quotes them.
Variables bind_arguments(const Declaration& declaration, const std::string& name,
                         const std::string& configuration) {
    const auto refuse = [&](const std::string& why) {
        return LanguageError(declaration.line, "While configuring '" + name + "':\n  " + why);
    };
    Vector<String> arguments;
    cp_argvec(configuration, arguments);
    std::vector<bool> taken(arguments.size());
    Variables bound;
    size_t positions = 0;
    for (const auto& [keyword, variable] : declaration.element_class.compound->parameters) {
        if (keyword.empty()) {
            if (positions == arguments.size()) throw refuse('$' + variable + ": required argument missing");
            taken[positions] = true;
            bound[variable] = arguments[positions++];
            continue;
        }
        if (keyword == rest_keyword) bound[variable] = "";
        for (size_t i = positions; i < arguments.size(); ++i) {
            if (keyword == rest_keyword && !taken[i]) {
                bound[variable] += (bound[variable].empty() ? "" : ", ") + arguments[i];
                taken[i] = true;
            } else if (const KeywordArgument given = split_keyword(arguments[i]); given.keyword == keyword) {
                bound[variable] = given.value;
                taken[i] = true;
            }
        }
        if (!bound.contains(variable)) throw refuse(keyword + ": required argument missing");
    }
    if (std::find(taken.begin(), taken.end(), false) != taken.end()) throw refuse("too many arguments");
    return bound;
}

void check_ports(const std::set<int>& used, int count, const std::string& side, const Declaration& declaration) {
    const std::string subject = "'" + declaration.name + "' ";
    if (!used.empty() && *used.rbegin() >= count) {
        throw LanguageError(declaration.line, subject + "has no " + side + ' ' + std::to_string(*used.rbegin()));
    }
    for (int port = 0; port < count; ++port) {
        if (!used.contains(port)) {
            throw LanguageError(declaration.line, subject + side + ' ' + std::to_string(port) + " unused");
        }
    }
}

// Every port of a compound element must be connected, and no other.
void check_compound_ports(const Body& body) {
    std::map<int, std::set<int>> inputs;
    std::map<int, std::set<int>> outputs;
    for (const auto& [from, to, line] : body.connections) {
        outputs[from.element].insert(from.number);
        inputs[to.element].insert(to.number);
    }
    for (int i = 0; i < std::ssize(body.declarations); ++i) {
        if (const Body* compound = body.declarations[i].element_class.compound) {
            check_ports(inputs[i], compound->inputs, "input", body.declarations[i]);
            check_ports(outputs[i], compound->outputs, "output", body.declarations[i]);
        }
    }
    for (const auto& enclosed : body.enclosed) check_compound_ports(*enclosed);
}

class Expander {
public:
    FlatGraph expand_file(const Body& file, const Variables& overrides) {
        check_compound_ports(file);
        expand_body({&file, nullptr, overrides}, "", {});
        for (const auto& [from, link] : links_) {
            if (from.element >= 0) graph_.connections.push_back({from, follow_junctions(link), link.line});
        }
        return std::move(graph_);
    }

private:
    std::string full_name(const std::string& prefix, const std::string& name, int line) {
        budget_.spend(prefix.size() + name.size(), line);
        return prefix + name;
    }

    // Plain elements come before the parts of compound ones, as in FastClick's `list` handler.
    void expand_body(Scope scope, const std::string& prefix, Ends outside) {
        const Body& body = *scope.body;
        // As on FastClick, a compound element's definitions are filled in at once, and the file's where they are
        // used.
        for (const auto& [name, value, line] : body.definitions) {
            scope.variables.try_emplace(name,
                                        body.enclosing != nullptr ? scope.substitute(value, line, budget_) : value);
        }

        std::vector<Ends> ends;
        for (const auto& [name, element_class, configuration, line] : body.declarations) {
            if (element_class.compound != nullptr) {
                junctions_ += 2;
                ends.push_back({1 - junctions_, -junctions_});
                continue;
            }
            const int index = static_cast<int>(graph_.elements.size());
            ends.push_back({index, index});
            graph_.elements.push_back({full_name(prefix, name, line), element_class.factory,
                                       scope.substitute(configuration, line, budget_), line,
                                       std::string(element_class.name)});
        }

        for (const auto& [from, to, line] : body.connections) {
            const bool from_input = from.element == input_element;
            const Connection link{{from_input ? outside.entry : ends[from.element].exit, from.number},
                                  {to.element == output_element ? outside.exit : ends[to.element].entry, to.number},
                                  line};
            if (links_.try_emplace(link.from, link).first->second.to != link.to) {
                throw LanguageError(line, "illegal reuse of '" + prefix +
                                              (from_input ? "input" : body.declarations[from.element].name) +
                                              "' push output " + std::to_string(from.number));
            }
        }

        for (size_t i = 0; i < ends.size(); ++i) {
            if (ends[i].entry < 0) expand_compound(body.declarations[i], scope, prefix, ends[i]);
        }
    }

    void expand_compound(const Declaration& declaration, const Scope& user, const std::string& prefix, Ends ends) {
        // Scope is lexical: the compound sees the variables around its definition, not those around its use.
        const Body* compound = declaration.element_class.compound;
        const Scope* definer = &user;
        while (definer->body != compound->enclosing) definer = definer->enclosing;

        const std::string name = full_name(prefix, declaration.name, declaration.line);
        const std::string configuration = user.substitute(declaration.configuration, declaration.line, budget_);
        expand_body({compound, definer, bind_arguments(declaration, name, configuration)}, name + '/', ends);
    }

    Port follow_junctions(const Connection& link) {
        Port end = link.to;
        for (size_t steps = 0; end.element < 0; ++steps) {
            if (steps > links_.size())
                throw LanguageError(link.line, "this connection loops and reaches no element");
            end = links_.at(end).to;
        }
        // Shortens the path for the next connection that joins it.
        for (Port port = link.to; port.element < 0;) port = std::exchange(links_.at(port).to, end);
        return end;
    }

    FlatGraph graph_;
    std::map<Port, Connection, PortOrder> links_;
    int junctions_ = 0;
    TextBudget budget_;
};

}  // namespace

FlatGraph expand(const Body& file, const Variables& overrides) {
    return Expander().expand_file(file, overrides);
}

}  // namespace miniclick
