// The NVTX half of the rig. Both backends use NVIDIA's real header, so the collector is injected as in any program.
#include <nvtx3/nvToolsExt.h>
#include <nvtx3/nvToolsExtPayload.h>

#include <cstddef>
#include <string>

extern "C" void rig_push(const char* name) { nvtxRangePushA(name); }
extern "C" void rig_push_wide(const wchar_t* name) { nvtxRangePushW(name); }
extern "C" void rig_pop() { nvtxRangePop(); }
extern "C" uint64_t rig_start(const char* name) { return nvtxRangeStartA(name); }
extern "C" void rig_end(uint64_t handle) { nvtxRangeEnd(handle); }

extern "C" void rig_push_in(const char* domain_name, const char* name) {
  const auto domain = nvtxDomainCreateA(domain_name);
  nvtxEventAttributes_t event{};
  event.version = NVTX_VERSION;
  event.size = NVTX_EVENT_ATTRIB_STRUCT_SIZE;
  event.messageType = NVTX_MESSAGE_TYPE_REGISTERED;
  event.message.registered = nvtxDomainRegisterStringA(domain, name);
  nvtxDomainRangePushEx(domain, &event);
}

extern "C" void rig_pop_in(const char* domain_name) { nvtxDomainRangePop(nvtxDomainCreateA(domain_name)); }

// Opens a range in one of the payload extension's forms, calls `inside`, and closes it. Each range is named "wanted".
extern "C" void rig_payload_range(const char* form_name, void (*inside)()) {
  constexpr uint64_t kMessage = NVTX_PAYLOAD_ENTRY_FLAG_EVENT_MESSAGE, kText = NVTX_PAYLOAD_ENTRY_TYPE_CSTRING;
  const std::string form = form_name;
  const auto domain = form == "domain" ? nvtxDomainCreateA("domain") : nullptr;
  struct Fields {
    uint8_t length = 6;
    double loss = 0.5;
    char secret[7] = "hunter", embedded[6] = {'w', 'a', 'n', 't', 'e', 'd'};
    const char *pointer = "wanted", *longer = "wanted, and more";
    nvtxStringHandle_t handle;
    char16_t wide[8] = u"wanted";
  } fields;
  fields.handle = nvtxDomainRegisterStringA(domain, "wanted");

  const auto payload_of = [&](const std::string& message, const char* name) {
    const auto flag = [&](const char* field) { return message == field ? kMessage : 0; };
    const nvtxPayloadSchemaEntry_t entries[] = {
        {0, NVTX_PAYLOAD_ENTRY_TYPE_UINT8},
        {0, NVTX_PAYLOAD_ENTRY_TYPE_DOUBLE},
        {NVTX_PAYLOAD_ENTRY_FLAG_ARRAY_ZERO_TERMINATED, kText},
        {flag("embedded"), kText, nullptr, nullptr, sizeof fields.embedded},
        {flag("pointer") | NVTX_PAYLOAD_ENTRY_FLAG_POINTER, kText},
        {flag("counted") | NVTX_PAYLOAD_ENTRY_FLAG_POINTER | NVTX_PAYLOAD_ENTRY_FLAG_ARRAY_LENGTH_INDEX, kText},
        {flag("registered"), NVTX_PAYLOAD_ENTRY_TYPE_NVTX_REGISTERED_STRING_HANDLE},
        {flag("wide"), NVTX_PAYLOAD_ENTRY_TYPE_CSTRING_UTF16, nullptr, nullptr, 8, offsetof(Fields, wide)}};
    nvtxPayloadSchemaAttr_t schema{};
    schema.fieldMask = NVTX_PAYLOAD_SCHEMA_ATTR_FIELD_NAME | NVTX_PAYLOAD_SCHEMA_ATTR_FIELD_TYPE |
                       NVTX_PAYLOAD_SCHEMA_ATTR_FIELD_ENTRIES | NVTX_PAYLOAD_SCHEMA_ATTR_FIELD_NUM_ENTRIES;
    schema.name = name;
    schema.type = NVTX_PAYLOAD_SCHEMA_TYPE_DYNAMIC;
    schema.entries = entries;
    schema.numEntries = sizeof entries / sizeof *entries;
    return nvtxPayloadData_t{nvtxPayloadSchemaRegister(domain, &schema), sizeof fields, &fields};
  };
  const auto named = payload_of("embedded", "schema"), unnamed = payload_of("", "schema");

  if (form == "start") {
    const auto handle = nvtxRangeStartPayload(domain, &named, 1);
    inside();
    return nvtxRangeEndPayload(domain, handle, &unnamed, 1);
  }
  if (form == "event" || form == "event's own") {
    nvtxEventAttributes_t event{NVTX_VERSION, NVTX_EVENT_ATTRIB_STRUCT_SIZE};
    event.messageType = NVTX_MESSAGE_TYPE_ASCII;
    event.message.ascii = form == "event" ? "replaced" : "wanted";
    const nvtxPayloadData_t payloads[] = {unnamed, form == "event" ? named : unnamed};
    NVTX_PAYLOAD_EVTATTR_SET_MULTIPLE(event, payloads);
    nvtxDomainRangePushEx(domain, &event);
    inside();
    return void(nvtxDomainRangePop(domain));
  }
  const auto first = form == "schema"    ? payload_of("", "wanted")
                     : form == "string"  ? nvtxPayloadData_t{kText, SIZE_MAX, "wanted"}
                     : form == "renamed" ? unnamed
                     : form == "domain"  ? named
                                         : payload_of(form, "schema");
  nvtxRangePushPayload(domain, &first, 1);
  inside();
  nvtxRangePopPayload(domain, form == "renamed" ? &named : &unnamed, 1);
}

// Opens a range as XLA does: a registered title and a payload of registered strings, or else a plain title.
// `entries` has names and texts. An empty text stands for a handle that points nowhere.
// As in JAX 0.11.2, the payload begins with "HLO" wherever the schema lists it.
extern "C" void rig_push_xla(const char* title, const char** entries, int count) {
  const auto domain = nvtxDomainCreateA("TSL");
  nvtxEventAttributes_t event{NVTX_VERSION, NVTX_EVENT_ATTRIB_STRUCT_SIZE};
  if (!count) {
    event.messageType = NVTX_MESSAGE_TYPE_ASCII;
    event.message.ascii = title;
    return void(nvtxDomainRangePushEx(domain, &event));
  }
  nvtxStringHandle_t handles[4] = {};
  nvtxPayloadSchemaEntry_t described[4] = {};
  int places[4] = {0, 1, 2, 3};
  for (int i = 0; i < count; ++i) {
    if (std::string(entries[2 * i]) == "HLO") places[0] = i, places[i] = 0;
  }
  for (int i = 0; i < count; ++i) {
    const char* text = entries[2 * i + 1];
    handles[places[i]] = *text ? nvtxDomainRegisterStringA(domain, text) : reinterpret_cast<nvtxStringHandle_t>(0x10);
    described[i] = {0, NVTX_PAYLOAD_ENTRY_TYPE_NVTX_REGISTERED_STRING_HANDLE, entries[2 * i]};
    described[i].offset = places[i] * sizeof *handles;
  }
  nvtxPayloadSchemaAttr_t schema{};
  schema.fieldMask = NVTX_PAYLOAD_SCHEMA_ATTR_FIELD_TYPE | NVTX_PAYLOAD_SCHEMA_ATTR_FIELD_ENTRIES |
                     NVTX_PAYLOAD_SCHEMA_ATTR_FIELD_NUM_ENTRIES | NVTX_PAYLOAD_SCHEMA_ATTR_FIELD_STATIC_SIZE;
  schema.type = NVTX_PAYLOAD_SCHEMA_TYPE_STATIC;
  schema.entries = described;
  schema.numEntries = count;
  schema.payloadStaticSize = sizeof handles;
  event.messageType = NVTX_MESSAGE_TYPE_REGISTERED;
  event.message.registered = nvtxDomainRegisterStringA(domain, title);
  const nvtxPayloadData_t payloads[] = {{nvtxPayloadSchemaRegister(domain, &schema), sizeof handles, handles}};
  NVTX_PAYLOAD_EVTATTR_SET_MULTIPLE(event, payloads);
  nvtxDomainRangePushEx(domain, &event);
}
