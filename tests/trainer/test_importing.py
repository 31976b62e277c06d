"""`ebb import` and `ebb init`. bash itself says what a script's command is."""

import os
import shutil
import subprocess

import pytest
import yaml
from ebb_binary import BINARY, ROOT, TINY_MODEL, run

TINY = ROOT / "configs/tiny"
VERL = ["python3", "-m", "verl.trainer.main_ppo", f"actor_rollout_ref.model.path={TINY_MODEL}"]
ACTOR = "actor_rollout_ref.actor"
REWARDS = """
def compute_score(solution_str, scale=1): return scale * len(solution_str)
def reward_func(queries, prompts, labels): return {"rewards": 1.0}
def short(completions, **kwargs): return [0.0 for _ in completions]
"""


@pytest.fixture(autouse=True)
def _in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "reward.py").write_text(REWARDS)


def flat(node, prefix=""):
    """A job by dotted keys. Python's YAML takes 1e-6 for text, so that becomes a number here."""
    if isinstance(node, dict | list):
        entries = node.items() if isinstance(node, dict) else enumerate(node)
        return {k: v for key, child in entries for k, v in flat(child, f"{prefix}{key}.").items()}
    try:
        return {prefix[:-1]: float(node) if isinstance(node, str) else node}
    except ValueError:
        return {prefix[:-1]: node}


class Imported:
    def __init__(self, *arguments, stdin=b"", status=0):
        command = [str(word) for word in (BINARY, "import", *arguments)]
        result = subprocess.run(command, input=stdin, capture_output=True, check=False, timeout=120)
        self.text, self.log = result.stdout.decode(), result.stderr.decode()
        assert result.returncode == status, self.log
        self.job = flat(yaml.safe_load(self.text) or {})

    def notes(self, title):
        """The part of the job's opening comment that has this title, on one line."""
        parts = self.text.split("\n\n")[0].split("\n#\n")
        found = [part for part in parts if part.startswith(f"# {title}")]
        return " ".join("".join(found).replace("\n#", " ").split())

    def has(self, expected):
        assert {key: self.job.get(key) for key in flat(expected)} == flat(expected)
        return self

    def plans(self, tmp_path, *overrides):
        (tmp_path / "imported.yaml").write_text(self.text)
        run("plan", "imported.yaml", "device=cpu", "models.policy.init=random", *overrides)


SCRIPT = r"""#!/usr/bin/env bash
set -euo pipefail
HERE="$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)"
source "$HERE/settings.env"
usage() { echo "expected a size"; exit 1; }
[ $# -ge 1 ] || usage
size=$1; shift
while [[ $# -gt 0 && "$1" == --* ]]; do
  case "$1" in
    --lr | -l) LR="$2"; shift 2 ;;
    --name=*) NAME=${1#*=}; shift ;;
    *) usage ;;
  esac
done
: "${MODEL:=Some-Org/Tide-7B}"
cat <<'EOF' > /dev/null
python3 -m verl.trainer.main_ppo data.train_batch_size=1 it's only text
EOF
if [ "$size" = small ]; then group=4
elif (( ${#size} > 4 )); then group=$((2 ** 3 + 1)); else group=2; fi
DATA=(
    data.train_files="['$HERE/a b.parquet', '${FOLDER%/}/c.parquet']"  # it's a list (of two)
    "data.max_response_length=$(( (BASE + 24) * 2 / 3 ))"
)
for key in top_p temperature; do DATA+=("actor_rollout_ref.rollout.$key=0.$group"); done
NONE=()
WORDS="data.val_files=null trainer.save_freq=7   trainer.test_freq=${EVERY-3}"
train() {
  local short=${MODEL##*/}
  PYTHONUNBUFFERED=1 python3 -m verl.trainer.main_ppo "${DATA[@]}" "${NONE[@]}" $WORDS \
    algorithm.adv_estimator=grpo actor_rollout_ref.rollout.n=$group \
    actor_rollout_ref.model.path=$MODEL actor_rollout_ref.actor.optim.lr=${LR:-${OTHER:-1e-6}} \
    trainer.logger=['console','wandb'] trainer.project_name=`basename $MODEL` \
    trainer.experiment_name="${short,,}/${NAME:-x}_${MODEL//-/_}${EVERY:+_often}"\ 1 \
    +data.apply_chat_template_kwargs.note=$'a\tb'"\$x\q" \
    "$@" 2>&1 | tee log.txt
}
mkdir -p out && cd out && train "$@"
"""


@pytest.mark.parametrize(
    ("arguments", "environment"),
    [
        (["small"], {}),
        (["larger", "--lr", "3e-6", "--name=two words", "trainer.save_freq=9"], {"EVERY": "2"}),
        (["big"], {"MODEL": "other/model", "OTHER": "2e-6"}),
    ],
)
def test_a_script_gives_the_command_that_bash_runs(tmp_path, monkeypatch, arguments, environment):
    for name in ("MODEL", "NAME", "LR", "OTHER", "EVERY"):
        monkeypatch.delenv(name, raising=False)
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    (tmp_path / "run.sh").write_text(SCRIPT)
    (tmp_path / "settings.env").write_text("export BASE=1000 FOLDER=/data/\n")
    imported = Imported("run.sh", "--", *arguments)
    assert not (tmp_path / "out").exists()

    (tmp_path / "python3").write_text("#!/bin/sh\nprintf '%s\\0' \"$@\"\n")
    (tmp_path / "python3").chmod(0o755)
    path = {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    ran = subprocess.check_output(["bash", "run.sh", *arguments], env=os.environ | path, text=True)
    monkeypatch.chdir(tmp_path / "out")
    assert imported.job == Imported("--", "python3", *ran.split("\0")[:-1]).job
    assert imported.job["data.train.0"] == str(tmp_path / "a b.parquet")
    assert imported.notes("Not carried") == ""


def test_a_script_reads_the_same_however_it_was_saved(tmp_path):
    text = " \\\n  ".join([*VERL, "data.train_batch_size=512"]) + "\n"
    expected = Imported("--", *VERL, "data.train_batch_size=512").job
    windows = "\ufeff" + text.replace("\n", "\r\n")
    assert Imported(stdin=windows.encode()).job == expected
    (tmp_path / "run.sh").write_bytes(windows.encode("utf-16-le"))
    assert Imported("run.sh").job == expected
    appended = Imported("run.sh", "--", "data.train_batch_size=256")
    assert appended.job == expected | {"rollout.prompts_per_step": 256}


def test_what_only_a_run_would_tell_is_reported(tmp_path, monkeypatch):
    monkeypatch.setenv("JUDGE_KEY", "a-secret-value")
    script = """
    if ! command -v ray; then exit 1; fi
    [ -d /no/such/folder ] || exit 1
    for seed in 1 2; do
    deepspeed --module openrlhf.cli.train_ppo_ray --train.seed $seed \\
      --data.prompt_dataset $TIDES/a.csv --ckpt.output_dir /runs/$(touch ran) \\
      --reward.remote_url "http://127.0.0.1:1/?key=$JUDGE_KEY" \\
      --data.input_template '${x} \x1b[2J {}' \\
      --logger.wandb.key another-secret --odd $'1\\nseed: 5' \\
      # --data.label_key answer \\
      --actor.adam.lr 1e-5
    done
    """
    imported = Imported(stdin=script.encode())
    imported.has(
        {"seed": 1, "data.train": "${TIDES}/a.csv", "data.prompt_template": "$${x} \x1b[2J {}"}
    )
    imported.has({"rewards.0.url": "http://127.0.0.1:1/?key=${JUDGE_KEY}"})
    assert not (tmp_path / "ran").exists()
    for shown in (imported.notes(""), imported.log):
        for words in ("starts 2 runs", "takes `command -v ...` to fail", "holds $(touch ran)"):
            assert words in shown
        assert "Line 11: --actor.adam.lr starts a command of its own" in shown
    for hidden in ("secret", "\x1b"):
        assert hidden not in imported.text + imported.log


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("echo python3 -m verl.trainer.main_ppo", "found no command that trains"),
        ("x=1\ny='open", "line 2: the closing ' is missing"),
        ("if true; then\n:", "expected 'fi', got the end of the script"),
        (
            '[ -n "$1" ] || { echo "give a model"; exit 1; }',
            "exits before it trains, saying 'give a model'",
        ),
        (
            "python -m verl.trainer.main_ppo actor_rollout_ref.model.path=$1",
            "the script's argument 1",
        ),
        (
            "python -m verl.trainer.main_ppo actor_rollout_ref.rollout.n=$(nproc)",
            "a number, got '$(nproc)'",
        ),
        ("x=a; while true; do x=$x$x; done", "too large to follow"),
        ("while true; do :; done", "too large to follow"),
        ("f() { f; }; f", "nest too deep"),
        ("echo " + "$(" * 999, "nest more than 64 deep"),
        ("#" * 2**21, "at most 1.00 MiB"),
    ],
    ids=lambda text: text[:20],
)
def test_a_script_that_cannot_be_followed_is_refused(script, message):
    refused = Imported(stdin=script.encode(), status=2)
    assert message in refused.log
    assert refused.text == ""


def test_verl_ppo_gets_verls_defaults(tmp_path):
    (tmp_path / "gsm8k").mkdir()
    (tmp_path / "gsm8k/all.jsonl").write_text('{"prompt": "1 + 1", "answer": "2"}\n' * 8)
    imported = Imported(
        *("--", *VERL, "data.train_files=gsm8k/all.jsonl", "data.val_files=gsm8k/all.jsonl"),
        *("data.train_batch_size=4", f"{ACTOR}.ppo_mini_batch_size=2", "trainer.logger=console"),
        *("data.max_prompt_length=16", "data.max_response_length=8", "trainer.total_epochs=2"),
        *(f"{ACTOR}.fsdp_config.param_offload=True", "algorithm.kl_ctrl.kl_coef=0.5"),
        *("algorithm.use_pf_ppo=True", f"{ACTOR}.new_idea=3", f"{ACTOR}.clip_ratio=0.4"),
    )
    imported.has(
        {
            "algorithm": {"name": "ppo", "lam": 1, "value_clip": 0.5, "dual_clip": 3, "clip": 0.2},
            "algorithm.kl_coef": 0,
            "algorithm.whiten_over": "step",
            "models.policy.optimizer": {"lr": 1e-6, "weight_decay": 0.01},
            "models.critic.optimizer": {"lr": 1e-5, "weight_decay": 0.01},
            "rewards": [{"rule": "gsm8k", "window": 300}],
            "train": {"data_epochs": 2, "minibatch_samples": 2},
            "validation.at_start": True,
        }
    )
    for setting in ("algorithm.use_pf_ppo=True", f"{ACTOR}.new_idea=3"):
        assert setting in imported.notes("Not carried over")
        assert f"warning Not carried over: {setting}" in imported.log
    assert "param_offload" in imported.notes("Not needed")
    assert "param_offload" not in imported.notes("Not carried over")
    assert f"algorithm.kl_ctrl.kl_coef, {ACTOR}.clip_ratio" in imported.notes("Without effect")
    imported.plans(tmp_path)


def test_verl_grpo_with_a_reward_of_its_own(tmp_path):
    imported = Imported(
        *("--", *VERL, f"data.train_files=[{TINY}/prompts.jsonl]", "data.val_files=null"),
        *("algorithm.adv_estimator=grpo", "algorithm.norm_adv_by_std_in_grpo=False"),
        *("data.train_batch_size=4", f"{ACTOR}.ppo_mini_batch_size=2", "trainer.logger=[]"),
        *("data.max_prompt_length=64", "data.max_response_length=8", f"{ACTOR}.use_kl_loss=True"),
        *("actor_rollout_ref.rollout.n=3", "actor_rollout_ref.model.lora_rank=4"),
        *(f"{ACTOR}.optim.lr_scheduler_type=cosine", f"{ACTOR}.optim.min_lr_ratio=0.25"),
        *(f"{ACTOR}.optim.lr_warmup_steps_ratio=0.1", "trainer.total_training_steps=20"),
        *(
            "custom_reward_function.path=reward.py",
            "+custom_reward_function.reward_kwargs={scale:2}",
        ),
    )
    imported.has(
        {
            "algorithm": {
                "name": "grpo",
                "advantage": "group_centered",
                "aggregation": "token_mean",
            },
            "algorithm.kl_coef": 0.001,
            "algorithm.kl_input_clamp": 20,
            "algorithm.kl_output_clamp": 10,
            "models.policy.lora": {"rank": 4, "alpha": 16},
            "models.policy.optimizer": {
                "schedule": "cosine",
                "min_lr": 2.5e-7,
                "warmup_ratio": 0.1,
            },
            "rewards": [{"python": f"{tmp_path}/reward.py:compute_score", "kwargs": {"scale": 2}}],
            "train": {"steps": 20, "minibatch_samples": 6},
        }
    )
    assert imported.notes("Not carried over") == ""
    imported.plans(tmp_path)


def test_verl_files_with_different_scorers_become_sources():
    Imported(
        *("--", *VERL, "data.train_files=[/d/gsm8k/a.parquet,/d/math/a.parquet]"),
        *("data.val_files=/d/aime.parquet", f"{ACTOR}.policy_loss.loss_mode=cispo"),
        *(f"{ACTOR}.clip_ratio_low=10", "algorithm.adv_estimator=grpo"),
    ).has(
        {
            "algorithm": {"name": "cispo", "clip": 1, "clip_high": 0.2, "dual_clip": None},
            "data.sources": [
                {"train": "/d/gsm8k/a.parquet", "validation": None, "rewards": [{"rule": "gsm8k"}]},
                {"validation": "/d/aime.parquet", "rewards": [{"rule": "math"}]},
            ],
        }
    )


OPENRLHF_FLAGS = [
    ("--actor.model_name_or_path", "--pretrain", str(TINY_MODEL)),
    ("--data.prompt_dataset", "--prompt_data", f"{TINY}/prompts.jsonl"),
    ("--data.input_key", "--input_key", "prompt"),
    ("--reward.remote_url", "--remote_rm_url", "reward.py"),
    ("--algo.advantage.estimator", "--advantage_estimator", "reinforce_baseline"),
    ("--algo.kl.use_loss", "--use_kl_loss", ""),
    ("--actor.eps_clip_low_high", "--eps_clip_low_high", "0.1 0.3"),
    ("--actor.adam.lr", "--actor_learning_rate", "2e-6"),
    ("--rollout.batch_size", "--rollout_batch_size", "4"),
    ("--rollout.n_samples_per_prompt", "--n_samples_per_prompt", "2"),
    ("--train.batch_size", "--train_batch_size", "4"),
    ("--data.max_len", "--max_len", "40"),
    ("--rollout.max_new_tokens", "--max_new_tokens", "8"),
    ("--ds.zero_stage", "--zero_stage", "3"),
]


def test_openrlhf_flags_with_and_without_dots(tmp_path):
    start = (
        """ray job submit --runtime-env-json='{"a": 1}' -- python -m openrlhf.cli.train_ppo_ray"""
    )
    dotted, plain = (
        Imported(stdin=" ".join([start, *(f"{r[i]} {r[2]}" for r in OPENRLHF_FLAGS)]).encode())
        for i in (0, 1)
    )
    assert dotted.job == plain.job
    dotted.has(
        {
            "algorithm": {"advantage": "group_centered", "whiten_over": "step", "clip_high": 0.3},
            "algorithm.reward_min": -10,
            "algorithm.reward_max": 10,
            "algorithm.kl_coef": 0.01,
            "algorithm.kl_in": "loss",
            "algorithm.kl_estimator": "k1",
            "models.policy.optimizer": {"beta2": 0.95, "min_lr": 2e-7, "warmup_ratio": 0.03},
            "data": {"max_prompt_tokens": 32, "overlong": "cut"},
        }
    )
    assert dotted.notes("Not carried over") == plain.notes("Not carried over") == ""
    dotted.plans(tmp_path)


def test_openrlhf_sft_on_a_mix_of_hub_data_sets():
    Imported(
        *("--", "deepspeed", "--module", "openrlhf.cli.train_sft", "--data.output_key=answer"),
        *("--data.dataset", "a/b,c/d", "--data.dataset_probs", "0.75,0.25"),
        *("--eval.dataset", "a/b", "--eval.split", "test"),
    ).has(
        {
            "algorithm.name": "sft",
            "models.policy.optimizer.lr": 5e-6,
            "data": {"prompt_template": "User: {}\nAssistant: ", "completion_key": "answer"},
            "data.sources": [
                {"train": "hf://a/b", "weight": 0.75},
                {"train": "hf://c/d", "weight": 0.25},
                {"validation": "hf://a/b:test"},
            ],
            "train": {"data_epochs": 2, "examples_per_step": 128},
        }
    )


def test_trl_grpo_counts_its_batches_and_steps_over_all_gpus(tmp_path):
    config = {
        "model_name_or_path": str(TINY_MODEL),
        "dataset_name": "tides/tables",
        "dataset_config": "north",
        "reward_funcs": ["reward.short", "get_soft_overlong_punishment", "think_format_reward"],
        "reward_weights": [2, 3, 0.5],
        "per_device_train_batch_size": 2,
        "gradient_accumulation_steps": 2,
        "steps_per_generation": 4,
        "num_generations": 4,
        "num_iterations": 3,
        "max_steps": 60,
        "max_completion_length": 8,
        "warmup_steps": 0.1,
        "beta": 0.04,
        "use_vllm": True,
        "mask_truncated_completions": True,
    }
    (tmp_path / "my_grpo.yaml").write_text(yaml.safe_dump(config))
    imported = Imported("my_grpo.yaml", "--nproc", 2).has(
        {
            "algorithm": {"name": "grpo", "aggregation": "token_mean", "group_epsilon": 1e-4},
            "algorithm.importance_sampling": "sequence",
            "algorithm.importance_limit": 3,
            "algorithm.mask_truncated": True,
            "models.policy.optimizer": {"schedule": "linear", "warmup_ratio": 0.1},
            "rewards": [{"python": f"{tmp_path}/reward.py:short", "weight": 2}, {"weight": 0.5}],
            "data.train": "hf://tides/tables/north",
            "rollout": {"prompts_per_step": 4, "samples_per_prompt": 4},
            "train": {"minibatch_samples": 8, "epochs": 3, "steps": 10},
        }
    )
    assert "get_soft_overlong_punishment" in imported.notes("Not carried over")
    command = ["trl", "grpo", "--config", "my_grpo.yaml", "--num_processes", "2"]
    assert Imported("--", *command).job == imported.job
    imported.plans(tmp_path, f"data.train={TINY}/prompts.jsonl")


@pytest.mark.parametrize(
    ("trainer", "data", "expected"),
    [
        ("rloo", "prompts", {"algorithm": {"kl_coef": 0.05}, "rollout.samples_per_prompt": 2}),
        ("sft", "conversations", {"models.policy.optimizer.lr": 2e-5, "data.overlong": "cut"}),
        ("dpo", "pairs", {"algorithm.name": "dpo", "train.examples_per_step": 8}),
        ("kto", "pairs", {"algorithm.name": "kto", "train.data_epochs": 3}),
        ("reward", "pairs", {"algorithm.name": "reward_model", "data.overlong": "drop"}),
    ],
)
def test_trls_other_trainers(tmp_path, trainer, data, expected):
    config = {
        "model_name_or_path": str(TINY_MODEL),
        "datasets": [{"path": "json", "data_files": f"{TINY}/{data}.jsonl"}],
        "use_peft": True,
    }
    is_rl = trainer == "rloo"
    config |= (
        {"reward_funcs": ["reward.short"], "max_completion_length": 8}
        if is_rl
        else {"max_length": 128}
    )
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(config))
    imported = Imported("config.yaml", "--trainer", trainer).has(expected)
    imported.has({"models.policy.lora": {"rank": 16, "alpha": 32, "targets": ["q_proj", "v_proj"]}})
    assert "lora_dropout=0.05" in imported.notes("Not carried over")
    imported.plans(tmp_path)


def test_a_config_that_does_not_tell_its_trainer_is_refused(tmp_path):
    (tmp_path / "config.yaml").write_text("beta: 0.1\n")
    assert "Give --trainer" in Imported("config.yaml", status=2).log


@pytest.mark.parametrize("command", [["init"], ["import", "-o", "job.yaml", "--", *VERL]])
def test_a_job_is_never_overwritten(tmp_path, command):
    assert run(*command).stdout == ""
    assert "models" in yaml.safe_load((tmp_path / "job.yaml").read_text())
    (tmp_path / "job.yaml").write_text("mine")
    assert "job.yaml exists already" in run(*command, status=2).stderr
    assert (tmp_path / "job.yaml").read_text() == "mine"


@pytest.mark.parametrize("algorithm", ["grpo", "distill", "sft", "reward_model", "dpo", "kto"])
def test_init_writes_a_job_that_plans(tmp_path, algorithm):
    run("init", "first.yaml", "--algorithm", algorithm)
    assert yaml.safe_load((tmp_path / "first.yaml").read_text())["algorithm"]["name"] == algorithm
    shutil.copy(TINY / "pairs.jsonl", "data.jsonl")
    if algorithm in ("grpo", "distill", "sft"):
        (tmp_path / "data.jsonl").write_text('{"question": "1 + 1?", "answer": "So #### 2"}\n')
    overrides = ["device=cpu", "data.train=data.jsonl", "data.validation=data.jsonl"]
    for role in ["policy", "teacher"] if algorithm == "distill" else ["policy"]:
        overrides += [f"models.{role}.path={TINY_MODEL}", f"models.{role}.init=random"]
    if algorithm in ("grpo", "distill"):
        overrides += ["data.max_prompt_tokens=null", "rollout.max_new_tokens=8"]
    else:
        overrides += ["data.max_tokens=null"]
    run("plan", "first.yaml", *overrides)


def test_init_names_its_algorithms(tmp_path):
    assert "expected one of grpo, ppo" in run("init", "--algorithm", "sac", status=2).stderr
    assert not (tmp_path / "job.yaml").exists()
