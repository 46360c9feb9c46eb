// Blocks at chosen addresses, which checkpoints of a graph's pool need.
#include <random>

#include "tests/core/support.h"

namespace dipu::test {
namespace {

constexpr PoolId kPool{1, 0};

class Placement : public SimTest, public ::testing::WithParamInterface<const char*> {
 protected:
  void SetUp() override {
    cache.begin_diversion({kPool, [](const Stream& /*any*/) { return true; }});
  }

  void TearDown() override {
    free_all();
    cache.end_diversion(kPool);
    cache.release_pool(kPool);
    SimTest::TearDown();
  }

  void free_all() {
    for (Block* block : std::exchange(live, {})) cache.free(block);
  }

  void shuffle(std::minstd_rand& random) {
    for (int step = 0; step < 40; ++step) {
      if (live.size() > 8 && random() % 3 != 0) {
        std::swap(live[random() % live.size()], live.back());
        cache.free(live.back());
        live.pop_back();
      } else {
        const size_t largest = random() % 2 == 0 ? kMiB : 4 * kMiB;
        live.push_back(cache.allocate(1 + (random() % largest), main_stream));
      }
    }
  }

  CachingAllocator cache{device, config_of(Algorithm::kTorch, GetParam())};
  std::vector<Block*> live;
};

void* address_of(const BlockPicture& block) {
  return reinterpret_cast<void*>(block.address);  // NOLINT(performance-no-int-to-ptr)
}

TEST_P(Placement, PutsBackWhatAPoolHeldBeforeOtherWork) {
  std::seed_seq seeds{1};
  std::minstd_rand random(seeds);
  for (int round = 0; round < 10; ++round) {
    shuffle(random);
    const std::vector<BlockPicture> before = cache.blocks_in(kPool);
    const int64_t allocated = cache.statistics().block_bytes.current();
    ASSERT_EQ(before.size(), live.size());
    shuffle(random);
    free_all();
    for (const BlockPicture& block : before) {
      live.push_back(cache.allocate_at(address_of(block), block.requested, block.size));
      EXPECT_EQ(live.back()->address, address_of(block));
    }
    EXPECT_EQ(cache.statistics().block_bytes.current(), allocated);
    expect_counters_match_recount(cache);
  }
}

TEST_P(Placement, RefusesBytesThatAreNotFree) {
  Block* first = cache.allocate(1024, main_stream);
  live.push_back(cache.allocate(1024, main_stream));
  char* const gap = static_cast<char*>(first->address);
  cache.free(first);
  const auto place = [&](char* address, size_t bytes) {
    live.push_back(cache.allocate_at(address, bytes));
  };
  EXPECT_THROW(place(gap + 1024, 1), std::invalid_argument);
  EXPECT_THROW(place(gap + 512, 513), std::invalid_argument);
  EXPECT_THROW(place(gap + 1, 1), std::invalid_argument);
  EXPECT_THROW(place(nullptr, 1), std::invalid_argument);
  place(gap + 512, 512);
  expect_counters_match_recount(cache);
}

INSTANTIATE_TEST_SUITE_P(Pools, Placement,
                         ::testing::Values("expandable_segments:True",
                                           "expandable_segments:False"));

}  // namespace
}  // namespace dipu::test
