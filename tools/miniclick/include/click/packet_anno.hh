// Where the annotations lie in Packet::anno_u8().
#pragma once

inline constexpr int DST_IP_ANNO_OFFSET = 0;
inline constexpr int DST_IP_ANNO_SIZE = 4;
inline constexpr int DST_IP6_ANNO_OFFSET = 0;
inline constexpr int DST_IP6_ANNO_SIZE = 16;
