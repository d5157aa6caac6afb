// What Debian's archives expect of the GNU C library, and the SDK's lacks. EnclaveESP and EnclaveIKE omit it.
#include <cctype>
#include <cstdint>
#include <cstdlib>
#include <cstring>

namespace {

// The C locale, in that library's form: tables that are indexed from -128.
struct Characters {
    Characters() {
        for (int letter = 0; letter < 256; ++letter) {
            const int tests[] = {isblank(letter),
                                 iscntrl(letter),
                                 ispunct(letter),
                                 isalnum(letter),
                                 0,
                                 0,
                                 0,
                                 0,
                                 isupper(letter),
                                 islower(letter),
                                 isalpha(letter),
                                 isdigit(letter),
                                 isxdigit(letter),
                                 isspace(letter),
                                 isprint(letter),
                                 isgraph(letter)};
            for (int bit = 0; bit < 16 && letter < 128; ++bit)
                all_classes[128 + letter] |= (tests[bit] != 0) << bit;
            all_lower[128 + letter] = tolower(letter);
        }
    }

    uint16_t all_classes[384] = {};
    int32_t all_lower[384] = {};
    const uint16_t* classes = all_classes + 128;
    const int32_t* lower = all_lower + 128;
};

Characters characters;

}  // namespace

// NOLINTBEGIN(bugprone-reserved-identifier)
extern "C" {

void* __memcpy_chk(void* to, const void* from, size_t size, size_t room) {
    if (size > room) abort();
    return memcpy(to, from, size);
}

const uint16_t** __ctype_b_loc() {
    return &characters.classes;
}

const int32_t** __ctype_tolower_loc() {
    return &characters.lower;
}

void __assert_fail(const char* /*claim*/, const char* /*file*/, unsigned /*line*/, const char* /*function*/) {
    abort();
}
}
// NOLINTEND(bugprone-reserved-identifier)
