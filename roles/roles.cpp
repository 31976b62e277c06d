#include "roles/roles.h"

namespace ebb {

void Roles::materialize(const RoleRuntime& runtime) {
  for (Role& role : roles_) role.materialize(runtime);
  if (generator_) generator_->materialize(runtime);
}

Role* Roles::find(const std::string& name) {
  const auto found = std::ranges::find(roles_, name, &Role::name);
  return found == roles_.end() ? nullptr : &*found;
}

Role& Roles::at(const std::string& name) {
  Role* role = find(name);
  require(role != nullptr, "the algorithm uses the role '", name, "', which it has not declared");
  return *role;
}

Generator& Roles::generator() {
  require(generator_.has_value(),
          "the algorithm cannot sample, because its examples are no prompts");
  return *generator_;
}

}  // namespace ebb
