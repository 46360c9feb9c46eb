// Allocator options, traces, and the files from which `host` learns what memory it may use.
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <fstream>

#include "dipu/core/memory/simulation/trace.h"
#include "tests/core/support.h"
#include "vendors/host/budget.h"

namespace dipu::test {
namespace {

AllocatorOptions parse(std::string_view text, const AllocatorOptions& before = {}) {
  return parse_allocator_options(text, "CONF", before);
}

TEST(Options, AreReadAsPeopleTypeThem) {
  const AllocatorOptions options = parse(
      "\xEF\xBB\xBF' Max_Split_Size_MB : 128, expandable_segments:false,\t"
      "roundup_power2_divisions:[ 4:2, >:8 ],garbage_collection_threshold:.6,'\r\n");
  EXPECT_EQ(options.max_split_size, 128 * kMiB);
  EXPECT_EQ(options.expandable_segments, false);
  EXPECT_EQ(options.garbage_collection_threshold, 0.6);
  EXPECT_EQ(std::tuple(options.divisions[0], options.divisions[2], options.divisions[3]),
            std::tuple(2, 2, 8));
  EXPECT_TRUE(options.notices.empty());
}

TEST(Options, ReturnToTheirDefaultsExceptExpandableSegments) {
  const AllocatorOptions options = parse("", parse("max_split_size_mb:64,expandable_segments:0"));
  EXPECT_EQ(options.max_split_size, SIZE_MAX);
  EXPECT_EQ(options.expandable_segments, false);
}

TEST(Options, WithNoEffectAreAcceptedWithANotice) {
  const AllocatorOptions options = parse("backend:cudaMallocAsync,pinned_num_register_threads:8");
  ASSERT_EQ(options.notices.size(), 2U);
  EXPECT_EQ(options.notices[0], "backend in CONF has no effect on dipu's allocators.");
}

TEST(Options, ThatAreWrongAreNamedWithWhatIsAccepted) {
  for (const auto& [text, part] : {
           std::pair{"expandable_segment:True", "Did you mean expandable_segments?"},
           {"expandable_segments=True", "needs key:value"},
           {"expandable_segments:", "needs key:value"},
           {"expandable_segments:maybe", "True or False"},
           {"max_split_size_mb:19", "20 or more"},
           {"max_split_size_mb:64 expandable_segments:True", "20 or more"},
           {"garbage_collection_threshold:1", "below 1"},
           {"garbage_collection_threshold:nan", "below 1"},
           {"per_process_memory_fraction:1.5", "from 0 to 1"},
           {"roundup_power2_divisions:3", "a power of two"},
           {"roundup_power2_divisions:[256:1", "a power of two"},
           {"roundup_power2_divisions:[100:2]", "a power of two"},
       }) {
    const std::string_view given = text;
    EXPECT_TRUE(contains(message_from<std::invalid_argument>([&] { parse(given); }), part));
  }
}

TEST(TraceText, ReadsTheSameHoweverItWasSaved) {
  for (const char* text :
       {"# x\na 7 10\na 9 5\nf 7\na 7 1\nf 9\nf 7\n", "# x\ra 7 10\ra 9 5\rf 7\ra 7 1\rf 9\rf 7\r",
        "\xEF\xBB\xBF# dipu trace version 1: x\r\n\r\n a  7\t10 \r\na 9 5\r\n"
        "f 7\r\n# note\r\na 7 1\r\nf 9\r\nf 7"}) {
    const Trace trace = parse_trace(text);
    EXPECT_EQ(std::tuple(trace.calls.size(), trace.slots, trace.peak_requested_bytes),
              std::tuple(6, 2, 15));
  }
}

TEST(TraceText, OfVersionTwoOpensWhereverItWasCut) {
  const std::string whole =
      "# dipu trace version 2: x\nd 4096 segments frees-wait\ns BF\na 1 512\n"
      "a 20 700\nx 8000 4000\nf 20\nf 1\n";
  for (size_t size = whole.find("a 20"); size <= whole.size(); ++size) {
    const Trace trace = parse_trace(whole.substr(0, size));
    EXPECT_EQ(trace.is_cut_short, size < whole.size() - 1);
    EXPECT_EQ(std::ranges::count(trace.calls, 0U, &Trace::Call::bytes) * 2,
              std::ssize(trace.calls));
  }
  const Trace trace = parse_trace(whole);
  EXPECT_EQ(std::tuple(trace.device.bytes, trace.device.paging_name(), trace.device.frees_wait),
            std::tuple(4096, "segments", true));
  EXPECT_EQ(trace.peak_requested_bytes, 512 + 700 + 8000);
  EXPECT_EQ(std::tuple(trace.refusals.at(0).room, trace.refusals.at(0).algorithm),
            std::tuple(4000U, "BF"));
}

TEST(TraceText, ThatIsMalformedGivesItsLine) {
  for (const auto& [text, part] : {
           std::pair{"# x\na 1 0\n", "line 2: expected"},
           {"a 1 -5\n", "line 1: expected"},
           {"a 1 5 6\n", "line 1: expected"},
           {"a 1 5\n\nx 1\n", "line 3: expected"},
           {"a 1 99999999999999999999\n", "line 1: expected"},
           {"a 1 5\na 1 5\n", "line 2: block 1 is already live"},
           {"a 1 5\nf 2\n", "line 2: block 2 is not live"},
           {"a 1 5\na 2 5\nf 1\n", "line 2: block 2 is never freed"},
           {"a 1 18446744073709551615\na 2 5\n", "line 2: the live blocks exceed"},
           {"", "line 1: the trace has no calls"},
           {"a 1 5\r\rf 2\r", "line 3: block 2 is not live"},
           {"a 1 5\r\nf 2\r\n", "line 2: block 2 is not live"},
           {"d 5 pages\n", "line 1: expected `a ID"},
           {"# dipu trace version 2: x\nd 5 sheets\n", "line 2: expected `d BYTES`"},
           {"# dipu trace version 2: x\nx 5\n", "line 2: expected `x BYTES ROOM`"},
           {"# dipu trace version 2: x\na 1 5\nf\n", "line 3: expected"},
           {"# dipu trace version 3: x\n", "line 1: this dipu reads the trace format only up to"},
       }) {
    const std::string_view given = text;
    EXPECT_TRUE(contains(message_from<std::invalid_argument>([&] { parse_trace(given); }), part));
  }
}

class MachineFiles : public ::testing::Test {
 protected:
  void SetUp() override { write("proc/meminfo", "MemTotal: 1000 kB\nMemAvailable:   600 kB\n"); }
  void TearDown() override { std::filesystem::remove_all(root); }

  void write(const std::string& name, const char* text) {
    std::filesystem::create_directories((root / name).parent_path());
    std::ofstream(root / name) << text;
  }

  std::pair<uint64_t, uint64_t> total_and_available() {
    const dipu::host::MachineMemory memory = dipu::host::machine_memory(root);
    return {memory.total, memory.available};
  }

  std::filesystem::path root = ::testing::TempDir() + "dipu-" + std::to_string(getpid());
};

TEST_F(MachineFiles, GiveTheTightestCgroupAboveTheProcess) {
  write("proc/self/cgroup", "0::/job/task\n");
  write("sys/fs/cgroup/job/task/memory.max", "max\n");
  EXPECT_EQ(total_and_available(), std::pair(1024000UL, 614400UL));
  write("sys/fs/cgroup/job/memory.max", "5000\n");
  write("sys/fs/cgroup/job/memory.current", "4000\n");
  write("sys/fs/cgroup/job/memory.stat", "anon 2500\ninactive_file 1000\nactive_file 500\n");
  EXPECT_EQ(total_and_available(), std::pair(5000UL, 2500UL));
}

TEST_F(MachineFiles, IncludeVersion1AsAContainerSeesIt) {
  write("proc/self/cgroup", "5:cpu:/docker/1\n4:memory:/docker/1\n");
  write("sys/fs/cgroup/memory/memory.limit_in_bytes", "5000\n");
  write("sys/fs/cgroup/memory/memory.usage_in_bytes", "4000\n");
  write("sys/fs/cgroup/memory/memory.stat", "inactive_file 1\ntotal_inactive_file 1000\n");
  EXPECT_EQ(total_and_available(), std::pair(5000UL, 2000UL));
}

TEST(HostBudget, CountsPromisedMemoryOnceWhetherOrNotItWasTouched) {
  dipu::host::MachineMemory machine{.total = 160 * kMiB, .available = 30 * kMiB};
  dipu::host::Budget budget([&] { return machine; });
  DipuError error{};
  EXPECT_EQ(budget.room(), 20 * kMiB);
  ASSERT_EQ(budget.promise(16 * kMiB, &error), DIPU_OK);
  EXPECT_EQ(budget.promise(8 * kMiB, &error), DIPU_OUT_OF_MEMORY);

  void* address = mmap(nullptr, 16 * kMiB, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  budget.place(address, 16 * kMiB);
  EXPECT_EQ(budget.room(), 4 * kMiB);
  std::memset(address, 1, 16 * kMiB);
  machine.available -= 16 * kMiB;
  EXPECT_EQ(budget.room(), 4 * kMiB);

  munmap(address, 16 * kMiB);
  machine.available += 16 * kMiB;
  budget.displace(address, 16 * kMiB);
  budget.withdraw(16 * kMiB);
  EXPECT_EQ(budget.room(), 20 * kMiB);
}

}  // namespace
}  // namespace dipu::test
