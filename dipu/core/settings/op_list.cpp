#include "dipu/core/settings/op_list.h"

#include <algorithm>
#include <filesystem>
#include <fstream>

#include "dipu/core/settings/settings.h"
#include "dipu/core/support/text.h"

namespace dipu {
namespace {

constexpr size_t kMaxListBytes = 64 << 10;
constexpr size_t kMaxEntryBytes = 512;
constexpr size_t kMaxLookaheads = 3;

// An upper bound, which stops growing once it is past the limit. Counts such as `{9}` may nest.
size_t bytes_written_out(std::string_view entry) {
  size_t bytes = entry.size();
  for (const std::string_view rest : split(entry.substr(std::min(entry.find('{'), bytes)), '{')) {
    const int64_t count = parse_integer(rest.substr(0, rest.find('}'))).value_or(1);
    bytes = std::min(bytes * std::clamp<int64_t>(count, 1, kMaxEntryBytes), kMaxEntryBytes + 1);
  }
  return bytes;
}

// Each that nests multiplies the time of a match by the name's length.
size_t lookaheads_in(std::string_view entry) {
  return std::ranges::count_if(split(entry, '('), [](std::string_view rest) {
    return rest.starts_with("?=") || rest.starts_with("?!");
  });
}

// libstdc++ lets a count or a back-reference overflow as it reads it.
bool has_huge_number(std::string_view entry) {
  constexpr int kTooManyDigits = 10;
  const auto is_digit = [](char each, char /*unused*/) { return each >= '0' && each <= '9'; };
  return std::search_n(entry.begin(), entry.end(), kTooManyDigits, '0', is_digit) != entry.end();
}

std::regex compile(const std::string& source, std::string_view entry) {
  const auto refusal = [&](const auto&... cause) {
    return std::invalid_argument(concat(source, " has ", cause..., "."));
  };
  if (entry.size() > kMaxEntryBytes) {
    throw refusal("an entry of over ", kMaxEntryBytes, " bytes. Put commas between the ops");
  }
  if (has_huge_number(entry) || bytes_written_out(entry) > kMaxEntryBytes ||
      lookaheads_in(entry) > kMaxLookaheads) {
    throw refusal("the entry `", entry, "`, which is too costly to match. Write `+` for a large ",
                  "count, and use at most ", kMaxLookaheads, " lookaheads");
  }
  if (std::ranges::any_of(entry, [](char each) { return each < '\t' || each > '~'; })) {
    throw refusal("a character that no op's name has. Write it in ASCII, and save a file as UTF-8");
  }
  if (entry.find_first_of(" \t") != std::string_view::npos) {
    throw refusal("the entry `", entry, "`, but no op's name has a space. Put commas between ops");
  }
  constexpr std::string_view kNamespace = "aten::";
  if (entry.starts_with(kNamespace)) entry.remove_prefix(kNamespace.size());
  try {
    // Without libstdc++'s last flag, a pattern such as `(.*)*x` would take for ever.
    return {entry.begin(), entry.end(),
            std::regex::ECMAScript | std::regex::icase | std::regex_constants::__polynomial};
  } catch (const std::regex_error& error) {
    throw refusal("the entry `", entry, "`, which is no regular expression (", error.what(),
                  "). Write names such as `add.Tensor`, or patterns such as `add.*`");
  }
}

}  // namespace

OpList::OpList(std::string variable, const std::string& file) : variable_(std::move(variable)) {
  add_all(variable_, settings()[variable_].text);
  std::error_code unreachable;
  if (!std::filesystem::exists(file, unreachable)) return;
  std::ifstream stream;
  if (std::filesystem::is_regular_file(file)) stream.open(file, std::ios::binary);
  if (!stream.is_open()) {
    throw std::invalid_argument(concat("./", file, " cannot be read. Make it a readable file."));
  }
  std::string text(kMaxListBytes + 1, '\0');
  text.resize(stream.read(text.data(), std::ssize(text)).gcount());
  add_all("./" + file, std::move(text));
}

void OpList::add_all(const std::string& source, std::string text) {
  if (text.size() > kMaxListBytes) {
    throw std::invalid_argument(concat(source, " is longer than ", format_bytes(kMaxListBytes),
                                       ". A pattern such as `add.*` stands for many ops."));
  }
  std::ranges::replace_if(text, [](char each) { return each == '\n' || each == '\r'; }, ',');
  for (const std::string_view quoted : split(text, ',')) {
    // The space keeps `trim` from taking the bytes round a quote for a byte order mark.
    std::string bare = concat(' ', quoted);
    std::erase_if(bare, [](char each) { return each == '"' || each == '\''; });
    if (!trim(bare).empty()) patterns_.push_back(compile(source, trim(bare)));
  }
}

bool OpList::has(const std::string& name) const {
  return std::ranges::any_of(
      patterns_, [&](const std::regex& pattern) { return std::regex_match(name, pattern); });
}

}  // namespace dipu
