// Stands in for CUPTI's Range Profiler, SASS Metrics and PC sampling. A launch of n ns executes its first
// instruction n times, and is sampled there 7 times.
//
// FAKE_DEEP_ERROR is the status that enabling returns.
#include <cupti_pcsampling.h>
#include <cupti_range_profiler.h>
#include <cupti_sass_metrics.h>

#include <cstring>
#include <string>
#include <vector>

int setting(const char* name, int otherwise);

namespace {

constexpr uint64_t kChecksum = 0x500000007;
const char* const kReasons[] = {"smsp__pcsamp_warps_issue_stalled_barrier",
                                "smsp__pcsamp_warps_issue_stalled_barrier_not_issued"};

struct Launch {
  const char* symbol;
  uint64_t ns;
};
std::vector<Launch> seen;
bool watching;

CUptiResult watch() {
  seen.clear();
  watching = true;
  return CUptiResult(setting("FAKE_DEEP_ERROR", 0));
}

}  // namespace

void deep_launch(const char* symbol, uint64_t ns) {
  if (watching) seen.push_back({symbol, ns});
}

#define FAKE(name, type, body) \
  CUptiResult name(type* p) { return (body), CUPTI_SUCCESS; }

FAKE(cuptiGetCubinCrc, CUpti_GetCubinCrcParams, p->cubinCrc = kChecksum)

CUptiResult cuptiRangeProfilerEnable(CUpti_RangeProfiler_Enable_Params* p) {
  p->pRangeProfilerObject = reinterpret_cast<CUpti_RangeProfiler_Object*>(&seen);
  return watch();
}
FAKE(cuptiRangeProfilerDisable, CUpti_RangeProfiler_Disable_Params, watching = false)
FAKE(cuptiRangeProfilerGetCounterDataSize, CUpti_RangeProfiler_GetCounterDataSize_Params, p->counterDataSize = 1)
FAKE(cuptiRangeProfilerCounterDataImageInitialize, CUpti_RangeProfiler_CounterDataImage_Initialize_Params, p)
FAKE(cuptiRangeProfilerSetConfig, CUpti_RangeProfiler_SetConfig_Params, p)
FAKE(cuptiRangeProfilerStart, CUpti_RangeProfiler_Start_Params, p)
FAKE(cuptiRangeProfilerStop, CUpti_RangeProfiler_Stop_Params, p)
FAKE(cuptiRangeProfilerDecodeData, CUpti_RangeProfiler_DecodeData_Params, p)
FAKE(cuptiRangeProfilerGetCounterDataInfo, CUpti_RangeProfiler_GetCounterDataInfo_Params,
     p->numTotalRanges = seen.size())

CUptiResult cuptiSassMetricsGetProperties(CUpti_SassMetrics_GetProperties_Params* p) {
  p->metric.metricId = 1;
  return strcmp(p->pMetricName, "smsp__sass_inst_executed") ? CUPTI_ERROR_INVALID_PARAMETER : CUPTI_SUCCESS;
}
FAKE(cuptiSassMetricsSetConfig, CUpti_SassMetricsSetConfig_Params, p)
CUptiResult cuptiSassMetricsEnable(CUpti_SassMetricsEnable_Params*) { return watch(); }
FAKE(cuptiSassMetricsDisable, CUpti_SassMetricsDisable_Params, watching = false)
FAKE(cuptiSassMetricsGetDataProperties, CUpti_SassMetricsGetDataProperties_Params,
     (p->numOfPatchedInstructionRecords = seen.size(), p->numOfInstances = 1))

CUptiResult cuptiSassMetricsFlushData(CUpti_SassMetricsFlushData_Params* p) {
  for (size_t i = 0; i < seen.size(); ++i) {
    auto& record = p->pMetricsData[i];
    record.cubinCrc = uint32_t(kChecksum), record.functionName = seen[i].symbol;
    record.pInstanceValues[0] = {1, seen[i].ns};
  }
  return seen.clear(), CUPTI_SUCCESS;
}

CUptiResult cuptiPCSamplingEnable(CUpti_PCSamplingEnableParams*) { return CUptiResult(setting("FAKE_DEEP_ERROR", 0)); }
FAKE(cuptiPCSamplingDisable, CUpti_PCSamplingDisableParams, p)
FAKE(cuptiPCSamplingSetConfigurationAttribute, CUpti_PCSamplingConfigurationInfoParams, p)
FAKE(cuptiPCSamplingGetNumStallReasons, CUpti_PCSamplingGetNumStallReasonsParams, *p->numStallReasons = 2)
FAKE(cuptiPCSamplingStart, CUpti_PCSamplingStartParams, watch())
FAKE(cuptiPCSamplingStop, CUpti_PCSamplingStopParams, watching = false)

CUptiResult cuptiPCSamplingGetStallReasons(CUpti_PCSamplingGetStallReasonsParams* p) {
  for (int i = 0; i < 2; ++i) p->stallReasonIndex[i] = 10 + i, strcpy(p->stallReasons[i], kReasons[i]);
  return CUPTI_SUCCESS;
}

CUptiResult cuptiPCSamplingGetData(CUpti_PCSamplingGetDataParams* p) {
  auto& data = *static_cast<CUpti_PCSamplingData*>(p->pcSamplingData);
  data.totalNumPcs = seen.size();
  for (size_t i = 0; i < seen.size(); ++i) {
    auto& record = data.pPcData[i];
    record.cubinCrc = kChecksum, record.functionName = const_cast<char*>(seen[i].symbol), record.stallReasonCount = 2;
    record.stallReason[0] = {10, 7}, record.stallReason[1] = {11, 5};
  }
  return seen.clear(), CUPTI_SUCCESS;
}
