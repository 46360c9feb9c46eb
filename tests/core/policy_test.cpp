// The character of each algorithm, its options, and what happens when memory runs out.
#include <random>

#include "dipu/core/memory/simulation/address_device.h"
#include "tests/core/support.h"

namespace dipu::test {
namespace {

using enum Algorithm;

constexpr size_t kGiB = 1024 * kMiB;

// An allocator on an address-only device. Sizes are in MiB.
class Rig {
 public:
  explicit Rig(const AllocatorConfig& config, size_t capacity = 80 * kGiB)
      : device_(capacity), allocator_(device_.device(), config) {}
  Rig(const Rig&) = delete;
  Rig& operator=(const Rig&) = delete;

  ~Rig() {
    while (!live_.empty()) free(live_.back());
    allocator_.empty_cache();
    EXPECT_EQ(counts().held_bytes, 0U);
  }

  Block* allocate(double mebibytes) {
    const auto bytes = static_cast<size_t>(mebibytes * kMiB);
    return live_.emplace_back(allocator_.allocate(bytes, device_.device().default_stream()));
  }

  // Returns the address that the block had.
  void* free(Block* block) {
    void* address = block->address;
    std::erase(live_, block);
    allocator_.free(block);
    return address;
  }

  double size_for(double mebibytes) {
    return static_cast<double>(CachingAllocator::size_of(allocate(mebibytes))) / kMiB;
  }
  std::string refusal_of(double mebibytes) {
    return message_from<OutOfMemory>([&] { allocate(mebibytes); });
  }

  CachingAllocator* operator->() { return &allocator_; }
  [[nodiscard]] const AddressDevice::Counts& counts() const { return device_.counts(); }
  [[nodiscard]] size_t reserved() const { return counts().held_bytes / kMiB; }

 private:
  AddressDevice device_;
  CachingAllocator allocator_;
  std::vector<Block*> live_;
};

TEST(Torch, TakesTheSmallestGapAndTheEndOfTheRangeLast) {
  Rig rig({});
  std::vector<Block*> gaps;
  for (const double size : {9.0, 7.01, 7.0, 7.0}) {
    gaps.push_back(rig.allocate(size));
    rig.allocate(2);
  }
  rig.allocate(19.5);  // Leaves 2.49 MiB at the end.
  std::vector<void*> addresses;
  addresses.reserve(gaps.size());
  for (Block* gap : gaps) addresses.push_back(rig.free(gap));
  for (const int gap : {2, 3, 1, 0})
    EXPECT_EQ(rig.allocate(gap > 0 ? 7 : 2)->address, addresses[gap]);
}

TEST(Torch, GrowsInPlaceByPages) {
  Rig rig({});
  void* first = rig.free(rig.allocate(30));
  EXPECT_EQ(rig.reserved(), 40U);
  EXPECT_EQ(rig.allocate(90)->address, first);
  EXPECT_EQ(rig.reserved(), 100U);
  rig.allocate(1);
  EXPECT_EQ(rig.reserved(), 102U);
  EXPECT_EQ(rig.counts().mallocs, 6U);
}

TEST(Torch, MovesOnlyTheIdlePagesThatARequestLacks) {
  Rig rig({}, 100 * kMiB);
  Block* first = rig.allocate(40);
  rig.allocate(2);
  Block* second = rig.allocate(40);
  rig.allocate(2);
  rig.free(first);
  rig.free(second);
  rig.allocate(60);
  EXPECT_EQ(rig->statistics().pages_moved, 22);  // The last 16 MiB were never used.
  EXPECT_EQ(rig.counts().frees, 0U);
}

TEST(Torch, FitsChangingShapesInADeviceBarelyLargerThanTheirPeak) {
  Rig rig({}, 8 * kGiB);
  std::mt19937 random(3);  // NOLINT(cert-msc32-c,cert-msc51-cpp,bugprone-random-generator-seed)
  std::vector<Block*> live;
  for (int step = 0; step < 3000; ++step) {
    const double size = 2 + (static_cast<double>(random() % 900000) / 1000);
    while (static_cast<double>(rig->statistics().block_bytes.current()) + (size * kMiB) >
           8 * kGiB / 1.02) {
      std::swap(live[random() % live.size()], live.back());
      rig.free(live.back());
      live.pop_back();
    }
    live.push_back(rig.allocate(size));
  }
  EXPECT_GT(rig->statistics().pages_moved, 0);
}

TEST(Torch, WithoutVirtualMemoryUsesPyTorchsSegmentSizes) {
  Rig rig(config_of(kTorch, "expandable_segments:False"));
  rig.allocate(0.5);
  EXPECT_EQ(rig.reserved(), 2U);
  rig.allocate(9);
  EXPECT_EQ(rig.reserved(), 22U);
  EXPECT_EQ(rig.size_for(10.5), 11);  // A rest of 1 MiB or less stays with the block.
  rig.allocate(31);
  EXPECT_EQ(rig.reserved(), 54U);
}

TEST(Torch, WithoutVirtualMemoryDropsSegmentsThatShapesHaveOutgrown) {
  Rig rig(config_of(kTorch, "expandable_segments:False"));
  for (int size = 100; size <= 2000; size += 100) rig.free(rig.allocate(size));
  EXPECT_EQ(rig.reserved(), 2000U);
}

TEST(Torch, OversizeBlocksStayWholeAndServeOnlyNearSizes) {
  for (const char* options :
       {"max_split_size_mb:64", "max_split_size_mb:64,expandable_segments:0"}) {
    Rig rig(config_of(kTorch, options));
    void* whole = rig.free(rig.allocate(100));
    EXPECT_NE(rig.allocate(30)->address, whole);
    EXPECT_NE(rig.allocate(70)->address, whole);
    EXPECT_EQ(rig.size_for(90), 100);
    EXPECT_EQ(rig->statistics().oversize_blocks.current(), 2);
    EXPECT_EQ(rig->statistics().oversize_segments.current(), 2);
  }
}

TEST(Torch, RoundsToDivisionsOfPowersOfTwo) {
  Rig rig(config_of(kTorch, "roundup_power2_divisions:[64:8,128:2,>:4]"));
  EXPECT_EQ(rig.size_for(33), 36);
  EXPECT_EQ(rig.size_for(84), 88);
  EXPECT_EQ(rig.size_for(129), 192);
  EXPECT_EQ(rig.size_for(257), 320);
  EXPECT_EQ(rig.size_for(256), 256);
}

TEST(Torch, CollectsGarbagePastTheThresholdOldestFirst) {
  Rig rig(config_of(kTorch, "garbage_collection_threshold:0.5,expandable_segments:False"),
          200 * kMiB);
  Block* older = rig.allocate(60);
  Block* newer = rig.allocate(50);
  rig.free(older);
  void* kept = rig.free(newer);
  rig.allocate(70);
  EXPECT_EQ(rig.reserved(), 120U);
  EXPECT_EQ(rig.allocate(50)->address, kept);
}

TEST(Torch, FollowsOptionsThatChangeWhileBlocksAreLive) {
  Rig rig({});
  Block* paged = rig.allocate(30);
  rig->set_options(config_of(kTorch, "expandable_segments:False").options);
  rig.allocate(30);
  EXPECT_EQ(rig.reserved(), 70U);
  rig.free(paged);
  rig->empty_cache();
  ASSERT_EQ(rig->snapshot().size(), 1U);
  EXPECT_FALSE(rig->snapshot()[0].is_expandable);
}

TEST(Bf, GrowsByADoublingStepUpToItsCap) {
  AllocatorConfig config = config_of(kBf);
  config.bf_largest_step = 64 * kMiB;
  Rig rig(config);
  size_t expected = 0;
  for (const auto& [request, segment] :
       {std::pair{8, 8}, {16, 16}, {40, 64}, {30, 64}, {100, 100}}) {
    rig.allocate(request);
    EXPECT_EQ(rig.reserved(), expected += segment) << request;
  }
}

TEST(Bf, SplitsOnlyAChunkThatIsTwiceTheRequestOrMuchLarger) {
  Rig rig(config_of(kBf));
  EXPECT_EQ(rig.size_for(5), 5);
  rig.allocate(1);
  EXPECT_EQ(rig.reserved(), 24U);
  rig.allocate(7);
  rig.allocate(8);
  EXPECT_EQ(rig.reserved(), 24U);
}

TEST(Bf, KeepsItsFreeSegmentsOnAMissAndAsksForLessWhenRefused) {
  Rig rig(config_of(kBf), 100 * kMiB);
  rig.free(rig.allocate(8));
  rig.allocate(70);
  EXPECT_EQ(rig.reserved(), 78U);
  EXPECT_EQ(rig.counts().frees, 0U);
}

TEST(Bf, FindsAFitBehindANewerChunkThatIsTooSmall) {
  AllocatorConfig config = config_of(kBf);
  config.bf_largest_step = 8 * kMiB;
  Rig rig(config, 201 * kMiB);
  Block* larger = rig.allocate(100.5);
  Block* smaller = rig.allocate(100.1);
  void* fit = rig.free(larger);
  rig.free(smaller);
  EXPECT_EQ(rig.allocate(100.3)->address, fit);
  EXPECT_EQ(rig->statistics().retries, 0);
}

TEST(Bs, ReusesOnlyTheExactSizeOldestFirst) {
  Rig rig(config_of(kBs));
  Block* first = rig.allocate(3);
  Block* second = rig.allocate(3);
  void* oldest = rig.free(second);
  rig.free(first);
  rig.allocate(2);
  EXPECT_EQ(rig.reserved(), 8U);
  EXPECT_EQ(rig.allocate(3)->address, oldest);
}

TEST(Bs, FollowsItsGranuleOrPowersOfTwo) {
  AllocatorConfig config = config_of(kBs);
  config.bs_granule = 4 * kMiB;
  EXPECT_EQ(Rig(config).size_for(9), 12);
  config.bs_rounds_to_power_of_two = true;
  Rig rig(config);
  EXPECT_EQ(rig.size_for(9), 16);
  EXPECT_EQ(rig.size_for(16), 16);
  EXPECT_EQ(rig.size_for(5000), 8192);
}

TEST(Raw, HoldsOnlyWhatIsLive) {
  Rig rig(config_of(kRaw));
  rig.allocate(3);
  rig.free(rig.allocate(5));
  EXPECT_EQ(rig.reserved(), 3U);
}

TEST(Statistics, PeaksAndTotalsResetSeparately) {
  Rig rig({});
  rig.allocate(1);
  rig.free(rig.allocate(4));
  rig->reset_accumulated();
  rig.free(rig.allocate(2));
  Stat bytes = rig->statistics().block_bytes.all();
  EXPECT_EQ(std::tuple(bytes.peak, bytes.allocated, bytes.freed),
            std::tuple(5 * kMiB, 2 * kMiB, 2 * kMiB));
  rig->reset_peaks();
  bytes = rig->statistics().block_bytes.all();
  EXPECT_EQ(std::tuple(bytes.peak, bytes.allocated), std::tuple(kMiB, 2 * kMiB));
}

TEST(OutOfMemoryError, LeavesEachAlgorithmWorkingAndNothingBehind) {
  for (const Algorithm algorithm : {kTorch, kBf, kBs, kRaw}) {
    Rig rig(config_of(algorithm), 100 * kMiB);
    rig.allocate(8);
    rig.free(rig.allocate(60));
    EXPECT_TRUE(contains(rig.refusal_of(95), "cannot allocate 95.0 MiB"));
    EXPECT_TRUE(contains(rig.refusal_of(0x1p43), "more than the whole device"));
    EXPECT_EQ(rig.reserved(), 8U);
    EXPECT_EQ(rig.size_for(92), 92);
    EXPECT_EQ(rig->statistics().out_of_memory_errors, 2);
  }
}

TEST(OutOfMemoryError, NamesTheFractionOrFragmentationWhenThatIsTheCause) {
  Rig rig(config_of(kTorch, "expandable_segments:False"), 100 * kMiB);
  rig.free(rig.allocate(90));
  Block* front = rig.allocate(44);
  rig.allocate(2);
  rig.free(front);
  EXPECT_TRUE(contains(rig.refusal_of(60), "largest cached gap is 44.0 MiB"));
  EXPECT_TRUE(contains(rig.refusal_of(60), "expandable_segments:True"));
  rig->set_memory_fraction(0.5);
  EXPECT_TRUE(contains(rig.refusal_of(60), "allows this process 50.0 MiB"));
}

TEST(OutOfMemoryError, ComesOnlyAfterPoolsThatLendHaveBeenTried) {
  Rig rig({}, 100 * kMiB);
  for (const PoolId& id : {PoolId{0, 1}, PoolId{0, 2}}) {
    rig->retain_pool(id, {.lends_when_out_of_memory = id.second == 2});
    rig->begin_diversion({id, [](const Stream& /*stream*/) { return true; }});
    rig.free(rig.allocate(40));
    rig->end_diversion(id);
    rig->release_pool(id);
  }
  rig.allocate(40);
  EXPECT_TRUE(contains(rig.refusal_of(40), "Private pools hold 80.0 MiB"));
  rig->release_pool({0, 1});
  rig->release_pool({0, 2});
}

}  // namespace
}  // namespace dipu::test
