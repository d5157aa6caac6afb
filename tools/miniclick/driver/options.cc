#include "driver/options.hh"

#include <algorithm>
#include <span>
#include <stdexcept>
#include <utility>

#include "runtime/text.hh"

namespace miniclick {

const char* const usage = R"(Usage: miniclick [OPTION]... [NAME=value]... [FILE]

Runs a Click graph on one thread. With no FILE, or with -, it reads the graph from standard input.
NAME=value sets $NAME, whatever the graph defines.

  -f, --file FILE            read the graph from FILE
  -e, --expression TEXT      take TEXT as the graph
  -h, --handler ELEMENT.NAME print a handler's value at the end; ELEMENT may be a class or a pattern
  -q, --quit                 set the graph up, but do not run it
  -R, --allow-reconfigure    provide the hotconfig handler
  -u, --unix-socket PATH     serve ControlSocket on a UNIX socket that only its owner can use
  -p, --port PORT            serve ControlSocket on 127.0.0.1
  -j, --threads 1            more threads need FastClick
      --dpdk ARGUMENT... --  start DPDK with these arguments, which must name one core
      --flatten              print the graph without compound elements, as click-flatten does
      --help                 print this text
)";

namespace {

struct Flag {
    char letter;
    std::string_view name;
    bool takes_value;
};

constexpr Flag flags[] = {
    {'f', "file", true},        {'e', "expression", true},         {'h', "handler", true}, {'q', "quit", false},
    {'u', "unix-socket", true}, {'R', "allow-reconfigure", false}, {'p', "port", true},    {'j', "threads", true},
};

class OptionParser {
public:
    OptionParser(int count, char** words) : program_(words[0]), rest_(words + 1, count - 1) {}

    Options parse() {
        while (!rest_.empty()) {
            const std::string_view word = take();
            if (word == "--") {
                while (!rest_.empty()) parse_operand(take());
            } else if (word == "--help") {
                options_.help = true;
            } else if (word == "--flatten") {
                options_.flatten = true;
            } else if (word == "--dpdk") {
                parse_dpdk();
            } else if (word.starts_with("--")) {
                parse_long(word.substr(2));
            } else if (word.starts_with('-') && word != "-") {
                parse_short(word.substr(1));
            } else {
                parse_operand(word);
            }
        }
        return std::move(options_);
    }

private:
    char* take() { return std::exchange(rest_, rest_.subspan(1)).front(); }

    std::string_view take_value(const Flag& flag) {
        if (rest_.empty()) throw std::invalid_argument("'--" + std::string(flag.name) + "' requires an argument");
        return take();
    }

    static std::invalid_argument unknown(const std::string& option) {
        return std::invalid_argument("unrecognized option '" + option +
                                     "'; any other that click has needs FastClick");
    }

    void parse_dpdk() {
        std::vector<char*>& arguments = options_.dpdk_arguments.emplace(1, program_);
        while (!rest_.empty() && rest_.front() != std::string_view("--")) arguments.push_back(take());
        if (rest_.empty()) throw std::invalid_argument("expected '--' after the arguments of '--dpdk'");
        take();
    }

    void parse_long(std::string_view word) {
        const std::string_view name = word.substr(0, word.find('='));
        const Flag* flag = std::ranges::find(flags, name, &Flag::name);
        if (flag == std::end(flags) || (name != word && !flag->takes_value))
            throw unknown("--" + std::string(name));
        if (name != word) return apply(*flag, word.substr(name.size() + 1));
        apply(*flag, flag->takes_value ? take_value(*flag) : "");
    }

    void parse_short(std::string_view letters) {
        for (; !letters.empty(); letters.remove_prefix(1)) {
            const Flag* flag = std::ranges::find(flags, letters[0], &Flag::letter);
            if (flag == std::end(flags)) throw unknown({'-', letters[0]});
            if (flag->takes_value) return apply(*flag, letters.size() > 1 ? letters.substr(1) : take_value(*flag));
            apply(*flag, "");
        }
    }

    void parse_operand(std::string_view word) {
        const std::string_view name = word.substr(0, word.find('='));
        if (name == word || name.empty() || !std::ranges::all_of(name, is_word_character)) {
            return set_graph(options_.file, word);
        }
        if (!options_.variables.emplace(name, word.substr(name.size() + 1)).second) {
            throw std::invalid_argument("parameter '" + std::string(name) + "' multiply defined");
        }
    }

    void set_graph(std::optional<std::string>& source, std::string_view value) {
        if (options_.file || options_.expression)
            throw std::invalid_argument("router configuration specified twice");
        source = value;
    }

    void apply(const Flag& flag, std::string_view value) {
        switch (flag.letter) {
            case 'f':
                return set_graph(options_.file, value);
            case 'e':
                return set_graph(options_.expression, value);
            case 'h':
                return options_.handlers.push_back(std::string(value));
            case 'u':
                return options_.unix_sockets.push_back(std::string(value));
            case 'p':
                if (const auto port = parse_decimal(value, UINT16_MAX)) return options_.ports.push_back(*port);
                throw std::invalid_argument("'--port' expects a number up to 65535; PORT+ needs FastClick");
            case 'j':
                if (value != "1") throw std::invalid_argument("any number of threads but 1 needs FastClick");
                break;
            case 'q':
                options_.quit = true;
                break;
            default:
                options_.allow_reconfigure = true;
        }
    }

    char* program_;
    std::span<char*> rest_;
    Options options_;
};

}  // namespace

Options parse_options(int count, char** words) {
    return OptionParser(count, words).parse();
}

}  // namespace miniclick
