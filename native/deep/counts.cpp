// SASS Metrics: CUPTI patches the kernel so that each instruction counts what it does.
#include <cupti_sass_metrics.h>

#include <map>
#include <set>
#include <utility>

#include "common/metric_set.h"
#include "deep/probe.h"

namespace ks::deep {
namespace {

class Counts : public Probe {
 public:
  Counts(const Library& cupti, const Plan& plan) : cupti_(cupti), plan_(plan) {}

  void created(const Site& site) override {
    if (getenv("KS_EARLY")) {
      if (getenv("KS_HOLD"))
        enable(site);
      else if (configured_.insert(site.device).second)
        configure(site.device);
    }
  }

  void begin(const Site& site, const Target& target) override {
    if (enabled_)
      end(site, target);
    else
      enable(site);
  }

  void enable(const Site& site) {
    if (!configured_.count(site.device)) configure(site.device);
    KS_PARAMS(CUpti_SassMetricsEnable_Params, params);
    params.ctx = site.context;
    params.enableLazyPatching = true;
    KS_CUPTI(cupti_, cuptiSassMetricsEnable, &params);
    enabled_ = true;
  }

  std::string end(const Site& site, const Target& target) override {
    KS_PARAMS(CUpti_SassMetricsGetDataProperties_Params, size);
    size.ctx = site.context;
    KS_CUPTI(cupti_, cuptiSassMetricsGetDataProperties, &size);
    if (!size.numOfPatchedInstructionRecords || !size.numOfInstances) return "";

    std::vector<CUpti_SassMetrics_Data> records(size.numOfPatchedInstructionRecords);
    std::vector<CUpti_SassMetrics_InstanceValue> values(records.size() * size.numOfInstances);
    for (size_t i = 0; i < records.size(); ++i) {
      records[i].structSize = sizeof records[i];
      records[i].pInstanceValues = &values[i * size.numOfInstances];
    }
    KS_PARAMS(CUpti_SassMetricsFlushData_Params, flush);
    flush.ctx = site.context;
    flush.numOfPatchedInstructionRecords = records.size();
    flush.numOfInstances = size.numOfInstances;
    flush.pMetricsData = records.data();
    KS_CUPTI(cupti_, cuptiSassMetricsFlushData, &flush);

    std::string rows;
    for (const auto& record : records) {
      if (getenv("KS_DEBUG") && &record - records.data() < 2)
        fprintf(stderr, "sass %zu %zu %s\n", records.size(), size.numOfInstances, record.functionName);
      if (!record.functionName || record.functionName != target.symbol) continue;
      for (size_t i = 0; i < size.numOfInstances; ++i) {
        const auto& [metric, value] = record.pInstanceValues[i];
        if (value) rows += instruction_row(record.cubinCrc, record.pcOffset, names_[metric], value);
      }
    }
    return rows;
  }

  void release(const Site& site) override {
    if (getenv("KS_HOLD") || !std::exchange(enabled_, false)) return;
    KS_PARAMS(CUpti_SassMetricsDisable_Params, params);
    params.ctx = site.context;
    KS_SYMBOL(cupti_, cuptiSassMetricsDisable)(&params);
  }

 private:
  // A device can be configured only once in a process.
  void configure(CUdevice device) {
    const char* chip = chip_name(cupti_, device);
    std::vector<CUpti_SassMetrics_Config> configs;
    for (const auto& metric : plan_.metrics) {
      KS_PARAMS(CUpti_SassMetrics_GetProperties_Params, params);
      params.pChipName = chip;
      params.pMetricName = metric.c_str();
      if (KS_SYMBOL(cupti_, cuptiSassMetricsGetProperties)(&params) != CUPTI_SUCCESS) continue;
      configs.push_back({params.metric.metricId, CUPTI_SASS_METRICS_OUTPUT_GRANULARITY_GPU});
      names_[params.metric.metricId] = metric;
    }
    KS_PARAMS(CUpti_SassMetricsSetConfig_Params, params);
    params.pConfigs = configs.data();
    params.numOfMetricConfig = configs.size();
    params.deviceIndex = device;
    KS_CUPTI(cupti_, cuptiSassMetricsSetConfig, &params);
    configured_.insert(device);
  }

  Library cupti_;
  const Plan& plan_;
  std::set<CUdevice> configured_;
  std::map<uint64_t, std::string> names_;
  bool enabled_ = false;
};

}  // namespace

std::unique_ptr<Probe> count_probe(const Library& cupti, const Plan& plan) {
  return std::make_unique<Counts>(cupti, plan);
}

}  // namespace ks::deep
