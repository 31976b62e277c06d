#pragma once

/// The algorithms that come with Ebb and are registered like a user's own. Each has one file.
namespace ebb::detail {

void register_cispo();
void register_distill();
void register_kto();
void register_sapo();

}  // namespace ebb::detail
