// What the allocators do when a vendor refuses, fails or bends its contract.
#include "dipu/core/memory/process_allocators.h"
#include "tests/core/support.h"

namespace dipu::test {
namespace {

using enum Algorithm;

TEST_F(SimTest, OutOfMemoryShowsWhatIsHeldOutsideAndTheVendorsWords) {
  CachingAllocator outsider(device, config_of(kRaw));
  Block* foreign = outsider.allocate(200 * kMiB, main_stream);
  CachingAllocator allocator(device, {});
  const std::string text =
      message_from<OutOfMemory>([&] { (void)allocator.allocate(100 * kMiB, main_stream); });
  EXPECT_TRUE(contains(text, "200.0 MiB is held outside dipu and 56.0 MiB is free"));
  EXPECT_TRUE(contains(text, "Vendor: the device is full"));
  outsider.free(foreign);
}

TEST_F(SimTest, FailedMappingLeavesNothingBehind) {
  static int maps_before_failure = 0;
  static int ranges_freed = 0;
  DipuVirtualMemoryGroup group = *sim()->virtual_memory;
  group.range_free = [](auto... arguments) {
    ++ranges_freed;
    return sim()->virtual_memory->range_free(arguments...);
  };
  group.page_map = [](int32_t ordinal, DipuPage page, void* at, size_t bytes, DipuError* error) {
    if (maps_before_failure-- == 0) return DIPU_INVALID;
    return sim()->virtual_memory->page_map(ordinal, page, at, bytes, error);
  };
  DipuVendor table = table_of(sim());
  table.virtual_memory = &group;
  const Vendor vendor(&table);
  Device flaky(vendor, 0, 0);
  CachingAllocator allocator(flaky, {});
  maps_before_failure = 2;
  ranges_freed = 0;
  EXPECT_THROW((void)allocator.allocate(8 * kMiB, flaky.default_stream()), DeviceError);
  EXPECT_EQ(device.query_info().free_memory, kDeviceBytes);
  EXPECT_EQ(ranges_freed, 1);
  allocator.free(allocator.allocate(8 * kMiB, flaky.default_stream()));
  expect_counters_match_recount(allocator);
}

TEST_F(SimTest, HostWaitsForASharedPoolOutsideTheLockAndMayBeInterrupted) {
  DipuStreamGroup group = *sim()->streams;
  group.stream_wait_event = [](auto...) { return DIPU_UNSUPPORTED; };
  DipuVendor table = table_of(sim());
  table.streams = &group;
  const Vendor vendor(&table);
  Device plain(vendor, 0, 0);
  Stream& other = plain.pool_stream(0);
  for (const Algorithm algorithm : {kBf, kBs}) {
    CachingAllocator allocator(plain, config_of(algorithm));
    Gate gate(plain.default_stream());
    {
      const WhenWaiting interrupt([] { throw std::domain_error("interrupted"); });
      EXPECT_THROW((void)allocator.allocate(kMiB, other), std::domain_error);
    }
    EXPECT_EQ(allocator.statistics().blocks.current(), 0);
    const WhenWaiting opening([&] {
      EXPECT_EQ(allocator.statistics().blocks.current(), 1);
      gate.open();
    });
    allocator.free(allocator.allocate(kMiB, other));
    EXPECT_TRUE(opening.has_run());
    expect_counters_match_recount(allocator, /*with_split_blocks=*/false);
  }
}

TEST(LooselyAlignedVendor, GetsItsHostAddressableBlocksAlignedOrIsNamed) {
  static uint32_t declared = 0;
  DipuVendor table = table_of(host());
  table.virtual_memory = nullptr;
  table.device_info = [](int32_t ordinal, DipuDeviceInfo* info, DipuError* error) {
    info->alignment = declared;
    return host()->device_info(ordinal, info, error);
  };
  table.allocate = [](int32_t ordinal, size_t bytes, void** address, DipuError* error) {
    const DipuStatus status = host()->allocate(ordinal, bytes + 16, address, error);
    *address = static_cast<char*>(*address) + 16;
    return status;
  };
  table.free = [](int32_t ordinal, void* address, size_t bytes, DipuError* error) {
    return host()->free(ordinal, static_cast<char*>(address) - 16, bytes + 16, error);
  };
  const Vendor vendor(&table);
  const auto misalignment = [&](uint32_t alignment) {
    declared = alignment;
    Device device(vendor, 0, 0);
    CachingAllocator allocator(device, {});
    Block* block = allocator.allocate(100, device.default_stream());
    const auto address = reinterpret_cast<uintptr_t>(block->address);
    allocator.free(block);
    return address % 64;
  };
  EXPECT_EQ(misalignment(16), 0U);
  EXPECT_TRUE(contains(message_from<DeviceError>([&] { misalignment(64); }), "multiples of 64"));
}

TEST_F(SimTest, VendorCallIsRetriedAfterTheCacheIsReleased) {
  CachingAllocator cache(device, {});
  substitute_device_cache(0, &cache);
  const auto use_directly = [&](size_t bytes) {
    retry_after_release(device, [&] {
      void* address = nullptr;
      sim().call("allocate", sim()->allocate, 0, bytes, &address);
      sim().call("free", sim()->free, 0, address, bytes);
    });
  };
  cache.free(cache.allocate(200 * kMiB, main_stream));
  use_directly(50 * kMiB);
  EXPECT_EQ(cache.statistics().reserved_bytes.current(), 200 * kMiB);
  use_directly(100 * kMiB);
  EXPECT_EQ(cache.statistics().reserved_bytes.current(), 0);
  EXPECT_THROW(use_directly(300 * kMiB), OutOfMemory);
  substitute_device_cache(0, nullptr);
}

TEST_F(SimTest, CacheThatDrawsOnTheSameMemoryIsReleasedOnlyWhenTheVendorRefuses) {
  static CachingAllocator* neighbour = nullptr;
  CachingAllocator first(device, {});
  neighbour = &first;
  CachingAllocator second(device, {.release_neighbours = [](const CachingAllocator& /*needy*/) {
                            neighbour->empty_cache();
                          }});
  first.free(first.allocate(200 * kMiB, main_stream));
  second.set_memory_fraction(0.1);
  EXPECT_THROW((void)second.allocate(100 * kMiB, main_stream), OutOfMemory);
  EXPECT_EQ(first.statistics().reserved_bytes.current(), 200 * kMiB);
  second.set_memory_fraction(1);
  second.free(second.allocate(100 * kMiB, main_stream));
  EXPECT_EQ(first.statistics().reserved_bytes.current(), 0);
  neighbour = nullptr;
}

TEST(HostVendor, GrowsPastARangeThatScarceAddressesKeptShort) {
  DipuVirtualMemoryGroup group = *host()->virtual_memory;
  group.range_reserve = [](int32_t ordinal, size_t bytes, void** address, DipuError* error) {
    if (bytes > 40 * kMiB) return DIPU_OUT_OF_MEMORY;
    return host()->virtual_memory->range_reserve(ordinal, bytes, address, error);
  };
  DipuVendor table = table_of(host());
  table.virtual_memory = &group;
  const Vendor vendor(&table);
  Device device(vendor, 0, 0);
  CachingAllocator allocator(device, {});
  std::vector<Block*> blocks;
  for (const size_t size : {30, 2, 30, 40}) {
    blocks.push_back(allocator.allocate(size * kMiB, device.default_stream()));
    static_cast<char*>(blocks.back()->address)[(size * kMiB) - 1] = 1;
  }
  EXPECT_THROW((void)allocator.allocate(42 * kMiB, device.default_stream()), OutOfMemory);
  EXPECT_EQ(allocator.statistics().reserved_bytes.current(), 102 * kMiB);
  expect_counters_match_recount(allocator);
  for (Block* block : blocks) allocator.free(block);
  allocator.empty_cache();
  EXPECT_EQ(device.query_info().free_memory, kDeviceBytes);
}

}  // namespace
}  // namespace dipu::test
