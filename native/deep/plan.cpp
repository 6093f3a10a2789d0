#include "deep/plan.h"

#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstdio>
#include <fstream>

namespace ks::deep {

Plan::Plan(const std::string& folder) : folder_(folder) {
  std::ifstream file(path("plan"));
  file.imbue(std::locale::classic());
  for (std::string word; file >> word;) {
    if (word == "probe") file >> probe;
    if (word == "alone") alone = true;
    if (word == "metric") file >> metrics.emplace_back();
    if (word != "target") continue;
    Target& target = targets.emplace_back();
    file >> target.id >> target.skip >> target.anywhere >> target.period >> target.registers >> target.shared;
    for (uint32_t& size : target.geometry) file >> size;
    std::getline(file >> std::ws, target.symbol);
  }
}

bool Plan::claim(const std::string& name) const {
  const int file = open(path(name).c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
  return file >= 0 && close(file) == 0;
}

void Plan::unclaim(const std::string& name) const { unlink(path(name).c_str()); }

void Plan::write(const std::string& name, std::string_view content) const {
  const std::string draft = path("draft-" + std::to_string(syscall(SYS_gettid)));
  std::ofstream file(draft, std::ios::binary);
  file.write(content.data(), content.size());
  file.close();
  if (!file || rename(draft.c_str(), path(name).c_str()) != 0) unlink(draft.c_str());
}

bool Plan::gate_open() const { return std::ifstream(path("gate")).get() == '1'; }

}  // namespace ks::deep
