#include <regex>

#include "base/text.h"
#include "remote/channel.h"

namespace strop {
namespace {

/// ssh hands its command to the other machine's shell.
std::string as_one_word(std::string_view text) {
  return "'" +
         join(text, [](char letter) { return letter == '\'' ? "'\\''" : std::string(1, letter); }, "") + "'";
}

}  // namespace

Address ssh_address(const std::string& url) {
  constexpr std::string_view scheme = "ssh://";
  constexpr size_t longest_authority = 400;
  // ssh may put a name into a shell command of the user's configuration, so only plain ones pass.
  static const std::regex form(R"((?:(\w[\w.@+-]*)@)?(?:(\w[\w.-]*)|\[([\w:.%]+)\])(?::(\d{1,5}))?)");
  const size_t slash = std::min(url.find('/', scheme.size()), url.size());
  const std::string authority =
      url.starts_with(scheme) ? url.substr(scheme.size(), slash - scheme.size()) : "";
  std::smatch parts;
  require<InputError>(authority.size() <= longest_authority && std::regex_match(authority, parts, form) &&
                          url.find('\0') == std::string::npos,
                      "runner {} is not like ssh://user@host:22/path/to/strop-worker, with only letters, "
                      "digits, '.', '_' and '-' in its names",
                      in_quotes(url));
  std::string path = url.substr(slash);
  if (path.starts_with("/~/")) path = "." + path.substr(2);
  if (path.size() <= 1) path = "strop-worker";
  // Nobody is there to type a password, and a machine that is switched off should be noticed in seconds.
  std::vector<std::string> command{"ssh",
                                   "-T",
                                   "-oBatchMode=yes",
                                   "-oConnectTimeout=8",
                                   "-oServerAliveInterval=5",
                                   "-oServerAliveCountMax=3",
                                   "-oClearAllForwardings=yes"};
  if (parts[1].matched) command.insert(command.end(), {"-l", parts.str(1)});
  if (parts[4].matched) command.insert(command.end(), {"-p", parts.str(4)});
  command.insert(command.end(), {"--", parts.str(2) + parts.str(3), "exec " + as_one_word(path)});
  return {std::string(scheme) + authority, [command] { return std::make_unique<Channel>(command, true); }};
}

}  // namespace strop
