// SASS Metrics: CUPTI patches the kernel so that each instruction counts what it does.
#include <cupti_sass_metrics.h>

#include <exception>
#include <map>
#include <mutex>
#include <utility>

#include "common/metric_set.h"
#include "deep/probe.h"

namespace ks::deep {
namespace {

using Names = std::map<uint64_t, std::string>;  // by metric id

// What came of configuring a device. A failure is told for each launch that it keeps from being measured.
struct Prepared {
  Names names;
  std::exception_ptr failure;
};

// Counting is on for one launch at a time. Patched code is many times slower, and a flush walks all of it.
class Counts : public Probe {
 public:
  Counts(const Library& cupti, const Plan& plan) : cupti_(cupti), plan_(plan) {}

  // Starts CUPTI's profiler before the context has run anything.
  void created(const Site& site) override { configured(site.device); }

  void begin(const Site& site, const Target&) override {
    const Prepared prepared = configured(site.device);
    if (prepared.failure) std::rethrow_exception(prepared.failure);
    names_ = prepared.names;
    KS_PARAMS(CUpti_SassMetricsEnable_Params, params);
    params.ctx = site.context;
    params.enableLazyPatching = true;  // eager patching gives no records
    KS_CUPTI(cupti_, cuptiSassMetricsEnable, &params);
    enabled_ = true;
  }

  std::string end(const Site& site, const Target& target) override {
    std::string rows, other;
    flush(site.context, [&](const CUpti_SassMetrics_Data& record, const CUpti_SassMetrics_InstanceValue& count) {
      if (record.functionName != target.symbol) return void(other = record.functionName);
      rows += instruction_row(record.cubinCrc, record.pcOffset, names_[count.metricId], count.value);
    });
    if (rows.empty() && !other.empty()) throw Error(CUPTI_ERROR_UNKNOWN, "CUPTI counted " + other + " in its place");
    return rows;
  }

  void release(const Site& site) override {
    if (!std::exchange(enabled_, false)) return;
    KS_PARAMS(CUpti_SassMetricsDisable_Params, params);
    params.ctx = site.context;
    KS_CUPTI(cupti_, cuptiSassMetricsDisable, &params);
  }

 private:
  // A device can be configured only once in a process.
  Prepared configured(CUdevice device) {
    std::lock_guard lock(devices_mutex_);
    const auto [entry, is_new] = devices_.try_emplace(device);
    try {
      if (is_new) entry->second.names = configure(device);
    } catch (const Error&) {
      entry->second.failure = std::current_exception();
    }
    return entry->second;
  }

  Names configure(CUdevice device) const {
    const char* chip = chip_name(cupti_, device);
    Names names;
    std::vector<CUpti_SassMetrics_Config> configs;
    for (const auto& metric : plan_.metrics) {
      KS_PARAMS(CUpti_SassMetrics_GetProperties_Params, params);
      params.pChipName = chip;
      params.pMetricName = metric.c_str();
      if (KS_SYMBOL(cupti_, cuptiSassMetricsGetProperties)(&params) != CUPTI_SUCCESS) continue;
      configs.push_back({params.metric.metricId, CUPTI_SASS_METRICS_OUTPUT_GRANULARITY_GPU});
      names[params.metric.metricId] = metric;
    }
    if (configs.empty()) throw Error(CUPTI_ERROR_NOT_SUPPORTED, std::string("CUPTI cannot count them on ") + chip);
    KS_PARAMS(CUpti_SassMetricsSetConfig_Params, params);
    params.pConfigs = configs.data();
    params.numOfMetricConfig = configs.size();
    params.deviceIndex = device;
    KS_CUPTI(cupti_, cuptiSassMetricsSetConfig, &params);
    return names;
  }

  // Visits every count that is not zero.
  template <typename Visit>
  void flush(CUcontext context, Visit visit) const {
    KS_PARAMS(CUpti_SassMetricsGetDataProperties_Params, size);
    size.ctx = context;
    KS_CUPTI(cupti_, cuptiSassMetricsGetDataProperties, &size);
    if (!size.numOfPatchedInstructionRecords || !size.numOfInstances) return;

    std::vector<CUpti_SassMetrics_Data> records(size.numOfPatchedInstructionRecords);
    std::vector<CUpti_SassMetrics_InstanceValue> values(records.size() * size.numOfInstances);
    for (size_t i = 0; i < records.size(); ++i) {
      records[i].structSize = sizeof records[i];
      records[i].pInstanceValues = &values[i * size.numOfInstances];
    }
    KS_PARAMS(CUpti_SassMetricsFlushData_Params, params);
    params.ctx = context;
    params.numOfPatchedInstructionRecords = records.size();
    params.numOfInstances = size.numOfInstances;
    params.pMetricsData = records.data();
    KS_CUPTI(cupti_, cuptiSassMetricsFlushData, &params);
    for (const auto& record : records) {
      for (size_t i = 0; record.functionName && i < size.numOfInstances; ++i) {
        if (record.pInstanceValues[i].value) visit(record, record.pInstanceValues[i]);
      }
    }
  }

  Library cupti_;
  const Plan& plan_;
  std::mutex devices_mutex_;
  std::map<CUdevice, Prepared> devices_;
  Names names_;  // of the launch being measured
  bool enabled_ = false;
};

}  // namespace

std::unique_ptr<Probe> count_probe(const Library& cupti, const Plan& plan) {
  return std::make_unique<Counts>(cupti, plan);
}

}  // namespace ks::deep
