// Seeded random programs over several threads and streams, checked against a model.
#include <cstring>
#include <map>
#include <random>
#include <thread>

#include "dipu/core/runtime/transfer.h"
#include "tests/core/support.h"

namespace dipu::test {
namespace {

constexpr int kThreads = 4;
constexpr int kRounds = 3;
constexpr int kStepsPerRound = 400;
constexpr uint32_t kPadding = 32;

enum class Hardware : uint8_t { kSim, kSimLikeAscend, kSimPinned, kHost, kFiveFunctions };

struct Variant {
  const char* name;
  Algorithm algorithm;
  const char* options;
};

DipuVendor table_for(Hardware hardware) {
  DipuVendor table = table_of(hardware < Hardware::kHost ? sim() : host());
  if (hardware == Hardware::kSimLikeAscend) {
    table.device_info = [](int32_t device, DipuDeviceInfo* info, DipuError* error) {
      const DipuStatus status = sim()->device_info(device, info, error);
      info->alignment = 2048;
      info->padding = kPadding;
      info->flags |= DIPU_DEVICE_WAITS_TO_UNMAP;
      return status;
    };
  } else if (hardware == Hardware::kFiveFunctions) {
    table.pinned = nullptr;
    table.memory_export = nullptr;
    table.virtual_memory = nullptr;
  }
  return table;
}

// The addresses that the program holds.
class Model {
 public:
  void add(const void* address, size_t bytes) {
    const std::scoped_lock lock(mutex_);
    const char* begin = static_cast<const char*>(address);
    const auto above = ends_.lower_bound(begin);
    EXPECT_TRUE(above == ends_.end() || above->first >= begin + bytes) << "blocks overlap";
    EXPECT_TRUE(above == ends_.begin() || std::prev(above)->second <= begin) << "blocks overlap";
    ends_[begin] = begin + bytes;
  }

  void remove(const void* address) {
    const std::scoped_lock lock(mutex_);
    ends_.erase(static_cast<const char*>(address));
  }

 private:
  std::mutex mutex_;
  std::map<const char*, const char*> ends_;
};

// A block with a tag at each end. Tags are written and read by queued copies, which are still
// waiting when the block is freed, so a block that is reused or unmapped too soon is caught.
struct Held {
  Block* block;
  Stream* stream;
  size_t bytes;
  uint64_t tag;
};

struct World {
  Device* device;
  CachingAllocator* allocator;
  std::vector<Stream*> streams;
  Model model;
  std::mutex mutex;
  std::vector<Held> held;  // Any thread may free any of them.
};

class Actor {
 public:
  Actor(World& world, uint64_t seed) : world_(&world), random_(seed) {}

  void run() {
    slots_ = static_cast<uint64_t*>(slots_block_->address);
    for (int step = 0; step < kStepsPerRound; ++step) {
      const uint64_t choice = random_() % 100;
      if (choice < 50) {
        allocate();
      } else if (choice < 99) {
        free_one();
      } else {
        world_->allocator->empty_cache();
      }
    }
    world_->device->synchronize();
    for (const auto& [slot, tag] : expected_) EXPECT_EQ(*slot, tag) << "contents were lost";
    pinned_.free(slots_block_);
  }

 private:
  Stream& any_stream() { return *world_->streams[random_() % world_->streams.size()]; }
  [[nodiscard]] bool is_pinned() const { return world_->allocator->device() == nullptr; }

  static std::array<char*, 2> ends_of(const Held& held) {
    char* begin = static_cast<char*>(held.block->address);
    return {begin, begin + held.bytes - sizeof(uint64_t)};
  }

  void allocate() {
    const size_t bytes = 16 + (random_() % (size_t{1} << (4 + (random_() % 21))));
    Held held{.stream = &any_stream(), .bytes = bytes, .tag = random_()};
    try {
      held.block = world_->allocator->allocate(bytes, *held.stream);
    } catch (const OutOfMemory&) {
      free_one();
      return;
    }
    const DipuDeviceInfo& info = world_->device->info();
    const size_t alignment = is_pinned() ? 64 : info.alignment;
    EXPECT_EQ(reinterpret_cast<uintptr_t>(held.block->address) % alignment, 0U);
    EXPECT_TRUE(world_->allocator->holds(held.block->address));
    held.bytes += info.padding;
    world_->model.add(held.block->address, held.bytes);
    uint64_t* source = &(*slots_++ = held.tag);
    for (char* end : ends_of(held)) {
      if (is_pinned()) {
        std::memcpy(end, source, sizeof(uint64_t));
      } else {
        copy_queued(*held.stream, DIPU_COPY_HOST_TO_DEVICE, end, source, sizeof(uint64_t));
      }
    }
    const std::scoped_lock lock(world_->mutex);
    world_->held.push_back(held);
  }

  void free_one() {
    std::unique_lock lock(world_->mutex);
    if (world_->held.empty()) return;
    std::swap(world_->held[random_() % world_->held.size()], world_->held.back());
    const Held held = world_->held.back();
    world_->held.pop_back();
    lock.unlock();

    Stream& reader = random_() % 2 == 0 ? *held.stream : any_stream();
    reader.wait(*held.stream);
    std::optional<Gate> gate;
    if (reader.device().is_asynchronous() && random_() % 4 == 0) gate.emplace(reader);
    for (char* end : ends_of(held)) queue_read(reader, end, held.tag);
    world_->allocator->record_use(held.block, reader);
    world_->model.remove(held.block->address);
    world_->allocator->free(held.block);
    if (gate) std::this_thread::yield();  // The other threads go on while the reads are held.
  }

  void queue_read(Stream& reader, const char* address, uint64_t tag) {
    if (is_pinned()) {
      // Through a word of the device, since no queued copy goes from host to host.
      Block* word = scratch_.allocate(sizeof(uint64_t), reader);
      copy_queued(reader, DIPU_COPY_HOST_TO_DEVICE, word->address, address, sizeof(uint64_t));
      copy_queued(reader, DIPU_COPY_DEVICE_TO_HOST, slots_, word->address, sizeof(uint64_t));
      scratch_.free(word);
    } else {
      copy_queued(reader, DIPU_COPY_DEVICE_TO_HOST, slots_, address, sizeof(uint64_t));
    }
    expected_.emplace_back(slots_++, tag);
  }

  World* world_;
  std::mt19937_64 random_;
  CachingAllocator scratch_{*world_->device, {}};
  CachingAllocator pinned_{world_->device->vendor(), {}};
  Block* slots_block_ = pinned_.allocate(sizeof(uint64_t) * 2 * kStepsPerRound, any_stream());
  uint64_t* slots_ = nullptr;
  std::vector<std::pair<const uint64_t*, uint64_t>> expected_;
};

class RandomProgram : public ::testing::TestWithParam<std::tuple<Variant, Hardware>> {};

TEST_P(RandomProgram, KeepsEveryPromise) {
  const auto [variant, hardware] = GetParam();
  const DipuVendor table = table_for(hardware);
  const Vendor vendor(&table);
  Device device(vendor, 0, 0);
  AllocatorConfig config = config_of(variant.algorithm, variant.options);
  config.backlog_length = 4;
  config.bf_largest_step = 16 * kMiB;
  const auto allocator = hardware == Hardware::kSimPinned
                             ? std::make_unique<CachingAllocator>(vendor, config)
                             : std::make_unique<CachingAllocator>(device, config);
  // Tight, so that memory runs out often.
  if (hardware != Hardware::kSimPinned) allocator->set_memory_fraction(0.25);
  World world{&device, allocator.get(), {&device.default_stream()}};
  for (int i = 0; i < 3; ++i) world.streams.push_back(&device.pool_stream(0));

  for (int round = 0; round < kRounds; ++round) {
    std::vector<std::jthread> threads;
    threads.reserve(kThreads);
    for (int i = 0; i < kThreads; ++i) {
      threads.emplace_back([&, i] { Actor(world, (round * kThreads) + i).run(); });
    }
    threads.clear();
    EXPECT_EQ(allocator->statistics().blocks.current(), std::ssize(world.held));
    // The unused tail of one of BF's blocks is pictured as free, but is no split block.
    expect_counters_match_recount(*allocator, variant.algorithm != Algorithm::kBf);
  }

  for (const Held& held : world.held) allocator->free(held.block);
  allocator->empty_cache();
  const Statistics end = allocator->statistics();
  EXPECT_GT(end.blocks.all().freed, kThreads * kRounds * kStepsPerRound / 4);
  EXPECT_EQ(end.reserved_bytes.current(), 0);
  EXPECT_EQ(end.split_bytes.current(), 0);
  EXPECT_EQ(end.device_frees.count, end.device_mallocs.count);
  EXPECT_TRUE(allocator->snapshot().empty());
  EXPECT_EQ(device.query_info().free_memory, kDeviceBytes);
}

constexpr auto kVariants = std::to_array<Variant>({
    {"Torch", Algorithm::kTorch, ""},
    {"TorchSegments", Algorithm::kTorch, "expandable_segments:False"},
    {"TorchTuned", Algorithm::kTorch,
     "roundup_power2_divisions:4,garbage_collection_threshold:0.5"},
    {"Bf", Algorithm::kBf, ""},
    {"Bs", Algorithm::kBs, ""},
    {"Raw", Algorithm::kRaw, ""},
});

std::string name_of_case(const ::testing::TestParamInfo<RandomProgram::ParamType>& info) {
  constexpr std::array kNames = {"Sim", "SimLikeAscend", "SimPinned", "Host", "FiveFunctions"};
  const auto [variant, hardware] = info.param;
  return std::string(variant.name) + "On" + kNames[static_cast<size_t>(hardware)];
}

INSTANTIATE_TEST_SUITE_P(All, RandomProgram,
                         ::testing::Combine(::testing::ValuesIn(kVariants),
                                            ::testing::Values(Hardware::kSim,
                                                              Hardware::kSimLikeAscend,
                                                              Hardware::kSimPinned, Hardware::kHost,
                                                              Hardware::kFiveFunctions)),
                         name_of_case);

}  // namespace
}  // namespace dipu::test
