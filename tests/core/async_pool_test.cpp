// Blocks that other streams used, and memory that queued work may still touch.
#include "dipu/core/runtime/transfer.h"
#include "tests/core/support.h"

namespace dipu::test {
namespace {

using namespace std::chrono_literals;

class EachAlgorithm : public SimTest, public ::testing::WithParamInterface<Algorithm> {
 protected:
  void TearDown() override {
    allocator.empty_cache();
    SimTest::TearDown();
  }

  // Allocates a block on the main stream and frees it after `user` has used it.
  const void* use_and_free(Stream& user, size_t bytes = kMiB) {
    Block* block = allocator.allocate(bytes, main_stream);
    const void* address = block->address;
    allocator.record_use(block, user);
    allocator.free(block);
    return address;
  }

  int64_t parked() {
    const Statistics now = allocator.statistics();
    return now.active_blocks.current() - now.blocks.current();
  }

  CachingAllocator allocator{device, config_of(GetParam())};
};

TEST_P(EachAlgorithm, KeepsBlockUntilOtherStreamIsDone) {
  Gate gate(side);
  const void* address = use_and_free(side);
  EXPECT_EQ(allocator.statistics().block_bytes.current(), 0);
  EXPECT_NE(use_and_free(main_stream), address);
  EXPECT_EQ(parked(), 1);
  gate.open();
  side.synchronize();
  EXPECT_EQ(parked(), 0);
}

TEST_P(EachAlgorithm, ActivePeakIncludesParkedBlocksEvenIfNobodyLookedThen) {
  Gate gate(side);
  use_and_free(side, 3 * kMiB);
  use_and_free(main_stream, 2 * kMiB);
  gate.open();
  side.synchronize();
  const Statistics counted = allocator.statistics();
  const Stat active = counted.active_bytes.all();
  EXPECT_EQ(counted.block_bytes.all().peak, 3 * kMiB);
  EXPECT_EQ(std::tuple(active.current, active.peak, active.allocated, active.freed),
            std::tuple(0, 5 * kMiB, 5 * kMiB, 5 * kMiB));
  allocator.reset_peaks();
  use_and_free(main_stream, 2 * kMiB);
  EXPECT_EQ(allocator.statistics().active_bytes.all().peak, 2 * kMiB);
}

TEST_P(EachAlgorithm, KeepsBlockUntilTheLastOfItsStreamsIsDone) {
  Stream& third = device.pool_stream(0);
  Gate first(side);
  Gate second(third);
  Block* block = allocator.allocate(kMiB, main_stream);
  allocator.record_use(block, side);
  allocator.record_use(block, third);
  allocator.free(block);
  second.open();
  third.synchronize();
  EXPECT_EQ(parked(), 1);
  first.open();
  side.synchronize();
  EXPECT_EQ(parked(), 0);
}

TEST_P(EachAlgorithm, SlowStreamHoldsUpNoOther) {
  Stream& quick = device.pool_stream(0);
  const Gate slow_gate(side);
  Gate quick_gate(quick);
  use_and_free(side);
  use_and_free(quick);
  EXPECT_EQ(parked(), 2);
  quick_gate.open();
  quick.synchronize();
  EXPECT_EQ(parked(), 1);
}

TEST_P(EachAlgorithm, RecyclesEvents) {
  const uint64_t before = sim_events_created();
  for (int i = 0; i < 200; ++i) use_and_free(side);
  EXPECT_LE(sim_events_created() - before, 2U);
}

TEST_P(EachAlgorithm, NeverGivesAnotherStreamABlockThatQueuedWorkStillUses) {
  const Gate gate(main_stream);
  const void* address = use_and_free(main_stream);
  Block* block = allocator.allocate(kMiB, side);
  EXPECT_TRUE(block->address != address || !side.is_idle());
  allocator.free(block);
}

TEST_P(EachAlgorithm, ReleasesMemoryOnlyAfterTheWorkQueuedOnIt) {
  Gate gate(main_stream);
  Block* block = allocator.allocate(8 * kMiB, main_stream);
  char* address = static_cast<char*>(block->address);
  copy_queued(main_stream, DIPU_COPY_WITHIN_DEVICE, address, address + (4 * kMiB), kMiB);
  allocator.free(block);
  const WhenWaiting opening([&] {
    EXPECT_LE(device.query_info().free_memory, kDeviceBytes - (8 * kMiB));
    gate.open();
  });
  allocator.empty_cache();
  EXPECT_TRUE(opening.has_run());
  EXPECT_EQ(device.query_info().free_memory, kDeviceBytes);
  EXPECT_NO_THROW(main_stream.synchronize());
}

TEST_P(EachAlgorithm, InterruptedReleaseLosesNothing) {
  Gate gate(main_stream);
  use_and_free(main_stream, 8 * kMiB);
  {
    const WhenWaiting interrupt([] { throw std::domain_error("interrupted"); });
    EXPECT_THROW(allocator.empty_cache(), std::domain_error);
  }
  gate.open();
  main_stream.synchronize();
  EXPECT_EQ(allocator.statistics().reserved_bytes.current(), 0);
}

TEST_P(EachAlgorithm, WaitsForAParkedBlockBeforeItReportsOutOfMemory) {
  Gate gate(side);
  use_and_free(side, 200 * kMiB);
  const WhenWaiting opening([&] { gate.open(); });
  use_and_free(main_stream, 220 * kMiB);
  EXPECT_TRUE(opening.has_run());
}

TEST_P(EachAlgorithm, ReclaimsWithoutWaitingForAStalledStreamThatItDoesNotNeed) {
  const Gate gate(side);
  allocator.free(allocator.allocate(kMiB, side));
  use_and_free(main_stream, 130 * kMiB);
  const WhenWaiting waiting([] {});
  use_and_free(main_stream, 200 * kMiB);
  EXPECT_FALSE(waiting.has_run());
}

TEST_F(SimTest, WaitsForItsOwnStreamsIdleMemoryBeforeItDrainsTheWholeCache) {
  CachingAllocator allocator(device, config_of(Algorithm::kBs));
  allocator.free(allocator.allocate(130 * kMiB, main_stream));
  Gate gate(main_stream);
  const WhenWaiting opening([&] { gate.open(); });
  allocator.free(allocator.allocate(200 * kMiB, main_stream));
  EXPECT_TRUE(opening.has_run());
  EXPECT_EQ(allocator.statistics().drains, 0);
}

TEST_P(EachAlgorithm, LongBacklogMakesAMissSleepForAParkedBlock) {
  AllocatorConfig config = config_of(GetParam());
  config.backlog_length = 1;
  config.backlog_patience = 1h;
  config.bf_largest_step = 2 * kMiB;
  CachingAllocator patient(device, config);
  Gate gate(side);
  const WhenWaiting opening([&] { gate.open(); });
  for (int i = 0; i < 3; ++i) {
    EXPECT_FALSE(opening.has_run());
    Block* block = patient.allocate(8 * kMiB, main_stream);
    patient.record_use(block, side);
    patient.free(block);
  }
  EXPECT_TRUE(opening.has_run());
  EXPECT_EQ(patient.statistics().reserved_bytes.all().peak, 16 * kMiB);
}

TEST_P(EachAlgorithm, LongBacklogBehindAStalledStreamDoesNotHang) {
  const Gate gate(side);
  for (size_t i = 0; i <= allocator.config().backlog_length; ++i) use_and_free(side, 512);
  EXPECT_EQ(allocator.statistics().backlog_sleeps, 0);
  use_and_free(side, 64 * kMiB);
  EXPECT_EQ(allocator.statistics().backlog_sleeps, 1);
}

TEST_P(EachAlgorithm, FreeSurvivesAVendorThatCannotRecordEvents) {
  static bool is_broken = false;
  DipuStreamGroup streams = *sim()->streams;
  streams.event_record = [](int32_t ordinal, DipuEvent event, DipuStream stream, DipuError* error) {
    if (std::exchange(is_broken, false)) return DIPU_OUT_OF_MEMORY;
    return sim()->streams->event_record(ordinal, event, stream, error);
  };
  DipuVendor table = table_of(sim());
  table.streams = &streams;
  const Vendor vendor(&table);
  Device flaky(vendor, 0, 0);
  Stream& user = flaky.pool_stream(0);
  CachingAllocator fragile(flaky, config_of(GetParam()));

  Gate gate(user);
  Block* block = fragile.allocate(kMiB, flaky.default_stream());
  fragile.record_use(block, user);
  is_broken = true;
  fragile.free(block);
  EXPECT_EQ(fragile.statistics().active_blocks.current(), 1);
  gate.open();
  user.synchronize();
  EXPECT_EQ(fragile.statistics().active_blocks.current(), 0);
}

TEST_P(EachAlgorithm, PinnedBlockWaitsForStreamsOfAnyDevice) {
  Device other(sim(), 1, 1);
  CachingAllocator pinned(sim(), config_of(GetParam()));
  Gate gate(other.default_stream());
  Block* block = pinned.allocate(kMiB, main_stream);
  pinned.record_use(block, main_stream);
  pinned.record_use(block, other.default_stream());
  pinned.free(block);
  EXPECT_EQ(pinned.statistics().active_blocks.current(), 1);
  gate.open();
  other.synchronize();
  EXPECT_EQ(pinned.statistics().active_blocks.current(), 0);
}

TEST_P(EachAlgorithm, PrivatePoolKeepsItsMemoryToItselfUntilItIsReleased) {
  constexpr PoolId kPool{1, 0};
  allocator.begin_diversion({kPool, [&](const Stream& stream) { return &stream == &side; }});
  Block* inside = allocator.allocate(4 * kMiB, side);
  const void* address = inside->address;
  allocator.free(inside);
  use_and_free(main_stream);
  inside = allocator.allocate(4 * kMiB, side);
  EXPECT_EQ(inside->address, address);
  allocator.free(inside);
  allocator.end_diversion(kPool);

  Block* outside = allocator.allocate(4 * kMiB, side);
  EXPECT_NE(outside->address, address);
  allocator.free(outside);
  allocator.empty_cache();
  ASSERT_EQ(allocator.snapshot().size(), 1U);
  EXPECT_EQ(allocator.snapshot()[0].pool, kPool);
  allocator.release_pool(kPool);
  EXPECT_THROW(allocator.release_pool(kPool), std::invalid_argument);
}

TEST_P(EachAlgorithm, CaptureUsesNoEventAndReleasesNothing) {
  constexpr PoolId kPool{1, 0};
  Block* earlier = allocator.allocate(100 * kMiB, main_stream);
  allocator.record_use(earlier, side);
  const uint64_t events = sim_events_created();
  allocator.begin_diversion({kPool, [](const Stream& /*stream*/) { return true; }, true});
  allocator.free(earlier);
  allocator.empty_cache();
  const auto too_much = [&] { (void)allocator.allocate(200 * kMiB, side); };
  EXPECT_TRUE(contains(message_from<OutOfMemory>(too_much), "out of memory"));
  EXPECT_EQ(parked(), 1);
  EXPECT_EQ(sim_events_created(), events);
  EXPECT_EQ(allocator.statistics().device_frees.count, 0);
  allocator.end_diversion(kPool);
  allocator.release_pool(kPool);
  EXPECT_EQ(parked(), 0);
}

INSTANTIATE_TEST_SUITE_P(All, EachAlgorithm,
                         ::testing::Values(Algorithm::kTorch, Algorithm::kBf, Algorithm::kBs,
                                           Algorithm::kRaw),
                         [](const auto& each) { return std::string(name_of(each.param)); });

}  // namespace
}  // namespace dipu::test
