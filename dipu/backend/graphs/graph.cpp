#include "dipu/backend/graphs/graph.h"

#include <c10/core/DeviceGuard.h>

#include <fstream>
#include <mutex>

#include "dipu/backend/base/arguments.h"
#include "dipu/backend/base/identity.h"
#include "dipu/backend/base/torch_release.h"
#include "dipu/backend/graphs/player.h"
#include "dipu/backend/graphs/session.h"
#include "dipu/backend/memory/allocator_bridge.h"
#include "dipu/core/memory/process_allocators.h"
#include "dipu/core/support/text.h"

#if DIPU_TORCH_AT_LEAST(2, 12)
#include <ATen/core/GraphImplInterface.h>
#endif

namespace dipu::backend {
namespace {

struct GraphPools {
  std::mutex mutex;
  std::multiset<PoolId> ids;  // One for each graph, from its `begin` to its `reset`.
};

GraphPools& graph_pools() {
  static auto* const instance = new GraphPools;
  return *instance;
}

}  // namespace

bool is_memory_of_a_graph(const c10::StorageImpl& storage) {
  const std::optional<PoolId> pool = pool_of(storage);
  const std::scoped_lock lock(graph_pools().mutex);
  return pool && graph_pools().ids.contains(*pool);
}

Graph::~Graph() {
  try {
    reset();
  } catch (const std::exception& error) {
    notice(concat("a CUDA graph could not be released. ", error.what()));
  }
}

void Graph::begin(PoolId pool) {
  // As in PyTorch, the pools that graphs make are numbered by their first part.
  static std::atomic<uint64_t> own_pools = 0;
  TORCH_CHECK(origin_ == nullptr,
              "This CUDAGraph instance already owns a captured graph. Reset it, or make another.");
  Stream& stream = current_stream_at(-1);
  TORCH_CHECK(stream.id() != 0,
              "CUDA graphs must be captured on a non-default stream, as `torch.cuda.graph` does. "
              "They may be replayed on any.");
  recorder().refuse(stream, "Another capture");
  pool_ = pool != PoolId{} ? pool : PoolId{++own_pools, 0};
  begin_capture(stream, pool_);
  origin_ = &stream;
  const std::scoped_lock lock(graph_pools().mutex);
  graph_pools().ids.insert(pool_);
}

void Graph::end() {
  TORCH_CHECK(origin_ != nullptr && !is_captured(),
              "Called CUDAGraph::capture_end without a capture in progress.");
  TORCH_CHECK(&current_stream(origin_->device()) == origin_,
              "Capture must end on the same stream it began on.");
  try {
    EndedCapture ended = end_capture(*origin_);
    player_ = std::make_shared<Player>(std::move(ended.recording), *origin_, pool_);
    captured_streams_ = std::move(ended.streams);
  } catch (...) {
    release_pool(*std::exchange(origin_, nullptr));
    throw;
  }
}

void Graph::require_captured(const char* call) const {
  TORCH_CHECK(is_captured(), "Called CUDAGraph::", call,
              " without a preceding successful capture.");
}

void Graph::replay() {
  require_captured("replay");
  const c10::DeviceGuard current(label_of(origin_->device()));
  Stream& stream = current_stream(origin_->device());
  recorder().refuse(stream, "The replay of another graph");
  replay_streams_.insert(&stream);
  const std::shared_ptr<Player> kept = player_;
  kept->replay(stream);
}

void Graph::reset() {
  const Stream* origin = std::exchange(origin_, nullptr);
  if (origin == nullptr || is_retired()) return;
  if (!is_captured()) {
    try {
      end_capture(*origin);
    } catch (const c10::AcceleratorError&) {  // NOLINT(bugprone-empty-catch): it is abandoned.
    }
  }
  release_pool(*origin);
}

// The allocator knows a block by the stream that was captured, not by those that replay it.
void Graph::release_pool(const Stream& origin) {
  {
    const std::scoped_lock lock(graph_pools().mutex);
    graph_pools().ids.extract(pool_);
  }
  CachingAllocator& cache = device_cache(origin.device());
  std::shared_ptr<Player> player = std::move(player_);
  for (Stream* stream : std::exchange(replay_streams_, {})) {
    for (const Stream* captured : captured_streams_) captured->wait(*stream);
    cache.record_use_of_pool(pool_, *stream);
    for (const RecordedCall& call : player->recording().calls) {
      for (const c10::IValue& argument : call.arguments) {
        for_each_tensor(argument, [&](const at::Tensor& tensor) {
          record_use(tensor.storage().data_ptr(), *stream);
        });
      }
    }
  }
  player.reset();  // A vendor's graph goes before the memory that it names.
  cache.release_pool(pool_);
}

PoolId Graph::pool() const {
  require_captured("pool()");
  return pool_;
}

std::vector<std::string> Graph::calls() const {
  require_captured("debug_dump");
  std::vector<std::string> names;
  names.reserve(player_->recording().calls.size());
  for (const RecordedCall& call : player_->recording().calls)
    names.push_back(toString(call.op.operator_name()));
  return names;
}

std::vector<std::pair<size_t, size_t>> Graph::native_runs() const {
  require_captured("native_runs");
  return player_->native_runs();
}

#if DIPU_TORCH_AT_LEAST(2, 12)

namespace {

class AcceleratorGraph final : public at::GraphImplInterface {
 public:
  void capture_begin(c10::MempoolId_t pool, at::GraphCaptureMode /*mode*/) override {
    graph_.begin(pool);
  }
  void capture_end() override { graph_.end(); }
  void instantiate() override {}
  void replay() override { graph_.replay(); }
  void reset() override { graph_.reset(); }
  [[nodiscard]] c10::MempoolId_t pool() const override { return graph_.pool(); }
  void enable_debug_mode() override {}

  void debug_dump(const std::string& path) override {
    std::ofstream file(path);
    for (const std::string& call : graph_.calls()) file << call << '\n';
    TORCH_CHECK(file.flush(), "Could not write ", path);
  }

 private:
  Graph graph_;
};

}  // namespace

#endif

void install_graphs() {
  detail::recorder = new GraphRecorder;
#if DIPU_TORCH_AT_LEAST(2, 12)
  at::GraphImplRegistry()->Register(
      c10::DeviceTypeName(device_type(), /*lower_case=*/false),
      [](at::GraphImplArgs /*unused*/) { return std::make_unique<AcceleratorGraph>(); },
      c10::REGISTRY_PREFERRED);
#endif
}

}  // namespace dipu::backend
