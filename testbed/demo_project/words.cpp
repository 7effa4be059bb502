#include <regex>
#include <string>
#include <vector>

std::vector<std::string> words(const std::string& text) {
  static const std::regex word("[A-Za-z]+");
  return {std::sregex_token_iterator(text.begin(), text.end(), word), std::sregex_token_iterator()};
}
