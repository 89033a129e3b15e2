// The exceptions that launchers throw. `lanewise explain CODE` describes each code.
#ifndef LANEWISE_FORMAT1_ERRORS_HPP
#define LANEWISE_FORMAT1_ERRORS_HPP

#include <array>
#include <stdexcept>
#include <string>

namespace lanewise {
inline namespace format1 {

struct Error : std::runtime_error {
    Error(const std::string& its_code, const std::string& message)
        : std::runtime_error("error[" + its_code + "]: " + message), code(its_code) {}
    std::string code;
};

// A launch was refused, and nothing was written.
struct ArgumentError : Error {
    ArgumentError(const std::string& its_code, const std::string& name, const std::string& expected, const std::string& got)
        : Error(its_code, "`" + name + "`: expected " + expected + ", got " + got), parameter(name) {}
    std::string parameter;
};

// A run-time check failed on the GPU.
struct KernelError : Error {
    using Error::Error;
    std::string file;
    int line = 0;
    std::array<unsigned, 3> thread{}, block{};
};

// The driver failed.
struct TargetError : Error {
    using Error::Error;
};

}  // namespace format1
}  // namespace lanewise

#endif
