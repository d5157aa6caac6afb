// The handlers of every network function.
#include "functions/functionelement.hh"
#include "shared/enclave_options.hh"

namespace egw {

using function::QueryType;

uint64_t FunctionElement::load_number() try {
    query(QueryType::status);
    return live().load_number();
} catch (const host::Refusal&) {
    return 0;
}

std::string FunctionElement::query(QueryType type) {
    const Buffer answer = live().query({type});
    return {answer.begin(), answer.end()};
}

// The bound is for a function that makes alerts as fast as they are read.
std::string FunctionElement::all_alerts() {
    std::string text;
    for (uint64_t next = 0, pages = 0; pages < 16; ++pages) {
        const Buffer page = live().query({QueryType::alerts, next});
        Reader reader(page);
        next = reader.get<uint64_t>();
        const auto lines = reader.get<std::vector<std::string>>();
        if (lines.empty()) break;
        for (const std::string& line : lines) text.append(line) += '\n';
        next += lines.size();
    }
    return text;
}

DropCounts FunctionElement::drop_counts() const {
    DropCounts drops;
    for (size_t i = 1; i < function::reason_count; ++i)
        drops.emplace_back(function::reason_names[i], shared_->counts[i]);
    return drops;
}

void FunctionElement::add_handlers() {
    using Self = FunctionElement;
    add_reader(this, "count", [](Self& self) { return std::to_string(self.shared_->counts[0]); });
    add_reader(this, "drops", [](Self& self) { return total_of(self.drop_counts()); });
    add_reader(this, "drop_reasons", [](Self& self) { return json_of(self.drop_counts()); });
    add_reader(this, "backend", [](Self& self) { return name_of(self.options_.backend); });
    add_reader(this, "protection", [](Self& self) { return host::describe(self.live().protection()); });
    add_reader(this, "protection_code", [](Self& self) { return host::code_of(self.live().protection()); });
    add_reader(this, "ecalls", [](Self& self) { return std::to_string(self.live().ecalls()); });
    add_reader(this, "workers", [](Self& self) { return workers_of(self.options_, self.live().worker_pool()); });
    add_reader(this, "peak_heap", [](Self& self) { return std::to_string(self.live().peak_heap()); });
    add_reader(this, "alerts", [](Self& self) { return self.all_alerts(); });
    add_reader(this, "counters", [](Self& self) { return self.query(QueryType::counters); });
    add_reader(this, "report", [](Self& self) { return host::to_hex(self.shared_->last_report); });
    add_reader(this, "provision", [](Self& self) { return host::to_hex(self.shared_->last_reply); });
    add_reader(this, "rules", [](Self& self) {
        return "{\"waiting\":\"" + self.live().waiting() + "\"," + self.query(QueryType::status).substr(1);
    });

    add_writer(this, "rules", [](Self& self, std::string_view path) {
        self.live().load(read_rule_set(std::string(view(cp_unquote(click_string(path))))));
    });
    add_writer(this, "try_rules", [](Self& self, std::string_view path) {
        self.live().check_rules(read_rule_set(std::string(view(cp_unquote(click_string(path))))),
                                self.setup_.outputs);
    });
    add_writer(this, "flush", [](Self& self, std::string_view /*text*/) { self.query(QueryType::flush); });
    add_writer(this, "destroy", [](Self& self, std::string_view /*text*/) { self.live().destroy(); });
    add_writer(this, "upgrade", [](Self& self, std::string_view folder) {
        const auto path = folder.empty() ? self.options_.folder
                                         : std::filesystem::absolute(view(cp_unquote(click_string(folder))));
        if (!std::filesystem::is_directory(path))
            throw std::invalid_argument("expected a folder of images, such as PREFIX/lib/enclavegw");
        self.live().upgrade(path);
        self.report_unlinked();
    });
    add_writer(this, "report", [](Self& self, std::string_view text) {
        auto query = decode<function::Query>(host::parse_hex(text));
        query.type = QueryType::report;
        self.shared_->last_report = self.live().query(query);
    });
    add_writer(this, "provision", [](Self& self, std::string_view text) {
        if (const auto message = self.shared_->parts.add(text, limits::rule_set_size))
            self.shared_->last_reply = self.live().provision(*message);
    });
}

}  // namespace egw
