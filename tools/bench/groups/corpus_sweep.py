"""A seeded sample of the calls that real models make."""

import corpus
from call_row import row_of
from results import FITTED, HELD_OUT

ROWS = [
    row_of(
        f"{HELD_OUT if call.held_out else FITTED}, {' '.join(call.models)}: {call.title()}", call
    )
    for call in corpus.sample(corpus.load(), corpus.chosen_seed(), corpus.chosen_count())
]
