// Stands in for CUPTI's PM sampling. Every metric reads 40 on a GPU whose ordinal is 0, and 41 on the next.
//
// FAKE_SAMPLING_ERROR is the status that enabling returns, FAKE_SAMPLING_CRASH makes decoding crash, and
// FAKE_SAMPLING_OVERFLOW makes the first batch overflow. FAKE_SAMPLING_DELAY_S slows enabling down.
// Samples are twice as far apart as they are long while the file that FAKE_SAMPLING_GAPS names exists.
// Enabling and disabling are noted in the file that FAKE_SAMPLING_LOG names.
#include <cupti_pmsampling.h>
#include <cupti_profiler_host.h>
#include <cupti_profiler_target.h>
#include <cupti_target.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <fstream>

int setting(const char* name, int otherwise);

namespace {

const char* kMetrics[] = {"sm__cycles_active", "sm__pipe_tensor_cycles_active_realtime", "dram__read_throughput",
                          "dram__write_throughput", "gpu__time_duration"};
uint64_t interval, from, stopped, first, count, capacity, device, count_of_decodes;
bool broken, gaps;

uint64_t now() { return std::chrono::system_clock::now().time_since_epoch().count(); }

void note(const char* word) {
  if (const char* path = getenv("FAKE_SAMPLING_LOG")) std::ofstream(path, std::ios::app) << word << "\n";
}

}  // namespace

#define FAKE(name, type, body) \
  CUptiResult name(type* p) { return (body), CUPTI_SUCCESS; }

FAKE(cuptiProfilerInitialize, CUpti_Profiler_Initialize_Params, p)
FAKE(cuptiDeviceGetChipName, CUpti_Device_GetChipName_Params, p->pChipName = "GH100")
FAKE(cuptiProfilerHostInitialize, CUpti_Profiler_Host_Initialize_Params, p)
FAKE(cuptiProfilerHostDeinitialize, CUpti_Profiler_Host_Deinitialize_Params, p)
FAKE(cuptiProfilerHostGetBaseMetrics, CUpti_Profiler_Host_GetBaseMetrics_Params,
     (p->ppMetricNames = kMetrics, p->numMetrics = p->metricType ? 0 : 5))
FAKE(cuptiProfilerHostConfigAddMetrics, CUpti_Profiler_Host_ConfigAddMetrics_Params, p)
FAKE(cuptiProfilerHostGetConfigImageSize, CUpti_Profiler_Host_GetConfigImageSize_Params, p->configImageSize = 1)
FAKE(cuptiProfilerHostGetConfigImage, CUpti_Profiler_Host_GetConfigImage_Params, p)
FAKE(cuptiProfilerHostGetNumOfPasses, CUpti_Profiler_Host_GetNumOfPasses_Params, p->numOfPasses = 1)
FAKE(cuptiProfilerHostEvaluateToGpuValues, CUpti_Profiler_Host_EvaluateToGpuValues_Params,
     std::fill_n(p->pMetricValues, p->numMetrics, 40.0 + device))
FAKE(cuptiPmSamplingDisable, CUpti_PmSampling_Disable_Params, note("off"))
FAKE(cuptiPmSamplingSetConfig, CUpti_PmSampling_SetConfig_Params, interval = p->samplingInterval)
FAKE(cuptiPmSamplingGetCounterDataSize, CUpti_PmSampling_GetCounterDataSize_Params,
     (capacity = p->maxSamples, p->counterDataSize = 1))
FAKE(cuptiPmSamplingCounterDataImageInitialize, CUpti_PmSampling_CounterDataImage_Initialize_Params, p)
FAKE(cuptiPmSamplingStop, CUpti_PmSampling_Stop_Params, stopped = now())
FAKE(cuptiPmSamplingGetCounterDataInfo, CUpti_PmSampling_GetCounterDataInfo_Params,
     p->numCompletedSamples = std::min(count, capacity))

CUptiResult cuptiPmSamplingStart(CUpti_PmSampling_Start_Params*) {
  from = now(), stopped = 0;
  gaps = getenv("FAKE_SAMPLING_GAPS") && access(getenv("FAKE_SAMPLING_GAPS"), F_OK) == 0;
  return broken ? CUPTI_ERROR_UNKNOWN : CUPTI_SUCCESS;
}

CUptiResult cuptiPmSamplingEnable(CUpti_PmSampling_Enable_Params* p) {
  sleep(setting("FAKE_SAMPLING_DELAY_S", 0));
  note("on");
  device = p->deviceIndex, broken = false;
  p->pPmSamplingObject = reinterpret_cast<CUpti_PmSampling_Object*>(&device);
  return CUptiResult(setting("FAKE_SAMPLING_ERROR", 0));
}

CUptiResult cuptiPmSamplingDecodeData(CUpti_PmSampling_DecodeData_Params*) {
  if (setting("FAKE_SAMPLING_CRASH", 0)) abort();
  if (count_of_decodes++ == 0 && setting("FAKE_SAMPLING_OVERFLOW", 0)) return broken = true, CUPTI_ERROR_OUT_OF_MEMORY;
  first = from;
  count = ((stopped ? stopped : now()) - from) / interval;
  from += count * interval;
  return CUPTI_SUCCESS;
}

CUptiResult cuptiPmSamplingCounterDataGetSampleInfo(CUpti_PmSampling_CounterData_GetSampleInfo_Params* p) {
  p->endTimestamp = first + (p->sampleIndex + 1) * interval;
  p->startTimestamp = p->endTimestamp - (p->sampleIndex || !stopped ? interval / (gaps ? 2 : 1) : 2'000'000'000);
  return CUPTI_SUCCESS;
}
