#pragma once

#include <string>

/// Fits names and values to what an MLflow server accepts.
namespace ebb::detail {

/// The key of a metric, parameter or tag. `@` becomes `_at_`. A name that needs any other change
/// also gets a checksum at its end, so that different names stay different.
std::string mlflow_key(const std::string& name);

/// The same key, always with the checksum.
std::string mlflow_key_with_checksum(const std::string& name);

/// The value of a parameter or tag. One that is too long is cut, and ends in "...".
std::string mlflow_value(const std::string& text);

}  // namespace ebb::detail
