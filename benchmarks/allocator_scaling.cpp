// Does a call cost more with 1,000,000 live blocks than with 10,000, beyond its cache misses?
//
// usage: allocator_scaling [LIVE_BLOCKS]
//
// Each step frees a live block and allocates another of a random size. "Scattered" picks among all
// the blocks. "Local" picks among 1,000 of them while the rest, and the gaps between those, stay in
// the allocator: any search or tree would still pay for them, but the processor's cache does not.
// "Miss" is one dependent load from a table as large as the allocator's records. Under
// `valgrind --tool=callgrind --toggle-collect='*churn*'`, one size gives instruction counts.
#include <algorithm>
#include <cstdio>
#include <ctime>
#include <numeric>
#include <random>
#include <span>
#include <vector>

#include "dipu/core/memory/caching_allocator.h"
#include "dipu/core/memory/simulation/address_device.h"
#include "dipu/core/support/text.h"

namespace dipu {
namespace {

constexpr size_t kSteps = 1'000'000;
constexpr size_t kLocalBlocks = 1000;
constexpr size_t kDeviceBytes = size_t{1} << 42;

double thread_nanoseconds() {
  timespec now{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
  return (static_cast<double>(now.tv_sec) * 1e9) + static_cast<double>(now.tv_nsec);
}

// From 1 byte to 4 MiB, with each power of two as likely as the next.
size_t random_size(std::mt19937_64& random) {
  return 1 + (random() % (size_t{512} << (random() % 14)));
}

// Nanoseconds a call.
[[gnu::noinline]] double churn(CachingAllocator& allocator, Stream& stream,
                               std::span<Block*> blocks,
                               const std::vector<std::pair<size_t, size_t>>& steps) {
  const double start = thread_nanoseconds();
  for (const auto& [pick, size] : steps) {
    Block*& block = blocks[pick % blocks.size()];
    allocator.free(block);
    block = allocator.allocate(size, stream);
  }
  return (thread_nanoseconds() - start) / static_cast<double>(2 * steps.size());
}

double miss_nanoseconds(size_t count, std::mt19937_64& random) {
  std::vector<Chunk> records(count);
  std::vector<size_t> order(count);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::shuffle(order, random);
  for (size_t i = 0; i < count; ++i) records[order[i]].next = &records[order[(i + 1) % count]];
  const Chunk* volatile at = records.data();
  const double start = thread_nanoseconds();
  for (size_t step = 0; step < kSteps; ++step) at = at->next;
  return (thread_nanoseconds() - start) / kSteps;
}

void measure(Algorithm algorithm, size_t live) {
  std::mt19937_64 random(live);
  AddressDevice device(kDeviceBytes);
  Stream& stream = device.device().default_stream();
  CachingAllocator allocator(device.device(), {.algorithm = algorithm});
  std::vector<Block*> blocks(live);
  for (Block*& block : blocks) block = allocator.allocate(random_size(random), stream);
  std::vector<std::pair<size_t, size_t>> steps(kSteps);
  for (auto& step : steps) step = {random(), random_size(random)};

  double scattered = 1e9;
  double local = 1e9;
  for (int round = 0; round < 3; ++round) {
    scattered = std::min(scattered, churn(allocator, stream, blocks, steps));
    local = std::min(local, churn(allocator, stream, {blocks.data(), kLocalBlocks}, steps));
  }
  std::printf("| %s | %zu | %.0f | %.0f | %.0f |\n", std::string(name_of(algorithm)).c_str(), live,
              local, scattered, miss_nanoseconds(live, random));
  for (Block* block : blocks) allocator.free(block);
}

}  // namespace
}  // namespace dipu

int main(int count, char** arguments) try {
  std::vector<int64_t> sizes = {10'000, 100'000, 1'000'000};
  if (count > 1) sizes = {dipu::parse_integer(arguments[1]).value_or(0)};
  if (sizes[0] < 1000 || sizes[0] > 5'000'000) {
    dipu::notice("allocator_scaling takes a number of live blocks from 1000 to 5000000.");
    return 2;
  }
  std::printf("| ns a call | live blocks | local | scattered | one miss |\n");
  std::printf("| --- | ---: | ---: | ---: | ---: |\n");
  for (const auto algorithm : {dipu::Algorithm::kTorch, dipu::Algorithm::kBf}) {
    for (const int64_t live : sizes) dipu::measure(algorithm, live);
  }
} catch (const std::exception& error) {
  dipu::notice(error.what());
  return 1;
}
