// A stand-in for libcuda that runs the kernels' source on the CPU, and refuses calls that the driver would.
// Each allocation starts as NaNs and ends at a guard page.
#include <sys/mman.h>

#include <cstdio>
#include <mutex>

#include "kernels.cu"

namespace {

enum Status { OK = 0, INVALID = 1, NO_MEMORY = 2, NO_CONTEXT = 201, NOT_FOUND = 500, FAILED = 719, CAPTURING = 900 };
constexpr size_t PAGE = 4096, CAPACITY = size_t(1) << 28, MOST_SHARED = 227 << 10;

struct Config {
  dim3 grid, block;
  unsigned shared;
  struct Queue* stream;
  const int* attributes;
  unsigned attribute_count;
};

struct Launch {
  Kernel* kernel;
  Config config;
  std::vector<u64> arguments;
};

typedef std::vector<Launch> Graph;

struct Queue {
  Graph* capture = nullptr;
};

std::recursive_mutex mutex;
thread_local int contexts;
std::map<char*, size_t> allocations;
size_t allocated;
int shared_bytes = 99 << 10;  // for a block, as on consumer cards
long handles, replays, downloaded;
int failure;
std::string failing;  // the next call of this function fails

char* map_guarded(size_t bytes) {
  const size_t rounded = (bytes + 15) / 16 * 16, pages = (rounded + PAGE - 1) / PAGE * PAGE;
  char* base = static_cast<char*>(mmap(nullptr, pages + PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  mprotect(base + pages, PAGE, PROT_NONE);
  return static_cast<char*>(std::memset(base + pages - rounded, 0xff, rounded));
}

bool on_card(char* first, size_t bytes) {
  auto after = allocations.upper_bound(first);
  return after != allocations.begin() && first + bytes <= std::prev(after)->first + std::prev(after)->second;
}

int run(const Launch& l) {
  static char* const shared_end = map_guarded(MOST_SHARED) + MOST_SHARED;
  const std::function<void()> thread = [&] { l.kernel->body(l.arguments.data()); };
  gridDim = l.config.grid, blockDim = l.config.block, dynamic_shared = shared_end - l.config.shared;
  for (blockIdx.z = 0; blockIdx.z < gridDim.z; blockIdx.z++)
    for (blockIdx.y = 0; blockIdx.y < gridDim.y; blockIdx.y++)
      for (blockIdx.x = 0; blockIdx.x < gridDim.x; blockIdx.x++) {
        std::memset(dynamic_shared, 0xff, l.config.shared);
        if (!fibers::run(blockDim.x, thread)) return FAILED;
      }
  return OK;
}

template <class T, class Value>
int give(T* to, Value value) { return *to = value, OK; }

template <class T>
int create(T** to, T value = {}) { return handles++, give(to, new T(value)); }

template <class T>
int destroy(T* handle) { return handles--, delete handle, OK; }

}  // namespace

#define FREE(name, parameters, ...)                    \
  extern "C" [[gnu::visibility("default")]] int name parameters { \
    std::lock_guard lock(mutex);                       \
    if (failing == #name) return failing = "", failure; \
    __VA_ARGS__;                                       \
  }
#define BOUND(name, parameters, ...) FREE(name, parameters, if (contexts == 0) return NO_CONTEXT; __VA_ARGS__)
#define ORDERED(name, parameters, ...) BOUND(name, parameters, if (stream->capture) return CAPTURING; __VA_ARGS__)

FREE(emulatorFail, (const char* function, int status), return failure = status, give(&failing, function))
FREE(emulatorShared, (int bytes), return std::exchange(shared_bytes, bytes))
FREE(emulatorHandles, (), return handles + allocations.size())
FREE(emulatorReplays, (), return replays)
FREE(emulatorDownloaded, (), return std::exchange(downloaded, 0))

FREE(cuInit, (unsigned), return OK)
FREE(cuDriverGetVersion, (int* version), return give(version, 12040))
FREE(cuGetErrorString, (int, const char** text), return give(text, "refused by the emulator"))
FREE(cuDeviceGetCount, (int* count), return give(count, 1))
FREE(cuDeviceGet, (int* device, int index), return give(device, index))
FREE(cuDeviceGetName, (char* name, int size, int), return std::snprintf(name, size, "emulator"), OK)
FREE(cuDeviceGetAttribute, (int* value, int attribute, int),
     return give(value, std::map<int, int>{{75, 8}, {76, 6}, {16, 4}, {97, shared_bytes}}.at(attribute)))
FREE(cuDevicePrimaryCtxRetain, (long* context, int), return handles++, give(context, 1))
FREE(cuDevicePrimaryCtxRelease_v2, (int), return handles--, OK)
FREE(cuCtxPushCurrent_v2, (long), return contexts++, OK)
BOUND(cuCtxPopCurrent_v2, (long*), return contexts--, OK)

BOUND(cuStreamCreate, (Queue** stream, unsigned), return create(stream))
ORDERED(cuStreamSynchronize, (Queue* stream), return OK)
ORDERED(cuStreamDestroy_v2, (Queue* stream), return destroy(stream))
BOUND(cuEventCreate, (int** event, unsigned), return create(event))
ORDERED(cuEventRecord, (int*, Queue* stream), return OK)
BOUND(cuEventSynchronize, (int*), return OK)
BOUND(cuEventDestroy_v2, (int* event), return destroy(event))

BOUND(cuMemPoolCreate, (int** pool, const int*), return create(pool))
BOUND(cuMemPoolSetAttribute, (int*, int, void*), return OK)
BOUND(cuMemPoolGetAttribute, (int*, int, size_t* bytes), return give(bytes, allocated))
BOUND(cuMemPoolDestroy, (int* pool), return destroy(pool))
BOUND(cuMemGetInfo_v2, (size_t* free, size_t* total), return give(free, CAPACITY - allocated), give(total, CAPACITY))
BOUND(cuMemAllocHost_v2, (void** memory, size_t bytes), return handles++, give(memory, std::malloc(bytes)))
BOUND(cuMemFreeHost, (void* memory), return handles--, std::free(memory), OK)
ORDERED(cuMemAllocFromPoolAsync, (char** memory, size_t bytes, int*, Queue* stream),
        if (bytes > CAPACITY - allocated) return NO_MEMORY;
        allocated += allocations[*memory = map_guarded(bytes)] = bytes;
        return OK)
ORDERED(cuMemFreeAsync, (char* memory, Queue* stream),
        if (!allocations.count(memory)) return INVALID;
        const size_t bytes = allocations.extract(memory).mapped(), before = size_t(memory) % PAGE;
        allocated -= bytes;
        return munmap(memory - before, before + bytes + PAGE))
ORDERED(cuMemsetD8Async, (char* to, char value, size_t bytes, Queue* stream),
        return on_card(to, bytes) ? std::memset(to, value, bytes), OK : INVALID)
ORDERED(cuMemcpyHtoDAsync_v2, (char* to, char* from, size_t bytes, Queue* stream),
        return on_card(to, bytes) ? std::memcpy(to, from, bytes), OK : INVALID)
ORDERED(cuMemcpyDtoHAsync_v2, (char* to, char* from, size_t bytes, Queue* stream),
        return on_card(from, bytes) ? downloaded += bytes, std::memcpy(to, from, bytes), OK : INVALID)
ORDERED(cuMemcpyDtoDAsync_v2, (char* to, char* from, size_t bytes, Queue* stream),
        return on_card(to, bytes) && on_card(from, bytes) ? std::memcpy(to, from, bytes), OK : INVALID)

BOUND(cuModuleLoadData, (int** module, const char* ptx), return std::strstr(ptx, ".target sm_80") ? create(module) : INVALID)
BOUND(cuModuleUnload, (int* module), return destroy(module))
BOUND(cuModuleGetFunction, (Kernel** kernel, int*, const char* name), return kernels.count(name) ? give(kernel, &kernels[name]) : NOT_FOUND)
BOUND(cuFuncSetAttribute, (Kernel* kernel, int attribute, unsigned value), return attribute == 8 ? give(&kernel->most_shared, value) : OK)
BOUND(cuLaunchKernelEx, (const Config* config, Kernel* kernel, void**, void** extra),
      const size_t bytes = *static_cast<size_t*>(extra[3]);
      if (bytes != kernel->argument_bytes || config->block.x > kernel->most_threads || config->shared > kernel->most_shared) return INVALID;
      if (config->grid.y > 65535 || config->grid.z > 65535 || config->attribute_count > 0) return INVALID;
      Launch launch = {kernel, *config, std::vector<u64>((bytes + 7) / 8)};
      std::memcpy(launch.arguments.data(), extra[1], bytes);
      return config->stream->capture ? config->stream->capture->push_back(launch), OK : run(launch))

ORDERED(cuStreamBeginCapture_v2, (Queue* stream, int), return create(&stream->capture))
BOUND(cuStreamEndCapture, (Queue* stream, Graph** graph), return give(graph, std::exchange(stream->capture, nullptr)))
BOUND(cuGraphInstantiateWithFlags, (Graph** runnable, Graph* graph, u64), return create(runnable, *graph))
BOUND(cuGraphDestroy, (Graph* graph), return destroy(graph))
BOUND(cuGraphExecDestroy, (Graph* graph), return destroy(graph))
ORDERED(cuGraphLaunch, (Graph* graph, Queue* stream),
        replays++;
        for (const Launch& launch : *graph) if (int status = run(launch)) return status;
        return OK)
