#!/usr/bin/env python3
"""An agent's loop that mends a file until the tests pass: repair.py ENVIRONMENT PROJECT FILE.

Each round forks the best state so far, tries one edit in each fork, and goes on from the fork with the fewest failing tests.
It prints the mended file. The environment needs pytest, and this script the package nereus.
"""

import asyncio
import math
import re
import sys

import nereus

ROUNDS = 5
SWAPS = {" < ": " > ", " > ": " < ", " + ": " - ", " - ": " + "}


def propose(source: str) -> list[str]:
    """Stands in for a model. Each proposal has one operator swapped."""
    operators = re.finditer("|".join(map(re.escape, SWAPS)), source)
    return [source[:found.start()] + SWAPS[found[0]] + source[found.end():] for found in operators]


async def count_failures(box: nereus.AsyncRunner) -> float:
    """An edit that makes the tests hang, crash or fail to load is the worst of all."""
    # Python would take cached bytecode for an edit that keeps the file's size and comes within the same second.
    result = await box.run("PYTHONDONTWRITEBYTECODE=1 pytest -q --tb=no", time_limit=60)
    failed = re.search(r"(\d+) failed", result.stdout)
    return 0 if result.ok else int(failed[1]) if failed else math.inf


async def attempt(fork: nereus.AsyncRunner, file: str, source: str) -> float:
    await fork.write(file, source)
    return await count_failures(fork)


async def repair(environment: int, project: str, file: str) -> str | None:
    async with nereus.AsyncClient() as client:
        async with client.runner(environment) as box:
            await box.upload(project)
            source, failures = (await box.read(file)).decode(), await count_failures(box)
            best = await box.snapshot(expires_in=3600)
        for _ in range(ROUNDS):
            if not failures or not (edits := propose(source)):
                break
            async with best.fork(len(edits)) as forks:
                scores = await asyncio.gather(*(attempt(fork, file, edit) for fork, edit in zip(forks, edits)))
                print(f"{failures} failing; after each edit: {scores}", file=sys.stderr)
                winner = scores.index(min(scores))
                source, failures = edits[winner], scores[winner]
                await best.delete()
                best = await forks[winner].snapshot(expires_in=3600)
        await best.delete()
    return None if failures else source


if __name__ == "__main__":
    if len(sys.argv) != 4 or not sys.argv[1].isdigit():
        sys.exit(__doc__)
    if (mended := asyncio.run(repair(int(sys.argv[1]), sys.argv[2], sys.argv[3]))) is None:
        sys.exit("found no edits that make the tests pass")
    print(mended, end="")
