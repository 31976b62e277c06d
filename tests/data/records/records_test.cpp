#include "data/records/text_stream.h"
#include "tests/data/records/reading.h"

namespace ebb::testing {
namespace {

using ::testing::ElementsAre;

struct Refusal {
  std::string name;
  std::string bytes;
  std::string message;
};

void expect_refusals(const std::vector<Refusal>& refusals) {
  for (const Refusal& refusal : refusals) {
    EXPECT_REFUSED(records_of(refusal.name, refusal.bytes), InputError, refusal.message);
  }
}

void expect_records(const std::string& name, const std::vector<std::string>& files,
                    std::string_view expected) {
  for (const std::string& bytes : files) {
    EXPECT_EQ(records_of(name, bytes), Json::parse(expected)) << bytes;
  }
}

std::vector<std::string> origins_of(const std::string& name, std::string_view bytes) {
  const TempDir folder;
  std::vector<std::string> origins;
  for_each_record(folder.write(name, bytes), [&](const Json&, const std::string& origin) {
    origins.push_back(origin.substr(origin.find(name)));
  });
  return origins;
}

std::string repeat(std::string_view text, int times) {
  std::string repeated;
  for (int i = 0; i < times; ++i) repeated += text;
  return repeated;
}

std::string utf16_file(std::u16string_view text, bool big_endian) {
  std::string bytes = big_endian ? "\xFE\xFF" : "\xFF\xFE";
  for (const char16_t unit : text) {
    bytes += static_cast<char>(big_endian ? unit >> 8 : unit);
    bytes += static_cast<char>(big_endian ? unit : unit >> 8);
  }
  return bytes;
}

constexpr std::string_view kTwoRecords = R"([{"q": "a", "n": "1"}, {"q": "b", "n": "2"}])";

TEST(JsonRecords, EveryLayoutGivesTheSameRecords) {
  const std::vector<std::string> anywhere = {
      "{\"q\": \"a\", \"n\": \"1\"}\n{\"q\": \"b\", \"n\": \"2\"}",
      "\xEF\xBB\xBF{\"q\": \"a\", \"n\": \"1\"}\r\n \r\n{\"q\": \"b\",\r\"n\": \"2\"}\r\r",
      "\n[\n{\"q\": \"a\", \"n\": \"1\"} ,\n{\"q\": \"b\", \"n\": \"2\"}\n]\n"};
  for (const char* name : {"d.jsonl", "d.JSON", "d"}) expect_records(name, anywhere, kTwoRecords);
  expect_records("d.json",
                 {concat(R"({"version": 1, "tags": ["x"], "data": )", kTwoRecords, "}"),
                  concat(R"({"data": )", kTwoRecords, "}"), R"({"q": ["a", "b"], "n": ["1", "2"]})",
                  R"({"q": {"0": "a", "7": "b"}, "n": {"0": "1", "7": "2"}})"},
                 kTwoRecords);
  expect_records("d.json", {"", " [ ]\n"}, "[]");
  expect_records("d.json", {R"({"q": ["a"], "r": [{"x": 1}]})"}, R"([{"q": "a", "r": {"x": 1}}])");
}

TEST(JsonRecords, ASingleRecordIsNotTakenApart) {
  for (const std::string record :
       {R"({"messages": [{"role": "user", "content": "a"}]})", R"({"q": "a", "choices": [1, 2]})",
        R"({"q": {"text": "a"}})", "{}"}) {
    expect_records("d.json", {record}, "[" + record + "]");
  }
  expect_records("d.jsonl", {R"({"ids": [1, 2]})"}, R"([{"ids": [1, 2]}])");
  expect_records("d.json", {R"({"ids": [1]} {"ids": [2]})"}, R"([{"ids": [1]}, {"ids": [2]}])");
}

TEST(JsonRecords, RefusalsNameTheCauseAndTheLine) {
  expect_refusals({
      {"d.jsonl", "{}\n\n{\"q\": ", "d.jsonl:3: bad JSON"},
      {"d.jsonl", "{}\n{\"q\": \"a\n{}\n", "d.jsonl:2: bad JSON"},
      {"d.jsonl", "{}\n{\"q\": 1\n{}\n", "d.jsonl:3 (it starts on line 2): bad JSON"},
      {"d.jsonl", "{}\n{\"q\": NaN}\n", "d.jsonl:2: bad JSON"},
      {"d.jsonl", "{\"q\": NaN}", "JSON has no NaN"},
      {"d.jsonl", "{\"q\": -Infinity}", "JSON has no NaN, Infinity"},
      {"d.jsonl", "{}\n\"a\"\n", "d.jsonl:2: expected a JSON object for each record, found string"},
      {"d.json", "[{},\n3]", "d.json:2: record 2: expected a JSON object"},
      {"d.json", "[{},\n{}\n", "d.json:2: bad JSON: expected ',' or ']' after record 2"},
      {"d.json", "[{},]", "d.json:1: record 2: bad JSON"},
      {"d.json", "[{}]\n[{}]", "d.json:2: bad JSON: more follows"},
      {"d.json", R"({"train": [{}], "test": [{}]})", "several lists of records (train, test)"},
      {"d.json", R"({"q": [1, 2], "n": [1]})", "'q' has 2 values and 'n' has 1"},
  });
}

TEST(ParseJson, AgreesWithTheLibrary) {
  const std::string text =
      R"({"z": [1, -2, 0.5, 18446744073709551615, true, null, [], {}], "a": {"": ["\u00e9"]},
          "twice": 1, "m": [[{"k": [0]}], 2], "twice": [2]})";
  EXPECT_EQ(parse_json(text, "").dump(), Json::parse(text).dump());
  EXPECT_REFUSED(parse_json("{}\n1", "t"), InputError, "t: bad JSON: parse error at line 2");
}

TEST(ParseJson, LimitsNestingAndTheLengthOfItsMessage) {
  const std::string deepest = repeat("[{\"k\":", 128) + "0" + repeat("}]", 128);
  EXPECT_EQ(parse_json(deepest, "").dump(), deepest);
  EXPECT_REFUSED(parse_json("[" + deepest + "]", "t"), InputError, "nested more than 256 deep");
  EXPECT_REFUSED(records_of("d.jsonl", "{}\n" + repeat("[", 100'000)), InputError,
                 "d.jsonl:2: bad JSON: nested more than 256 deep");
  EXPECT_THAT([] { parse_json("\"" + repeat("x", 5000), "t"); },
              ::testing::ThrowsMessage<InputError>(::testing::SizeIs(::testing::Lt(400))));
}

TEST(CsvRecords, EveryDialectGivesTheSameRecords) {
  const std::vector<std::string> tables = {"q,n\na,1\nb,2",
                                           "q;n\r\na;1\r\nb;2\r\n",
                                           "q\tn\ra\t1\rb\t2\r",
                                           "\n\nq|n\n \na|1\n|\nb|2\n||\n",
                                           "\xEF\xBB\xBF\"q\",\"n\"\n\"a\",\"1\"\n\"b\" ,2\n",
                                           "q , n \na, 1\nb, \"2\"\n",
                                           ",q,n,\n0,a,1,\n1,b,2,\n",
                                           utf16_file(u"q\tn\r\na\t1\r\nb\t2\r\n", false)};
  for (const char* name : {"d.CSV", "d.tsv", "d.txt"}) expect_records(name, tables, kTwoRecords);
  expect_records("d.csv", {"sep=:\nq:n\na:1\nb:2", "\"sep=;\"\r\nq;n\na;1\nb;2"}, kTwoRecords);
  expect_records("d.csv", {"", "q,n\n"}, "[]");
}

TEST(CsvRecords, CellsKeepTheirText) {
  expect_records("d.csv", {"q,n\r\n\"a, \"\"b\"\"\r\n\r\nc\", 007 \r\n5\" nail;|,\r\n"},
                 R"([{"q": "a, \"b\"\n\nc", "n": " 007 "}, {"q": "5\" nail;|", "n": ""}])");
  expect_records("d.csv", {"q\n\"a, b\"\n\"\"\n"}, R"([{"q": "a, b"}, {"q": ""}])");
  expect_records("d.tsv", {"q\na, b\n"}, R"([{"q": "a, b"}])");
}

TEST(CsvRecords, TheRowsSettleAHeaderWithTwoSeparators) {
  expect_records("d.csv", {"q;n, m\na;1\n"}, R"([{"q": "a", "n, m": "1"}])");
  expect_records("d.tsv", {"q\tn,m\na\t1,2\n"}, R"([{"q": "a", "n,m": "1,2"}])");
}

TEST(CsvRecords, RefusalsNameTheCauseAndTheLine) {
  expect_refusals({
      {"d.csv", "q,n\n\"a\nb\",1\nc\n", "d.csv:4: the row has 1 cell(s)"},
      {"d.csv", "q\nHello\nHello, you\n", "d.csv:3: the row has 2 cell(s)"},
      {"d.csv", "q,\nHello, you\n", "d.csv:2: column 2 has a value but no name"},
      {"d.csv", "q,n,q \n", "d.csv:1: two columns are named 'q'"},
      {"d.csv", "q;n,m\na;1,2\n", "d.csv:1: the separator could be ',' or ';', and more than one"},
      {"d.csv", "q;n,m\na\n", "and none fits"},
      {"d.csv", "sep=tab\nq\n", "d.csv:1: expected one character"},
      {"d.csv", "q\na\n\"b\nc\n", "d.csv:3: a quote is never closed"},
      {"d.csv", "q\n\"Hi\" he said\n", "d.csv:2: a quoted cell ends on line 2, but text follows"},
      {"d.csv", repeat("q", 1025), "d.csv:1: a column's name is over 1024 bytes"},
      {"d.csv", repeat(",", 100'000), "d.csv:1: the row is over the limit of 100000 cells"},
  });
}

TEST(Records, KnowWhereTheyStand) {
  EXPECT_THAT(origins_of("d.jsonl", "\r\n{}\r\r{}"), ElementsAre("d.jsonl:2", "d.jsonl:4"));
  EXPECT_THAT(origins_of("d.json", "[\n{}, {}]"),
              ElementsAre("d.json:2: record 1", "d.json:2: record 2"));
  EXPECT_THAT(origins_of("d.json", R"({"data": [{}]})"), ElementsAre("d.json: record 1 of 'data'"));
  EXPECT_THAT(origins_of("d.json", R"({"q": [1]})"), ElementsAre("d.json: row 1"));
  EXPECT_THAT(origins_of("d.csv", "sep=,\nq\n\"a\nb\"\n\nc"), ElementsAre("d.csv:3", "d.csv:6"));
}

// Files are read 64 KiB at a time. Each shift puts that boundary at another place in the cell.
TEST(Records, CharactersAndLineEndsMayStraddlePieces) {
  for (int shift = 0; shift < 8; ++shift) {
    const std::string narrow(65536 - 3 - shift, 'x');
    EXPECT_EQ(records_of("d.csv", "q\n\"" + narrow + "😀\r\n\"").at(0).at("q"), narrow + "😀\n");
    const size_t length = 32768 - 4 - shift;
    const std::u16string wide = u"q\n\"" + std::u16string(length, u'x') + u"😀\r\n\"";
    EXPECT_EQ(records_of("d.csv", utf16_file(wide, shift % 2 == 0)).at(0).at("q"),
              std::string(length, 'x') + "😀\n");
  }
  EXPECT_REFUSED(records_of("d.csv", repeat("abcdefg\r\n", 20'000) + "caf\xE9\r\n"), InputError,
                 "d.csv:20001: not UTF-8");
  for (const std::u16string& lone : {std::u16string{0xD83D}, {0xDE00, u'x'}, {0xD83D, u'x'}}) {
    EXPECT_REFUSED(records_of("d.csv", utf16_file(u"q\na\n" + lone, false)), InputError,
                   "d.csv:3: not UTF-8");
  }
}

TEST(Records, AnEndlessRecordIsRefusedAtItsLimit) {
  const TempDir folder;
  records::TextStream text(folder.write("d", "a\n" + repeat("x", 300'000)));
  text.skip("a\n");
  text.start_record(100'000);
  EXPECT_REFUSED(text.skip("x"), InputError, "d:2: the record is over the limit of 97.66 KiB");
}

TEST(JsonLines, HaveAnyLengthUpToTheLimit) {
  const auto lengths = [](const std::string& text) {
    std::vector<size_t> found;
    std::istringstream lines(text);
    for_each_json_line(lines, "input", [&](const Json& record, const std::string&) {
      found.push_back(record.at("a").get<std::string>().size());
    });
    return found;
  };
  // Lines are read 4 KiB at a time.
  for (size_t length = 4084; length < 4092; ++length) {
    const std::string line = R"({"a":")" + std::string(length, 'x') + "\"}";
    EXPECT_EQ(lengths(line + "\n\n" + line + "\r\n" + line), std::vector<size_t>(3, length));
  }
  EXPECT_REFUSED(lengths("\n" + std::string(65 << 20, 'x')), InputError,
                 "input:2: the line is over the limit of 64.00 MiB");
}

TEST(Records, OtherKindsOfFileAreRefusedByName) {
  expect_refusals({
      {"d.jsonl.bz2", "BZh91AY", "d.jsonl.bz2: is compressed"},
      {"d.xz", "\xFD\x37zXZ", "is compressed"},
      {"d.csv", "PK\x03\x04", "is a spreadsheet"},
      {"d.parquet", "version https://git-lfs.github.com/spec/v1\n", "is a Git LFS pointer"},
      {"d.txt", "One prompt\nAnother\n", "cannot tell the format"},
  });
  const TempDir folder;
  EXPECT_REFUSED(records_in(folder.path()), InputError, "is a folder");
  EXPECT_REFUSED(records_in(folder.path() / "d.csv"), InputError, "No such file");
}

TEST(DataFiles, GlobsAreSortedAndLiteralNamesWin) {
  const TempDir temp;
  const fs::path folder = temp.path() / "données [old]";
  for (const char* name : {"b.csv", "a.csv", "[a].csv", ".hidden.csv", "x/y/c.csv", "d.json"}) {
    temp.write(folder / name, "");
  }
  EXPECT_THAT(find_data_files({folder / "d.json", folder / "?.csv"}),
              ElementsAre(folder / "d.json", folder / "a.csv", folder / "b.csv"));
  EXPECT_THAT(find_data_files({folder / "[a].csv"}), ElementsAre(folder / "[a].csv"));
  EXPECT_THAT(find_data_files({folder / "[b].csv"}), ElementsAre(folder / "b.csv"));
  EXPECT_THAT(find_data_files({folder / "*/*/c.csv"}), ElementsAre(folder / "x/y/c.csv"));
  EXPECT_THAT(
      find_data_files({folder / "**/*.csv"}),
      ElementsAre(folder / "[a].csv", folder / "a.csv", folder / "b.csv", folder / "x/y/c.csv"));
  EXPECT_THAT(find_data_files({"CMakeL*.txt"}), ElementsAre("CMakeLists.txt"));
  EXPECT_REFUSED(find_data_files({folder / "*.tsv"}), InputError, "*.tsv: no file matches");
  EXPECT_REFUSED(find_data_files({temp.path() / "e.csv"}), InputError, "e.csv: No such file");
}

}  // namespace
}  // namespace ebb::testing
