#include "model/hub/remote_model.h"

#include <curl/curl.h>

#include <cerrno>
#include <charconv>
#include <chrono>
#include <cstring>
#include <fstream>
#include <thread>
#include <utility>

#include "core/json.h"
#include "core/log.h"
#include "core/text.h"
#include "model/hub/cache.h"
#include "model/hub/failures.h"
#include "model/hub/progress.h"

namespace ebb::hub {
namespace {

constexpr size_t kMaxListingBytes = size_t{64} << 20;
constexpr int kMaxListingPages = 10'000;

/// Waits before another attempt, or rethrows `error` when `failures` has used them all.
void pause_or_give_up(const NetworkError& error, int failures, const std::string& what) {
  const auto pause = detail::pause_after(error, failures);
  if (!pause) throw error;
  log::warning(what, ": ", error.what(), "; trying again in ",
               std::chrono::duration<double>(*pause).count(), " s");
  std::this_thread::sleep_for(*pause);
}

Reply with_retries(const std::string& what, const std::function<Reply()>& request) {
  for (int failures = 1;; ++failures) {
    try {
      return request();
    } catch (const NetworkError& error) {
      pause_or_give_up(error, failures, what);
    }
  }
}

Revision parse_revision(const std::string& text) {
  Revision revision;
  try {
    const Json listing = parse_json(text, "the hub");
    revision.commit = listing.at("sha").get<std::string>();
    for (const Json& file : listing.at("siblings")) {
      revision.files.insert(file.at("rfilename").get<std::string>());
    }
  } catch (const std::exception&) {
    // A network's sign-in page looks like this, so it counts as not getting through.
    throw NetworkError("the reply is not a list of a model's files");
  }
  require(is_plain_name(revision.commit), "the hub's reply has a malformed commit id");
  return revision;
}

std::set<std::string> parse_tree_page(const std::string& text) {
  std::set<std::string> files;
  try {
    for (const Json& entry : parse_json(text, "the hub").get<Json::array_t>()) {
      if (entry.at("type") == "file") files.insert(entry.at("path").get<std::string>());
    }
  } catch (const std::exception&) {
    throw NetworkError("the reply is not a list of files");
  }
  return files;
}

/// The "?..." of `Link: <URL>; rel="next"`, or nothing. A mirror may pass on the hub's own URL, so
/// the rest of it is not used.
std::string query_of_next_page(const Reply& reply) {
  const std::string link = reply.header("link");
  const size_t end = link.find(">; rel=\"next\"");
  if (end == std::string::npos) return "";
  const size_t start = link.find('?', link.rfind('<', end));
  require(start < end, "the hub's list of files has a malformed link to its next page");
  return link.substr(start, end - start);
}

/// The hub describes a large file in "x-linked-" headers, as the plain ones are the redirect's.
std::string file_header(const Reply& reply, const std::string& linked, const std::string& plain) {
  return reply.header(reply.headers.contains(linked) ? linked : plain);
}

std::string percent_encoded(const std::string& text) {
  const std::unique_ptr<char, void (*)(void*)> encoded(curl_easy_escape(nullptr, text.c_str(), 0),
                                                       curl_free);
  require(encoded != nullptr, "cannot encode ", text, " for a URL");
  return encoded.get();
}

int64_t size_on_disk(const fs::path& path) {
  return fs::exists(path) ? static_cast<int64_t>(fs::file_size(path)) : 0;
}

}  // namespace

RemoteModel::RemoteModel(const Settings& settings, std::string model, detail::RepositoryKind kind)
    : http_(settings),
      model_(std::move(model)),
      endpoint_(settings.endpoint),
      has_token_(!settings.token.empty()),
      shows_progress_(settings.shows_progress),
      kind_(kind) {}

Reply RemoteModel::get_listing(const std::string& path, std::string& body) {
  body.clear();
  return http_.get(concat("/api/", detail::plural_of(kind_), "/", model_, path), 0,
                   [&](const Reply&, std::string_view bytes) {
                     body += bytes;
                     require(body.size() <= kMaxListingBytes, model_, ": endless list of files");
                   });
}

Revision RemoteModel::resolve(const std::string& revision, bool retry) {
  std::string body;
  const auto request = [&] { return get_listing("/revision/" + percent_encoded(revision), body); };
  const Reply reply = retry ? with_retries(model_, request) : request();
  require_input(reply.header("x-error-code") != "RevisionNotFound", model_, " has no revision '",
                revision, "' at ", endpoint_, is_model() ? "; set revision to" : "; name",
                " one of its branches, tags or commits");
  check_access(reply);
  return parse_revision(body);
}

std::set<std::string> RemoteModel::list_files(const std::string& commit) {
  std::set<std::string> files;
  size_t bytes = 0;
  std::string query = "?recursive=true";
  for (int pages = 1; !query.empty(); ++pages) {
    std::string body;
    const Reply reply =
        with_retries(model_, [&] { return get_listing("/tree/" + commit + query, body); });
    check_access(reply);
    bytes += body.size();
    require(bytes <= kMaxListingBytes && pages <= kMaxListingPages, model_,
            ": endless list of files");
    files.merge(parse_tree_page(body));
    query = query_of_next_page(reply);
  }
  return files;
}

RemoteFile RemoteModel::describe(const std::string& commit, const std::string& file) {
  std::string path = concat(page(), "/resolve/", commit);
  for (const fs::path& part : fs::path(file)) path += "/" + percent_encoded(part);
  const std::string label = concat(model_, "/", file);
  const Reply reply = with_retries(label, [&] { return http_.head(path); });
  require_input(reply.status != 404, label, " is listed at ", endpoint_,
                " but is not served; download the ", is_model() ? "model" : "data set",
                " another way and give its ", is_model() ? "folder" : "files");
  check_access(reply);

  std::string etag = file_header(reply, "x-linked-etag", "etag");
  if (etag.starts_with("W/")) etag.erase(0, 2);
  std::erase(etag, '"');
  require(is_plain_name(etag), label, ": the hub's reply has no usable ETag");

  const std::string length = file_header(reply, "x-linked-size", "content-length");
  int64_t size = -1;
  std::from_chars(length.data(), length.data() + length.size(), size);
  require(size >= 0, label, ": the hub's reply does not give the file's size");
  return {.name = file,
          .path = path,
          .etag = etag,
          .size = size,
          .checksum = Checksum::from_etag(etag, reply.headers.contains("x-linked-etag"))};
}

void RemoteModel::download(const RemoteFile& file, const fs::path& target) {
  // The damage may be in what an earlier run left, so one fresh start is worth it.
  for (const bool last : {false, true}) {
    download_with_retries(file, target);
    if (!file.checksum || file.checksum->matches(target)) return;
    fs::remove(target);
    const std::string cause = concat(model_, "/", file.name, " does not match the hub's checksum");
    require(!last, cause, ", twice; something on the way from ", endpoint_,
            " alters it. Check any proxy or mirror, and run again");
    log::warning(cause, "; downloading it again");
  }
}

void RemoteModel::download_with_retries(const RemoteFile& file, const fs::path& target) {
  if (size_on_disk(target) > file.size) fs::remove(target);
  int64_t furthest = size_on_disk(target);
  for (int failures = 1;; ++failures) {
    try {
      return download_rest(file, target);
    } catch (const NetworkError& error) {
      // A long download may break many times; only attempts that gain nothing add up.
      if (size_on_disk(target) > furthest) failures = 1;
      furthest = std::max(furthest, size_on_disk(target));
      pause_or_give_up(error, failures, concat(model_, "/", file.name));
    }
  }
}

void RemoteModel::download_rest(const RemoteFile& file, const fs::path& target) {
  const int64_t offset = size_on_disk(target);
  std::ofstream out(target, std::ios::binary | std::ios::app);
  const auto check_written = [&] {
    if (out) return;
    const int cause = errno;
    throw Error("cannot write ", target.string(), ": ", std::strerror(cause), "; make room for ",
                format_bytes(file.size), " or set HF_HOME to another folder, and run again");
  };
  check_written();
  if (offset == file.size) return;

  Progress progress(concat(model_, "/", file.name), offset, file.size);
  int64_t done = offset;
  bool first_piece = true;
  check_access(http_.get(file.path, offset, [&](const Reply& reply, std::string_view bytes) {
    if (std::exchange(first_piece, false) && offset > 0 &&
        !reply.header("content-range").starts_with(concat("bytes ", offset, "-"))) {
      fs::resize_file(target, 0);
      done = 0;
      if (reply.status != 200) throw NetworkError("the server sent the wrong part of the file");
    }
    done += std::ssize(bytes);
    if (done > file.size) {
      fs::remove(target);
      throw Error(model_, "/", file.name, " is longer than the ", file.size,
                  " bytes announced; check any proxy or mirror, and run again");
    }
    out << bytes;
    check_written();
    if (shows_progress_) progress.update(done);
  }));
  out.close();
  check_written();
  if (size_on_disk(target) != file.size) {
    throw NetworkError("received ", size_on_disk(target), " of ", file.size, " bytes");
  }
}

// The server's own words are left out of these errors: they could quote the token.
void RemoteModel::check_access(const Reply& reply) const {
  if (reply.succeeded() || reply.headers.contains("x-linked-size")) return;
  const char* sign_in = has_token_ ? "check that your token (HF_TOKEN) is valid and may read it"
                                   : "set HF_TOKEN to an access token that may read it";
  if (reply.header("x-error-code") == "GatedRepo") {
    throw detail::HubAccessError(model_, " is gated: accept its terms at ", endpoint_, page(),
                                 " and ", sign_in);
  }
  // The hub does not tell a stranger whether a model is missing or private.
  if (reply.status == 401 || reply.status == 403 || reply.status == 404) {
    const char* noun = is_model() ? "model" : "data set";
    throw detail::HubAccessError("'", model_, "' is not a folder, and ", endpoint_,
                                 " does not offer such a ", noun, " (HTTP status ", reply.status,
                                 "): check the spelling; if the ", noun, " is private, ", sign_in);
  }
  throw Error(endpoint_, " answered a request for ", model_, " with HTTP status ", reply.status);
}

}  // namespace ebb::hub
