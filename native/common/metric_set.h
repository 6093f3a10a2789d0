// A set of hardware metrics on one chip. Only `chip_name` needs a GPU.
#pragma once

#include <cupti_profiler_host.h>
#include <cupti_profiler_target.h>
#include <cupti_target.h>

#include <vector>

#include "common/library.h"

namespace ks {

// The caller has run cuInit. This comes before any other profiling call that names a device.
inline const char* chip_name(const Library& cupti, size_t device) {
  KS_PARAMS(CUpti_Profiler_Initialize_Params, initialize);
  KS_CUPTI(cupti, cuptiProfilerInitialize, &initialize);
  KS_PARAMS(CUpti_Device_GetChipName_Params, params);
  params.deviceIndex = device;
  KS_CUPTI(cupti, cuptiDeviceGetChipName, &params);
  return params.pChipName;
}

inline std::string as_lines(const char* const* texts, size_t count) {
  std::string lines;
  for (size_t i = 0; i < count; ++i) lines.append(texts[i]).append("\n");
  return lines;
}

class MetricSet {
 public:
  MetricSet(const Library& cupti, const char* chip, CUpti_ProfilerType type) : cupti_(cupti) {
    KS_PARAMS(CUpti_Profiler_Host_Initialize_Params, params);
    params.profilerType = type;
    params.pChipName = chip;
    KS_CUPTI(cupti_, cuptiProfilerHostInitialize, &params);
    host_ = params.pHostObject;
  }

  MetricSet(const MetricSet&) = delete;

  ~MetricSet() {
    KS_PARAMS(CUpti_Profiler_Host_Deinitialize_Params, params);
    params.pHostObject = host_;
    KS_SYMBOL(cupti_, cuptiProfilerHostDeinitialize)(&params);
  }

  void add(const char** metrics, size_t count) {
    KS_PARAMS(CUpti_Profiler_Host_ConfigAddMetrics_Params, params);
    params.pHostObject = host_;
    params.ppMetricNames = metrics;
    params.numMetrics = count;
    KS_CUPTI(cupti_, cuptiProfilerHostConfigAddMetrics, &params);
  }

  std::vector<uint8_t> config() const {
    KS_PARAMS(CUpti_Profiler_Host_GetConfigImageSize_Params, size);
    size.pHostObject = host_;
    KS_CUPTI(cupti_, cuptiProfilerHostGetConfigImageSize, &size);
    std::vector<uint8_t> image(size.configImageSize);
    KS_PARAMS(CUpti_Profiler_Host_GetConfigImage_Params, params);
    params.pHostObject = host_;
    params.configImageSize = image.size();
    params.pConfigImage = image.data();
    KS_CUPTI(cupti_, cuptiProfilerHostGetConfigImage, &params);
    return image;
  }

  // Fills in a value for each metric, from one sample or range of a counter image.
  void evaluate(const std::vector<uint8_t>& image, size_t index, std::vector<const char*>& metrics,
                double* values) const {
    KS_PARAMS(CUpti_Profiler_Host_EvaluateToGpuValues_Params, params);
    params.pHostObject = host_;
    params.pCounterDataImage = image.data();
    params.counterDataImageSize = image.size();
    params.rangeIndex = index;
    params.ppMetricNames = metrics.data();
    params.numMetrics = metrics.size();
    params.pMetricValues = values;
    KS_CUPTI(cupti_, cuptiProfilerHostEvaluateToGpuValues, &params);
  }

  // One base name a line, with the number of its type.
  std::string catalogue() const {
    std::string names;
    for (auto type : {CUPTI_METRIC_TYPE_COUNTER, CUPTI_METRIC_TYPE_RATIO, CUPTI_METRIC_TYPE_THROUGHPUT}) {
      KS_PARAMS(CUpti_Profiler_Host_GetBaseMetrics_Params, params);
      params.pHostObject = host_;
      params.metricType = type;
      KS_CUPTI(cupti_, cuptiProfilerHostGetBaseMetrics, &params);
      for (size_t i = 0; i < params.numMetrics; ++i) {
        names.append(params.ppMetricNames[i]).append(" " + std::to_string(type) + "\n");
      }
    }
    return names;
  }

  // What may follow a base name, one a line.
  std::string suffixes(const char* metric, CUpti_MetricType type) const {
    KS_PARAMS(CUpti_Profiler_Host_GetSubMetrics_Params, params);
    params.pHostObject = host_;
    params.metricType = type;
    params.pMetricName = metric;
    KS_CUPTI(cupti_, cuptiProfilerHostGetSubMetrics, &params);
    return as_lines(params.ppSubMetrics, params.numOfSubmetrics);
  }

 private:
  Library cupti_;
  CUpti_Profiler_Host_Object* host_ = nullptr;
};

}  // namespace ks
