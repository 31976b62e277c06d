"""Where responses end, and what a run says about samples that teach nothing."""

import json
import shutil

import pytest
from ebb_binary import TINY_MODEL, answers, as_overrides, column, json_lines, run, tiny_job
from transformers import AutoModelForCausalLM, AutoTokenizer

END_OF_TEXT, END_OF_TURN = 256, 257
CAP = 40


def samples_of(folder, job, *arguments, name="grpo"):
    """The samples and the log of one step."""
    settings = {"train.steps": 1, "train.logged_samples": 64, "rollout.max_new_tokens": CAP} | job
    log = run(*tiny_job(folder, *as_overrides(settings), name=name), *arguments).stderr
    return json_lines((folder / "samples.jsonl").read_text()), log


@pytest.fixture(scope="module")
def unstopped(tmp_path_factory):
    return samples_of(tmp_path_factory.mktemp("unstopped") / "run", {})[0]


@pytest.fixture
def base_model(tmp_path):
    """A model whose template ends turns with a token that its config does not stop at."""
    folder = shutil.copytree(TINY_MODEL, tmp_path / "model")
    tokenizer = AutoTokenizer.from_pretrained(folder)
    tokenizer.add_tokens(["<|done|>"], special_tokens=True)
    tokenizer.chat_template = (
        "{% for m in messages %}[{{ m.role }}]{{ m.content }}<|done|>{% endfor %}"
        "{% if add_generation_prompt %}[assistant]{% endif %}"
    )
    tokenizer.save_pretrained(folder)
    assert tokenizer.convert_tokens_to_ids("<|done|>") == END_OF_TURN
    return folder


@pytest.mark.parametrize("ranks", [1, 2])
def test_stop_texts_and_ids_end_the_same_samples_early(tmp_path, unstopped, ranks):
    tokenizer = AutoTokenizer.from_pretrained(TINY_MODEL)
    responses = [tokenizer.decode(each["response_ids"]) for each in unstopped]
    # Texts of two tokens each, taken from the samples, and one common letter.
    pairs = [text[i : i + 2] for text in responses for i in range(5, len(text) - 1)]
    texts = [pair for pair in pairs if pair.isascii() and pair.isalpha()][:12] + ["e"]
    stop_id = unstopped[-1]["response_ids"][0]
    job = {"rollout.stop": texts, "rollout.stop_token_ids": [stop_id]}
    stopped, _ = samples_of(tmp_path / "run", job, "--nproc", ranks)

    def expected(ids):
        for end in range(1, len(ids) + 1):
            written = tokenizer.decode(ids[:end])
            if ids[end - 1] in (stop_id, END_OF_TEXT) or any(text in written for text in texts):
                return ids[:end], "stop"
        return ids, "length"

    truth = [expected(each["response_ids"]) for each in unstopped]
    assert [(each["response_ids"], each["finish_reason"]) for each in stopped] == truth
    cut_off = sum(reason == "length" for _, reason in truth) / len(truth)
    assert 0 < cut_off < 0.9
    assert column(tmp_path / "run", "rollout/truncated") == [cut_off]


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ('rollout.stop=["a", ""]', "stop holds an empty text"),
        ('rollout.stop_token_ids=["</s>"]', "'</s>', which is no token id"),
        ("rollout.stop_token_ids=[-1]", "'-1', which is no token id"),
        ("rollout.stop_token_ids=[257]", "257 is no token: the highest id is 256"),
    ],
)
def test_bad_stops_are_refused(tmp_path, setting, message):
    assert message in run(*tiny_job(tmp_path / "run", setting), status=2).stderr


@pytest.mark.parametrize("as_chat", [True, False])
def test_the_end_of_a_turn_stops_rollouts_of_conversations(tmp_path, base_model, as_chat):
    job = {"models.policy.path": str(base_model), "data.as_chat": as_chat}
    samples, _ = samples_of(tmp_path / "run", job | {"rewards": [{"rule": "length"}]})
    with_end = [each for each in samples if END_OF_TURN in each["response_ids"]]
    assert with_end
    assert as_chat == all(END_OF_TURN not in each["response_ids"][:-1] for each in with_end)


def test_the_export_stops_where_sft_taught_it_to(tmp_path, base_model):
    question = [{"role": "user", "content": "Wind?"}]
    data = tmp_path / "data.jsonl"
    data.write_text(json.dumps({"messages": [*question, {"role": "assistant", "content": "NE"}]}))
    job = {"models.policy.path": str(base_model), "data.train": str(data), "train.steps": 40}
    job |= {"train.examples_per_step": 1, "models.policy.optimizer.lr": 0.01}
    run(*tiny_job(tmp_path / "run", *as_overrides(job), name="sft"))
    run("export", tmp_path / "run", tmp_path / "from-checkpoint")

    for export in (tmp_path / "run/policy", tmp_path / "from-checkpoint"):
        tokenizer = AutoTokenizer.from_pretrained(export)
        taught = tokenizer.encode("NE<|done|>")
        (answer,) = answers("generate", export, [{"messages": question}], "--max-new-tokens", 9)
        assert answer["ids"] == taught
        prompt = tokenizer.apply_chat_template(
            question, add_generation_prompt=True, return_tensors="pt", return_dict=True
        )
        written = AutoModelForCausalLM.from_pretrained(export).generate(**prompt, max_new_tokens=9)
        assert written[0, prompt["input_ids"].shape[1] :].tolist() == taught


@pytest.mark.parametrize(("name", "group"), [("grpo", 4), ("ppo", 1)])
def test_a_step_that_teaches_nothing_is_warned_of_once(tmp_path, name, group):
    job = {"rewards": [{"rule": "pattern", "pattern": "never written"}], "train.steps": 3}
    job |= {"rollout.samples_per_prompt": group, "rollout.max_new_tokens": 2}
    _, log = samples_of(tmp_path / "run", job, name=name)
    assert log.count("every reward is 0") == 1
    assert log.count("cut off at rollout.max_new_tokens, which is 2") == 1
    assert column(tmp_path / "run", "rollout/equal_groups") == [1, 1, 1]


def test_equal_groups_are_counted_in_a_healthy_step(tmp_path):
    job = {"rewards": [{"rule": "pattern", "pattern": "[a-z]"}], "rollout.max_new_tokens": 2}
    samples, log = samples_of(tmp_path / "run", job | {"rollout.ignore_eos": True})
    groups = [{each["reward"] for each in samples[i : i + 4]} for i in range(0, 64, 4)]
    share = sum(len(rewards) == 1 for rewards in groups) / len(groups)
    assert 0 < share < 1
    assert column(tmp_path / "run", "rollout/equal_groups") == [share]
    assert " warning " not in log


def test_the_policys_schedule_starts_after_the_critics_warmup(tmp_path):
    schedule = {"lr": 0.01, "warmup_steps": 2, "schedule": "linear"}
    job = {"models.policy.optimizer": schedule, "algorithm.critic_warmup_steps": 3}
    samples_of(tmp_path / "run", job | {"train.steps": 7, "rollout.max_new_tokens": 2}, name="ppo")
    lines = json_lines((tmp_path / "run/metrics.jsonl").read_text())
    assert [line["policy/lr"] for line in lines[3:]] == pytest.approx([0.005, 0.01, 0.01, 0.005])
