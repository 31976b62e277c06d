"""What the floor of a step needs to know of a model, from its config.json."""

from typing import Any


def layer_types(config: dict[str, Any]) -> list[str]:
    if "layer_types" in config:
        return list(config["layer_types"])
    linear = "full_attention_interval" in config
    every = config.get("full_attention_interval" if linear else "sliding_window_pattern", 1)
    others = "linear_attention" if linear else "sliding_attention"
    layers = range(1, config["num_hidden_layers"] + 1)
    return [others if layer % every else "full_attention" for layer in layers]


class ModelShape:
    """Its sizes count the elements of all layers together."""

    def __init__(self, config: dict[str, Any]) -> None:
        hidden, heads = config["hidden_size"], config["num_attention_heads"]
        kinds = layer_types(config)
        head_size = config.get("head_dim", hidden // heads)
        self._queries = heads * head_size
        self._keys = config["num_key_value_heads"] * head_size
        self._full, self._sliding = kinds.count("full_attention"), kinds.count("sliding_attention")
        self._window = config.get("sliding_window") or 0
        rows = (3 if config.get("attn_output_gate") else 2) * self._queries + 2 * self._keys
        self.attention: int = (self._full + self._sliding) * hidden * rows
        self.recurrent_state = 0
        if linear := kinds.count("linear_attention"):
            value_heads, key_size = config["linear_num_value_heads"], config["linear_key_head_dim"]
            values = value_heads * config["linear_value_head_dim"]
            keys = config["linear_num_key_heads"] * key_size
            self.attention += linear * hidden * (2 * keys + 3 * values + 2 * value_heads)
            self.recurrent_state = linear * values * key_size
        self.experts: int = config.get("num_experts", config.get("num_local_experts", 1))
        self.chosen: int = config.get("num_experts_per_tok", 1)
        units = config.get("moe_intermediate_size", config["intermediate_size"])
        self.mlp: int = len(kinds) * hidden * 3 * units
        self.head: int = config["vocab_size"] * hidden

    def attention_flops(self, position: int) -> int:
        """Those of one token. The delta rule reads its state twice, and updates it once."""
        seen = self._full * position + self._sliding * min(position, self._window)
        return int(4 * self._queries * seen + 6 * self.recurrent_state)

    def cache_bytes(self, prompts: int, rows: int, prompt_tokens: int, position: int) -> int:
        """What a decode step moves. It reads and writes each recurrent state, which is in fp32."""
        own = min(position, self._window)
        windowed = prompts * min(prompt_tokens, self._window - own) + rows * own
        seen = self._full * (prompts * prompt_tokens + rows * position) + self._sliding * windowed
        return int(4 * self._keys * seen + 8 * rows * self.recurrent_state)
