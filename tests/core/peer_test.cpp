// Copies between devices. `sim`'s race check fails any access that the copy leaves unordered.
#include <numeric>
#include <thread>

#include "dipu/core/runtime/peer_paths.h"
#include "dipu/core/runtime/transfer.h"
#include "dipu/core/runtime/wait_purpose.h"
#include "tests/core/support.h"

namespace dipu::test {
namespace {

using Words = std::vector<int>;

constexpr size_t kChunk = StagingPool::kChunkBytes;
constexpr size_t kPoolBytes = StagingPool::kMostChunks * kChunk;
constexpr size_t kLong = kPoolBytes + (2 * kChunk) + sizeof(int);

enum class Route : uint8_t { kDirect, kStaged, kDeclined, kNothingPins, kUnpinned, kNoStreams };

Words counting(size_t bytes, int first) {
  Words words(bytes / sizeof(int));
  std::iota(words.begin(), words.end(), first);
  return words;
}

// Device memory, and the stream that uses it.
class Buffer {
 public:
  Buffer(Stream& stream, size_t bytes)
      : stream_(&stream),
        memory_(stream.device(), config_of(Algorithm::kRaw)),
        block_(memory_.allocate(bytes, stream)) {}
  ~Buffer() { memory_.free(block_); }
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;

  [[nodiscard]] Stream& stream() const { return *stream_; }
  [[nodiscard]] char* address() const { return static_cast<char*>(block_->address); }

  void write(const Words& words, const Stream* other = nullptr) const {
    copy_blocking(other != nullptr ? *other : *stream_, DIPU_COPY_HOST_TO_DEVICE, address(),
                  words.data(), words.size() * sizeof(int));
  }

  [[nodiscard]] Words read(size_t bytes, const Stream* other = nullptr) const {
    Words words(bytes / sizeof(int));
    copy_blocking(other != nullptr ? *other : *stream_, DIPU_COPY_DEVICE_TO_HOST, words.data(),
                  address(), bytes);
    return words;
  }

  void queue_second_word_onto_first() const {
    copy_queued(*stream_, DIPU_COPY_WITHIN_DEVICE, address(), address() + sizeof(int), sizeof(int));
  }

 private:
  Stream* stream_;
  CachingAllocator memory_;
  Block* block_;
};

// `sim` refuses to enable a pair twice, and each test has paths of its own.
DipuStatus enable_once(int32_t device, int32_t peer, DipuError* error) {
  static std::array<bool, 2> is_enabled{};
  return std::exchange(is_enabled[device], true) ? DIPU_OK
                                                 : sim()->peers->enable(device, peer, error);
}

// Two devices of a `sim` whose groups a test may change as it goes.
class Peers : public ::testing::Test {
 protected:
  explicit Peers(Route route = Route::kDirect) : vendor(&table_for(route)) {}

  void TearDown() override {
    sim_inject("");
    first.synchronize();
    second.synchronize();
  }

  const DipuVendor& table_for(Route route) {
    peers.enable = enable_once;
    if (route == Route::kDeclined) peers.copy = [](auto...) { return DIPU_UNSUPPORTED; };
    if (route == Route::kNothingPins) pinned.allocate = [](auto...) { return DIPU_OUT_OF_MEMORY; };
    table.peers = route == Route::kDirect || route == Route::kDeclined ? &peers : nullptr;
    table.pinned = route == Route::kUnpinned ? nullptr : &pinned;
    table.streams = route == Route::kNoStreams ? nullptr : &streams;
    return table;
  }

  void copy(size_t bytes) { paths.copy(to, target.address(), from, source.address(), bytes); }

  [[nodiscard]] size_t newly_pinned() const { return sim_pinned_bytes() - pinned_before; }

  DipuPeerGroup peers = *sim()->peers;
  DipuPinnedGroup pinned = *sim()->pinned;
  DipuStreamGroup streams = *sim()->streams;
  DipuVendor table = table_of(sim());
  Vendor vendor;
  Device first{vendor, 0, 0};
  Device second{vendor, 1, 1};
  Stream& from = first.default_stream();
  Stream& to = second.default_stream();
  Buffer source{from, kLong};
  Buffer target{to, kLong};
  size_t pinned_before = sim_pinned_bytes();
  PeerPaths paths{vendor, settings()};
};

// ---- What every route promises ----

class EachRoute : public Peers, public ::testing::WithParamInterface<Route> {
 protected:
  EachRoute() : Peers(GetParam()) {}
};

TEST_P(EachRoute, CarriesMoreThanThePoolHoldsAndPinsNoMore) {
  const Words sent = counting(kLong, 5);
  source.write(sent);
  copy(kLong);
  EXPECT_TRUE(target.read(kLong) == sent);
  EXPECT_LE(newly_pinned(), kPoolBytes);
}

TEST_P(EachRoute, ComesAfterTheWorkOfBothStreams) {
  source.write({1, 2});
  target.write({3, 4});
  const WaitPurpose as_in_a_launch(vendor, DIPU_WAIT_FOR_STAGING);
  source.queue_second_word_onto_first();
  target.queue_second_word_onto_first();
  copy(sizeof(int));
  EXPECT_EQ(target.read(2 * sizeof(int)), Words({2, 4}));
}

TEST_P(EachRoute, IsOverOnceEitherStreamIs) {
  for (const Stream* awaited : {&from, &to}) {
    source.write({7});
    {
      const WaitPurpose as_in_a_launch(vendor, DIPU_WAIT_FOR_STAGING);
      copy(sizeof(int));
    }
    awaited->synchronize();
    source.write({8}, &first.pool_stream(0));
    EXPECT_EQ(target.read(sizeof(int), &second.pool_stream(0)), Words{7});
  }
}

TEST_P(EachRoute, ServesThreadsThatCopyBothWaysAtOnce) {
  constexpr size_t kBytes = kChunk + 100;
  std::vector<std::jthread> threads;
  threads.reserve(4);
  for (int i = 0; i < 4; ++i) {
    threads.emplace_back([this, i] {
      const Buffer here((i % 2 == 0 ? first : second).pool_stream(0), kBytes);
      const Buffer there((i % 2 == 0 ? second : first).pool_stream(0), kBytes);
      const Words sent = counting(kBytes, i);
      here.write(sent);
      paths.copy(there.stream(), there.address(), here.stream(), here.address(), kBytes);
      here.write({-1});
      paths.copy(here.stream(), here.address(), there.stream(), there.address(), kBytes);
      EXPECT_TRUE(here.read(kBytes) == sent);
      there.stream().synchronize();
    });
  }
  threads.clear();
  EXPECT_LE(newly_pinned(), kPoolBytes);
}

TEST_P(EachRoute, ReportsAFailedCopyAndThenWorks) {
  source.write({7});
  sim_inject("copy:1");
  const auto copy_and_wait = [&] {
    copy(sizeof(int));
    to.synchronize();
  };
  EXPECT_TRUE(contains(message_from<DeviceError>(copy_and_wait), "injected fault copy:1"));
  copy_and_wait();
  EXPECT_EQ(target.read(sizeof(int)), Words{7});
}

INSTANTIATE_TEST_SUITE_P(Peers, EachRoute,
                         ::testing::Values(Route::kDirect, Route::kStaged, Route::kDeclined,
                                           Route::kNothingPins, Route::kUnpinned,
                                           Route::kNoStreams));

class EachQueuedRoute : public EachRoute {};

TEST_P(EachQueuedRoute, HoldsEachStreamForTheOtherButNotTheHost) {
  for (const auto& [held, other] : {std::pair(&from, &to), std::pair(&to, &from)}) {
    Gate gate(*held);
    const WhenWaiting opening([&] { gate.open(); });
    copy(kChunk + 1);
    EXPECT_FALSE(other->is_idle());
    EXPECT_FALSE(opening.has_run());
    other->synchronize();
  }
}

INSTANTIATE_TEST_SUITE_P(Peers, EachQueuedRoute,
                         ::testing::Values(Route::kDirect, Route::kStaged, Route::kDeclined));

// ---- Choosing the route ----

int probes = 0;
int enablings = 0;

class Probing : public Peers {
 protected:
  Probing() {
    probes = enablings = 0;
    peers.can_access = [](auto... arguments) {
      ++probes;
      return sim()->peers->can_access(arguments...);
    };
    peers.enable = [](auto... arguments) {
      ++enablings;
      return enable_once(arguments...);
    };
  }

  bool are_peers_with(const char* variable) {
    const std::array<const char*, 2> environment = {variable, nullptr};
    Settings chosen(environment.data());
    chosen.add({.name = "DIPU_ACME_STAGE", .type = SettingType::kBoolean});
    PeerPaths own(vendor, chosen);
    own.copy(to, target.address(), from, source.address(), 1);
    return own.are_peers(first, second);
  }
};

TEST_F(Probing, AsksAndEnablesEachDirectionOnce) {
  EXPECT_TRUE(paths.are_peers(first, second));
  EXPECT_FALSE(paths.are_peers(first, first));
  EXPECT_EQ(enablings, 0);
  copy(1);
  copy(1);
  paths.copy(from, source.address(), to, target.address(), 1);
  EXPECT_EQ(std::pair(probes, enablings), std::pair(2, 2));
  EXPECT_EQ(newly_pinned(), 0U);
}

TEST_F(Probing, StagesWithOneNoticeIfEitherDirectionIsRefused) {
  peers.can_access = [](int32_t device, int32_t /*peer*/, DipuError* error) {
    ++probes;
    (void)std::snprintf(error->message, sizeof(error->message), "no bridge");
    return device == 0 ? DIPU_OK : DIPU_UNSUPPORTED;
  };
  ::testing::internal::CaptureStderr();
  copy(1);
  paths.copy(from, source.address(), to, target.address(), 1);
  EXPECT_EQ(::testing::internal::GetCapturedStderr(),
            "dipu: devices 0 and 1 have no peer access (no bridge), so copies between them go "
            "through host memory.\n");
  EXPECT_EQ(std::pair(probes, enablings), std::pair(2, 0));
  EXPECT_GT(newly_pinned(), 0U);
}

TEST_F(Probing, TriesAgainAfterAFailureToEnable) {
  peers.enable = [](auto... arguments) {
    return ++enablings == 2 ? DIPU_INVALID : enable_once(arguments...);
  };
  EXPECT_TRUE(contains(message_from<DeviceError>([&] { copy(1); }), "enable peer access"));
  copy(1);
  EXPECT_EQ(enablings, 3);
  EXPECT_EQ(newly_pinned(), 0U);
}

TEST_F(Probing, IsSkippedByTheCommonSwitchAndByTheVendorsOwn) {
  EXPECT_TRUE(are_peers_with("DIPU_ACME_STAGE=1"));
  probes = 0;
  EXPECT_FALSE(are_peers_with("DIPU_FORCE_FALLBACK_P2P_COPY=1"));
  peers.off_switch = "DIPU_ACME_STAGE";
  EXPECT_FALSE(are_peers_with("DIPU_ACME_STAGE=1"));
  EXPECT_EQ(probes, 0);
}

TEST(HostAddressablePeers, AreReadOnlyAfterTheSourceStream) {
  DipuVendor table = table_of(host());
  table.streams = sim()->streams;
  table.peers = nullptr;
  const Vendor vendor(&table);
  Device first(vendor, 0, 0);
  Device second(vendor, 1, 1);
  PeerPaths paths(vendor, settings());
  int source = 1;
  int target = 0;
  Gate gate(first.default_stream());
  const WhenWaiting finishing([&] {
    source = 2;
    gate.open();
  });
  paths.copy(second.default_stream(), &target, first.default_stream(), &source, sizeof(int));
  EXPECT_EQ(target, 2);
}

// ---- The pool ----

class Staging : public Peers {
 protected:
  void relay(size_t word) {
    const size_t offset = word * sizeof(int);
    ASSERT_TRUE(
        pool->relay(to, target.address() + offset, from, source.address() + offset, sizeof(int)));
  }

  void relay_with_no_upload() {
    streams.copy_async = [](int32_t device, auto... arguments) {
      return device == 1 ? DIPU_INVALID : sim()->streams->copy_async(device, arguments...);
    };
    EXPECT_THROW(relay(0), DeviceError);
    streams = *sim()->streams;
  }

  std::unique_ptr<StagingPool> pool = std::make_unique<StagingPool>(vendor);
};

TEST_F(Staging, ReadsAheadOfTheWritesUntilEveryChunkIsFull) {
  const Words sent = counting((StagingPool::kMostChunks + 1) * sizeof(int), 1);
  source.write(sent);
  Gate gate(to);
  for (size_t word = 0; word < StagingPool::kMostChunks; ++word) relay(word);
  from.synchronize();
  const WhenWaiting opening([&] { gate.open(); });
  relay(StagingPool::kMostChunks);
  EXPECT_TRUE(opening.has_run());
  EXPECT_EQ(newly_pinned(), kPoolBytes);
  EXPECT_EQ(target.read(sent.size() * sizeof(int)), sent);
}

TEST_F(Staging, ReusesAChunkThatHasDrained) {
  for (size_t word = 0; word < 3; ++word) {
    relay(word);
    to.synchronize();
  }
  EXPECT_EQ(newly_pinned(), kChunk);
}

TEST_F(Staging, KeepsAChunkThatIsStillFillingAfterItsUploadWasRefused) {
  const Gate gate(from);
  relay_with_no_upload();
  relay(1);
  EXPECT_EQ(newly_pinned(), 2 * kChunk);
}

TEST_F(Staging, FreesItsChunksOnlyAfterTheirCopies) {
  for (Stream* held : {&from, &to}) {
    pool = std::make_unique<StagingPool>(vendor);
    Gate gate(*held);
    if (held == &from) {
      relay_with_no_upload();
    } else {
      relay(0);
      from.synchronize();
    }
    const WhenWaiting opening([&] { gate.open(); });
    pool.reset();
    EXPECT_TRUE(opening.has_run());
    EXPECT_EQ(newly_pinned(), 0U);
  }
}

}  // namespace
}  // namespace dipu::test
