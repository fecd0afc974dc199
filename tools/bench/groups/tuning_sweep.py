"""What the default tile costs on a seeded sample of the corpus, against the tuner's winner."""

import dataclasses

import corpus
import kiln
from call_row import row_of
from row import Row

BAR = 1 / 1.1
BUDGET_SECONDS = 10


def against_tuned(call: corpus.Call) -> Row:
    def tuned() -> kiln.Op:
        op, workload = kiln.load(call.op, **call.fields), {"dtype": call.dtype, **call.workload}
        return op.tune(workload, budget_seconds=BUDGET_SECONDS, progress=False).op

    return dataclasses.replace(
        row_of(call.title(), call, BAR),
        rivals={},
        rival_ops={"tuned kiln": tuned},
        compiles=False,
        peer_races=False,
    )


ROWS = [
    against_tuned(call)
    for call in corpus.sample(corpus.load(), corpus.chosen_seed(), corpus.chosen_count())
]
