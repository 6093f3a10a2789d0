// PC sampling: at a fixed period, each SM notes which instruction one of its warps is at, and what it waits for.
#include <cupti_pcsampling.h>

#include <map>
#include <utility>

#include "deep/probe.h"

namespace ks::deep {
namespace {

constexpr size_t kRecords = 8192;
constexpr size_t kScratchBytes = 16 << 20;
constexpr size_t kHardwareBytes = 128 << 20;
constexpr uint32_t kWorkerSleepMs = 5;
constexpr int kMaxReads = 256;
constexpr uint32_t kCupti12_4 = 22;  // which made a record longer

struct Buffer {
  explicit Buffer(size_t reasons) : records(kRecords), stalls(kRecords * reasons) {
    for (size_t i = 0; i < kRecords; ++i) {
      records[i].size = sizeof records[i];
      records[i].stallReason = &stalls[i * reasons];
    }
    data.size = sizeof data;
    data.collectNumPcs = kRecords;
    data.pPcData = records.data();
  }

  std::vector<CUpti_PCSamplingPCData> records;
  std::vector<CUpti_PCSamplingStallReason> stalls;
  CUpti_PCSamplingData data{};
};

template <typename Params>
Params params_for(const Site& site, size_t size) {
  Params params{};
  params.size = size;
  params.ctx = site.context;
  return params;
}

#define KS_SAMPLING(name, site) params_for<CUpti_PCSampling##name##Params>(site, CUpti_PCSampling##name##ParamsSize)

class Stalls : public Probe {
 public:
  Stalls(const Library& cupti, uint32_t version) : cupti_(cupti), version_(version) {}

  // CUPTI drops the samples of a function that was first launched while sampling was off.
  bool needs_first_launch() const override { return true; }

  void begin(const Site& site, const Target& target) override {
    if (version_ < kCupti12_4) throw Error(CUPTI_ERROR_NOT_COMPATIBLE, "they need CUPTI 12.4 or later");
    auto enable = KS_SAMPLING(Enable, site);
    KS_CUPTI(cupti_, cuptiPCSamplingEnable, &enable);
    enabled_ = true;
    configure(site, target.period);
    auto start = KS_SAMPLING(Start, site);
    KS_CUPTI(cupti_, cuptiPCSamplingStart, &start);
    started_ = true;
  }

  std::string end(const Site& site, const Target& target) override {
    cupti_.check("cuptiPCSamplingStop", stop(site));
    Buffer out(reasons_.size());
    auto read = KS_SAMPLING(GetData, site);
    read.pcSamplingData = &out.data;
    std::string rows;
    for (int reads = 0; reads < kMaxReads; ++reads) {
      out.data.totalNumPcs = out.data.remainingNumPcs = 0;
      KS_CUPTI(cupti_, cuptiPCSamplingGetData, &read);
      add_rows(out, target, rows);
      if (!out.data.remainingNumPcs && !waiting_->data.remainingNumPcs && !waiting_->data.totalNumPcs) break;
    }
    // Reading does not wait for CUPTI's threads. Disabling does, and leaves what they still had in its own buffer.
    cupti_.check("cuptiPCSamplingDisable", disable(site));
    add_rows(*waiting_, target, rows);
    return rows;
  }

  void release(const Site& site) override {
    if (started_) stop(site);
    if (enabled_) disable(site);
  }

 private:
  CUptiResult stop(const Site& site) {
    started_ = false;
    auto params = KS_SAMPLING(Stop, site);
    return KS_SYMBOL(cupti_, cuptiPCSamplingStop)(&params);
  }

  CUptiResult disable(const Site& site) {
    enabled_ = false;
    auto params = KS_SAMPLING(Disable, site);
    const CUptiResult status = KS_SYMBOL(cupti_, cuptiPCSamplingDisable)(&params);
    if (status != CUPTI_SUCCESS) waiting_.release();  // never freed, since CUPTI may go on writing to it
    return status;
  }

  void add_rows(const Buffer& buffer, const Target& target, std::string& rows) {
    for (size_t at = 0; at < buffer.data.totalNumPcs; ++at) {
      const CUpti_PCSamplingPCData& record = buffer.records.at(at);
      if (!record.functionName || record.functionName != target.symbol) continue;
      for (size_t i = 0; i < record.stallReasonCount; ++i) {
        const auto [reason, samples] = record.stallReason[i];
        rows += instruction_row(record.cubinCrc, record.pcOffset, names_[reason], samples);
      }
    }
  }

  std::vector<uint32_t> reasons(const Site& site) {
    size_t count = 0;
    auto size = KS_SAMPLING(GetNumStallReasons, site);
    size.numStallReasons = &count;
    KS_CUPTI(cupti_, cuptiPCSamplingGetNumStallReasons, &size);
    std::vector<uint32_t> numbers(count);
    std::vector<char> text(count * CUPTI_STALL_REASON_STRING_SIZE);
    std::vector<char*> names;
    for (size_t i = 0; i < count; ++i) names.push_back(&text[i * CUPTI_STALL_REASON_STRING_SIZE]);
    auto params = KS_SAMPLING(GetStallReasons, site);
    params.numStallReasons = count;
    params.stallReasonIndex = numbers.data();
    params.stallReasons = names.data();
    KS_CUPTI(cupti_, cuptiPCSamplingGetStallReasons, &params);
    for (size_t i = 0; i < count; ++i) names_[numbers[i]] = names[i];
    return numbers;
  }

  void configure(const Site& site, uint32_t period) {
    reasons_ = reasons(site);
    waiting_ = std::make_unique<Buffer>(reasons_.size());
    std::vector<CUpti_PCSamplingConfigurationInfo> settings;
    const auto set = [&](CUpti_PCSamplingConfigurationAttributeType type) -> auto& {
      settings.push_back({type, CUPTI_SUCCESS, {}});
      return settings.back().attributeData;
    };
#define KS_SET(name) set(CUPTI_PC_SAMPLING_CONFIGURATION_ATTR_TYPE_##name)
    KS_SET(STALL_REASON).stallReasonData = {reasons_.size(), reasons_.data()};
    KS_SET(SAMPLING_PERIOD).samplingPeriodData = {period};
    KS_SET(HARDWARE_BUFFER_SIZE).hardwareBufferSizeData = {kHardwareBytes};
    KS_SET(SCRATCH_BUFFER_SIZE).scratchBufferSizeData = {kScratchBytes};
    KS_SET(SAMPLING_DATA_BUFFER).samplingDataBufferData = {&waiting_->data};
    KS_SET(ENABLE_START_STOP_CONTROL).enableStartStopControlData = {true};
    KS_SET(COLLECTION_MODE).collectionModeData = {CUPTI_PC_SAMPLING_COLLECTION_MODE_CONTINUOUS};
    KS_SET(WORKER_THREAD_PERIODIC_SLEEP_SPAN).workerThreadPeriodicSleepSpanData = {kWorkerSleepMs};
    auto params = KS_SAMPLING(ConfigurationInfo, site);
    params.numAttributes = settings.size();
    params.pPCSamplingConfigurationInfo = settings.data();
    KS_CUPTI(cupti_, cuptiPCSamplingSetConfigurationAttribute, &params);
    for (const auto& setting : settings) {
      cupti_.check(("PC sampling attribute " + std::to_string(setting.attributeType)).c_str(), setting.attributeStatus);
    }
  }

  Library cupti_;
  uint32_t version_;
  std::vector<uint32_t> reasons_;
  std::map<uint32_t, std::string> names_;
  std::unique_ptr<Buffer> waiting_;  // CUPTI's, for as long as sampling is enabled
  bool enabled_ = false, started_ = false;
};

}  // namespace

std::unique_ptr<Probe> stall_probe(const Library& cupti, uint32_t version) {
  return std::make_unique<Stalls>(cupti, version);
}

}  // namespace ks::deep
