#include "roles/model_source.h"

namespace ebb {

void ModelSource::save_tokenizer(const fs::path& target) const {
  tokenizer.save(target);
  if (chat_template) write_file(target / "chat_template.jinja", chat_template->text);
}

}  // namespace ebb
