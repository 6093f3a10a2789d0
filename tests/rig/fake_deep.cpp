// Stands in for CUPTI's Range Profiler, SASS Metrics and PC sampling, and refuses calls that come out of order. A
// launch of n ns executes its first instruction n times, and is sampled there 7 times.
//
// FAKE_DEEP_ERROR is the status that enabling returns. FAKE_DEEP_HUGE makes SASS Metrics ask for more memory than
// exists. With FAKE_DEEP_MISCOUNT, the Range Profiler overlooks the launches of a program that repeats itself.
#include "fake_deep.h"

#include <cupti_pcsampling.h>
#include <cupti_range_profiler.h>
#include <cupti_sass_metrics.h>

#include <cstring>
#include <map>
#include <set>
#include <vector>

int setting(const char* name, int otherwise);

namespace {

constexpr uint64_t kChecksum = 0x500000007;
const char* const kReasons[] = {"smsp__pcsamp_warps_issue_stalled_barrier",
                                "smsp__pcsamp_warps_issue_stalled_barrier_not_issued"};

enum class Stage { Off, Enabled, Sized, Configured, Started, Stopped, Decoded };

struct Context {
  bool counting, patches;
  std::map<const char*, uint64_t> counts;
  Stage replay, sampling;
  size_t ranges;
  int passes_left;  // that the program must make itself
  uint8_t* image;   // its one byte is the number of ranges that were decoded into it
  std::vector<const char*> sampled;
  std::map<const char*, bool> known;
  int reads;
  CUpti_PCSamplingData* buffer;
};

auto& contexts = *new std::map<CUcontext, Context>;
auto& configured = *new std::set<uint32_t>;

template <typename Params>
Context& owner(Params* p) {
  return *reinterpret_cast<Context*>(p->pRangeProfilerObject);
}

CUptiResult require(bool condition) { return condition ? CUPTI_SUCCESS : CUPTI_ERROR_INVALID_OPERATION; }

CUptiResult step(Stage& stage, Stage from, Stage to) {
  if (stage != from || !gpu_is_idle()) return CUPTI_ERROR_INVALID_OPERATION;
  return stage = to, CUPTI_SUCCESS;
}

CUptiResult enable(Stage& stage) {
  const auto error = CUptiResult(setting("FAKE_DEEP_ERROR", 0));
  return error ? error : step(stage, Stage::Off, Stage::Enabled);
}

CUptiResult disable(Stage& stage) {
  if (stage == Stage::Off || stage == Stage::Started) return CUPTI_ERROR_INVALID_OPERATION;
  return stage = Stage::Off, CUPTI_SUCCESS;
}

void deliver(const Context& context, CUpti_PCSamplingData& data, uint32_t samples) {
  data.totalNumPcs = samples ? context.sampled.size() : 0;
  for (size_t i = 0; i < data.totalNumPcs; ++i) {
    auto& record = data.pPcData[i];
    record.cubinCrc = kChecksum, record.functionName = const_cast<char*>(context.sampled[i]);
    record.stallReasonCount = 2, record.stallReason[0] = {10, samples}, record.stallReason[1] = {11, 1};
  }
}

}  // namespace

void deep_context(CUcontext context, Life life) {
  life == Life::Over ? void(contexts.erase(context)) : void(contexts[context]);
}

bool deep_launch(CUcontext handle, const char* symbol, uint64_t ns) {
  const auto found = contexts.find(handle);
  if (found == contexts.end()) return false;
  Context& context = found->second;
  if (context.counting && context.patches) context.counts[symbol] += ns;
  // As on a GPU, a function that was first launched with sampling off is never sampled.
  const bool sampling = context.sampling == Stage::Started;
  if (context.known.try_emplace(symbol, sampling).first->second && sampling) context.sampled.push_back(symbol);
  if (context.replay != Stage::Started) return false;
  context.ranges += !(context.passes_left && setting("FAKE_DEEP_MISCOUNT", 0));
  return !context.passes_left;
}

#define FAKE(name, type, status) \
  CUptiResult name(type* p) { return status; }

FAKE(cuptiGetCubinCrc, CUpti_GetCubinCrcParams, (p->cubinCrc = kChecksum, CUPTI_SUCCESS))

CUptiResult cuptiRangeProfilerEnable(CUpti_RangeProfiler_Enable_Params* p) {
  Context& context = contexts.at(p->ctx);
  p->pRangeProfilerObject = reinterpret_cast<CUpti_RangeProfiler_Object*>(&context);
  return enable(context.replay);
}

CUptiResult cuptiRangeProfilerGetCounterDataSize(CUpti_RangeProfiler_GetCounterDataSize_Params* p) {
  if (owner(p).replay == Stage::Decoded) owner(p).replay = Stage::Enabled;
  p->counterDataSize = 1, owner(p).ranges = 0;
  return require(owner(p).replay == Stage::Enabled);
}
FAKE(cuptiRangeProfilerCounterDataImageInitialize, CUpti_RangeProfiler_CounterDataImage_Initialize_Params,
     step(owner(p).replay, Stage::Enabled, Stage::Sized))
FAKE(cuptiRangeProfilerStart, CUpti_RangeProfiler_Start_Params,
     step(owner(p).replay, Stage::Configured, Stage::Started))
FAKE(cuptiRangeProfilerDisable, CUpti_RangeProfiler_Disable_Params, disable(owner(p).replay))

CUptiResult cuptiRangeProfilerSetConfig(CUpti_RangeProfiler_SetConfig_Params* p) {
  owner(p).image = p->pCounterDataImage;
  owner(p).passes_left = p->replayMode == CUPTI_UserReplay ? 2 : 0;
  return step(owner(p).replay, Stage::Sized, Stage::Configured);
}

CUptiResult cuptiRangeProfilerStop(CUpti_RangeProfiler_Stop_Params* p) {
  p->isAllPassSubmitted = --owner(p).passes_left <= 0;
  if (!p->isAllPassSubmitted) owner(p).ranges = 0;
  return step(owner(p).replay, Stage::Started, p->isAllPassSubmitted ? Stage::Stopped : Stage::Configured);
}
FAKE(cuptiRangeProfilerDecodeData, CUpti_RangeProfiler_DecodeData_Params,
     (*owner(p).image = owner(p).ranges, step(owner(p).replay, Stage::Stopped, Stage::Decoded)))
FAKE(cuptiRangeProfilerGetCounterDataInfo, CUpti_RangeProfiler_GetCounterDataInfo_Params,
     (p->numTotalRanges = *p->pCounterDataImage, CUPTI_SUCCESS))

CUptiResult cuptiSassMetricsGetProperties(CUpti_SassMetrics_GetProperties_Params* p) {
  p->metric.metricId = 1;
  return strcmp(p->pMetricName, "smsp__sass_inst_executed") ? CUPTI_ERROR_INVALID_PARAMETER : CUPTI_SUCCESS;
}
FAKE(cuptiSassMetricsSetConfig, CUpti_SassMetricsSetConfig_Params,
     require(p->numOfMetricConfig&& configured.insert(p->deviceIndex).second))

// As on a GPU, only lazy patching counts anything.
CUptiResult cuptiSassMetricsEnable(CUpti_SassMetricsEnable_Params* p) {
  Context& context = contexts.at(p->ctx);
  if (const int error = setting("FAKE_DEEP_ERROR", 0)) return CUptiResult(error);
  if (context.counting || !configured.count(device_of(p->ctx))) return CUPTI_ERROR_INVALID_OPERATION;
  context.counting = true, context.patches = p->enableLazyPatching;
  return CUPTI_SUCCESS;
}

CUptiResult cuptiSassMetricsDisable(CUpti_SassMetricsDisable_Params* p) {
  Context& context = contexts.at(p->ctx);
  if (!context.counting) return CUPTI_ERROR_INVALID_OPERATION;
  return context.counting = false, context.counts.clear(), CUPTI_SUCCESS;
}

CUptiResult cuptiSassMetricsGetDataProperties(CUpti_SassMetricsGetDataProperties_Params* p) {
  const Context& context = contexts.at(p->ctx);
  p->numOfPatchedInstructionRecords = setting("FAKE_DEEP_HUGE", 0) ? SIZE_MAX : context.counts.size();
  p->numOfInstances = 1;
  return require(context.counting && gpu_is_idle());
}

// A function that has been patched keeps its records, with zeros in them.
CUptiResult cuptiSassMetricsFlushData(CUpti_SassMetricsFlushData_Params* p) {
  Context& context = contexts.at(p->ctx);
  if (!context.counting || p->numOfPatchedInstructionRecords != context.counts.size()) return require(false);
  auto* record = p->pMetricsData;
  for (auto& [symbol, count] : context.counts) {
    record->cubinCrc = uint32_t(kChecksum), record->functionName = symbol;
    record++->pInstanceValues[0] = {1, count};
    count = 0;
  }
  return CUPTI_SUCCESS;
}

FAKE(cuptiPCSamplingEnable, CUpti_PCSamplingEnableParams, enable(contexts.at(p->ctx).sampling))
FAKE(cuptiPCSamplingGetNumStallReasons, CUpti_PCSamplingGetNumStallReasonsParams,
     (*p->numStallReasons = 2, require(contexts.at(p->ctx).sampling != Stage::Off)))
FAKE(cuptiPCSamplingStart, CUpti_PCSamplingStartParams,
     step(contexts.at(p->ctx).sampling, Stage::Configured, Stage::Started))
FAKE(cuptiPCSamplingStop, CUpti_PCSamplingStopParams,
     step(contexts.at(p->ctx).sampling, Stage::Started, Stage::Stopped))

CUptiResult cuptiPCSamplingGetStallReasons(CUpti_PCSamplingGetStallReasonsParams* p) {
  for (int i = 0; i < 2; ++i) p->stallReasonIndex[i] = 10 + i, strcpy(p->stallReasons[i], kReasons[i]);
  return CUPTI_SUCCESS;
}

CUptiResult cuptiPCSamplingSetConfigurationAttribute(CUpti_PCSamplingConfigurationInfoParams* p) {
  Context& context = contexts.at(p->ctx);
  bool controlled = false;
  context.buffer = nullptr, context.reads = 0, context.sampled.clear();
  for (size_t i = 0; i < p->numAttributes; ++i) {
    auto& [type, status, value] = p->pPCSamplingConfigurationInfo[i];
    if (type == CUPTI_PC_SAMPLING_CONFIGURATION_ATTR_TYPE_SAMPLING_PERIOD) {
      status = require(value.samplingPeriodData.samplingPeriod >= 5 && value.samplingPeriodData.samplingPeriod <= 31);
    } else if (type == CUPTI_PC_SAMPLING_CONFIGURATION_ATTR_TYPE_SAMPLING_DATA_BUFFER) {
      context.buffer = static_cast<CUpti_PCSamplingData*>(value.samplingDataBufferData.samplingDataBuffer);
    } else if (type == CUPTI_PC_SAMPLING_CONFIGURATION_ATTR_TYPE_ENABLE_START_STOP_CONTROL) {
      controlled = value.enableStartStopControlData.enableStartStopControl;
    }
  }
  return controlled && context.buffer ? step(context.sampling, Stage::Enabled, Stage::Configured) : require(false);
}

// Of the 7 samples, two reads give 4 and 2. The last is still being decoded, and comes when sampling is disabled.
CUptiResult cuptiPCSamplingGetData(CUpti_PCSamplingGetDataParams* p) {
  Context& context = contexts.at(p->ctx);
  const int read = context.reads++;
  deliver(context, *static_cast<CUpti_PCSamplingData*>(p->pcSamplingData), read == 0 ? 4 : read == 1 ? 2 : 0);
  context.buffer->remainingNumPcs = read == 0 ? context.sampled.size() : 0;
  return require(context.sampling == Stage::Stopped);
}

CUptiResult cuptiPCSamplingDisable(CUpti_PCSamplingDisableParams* p) {
  Context& context = contexts.at(p->ctx);
  if (context.sampling == Stage::Stopped) deliver(context, *context.buffer, 1);
  return disable(context.sampling);
}
