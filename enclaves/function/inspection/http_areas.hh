// The parts of an HTTP message that the IDS's rules look at. Each is made when it is first asked for. A response
// has its request's method and URI.
#pragma once

#include <list>

#include "function/inspection/areas.hh"
#include "function/inspection/http.hh"
#include "function/inspection/regex.hh"

namespace egw::function {

class HttpAreas final : public Areas {
public:
    // The messages must stay as they are while this lasts.
    HttpAreas(const HttpMessage& message, const HttpMessage& request, Budget& budget)
        : message_(message), request_(message.response ? request : message), budget_(budget) {}

    std::optional<AreaText> text_of(Area area) override;

    // Only so many of the body's newest bytes are shown, besides its start.
    void show_newest(size_t size) { shown_ = size, form_.reset(); }

    std::optional<Bytes> raw;
    bool asked_past_head = false;  // for the body or the stream

private:
    std::optional<AreaText> body() const;
    std::optional<AreaText> form();
    std::optional<Text> part_of_head(Area area);
    std::optional<Text> part_of_fields(Area area);
    std::optional<Text> field(Text name);
    const std::vector<HttpField>& fields();
    Text keep(std::string text) { return made_.emplace_back(std::move(text)); }

    const HttpMessage& message_;
    const HttpMessage& request_;
    Budget& budget_;
    size_t shown_ = ~size_t{0};
    uint32_t known_ = 0;  // a bit for each area
    std::array<std::optional<Text>, area_count> parts_;
    std::optional<std::vector<HttpField>> fields_;
    std::optional<std::array<std::string, 2>> form_;  // its start and its rest
    std::list<std::string> made_;
};

}  // namespace egw::function
