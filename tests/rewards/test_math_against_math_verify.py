"""The rule `math` against the `math-verify` package, on generated pairs of answers."""

import random
from decimal import Decimal
from fractions import Fraction

from echo_model import save_echo_model, score_prompts, write_jsonl
from math_verify import parse, verify

PAIRS = 3000


def draw_value(draws):
    numerator = draws.randint(0, 10 ** draws.choice([1, 2, 2, 3, 4, 7, 12]))
    denominator = draws.choice([1, 1, 1, 2, 4, 5, 8, 10, 100, 1000, 3, 7, draws.randint(2, 99)])
    return Fraction(draws.choice([1, 1, 1, -1]) * numerator, denominator)


def draw_near_miss(draws, value):
    step = Fraction(1, 10 ** draws.randint(0, 8))
    return draws.choice([value + step, value - step, -value, value * 100, value / 10, value + 1])


def decimal(value, places):
    return f"{Decimal(value.numerator) / value.denominator:.{places}f}"


def fraction_spellings(draws, size):
    factor = draws.choice([1, 1, 2, 3])
    top, bottom = size.numerator * factor, size.denominator * factor
    command = draws.choice([r"\frac", r"\dfrac", r"\tfrac", r"\cfrac"])
    yield rf"{command}{{{top}}}{{{bottom}}}"
    yield rf"\left(\frac{{{top}}}{{{bottom}}}\right)"
    yield f"{top}" + draws.choice(["/", " / ", r" \div ", r" \over "]) + f"{bottom}"
    if top < 10 and bottom < 10:
        yield f"{command}{top}{bottom}"
    if top > bottom and top % bottom:
        space = draws.choice(["", " ", r"\,"])
        yield rf"{top // bottom}{space}\frac{{{top % bottom}}}{{{bottom}}}"


def decimal_spellings(draws, size):
    places = next((n for n in range(12) if (size * 10**n).denominator == 1), None)
    if places is None:
        yield decimal(size, draws.choice([2, 4, 5, 6, 6, 7, 10]))
        return
    plain = decimal(size, places)
    yield plain
    yield decimal(size, places + draws.randint(1, 2))
    yield plain[1:] if plain.startswith("0.") else "0" + plain
    yield f"{Decimal(plain):,f}".replace(",", draws.choice([",", "{,}", r",\!"]))
    yield decimal(size * 100, max(places - 2, 0)) + draws.choice([r"\%", "%"])
    mantissa, exponent = f"{Decimal(plain):E}".split("E")
    yield mantissa + draws.choice([r" \times ", r"\cdot"]) + f"10^{{{int(exponent)}}}"
    yield f"{mantissa}E{exponent}"
    yield draws.choice([r"\${}", r"{}^\circ", "{} cm", r"{}\%"]).format(plain)


def spell(draws, value):
    spellings = [*fraction_spellings(draws, abs(value)), *decimal_spellings(draws, abs(value))]
    text = ("-" if value < 0 else "") + draws.choice(spellings)
    frames = ["x = @", r"@ \text{ cm}", r"@\,\mathrm{kg}", r"\displaystyle @", " @ "]
    return draws.choice(frames).replace("@", text) if draws.random() < 0.25 else text


def generate_pairs(seed, count):
    """Yields labels and responses, of which about half spell the same number."""
    draws = random.Random(seed)
    for _ in range(count):
        value = draw_value(draws)
        other = value if draws.random() < 0.5 else draw_near_miss(draws, value)
        frame = draws.choice([r"\boxed{@}", r"So it is $\boxed{@}$.", "Done.\nAnswer: $@$"])
        yield spell(draws, value), frame.replace("@", spell(draws, other).strip())


def test_math_agrees_with_math_verify(tmp_path):
    pairs = list(generate_pairs(seed=0, count=PAIRS))
    responses = [response for _, response in pairs]
    save_echo_model(tmp_path / "model", responses)
    records = [{"prompt": response, "answer": label} for label, response in pairs]
    data = write_jsonl(tmp_path / "pairs.jsonl", records)
    samples, _ = score_prompts(tmp_path, [data], [{"rule": "math"}], PAIRS)
    assert [sample["response"] for sample in samples] == responses

    # Without timeouts, the verdicts do not depend on the machine's speed.
    verdicts = [
        verify(
            parse(f"${label}$", parsing_timeout=None),
            parse(response, parsing_timeout=None),
            timeout_seconds=None,
        )
        for label, response in pairs
    ]
    assert 0.35 < sum(verdicts) / PAIRS < 0.65
    differing = [
        (*pair, verdict)
        for pair, verdict, sample in zip(pairs, verdicts, samples, strict=True)
        if sample["reward"] != verdict
    ]
    print(f"{PAIRS - len(differing)} of {PAIRS} agree; math-verify accepts {sum(verdicts)}")
    assert len(differing) <= PAIRS // 100, differing
