#include "dipu/core/memory/base/options.h"

#include <algorithm>
#include <bit>
#include <charconv>
#include <stdexcept>
#include <utility>

#include "dipu/core/support/text.h"

namespace dipu {
namespace {

using std::string_view;

constexpr int64_t kLargestMiB = kLargestRequest / kMiB;

// "key:value" as its two halves.
std::pair<string_view, string_view> split_pair(string_view entry) {
  const size_t colon = entry.find(':');
  if (colon == string_view::npos) return {entry, {}};
  return {trim(entry.substr(0, colon)), trim(entry.substr(colon + 1))};
}

// Splits at the commas outside brackets.
std::vector<string_view> split_entries(string_view text) {
  std::vector<string_view> entries;
  size_t start = 0;
  bool is_in_list = false;
  for (size_t i = 0; i <= text.size(); ++i) {
    if (i == text.size() || (text[i] == ',' && !is_in_list)) {
      const string_view entry = trim(text.substr(start, i - start));
      if (!entry.empty()) entries.push_back(entry);
      start = i + 1;
    } else if (text[i] == '[' || text[i] == ']') {
      is_in_list = text[i] == '[';
    }
  }
  return entries;
}

std::optional<double> parse_share(string_view text) {
  double share = 0;
  const char* end = text.data() + text.size();
  const auto [stop, problem] = std::from_chars(text.data(), text.data() + text.size(), share);
  if (problem == std::errc() && stop == end && share >= 0 && share <= 1) return share;
  return std::nullopt;
}

std::optional<size_t> parse_power_of_two_or_zero(string_view text) {
  const auto number = parse_integer(text);
  if (!number || *number < 0 || std::popcount(static_cast<size_t>(*number)) > 1) return {};
  return *number;
}

bool read_mebibytes(string_view text, size_t& bytes) {
  const auto number = parse_integer(text);
  if (!number || *number < 20) return false;
  bytes = std::min(*number, kLargestMiB) * kMiB;
  return true;
}

bool read_divisions(string_view text, AllocatorOptions& options) {
  auto& divisions = options.divisions;
  if (const auto everywhere = parse_power_of_two_or_zero(text)) {
    divisions.fill(*everywhere);
    return true;
  }
  if (!text.starts_with('[') || !text.ends_with(']')) return false;
  size_t unset_from = 0;
  for (const string_view entry : split_entries(text.substr(1, text.size() - 2))) {
    const auto [from, count] = split_pair(entry);
    const auto steps = parse_power_of_two_or_zero(count);
    const size_t mebibytes = parse_power_of_two_or_zero(from).value_or(0);
    if (!steps || (from != ">" && mebibytes == 0)) return false;
    if (from == ">") {
      std::fill(divisions.begin() + unset_from, divisions.end(), *steps);
      continue;
    }
    const size_t row = std::min<size_t>(std::countr_zero(mebibytes), divisions.size() - 1);
    if (unset_from == 0) std::fill_n(divisions.begin(), row, *steps);
    divisions[row] = *steps;
    unset_from = row + 1;
  }
  return true;
}

bool read_expandable(string_view text, AllocatorOptions& options) {
  const std::string word = to_upper(text);
  options.expandable_segments = word == "TRUE" || word == "1";
  return *options.expandable_segments || word == "FALSE" || word == "0";
}

struct Key {
  string_view name;
  string_view accepted{};
  bool (*read)(string_view value, AllocatorOptions& options) = nullptr;  // Null: no effect.
};

constexpr auto kKeys = std::to_array<Key>({
    {"max_split_size_mb", "a whole number of MiB, 20 or more",
     [](string_view value, AllocatorOptions& options) {
       return read_mebibytes(value, options.max_split_size);
     }},
    {"max_non_split_rounding_mb", "a whole number of MiB, 20 or more",
     [](string_view value, AllocatorOptions& options) {
       return read_mebibytes(value, options.max_oversize_waste);
     }},
    {"garbage_collection_threshold", "a number above 0 and below 1",
     [](string_view value, AllocatorOptions& options) {
       options.garbage_collection_threshold = parse_share(value).value_or(0);
       return options.garbage_collection_threshold > 0 && options.garbage_collection_threshold < 1;
     }},
    {"per_process_memory_fraction", "a number from 0 to 1",
     [](string_view value, AllocatorOptions& options) {
       options.memory_fraction = parse_share(value);
       return options.memory_fraction.has_value();
     }},
    {"roundup_power2_divisions", "a power of two, or a list of them such as [256:1,512:2,>:4]",
     read_divisions},
    {"expandable_segments", "True or False", read_expandable},
    {"backend"},
    {"graph_capture_record_stream_reuse"},
    {"large_segment_size_mb"},
    {"pinned_free_catch_all"},
    {"pinned_max_cached_size_mb"},
    {"pinned_max_round_threshold_mb"},
    {"pinned_num_register_threads"},
    {"pinned_reserve_segment_size_mb"},
    {"pinned_use_background_threads"},
    {"pinned_use_cuda_host_register"},
    {"pinned_use_hip_host_register"},
    {"release_lock_on_cudamalloc"},
    {"release_lock_on_hipmalloc"},
    {"throw_on_cudamalloc_oom"},
    // torch_npu's own.
    {"base_addr_aligned_kb"},
    {"multi_stream_lazy_reclaim"},
    {"page_size"},
    {"pin_memory_expandable_segments"},
    {"pinned_mem_register"},
    {"release_lock_on_npumalloc"},
    {"segment_size_mb"},
});

}  // namespace

AllocatorOptions parse_allocator_options(string_view text, string_view origin,
                                         const AllocatorOptions& before) {
  AllocatorOptions options{.expandable_segments = before.expandable_segments,
                           .text = std::string(trim(text))};
  for (const string_view entry : split_entries(trim(text))) {
    const auto [name, value] = split_pair(entry);
    const std::string upper = to_upper(name);
    const auto distance = [&](const Key& key) { return edit_distance(upper, to_upper(key.name)); };
    const auto is_named = [&](const Key& key) { return to_upper(key.name) == upper; };
    const auto* const found = std::ranges::find_if(kKeys, is_named);
    const Key& key = found != kKeys.end() ? *found : *std::ranges::min_element(kKeys, {}, distance);
    if (value.empty()) {
      throw std::invalid_argument(concat(origin, " has '", entry,
                                         "' where it needs key:value, such as "
                                         "expandable_segments:True."));
    }
    if (found == kKeys.end()) {
      throw std::invalid_argument(
          concat(origin, " has the unrecognized key '", name, "'. Did you mean ", key.name, '?'));
    }
    if (key.read == nullptr) {
      options.notices.push_back(
          concat(key.name, " in ", origin, " has no effect on dipu's allocators."));
    } else if (!key.read(value, options)) {
      throw std::invalid_argument(concat(origin, " gives ", key.name, " the value '", value,
                                         "', which is not valid. It takes ", key.accepted, '.'));
    }
  }
  return options;
}

}  // namespace dipu
