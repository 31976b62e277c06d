"""Compressed files, Arrow files and folders from `save_to_disk`, as their own tools write them."""

import gzip
import json
import random
import struct
import tarfile

import datasets
import pyarrow as pa
import pytest
from pyarrow import feather, parquet
from shown_data import refusal_of, show, texts_of

# Several pieces of 64 KiB, so that characters and UTF-16 pairs lie across their ends.
TEXTS = [f"{number} é" + "😀" * (number % 97) for number in range(900)]
LINES = "".join(json.dumps({"text": text}, ensure_ascii=False) + "\n" for text in TEXTS).encode()
TABLE = pa.table({"picture": [b"\xff"] * len(TEXTS), "text": TEXTS})


def zstd(data):
    return pa.compress(data, "zstd", asbytes=True)


def in_members(compress, data):
    """As bgzip and `cat` make them: the members end in the middle of characters."""
    parts = [data[at : at + 30_001] for at in range(0, len(data), 30_001)]
    return b"".join(map(compress, [*parts[:2], b"", *parts[2:]]))


def written(folder, name, data):
    (folder / name).write_bytes(data)
    return folder / name


def stream_of(table, **options):
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema, options=pa.ipc.IpcWriteOptions(**options)) as out:
        out.write_table(table, max_chunksize=300)
    return sink.getvalue().to_pybytes()


COMPRESSED = {
    "members.jsonl.gz": in_members(gzip.compress, LINES),
    "frames.JSONL.ZST": b"\x50\x2a\x4d\x18\x04\0\0\0size" + in_members(zstd, LINES),
    "columns.json.zst": zstd(json.dumps({"text": TEXTS}).encode()),
    "excel.csv.gz": gzip.compress("\r\n".join(["text", *TEXTS]).encode("utf-16")),
    "no_extension": gzip.compress(LINES),
    "unpacked_by_a_browser.jsonl.gz": LINES,
}


@pytest.mark.parametrize("name", COMPRESSED)
def test_compressed_text(tmp_path, name):
    assert texts_of(written(tmp_path, name, COMPRESSED[name])) == TEXTS


def test_compressed_json_is_not_taken_for_a_table(tmp_path):
    text = '[{"role": "user", "content": "Only text that looks like messages"}]'
    line = json.dumps({"prompt": text, "completion": "!"}).encode()
    assert texts_of(written(tmp_path, "d.jsonl.gz", gzip.compress(line))) == [text + "!"]


def test_damage_is_named(tmp_path):
    stored = gzip.compress(LINES, compresslevel=0)
    damaged = {
        "no_checksum.jsonl.gz": gzip.compress(LINES)[:-8],
        "second_member.jsonl.gz": gzip.compress(LINES) + gzip.compress(LINES)[:5],
        "good_syntax.jsonl.gz": stored.replace(b'"700 ', b'"007 '),
        "bad_syntax.jsonl.gz": stored.replace(b'"7 ', b"x7 "),
        "cut.jsonl.zst": zstd(LINES)[:-1],
    }
    for name, data in damaged.items():
        assert f"{name}: cannot be decompressed as" in refusal_of(written(tmp_path, name, data))


def test_what_is_inside_is_refused_as_if_it_were_not_compressed(tmp_path):
    bad_line = written(tmp_path, "d.jsonl.gz", gzip.compress(LINES + b"{]"))
    assert "d.jsonl.gz:901: bad JSON" in refusal_of(bad_line)
    with tarfile.open(tmp_path / "d.tar.gz", "w:gz") as archive:
        archive.add(written(tmp_path, "mustard.jsonl", LINES), "mustard.jsonl")
    assert "is a tar archive" in refusal_of(tmp_path / "d.tar.gz")
    arrow = written(tmp_path, "d.zst", zstd(stream_of(TABLE)))
    assert "is a compressed Arrow file" in refusal_of(arrow)


def test_bombs_meet_the_limit_of_a_record(tmp_path):
    terabyte = zstd(b"text\n") + zstd(b"x" * 2**25) * 2**15
    assert "d.csv.zst:2: the record is over the limit of 64" in refusal_of(
        written(tmp_path, "d.csv.zst", terabyte)
    )
    repeats = pa.DictionaryArray.from_arrays([0] * 10**5, ["x" * 10**7])
    table = pa.table({"text": pa.ListArray.from_arrays([0, 10**5], repeats)})
    assert "row 1: 'text': the record is over the limit of 64" in refusal_of(
        written(tmp_path, "d.arrow", stream_of(table))
    )


def test_arrow_streams_and_files(tmp_path):
    assert texts_of(written(tmp_path, "stream", stream_of(TABLE, compression="zstd"))) == TEXTS
    feather.write_feather(TABLE, tmp_path / "file.feather", chunksize=400)
    assert texts_of(tmp_path / "file.feather") == TEXTS
    parquet.write_table(TABLE, tmp_path / "d.parquet.gzip", compression="gzip")
    assert texts_of(tmp_path / "d.parquet.gzip") == TEXTS


def test_damaged_arrow_files(tmp_path):
    stream = stream_of(TABLE)
    offsets = struct.pack("<3i", 0, 4, 12)
    assert offsets in stream
    feather.write_feather(TABLE, tmp_path / "whole")
    for data, cause in [
        (stream_of(TABLE.slice(0, 600))[:-8], "is cut off after row 600"),
        (stream[:-100], "cannot be read as Arrow"),
        (stream + stream, "more follows the Arrow stream"),
        (stream.replace(offsets, struct.pack("<3i", 0, 2**30, 12)), "cannot be read as Arrow"),
        ((tmp_path / "whole").read_bytes()[:-1], "cannot be read as Arrow"),
    ]:
        assert f"d.arrow: {cause}" in refusal_of(written(tmp_path, "d.arrow", data))


def test_saved_data_sets_and_their_splits(tmp_path):
    data = datasets.Dataset.from_dict({"text": TEXTS})
    splits = data.train_test_split(test_size=100, seed=0)
    folder = tmp_path / "saved"
    splits.save_to_disk(folder, num_shards={"train": 12, "test": 1})
    # `map` leaves such files beside the shards.
    written(folder / "train", "cache-0123.arrow", stream_of(TABLE))
    state = json.loads((folder / "train/state.json").read_text())
    random.Random(0).shuffle(state["_data_files"])
    (folder / "train/state.json").write_text(json.dumps(state))

    loaded = datasets.load_from_disk(folder)
    assert texts_of(folder / "train") == list(loaded["train"]["text"])
    assert texts_of(folder) == list(loaded["test"]["text"])

    (folder / "train/data-00003-of-00012.arrow").unlink()
    assert "lacks data-00003-of-00012.arrow" in refusal_of(folder / "train")
    datasets.DatasetDict(easy=data, hard=data).save_to_disk(tmp_path / "levels")
    assert "Its splits are easy, hard; name the folder of one" in refusal_of(tmp_path / "levels")


def test_features_have_the_values_that_datasets_returns(tmp_path):
    features = {
        "kind": datasets.ClassLabel(names=["no", "yes"]),
        "kinds": datasets.List(datasets.ClassLabel(names=["no", "yes"])),
        "grid": datasets.Array2D((2, 2), "int32"),
        "long": datasets.LargeList(datasets.Value("string")),
        "pair": datasets.Sequence({"de": datasets.Value("string")}),
        "any": datasets.Json(),
    }
    label = {"kind": "yes", "kinds": ["no", "yes"], "grid": [[1, 2], [3, 4]], "long": ["a"]}
    label |= {"pair": {"de": ["Ebbe", "Flut"]}, "any": 7}
    data = datasets.Dataset.from_list(
        [{"prompt": "a", "label": label}],
        datasets.Features({"prompt": datasets.Value("string"), "label": features}),
    )
    data.save_to_disk(tmp_path)
    shown = json.loads(show(tmp_path, job="grpo").stdout)["examples"]
    assert shown[0]["label"] == datasets.load_from_disk(tmp_path)[0]["label"]
