"""Data sets by name, from a mock hub that the real `datasets` and `huggingface_hub` read too."""

import gzip
import json
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pyarrow as pa
import pytest
import yaml
from dataset_hub import DatasetHub
from ebb_binary import run, tiny_job
from pyarrow import parquet
from shown_data import refusal_of, show, texts_in, texts_of


def records(name, version=""):
    """A file in the format of its name, whose records say which file they are from."""
    texts = [f"{name}{version} {row}" for row in range(2)]
    sink, table = pa.BufferOutputStream(), pa.table({"text": texts})
    if name.endswith(".parquet"):
        parquet.write_table(table, sink)
    elif name.endswith(".arrow"):
        with pa.ipc.new_stream(sink, table.schema) as stream:
            stream.write_table(table)
    elif name.endswith(".csv"):
        sink.write("\n".join(["text", *texts]).encode())
    else:
        sink.write("".join(json.dumps({"text": text}) + "\n" for text in texts).encode())
    data = sink.getvalue().to_pybytes()
    return gzip.compress(data, mtime=0) if name.endswith(".gz") else data


def repository(*names, configs=None, version=""):
    card = yaml.safe_dump({"license": "mit"} | ({"configs": configs} if configs else {}))
    readme = f"---\n{card}---\n# Title\n\n---\nconfigs: not YAML: [\n".replace("\n", "\r\n")
    return {name: records(name, version) for name in names} | {"README.md": readme.encode()}


def config(name, **splits):
    files = [{"split": split, "path": path} for split, path in splits.items()]
    return {"config_name": name, "data_files": files}


SHARDS = [f"data/train-0000{shard}-of-00002.parquet" for shard in range(2)]
TEST_SHARD = "data/test-00000-of-00001-9f8e.parquet"
PUSHED = [*SHARDS, TEST_SHARD, "data/test_sft-00000-of-00001.parquet", "train.parquet"]
REPOSITORIES = {
    "pushed": repository(*PUSHED),
    "configs": repository(
        *("main/train-0.parquet", "main/test-0.parquet", "hard one/a#1 é.parquet", "b.parquet"),
        configs=[
            config("main", train="main/train-*", test="**/test-*"),
            config("hard one", train=["hard one/*", "absent-*", "b.parquet"]),
        ],
    ),
    "defaults": repository(
        *("a.csv", "b.csv", "fr/train.csv", "fr/dev.csv", "de/dev.csv"),
        configs=[
            {"config_name": "one", "data_files": "a.csv"},
            {"config_name": "both", "data_files": ["b.csv", "a.csv"], "default": True},
            {"config_name": "fr", "data_dir": "fr"},
        ],
    ),
    "folders": repository(
        *("x/train/b.jsonl.gz", "train_2/deep/a.jsonl.gz", "my-eval/train.jsonl.gz"),
        *("training.jsonl.gz", "__MACOSX/train/a.jsonl.gz", "x/train/.hidden.jsonl.gz"),
    ),
    "names": repository(
        *("z/train1.jsonl", "my_train.jsonl", "constraints.jsonl", "dev.jsonl", "make_train.py")
    ),
    "flat": repository("b.jsonl", "a/c.json", "a.jsonl", "notes.csv", "config.json"),
    "saved": repository(
        *("train/data-00000-of-00001.arrow", "train/state.json", "train/dataset_info.json"),
        "dataset_dict.json",
    ),
    "large": repository(*(f"docs/{number}.py" for number in range(1100)), "train.csv"),
    "standalone": repository("a.csv", "b.csv", configs=[config("default", train="a.csv")])
    | {".huggingface.yaml": yaml.safe_dump({"configs": [config("x", train="b.csv")]}).encode()},
}
# The repository, config, split and revision.
CASES = [
    ("pushed", None, "train", None),
    ("pushed", "default", "test", None),
    ("pushed", None, "test_sft", "refs/pr/1"),
    ("configs", "main", "test", None),
    ("configs", "hard one", "train", None),
    ("defaults", None, "train", None),
    ("defaults", "fr", "validation", None),
    ("folders", None, "train", None),
    ("folders", None, "test", None),
    ("names", None, "train", None),
    ("names", None, "validation", None),
    *((name, None, "train", None) for name in ("flat", "saved", "large", "standalone")),
]
LOAD = """
import json, sys, datasets
datasets.config.USE_PARQUET_EXPORT = False  # That would ask another server.
for name, config, split, revision in map(json.loads, sys.stdin):
    data = datasets.load_dataset("owner/" + name, config, split=split, revision=revision)
    print(json.dumps(list(data["text"])))
"""


@pytest.fixture(scope="module")
def hub():
    with DatasetHub() as server:
        for name, files in REPOSITORIES.items():
            server.push(f"owner/{name}", files)
        server.push("owner/pushed", repository(*PUSHED, version=" proposed"), "refs/pr/1")
        yield server
        server.shutdown()


@pytest.fixture(scope="module")
def by_datasets(hub, tmp_path_factory):
    """The HF_HOME that `load_dataset` filled, and the texts that it gave for each case."""
    home = tmp_path_factory.mktemp("home")
    loaded = run("-c", LOAD, lines=CASES, program=(sys.executable,), env=hub.environment(home))
    return home, dict(zip(CASES, map(json.loads, loaded.stdout.splitlines()), strict=True))


@pytest.fixture
def env(hub, tmp_path):
    hub.downloads.clear()
    return hub.environment(tmp_path / "home")


def rows_of(*names, version=""):
    return [f"{name}{version} {row}" for name in names for row in range(2)]


@pytest.mark.parametrize("case", CASES, ids=str)
def test_a_split_has_the_records_that_load_dataset_gives(hub, by_datasets, env, case):
    name, config_name, split, revision = case
    name += (f"@{revision}" if revision else "") + (f"/{config_name}" if config_name else "")
    expected = by_datasets[1][case]
    assert texts_of(f"hf://owner/{name}:{split}", env=env) == expected
    downloaded = {file for file, _ in hub.downloads} - {"README.md", ".huggingface.yaml"}
    assert downloaded == {text[:-2].removesuffix(" proposed") for text in expected}


def test_ebb_reads_the_cache_of_datasets(hub, by_datasets, env, tmp_path):
    run("-a", by_datasets[0], tmp_path / "home", program=("cp",))
    offline = env | {"HF_HUB_OFFLINE": "1"}
    result = show("hf://owner/pushed:train", env=offline)
    assert texts_in(result) == rows_of(*SHARDS)
    assert "assuming that it has all" in result.stderr
    snapshot = tmp_path / "home/hub/datasets--owner--pushed/snapshots"
    (snapshot / hub.refs["owner/pushed"]["main"] / SHARDS[1]).unlink()
    assert "only 1 of its 2 shards" in refusal_of("hf://owner/pushed:train", env=offline)
    assert texts_of("hf://owner/pushed:train", env=env) == rows_of(*SHARDS)
    assert not hub.downloads


def test_huggingface_hub_reads_the_cache_of_ebb_and_leaves_its_listing(hub, env):
    show("hf://owner/pushed:test", env=env)
    script = f"""
import huggingface_hub as hub
print(hub.try_to_load_from_cache("owner/pushed", "{TEST_SHARD}", repo_type="dataset"))
assert not hub.scan_cache_dir().warnings
hub.snapshot_download("owner/names", repo_type="dataset", ignore_patterns="z/*")
"""
    found = run("-c", script, program=(sys.executable,), env=env).stdout.strip()
    assert Path(found).read_bytes() == records(TEST_SHARD)
    offline = env | {"HF_HUB_OFFLINE": "1"}
    assert "the cache lacks z/train1.jsonl" in refusal_of("hf://owner/names:train", env=offline)


def test_other_spellings(env, tmp_path):
    assert texts_of("owner/pushed", env=env, cwd=tmp_path) == rows_of(TEST_SHARD)
    assert texts_of("hf://datasets/owner/pushed/data/train-*", env=env) == rows_of(*SHARDS)
    (tmp_path / "owner").mkdir()
    assert "is written hf://OWNER/NAME" in refusal_of("owner/pushed", env=env, cwd=tmp_path)


BAD_CARD = {"README.md": b"---\nconfigs:\n- [\n---\n"}


@pytest.mark.parametrize(
    ("files", "suffix", "message"),
    [
        (REPOSITORIES["configs"], "", "default config. Its configs are main, hard one; name one"),
        (REPOSITORIES["configs"], "/easy", "no config 'easy'. Its configs are main, hard one"),
        (REPOSITORIES["configs"], "/main:dev", "no split 'dev'. Its splits are train, test"),
        (REPOSITORIES["flat"], "", "no split 'validation'. Its splits are train"),
        (REPOSITORIES["flat"], "@v2", "has no revision 'v2'"),
        (repository("refused.py", "test.csv"), "", "made by a script, refused.py"),
        (repository("test.jsonl.xz"), "", "holds test.jsonl.xz, which Ebb cannot read"),
        (repository("a.csv", configs=[config("x", test=["a.csv", "b.csv"])]), "", "file 'b.csv'"),
        (repository("../a.csv", configs=[config("x", test="../*")]), "", "not a path inside"),
        (repository(configs=[config("x", **{"\x1b[2J": "a"})]), "", "splits are \\x1b[2J"),
        (BAD_CARD, "", "README.md: line 4: bad YAML"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals_come_before_any_data_is_downloaded(hub, env, files, suffix, message):
    hub.push("owner/refused", files)
    assert message in refusal_of("hf://owner/refused" + suffix, env=env)
    assert {file for file, _ in hub.downloads} <= {"README.md"}


def test_what_is_left_out_gets_a_warning(hub, env):
    assert "leaves out notes.csv" in show("hf://owner/flat:train", env=env).stderr
    configs = [config("x", test="a.csv") | {"skiprows": 1}]
    hub.push("owner/options", repository("a.csv", configs=configs))
    assert "options of the card: skiprows" in show("hf://owner/options", env=env).stderr


def test_token_offline_mode_and_new_commits(hub, env):
    first = hub.push("owner/private", repository("test.csv", "train.csv"))
    hub.tokens["owner/private"] = "hf_secret"
    name, signed_in = "hf://owner/private", env | {"HF_TOKEN": "hf_secret"}
    offline = env | {"HF_HUB_OFFLINE": "1"}
    assert "if the data set is private, set HF_TOKEN" in refusal_of(name, env=env)
    assert "no such data set is cached" in refusal_of(name, env=offline)
    assert texts_of(name, env=signed_in) == rows_of("test.csv")
    assert "using the cached copy" in show(name, env=env).stderr

    hub.push("owner/private", repository("test.csv", version=" new"))
    hub.requests.clear()
    assert texts_of(name, env=offline) == rows_of("test.csv")
    assert "the cache lacks train.csv" in refusal_of(name + ":train", env=offline)
    assert texts_of(f"{name}@{first}", env=signed_in) == rows_of("test.csv")
    assert not hub.requests
    assert texts_of(name, env=signed_in) == rows_of("test.csv", version=" new")


def test_processes_share_one_download_which_resumes(hub, env):
    hub.cut_once.add(SHARDS[0])
    with ThreadPoolExecutor() as pool:
        results = pool.map(lambda _: texts_of("hf://owner/pushed:train", env=env), range(3))
    assert list(results) == [rows_of(*SHARDS)] * 3
    resumed = (SHARDS[0], len(records(SHARDS[0])) // 2)
    assert sorted(hub.downloads) == [("README.md", 0), (SHARDS[0], 0), resumed, (SHARDS[1], 0)]


def test_a_run_keeps_the_name_caches_its_examples_and_resumes(hub, env, tmp_path):
    # The padding takes the file over the size from which it is cached.
    lines = [json.dumps({"text": f"row {row}", "id": "x" * 2**17}) for row in range(40)]
    first = hub.push(
        "owner/run", repository("test.jsonl") | {"train.jsonl": "\n".join(lines).encode()}
    )
    env["EBB_DATA_CACHE"] = str(tmp_path / "examples")

    def train(folder, steps, name="hf://owner/run", status=0):
        settings = [f"data.train={name}", "data.validation=owner/run", f"train.steps={steps}"]
        job = tiny_job(tmp_path / folder, *settings, "checkpoint.every=1", name="sft")
        return run(*job, env=env, cwd=tmp_path, status=status).stderr

    train("whole", 3)
    train("parts", 1)
    data = yaml.safe_load((tmp_path / "parts/job.yaml").read_text())["data"]
    assert (data["train"], data["validation"]) == ("hf://owner/run", "owner/run")
    (entry,) = (tmp_path / "examples").glob("*.examples")
    cached = entry.stat().st_ino
    train("parts", 2)
    assert entry.stat().st_ino == cached

    hub.push("owner/run", repository("test.jsonl", "train.jsonl"))
    assert "data.train" in train("parts", 3, status=2)
    train("parts", 3, f"hf://owner/run@{first}")
    weights = [tmp_path / folder / "policy/model.safetensors" for folder in ("whole", "parts")]
    assert weights[0].read_bytes() == weights[1].read_bytes()
