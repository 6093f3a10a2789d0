// CUPTI PM sampling behind a C interface. What to sample, and when, is decided in Python.
//
// Each function returns a CUptiResult; after a failure, ks_error() has the text.
#include <cupti_pmsampling.h>
#include <cupti_profiler_host.h>
#include <cupti_profiler_target.h>
#include <cupti_target.h>
#include <cupti_version.h>

#include <algorithm>
#include <memory>
#include <vector>

#include "common/library.h"

#define KS_PARAMS(type, name) \
  type name{};                \
  name.structSize = type##_STRUCT_SIZE

namespace {

ks::Library cupti;
thread_local std::string last_error;

template <typename Body>
int guarded(Body body) {
  try {
    body();
    return CUPTI_SUCCESS;
  } catch (const ks::Error& error) {
    last_error = error.what();
    return error.status;
  } catch (const std::bad_alloc&) {
    last_error = "out of host memory";
    return CUPTI_ERROR_OUT_OF_MEMORY;
  }
}

// A set of metrics on one chip. Nothing here needs a GPU.
class MetricSet {
 public:
  explicit MetricSet(const char* chip) {
    KS_PARAMS(CUpti_Profiler_Host_Initialize_Params, params);
    params.profilerType = CUPTI_PROFILER_TYPE_PM_SAMPLING;
    params.pChipName = chip;
    KS_CUPTI(cupti, cuptiProfilerHostInitialize, &params);
    host_ = params.pHostObject;
  }

  ~MetricSet() {
    KS_PARAMS(CUpti_Profiler_Host_Deinitialize_Params, params);
    params.pHostObject = host_;
    KS_SYMBOL(cupti, cuptiProfilerHostDeinitialize)(&params);
  }

  void add(const char** metrics, size_t count) {
    KS_PARAMS(CUpti_Profiler_Host_ConfigAddMetrics_Params, params);
    params.pHostObject = host_;
    params.ppMetricNames = metrics;
    params.numMetrics = count;
    KS_CUPTI(cupti, cuptiProfilerHostConfigAddMetrics, &params);
  }

  std::vector<uint8_t> config() const {
    KS_PARAMS(CUpti_Profiler_Host_GetConfigImageSize_Params, size);
    size.pHostObject = host_;
    KS_CUPTI(cupti, cuptiProfilerHostGetConfigImageSize, &size);
    std::vector<uint8_t> image(size.configImageSize);
    KS_PARAMS(CUpti_Profiler_Host_GetConfigImage_Params, params);
    params.pHostObject = host_;
    params.configImageSize = image.size();
    params.pConfigImage = image.data();
    KS_CUPTI(cupti, cuptiProfilerHostGetConfigImage, &params);
    return image;
  }

  // One base name a line.
  std::string catalogue() const {
    std::string names;
    for (auto type : {CUPTI_METRIC_TYPE_COUNTER, CUPTI_METRIC_TYPE_RATIO, CUPTI_METRIC_TYPE_THROUGHPUT}) {
      KS_PARAMS(CUpti_Profiler_Host_GetBaseMetrics_Params, params);
      params.pHostObject = host_;
      params.metricType = type;
      KS_CUPTI(cupti, cuptiProfilerHostGetBaseMetrics, &params);
      for (size_t i = 0; i < params.numMetrics; ++i) names.append(params.ppMetricNames[i]).append("\n");
    }
    return names;
  }

  CUpti_Profiler_Host_Object* host() const { return host_; }

 private:
  CUpti_Profiler_Host_Object* host_ = nullptr;
};

class Sampler {
 public:
  Sampler(const char* chip, const char** metrics, size_t count) : set_(chip), names_(metrics, metrics + count) {
    for (const auto& name : names_) metrics_.push_back(name.c_str());
    set_.add(metrics_.data(), count);
  }

  ~Sampler() {
    if (!object_) return;
    KS_PARAMS(CUpti_PmSampling_Disable_Params, params);
    params.pPmSamplingObject = object_;
    KS_SYMBOL(cupti, cuptiPmSamplingDisable)(&params);
  }

  void enable(size_t device, uint64_t interval_ns, uint32_t capacity, size_t hardware_bytes) {
    KS_PARAMS(CUpti_PmSampling_Enable_Params, enable);
    enable.deviceIndex = device;
    KS_CUPTI(cupti, cuptiPmSamplingEnable, &enable);
    object_ = enable.pPmSamplingObject;

    config_ = set_.config();
    KS_PARAMS(CUpti_PmSampling_SetConfig_Params, config);
    config.pPmSamplingObject = object_;
    config.configSize = config_.size();
    config.pConfig = config_.data();
    config.hardwareBufferSize = hardware_bytes;
    config.samplingInterval = interval_ns;
    config.triggerMode = CUPTI_PM_SAMPLING_TRIGGER_MODE_GPU_TIME_INTERVAL;
    KS_CUPTI(cupti, cuptiPmSamplingSetConfig, &config);

    KS_PARAMS(CUpti_PmSampling_GetCounterDataSize_Params, size);
    size.pPmSamplingObject = object_;
    size.pMetricNames = metrics_.data();
    size.numMetrics = metrics_.size();
    size.maxSamples = capacity;
    KS_CUPTI(cupti, cuptiPmSamplingGetCounterDataSize, &size);
    data_.resize(size.counterDataSize);
    capacity_ = capacity;
    clear();
  }

  void start() {
    KS_PARAMS(CUpti_PmSampling_Start_Params, params);
    params.pPmSamplingObject = object_;
    KS_CUPTI(cupti, cuptiPmSamplingStart, &params);
  }

  void stop() {
    KS_PARAMS(CUpti_PmSampling_Stop_Params, params);
    params.pPmSamplingObject = object_;
    KS_CUPTI(cupti, cuptiPmSamplingStop, &params);
  }

  // Fills a (start, end) pair and a row of values for each sample. Returns how many, at most the capacity.
  size_t read(uint64_t* times, double* values) {
    KS_PARAMS(CUpti_PmSampling_DecodeData_Params, decode);
    decode.pPmSamplingObject = object_;
    decode.pCounterDataImage = data_.data();
    decode.counterDataImageSize = data_.size();
    KS_CUPTI(cupti, cuptiPmSamplingDecodeData, &decode);

    KS_PARAMS(CUpti_PmSampling_GetCounterDataInfo_Params, info);
    info.pCounterDataImage = data_.data();
    info.counterDataImageSize = data_.size();
    KS_CUPTI(cupti, cuptiPmSamplingGetCounterDataInfo, &info);

    const size_t count = std::min(info.numCompletedSamples, capacity_);
    for (size_t i = 0; i < count; ++i) evaluate(i, times + 2 * i, values + metrics_.size() * i);
    clear();
    return count;
  }

 private:
  void evaluate(size_t index, uint64_t* times, double* values) {
    KS_PARAMS(CUpti_PmSampling_CounterData_GetSampleInfo_Params, sample);
    sample.pPmSamplingObject = object_;
    sample.pCounterDataImage = data_.data();
    sample.counterDataImageSize = data_.size();
    sample.sampleIndex = index;
    KS_CUPTI(cupti, cuptiPmSamplingCounterDataGetSampleInfo, &sample);
    times[0] = sample.startTimestamp;
    times[1] = sample.endTimestamp;

    KS_PARAMS(CUpti_Profiler_Host_EvaluateToGpuValues_Params, params);
    params.pHostObject = set_.host();
    params.pCounterDataImage = data_.data();
    params.counterDataImageSize = data_.size();
    params.rangeIndex = index;
    params.ppMetricNames = metrics_.data();
    params.numMetrics = metrics_.size();
    params.pMetricValues = values;
    KS_CUPTI(cupti, cuptiProfilerHostEvaluateToGpuValues, &params);
  }

  void clear() {
    KS_PARAMS(CUpti_PmSampling_CounterDataImage_Initialize_Params, params);
    params.pPmSamplingObject = object_;
    params.counterDataSize = data_.size();
    params.pCounterData = data_.data();
    KS_CUPTI(cupti, cuptiPmSamplingCounterDataImageInitialize, &params);
  }

  MetricSet set_;
  std::vector<std::string> names_;
  std::vector<const char*> metrics_;
  CUpti_PmSampling_Object* object_ = nullptr;
  std::vector<uint8_t> config_, data_;
  size_t capacity_ = 0;
};

}  // namespace

KS_EXPORT const char* ks_error() { return last_error.c_str(); }

KS_EXPORT int ks_load_cupti(const char* path, uint32_t* version) {
  return guarded([&] {
    cupti = ks::Library(path);
    if (!cupti) throw ks::Error(CUPTI_ERROR_NOT_INITIALIZED, dlerror());
    KS_CUPTI(cupti, cuptiGetVersion, version);
  });
}

KS_EXPORT int ks_list_metrics(const char* chip, const char** names) {
  thread_local std::string catalogue;
  return guarded([&] { *names = (catalogue = MetricSet(chip).catalogue()).c_str(); });
}

KS_EXPORT int ks_count_passes(const char* chip, const char** metrics, size_t count, size_t* passes) {
  return guarded([&] {
    MetricSet set(chip);
    set.add(metrics, count);
    auto image = set.config();
    KS_PARAMS(CUpti_Profiler_Host_GetNumOfPasses_Params, params);
    params.configImageSize = image.size();
    params.pConfigImage = image.data();
    KS_CUPTI(cupti, cuptiProfilerHostGetNumOfPasses, &params);
    *passes = params.numOfPasses;
  });
}

// The caller has run cuInit. This comes before any other call that names a device.
KS_EXPORT int ks_chip_name(size_t device, const char** chip) {
  return guarded([&] {
    KS_PARAMS(CUpti_Profiler_Initialize_Params, initialize);
    KS_CUPTI(cupti, cuptiProfilerInitialize, &initialize);
    KS_PARAMS(CUpti_Device_GetChipName_Params, params);
    params.deviceIndex = device;
    KS_CUPTI(cupti, cuptiDeviceGetChipName, &params);
    *chip = params.pChipName;
  });
}

KS_EXPORT int ks_sampler_open(size_t device, const char* chip, const char** metrics, size_t count, uint64_t interval_ns,
                              uint32_t capacity, size_t hardware_bytes, Sampler** opened) {
  return guarded([&] {
    auto sampler = std::make_unique<Sampler>(chip, metrics, count);
    sampler->enable(device, interval_ns, capacity, hardware_bytes);
    *opened = sampler.release();
  });
}

KS_EXPORT int ks_sampler_start(Sampler* sampler) {
  return guarded([&] { sampler->start(); });
}

KS_EXPORT int ks_sampler_stop(Sampler* sampler) {
  return guarded([&] { sampler->stop(); });
}

KS_EXPORT int ks_sampler_read(Sampler* sampler, uint64_t* times, double* values, size_t* count) {
  return guarded([&] { *count = sampler->read(times, values); });
}

KS_EXPORT int ks_sampler_close(Sampler* sampler) {
  return guarded([&] { delete sampler; });
}
