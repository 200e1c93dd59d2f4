"""Runs specdec's grammar and llguidance over a sample of MaskBench, schema by schema, and compares them by CPU time.

Needs `pip install llguidance jsonschema` and a checkout of guidance-ai/jsonschemabench. From the repository's root:

    python tools/maskbench/compare.py TOKENIZER.json jsonschemabench/maskbench/data
"""

import argparse
import ctypes
import json
import random
import re
import subprocess
import time
from collections.abc import Iterator
from decimal import Decimal
from pathlib import Path
from typing import Any

import jsonschema
import llguidance
import referencing
import referencing.exceptions

Record = dict[str, Any]


def run_llguidance(tokenizer: Any, task: Record) -> Record:
    """Follows MaskBench's own runner, with no Python arrays in the timed part."""
    mask = (ctypes.c_uint32 * ((tokenizer.vocab_size + 31) // 32))()
    address, size = ctypes.addressof(mask), ctypes.sizeof(mask)
    source = json.dumps({"grammars": [{"json_schema": task["schema"]}]})
    start = time.process_time()
    compiled = llguidance.LLMatcher(tokenizer, source, log_level=0)
    outcome: Record = {"refusal": compiled.get_error(), "accepted": [], "tokens": 0, "masks": 0.0}
    outcome["compile"] = time.process_time() - start
    for tokens in [] if outcome["refusal"] else task["instances"]:
        start = time.process_time()
        matcher, allowed, count = compiled.deep_copy(), True, 0
        for token in tokens:
            matcher.unsafe_compute_mask_ptr(address, size)
            count += 1
            allowed = bool(mask[token >> 5] >> (token & 31) & 1) and matcher.consume_token(token)
            if not allowed:
                break
        outcome["masks"] += time.process_time() - start
        outcome["tokens"] += count
        outcome["accepted"].append(allowed and matcher.is_accepting())
    return outcome


def walk_faults(schema: Any, walks: list[str]) -> Iterator[str]:
    """Validates with decimal numbers, since floats would get multipleOf wrong."""
    exact = json.loads(json.dumps(schema), parse_float=Decimal)
    validator = jsonschema.validators.validator_for(exact, default=jsonschema.Draft202012Validator)
    for walk in walks:
        try:
            # An empty registry fetches nothing.
            validator(exact, registry=referencing.Registry()).validate(json.loads(walk, parse_float=Decimal))
        except jsonschema.ValidationError as error:
            yield f"invalid: {error.message[:200]}"
        except (re.error, referencing.exceptions.Unresolvable, ArithmeticError, AttributeError, TypeError) as error:
            yield f"unchecked: {error!r:.200}"


def report(records: list[Record]) -> None:
    sides = ("specdec", "llguidance")
    shared = [r for r in records if all(not r[s]["refusal"] and r[s]["accepted"] == r["valid"] for s in sides)]
    print(f"{len(records)} schemas. Times are for the {len(shared)} that both pass.")
    for side in sides:
        compiled = [r for r in records if not r[side]["refusal"]]
        verdicts = [pair for r in compiled for pair in zip(r["valid"], r[side]["accepted"], strict=True)]
        print(
            f"{side}: {len(compiled)} compile, {sum(r[side]['accepted'] == r['valid'] for r in compiled)} pass; "
            f"{verdicts.count((False, True))} invalid instances accepted, "
            f"{verdicts.count((True, False))} valid ones rejected; "
            f"{1e3 * total(shared, side, 'compile') / len(shared):.2f} ms to compile; "
            f"{1e6 * total(shared, side, 'masks') / total(shared, side, 'tokens'):.1f} µs a token"
        )
    tokens, guessed, guesses, checks = (total(shared, "specdec", k) for k in ("tokens", "guessed", "guesses", "checks"))
    print(f"specdec without masks: {1e6 * checks / tokens:.1f} µs a token")
    print(f"The grammar guessed {guessed / tokens:.1%} of {tokens} tokens; {guessed / guesses:.1%} of its guesses held")
    faults = [fault.split(":")[0] for r in records for fault in r["walk_faults"]]
    walks = sum(len(r["specdec"]["walks"] or []) for r in records)
    print(f"{walks} random answers: {faults.count('invalid')} invalid, {faults.count('unchecked')} not checkable")


def total(records: list[Record], side: str, key: str) -> Any:
    return sum(record[side][key] for record in records)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tokenizer", type=Path)
    parser.add_argument("data", type=Path)
    parser.add_argument("--schemas", type=int, default=1000)
    parser.add_argument("--out", type=Path, help="a file for each schema's outcomes")
    args = parser.parse_args()

    tokenizer = llguidance.LLTokenizer(args.tokenizer.read_text(encoding="utf-8"))
    command = ["go", "run", "./tools/maskbench", str(args.tokenizer)]
    records = []
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, encoding="utf-8") as specdec:
        assert specdec.stdin
        assert specdec.stdout
        for path in random.Random(0).sample(sorted(args.data.glob("*.json")), args.schemas):
            case = json.loads(path.read_bytes())
            tests = case.get("tests", [])
            instances = [tokenizer.tokenize_str(json.dumps(test["data"], ensure_ascii=False)) for test in tests]
            task = {"schema": case["schema"], "instances": instances}
            print(json.dumps(task), file=specdec.stdin, flush=True)
            ours = json.loads(specdec.stdout.readline())
            ours["accepted"] = ours["accepted"] or []
            records.append(
                {
                    "name": path.name,
                    "valid": [test["valid"] for test in tests],
                    "specdec": ours,
                    "llguidance": run_llguidance(tokenizer, task),
                    "walk_faults": list(walk_faults(case["schema"], ours["walks"] or [])),
                }
            )
    if args.out:
        args.out.write_text(json.dumps(records), encoding="utf-8")
    report(records)


if __name__ == "__main__":
    main()
