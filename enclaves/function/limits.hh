// Every limit and timer of the functions that is not in wire/. docs/limits.md explains them to users.
#pragma once

#include <cstddef>
#include <cstdint>

namespace egw::function {

using Time = uint64_t;  // nanoseconds since 1970, or a span of them
constexpr Time second = 1'000'000'000, minute = 60 * second, hour = 60 * minute;
constexpr Time latest_time = Time{1} << 63, never = ~Time{0};

}  // namespace egw::function

namespace egw::limits {

constexpr size_t eviction_sample = 16;  // a full table drops, of this many entries, the first that would expire

constexpr size_t alert_bytes = 2 << 20;       // kept; the oldest make way
constexpr size_t alert_text = 512;            // bytes of any one value in an alert
constexpr size_t reported_bytes = 256 << 10;  // of alerts, in one answer to the host
constexpr size_t reported_rules = 8192;
constexpr size_t migration_record = 512 << 10;

constexpr size_t header_copy_size = 256;  // of a packet's bytes, for the functions that read only headers

constexpr function::Time opening_time = 2 * function::minute;  // for a TCP connection, as are the next two
constexpr function::Time open_time = 24 * function::hour;
constexpr function::Time closing_time = 2 * function::minute;
constexpr function::Time unanswered_time = 30 * function::second;  // for any other flow
constexpr function::Time answered_time = 3 * function::minute;

constexpr size_t datagrams = 1024;  // in fragments, at once
constexpr size_t datagrams_of_a_source = 256;
constexpr size_t datagram_fragments = 128;                      // of one
constexpr size_t fragment_bytes = 4 << 20;                      // of all
constexpr function::Time fragment_time = 2 * function::minute;  // longer than any receiver waits

constexpr size_t stream_window = 4096;            // bytes of a stream that are always kept behind the newest
constexpr size_t body_window = 32 << 10;          // the same of an HTTP body, while memory is not short
constexpr size_t body_start = 1024;               // and its first bytes are kept to its end
constexpr int64_t any_length = int64_t{1} << 31;  // as the upper end of a rule's range
constexpr size_t held_bytes = 1 << 20;            // of one stream, that came out of order
constexpr size_t held_segments = 1024;
constexpr size_t stream_bytes_for_an_entry = 384;  // times CAPACITY is what all streams together may use,
constexpr size_t least_stream_bytes = 8 << 20, most_stream_bytes = 256 << 20;  // within these
constexpr size_t http_head = 64 << 10;
constexpr size_t http_stray_bytes = 64 << 10;  // after these, a message is looked for only where a segment starts
constexpr size_t http_pipeline = 256;
constexpr size_t http_joined_fields = 64;  // a repeated field is joined to one among the first so many
constexpr size_t encapsulations = 4;       // around one packet

constexpr size_t tls_record = (16 << 10) + 2048;  // RFC 5246 6.2.3
constexpr size_t tls_hello = 64 << 10;
constexpr function::Time key_wait = function::second / 4;  // for a program's key log, before the policy decides
constexpr size_t tls_backlog = 64 << 10;     // of a connection that has passed unread, kept in case its keys come
constexpr size_t logged_connections = 4096;  // whose secrets are kept,
constexpr function::Time logged_time = 2 * function::minute;  // and for how long

constexpr int64_t matching_steps = 4'000'000;   // for one packet; a step is about one byte compared
constexpr int64_t steps_for_a_held_byte = 256;  // more, for the packet that fills a gap or a body's window
constexpr int64_t steps_for_a_message = 512, steps_for_a_name = 64;
constexpr size_t searched_before_joining = 1 << 20;  // bytes, after which groups of rules get one prefilter
constexpr size_t group_combinations = 1024, joined_literals = 12'000;
constexpr size_t rule_tests = 128;
constexpr size_t rule_variables = 8;
constexpr size_t flow_bits = 64;  // that are set on one flow
constexpr size_t pcre_heap_kilobytes = 1024;
constexpr size_t pcre_nesting = 32;
constexpr long pcre_groups =
    1000;  // its compiler follows groups that refer to one another, at 300 bytes of stack each

}  // namespace egw::limits
