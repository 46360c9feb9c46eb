#pragma once

#include <cstdint>
#include <optional>
#include <sstream>
#include <string>
#include <string_view>
#include <vector>

namespace dipu {

template <typename... Parts>
std::string concat(const Parts&... parts) {
  std::ostringstream text;
  (text << ... << parts);
  return text.str();
}

// Drops what shells and editors leave around a value: white space, a BOM and matching quotes.
std::string_view trim(std::string_view text);

// The trimmed pieces between separators, empty ones included.
std::vector<std::string_view> split(std::string_view text, char separator);

std::string to_upper(std::string_view text);

// The whole text as a decimal integer with an optional sign.
std::optional<int64_t> parse_integer(std::string_view text);

// "4096", "1.5GiB", "512 mb". KiB to TiB and bare K to T count in 1024s, KB to TB in 1000s.
std::optional<int64_t> parse_bytes(std::string_view text);

// "1.5 GiB".
std::string format_bytes(uint64_t bytes);

// The number of single-character edits between the two.
size_t edit_distance(std::string_view from, std::string_view to);

// Writes "dipu: <message>" to stderr as one line.
void notice(std::string_view message);

}  // namespace dipu
