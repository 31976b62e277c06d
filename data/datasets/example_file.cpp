// The file holds each example's fields, then the table of their byte ranges, then the notes in
// CBOR, then a Trailer. Each part starts at a multiple of 8 bytes.
#include "data/datasets/example_file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <cstring>
#include <random>

#include "core/crc32c.h"
#include "core/durable_file.h"

namespace ebb::detail {
namespace {

constexpr int64_t kAlignment = 8;
constexpr size_t kWriteBytes = size_t{4} << 20;

struct Trailer {
  Range table;
  Range notes;
  uint64_t crc32c = 0;  ///< Of every byte of the file before this field.
};

template <typename Element>
std::string_view bytes_of(const std::vector<Element>& list) {
  return {reinterpret_cast<const char*>(list.data()), list.size() * sizeof(Element)};
}

class Writer {
 public:
  explicit Writer(const fs::path& path) : file_(path) {}

  void add(const Prompt& prompt) {
    add_fields(prompt.tokens,
               Json::to_cbor(Json::array({prompt.content, prompt.label, prompt.columns,
                                          prompt.template_variables, prompt.source_name})),
               Tokens());
  }
  void add(const Demonstration& example) { add_fields(example.tokens, example.trained, Tokens()); }
  void add(const Preference& pair) { add_fields(pair.prompt, pair.chosen, pair.rejected); }

  void finish(const Json& notes) {
    const Range table = append(bytes_of(fields_));
    append(bytes_of(std::vector{table, append(bytes_of(Json::to_cbor(notes)))}));
    append(bytes_of(std::vector<uint64_t>{checksum_}));
    file_.write(pending_);
    file_.sync();
  }

 private:
  void add_fields(const auto&... lists) { (fields_.push_back(append(bytes_of(lists))), ...); }

  Range append(std::string_view bytes) {
    if (pending_.size() >= kWriteBytes) {
      file_.write(pending_);
      pending_.clear();
    }
    const Range place{size_, size_ + std::ssize(bytes)};
    size_ = round_up(place.end, kAlignment);
    const size_t start = pending_.size();
    pending_.append(bytes).append(size_ - place.end, '\0');
    checksum_ = crc32c(std::string_view(pending_).substr(start), checksum_);
    return place;
  }

  DurableFile file_;
  std::string pending_;
  int64_t size_ = 0;
  uint32_t checksum_ = 0;
  std::vector<Range> fields_;
};

}  // namespace

template <typename Example>
void ExampleFile::write(const fs::path& path, const std::vector<Example>& examples,
                        const Json& notes) {
  const fs::path partial = concat(path.string(), ".", std::random_device()(), ".partial");
  try {
    Writer writer(partial);
    for (const Example& example : examples) writer.add(example);
    writer.finish(notes);
    // Unlike a rename, a link never replaces a file that another machine has mapped.
    std::error_code error;
    fs::create_hard_link(partial, path, error);
    if (!fs::exists(path)) fs::rename(partial, path);
  } catch (const std::exception&) {
    std::error_code ignored;
    fs::remove(partial, ignored);
    throw;
  }
  fs::remove(partial);
}

ExampleFile::ExampleFile(const fs::path& path) {
  const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  require(file >= 0, "cannot read ", path.string(), ": ", std::strerror(errno));
  flock(file, LOCK_SH);
  const int64_t size = lseek(file, 0, SEEK_END);
  void* mapping = mmap(nullptr, size, PROT_READ, MAP_SHARED, file, 0);
  const int cause = errno;
  bytes_.reset(static_cast<const char*>(mapping), [=](const char*) {
    if (mapping != MAP_FAILED) munmap(mapping, size);
    close(file);
  });
  require(size >= static_cast<int64_t>(sizeof(Trailer)), path.string(), " is damaged");
  require(mapping != MAP_FAILED, "cannot map ", path.string(), ": ", std::strerror(cause));

  Trailer trailer;
  std::memcpy(&trailer, bytes_.get() + size - sizeof(Trailer), sizeof(Trailer));
  require(trailer.crc32c == crc32c({bytes_.get(), size - sizeof(trailer.crc32c)}), path.string(),
          " is damaged");
  fields_ = {reinterpret_cast<const Range*>(bytes_.get() + trailer.table.begin),
             trailer.table.size() / sizeof(Range)};
  notes_ = Json::from_cbor(bytes_.get() + trailer.notes.begin, bytes_.get() + trailer.notes.end);
}

void ExampleFile::remove_if_unused(const fs::path& path) {
  const int file = open(path.c_str(), O_RDWR | O_CLOEXEC);
  if (file < 0) return;
  if (flock(file, LOCK_EX | LOCK_NB) == 0) unlink(path.c_str());
  close(file);
}

template <typename Element>
std::vector<Element> ExampleFile::field(int64_t index, int64_t field) const {
  const Range place = fields_[index * kFieldsPerExample + field];
  const auto* first = reinterpret_cast<const Element*>(bytes_.get() + place.begin);
  return {first, reinterpret_cast<const Element*>(bytes_.get() + place.end)};
}

template <typename Example>
Example ExampleFile::at(int64_t index) const {
  Tokens first = field<TokenId>(index, 0);
  if constexpr (std::is_same_v<Example, Prompt>) {
    Json values = Json::from_cbor(field<uint8_t>(index, 1));
    return {std::move(first),     std::move(values[0]), std::move(values[1]),
            std::move(values[2]), std::move(values[3]), values[4]};
  } else if constexpr (std::is_same_v<Example, Demonstration>) {
    return {std::move(first), field<Range>(index, 1)};
  } else {
    return {std::move(first), field<TokenId>(index, 1), field<TokenId>(index, 2)};
  }
}

template void ExampleFile::write(const fs::path&, const std::vector<Prompt>&, const Json&);
template void ExampleFile::write(const fs::path&, const std::vector<Demonstration>&, const Json&);
template void ExampleFile::write(const fs::path&, const std::vector<Preference>&, const Json&);
template Prompt ExampleFile::at(int64_t) const;
template Demonstration ExampleFile::at(int64_t) const;
template Preference ExampleFile::at(int64_t) const;

}  // namespace ebb::detail
